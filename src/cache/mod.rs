//! The replies to hot reads, shared by all workers. No I/O and no clock.
//!
//! An entry carries the stamp that its key had *before* the read was sent, and is served only while
//! the key still has it. A write through this proxy changes the stamp before it is sent, and leaves
//! the key without one until it is answered. So no race with a fill can keep an old value in use.

mod fill;
mod heat;
mod trust;
mod versions;

pub use fill::{Claim, Fill};
pub use trust::Trust;
pub use versions::Slot;

use crate::{command::Identity, detect::Micros, key::KeyHasher, resp::Reply};
use dashmap::DashMap;
use foldhash::fast::RandomState;
use std::{
    hash::BuildHasher,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
};
use versions::{Stamp, Versions};

/// A fill that takes longer may be stuck behind its client, so another read takes over.
const CLAIM_LASTS: Micros = 50_000;

const OBSTACLE_SHOWN_FOR: Micros = 70_000_000;

const SHARDS: u64 = 16;
/// What an entry takes besides its request and reply, with its share of the tables.
const ENTRY_OVERHEAD: usize = 320;
const USUAL_ENTRY: u64 = 1024;

/// A read that a rule allows to be cached.
pub struct Read<'a> {
    pub identity: Identity,
    /// Of the server that it is for.
    pub trust: &'a Trust,
    pub key: &'a [u8],
    /// As it was sent. Another spelling is another entry.
    pub request: &'a [u8],
    pub limit: Micros,
    /// For a read that depends on the TTLs of all fields: every so many strings is a name.
    pub name_every: Option<usize>,
}

pub enum Lookup {
    Hit(Arc<Entry>),
    /// Send it, and hand over the reply.
    Fill(Box<Fill>),
    /// The same read is on its way already.
    Wait(Arc<Claim>),
    Pass,
}

/// What has lately kept a hot read from being cached.
#[derive(Clone, Copy)]
pub enum Obstacle {
    /// Its user may not ask for TTLs.
    Forbidden,
    TooLarge,
}

pub struct Stored {
    pub bytes: Box<[u8]>,
    pub measured: Reply,
}

pub struct Entry {
    identity: Identity,
    request: Box<[u8]>,
    slot: Slot,
    stamp: Stamp,
    /// When the read was sent.
    filled: Micros,
    /// When the key or a field may run out. Without a reply, when to try for one again.
    expires: Micros,
    reply: Option<Stored>,
    was_hit: AtomicBool,
}

impl Entry {
    pub fn reply(&self) -> &Stored {
        self.reply.as_ref().expect("only an entry with a reply is a hit")
    }
}

#[derive(Clone)]
struct Scales;

impl quick_cache::Weighter<u64, Arc<Entry>> for Scales {
    fn weight(&self, _: &u64, entry: &Arc<Entry>) -> u64 {
        let reply = entry.reply.as_ref().map_or(0, |reply| reply.bytes.len());
        (ENTRY_OVERHEAD + entry.request.len() + reply) as u64
    }
}

struct Store {
    entries: quick_cache::sync::Cache<u64, Arc<Entry>, Scales, RandomState>,
    claims: DashMap<u64, Arc<Claim>, RandomState>,
    versions: Versions,
    heat: heat::Heat,
    /// Until when each [`Obstacle`] is worth a mention.
    obstacles: [AtomicU64; 2],
}

impl Store {
    fn new(size: u64) -> Self {
        let options = quick_cache::OptionsBuilder::new()
            .shards(SHARDS as usize)
            .estimated_items_capacity((size / USUAL_ENTRY) as usize)
            .weight_capacity(size)
            .build()
            .expect("both capacities are given");
        Self {
            entries: quick_cache::sync::Cache::with_options(
                options,
                Scales,
                RandomState::default(),
                Default::default(),
            ),
            claims: DashMap::default(),
            versions: Versions::default(),
            heat: heat::Heat::default(),
            obstacles: Default::default(),
        }
    }

    fn note(&self, obstacle: Obstacle, now: Micros) {
        self.obstacles[obstacle as usize].store(now + OBSTACLE_SHOWN_FOR, Relaxed);
    }
}

pub struct Cache {
    size: u64,
    hasher: KeyHasher,
    ids: RandomState,
    /// Made when the first rule needs it.
    store: OnceLock<Arc<Store>>,
}

