//! What goes to the log while traffic flows, and how often. Nothing here can flood it.

use crate::{
    config::RuleId,
    detect::{Level, Micros, ProbeState, SECOND, Tally},
    report::{Facts, text},
};
use std::collections::{BTreeMap, HashMap, HashSet};

/// Each kind of message, and each rule, is logged at most once in this time.
const QUIET: Micros = 10 * SECOND;
const BIG_KEYS_AT_A_TIME: usize = 5;
const RULES_AT_A_TIME: usize = 10;

/// A running count whose growth is reported now and then.
#[derive(Clone, Copy, Default)]
struct Topic {
    reported: u64,
    quiet_until: Micros,
}

impl Topic {
    /// How much `count` has grown, if it has and it is time to say so.
    fn news(&mut self, count: u64, now: Micros) -> Option<u64> {
        let growth =
            Some(count - self.reported).filter(|growth| *growth > 0 && now >= self.quiet_until)?;
        *self = Self { reported: count, quiet_until: now + QUIET };
        Some(growth)
    }
}

/// How many lines of one kind have been written in the present spell of [`QUIET`].
#[derive(Default)]
struct Ration {
    since: Micros,
    used: usize,
}

impl Ration {
    fn renew(&mut self, now: Micros) {
        if now >= self.since + QUIET {
            *self = Self { since: now, used: 0 };
        }
    }
}

#[derive(Default)]
pub struct Journal {
    rules: HashMap<RuleId, Topic>,
    rule_lines: Ration,
    /// The policy, the prober's trouble and the cache's, when weaknesses were last looked for.
    standing: (u64, Option<String>, Option<String>),
    weakened: HashSet<String>,
    closes: [Topic; 8],
    /// Why a client was last turned away, and why a handshake last failed.
    last_causes: [String; 2],
    warnings: Vec<String>,
    /// A line for each node, by its name.
    nodes: BTreeMap<String, String>,
    big_key_lines: Ration,
}

impl Journal {
    pub fn write(&mut self, facts: &Facts, tallies: &[Tally]) {
        self.write_topology(facts);
        self.write_closes(facts, tallies);
        self.write_weaknesses(facts);
        self.write_rule_hits(facts);
        self.write_big_keys(facts);
    }

    fn write_closes(&mut self, facts: &Facts, tallies: &[Tally]) {
        for tally in tallies {
            for (last, cause) in
                self.last_causes.iter_mut().zip([&tally.failure, &tally.bad_handshake])
            {
                cause.iter().for_each(|cause| last.clone_from(cause));
            }
        }
        let (all, [failure, handshake]) = (facts.snapshot.traffic.connections, &self.last_causes);
        let [too_many, too_late, too_big] = all.over_limit;
        let closes = [
            (all.failed, "turned away", failure.as_str()),
            (all.bad_handshakes, "had a bad handshake from", handshake),
            (too_many, "turned away", "there were max_clients already"),
            (
                too_late,
                "closed",
                "the PROXY header or TLS handshake took longer than handshake_timeout",
            ),
            (too_big, "closed", "all buffers together had reached max_buffered"),
            (all.of_retired_nodes, "closed", "their node was deposed, moved or removed"),
            (
                all.cut_off,
                "the pool closed",
                "a shared connection was lost while it owed them replies",
            ),
            (
                all.too_slow,
                "the pool closed",
                "they did not read their replies, and others' were behind those on a shared connection",
            ),
        ];
        for (topic, (count, deed, cause)) in self.closes.iter_mut().zip(closes) {
            let Some(clients) = topic.news(count, facts.now) else { continue };
            let which = if clients > 1 && self.last_causes.iter().any(|last| last == cause) {
                ", the last"
            } else {
                ""
            };
            let line = format!("{deed} {}{which}: {cause}", text::plural(clients, "client"));
            if deed == "turned away" { tracing::error!("{line}") } else { tracing::warn!("{line}") }
        }
    }

