//! Write limits: weighs a request as it arrives, holds it while it might be refused, and refuses.
//!
//! Sent bytes cannot be recalled, so no byte of a request leaves while a later argument could still
//! put it over a limit. Once it is over, the rest is dropped as it comes.

use super::{
    Context, Intake, Pairing, Session,
    call::Call,
    fifo::{Entry, Fifo, Origin},
    lane::Gate,
};
use crate::{
    command::{Catalog, Values},
    config::Size,
    policy::Policy,
    resp::{encode_command, encode_error},
};
use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

/// The most that is held of one request, and of all those whose clients may not be logged in.
pub const MAX_HELD: usize = 64 << 20;

/// The default of `proto-max-bulk-len`.
const SERVER_MAX_BULK: u64 = 512 << 20;

/// Holding this much is no more than the server buffers for any stranger.
const HELD_FOR_ANYONE: usize = 256 << 10;

/// The most that is held of a DEL. A longer one goes as it is.
const MAX_HELD_DELETE: usize = 8 << 20;

/// Past this backlog a client gets no more replies of our own, so that the server's limits apply.
const MAX_LOCAL_BACKLOG: usize = 64 << 10;

/// What the rules make of the request being read.
#[derive(Default)]
pub struct Guard(Option<Box<Findings>>);

#[derive(Default)]
struct Findings {
    hits: Vec<Hit>,
    /// Bytes have gone upstream, so the request can no longer be changed.
    released: bool,
    lease: Option<Lease>,
}

struct Hit {
    rule: usize,
    enforced: bool,
    key: Option<Box<[u8]>>,
    /// Which of the request's keys was weighed.
    key_count: u32,
    excess: Excess,
}

enum Excess {
    Write {
        bytes: u64,
        limit: u64,
    },
    /// The request had to be held to be judged, and could not be.
    Held {
        bytes: u64,
        as_stranger: bool,
    },
}

/// A share of the memory that strangers may tie up, returned on drop.
struct Lease {
    total: Arc<AtomicUsize>,
    bytes: usize,
}

impl Lease {
    fn grow_to(&mut self, bytes: usize) -> bool {
        let more = bytes.saturating_sub(self.bytes);
        self.bytes += more;
        self.total.fetch_add(more, Relaxed) + more <= MAX_HELD
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.total.fetch_sub(self.bytes, Relaxed);
    }
}

impl Guard {
    #[inline(always)]
    pub fn is_clear(&self) -> bool {
        self.0.is_none()
    }

    pub fn refuses(&self) -> bool {
        self.refusal().is_some()
    }

    pub fn is_released(&self) -> bool {
        self.0.as_ref().is_some_and(|findings| findings.released)
    }

    /// Judges what the last key has been brought so far.
    #[inline(always)]
    pub fn weigh(&mut self, call: &Call, fifo: &Fifo, policy: &Policy) {
        if call.weight > policy.lowest_limit() {
            self.weigh_heavy(call, fifo, policy);
        }
    }

    fn weigh_heavy(&mut self, call: &Call, fifo: &Fifo, policy: &Policy) {
        for limit in policy.limits(call.targets(fifo)).filter(|limit| call.weight > limit.bytes) {
            let findings = self.findings();
            let excess = Excess::Write { bytes: call.weight, limit: limit.bytes };
            match findings.hits.iter_mut().find(|hit| hit.rule == limit.rule) {
                Some(hit) if hit.key_count == call.keys => hit.excess = excess,
                Some(_) => {}
                None => findings.hits.push(Hit {
                    rule: limit.rule,
                    enforced: limit.enforced && !findings.released,
                    key: limit.key.map(Box::from),
                    key_count: call.keys,
                    excess,
                }),
            }
        }
    }

    fn findings(&mut self) -> &mut Findings {
        self.0.get_or_insert_default()
    }

    fn hits(&self) -> impl Iterator<Item = &Hit> {
        self.0.iter().flat_map(|findings| &findings.hits)
    }

    /// Of several enforced rules, the first in the policy is the one that refuses.
    fn refusal(&self) -> Option<&Hit> {
        self.hits().filter(|hit| hit.enforced).min_by_key(|hit| hit.rule)
    }
}

impl Session {
    /// Decides what becomes of the start of a request when the input ends within it.
    pub(super) fn steer_unfinished(&mut self, gate: &mut Gate, cx: &mut Context) {
        let policy = &cx.shared.policy;
        if !policy.refuses() && !policy.unlinks() || self.guard.is_released() {
            return;
        }
        self.guard.weigh(&self.call, &self.fifo, policy);
        let declared = self.call.wire.saturating_add(self.framer.bytes_owed());
        let must_hold = if self.guard.refuses() {
            false
        } else if let Some(rule) = self.rule_that_may_refuse(policy) {
            self.make_room(rule, declared, cx);
            true
        } else {
            let may_be_rewritten =
                self.is_delete() && policy.unlinks() && declared <= MAX_HELD_DELETE as u64;
            self.call.named.is_none()
                || (may_be_rewritten && self.may_hold(self.call.wire as usize, cx))
        };
        if self.guard.refuses() {
            self.guard.findings().lease = None;
            gate.discard(&mut self.to_upstream);
            self.reject_impossible_length(cx);
        } else if must_hold {
            gate.hold(&mut self.to_upstream);
        } else {
            let findings = self.guard.findings();
            (findings.released, findings.lease) = (true, None);
            gate.pass(&mut self.to_upstream);
        }
    }

