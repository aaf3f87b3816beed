//! The rows and columns of each table, for the command line and for `top` to lay out.

use super::{
    BigKey, BigReport, HotKey, HotReport, Rule,
    text::{self, UNKNOWN},
};
use crate::detect::Ranking;
use jiff::Timestamp;
use unicode_width::UnicodeWidthStr;

const COLUMN_GAP: usize = 2;
const ALIGNED_WIDTH: usize = 60;

/// A text column is not cut below this while any column can still be dropped.
const READABLE_WIDTH: usize = 24;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Style {
    /// Left-aligned, and may be shortened.
    Text,
    Word,
    /// Right-aligned.
    Number,
}

#[derive(Clone, Copy)]
pub struct Column {
    pub title: &'static str,
    pub style: Style,
    /// Where room is short, the highest goes first. Zero never does.
    expendability: u8,
}

const fn column(title: &'static str, style: Style, expendability: u8) -> Column {
    Column { title, style, expendability }
}

pub struct Table {
    pub columns: Vec<Column>,
    pub rows: Vec<Vec<String>>,
}

impl Table {
    /// The titles and then each row, aligned, as lines no wider than `width`. With no width
    /// nothing is cut, and a very long cell pushes only its own row out of line.
    pub fn lines(mut self, width: Option<usize>) -> Vec<String> {
        let (may_cut, width) = (width.is_some(), width.unwrap_or(usize::MAX));
        self.rows.insert(0, self.columns.iter().map(|column| column.title.into()).collect());
        let widest =
            |index: usize| self.rows.iter().map(|row| row[index].width()).max().unwrap_or(0);
        let mut shown: Vec<_> =
            (0..self.columns.len()).map(|index| (index, widest(index))).collect();
        let is_text = |index: usize| self.columns[index].style == Style::Text;
        let total = |shown: &[(usize, usize)], text_width: usize| -> usize {
            let widths = shown
                .iter()
                .map(|&(index, width)| if is_text(index) { width.min(text_width) } else { width });
            widths.map(|width| width + COLUMN_GAP).sum::<usize>() - COLUMN_GAP
        };
        while total(&shown, READABLE_WIDTH) > width {
            let worst = (0..shown.len()).max_by_key(|at| self.columns[shown[*at].0].expendability);
            let Some(worst) = worst.filter(|at| self.columns[shown[*at].0].expendability > 0)
            else {
                break;
            };
            shown.remove(worst);
        }
        let longest = shown.iter().map(|(_, width)| *width).max().unwrap_or(0);
        let longest = if may_cut { longest } else { longest.min(ALIGNED_WIDTH) };
        let text_width =
            (8..=longest.max(8)).rfind(|limit| total(&shown, *limit) <= width).unwrap_or(8);

        let lay_out = |row: &Vec<String>| {
            let cells = shown.iter().map(|&(index, width)| {
                let width = if is_text(index) { width.min(text_width) } else { width };
                let cell = text::shorten(&row[index], if may_cut { width } else { usize::MAX });
                let padding = " ".repeat(width.saturating_sub(cell.width()));
                if self.columns[index].style == Style::Number {
                    padding + &cell
                } else {
                    cell + &padding
                }
            });
            cells.collect::<Vec<_>>().join(&" ".repeat(COLUMN_GAP)).trim_end().to_string()
        };
        self.rows.iter().map(lay_out).collect()
    }
}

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
            text::command_mix(key, 2),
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
    Table { columns, rows: groups.iter().map(row).collect() }
}

pub fn big<'a>(keys: impl IntoIterator<Item = &'a BigKey>, now: Timestamp) -> Table {
    let row = |key: &BigKey| {
        let touch = key.last_touch();
        vec![
            key.key.clone(),
            key.db.to_string(),
            text::word(key.key_type),
            text::word(key.level),
            text::key_bytes(key),
            text::key_elements(key),
            text::word(key.known.source),
            text::between(key.since, now),
            touch.map_or(UNKNOWN.into(), |touch| {
                format!("{} {} ago", touch.command, text::between(touch.at, now))
            }),
            touch.map_or(UNKNOWN.into(), |touch| text::client(&touch.client)),
        ]
    };
    let columns = vec![
        column("KEY", Style::Text, 0),
        column("DB", Style::Number, 3),
        column("TYPE", Style::Word, 1),
        column("LEVEL", Style::Word, 4),
        column("BYTES", Style::Number, 0),
        column("ELEMENTS", Style::Number, 0),
        column("SOURCE", Style::Word, 6),
        column("FOR", Style::Number, 2),
        column("LAST USE", Style::Word, 5),
        column("BY", Style::Text, 0),
    ];
    Table { columns, rows: keys.into_iter().map(row).collect() }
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
    Table { columns, rows: rows.collect() }
}

pub fn rules(rules: &[Rule]) -> Table {
    let rows = rules.iter().map(|rule| {
        vec![
            rule.name.clone(),
            text::word(rule.mode),
            rule.effect.clone(),
            text::rule_keys(rule),
            text::count(rule.hits),
            text::count(rule.enforced),
            rule.last_hit.as_ref().map_or(UNKNOWN.into(), text::hit),
        ]
    });
    let columns = vec![
        column("RULE", Style::Word, 0),
        column("MODE", Style::Word, 0),
        column("EFFECT", Style::Word, 2),
        column("KEYS", Style::Text, 3),
        column("HITS", Style::Number, 0),
        column("ENFORCED", Style::Number, 1),
        column("LAST HIT", Style::Text, 0),
    ];
    Table { columns, rows: rows.collect() }
}
