//! What people have changed on a running proxy: added rules, the pause, and the record of both.

use crate::config::{Fault, MAX_RULES, Rule, WrittenRule};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

const FORMAT_VERSION: u32 = 1;
const MAX_CHANGES: usize = 200;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Rulebook {
    pub paused_since: Option<Timestamp>,
    /// The newest first, here and in `changes`.
    pub added: Vec<Added>,
    pub changes: Vec<Change>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Added {
    pub rule: WrittenRule,
    pub until: Option<Timestamp>,
}

impl Added {
    fn has_expired(&self, now: Timestamp) -> bool {
        self.until.is_some_and(|end| end <= now)
    }
}

/// Who asks for a change and why, in their own words.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Author {
    pub by: Option<String>,
    pub reason: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Added,
    Removed,
    Expired,
    /// Another rule has taken its name.
    Replaced,
    Paused,
    Resumed,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Change {
    pub at: Timestamp,
    pub action: Action,
    #[serde(flatten)]
    pub author: Author,
    pub subject: Option<Added>,
    /// Those of a rule that has ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hits: Option<u64>,
}

#[derive(Serialize, Deserialize)]
struct Stored<T> {
    version: u32,
    #[serde(flatten)]
    book: T,
}

impl Rulebook {
    pub fn from_stored(text: &str) -> Result<Self, String> {
        let read = |error: serde_json::Error| error.to_string();
        let version =
            serde_json::from_str::<Stored<serde_json::Value>>(text).map_err(read)?.version;
        if version != FORMAT_VERSION {
            return Err(format!("it has format {version}, from a newer respguard"));
        }
        let Stored::<Self> { book, .. } = serde_json::from_str(text).map_err(read)?;
        match book.added.iter().find_map(|added| added.rule.check().err()) {
            Some(fault) => Err(format!("a rule in it is not valid: {}", fault.complaint)),
            None => Ok(book),
        }
    }

    pub fn to_stored(&self) -> String {
        let stored = Stored { version: FORMAT_VERSION, book: self };
        serde_json::to_string_pretty(&stored).expect("every map in it has text for keys")
    }

    pub fn rules(&self) -> impl Iterator<Item = Rule> {
        self.added.iter().filter_map(|added| added.rule.check().ok())
    }

    /// Checks a rule that is to be added beside `configured`, and names it if it has no name.
    pub fn admit(&self, rule: &mut WrittenRule, configured: &[Rule]) -> Result<Rule, Fault> {
        let is_taken = |name: &str| {
            self.added.iter().any(|added| added.rule.name == name)
                || configured.iter().any(|rule| rule.name == name)
        };
        if rule.name.is_empty() {
            let effect = rule.check_unnamed()?;
            let mut names =
                (1..).map(|number| format!("{}-{number}", effect.setting().replace('_', "-")));
            rule.name = names.find(|name| !is_taken(name)).unwrap_or_default();
        }
        if configured.iter().any(|known| known.name == rule.name) {
            let complaint = format!("there is already a rule called {} in the settings", rule.name);
            return Err(Fault::new("name", complaint, "change it there, or choose another name"));
        }
        if self.added.len() >= MAX_RULES {
            return Err(Fault::new("name", "1,000 rules have been added", "remove some first"));
        }
        rule.check()
    }

    /// It takes the place of an added rule with the same name.
    pub fn add(&mut self, added: Added, author: Author, now: Timestamp) {
        self.remove(Action::Replaced, |old| old.rule.name == added.rule.name, &author, now);
        self.added.insert(0, added.clone());
        self.record(Action::Added, Some(added), author, now);
    }

    /// Removes the rules that `wanted` picks, and returns whether there were any.
    pub fn remove(
        &mut self,
        action: Action,
        wanted: impl Fn(&Added) -> bool,
        author: &Author,
        now: Timestamp,
    ) -> bool {
        let removed: Vec<_> = self.added.extract_if(.., |added| wanted(added)).collect();
        let were_any = !removed.is_empty();
        for added in removed {
            self.record(action, Some(added), author.clone(), now);
        }
        were_any
    }

    pub fn set_paused(&mut self, is_paused: bool, author: Author, now: Timestamp) {
        if is_paused != self.paused_since.is_some() {
            self.paused_since = is_paused.then_some(now);
            self.record(
                if is_paused { Action::Paused } else { Action::Resumed },
                None,
                author,
                now,
            );
        }
    }

    /// Ends the rules whose time is up, and those that the config file has taken over.
    pub fn tidy(&mut self, configured: &[Rule], now: Timestamp) {
        let nobody = Author::default();
        self.remove(Action::Expired, |added| added.has_expired(now), &nobody, now);
        let is_configured =
            |added: &Added| configured.iter().any(|rule| rule.name == added.rule.name);
        self.remove(Action::Replaced, is_configured, &nobody, now);
    }

    pub fn has_expired_rules(&self, now: Timestamp) -> bool {
        self.added.iter().any(|added| added.has_expired(now))
    }

    fn record(&mut self, action: Action, subject: Option<Added>, author: Author, at: Timestamp) {
        self.changes.insert(0, Change { at, action, author, subject, hits: None });
        self.changes.truncate(MAX_CHANGES);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FORMAT_1: &str = r#"{
        "version": 1,
        "paused_since": "2027-01-02T03:00:00Z",
        "added": [{"rule": {"name": "sale", "keys": ["sale:*"], "max_rate": "500", "mode": "enforce"},
                   "until": "2027-01-02T03:15:00Z"}],
        "changes": [{"at": "2027-01-02T03:00:00Z", "action": "paused", "by": "root@web-1",
                     "reason": null, "subject": null}]
    }"#;

    #[test]
    fn format_1_opens_whole_and_a_newer_one_is_named() {
        let book = Rulebook::from_stored(FORMAT_1).unwrap();
        let value = |text: &str| serde_json::from_str::<serde_json::Value>(text).unwrap();
        assert_eq!(value(&book.to_stored()), value(FORMAT_1));
        assert_eq!(book.rules().next().unwrap().effect.to_string(), "max_rate 500");
        assert!(Rulebook::from_stored(r#"{"version": 2}"#).unwrap_err().contains("newer"));
    }

    #[test]
    fn a_rule_ends_at_its_time_and_leaves_a_record() {
        let mut book = Rulebook::from_stored(FORMAT_1).unwrap();
        book.tidy(&[], "2027-01-02T03:14:59Z".parse().unwrap());
        assert_eq!(book.added.len(), 1);
        book.tidy(&[], "2027-01-02T03:15:00Z".parse().unwrap());
        assert_eq!((book.added.len(), book.changes[0].action), (0, Action::Expired));
    }
}
