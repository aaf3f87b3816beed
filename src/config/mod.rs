//! Settings, from flags, the environment and a file, validated once.

mod address;
mod alerts;
mod client;
mod file;
mod group;
mod network;
mod notify;
mod rule;
mod secret;
mod size;
#[cfg(test)]
mod tests;
mod written;

pub use address::{
    AdminAddress, BadAddress, Host, ListenAddress, Login, NotASocketAddress, Place, Shape,
    UpstreamAddress, parse_host_name, parse_socket_address,
};
pub use alerts::Alerts;
pub use client::{ClientPattern, Naming};
pub use file::{ConfigError, load, parse, read};
pub use group::{Bound, Group, Levels};
pub use network::{Dialing, Listening, flag, with_help};
pub use notify::{Format, Severity, Target, parse_web_url};
pub use rule::{MAX_RULES, Mode, Rule, RuleEffect, RuleId, WrittenRule};
pub use secret::{read_secret, secret_variable};
pub use size::{NotASize, Size};
pub use written::{Fault, Written};

use std::{
    net::{IpAddr, Ipv4Addr, SocketAddr},
    path::PathBuf,
    time::Duration,
};
use url::Url;
use written::{check_name, check_patterns};

pub const DEFAULT_LISTEN: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 6380);
pub const DEFAULT_ADMIN: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 9380);
pub const MAX_THREADS: usize = 256;
pub const MAX_PROBE_RATE: usize = 10_000;

pub const MAX_KEY_METRICS: usize = 100;
pub const DEFAULT_STALL_THRESHOLD: Duration = Duration::from_millis(20);

const DEFAULT_PROBE_RATE: usize = 100;
const DEFAULT_HISTORY_SIZE: Size = Size(500_000_000);
const DEFAULT_CACHE_SIZE: Size = Size(64 << 20);
const LEAST_ROOM: Size = Size(1_000_000);

/// One Redis cannot keep more threads busy, and each costs memory on a host without a CPU quota.
const MAX_DEFAULT_THREADS: usize = 16;
/// Inside the ten seconds that Docker allows before it kills.
const DEFAULT_DRAIN_TIMEOUT: Duration = Duration::from_secs(8);

/// The names of the rules that the two shorthand settings stand for.
const MAX_WRITE_RULE: &str = "max-write";
const UNLINK_RULE: &str = "unlink";

/// What one source says. Anything may be left out.
#[derive(Clone, Debug, Default)]
pub struct Options {
    pub upstream: Option<UpstreamAddress>,
    pub dialing: Dialing,
    pub listen: Option<ListenAddress>,
    pub listening: Listening,
    pub admin: Option<SocketAddr>,
    pub data_dir: Option<PathBuf>,
    pub threads: Option<usize>,
    pub instance: Option<String>,
    pub allow_remote: Option<bool>,
    pub pool: Option<bool>,
    pub cache_size: Option<Size>,
    pub drain_timeout: Option<Duration>,
    pub unlink: Option<bool>,
    pub async_flush: Option<bool>,
    pub max_write: Option<Size>,
    pub probe_rate: Option<usize>,
    pub stall_threshold: Option<Duration>,
    pub history: Option<bool>,
    pub history_size: Option<Size>,
    pub admin_cert: Option<PathBuf>,
    pub admin_key: Option<PathBuf>,
    pub public_url: Option<Url>,
    pub key_metrics: Option<usize>,
    pub alerts: Option<Alerts>,
    pub notify: Vec<Target>,
    pub rules: Vec<Rule>,
    pub groups: Vec<Group>,
    pub redact: Vec<String>,
}

/// Everything that a proxy runs with.
#[derive(Clone, Debug)]
pub struct Settings {
    pub upstream: UpstreamAddress,
    pub dialing: Dialing,
    pub listen: ListenAddress,
    pub listening: Listening,
    pub admin: SocketAddr,
    pub data_dir: Option<PathBuf>,
    pub threads: usize,
    /// `None` means the host's name.
    pub instance: Option<String>,
    pub allow_remote: bool,
    pub pool: bool,
    pub cache_size: Size,
    pub drain_timeout: Duration,
    /// The most that the history may take on disk. `None` if none is kept.
    pub history_size: Option<Size>,
    /// With both, the admin side serves TLS.
    pub admin_cert: Option<PathBuf>,
    pub admin_key: Option<PathBuf>,
    pub reloadable: Reloadable,
    pub source: Option<Source>,
}