impl Cache {
    pub fn new(size: u64, hasher: KeyHasher) -> Self {
        Self { size, hasher, ids: RandomState::default(), store: OnceLock::new() }
    }

    fn store(&self) -> &Arc<Store> {
        self.store.get_or_init(|| Arc::new(Store::new(self.size)))
    }

    /// The longest reply that is kept: half of a shard.
    pub fn max_reply(&self) -> usize {
        (self.size / SHARDS / 2) as usize
    }

    /// How many entries there are, and their bytes.
    pub fn usage(&self) -> (usize, u64) {
        self.store.get().map_or((0, 0), |store| (store.entries.len(), store.entries.weight()))
    }

    pub fn obstacle(&self, now: Micros) -> Option<Obstacle> {
        let until = &self.store.get()?.obstacles;
        [Obstacle::Forbidden, Obstacle::TooLarge]
            .into_iter()
            .find(|obstacle| now < until[*obstacle as usize].load(Relaxed))
    }

    /// From now on a server reports changes to the keys of this policy. Earlier ones were missed.
    pub fn start_tracking(&self, trust: &Trust, policy: u64, has_field_ttls: bool) {
        self.note_change(Slot::ALL);
        trust.begin(policy, has_field_ttls);
    }

    /// Frees the entries, which takes a while if there are many.
    pub fn clear(&self) {
        self.store.get().into_iter().for_each(|store| store.entries.clear());
    }

    fn hash(&self, key: &[u8]) -> u64 {
        self.hasher.key(0, key).hash
    }

    pub fn slot(&self, key: &[u8]) -> Slot {
        Slot::of(self.hash(key))
    }

    pub fn note_change(&self, slot: Slot) {
        self.store().versions.note_change(slot);
    }

    pub fn begin_write(&self, slot: Slot) {
        self.store().versions.begin_write(slot);
    }

    pub fn end_write(&self, slot: Slot) {
        self.store().versions.end_write(slot);
    }

    /// Counts a read that no entry answers.
    pub fn is_hot(&self, key: &[u8], limit: Micros, now: Micros) -> bool {
        self.store().heat.count(self.hash(key), limit, now)
    }

    /// `policy` is the generation that the read was judged by.
    pub fn look_up(&self, read: &Read, policy: u64, now: Micros) -> Lookup {
        let (store, slot) = (self.store(), self.slot(read.key));
        let is_tracked = read.trust.holds(policy, now);
        let Some(stamp) = is_tracked.then(|| store.versions.stamp(slot)).flatten() else {
            return Lookup::Pass;
        };
        let id = self.ids.hash_one((read.identity, read.request));
        let last = store.entries.get(&id);
        let last =
            last.filter(|last| *last.request == *read.request && last.identity == read.identity);
        match last {
            Some(last) if now < last.expires && last.reply.is_none() => Lookup::Pass,
            Some(last)
                if now < last.expires.min(last.filled + read.limit) && last.stamp == stamp =>
            {
                if !last.was_hit.load(Relaxed) {
                    last.was_hit.store(true, Relaxed);
                }
                Lookup::Hit(last)
            }
            last => {
                let stays_hot = last.as_ref().is_some_and(|last| last.was_hit.load(Relaxed));
                if stays_hot || self.is_hot(read.key, read.limit, now) {
                    self.claim(read, id, (slot, stamp), last, now)
                } else {
                    Lookup::Pass
                }
            }
        }
    }

    fn claim(
        &self,
        read: &Read,
        id: u64,
        (slot, stamp): (Slot, Stamp),
        last: Option<Arc<Entry>>,
        now: Micros,
    ) -> Lookup {
        let store = self.store();
        let claim = match store.claims.entry(id) {
            dashmap::Entry::Occupied(other)
                if other.get().stamp == stamp && now < other.get().since + CLAIM_LASTS =>
            {
                return Lookup::Wait(other.get().clone());
            }
            place => place.insert(Claim::new(stamp, now)).clone(),
        };
        Lookup::Fill(Box::new(Fill {
            ticket: fill::Ticket { store: store.clone(), id, claim },
            entry: Entry {
                identity: read.identity,
                request: read.request.into(),
                slot,
                stamp,
                filled: now,
                expires: Micros::MAX,
                reply: None,
                was_hit: AtomicBool::new(false),
            },
            fields: read.name_every.map(|every| (last, every)),
            is_forbidden: false,
        }))
    }
}
