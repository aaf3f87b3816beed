//! Every command, and the flags of those that ask a running proxy.

use super::{
    alert::AlertCommand,
    proxy_args::{Guards, ProxyArgs},
    rule::RuleCommand,
};
use crate::{
    admin::{self, Client, Ranked},
    config::{self, AdminAddress, NotASocketAddress},
    detect::Ranking,
    report::text,
};
use clap::{
    Args, Parser, Subcommand,
    builder::{PossibleValuesParser, RangedU64ValueParser, TypedValueParser},
};
use jiff::{Timestamp, tz::TimeZone};
use std::path::PathBuf;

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
    /// SIGHUP. SIGTERM and Ctrl-C drain the clients and exit. SIGUSR2 restarts it without
    /// refusing a connection.
    Proxy(Box<ProxyArgs>),
    /// Try it out on a throwaway Redis, with a shop's traffic and planted faults.
    ///
    /// It starts its own Redis, fetching one if there is none, and removes it on Ctrl-C.
    Demo(DemoArgs),
    /// Print a link that signs a browser in to the dashboard.
    ///
    /// The link holds the token, so treat it as a password.
    Page(PageArgs),
    /// Watch hot and big keys and stalls live.
    Top(Target),
    /// List the hottest keys and who uses them.
    Hot {
        #[command(flatten)]
        ranked: HotArgs,
        #[command(flatten)]
        shard: Shard,
    },
    /// List the biggest keys, how fast they grow, and big replies.
    Big(BigArgs),
    /// Roll traffic up by group, and by the patterns found in key names.
    Groups(HotArgs),
    /// List the apps that send the most, and their hottest keys.
    Callers(HotArgs),
    /// List the nodes and their load, and the keys and hash tags that make it uneven.
    Nodes(HotArgs),
    /// List the times that Redis kept everyone waiting, and what caused each.
    Stalls(ListArgs),
    /// List or silence alerts, or send a test.
    #[command(subcommand)]
    Alert(AlertCommand),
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
    Doctor(Box<DoctorArgs>),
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
    #[arg(default_value_t = config::DEFAULT_ADMIN.into())]
    admin: AdminAddress,

    /// For an https:// address, the PEM certificates to trust in place of the system's.
    #[arg(long, value_name = "FILE", env = "RESPGUARD_ADMIN_CA")]
    admin_ca: Option<PathBuf>,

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
pub struct Past {
    /// Look at the history: '20m ago', 03:02, '2027-01-31 03:02' or RFC 3339.
    #[arg(long, value_name = "TIME")]
    #[arg(value_parser = |text: &str| admin::parse_moment(text, Timestamp::now(), Some(&TimeZone::system())))]
    pub at: Option<Timestamp>,
}

#[derive(Args)]
pub struct Shard {
    /// Only the keys on this node of a Cluster, as `respguard nodes` names it.
    #[arg(long, value_name = "HOST:PORT")]
    pub node: Option<String>,
}

#[derive(Args)]
pub struct PageArgs {
    /// Use the read-only token, which outlives a restart: for a wall screen.
    #[arg(long)]
    pub read_only: bool,

    #[command(flatten)]
    pub target: Target,
}

#[derive(Args)]
pub struct ListArgs {
    /// How many to list.
    #[arg(long, value_name = "N", default_value = "20", value_parser = one_to(admin::MAX_LIMIT))]
    pub limit: usize,

    #[command(flatten)]
    pub past: Past,

    #[command(flatten)]
    pub view: ViewArgs,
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

    #[command(flatten)]
    pub list: ListArgs,
}

#[derive(Args)]
pub struct BigArgs {
    /// How many keys to list.
    #[arg(long, value_name = "N", default_value = "100", value_parser = one_to(admin::MAX_LIMIT))]
    pub limit: usize,

    #[command(flatten)]
    pub shard: Shard,

    #[command(flatten)]
    pub past: Past,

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
    pub past: Past,

    #[command(flatten)]
    pub view: ViewArgs,
}

#[derive(Args)]
pub struct DoctorArgs {
    /// The server, written as for `respguard proxy`.
    #[arg(long, value_name = "ADDR", env = "RESPGUARD_UPSTREAM", hide_env_values = true)]
    pub upstream: Option<String>,

    /// A config file that names the server.
    #[arg(long, value_name = "FILE", env = "RESPGUARD_CONFIG")]
    pub config: Option<PathBuf>,

    #[command(flatten)]
    pub view: ViewArgs,

    #[command(flatten)]
    pub dialing: config::Dialing,
}

#[derive(Args)]
pub struct CheckArgs {
    /// The file to check.
    #[arg(env = "RESPGUARD_CONFIG", default_value = "respguard.toml")]
    pub file: PathBuf,
}

impl HotArgs {
    pub fn rows(&self) -> Ranked {
        Ranked {
            window_seconds: self.window,
            by: self.by,
            limit: self.list.limit,
            at: self.list.past.at,
        }
    }
}

impl Target {
    pub fn client(&self) -> anyhow::Result<Client> {
        Client::new(self.admin.clone(), self.data_dir.clone(), self.admin_ca.as_deref())
    }

    /// What to add to another command so that it reaches the same proxy.
    pub fn flags(&self) -> String {
        let paths = [("data-dir", &self.data_dir), ("admin-ca", &self.admin_ca)]
            .into_iter()
            .filter_map(|(flag, path)| {
                Some(format!(" --{flag} {}", text::quoted(&path.as_ref()?.to_string_lossy())))
            });
        text::admin_flag(&self.admin) + &paths.collect::<String>()
    }
}

pub fn admin_address(text: &str) -> Result<AdminAddress, String> {
    text.parse().map_err(|error: NotASocketAddress| {
        config::with_help((error.to_string(), NotASocketAddress::HELP))
    })
}

pub fn one_to(most: usize) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=most as u64)
}
