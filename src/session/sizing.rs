//! Size rules. What the key table knows makes a request suspect, but only a fresh length refuses it.
//!
//! When the length is stale, or something on its way could change it, the request waits while the
//! server is asked. Where the client's connection cannot be used, the prober asks. With no answer,
//! the request passes.

use super::{
    Context, Session,
    assessment::{Assessment, Count, membership_test},
    fifo::{Entry, Question},
    lane::Gate,
    lookahead::find_in_transaction,
    losses::OwnLosses,
};
use crate::{
    command::{KeyType, Layout, Role, Spec},
    config::RuleEffect,
    detect::{Inquiry, MEMORY_SAMPLES, Micros, SECOND},
    key::{self, MAX_NAME, OwnedKey},
    policy::Kind,
    resp::{Arg, Begin, Reply, RequestFramer},
};

/// The most that is asked about for one request. The longest keys go first.
const MAX_KEYS_ASKED: usize = 1024;
const MAX_KEYS_PROBED: usize = 16;
const MAX_ELEMENTS_ASKED: usize = 64;

/// After the prober has been too slow for one request, those behind it do not wait for this long.
const PROBER_SHUNNED_FOR: Micros = SECOND;

/// What the size rules remember of one connection.
#[derive(Default)]
pub struct Sizing {
    pub losses: OwnLosses,
    /// The hash of the full key that it was last found to be adding to.
    pub last_grown: u64,
    shuns_prober_until: Micros,
}

impl Session {
    /// Returns false if the request has to wait for an answer.
    pub(super) fn judge_sizes(&mut self, gate: &mut Gate, cx: &mut Context) -> bool {
        let Some(mut assessment) = self.assess(cx) else { return true };
        let has_questions = !assessment.lengths.is_empty() || assessment.count.is_some();
        if has_questions && !self.guard.refuses() {
            if self.await_answers(&assessment, gate, cx) {
                return false;
            }
            // It may have turned out that there is nothing that can be asked.
            assessment = self.assess(cx).unwrap_or_default();
        }
        self.sizing.last_grown = assessment.grown.unwrap_or(self.sizing.last_grown);
        // A rule that has its hit already would get another from the reply.
        self.call.awaits_reply = assessment.awaits_reply && assessment.hits.is_empty();
        assessment.hits.into_iter().for_each(|hit| self.guard.note(hit));
        true
    }

    /// Where the prober cannot stand in, asks ahead of a MULTI about the stale keys over a limit
    /// that its commands name. Returns whether to wait.
    pub(super) fn await_sizes_ahead(&mut self, gate: &mut Gate, cx: &Context) -> bool {
        let (table, mut wanted) = (&cx.shared.keys, Assessment::default());
        if !cx.policy.refuses_by_size() || cx.shared.inquiries.is_open() || !self.can_ask() {
            return false;
        }
        let is_judged =
            |spec: &Spec| cx.policy.enforced(&self.mirror.scope, spec, Kind::Size).next().is_some();
        find_in_transaction(gate.unread(), &cx.shared.catalog, is_judged, |name| {
            let hash = table.hasher().key(self.mirror.asked_db, name).hash;
            let gauge = table
                .read(hash, |entry| entry.gauge(cx.now).filter(|_| entry.is_over_limit()))??;
            let is_new = !wanted.lengths.iter().any(|(known, _)| **known == *name);
            if is_new && gauge.sure_length(true, None, cx.now).is_none() {
                wanted.lengths.push((name.into(), gauge.key_type));
            }
            (wanted.lengths.len() == MAX_KEYS_PROBED).then_some(())
        });
        !wanted.lengths.is_empty() && self.await_answers(&wanted, gate, cx)
    }

    /// Counts a read that rules in shadow would have refused, now that its size is known.
    pub(super) fn judge_reply(&mut self, entry: &Entry, reply: &Reply, cx: &mut Context) {
        self.mirror.rescope(cx.policy);
        let args = self.fifo.args_of(entry);
        let elements = match entry.spec.key_type {
            Some(KeyType::Stream) => reply.children,
            _ => reply.leaves / if args.has("WITHSCORES") { 2 } else { 1 },
        };
        for (rule, key) in
            cx.policy.matches(&self.mirror.scope, entry.spec, Kind::Size, args.keys())
        {
            let measured = match rule.effect {
                _ if rule.is_enforced => continue,
                RuleEffect::MaxReadElements(limit) if elements > limit => (None, Some(elements)),
                RuleEffect::MaxRead(limit) if reply.bytes() > limit.0 => {
                    (Some(reply.bytes()), None)
                }
                _ => continue,
            };
            self.mirror.at_reply(cx).rule_hit(rule.id, false, entry.spec, key, measured);
        }
    }

