//! The one record of a key's size, and the levels that it is judged by.

use super::Micros;
use crate::{
    command::KeyType,
    config::{Bound, Levels},
};
use serde::{Deserialize, Serialize};
use std::cmp::Ordering;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Large,
    Big,
    Critical,
}

impl Level {
    pub const ALL: [Self; 3] = [Self::Large, Self::Big, Self::Critical];

    pub fn of(levels: &Levels, bytes: u64, elements: u64) -> Option<Self> {
        Self::ALL.into_iter().rfind(|level| levels.0[*level as usize].is_passed(bytes, elements))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Certainty {
    Exact,
    AtLeast,
    Estimated,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Source {
    /// The data that a write brought.
    Request,
    /// The data that a read returned.
    Reply,
    /// A length that the server returned.
    Length,
    /// The answer to a question of our own.
    Probe,
}

/// A number, and how it is known.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Measure {
    pub value: u64,
    pub certainty: Certainty,
    pub source: Source,
}

impl Measure {
    pub fn exact(value: u64, source: Source) -> Option<Self> {
        Some(Self { value, certainty: Certainty::Exact, source })
    }

    fn estimated(value: u64) -> Option<Self> {
        Some(Self { value, certainty: Certainty::Estimated, source: Source::Probe })
    }

    fn is_exactly(self, value: u64) -> bool {
        self.certainty == Certainty::Exact && self.value == value
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Expiry {
    #[default]
    Unknown,
    Never,
    At(Micros),
}

/// What the server said of a key when asked. A key that is gone has no type and a length of zero.
#[derive(Clone, Copy, Debug, Default)]
pub struct Reading {
    /// When the questions were sent.
    pub asked: Micros,
    pub key_type: Option<KeyType>,
    pub length: Option<u64>,
    pub memory: Option<u64>,
    pub expiry: Expiry,
}

/// How many elements MEMORY USAGE is to look at. Its default of five is thrown off by one large one.
pub const MEMORY_SAMPLES: &str = "100";

const LARGE: Bound = Levels::DEFAULT.lowest();

pub(super) const FIELD_BITS: u32 = 4;

/// The default is a key of which nothing is known, or one that is gone.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct KeySize {
    pub key_type: Option<KeyType>,
    /// Payload, without scores or the server's overhead.
    pub bytes: Option<Measure>,
    pub elements: Option<Measure>,
    /// What the server spends on it, as MEMORY USAGE estimates.
    pub memory: Option<u64>,
    pub expiry: Expiry,
    pub(super) heavy: HeavyFields,
}

/// The fields of a hash that were seen to hold much of its bytes, so that a write to a small field
/// beside them is not taken for their removal.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct HeavyFields {
    /// A Bloom filter of their names.
    pub names: u64,
    pub bytes: u64,
}

fn value(measure: Option<Measure>) -> u64 {
    measure.map_or(0, |measure| measure.value)
}

impl KeySize {
    /// What levels go by: the greater of payload and memory, and the elements.
    pub fn extent(&self) -> (u64, u64) {
        (value(self.bytes).max(self.memory.unwrap_or(0)), value(self.elements))
    }

    /// What the length command of its type returns.
    pub fn length(&self) -> Option<Measure> {
        if self.key_type == Some(KeyType::String) { self.bytes } else { self.elements }
    }

    pub fn level(&self, levels: &Levels) -> Option<Level> {
        let (bytes, elements) = self.extent();
        Level::of(levels, bytes, elements)
    }

    /// The measure that puts the key at its level; of two, the more certain.
    pub fn deciding_measure(&self, levels: &Levels) -> Option<Measure> {
        let memory = self.memory.and_then(Measure::estimated);
        let by_bytes = memory.into_iter().chain(self.bytes);
        let by_bytes = by_bytes.map(|bytes| (Level::of(levels, bytes.value, 0), bytes));
        let by_elements = self.elements.map(|count| (Level::of(levels, 0, count.value), count));
        let candidates = by_elements.into_iter().chain(by_bytes);
        let best = candidates
            .max_by_key(|(level, measure)| (*level, measure.certainty == Certainty::Exact));
        best.map(|(_, measure)| measure)
    }

    /// Orders keys by level and then by size. Zero for a key below every level.
    pub fn rank(&self, levels: &Levels) -> u64 {
        const LEVEL_SHIFT: u32 = 60;
        let (bytes, elements) = self.extent();
        let size = bytes.max(elements.saturating_mul(LARGE.bytes / LARGE.elements));
        let size = size.min((1 << LEVEL_SHIFT) - 1);
        self.level(levels).map_or(0, |level| (level as u64) << LEVEL_SHIFT | size)
    }

    pub fn has_expired(&self, now: Micros) -> bool {
        matches!(self.expiry, Expiry::At(moment) if moment <= now)
    }

    /// Takes in what the server said when asked.
    pub(super) fn take_reading(&mut self, reading: &Reading, was_just_used: bool) {
        if reading.key_type != self.key_type || reading.length == Some(0) {
            *self = Self { key_type: reading.key_type, ..Self::default() };
        }
        let before = *self;
        let is_string = self.key_type == Some(KeyType::String);
        match reading.length {
            Some(length) if before.length().is_some_and(|known| known.is_exactly(length)) => {}
            Some(length) if is_string => self.bytes = Measure::exact(length, Source::Probe),
            Some(length) => self.set_length(length, Source::Probe),
            None => {}
        }
        self.follow_with_memory(&before, false);
        if let Some(memory) = reading.memory {
            if !is_string {
                self.estimate_bytes(memory, was_just_used);
            }
            self.memory = Some(memory);
        }
        if reading.expiry != Expiry::Unknown {
            self.expiry = reading.expiry;
        }
    }

    /// Works out a collection's payload from its memory, erring low.
    fn estimate_bytes(&mut self, memory: u64, was_just_used: bool) {
        // What Redis 7.0, the least frugal server, spends on each element.
        let overhead = match self.key_type {
            Some(KeyType::Zset) => 96,
            Some(KeyType::Hash) => 48,
            Some(KeyType::Set) => 40,
            _ => 8,
        };
        let Some(elements) = self.elements else { return };
        let allocated = memory - memory / 8;
        let estimate =
            allocated.saturating_sub(elements.value.saturating_mul(overhead)).max(memory / 16);
        // A refusal keeps away the read that would correct a figure that is too high. So what
        // traffic showed falls with the memory, and is kept only if no fall can have gone unseen.
        let known = self.bytes.and_then(|known| match self.memory {
            Some(before) if memory < before => {
                Measure::estimated(known.value.saturating_sub(before - memory))
            }
            Some(_) => Some(known),
            None => (was_just_used && known.certainty != Certainty::Estimated).then_some(known),
        });
        let stands =
            |known: &Measure| known.certainty == Certainty::Exact || known.value > estimate;
        self.bytes = known.filter(stands).or(Measure::estimated(estimate));
    }

    /// Lets the memory fall as the size did since `before`, until it is next asked.
    pub(super) fn follow_with_memory(&mut self, before: &Self, may_lose_bytes: bool) {
        let share = |now: Option<Measure>, before: Option<Measure>| {
            (value(now) < value(before)).then(|| value(now) as f64 / value(before) as f64)
        };
        let of_bytes = share(self.bytes, before.bytes).filter(|_| may_lose_bytes);
        if let Some(share) = of_bytes.or(share(self.length(), before.length())) {
            self.memory = self.memory.map(|memory| (memory as f64 * share) as u64);
        }
    }

    /// Something changed by an unknown amount.
    pub(super) fn doubt(&mut self) {
        doubt(&mut self.bytes);
        doubt(&mut self.elements);
    }

    pub(super) fn saw_at_least(&mut self, bytes: u64, elements: u64, source: Source) {
        for (measure, seen) in [(&mut self.bytes, bytes), (&mut self.elements, elements)] {
            if seen > value(*measure) {
                *measure = Some(Measure { value: seen, certainty: Certainty::AtLeast, source });
            }
        }
    }

    pub(super) fn grow(&mut self, bytes: u64, elements: u64) {
        for (measure, more) in [(&mut self.bytes, bytes), (&mut self.elements, elements)] {
            if let Some(measure) = measure {
                measure.value = measure.value.saturating_add(more);
            }
        }
    }

    /// Takes away `elements`, which held `bytes` or else their share of the whole.
    pub(super) fn shrink(&mut self, bytes: Option<u64>, elements: u64) {
        let left = value(self.elements).saturating_sub(elements);
        match (bytes, &mut self.bytes) {
            (Some(removed), Some(known)) => known.value = known.value.saturating_sub(removed),
            _ => self.scale_bytes_to(left),
        }
        if let Some(known) = &mut self.elements {
            known.value = left;
            if left == 0 && known.certainty == Certainty::Exact {
                *self = Self::default();
            }
        }
    }

    /// Notes that the fields in `names` hold `bytes`, if that is much.
    pub(super) fn weigh_fields(&mut self, names: u64, bytes: u64) {
        if bytes > LARGE.bytes {
            let others = if self.heavy.names & !names == 0 { 0 } else { self.heavy.bytes };
            self.heavy = HeavyFields {
                names: self.heavy.names | names,
                bytes: others.saturating_add(bytes),
            };
        }
    }

    /// The bytes that go when the fields in `names` do, if the heavy ones are known.
    pub(super) fn take_heavy_fields(&mut self, names: u64) -> Option<u64> {
        let HeavyFields { names: heavy, bytes } = self.heavy;
        let share = f64::from((heavy & names).count_ones()) / f64::from(heavy.count_ones());
        // Each name sets several bits, and a stray one in common is only chance.
        let is_hit = (heavy & names).count_ones() >= heavy.count_ones().min(FIELD_BITS);
        let taken = if is_hit { (bytes as f64 * share) as u64 } else { 0 };
        if is_hit {
            self.heavy = HeavyFields { names: heavy & !names, bytes: bytes - taken.min(bytes) };
        }
        (heavy != 0).then_some(taken)
    }

    /// The server said how many elements there are.
    pub(super) fn set_length(&mut self, length: u64, source: Source) {
        let only_a_part_was_known =
            self.elements.is_none_or(|known| known.certainty == Certainty::AtLeast);
        match length.cmp(&value(self.elements)) {
            Ordering::Less => self.scale_bytes_to(length),
            // The new elements may be nothing like the old, so there is no telling how much they add.
            Ordering::Greater if !only_a_part_was_known => doubt(&mut self.bytes),
            _ => {}
        }
        self.elements = Measure::exact(length, source);
    }

    fn scale_bytes_to(&mut self, elements: u64) {
        let before = value(self.elements);
        if elements != before {
            self.bytes = self.bytes.filter(|_| before > 0).map(|bytes| Measure {
                value: (bytes.value as f64 * elements as f64 / before as f64) as u64,
                certainty: Certainty::Estimated,
                ..bytes
            });
        }
    }
}

pub(super) fn doubt(measure: &mut Option<Measure>) {
    if let Some(measure) = measure {
        measure.certainty = Certainty::Estimated;
    }
}
