//! Draws the header, the tables and the line of hints.

use super::{
    detail,
    state::{Mode, Pane, State},
};
use crate::{
    detect::Level,
    report::{Stall, Table, tables, text},
};
use jiff::SignedDuration;
use ratatui::{
    Frame,
    layout::{Constraint, Layout, Rect},
    style::{Style, Stylize},
    text::{Line, Span},
    widgets::{Block, Borders, Paragraph},
};
use std::cmp::Reverse;

/// A pane's title and its table's titles.
const PANE_FRAME: usize = 2;
const MAX_MINOR_ROWS: usize = 4;

pub fn draw(frame: &mut Frame, state: &State) {
    let header = header(state);
    let rows =
        [Constraint::Length(header.len() as u16), Constraint::Fill(1), Constraint::Length(1)];
    let [top, body, bottom] = Layout::vertical(rows).areas(frame.area());
    frame.render_widget(Paragraph::new(header), top);
    match &state.chosen {
        Some(key) if state.mode == Mode::Detail => detail::draw(frame, body, state, key),
        _ => draw_tables(frame, body, state),
    }
    frame.render_widget(hints(state), bottom);
}

pub fn level_style(level: Option<Level>) -> Style {
    match level {
        None | Some(Level::Large) => Style::new(),
        Some(Level::Big) => Style::new().yellow(),
        Some(Level::Critical) => Style::new().red(),
    }
}

pub fn titled(title: String, is_active: bool) -> Block<'static> {
    let style = if is_active { Style::new().cyan().bold() } else { Style::new().bold() };
    Block::new()
        .borders(Borders::TOP)
        .border_style(Style::new().dim())
        .title(Span::styled(format!("{title} "), style.not_dim()))
}

fn header(state: &State) -> Vec<Line<'static>> {
    let status = &state.status;
    let route = format!(
        " {}  {} → {}  {}  up {}",
        status.instance,
        status.listen,
        status.upstream,
        text::plural(status.clients as u64, "client"),
        text::span(status.uptime_seconds)
    );
    let alerts =
        (status.alerts > 0).then(|| format!("  {}", text::plural(status.alerts as u64, "alert")));
    let paused = if state.is_paused { "  FROZEN" } else { "" };
    let mut lines = vec![
        Line::from(vec![
            "respguard".cyan().bold(),
            route.into(),
            alerts.unwrap_or_default().red().bold(),
            paused.yellow().bold(),
        ]),
        Line::from(format!("{}  {}", text::traffic(status), text::latency(status))),
    ];
    lines.extend(status.savings.lines().map(|(label, line)| format!("{label}: {line}").into()));
    lines.extend(
        state
            .data
            .nodes
            .iter()
            .flat_map(|nodes| nodes.findings.first())
            .map(|finding| finding.clone().yellow().into()),
    );
    lines.extend(
        state
            .banner
            .iter()
            .flat_map(|banner| banner.lines())
            .map(|line| line.to_string().green().into()),
    );
    let lost = state
        .trouble
        .as_ref()
        .map(|trouble| format!("Not live: {}", trouble.lines().next().unwrap_or_default()));
    let down = status
        .upstream_error
        .as_ref()
        .map(|cause| format!("The upstream is not available: {cause}"));
    let alarms = lost
        .or(down)
        .into_iter()
        .chain(text::alarms(status.paused_since, status.config_error.as_ref()))
        .chain(status.warnings.clone());
    lines.extend(alarms.map(|alarm| alarm.red().bold().into()));
    lines
}

fn hints(state: &State) -> Line<'static> {
    let hints: &[_] = match state.mode {
        Mode::TypingFilter => {
            return Line::from(vec!["Key or caller: ".bold(), format!("{}▏", state.filter).into()]);
        }
        Mode::Detail => {
            &[("esc", "back"), ("↑↓", "next key"), ("w", "window"), ("p", "freeze"), ("q", "quit")]
        }
        Mode::Tables => &[
            ("↑↓", "move"),
            ("enter", "detail"),
            ("tab", "pane"),
            ("s", "sort"),
            ("w", "window"),
            ("/", "filter"),
            ("p", "freeze"),
            ("q", "quit"),
        ],
    };
    hints
        .iter()
        .flat_map(|(key, action)| [key.cyan().bold(), format!(" {action}  ").into()])
        .collect()
}

struct PaneView {
    title: String,
    table: Table,
    /// Shown in place of a table without rows.
    empty: &'static str,
    styles: Vec<Style>,
    cursor: Option<usize>,
}

