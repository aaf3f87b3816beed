//! A rule: as people write it in a file, a flag or a request, and as it is once checked.

use super::{
    ClientPattern, Fault, Size, Written, check_name, check_patterns, parse_duration, parse_limit,
};
use crate::{
    command::{Catalog, CommandId, Control, Effect, KeyType, Keys, Returns, Spec, Values},
    key::covers,
};
use serde::{Deserialize, Serialize};
use std::{
    fmt,
    hash::BuildHasher,
    ops::{Not, RangeInclusive},
    time::Duration,
};

pub const MAX_RULES: usize = 1000;

const CACHE_LIMITS: RangeInclusive<Duration> = Duration::from_millis(1)..=Duration::from_secs(3600);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WrittenRule {
    #[serde(default)]
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub keys: Option<Written>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub except: Option<Written>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub commands: Option<Written>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub clients: Option<Written>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub db: Option<Written>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_write: Option<Written>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_elements: Option<Written>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_read_elements: Option<Written>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_read: Option<Written>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_rate: Option<Written>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cache: Option<Written>,
    #[serde(default, skip_serializing_if = "Not::not")]
    pub require_ttl: bool,
    #[serde(default, skip_serializing_if = "Not::not")]
    pub deny: bool,
    #[serde(default, skip_serializing_if = "Not::not")]
    pub unlink: bool,
    #[serde(default, skip_serializing_if = "Not::not")]
    pub async_flush: bool,
    #[serde(default, skip_serializing_if = "Not::not")]
    pub scripts: bool,
    #[serde(default)]
    pub mode: Mode,
}

/// An empty list does not narrow the rule.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Rule {
    pub name: String,
    pub keys: Vec<String>,
    pub except: Vec<String>,
    /// In capitals.
    pub commands: Vec<String>,
    pub clients: Vec<ClientPattern>,
    pub db: Vec<u32>,
    pub effect: RuleEffect,
    pub mode: Mode,
    /// Refuse even a script that declares several keys.
    pub scripts: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum RuleEffect {
    MaxWrite(Size),
    MaxElements(u64),
    MaxReadElements(u64),
    MaxRead(Size),
    MaxRate(u32),
    RequireTtl,
    Deny,
    Unlink { async_flush: bool },
    Cache(Duration),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    #[default]
    Enforce,
    /// Count and log what would have been done.
    Shadow,
}

/// Stays the same for as long as a rule does, so that its counts outlive a reload.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RuleId(pub u64);

impl Rule {
    /// An enforced rule for every key.
    pub fn new(name: &str, effect: RuleEffect) -> Self {
        Self {
            name: name.into(),
            keys: Vec::new(),
            except: Vec::new(),
            commands: Vec::new(),
            clients: Vec::new(),
            db: Vec::new(),
            effect,
            mode: Mode::Enforce,
            scripts: false,
        }
    }

    pub fn id(&self) -> RuleId {
        RuleId(foldhash::quality::FixedState::default().hash_one(self))
    }

    /// Whether the rule can apply to a command, going by the command alone.
    pub fn covers(&self, spec: &Spec) -> bool {
        let is_named = self.commands.iter().any(|name| name == spec.name);
        let has_keys = spec.keys != Keys::None;
        let is_within_reach = match self.effect {
            _ if steers_connection(spec) => false,
            RuleEffect::MaxWrite(_) => spec.values != Values::None,
            RuleEffect::MaxElements(_) => spec.adds_elements(),
            RuleEffect::MaxReadElements(_) => {
                spec.returns != Returns::Little && spec.key_type != Some(KeyType::String)
            }
            RuleEffect::MaxRead(_) => !matches!(spec.returns, Returns::Little | Returns::Names),
            RuleEffect::MaxRate(_) => has_keys || is_named,
            RuleEffect::Cache(_) => spec.repeats.is_some(),
            RuleEffect::RequireTtl => spec.effect == Effect::Set,
            // A client names itself, and sets up its replies, with CLIENT.
            RuleEffect::Deny => spec.control != Some(Control::Client) || is_named,
            RuleEffect::Unlink { async_flush } => {
                spec.name == "DEL" || (async_flush && spec.name.starts_with("FLUSH"))
            }
        };
        is_within_reach
            && (is_named || self.commands.is_empty())
            && (has_keys || self.is_for_every_key())
    }

    /// Whether it covers any command that takes a key.
    pub fn covers_keys(&self, catalog: &Catalog) -> bool {
        catalog.specs().any(|spec| spec.keys != Keys::None && self.covers(spec))
    }

