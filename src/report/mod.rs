//! What the proxy knows, in the shapes that the API returns and that every view shows.
//!
//! A key's name leaves detection only through [`Names`], which escapes it and applies `redact`.

mod advice;
mod callers;
mod chart;
pub mod detail;
mod families;
mod hindsight;
mod incident;
mod key;
mod layout;
mod model;
mod names;
mod nodes;
mod overview;
mod preview;
mod rules;
mod savings;
mod stalls;
mod step;
pub mod tables;
pub mod text;
mod warnings;

pub use chart::{Grid, KeyPoint};
pub use incident::*;
pub use layout::Table;
pub use model::*;
pub use names::{Names, Secret};
pub use nodes::{NodeLoad, NodesReport};
pub use overview::{Outlook, ServerOutlook};
pub use rules::Regime;
pub use savings::Savings;
pub use step::{Step, TOP};

use crate::{
    cache::Cache,
    command::{Catalog, Effect, KeyType},
    config::Settings,
    detect::{
        self, Caller, CommandStats, Expiry, KeyEntry, KeyTable, Limit, Micros, Probing, Ranking,
        Row, SECOND, Snapshot, Summary,
    },
    key::escape,
    sketch::Weight,
    topology::Topology,
};
use jiff::Timestamp;
use std::sync::Arc;

/// A big key is also hot from this many requests a second, or this many bytes.
const HOT_REQUESTS: f64 = 10.0;
const HOT_BYTES: f64 = (1 << 20) as f64;
const HOT_AND_BIG_SHOWN: usize = 10;
const CALLERS_SHOWN: usize = 10;
const HISTORY_SECONDS: usize = 60;
const STATUS_SECONDS: usize = 10;

/// A proxy's knowledge at one moment.
pub struct Facts<'a> {
    pub settings: &'a Settings,
    pub instance: &'a str,
    pub host_name: &'a str,
    pub catalog: &'a Catalog,
    pub regime: Arc<Regime>,
    pub probing: Probing,
    pub keys: &'a KeyTable,
    pub cache: &'a Cache,
    pub snapshot: Arc<Snapshot>,
    pub outlook: Arc<Outlook>,
    pub topology: Arc<Topology>,
    /// Why some certificate or password files, as they are now, are not in use.
    pub stale_files: Vec<String>,
    /// When each certificate of our own ends, by its setting.
    pub expiries: Arc<Vec<(&'static str, Timestamp)>>,
    pub clients: usize,
    /// What counts against `max_buffered`.
    pub buffered: usize,
    pub started: Micros,
    pub now: Micros,
}

pub fn timestamp(moment: Micros) -> Timestamp {
    i64::try_from(moment / SECOND)
        .ok()
        .and_then(|second| Timestamp::from_second(second).ok())
        .unwrap_or(Timestamp::MAX)
}

/// To the millisecond.
fn precise_timestamp(moment: Micros) -> Timestamp {
    Timestamp::from_millisecond((moment / 1000) as i64).unwrap_or(Timestamp::MAX)
}

/// Keeps the first `limit` rows, given each one's requests and bytes.
fn rank<T>(rows: &mut Vec<T>, by: Ranking, limit: usize, weigh: impl Fn(&T) -> (u64, u64)) {
    rows.sort_by_key(|row| {
        let (requests, bytes) = weigh(row);
        by.order(Weight { requests, bytes })
    });
    rows.truncate(limit);
}

