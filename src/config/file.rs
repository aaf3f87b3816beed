//! Reads the TOML file. Every complaint names the file, the line and the fix.

use super::{
    BadAddress, MAX_THREADS, MAX_WRITE_RULE, Mode, NotASocketAddress, Options, Rule, RuleEffect,
    Size, UNLINK_RULE, parse_duration, parse_limit, parse_socket_address,
};
use crate::key::Globs;
use serde::Deserialize;
use std::{
    fmt,
    ops::Range,
    path::{Path, PathBuf},
};
use toml::{Spanned, Value};

const MAX_RULES: usize = 1000;
const MAX_RULE_NAME: usize = 48;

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
    max_write: Option<Spanned<Value>>,
    #[serde(default)]
    rule: Vec<FileRule>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct FileRule {
    name: Spanned<String>,
    keys: Option<Spanned<Value>>,
    max_write: Option<Spanned<Value>>,
    #[serde(default)]
    unlink: bool,
    #[serde(default)]
    mode: Mode,
    #[serde(default)]
    scripts: bool,
}

struct Problem {
    span: Range<usize>,
    complaint: String,
    help: String,
}

fn problem<T>(at: &Spanned<T>, complaint: impl ToString, help: &str) -> Problem {
    Problem { span: at.span(), complaint: complaint.to_string(), help: help.into() }
}

pub fn load(path: &Path) -> Result<Options, ConfigError> {
    let text = std::fs::read_to_string(path).map_err(|error| ConfigError {
        path: path.into(),
        line: None,
        complaint: format!("cannot be read: {error}"),
        help: "give the path of a readable TOML file, saved as UTF-8".into(),
    })?;
    parse(path, &text)
}

pub fn parse(path: &Path, text: &str) -> Result<Options, ConfigError> {
    let options = toml::from_str(text).map_err(explain).and_then(File::validate);
    options.map_err(|Problem { span, complaint, help }| {
        let line = text.bytes().take(span.start).filter(|byte| *byte == b'\n').count() + 1;
        ConfigError { path: path.into(), line: Some(line), complaint, help }
    })
}

/// Uses only the parser's message: its excerpt of the line could show a password.
fn explain(error: toml::de::Error) -> Problem {
    let message = error.message().trim();
    let (complaint, help) = match message.split_once(", expected ") {
        Some((complaint, expected)) if message.starts_with("unknown ") => (
            complaint.replace("field", "setting").replace("variant", "value"),
            format!("here you can use {expected}"),
        ),
        Some(("invalid type: map", "a sequence")) => (
            "`rule` is not a list of rules".into(),
            "start each rule with [[rule]], in double brackets".into(),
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
            ("a rule has no name".into(), "add a line such as: name = \"no-huge-values\"".into())
        }
        _ => (
            message.into(),
            "write each setting once, as name = value, with text in plain double quotes".into(),
        ),
    };
    Problem { span: error.span().unwrap_or_default(), complaint, help }
}

impl File {
    fn validate(self) -> Result<Options, Problem> {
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
        let mut rules = Vec::new();
        for rule in self.rule {
            let name = rule.name.get_ref().escape_debug().to_string();
            let rule = rule.validate(&rules).map_err(|problem| Problem {
                complaint: format!("rule \"{name}\": {}", problem.complaint),
                ..problem
            });
            rules.push(rule?);
        }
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
            max_write: self.max_write.map(limit).transpose()?,
            rules,
        })
    }
}

