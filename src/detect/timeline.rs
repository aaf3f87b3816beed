//! The last five minutes, one bounded summary for each second.
//!
//! A second keeps the keys that led it, and also the *regulars*: those with the most traffic over
//! about the last minute. Without them, a steady key that bursts always outshine would be lost.

use super::{
    Caller, CallerStats, CommandStats, Family, Load, Micros, Ranking, Row, SECOND, Savings, Summary,
};
use crate::{
    command::NodeId,
    sketch::{SLOTS, Weight},
};
use foldhash::HashMap;
use std::{
    collections::VecDeque,
    sync::{Arc, Mutex, PoisonError},
};

pub const MAX_WINDOW_SECONDS: usize = 300;

/// How much of a second is kept.
struct Allowance {
    rows: usize,
    name_bytes: usize,
}

const FRESH_SECONDS: usize = 15;
const FRESH: Allowance = Allowance { rows: 1024, name_bytes: 128 << 10 };
const AGED: Allowance = Allowance { rows: 128, name_bytes: 16 << 10 };

/// The first rows keep more of their callers, and are kept even if they could be noise.
const LEADING_ROWS: usize = 32;
const CALLERS_OF_LEADERS: usize = 32;
const CALLERS_OF_OTHERS: usize = 4;

/// Several views ask for the same window, so this many of its first keys are worked out once.
const SHARED_ROWS: usize = 200;

const MAX_REGULARS: usize = SLOTS / 2;
const REGULAR_DECAY: f32 = 1.0 - 1.0 / 60.0;

/// A key is in the same spell of activity while it keeps this share of its present rate...
const SPELL_SHARE: f64 = 0.25;
/// ...with pauses no longer than this.
const SPELL_PAUSE_SECONDS: usize = 5;

#[derive(Clone, Debug)]
pub struct Second {
    pub ended: Micros,
    pub keys: Summary,
    /// Without the latencies of blocking commands, which wait by design.
    pub total: CommandStats,
    pub savings: Savings,
    pub callers: Arc<[(Arc<Caller>, CallerStats)]>,
    pub groups: Arc<[Family]>,
    pub patterns: Arc<[Family]>,
    /// Only for a Cluster or Sentinel: each node's load, and the busiest hash tags.
    pub nodes: Arc<[(NodeId, Load)]>,
    pub tags: Arc<[Family]>,
}

/// Cheap to clone, so that readers can have a snapshot.
#[derive(Clone, Default)]
pub struct Timeline {
    /// The newest first.
    seconds: VecDeque<Arc<Second>>,
    /// Decayed requests and bytes, by key.
    regulars: Arc<HashMap<u64, [f32; 2]>>,
    /// By window and ranking, for this second.
    tops: Arc<Mutex<HashMap<(usize, Ranking), Summary>>>,
}

impl Timeline {
    /// Adds the second that just ended, with its keys from each worker's summary.
    pub fn push(&mut self, second: Second, mut workers: Vec<Summary>) {
        let mut keys = match workers.len() {
            1 => workers.remove(0),
            _ => Summary::merge(&Vec::from_iter(&workers), Ranking::Requests, usize::MAX),
        };
        let worth_keeping = self.order_by_interest(&mut keys);
        let keys = Allowance { rows: FRESH.rows.min(worth_keeping), ..FRESH }.select(&keys);
        self.seconds.push_front(Arc::new(Second { keys, ..second }));
        if let Some(second) = self.seconds.get_mut(FRESH_SECONDS) {
            let second = Arc::make_mut(second);
            second.keys = AGED.select(&second.keys);
        }
        self.seconds.truncate(MAX_WINDOW_SECONDS);
        self.tops = Arc::default();
    }

    /// The seconds of the last `window`, the newest first.
    pub fn window(&self, seconds: usize) -> impl Iterator<Item = &Second> + Clone {
        // Going by time as well keeps a window true across a pause of the process.
        let newest = self.seconds.front().map_or(0, |second| second.ended);
        let is_inside =
            move |second: &&Second| second.ended + seconds as u64 * SECOND > newest + SECOND / 2;
        self.seconds.iter().map(Arc::as_ref).take(seconds).take_while(is_inside)
    }

    pub fn top(&self, seconds: usize, ranking: Ranking, limit: usize) -> Summary {
        let merge = |limit| {
            let parts: Vec<_> = self.window(seconds).map(|second| &second.keys).collect();
            Summary::merge(&parts, ranking, limit)
        };
        if limit > SHARED_ROWS {
            return merge(limit);
        }
        let mut tops = self.tops.lock().unwrap_or_else(PoisonError::into_inner);
        tops.entry((seconds, ranking)).or_insert_with(|| merge(SHARED_ROWS)).leading(limit)
    }

    /// The first of the keys that are `wanted`, which costs little if they are few.
    pub fn top_of(
        &self,
        seconds: usize,
        ranking: Ranking,
        limit: usize,
        wanted: impl Fn(&Row) -> bool,
    ) -> Summary {
        let narrowed = |Second { keys, .. }: &Second| Summary {
            rows: keys.rows.iter().filter(|row| wanted(row)).cloned().collect(),
            floor: keys.floor,
        };
        let parts: Vec<_> = self.window(seconds).map(narrowed).collect();
        Summary::merge(&Vec::from_iter(&parts), ranking, limit)
    }

