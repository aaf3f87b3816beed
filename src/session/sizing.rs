//! Size rules. What the key table knows makes a request suspect, but only a fresh length refuses it.
//!
//! When the length is stale, or something on its way could change it, the request waits while the
//! server is asked. Where the client's connection cannot be used, the prober asks. With no answer,
//! the request passes.

use super::{
    Context, Pairing, Session,
    fifo::{Entry, Question},
    guard::Hit,
    lane::Gate,
    lookahead::find_in_transaction,
};
use crate::{
    command::{Effect, KeyType, Layout, Loss, Returns, Role, Spec},
    config::RuleEffect,
    detect::{Gauge, Inquiry, MEMORY_SAMPLES, Micros, SECOND},
    key::{self, MAX_NAME, OwnedKey},
    policy::{Armed, Assume, Kind, SizedCall, fewest_over},
    resp::{Arg, Begin, MAX_TEXT, Reply, RequestFramer},
};
use smallvec::SmallVec;
use std::{cmp::Reverse, sync::Arc};

/// The most that is asked about for one request. The longest keys go first.
const MAX_KEYS_ASKED: usize = 1024;
const MAX_KEYS_PROBED: usize = 16;
const MAX_ELEMENTS_ASKED: usize = 64;

/// After the prober has been too slow for one request, those behind it do not wait for this long.
const PROBER_SHUNNED_FOR: Micros = SECOND;

/// What the size rules remember of one connection.
#[derive(Default)]
pub struct Sizing {
    /// The most elements that its commands in flight can remove, where that is bounded.
    removing: u64,
    /// A Bloom filter of the keys that it may have shrunk since its replies stopped being read.
    shrunk_unseen: u64,
    /// The hash of the full key that it was last found to be adding to.
    last_grown: u64,
    shuns_prober_until: Micros,
}

/// One of the request's keys that the table knows.
struct Known<'a> {
    index: u32,
    name: &'a [u8],
    hash: u64,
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
    count: Option<Count>,
    /// The news for [`Sizing::last_grown`].
    grown: Option<u64>,
    /// A rule in shadow cannot ask, and has to go by the reply.
    awaits_reply: bool,
}

