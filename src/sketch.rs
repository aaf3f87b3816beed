//! Counts an unbounded set of keys in fixed memory, by requests and by bytes at once.
//!
//! This is Space-Saving behind a filter. A key is either *tracked* in a slot, where its traffic is
//! counted exactly, or adds to a cell that it shares with other keys. The invariant: a cell is at
//! least the true weight of every untracked key that maps to it. So a key that takes a slot
//! inherits its cell as its error, and one that loses its slot raises its cell.
//!
//! One hit costs a bucket lookup and either a slot or a cell update, and allocates only if a slot
//! meets a longer name than it has held before.

use crate::key::Key;
use foldhash::HashMap;

const WAYS: usize = 8;
const BUCKETS: usize = 512;
const CELLS: usize = 8192;

/// How many keys can be tracked at once.
pub const SLOTS: usize = BUCKETS * WAYS;

/// Room for tags beyond the two that fit in each slot. It fills a table of 8,192 without growing.
const SPILLED_TAGS: usize = 7168;

/// An amount of traffic.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Weight {
    pub requests: u64,
    pub bytes: u64,
}

impl Weight {
    pub fn max(self, other: Self) -> Self {
        Self { requests: self.requests.max(other.requests), bytes: self.bytes.max(other.bytes) }
    }
}

impl std::ops::Add for Weight {
    type Output = Self;

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        Self { requests: self.requests + other.requests, bytes: self.bytes + other.bytes }
    }
}

impl std::ops::Sub for Weight {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self { requests: self.requests - other.requests, bytes: self.bytes - other.bytes }
    }
}

/// Traffic on one key.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub requests: u64,
    pub writes: u64,
    pub bytes_in: u64,
    pub bytes_out: u64,
}

impl Usage {
    #[inline(always)]
    pub fn weight(&self) -> Weight {
        Weight { requests: self.requests, bytes: self.bytes_in + self.bytes_out }
    }
}

impl std::ops::AddAssign for Usage {
    #[inline(always)]
    fn add_assign(&mut self, other: Self) {
        self.requests += other.requests;
        self.writes += other.writes;
        self.bytes_in += other.bytes_in;
        self.bytes_out += other.bytes_out;
    }
}

/// A label that a key's requests are broken down by.
pub type Tag = u32;

/// What is known of a tracked key: its true weight lies between `usage` and `usage` plus `error`.
pub struct Tracked<'a> {
    pub key: Key<'a>,
    pub usage: Usage,
    pub error: Weight,
    /// Requests by tag. They never overstate, and fall short only once the spill table is full.
    pub tags: Vec<(Tag, u64)>,
}

#[derive(Clone, Default)]
#[repr(align(64))]
struct Bucket {
    hashes: [u64; WAYS],
    /// How much each key deserves its slot; zero if the slot is free.
    scores: [u64; WAYS],
}

/// Laid out so that a hit touches only the first cache line.
#[repr(C, align(64))]
#[derive(Default)]
struct Slot {
    usage: Usage,
    tags: [(Tag, u32); 2],
    /// Tells this occupant's spilled tags from those of earlier ones.
    tenancy: u32,
    db: u32,
    error: Weight,
    name: Vec<u8>,
}

pub struct Sketch {
    buckets: Box<[Bucket; BUCKETS]>,
    slots: Box<[Slot; SLOTS]>,
    cells: Box<[Weight; CELLS]>,
    spilled_tags: HashMap<(u32, Tag), u32>,
    tenancies: u32,
    /// What one request is worth in bytes, so that both rankings get an equal say in who is tracked.
    request_worth: u64,
}

fn boxed_array<T, const N: usize>(element: impl FnMut() -> T) -> Box<[T; N]> {
    let elements: Vec<T> = std::iter::repeat_with(element).take(N).collect();
    elements.try_into().unwrap_or_else(|_| unreachable!("N elements were collected"))
}

impl Default for Sketch {
    fn default() -> Self {
        Self {
            buckets: boxed_array(Bucket::default),
            slots: boxed_array(|| Slot { name: Vec::with_capacity(56), ..Slot::default() }),
            cells: boxed_array(Weight::default),
            spilled_tags: HashMap::with_capacity_and_hasher(SPILLED_TAGS, Default::default()),
            tenancies: 0,
            request_worth: 256,
        }
    }
}

