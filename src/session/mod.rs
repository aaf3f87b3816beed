//! One client and its upstream connection: bytes and a time in, bytes out. No I/O and no clock.
//!
//! Whatever is not refused or rewritten leaves as the very bytes that came in, usually without a
//! copy. Requests are paired with replies through a FIFO. Where pairing cannot be kept up, the
//! session turns *opaque*: replies are relayed unread, and requests are still counted and guarded.

mod addresses;
mod assessment;
mod barrier;
mod caching;
mod call;
mod durability;
mod fifo;
mod guard;
mod inquest;
mod judge;
mod lane;
mod leases;
mod lookahead;
mod losses;
mod mirror;
mod replies;
mod requests;
mod sharing;
mod sizing;
mod standing;
mod subscriptions;
mod unlink;
mod waiting;

pub use durability::Demand;
pub use sharing::Batch;

use crate::{
    budget::Budget,
    cache::Cache,
    command::Catalog,
    config::DEFAULT_STALL_THRESHOLD,
    detect::{Caller, Inquiries, KeyTable, Micros, Tally},
    key::KeyHasher,
    policy::{Policy, Rates},
    resp::RequestFramer,
    topology::Node,
};
use bytes::BytesMut;
use std::{
    net::IpAddr,
    sync::{Arc, atomic::AtomicU64},
};

/// What all sessions of a proxy have in common.
pub struct Shared {
    pub catalog: Catalog,
    pub keys: KeyTable,
    pub inquiries: Inquiries,
    /// The shortest silence that is worth a note.
    pub stall_threshold: AtomicU64,
    pub cache: Cache,
    /// Connections are pooled, so clients' passwords are needed to open them.
    keeps_passwords: bool,
    rates: Rates,
    /// Counts changes to users' rights, each of which outdates what sessions know about UNLINK.
    acl_changes: AtomicU64,
    /// When the last CLIENT PAUSE that came through here ends.
    paused_until: AtomicU64,
    /// Bytes held for clients that are not known to be logged in.
    held_for_strangers: Budget,
}

impl Shared {
    pub fn new(hasher: KeyHasher, inquiries: Inquiries, cache_size: u64, is_pooled: bool) -> Self {
        Self {
            catalog: Catalog::default(),
            cache: Cache::new(cache_size, hasher.clone()),
            keeps_passwords: is_pooled,
            keys: KeyTable::new(hasher),
            inquiries,
            stall_threshold: AtomicU64::new(DEFAULT_STALL_THRESHOLD.as_micros() as Micros),
            rates: Rates::default(),
            acl_changes: AtomicU64::new(0),
            paused_until: AtomicU64::new(0),
            held_for_strangers: Budget::default(),
        }
    }
}

/// The world, for the length of one call into a session.
pub struct Context<'a> {
    pub shared: &'a Shared,
    pub policy: &'a Policy,
    pub tally: &'a mut Tally,
    pub now: Micros,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Pairing {
    Paired,
    /// New requests get no entry, and the session turns opaque when the FIFO runs empty.
    Ending,
    Opaque,
    /// Opaque with an answer to our own question still due, which the client must never see.
    Broken,
}

/// What becomes of the client's bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Intake {
    Framed,
    /// After malformed input: relayed unread.
    Raw,
    /// After malformed input with a guard on: dropped, since they could not be judged.
    Ended,
}

pub struct Session {
    node: Arc<Node>,
    pairing: Pairing,
    intake: Intake,
    framer: RequestFramer,
    /// The request that is being read, or is waiting at the barrier.
    call: call::Call,
    guard: guard::Guard,
    barrier: barrier::Barrier,
    unlink: unlink::Permission,
    sizing: sizing::Sizing,
    caching: Option<Box<caching::Caching>>,
    /// Set once a write has gone over a shared connection.
    durability: Option<Box<durability::Durability>>,
    fifo: fifo::Fifo,
    mirror: mirror::Mirror,
    replies: replies::Replies,
    addresses: addresses::Addresses,
    /// When the upstream was last heard on this connection, or listened to again.
    heard: Micros,
    to_upstream: lane::Lane,
    to_client: lane::Lane,
}

