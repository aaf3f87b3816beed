//! One stretch of the past, as every view showed it. The history is a series of these.

use super::{
    BigReport, CallersReport, Facts, FamiliesReport, HotReport, KeyPoint, KeyReport, NodesReport,
    Overview, RulesReport, rank,
};
use crate::{command::KeyType, detect::Ranking};
use serde::{Deserialize, Serialize};
use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap, HashSet},
};

/// How many of each a step keeps: hot keys by requests and again by bytes, big keys, patterns,
/// callers and rules.
pub const TOP: usize = 100;
/// Big keys that are kept of each type even if others are bigger.
const TOP_OF_TYPE: usize = 10;
const CALLERS_OF_KEY: usize = 5;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Step {
    pub overview: Overview,
    pub hot: HotReport,
    pub big: BigReport,
    pub families: FamiliesReport,
    pub callers: CallersReport,
    pub rules: RulesReport,
    /// Older steps lack it.
    pub nodes: Option<NodesReport>,
}

impl Facts<'_> {
    /// The last `seconds`, up to five minutes.
    pub fn step(&self, seconds: usize) -> Step {
        let mut hot = self.hot(seconds, Ranking::Requests, TOP);
        let listed: HashSet<_> = hot.keys.iter().map(|key| (key.db, key.key.clone())).collect();
        let by_bytes = self.hot(seconds, Ranking::Bytes, TOP).keys.into_iter();
        hot.keys.extend(by_bytes.filter(|key| !listed.contains(&(key.db, key.key.clone()))));
        for key in &mut hot.keys {
            key.history.clear();
            key.clients.truncate(CALLERS_OF_KEY);
        }

        let mut big = self.big(None, usize::MAX);
        let (mut place, mut of_type) = (0, HashMap::new());
        big.keys.retain(|key| {
            let of_type = of_type.entry(key.key_type.map(|key_type| key_type.name())).or_insert(0);
            (place, *of_type) = (place + 1, *of_type + 1);
            place <= TOP || *of_type <= TOP_OF_TYPE
        });
        big.replies.truncate(TOP_OF_TYPE);

        let mut rules = self.rules();
        rules.rules.sort_by_key(|rule| Reverse(rule.last_hit.as_ref().map(|hit| hit.at)));
        rules.rules.truncate(TOP);
        rules.changes.truncate(TOP_OF_TYPE);
        let details = rules.rules.iter_mut().filter_map(|rule| rule.detail.as_mut());
        details.for_each(|hits| hits.without_ttl.truncate(TOP_OF_TYPE));
        Step {
            overview: self.overview_of(seconds),
            hot,
            big,
            families: self.families(seconds, Ranking::Requests, TOP),
            callers: self.callers(seconds, Ranking::Requests, TOP),
            nodes: Some(self.nodes(seconds, Ranking::Requests)),
            rules,
        }
    }

    /// What a step holds of one key. The remedies are for the rules of today.
    pub fn past_key(&self, step: Step, key: &str, db: u32) -> KeyReport {
        let traffic = step.hot.keys.into_iter().find(|hot| hot.db == db && hot.key == key);
        let size = step.big.keys.into_iter().find(|big| big.db == db && big.key == key);
        let (name, seconds) = (self.find_key(key, db), step.hot.seconds);
        let advice =
            self.advise(name.as_ref(), size.as_ref(), traffic.as_ref().map(|hot| (hot, seconds)));
        let has_hit = |rule: &super::Rule| {
            rule.detail
                .iter()
                .flat_map(|hits| &hits.hit_keys)
                .any(|hit| hit.db == db && hit.key == key)
        };
        let place = traffic
            .as_ref()
            .map(|hot| (hot.node.clone(), hot.slot))
            .or(size.as_ref().map(|big| (big.node.clone(), big.slot)));
        let (node, slot) = place.unzip();
        KeyReport {
            at: step.hot.at,
            node,
            slot: slot.flatten(),
            key: key.into(),
            db,
            exists: None,
            also_in: Vec::new(),
            paused_since: step.rules.paused_since,
            group: name.as_ref().and_then(|name| self.group_of(&name.name)),
            pattern: name.map(|name| self.regime.names.pattern_for(&name.name)),
            size,
            traffic,
            seconds,
            requests: step.hot.requests,
            rules: step.rules.rules.into_iter().filter(has_hit).collect(),
            advice: advice.iter().map(super::Advice::in_full).collect(),
            actions: advice,
        }
    }
}

impl Step {
    /// Every key in it, by database and name.
    pub fn key_points(&self) -> BTreeMap<(u32, &str), KeyPoint> {
        let mut points = BTreeMap::<_, KeyPoint>::new();
        let per_second = |count: u64| Some(count as f32 / self.hot.seconds.max(1) as f32);
        for key in &self.hot.keys {
            let point = points.entry((key.db, key.key.as_str())).or_default();
            (point.requests_per_second, point.bytes_per_second) =
                (per_second(key.requests), per_second(key.bytes()));
        }
        for key in &self.big.keys {
            let point = points.entry((key.db, key.key.as_str())).or_default();
            [point.bytes, point.elements] =
                [key.bytes.or(key.memory), key.elements].map(|size| size.map(|size| size as f32));
        }
        points
    }
}

impl HotReport {
    pub fn ranked(mut self, shard: Option<&str>, by: Ranking, limit: usize) -> Self {
        self.keys.retain(|key| shard.is_none_or(|shard| key.node == shard));
        rank(&mut self.keys, by, limit.min(TOP), |key| (key.requests, key.bytes()));
        Self { by, ..self }
    }
}

impl BigReport {
    pub fn limited(mut self, shard: Option<&str>, key_type: Option<KeyType>, limit: usize) -> Self {
        self.keys.retain(|key| key_type.is_none() || key.key_type == key_type);
        let is_there = |node: &str| shard.is_none_or(|shard| node == shard);
        self.keys.retain(|key| is_there(&key.node));
        self.hot.retain(|key| is_there(&key.node));
        self.replies.retain(|reply| is_there(reply.node.as_deref().unwrap_or_default()));
        self.keys.truncate(limit);
        self.hot.truncate(limit);
        self.replies.truncate(limit);
        self
    }
}
