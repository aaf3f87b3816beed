//! The request being read: which command it is, and what its arguments have come to so far.

use super::fifo::{Entry, Fifo, Origin};
use crate::{
    command::{Args, Catalog, Control, Layout, MAX_WORDS, Spec, Values},
    detect::Micros,
    resp::is_option,
};

pub struct Call {
    /// `None` until the name has been read.
    pub named: Option<&'static Spec>,
    pub layout: Layout,
    /// Arguments in all, with the name.
    pub count: u32,
    /// Keys that have records, and where the last one's starts among the open records.
    pub keys: u32,
    last_key_at: usize,
    values: u32,
    words: u32,
    /// Bytes brought to the last key: in all, and as a write limit measures them.
    brought: u64,
    pub weight: u64,
    pub wire: u64,
    keyed_wire: u64,
    /// Some keys were counted and dropped because there were too many to keep.
    pub spilled: bool,
    /// A rule in shadow wants to see the reply.
    pub awaits_reply: bool,
    /// It has its reply, or its place in the FIFO, already.
    pub is_dealt_with: bool,
}

impl Default for Call {
    fn default() -> Self {
        Self {
            named: None,
            layout: Layout::new(Catalog::other(), 1),
            count: 0,
            keys: 0,
            last_key_at: 0,
            values: 0,
            words: 0,
            brought: 0,
            weight: 0,
            wire: 0,
            keyed_wire: 0,
            spilled: false,
            awaits_reply: false,
            is_dealt_with: false,
        }
    }
}

impl Call {
    /// Makes ready for the next request.
    #[inline(always)]
    pub fn reset(&mut self) {
        (self.named, self.awaits_reply, self.is_dealt_with) = (None, false, false);
        (self.keys, self.values, self.words) = (0, 0, 0);
        (self.weight, self.wire, self.keyed_wire, self.spilled) = (0, 0, 0, false);
    }

    #[inline(always)]
    pub fn spec(&self) -> &'static Spec {
        self.named.unwrap_or(Catalog::other())
    }

    #[inline(always)]
    pub fn take_name(&mut self, spec: &'static Spec) {
        self.named = Some(spec);
        self.layout = Layout::new(spec, self.count);
    }

    #[inline(always)]
    pub fn take_key(&mut self, name: &[u8], fifo: &mut Fifo) {
        self.last_key_at = fifo.open_args().0.len();
        Args::push_key(fifo.records_mut(), name);
        self.keys += 1;
        self.keyed_wire += name.len() as u64;
        (self.brought, self.weight) = (0, 0);
    }

    #[inline(always)]
    pub fn take_value(&mut self, spec: &Spec, len: u64, text: &[u8], fifo: &mut Fifo) {
        // Lengths are only declared so far, and may be absurd.
        let len = len.min(1 << 40);
        self.values += 1;
        if spec.names_fields() && self.values % 2 == 1 {
            self.take_word(spec, text, fifo);
        }
        self.weight =
            if spec.sums_values() { self.weight.saturating_add(len) } else { self.weight.max(len) };
        if spec.values != Values::ScriptArgs && self.keys > 0 {
            self.brought = self.brought.saturating_add(len);
            self.keyed_wire = self.keyed_wire.saturating_add(len);
            Args::set_brought(&mut fifo.open_records()[self.last_key_at..], self.brought);
        }
    }

    #[inline]
    pub fn take_word(&mut self, spec: &Spec, word: &[u8], fifo: &mut Fifo) {
        if spec.needs_words() && self.words < MAX_WORDS {
            let kept = if self.may_be_secret(spec, fifo.open_args()) { &[] } else { word };
            Args::push_word(fifo.records_mut(), kept);
            self.words += 1;
        }
    }

    /// Forgets the keys so far, once they have been counted.
    pub fn spill(&mut self, fifo: &mut Fifo) {
        fifo.drop_open_records();
        (self.keys, self.keyed_wire, self.spilled) = (0, 0, true);
    }

    /// The keys that the values being read go to: the last one, or all of a script's.
    pub fn targets<'a>(&self, fifo: &'a Fifo) -> Args<'a> {
        let is_joint = self.spec().values == Values::ScriptArgs || self.keys == 0;
        Args(&fifo.open_args().0[if is_joint { 0 } else { self.last_key_at }..])
    }

    #[inline(always)]
    pub fn entry(&self, origin: Origin, now: Micros) -> Entry {
        let mut entry = Entry::new(origin, self.spec(), now);
        (entry.keys, entry.values) = (self.keys, self.values);
        (entry.wire, entry.keyed_wire) = (self.wire, self.keyed_wire);
        entry.awaits_reply = self.awaits_reply;
        entry
    }

    /// Whether the next word could be a password, which must not outlive the read buffer.
    fn may_be_secret(&self, spec: &Spec, earlier: Args) -> bool {
        let index = self.words as usize;
        match spec.control {
            Some(Control::Auth) => self.count != 3 || index > 0,
            Some(Control::Hello) => index >= 2 && is_option(earlier.word(index - 2), "AUTH"),
            Some(Control::Acl | Control::Script | Control::Cluster) => index > 0,
            _ => false,
        }
    }
}
