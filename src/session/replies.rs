//! The upstream's direction: pairs each reply with its request, and reports both to detection.

use super::{
    Context, Pairing, Session,
    fifo::{Entry, Fifo, Origin, Question},
    lane::Gate,
    requests::note_acl_change,
    subscriptions::Frame,
};
use crate::{
    command::{CommandId, Control, Effect},
    detect::Parts,
    resp::{Kind, Look, Reply, ReplyFramer, ReplyStep},
};

#[derive(Default)]
pub struct Replies {
    pub framer: ReplyFramer,
    /// How many requests have been answered since this was last taken.
    count: u64,
    /// What is wanted of the value being read, and whether it is kept from the client until whole.
    look: Look,
    is_held: bool,
    /// A fill wants its bytes.
    is_copied: bool,
    /// The commands of the open transaction, which EXEC's reply answers one by one.
    queued: Fifo,
    exec: Option<Open>,
    /// A reply with a part for each key, perhaps inside EXEC's.
    split: Option<(Open, Parts)>,
}

impl Replies {
    /// The start of the value just read, if that was wanted.
    pub fn text(&self) -> &[u8] {
        self.framer.text()
    }

    pub fn is_between_values(&self) -> bool {
        self.framer.is_between_values()
    }

    pub fn take_count(&mut self) -> u64 {
        std::mem::take(&mut self.count)
    }

    #[inline]
    pub fn queued_bytes(&self) -> usize {
        self.queued.bytes()
    }

    pub fn queued(&self) -> impl Iterator<Item = &Entry> {
        self.queued.iter().map(|(entry, _)| entry)
    }
}

/// An aggregate whose children are being read.
struct Open {
    whole: Reply,
    children_left: u64,
}

impl Open {
    fn new(whole: Reply) -> Self {
        Self { whole, children_left: whole.children }
    }

    /// Returns the aggregate if `child` was its last.
    fn add(&mut self, child: &Reply) -> Option<Reply> {
        self.whole.wire += child.wire;
        self.children_left -= 1;
        (self.children_left == 0).then_some(self.whole)
    }
}

fn is_subscription(entry: &Entry) -> bool {
    matches!(entry.spec.control, Some(Control::Subscribe(_) | Control::Unsubscribe(_)))
}

