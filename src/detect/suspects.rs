//! Chooses the keys to probe. Traffic nominates more than a budget allows, so the most suspect go first.

use super::{KeyEntry, KeyTable, Micros, Row, SECOND};
use crate::{
    command::{Catalog, Effect, KeyType, Spec, Values},
    key::{MAX_NAME, OwnedKey},
};
use foldhash::HashMap;
use std::cmp::Reverse;

const MAX_SUSPECTS: usize = 4096;

/// A key is asked about after so many writes that do not tell its size...
const WRITES: u64 = 4;
/// ...or after so many reads that do not, and then rests.
const READS: u64 = 50;
const REST: Micros = 30 * SECOND;
/// A write counts once more for each so many bytes.
const BYTES_A_WRITE: u64 = 512;

/// This part of the budget goes to listed keys that traffic gives no reason to ask about. As much
/// goes to keys with only a write or two, any of which may have been big all along.
const SMALL_PART: usize = 10;
const RESTING_AGE: Micros = 2 * SECOND;
/// A key that was used this lately loses no idle time worth keeping when its length is asked.
const LATELY: Micros = 5 * SECOND;

#[derive(Clone, Debug)]
pub struct Inquiry {
    pub key: OwnedKey,
    /// Asking its length would make it look used, and so keep it from eviction.
    pub is_idle: bool,
    /// The type that traffic suggests.
    pub key_type: Option<KeyType>,
}

struct Suspect {
    inquiry: Inquiry,
    writes: u64,
    reads: u64,
    rests_until: Micros,
}

impl Suspect {
    /// Zero if there is no reason to ask yet.
    fn urgency(&self, now: Micros) -> u64 {
        let is_read_much = self.reads >= READS && now >= self.rests_until;
        if self.writes >= WRITES || is_read_much { self.writes + self.reads / READS } else { 0 }
    }
}

pub struct Suspects {
    keys: HashMap<u64, Suspect>,
    random: fastrand::Rng,
}

impl Default for Suspects {
    fn default() -> Self {
        Self { keys: HashMap::default(), random: fastrand::Rng::with_seed(1) }
    }
}

/// Whether a command can make a key bigger without its reply saying how big.
fn grows_unseen(spec: &Spec) -> bool {
    match spec.effect {
        Effect::Transfer | Effect::Script => spec.writes(0),
        Effect::Unknown => {
            spec.writes(0) && (spec.key_type.is_some() || spec.values != Values::None)
        }
        Effect::Push => false,
        _ => spec.adds_elements(),
    }
}

/// Whether a command uses a collection without its reply saying how big that is.
fn reads_unseen(spec: &Spec) -> bool {
    let is_collection = spec.key_type.is_some_and(|key_type| key_type != KeyType::String);
    is_collection && !matches!(spec.effect, Effect::ReadAll | Effect::Length | Effect::Push)
}

impl Suspects {
    /// Takes in the keys of one second.
    pub fn note<'a>(&mut self, rows: impl Iterator<Item = &'a Row>, catalog: &Catalog) {
        // A longer name has been abridged.
        for row in rows.filter(|row| row.name.len() < MAX_NAME) {
            let commands = row.commands.iter().map(|(id, count)| (catalog.get(*id), *count));
            let count = |wanted: fn(&Spec) -> bool| -> u64 {
                commands.clone().filter(|(spec, _)| wanted(spec)).map(|(_, count)| count).sum()
            };
            let (mut writes, reads) = (count(grows_unseen), count(reads_unseen));
            if writes > 0 {
                writes += row.usage.bytes_in / BYTES_A_WRITE;
            } else if reads == 0 {
                continue;
            }
            let suspect = self.keys.entry(row.hash).or_insert_with(|| {
                let key_type = commands.clone().find_map(|(spec, _)| spec.key_type);
                let inquiry = Inquiry { key: row.key().into(), is_idle: false, key_type };
                Suspect { inquiry, writes: 0, reads: 0, rests_until: 0 }
            });
            suspect.writes += writes;
            suspect.reads += reads;
        }
        if self.keys.len() > MAX_SUSPECTS {
            let mut order = self.order(|suspect| suspect.writes + suspect.reads / READS);
            for (.., hash) in order.drain(MAX_SUSPECTS / 2..) {
                self.keys.remove(&hash);
            }
        }
    }

    /// Up to `budget` keys for the next second, the most pressing first.
    pub fn plan(&mut self, table: &KeyTable, budget: usize, now: Micros) -> Vec<Inquiry> {
        let waited_since = |entry: &KeyEntry| Reverse(entry.probed.unwrap_or(entry.since));
        let is_changing = |entry: &KeyEntry| {
            entry.is_suspect
                || (entry.probed.is_none() && entry.size.key_type != Some(KeyType::String))
        };
        let inquiries = |limit, wanted: &dyn Fn(&KeyEntry) -> bool| {
            let is_wanted = |entry: &KeyEntry| {
                entry.is_sizeable() && wanted(entry) && entry.key.name.len() < MAX_NAME
            };
            let entries =
                table.select(limit, |entry| is_wanted(entry).then(|| waited_since(entry)));
            entries.into_iter().map(move |entry| Inquiry {
                is_idle: !entry.is_suspect
                    && entry.last_touched().is_none_or(|at| now > at + LATELY),
                key_type: entry.size.key_type,
                key: entry.key,
            })
        };
        let is_due = |entry: &KeyEntry| entry.probed.is_none_or(|at| now >= at + RESTING_AGE);
        let resting =
            inquiries(budget.div_ceil(SMALL_PART), &|entry| !is_changing(entry) && is_due(entry));
        let mut changing = inquiries(budget, &is_changing);

        self.keys.retain(|hash, _| !table.holds(*hash));
        let order = self.order(|suspect| suspect.urgency(now));
        let (urgent, others) =
            order.split_at(order.partition_point(|(Reverse(urgency), ..)| *urgency > 0));
        let is_untried = |(.., hash): &&(_, _, u64)| {
            self.keys[hash].writes > 0 && now >= self.keys[hash].rests_until
        };
        let by_chance: Vec<_> =
            others.iter().filter(is_untried).take(budget / SMALL_PART).collect();
        let (first, rest) = urgent.split_at(urgent.len().min(budget / 4));
        let mut due = first.iter().chain(by_chance).chain(rest);
        let mut plan = Vec::new();
        // Turn by turn, so that neither new keys nor known ones can starve the others.
        for turn in 0..2 * budget {
            if plan.len() + resting.len().min(budget / 2) >= budget {
                break;
            } else if turn % 2 == 1 {
                plan.extend(changing.next());
            } else if let Some(suspect) = due.next().and_then(|(.., hash)| self.keys.get_mut(hash))
            {
                (suspect.writes, suspect.reads, suspect.rests_until) = (0, 0, now + REST);
                plan.push(suspect.inquiry.clone());
            }
        }
        plan.into_iter().chain(resting).take(budget).collect()
    }

    /// The highest scores first, and equals in random order.
    fn order(&mut self, score: impl Fn(&Suspect) -> u64) -> Vec<(Reverse<u64>, u32, u64)> {
        let place =
            |(hash, suspect): (&u64, _)| (Reverse(score(suspect)), self.random.u32(..), *hash);
        let mut order: Vec<_> = self.keys.iter().map(place).collect();
        order.sort_unstable();
        order
    }
}
