//! Reads the TOML file. Every complaint names the file, the line and the fix.

use super::{
    BadAddress, Dialing, Fault, Group, Listening, MAX_KEY_METRICS, MAX_PROBE_RATE, MAX_RULES,
    MAX_THREADS, MAX_WRITE_RULE, NotASocketAddress, Options, Rule, UNLINK_RULE, Written,
    WrittenRule,
    alerts::WrittenAlerts,
    check_patterns,
    group::{MAX_GROUPS, WrittenGroup},
    network,
    notify::WrittenTarget,
    parse_cache_size, parse_duration, parse_history_size, parse_host_name, parse_limit,
    parse_public_url, parse_socket_address, parse_stall_threshold,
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
    upstream_ca: Option<PathBuf>,
    upstream_cert: Option<PathBuf>,
    upstream_key: Option<PathBuf>,
    upstream_password_file: Option<PathBuf>,
    sentinel_password_file: Option<PathBuf>,
    share_cert_login: Option<bool>,
    upstream_insecure: Option<bool>,
    sentinel_tls: Option<bool>,
    upstream_user: Option<String>,
    sentinel_user: Option<String>,
    upstream_tls_name: Option<Spanned<Written>>,
    listen: Option<Spanned<String>>,
    tls_cert: Option<PathBuf>,
    tls_key: Option<PathBuf>,
    tls_client_ca: Option<PathBuf>,
    socket_mode: Option<Spanned<Written>>,
    announce_host: Option<Spanned<Written>>,
    node_ports: Option<Spanned<Written>>,
    sentinel_listen: Option<Spanned<Written>>,
    max_clients: Option<Spanned<Written>>,
    handshake_timeout: Option<Spanned<Written>>,
    max_buffered: Option<Spanned<Written>>,
    keepalive: Option<Spanned<Written>>,
    proxy_protocol_from: Option<Spanned<Written>>,
    pinned_ports: Option<Spanned<Written>>,

    admin: Option<Spanned<String>>,
    data_dir: Option<PathBuf>,
    threads: Option<Spanned<usize>>,
    instance: Option<String>,
    allow_remote: Option<bool>,
    pool: Option<bool>,
    cache_size: Option<Spanned<Written>>,
    drain_timeout: Option<Spanned<Written>>,
    unlink: Option<bool>,
    async_flush: Option<Spanned<bool>>,
    max_write: Option<Spanned<Written>>,
    probe_rate: Option<Spanned<usize>>,
    stall_threshold: Option<Spanned<Written>>,
    history: Option<bool>,
    history_size: Option<Spanned<Written>>,
    admin_cert: Option<PathBuf>,
    admin_key: Option<PathBuf>,
    public_url: Option<Spanned<Written>>,
    key_metrics: Option<Spanned<usize>>,
    redact: Option<Spanned<Written>>,
    alerts: Option<WrittenAlerts>,
    #[serde(default)]
    notify: Vec<WrittenTarget>,
    #[serde(default)]
    rule: Vec<WrittenRule>,
    #[serde(default)]
    group: Vec<WrittenGroup>,
}

/// Where the fields of each table are in the file.
#[derive(Deserialize)]
struct Places {
    #[serde(default)]
    rule: Vec<Fields>,
    #[serde(default)]
    group: Vec<Fields>,
    #[serde(default)]
    notify: Vec<Fields>,
    alerts: Option<Fields>,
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
    // The parser repeats a value of the wrong type, which may be a password or a webhook's URL.
    let unquoted = message
        .rsplit_once(", expected ")
        .filter(|_| message.starts_with("invalid type"))
        .map(|(complaint, expected)| {
            format!(
                "{}, expected {expected}",
                complaint.split(['"', '`']).next().unwrap_or_default().trim_end()
            )
        });
    let message = unquoted.as_deref().unwrap_or(message);
    let (complaint, help) = match message.split_once(", expected ") {
        Some((complaint, _)) if let Some(name) = misplaced_setting(message) => (
            complaint.replace("field", "setting"),
            format!("move `{name}` above the first line in square brackets"),
        ),
        Some((complaint, expected)) if message.starts_with("unknown ") => (
            complaint.replace("field", "setting").replace("variant", "value"),
            nearest(complaint, expected).map_or_else(
                || format!("here you can use {expected}"),
                |name| format!("did you mean `{name}`?"),
            ),
        ),
        Some((_, "a sequence" | "struct WrittenTarget")) => (
            "this is not a list of rules, groups or targets".into(),
            "start each with [[rule]], [[group]] or [[notify]], in double brackets".into(),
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

/// Of the names between backticks in `expected`, the one that is much like that in `complaint`.
fn nearest<'a>(complaint: &str, expected: &'a str) -> Option<&'a str> {
    let written = complaint.split('`').nth(1)?;
    let scored =
        expected.split('`').skip(1).step_by(2).map(|name| (strsim::jaro(written, name), name));
    scored
        .filter(|(score, _)| *score > 0.85)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, name)| name)
}