impl Session {
    /// Returns what can go to the client without a copy.
    pub(super) fn read_replies<'a>(&mut self, input: &'a [u8], cx: &mut Context) -> &'a [u8] {
        cx.tally.warm(self.fifo.next_hashes());
        let mut gate = Gate::new(input);
        while !gate.unread().is_empty() && matches!(self.pairing, Pairing::Paired | Pairing::Ending)
        {
            if self.replies.framer.is_between_values() {
                let before = gate.at;
                gate.skip_to(self.read_plain_replies(gate.unread(), cx));
                if gate.at > before {
                    self.after_reply(&mut gate, cx);
                    continue;
                }
                self.choose_look(input[gate.at]);
                if self.node.is_followed {
                    self.expect_addresses(input[gate.at]);
                }
            }
            let start = gate.at;
            let step = self.replies.framer.next(input, &mut gate.at, self.replies.look);
            if self.replies.is_copied {
                self.copy_for_fill(&input[start..gate.at], cx);
                if let ReplyStep::Value(reply) = &step {
                    self.end_copy(reply, cx);
                }
            }
            match step {
                ReplyStep::Value(reply) => {
                    if reply.kind == Kind::Error || self.addresses.expected.is_some() {
                        self.mark_addresses(&reply, &mut gate, cx);
                    }
                    self.take_value(&reply, &mut gate, cx);
                    self.after_reply(&mut gate, cx);
                }
                ReplyStep::Opened(reply) => self.open(reply),
                ReplyStep::More if self.replies.is_held && self.is_answer_due() => {
                    gate.discard(&mut self.to_client)
                }
                ReplyStep::More if self.replies.is_held || self.addresses.expected.is_some() => {
                    gate.hold(&mut self.to_client)
                }
                ReplyStep::More => {}
                ReplyStep::Malformed => {
                    gate.pass(&mut self.to_client);
                    self.addresses.is_unframed = true;
                    self.go_opaque(cx);
                }
            }
        }
        if self.pairing == Pairing::Opaque && self.node.is_followed {
            self.find_unpaired_redirects(input, &mut gate, cx);
        }
        self.fifo.reclaim();
        self.replies.framer.shrink();
        if self.pairing != Pairing::Broken {
            gate.skip_to(&[]);
        }
        gate.finish(&mut self.to_client)
    }

    /// How many of the upstream's next bytes could go to the client unseen.
    #[inline]
    pub fn skippable(&self) -> u64 {
        let is_read = matches!(self.pairing, Pairing::Paired | Pairing::Ending);
        let is_wanted =
            self.replies.is_held || self.replies.is_copied || self.addresses.expected.is_some();
        if is_read && !is_wanted { self.replies.framer.skippable() } else { 0 }
    }

    /// In place of [`Self::upstream_sent`], for bytes that did.
    pub fn upstream_passed(&mut self, len: usize, cx: &mut Context) {
        cx.tally.traffic.connections.bytes_out += len as u64;
        if self.node.is_followed {
            cx.tally.traffic.node(self.node.id).bytes += len as u64;
        }
        self.replies.framer.skip(len as u64);
    }

    pub(super) fn has_local_reply_due(&self) -> bool {
        self.fifo.front().is_some_and(|entry| entry.origin == Origin::Local)
            && self.replies.framer.is_between_values()
    }

    /// Sends the replies of our own whose turn has come, unless a push is half-way through.
    #[inline]
    pub(super) fn send_local_replies(&mut self) {
        while self.has_local_reply_due()
            && let Some(entry) = self.fifo.front()
        {
            self.to_client.ready.extend_from_slice(self.fifo.args_of(entry).0);
            self.fifo.pop();
            self.fifo.reclaim();
        }
    }

    /// Counts every request that still waits, since no reply will be paired with it.
    pub(super) fn abandon_entries(&mut self, cx: &mut Context) {
        if let Some((open, parts)) = self.replies.split.take() {
            self.end_split(&open.whole, parts, cx);
        }
        self.replies.exec = None;
        self.caching.iter_mut().for_each(|caching| caching.fills.clear());
        self.drop_transaction(cx);
        self.fifo.drain(|entry, args| {
            if entry.origin == Origin::Forwarded {
                self.mirror.at_reply(cx).unanswered(&entry.request(args));
                if let Some(control) = entry.spec.control {
                    self.mirror.ran(control, args, true, cx.tally);
                }
            }
        });
    }

    /// The shortcut for a run of scalars that answer plain requests. Returns what follows.
    #[inline(never)]
    fn read_plain_replies<'a>(&mut self, mut input: &'a [u8], cx: &mut Context) -> &'a [u8] {
        if self.replies.split.is_some() || self.mirror.in_multi {
            return input;
        }
        let mut observer = self.mirror.at_reply(cx);
        let answered = self.fifo.pop_plain_while(
            #[inline(always)]
            |entry, args| {
                let Some((reply, rest)) = ReplyFramer::scalar(input) else { return false };
                let latency = observer.now.saturating_sub(entry.sent);
                observer.answered_plainly(&entry.request(args), entry.hash, &reply, latency);
                input = rest;
                true
            },
        );
        self.mirror.logged_in |= answered > 0;
        self.replies.count += answered as u64;
        input
    }

    fn is_answer_due(&self) -> bool {
        self.fifo.front().is_some_and(|entry| matches!(entry.origin, Origin::Internal(_)))
    }

    /// The FIFO whose front the next value answers.
    pub(super) fn answering(&mut self) -> &mut Fifo {
        if self.replies.exec.is_some() { &mut self.replies.queued } else { &mut self.fifo }
    }

    fn choose_look(&mut self, first_byte: u8) {
        let is_split = self.replies.split.is_some();
        let is_subscribed = self.mirror.subscriptions.any();
        // In RESP2 a message is a plain array, and nothing that has parts is allowed.
        let may_open = !is_split && (!is_subscribed || self.mirror.resp3);
        let doubts_durability = self.durability.is_some();
        self.replies.is_copied = self
            .answering()
            .front()
            .is_some_and(|entry| entry.fills || entry.origin == Origin::Internal(Question::Ttl));
        let (look, is_held) = match self.answering().front() {
            Some(entry) if entry.origin == Origin::Forwarded => {
                let has_parts = matches!(entry.spec.effect, Effect::ReadEach | Effect::ReadStreams);
                let inside = may_open && (has_parts || entry.spec.control == Some(Control::Exec));
                let has_name = matches!(
                    entry.spec.effect,
                    Effect::PopNamed | Effect::ReadStreams | Effect::Type
                );
                let has_counts = entry.spec.effect == Effect::Wait && b":*".contains(&first_byte);
                let look = Look { inside, text: has_name || is_subscription(entry) };
                (look, doubts_durability && has_counts)
            }
            Some(entry) if entry.origin == Origin::StandIn => (Look::TEXT, first_byte == b'-'),
            Some(entry) if matches!(entry.origin, Origin::Internal(_)) => {
                (Look::TEXT, !b">|".contains(&first_byte))
            }
            _ => (Look::default(), false),
        };
        self.replies.look = Look { text: look.text || is_subscribed, ..look };
        self.replies.is_held = is_held;
    }

    fn open(&mut self, reply: Reply) {
        if self.answering().front().is_some_and(|entry| entry.spec.control == Some(Control::Exec)) {
            self.replies.exec = Some(Open::new(reply));
        } else {
            self.replies.split = Some((Open::new(reply), Parts::default()));
        }
    }

    fn take_value(&mut self, reply: &Reply, gate: &mut Gate, cx: &mut Context) {
        let is_nested = self.replies.split.is_some() || self.replies.exec.is_some();
        if (!is_nested && self.take_subscription_frame(reply, cx)) || reply.is_out_of_band() {
            return;
        }
        let mut reply = *reply;
        // A transaction's commands were counted as they were queued, so it counts at its last.
        let opens = [self.replies.split.as_ref().map(|(open, _)| open), self.replies.exec.as_ref()];
        self.replies.count +=
            u64::from(opens.into_iter().flatten().all(|open| open.children_left == 1));
        if let Some((open, parts)) = &mut self.replies.split {
            let fifo = if self.replies.exec.is_some() { &self.replies.queued } else { &self.fifo };
            if let Some(entry) = fifo.front() {
                let request = entry.request(fifo.args_of(entry));
                self.mirror.at_reply(cx).part(&request, parts, &reply, self.replies.framer.text());
            }
            let Some(whole) = open.add(&reply) else { return };
            let parts = *parts;
            self.replies.split = None;
            self.end_split(&whole, parts, cx);
            reply = whole;
        } else {
            self.answer(&reply, gate, cx);
        }
        if let Some(whole) = self.replies.exec.as_mut().and_then(|exec| exec.add(&reply)) {
            self.replies.exec = None;
            self.answer(&whole, gate, cx);
        }
    }

    /// Returns whether `reply` was a message or a confirmation.
    fn take_subscription_frame(&mut self, reply: &Reply, cx: &mut Context) -> bool {
        let front = self.fifo.front().filter(|entry| is_subscription(entry)).copied();
        let may_be_frame = match reply.kind {
            Kind::Push => true,
            Kind::Array => {
                !self.mirror.resp3 && (front.is_some() || self.mirror.subscriptions.any())
            }
            _ => false,
        };
        let Some(frame) = Frame::named(self.replies.framer.text()).filter(|_| may_be_frame) else {
            return false;
        };
        if let Frame::Confirmation(control) = frame {
            self.mirror.subscriptions.update(control, reply.integer.unsigned_abs());
            // A cluster also unsubscribes a client unasked, when a slot moves.
            if let Some(entry) = front.filter(|entry| entry.spec.control == Some(control))
                && self.mirror.subscriptions.confirm(control, entry.values)
            {
                self.settle(reply, cx);
            }
        }
        true
    }

    /// Pairs a whole reply with the request at the front.
    fn answer(&mut self, reply: &Reply, gate: &mut Gate, cx: &mut Context) {
        let is_in_exec = self.replies.exec.is_some();
        let Some(&entry) = self.answering().front() else { return self.go_opaque(cx) };
        let error = Some(self.replies.framer.text()).filter(|_| reply.kind == Kind::Error);
        let is_queued = self.mirror.in_multi
            && !is_in_exec
            && reply.kind == Kind::Status
            && reply.bytes() == b"QUEUED".len() as u64;
        match entry.origin {
            Origin::Forwarded | Origin::Unmeasured if is_queued => return self.queue(entry, cx),
            Origin::Forwarded => {
                if entry.awaits_reply && !is_in_exec {
                    self.judge_reply(&entry, reply, cx);
                }
                if self.replies.is_held {
                    self.lower_counts(entry.spec, gate);
                }
                return self.settle(reply, cx);
            }
            Origin::Unmeasured => {}
            // Before a login, Valkey's NOAUTH comes first. The client should see that.
            Origin::StandIn
                if error.is_some_and(|text| text.starts_with(b"ERR unknown command")) =>
            {
                gate.discard(&mut self.to_client);
                self.to_client.ready.extend_from_slice(self.fifo.args_of(&entry).0);
            }
            Origin::StandIn => gate.pass(&mut self.to_client),
            Origin::Internal(question) => {
                self.take_answer(question, &entry, reply, cx);
                gate.discard(&mut self.to_client);
            }
            Origin::Local => return self.go_opaque(cx),
        }
        self.answering().pop();
    }

    /// Reports the request at the front with its reply, and follows what it did to the connection.
    fn settle(&mut self, reply: &Reply, cx: &mut Context) {
        let latency = self.latency(cx);
        let fifo =
            if self.replies.exec.is_some() { &mut self.replies.queued } else { &mut self.fifo };
        let Some(&entry) = fifo.front() else { return };
        let args = fifo.args_of(&entry);
        let succeeded = reply.kind != Kind::Error;
        self.mirror.at_reply(cx).answered(
            &entry.request(args),
            reply,
            self.replies.framer.text(),
            latency,
        );
        let Some(control) = entry.spec.control else {
            self.mirror.logged_in |= succeeded;
            if succeeded && entry.spec.id == CommandId::OTHER {
                self.mirror.standing.ran_unknown();
            }
            return fifo.pop();
        };
        note_acl_change(control, args, cx);
        if control == Control::Client && succeeded {
            cx.shared.note_pause(args, cx.now);
        }
        self.mirror.ran(control, args, succeeded, cx.tally);
        fifo.pop();
        if !self.mirror.in_multi {
            self.drop_transaction(cx);
        }
        if self.fifo.is_settled() && self.pairing == Pairing::Paired {
            self.mirror.asked_multi = self.mirror.in_multi;
            if !self.mirror.in_multi {
                self.mirror.asked_db = self.mirror.db;
            }
        }
    }

    fn end_split(&mut self, whole: &Reply, parts: Parts, cx: &mut Context) {
        let latency = self.latency(cx);
        let fifo =
            if self.replies.exec.is_some() { &mut self.replies.queued } else { &mut self.fifo };
        if let Some(entry) = fifo.front() {
            self.mirror.at_reply(cx).parts_ended(
                &entry.request(fifo.args_of(entry)),
                parts,
                whole,
                latency,
            );
            self.mirror.logged_in = true;
            fifo.pop();
        }
    }

    /// How long the front request has waited. A queued command's wait is its EXEC's.
    fn latency(&self, cx: &Context) -> u64 {
        self.fifo.front().map_or(0, |entry| cx.now.saturating_sub(entry.sent))
    }

    /// Moves the front request to the transaction.
    fn queue(&mut self, entry: Entry, cx: &mut Context) {
        let queued = &mut self.replies.queued;
        // These can make EXEC's reply longer or shorter than it says it is.
        let is_unruly = is_subscription(&entry)
            || matches!(entry.spec.control, Some(Control::Auth | Control::Hello));
        if is_unruly || queued.is_full() {
            return self.go_opaque(cx);
        }
        let args = self.fifo.args_of(&entry);
        if entry.origin == Origin::Unmeasured {
            queued.push_unmeasured();
        } else if queued.has_room_for_detail() || entry.spec.control.is_some() {
            queued.push_with(entry, args.0);
        } else {
            self.mirror.at_reply(cx).unanswered(&entry.request(args));
            queued.push_unmeasured();
        }
        self.fifo.pop();
    }

    /// Counts the commands of a transaction that did not run.
    fn drop_transaction(&mut self, cx: &mut Context) {
        // Taken, so that an idle client keeps no room for a transaction.
        std::mem::take(&mut self.replies.queued).drain(|entry, args| {
            if entry.origin == Origin::Forwarded {
                self.mirror.at_reply(cx).sent(&entry.request(args));
            }
        });
    }

    #[inline(always)]
    fn after_reply(&mut self, gate: &mut Gate, cx: &mut Context) {
        if self.has_local_reply_due() {
            gate.begin_message();
            gate.discard(&mut self.to_client);
            self.send_local_replies();
        }
        if self.pairing == Pairing::Ending && self.fifo.is_empty() {
            self.go_opaque(cx);
        }
    }
}
