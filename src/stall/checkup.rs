//! What the server says of itself: a few figures from INFO, and its slow log without the values.

use crate::{
    command::{Catalog, Layout, Role},
    detect::Micros,
};
use redis_protocol::resp2::types::{OwnedFrame, Resp2Frame};
use std::{collections::HashMap, net::SocketAddr};

/// The slow log keeps this many arguments, the last of which then counts the rest, and this many
/// bytes of each.
const KEPT_ARGUMENTS: usize = 32;
const KEPT_BYTES: usize = 128;

#[derive(Clone, Debug, Default)]
pub struct Checkup {
    /// When the questions were sent, and how long the first answer took.
    pub at: Micros,
    pub round_trip: Option<Micros>,
    /// Why the server gave no answer at all.
    pub failure: Option<String>,
    /// A script was still running, past the server's limit.
    pub is_busy: bool,
    /// Our end of the connection, as we know it and as the server does.
    pub address: Option<SocketAddr>,
    pub seen_as: Option<SocketAddr>,
    pub info: Option<Info>,
    /// `standalone`, `cluster` or `sentinel`.
    pub mode: Option<String>,
    pub follows_stall: bool,
    /// Asked for only after a stall.
    pub slow_log: Option<SlowLog>,
}

#[derive(Clone, Debug, Default)]
pub struct Info {
    pub server: String,

    pub uptime_seconds: u64,
    pub clock: Micros,
    pub memory: u64,
    pub max_memory: Option<u64>,
    pub policy: String,
    pub forks: u64,
    pub last_fork: Micros,
    /// Time spent so far.
    pub expiring: Micros,
    pub evicting: Micros,
    pub late_fsyncs: u64,
}

#[derive(Clone, Debug, Default)]
pub struct SlowLog {
    /// The newest first.
    pub entries: Vec<SlowEntry>,
    /// It holds every command that took this long, if that is known.
    pub threshold: Option<Micros>,
}

#[derive(Clone, Debug)]
pub struct SlowEntry {
    pub id: i64,
    /// When it ended, in whole seconds on the server's clock.
    pub second: u64,
    pub duration: Micros,
    pub command: Box<[u8]>,
    /// The first key, and whether that is only the start of its name.
    pub key: Option<(Box<[u8]>, bool)>,
    /// `None` for a Unix socket.
    pub address: Option<SocketAddr>,
    pub client_name: Box<[u8]>,
}

impl Checkup {
    /// Whether an entry could be one of our connections' under another address, as behind NAT.
    pub(super) fn may_be_disguised(&self, entry: &SlowEntry) -> bool {
        let Some((logged, own)) = entry.address.zip(self.address) else {
            // All clients of a Unix socket look alike.
            return entry.address.is_none() && self.address.is_none();
        };
        match self.seen_as {
            Some(seen) => seen != own && seen.ip() == logged.ip(),
            None => own.ip() != logged.ip(),
        }
    }
}

pub fn info_fields(reply: &str) -> impl Iterator<Item = (&str, &str)> {
    reply.lines().filter_map(|line| line.split_once(':'))
}

/// The product and its version. Valkey also gives the Redis version that it stands in for.
pub fn server_name<'a>(field: impl Fn(&str) -> Option<&'a str>) -> Option<String> {
    [("Valkey", "valkey_version"), ("Redis", "redis_version")]
        .into_iter()
        .find_map(|(name, version)| Some(format!("{name} {}", field(version)?)))
}

impl Info {
    pub fn parse(reply: &str) -> Option<Self> {
        let fields: HashMap<_, _> = info_fields(reply).collect();
        let figure = |name: &str| fields.get(name)?.parse::<u64>().ok();
        let count = |name| figure(name).unwrap_or(0);
        let text = |text: &str| crate::key::escape(text.as_bytes());
        Some(Self {
            server: text(&server_name(|name| fields.get(name).copied()).unwrap_or_default()),
            uptime_seconds: count("uptime_in_seconds"),
            clock: count("server_time_usec"),
            memory: figure("used_memory")?,
            max_memory: figure("maxmemory").filter(|most| *most > 0),
            policy: text(fields.get("maxmemory_policy").unwrap_or(&"")),
            forks: count("total_forks"),
            last_fork: count("latest_fork_usec"),
            expiring: count("expire_cycle_cpu_milliseconds").saturating_mul(1000),
            evicting: count("total_eviction_exceeded_time").saturating_mul(1000),
            late_fsyncs: count("aof_delayed_fsync"),
        })
    }
}

impl SlowEntry {
    pub fn parse(entry: &OwnedFrame, catalog: &Catalog) -> Option<Self> {
        use OwnedFrame::{Array, Integer};
        let Array(fields) = entry else { return None };
        let [Integer(id), Integer(second), Integer(duration), Array(words), address, name, ..] =
            &fields[..]
        else {
            return None;
        };
        let words: Vec<_> = words.iter().filter_map(Resp2Frame::as_bytes).collect();
        // A command that a script ran has no client, and is part of the script's own entry.
        let command =
            words.first().filter(|_| !matches!(address.as_bytes(), Some(b"" | b"?:0")))?;
        Some(Self {
            id: *id,
            second: second.unsigned_abs(),
            duration: duration.unsigned_abs(),
            command: command.to_ascii_uppercase().into(),
            key: first_key(&words, catalog)
                .map(|key| (key[..key.len().min(KEPT_BYTES)].into(), key.len() > KEPT_BYTES)),
            address: address.as_str().and_then(|address| address.parse().ok()),
            client_name: name.as_bytes().unwrap_or_default().into(),
        })
    }
}

fn first_key<'a>(words: &[&'a [u8]], catalog: &Catalog) -> Option<&'a [u8]> {
    let left_out = words.get(KEPT_ARGUMENTS - 1).and_then(|last| {
        let count = last.strip_prefix(b"... (")?.strip_suffix(b" more arguments)")?;
        str::from_utf8(count).ok()?.parse::<u32>().ok()
    });
    let words = &words[..words.len() - usize::from(left_out.is_some())];
    let count = (words.len() as u32).saturating_add(left_out.unwrap_or(0));
    let mut layout = Layout::new(catalog.find(words[0]), count);
    words[1..].iter().copied().find(|word| matches!(layout.take(word), Role::Key))
}