impl Sketch {
    #[inline(always)]
    pub fn add(&mut self, key: Key, usage: Usage, tag: Tag) {
        let bucket_index = key.hash as usize % BUCKETS;
        let score = self.score(usage.weight());
        let bucket = &mut self.buckets[bucket_index];
        // Comparing all ways at once costs less than mispredicting which one matches.
        let matches =
            (0..WAYS).fold(0, |bits, way| bits | u32::from(bucket.hashes[way] == key.hash) << way);
        if matches != 0 {
            let way = matches.trailing_zeros() as usize % WAYS;
            bucket.scores[way] += score;
            return self.count(bucket_index * WAYS + way, usage, tag);
        }
        let lowest = bucket.scores.into_iter().fold(u64::MAX, u64::min);
        let cell_index = Self::cell_index(key.hash);
        let raised = self.cells[cell_index] + usage.weight();
        // Demanding twice the lowest score keeps uniform traffic from churning the slots.
        if self.score(raised) >= lowest.saturating_mul(2) {
            self.admit(key, usage, tag, lowest);
        } else {
            self.cells[cell_index] = raised;
        }
    }

    /// An upper bound on the weight of any key that is not tracked.
    pub fn floor(&self) -> Weight {
        self.cells.iter().copied().fold(Weight::default(), Weight::max)
    }

    pub fn tracked(&self) -> impl Iterator<Item = Tracked<'_>> {
        let mut spilled = HashMap::<u32, Vec<_>>::default();
        for (&(tenancy, tag), &requests) in &self.spilled_tags {
            spilled.entry(tenancy).or_default().push((tag, u64::from(requests)));
        }
        let ways = self.buckets.iter().flat_map(|bucket| bucket.hashes.iter().zip(&bucket.scores));
        ways.zip(self.slots.iter()).filter(|((_, score), _)| **score > 0).map(
            move |((&hash, _), slot)| {
                let mut tags = spilled.remove(&slot.tenancy).unwrap_or_default();
                let inline = slot.tags.iter().filter(|(_, requests)| *requests > 0);
                tags.extend(inline.map(|&(tag, requests)| (tag, u64::from(requests))));
                let key = Key { hash, db: slot.db, name: &slot.name };
                Tracked { key, usage: slot.usage, error: slot.error, tags }
            },
        )
    }

    /// Forgets everything, and expects traffic with the proportions of `typical`.
    pub fn clear(&mut self, typical: Weight) {
        self.buckets.fill(Bucket::default());
        self.cells.fill(Weight::default());
        self.spilled_tags.clear();
        self.tenancies = 0;
        if let Some(worth) = typical.bytes.checked_div(typical.requests) {
            self.request_worth = worth.clamp(1, 1 << 24);
        }
    }

    #[inline(always)]
    fn score(&self, weight: Weight) -> u64 {
        weight.requests * self.request_worth + weight.bytes
    }

    #[inline(always)]
    fn cell_index(hash: u64) -> usize {
        (hash >> 32) as usize % CELLS
    }

    #[inline(always)]
    fn count(&mut self, slot_index: usize, usage: Usage, tag: Tag) {
        let slot = &mut self.slots[slot_index];
        slot.usage += usage;
        let requests = usage.requests as u32;
        match slot.tags.iter_mut().find(|(known, count)| *known == tag || *count == 0) {
            Some(entry) => *entry = (tag, entry.1.saturating_add(requests)),
            None => {
                let tenancy = slot.tenancy;
                self.spill_tag(tenancy, tag, requests);
            }
        }
    }

    fn spill_tag(&mut self, tenancy: u32, tag: Tag, requests: u32) {
        if let Some(count) = self.spilled_tags.get_mut(&(tenancy, tag)) {
            *count = count.saturating_add(requests);
        } else if self.spilled_tags.len() < SPILLED_TAGS && requests > 0 {
            self.spilled_tags.insert((tenancy, tag), requests);
        }
    }

    #[inline(never)]
    fn admit(&mut self, key: Key, usage: Usage, tag: Tag, lowest: u64) {
        let bucket_index = key.hash as usize % BUCKETS;
        let error = self.cells[Self::cell_index(key.hash)];
        let score = self.score(error + usage.weight()).max(1);
        let bucket = &mut self.buckets[bucket_index];
        let way = bucket.scores.iter().position(|score| *score == lowest).unwrap_or(0);
        let slot_index = bucket_index * WAYS + way;
        let slot = &mut self.slots[slot_index];
        if lowest > 0 {
            let cell = &mut self.cells[Self::cell_index(bucket.hashes[way])];
            *cell = cell.max(slot.error + slot.usage.weight());
        }
        (bucket.hashes[way], bucket.scores[way]) = (key.hash, score);
        self.tenancies = self.tenancies.wrapping_add(1);
        (slot.usage, slot.tags) = Default::default();
        (slot.tenancy, slot.db, slot.error) = (self.tenancies, key.db, error);
        slot.name.clear();
        slot.name.extend_from_slice(key.name);
        self.count(slot_index, usage, tag);
    }
}
