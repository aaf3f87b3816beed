//! One key or one rule as labelled lines, for the command line and for `top`.

use super::{BigKey, ClientShare, Hits, HotKey, Touch, text};
use jiff::{Timestamp, tz::TimeZone};

/// A label, which is empty where a line goes on from the last, and its text.
pub type Field = (&'static str, String);

/// Only the first line has the label.
pub fn listed(
    label: &'static str,
    lines: impl IntoIterator<Item = String>,
) -> impl Iterator<Item = Field> {
    [label].into_iter().chain(std::iter::repeat("")).zip(lines)
}

pub fn moment(at: Timestamp, now: Timestamp) -> String {
    format!("{} ({} ago)", clock(at), text::between(at, now))
}

/// The local time, with its date unless that is today.
pub fn clock(at: Timestamp) -> String {
    let [at, now] = [at, Timestamp::now()].map(|moment| TimeZone::system().to_datetime(moment));
    at.strftime(if at.date() == now.date() { "%H:%M:%S" } else { "%Y-%m-%d %H:%M:%S" }).to_string()
}

pub fn place(node: &str, slot: Option<u16>) -> Field {
    ("Node", slot.map_or_else(|| node.into(), |slot| format!("{node}, slot {slot}")))
}

pub fn size(key: &BigKey, now: Timestamp) -> Vec<Field> {
    let key_type = key.key_type.map_or("key", |key_type| key_type.name());
    let level = match key.level {
        Some(level) => {
            format!("{} {key_type}, since {}", text::word(level), moment(key.since, now))
        }
        None => format!("{key_type}, below every level"),
    };
    let touch = |touch: &Touch| {
        let (ago, client) = (text::between(touch.at, now), text::client_in_full(&touch.client));
        format!("{} {ago} ago by {client}", touch.command)
    };
    let how = |value: String, known| format!("{value} ({})", text::how_known(known));
    let facts = [
        ("Size", Some(level)),
        ("Bytes", key.bytes_known.map(|known| how(text::key_bytes(key), known))),
        ("Elements", key.elements_known.map(|known| how(text::key_elements(key), known))),
        ("Memory", key.memory.map(|memory| format!("~{}", text::bytes(memory as f64)))),
        (
            "Growth",
            text::growth(key).map(|growth| {
                [Some(growth), text::next_level(key)]
                    .into_iter()
                    .flatten()
                    .collect::<Vec<_>>()
                    .join("; ")
            }),
        ),
        (
            "Expires",
            match key.expires_at {
                Some(at) => Some(format!("in {}", text::between(now, at))),
                None => key.has_ttl.map(|_| "never: it has no TTL".into()),
            },
        ),
        ("Last read", key.last_read.as_ref().map(touch)),
        ("Last write", key.last_write.as_ref().map(touch)),
    ];
    facts.into_iter().filter_map(|(label, value)| Some((label, value?))).collect()
}

/// `all_requests` were made in the same `seconds`.
pub fn traffic(key: &HotKey, seconds: usize, all_requests: u64, now: Timestamp) -> Vec<Field> {
    let per_second = |count: u64| count as f64 / seconds.max(1) as f64;
    let (window, share) = (text::span(seconds as u64), text::percent(key.requests, all_requests));
    let [requests, error, reads, writes] =
        [key.requests, key.error, key.reads, key.writes].map(text::count);
    let [bytes_in, bytes_out] =
        [key.bytes_in, key.bytes_out].map(|bytes| text::bytes(per_second(bytes)));
    let rate = text::rate(per_second(key.requests));
    let fields = [
        (
            "Requests",
            format!("{rate}/s, {share} of all: {requests} in the last {window}, error {error}"),
        ),
        ("Busy since", key.since.map_or("over 5 minutes ago".into(), |since| moment(since, now))),
        ("Traffic", format!("{reads} reads, {writes} writes; {bytes_in}/s in, {bytes_out}/s out")),
        ("Commands", text::command_mix(&key.commands, usize::MAX)),
    ];
    fields.into_iter().chain(callers(&key.clients, key.requests)).collect()
}

pub fn callers(clients: &[ClientShare], requests: u64) -> impl Iterator<Item = Field> {
    let line = move |share: &ClientShare| {
        format!(
            "{:>4} {}",
            text::percent(share.requests, requests),
            text::client_in_full(&share.client)
        )
    };
    listed("Callers", clients.iter().map(line))
}

/// What a rule's `total` hits were, with at most `limit` lines for each list.
pub fn hits(hits: &Hits, total: u64, limit: usize) -> Vec<Field> {
    let keys =
        hits.hit_keys.iter().take(limit).map(|key| {
            format!("{} on {}", text::count(key.hits), text::key_in_db(&key.key, key.db))
        });
    let untimed = hits.without_ttl.iter().take(limit).map(|key| {
        let client = key.client.as_ref().map(|client| format!(" by {}", text::client(client)));
        format!(
            "{}, after {}{}",
            text::key_in_db(&key.key, key.db),
            key.command,
            client.unwrap_or_default()
        )
    });
    let more = hits.without_ttl.len().checked_sub(limit).filter(|more| *more > 0);
    let commands = (total > 0).then(|| text::command_mix(&hits.hit_commands, limit));
    (listed("Commands", commands).chain(listed("Keys", keys)))
        .chain(callers(&hits.hit_clients[..hits.hit_clients.len().min(limit)], total))
        .chain(listed("No TTL", untimed.chain(more.map(|more| format!("and {more} more")))))
        .collect()
}