/// A setting of the whole file, in a message about a table that it has ended up in.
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
        let listen = |text: Spanned<String>| {
            text.get_ref().parse().map_err(|error| problem(&text, error, NotASocketAddress::HELP))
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
        let key_metrics = |count: Spanned<usize>| match *count.get_ref() {
            count @ ..=MAX_KEY_METRICS => Ok(count),
            _ => Err(problem(&count, "key_metrics is over 100", "each key adds series")),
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
        let mut notify = Vec::new();
        for (target, fields) in self.notify.iter().zip(&places.notify) {
            let checked = target.check(&groups, &notify);
            notify.push(checked.map_err(|fault| locate(fault, "notify", fields))?);
        }
        let alerts = self.alerts.as_ref().zip(places.alerts.as_ref()).map(|(alerts, fields)| {
            alerts.check().map_err(|fault| locate(fault, "alerts", fields))
        });
        Ok(Options {
            upstream: self.upstream.map(upstream).transpose()?,
            dialing: Dialing {
                upstream_ca: self.upstream_ca,
                upstream_cert: self.upstream_cert,
                upstream_key: self.upstream_key,
                upstream_password_file: self.upstream_password_file,
                sentinel_password_file: self.sentinel_password_file,
                share_cert_login: self.share_cert_login,
                upstream_insecure: self.upstream_insecure,
                sentinel_tls: self.sentinel_tls,
                upstream_user: self.upstream_user,
                sentinel_user: self.sentinel_user,
                upstream_tls_name: parsed(self.upstream_tls_name, parse_host_name)?,
            },
            listen: self.listen.map(listen).transpose()?,
            listening: Listening {
                tls_cert: self.tls_cert,
                tls_key: self.tls_key,
                tls_client_ca: self.tls_client_ca,
                socket_mode: parsed(self.socket_mode, network::parse_mode)?,
                announce_host: parsed(self.announce_host, parse_host_name)?,
                node_ports: parsed(self.node_ports, network::parse_ports)?,
                sentinel_listen: parsed(self.sentinel_listen, network::parse_port_address)?,
                max_clients: parsed(self.max_clients, network::parse_max_clients)?,
                handshake_timeout: parsed(self.handshake_timeout, network::parse_timeout)?,
                max_buffered: parsed(self.max_buffered, parse_limit)?,
                keepalive: parsed(self.keepalive, network::parse_keepalive)?,
                proxy_protocol_from: parsed_list(self.proxy_protocol_from, network::parse_network)?,
                pinned_ports: parsed_list(self.pinned_ports, network::parse_pin)?,
            },
            admin: self.admin.map(socket_address).transpose()?,
            data_dir: self.data_dir,
            threads: self.threads.map(threads).transpose()?,
            instance: self.instance,
            allow_remote: self.allow_remote,
            pool: self.pool,
            cache_size: parsed(self.cache_size, parse_cache_size)?,
            drain_timeout: parsed(self.drain_timeout, parse_duration)?,
            unlink: self.unlink,
            async_flush: self.async_flush.map(Spanned::into_inner),
            max_write: parsed(self.max_write, parse_limit)?,
            probe_rate: self.probe_rate.map(probe_rate).transpose()?,
            stall_threshold: parsed(self.stall_threshold, parse_stall_threshold)?,
            history: self.history,
            history_size: parsed(self.history_size, parse_history_size)?,
            admin_cert: self.admin_cert,
            admin_key: self.admin_key,
            public_url: parsed(self.public_url, parse_public_url)?,
            key_metrics: self.key_metrics.map(key_metrics).transpose()?,
            alerts: alerts.transpose()?,
            notify,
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
            true => Err(Fault::name_taken()),
            false => check(item, &checked),
        };
        let subject = format!("{kind} {:?}", name(item));
        checked.push(outcome.map_err(|fault| locate(fault, &subject, fields))?);
    }
    Ok(checked)
}

fn locate(fault: Fault, subject: &str, fields: &Fields) -> Problem {
    let field = fields.get_ref().get_key_value(fault.field);
    Problem {
        span: field.map_or(fields.span(), |(field, _)| field.span()),
        complaint: format!("{subject}: {}", fault.complaint),
        help: fault.help.into(),
    }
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

fn parsed<T>(
    value: Option<Spanned<Written>>,
    parse: fn(&str) -> Result<T, (String, &'static str)>,
) -> Result<Option<T>, Problem> {
    let parse = |value: Spanned<Written>| {
        parse(&value.get_ref().text()).map_err(|(complaint, help)| problem(&value, complaint, help))
    };
    value.map(parse).transpose()
}

fn parsed_list<T>(
    list: Option<Spanned<Written>>,
    parse: fn(&str) -> Result<T, (String, &'static str)>,
) -> Result<Vec<T>, Problem> {
    let Some(list) = list.filter(|list| *list.get_ref() != Written::new([""; 0])) else {
        return Ok(Vec::new());
    };
    let items = list
        .get_ref()
        .items("this")
        .map_err(|fault| problem(&list, fault.complaint, fault.help))?;
    items
        .iter()
        .map(|item| parse(item))
        .collect::<Result<_, _>>()
        .map_err(|(complaint, help)| problem(&list, complaint, help))
}
