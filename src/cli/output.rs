//! Prints results: fitted to a terminal, and whole for a pipe.

use super::args::ViewArgs;
use crate::report::{Table, detail::Field};
use std::io::{self, IsTerminal, Write};

pub fn say(text: &str) -> anyhow::Result<()> {
    Ok(writeln!(io::stdout(), "{text}")?)
}

pub fn print(
    view: &ViewArgs,
    report: &impl serde::Serialize,
    lines: impl FnOnce() -> Vec<String>,
) -> anyhow::Result<()> {
    say(&if view.json { serde_json::to_string_pretty(report)? } else { lines().join("\n") })
}

pub fn width() -> Option<usize> {
    let terminal =
        io::stdout().is_terminal().then(ratatui::crossterm::terminal::size).and_then(Result::ok);
    terminal.filter(|(columns, _)| *columns > 0).map(|(columns, _)| columns.into())
}

pub fn section(title: String, table: Table) -> Vec<String> {
    [title].into_iter().chain(table.lines(width())).collect()
}

pub fn fields(fields: impl IntoIterator<Item = Field>) -> Vec<String> {
    fields.into_iter().map(|(label, text)| format!("{label:<12}{text}")).collect()
}
