//! Everything that is known of one key, and what to do about it.

use super::{Facts, KeyReport, Rule, text, timestamp};
use crate::{
    command::KeyType,
    config::{Levels, Mode},
    detect::{KeyEntry, MAX_WINDOW_SECONDS, Ranking, Reading},
    key::{self, OwnedKey},
};
use std::collections::BTreeSet;

const WINDOW_SECONDS: usize = 10;
/// From this many requests a second, a key is worth containing.
const HOT: u64 = 100;

impl Facts<'_> {
    /// The key that is shown with this spelling. A hidden one has to be in some list.
    pub fn find_key(&self, spelling: &str, db: u32) -> Option<OwnedKey> {
        if !self.regime.names.is_stand_in(spelling) {
            return Some(OwnedKey { db, name: key::unescape(spelling).into() });
        }
        let seconds = self.snapshot.timeline.window(MAX_WINDOW_SECONDS);
        let hot = seconds.flat_map(|second| &second.keys.rows).map(|row| &row.name);
        let hit =
            self.snapshot.rules.values().flat_map(|tally| &tally.keys).map(|(key, _)| &key.name);
        let untimed = self.probing.untimed.iter().map(|found| &found.key.name);
        let big = self.keys.biggest(self.now);
        let mut names =
            big.iter().map(|entry| &entry.key.name).chain(hit).chain(untimed).chain(hot);
        names
            .find(|name| self.key_name(name) == spelling)
            .map(|name| OwnedKey { db, name: name.clone() })
    }

    /// `reading` is what the server has just said of it, if it could be asked.
    pub fn key(&self, OwnedKey { db, name }: &OwnedKey, reading: Option<Reading>) -> KeyReport {
        let bounded = key::bounded(name);
        let key = self.keys.hasher().key(*db, &bounded);
        let exists = reading.map(|reading| reading.key_type.is_some() || reading.length.is_none());
        let unlisted =
            || Some(KeyEntry::of_reading(key, self.keys.watchlist().watch(key), &reading?));
        let entry = self.keys.get(key).or_else(unlisted).filter(|_| exists != Some(false));

        let timeline = &self.snapshot.timeline;
        let mut top = timeline.top(WINDOW_SECONDS, Ranking::Requests, usize::MAX);
        let rows = timeline.window(MAX_WINDOW_SECONDS).flat_map(|second| &second.keys.rows);
        let also_in: BTreeSet<_> =
            rows.filter(|row| row.db != *db && *row.name == *bounded).map(|row| row.db).collect();
        top.rows.retain(|row| row.hash == key.hash);
        let traffic = self.hot_keys(&top, WINDOW_SECONDS).pop();
        let (seconds, total) = self.recent(WINDOW_SECONDS);
        let size = entry.map(|entry| self.big_key(&entry, top.rows.first(), seconds));

        let rules =
            self.regime.policy.rules_on(*db, name).filter(|rule| rule.covers_keys(self.catalog));
        let report = KeyReport {
            at: timestamp(self.now),
            key: self.key_name(&bounded),
            db: *db,
            exists,
            also_in: also_in.into_iter().collect(),
            paused_since: self.regime.book.paused_since,
            group: self.group_of(name),
            advice: Vec::new(),
            size,
            traffic,
            seconds,
            requests: total.requests,
            rules: rules.map(|rule| self.rule(rule)).collect(),
        };
        let (pattern, admin) = (
            text::quoted(&self.regime.names.pattern_for(name)),
            text::admin_flag(self.settings.admin),
        );
        let db = if *db == 0 { String::new() } else { format!(" --db {db}") };
        let command =
            |effect| format!("respguard rule add --keys={pattern}{db} {effect} --for 15m{admin}");
        KeyReport { advice: advise(&report, command), ..report }
    }
}

/// `command` makes the command that adds a rule with some effect for this key.
fn advise(report: &KeyReport, command: impl Fn(String) -> String) -> Vec<String> {
    // A rule is suggested only if none of its kind is there.
    let remedy = |purpose: &str, setting: &str, limit: u64| {
        let is_there = |rule: &Rule| {
            rule.mode == Mode::Enforce && rule.effect.split(' ').next() == Some(setting)
        };
        let flag = format!("--{} {limit}", setting.replace('_', "-"));
        if report.rules.iter().any(is_there) {
            String::new()
        } else {
            format!(" {purpose}: {}", command(flag))
        }
    };
    let mut advice = Vec::new();
    if let Some(traffic) = &report.traffic
        && let rate @ HOT.. = traffic.requests / report.seconds.max(1) as u64
    {
        let unit = 10_u64.pow((rate / 2).ilog10());
        let limit =
            remedy("To refuse about half of its traffic", "max_rate", rate / 2 / unit * unit);
        advice.push(match traffic.reads > traffic.writes {
            true => format!("It is hot. Cache it in its callers.{limit}"),
            false => "It is hot with writes, and refusing them would lose data. Batch them, or spread them over several keys.".into(),
        });
    }
    let Some(size) = report.size.as_ref().filter(|size| size.level.is_some()) else {
        return advice;
    };
    match (size.key_type, size.elements) {
        (Some(KeyType::String), _) => {
            let limit = remedy(
                "To refuse such reads",
                "max_read",
                size.bytes.unwrap_or(2).div_ceil(2).min(1 << 20),
            );
            advice.push(format!("Every read sends all of it. Compress or split it.{limit}"));
        }
        (_, Some(elements @ 1001..)) => {
            let limit = remedy(
                "To refuse whole reads",
                "max_read_elements",
                if elements > 5000 { 5000 } else { 1000 },
            );
            advice.push(format!("Reading it whole stalls Redis. Scan it instead.{limit}"));
            if size.growth.as_ref().is_some_and(|growth| growth.elements_per_second > Some(0.0)) {
                advice.push(format!(
                    "It is growing.{}",
                    remedy("To refuse new elements", "max_elements", elements)
                ));
            }
            advice.push("If you delete it, use UNLINK: DEL stalls Redis while it is freed.".into());
        }
        _ if size.bytes > Some(Levels::DEFAULT.lowest().bytes) => {
            advice
                .push("Its elements are large. Read only those that you need, or split it.".into());
        }
        _ => {}
    }
    if size.has_ttl == Some(false) {
        advice.push("It has no TTL, so it stays until someone deletes it.".into());
    }
    advice
}