/// The settings that can change while the proxy runs.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Reloadable {
    pub rules: Vec<Rule>,
    pub groups: Vec<Group>,
    pub redact: Vec<String>,
    /// How many keys may be probed in a second.
    pub probe_rate: usize,
    pub stall_threshold: Duration,
    /// Where people reach the page, for the links in alerts.
    pub public_url: Option<Url>,
    /// How many of the hottest keys, and of the biggest, get series of their own.
    pub key_metrics: usize,
    pub alerts: Alerts,
    pub notify: Vec<Target>,
}

/// A config file, and the flags and variables that beat it.
#[derive(Clone, Debug)]
pub struct Source {
    pub path: PathBuf,
    /// What the file held when it was read.
    pub text: String,
    pub is_file: bool,
    pub overrides: Options,
}

impl Options {
    /// Fills what `self` leaves out from `weaker`.
    pub fn over(self, weaker: Self) -> Self {
        Self {
            upstream: self.upstream.or(weaker.upstream),
            dialing: self.dialing.over(weaker.dialing),
            listen: self.listen.or(weaker.listen),
            listening: self.listening.over(weaker.listening),
            admin: self.admin.or(weaker.admin),
            data_dir: self.data_dir.or(weaker.data_dir),
            threads: self.threads.or(weaker.threads),
            instance: self.instance.or(weaker.instance),
            allow_remote: self.allow_remote.or(weaker.allow_remote),
            pool: self.pool.or(weaker.pool),
            cache_size: self.cache_size.or(weaker.cache_size),
            drain_timeout: self.drain_timeout.or(weaker.drain_timeout),
            unlink: self.unlink.or(weaker.unlink),
            max_write: self.max_write.or(weaker.max_write),
            async_flush: self.async_flush.or(weaker.async_flush),
            probe_rate: self.probe_rate.or(weaker.probe_rate),
            stall_threshold: self.stall_threshold.or(weaker.stall_threshold),
            history: self.history.or(weaker.history),
            history_size: self.history_size.or(weaker.history_size),
            admin_cert: self.admin_cert.or(weaker.admin_cert),
            admin_key: self.admin_key.or(weaker.admin_key),
            public_url: self.public_url.or(weaker.public_url),
            key_metrics: self.key_metrics.or(weaker.key_metrics),
            alerts: self.alerts.or(weaker.alerts),
            notify: [self.notify, weaker.notify].concat(),
            rules: [self.rules, weaker.rules].concat(),
            groups: [self.groups, weaker.groups].concat(),
            redact: [self.redact, weaker.redact].concat(),
        }
    }

    /// The written rules, then those that `max_write` and `unlink` stand for.
    pub fn all_rules(&self) -> Vec<Rule> {
        let max_write =
            self.max_write.map(|limit| Rule::new(MAX_WRITE_RULE, RuleEffect::MaxWrite(limit)));
        let effect = RuleEffect::Unlink { async_flush: self.async_flush == Some(true) };
        let unlink = (self.unlink == Some(true)).then(|| Rule::new(UNLINK_RULE, effect));
        self.rules.iter().cloned().chain(max_write).chain(unlink).collect()
    }

    pub fn reloadable(&self) -> Reloadable {
        Reloadable {
            rules: self.all_rules(),
            groups: self.groups.clone(),
            redact: self.redact.clone(),
            probe_rate: self.probe_rate.unwrap_or(DEFAULT_PROBE_RATE),
            stall_threshold: self.stall_threshold.unwrap_or(DEFAULT_STALL_THRESHOLD),
            public_url: self.public_url.clone(),
            key_metrics: self.key_metrics.unwrap_or(0),
            alerts: self.alerts.clone().unwrap_or_default(),
            notify: self.notify.clone(),
        }
    }

    /// Applies the defaults. Only the upstream has none.
    pub fn into_settings(self) -> Option<Settings> {
        // The standard library reads the cgroup's CPU quota and the affinity mask.
        let cpus = || std::thread::available_parallelism().map_or(1, usize::from);
        Some(Settings {
            reloadable: self.reloadable(),
            source: None,
            upstream: self.upstream?,
            dialing: self.dialing,
            listen: self.listen.unwrap_or(DEFAULT_LISTEN.into()),
            listening: self.listening,
            admin: self.admin.unwrap_or(DEFAULT_ADMIN),
            data_dir: self.data_dir,
            threads: self.threads.unwrap_or_else(|| cpus().min(MAX_DEFAULT_THREADS)),
            instance: self.instance,
            allow_remote: self.allow_remote.unwrap_or(false),
            pool: self.pool.unwrap_or(false),
            cache_size: self.cache_size.unwrap_or(DEFAULT_CACHE_SIZE),
            drain_timeout: self.drain_timeout.unwrap_or(DEFAULT_DRAIN_TIMEOUT),
            history_size: (self.history != Some(false))
                .then(|| self.history_size.unwrap_or(DEFAULT_HISTORY_SIZE)),
            admin_cert: self.admin_cert,
            admin_key: self.admin_key,
        })
    }
}