    /// The requests of each of `top`'s keys in every second that is kept, the newest first.
    pub fn histories(&self, top: &Summary) -> Vec<Vec<u64>> {
        let positions = top.positions();
        let mut histories = vec![vec![0; self.seconds.len()]; top.rows.len()];
        for (age, second) in self.seconds.iter().enumerate() {
            for row in &second.keys.rows {
                if let Some(&position) = positions.get(&row.hash) {
                    histories[position][age] = row.usage.requests;
                }
            }
        }
        histories
    }

    /// When a key with this history began to be about as busy as it is in the last `seconds`.
    /// `None` if that was before the oldest second that a full timeline holds.
    pub fn busy_since(&self, history: &[u64], seconds: usize) -> Option<Micros> {
        let recent = &history[..seconds.min(history.len())];
        let active = recent.iter().filter(|requests| **requests > 0).count().max(1);
        let threshold = recent.iter().sum::<u64>() as f64 / active as f64 * SPELL_SHARE;
        let mut busy = (0..history.len()).filter(|age| history[*age] as f64 > threshold);
        let mut start = busy.next().unwrap_or(0);
        for age in busy {
            if age - start > SPELL_PAUSE_SECONDS + 1 {
                break;
            }
            start = age;
        }
        let is_known = start + SPELL_PAUSE_SECONDS + 1 < MAX_WINDOW_SECONDS;
        self.seconds
            .get(start)
            .filter(|_| is_known)
            .map(|second| second.ended.saturating_sub(SECOND))
    }

    /// Sorts rows by their best place in four rankings, and returns how many are more than noise.
    fn order_by_interest(&mut self, keys: &mut Summary) -> usize {
        let is_regular: Vec<_> =
            keys.rows.iter().map(|row| self.regulars.contains_key(&row.hash)).collect();
        let scores = self.update_regulars(&keys.rows);
        let mut places = vec![usize::MAX; keys.rows.len()];
        let mut order: Vec<_> = (0..keys.rows.len()).collect();
        // Requests are what people ask about most, so a place in another ranking counts for less.
        for (ranking, handicap) in [1, 2, 2, 4].into_iter().enumerate() {
            // Positive floats sort as their bits do.
            order.sort_unstable_by_key(|&row| !scores[row][ranking].to_bits());
            for (place, &row) in order.iter().enumerate() {
                places[row] = places[row].min(place * handicap);
            }
        }
        let Weight { requests, bytes } = keys.floor;
        for (index, row) in keys.rows.iter().enumerate() {
            let weight = row.usage.weight();
            let could_be_anyone = weight.requests <= requests && weight.bytes <= bytes;
            if could_be_anyone && !is_regular[index] && places[index] >= LEADING_ROWS {
                places[index] = usize::MAX;
            }
        }
        let worth_keeping = places.iter().filter(|place| **place != usize::MAX).count();
        let mut places = places.into_iter();
        keys.rows.sort_by_cached_key(|_| places.next());
        worth_keeping
    }

    /// Returns each row's requests and bytes, in this second and as a regular.
    fn update_regulars(&mut self, rows: &[Row]) -> Vec<[f32; 4]> {
        let mut regulars =
            HashMap::with_capacity_and_hasher(rows.len() + MAX_REGULARS, Default::default());
        let mut absent = (*self.regulars).clone();
        let scores = rows.iter().map(|row| {
            let Weight { requests, bytes } = row.usage.weight();
            let (requests, bytes) = (requests as f32, bytes as f32);
            let past = absent.remove(&row.hash).unwrap_or_default().map(|sum| sum * REGULAR_DECAY);
            let sums = [past[0] + requests, past[1] + bytes];
            regulars.insert(row.hash, sums);
            [requests, bytes, sums[0], sums[1]]
        });
        let scores = scores.collect();
        // A key that is present always gets another second to prove itself.
        let decayed =
            absent.into_iter().map(|(hash, sums)| (hash, sums.map(|sum| sum * REGULAR_DECAY)));
        let mut absent: Vec<_> = decayed.filter(|(_, [requests, _])| *requests >= 0.5).collect();
        if absent.len() > MAX_REGULARS {
            absent
                .select_nth_unstable_by_key(MAX_REGULARS, |(_, [requests, _])| !requests.to_bits());
        }
        regulars.extend(absent.into_iter().take(MAX_REGULARS));
        self.regulars = Arc::new(regulars);
        scores
    }
}

impl Allowance {
    fn select(&self, keys: &Summary) -> Summary {
        let mut name_bytes = 0;
        let fitting = keys.rows.iter().take(self.rows).take_while(|row| {
            name_bytes += row.name.len();
            name_bytes <= self.name_bytes
        });
        let mut kept = keys.leading(fitting.count());
        for (position, row) in kept.rows.iter_mut().enumerate() {
            let most = if position < LEADING_ROWS { CALLERS_OF_LEADERS } else { CALLERS_OF_OTHERS };
            if row.callers.len() > most {
                row.callers = row.callers[..most].into();
            }
        }
        kept
    }
}
