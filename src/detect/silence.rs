//! What workers see of a stall: the upstream goes silent for everyone while requests wait.
//!
//! A slow request alone is no stall, since a blocked pop, a slow reader and a deep pipeline all make
//! one while others are served. In the usual case all this costs two loads for each read.

use super::{Caller, Micros};
use crate::{
    command::{CommandId, NodeId},
    key::{OwnedKey, bounded},
};
use std::{
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{
            AtomicU64,
            Ordering::{Acquire, Relaxed, Release},
        },
    },
};

/// The pulse is written no more often than this, so that workers mostly share its cache line.
const BEAT: Micros = 1000;

/// What one worker keeps in one second.
const MAX_WAITS: usize = 16_384;
const MAX_EXERTIONS: usize = 64;

/// No stall is shorter than this.
const LEAST_EXERTION: Micros = 2500;

/// A stretch in which no connection heard from the upstream. Most are only idleness.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Silence {
    pub began: Micros,
    pub ended: Micros,
}

/// When one server was last heard by any worker.
#[derive(Default)]
#[repr(align(64))]
pub struct Pulse {
    heard: AtomicU64,
    /// Of the last silence that reached the threshold.
    began: AtomicU64,
    ended: AtomicU64,
}

impl Pulse {
    /// Notes that the upstream has spoken. Returns true about once a millisecond.
    #[inline(always)]
    pub fn beat(&self, now: Micros, threshold: &AtomicU64) -> bool {
        let heard = self.heard.load(Acquire);
        if now < heard + BEAT {
            return false;
        }
        // Workers that race here store the same silence, and whoever sees `heard` change sees it too.
        if now - heard >= threshold.load(Relaxed) {
            self.began.store(heard, Relaxed);
            self.ended.store(now, Release);
        }
        self.heard.fetch_max(now, Release);
        true
    }

    pub fn last_heard(&self) -> Micros {
        self.heard.load(Acquire)
    }

    /// The last silence, if it ended after `moment`.
    #[inline(always)]
    pub fn silence_after(&self, moment: Micros) -> Option<Silence> {
        let ended = self.ended.load(Acquire);
        (ended > moment).then(|| Silence { began: self.began.load(Relaxed), ended })
    }
}

/// A request that may have caused a stall.
#[derive(Clone, Debug)]
pub struct Deed {
    pub command: CommandId,
    pub sent: Micros,
    pub key: Option<OwnedKey>,
}

impl Deed {
    pub fn new(command: CommandId, sent: Micros, db: u32, key: Option<&[u8]>) -> Self {
        Self { command, sent, key: key.map(|name| OwnedKey { db, name: bounded(name).into() }) }
    }
}

/// A connection that was owed a reply when a silence ended.
#[derive(Clone, Debug)]
pub struct Wait {
    pub node: NodeId,
    pub silence: Silence,
    pub since: Micros,
    /// How many waited, of those that were not meant to block.
    pub requests: u32,
    pub bytes: u64,
    /// How many of each command were still to run, those of an open transaction included.
    pub commands: Vec<(CommandId, usize)>,
    /// Our end of the connection, which is how the slow log names it.
    pub address: Option<SocketAddr>,
    pub caller: Arc<Caller>,
    pub db: u32,
    /// A long transaction, or else the first request that can run long.
    pub suspect: Option<Deed>,
    /// When the suspect was answered, if it is a script. One that runs past the server's limit ends
    /// the silence early, with BUSY errors for everyone else.
    pub script_ended: Option<Micros>,
}

impl Wait {
    /// Allows for a name that was still on its way.
    pub fn could_be_by(&self, caller: &Caller) -> bool {
        *self.caller == *caller
            || (self.caller.name.is_empty() && self.caller.address == caller.address)
    }
}

/// A request that was slow, and that returned or freed many elements.
#[derive(Clone, Debug)]
pub struct Exertion {
    pub deed: Deed,
    pub caller: Arc<Caller>,
    pub answered: Micros,
    /// The longest that it can have kept the server busy.
    pub most: Micros,
}

impl Exertion {
    /// Redis spends 0.1 to 0.9 µs on an element, and copies about 1,000 bytes in one.
    pub fn most_time(elements: u64, bytes: u64) -> Micros {
        elements.saturating_add(bytes / 500)
    }
}

#[derive(Default)]
pub struct Clues {
    pub waits: Vec<Wait>,
    pub exertions: Vec<Exertion>,
    /// The quickest of a sample of replies, which tells how far away the server is.
    pub quickest: Option<Micros>,
    /// How many more connections are opaque, and so leave no waits, than a second ago.
    pub opaque_change: i64,
    /// Those that these were taken from were full.
    is_cut: bool,
}

impl Clues {
    /// Whether a connection that waited may be missing from `waits`.
    pub fn is_full(&self) -> bool {
        self.is_cut || self.waits.len() >= MAX_WAITS
    }

    /// What bears on one node. `is_there` says whether a request could have gone to it.
    pub fn take_of(&mut self, node: NodeId, is_there: impl Fn(&Deed) -> bool) -> Self {
        self.is_cut = self.is_full();
        Self {
            waits: self.waits.extract_if(.., |wait| wait.node == node).collect(),
            exertions: self
                .exertions
                .iter()
                .filter(|exertion| is_there(&exertion.deed))
                .cloned()
                .collect(),
            ..*self
        }
    }

    pub fn note_round_trip(&mut self, time: Micros) {
        self.quickest = Some(self.quickest.map_or(time, |quickest| quickest.min(time)));
    }

    pub(super) fn note_exertion(&mut self, most: Micros, describe: impl FnOnce() -> Exertion) {
        if most < LEAST_EXERTION {
            return;
        }
        if self.exertions.len() < MAX_EXERTIONS {
            self.exertions.push(describe());
        } else if let Some(least) = self.exertions.iter_mut().min_by_key(|known| known.most)
            && least.most < most
        {
            *least = describe();
        }
    }
}