impl Facts<'_> {
    pub fn hot(&self, window_seconds: usize, by: Ranking, limit: usize) -> HotReport {
        self.hot_on(None, window_seconds, by, limit)
    }

    /// With a `shard`, only its keys.
    pub fn hot_on(
        &self,
        shard: Option<&str>,
        window_seconds: usize,
        by: Ranking,
        limit: usize,
    ) -> HotReport {
        let timeline = &self.snapshot.timeline;
        let top = match shard {
            Some(shard) => {
                timeline.top_of(window_seconds, by, limit, |row| self.node_of(&row.name) == shard)
            }
            None => timeline.top(window_seconds, by, limit),
        };
        let (seconds, total) = self.recent(window_seconds);
        HotReport {
            at: timestamp(self.now),
            instance: self.instance.into(),
            window_seconds,
            seconds,
            by,
            requests: total.requests,
            bytes: total.bytes_in + total.bytes_out,
            history_step_seconds: 1,
            keys: self.hot_keys(&top, window_seconds),
        }
    }

    pub fn big(&self, key_type: Option<KeyType>, limit: usize) -> BigReport {
        let entries = self.keys.biggest_of(key_type, limit, self.now);
        let replies = self.snapshot.big_replies.iter().take(limit).map(|reply| BigReply {
            command: self.catalog.get(reply.command).name.into(),
            key: reply.key.as_deref().map(|name| self.key_name(name)),
            node: reply.key.as_deref().map(|name| self.node_of(name)),
            slot: reply.key.as_deref().and_then(|name| self.slot_of(name)),
            keys: reply.keys,
            db: reply.db,
            bytes: reply.bytes,
            elements: reply.elements,
            count: reply.count,
            at: timestamp(reply.at),
            client: self.client(&reply.caller),
        });
        let traffic =
            self.snapshot.timeline.top_of(STATUS_SECONDS, Ranking::Bytes, usize::MAX, |row| {
                self.keys.may_hold(row.hash)
            });
        let (rows, (seconds, _)) = (traffic.positions(), self.recent(STATUS_SECONDS));
        let describe = |entry: &KeyEntry| {
            let hash = self.keys.hasher().key(entry.key.db, &entry.key.name).hash;
            self.big_key(entry, rows.get(&hash).map(|row| &traffic.rows[*row]), seconds)
        };
        let listed = traffic.rows.iter().filter_map(|row| self.keys.get(row.key()));
        let hot = listed.filter(|entry| entry.level().is_some()).map(|entry| describe(&entry));
        let is_hot = |key: &BigKey| {
            key.requests_per_second >= Some(HOT_REQUESTS) || key.bytes_per_second >= Some(HOT_BYTES)
        };
        BigReport {
            at: timestamp(self.now),
            keys: entries.iter().map(describe).collect(),
            hot: hot.filter(is_hot).take(limit.min(HOT_AND_BIG_SHOWN)).collect(),
            replies: replies.collect(),
        }
    }

    /// `traffic` is the key's row over the last `seconds`, if it has one.
    pub fn big_key(&self, entry: &KeyEntry, traffic: Option<&Row>, seconds: usize) -> BigKey {
        let size = entry.size;
        let known = |measure: detect::Measure| Known {
            certainty: measure.certainty,
            source: measure.source,
        };
        let touch = |touch: &detect::Touch| Touch {
            at: timestamp(touch.at),
            command: self.catalog.get(touch.command).name.into(),
            client: self.client(&touch.caller),
        };
        let growth = entry.growth(self.now).map(|growth| Growth {
            elements_per_second: growth.elements,
            bytes_per_second: growth.bytes,
            next_level: growth.next_level.map(|(level, _)| level),
            seconds_to_next_level: growth.next_level.map(|(_, seconds)| seconds),
        });
        let weight = traffic.map(|row| row.usage.weight());
        let per_second = |count: u64| count as f64 / seconds.max(1) as f64;
        BigKey {
            key: self.key_name(&entry.key.name),
            db: entry.key.db,
            node: self.node_of(&entry.key.name),
            slot: self.slot_of(&entry.key.name),
            group: self.group_of(&entry.key.name),
            key_type: size.key_type,
            level: entry.level(),
            bytes: size.bytes.map(|bytes| bytes.value),
            elements: size.elements.map(|elements| elements.value),
            memory: size.memory,
            known: size.deciding_measure(&entry.watch.levels).map(known),
            bytes_known: size.bytes.map(known),
            elements_known: size.elements.map(known),
            since: timestamp(entry.since),
            has_ttl: entry.has_ttl(),
            expires_at: if let Expiry::At(moment) = size.expiry {
                Some(timestamp(moment))
            } else {
                None
            },
            growth,
            requests_per_second: weight.map(|weight| per_second(weight.requests)),
            bytes_per_second: weight.map(|weight| per_second(weight.bytes)),
            last_read: entry.last_read.as_ref().map(touch),
            last_write: entry.last_write.as_ref().map(touch),
        }
    }

    pub fn prober(&self) -> Prober {
        Prober {
            state: self.probing.state,
            cause: self.probing.cause.clone(),
            rate: self.regime.settings.probe_rate,
            keys_probed: self.probing.keys_probed,
            forbidden: self.probing.forbidden.iter().map(ToString::to_string).collect(),
            lacks_keys: self.probing.lacks_keys,
        }
    }

    pub fn status(&self, upstream_health: Result<(), String>) -> Status {
        let (seconds, recent) = self.recent(STATUS_SECONDS);
        let per_second = |count: u64| count as f64 / seconds.max(1) as f64;
        let connections = self.snapshot.traffic.connections;
        Status {
            version: env!("CARGO_PKG_VERSION").into(),
            instance: self.instance.into(),
            listen: self.settings.listen.to_string(),
            upstream: self.settings.upstream.to_string(),
            upstream_error: upstream_health.err().or_else(|| self.cluster_failure()),
            nodes: self
                .topology
                .members
                .iter()
                .filter(|member| member.node.is_followed)
                .map(|member| member.node.place.to_string())
                .collect(),
            is_cluster: self.settings.upstream.is_cluster(),
            warnings: self.warnings(),
            uptime_seconds: (self.now - self.started) / SECOND,
            threads: self.settings.threads,
            clients: self.clients,
            connections: connections.opened,
            failed_connections: connections.failed
                + connections.bad_handshakes
                + connections.over_limit[Limit::Clients as usize],
            opaque_connections: connections.went_opaque,
            requests: self.snapshot.traffic.all_commands().requests,
            requests_per_second: per_second(recent.requests),
            errors_per_second: per_second(recent.errors),
            bytes_in_per_second: per_second(recent.bytes_in),
            bytes_out_per_second: per_second(recent.bytes_out),
            latency_p50_us: recent.latency_quantile(0.5),
            latency_p99_us: recent.latency_quantile(0.99),
            savings: self.savings(STATUS_SECONDS),
            big_keys: self.keys.biggest(self.now).len(),
            prober: self.prober(),
            history: self.outlook.history.clone(),
            alerts: self.outlook.firing().count(),
            paused_since: self.regime.book.paused_since,
            config_error: self.regime.config_error.clone(),
            rules: self.brief_rules(),
        }
    }

    /// How many of the last `seconds` there have been, and their sum.
    fn recent(&self, seconds: usize) -> (usize, CommandStats) {
        let window = self.snapshot.timeline.window(seconds);
        let mut total = CommandStats::default();
        window.clone().for_each(|second| total += &second.total);
        (window.count(), total)
    }

    fn hot_keys(&self, top: &Summary, window_seconds: usize) -> Vec<HotKey> {
        let timeline = &self.snapshot.timeline;
        let describe = |(row, history): (_, Vec<_>)| {
            self.hot_key(row, timeline.busy_since(&history, window_seconds), &history)
        };
        top.rows.iter().zip(timeline.histories(top)).map(describe).collect()
    }

    pub fn key_name(&self, name: &[u8]) -> String {
        self.regime.names.key(name)
    }

    pub fn group_of(&self, name: &[u8]) -> Option<Group> {
        let watchlist = self.keys.watchlist();
        let group = &watchlist.groups()[watchlist.group_of(name)?];
        Some(Group { name: group.name.clone(), owner: group.owner.clone() })
    }

    pub fn hot_key(&self, row: &Row, since: Option<Micros>, history: &[u64]) -> HotKey {
        let commands = row.commands.iter().map(|(id, requests)| (self.catalog.get(*id), *requests));
        let scripts = commands.clone().filter(|(spec, _)| spec.effect == Effect::Script);
        let callers = row.callers.iter().take(CALLERS_SHOWN);
        HotKey {
            key: self.key_name(&row.name),
            group: self.group_of(&row.name),
            level: self.keys.read(row.hash, KeyEntry::level).flatten(),
            db: row.db,
            node: self.node_of(&row.name),
            slot: self.slot_of(&row.name),
            requests: row.usage.requests,
            error: row.error.requests,
            reads: row.usage.requests - row.usage.writes,
            writes: row.usage.writes,
            declared: scripts.map(|(_, requests)| requests).sum(),
            bytes_in: row.usage.bytes_in,
            bytes_out: row.usage.bytes_out,
            bytes_error: row.error.bytes,
            commands: commands.map(|(spec, requests)| (spec.name.into(), requests)).collect(),
            clients: callers
                .map(|(caller, requests)| ClientShare {
                    client: self.client(caller),
                    requests: *requests,
                })
                .collect(),
            since: since.map(timestamp),
            history: history.iter().take(HISTORY_SECONDS).rev().copied().collect(),
        }
    }

    fn client(&self, caller: &Caller) -> Client {
        let text = |bytes: &[u8]| (!bytes.is_empty()).then(|| escape(bytes));
        Client {
            addr: caller.address.to_string(),
            name: text(&caller.name),
            library: text(&caller.library),
            library_version: text(&caller.library_version),
            user: text(&caller.user).unwrap_or_else(|| "default".into()),
            instance: self.instance.into(),
        }
    }
}
