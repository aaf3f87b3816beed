//! The flags that a proxy runs with.

use super::{
    WrongCall,
    args::{admin_address, one_to},
};
use crate::config::{
    self, BadAddress, Dialing, ListenAddress, Listening, NotASocketAddress, Options, Size,
    UpstreamAddress, flag, with_help,
};
use clap::{
    Args,
    builder::{BoolishValueParser, RangedU64ValueParser},
};
use std::{net::SocketAddr, path::PathBuf, time::Duration};

#[derive(Args)]
pub struct ProxyArgs {
    /// Redis or Valkey: host:port, or a URL such as rediss://user:password@host:port for TLS.
    ///
    /// Also unix:///path, redis+cluster://seed,seed and redis+sentinel://host:port,host:port/NAME.
    ///
    /// A login here serves only respguard's own queries, such as the prober's. Clients log in for
    /// themselves. Prefer the environment variable, since other users can read a command line.
    #[arg(long, value_name = "ADDR", env = "RESPGUARD_UPSTREAM", hide_env_values = true)]
    upstream: Option<String>,

    /// Where apps connect: host:port or unix:///path [default: 127.0.0.1:6380].
    #[arg(long, value_name = "ADDR", env = "RESPGUARD_LISTEN", value_parser = listen_address)]
    listen: Option<ListenAddress>,

    /// Take the ports of the respguard that is on --listen, if one is, which then drains and exits.
    ///
    /// No connection is refused. SIGUSR2 makes a running proxy start its own successor.
    #[arg(long)]
    pub takeover: bool,

    /// Where the page, the API, metrics and health checks are served [default: 127.0.0.1:9380].
    #[arg(long, value_name = "ADDR", env = "RESPGUARD_ADMIN")]
    #[arg(value_parser = |text: &str| admin_address(text).map(|admin| admin.socket))]
    admin: Option<SocketAddr>,

    /// A PEM certificate chain with which the admin side serves TLS. Needs --admin-key.
    #[arg(long, value_name = "FILE", env = "RESPGUARD_ADMIN_CERT")]
    admin_cert: Option<PathBuf>,

    /// Its private key.
    #[arg(long, value_name = "FILE", env = "RESPGUARD_ADMIN_KEY")]
    admin_key: Option<PathBuf>,

    /// Where people reach the page, for the links in alerts [default: the admin address].
    #[arg(long, value_name = "URL", env = "RESPGUARD_PUBLIC_URL")]
    #[arg(value_parser = flag(config::parse_public_url))]
    public_url: Option<url::Url>,

    /// A TOML file with settings and rules.
    #[arg(long, value_name = "FILE", env = "RESPGUARD_CONFIG")]
    pub config: Option<PathBuf>,

    #[command(flatten)]
    guards: Guards,

    /// Send ordinary commands over a few shared connections, which saves CPU here and in Redis.
    ///
    /// Each client still has its own connection, for all that has state or blocks, so this saves no
    /// connections. Clients' passwords are kept in memory. docs/pool.md lists the little that differs.
    #[arg(long, env = "RESPGUARD_POOL", value_name = "BOOL", value_parser = BoolishValueParser::new())]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true", hide_possible_values = true)]
    pool: Option<bool>,

    /// The most memory that the replies kept by cache rules may take [default: 64mb].
    #[arg(long, value_name = "SIZE", env = "RESPGUARD_CACHE_SIZE")]
    #[arg(value_parser = flag(config::parse_cache_size))]
    cache_size: Option<Size>,

    /// How many keys the prober may ask about in a second; 0 turns it off [default: 100].
    ///
    /// A key costs up to four commands that take constant time, on a connection of its own.
    #[arg(long, value_name = "N", env = "RESPGUARD_PROBE_RATE")]
    #[arg(value_parser = RangedU64ValueParser::<usize>::new().range(0..=config::MAX_PROBE_RATE as u64))]
    probe_rate: Option<usize>,

    /// How long Redis must keep everyone waiting for it to count as a stall [default: 20ms].
    #[arg(long, value_name = "TIME", env = "RESPGUARD_STALL_THRESHOLD")]
    #[arg(value_parser = flag(config::parse_stall_threshold))]
    stall_threshold: Option<Duration>,

    /// Keep 15 days of history in the data folder [default: true].
    #[arg(long, env = "RESPGUARD_HISTORY", value_name = "BOOL", value_parser = BoolishValueParser::new())]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true", hide_possible_values = true)]
    history: Option<bool>,

    /// The most disk that the history may take; past it, the oldest goes [default: 500m].
    #[arg(long, value_name = "SIZE", env = "RESPGUARD_HISTORY_SIZE")]
    #[arg(value_parser = flag(config::parse_history_size))]
    history_size: Option<Size>,

    /// Give this many of the hottest keys, and of the biggest, series of their own [default: 0].
    ///
    /// /metrics needs no token, so whoever can reach it then sees their names.
    #[arg(long, value_name = "N", env = "RESPGUARD_KEY_METRICS")]
    #[arg(value_parser = RangedU64ValueParser::<usize>::new().range(0..=config::MAX_KEY_METRICS as u64))]
    key_metrics: Option<usize>,

    /// Where the tokens, added rules and history are kept [default: ~/.local/state/respguard].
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
    #[arg(value_parser = flag(config::parse_duration))]
    drain_timeout: Option<Duration>,

    #[command(flatten)]
    dialing: Dialing,

    #[command(flatten)]
    listening: Listening,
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
    #[arg(value_parser = flag(config::parse_limit))]
    pub max_write: Option<Size>,
}

impl ProxyArgs {
    pub fn into_options(self) -> Result<Options, WrongCall> {
        Ok(Options {
            upstream: parse_upstream(self.upstream.as_deref())?,
            probe_rate: self.probe_rate,
            stall_threshold: self.stall_threshold,
            history: self.history,
            history_size: self.history_size,
            admin_cert: self.admin_cert,
            admin_key: self.admin_key,
            public_url: self.public_url,
            key_metrics: self.key_metrics,
            pool: self.pool,
            cache_size: self.cache_size,
            dialing: self.dialing,
            listen: self.listen,
            listening: self.listening,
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

/// Not left to clap, whose errors repeat the value and so the password.
pub fn parse_upstream(text: Option<&str>) -> Result<Option<UpstreamAddress>, WrongCall> {
    text.map(str::parse).transpose().map_err(|error: BadAddress| WrongCall {
        complaint: format!("--upstream: {error}"),
        help: BadAddress::HELP,
    })
}

fn listen_address(text: &str) -> Result<ListenAddress, String> {
    text.parse()
        .map_err(|error: NotASocketAddress| with_help((error.to_string(), NotASocketAddress::HELP)))
}
