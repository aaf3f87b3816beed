//! Every command and flag, with its help.

use super::{WrongCall, rule::RuleCommand};
use crate::{
    admin::{self, Client},
    config::{self, BadAddress, NotASocketAddress, Options, Size, UpstreamAddress},
    detect::Ranking,
    report::text,
};
use clap::{
    Args, Parser, Subcommand,
    builder::{BoolishValueParser, PossibleValuesParser, RangedU64ValueParser, TypedValueParser},
};
use std::{net::SocketAddr, path::PathBuf, time::Duration};

/// A transparent Redis and Valkey proxy that finds hot and big keys and guards writes.
#[derive(Parser)]
#[command(name = "respguard", version, max_term_width = 100)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Stand in front of Redis: point your apps at --listen.
    ///
    /// With no rule and no flag it only watches, and changes or refuses nothing. A flag beats the
    /// environment, which beats the config file. The file is read again when it changes, and on
    /// SIGHUP. SIGTERM and Ctrl-C drain the clients and exit.
    Proxy(ProxyArgs),
    /// Try it out on a throwaway Redis, with a shop's traffic and planted faults.
    ///
    /// It starts its own Redis, fetching one if there is none, and removes it on Ctrl-C.
    Demo(DemoArgs),
    /// Watch hot and big keys live.
    Top(Target),
    /// List the hottest keys and who uses them.
    Hot(HotArgs),
    /// List the biggest keys, how fast they grow, and big replies.
    Big(BigArgs),
    /// Roll traffic up by group, and by the patterns found in key names.
    Groups(HotArgs),
    /// Show everything that is known of one key, with advice.
    Key(KeyArgs),
    /// List, add, remove or pause the rules of a running proxy.
    #[command(subcommand)]
    Rule(RuleCommand),
    /// Show the proxy's health, traffic and rules. Fails if the upstream does not answer.
    Status(ViewArgs),
    /// Validate a config file, and find rules that can never match.
    Check(CheckArgs),
    /// Audit the server's settings, and print the commands that fix them. Changes nothing.
    ///
    /// Without --upstream or --config, it asks the running proxy to examine its upstream.
    Doctor(DoctorArgs),
}

#[derive(Args)]
pub struct ProxyArgs {
    /// The Redis or Valkey server: host:port, or redis://user:password@host:port.
    ///
    /// A login here serves only respguard's own queries, such as the prober's. Clients log in for
    /// themselves. Prefer the environment variable, since other users can read a command line.
    #[arg(long, value_name = "ADDR", env = "RESPGUARD_UPSTREAM", hide_env_values = true)]
    upstream: Option<String>,

    /// Where apps connect [default: 127.0.0.1:6380].
    #[arg(long, value_name = "ADDR", env = "RESPGUARD_LISTEN", value_parser = socket_address)]
    listen: Option<SocketAddr>,

    /// Where the API, metrics and health checks are served [default: 127.0.0.1:9380].
    #[arg(long, value_name = "ADDR", env = "RESPGUARD_ADMIN", value_parser = admin_address)]
    admin: Option<SocketAddr>,

    /// A TOML file with settings and rules.
    #[arg(long, value_name = "FILE", env = "RESPGUARD_CONFIG")]
    pub config: Option<PathBuf>,

    #[command(flatten)]
    guards: Guards,

    /// How many keys the prober may ask about in a second; 0 turns it off [default: 100].
    ///
    /// A key costs up to four commands that take constant time, on a connection of its own.
    #[arg(long, value_name = "N", env = "RESPGUARD_PROBE_RATE")]
    #[arg(value_parser = RangedU64ValueParser::<usize>::new().range(0..=config::MAX_PROBE_RATE as u64))]
    probe_rate: Option<usize>,

    /// Where the admin token and added rules are kept [default: ~/.local/state/respguard].
    #[arg(long, value_name = "DIR", env = "RESPGUARD_DATA_DIR")]
    data_dir: Option<PathBuf>,

    /// Worker threads [default: the CPU quota, at most 16].
    #[arg(long, value_name = "N", env = "RESPGUARD_THREADS", value_parser = one_to(config::MAX_THREADS))]
    threads: Option<usize>,

    /// Names this proxy in every caller [default: the host's name].
    ///
    /// A sidecar sees only 127.0.0.1, so give it the name of its app or pod.
    #[arg(long, value_name = "NAME", env = "RESPGUARD_INSTANCE")]
    instance: Option<String>,

    /// Listen beyond loopback although Redis is on this host.
    ///
    /// Redis then takes remote clients for local ones, and its protected mode no longer keeps them
    /// out. Use this only if it needs a password or the network is trusted.
    #[arg(long, env = "RESPGUARD_ALLOW_REMOTE", value_name = "BOOL", value_parser = BoolishValueParser::new())]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true", hide_possible_values = true)]
    allow_remote: Option<bool>,

    /// How long busy clients get to finish after SIGTERM [default: 8s].
    #[arg(long, value_name = "TIME", env = "RESPGUARD_DRAIN_TIMEOUT")]
    #[arg(value_parser = |text: &str| config::parse_duration(text).map_err(with_help))]
    drain_timeout: Option<Duration>,
}

#[derive(Args)]
pub struct Guards {
    /// Send DEL as UNLINK, so that deleting a big key does not stall Redis.
    ///
    /// The reply is the same. A DEL is left alone unless its user may run both commands.
    #[arg(long, env = "RESPGUARD_UNLINK", value_name = "BOOL", value_parser = BoolishValueParser::new())]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true", hide_possible_values = true)]
    pub unlink: Option<bool>,

