//! The traffic of a family of keys: a group, or a pattern that was found.

use super::rollup::Sample;
use crate::{
    command::{Effect, Spec},
    resp::{Kind, Reply},
    sketch::Usage,
};
use std::{ops::AddAssign, sync::Arc};

/// Enough to count distinct keys to within about 9%.
const REGISTERS: usize = 128;

/// What one request did to one key.
#[derive(Clone, Copy, Debug)]
pub struct Access {
    usage: Usage,
    /// The data that it brought or got.
    value_bytes: u64,
    /// For a lookup, whether it found something.
    found: Option<bool>,
}

impl Access {
    #[inline(always)]
    pub fn new(spec: &Spec, usage: Usage, brought: u64, reply: Option<&Reply>) -> Self {
        use Effect::*;
        let is_lookup =
            matches!(spec.effect, ReadAll | ReadEach | ReadAndExpire | ReadElement | ReadHalf);
        let has_data = |reply: &Reply| reply.kind == Kind::Text || reply.bytes() > 0;
        let returned =
            reply.filter(|reply| reply.kind != Kind::Status && reply.kind != Kind::Integer);
        Self {
            usage,
            value_bytes: brought.max(returned.map_or(0, Reply::bytes)),
            found: reply.filter(|_| is_lookup).map(has_data),
        }
    }
}

/// The counts are fractions where they come from a sample.
#[derive(Clone, Debug)]
pub struct FamilyStats {
    pub requests: f64,
    pub writes: f64,
    pub bytes_in: f64,
    pub bytes_out: f64,
    pub hits: f64,
    pub misses: f64,
    pub largest_value: u64,
    pub is_sampled: bool,
    /// HyperLogLog's, over the keys' hashes.
    registers: [u8; REGISTERS],
}

impl Default for FamilyStats {
    fn default() -> Self {
        Self {
            requests: 0.0,
            writes: 0.0,
            bytes_in: 0.0,
            bytes_out: 0.0,
            hits: 0.0,
            misses: 0.0,
            largest_value: 0,
            is_sampled: false,
            registers: [0; REGISTERS],
        }
    }
}

impl FamilyStats {
    /// Counts an access that stands for `weight` of its kind.
    #[inline]
    pub(super) fn count(&mut self, hash: u64, access: &Access, weight: f64) {
        let Access { usage, value_bytes, found } = *access;
        self.requests += usage.requests as f64 * weight;
        self.writes += usage.writes as f64 * weight;
        self.bytes_in += usage.bytes_in as f64 * weight;
        self.bytes_out += usage.bytes_out as f64 * weight;
        self.hits += f64::from(found == Some(true)) * weight;
        self.misses += f64::from(found == Some(false)) * weight;
        self.largest_value = self.largest_value.max(value_bytes);
        self.is_sampled |= weight != 1.0;
        let register = &mut self.registers[hash as usize % REGISTERS];
        *register = (*register).max(hash.leading_zeros() as u8 + 1);
    }

    pub fn bytes(&self) -> f64 {
        self.bytes_in + self.bytes_out
    }

    /// About how many different keys were used.
    pub fn distinct_keys(&self) -> u64 {
        let registers = REGISTERS as f64;
        let sum: f64 = self.registers.iter().map(|rank| 0.5_f64.powi((*rank).into())).sum();
        let estimate = 0.7213 / (1.0 + 1.079 / registers) * registers * registers / sum;
        let empty = self.registers.iter().filter(|rank| **rank == 0).count() as f64;
        let is_small = estimate < 2.5 * registers && empty > 0.0;
        let estimate = if is_small { registers * (registers / empty).ln() } else { estimate };
        estimate.min(self.requests.max(1.0)).round() as u64
    }
}

impl AddAssign<&Self> for FamilyStats {
    fn add_assign(&mut self, other: &Self) {
        self.requests += other.requests;
        self.writes += other.writes;
        self.bytes_in += other.bytes_in;
        self.bytes_out += other.bytes_out;
        self.hits += other.hits;
        self.misses += other.misses;
        self.largest_value = self.largest_value.max(other.largest_value);
        self.is_sampled |= other.is_sampled;
        for (register, other) in self.registers.iter_mut().zip(other.registers) {
            *register = (*register).max(other);
        }
    }
}

#[derive(Clone, Debug)]
pub struct Family {
    /// A group's name, a pattern or a hash tag.
    pub name: Arc<[u8]>,
    /// One key of a pattern.
    pub example: Arc<[u8]>,
    pub stats: FamilyStats,
}

impl Family {
    /// Sorts samples into families. `name_of` writes the name of a key's family.
    pub(super) fn gather<'a>(
        samples: impl Iterator<Item = (&'a [u8], &'a Sample)>,
        mut name_of: impl FnMut(&[u8], &mut Vec<u8>),
    ) -> Vec<Self> {
        let (mut families, mut name) =
            (foldhash::HashMap::<Arc<[u8]>, Self>::default(), Vec::new());
        for (key, sample) in samples {
            name.clear();
            name_of(key, &mut name);
            let count = |family: &mut Self| {
                family.stats.count(sample.hash, &sample.access, sample.weight.into())
            };
            if let Some(family) = families.get_mut(name.as_slice()) {
                count(family);
            } else {
                let mut family = Self {
                    name: name[..].into(),
                    example: key.into(),
                    stats: FamilyStats::default(),
                };
                count(&mut family);
                families.insert(family.name.clone(), family);
            }
        }
        families.into_values().collect()
    }

    /// The `limit` with the greatest share of requests or bytes.
    pub(super) fn leading(mut families: Vec<Self>, limit: usize) -> Vec<Self> {
        let total = |measure: fn(&FamilyStats) -> f64| {
            families.iter().map(|family| measure(&family.stats)).sum::<f64>().max(1.0)
        };
        let (requests, bytes) = (total(|stats| stats.requests), total(FamilyStats::bytes));
        let share =
            |family: &Self| (family.stats.requests / requests).max(family.stats.bytes() / bytes);
        families.sort_by(|a, b| share(b).total_cmp(&share(a)));
        families.truncate(limit);
        families.shrink_to_fit();
        families
    }

    /// Joins those with the same name.
    pub fn merge<'a>(families: impl IntoIterator<Item = &'a Self>) -> Vec<Self> {
        let mut merged = foldhash::HashMap::<&[u8], Self>::default();
        for family in families {
            let known = merged.entry(&family.name);
            known
                .and_modify(|known| known.stats += &family.stats)
                .or_insert_with(|| family.clone());
        }
        merged.into_values().collect()
    }
}
