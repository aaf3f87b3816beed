//! What the proxy knows, in the shapes that the API returns and that every view shows.
//!
//! Keys and callers' names are escaped here, on their way out of detection, and nowhere else.

mod model;
pub mod tables;
pub mod text;

pub use model::*;

use crate::{
    command::{Catalog, Effect},
    config::{self, Settings},
    detect::{
        self, Caller, CommandStats, KeyEntry, KeyTable, Micros, Ranking, Row, SECOND, Snapshot,
    },
    key::escape,
};
use jiff::Timestamp;
use std::sync::Arc;

const CALLERS_SHOWN: usize = 10;
const HISTORY_SECONDS: usize = 60;
const STATUS_SECONDS: usize = 10;

/// A proxy's knowledge at one moment.
pub struct Facts<'a> {
    pub settings: &'a Settings,
    pub instance: &'a str,
    pub catalog: &'a Catalog,
    pub rules: &'a [config::Rule],
    pub keys: &'a KeyTable,
    pub snapshot: Arc<Snapshot>,
    pub clients: usize,
    pub started: Micros,
    pub now: Micros,
}

fn timestamp(moment: Micros) -> Timestamp {
    i64::try_from(moment / SECOND)
        .ok()
        .and_then(|second| Timestamp::from_second(second).ok())
        .unwrap_or(Timestamp::MAX)
}

impl Facts<'_> {
    pub fn hot(&self, window_seconds: usize, by: Ranking, limit: usize) -> HotReport {
        let timeline = &self.snapshot.timeline;
        let top = timeline.top(window_seconds, by, limit);
        let keys = top.rows.iter().zip(timeline.histories(&top)).map(|(row, history)| {
            let since = timeline.busy_since(&history, window_seconds);
            self.hot_key(row, since, &history)
        });
        let (seconds, total) = self.recent(window_seconds);
        HotReport {
            at: timestamp(self.now),
            instance: self.instance.into(),
            window_seconds,
            seconds,
            by,
            requests: total.requests,
            bytes: total.bytes_in + total.bytes_out,
            keys: keys.collect(),
        }
    }

    pub fn big(&self, limit: usize) -> BigReport {
        let entries = self.keys.biggest(self.now);
        let replies = self.snapshot.big_replies.iter().take(limit).map(|reply| BigReply {
            command: self.catalog.get(reply.command).name.into(),
            key: reply.key.as_deref().map(escape),
            keys: reply.keys,
            db: reply.db,
            bytes: reply.bytes,
            elements: reply.elements,
            count: reply.count,
            at: timestamp(reply.at),
            client: self.client(&reply.caller),
        });
        BigReport {
            at: timestamp(self.now),
            keys: entries.iter().filter_map(|entry| self.big_key(entry)).take(limit).collect(),
            replies: replies.collect(),
        }
    }

    pub fn big_key(&self, entry: &KeyEntry) -> Option<BigKey> {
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
        Some(BigKey {
            key: escape(&entry.name),
            db: entry.db,
            node: self.settings.upstream.to_string(),
            key_type: size.key_type,
            level: size.level()?,
            bytes: size.bytes.map(|bytes| bytes.value),
            elements: size.elements.map(|elements| elements.value),
            known: known(size.deciding_measure()?),
            bytes_known: size.bytes.map(known),
            elements_known: size.elements.map(known),
            since: timestamp(entry.since),
            expires_at: size.expires_at.map(timestamp),
            last_read: entry.last_read.as_ref().map(touch),
            last_write: entry.last_write.as_ref().map(touch),
        })
    }

    pub fn rules(&self) -> RulesReport {
        RulesReport { rules: (0..self.rules.len()).map(|index| self.rule(index)).collect() }
    }

    pub fn rule(&self, index: usize) -> Rule {
        let rule = &self.rules[index];
        let tally = self.snapshot.rules.get(index).cloned().unwrap_or_default();
        let last_hit = tally.example.map(|hit| RuleHit {
            at: timestamp(hit.at),
            command: self.catalog.get(hit.command).name.into(),
            key: hit.key.as_deref().map(escape),
            db: hit.db,
            bytes: hit.bytes,
            client: self.client(&hit.caller),
        });
        Rule { hits: tally.hits, enforced: tally.enforced, last_hit, ..Rule::from(rule) }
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
            upstream_error: upstream_health.err(),
            uptime_seconds: (self.now - self.started) / SECOND,
            threads: self.settings.threads,
            clients: self.clients,
            connections: connections.opened,
            failed_connections: connections.failed,
            opaque_connections: connections.went_opaque,
            requests: self.snapshot.traffic.all_commands().requests,
            requests_per_second: per_second(recent.requests),
            errors_per_second: per_second(recent.errors),
            bytes_in_per_second: per_second(recent.bytes_in),
            bytes_out_per_second: per_second(recent.bytes_out),
            latency_p50_us: recent.latency_quantile(0.5),
            latency_p99_us: recent.latency_quantile(0.99),
            big_keys: self.keys.biggest(self.now).len(),
            rules: self.rules().rules,
        }
    }

    /// How many of the last `seconds` there have been, and their sum.
    fn recent(&self, seconds: usize) -> (usize, CommandStats) {
        let window = self.snapshot.timeline.window(seconds);
        let mut total = CommandStats::default();
        window.clone().for_each(|second| total += &second.total);
        (window.count(), total)
    }

    fn hot_key(&self, row: &Row, since: Option<Micros>, history: &[u64]) -> HotKey {
        let commands = row.commands.iter().map(|(id, requests)| (self.catalog.get(*id), *requests));
        let scripts = commands.clone().filter(|(spec, _)| spec.effect == Effect::Script);
        let callers = row.callers.iter().take(CALLERS_SHOWN);
        HotKey {
            key: escape(&row.name),
            db: row.db,
            node: self.settings.upstream.to_string(),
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

/// A rule that has had no hits.
impl From<&config::Rule> for Rule {
    fn from(rule: &config::Rule) -> Self {
        Self {
            name: rule.name.clone(),
            mode: rule.mode,
            effect: rule.effect.to_string(),
            keys: rule
                .keys
                .as_ref()
                .map(|globs| globs.patterns().iter().map(|glob| escape(glob.as_bytes())).collect()),
            hits: 0,
            enforced: 0,
            last_hit: None,
        }
    }
}
