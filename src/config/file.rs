//! Reads the TOML file. Every complaint names the file, the line and the fix.

use super::{
    BadAddress, Fault, Group, MAX_PROBE_RATE, MAX_RULES, MAX_THREADS, MAX_WRITE_RULE,
    NotASocketAddress, Options, Rule, Size, UNLINK_RULE, Written, WrittenRule, check_patterns,
    group::{MAX_GROUPS, WrittenGroup},
    parse_duration, parse_limit, parse_socket_address,
};
use crate::key::covers;
use serde::{Deserialize, de::IgnoredAny};
use std::{
    collections::BTreeMap,
    fmt,
    ops::Range,
    path::{Path, PathBuf},
};
use toml::Spanned;

#[derive(Debug, thiserror::Error)]
pub struct ConfigError {
    path: PathBuf,
    line: Option<usize>,
    complaint: String,
    help: String,
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let line = self.line.map(|line| format!(":{line}")).unwrap_or_default();
        write!(f, "{}{line}: {}\n  help: {}", self.path.display(), self.complaint, self.help)
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    upstream: Option<Spanned<String>>,
    listen: Option<Spanned<String>>,
    admin: Option<Spanned<String>>,
    data_dir: Option<PathBuf>,
    threads: Option<Spanned<usize>>,
    instance: Option<String>,
    allow_remote: Option<bool>,
    drain_timeout: Option<Spanned<String>>,
    unlink: Option<bool>,
    async_flush: Option<Spanned<bool>>,
    max_write: Option<Spanned<Written>>,
    probe_rate: Option<Spanned<usize>>,
    redact: Option<Spanned<Written>>,
    #[serde(default)]
    rule: Vec<WrittenRule>,
    #[serde(default)]
    group: Vec<WrittenGroup>,
}

/// Where the fields of each rule and group are in the file.
#[derive(Deserialize)]
struct Places {
    #[serde(default)]
    rule: Vec<Fields>,
    #[serde(default)]
    group: Vec<Fields>,
}

type Fields = Spanned<BTreeMap<Spanned<String>, IgnoredAny>>;

struct Problem {
    span: Range<usize>,
    complaint: String,
    help: String,
}

fn problem<T>(at: &Spanned<T>, complaint: impl ToString, help: &str) -> Problem {
    Problem { span: at.span(), complaint: complaint.to_string(), help: help.into() }
}

pub fn load(path: &Path) -> Result<Options, ConfigError> {
    parse(path, &read(path)?)
}

pub fn read(path: &Path) -> Result<String, ConfigError> {
    std::fs::read_to_string(path).map_err(|error| ConfigError {
        path: path.into(),
        line: None,
        complaint: format!("cannot be read: {error}"),
        help: "give the path of a readable TOML file, saved as UTF-8".into(),
    })
}

pub fn parse(path: &Path, text: &str) -> Result<Options, ConfigError> {
    let parsed = toml::from_str::<File>(text).and_then(|file| Ok((file, toml::from_str(text)?)));
    let options = parsed.map_err(explain).and_then(|(file, places)| file.validate(&places));
    options.map_err(|Problem { span, complaint, help }| {
        let line = text.bytes().take(span.start).filter(|byte| *byte == b'\n').count() + 1;
        ConfigError { path: path.into(), line: Some(line), complaint, help }
    })
}

/// Uses only the parser's message: its excerpt of the line could show a password.
fn explain(error: toml::de::Error) -> Problem {
    let message = error.message().trim();
    let (complaint, help) = match message.split_once(", expected ") {
        Some((complaint, _)) if let Some(name) = misplaced_setting(message) => (
            complaint.replace("field", "setting"),
            format!("move `{name}` above the first [[rule]] and [[group]]"),
        ),
        Some((complaint, expected)) if message.starts_with("unknown ") => (
            complaint.replace("field", "setting").replace("variant", "value"),
            format!("here you can use {expected}"),
        ),
        Some(("invalid type: map", "a sequence")) => (
            "this is not a list of rules or groups".into(),
            "start each with [[rule]] or [[group]], in double brackets".into(),
        ),
        Some((complaint, "a string")) => (
            complaint.into(),
            "write text in double quotes, such as \"127.0.0.1:6380\" or \"10s\"".into(),
        ),
        Some((complaint, expected))
            if message.starts_with("invalid type") || message.starts_with("invalid value") =>
        {
            let expected = if expected == "usize" { "a whole number" } else { expected };
            (complaint.into(), format!("write {expected}; only text goes in double quotes"))
        }
        _ if message.starts_with("missing field") => {
            ("this has no name".into(), "add a line such as: name = \"no-huge-values\"".into())
        }
        _ => (
            message.into(),
            "write each setting once, as name = value, with text in plain double quotes".into(),
        ),
    };
    Problem { span: error.span().unwrap_or_default(), complaint, help }
}

