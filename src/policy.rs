//! Which rules apply to a request, and what they say. No I/O and no state.

use crate::config::{Mode, Rule, RuleEffect, Size};

/// Keys in which job queues keep work that they have already accepted. A worker that cannot write
/// there loses the job, so no limit covers them unless its pattern spells the name out.
///
/// Celery's are `unacked` and `unacked_*`, maybe behind a prefix; Sidekiq's `retry` and `dead`.
fn bookkeeping_name(key: &[u8]) -> Option<&'static str> {
    let is_celery =
        key.starts_with(b"unacked") || key.ends_with(b"unacked") || key.ends_with(b"unacked_index");
    let sidekiq = ["retry", "dead"].into_iter().find(|name| name.as_bytes() == key);
    is_celery.then_some("unacked").or(sidekiq)
}

/// A write limit that covers a request.
#[derive(Clone, Copy, Debug)]
pub struct Limit<'a> {
    /// The rule's place in the policy.
    pub rule: usize,
    pub bytes: u64,
    /// Whether going over it is refused, or only counted.
    pub enforced: bool,
    /// The key that matched. A script may have none.
    pub key: Option<&'a [u8]>,
}

pub struct Policy {
    rules: Vec<Rule>,
    lowest_limit: u64,
    refuses: bool,
    watches_deletes: bool,
    unlinks: bool,
}

impl Policy {
    pub fn new(rules: Vec<Rule>) -> Self {
        let limit = |rule: &Rule| match rule.effect {
            RuleEffect::MaxWrite(Size(bytes)) => Some(bytes),
            RuleEffect::Unlink => None,
        };
        let mut enforced = rules.iter().filter(|rule| rule.mode == Mode::Enforce);
        Self {
            lowest_limit: rules.iter().filter_map(limit).min().unwrap_or(u64::MAX),
            refuses: enforced.clone().any(|rule| limit(rule).is_some()),
            watches_deletes: rules.iter().any(|rule| rule.effect == RuleEffect::Unlink),
            unlinks: enforced.any(|rule| rule.effect == RuleEffect::Unlink),
            rules,
        }
    }

    pub fn rules(&self) -> &[Rule] {
        &self.rules
    }

    /// No write of this size or less concerns any rule, so most never have their key matched.
    #[inline(always)]
    pub fn lowest_limit(&self) -> u64 {
        self.lowest_limit
    }

    /// Whether any request could be refused.
    pub fn refuses(&self) -> bool {
        self.refuses
    }

    /// Whether any rule, enforced or not, is about DEL.
    #[inline(always)]
    pub fn watches_deletes(&self) -> bool {
        self.watches_deletes
    }

    /// Whether any DEL could be rewritten.
    pub fn unlinks(&self) -> bool {
        self.unlinks
    }

    /// The limits on a write to `keys`: one key, or all that a script declares.
    ///
    /// A script with several keys is usually a job queue changing a job's state, and refusing it
    /// makes the job run again. It is only counted, unless the rule asks for more.
    pub fn limits<'a, K>(&self, keys: K) -> impl Iterator<Item = Limit<'a>>
    where
        K: Iterator<Item = &'a [u8]> + Clone,
    {
        let (is_keyless, has_several) =
            (keys.clone().next().is_none(), keys.clone().nth(1).is_some());
        self.rules.iter().enumerate().filter_map(move |(index, rule)| {
            let RuleEffect::MaxWrite(Size(bytes)) = rule.effect else { return None };
            let key = keys.clone().find(|key| matches(rule, key) && !spares(rule, key));
            let enforced = rule.mode == Mode::Enforce && (rule.scripts || !has_several);
            let applies = key.is_some() || (is_keyless && rule.keys.is_none());
            applies.then_some(Limit { rule: index, bytes, enforced, key })
        })
    }

    /// The first enforced write limit, which is the one blamed when a request is too long to judge.
    pub fn first_refusing_rule(&self) -> Option<usize> {
        let refuses = |rule: &Rule| rule.mode == Mode::Enforce && rule.effect != RuleEffect::Unlink;
        self.rules.iter().position(refuses)
    }

    /// Whether an enforced rule wants a DEL of these keys rewritten.
    pub fn wants_unlink<'a>(&self, keys: impl Iterator<Item = &'a [u8]> + Clone) -> bool {
        self.unlink_rules(keys).any(|(_, mode, _)| mode == Mode::Enforce)
    }

    /// The unlink rules that match any of a DEL's keys, each with its mode and the key.
    pub fn unlink_rules<'a, K>(&self, keys: K) -> impl Iterator<Item = (usize, Mode, &'a [u8])>
    where
        K: Iterator<Item = &'a [u8]> + Clone,
    {
        let rules =
            self.rules.iter().enumerate().filter(|(_, rule)| rule.effect == RuleEffect::Unlink);
        rules.filter_map(move |(index, rule)| {
            Some((index, rule.mode, keys.clone().find(|key| matches(rule, key))?))
        })
    }
}

fn matches(rule: &Rule, key: &[u8]) -> bool {
    rule.keys.as_ref().is_none_or(|globs| globs.matches(key))
}

fn spares(rule: &Rule, key: &[u8]) -> bool {
    let mut patterns = rule.keys.iter().flat_map(|globs| globs.patterns());
    bookkeeping_name(key).is_some_and(|name| !patterns.any(|pattern| pattern.contains(name)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::key::Globs;

    /// Whether a limit on `patterns` covers `keys`, and if so whether it is enforced.
    fn verdict(patterns: &[&str], scripts: bool, keys: &[&str]) -> Option<bool> {
        let globs =
            Globs::new(patterns.iter().map(|pattern| pattern.to_string()).collect()).unwrap();
        let rule = Rule {
            keys: Some(globs).filter(|_| !patterns.is_empty()),
            scripts,
            ..Rule::new("r", RuleEffect::MaxWrite(Size(10)))
        };
        let policy = Policy::new(vec![rule]);
        policy.limits(keys.iter().map(|key| key.as_bytes())).next().map(|limit| limit.enforced)
    }

    #[test]
    fn queue_bookkeeping_is_spared_unless_named() {
        for key in ["unacked", "unacked_index", "shop:unacked", "retry", "dead"] {
            assert_eq!(verdict(&[], false, &[key]), None, "{key}");
            assert_eq!(verdict(&["*"], false, &[key]), None, "{key}");
            assert_eq!(verdict(&[key], false, &[key]), Some(true), "{key}");
        }
        assert_eq!(verdict(&[], false, &["retry:1"]), Some(true));
    }

    #[test]
    fn a_script_with_several_keys_is_only_counted_unless_asked() {
        assert_eq!(verdict(&["b"], false, &["a", "b"]), Some(false));
        assert_eq!(verdict(&["b"], true, &["a", "b"]), Some(true));
        assert_eq!(verdict(&["c"], true, &["a", "b"]), None);
    }

    #[test]
    fn a_script_without_keys_falls_only_under_rules_for_every_key() {
        assert_eq!(verdict(&[], false, &[]), Some(true));
        assert_eq!(verdict(&["a*"], false, &[]), None);
    }
}
