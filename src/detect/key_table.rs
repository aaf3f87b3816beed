//! The one table that sessions share: what is known right now of the keys that matter.
//!
//! It is bounded and keeps the biggest. A filter of atomics says which keys may be in it, so a
//! command on any other key takes no lock and writes no shared memory.

use super::{Caller, KeySize, Level, Micros, SECOND};
use crate::{
    command::CommandId,
    key::{Key, KeyHasher},
};
use dashmap::DashMap;
use std::{
    cmp::Reverse,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU8, AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
};

/// How many keys are kept. Between trims there may be twice as many.
const CAPACITY: usize = 1000;

/// A key that no command has touched for this long may well be gone.
const FORGET_AFTER: Micros = 24 * 3600 * SECOND;

const FILTER_CELLS: usize = 1 << 16;

#[derive(Clone, Debug)]
pub struct Touch {
    pub at: Micros,
    pub command: CommandId,
    pub caller: Arc<Caller>,
}

#[derive(Clone, Debug, Default)]
pub struct KeyEntry {
    pub db: u32,
    pub name: Box<[u8]>,
    pub size: KeySize,
    /// When the key was first seen above a level.
    pub since: Micros,
    pub last_read: Option<Touch>,
    pub last_write: Option<Touch>,
    /// The highest level that has been announced.
    announced: Option<Level>,
}

impl KeyEntry {
    fn is_current(&self, now: Micros) -> bool {
        let touches = self.last_read.iter().chain(&self.last_write);
        let last_seen = touches.map(|touch| touch.at).fold(self.since, Micros::max);
        !self.size.has_expired(now) && now < last_seen + FORGET_AFTER
    }
}

pub struct KeyTable {
    hasher: KeyHasher,
    entries: DashMap<u64, KeyEntry, foldhash::fast::RandomState>,
    /// A counting Bloom filter over `entries`.
    filter: Box<[AtomicU8]>,
    len: AtomicUsize,
    /// While the table is full, the rank that a newcomer must beat.
    entry_rank: AtomicU64,
    trimming: Mutex<()>,
}

impl KeyTable {
    pub fn new(hasher: KeyHasher) -> Self {
        Self {
            hasher,
            entries: DashMap::default(),
            filter: std::iter::repeat_with(AtomicU8::default).take(FILTER_CELLS).collect(),
            len: AtomicUsize::new(0),
            entry_rank: AtomicU64::new(0),
            trimming: Mutex::new(()),
        }
    }

    /// The hasher that gives keys their identity, here and in every tally.
    #[inline(always)]
    pub fn hasher(&self) -> &KeyHasher {
        &self.hasher
    }

    #[inline(always)]
    pub fn may_hold(&self, hash: u64) -> bool {
        self.len.load(Relaxed) > 0 && self.cells(hash).iter().all(|cell| cell.load(Relaxed) > 0)
    }

    /// Lets `change` revise the key's entry, or a blank one, and returns whether it is at a level.
    pub fn update(&self, key: Key, now: Micros, change: impl FnOnce(&mut KeyEntry)) -> bool {
        if self.may_hold(key.hash)
            && let Some(mut entry) = self.entries.get_mut(&key.hash)
        {
            if entry.size.has_expired(now) {
                (entry.size, entry.since) = (KeySize::default(), now);
            }
            change(&mut entry);
            let is_listed = entry.size.level().is_some();
            drop(entry);
            if !is_listed {
                self.remove_if(key.hash, |entry| entry.size.level().is_none());
            }
            return is_listed;
        }
        let mut entry = KeyEntry { since: now, ..KeyEntry::default() };
        change(&mut entry);
        let is_listed = entry.size.level().is_some();
        self.insert(key, entry);
        is_listed
    }

    pub fn get(&self, key: Key) -> Option<KeyEntry> {
        self.may_hold(key.hash).then(|| self.entries.get(&key.hash).map(|entry| entry.clone()))?
    }

    /// Makes `key` hold what `entry` describes, or something unknown.
    pub fn replace(&self, key: Key, entry: Option<KeyEntry>) {
        if self.may_hold(key.hash) {
            self.remove_if(key.hash, |_| true);
        }
        if let Some(entry) = entry {
            self.insert(key, entry);
        }
    }

    /// Removes and returns the entries that `wanted` picks.
    pub fn extract(&self, wanted: impl Fn(&KeyEntry) -> bool) -> Vec<KeyEntry> {
        if self.len.load(Relaxed) == 0 {
            return Vec::new();
        }
        let hashes: Vec<_> =
            self.entries.iter().filter(|entry| wanted(entry)).map(|entry| *entry.key()).collect();
        hashes.into_iter().filter_map(|hash| self.remove_if(hash, &wanted)).collect()
    }

    pub fn swap_databases(&self, a: u32, b: u32) {
        for mut entry in self.extract(|entry| entry.db == a || entry.db == b) {
            let name = std::mem::take(&mut entry.name);
            self.insert(self.hasher.key(if entry.db == a { b } else { a }, &name), entry);
        }
    }

