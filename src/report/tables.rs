//! The rows and columns of each table, for the command line and for `top` to lay out.

use super::{
    BigKey, BigReport, CallersReport, Family, HotKey, HotReport, NodeLoad, NodesReport, Preview,
    PreviewKey, Rule, Stall, detail,
    layout::{Style, Table, column},
    text::{self, UNKNOWN},
};
use crate::{
    detect::Ranking,
    sketch::Weight,
    stall::{Cause, Evidence},
};
use jiff::Timestamp;

/// Gathers the keys that scripts declare together, which would otherwise fill the table with ties.
pub fn fold_declared<'a>(keys: impl IntoIterator<Item = &'a HotKey>) -> Vec<Vec<&'a HotKey>> {
    let mut groups: Vec<Vec<&HotKey>> = Vec::new();
    for key in keys {
        let is_twin = |other: &HotKey| {
            (other.db, &other.commands, &other.clients) == (key.db, &key.commands, &key.clients)
        };
        match groups.iter_mut().find(|group| key.declared == key.requests && is_twin(group[0])) {
            Some(group) => group.push(key),
            None => groups.push(vec![key]),
        }
    }
    groups
}

pub fn hot(report: &HotReport, groups: &[Vec<&HotKey>]) -> Table {
    let seconds = report.seconds.max(1) as f64;
    let row = |group: &Vec<&HotKey>| {
        let key = group[0];
        let mark = match (key.declared, group.len() - 1) {
            (0, _) => String::new(),
            (_, 0) => " [declared]".into(),
            (_, others) => format!(" [+{others} declared]"),
        };
        let (share, error) = match report.by {
            Ranking::Requests => {
                (text::percent(key.requests, report.requests), text::count(key.error))
            }
            Ranking::Bytes => {
                (text::percent(key.bytes(), report.bytes), text::bytes(key.bytes_error as f64))
            }
        };
        let caller = match &key.clients[..] {
            [] => UNKNOWN.into(),
            [only] if only.requests == key.requests => text::client(&only.client),
            [top, ..] => format!(
                "{} {}",
                text::client(&top.client),
                text::percent(top.requests, key.requests)
            ),
        };
        vec![
            format!("{}{mark}", key.key),
            key.db.to_string(),
            text::rate(key.requests as f64 / seconds),
            share,
            text::count(key.requests),
            error,
            text::percent(key.writes, key.requests),
            text::bytes(key.bytes() as f64 / seconds),
            text::busy_for(key, report.at),
            text::command_mix(&key.commands, 2),
            caller,
        ]
    };
    let columns = vec![
        column("KEY", Style::Text, 0),
        column("DB", Style::Number, 3),
        column("REQ/S", Style::Number, 0),
        column("SHARE", Style::Number, 2),
        column("REQUESTS", Style::Number, 6),
        column("ERROR", Style::Number, 7),
        column("WRITES", Style::Number, 5),
        column("BYTES/S", Style::Number, 0),
        column("FOR", Style::Number, 1),
        column("COMMANDS", Style::Text, 4),
        column("TOP CALLER", Style::Text, 0),
    ];
    Table { columns, rows: groups.iter().map(row).collect() }.with_places(
        report.keys.iter().any(|key| key.slot.is_some()),
        groups.iter().map(|group| (Some(&group[0].node), group[0].slot)),
    )
}

impl Table {
    /// Adds each row's node and slot, if `is_cluster`.
    fn with_places<'a>(
        mut self,
        is_cluster: bool,
        places: impl Iterator<Item = (Option<&'a String>, Option<u16>)>,
    ) -> Self {
        if is_cluster {
            self.columns.extend([column("NODE", Style::Text, 1), column("SLOT", Style::Number, 5)]);
            for (row, (node, slot)) in self.rows.iter_mut().zip(places) {
                row.extend(or_unknown([node.cloned(), slot.map(|slot| slot.to_string())]));
            }
        }
        self
    }
}

