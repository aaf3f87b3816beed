//! All that is known of one key that matters: its size, how fresh that is, and who used it.

use super::{Caller, Expiry, KeySize, Level, Micros, Reading, SECOND, Watch};
use crate::{
    command::{CommandId, KeyType, Loss},
    key::{Key, OwnedKey},
};
use std::sync::Arc;

/// A key that nothing has shown to be there for this long may well be gone.
const FORGET_AFTER: Micros = 24 * 3600 * SECOND;

/// How long a length can be the ground for a refusal, and so how long a change made around the
/// proxy can go unseen.
const FRESH_FOR: Micros = 4 * SECOND;

/// Longer than most questions take to be answered.
const REMOVAL_SPAN: Micros = SECOND / 20;

/// The pressure of a key that has just reached a limit.
const AT_LIMIT: u64 = 512;

/// Growth is measured over one to two of these.
const GROWTH_SPAN: Micros = 30 * SECOND;
/// A key has stopped when it has missed this many changes at its pace, and at least so many seconds.
const STOPPED_AFTER: f64 = 5.0;

#[derive(Clone, Debug)]
pub struct Touch {
    pub at: Micros,
    pub command: CommandId,
    pub caller: Arc<Caller>,
}

/// A length that the server gave, to a question that was sent at `asked`.
#[derive(Clone, Copy, Debug)]
struct Check {
    asked: Micros,
    length: u64,
    /// The length less what has been, or may have been, removed since.
    left: u64,
}

/// Removals whose replies said how many. They lower a length without outdating it.
#[derive(Clone, Copy, Debug, Default)]
struct Removals {
    last: Micros,
    /// In the [`REMOVAL_SPAN`] that holds `last`, and in the one before.
    counts: [u64; 2],
}

impl Removals {
    fn count(&mut self, elements: u64, now: Micros) {
        match (now / REMOVAL_SPAN).saturating_sub(self.last / REMOVAL_SPAN) {
            0 => self.counts[0] += elements,
            1 => self.counts = [elements, self.counts[0]],
            _ => self.counts = [elements, 0],
        }
        self.last = self.last.max(now);
    }

    /// The most that can have been removed since `moment`.
    fn since(&self, moment: Micros) -> u64 {
        match self.last.checked_sub(moment) {
            None => 0,
            Some(..=REMOVAL_SPAN) => self.counts.iter().sum(),
            Some(_) => u64::MAX,
        }
    }
}

/// When a command that could take an unknown amount from the key was last sent or answered.
#[derive(Clone, Copy, Debug, Default)]
struct Losses {
    bytes: Micros,
    elements: Micros,
}

#[derive(Clone, Debug, Default)]
pub struct KeyEntry {
    pub key: OwnedKey,
    pub size: KeySize,
    pub watch: Watch,
    /// When the key was first seen at a level.
    pub since: Micros,
    pub last_read: Option<Touch>,
    pub last_write: Option<Touch>,
    pub probed: Option<Micros>,
    /// It may have changed, in a way that traffic does not tell exactly, since its length was asked.
    pub is_suspect: bool,
    /// Until then it is kept whatever its size, so that traffic which outdates a question is seen.
    pub(super) pinned_until: Micros,
    /// Until then it is kept whatever its size, so that its writes add up.
    pub(super) on_trial_until: Micros,
    /// The highest level that has been announced.
    pub(super) announced: Option<Level>,
    check: Option<Check>,
    /// Earlier checks, the older first.
    milestones: [Option<Check>; 2],
    /// When a check last found another length than the one before.
    changed: Micros,
    removals: Removals,
    losses: Losses,
}

/// What a size rule goes by.
#[derive(Clone, Copy, Debug)]
pub struct Gauge {
    pub key_type: KeyType,
    /// The best that is known: elements, or a string's bytes.
    pub length: u64,
    pub bytes: u64,
    check: Option<Check>,
    losses: Losses,
}

#[derive(Clone, Copy, Debug)]
pub struct Growth {
    /// Both a second, and negative for a key that shrinks.
    pub elements: Option<f64>,
    pub bytes: Option<f64>,
    /// The next level, and the seconds until it at this pace.
    pub next_level: Option<(Level, u64)>,
}

