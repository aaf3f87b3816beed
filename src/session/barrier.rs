//! The one place where a request waits: for earlier replies, or for the answer to our own question.
//!
//! The request stays in the lane, later input collects in a backlog, and replies keep flowing.
//! After each batch of replies the request is dispatched afresh, so nothing records why it waits.
//! The client is still read meanwhile: a close must be noticed, and a client that writes its whole
//! pipeline first must not be stalled. So every reason to wait has a safe way to go on without.

use super::{Context, Pairing, Session, inquest::Inquest, lane::Gate};
use crate::{command::Control, detect::Micros, policy::Kind};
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
    /// The last request may change who the caller is or the database, and some rule cares.
    pub follows_new_identity: bool,
    /// How many questions about its rights the waiting request has had.
    questions: u8,
    /// The waiting request's questions about its keys, which have a deadline.
    pub inquest: Option<Box<Inquest>>,
    /// Once the client has closed, when all waiting ends.
    pub closes_at: Option<Micros>,
}

impl Barrier {
    /// Whether the waiting request may have one more question asked for it.
    pub fn take_question(&mut self) -> bool {
        self.questions = self.questions.saturating_add(1);
        self.questions <= MAX_QUESTIONS
    }

    /// Whether the waiting request's questions were answered with NOAUTH.
    pub fn is_stranger(&self) -> bool {
        self.inquest.as_ref().is_some_and(|inquest| inquest.is_stranger)
    }

    #[inline]
    pub fn backlog_len(&self) -> usize {
        self.backlog.as_ref().map_or(0, BytesMut::len)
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

    /// Whether the fate of the request that just ended is settled. If not, it has been moved to the lane.
    pub(super) fn clear_barrier(&mut self, gate: &mut Gate, cx: &mut Context) -> bool {
        let spec = self.call.spec();
        let may_go = self.judge(gate, cx)
            && match spec.control {
                _ if self.guard.refuses() => true,
                Some(Control::Auth) => self.clear_login(cx),
                Some(Control::Hello) if self.fifo.open_args().has("AUTH") => self.clear_login(cx),
                Some(Control::Multi) => self.clear_transaction(gate, cx),
                Some(control @ (Control::Client | Control::Cluster)) => {
                    self.keep_addresses_in(control, gate, cx);
                    true
                }
                None if self.doubts_durability(spec) => self.clear_wait(gate, cx),
                None if let Some(repeats) = spec.repeats
                    && cx.policy.caches() =>
                {
                    self.clear_read(repeats, gate, cx)
                }
                None if !cx.policy.concerns(spec).has(Kind::Rewrite) => true,
                None if spec.flushes() => self.clear_flush(gate, cx),
                None => self.clear_delete(gate, cx),
                _ => true,
            };
        if may_go {
            (self.barrier.questions, self.barrier.inquest) = (0, None);
        } else {
            gate.hold(&mut self.to_upstream);
        }
        may_go
    }

    /// Whether the next request has to wait, unread, until it is known whose it is.
    #[inline(always)]
    pub(super) fn awaits_identity(&self) -> bool {
        self.barrier.follows_new_identity
            && !self.fifo.is_settled()
            && self.pairing == Pairing::Paired
            && self.framer.is_between_requests()
            && !self.barrier.is_abandoned
    }

    /// Whether a question or a reply of our own would be safe at this point of the stream.
    pub(super) fn may_speak(&self) -> bool {
        self.is_interruptible() && self.fifo.is_settled() && !self.mirror.in_multi
    }

    /// Whether a question of our own can ever be put ahead of this request.
    pub(super) fn can_ask(&self) -> bool {
        self.is_interruptible() && !self.mirror.asked_multi
    }

    fn is_interruptible(&self) -> bool {
        self.pairing == Pairing::Paired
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
        // Every reply that is waited for settles the FIFO.
        let is_time = self.wake_at().is_some_and(|moment| moment <= cx.now);
        let may_go = self.fifo.is_settled() || self.barrier.is_abandoned || is_time;
        let Some(mut backlog) = self.barrier.backlog.take_if(|_| may_go) else { return };
        let mut waiting_at = Some(0);
        self.forget_awaited_fill();
        self.mirror.rescope(cx.policy);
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