pub fn nodes(report: &NodesReport) -> Table {
    let per_second = |count: u64| count as f64 / report.seconds.max(1) as f64;
    let row = |node: &NodeLoad| {
        let is_primary = node.node == node.shard;
        let contributors = node.hot_keys.iter().chain(&node.hash_tags);
        let top = contributors
            .min_by_key(|one| report.by.order(Weight { requests: one.requests, bytes: one.bytes }));
        let biggest = node.big_keys.first().map(|key| {
            format!(
                "{} {}",
                key.key,
                key.bytes.map(|bytes| text::bytes(bytes as f64)).unwrap_or_default()
            )
        });
        or_unknown([
            Some(format!("{}{}", if is_primary { "" } else { "  " }, node.node)),
            Some(format!(
                "{}{}",
                if is_primary { "primary" } else { "replica" },
                if node.error.is_some() { " DOWN" } else { "" }
            )),
            node.port.map(|port| port.to_string()),
            node.slots.filter(|_| is_primary).map(|slots| text::count(slots as u64)),
            Some(text::count(node.clients as u64)),
            Some(text::rate(per_second(node.requests))),
            Some(match report.by {
                Ranking::Requests => text::percent(node.requests, report.requests),
                Ranking::Bytes => text::percent(node.bytes, report.bytes),
            }),
            Some(text::bytes(per_second(node.bytes))),
            node.memory.map(|memory| text::bytes(memory as f64)),
            top.map(|top| {
                top.tag.as_ref().map_or_else(|| top.key.clone(), |tag| format!("tag {{{tag}}}"))
            }),
            biggest,
        ])
    };
    let columns = vec![
        column("NODE", Style::Word, 0),
        column("ROLE", Style::Word, 0),
        column("OUR PORT", Style::Number, 4),
        column("SLOTS", Style::Number, 5),
        column("CLIENTS", Style::Number, 6),
        column("REQ/S", Style::Number, 0),
        column("SHARE", Style::Number, 0),
        column("BYTES/S", Style::Number, 2),
        column("MEMORY", Style::Number, 1),
        column("HOTTEST", Style::Text, 0),
        column("BIGGEST", Style::Text, 3),
    ];
    Table { columns, rows: report.nodes.iter().map(row).collect() }
}

pub fn big<'a>(keys: impl IntoIterator<Item = &'a BigKey>, now: Timestamp) -> Table {
    let row = |key: &BigKey| {
        let touch = key.last_touch();
        let cells = [
            Some(key.key.clone()),
            Some(key.db.to_string()),
            Some(text::word(key.key_type)),
            Some(text::word(key.level)),
            Some(text::key_bytes(key)),
            Some(text::key_elements(key)),
            key.memory.map(|memory| text::bytes(memory as f64)),
            text::growth(key),
            text::next_level(key),
            Some(text::ttl(key, now)),
            key.bytes_per_second.map(text::bytes),
            Some(text::between(key.since, now)),
            touch.map(|touch| format!("{} {} ago", touch.command, text::between(touch.at, now))),
            touch.map(|touch| text::client(&touch.client)),
        ];
        or_unknown(cells)
    };
    let columns = vec![
        column("KEY", Style::Text, 0),
        column("DB", Style::Number, 7),
        column("TYPE", Style::Word, 3),
        column("LEVEL", Style::Word, 8),
        column("BYTES", Style::Number, 0),
        column("ELEMENTS", Style::Number, 0),
        column("MEMORY", Style::Number, 10),
        column("GROWTH", Style::Number, 1),
        column("NEXT LEVEL", Style::Word, 6),
        column("TTL", Style::Number, 2),
        column("BYTES/S", Style::Number, 5),
        column("FOR", Style::Number, 4),
        column("LAST USE", Style::Word, 9),
        column("BY", Style::Text, 0),
    ];
    let keys = Vec::from_iter(keys);
    Table { columns, rows: keys.iter().copied().map(row).collect() }.with_places(
        keys.iter().any(|key| key.slot.is_some()),
        keys.iter().map(|key| (Some(&key.node), key.slot)),
    )
}

