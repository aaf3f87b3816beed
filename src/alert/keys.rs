//! The keys that are worth an alert at this moment, gathered by pattern.

use super::Finding;
use crate::{
    config::{Bound, Severity},
    detect::{KeyEntry, Level, Ranking, Row, rough_pattern},
    key::OwnedKey,
    report::{AlertKind, BigKey, Concern, Facts, text},
};

const PAGING_BYTES: u64 = 50 << 20;
/// A key's share of less traffic than this is no trouble to anyone.
const LEAST_RATE_FOR_SHARE: u64 = 1000;
/// How many keys are looked at for each kind of alert.
const CANDIDATES: usize = 200;

pub fn find(facts: &Facts) -> Vec<Finding> {
    let limits = &facts.regime.settings.alerts;
    let is_critical = |entry: &KeyEntry| entry.level() == Some(Level::Critical);
    let critical = facts.keys.select(CANDIDATES, |entry| {
        (limits.critical_key && is_critical(entry))
            .then(|| (entry.size.extent().0 > PAGING_BYTES, entry.rank()))
    });
    let growing = facts.keys.select(CANDIDATES, |entry| {
        let within = limits.growth.filter(|_| entry.level().is_some() && !is_critical(entry))?;
        let seconds =
            seconds_to_critical(facts, entry).filter(|seconds| *seconds <= within.as_secs());
        seconds.map(std::cmp::Reverse)
    });
    let second = facts.snapshot.timeline.window(1).next();
    let all = second.map_or(0, |second| second.total.requests);
    let is_hot = |row: &&Row| {
        let requests = row.usage.requests;
        let has_share = |share| requests >= LEAST_RATE_FOR_SHARE && requests * 100 > all * share;
        limits.key_rate.is_some_and(|rate| requests > rate)
            || limits.key_share.is_some_and(has_share)
    };
    let mut hot: Vec<_> =
        second.iter().flat_map(|second| &second.keys.rows).filter(is_hot).collect();
    hot.sort_by_key(|row| Ranking::Requests.order(row.usage.weight()));

    let of_entry = |entry: &KeyEntry| entry.key.clone();
    let of_row = |row: &&Row| row.key().into();
    [
        gather(facts, AlertKind::CriticalKey, &critical, of_entry, |entry| {
            critical_key(facts, entry)
        }),
        gather(facts, AlertKind::Growth, &growing, of_entry, |entry| growing_key(facts, entry)),
        gather(facts, AlertKind::HotKey, &hot[..hot.len().min(CANDIDATES)], of_row, |row| {
            hot_key(facts, row, all)
        }),
    ]
    .concat()
}

/// The pattern that a key's incidents go under.
pub fn subject(facts: &Facts, name: &[u8]) -> String {
    text::shorten(&facts.regime.names.found_pattern(&rough_pattern(name), name), 200)
}

/// One finding for each pattern and group, about the first of its keys.
fn gather<T>(
    facts: &Facts,
    kind: AlertKind,
    worst_first: &[T],
    key_of: impl Fn(&T) -> OwnedKey,
    describe: impl Fn(&T) -> Concern,
) -> Vec<Finding> {
    let mut patterns: Vec<(_, &T, u64)> = Vec::new();
    for candidate in worst_first {
        let name = key_of(candidate).name;
        let own = (subject(facts, &name), facts.group_of(&name));
        match patterns.iter_mut().find(|(known, ..)| *known == own) {
            Some((.., others)) => *others += 1,
            None => patterns.push((own, candidate, 0)),
        }
    }
    let finding = |((subject, group), worst, others)| {
        let (key, concern) = (key_of(worst), describe(worst));
        let others = match others {
            0 => String::new(),
            _ => format!(" So too for {} of its pattern.", text::plural(others, "more key")),
        };
        let place = (facts.settings.upstream.is_cluster())
            .then(|| format!(" It is on node {}.", facts.node_of(&key.name)));
        let concern = Concern {
            summary: concern.summary + &place.unwrap_or_default() + &others,
            key: Some(facts.key_name(&key.name)),
            db: Some(key.db),
            group,
            ..concern
        };
        Finding { kind, subject, at: None, concern }
    };
    patterns.into_iter().map(finding).collect()
}

fn seconds_to_critical(facts: &Facts, entry: &KeyEntry) -> Option<u64> {
    let (growth, (bytes, elements)) = (entry.growth(facts.now)?, entry.size.extent());
    let critical: Bound = entry.watch.levels.0[Level::Critical as usize];
    let wait = |bound: u64, value, pace: Option<f64>| {
        Some((bound.saturating_sub(value) as f64 / pace.filter(|pace| *pace > 0.0)?) as u64)
    };
    let waits = [
        wait(critical.bytes, bytes, growth.bytes),
        wait(critical.elements, elements, growth.elements),
    ];
    waits.into_iter().flatten().min()
}

fn critical_key(facts: &Facts, entry: &KeyEntry) -> Concern {
    let key = facts.big_key(entry, None, 0);
    let growth = text::growth(&key).map(|growth| format!(", changing by {growth}"));
    let news = format!("is critical: {}{}", text::key_size(&key), growth.unwrap_or_default());
    let severity =
        if entry.size.extent().0 > PAGING_BYTES { Severity::Page } else { Severity::Warning };
    Concern { severity, ..big_key(facts, entry, &key, &news) }
}

fn growing_key(facts: &Facts, entry: &KeyEntry) -> Concern {
    let key = facts.big_key(entry, None, 0);
    let news = format!(
        "is growing fast: {}, changing by {}, and critical in {} at that pace",
        text::key_size(&key),
        text::growth(&key).unwrap_or_default(),
        text::span(seconds_to_critical(facts, entry).unwrap_or(0))
    );
    big_key(facts, entry, &key, &news)
}

fn big_key(facts: &Facts, entry: &KeyEntry, key: &BigKey, news: &str) -> Concern {
    let touch = key.last_write.as_ref().or(key.last_read.as_ref());
    let touch = touch.map(|touch| {
        format!(" Its last {} came from {}.", touch.command, text::client_in_words(&touch.client))
    });
    let key_type = key.key_type.map_or("key", |key_type| key_type.name());
    Concern {
        summary: format!(
            "The {key_type} {} {news}.{}",
            text::brief_key(&key.key, key.db),
            touch.unwrap_or_default()
        ),
        advice: facts.advise(Some(&entry.key), Some(key), None).into_iter().next(),
        ..Concern::default()
    }
}

/// `row` is of one second, in which there were `all` requests.
fn hot_key(facts: &Facts, row: &Row, all: u64) -> Concern {
    let key = facts.hot_key(row, None, &[]);
    let share = |requests: u64| text::percent(requests, key.requests);
    let command = key.commands.iter().max_by_key(|(_, requests)| **requests);
    let command = command.map(|(name, requests)| format!("{} are {name}", share(*requests)));
    let caller = key.clients.first().map(|top| {
        format!("{} come from {}", share(top.requests), text::client_in_words(&top.client))
    });
    Concern {
        summary: format!(
            "{} gets {} requests a second, {} of all traffic: {}.",
            text::brief_key(&key.key, key.db),
            text::count(key.requests),
            text::percent(key.requests, all),
            Vec::from_iter(command.into_iter().chain(caller)).join(", and ")
        ),
        advice: facts.advise(Some(&row.key().into()), None, Some((&key, 1))).into_iter().next(),
        ..Concern::default()
    }
}
