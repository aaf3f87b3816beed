//! One direction of a session, edited in place: bytes are copied only around an edit.

use bytes::BytesMut;

#[derive(Default)]
pub struct Lane {
    /// Free to go.
    pub ready: BytesMut,
    /// The start of the current message, kept back until its fate is known.
    pub held: BytesMut,
}

/// A pass over one read's worth of input. Left alone, it lets everything through.
pub struct Gate<'a> {
    input: &'a [u8],
    /// Input before this has been copied to the lane or dropped.
    done: usize,
    /// Where the current message's bytes start in this input.
    start: usize,
}

impl<'a> Gate<'a> {
    #[inline(always)]
    pub fn new(input: &'a [u8]) -> Self {
        Self { input, done: 0, start: 0 }
    }

    #[inline(always)]
    pub fn begin_message(&mut self, at: usize) {
        self.start = at;
    }

    /// How much of the current message lies in this input, up to `at`.
    #[inline(always)]
    pub fn message_len(&self, at: usize) -> usize {
        at - self.start
    }

    pub fn after(&self, at: usize) -> &'a [u8] {
        &self.input[at..]
    }

    /// Lets the current message through, with whatever of it was held.
    #[inline(always)]
    pub fn pass(&mut self, lane: &mut Lane) {
        if !lane.held.is_empty() {
            lane.ready.unsplit(std::mem::take(&mut lane.held));
        }
    }

    /// Moves the current message, up to `at`, to what is held.
    pub fn hold(&mut self, lane: &mut Lane, at: usize) {
        lane.held.extend_from_slice(&self.input[self.start..at]);
        self.cut(lane, at);
    }

    /// Drops the current message, up to `at`. What is added to `lane.ready` next takes its place.
    pub fn discard(&mut self, lane: &mut Lane, at: usize) {
        lane.held = BytesMut::new();
        self.cut(lane, at);
    }

    /// Ends the pass at `at`, and returns what can be sent without a copy.
    #[inline(always)]
    pub fn finish(self, lane: &mut Lane, at: usize) -> &'a [u8] {
        let rest = &self.input[self.done..at];
        if lane.ready.is_empty() {
            return rest;
        }
        lane.ready.extend_from_slice(rest);
        &[]
    }

    fn cut(&mut self, lane: &mut Lane, at: usize) {
        lane.ready.extend_from_slice(&self.input[self.done..self.start]);
        (self.done, self.start) = (at, at);
    }
}
