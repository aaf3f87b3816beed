//! What recent traffic a rule would match, for someone about to add it.

use super::{ClientShare, Facts, Preview, PreviewKey, Rule};
use crate::{
    command::Keys,
    config::{self, RuleEffect},
    detect::{Caller, KeySize, Ranking, Row},
    policy::Armed,
};
use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

const SHOWN: usize = 10;
const SECONDS: usize = 60;

/// Whether a key is over a size rule's limit. `None` for any other rule.
fn is_over(effect: RuleEffect, size: KeySize) -> Option<bool> {
    let [bytes, elements] =
        [size.bytes, size.elements].map(|measure| measure.map_or(0, |measure| measure.value));
    match effect {
        RuleEffect::MaxElements(limit) => Some(elements >= limit),
        RuleEffect::MaxReadElements(limit) => Some(elements > limit),
        RuleEffect::MaxRead(limit) => Some(bytes > limit.0),
        _ => None,
    }
}

fn callers<'a>(rule: &Armed, row: &'a Row) -> impl Iterator<Item = &'a (Arc<Caller>, u64)> {
    row.callers.iter().filter(|(caller, _)| rule.is_for_caller(caller))
}

impl Facts<'_> {
    pub fn preview(&self, rule: config::Rule) -> Preview {
        let (rule, timeline) = (Armed::new(rule, 0, false), &self.snapshot.timeline);
        let is_for_key = rule.key_filter();
        let mut top = timeline.top(SECONDS, Ranking::Requests, usize::MAX);
        top.rows.retain(|row| is_for_key(row.db, &row.name));
        let fitting_keys = top.rows.len();
        top.rows.retain(|row| self.matched(&rule, row) > 0);

        let describe = |(row, history): (_, Vec<_>)| (self.preview_key(&rule, row, &history), row);
        let mut keys: Vec<_> =
            top.rows.iter().zip(timeline.histories(&top)).map(describe).collect();
        keys.sort_by_key(|(key, _)| Reverse((key.refused, key.requests)));
        let others = keys
            .iter()
            .take(SHOWN)
            .flat_map(|(_, row)| self.regime.policy.rules_on(row.db, &row.name));
        let is_alike = |other: &&Arc<Armed>| {
            other.effect.setting() == rule.effect.setting() && other.name != rule.name
        };
        let overlapping: BTreeMap<_, _> =
            others.filter(is_alike).map(|other| (other.place, other)).collect();

        let keyless = self.snapshot.traffic.commands().filter_map(|(id, stats)| {
            let spec = self.catalog.get(id);
            let is_matched = spec.keys == Keys::None && rule.covers(spec) && !rule.leaves_out(None);
            is_matched.then(|| (spec.name.to_string(), stats.requests))
        });
        let takes_keys = rule.covers_keys(self.catalog);
        let db = rule.db.first().copied().unwrap_or(0);
        let mut patterns = self.patterns(SECONDS, |example| takes_keys && is_for_key(db, example));
        patterns.retain(|pattern| pattern.keys > SHOWN as u64);
        patterns.truncate(SHOWN);
        let over_limit = self.keys.select(SHOWN, |entry| {
            let is_wanted =
                is_over(rule.effect, entry.size)? && is_for_key(entry.key.db, &entry.key.name);
            is_wanted.then(|| entry.size.extent())
        });
        Preview {
            rule: Rule { weakened: self.weakness(&rule), ..self.regime.describe(&rule) },
            is_paused: self.regime.book.paused_since.is_some(),
            seconds: timeline.window(SECONDS).count(),
            requests: keys.iter().map(|(key, _)| key.requests).sum(),
            refused: keys.iter().map(|(key, _)| key.refused).sum(),
            key_count: keys.len(),
            keys: keys.into_iter().take(SHOWN).map(|(key, _)| key).collect(),
            clients: self.preview_clients(&rule, &top.rows),
            patterns,
            keyless_commands: keyless.collect(),
            over_limit: over_limit.iter().map(|entry| self.big_key(entry, None, 0)).collect(),
            fitting_keys,
            overlapping: overlapping.values().map(|other| self.rule(other)).collect(),
        }
    }

    /// A key's commands and callers are counted apart, so this is the most that both can share.
    fn matched(&self, rule: &Armed, row: &Row) -> u64 {
        let covered = row.commands.iter().filter(|(id, _)| rule.covers(self.catalog.get(*id)));
        let by_command = covered.map(|(_, count)| count).sum();
        let by_caller = callers(rule, row).map(|(_, count)| count).sum();
        if rule.clients.is_empty() { by_command } else { u64::min(by_command, by_caller) }
    }

    fn preview_key(&self, rule: &Armed, row: &Row, history: &[u64]) -> PreviewKey {
        let requests = self.matched(rule, row);
        let size = self.keys.read(row.hash, |entry| entry.size).unwrap_or_default();
        let share = requests as f64 / row.usage.requests.max(1) as f64;
        let seconds = history.iter().take(SECONDS).map(|count| (*count as f64 * share) as u64);
        PreviewKey {
            key: self.key_name(&row.name),
            db: row.db,
            requests,
            peak: seconds.clone().max().unwrap_or(0),
            bytes: size.bytes.map(|bytes| bytes.value),
            elements: size.elements.map(|elements| elements.value),
            refused: match rule.effect {
                RuleEffect::Deny => Some(requests),
                RuleEffect::MaxRate(limit) => {
                    Some(seconds.map(|count| count.saturating_sub(limit.into())).sum())
                }
                effect => is_over(effect, size).map(|is_over| if is_over { requests } else { 0 }),
            },
        }
    }

    fn preview_clients(&self, rule: &Armed, rows: &[Row]) -> Vec<ClientShare> {
        let mut requests = BTreeMap::new();
        for row in rows {
            let matched = self.matched(rule, row);
            let all = callers(rule, row).map(|(_, count)| count).sum::<u64>().max(matched);
            for (caller, count) in callers(rule, row) {
                *requests.entry(caller).or_insert(0.0) +=
                    *count as f64 * matched as f64 / all as f64;
            }
        }
        let share = |(caller, requests): (&Arc<_>, f64)| ClientShare {
            client: self.client(caller),
            requests: requests.round() as u64,
        };
        let mut clients: Vec<_> = requests.into_iter().map(share).collect();
        clients.sort_by_key(|share| Reverse(share.requests));
        clients.truncate(SHOWN);
        clients
    }
}
