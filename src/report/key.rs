//! Everything that is known of one key, and what to do about it.

use super::{BigKey, Facts, HotKey, KeyReport, text, timestamp};
use crate::{
    command::KeyType,
    detect::{KeyEntry, MAX_WINDOW_SECONDS, Ranking, Reading},
    key::{self, OwnedKey},
};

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
        top.rows.retain(|row| row.hash == key.hash);
        let traffic = self.hot_keys(&top, WINDOW_SECONDS).pop();
        let (seconds, total) = self.recent(WINDOW_SECONDS);
        let size = entry.map(|entry| self.big_key(&entry, top.rows.first(), seconds));
        let pattern = text::quoted(&self.regime.names.pattern_for(name));
        KeyReport {
            at: timestamp(self.now),
            key: self.key_name(&bounded),
            db: *db,
            exists,
            group: self.group_of(name),
            advice: advise(
                size.as_ref(),
                traffic.as_ref(),
                seconds,
                &pattern,
                &text::admin_flag(self.settings.admin),
            ),
            size,
            traffic,
            seconds,
            requests: total.requests,
            rules: self.regime.policy.rules_on(*db, name).map(|rule| self.rule(rule)).collect(),
        }
    }
}

fn advise(
    size: Option<&BigKey>,
    traffic: Option<&HotKey>,
    seconds: usize,
    pattern: &str,
    admin: &str,
) -> Vec<String> {
    let rule =
        |effect: String| format!("respguard rule add --keys={pattern} {effect} --for 15m{admin}");
    let mut advice = Vec::new();
    let rate = traffic.map_or(0, |traffic| traffic.requests / seconds.max(1) as u64);
    if rate >= HOT {
        let unit = 10_u64.pow((rate / 2).ilog10());
        let limit = rate / 2 / unit * unit;
        advice.push(format!(
            "It is hot. Cache it in its callers; until then: {}",
            rule(format!("--max-rate {limit}"))
        ));
    }
    let Some(size) = size.filter(|size| size.level.is_some()) else { return advice };
    match (size.key_type, size.elements) {
        (Some(KeyType::String), _) => advice.push(format!(
            "Every read sends all of it. Compress or split it; to refuse such reads: {}",
            rule(format!("--max-read {}", size.bytes.unwrap_or(2).div_ceil(2).min(1 << 20)))
        )),
        (_, Some(elements)) if elements > 1000 => {
            let limit = if elements > 5000 { 5000 } else { 1000 };
            advice.push(format!(
                "Reading it whole stalls Redis. Scan it instead; to refuse whole reads: {}",
                rule(format!("--max-read-elements {limit}"))
            ));
            if size.growth.as_ref().is_some_and(|growth| growth.elements_per_second > Some(0.0)) {
                advice.push(format!(
                    "It is growing. To stop that: {}",
                    rule(format!("--max-elements {elements}"))
                ));
            }
            advice.push("Delete it with UNLINK, since DEL stalls Redis while it is freed.".into());
        }
        _ => advice
            .push("Its elements are large. Read only those that you need, or split it.".into()),
    }
    if size.has_ttl == Some(false) {
        advice.push("It has no TTL, so it stays until someone deletes it.".into());
    }
    advice
}
