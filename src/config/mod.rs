//! Settings, from flags, the environment and a file, validated once.

mod address;
mod client;
mod file;
mod group;
mod rule;
mod size;
mod written;

pub use address::{BadAddress, Login, NotASocketAddress, UpstreamAddress, parse_socket_address};
pub use client::{ClientPattern, Naming};
pub use file::{ConfigError, load, parse, read};
pub use group::{Bound, Group, Levels};
pub use rule::{MAX_RULES, Mode, Rule, RuleEffect, RuleId, WrittenRule};
pub use size::{NotASize, Size};
pub use written::{Fault, Written};

use std::{
    net::{IpAddr, Ipv4Addr, SocketAddr},
    path::PathBuf,
    time::Duration,
};
use written::{check_name, check_patterns};

pub const DEFAULT_LISTEN: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 6380);
pub const DEFAULT_ADMIN: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 9380);
pub const MAX_THREADS: usize = 256;
pub const MAX_PROBE_RATE: usize = 10_000;

const DEFAULT_PROBE_RATE: usize = 100;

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
    pub listen: Option<SocketAddr>,
    pub admin: Option<SocketAddr>,
    pub data_dir: Option<PathBuf>,
    pub threads: Option<usize>,
    pub instance: Option<String>,
    pub allow_remote: Option<bool>,
    pub drain_timeout: Option<Duration>,
    pub unlink: Option<bool>,
    pub async_flush: Option<bool>,
    pub max_write: Option<Size>,
    pub probe_rate: Option<usize>,
    pub rules: Vec<Rule>,
    pub groups: Vec<Group>,
    pub redact: Vec<String>,
}

/// Everything that a proxy runs with.
#[derive(Clone, Debug)]
pub struct Settings {
    pub upstream: UpstreamAddress,
    pub listen: SocketAddr,
    pub admin: SocketAddr,
    pub data_dir: Option<PathBuf>,
    pub threads: usize,
    /// `None` means the host's name.
    pub instance: Option<String>,
    pub allow_remote: bool,
    pub drain_timeout: Duration,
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
            listen: self.listen.or(weaker.listen),
            admin: self.admin.or(weaker.admin),
            data_dir: self.data_dir.or(weaker.data_dir),
            threads: self.threads.or(weaker.threads),
            instance: self.instance.or(weaker.instance),
            allow_remote: self.allow_remote.or(weaker.allow_remote),
            drain_timeout: self.drain_timeout.or(weaker.drain_timeout),
            unlink: self.unlink.or(weaker.unlink),
            max_write: self.max_write.or(weaker.max_write),
            async_flush: self.async_flush.or(weaker.async_flush),
            probe_rate: self.probe_rate.or(weaker.probe_rate),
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
            listen: self.listen.unwrap_or(DEFAULT_LISTEN),
            admin: self.admin.unwrap_or(DEFAULT_ADMIN),
            data_dir: self.data_dir,
            threads: self.threads.unwrap_or_else(|| cpus().min(MAX_DEFAULT_THREADS)),
            instance: self.instance,
            allow_remote: self.allow_remote.unwrap_or(false),
            drain_timeout: self.drain_timeout.unwrap_or(DEFAULT_DRAIN_TIMEOUT),
        })
    }
}

impl Settings {
    /// The settings that differ from `other`'s and take a restart to change.
    pub fn fixed_differences(&self, other: &Self) -> Vec<&'static str> {
        let differences = [
            ("upstream", self.upstream != other.upstream),
            ("listen", self.listen != other.listen),
            ("admin", self.admin != other.admin),
            ("data_dir", self.data_dir != other.data_dir),
            ("threads", self.threads != other.threads),
            ("instance", self.instance != other.instance),
            ("allow_remote", self.allow_remote != other.allow_remote),
            ("drain_timeout", self.drain_timeout != other.drain_timeout),
        ];
        differences.into_iter().filter(|(_, differs)| *differs).map(|(name, _)| name).collect()
    }
}

/// Where a proxy keeps its token and the rules that were added to it, unless told otherwise.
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
