//! Numbers, times and callers in words, the same in the log, the tables and `top`.

use super::{BigKey, Client, HotKey, Known, Rule, RuleHit, Status};
use crate::{config::DEFAULT_ADMIN, detect::Certainty};
use jiff::Timestamp;
use serde::Serialize;
use std::net::SocketAddr;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

pub const UNKNOWN: &str = "-";

/// An enum's name, as the API spells it.
pub fn word(value: impl Serialize) -> String {
    let value = serde_json::to_value(value).unwrap_or_default();
    value.as_str().unwrap_or(UNKNOWN).into()
}

pub fn count(number: u64) -> String {
    let digits = number.to_string();
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    groups.join(",")
}

pub fn plural(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", count(number), if number == 1 { "" } else { "s" })
}

/// Keeps a decimal where a whole number would hide a slow but real rate.
pub fn rate(per_second: f64) -> String {
    match per_second {
        0.0 => "0".into(),
        ..0.1 => "<0.1".into(),
        ..9.95 => format!("{per_second:.1}"),
        _ => count(per_second.round() as u64),
    }
}

/// In units of 1,024, as the limits are.
pub fn bytes(bytes: f64) -> String {
    let units = [("GB", 1 << 30), ("MB", 1 << 20), ("KB", 1 << 10)];
    match units.into_iter().find(|(_, size)| bytes >= f64::from(*size)) {
        Some((unit, size)) => format!("{:.1} {unit}", bytes / f64::from(size)),
        None => format!("{bytes:.0} B"),
    }
}

pub fn percent(part: u64, whole: u64) -> String {
    match part as f64 * 100.0 / whole.max(1) as f64 {
        share @ ..9.95 => format!("{share:.1}%"),
        share => format!("{:.0}%", share.min(100.0)),
    }
}

pub fn span(seconds: u64) -> String {
    let (days, hours, minutes) = (seconds / 86_400, seconds / 3600 % 24, seconds / 60 % 60);
    match seconds {
        ..60 => format!("{seconds}s"),
        60..3600 if seconds.is_multiple_of(60) => format!("{minutes}m"),
        60..3600 => format!("{minutes}m{:02}s", seconds % 60),
        3600..86_400 => format!("{hours}h{minutes:02}m"),
        _ => format!("{days}d{hours:02}h"),
    }
}

/// The time from `start` to `end`.
pub fn between(start: Timestamp, end: Timestamp) -> String {
    span((end.as_second() - start.as_second()).max(0) as u64)
}

/// How long a key has been as busy as it is.
pub fn busy_for(key: &HotKey, now: Timestamp) -> String {
    key.since.map_or_else(|| ">5m".into(), |since| between(since, now))
}

/// Cuts out the middle, since keys tend to differ at their ends.
pub fn shorten(text: &str, width: usize) -> String {
    if text.width() <= width {
        return text.into();
    }
    let fitting = |characters: &mut dyn Iterator<Item = char>, mut room: usize| -> Vec<char> {
        let fits = |character: &char| {
            room.checked_sub(character.width().unwrap_or(0)).map(|left| room = left).is_some()
        };
        characters.take_while(fits).collect()
    };
    let tail_width = width / 3;
    let head = fitting(&mut text.chars(), width.saturating_sub(tail_width + 1));
    let tail = fitting(&mut text.chars().rev(), tail_width);
    head.into_iter().chain(['…']).chain(tail.into_iter().rev()).collect()
}

/// The most telling name that a client has, and its address.
pub fn client(client: &Client) -> String {
    let user = (client.user != "default").then(|| format!("user:{}", client.user));
    match client.name.as_ref().or(user.as_ref()).or(client.library.as_ref()) {
        Some(name) => format!("{name}@{}", client.addr),
        None => client.addr.clone(),
    }
}

pub fn client_in_full(client: &Client) -> String {
    let name = client.name.as_ref().map(|name| format!("{name} at ")).unwrap_or_default();
    let library = client.library.iter().chain(&client.library_version).map(String::as_str);
    let library = library.collect::<Vec<_>>().join(" ");
    let library = if library.is_empty() { library } else { format!(", {library}") };
    format!("{name}{} (user {}{library}, via {})", client.addr, client.user, client.instance)
}