    /// The keys, the biggest first.
    pub fn biggest(&self, now: Micros) -> Vec<KeyEntry> {
        let current =
            self.entries.iter().filter(|entry| entry.is_current(now) && entry.size.rank() > 0);
        let mut entries: Vec<_> = current.map(|entry| entry.clone()).collect();
        entries.sort_by(|a, b| (b.size.rank(), &a.name, a.db).cmp(&(a.size.rank(), &b.name, b.db)));
        entries.truncate(CAPACITY);
        entries
    }

    /// Drops what has expired or gone stale.
    pub fn sweep(&self, now: Micros) {
        self.extract(|entry| !entry.is_current(now));
        self.trim();
    }

    /// Up to `limit` keys that have reached `level` or a higher one since they were last returned.
    pub fn announce(&self, level: Level, limit: usize) -> Vec<KeyEntry> {
        let is_news = |entry: &KeyEntry| {
            entry.size.level() >= Some(level) && entry.size.level() > entry.announced
        };
        let news = self.entries.iter_mut().filter(|entry| is_news(entry)).take(limit);
        news.map(|mut entry| {
            entry.announced = entry.size.level();
            entry.clone()
        })
        .collect()
    }

    /// Two cells in one cache line.
    #[inline(always)]
    fn cells(&self, hash: u64) -> [&AtomicU8; 2] {
        let first = (hash >> 16) as usize % FILTER_CELLS;
        [first, first ^ ((hash >> 58) as usize | 1)].map(|cell| &self.filter[cell])
    }

    fn insert(&self, key: Key, entry: KeyEntry) {
        let is_full = self.len.load(Relaxed) >= CAPACITY;
        if entry.size.rank() <= if is_full { self.entry_rank.load(Relaxed) } else { 0 } {
            return;
        }
        // Counted first, so that the filter never denies a key that is there.
        self.count(key.hash, 1);
        if self
            .entries
            .insert(key.hash, KeyEntry { db: key.db, name: key.name.into(), ..entry })
            .is_some()
        {
            self.count(key.hash, -1);
        }
        if self.len.load(Relaxed) > 2 * CAPACITY {
            self.trim();
        }
    }

    fn remove_if(&self, hash: u64, wanted: impl Fn(&KeyEntry) -> bool) -> Option<KeyEntry> {
        let (_, entry) = self.entries.remove_if(&hash, |_, entry| wanted(entry))?;
        self.count(hash, -1);
        Some(entry)
    }

    fn count(&self, hash: u64, change: i8) {
        // Atomic addition wraps, so adding the two's complement subtracts.
        for cell in self.cells(hash) {
            cell.fetch_add(change as u8, Relaxed);
        }
        self.len.fetch_add(change as usize, Relaxed);
    }

    fn trim(&self) {
        let Ok(_only_trimmer) = self.trimming.try_lock() else { return };
        let mut ranks: Vec<_> =
            self.entries.iter().map(|entry| (Reverse(entry.size.rank()), *entry.key())).collect();
        if ranks.len() < CAPACITY {
            return self.entry_rank.store(0, Relaxed);
        }
        let (_, (Reverse(last_kept), _), dropped) = ranks.select_nth_unstable(CAPACITY - 1);
        self.entry_rank.store(*last_kept, Relaxed);
        for (_, hash) in dropped {
            self.remove_if(*hash, |_| true);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::detect::{Measure, Source};

    fn set(table: &KeyTable, name: &str, bytes: u64) {
        let key = table.hasher().key(0, name.as_bytes());
        table.update(key, 0, |entry| entry.size.bytes = Measure::exact(bytes, Source::Request));
    }

    #[test]
    fn the_table_is_bounded_and_keeps_the_biggest() {
        let table = KeyTable::new(KeyHasher::with_seed(1));
        let mut sizes: Vec<u64> = (20_000..40_000).collect();
        fastrand::Rng::with_seed(1).shuffle(&mut sizes);
        for bytes in sizes {
            set(&table, &format!("k{bytes}"), bytes);
            assert!(table.entries.len() <= 2 * CAPACITY);
        }
        let kept: Vec<_> =
            table.biggest(0).iter().map(|entry| entry.size.bytes.unwrap().value).collect();
        assert_eq!(kept, (39_000..40_000).rev().collect::<Vec<_>>());
    }

    #[test]
    fn the_filter_forgets_keys_that_left() {
        let table = KeyTable::new(KeyHasher::with_seed(1));
        set(&table, "shrinks", 20_000);
        set(&table, "goes stale", 20_000);
        set(&table, "shrinks", 1);
        assert_eq!(table.biggest(0).len(), 1);
        table.sweep(FORGET_AFTER);
        assert!(table.filter.iter().all(|cell| cell.load(Relaxed) == 0));
    }
}
