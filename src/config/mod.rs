//! Settings, from flags, the environment and a file, validated once.

mod address;
mod file;
mod size;

pub use address::{BadAddress, Login, NotASocketAddress, UpstreamAddress, parse_socket_address};
pub use file::{ConfigError, load, parse};
pub use size::{NotASize, Size};

use crate::key::Globs;
use serde::{Deserialize, Serialize};
use std::{
    net::{IpAddr, Ipv4Addr, SocketAddr},
    path::PathBuf,
    time::Duration,
};

pub const DEFAULT_LISTEN: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 6380);
pub const DEFAULT_ADMIN: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 9380);
pub const MAX_THREADS: usize = 256;

/// One Redis cannot keep more threads busy, and each costs memory on a host without a CPU quota.
const MAX_DEFAULT_THREADS: usize = 16;
/// Inside the ten seconds that Docker allows before it kills.
const DEFAULT_DRAIN_TIMEOUT: Duration = Duration::from_secs(8);

/// The names of the rules that the two shorthand settings stand for.
const MAX_WRITE_RULE: &str = "max-write";
const UNLINK_RULE: &str = "unlink";

/// What one source says. Anything may be left out.
#[derive(Debug, Default)]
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
    pub max_write: Option<Size>,
    pub rules: Vec<Rule>,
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
    pub rules: Vec<Rule>,
}

#[derive(Clone, Debug)]
pub struct Rule {
    pub name: String,
    /// `None` means every key.
    pub keys: Option<Globs>,
    pub effect: RuleEffect,
    pub mode: Mode,
    /// Refuse even a script that declares several keys.
    pub scripts: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RuleEffect {
    MaxWrite(Size),
    Unlink,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    #[default]
    Enforce,
    /// Count and log what would have been done.
    Shadow,
}

impl Rule {
    /// An enforced rule for every key.
    pub fn new(name: &str, effect: RuleEffect) -> Self {
        Self { name: name.into(), keys: None, effect, mode: Mode::Enforce, scripts: false }
    }
}

impl std::fmt::Display for RuleEffect {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::MaxWrite(limit) => write!(f, "max_write {limit}"),
            Self::Unlink => f.write_str("unlink"),
        }
    }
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
            rules: [self.rules, weaker.rules].concat(),
        }
    }

    /// The written rules, then those that `max_write` and `unlink` stand for.
    pub fn all_rules(&self) -> Vec<Rule> {
        let max_write =
            self.max_write.map(|limit| Rule::new(MAX_WRITE_RULE, RuleEffect::MaxWrite(limit)));
        let unlink =
            (self.unlink == Some(true)).then(|| Rule::new(UNLINK_RULE, RuleEffect::Unlink));
        self.rules.iter().cloned().chain(max_write).chain(unlink).collect()
    }

    /// Applies the defaults. Only the upstream has none.
    pub fn into_settings(self) -> Option<Settings> {
        // The standard library reads the cgroup's CPU quota and the affinity mask.
        let cpus = || std::thread::available_parallelism().map_or(1, usize::from);
        Some(Settings {
            rules: self.all_rules(),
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

/// Parses a write limit. The error is the complaint and its fix.
pub fn parse_limit(text: &str) -> Result<Size, (String, &'static str)> {
    match text.parse::<Size>() {
        Ok(Size(0)) => Err((
            "a limit of 0 would refuse every write".into(),
            "give a size such as \"50kb\", or leave the setting out for no limit",
        )),
        Ok(size) => Ok(size),
        Err(error) => Err((error.to_string(), NotASize::HELP)),
    }
}

/// Parses a span of time such as `10s` or `5m`. The error is the complaint and its fix.
pub fn parse_duration(text: &str) -> Result<Duration, (String, &'static str)> {
    let parsed = text.trim().parse::<jiff::SignedDuration>().ok();
    parsed.and_then(|signed| signed.try_into().ok()).ok_or_else(|| {
        (
            format!("{text:?} is not a duration"),
            "write a number and a unit, such as \"10s\" or \"5m\"",
        )
    })
}