    /// Asks what can be asked. Returns whether to wait.
    fn await_answers(&mut self, wanted: &Assessment, gate: &mut Gate, cx: &Context) -> bool {
        if self.await_turn_to_ask(cx) {
            return true;
        }
        if !self.begin_asking(gate, cx) {
            return self.await_prober(wanted, cx);
        }
        let table = &cx.shared.keys;
        for (name, key_type) in wanted.lengths.iter().take(MAX_KEYS_ASKED) {
            let (name, key_type) = (&**name, *key_type);
            table.pin(table.hasher().key(self.mirror.db, &key::bounded(name)), cx.now);
            self.ask(
                Question::Length(key_type),
                &[key_type.length_command().as_bytes(), name],
                Some(name),
                cx,
            );
            if wanted.wants_memory && key_type != KeyType::String {
                let words = [b"MEMORY", &b"USAGE"[..], name, b"SAMPLES", MEMORY_SAMPLES.as_bytes()];
                self.ask(Question::Memory(key_type), &words, Some(name), cx);
            }
        }
        let counting = match &wanted.count {
            Some(Count::Range(command)) => vec![command.clone()],
            Some(Count::Members) => {
                membership_questions(&self.to_upstream.held, self.call.spec()).unwrap_or_default()
            }
            None => Vec::new(),
        };
        for words in &counting {
            self.ask(Question::Count, &Vec::from_iter(words.iter().map(Vec::as_slice)), None, cx);
        }
        if let Some(inquest) = &mut self.barrier.inquest {
            inquest.counts = counting.len() as u64;
        }
        !self.fifo.is_settled()
    }

    fn await_prober(&mut self, wanted: &Assessment, cx: &Context) -> bool {
        let is_waiting =
            self.barrier.inquest.as_ref().is_some_and(|inquest| inquest.next_look.is_some());
        // A request that had its answers and is still in doubt would get no better ones.
        let could_help = self
            .barrier
            .inquest
            .as_ref()
            .is_none_or(|inquest| !inquest.has_asked || inquest.was_forbidden);
        if wanted.lengths.is_empty() || !could_help || cx.now < self.sizing.shuns_prober_until {
            return false;
        }
        let db = self.mirror.asked_db;
        let Some(inquest) = self.inquest(cx) else {
            if is_waiting {
                self.sizing.shuns_prober_until = cx.now + PROBER_SHUNNED_FOR;
            }
            return false;
        };
        let inquire = |(name, key_type): &(Box<[u8]>, KeyType)| {
            let key = OwnedKey { db, name: name.clone() };
            let inquiry = Inquiry { key, is_idle: false, key_type: Some(*key_type) };
            name.len() <= MAX_NAME && cx.shared.inquiries.send(inquiry, None)
        };
        inquest.look_again(cx.now);
        is_waiting || wanted.lengths.iter().take(MAX_KEYS_PROBED).all(inquire)
    }
}

/// A question for each field or member that a write names, unless they are too many or too long.
fn membership_questions(request: &[u8], spec: &'static Spec) -> Option<Vec<Vec<Vec<u8>>>> {
    let (mut framer, mut at) = (RequestFramer::default(), 0);
    let Begin::Request(count) = framer.begin(request, &mut at) else { return None };
    framer.arg(request, &mut at, false);
    let (mut layout, mut questions, mut is_name) = (Layout::new(spec, count), Vec::new(), true);
    let mut start = vec![Vec::from(membership_test(spec)?)];
    while let Arg::Next { len, text } = framer.arg(request, &mut at, true) {
        match layout.take(text) {
            Role::Key => start.push(text.into()),
            Role::Value if is_name => {
                if questions.len() == MAX_ELEMENTS_ASKED || len > text.len() as u64 {
                    return None;
                }
                questions.push([start.as_slice(), &[text.into()]].concat());
                is_name = spec.key_type != Some(KeyType::Hash);
            }
            Role::Value => is_name = true,
            Role::Word => {}
        }
    }
    Some(questions)
}