pub fn hot_and_big(keys: &[BigKey]) -> Table {
    let row = |key: &BigKey| {
        or_unknown([
            Some(key.key.clone()),
            Some(key.db.to_string()),
            key.bytes_per_second.map(text::bytes),
            key.requests_per_second.map(text::rate),
            Some(text::key_bytes(key)),
            key.last_touch().map(|touch| text::client(&touch.client)),
        ])
    };
    let columns = vec![
        column("KEY", Style::Text, 0),
        column("DB", Style::Number, 1),
        column("BYTES/S", Style::Number, 0),
        column("REQ/S", Style::Number, 0),
        column("BYTES", Style::Number, 0),
        column("BY", Style::Text, 0),
    ];
    Table { columns, rows: keys.iter().map(row).collect() }.with_places(
        keys.iter().any(|key| key.slot.is_some()),
        keys.iter().map(|key| (Some(&key.node), key.slot)),
    )
}

/// `title` heads the column of names.
pub fn families<'a>(
    title: &'static str,
    families: impl IntoIterator<Item = &'a Family>,
    seconds: usize,
) -> Table {
    let per_second = |count: u64| count as f64 / seconds.max(1) as f64;
    let row = |family: &Family| {
        let about = if family.sampled { "~" } else { "" };
        or_unknown([
            Some(family.name.clone()),
            Some(format!("{about}{}", text::rate(per_second(family.requests)))),
            Some(format!("{about}{}", text::bytes(per_second(family.bytes())))),
            Some(text::percent(family.writes, family.requests)),
            family.hit_rate.map(|rate| text::percent((rate * 1e6) as u64, 1_000_000)),
            family.largest_value.map(|bytes| text::bytes(bytes as f64)),
            Some(format!("~{}", text::count(family.keys))),
            family.owner.clone(),
        ])
    };
    let columns = vec![
        column(title, Style::Text, 0),
        column("REQ/S", Style::Number, 0),
        column("BYTES/S", Style::Number, 0),
        column("WRITES", Style::Number, 3),
        column("HIT RATE", Style::Number, 0),
        column("LARGEST", Style::Number, 1),
        column("KEYS", Style::Number, 0),
        column("OWNER", Style::Text, 2),
    ];
    Table { columns, rows: families.into_iter().map(row).collect() }
}

pub fn callers(report: &CallersReport) -> Table {
    let per_second = |count: u64| count as f64 / report.seconds.max(1) as f64;
    let rows = report.callers.iter().map(|caller| {
        or_unknown([
            Some(text::client(&caller.client)),
            Some(text::rate(per_second(caller.requests))),
            Some(text::percent(caller.requests, report.requests)),
            Some(text::bytes(per_second(caller.bytes_in + caller.bytes_out))),
            Some(text::rate(per_second(caller.errors))),
            caller.keys.first().map(|key| key.key.clone()),
        ])
    });
    let columns = vec![
        column("CALLER", Style::Text, 0),
        column("REQ/S", Style::Number, 0),
        column("SHARE", Style::Number, 1),
        column("BYTES/S", Style::Number, 0),
        column("ERRORS/S", Style::Number, 2),
        column("TOP KEY", Style::Text, 0),
    ];
    Table { columns, rows: rows.collect() }
}

pub fn stalls(stalls: &[Stall]) -> Table {
    let rows = stalls.iter().map(|stall| {
        let is_guess = stall.evidence == Some(Evidence::Traffic) && stall.cause != Cause::Proxy;
        let direct = stall.direct_client.as_ref().map(text::direct_client);
        or_unknown([
            Some(detail::clock(stall.at)),
            Some(text::millis(stall.duration_ms)),
            Some(text::count(stall.delayed_requests)),
            Some(text::word(stall.cause).replace('_', " ") + if is_guess { "?" } else { "" }),
            stall.command.clone(),
            stall.key.clone(),
            stall.client.as_ref().map(text::client).or(direct),
        ])
    });
    let columns = vec![
        column("AT", Style::Word, 0),
        column("FOR", Style::Number, 0),
        column("WAITED", Style::Number, 1),
        column("CAUSE", Style::Word, 0),
        column("COMMAND", Style::Word, 0),
        column("KEY", Style::Text, 0),
        column("BY", Style::Text, 0),
    ];

    Table { columns, rows: rows.collect() }.with_places(
        stalls.iter().any(|stall| stall.node.is_some()),
        stalls.iter().map(|stall| (stall.node.as_ref(), stall.slot)),
    )
}

