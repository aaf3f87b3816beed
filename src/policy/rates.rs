//! Counts the commands on each rate-limited key, for all threads at once, in fixed memory.
//!
//! A key's second starts with its first command after the last one's end. Counts are told apart by
//! their whole hash, so no key ever pays for another. When there are too many, the lowest is
//! forgotten, which can only let more through.

use crate::detect::Micros;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

const BUCKETS: usize = 8192;
const WINDOW_MILLIS: u32 = 1000;

#[derive(Clone, Copy, Default)]
struct Window {
    id: u64,
    started: u32,
    commands: u32,
}

/// One cache line.
#[derive(Default)]
#[repr(align(64))]
struct Bucket(Mutex<[Window; 3]>);

/// It takes no memory until a rule uses it.
#[derive(Default)]
pub struct Rates(OnceLock<Box<[Bucket]>>);

impl Rates {
    /// Counts a command if that keeps its key within `limit`.
    #[inline]
    pub fn try_count(&self, id: u64, limit: u32, now: Micros) -> bool {
        self.with_count(id, now, |commands| {
            let has_room = *commands < limit;
            *commands += u32::from(has_room);
            has_room
        })
    }

    /// Counts a command, and returns which one of its second it is.
    pub fn count(&self, id: u64, now: Micros) -> u32 {
        self.with_count(id, now, |commands| {
            *commands = commands.saturating_add(1);
            *commands
        })
    }

    /// Takes back the count of a command that was refused for another reason.
    pub fn take_back(&self, id: u64, now: Micros) {
        self.with_count(id, now, |commands| *commands = commands.saturating_sub(1));
    }

    #[inline(always)]
    fn with_count<T>(&self, id: u64, now: Micros, change: impl FnOnce(&mut u32) -> T) -> T {
        let now = (now / 1000) as u32;
        let mut windows = self.bucket(id);
        // Another thread's clock may be a little ahead.
        let count = |window: &Window| {
            let is_open = (now.wrapping_sub(window.started) as i32).unsigned_abs() < WINDOW_MILLIS;
            if is_open { window.commands } else { 0 }
        };
        let place = windows.iter().position(|window| window.id == id).unwrap_or_else(|| {
            let order = |place: &usize| (count(&windows[*place]), windows[*place].started);
            (0..windows.len()).min_by_key(order).unwrap_or(0)
        });
        let window = &mut windows[place];
        if window.id != id || count(window) == 0 {
            *window = Window { id, started: now, commands: 0 };
        }
        change(&mut window.commands)
    }

    #[inline(always)]
    fn bucket(&self, id: u64) -> MutexGuard<'_, [Window; 3]> {
        let buckets = self.0.get_or_init(|| (0..BUCKETS).map(|_| Bucket::default()).collect());
        buckets[id as usize % BUCKETS].0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::detect::SECOND;

    #[test]
    fn a_hot_key_gets_exactly_its_limit_among_a_million_others_that_get_all() {
        let (rates, mut random) = (Rates::default(), fastrand::Rng::with_seed(1));
        let mut passed = 0;
        for now in SECOND..4 * SECOND {
            assert!(rates.try_count(random.u64(..), 1, now));
            passed += u32::from(now % 100 == 0 && rates.try_count(7, 500, now));
        }
        assert_eq!(passed, 3 * 500);
    }

    #[test]
    fn threads_share_one_limit() {
        let rates = Rates::default();
        let passed = || (0..10_000).filter(|_| rates.try_count(7, 5_000, SECOND)).count();
        let total = std::thread::scope(|scope| {
            [(); 4].map(|()| scope.spawn(passed)).map(|thread| thread.join().unwrap())
        });
        assert_eq!(total.iter().sum::<usize>(), 5_000);
    }
}