impl FileRule {
    fn validate(self, earlier: &[Rule]) -> Result<Rule, Problem> {
        let name = self.name.get_ref();
        let refuse = |complaint: &str, help| Err(problem(&self.name, complaint, help));
        // Names go into error replies, logs and metric labels.
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.:".contains(&byte);
        if !(1..=MAX_RULE_NAME).contains(&name.len()) || !name.bytes().all(is_plain) {
            return refuse("this is not a valid name", "use 1 to 48 letters, digits and - _ . :");
        }
        if earlier.iter().any(|rule| rule.name == *name) {
            return refuse("an earlier rule has the same name", "give each rule its own name");
        }
        if [MAX_WRITE_RULE, UNLINK_RULE].contains(&name.as_str()) {
            return refuse("the flag of that name makes a rule so called", "choose another name");
        }
        if earlier.len() == MAX_RULES {
            return refuse(
                "there are over 1,000 rules",
                "list several patterns in one rule's keys",
            );
        }
        let effect = match (self.max_write, self.unlink) {
            (Some(size), false) => RuleEffect::MaxWrite(limit(size)?),
            (None, true) if self.scripts => {
                return refuse(
                    "`scripts` does nothing for unlink",
                    "remove it; a script's DEL cannot be rewritten",
                );
            }
            (None, true) => RuleEffect::Unlink,
            (None, false) => {
                return refuse("it has no effect", "add max_write = \"50kb\" or unlink = true");
            }
            (Some(_), true) => {
                return refuse(
                    "it has two effects",
                    "make one rule for max_write and one for unlink",
                );
            }
        };
        let keys = self.keys.map(globs).transpose()?;
        Ok(Rule { name: name.clone(), keys, effect, mode: self.mode, scripts: self.scripts })
    }
}

fn limit(value: Spanned<Value>) -> Result<Size, Problem> {
    let text = value.get_ref().as_str().map_or_else(|| value.get_ref().to_string(), String::from);
    parse_limit(&text).map_err(|(complaint, help)| problem(&value, complaint, help))
}

fn globs(value: Spanned<Value>) -> Result<Globs, Problem> {
    const HELP: &str = "write keys = [\"cache:*\"], or leave keys out to match every key";
    let patterns = match value.get_ref() {
        Value::Array(patterns) => patterns.as_slice(),
        pattern => std::slice::from_ref(pattern),
    };
    match patterns
        .iter()
        .map(|pattern| pattern.as_str().map(String::from))
        .collect::<Option<Vec<_>>>()
    {
        None => Err(problem(&value, "keys is not a list of patterns", HELP)),
        Some(patterns) if patterns.is_empty() => {
            Err(problem(&value, "keys is empty, so nothing would match", HELP))
        }
        Some(patterns) => Globs::new(patterns).map_err(|_| {
            problem(&value, "keys is too long to compile", "split it over several rules")
        }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<Options, String> {
        parse(Path::new("guard.toml"), text).map_err(|error| error.to_string())
    }

    #[test]
    fn a_file_saved_on_windows_reads_the_same() {
        let text = "\u{feff}max_write = 100\r\n[[rule]]\r\nname = \"a\"\r\nkeys = \"c:*\"\r\nunlink = true\r\n";
        let rules = read(text).unwrap().all_rules();
        let effects: Vec<_> = rules.iter().map(|rule| rule.effect).collect();
        assert_eq!(effects, [RuleEffect::Unlink, RuleEffect::MaxWrite(Size(100))]);
        assert!(rules[0].keys.as_ref().unwrap().matches(b"c:1"));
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
                "every key",
            ),
            (format!("{rule}unlink = true\n{rule}"), "5: rule \"r\": an earlier rule", "own name"),
            (rule.into(), "2: rule \"r\": it has no effect", "unlink = true"),
            ("[rule]\nname = \"r\"".into(), "1: `rule` is not a list", "[[rule]]"),
            ("\n[[rule]]\nunlink = true".into(), "2: a rule has no name", "name ="),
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
        ] {
            let error = read(&text).unwrap_err();
            let (complaint, fix) = error.split_once("\n  help: ").unwrap();
            assert!(complaint.starts_with(&format!("guard.toml:{start}")), "{error}");
            assert!(fix.contains(help), "{error}");
        }
    }

    #[test]
    fn no_error_repeats_a_password() {
        for text in ["upstream = \"redis://:hunter2@db:port\"", "upstream = redis://:hunter2@db"] {
            assert!(!read(text).unwrap_err().contains("hunter2"));
        }
    }
}
