//! What one worker saw in one second. Its size is fixed, and only that worker touches it.

use super::{
    Caller, CallerIndex, CallerStats, Clues, Micros, Row, RuleTally, Summary, Traffic, Watchlist,
    rollup::Rollup, summary::totals,
};
use crate::{
    command::CommandId,
    config::RuleId,
    sketch::{Sketch, Tag, Weight},
};
use foldhash::HashMap;
use smallvec::SmallVec;
use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering},
};

/// The most callers that one worker tells apart in one second.
const MAX_CALLERS: usize = 4096;

/// The most pairs of command and caller whose big replies one worker keeps in one second.
const MAX_BIG_REPLIES: usize = 32;

/// A reply that was big although no key is known to be.
#[derive(Clone, Debug)]
pub struct BigReply {
    pub command: CommandId,
    pub caller: Arc<Caller>,
    pub count: u64,
    pub at: Micros,
    /// These describe the biggest one. `key` is the first of its keys.
    pub bytes: u64,
    pub elements: u64,
    pub db: u32,
    pub key: Option<Box<[u8]>>,
    pub keys: u32,
}

pub struct Tally {
    pub traffic: Traffic,
    pub rules: HashMap<RuleId, RuleTally>,
    pub big_replies: Vec<BigReply>,
    pub clues: Clues,
    /// Why a client was last turned away. A worker never logs, since a log can block.
    pub failure: Option<String>,
    /// The server that a client last could not reach, and what was last wrong with a handshake.
    pub unreached: Option<String>,
    pub bad_handshake: Option<String>,
    pub(super) sketch: Sketch,
    pub(super) rollup: Rollup,
    /// How many keys it has put on trial, and the dice for that.
    pub(super) trials: u32,
    pub(super) random: fastrand::Rng,
    pub(super) callers: Vec<(Arc<Caller>, CallerStats)>,
    caller_indexes: HashMap<Arc<Caller>, CallerIndex>,
    epoch: u64,
}

fn next_epoch() -> u64 {
    static EPOCHS: AtomicU64 = AtomicU64::new(1);
    EPOCHS.fetch_add(1, Ordering::Relaxed)
}

impl Default for Tally {
    fn default() -> Self {
        Self {
            traffic: Traffic::default(),
            rules: HashMap::default(),
            big_replies: Vec::with_capacity(MAX_BIG_REPLIES),
            clues: Clues::default(),
            failure: None,
            unreached: None,
            bad_handshake: None,
            sketch: Sketch::default(),
            rollup: Rollup::default(),
            trials: 0,
            random: fastrand::Rng::with_seed(1),
            callers: Vec::new(),
            caller_indexes: HashMap::default(),
            epoch: next_epoch(),
        }
    }
}

impl Tally {
    pub fn new(watchlist: Arc<Watchlist>) -> Self {
        let mut tally = Self::default();
        tally.clear(watchlist);
        tally
    }

    /// Never zero, and never the same for two tallies or two seconds.
    #[inline]
    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    /// The caller's index, which holds for this [`Self::epoch`].
    pub fn enrol(&mut self, caller: &Arc<Caller>) -> CallerIndex {
        if let Some(index) = self.caller_indexes.get(caller) {
            return *index;
        }
        if self.callers.len() == MAX_CALLERS {
            return CallerIndex::UNLISTED;
        }
        let index = CallerIndex(self.callers.len() as u16);
        self.callers.push((caller.clone(), CallerStats::default()));
        self.caller_indexes.insert(caller.clone(), index);
        index
    }

    #[inline(always)]
    pub(super) fn tag(caller: CallerIndex, command: CommandId) -> Tag {
        Tag::from(caller.0) << 16 | Tag::from(command.0)
    }

    /// Prepares for counting the keys with these hashes.
    #[inline]
    pub fn warm(&self, hashes: impl Iterator<Item = u64>) {
        self.sketch.warm(hashes);
    }

    pub(super) fn note_big_reply(
        &mut self,
        (command, caller): (CommandId, &Arc<Caller>),
        bytes: u64,
        describe: impl FnOnce() -> BigReply,
    ) {
        let replies = &mut self.big_replies;
        let has_room = replies.len() < MAX_BIG_REPLIES;
        match replies.iter_mut().find(|known| known.command == command && known.caller == *caller) {
            Some(known) if known.bytes >= bytes => known.count += 1,
            Some(known) => *known = BigReply { count: known.count + 1, ..describe() },
            None if has_room => replies.push(describe()),
            None => {
                let smallest = replies.iter_mut().min_by_key(|known| known.bytes);
                if let Some(smallest) = smallest.filter(|smallest| smallest.bytes < bytes) {
                    *smallest = describe();
                }
            }
        }
    }

    pub fn summarize(&self) -> Summary {
        let rows = self.sketch.tracked().map(|tracked| {
            let tags = tracked
                .tags
                .iter()
                .map(|&(tag, requests)| (tag as u16, tag as usize >> 16, requests));
            let ids: SmallVec<[_; 2]> =
                tags.clone().map(|(command, _, requests)| (CommandId(command), requests)).collect();
            Row {
                commands: totals(ids.iter().map(|(id, requests)| (id, *requests))),
                callers: totals(tags.filter_map(|(_, caller, requests)| {
                    Some((&self.callers.get(caller)?.0, requests))
                })),
                ..Row::new(tracked.key, tracked.usage, tracked.error)
            }
        });
        Summary { rows: rows.collect(), floor: self.sketch.floor() }
    }

    /// Makes the tally ready for another second like the last.
    pub fn clear(&mut self, watchlist: Arc<Watchlist>) {
        let total = self.traffic.all_commands();
        let bytes = total.bytes_in + total.bytes_out;
        self.sketch.clear(Weight { requests: total.requests, bytes });
        self.rollup.clear(total.requests, watchlist);
        self.traffic.clear();
        self.rules.clear();
        self.trials = 0;
        (self.failure, self.unreached, self.bad_handshake) = (None, None, None);
        self.big_replies.clear();
        self.clues = Clues::default();
        self.callers.clear();
        self.caller_indexes.clear();
        self.epoch = next_epoch();
    }
}
