//! Tells the role of each argument as it arrives, so that no request has to be collected first.
//!
//! This works because whatever says where the keys are (a count, STREAMS, STORE) comes before them.

use super::{Keys, Spec, Values};
use crate::resp::{is_option, parse_integer};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Key,
    /// Data for the key before it. Only its length is of interest.
    Value,
    /// An option, a number, a field to look up, script source.
    Word,
}

const NEVER: u32 = u32::MAX;

/// Argument positions `next`, `next + step` and so on, up to `last`.
#[derive(Clone, Copy, Debug)]
struct Run {
    next: u32,
    last: u32,
    step: u32,
}

impl Run {
    const NONE: Self = Self { next: NEVER, last: 0, step: 1 };

    #[inline(always)]
    fn new(first: u32, last: u32, step: u32) -> Self {
        Self { next: if first <= last { first } else { NEVER }, last, step }
    }

    #[inline(always)]
    fn take(&mut self, index: u32) -> bool {
        let is_next = index == self.next;
        if is_next {
            *self = Self::new(index + self.step, self.last, self.step);
        }
        is_next
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Layout {
    spec: &'static Spec,
    index: u32,
    last: u32,
    keys: Run,
    values: Run,
    /// The next argument whose text tells where keys or values are.
    signpost: u32,
    /// Where XADD's trimming threshold is, unless a `~` or `=` comes first.
    threshold: u32,
}

impl Layout {
    /// The layout of the arguments after the name, in a request of `count` in all.
    #[inline(always)]
    pub fn new(spec: &'static Spec, count: u32) -> Self {
        let last = count.saturating_sub(1);
        let only = |index: u32| Run::new(index, index.min(last), 1);
        let (keys, key_signpost) = match spec.keys {
            Keys::Range { first, last: end, step } => {
                let end = u32::try_from(end)
                    .map_or_else(|_| count.saturating_add_signed(end.into()), |end| end.min(last));
                (Run::new(first.into(), end, step.into()), NEVER)
            }
            Keys::None => (Run::NONE, NEVER),
            Keys::Counted { count_at, destination, .. } => {
                (if destination { only(1) } else { Run::NONE }, count_at.into())
            }
            Keys::Streams => (Run::NONE, 1),
            Keys::WithStore { options_at } => (only(1), options_at.into()),
            Keys::Migrate => (only(3), 6),
        };
        let (values, signpost) = match spec.values {
            Values::None | Values::ScriptArgs => (Run::NONE, key_signpost),
            Values::At(index) => (only(index.into()), key_signpost),
            Values::From(index) => (Run::new(index.into(), last, 1), key_signpost),
            Values::Members { .. } | Values::StreamEntry | Values::Fields => (Run::NONE, 2),
        };
        Self { spec, index: 1, last, keys, values, signpost, threshold: NEVER }
    }

    #[inline(always)]
    pub fn is_at_key(&self) -> bool {
        self.index == self.keys.next
    }

    /// Whether [`Self::take`] needs the text of the next argument.
    #[inline(always)]
    pub fn wants_text(&self) -> bool {
        self.index != self.values.next || self.index == self.keys.next || self.spec.names_fields()
    }

    #[inline(always)]
    pub fn take(&mut self, text: &[u8]) -> Role {
        let index = self.index;
        self.index += 1;
        let is_value = self.values.take(index);
        if self.keys.take(index) {
            // MIGRATE leaves its key empty when a list follows KEYS.
            let is_blank = text.is_empty() && self.spec.keys == Keys::Migrate;
            return if is_blank { Role::Word } else { Role::Key };
        }
        if is_value {
            return Role::Value;
        }
        if index == self.signpost {
            self.follow_signpost(index, text);
        }
        Role::Word
    }

    /// Whether a value may still come.
    pub fn expects_values(&self) -> bool {
        let is_undecided = self.signpost <= self.last && self.spec.values != Values::None;
        self.values.next != NEVER || is_undecided
    }

    /// Whether a key may still come.
    pub fn expects_keys(&self) -> bool {
        let is_undecided =
            self.signpost <= self.last && !matches!(self.spec.keys, Keys::Range { .. });
        self.keys.next != NEVER || is_undecided
    }

    fn follow_signpost(&mut self, index: u32, text: &[u8]) {
        let last = self.last;
        let is_any = |options: &[&str]| options.iter().any(|option| is_option(text, option));
        // How far off the next signpost is, if this one did not settle the matter.
        let distance = match (self.spec.keys, self.spec.values) {
            (Keys::Counted { step, .. }, _) => {
                self.follow_count(index, text, step.into());
                None
            }
            (Keys::Streams, _) if is_any(&["STREAMS"]) => {
                self.keys = Run::new(index + 1, index + (last - index) / 2, 1);
                None
            }
            (Keys::Migrate, _) if is_any(&["KEYS"]) => {
                self.keys = Run::new(index + 1, last, 1);
                None
            }
            (Keys::WithStore { .. }, _) if is_any(&["STORE", "STOREDIST"]) => {
                self.keys = Run::new(index + 1, last.min(index + 1), 1);
                Some(2)
            }
            (_, Values::Members { .. }) if is_any(&["NX", "XX", "GT", "LT", "CH", "INCR"]) => {
                Some(1)
            }
            (_, Values::Members { stride }) => {
                self.values = Run::new(index + u32::from(stride) - 1, last, stride.into());
                None
            }
            (_, Values::Fields) if is_any(&["FIELDS"]) => {
                self.values = Run::new(index + 2, last, 1);
                None
            }
            (_, Values::StreamEntry) => self.follow_stream_option(index, text),
            // An option's own arguments may spell anything, a keyword included.
            _ if is_any(&["BY", "GET", "AUTH"]) => Some(2),
            _ if is_any(&["GROUP", "AUTH2"]) => Some(3),
            _ => Some(1),
        };
        self.signpost = distance.map_or(NEVER, |distance| index + distance);
    }

    fn follow_count(&mut self, index: u32, text: &[u8], step: u32) {
        let span = parse_integer(text)
            .and_then(|count| u32::try_from(count).ok()?.checked_mul(step))
            .filter(|span| *span <= self.last - index);
        // With a bad count the server runs nothing, so there are neither keys nor values.
        self.values = Run::NONE;
        let Some(span) = span else { return };
        self.keys = Run::new(index + 1, index + span, step);
        match self.spec.values {
            Values::ScriptArgs => self.values = Run::new(index + span + 1, self.last, 1),
            Values::From(_) => self.values = Run::new(index + 2, index + span, 1),
            _ => {}
        }
    }

    fn follow_stream_option(&mut self, index: u32, text: &[u8]) -> Option<u32> {
        let is_any = |options: &[&str]| options.iter().any(|option| is_option(text, option));
        if is_any(&["NOMKSTREAM", "KEEPREF", "DELREF", "ACKED"]) {
            Some(1)
        } else if is_any(&["LIMIT", "IDMPAUTO"]) {
            Some(2)
        } else if is_any(&["IDMP"]) {
            Some(3)
        } else if is_any(&["MAXLEN", "MINID"]) {
            self.threshold = index + 1;
            Some(1)
        } else if self.threshold == index {
            Some(if is_any(&["~", "="]) { 2 } else { 1 })
        } else {
            self.values = Run::new(index + 1, self.last, 1);
            None
        }
    }
}
