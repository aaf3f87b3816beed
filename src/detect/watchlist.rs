//! What the settings ask of detection: the groups, and the size from which each key matters.

use crate::{
    config::{Bound, Group, Levels, Rule, RuleEffect},
    key::{Globs, Key},
};

/// The sizes at which one key matters.
#[derive(Clone, Copy, Debug)]
pub struct Watch {
    pub levels: Levels,
    /// Past this, it is near a rule's limit.
    pub near_limit: Bound,
}

impl Default for Watch {
    fn default() -> Self {
        Self { levels: Levels::DEFAULT, near_limit: Bound::NONE }
    }
}

#[derive(Debug)]
pub struct Watchlist {
    groups: Vec<Group>,
    group_keys: Globs,
    /// For each size rule, half its limit and its databases.
    limits: Vec<(Bound, Vec<u32>)>,
    limit_keys: Globs,
}

impl Default for Watchlist {
    fn default() -> Self {
        Self::new(Vec::new(), &[])
    }
}

impl Watchlist {
    pub fn new(groups: Vec<Group>, rules: &[Rule]) -> Self {
        let every_key = ["*".to_string()];
        let (limits, keys): (Vec<_>, Vec<_>) = rules
            .iter()
            .filter_map(|rule| {
                let half = match rule.effect {
                    RuleEffect::MaxRead(limit) => Bound { bytes: limit.0 / 2, ..Bound::NONE },
                    RuleEffect::MaxElements(limit) | RuleEffect::MaxReadElements(limit) => {
                        Bound { elements: limit / 2, ..Bound::NONE }
                    }
                    _ => return None,
                };
                let keys = if rule.keys.is_empty() { &every_key[..] } else { &rule.keys };
                Some(((half, rule.db.clone()), keys))
            })
            .unzip();
        Self {
            group_keys: Globs::new(groups.iter().map(|group| group.keys.as_slice())),
            groups,
            limits,
            limit_keys: Globs::new(keys),
        }
    }

    pub fn groups(&self) -> &[Group] {
        &self.groups
    }

    /// The place of the first group that matches.
    #[inline]
    pub fn group_of(&self, name: &[u8]) -> Option<usize> {
        self.group_keys.first_match(name)
    }

    pub fn watch(&self, key: Key) -> Watch {
        let mut watch = Watch::default();
        if let Some(group) = self.group_of(key.name) {
            watch.levels = self.groups[group].levels;
        }
        self.limit_keys.each_match(key.name, |rule| {
            let (half, databases) = &self.limits[rule];
            if databases.is_empty() || databases.contains(&key.db) {
                watch.near_limit = watch.near_limit.or(*half);
            }
        });
        watch
    }

    /// No key that stays within this is near a limit.
    pub fn lowest_near_limit(&self) -> Bound {
        self.limits.iter().map(|(half, _)| *half).fold(Bound::NONE, Bound::or)
    }

    /// No key that stays within this matters.
    pub fn floor(&self) -> Bound {
        let levels = self.groups.iter().map(|group| group.levels.lowest());
        levels.fold(Levels::DEFAULT.lowest().or(self.lowest_near_limit()), Bound::or)
    }
}