/// A key's commands, the most used first.
pub fn command_mix(key: &HotKey, limit: usize) -> String {
    let mut commands: Vec<_> = key.commands.iter().collect();
    commands.sort_by_key(|(_, requests)| std::cmp::Reverse(**requests));
    if let [(only, _)] = commands[..] {
        return only.clone();
    }
    let shares = commands
        .iter()
        .take(limit)
        .map(|(name, requests)| format!("{name} {}", percent(**requests, key.requests)));
    shares.collect::<Vec<_>>().join(", ")
}

fn qualified(text: Option<String>, known: Option<Known>) -> String {
    let mark = match known.map(|known| known.certainty) {
        Some(Certainty::AtLeast) => "≥",
        Some(Certainty::Estimated) => "~",
        Some(Certainty::Exact) | None => "",
    };
    text.map_or_else(|| UNKNOWN.into(), |text| format!("{mark}{text}"))
}

pub fn key_bytes(key: &BigKey) -> String {
    qualified(key.bytes.map(|size| bytes(size as f64)), key.bytes_known)
}

pub fn key_elements(key: &BigKey) -> String {
    qualified(key.elements.map(count), key.elements_known)
}

pub fn how_known(known: Known) -> String {
    format!("{}, from a {}", word(known.certainty).replace('_', " "), word(known.source))
}

pub fn big_key(key: &BigKey) -> String {
    let bytes = key.bytes.map(|_| key_bytes(key));
    let elements = key.elements.map(|_| format!("{} elements", key_elements(key)));
    let size = bytes.into_iter().chain(elements).collect::<Vec<_>>().join(" in ");
    let touch = key
        .last_touch()
        .map(|touch| format!("; last {} by {}", touch.command, client(&touch.client)));
    let (level, key_type) = (word(key.level), word(key.key_type));
    format!(
        "{level} key \"{}\" in db {}: {key_type} of {size}{}",
        key.key,
        key.db,
        touch.unwrap_or_default()
    )
}

pub fn rule(rule: &Rule) -> String {
    format!("rule {} ({}): {} on {}", rule.name, word(rule.mode), rule.effect, rule_keys(rule))
}

pub fn rule_keys(rule: &Rule) -> String {
    rule.keys.as_ref().map_or("every key".into(), |patterns| patterns.join(" "))
}

/// What to add to a command so that it reaches this admin address.
pub fn admin_flag(admin: SocketAddr) -> String {
    if admin == DEFAULT_ADMIN { String::new() } else { format!(" --admin {admin}") }
}

pub fn hit(hit: &RuleHit) -> String {
    let key = hit.key.as_ref().map(|key| format!(" \"{key}\"")).unwrap_or_default();
    let size = hit.bytes.map(|size| format!(" ({})", bytes(size as f64))).unwrap_or_default();
    format!("{}{key}{size} by {}", hit.command, client(&hit.client))
}

pub fn traffic(status: &Status) -> String {
    format!(
        "{} req/s, {} errors/s, {}/s in, {}/s out",
        rate(status.requests_per_second),
        rate(status.errors_per_second),
        bytes(status.bytes_in_per_second),
        bytes(status.bytes_out_per_second)
    )
}

pub fn latency(status: &Status) -> String {
    let bound = |micros: Option<u64>| {
        micros.map_or(UNKNOWN.into(), |micros| format!("≤{:.2} ms", micros as f64 / 1e3))
    };
    format!("p50 {}, p99 {}", bound(status.latency_p50_us), bound(status.latency_p99_us))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_read_as_people_write_them() {
        assert_eq!([count(999), count(1_234_567)], ["999", "1,234,567"]);
        assert_eq!([rate(0.0), rate(0.03), rate(2.5), rate(1999.6)], ["0", "<0.1", "2.5", "2,000"]);
        assert_eq!(
            [bytes(1023.0), bytes(51_200.0), bytes(2_097_152.0)],
            ["1023 B", "50.0 KB", "2.0 MB"]
        );
        assert_eq!([span(59), span(60), span(125), span(90_000)], ["59s", "1m", "2m05s", "1d01h"]);
    }

    #[test]
    fn shortening_keeps_both_ends_within_the_width() {
        assert_eq!(shorten("user:1234567890:cart", 15), "user:1234…:cart");
        assert!((1..20).all(|width| shorten(&"购物车".repeat(9), width).width() <= width));
    }
}