/// A setting of the whole file, in a message about a rule or a group that it has ended up in.
fn misplaced_setting(message: &str) -> Option<&str> {
    let name = message.strip_prefix("unknown field `")?.split('`').next()?;
    let alone = toml::from_str::<File>(&format!("{name:?} = 0"));
    alone.err().is_none_or(|error| !error.message().starts_with("unknown ")).then_some(name)
}

impl File {
    fn validate(self, places: &Places) -> Result<Options, Problem> {
        let socket_address = |text: Spanned<String>| {
            parse_socket_address(text.get_ref())
                .map_err(|error| problem(&text, error, NotASocketAddress::HELP))
        };
        let upstream = |text: Spanned<String>| {
            let complain = |error| problem(&text, format!("upstream: {error}"), BadAddress::HELP);
            text.get_ref().parse::<super::UpstreamAddress>().map_err(complain)
        };
        let threads = |count: Spanned<usize>| match *count.get_ref() {
            count @ 1..=MAX_THREADS => Ok(count),
            _ => Err(problem(
                &count,
                format!("threads must be from 1 to {MAX_THREADS}"),
                "leave it out to follow the CPU quota",
            )),
        };
        let duration = |text: Spanned<String>| {
            parse_duration(text.get_ref())
                .map_err(|(complaint, help)| problem(&text, complaint, help))
        };
        let addresses =
            [&self.upstream, &self.listen, &self.admin].into_iter().flatten().collect::<Vec<_>>();
        for (index, address) in addresses.iter().enumerate() {
            if addresses[..index].contains(address) && !address.get_ref().ends_with(":0") {
                return Err(problem(
                    address,
                    "this address is used twice",
                    "give upstream, listen and admin each their own port",
                ));
            }
        }
        let probe_rate = |rate: Spanned<usize>| match *rate.get_ref() {
            rate @ ..=MAX_PROBE_RATE => Ok(rate),
            _ => Err(problem(&rate, "probe_rate is over 10,000", "it counts keys a second")),
        };
        let redact = |patterns: Spanned<Written>| match patterns.get_ref() {
            none if *none == Written::new([""; 0]) => Ok(Vec::new()),
            written => check_patterns("redact", written)
                .map_err(|fault| problem(&patterns, fault.complaint, fault.help)),
        };
        if let Some(flush) = self.async_flush.as_ref().filter(|flush| *flush.get_ref())
            && self.unlink != Some(true)
        {
            return Err(problem(flush, "async_flush does nothing alone", "add unlink = true"));
        }
        let rules = check_each("rule", &self.rule, &places.rule, |rule| &rule.name, check_rule)?;
        let groups =
            check_each("group", &self.group, &places.group, |group| &group.name, check_group)?;
        Ok(Options {
            upstream: self.upstream.map(upstream).transpose()?,
            listen: self.listen.map(socket_address).transpose()?,
            admin: self.admin.map(socket_address).transpose()?,
            data_dir: self.data_dir,
            threads: self.threads.map(threads).transpose()?,
            instance: self.instance,
            allow_remote: self.allow_remote,
            drain_timeout: self.drain_timeout.map(duration).transpose()?,
            unlink: self.unlink,
            async_flush: self.async_flush.map(Spanned::into_inner),
            max_write: self.max_write.map(limit).transpose()?,
            probe_rate: self.probe_rate.map(probe_rate).transpose()?,
            redact: self.redact.map(redact).transpose()?.unwrap_or_default(),
            rules,
            groups,
        })
    }
}