enum Count {
    /// The elements in the request's range, by this command.
    Range(Vec<Vec<u8>>),
    /// Those of the elements that it names which are there already.
    Members,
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
        self.call.awaits_reply = assessment.awaits_reply;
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
        find_in_transaction(gate.unread(), &cx.shared.catalog, is_judged, |_, name| {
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

    /// Tells the table what the request could take from its keys, ahead of its reply.
    pub(super) fn announce_losses(&mut self, cx: &Context) {
        let (spec, args, table) = (self.call.spec(), self.fifo.open_args(), &cx.shared.keys);
        let is_paired = self.pairing == Pairing::Paired;
        if is_paired && self.oldest_in_flight().is_none() {
            self.sizing.removing = 0;
        }
        // The other database is not looked up for these two, which are rare.
        if spec.flushes()
            || spec.effect == Effect::Move
            || (spec.effect == Effect::Copy && args.has("DB"))
        {
            table.expect_flush(cx.now);
            self.sizing.shrunk_unseen |= if is_paired { 0 } else { u64::MAX };
        }
        for (name, index) in args.keys().map(key::bounded).zip(0..) {
            let key = table.hasher().key(self.mirror.asked_db, &name);
            let mut loss = if table.may_hold(key.hash) { spec.loss(args, index) } else { continue };
            if loss == Loss::Elements
                && let Some(elements) = spec.most_removed(args, self.call.count)
            {
                (self.sizing.removing, loss) =
                    (self.sizing.removing.saturating_add(elements), Loss::Bytes);
            }
            if loss > Loss::Nothing {
                table.expect_loss(key, loss, cx.now);
                self.sizing.shrunk_unseen |= u64::from(!is_paired) << (key.hash % 64);
            }
        }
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
            (is_of_its_type && name.len() < MAX_TEXT).then_some(Known {
                index,
                name,
                hash,
                gauge,
                rules,
            })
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
        let counted =
            answered.filter(|inquest| inquest.counts > 0).and_then(|inquest| inquest.counted);
        let spec = self.call.spec();
        let call = SizedCall { spec, args: self.fifo.open_args(), keys: self.call.keys, counted };
        let is_intersection = spec.returns == Returns::Intersection;
        let is_matched = |key: &&Known| key.rules.iter().any(|own| own.place == rule.place);
        let judged = known.iter().filter(|key| is_intersection || is_matched(key));
        let breach = |length: &dyn Fn(&Known) -> Option<u64>, assume| {
            let sized = judged.clone().filter_map(|key| Some((key.index, key.gauge, length(key)?)));
            call.breach(rule.effect, sized, assume)
        };
        let (Some(_), Some(first)) = (
            breach(&|key| Some(key.gauge.suspected_length()), Assume::Worst),
            known.iter().find(is_matched),
        ) else {
            return;
        };
        let of_bytes = matches!(rule.effect, RuleEffect::MaxRead(_));
        let is_steady = |key: &Known| !self.may_be_changing(key, of_bytes, cx);
        let removing = self.oldest_in_flight().map_or(0, |_| self.sizing.removing);
        let hit = |breach| Hit::new(rule, &self.call, Some(first.name), breach);
        if !rule.is_enforced {
            let length =
                |key: &Known| is_steady(key).then(|| key.gauge.length.saturating_sub(removing));
            match breach(&length, Assume::Best) {
                Some(breach) => found.hits.push(hit(breach)),
                None => found.awaits_reply |= !self.mirror.asked_multi && !spec.adds_elements(),
            }
            return;
        }

        // An answer also shows that the client is logged in, and so may be told of the key.
        let must_ask = !self.mirror.logged_in && self.can_ask() && inquest.is_none();
        let sure_length = |key: &Known| {
            let length =
                key.gauge.sure_length(of_bytes, inquest.map(|inquest| inquest.since), cx.now)?;
            (is_steady(key) && !must_ask).then(|| length.saturating_sub(removing))
        };
        let sure = breach(&sure_length, Assume::Best);
        if spec.adds_elements() && membership_test(spec).is_some() && self.can_ask() {
            found.count = Some(Count::Members);
            // With no answer in time, a write is taken to be like the last one that had an answer.
            let adds = answered.map_or(self.sizing.last_grown == first.hash, |inquest| {
                counted != Some(inquest.counts)
            });
            found.grown = answered.map(|_| if adds { first.hash } else { 0 });
            found.hits.extend(sure.filter(|_| adds).map(hit));
        } else {
            found.hits.extend(sure.map(hit));
        }
        if sure.is_some() {
            return;
        }

        if call.reads_range() {
            let command = call.counting_command(fewest_over(rule.effect, &first.gauge), cx.now);
            let Some(command) = command.filter(|_| self.can_ask()) else { return };
            found.count.get_or_insert(Count::Range(command));
        }
        // A length that is only a lower bound may be why the request seems to be within the limit.
        let is_unsure = |key: &&Known| {
            let is_answered =
                inquest.is_some_and(|inquest| key.gauge.was_asked_since(inquest.since));
            let is_in_doubt =
                sure_length(key).is_none_or(|length| length < key.gauge.length && !is_answered);
            is_in_doubt && (self.can_ask() || is_steady(key))
        };
        let mut unsure: Vec<_> = judged.filter(is_unsure).collect();
        unsure.sort_by_key(|key| Reverse(key.gauge.length));
        found.lengths.extend(unsure.iter().map(|key| (key.name.into(), key.gauge.key_type)));
        found.wants_memory |= of_bytes;
        if let (true, Some(key_type)) = (is_intersection, spec.key_type) {
            let is_unknown =
                |(_, index): &(_, u32)| known.binary_search_by_key(index, |key| key.index).is_err();
            let unknown = call.args.keys().zip(0..).filter(is_unknown);
            found.lengths.extend(unknown.map(|(name, _)| (name.into(), key_type)));
        }
    }

    /// When the oldest of this client's commands that may not have run yet was sent.
    fn oldest_in_flight(&self) -> Option<Micros> {
        self.replies.oldest_queued().or(self.fifo.front()).map(|entry| entry.sent)
    }

    /// Whether one of those could take an unknown amount from the key.
    fn may_be_changing(&self, key: &Known, of_bytes: bool, cx: &Context) -> bool {
        let last_loss = key.gauge.last_loss(of_bytes).max(cx.shared.keys.last_flush());
        // In a transaction, a request waits only if it was found steady when it came.
        let was_steady = self.mirror.asked_multi && self.barrier.inquest.is_some();
        self.sizing.shrunk_unseen >> (key.hash % 64) & 1 == 1
            || (!was_steady && self.oldest_in_flight().is_some_and(|sent| last_loss >= sent))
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

/// The command that says whether an element is in a key, for a write that may only update it.
fn membership_test(spec: &Spec) -> Option<&'static str> {
    match spec.key_type? {
        KeyType::Hash => Some("HEXISTS"),
        KeyType::Set => Some("SISMEMBER"),
        KeyType::Zset => Some("ZSCORE"),
        _ => None,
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