    /// With --unlink, also send FLUSHDB and FLUSHALL as ASYNC when they name no mode.
    #[arg(long, env = "RESPGUARD_ASYNC_FLUSH", value_name = "BOOL", value_parser = BoolishValueParser::new())]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true", hide_possible_values = true)]
    pub async_flush: Option<bool>,

    /// Refuse writes that bring more than this to one key.
    ///
    /// The client gets a GUARD error and the old value stays: `--max-write 50kb`. As in redis.conf,
    /// 1k is 1000 bytes and 1kb is 1024.
    #[arg(long, value_name = "SIZE", env = "RESPGUARD_MAX_WRITE")]
    #[arg(value_parser = |text: &str| config::parse_limit(text).map_err(with_help))]
    pub max_write: Option<Size>,
}

#[derive(Args)]
pub struct DemoArgs {
    #[command(flatten)]
    pub guards: Guards,
}

/// Which running proxy to ask.
#[derive(Args)]
pub struct Target {
    /// The proxy's admin address.
    ///
    /// Its token is taken from RESPGUARD_TOKEN or, for a proxy on this host, from its token file.
    #[arg(long, value_name = "ADDR", env = "RESPGUARD_ADMIN", value_parser = admin_address)]
    #[arg(default_value_t = config::DEFAULT_ADMIN)]
    admin: SocketAddr,

    /// The proxy's --data-dir, if it runs as another user.
    #[arg(long, value_name = "DIR", env = "RESPGUARD_DATA_DIR")]
    data_dir: Option<PathBuf>,
}

#[derive(Args)]
pub struct ViewArgs {
    #[command(flatten)]
    pub target: Target,

    /// Print what the API returns, with every field and nothing shortened.
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct HotArgs {
    /// How far back to look, from 1s to 5m.
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = admin::parse_window)]
    pub window: usize,

    /// What to rank by.
    #[arg(long, default_value = "requests")]
    #[arg(value_parser = PossibleValuesParser::new(["requests", "bytes"])
        .map(|by| if by == "bytes" { Ranking::Bytes } else { Ranking::Requests }))]
    pub by: Ranking,

    /// How many to list.
    #[arg(long, value_name = "N", default_value = "20", value_parser = one_to(admin::MAX_LIMIT))]
    pub limit: usize,

    #[command(flatten)]
    pub view: ViewArgs,
}

#[derive(Args)]
pub struct BigArgs {
    /// How many keys to list.
    #[arg(long, value_name = "N", default_value = "100", value_parser = one_to(admin::MAX_LIMIT))]
    pub limit: usize,

    #[command(flatten)]
    pub view: ViewArgs,
}

#[derive(Args)]
pub struct KeyArgs {
    /// The key, spelled as respguard shows it.
    pub key: String,

    /// Its database.
    #[arg(long, value_name = "N", default_value = "0")]
    pub db: u32,

    #[command(flatten)]
    pub view: ViewArgs,
}

#[derive(Args)]
pub struct DoctorArgs {
    /// The server: host:port, or redis://user:password@host:port.
    #[arg(long, value_name = "ADDR", env = "RESPGUARD_UPSTREAM", hide_env_values = true)]
    pub upstream: Option<String>,

    /// A config file that names the server.
    #[arg(long, value_name = "FILE", env = "RESPGUARD_CONFIG")]
    pub config: Option<PathBuf>,

    #[command(flatten)]
    pub view: ViewArgs,
}

#[derive(Args)]
pub struct CheckArgs {
    /// The file to check.
    #[arg(env = "RESPGUARD_CONFIG", default_value = "respguard.toml")]
    pub file: PathBuf,
}

impl ProxyArgs {
    pub fn into_options(self) -> Result<Options, WrongCall> {
        Ok(Options {
            upstream: parse_upstream(self.upstream.as_deref())?,
            probe_rate: self.probe_rate,
            listen: self.listen,
            admin: self.admin,
            data_dir: self.data_dir,
            threads: self.threads,
            instance: self.instance,
            allow_remote: self.allow_remote,
            drain_timeout: self.drain_timeout,
            ..self.guards.into()
        })
    }
}

impl From<Guards> for Options {
    fn from(Guards { unlink, async_flush, max_write }: Guards) -> Self {
        Self { unlink, async_flush, max_write, ..Self::default() }
    }
}

impl Target {
    pub fn client(&self) -> anyhow::Result<Client> {
        Client::new(self.admin, self.data_dir.clone())
    }

    /// What to add to another command so that it reaches the same proxy.
    pub fn flags(&self) -> String {
        let data_dir = self
            .data_dir
            .as_ref()
            .map(|dir| format!(" --data-dir {}", text::quoted(&dir.to_string_lossy())));
        text::admin_flag(self.admin) + &data_dir.unwrap_or_default()
    }
}

/// Not left to clap, whose errors repeat the value and so the password.
pub fn parse_upstream(text: Option<&str>) -> Result<Option<UpstreamAddress>, WrongCall> {
    text.map(str::parse).transpose().map_err(|error: BadAddress| WrongCall {
        complaint: format!("--upstream: {error}"),
        help: BadAddress::HELP,
    })
}

fn with_help((complaint, help): (String, &str)) -> String {
    format!("{complaint}\n  help: {help}")
}

fn socket_address(text: &str) -> Result<SocketAddr, String> {
    config::parse_socket_address(text)
        .map_err(|error| with_help((error.to_string(), NotASocketAddress::HELP)))
}

/// Start-up prints this address as a URL, and people paste that.
fn admin_address(text: &str) -> Result<SocketAddr, String> {
    socket_address(text.trim_start_matches("http://").trim_end_matches('/'))
}

fn one_to(most: usize) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=most as u64)
}
