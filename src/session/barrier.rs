//! The one place where a request waits: for earlier replies, or for the answer to our own question.
//!
//! The request stays in the lane, later input collects in a backlog, and replies keep flowing.
//! After each batch of replies the request is dispatched afresh, so nothing records why it waits.
//! The client is still read meanwhile: a close must be noticed, and a client that writes its whole
//! pipeline first must not be stalled. So every reason to wait has a safe way to go on without.

use super::{Context, Pairing, Session, lane::Gate};
use crate::command::Control;
use bytes::{Buf, BytesMut};

/// The backlog at which waiting is given up.
const MAX_BACKLOG: usize = 8 << 20;

/// An answer can push out an earlier one, so without a limit a request might ask for ever.
const MAX_QUESTIONS: u8 = 16;

#[derive(Default)]
pub struct Barrier {
    /// Input behind the request that waits, if one does.
    backlog: Option<BytesMut>,
    /// The last request sets a flag for the next one, so nothing may come between or be left out.
    pub follows_prefix: bool,
    /// Set while the backlog is being let go: no request in it may wait.
    pub is_abandoned: bool,
    /// How many questions the waiting request has had.
    questions: u8,
}

impl Barrier {
    /// Whether the waiting request may have one more question asked for it.
    pub fn take_question(&mut self) -> bool {
        self.questions = self.questions.saturating_add(1);
        self.questions <= MAX_QUESTIONS
    }

    #[inline(always)]
    pub fn is_up(&self) -> bool {
        self.backlog.is_some()
    }
}

impl Session {
    /// Takes client input, and returns what can go upstream without a copy.
    pub(super) fn admit<'a>(&mut self, input: &'a [u8], cx: &mut Context) -> &'a [u8] {
        let Some(backlog) = &mut self.barrier.backlog else {
            let (output, waiting_at) = self.read_requests(input, cx);
            self.barrier.backlog = waiting_at.map(|at| input[at..].into());
            return output;
        };
        backlog.extend_from_slice(input);
        let held = backlog.len() + self.to_upstream.held.len();
        if held > MAX_BACKLOG || !self.may_hold(held, cx) {
            self.abandon_barrier(cx);
        }
        &[]
    }

    pub(super) fn abandon_barrier(&mut self, cx: &mut Context) {
        self.barrier.is_abandoned = true;
        self.retry_barrier(cx);
        self.barrier.is_abandoned = false;
    }

    /// Whether the request that just ended may go now. If not, it has been moved to the lane.
    pub(super) fn clear_barrier(&mut self, gate: &mut Gate, cx: &mut Context) -> bool {
        let may_go = match self.call.spec().control {
            Some(Control::Auth) => self.clear_login(cx),
            Some(Control::Hello) if self.fifo.open_args().has("AUTH") => self.clear_login(cx),
            Some(Control::Multi) => self.clear_transaction(gate, cx),
            None if self.is_delete() => self.clear_delete(gate, cx),
            _ => true,
        };
        if may_go {
            self.barrier.questions = 0;
        } else {
            gate.hold(&mut self.to_upstream);
        }
        may_go
    }

    /// Whether a question or a reply of our own would be safe at this point of the stream.
    pub(super) fn may_speak(&self) -> bool {
        self.pairing == Pairing::Paired
            && self.fifo.is_settled()
            && !self.mirror.in_multi
            && !self.mirror.subscriptions.any()
            && !self.barrier.follows_prefix
    }

    /// Redis 8 sends no reply to a failed login while any other output is pending.
    fn clear_login(&mut self, cx: &mut Context) -> bool {
        if self.pairing == Pairing::Paired && !self.fifo.is_empty() && !self.barrier.is_abandoned {
            return false;
        }
        if !self.fifo.is_empty() || self.mirror.may_get_pushes || self.mirror.subscriptions.any() {
            self.end_pairing(cx);
        }
        true
    }

    pub(super) fn retry_barrier(&mut self, cx: &mut Context) {
        // Everything that is waited for settles the FIFO.
        let may_go = self.fifo.is_settled() || self.barrier.is_abandoned;
        let Some(mut backlog) = self.barrier.backlog.take_if(|_| may_go) else { return };
        let mut waiting_at = Some(0);
        if self.dispatch(&mut Gate::new(&backlog), cx) {
            let output;
            (output, waiting_at) = self.read_requests(&backlog, cx);
            self.to_upstream.ready.extend_from_slice(output);
        }
        self.barrier.backlog = waiting_at.map(|at| {
            backlog.advance(at);
            backlog
        });
    }
}