impl Settings {
    /// Finds settings that do not go together. The error is the complaint and its fix.
    pub fn check(&self) -> Result<(), (String, &'static str)> {
        self.dialing.check(&self.upstream)?;
        self.listening.check(&self.upstream, &self.listen)
    }

    /// How the command line reaches this proxy.
    pub fn admin_address(&self) -> AdminAddress {
        let tls_name = self.admin_cert.as_ref().map(|_| {
            let public = self.reloadable.public_url.as_ref().and_then(Url::host_str);
            public.unwrap_or("localhost").into()
        });
        AdminAddress { socket: self.admin, tls_name }
    }

    pub fn data_folder(&self) -> Option<PathBuf> {
        self.data_dir.clone().or_else(default_data_dir)
    }

    /// The settings that differ from `other`'s and take a restart to change.
    pub fn fixed_differences(&self, other: &Self) -> Vec<&'static str> {
        let differences = [
            ("upstream", self.upstream != other.upstream),
            ("how the upstream is reached", self.dialing != other.dialing),
            ("listen", self.listen != other.listen),
            ("how clients are let in", self.listening != other.listening),
            ("admin", self.admin != other.admin),
            ("data_dir", self.data_dir != other.data_dir),
            ("threads", self.threads != other.threads),
            ("instance", self.instance != other.instance),
            ("allow_remote", self.allow_remote != other.allow_remote),
            ("pool", self.pool != other.pool),
            ("cache_size", self.cache_size != other.cache_size),
            ("drain_timeout", self.drain_timeout != other.drain_timeout),
            ("history or history_size", self.history_size != other.history_size),
            ("admin_cert", self.admin_cert != other.admin_cert),
            ("admin_key", self.admin_key != other.admin_key),
        ];
        differences.into_iter().filter(|(_, differs)| *differs).map(|(name, _)| name).collect()
    }
}

/// Where a proxy keeps its files, unless told otherwise.
pub fn default_data_dir() -> Option<PathBuf> {
    use etcetera::BaseStrategy;
    // On macOS too this is the XDG layout, as command-line tools have it.
    Some(etcetera::choose_base_strategy().ok()?.state_dir()?.join("respguard"))
}

/// Parses a limit in bytes. The error is the complaint and its fix.
pub fn parse_limit(text: &str) -> Result<Size, (String, &'static str)> {
    match text.parse::<Size>() {
        Ok(Size(0)) => Err((
            "a limit of 0 would leave nothing below it".into(),
            "give a size such as \"50kb\", or leave the setting out for no limit",
        )),
        Ok(size) => Ok(size),
        Err(error) => Err((error.to_string(), NotASize::HELP)),
    }
}

pub fn parse_history_size(text: &str) -> Result<Size, (String, &'static str)> {
    match parse_limit(text)? {
        size if size.0 >= LEAST_ROOM.0 => Ok(size),
        _ => Err(("history_size is under 1mb".into(), "to keep none, set history to false")),
    }
}

pub fn parse_cache_size(text: &str) -> Result<Size, (String, &'static str)> {
    match text.parse::<Size>() {
        Ok(size) if size.0 < LEAST_ROOM.0 => Err((
            "cache_size is under a megabyte".into(),
            "give a size with its unit, such as \"64mb\"",
        )),
        _ => parse_limit(text),
    }
}

pub fn parse_stall_threshold(text: &str) -> Result<Duration, (String, &'static str)> {
    match parse_duration(text)? {
        time if time >= Duration::from_millis(5) => Ok(time),
        _ => Err(("stall_threshold is under 5ms".into(), "shorter pauses are everyday noise")),
    }
}

pub fn parse_public_url(text: &str) -> Result<Url, (String, &'static str)> {
    let is_bare = |url: &Url| url.username().is_empty() && url.password().is_none();
    parse_web_url(text).filter(is_bare).ok_or_else(|| {
        (
            "public_url is not a web address without a login".into(),
            "write https://HOST or http://HOST:PORT",
        )
    })
}

/// Parses a span of time such as `10s` or `5m`. The error is the complaint and its fix.
pub fn parse_duration(text: &str) -> Result<Duration, (String, &'static str)> {
    let in_days_too =
        |span: jiff::Span| span.to_duration(jiff::SpanRelativeTo::days_are_24_hours()).ok();
    let parsed = text.trim().parse().ok().and_then(in_days_too);
    parsed.and_then(|signed| signed.try_into().ok()).ok_or_else(|| {
        (
            format!("{text:?} is not a duration"),
            "write a number and a unit, such as \"10s\" or \"5m\"",
        )
    })
}
