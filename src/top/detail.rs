//! Draws everything that is known of one key.

use super::{
    screen::{level_style, titled},
    state::{KeyId, State},
};
use crate::report::{
    HotKey,
    detail::{self, Field},
    text,
};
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

    let group = hot.map(|key| &key.group).or(big.map(|key| &key.group)).and_then(Option::as_ref);
    let mut fields = vec![("Database", db.to_string())];
    let place = hot.map(|key| (&key.node, key.slot)).or(big.map(|key| (&key.node, key.slot)));
    fields.extend(place.map(|(node, slot)| detail::place(node, slot)));
    fields.extend(detail::listed("Group", group.map(text::group)));
    match big {
        Some(big) => fields.extend(detail::size(big, data.big.at)),
        None => fields.push(("Size", "not known to be big".into())),
    }
    match hot {
        Some(hot) => {
            fields.extend(declared(hot, state));
            fields.extend(detail::traffic(hot, data.hot.seconds, data.hot.requests, data.hot.at));
        }
        None => fields.push(("Requests", "not among the hottest in this window".into())),
    }
    fields.push(("Advice", format!("respguard key --db {db} -- {}", text::quoted(name))));
    let mut lines = vec![field("Key", format!("\"{name}\"").bold())];
    lines.extend(fields.into_iter().map(|(label, text)| {
        let level = big.filter(|_| label == "Size").and_then(|key| key.level);
        field(label, Span::styled(text, level_style(level)))
    }));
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

/// The other keys that scripts always declare along with this one.
fn declared(key: &HotKey, state: &State) -> Option<Field> {
    let groups = state.hot_groups();
    let group = groups
        .iter()
        .find(|group| std::ptr::eq(group[0], key))
        .map_or(&[][..], |group| &group[1..]);
    let others: String = group.iter().map(|other| format!(" \"{}\"", other.key)).collect();
    let along = if others.is_empty() { others } else { format!("; along with{others}") };
    let scripts = text::count(key.declared);
    (key.declared > 0)
        .then(|| ("Declared", format!("by {scripts} scripts, which may not have used it{along}")))
}
