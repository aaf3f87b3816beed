//! Sends DEL as UNLINK, but only where this connection is known to be allowed both.
//!
//! ACLs and `rename-command` treat the two apart, even key by key. So the session first tries both
//! on a *prefix* plus random blanks, a key that does not exist. No ACL pattern can hold a blank, so
//! only a closing wildcard admits that key, and the answer holds for every key with the prefix.
//! The first prefix is the real key. Later ones are what the keys deleted so far have in common,
//! which soon is all that the user may touch, without the denials that a guess would leave in the
//! ACL log.

use super::{
    Context, Pairing, Session, fifo::Question, lane::Gate, lookahead::find_in_transaction,
};
use crate::{
    command::Spec,
    detect::{Micros, SECOND},
    policy::{Kind, RuleSet},
    resp::encode_command,
};
use std::sync::atomic::Ordering::Relaxed;

/// How long a yes is trusted, and so how long a change of rights made around the proxy can go unseen.
const TRUSTED_FOR: Micros = 2 * SECOND;
/// How long a no is remembered. It only costs a rewrite, while asking again fills the ACL log.
const DENIED_FOR: Micros = 60 * SECOND;

const RANDOM_BLANKS: usize = 80;
const MAX_PREFIXES: usize = 8;
const MAX_PREFIX_BYTES: usize = 128;

/// What is known of one login's rights.
#[derive(Default)]
pub struct Permission(Option<Box<Knowledge>>);

#[derive(Default)]
struct Knowledge {
    /// Prefixes under which both commands worked, and until when that is trusted.
    allowed: Vec<(Vec<u8>, Micros)>,
    denied: Vec<Vec<u8>>,
    /// When `denied` is forgotten.
    denied_until: Micros,
    /// The prefix being tried, and whether DEL has passed.
    asking: Option<(Vec<u8>, bool)>,
    acl_changes: u64,
}

enum Verdict {
    Allowed,
    Denied,
    Ask(Vec<u8>),
}

fn common_prefix<'a>(a: &'a [u8], b: &[u8]) -> &'a [u8] {
    &a[..a.iter().zip(b).take_while(|(a, b)| a == b).count()]
}

impl Permission {
    /// Takes the answer to a question. A cluster's redirect comes after its check of rights.
    pub fn answered(&mut self, question: Question, error: Option<&[u8]>, now: Micros) {
        let passed =
            error.is_none_or(|text| text.starts_with(b"MOVED ") || text.starts_with(b"ASK "));
        let Some(known) = &mut self.0 else { return };
        let Some((prefix, del_passed)) = known.asking.take() else { return };
        match (question, del_passed, passed) {
            (Question::MayDel, ..) => known.asking = Some((prefix, passed)),
            (_, true, true) => {
                known.allowed.retain(|(narrower, _)| !narrower.starts_with(&prefix));
                known.allowed.truncate(MAX_PREFIXES - 1);
                known.allowed.insert(0, (prefix, now + TRUSTED_FOR));
            }
            _ => {
                known.allowed.retain(|(wider, _)| !prefix.starts_with(wider));
                // With nothing else to go on, a refused UNLINK beside a working DEL is refused anywhere.
                let is_general = del_passed && known.allowed.is_empty();
                known
                    .denied
                    .extend(std::iter::repeat_n(prefix, if is_general { MAX_PREFIXES } else { 1 }));
                known.denied_until = now + DENIED_FOR;
            }
        }
    }

    fn verdict(&mut self, prefix: &[u8], cx: &Context) -> Verdict {
        let prefix = &prefix[..prefix.len().min(MAX_PREFIX_BYTES)];
        let known = self.0.get_or_insert_default();
        let acl_changes = cx.shared.acl_changes.load(Relaxed);
        if known.acl_changes != acl_changes {
            **known = Knowledge { acl_changes, ..Knowledge::default() };
        }
        if known.denied_until <= cx.now {
            known.denied.clear();
        }
        let mut covering = known.allowed.iter().filter(|(allowed, _)| prefix.starts_with(allowed));
        if covering.clone().any(|(_, until)| cx.now < *until) {
            return Verdict::Allowed;
        }
        if let Some((expired, _)) = covering.next() {
            return Verdict::Ask(expired.clone());
        }
        // What is denied under a prefix is denied under any shorter one.
        let is_open =
            |candidate: &&[u8]| !known.denied.iter().any(|denied| denied.starts_with(candidate));
        let widened = known.allowed.iter().map(|(allowed, _)| common_prefix(prefix, allowed));
        match widened.chain([prefix]).filter(is_open).min_by_key(|candidate| candidate.len()) {
            Some(candidate) if known.denied.len() < MAX_PREFIXES => Verdict::Ask(candidate.into()),
            _ => Verdict::Denied,
        }
    }
}