/// Checks each rule or group against those before it, and says where a fault is.
fn check_each<W, T>(
    kind: &str,
    written: &[W],
    places: &[Fields],
    name: impl Fn(&W) -> &str,
    check: impl Fn(&W, &[T]) -> Result<T, Fault>,
) -> Result<Vec<T>, Problem> {
    let mut checked = Vec::new();
    for (index, (item, fields)) in written.iter().zip(places).enumerate() {
        let outcome = match written[..index].iter().any(|earlier| name(earlier) == name(item)) {
            true => {
                Err(Fault::new("name", "an earlier one has that name", "give each its own name"))
            }
            false => check(item, &checked),
        };
        checked.push(outcome.map_err(|fault| {
            Problem {
                span: (fields.get_ref().get_key_value(fault.field))
                    .map_or(fields.span(), |(field, _)| field.span()),
                complaint: format!("{kind} {:?}: {}", name(item), fault.complaint),
                help: fault.help.into(),
            }
        })?);
    }
    Ok(checked)
}

fn check_rule(rule: &WrittenRule, earlier: &[Rule]) -> Result<Rule, Fault> {
    let (complaint, help) = if [MAX_WRITE_RULE, UNLINK_RULE].contains(&rule.name.as_str()) {
        ("the flag of that name makes a rule so called", "choose another name")
    } else if earlier.len() == MAX_RULES {
        ("there are over 1,000 rules", "list several patterns in one rule's keys")
    } else {
        return rule.check();
    };
    Err(Fault::new("name", complaint, help))
}

fn check_group(group: &WrittenGroup, earlier: &[Group]) -> Result<Group, Fault> {
    if earlier.len() == MAX_GROUPS {
        return Err(Fault::new("name", "there are over 200 groups", "join some of them"));
    }
    let group = group.check()?;
    let hides = |wide: &&Group| {
        group.keys.iter().all(|narrow| wide.keys.iter().any(|wide| covers(wide, narrow)))
    };
    match earlier.iter().find(hides) {
        Some(wide) => Err(Fault::new(
            "keys",
            format!("it can never match, since group {:?} takes its keys first", wide.name),
            "put the narrower group first",
        )),
        None => Ok(group),
    }
}

