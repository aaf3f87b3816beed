//! Finds the keys that should have a TTL and were left without one.
//!
//! A write may be followed by its EXPIRE, so a key is asked about only after a while.

use super::{Caller, Expiry, Inquiry, Micros, Row, SECOND};
use crate::{
    command::{Catalog, CommandId, Effect, Values},
    key::{MAX_NAME, OwnedKey},
};
use foldhash::HashMap;
use std::sync::Arc;

const GRACE: Micros = 2 * SECOND;
const ASK_AGAIN_AFTER: Micros = 10 * SECOND;
const MAX_FOUND: usize = 100;
const MAX_WAITING: usize = 128;

#[derive(Clone, Debug)]
pub struct UntimedKey {
    pub key: OwnedKey,
    pub command: CommandId,
    pub caller: Option<Arc<Caller>>,
    /// When the write was seen.
    pub since: Micros,
    due: Micros,
    is_found: bool,
}

#[derive(Default)]
pub struct Untimed(HashMap<OwnedKey, UntimedKey>);

impl Untimed {
    /// Takes in the keys of one second, and forgets those that no longer need a TTL.
    pub fn note<'a>(
        &mut self,
        rows: impl Iterator<Item = &'a Row>,
        catalog: &Catalog,
        needs_ttl: impl Fn(u32, &[u8]) -> bool,
        now: Micros,
    ) {
        self.0.retain(|key, _| needs_ttl(key.db, &key.name));
        let mut waiting = self.0.values().filter(|key| !key.is_found).count();
        for row in rows.filter(|row| row.usage.writes > 0 && row.name.len() < MAX_NAME) {
            let may_create = |id: &CommandId| match catalog.get(*id) {
                // Most SETs bring their expiry, and must not crowd out the likelier writes.
                spec if spec.effect == Effect::Set => waiting < MAX_WAITING / 4,
                spec if matches!(spec.effect, Effect::SetExpiring(_)) => false,
                spec => spec.values != Values::None || spec.creates(),
            };
            let command = row.commands.iter().map(|(id, _)| *id).find(may_create);
            if let Some(command) =
                command.filter(|_| waiting < MAX_WAITING && needs_ttl(row.db, &row.name))
            {
                let key = OwnedKey::from(row.key());
                let caller = row.callers.first().map(|(caller, _)| caller.clone());
                self.0.entry(key.clone()).or_insert_with(|| {
                    waiting += 1;
                    UntimedKey {
                        key,
                        command,
                        caller,
                        since: now,
                        due: now + GRACE,
                        is_found: false,
                    }
                });
            }
        }
    }

    /// Up to `budget` keys whose turn has come.
    pub fn plan(&mut self, budget: usize, now: Micros) -> Vec<Inquiry> {
        let mut due: Vec<_> = self.0.values_mut().filter(|key| key.due <= now).collect();
        due.sort_by_key(|key| key.due);
        let ask = |key: &mut UntimedKey| {
            key.due = now + ASK_AGAIN_AFTER;
            Inquiry { key: key.key.clone(), is_idle: true, key_type: None }
        };
        due.into_iter().take(budget).map(ask).collect()
    }

    /// Takes what any probe found.
    pub fn answered(&mut self, key: &OwnedKey, expiry: Expiry, now: Micros) {
        let Some(known) = self.0.get(key).filter(|known| now >= known.since + GRACE) else {
            return;
        };
        let has_room = known.is_found || self.found().count() < MAX_FOUND;
        match self.0.get_mut(key) {
            Some(known) if expiry == Expiry::Never && has_room => known.is_found = true,
            _ => drop(self.0.remove(key)),
        }
    }

    pub fn found(&self) -> impl Iterator<Item = &UntimedKey> {
        self.0.values().filter(|key| key.is_found)
    }
}