impl Session {
    /// Rewrites the DEL that just ended, if a rule says so and it is safe. Returns false to wait.
    pub(super) fn clear_delete(&mut self, gate: &mut Gate, cx: &mut Context) -> bool {
        let keys = self.fifo.open_args().keys();
        let is_wanted = wants_unlink(cx, &self.mirror.scope, self.call.spec(), keys.clone());
        let is_intact =
            !self.call.spilled && !self.guard.is_released && self.pairing == Pairing::Paired;
        let mut is_rewritten = false;
        // One ACL selector must admit all the keys of a command, so they go by one prefix.
        if let Some(prefix) =
            keys.reduce(|a, b| common_prefix(a, b)).filter(|_| is_wanted && is_intact)
        {
            let verdict = self.unlink.verdict(prefix, cx);
            if matches!(verdict, Verdict::Allowed) {
                gate.hold(&mut self.to_upstream);
                is_rewritten = self.rewrite_held_delete();
            } else if self.await_permission(verdict, gate, cx) {
                return false;
            }
        }
        self.count_rewrite(is_rewritten, cx);
        true
    }

    /// Adds ASYNC to a flush that names no mode. It is the same command, so it needs no more rights.
    pub(super) fn clear_flush(&mut self, gate: &mut Gate, cx: &mut Context) -> bool {
        let spec = self.call.spec();
        if self.call.count == 1 {
            let is_rewritten = !self.guard.is_released
                && wants_unlink(cx, &self.mirror.scope, spec, std::iter::empty());
            if is_rewritten {
                gate.discard(&mut self.to_upstream);
                self.to_upstream.ready.extend_from_slice(&encode_command(&[spec.name, "ASYNC"]));
            }
            self.count_rewrite(is_rewritten, cx);
        }
        true
    }

    fn count_rewrite(&self, is_rewritten: bool, cx: &mut Context) {
        let (spec, keys) = (self.call.spec(), self.fifo.open_args().keys());
        for (rule, key) in cx.policy.matches(&self.mirror.scope, spec, Kind::Rewrite, keys) {
            let enforced = is_rewritten && rule.is_enforced;
            self.mirror.at_request(cx).rule_hit(rule.id, enforced, spec, key, (None, None));
        }
    }

    /// Asks ahead of a MULTI for a DEL that has arrived with it. Returns false to wait.
    pub(super) fn clear_transaction(&mut self, gate: &mut Gate, cx: &mut Context) -> bool {
        let (catalog, scope) = (&cx.shared.catalog, &self.mirror.scope);
        let delete = catalog.find(b"DEL");
        if cx.policy.enforced(scope, delete, Kind::Rewrite).next().is_none()
            || self.pairing != Pairing::Paired
            || self.guard.is_released
        {
            return true;
        }
        let open_question = find_in_transaction(
            gate.unread(),
            catalog,
            |spec| spec.id == delete.id,
            |key| {
                wants_unlink(cx, scope, delete, [key].into_iter())
                    .then(|| self.unlink.verdict(key, cx))
                    .filter(|verdict| matches!(verdict, Verdict::Ask(_)))
            },
        );
        !open_question.is_some_and(|verdict| self.await_permission(verdict, gate, cx))
    }

    /// Asks what `verdict` leaves open, as soon as that is safe. Returns whether to wait.
    fn await_permission(&mut self, verdict: Verdict, gate: &mut Gate, cx: &Context) -> bool {
        let (Verdict::Ask(prefix), false) = (verdict, self.barrier.is_abandoned) else {
            return false;
        };
        if !self.may_speak() {
            return !self.fifo.is_settled();
        }
        if !self.barrier.take_question() {
            return false;
        }
        gate.hold(&mut self.to_upstream);
        let blanks = std::iter::repeat_with(|| if fastrand::bool() { b' ' } else { b'\t' });
        let key: Vec<_> = prefix.iter().copied().chain(blanks.take(RANDOM_BLANKS)).collect();
        for (command, question) in [("DEL", Question::MayDel), ("UNLINK", Question::MayUnlink)] {
            self.ask(question, &[command.as_bytes(), &key], None, cx);
        }
        self.unlink.0.get_or_insert_default().asking = Some((prefix, false));
        true
    }

    /// Replaces the name and nothing else. A name that is quoted or otherwise odd is left alone.
    fn rewrite_held_delete(&mut self) -> bool {
        let held = &self.to_upstream.held;
        let (start, old, new): (_, &[u8], &[u8]) = match held.first() {
            Some(b'*') => {
                (memchr::memchr(b'\r', held).map_or(0, |cr| cr + 2), b"$3\r\nDEL", b"$6\r\nUNLINK")
            }
            _ => (0, b"DEL ", b"UNLINK "),
        };
        let end = start + old.len();
        if !held.get(start..end).is_some_and(|name| name.eq_ignore_ascii_case(old)) {
            return false;
        }
        for part in [&held[..start], new, &held[end..]] {
            self.to_upstream.ready.extend_from_slice(part);
        }
        self.to_upstream.held = Default::default();
        true
    }
}

fn wants_unlink<'a>(
    cx: &Context<'a>,
    scope: &RuleSet,
    spec: &Spec,
    keys: impl Iterator<Item = &'a [u8]>,
) -> bool {
    cx.policy.matches(scope, spec, Kind::Rewrite, keys).iter().any(|(rule, _)| rule.is_enforced)
}