fn limit(value: Spanned<Written>) -> Result<Size, Problem> {
    parse_limit(&value.get_ref().text())
        .map_err(|(complaint, help)| problem(&value, complaint, help))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::RuleEffect;

    fn read(text: &str) -> Result<Options, String> {
        parse(Path::new("guard.toml"), text).map_err(|error| error.to_string())
    }

    #[test]
    fn a_file_saved_on_windows_reads_the_same() {
        let text = "\u{feff}max_write = 100\r\n[[rule]]\r\nname = \"a\"\r\nkeys = \"c:*\"\r\nunlink = true\r\n";
        let rules = read(text).unwrap().all_rules();
        let effects: Vec<_> = rules.iter().map(|rule| rule.effect).collect();
        assert_eq!(
            effects,
            [RuleEffect::Unlink { async_flush: false }, RuleEffect::MaxWrite(Size(100))]
        );
        assert_eq!(rules[0].keys, ["c:*"]);
    }

    #[test]
    fn each_mistake_gets_its_line_and_a_fix() {
        let rule = "[[rule]]\nname = \"r\"\n";
        for (text, start, help) in [
            (
                format!("{rule}max_write = \"5 megs\""),
                "3: rule \"r\": \"5 megs\" is not a size",
                "50kb",
            ),
            (format!("{rule}max_wrte = 5"), "3: unknown setting `max_wrte`", "`max_write`"),
            (format!("{rule}mode = \"dry\""), "3: unknown value `dry`", "`shadow`"),
            (format!("{rule}unlink = \"yes\""), "3: invalid type", "boolean"),
            (
                format!("{rule}unlink = true\nkeys = []"),
                "4: rule \"r\": keys is empty",
                "leave it out",
            ),
            (format!("{rule}unlink = true\n{rule}"), "5: rule \"r\": an earlier one", "own name"),
            (rule.into(), "2: rule \"r\": it has no effect", "max_rate"),
            ("[rule]\nname = \"r\"".into(), "1: this is not a list", "[[rule]]"),
            ("\n[[rule]]\nunlink = true".into(), "2: rule \"\": it has no name", "name ="),
            ("\nmax_write = 50kb".into(), "2: ", "double quotes"),
            ("listen = \"6380\"".into(), "1: \"6380\" is not a host and port", "127.0.0.1:6380"),
            ("upstream = 127.0.0.1:6379".into(), "1: ", "plain double quotes"),
            ("drain_timeout = 5".into(), "1: invalid type", "10s"),
            (
                "listen = '127.0.0.1:1'\nadmin = '127.0.0.1:1'".into(),
                "2: this address is used twice",
                "own port",
            ),
            ("threads = 0".into(), "1: threads must be", "CPU quota"),
            (format!("{rule}max_rate = 0"), "3: rule \"r\": max_rate cannot be", "above 0"),
            (format!("{rule}max_rate = 1\ndeny = true"), "4: rule \"r\": it has two", "one rule"),
            (format!("{rule}deny = true"), "3: rule \"r\": it would refuse every", "keys"),
            (format!("{rule}deny = true\nclients = '10.0.0.1:80'"), "4: rule \"r\": \"10.", "port"),
            (format!("{rule}deny = true\ndb = -1"), "4: rule \"r\": \"-1\" is not", "db = 0"),
            ("[[group]]\nname = 'g'".into(), "2: group \"g\": it has no keys", "keys ="),
            ("[[group]]\nname = 'g'\nbig = '1mb'".into(), "3: invalid type", "bytes ="),
            (format!("{rule}redact = ['a']"), "3: unknown setting `redact`", "above the first"),
            ("async_flush = true".into(), "1: async_flush does nothing", "unlink"),
        ] {
            let error = read(&text).unwrap_err();
            let (complaint, fix) = error.split_once("\n  help: ").unwrap();
            assert!(complaint.starts_with(&format!("guard.toml:{start}")), "{error}");
            assert!(fix.contains(help), "{error}");
        }
    }

    #[test]
    fn what_can_never_match_is_an_error() {
        for (fields, reason) in [
            ("deny = true\nkeys = 'a:b*'\nexcept = 'a:*'", "`except` leaves all that out"),
            ("deny = true\nkeys = 'a*'\ncommands = ['GET', 'keys']", "KEYS: it takes no keys"),
            ("deny = true\ncommands = 'KEY'", "no such command"),
            ("deny = true\ncommands = 'CONFIG SET'", "subcommands"),
            ("deny = true\ncommands = 'MULTI'", "later commands"),
            ("max_write = 5\ncommands = 'GET'", "max_write does not apply"),
            ("max_read_elements = 5\ncommands = 'HGET'", "does not apply"),
            ("require_ttl = true\ncommands = 'HSET'", "does not apply"),
            ("unlink = true\nasync_flush = true\nkeys = 'a'", "a flush names no keys"),
        ] {
            let error = read(&format!("[[rule]]\nname = 'r'\n{fields}")).unwrap_err();
            assert!(error.contains("never match") && error.contains(reason), "{error}");
        }
        let groups = "[[group]]\nname = 'a'\nkeys = 'a*'\n[[group]]\nname = 'b'\nkeys = 'ab*'";
        assert!(read(groups).unwrap_err().contains("6: group \"b\": it can never match"));
        assert!(read("[[rule]]\nname = 'r'\ndeny = true\ncommands = 'json.get'").is_ok());
    }

    #[test]
    fn levels_that_a_group_leaves_out_keep_their_order() {
        let group = "[[group]]\nname = 'g'\nkeys = 'g*'\n";
        let text = format!("{group}large = {{ bytes = '1mb' }}\ncritical = {{ elements = 10 }}");
        let bounds = read(&text).unwrap().groups[0].levels.0;
        assert_eq!(bounds.map(|bound| bound.bytes), [1 << 20, 1 << 20, 10 << 20]);
        assert_eq!(bounds.map(|bound| bound.elements), [10; 3]);
        let text = format!("{group}large = {{ elements = 9 }}\nbig = {{ elements = 8 }}");
        assert!(read(&text).unwrap_err().contains("5: group \"g\": big begins below"));
    }

    #[test]
    fn no_error_repeats_a_password() {
        for text in ["upstream = \"redis://:hunter2@db:port\"", "upstream = redis://:hunter2@db"] {
            assert!(!read(text).unwrap_err().contains("hunter2"));
        }
    }
}
