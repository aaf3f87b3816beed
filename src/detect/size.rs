//! The one record of a key's size, and the levels that it is judged by.

use super::Micros;
use crate::command::KeyType;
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

    /// A key is at this level when it has more bytes than this...
    pub const fn bytes(self) -> u64 {
        [10 << 10, 100 << 10, 10 << 20][self as usize]
    }

    /// ...or more elements than this.
    pub const fn elements(self) -> u64 {
        [5_000, 50_000, 100_000][self as usize]
    }

    pub fn of(bytes: u64, elements: u64) -> Option<Self> {
        Self::ALL.into_iter().rfind(|level| bytes > level.bytes() || elements > level.elements())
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
}

pub(super) const FIELD_BITS: u32 = 4;

/// The default is a key of which nothing is known, or one that is gone.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct KeySize {
    pub key_type: Option<KeyType>,
    /// Payload, without scores or the server's overhead.
    pub bytes: Option<Measure>,
    pub elements: Option<Measure>,
    pub expires_at: Option<Micros>,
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
    pub fn level(&self) -> Option<Level> {
        Level::of(value(self.bytes), value(self.elements))
    }

    /// The measure that puts the key at its level; of two, the more certain.
    pub fn deciding_measure(&self) -> Option<Measure> {
        let by_bytes = self.bytes.map(|bytes| (Level::of(bytes.value, 0), bytes));
        let by_elements = self.elements.map(|elements| (Level::of(0, elements.value), elements));
        let candidates = by_elements.into_iter().chain(by_bytes);
        let best = candidates
            .max_by_key(|(level, measure)| (*level, measure.certainty == Certainty::Exact));
        best.map(|(_, measure)| measure)
    }

    /// Orders keys by level and then by size. Zero for a key below every level.
    pub fn rank(&self) -> u64 {
        const LEVEL_SHIFT: u32 = 60;
        let bytes_per_element = Level::Large.bytes() / Level::Large.elements();
        let size = value(self.bytes).max(value(self.elements).saturating_mul(bytes_per_element));
        let size = size.min((1 << LEVEL_SHIFT) - 1);
        self.level().map_or(0, |level| (level as u64) << LEVEL_SHIFT | size)
    }

    pub fn has_expired(&self, now: Micros) -> bool {
        self.expires_at.is_some_and(|expiry| expiry <= now)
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
        if bytes > Level::Large.bytes() {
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
