//! Numbers, times and callers in words, the same in the log, the tables and `top`.

use super::{
    Alert, BigKey, Change, Client, DirectClient, Group, HistoryStatus, HotKey, Known, Prober, Rule,
    RuleHit, Silence, Status,
};
use crate::{
    config::{AdminAddress, DEFAULT_ADMIN, Mode},
    detect::{Certainty, ProbeState},
};
use jiff::Timestamp;
use serde::Serialize;
use std::collections::BTreeMap;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

pub const UNKNOWN: &str = "-";

const MAX_NOTE_CHARACTERS: usize = 200;
/// How wide a name may be inside a sentence.
const BRIEF: usize = 80;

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

pub fn millis(millis: u64) -> String {
    if millis < 1000 {
        format!("{} ms", count(millis))
    } else {
        format!("{:.1} s", millis as f64 / 1e3)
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
    best_name(client).map_or_else(|| client.addr.clone(), |name| format!("{name}@{}", client.addr))
}

/// The same for a sentence, in which an @ might mention someone.
pub fn client_in_words(client: &Client) -> String {
    name_at(best_name(client).as_deref(), &client.addr)
}

pub fn direct_client(client: &DirectClient) -> String {
    name_at(client.name.as_deref(), client.addr.as_deref().unwrap_or("a local socket"))
}

fn best_name(client: &Client) -> Option<String> {
    let user = (client.user != "default").then(|| format!("user:{}", client.user));
    client.name.clone().or(user).or(client.library.clone())
}

fn name_at(name: Option<&str>, address: &str) -> String {
    format!("{} at {address}", shorten(name.unwrap_or("a client"), BRIEF))
}

pub fn client_in_full(client: &Client) -> String {
    let name = client.name.as_ref().map(|name| format!("{name} at ")).unwrap_or_default();
    let library = client.library.iter().chain(&client.library_version).map(String::as_str);
    let library = library.collect::<Vec<_>>().join(" ");
    let library = if library.is_empty() { library } else { format!(", {library}") };
    format!("{name}{} (user {}{library}, via {})", client.addr, client.user, client.instance)
}

/// Commands with their shares, the most used first.
pub fn command_mix(commands: &BTreeMap<String, u64>, limit: usize) -> String {
    let (total, mut commands) = (commands.values().sum(), Vec::from_iter(commands));
    commands.sort_by_key(|(_, requests)| std::cmp::Reverse(**requests));
    if let [(only, _)] = commands[..] {
        return only.clone();
    }
    let shares = commands
        .iter()
        .take(limit)
        .map(|(name, requests)| format!("{name} {}", percent(**requests, total)));
    shares.collect::<Vec<_>>().join(", ")
}

pub fn key_in_db(key: &str, db: u32) -> String {
    if db == 0 { format!("\"{key}\"") } else { format!("\"{key}\" in db {db}") }
}

pub fn brief_key(key: &str, db: u32) -> String {
    key_in_db(&shorten(key, BRIEF), db)
}

/// What someone typed as their name or reason.
pub fn note(text: &str) -> String {
    crate::key::escape(text.chars().take(MAX_NOTE_CHARACTERS).collect::<String>().as_bytes())
}

/// As one word for a shell, whatever it holds.
pub fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

pub fn group(group: &Group) -> String {
    let owner = group.owner.as_ref().map(|owner| format!(", owned by {owner}"));
    format!("{}{}", group.name, owner.unwrap_or_default())
}

/// Elements a second, or a string's bytes. `None` for a key that is not known to change.
pub fn growth(key: &BigKey) -> Option<String> {
    let growth = key.growth.as_ref()?;
    let pace =
        growth.elements_per_second.or(growth.bytes_per_second).filter(|pace| *pace != 0.0)?;
    let amount =
        if growth.elements_per_second.is_some() { rate(pace.abs()) } else { bytes(pace.abs()) };
    Some(format!("{}{amount}/s", if pace > 0.0 { '+' } else { '-' }))
}

pub fn next_level(key: &BigKey) -> Option<String> {
    let growth = key.growth.as_ref()?;
    Some(format!("{} in {}", word(growth.next_level?), span(growth.seconds_to_next_level?)))
}

pub fn ttl(key: &BigKey, now: Timestamp) -> String {
    match (key.expires_at, key.has_ttl) {
        (Some(at), _) => between(now, at),
        (None, Some(_)) => "no TTL".into(),
        (None, None) => UNKNOWN.into(),
    }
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

pub fn key_size(key: &BigKey) -> String {
    let bytes = key.bytes.map(|_| key_bytes(key));
    let elements = key.elements.map(|_| format!("{} elements", key_elements(key)));
    let payload = bytes
        .into_iter()
        .chain(elements)
        .reduce(|bytes, elements| format!("{bytes} in {elements}"));
    let memory = key.memory.map(|memory| format!("{} in memory", self::bytes(memory as f64)));
    Vec::from_iter(payload.into_iter().chain(memory)).join(", ")
}

pub fn big_key(key: &BigKey) -> String {
    let size = key_size(key);
    let touch = key
        .last_touch()
        .map(|touch| format!("; last {} by {}", touch.command, client(&touch.client)));
    let (level, key_type) = (word(key.level), word(key.key_type));
    let no_ttl = (key.has_ttl == Some(false)).then(|| "has no TTL".into());
    let owner = key.group.as_ref().map(|owner| format!("group {}", group(owner)));
    let place = key.slot.map(|slot| format!("node {}, slot {slot}", key.node));
    let notes: String = [place, growth(key), no_ttl, owner]
        .into_iter()
        .flatten()
        .map(|note| format!("; {note}"))
        .collect();
    format!(
        "{level} key \"{}\" in db {}: {key_type} of {size}{notes}{}",
        key.key,
        key.db,
        touch.unwrap_or_default()
    )
}

pub fn rule(rule: &Rule) -> String {
    let until = rule.expires_at.map(|end| format!(" until {end:.0}")).unwrap_or_default();
    format!(
        "rule {} ({}): {} on {}{until}",
        rule.name,
        word(rule.mode),
        rule.effect,
        rule_scope(rule)
    )
}

/// What a rule matches.
pub fn rule_scope(rule: &Rule) -> String {
    let db = rule.db.as_ref().map(|db| db.iter().map(u32::to_string).collect());
    let keys = match (&rule.keys, &rule.commands) {
        (Some(keys), Some(commands)) => format!("{} of {}", commands.join(" "), keys.join(" ")),
        (Some(only), None) | (None, Some(only)) => only.join(" "),
        (None, None) => "every key".into(),
    };
    let limits = [("except", &rule.except), ("from", &rule.clients), ("in db", &db)];
    let limits = limits
        .into_iter()
        .filter_map(|(word, list)| Some(format!(" {word} {}", list.as_ref()?.join(" "))));
    [keys].into_iter().chain(limits).collect()
}

pub fn mode(rule: &Rule, is_paused: bool) -> String {
    if is_paused && rule.mode == Mode::Enforce { "paused".into() } else { word(rule.mode) }
}

pub fn weakness(rule: &Rule) -> Option<String> {
    Some(format!("rule {} is weakened: {}", rule.name, rule.weakened.as_ref()?))
}

pub fn change(change: &Change) -> String {
    let subject = change.rule.as_ref().map_or("all enforcement".into(), rule);
    let author = author(&change.by, &change.reason);
    let hits = change
        .rule
        .as_ref()
        .filter(|rule| rule.hits > 0)
        .map(|rule| format!(", after {}", plural(rule.hits, "hit")));
    format!("{} {subject}{}{author}", word(change.action), hits.unwrap_or_default())
}

/// The end of a sentence about a change.
fn author(by: &Option<String>, reason: &Option<String>) -> String {
    let by = by.as_ref().map(|by| format!(", by {by}"));
    by.into_iter().chain(reason.as_ref().map(|reason| format!(": {reason}"))).collect()
}

pub fn history(history: &HistoryStatus) -> String {
    match (&history.error, history.oldest) {
        _ if !history.enabled => "off".into(),
        (Some(error), _) => format!("NOT being kept: {error}"),
        (None, oldest) => {
            let since = oldest.map(|oldest| format!("since {oldest:.0}, ")).unwrap_or_default();
            format!(
                "{since}{} in {}",
                bytes(history.bytes as f64),
                history.file.as_deref().unwrap_or(UNKNOWN)
            )
        }
    }
}

pub fn silence(silence: &Silence) -> String {
    let kind = silence.kind.map_or("all".into(), word);
    let subject = silence.subject.as_ref().map(|subject| format!(" about {subject}"));
    let author = author(&silence.by, &silence.reason);
    format!("{kind} alerts{} until {:.0}{author}", subject.unwrap_or_default(), silence.until)
}

pub fn alert_title(alert: &Alert) -> String {
    let state = match alert.resolved_at {
        Some(end) => format!("RESOLVED after {}", between(alert.started_at, end)),
        None => word(alert.concern.severity).to_uppercase(),
    };
    format!("[{state}] {}: {}", word(alert.kind).replace('_', " "), alert.subject)
}

/// On one line.
pub fn alert(alert: &Alert) -> String {
    let silenced = if alert.silenced { " (silenced)" } else { "" };
    let title = format!("{}{silenced}", alert_title(alert));
    let group = alert.concern.group.as_ref().map(|own| format!(" Group {}.", group(own)));
    match alert.resolved_at {
        Some(_) => title,
        None => format!("{title}. {}{}", alert.concern.summary, group.unwrap_or_default()),
    }
}

/// What the prober lacks, which a user can give it.
pub fn probe_trouble(prober: &Prober) -> Option<String> {
    match prober.state {
        ProbeState::NeedsLogin => Some(format!("cannot log in ({})", prober.cause.as_ref()?)),
        ProbeState::Off => None,
        _ if !prober.forbidden.is_empty() => {
            Some(format!("may not run {}", prober.forbidden.join(", ")))
        }
        _ => prober.lacks_keys.then(|| "may not read every key".into()),
    }
}

pub fn prober(prober: &Prober) -> String {
    let state = match prober.state {
        ProbeState::Off => return "off".into(),
        ProbeState::BackingOff => "backing off, since Redis was slow".into(),
        ProbeState::Unreachable => "cannot reach the upstream".into(),
        state => probe_trouble(prober).unwrap_or_else(|| word(state)),
    };
    format!(
        "{state}; {} probed, at most {} a second",
        plural(prober.keys_probed, "key"),
        count(prober.rate as u64)
    )
}

/// What anyone who looks at the rules has to know first.
pub fn alarms(paused_since: Option<Timestamp>, config_error: Option<&String>) -> Vec<String> {
    let paused = paused_since
        .map(|since| format!("Rules are PAUSED until `respguard rule resume`, since {since:.0}."));
    let bad_file = config_error.map(|error| format!("Config NOT in force: {error}"));
    paused.into_iter().chain(bad_file).collect()
}

/// What to add to a command so that it reaches this admin address.
pub fn admin_flag(admin: &AdminAddress) -> String {
    if *admin == DEFAULT_ADMIN.into() { String::new() } else { format!(" --admin {admin}") }
}

pub fn hit(hit: &RuleHit) -> String {
    let key = hit.key.as_ref().map(|key| format!(" \"{key}\"")).unwrap_or_default();
    let size = hit
        .bytes
        .map(|size| bytes(size as f64))
        .or(hit.elements.map(|elements| plural(elements, "element")));
    let size = size.map(|size| format!(" ({size})")).unwrap_or_default();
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
