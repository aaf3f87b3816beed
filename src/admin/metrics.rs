//! Prometheus metrics, made from the snapshot at each scrape.
//!
//! Labels are only known words and the names of rules, groups, targets and nodes, so clients cannot add
//! series. No key name or anything derived from one appears, unless `key_metrics` asks for it.

use crate::{
    config::Severity,
    detect::{
        CommandStats, Connections, FamilyStats, Level, Limit, ProbeState, Ranking, SECOND, Savings,
        latency_bound,
    },
    report::{AlertKind, BigKey, Facts, HotKey, ServerOutlook, text},
    stall::Cause,
};
use metrics::{counter, describe_counter, describe_gauge, gauge};
use metrics_exporter_prometheus::{PrometheusBuilder, formatting};
use std::{collections::BTreeMap, fmt::Write};

/// As long as the longest usual time between scrapes.
const KEY_WINDOW_SECONDS: usize = 60;

/// A counter's name, its help, and how to read it.
type Counter<T> = (&'static str, &'static str, fn(&T) -> u64);

const BY_COMMAND: [Counter<CommandStats>; 4] = [
    ("respguard_commands_total", "Requests from clients.", |stats| stats.requests),
    ("respguard_command_errors_total", "Error replies, refusals included.", |stats| stats.errors),
    ("respguard_command_request_bytes_total", "Bytes of requests.", |stats| stats.bytes_in),
    ("respguard_command_reply_bytes_total", "Bytes of replies.", |stats| stats.bytes_out),
];

const OF_CONNECTIONS: [Counter<Connections>; 11] = [
    ("respguard_connections_total", "Clients accepted.", |all| all.opened),
    (
        "respguard_connections_failed_total",
        "Clients turned away for want of an upstream or a descriptor.",
        |all| all.failed,
    ),
    (
        "respguard_connections_opaque_total",
        "Connections whose replies stopped being measured.",
        |all| all.went_opaque,
    ),
    ("respguard_connections_malformed_total", "Connections that sent malformed RESP.", |all| {
        all.malformed
    }),
    ("respguard_pool_lost_clients_total", "Clients closed with their shared connection.", |all| {
        all.cut_off
    }),
    ("respguard_pool_slow_clients_total", "Clients closed for being too far behind.", |all| {
        all.too_slow
    }),
    (
        "respguard_handshakes_failed_total",
        "Clients with a bad PROXY header or TLS handshake.",
        |all| all.bad_handshakes,
    ),
    (
        "respguard_retired_node_clients_total",
        "Clients closed as their node was deposed, moved or removed.",
        |all| all.of_retired_nodes,
    ),
    (
        "respguard_unfollowed_redirects_total",
        "Redirects that sent clients around the proxy.",
        |all| all.sent_away,
    ),
    ("respguard_client_bytes_total", "Bytes read from clients.", |all| all.bytes_in),
    ("respguard_upstream_bytes_total", "Bytes read from the upstream, pushes included.", |all| {
        all.bytes_out
    }),
];

const OF_SAVINGS: [Counter<Savings>; 5] = [
    ("respguard_pool_requests_total", "Requests sent over shared connections.", |all| all.pooled),
    ("respguard_pool_batches_total", "System calls that sent them.", |all| all.pooled_batches),
    ("respguard_cache_reads_total", "Reads that a cache rule matched.", |all| all.cacheable),
    ("respguard_cache_hits_total", "Reads that the cache answered.", |all| all.cached),
    ("respguard_cache_hit_bytes_total", "Bytes of those answers.", |all| all.cached_bytes),
];

const BY_GROUP: [Counter<FamilyStats>; 5] = [
    ("respguard_group_requests_total", "Uses of a group's keys.", |stats| stats.requests as u64),
    ("respguard_group_request_bytes_total", "Bytes of requests.", |stats| stats.bytes_in as u64),
    ("respguard_group_reply_bytes_total", "Bytes of replies.", |stats| stats.bytes_out as u64),
    ("respguard_group_hits_total", "Lookups that found something.", |stats| stats.hits as u64),
    ("respguard_group_misses_total", "Lookups that found nothing.", |stats| stats.misses as u64),
];