impl KeyEntry {
    /// An entry for a key that commands still on their way may have changed.
    pub(super) fn new(watch: Watch, now: Micros) -> Self {
        let losses = Losses { bytes: now, elements: now };
        Self { watch, since: now, losses, ..Self::default() }
    }

    /// An entry for a key that the table has no use for.
    pub fn of_reading(key: Key, watch: Watch, reading: &Reading) -> Self {
        let mut entry = Self { key: key.into(), ..Self::new(watch, reading.asked) };
        entry.note_reading(reading);
        entry
    }

    pub fn level(&self) -> Option<Level> {
        self.size.level(&self.watch.levels)
    }

    /// Orders keys by level and then by size. Zero for a key below every level.
    pub fn rank(&self) -> u64 {
        self.size.rank(&self.watch.levels)
    }

    /// Orders keys by how far they are past half a rule's limit. Zero for a key that is not.
    pub fn pressure(&self) -> u64 {
        let (bound, (bytes, elements)) = (self.watch.near_limit, self.size.extent());
        let times = |value: u64, bound: u64| value.saturating_mul(AT_LIMIT / 2) / bound.max(1);
        let pressure = times(bytes, bound.bytes).max(times(elements, bound.elements));
        if bound.is_passed(bytes, elements) { pressure } else { 0 }
    }

    pub fn is_sizeable(&self) -> bool {
        self.level().is_some() || self.pressure() > 0
    }

    pub(super) fn is_guest(&self) -> bool {
        self.pinned_until.max(self.on_trial_until) > 0
    }

    pub fn is_over_limit(&self) -> bool {
        self.pressure() >= AT_LIMIT
    }

    pub fn last_touched(&self) -> Option<Micros> {
        self.last_read.iter().chain(&self.last_write).map(|touch| touch.at).max()
    }

    /// Whether the table has a use for it. A key near a limit stays suspect however long it rests.
    pub(super) fn matters(&self, now: Micros) -> bool {
        let last_seen = self.last_touched().max(self.probed).unwrap_or(0).max(self.since);
        let is_listed = self.level().is_some() && now < last_seen + FORGET_AFTER;
        now < self.pinned_until.max(self.on_trial_until)
            || ((is_listed || self.pressure() > 0) && !self.size.has_expired(now))
    }

    pub fn note_loss(&mut self, loss: Loss, now: Micros) {
        if loss >= Loss::Bytes {
            self.losses.bytes = now;
        }
        if loss >= Loss::Elements {
            self.losses.elements = now;
        }
    }

    /// Follows a command that ran, once `size` has been revised from `before`.
    pub(super) fn note_change(
        &mut self,
        before: &KeySize,
        loss: Loss,
        is_counted: bool,
        now: Micros,
    ) {
        self.note_loss(if is_counted { loss.min(Loss::Bytes) } else { loss }, now);
        let removed = before.extent().1.saturating_sub(self.size.extent().1);
        if is_counted && removed > 0 {
            self.removals.count(removed, now);
            self.check.iter_mut().for_each(|check| check.left = check.left.saturating_sub(removed));
        }
        self.size.follow_with_memory(before, loss > Loss::Nothing);
        if loss == Loss::Everything {
            self.pinned_until = 0;
        }
        self.forget_checks_unless(before.key_type);
    }

    /// A length says nothing of a key that now has another type.
    fn forget_checks_unless(&mut self, key_type: Option<KeyType>) {
        if self.size.key_type != key_type {
            (self.check, self.milestones) = (None, [None; 2]);
        }
    }

    /// Notes that the present length is the server's answer to a question sent at `asked`.
    pub(super) fn note_check(&mut self, asked: Micros) {
        let Some(length) = self.size.length() else { return };
        let left = length.value.saturating_sub(self.removals.since(asked));
        let check = Some(Check { asked, length: length.value, left });
        let [older, newer] = &mut self.milestones;
        if newer.is_none_or(|newer| asked >= newer.asked + GROWTH_SPAN) {
            *older = std::mem::replace(newer, check);
        }
        if self.check.is_none_or(|last| last.length != length.value) {
            self.changed = asked;
        }
        (self.check, self.is_suspect) = (check, false);
    }