    pub fn is_for_every_key(&self) -> bool {
        self.keys.is_empty() && self.except.is_empty()
    }

    /// Whether it needs to know how big keys are.
    pub fn judges_size(&self) -> bool {
        use RuleEffect::*;
        matches!(self.effect, MaxElements(_) | MaxReadElements(_) | MaxRead(_))
    }

    /// Why some part of the rule can never match, if that is so.
    fn find_dead_part(&self) -> Result<(), Fault> {
        let is_excepted = |keys: &&String| self.except.iter().any(|except| covers(except, keys));
        let every_key = ["*".to_string()];
        let keys = if self.keys.is_empty() { &every_key[..] } else { &self.keys };
        if let Some(pattern) = keys.iter().find(is_excepted) {
            let complaint =
                format!("it can never match {pattern:?}, since `except` leaves all that out");
            return Err(Fault::new("except", complaint, "make `except` narrower than `keys`"));
        }
        let catalog = Catalog::default();
        for name in &self.commands {
            let spec = catalog.find(name.as_bytes());
            let (complaint, help) = match spec.id {
                // A module's commands are known only once the server has listed them.
                CommandId::OTHER if name.contains('.') && !self.judges_size() => continue,
                CommandId::OTHER if name.contains([' ', '|']) => {
                    ("rules do not tell subcommands apart".into(), "name the command alone")
                }
                CommandId::OTHER => ("there is no such command".into(), "check its spelling"),
                _ if self.covers(spec) => continue,
                _ if steers_connection(spec) => (
                    "refusing it would change what later commands do".into(),
                    "take it away with an ACL instead",
                ),
                _ if spec.keys == Keys::None && !self.is_for_every_key() => {
                    ("it takes no keys".into(), "give it a rule without `keys` and `except`")
                }
                _ => (
                    format!("{} does not apply to it", self.effect.setting()),
                    "remove it from `commands`, or choose another effect",
                ),
            };
            let complaint = format!("it can never match {}: {complaint}", name.escape_debug());
            return Err(Fault::new("commands", complaint, help));
        }
        Ok(())
    }
}

/// With one of these refused, the commands behind it would run in the wrong database, as the wrong
/// user, or outside their transaction.
fn steers_connection(spec: &Spec) -> bool {
    use Control::*;
    !matches!(
        spec.control,
        None | Some(Client | Cluster | Acl | ReadOnly(_) | Script | Subscribe(_) | Unpaired)
    )
}

impl RuleEffect {
    pub fn setting(self) -> &'static str {
        match self {
            Self::MaxWrite(_) => "max_write",
            Self::MaxElements(_) => "max_elements",
            Self::MaxReadElements(_) => "max_read_elements",
            Self::MaxRead(_) => "max_read",
            Self::MaxRate(_) => "max_rate",
            Self::RequireTtl => "require_ttl",
            Self::Deny => "deny",
            Self::Unlink { .. } => "unlink",
            Self::Cache(_) => "cache",
        }
    }

    pub fn refuses(self) -> bool {
        !matches!(self, Self::Unlink { .. } | Self::Cache(_))
    }
}

impl fmt::Display for RuleEffect {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.setting())?;
        match self {
            Self::MaxWrite(limit) | Self::MaxRead(limit) => write!(f, " {limit}"),
            Self::MaxElements(limit) | Self::MaxReadElements(limit) => write!(f, " {limit}"),
            Self::MaxRate(limit) => write!(f, " {limit}"),
            Self::Cache(limit) => {
                let limit = jiff::SignedDuration::from_millis(limit.as_millis() as i64);
                write!(f, " {}", format!("{limit:#}").replace(' ', ""))
            }
            Self::Unlink { async_flush: true } => f.write_str(" async_flush"),
            _ => Ok(()),
        }
    }
}

impl WrittenRule {
    /// The effect of a rule that may have no name yet, if all else about it is valid.
    pub fn check_unnamed(&self) -> Result<RuleEffect, Fault> {
        let name = if self.name.is_empty() { "unnamed" } else { &self.name };
        Ok(Self { name: name.into(), ..self.clone() }.check()?.effect)
    }