pub fn render(facts: &Facts) -> String {
    let recorder = PrometheusBuilder::new().build_recorder();
    metrics::with_local_recorder(&recorder, || {
        record_traffic(facts);
        record_groups(facts);
        record_state(facts);
        record_outlook(facts);
        record_nodes(facts);
    });
    let mut page = recorder.handle().render();
    write_latencies(facts, &mut page);
    write_keys(facts, &mut page);
    page
}

fn by_command<'a>(facts: &'a Facts) -> impl Iterator<Item = (String, &'a CommandStats)> {
    facts
        .snapshot
        .traffic
        .commands()
        .map(|(id, stats)| (facts.catalog.get(id).name.to_lowercase(), stats))
}

fn record_traffic(facts: &Facts) {
    for (name, help, read) in BY_COMMAND {
        describe_counter!(name, help);
        for (command, stats) in by_command(facts) {
            counter!(name, "command" => command).absolute(read(stats));
        }
    }
    for (name, help, read) in OF_CONNECTIONS {
        describe_counter!(name, help);
        counter!(name).absolute(read(&facts.snapshot.traffic.connections));
    }
    describe_counter!("respguard_limit_refusals_total", "Clients that a limit refused or closed.");
    for (limit, count) in Limit::ALL.into_iter().zip(facts.snapshot.traffic.connections.over_limit)
    {
        counter!("respguard_limit_refusals_total", "limit" => limit.setting()).absolute(count);
    }
    for (name, help, read) in OF_SAVINGS {
        describe_counter!(name, help);
        counter!(name).absolute(read(&facts.snapshot.traffic.savings));
    }
    describe_counter!(
        "respguard_rule_hits_total",
        "Requests that a rule matched, enforced or not."
    );
    describe_counter!(
        "respguard_rule_enforced_total",
        "Requests that a rule refused, rewrote or answered."
    );
    for rule in facts.brief_rules() {
        let labels = [("rule", rule.name), ("mode", text::word(rule.mode))];
        counter!("respguard_rule_hits_total", &labels).absolute(rule.hits);
        counter!("respguard_rule_enforced_total", &labels).absolute(rule.enforced);
    }
}

fn record_groups(facts: &Facts) {
    for group in &facts.regime.settings.groups {
        let labels =
            [("group", group.name.clone()), ("owner", group.owner.clone().unwrap_or_default())];
        let counted =
            facts.snapshot.groups.iter().find(|known| *known.name == *group.name.as_bytes());
        for (name, help, read) in BY_GROUP {
            describe_counter!(name, help);
            counter!(name, &labels).absolute(counted.map_or(0, |counted| read(&counted.stats)));
        }
    }
}

fn record_state(facts: &Facts) {
    describe_counter!("respguard_probes_total", "Keys that the prober has asked about.");
    counter!("respguard_probes_total").absolute(facts.probing.keys_probed);
    for (name, help, is_so) in [
        (
            "respguard_prober_working",
            "1 unless it is off, backing off or locked out.",
            facts.probing.state == ProbeState::Working,
        ),
        (
            "respguard_rules_paused",
            "1 while enforcement is paused.",
            facts.regime.book.paused_since.is_some(),
        ),
        (
            "respguard_config_error",
            "1 while the config file cannot be loaded.",
            facts.regime.config_error.is_some(),
        ),
        (
            "respguard_cache_error",
            "1 while an invalidation link of the cache is down.",
            facts.topology.nodes().any(|node| node.trust.trouble().is_some()),
        ),
        (
            "respguard_history_error",
            "1 while no history can be written.",
            facts.outlook.history.error.is_some(),
        ),
        (
            "respguard_upstream_up",
            "0 while the upstream does not answer.",
            facts.upstream_failure().is_none(),
        ),
        (
            "respguard_topology_error",
            "1 while the nodes or the primary cannot be learnt or given ports.",
            facts.topology.trouble.is_some(),
        ),
        (
            "respguard_file_error",
            "1 while a changed certificate, key or password file cannot be loaded.",
            !facts.stale_files.is_empty(),
        ),
    ] {
        describe_gauge!(name, help);
        gauge!(name).set(f64::from(is_so));
    }
    describe_gauge!(
        "respguard_certificate_end_time_seconds",
        "When a certificate of the proxy's expires."
    );
    for (setting, end) in facts.expiries.iter() {
        gauge!("respguard_certificate_end_time_seconds", "setting" => *setting)
            .set(end.as_second() as f64);
    }
    describe_gauge!("respguard_connections", "Clients connected now.");
    gauge!("respguard_connections").set(facts.clients as f64);
    describe_gauge!("respguard_start_time_seconds", "When the proxy started.");
    gauge!("respguard_start_time_seconds", "version" => env!("CARGO_PKG_VERSION"))
        .set((facts.started / SECOND) as f64);
    describe_gauge!("respguard_big_keys", "Keys listed at each level.");
    let keys = facts.keys.biggest(facts.now);
    for level in Level::ALL {
        let listed = keys.iter().filter(|key| key.level() == Some(level)).count();
        gauge!("respguard_big_keys", "level" => text::word(level)).set(listed as f64);
    }
}

