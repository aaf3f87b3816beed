//! Memory, or anything else that is counted, that many connections draw on together.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

#[derive(Default)]
pub struct Budget(Arc<AtomicUsize>);

/// One connection's part of a budget, returned on drop.
pub struct Reservation {
    total: Arc<AtomicUsize>,
    bytes: usize,
}

impl Budget {
    pub fn total(&self) -> usize {
        self.0.load(Relaxed)
    }

    pub fn reserve(&self) -> Reservation {
        Reservation { total: self.0.clone(), bytes: 0 }
    }
}

impl Reservation {
    /// Returns how much all connections then have.
    pub fn grow_to(&mut self, bytes: usize) -> usize {
        let more = bytes.saturating_sub(self.bytes);
        self.bytes += more;
        self.total.fetch_add(more, Relaxed) + more
    }

    /// Returns how much all connections then have, if this one has grown.
    pub fn resize(&mut self, bytes: usize) -> Option<usize> {
        if bytes > self.bytes {
            return Some(self.grow_to(bytes));
        }
        self.total.fetch_sub(std::mem::replace(&mut self.bytes, bytes) - bytes, Relaxed);
        None
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.total.fetch_sub(self.bytes, Relaxed);
    }
}