    /// Takes in what the server said of the key.
    pub(super) fn note_reading(&mut self, reading: &Reading) {
        let before = self.size;
        let was_just_used = self.last_touched().is_some_and(|at| reading.asked < at + FRESH_FOR);
        self.size.take_reading(reading, was_just_used);
        self.forget_checks_unless(before.key_type);
        match reading.length {
            Some(_) => self.note_check(reading.asked),
            None => self.is_suspect |= self.size.memory != before.memory,
        }
    }

    pub fn gauge(&self, now: Micros) -> Option<Gauge> {
        let Self { size, check, losses, .. } = *self;
        let (key_type, length) = (size.key_type?, size.length()?.value);
        let bytes = size.bytes.map_or(0, |bytes| bytes.value);
        (!size.has_expired(now)).then_some(Gauge { key_type, length, bytes, check, losses })
    }

    pub fn growth(&self, now: Micros) -> Option<Growth> {
        let (last, first) = (self.check?, self.milestones[0].or(self.milestones[1])?);
        let span = last.asked.checked_sub(first.asked).filter(|span| *span >= SECOND / 2)?;
        if now > last.asked + 2 * GROWTH_SPAN {
            return None;
        }
        let pace = (last.length as f64 - first.length as f64) / span as f64 * SECOND as f64;
        let unchanged_for = now.saturating_sub(self.changed) as f64 / SECOND as f64;
        let pace = if unchanged_for * pace.abs().min(1.0) > STOPPED_AFTER { 0.0 } else { pace };
        let share = pace / last.length.max(1) as f64;
        let (weight, elements) = self.size.extent();
        let seconds_until = |bound: u64, value: u64| {
            (value > 0).then(|| bound.saturating_sub(value) as f64 / (value as f64 * share))
        };
        let next = Level::ALL.into_iter().find(|level| Some(*level) > self.level());
        let next_level = next.filter(|_| pace > 0.0).and_then(|level| {
            let bound = self.watch.levels.0[level as usize];
            let waits =
                [seconds_until(bound.bytes, weight), seconds_until(bound.elements, elements)];
            Some((level, waits.into_iter().flatten().reduce(f64::min)?.ceil() as u64))
        });
        Some(Growth {
            elements: self.size.elements.map(|_| pace),
            bytes: self.size.bytes.map(|bytes| bytes.value as f64 * share),
            next_level,
        })
    }

    pub fn has_ttl(&self) -> Option<bool> {
        match self.size.expiry {
            Expiry::Unknown => None,
            expiry => Some(expiry != Expiry::Never),
        }
    }
}

impl Gauge {
    /// The length to suspect. Writes that were added up may have come on top of any number.
    pub fn suspected_length(&self) -> u64 {
        let is_sum = self.check.is_none() && self.key_type != KeyType::String;
        self.length.saturating_mul(if is_sum { 2 } else { 1 })
    }

    pub fn was_asked_since(&self, moment: Micros) -> bool {
        self.check.is_some_and(|check| check.asked >= moment)
    }

    /// When something that matters to a limit on bytes, or on elements, may last have been lost.
    pub fn last_loss(&self, of_bytes: bool) -> Micros {
        if of_bytes { self.losses.bytes } else { self.losses.elements }
    }

    /// A length that the key is sure to have: one that was asked while the request that wants to
    /// know was already waiting, or lately and with nothing uncounted lost since.
    pub fn sure_length(
        &self,
        of_bytes: bool,
        waiting_since: Option<Micros>,
        now: Micros,
    ) -> Option<u64> {
        let Check { asked, length, left } = self.check?;
        let is_fresh = asked > self.last_loss(of_bytes) && now < asked + FRESH_FOR;
        if waiting_since.is_some_and(|since| self.was_asked_since(since)) {
            Some(length)
        } else {
            is_fresh.then_some(left)
        }
    }
}
