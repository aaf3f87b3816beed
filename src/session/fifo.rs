//! The requests that await replies, in order, with their keys and options packed alongside.
//!
//! A client may write a whole pipeline before it reads anything, so a full FIFO must never pause
//! requests. Past [`DETAILED_BYTES`] it keeps only a count of ordinary ones; past [`MAX_BYTES`]
//! the session stops pairing.

use crate::{
    command::{Args, Catalog, KeyType, Spec},
    detect::{Micros, Request},
};
use std::collections::VecDeque;

const DETAILED_BYTES: usize = 8 << 20;
const MAX_BYTES: usize = 16 << 20;

/// What an idle connection keeps: enough for a pipeline of 32 to allocate nothing.
const IDLE_ENTRIES: usize = 32;
const IDLE_RECORD_BYTES: usize = 2048;

/// Where a reply comes from, and whether the client sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// The client's own request, answered by the server.
    Forwarded,

    /// A run of forwarded requests, as many as the entry's `values`, that were counted when sent.
    Unmeasured,
    /// An unknown command sent in place of a refused one. The entry's bytes replace its error.
    StandIn,
    /// Nothing was sent. The entry's bytes are the reply.
    Local,
    /// Our own question, whose answer the client never sees.
    Internal(Question),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Question {
    MayDel,
    MayUnlink,
    /// These two are about the key in the entry's record.
    Length(KeyType),
    Memory(KeyType),
    /// How many elements there are in a range, or with a name.
    Count,
    Login,
    /// How long a key or its fields live, for the next fill. No request waits for this one.
    Ttl,
}

#[derive(Clone, Copy, Debug)]
pub struct Entry {
    pub origin: Origin,
    pub spec: &'static Spec,
    pub sent: Micros,
    pub wire: u64,
    pub keyed_wire: u64,
    pub keys: u32,
    /// How many values it brought; for a subscription, how many channels it names.
    pub values: u32,
    pub counted: bool,
    /// A rule in shadow wants to see its reply.
    pub awaits_reply: bool,
    /// Its reply is to be cached.
    pub fills: bool,
    /// Forwarded, not yet counted, and with one key, in its first record.
    is_plain: bool,
    /// That key's hash, or zero.
    pub hash: u64,
    record_bytes: u32,
}

impl Entry {
    #[inline(always)]
    pub fn new(origin: Origin, spec: &'static Spec, sent: Micros) -> Self {
        Self {
            origin,
            spec,
            sent,
            wire: 0,
            keyed_wire: 0,
            keys: 0,
            values: 0,
            counted: false,
            awaits_reply: false,
            fills: false,
            is_plain: false,
            hash: 0,
            record_bytes: 0,
        }
    }

    #[inline(always)]
    pub fn request<'a>(&self, args: Args<'a>) -> Request<'a> {
        let Self { spec, sent, keys, values, wire, keyed_wire, counted, .. } = *self;
        Request { spec, args, sent, keys, values, wire, keyed_wire, counted }
    }

    /// Whether the connection's state is in doubt until its reply comes.
    #[inline(always)]
    fn unsettles(&self) -> bool {
        self.spec.control.is_some()
            || matches!(self.origin, Origin::Internal(question) if question != Question::Ttl)
    }
}

#[derive(Default)]
pub struct Fifo {
    entries: VecDeque<Entry>,
    /// The entries' records from `head` to `open`, and then those of the request being read.
    records: Vec<u8>,
    head: usize,
    open: usize,
    unsettling: usize,
}

impl Fifo {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Whether no reply is due that could change the login, the database or the transaction.
    #[inline(always)]
    pub fn is_settled(&self) -> bool {
        self.unsettling == 0
    }

    #[inline(always)]
    pub fn has_room_for_detail(&self) -> bool {
        self.bytes() < DETAILED_BYTES
    }

    pub fn is_full(&self) -> bool {
        self.bytes() >= MAX_BYTES
    }

    pub fn may_be_blocked(&self) -> bool {
        self.entries.iter().any(|entry| entry.spec.blocks || entry.origin == Origin::Unmeasured)
    }

    pub fn has_own_entries(&self) -> bool {
        self.entries.iter().any(|entry| matches!(entry.origin, Origin::Local | Origin::Internal(_)))
    }

    /// Where to append the records of the request being read.
    #[inline(always)]
    pub fn records_mut(&mut self) -> &mut Vec<u8> {
        &mut self.records
    }

    /// The records of the request being read.
    #[inline(always)]
    pub fn open_records(&mut self) -> &mut [u8] {
        &mut self.records[self.open..]
    }

