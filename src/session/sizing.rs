//! Size rules. What the key table knows makes a request suspect, but only a fresh length refuses it.
//!
//! When the length is stale, or something on its way could change it, the request waits while the
//! server is asked. Where the client's connection cannot be used, the prober asks. With no answer,
//! the request passes.

use super::{
    Context, Session,
    fifo::{Entry, Question},
    guard::Hit,
    lane::Gate,
};
use crate::{
    command::{Args, KeyType, Layout, Loss, Returns, Role, Spec},
    config::RuleEffect,
    detect::{Gauge, Inquiry, MEMORY_SAMPLES, Micros, SECOND},
    key::{self, MAX_NAME, OwnedKey},
    policy::{Armed, Assume, Kind, SizedCall},
    resp::{Arg, Begin, MAX_TEXT, Reply, RequestFramer},
};
use smallvec::SmallVec;
use std::sync::Arc;

/// The most keys, and the most elements, that are asked about for one request.
const MAX_QUESTIONS: usize = 64;

/// After the prober has been too slow for one request, those behind it do not wait for this long.
const PROBER_SHUNNED_FOR: Micros = SECOND;

/// One of the request's keys that the table knows.
struct Known<'a> {
    index: u32,
    name: &'a [u8],
    gauge: Gauge,
    rules: SmallVec<[&'a Arc<Armed>; 2]>,
}

#[derive(Default)]
struct Assessment {
    /// What stands if nothing more is learnt.
    hits: Vec<Hit>,
    /// What an enforced rule would like to know.
    lengths: Vec<(Box<[u8]>, KeyType)>,
    wants_memory: bool,
    wants_count: bool,
    /// A rule in shadow cannot ask, and has to go by the reply.
    awaits_reply: bool,
}

impl Session {
    /// Returns false if the request has to wait for an answer.
    pub(super) fn judge_sizes(&mut self, gate: &mut Gate, cx: &mut Context) -> bool {
        let Some(assessment) = self.assess(cx) else { return true };
        let has_questions = !assessment.lengths.is_empty() || assessment.wants_count;
        if has_questions && !self.guard.refuses() && self.await_answers(&assessment, gate, cx) {
            return false;
        }
        self.call.awaits_reply = assessment.awaits_reply;
        assessment.hits.into_iter().for_each(|hit| self.guard.note(hit));
        true
    }

    /// Tells the table what the request could take from its keys, ahead of its reply.
    pub(super) fn announce_losses(&self, cx: &Context) {
        let (spec, args, table) = (self.call.spec(), self.fifo.open_args(), &cx.shared.keys);
        if spec.flushes() {
            table.expect_flush(cx.now);
        }
        for (name, index) in args.keys().map(key::bounded).zip(0..) {
            let key = table.hasher().key(self.mirror.asked_db, &name);
            if table.may_hold(key.hash) && spec.loss(args, index) > Loss::Nothing {
                table.expect_loss(key, spec.loss(args, index), cx.now);
            }
        }
    }

    /// Counts a read that rules in shadow would have refused, now that its size is known.
    pub(super) fn judge_reply(&mut self, entry: &Entry, reply: &Reply, cx: &mut Context) {
        self.mirror.rescope(cx.policy);
        let args = self.fifo.args_of(entry);
        let elements = reply.leaves / if args.has("WITHSCORES") { 2 } else { 1 };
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

    fn known_keys<'a>(&'a self, cx: &Context<'a>) -> SmallVec<[Known<'a>; 1]> {
        let (spec, table) = (self.call.spec(), &cx.shared.keys);
        let know = |(name, index): (&'a [u8], u32)| {
            let hash = table.hasher().key(self.mirror.asked_db, &key::bounded(name)).hash;
            let gauge = table.read(hash, |entry| entry.gauge(cx.now))??;
            let is_of_its_type = match spec.returns {
                Returns::Sorted => {
                    matches!(gauge.key_type, KeyType::List | KeyType::Set | KeyType::Zset)
                }
                // ZUNION and its kin take plain sets too.
                Returns::Union | Returns::Intersection | Returns::Difference => {
                    [spec.key_type, Some(KeyType::Set)].contains(&Some(gauge.key_type))
                }
                _ => spec.key_type == Some(gauge.key_type),
            };
            let mut rules = SmallVec::new();
            cx.policy.each_match(&self.mirror.scope, spec, Kind::Size, Some(name), |rule| {
                rules.push(rule)
            });
            // The framer keeps only the start of a very long name.
            (is_of_its_type && name.len() < MAX_TEXT).then_some(Known { index, name, gauge, rules })
        };
        self.fifo.open_args().keys().zip(0..).filter_map(know).collect()
    }

