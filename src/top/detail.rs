//! Draws everything that is known of one key.

use super::{
    screen::{level_style, titled},
    state::{KeyId, State},
};
use crate::report::{BigKey, HotKey, HotReport, Touch, text};
use jiff::{Timestamp, tz::TimeZone};
use ratatui::{
    Frame,
    layout::{Constraint, Layout, Rect},
    style::Stylize,
    text::{Line, Span},
    widgets::{Paragraph, Sparkline, Wrap},
};

const CHART_HEIGHT: u16 = 5;

pub fn draw(frame: &mut Frame, area: Rect, state: &State, (db, name): &KeyId) {
    let data = &state.data;
    let hot = data.hot.keys.iter().find(|key| key.db == *db && key.key == *name);
    let big = data.big.keys.iter().find(|key| key.db == *db && key.key == *name);

    let mut lines =
        vec![field("Key", format!("\"{name}\"").bold()), field("Database", db.to_string())];
    match big {
        Some(big) => lines.extend(size_lines(big, data.big.at)),
        None => lines.push(field("Size", "not known to be big")),
    }
    match hot {
        Some(hot) => lines.extend(traffic_lines(hot, &data.hot, state)),
        None => lines.push(field("Requests", "not among the hottest in this window")),
    }
    let chart_height =
        if hot.is_some() && area.height > 3 * CHART_HEIGHT { CHART_HEIGHT } else { 0 };
    let [facts, chart] =
        Layout::vertical([Constraint::Fill(1), Constraint::Length(chart_height)]).areas(area);
    frame.render_widget(
        Paragraph::new(lines).wrap(Wrap { trim: false }).block(titled("Key".into(), true)),
        facts,
    );

    if let Some(HotKey { history, .. }) = hot {
        let shown = &history[history.len().saturating_sub(area.width.into())..];
        let peak = text::count(shown.iter().copied().max().unwrap_or(0));
        let title = format!("Requests in each of the last {} seconds, peak {peak}", shown.len());
        frame.render_widget(
            Sparkline::default().data(shown).cyan().block(titled(title, false)),
            chart,
        );
    }
}

fn field<'a>(label: &str, value: impl Into<Span<'a>>) -> Line<'a> {
    Line::from(vec![format!("{label:<12}").dim(), value.into()])
}

fn moment(at: Timestamp, now: Timestamp) -> String {
    format!(
        "{} ({} ago)",
        at.to_zoned_datetime(TimeZone::system()).strftime("%H:%M:%S"),
        text::between(at, now)
    )
}

fn size_lines(key: &BigKey, now: Timestamp) -> Vec<Line<'static>> {
    let level = format!(
        "{} {}, since {}",
        text::word(key.level),
        text::word(key.key_type),
        moment(key.since, now)
    );
    let touch = |touch: &Touch| {
        format!(
            "{} {} ago by {}",
            touch.command,
            text::between(touch.at, now),
            text::client_in_full(&touch.client)
        )
    };
    let facts = [
        (
            "Bytes",
            key.bytes_known
                .map(|known| format!("{} ({})", text::key_bytes(key), text::how_known(known))),
        ),
        (
            "Elements",
            key.elements_known
                .map(|known| format!("{} ({})", text::key_elements(key), text::how_known(known))),
        ),
        ("Expires", key.expires_at.map(|at| format!("in {}", text::between(now, at)))),
        ("Last read", key.last_read.as_ref().map(touch)),
        ("Last write", key.last_write.as_ref().map(touch)),
    ];
    let known = facts.into_iter().filter_map(|(label, value)| Some(field(label, value?)));
    [field("Size", Span::styled(level, level_style(key.level)))].into_iter().chain(known).collect()
}

fn traffic_lines(key: &HotKey, report: &HotReport, state: &State) -> Vec<Line<'static>> {
    let per_second = |count: u64| count as f64 / report.seconds.max(1) as f64;
    let (window, share) =
        (text::span(report.window_seconds as u64), text::percent(key.requests, report.requests));
    let [requests, error, reads, writes] =
        [key.requests, key.error, key.reads, key.writes].map(text::count);
    let [bytes_in, bytes_out] =
        [key.bytes_in, key.bytes_out].map(|bytes| text::bytes(per_second(bytes)));
    let mut lines = vec![
        field(
            "Requests",
            format!(
                "{}/s, {share} of all: {requests} in the last {window}, error {error}",
                text::rate(per_second(key.requests))
            ),
        ),
        field(
            "Busy since",
            key.since.map_or("over 5 minutes ago".into(), |since| moment(since, report.at)),
        ),
        field(
            "Traffic",
            format!("{reads} reads, {writes} writes; {bytes_in}/s in, {bytes_out}/s out"),
        ),
        field("Commands", text::command_mix(key, usize::MAX)),
    ];
    if key.declared > 0 {
        let groups = state.hot_groups();
        let group = groups
            .iter()
            .find(|group| std::ptr::eq(group[0], key))
            .map_or(&[][..], |group| &group[1..]);
        let others: String = group.iter().map(|other| format!(" \"{}\"", other.key)).collect();
        let along = if others.is_empty() { others } else { format!("; along with{others}") };
        lines.push(field(
            "Declared",
            format!("by {} scripts, which may not have used it{along}", text::count(key.declared)),
        ));
    }
    let labels = ["Callers"].into_iter().chain(std::iter::repeat(""));
    lines.extend(labels.zip(&key.clients).map(|(label, share)| {
        field(
            label,
            format!(
                "{:>4} {}",
                text::percent(share.requests, key.requests),
                text::client_in_full(&share.client)
            ),
        )
    }));
    lines
}
