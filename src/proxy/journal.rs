//! What goes to the log while traffic flows, and how often. Nothing here can flood it.

use crate::{
    detect::{Level, Micros, SECOND},
    report::{Facts, text},
};

/// Each kind of message, and each rule, is logged at most once in this time.
const QUIET: Micros = 10 * SECOND;
const BIG_KEYS_AT_A_TIME: usize = 5;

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

#[derive(Default)]
pub struct Journal {
    rules: Vec<Topic>,
    failures: Topic,
    last_failure: String,
    big_keys_since: Micros,
    big_keys_logged: usize,
}

impl Journal {
    pub fn write(&mut self, facts: &Facts, failure: Option<&str>) {
        if let Some(failure) = failure {
            self.last_failure = failure.into();
        }
        if let Some(clients) =
            self.failures.news(facts.snapshot.traffic.connections.failed, facts.now)
        {
            tracing::error!(
                "turned away {}: {}",
                text::plural(clients, "client"),
                self.last_failure
            );
        }
        self.write_rule_hits(facts);
        self.write_big_keys(facts);
    }

    fn write_rule_hits(&mut self, facts: &Facts) {
        self.rules.resize(facts.rules.len(), Topic::default());
        for (index, (topic, tally)) in self.rules.iter_mut().zip(&facts.snapshot.rules).enumerate()
        {
            if let Some(hits) = topic.news(tally.hits, facts.now) {
                let rule = facts.rule(index);
                let example = rule.last_hit.as_ref().map(text::hit).unwrap_or_default();
                let (name, effect, mode) = (&rule.name, &rule.effect, text::word(rule.mode));
                tracing::info!(
                    "rule {name} ({effect}, {mode}): {}, such as {example}",
                    text::plural(hits, "hit")
                );
            }
        }
    }

    fn write_big_keys(&mut self, facts: &Facts) {
        if facts.now >= self.big_keys_since + QUIET {
            (self.big_keys_since, self.big_keys_logged) = (facts.now, 0);
        }
        for entry in facts.keys.announce(Level::Big, BIG_KEYS_AT_A_TIME - self.big_keys_logged) {
            self.big_keys_logged += 1;
            if let Some(key) = facts.big_key(&entry) {
                tracing::warn!("{}", text::big_key(&key));
            }
        }
    }
}