    /// Answers the request that just ended with its refusal.
    pub(super) fn refuse(&mut self, gate: &mut Gate, cx: &mut Context) {
        let Some(refusal) = self.guard.refusal() else { return };
        let message = self.word_refusal(refusal, &cx.shared.policy);
        gate.discard(&mut self.to_upstream);
        self.count_hits(cx);
        let request = self.call.entry(Origin::Forwarded, cx.now).request(self.fifo.open_args());
        self.mirror.at_request(cx).sent(&request);
        cx.tally.traffic.command(request.spec.id).errors += 1;

        if self.fifo.is_full() {
            self.end_pairing(cx);
        }
        let is_local = self.may_speak()
            && self.mirror.logged_in
            && self.to_client.ready.len() < MAX_LOCAL_BACKLOG;
        if !is_local {
            // The server rejects this in its turn, aborts any transaction, and obeys CLIENT REPLY.
            self.to_upstream.ready.extend_from_slice(&encode_command(&[&message]));
        }
        if self.pairing == Pairing::Paired {
            let origin = if is_local { Origin::Local } else { Origin::StandIn };
            self.fifo
                .push_with(Entry::new(origin, Catalog::other(), cx.now), &encode_error(&message));
        } else {
            self.fifo.drop_open_records();
        }
    }

    pub(super) fn count_hits(&mut self, cx: &mut Context) {
        for hit in self.guard.hits() {
            let (Excess::Write { bytes, .. } | Excess::Held { bytes, .. }) = hit.excess;
            let mut observer = self.mirror.at_request(cx);
            observer.rule_hit(
                hit.rule,
                hit.enforced,
                self.call.spec(),
                hit.key.as_deref(),
                Some(bytes),
            );
        }
    }

    /// The server rejects such a length at once, without waiting for a body that may never come.
    /// It gets only the length, so that it words the error and closes as it would have.
    fn reject_impossible_length(&mut self, cx: &mut Context) {
        let len = self.framer.bytes_owed().saturating_sub(2);
        if len > SERVER_MAX_BULK {
            self.to_upstream.ready.extend_from_slice(format!("*1\r\n${len}\r\n").as_bytes());
            self.count_hits(cx);
            self.intake = Intake::Ended;
            self.end_pairing(cx);
        }
    }

    fn rule_that_may_refuse(&self, policy: &Policy) -> Option<usize> {
        let layout = &self.call.layout;
        if self.call.spec().values == Values::None || !layout.expects_values() {
            return None;
        }
        let current = policy.limits(self.call.targets(&self.fifo)).find(|limit| limit.enforced);
        let later = || policy.first_refusing_rule().filter(|_| layout.expects_keys());
        current.map(|limit| limit.rule).or_else(later)
    }

    /// Whether this much may be held until the current request goes. Strangers share one allowance.
    pub(super) fn may_hold(&mut self, bytes: usize, cx: &Context) -> bool {
        let new_lease = || Lease { total: cx.shared.held_for_strangers.clone(), bytes: 0 };
        self.mirror.logged_in
            || bytes <= HELD_FOR_ANYONE
            || self.guard.findings().lease.get_or_insert_with(new_lease).grow_to(bytes)
    }

    /// Refuses the request if it is too long to hold.
    fn make_room(&mut self, rule: usize, declared: u64, cx: &Context) {
        let is_too_long = declared > MAX_HELD as u64;
        if is_too_long || !self.may_hold(self.call.wire as usize, cx) {
            let hits = &mut self.guard.findings().hits;
            hits.retain(|hit| hit.rule != rule);
            hits.push(Hit {
                rule,
                enforced: true,
                key: self.call.targets(&self.fifo).next().map(Box::from),
                key_count: u32::MAX,
                excess: Excess::Held { bytes: declared, as_stranger: !is_too_long },
            });
        }
    }

    /// An opaque client sees only the first 128 bytes, so the facts come first.
    fn word_refusal(&self, refusal: &Hit, policy: &Policy) -> String {
        let rule = &policy.rules()[refusal.rule].name;
        let command = self.call.spec().name;
        let cap = Size(MAX_HELD as u64);
        let reason = match refusal.excess {
            Excess::Write { bytes, limit } => format!(
                "{bytes} bytes is over the limit of {limit} ({}) for one key. Compress or split the value",
                Size(limit)
            ),
            Excess::Held { bytes, as_stranger: false } => {
                format!(
                    "{bytes} bytes is over the {cap} that can be held for checking. Send smaller batches"
                )
            }
            Excess::Held { as_stranger: true, .. } => {
                format!(
                    "over {cap} is being held for clients that have not logged in. Send AUTH or PING first"
                )
            }
        };
        format!(
            "GUARD rule {rule} refused {command}: {reason}; nothing was written, so any old value stays"
        )
    }
}
