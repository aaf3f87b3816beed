//! The busiest keys of some stretch of traffic, with bounds that survive merging.
//!
//! Joining workers and joining seconds are the same operation, [`Summary::merge`].

use super::Caller;
use crate::{
    command::CommandId,
    key::Key,
    sketch::{Usage, Weight},
};
use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use std::{cmp::Reverse, hash::Hash, sync::Arc};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Ranking {
    #[default]
    Requests,
    Bytes,
}

impl Ranking {
    /// Sorts the heaviest first, and lets the other measure break ties.
    pub fn order(self, weight: Weight) -> Reverse<(u64, u64)> {
        Reverse(match self {
            Self::Requests => (weight.requests, weight.bytes),
            Self::Bytes => (weight.bytes, weight.requests),
        })
    }
}

/// One key. Its true weight lies between `usage` and `usage` plus `error`.
#[derive(Clone, Debug)]
pub struct Row {
    pub hash: u64,
    pub db: u32,
    pub name: Box<[u8]>,
    pub usage: Usage,
    pub error: Weight,
    /// Requests by command and by caller, the most first.
    pub commands: Box<[(CommandId, u64)]>,
    pub callers: Box<[(Arc<Caller>, u64)]>,
}

impl Row {
    pub fn new(key: Key, usage: Usage, error: Weight) -> Self {
        let Key { hash, db, name } = key;
        Self {
            hash,
            db,
            name: name.into(),
            usage,
            error,
            commands: Box::default(),
            callers: Box::default(),
        }
    }

    pub fn key(&self) -> Key<'_> {
        Key { hash: self.hash, db: self.db, name: &self.name }
    }
}

/// Sums the counts of equal things, and puts the most first.
pub(super) fn totals<'a, T: Ord + Hash + Clone + 'a>(
    counts: impl Iterator<Item = (&'a T, u64)> + Clone,
) -> Box<[(T, u64)]> {
    // Most keys have one command and one caller, and need no table.
    if counts.clone().nth(1).is_none() {
        return counts.map(|(thing, count)| (thing.clone(), count)).collect();
    }
    let mut sums = HashMap::<&T, u64>::default();
    counts.for_each(|(thing, count)| *sums.entry(thing).or_default() += count);
    let mut sums: Box<[_]> = sums.into_iter().map(|(thing, sum)| (thing.clone(), sum)).collect();
    sums.sort_unstable_by(|a, b| b.1.cmp(&a.1).then_with(|| a.0.cmp(&b.0)));
    sums
}

#[derive(Clone, Debug, Default)]
pub struct Summary {
    pub rows: Vec<Row>,
    /// No key without a row weighs more than this.
    pub floor: Weight,
}

impl Summary {
    /// Joins `parts`, and keeps the first `limit` keys by `ranking`, in order.
    ///
    /// A key's error is the sum of its errors where it has a row, and of the floors where not.
    pub fn merge(parts: &[&Self], ranking: Ranking, limit: usize) -> Self {
        struct Sum<'a> {
            key: Key<'a>,
            usage: Usage,
            error: Weight,
            floors_replaced: Weight,
        }
        let floor = parts.iter().fold(Weight::default(), |floor, part| floor + part.floor);
        let mut sums = HashMap::<u64, Sum>::default();
        for part in parts {
            for row in &part.rows {
                let (usage, error, floors_replaced) = Default::default();
                let blank = Sum { key: row.key(), usage, error, floors_replaced };
                let sum = sums.entry(row.hash).or_insert(blank);
                sum.usage += row.usage;
                sum.error = sum.error + row.error;
                sum.floors_replaced = sum.floors_replaced + part.floor;
            }
        }
        let mut sums: Vec<_> = sums.into_values().collect();
        let order = |sum: &Sum| ranking.order(sum.usage.weight());
        let compare = |a: &Sum, b: &Sum| {
            order(a)
                .cmp(&order(b))
                .then_with(|| (a.key.name, a.key.db).cmp(&(b.key.name, b.key.db)))
        };
        let kept = limit.min(sums.len());
        if kept < sums.len() {
            sums.select_nth_unstable_by(kept, compare);
        }
        sums[..kept].sort_unstable_by(compare);

        let error = |sum: &Sum| sum.error + (floor - sum.floors_replaced);
        let (kept, dropped) = sums.split_at(kept);
        let mut merged = Self {
            rows: kept.iter().map(|sum| Row::new(sum.key, sum.usage, error(sum))).collect(),
            floor: dropped
                .iter()
                .map(|sum| sum.usage.weight() + error(sum))
                .fold(floor, Weight::max),
        };
        merged.gather_breakdowns(parts);
        merged
    }

    /// A copy of the first `len` rows, with the floor raised over the rest.
    pub fn leading(&self, len: usize) -> Self {
        let (kept, dropped) = self.rows.split_at(len.min(self.rows.len()));
        let floor =
            dropped.iter().map(|row| row.usage.weight() + row.error).fold(self.floor, Weight::max);
        Self { rows: kept.to_vec(), floor }
    }

    /// Where each key's row is.
    pub fn positions(&self) -> HashMap<u64, usize> {
        self.rows.iter().enumerate().map(|(position, row)| (row.hash, position)).collect()
    }

    fn gather_breakdowns(&mut self, parts: &[&Self]) {
        let positions = self.positions();
        let mut sources = vec![Vec::new(); self.rows.len()];
        for source in parts.iter().flat_map(|part| &part.rows) {
            if let Some(&position) = positions.get(&source.hash) {
                sources[position].push(source);
            }
        }
        for (row, sources) in self.rows.iter_mut().zip(sources) {
            row.commands = totals(
                sources.iter().flat_map(|source| &source.commands).map(|(id, count)| (id, *count)),
            );
            row.callers = totals(
                sources
                    .iter()
                    .flat_map(|source| &source.callers)
                    .map(|(caller, count)| (caller, *count)),
            );
        }
    }
}
