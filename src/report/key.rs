//! Everything that is known of one key.

use super::{Advice, Facts, KeyReport, timestamp};
use crate::{
    detect::{KeyEntry, MAX_WINDOW_SECONDS, Ranking, Reading},
    key::{self, OwnedKey},
};
use std::collections::BTreeSet;

const WINDOW_SECONDS: usize = 10;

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
        let top = timeline.top_of(WINDOW_SECONDS, Ranking::Requests, 1, |row| row.hash == key.hash);
        let rows = timeline.window(MAX_WINDOW_SECONDS).flat_map(|second| &second.keys.rows);
        let also_in: BTreeSet<_> =
            rows.filter(|row| row.db != *db && *row.name == *bounded).map(|row| row.db).collect();

        let traffic = self.hot_keys(&top, WINDOW_SECONDS).pop();
        let (seconds, total) = self.recent(WINDOW_SECONDS);
        let size = entry.map(|entry| self.big_key(&entry, top.rows.first(), seconds));

        let rules =
            self.regime.policy.rules_on(*db, name).filter(|rule| rule.covers_keys(self.catalog));
        let owned = OwnedKey { db: *db, name: bounded.as_ref().into() };
        let advice =
            self.advise(Some(&owned), size.as_ref(), traffic.as_ref().map(|hot| (hot, seconds)));
        KeyReport {
            at: timestamp(self.now),
            key: self.key_name(&bounded),
            db: *db,
            node: Some(self.node_of(&bounded)),
            slot: self.slot_of(&bounded),
            exists,
            also_in: also_in.into_iter().collect(),
            paused_since: self.regime.book.paused_since,
            group: self.group_of(name),
            size,
            traffic,
            seconds,
            requests: total.requests,
            rules: rules.map(|rule| self.rule(rule)).collect(),
            pattern: Some(self.regime.names.pattern_for(&bounded)),
            advice: advice.iter().map(Advice::in_full).collect(),
            actions: advice,
        }
    }
}