    #[inline(always)]
    pub fn open_args(&self) -> Args<'_> {
        Args(&self.records[self.open..])
    }

    #[inline(always)]
    pub fn drop_open_records(&mut self) {
        self.records.truncate(self.open);
    }

    /// Adds the request that was being read.
    #[inline(always)]
    pub fn push_open(&mut self, entry: Entry) {
        let record_bytes = (self.records.len() - self.open) as u32;
        self.open = self.records.len();
        self.push_bare(Entry { record_bytes, ..entry });
    }

    /// Adds the request that was being read, which was plain.
    #[inline(always)]
    pub fn push_plain(&mut self, entry: Entry) {
        self.push_open(Entry { is_plain: true, ..entry });
    }

    /// Adds an entry with these bytes, in place of the request that was being read.
    pub fn push_with(&mut self, entry: Entry, bytes: &[u8]) {
        self.records.truncate(self.open);
        self.records.extend_from_slice(bytes);
        self.push_open(entry);
    }

    /// Adds an entry with these bytes, ahead of the request being read.
    pub fn push_ahead(&mut self, entry: Entry, bytes: &[u8]) {
        self.records.splice(self.open..self.open, bytes.iter().copied());
        self.open += bytes.len();
        self.push_bare(Entry { record_bytes: bytes.len() as u32, ..entry });
    }

    #[inline(always)]
    fn push_bare(&mut self, entry: Entry) {
        self.unsettling += usize::from(entry.unsettles());
        self.entries.push_back(entry);
    }

    pub fn push_unmeasured(&mut self) {
        match self.entries.back_mut() {
            Some(run) if run.origin == Origin::Unmeasured && run.values < u32::MAX => {
                run.values += 1
            }
            _ => self.push_bare(Entry {
                values: 1,
                ..Entry::new(Origin::Unmeasured, Catalog::other(), 0)
            }),
        }
    }

    #[inline(always)]
    pub fn front(&self) -> Option<&Entry> {
        self.entries.front()
    }

    /// The bytes of `front`, which must be the first entry.
    #[inline(always)]
    pub fn args_of(&self, front: &Entry) -> Args<'_> {
        Args(&self.records[self.head..self.head + front.record_bytes as usize])
    }

    /// The entries in order, each with its bytes.
    pub fn iter(&self) -> impl Iterator<Item = (&Entry, Args<'_>)> {
        self.entries.iter().scan(self.head, |start, entry| {
            let records = &self.records[*start..][..entry.record_bytes as usize];
            *start += records.len();
            Some((entry, Args(records)))
        })
    }

    /// The last `count` entries that were sent upstream, from the back, each with its bytes.
    pub fn newest_sent(&self, count: u32) -> impl Iterator<Item = (&Entry, Args<'_>)> {
        let entries = self.entries.iter().rev().scan(self.open, |end, entry| {
            *end -= entry.record_bytes as usize;
            Some((entry, Args(&self.records[*end..][..entry.record_bytes as usize])))
        });
        entries.filter(|(entry, _)| entry.origin != Origin::Local).take(count as usize)
    }

    /// Removes one request from the front.
    #[inline(always)]
    pub fn pop(&mut self) {
        let Some(front) = self.entries.front_mut() else { return };
        if front.origin == Origin::Unmeasured && front.values > 1 {
            front.values -= 1;
            return;
        }
        self.head += front.record_bytes as usize;
        self.unsettling -= usize::from(front.unsettles());
        self.entries.pop_front();
    }

    /// The key hashes of the requests that are likely to be answered next.
    #[inline]
    pub fn next_hashes(&self) -> impl Iterator<Item = u64> {
        self.entries.as_slices().0.iter().take(IDLE_ENTRIES * 4).map(|entry| entry.hash)
    }

    /// Removes plain requests from the front for as long as `answer` deals with them, and counts them.
    #[inline(always)]
    pub fn pop_plain_while(&mut self, mut answer: impl FnMut(&Entry, Args) -> bool) -> usize {
        let mut records = &self.records[self.head..];
        let mut answered = 0;
        for entry in self.entries.as_slices().0 {
            let (own, rest) = records.split_at(entry.record_bytes as usize);
            if !entry.is_plain || !answer(entry, Args(own)) {
                break;
            }
            (records, answered) = (rest, answered + 1);
        }
        self.head = self.records.len() - records.len();
        self.entries.drain(..answered);
        answered
    }

    /// Hands every entry to `visit`, and removes it.
    pub fn drain(&mut self, mut visit: impl FnMut(&Entry, Args)) {
        while let Some(entry) = self.entries.pop_front() {
            visit(&entry, self.args_of(&entry));
            self.head += entry.record_bytes as usize;
        }
        self.unsettling = 0;
        self.reclaim();
    }

    /// Reuses the space of answered requests, and frees what a deep pipeline left behind.
    #[inline]
    pub fn reclaim(&mut self) {
        if self.head >= self.records.len() - self.head {
            self.records.drain(..self.head);
            self.open -= std::mem::take(&mut self.head);
        }
        if self.entries.is_empty() && self.entries.capacity() > IDLE_ENTRIES {
            self.entries = VecDeque::new();
        }
        if self.records.is_empty() && self.records.capacity() > IDLE_RECORD_BYTES {
            self.records = Vec::new();
        }
    }

    #[inline(always)]
    pub fn bytes(&self) -> usize {
        self.entries.len() * size_of::<Entry>() + (self.open - self.head)
    }
}