pub fn preview(preview: &Preview) -> Table {
    let row = |key: &PreviewKey| {
        or_unknown([
            Some(key.key.clone()),
            Some(key.db.to_string()),
            Some(text::count(key.requests)),
            Some(text::count(key.peak)),
            key.bytes.map(|bytes| text::bytes(bytes as f64)),
            key.elements.map(text::count),
            key.refused.map(text::count),
        ])
    };
    let mut columns = vec![
        column("KEY", Style::Text, 0),
        column("DB", Style::Number, 3),
        column("REQUESTS", Style::Number, 0),
        column("PEAK/S", Style::Number, 0),
        column("BYTES", Style::Number, 2),
        column("ELEMENTS", Style::Number, 1),
        column("WOULD REFUSE", Style::Number, 0),
    ];
    // Only some effects can be foretold.
    columns.truncate(columns.len() - usize::from(preview.refused.is_none()));
    Table { columns, rows: preview.keys.iter().map(row).collect() }
}

fn or_unknown(cells: impl IntoIterator<Item = Option<String>>) -> Vec<String> {
    cells.into_iter().map(|cell| cell.unwrap_or_else(|| UNKNOWN.into())).collect()
}

pub fn big_replies(report: &BigReport) -> Table {
    let rows = report.replies.iter().map(|reply| {
        let others = if reply.keys > 1 { format!(" [+{}]", reply.keys - 1) } else { String::new() };
        vec![
            reply.command.clone(),
            format!("{}{others}", reply.key.as_deref().unwrap_or(UNKNOWN)),
            text::bytes(reply.bytes as f64),
            text::count(reply.elements),
            text::count(reply.count),
            format!("{} ago", text::between(reply.at, report.at)),
            text::client(&reply.client),
        ]
    });
    let columns = vec![
        column("COMMAND", Style::Word, 0),
        column("KEYS", Style::Text, 0),
        column("BIGGEST", Style::Number, 0),
        column("ELEMENTS", Style::Number, 3),
        column("TIMES", Style::Number, 1),
        column("LAST", Style::Number, 2),
        column("BY", Style::Text, 0),
    ];
    Table { columns, rows: rows.collect() }.with_places(
        report.replies.iter().any(|reply| reply.slot.is_some()),
        report.replies.iter().map(|reply| (reply.node.as_ref(), reply.slot)),
    )
}

pub fn rules(rules: &[Rule], is_paused: bool, now: Timestamp) -> Table {
    let rows = rules.iter().map(|rule| {
        vec![
            rule.name.clone(),
            text::mode(rule, is_paused),
            rule.effect.clone(),
            text::rule_scope(rule),
            rule.expires_at.map_or(UNKNOWN.into(), |end| format!("in {}", text::between(now, end))),
            text::count(rule.hits),
            text::count(rule.enforced),
            rule.last_hit.as_ref().map_or(UNKNOWN.into(), text::hit),
        ]
    });
    let columns = vec![
        column("RULE", Style::Word, 0),
        column("MODE", Style::Word, 0),
        column("EFFECT", Style::Word, 2),
        column("ON", Style::Text, 3),
        column("ENDS", Style::Word, 2),
        column("HITS", Style::Number, 0),
        column("ENFORCED", Style::Number, 1),
        column("LAST HIT", Style::Text, 4),
    ];
    Table { columns, rows: rows.collect() }
}