    fn assess(&self, cx: &Context) -> Option<Assessment> {
        let known = self.known_keys(cx);
        let mut rules: SmallVec<[_; 2]> =
            known.iter().flat_map(|key| &key.rules).copied().collect();
        if rules.is_empty() || self.barrier.is_stranger() {
            return None;
        }
        rules.sort_unstable_by_key(|rule| rule.place);
        rules.dedup_by_key(|rule| rule.place);
        let mut assessment = Assessment::default();
        rules.into_iter().for_each(|rule| self.assess_rule(rule, &known, &mut assessment, cx));
        Some(assessment)
    }

    fn assess_rule(
        &self,
        rule: &Arc<Armed>,
        known: &[Known],
        found: &mut Assessment,
        cx: &Context,
    ) {
        let inquest = self.barrier.inquest.as_deref();
        let answered = inquest.filter(|inquest| inquest.has_asked && self.fifo.is_settled());
        let (spec, counted) = (self.call.spec(), answered.and_then(|inquest| inquest.counted));
        let call = SizedCall { spec, args: self.fifo.open_args(), keys: self.call.keys, counted };
        let is_intersection = spec.returns == Returns::Intersection;
        let is_matched = |key: &&Known| key.rules.iter().any(|own| own.place == rule.place);
        let judged = known.iter().filter(|key| is_intersection || is_matched(key));
        let breach = |length: &dyn Fn(&Gauge) -> Option<u64>, assume| {
            let sized =
                judged.clone().filter_map(|key| Some((key.index, key.gauge, length(&key.gauge)?)));
            call.breach(rule.effect, sized, assume)
        };
        if breach(&|gauge| Some(gauge.length), Assume::Worst).is_none() {
            return;
        }
        let of_bytes = matches!(rule.effect, RuleEffect::MaxRead(_));
        let is_steady = |gauge: &Gauge| !self.may_be_changing(gauge.last_loss(of_bytes), cx);
        let hit = |breach| {
            Hit::new(rule, &self.call, known.iter().find(is_matched).map(|key| key.name), breach)
        };
        if !rule.is_enforced {
            match breach(&|gauge| is_steady(gauge).then_some(gauge.length), Assume::Best) {
                Some(breach) => found.hits.push(hit(breach)),
                None => found.awaits_reply |= !self.mirror.asked_multi && !spec.adds_elements(),
            }
            return;
        }
        // An answer also shows that the client is logged in, and so may be told of the key.
        let must_ask = !self.mirror.logged_in && self.can_ask() && inquest.is_none();
        let sure_length = |gauge: &Gauge| {
            let since = inquest.map(|inquest| inquest.since);
            gauge.sure_length(of_bytes, since, cx.now).filter(|_| is_steady(gauge) && !must_ask)
        };
        let may_only_update = spec.adds_elements() && membership_test(spec).is_some();
        let sure = breach(&sure_length, Assume::Best);
        let only_updates =
            answered.is_some_and(|inquest| inquest.named > 0 && counted == Some(inquest.named));
        found.hits.extend(sure.filter(|_| !only_updates).map(hit));
        found.wants_count |= may_only_update || (sure.is_none() && call.range_to_count().is_some());
        if sure.is_some() {
            return;
        }
        let can_be_settled =
            |gauge: &Gauge| self.can_ask() || (is_steady(gauge) && call.range_to_count().is_none());
        let unsure =
            judged.filter(|key| sure_length(&key.gauge).is_none() && can_be_settled(&key.gauge));
        found.lengths.extend(unsure.map(|key| (key.name.into(), key.gauge.key_type)));
        found.wants_memory |= of_bytes;
        if let (true, Some(key_type)) = (is_intersection, spec.key_type) {
            let is_unknown =
                |(_, index): &(_, u32)| known.binary_search_by_key(index, |key| key.index).is_err();
            let unknown = call.args.keys().zip(0..).filter(is_unknown);
            found.lengths.extend(unknown.map(|(name, _)| (name.into(), key_type)));
        }
    }