    pub fn check(&self) -> Result<Rule, Fault> {
        check_name(&self.name)?;
        let patterns = |field, written: &Option<Written>| match written {
            Some(written) => check_patterns(field, written),
            None => Ok(Vec::new()),
        };
        let rule = Rule {
            name: self.name.clone(),
            effect: self.effect()?,
            keys: patterns("keys", &self.keys)?,
            except: patterns("except", &self.except)?,
            commands: each("commands", &self.commands, |name| Ok(name.trim().to_uppercase()))?,
            clients: each("clients", &self.clients, str::parse)?,
            db: each("db", &self.db, |db| {
                let help = "write db = 0, or db = [0, 1]";
                db.trim().parse().map_err(|_| (format!("{db:?} is not a database number"), help))
            })?,
            mode: self.mode,
            scripts: self.scripts,
        };
        let is_for_everyone = rule.clients.is_empty() && rule.db.is_empty();
        let (field, complaint, help) = match rule.effect {
            RuleEffect::Deny
                if is_for_everyone && rule.commands.is_empty() && rule.is_for_every_key() =>
            {
                (
                    "deny",
                    "it would refuse every command from everyone".into(),
                    "add keys, commands, clients or db; keys = [\"*\"] is every key",
                )
            }
            RuleEffect::Unlink { async_flush: true } if !rule.is_for_every_key() => (
                "async_flush",
                "a flush names no keys, so async_flush can never match".into(),
                "give it a rule without `keys` and `except`",
            ),
            effect if self.async_flush && !self.unlink => (
                "async_flush",
                format!("async_flush does nothing for {}", effect.setting()),
                "use it with unlink",
            ),
            RuleEffect::MaxWrite(_) | RuleEffect::MaxRate(_) | RuleEffect::Deny => {
                return rule.find_dead_part().map(|()| rule);
            }
            effect if self.scripts => (
                "scripts",
                format!("`scripts` does nothing for {}", effect.setting()),
                "remove it; what a script does inside cannot be seen or changed",
            ),
            _ => return rule.find_dead_part().map(|()| rule),
        };
        Err(Fault::new(field, complaint, help))
    }

    fn effect(&self) -> Result<RuleEffect, Fault> {
        let size = |field, written: &Written| {
            parse_limit(&written.text()).map_err(|fault| Fault::at(field, fault))
        };
        let limits = [
            self.max_write.as_ref().map(|limit| size("max_write", limit).map(RuleEffect::MaxWrite)),
            self.max_read.as_ref().map(|limit| size("max_read", limit).map(RuleEffect::MaxRead)),
            (self.max_elements.as_ref())
                .map(|limit| limit.count("max_elements").map(RuleEffect::MaxElements)),
            (self.max_read_elements.as_ref())
                .map(|limit| limit.count("max_read_elements").map(RuleEffect::MaxReadElements)),
            self.max_rate.as_ref().map(|limit| limit.count("max_rate").map(RuleEffect::MaxRate)),
            self.cache.as_ref().map(|limit| {
                parse_cache_limit(&limit.text()).map_err(|fault| Fault::at("cache", fault))
            }),
            self.require_ttl.then_some(Ok(RuleEffect::RequireTtl)),
            self.deny.then_some(Ok(RuleEffect::Deny)),
            self.unlink.then_some(Ok(RuleEffect::Unlink { async_flush: self.async_flush })),
        ];
        match limits.into_iter().flatten().collect::<Result<Vec<_>, _>>()?[..] {
            [effect] => Ok(effect),
            [] => Err(Fault::new(
                "name",
                "it has no effect",
                "add one of max_write, max_elements, max_read_elements, max_read, max_rate, require_ttl, deny, unlink or cache",
            )),
            [first, second, ..] => Err(Fault::new(
                second.setting(),
                format!("it has two effects, {} and {}", first.setting(), second.setting()),
                "make one rule for each",
            )),
        }
    }
}

fn parse_cache_limit(text: &str) -> Result<RuleEffect, (String, &'static str)> {
    match parse_duration(text)? {
        limit if CACHE_LIMITS.contains(&limit) => Ok(RuleEffect::Cache(limit)),
        _ => Err((
            "cache must be from 1ms to 1h".into(),
            "give the oldest answer that you can accept, such as \"5s\"",
        )),
    }
}

fn each<T>(
    field: &'static str,
    written: &Option<Written>,
    parse: impl Fn(&str) -> Result<T, (String, &'static str)>,
) -> Result<Vec<T>, Fault> {
    let Some(written) = written else { return Ok(Vec::new()) };
    let parse = |item: &String| parse(item).map_err(|fault| Fault::at(field, fault));
    written.items(field)?.iter().map(parse).collect()
}