impl Session {
    pub fn new(client: IpAddr, node: Arc<Node>) -> Self {
        Self {
            node,
            addresses: addresses::Addresses::default(),
            pairing: Pairing::Paired,
            intake: Intake::Framed,
            framer: RequestFramer::default(),
            call: call::Call::default(),
            guard: guard::Guard::default(),
            barrier: barrier::Barrier::default(),
            unlink: unlink::Permission::default(),
            sizing: sizing::Sizing::default(),
            caching: None,
            durability: None,
            fifo: fifo::Fifo::default(),
            mirror: mirror::Mirror::new(Caller::new(client)),
            replies: replies::Replies::default(),
            heard: 0,
            to_upstream: lane::Lane::default(),
            to_client: lane::Lane::default(),
        }
    }

    #[inline(always)]
    pub fn node(&self) -> &Arc<Node> {
        &self.node
    }

    /// The memory that its buffers take.
    #[inline]
    pub fn buffered_bytes(&self) -> usize {
        let lanes =
            [&self.to_upstream, &self.to_client].map(|lane| lane.ready.len() + lane.held.len());
        lanes[0]
            + lanes[1]
            + self.barrier.backlog_len()
            + self.fifo.bytes()
            + self.replies.queued_bytes()
    }

    /// Takes bytes from the client. Returns bytes to send upstream at once; whatever of them
    /// cannot be sent belongs in [`Self::upstream_outbox`], which is empty if any are returned.
    pub fn client_sent<'a>(&mut self, input: &'a [u8], cx: &mut Context) -> &'a [u8] {
        cx.tally.traffic.connections.bytes_in += input.len() as u64;
        self.mirror.enrol(cx.tally);
        if self.node.is_followed {
            let load = cx.tally.traffic.node(self.node.id);
            (load.bytes, load.last_sent) = (load.bytes + input.len() as u64, cx.now);
        }
        let mut output = self.admit(input, cx);
        if self.barrier.is_up() {
            // Whatever the barrier lets go below must come after this.
            self.to_upstream.ready.extend_from_slice(std::mem::take(&mut output));
        }
        self.answer_locally(cx);
        self.fifo.reclaim();
        output
    }

    /// Takes bytes from the upstream. The counterpart of [`Self::client_sent`].
    pub fn upstream_sent<'a>(&mut self, input: &'a [u8], cx: &mut Context) -> &'a [u8] {
        cx.tally.traffic.connections.bytes_out += input.len() as u64;
        self.mirror.enrol(cx.tally);
        let mut output = self.read_replies(input, cx);
        if self.node.is_followed {
            let load = cx.tally.traffic.node(self.node.id);
            load.requests += self.replies.take_count();
            load.bytes += input.len() as u64;
        }
        self.end_answered_leases(cx);
        if self.barrier.is_up() {
            // Whatever is answered locally below must come after this.
            self.to_client.ready.extend_from_slice(std::mem::take(&mut output));
            self.retry_barrier(cx);
            self.answer_locally(cx);
        }
        output
    }

    /// When [`Self::time_passed`] is due, if a request waits with a deadline.
    #[inline]
    pub fn wake_at(&self) -> Option<Micros> {
        let answers = self.barrier.inquest.as_ref().map(|inquest| inquest.wake_at());
        answers.into_iter().chain(self.barrier.closes_at.filter(|_| self.barrier.is_up())).min()
    }

    /// Lets a waiting request go on. What comes of it is left in the outboxes.
    pub fn time_passed(&mut self, cx: &mut Context) {
        self.mirror.enrol(cx.tally);
        self.forget_awaited_fill();
        match self.barrier.closes_at {
            Some(moment) if moment <= cx.now => self.abandon_barrier(cx),
            _ => self.retry_barrier(cx),
        }
        self.answer_locally(cx);
    }

    /// The client will send no more, and the close can follow once nothing [`Self::is_waiting`].
    ///
    /// What waits gets a moment more to be judged, but not behind a blocked pop, which would take
    /// a job that nobody will read.
    pub fn client_closed(&mut self, cx: &mut Context) {
        let grace =
            if self.is_waiting() && !self.fifo.may_be_blocked() { inquest::PATIENCE } else { 0 };
        self.barrier.closes_at = Some(cx.now + grace);
        if grace == 0 {
            self.time_passed(cx);
        }
    }

    #[inline]
    pub fn is_waiting(&self) -> bool {
        self.barrier.is_up()
    }

    /// Counts the requests that never got their replies.
    pub fn close(&mut self, cx: &mut Context) {
        self.mirror.enrol(cx.tally);
        cx.tally.clues.opaque_change -=
            i64::from(matches!(self.pairing, Pairing::Opaque | Pairing::Broken));
        self.abandon_entries(cx);
        self.caching
            .take()
            .into_iter()
            .for_each(|mut caching| caching.leases.end_before(Micros::MAX, cx));
    }

    /// Bytes waiting to go upstream. The caller removes what it has sent.
    #[inline]
    pub fn upstream_outbox(&mut self) -> &mut BytesMut {
        &mut self.to_upstream.ready
    }

    /// Bytes waiting to go to the client. The caller removes what it has sent.
    #[inline]
    pub fn client_outbox(&mut self) -> &mut BytesMut {
        &mut self.to_client.ready
    }

    /// Whether the upstream should be told that no more requests will come.
    #[inline]
    pub fn has_ended(&self) -> bool {
        self.pairing == Pairing::Broken || (self.intake == Intake::Ended && self.fifo.is_empty())
    }

    #[inline]
    pub fn requests_in_flight(&self) -> usize {
        self.fifo.len()
    }

    /// Whether every request is known to have been answered.
    pub fn owes_nothing(&self) -> bool {
        self.pairing == Pairing::Paired
            && self.fifo.is_empty()
            && self.framer.is_between_requests()
            && !self.barrier.is_up()
    }

    /// Whether closing now would cut off no request, reply or transaction.
    pub fn is_at_rest(&self) -> bool {
        let is_reading = self.intake == Intake::Framed && !self.framer.is_between_requests();
        let is_busy = self.barrier.is_up() || !self.fifo.is_empty() || self.mirror.in_transaction();
        !is_reading && !is_busy
    }

    /// Whether the server may send it something at any time, which is lost while it reconnects.
    pub fn is_listening(&self) -> bool {
        self.mirror.subscriptions.any()
            || self.mirror.may_get_pushes
            || self.pairing != Pairing::Paired
    }

    /// Whether an error of our own would come at a point where the client can read it.
    pub fn may_be_told(&self) -> bool {
        self.pairing == Pairing::Paired
            && self.fifo.is_empty()
            && self.to_client.ready.is_empty()
            && !self.is_amid_value()
    }

    /// Whether the upstream has said anything yet.
    pub fn was_answered(&self) -> bool {
        self.heard > 0
    }

    /// Sends the local replies that are due. A request may have been waiting for just those.
    #[inline]
    fn answer_locally(&mut self, cx: &mut Context) {
        while self.has_local_reply_due() {
            self.send_local_replies();
            self.retry_barrier(cx);
        }
    }

    /// Stops pairing once the requests so far have been answered.
    fn end_pairing(&mut self, cx: &mut Context) {
        if self.pairing == Pairing::Paired {
            self.pairing = Pairing::Ending;
            if self.fifo.is_empty() {
                self.go_opaque(cx);
            }
        }
    }

    fn go_opaque(&mut self, cx: &mut Context) {
        cx.tally.clues.opaque_change +=
            i64::from(matches!(self.pairing, Pairing::Paired | Pairing::Ending));
        cx.tally.traffic.connections.went_opaque += u64::from(self.intake == Intake::Framed);
        self.pairing = if self.fifo.has_own_entries() { Pairing::Broken } else { Pairing::Opaque };
        self.abandon_entries(cx);
    }
}
