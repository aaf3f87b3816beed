//! What the size rules make of a request as things stand, and what they would like to ask.
//!
//! Each rule measures the request twice: by the worst that the table suspects, to see whether it
//! matters at all, and by what is sure, which alone can refuse it.

use super::{Context, Session, guard::Hit};
use crate::{
    command::{KeyType, Returns, Spec},
    config::RuleEffect,
    detect::Gauge,
    key,
    policy::{Armed, Assume, Kind, SizedCall, fewest_over},
    resp::MAX_TEXT,
};
use smallvec::SmallVec;
use std::{cmp::Reverse, sync::Arc};

/// One of the request's keys that the table knows.
struct Known<'a> {
    index: u32,
    name: &'a [u8],
    hash: u64,
    gauge: Gauge,
    rules: SmallVec<[&'a Arc<Armed>; 2]>,
}

#[derive(Default)]
pub struct Assessment {
    /// What stands if nothing more is learnt.
    pub hits: Vec<Hit>,
    /// What an enforced rule would like to know.
    pub lengths: Vec<(Box<[u8]>, KeyType)>,
    pub wants_memory: bool,
    pub count: Option<Count>,
    /// The news for `Sizing::last_grown`.
    pub grown: Option<u64>,
    /// A rule in shadow cannot ask, and has to go by the reply.
    pub awaits_reply: bool,
}

pub enum Count {
    /// The elements in the request's range, by this command.
    Range(Vec<Vec<u8>>),
    /// Those of the elements that it names which are there already.
    Members,
}

/// The command that says whether an element is in a key, for a write that may only update it.
pub fn membership_test(spec: &Spec) -> Option<&'static str> {
    match spec.key_type? {
        KeyType::Hash => Some("HEXISTS"),
        KeyType::Set => Some("SISMEMBER"),
        KeyType::Zset => Some("ZSCORE"),
        _ => None,
    }
}

impl Session {
    /// `None` if no size rule has anything to say.
    pub(super) fn assess(&self, cx: &Context) -> Option<Assessment> {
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
        let is_steady =
            |key: &Known| !self.may_be_changing(key.hash, key.gauge.last_loss(of_bytes), cx);
        let removing = self.sizing.losses.removing;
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
}