fn record_outlook(facts: &Facts) {
    let outlook = &facts.outlook;
    describe_counter!("respguard_stalls_total", "Times that the upstream kept everyone waiting.");
    describe_counter!("respguard_stall_milliseconds_total", "How long those took.");
    for (cause, (count, time)) in Cause::ALL.into_iter().zip(outlook.stall_totals) {
        let labels = [("cause", text::word(cause))];
        counter!("respguard_stalls_total", &labels).absolute(count);
        counter!("respguard_stall_milliseconds_total", &labels).absolute(time / 1000);
    }
    describe_gauge!("respguard_alerts", "Alerts that are firing and not silenced.");
    for kind in AlertKind::REAL {
        for severity in [Severity::Warning, Severity::Page] {
            let firing = outlook.firing().filter(|alert| {
                !alert.silenced && (alert.kind, alert.concern.severity) == (kind, severity)
            });
            gauge!("respguard_alerts", "kind" => text::word(kind), "severity" => text::word(severity)).set(firing.count() as f64);
        }
    }
    describe_counter!("respguard_notifications_total", "Alerts that were sent, or given up on.");
    for target in &outlook.targets {
        for (outcome, count) in [("sent", target.sent), ("failed", target.failed)] {
            counter!("respguard_notifications_total", "target" => target.name.clone(), "outcome" => outcome).absolute(count);
        }
    }
    let upstream = facts.upstream_health();
    for (name, help, bytes) in [
        ("respguard_upstream_memory_bytes", "The upstream's used_memory.", upstream.memory),
        (
            "respguard_upstream_max_memory_bytes",
            "Its maxmemory, if it has one.",
            upstream.max_memory,
        ),
        ("respguard_cache_bytes", "What the cache holds.", Some(facts.cache.usage().1)),
        (
            "respguard_buffered_bytes",
            "What counts against max_buffered.",
            Some(facts.buffered as u64),
        ),
        ("respguard_history_bytes", "The size of the history.", Some(outlook.history.bytes)),
    ] {
        describe_gauge!(name, help);
        bytes.into_iter().for_each(|bytes| gauge!(name).set(bytes as f64));
    }
}