    /// Says what has changed among the nodes, and each warning about the deployment once.
    fn write_topology(&mut self, facts: &Facts) {
        let warnings = facts.warnings();
        // A cause may differ from one try to the next.
        let topic = |warning: &str| warning.split(": ").next().map(String::from);
        for warning in
            warnings.iter().filter(|new| !self.warnings.iter().any(|old| topic(old) == topic(new)))
        {
            tracing::warn!("{warning}");
        }
        self.warnings = warnings;
        let followed = facts.topology.members.iter().filter(|member| member.node.is_followed);
        let nodes: BTreeMap<_, _> = followed
            .map(|member| (member.node.place.to_string(), facts.standing(member)))
            .collect();
        for name in self.nodes.keys().filter(|name| !nodes.contains_key(*name)) {
            tracing::warn!("node {name} is no longer in use");
        }
        for (name, standing) in
            nodes.iter().filter(|(name, standing)| self.nodes.get(*name) != Some(standing))
        {
            tracing::info!("node {name} is {standing}");
        }
        self.nodes = nodes;
    }

    fn write_rule_hits(&mut self, facts: &Facts) {
        self.rules.retain(|id, _| facts.snapshot.rules.contains_key(id));
        self.rule_lines.renew(facts.now);
        // Those that have waited longest go first, so that every rule gets its turn.
        let mut rules: Vec<_> = facts.regime.policy.rules().iter().collect();
        // Caching is no news, and would fill the log.
        rules.retain(|rule| !(rule.is_enforced && rule.cache_limit().is_some()));
        rules.sort_by_key(|rule| self.rules.get(&rule.id).map(|topic| topic.quiet_until));
        for rule in rules {
            if self.rule_lines.used < RULES_AT_A_TIME
                && let Some(tally) = facts.snapshot.rules.get(&rule.id)
                && let Some(hits) =
                    self.rules.entry(rule.id).or_default().news(tally.hits, facts.now)
            {
                self.rule_lines.used += 1;
                let is_paused = facts.regime.book.paused_since.is_some();
                let rule = facts.rule(rule);
                let example = rule.last_hit.as_ref().map(text::hit).unwrap_or_default();
                let (name, effect, mode) = (&rule.name, &rule.effect, text::mode(&rule, is_paused));
                tracing::info!(
                    "rule {name} ({effect}, {mode}): {}, such as {example}",
                    text::plural(hits, "hit")
                );
            }
        }
    }

    /// Says once what keeps the prober from working, and what that costs each rule.
    fn write_weaknesses(&mut self, facts: &Facts) {
        let trouble = text::probe_trouble(&facts.prober());
        let standing = (facts.regime.policy.generation(), trouble, facts.cache_trouble());
        if facts.probing.state == ProbeState::Starting || self.standing == standing {
            return;
        }
        if let Some(trouble) = standing.1.as_ref().filter(|_| standing.1 != self.standing.1) {
            tracing::warn!("the prober {trouble}; `respguard doctor` prints the ACL that it needs");
        }
        if self.standing.2.is_some() && standing.2.is_none() && facts.regime.policy.caches() {
            tracing::info!("cache rules are no longer weakened");
        }
        self.standing = standing;
        let rules = facts.brief_rules().into_iter();
        let weakened: HashSet<_> = rules.filter_map(|rule| text::weakness(&rule)).collect();
        let mut news: Vec<_> = weakened.difference(&self.weakened).collect();
        news.sort();
        news.into_iter().for_each(|weakness| tracing::warn!("{weakness}"));
        self.weakened = weakened;
    }

    fn write_big_keys(&mut self, facts: &Facts) {
        self.big_key_lines.renew(facts.now);
        for entry in facts.keys.announce(Level::Big, BIG_KEYS_AT_A_TIME - self.big_key_lines.used) {
            self.big_key_lines.used += 1;
            tracing::warn!("{}", text::big_key(&facts.big_key(&entry, None, 0)));
        }
    }
}