    /// Whether a loss at this time could be from one of this client's commands that has not run yet.
    fn may_be_changing(&self, last_loss: Micros, cx: &Context) -> bool {
        // In a transaction, a request waits only if it was found steady when it came.
        let was_steady = self.mirror.asked_multi && self.barrier.inquest.is_some();
        let oldest = self.replies.oldest_queued().or(self.fifo.front()).map(|entry| entry.sent);
        !was_steady && oldest.is_some_and(|sent| last_loss.max(cx.shared.keys.last_flush()) >= sent)
    }

    /// Asks what can be asked. Returns whether to wait.
    fn await_answers(&mut self, wanted: &Assessment, gate: &mut Gate, cx: &Context) -> bool {
        if wanted.lengths.is_empty() && !self.can_ask() {
            return false;
        }
        if self.await_turn_to_ask(cx) {
            return true;
        }
        if !self.begin_asking(gate, cx) {
            return self.await_prober(wanted, cx);
        }
        let table = &cx.shared.keys;
        for (name, key_type) in wanted.lengths.iter().take(MAX_QUESTIONS) {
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
        if wanted.wants_count {
            self.ask_count(cx);
        }
        !self.fifo.is_settled()
    }

    /// Asks how many elements lie in the request's range, or how many of those it names are there.
    fn ask_count(&mut self, cx: &Context) {
        let (spec, record) = (self.call.spec(), self.fifo.open_args().0.to_vec());
        let args = Args(&record);
        let key = args.keys().next().unwrap_or_default();
        if let Some([counter, min, max]) =
            (SizedCall { spec, args, keys: 1, counted: None }).range_to_count()
        {
            return self.ask(Question::Count, &[counter, key, min, max], None, cx);
        }
        let Some(test) = membership_test(spec) else { return };
        let elements = named_elements(&self.to_upstream.held, spec).unwrap_or_default();
        for element in &elements {
            self.ask(Question::Count, &[test.as_bytes(), key, element], None, cx);
        }
        if let Some(inquest) = &mut self.barrier.inquest {
            inquest.named = elements.len() as u64;
        }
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
        if wanted.lengths.is_empty() || !could_help || cx.now < self.barrier.shuns_prober_until {
            return false;
        }
        let db = self.mirror.asked_db;
        let Some(inquest) = self.inquest(cx) else {
            if is_waiting {
                self.barrier.shuns_prober_until = cx.now + PROBER_SHUNNED_FOR;
            }
            return false;
        };
        let inquire = |(name, key_type): &(Box<[u8]>, KeyType)| {
            let key = OwnedKey { db, name: name.clone() };
            let inquiry = Inquiry { key, is_idle: false, key_type: Some(*key_type) };
            name.len() <= MAX_NAME && cx.shared.inquiries.send(inquiry, None)
        };
        inquest.look_again(cx.now);
        is_waiting || wanted.lengths.iter().take(MAX_QUESTIONS).all(inquire)
    }
}

/// The command that says whether an element is in a key, for a write that may only update it.
fn membership_test(spec: &Spec) -> Option<&'static str> {
    match spec.key_type? {
        KeyType::Hash => Some("HEXISTS"),
        KeyType::Set => Some("SISMEMBER"),
        KeyType::Zset => Some("ZSCORE"),
        _ => None,
    }
}

/// The fields or members that a write names, unless they are too many or too long to ask about.
fn named_elements(request: &[u8], spec: &'static Spec) -> Option<Vec<Vec<u8>>> {
    let (mut framer, mut at) = (RequestFramer::default(), 0);
    let Begin::Request(count) = framer.begin(request, &mut at) else { return None };
    framer.arg(request, &mut at, false);
    let (mut layout, mut elements, mut is_name) = (Layout::new(spec, count), Vec::new(), true);
    while let Arg::Next { len, text } = framer.arg(request, &mut at, true) {
        if layout.take(text) == Role::Value {
            if is_name && (elements.len() == MAX_QUESTIONS || len > text.len() as u64) {
                return None;
            }
            elements.extend(is_name.then(|| text.to_vec()));
            is_name = !is_name || spec.key_type != Some(KeyType::Hash);
        }
    }
    Some(elements)
}