fn record_nodes(facts: &Facts) {
    describe_counter!("respguard_node_requests_total", "Requests that a node answered.");
    describe_counter!("respguard_node_bytes_total", "Bytes to and from a node.");
    describe_gauge!("respguard_node_up", "0 while a node does not answer.");
    describe_gauge!("respguard_node_slots", "The slots that a node has.");
    describe_gauge!("respguard_node_memory_bytes", "A node's used_memory.");
    for ServerOutlook { member, checkup, .. } in
        facts.outlook.servers.iter().filter(|server| server.member.node.is_followed)
    {
        let labels = [("node", member.node.place.to_string())];
        let load = facts.snapshot.traffic.nodes.get(&member.node.id).copied().unwrap_or_default();
        counter!("respguard_node_requests_total", &labels).absolute(load.requests);
        counter!("respguard_node_bytes_total", &labels).absolute(load.bytes);
        gauge!("respguard_node_up", &labels).set(f64::from(checkup.failure.is_none()));
        member.listing.iter().for_each(|listing| {
            gauge!("respguard_node_slots", &labels).set(listing.slot_count() as f64)
        });
        checkup.info.iter().for_each(|info| {
            gauge!("respguard_node_memory_bytes", &labels).set(info.memory as f64)
        });
    }
    if facts.settings.upstream.is_cluster() && !facts.topology.members.is_empty() {
        describe_gauge!(
            "respguard_node_ports_checksum",
            "The same on all proxies that give each node the same port."
        );
        let labels = [
            ("upstream", facts.settings.upstream.to_string()),
            ("listen_port", facts.settings.listen.tcp().map_or(0, |own| own.port()).to_string()),
        ];
        gauge!("respguard_node_ports_checksum", &labels).set(facts.topology.port_checksum());
    }
}

/// Written directly, because the `metrics` crate's escaping can give two keys the same label.
fn write_keys(facts: &Facts, page: &mut String) {
    let limit = facts.regime.settings.key_metrics;
    if limit == 0 {
        return;
    }
    let (hot, big) =
        (facts.hot(KEY_WINDOW_SECONDS, Ranking::Requests, limit), facts.big(None, limit).keys);
    let seconds = hot.seconds.max(1) as f64;
    let of_hot = |count: fn(&HotKey) -> u64| -> Vec<_> {
        hot.keys.iter().map(|key| ((&key.key, key.db), Some(count(key) as f64 / seconds))).collect()
    };
    let of_big = |size: fn(&BigKey) -> Option<u64>| -> Vec<_> {
        big.iter().map(|key| ((&key.key, key.db), size(key).map(|size| size as f64))).collect()
    };
    for (name, help, values) in [
        (
            "respguard_key_requests_per_second",
            "Of a hot key, over the last minute.",
            of_hot(|key| key.requests),
        ),
        (
            "respguard_key_bytes_per_second",
            "Of a hot key, over the last minute.",
            of_hot(HotKey::bytes),
        ),
        (
            "respguard_key_size_bytes",
            "A big key's payload, or else its memory.",
            of_big(|key| key.bytes.or(key.memory)),
        ),
        ("respguard_key_elements", "A big key's elements.", of_big(|key| key.elements)),
    ] {
        formatting::write_help_line(page, name, None, None, help);
        formatting::write_type_line(page, name, None, None, "gauge");
        // Two redacted keys may share a name, and a repeated series would spoil the scrape.
        for ((key, db), value) in BTreeMap::from_iter(values) {
            let key = key.replace('\\', r"\\").replace('"', "\\\"");
            if let Some(value) = value {
                let _ = writeln!(page, "{name}{{key=\"{key}\",db=\"{db}\"}} {value}");
            }
        }
    }
}

/// Written directly, because the `metrics` crate takes a histogram only one sample at a time.
fn write_latencies(facts: &Facts, page: &mut String) {
    const NAME: &str = "respguard_command_duration_seconds";
    let seconds = |micros: u64| micros as f64 / SECOND as f64;
    formatting::write_help_line(
        page,
        NAME,
        None,
        None,
        "From the end of a request to the end of its reply.",
    );
    formatting::write_type_line(page, NAME, None, None, "histogram");
    for (command, stats) in by_command(facts) {
        let mut count = 0;
        for (bucket, samples) in stats.latencies.iter().enumerate() {
            count += samples;
            let bound =
                latency_bound(bucket).map_or("+Inf".into(), |bound| seconds(bound).to_string());
            let _ = writeln!(page, "{NAME}_bucket{{command=\"{command}\",le=\"{bound}\"}} {count}");
        }
        let _ =
            writeln!(page, "{NAME}_sum{{command=\"{command}\"}} {}", seconds(stats.latency_sum));
        let _ = writeln!(page, "{NAME}_count{{command=\"{command}\"}} {count}");
    }
}