fn draw_tables(frame: &mut Frame, area: Rect, state: &State) {
    let (data, big_keys) = (&state.data, state.big_keys());
    let is_filtered = !state.filter.is_empty();
    let filter = if is_filtered {
        format!(", matching {:?} (esc clears)", state.filter)
    } else {
        String::new()
    };
    let or_unmatched =
        |message| if is_filtered { "Nothing here matches the filter." } else { message };
    let cursor = |pane| (state.pane == pane).then(|| state.cursor());
    let minor = |title: &str, table| PaneView {
        title: title.into(),
        table,
        empty: "",
        styles: Vec::new(),
        cursor: None,
    };
    let mut panes = vec![
        PaneView {
            title: format!(
                "Hot keys by {}, last {}{filter}",
                text::word(data.hot.by),
                text::span(data.hot.window_seconds as u64)
            ),
            table: tables::hot(&data.hot, &state.hot_groups()),
            empty: or_unmatched(
                "No key was used in this window. Do your apps connect to the proxy's port?",
            ),
            styles: Vec::new(),
            cursor: cursor(Pane::Hot),
        },
        PaneView {
            title: format!("Big keys by {}{filter}", text::word(state.big_order)),
            table: tables::big(big_keys.iter().copied(), data.big.at),
            empty: or_unmatched("No big key has shown in traffic."),
            styles: big_keys.iter().map(|key| level_style(key.level)).collect(),
            cursor: cursor(Pane::Big),
        },
    ];
    // The lesser panes get room only on a screen that has it to spare.
    let mut rules = state.status.rules.clone();
    rules.sort_by_key(|rule| {
        (!rule.added, Reverse(rule.last_hit.as_ref().map(|hit| hit.at.as_second() / 60)))
    });
    let busy_groups = data.families.groups.iter().filter(|group| group.requests > 0);
    let patterns = data.families.patterns.iter().filter(|pattern| pattern.keys > 1);
    let families = busy_groups.take(MAX_MINOR_ROWS / 2).chain(patterns);
    let is_recent =
        |stall: &&Stall| data.stalls.at.duration_since(stall.at) < SignedDuration::from_hours(1);
    let stalls = &data.stalls.stalls[..data.stalls.stalls.iter().take_while(is_recent).count()];
    let nodes =
        data.nodes.as_ref().map(|nodes| minor("Nodes, the busiest first", tables::nodes(nodes)));
    let lesser = [
        minor("Stalls", tables::stalls(stalls)),
        minor("Rules", tables::rules(&rules, state.status.paused_since.is_some(), data.big.at)),
        minor("Groups and patterns", tables::families("NAME", families, data.families.seconds)),
        minor("Big replies", tables::big_replies(&data.big)),
    ];
    let room_for = usize::from(area.height).saturating_sub(8) / 10;
    panes.extend(
        nodes.into_iter().chain(lesser).filter(|pane| !pane.table.rows.is_empty()).take(room_for),
    );

    let most_big_rows = usize::from(area.height) / if state.pane == Pane::Big { 2 } else { 4 };
    let heights = panes.iter().enumerate().map(|(index, pane)| {
        let rows = pane
            .table
            .rows
            .len()
            .clamp(1, if index == 1 { most_big_rows.max(1) } else { MAX_MINOR_ROWS });
        if index == 0 {
            Constraint::Fill(1)
        } else {
            Constraint::Length((rows + PANE_FRAME) as u16)
        }
    });
    let areas = Layout::vertical(heights).split(area);
    for (pane, area) in panes.into_iter().zip(areas.iter()) {
        draw_pane(frame, *area, pane);
    }
}

fn draw_pane(frame: &mut Frame, area: Rect, mut pane: PaneView) {
    let block = titled(pane.title, pane.cursor.is_some());
    if pane.table.rows.is_empty() {
        return frame.render_widget(Paragraph::new(pane.empty.dim()).block(block), area);
    }
    let visible = usize::from(area.height).saturating_sub(PANE_FRAME).max(1);
    let first = (pane.cursor.unwrap_or(0) + 1).saturating_sub(visible);
    pane.table.rows = pane.table.rows.into_iter().skip(first).take(visible).collect();
    let lines =
        pane.table.lines(Some(area.width.into())).into_iter().enumerate().map(|(line, text)| {
            let Some(row) = line.checked_sub(1).map(|row| row + first) else {
                return Line::from(text).dim();
            };
            let style = pane.styles.get(row).copied().unwrap_or_default();
            Line::styled(text, if pane.cursor == Some(row) { style.reversed() } else { style })
        });
    frame.render_widget(Paragraph::new(lines.collect::<Vec<_>>()).block(block), area);
}
