//! The commands that print one answer and exit.

use super::args::{BigArgs, CheckArgs, HotArgs, ViewArgs};
use crate::{
    config,
    detect::Level,
    report::{
        self,
        tables::{self, Table},
        text,
    },
};
use anyhow::bail;
use std::io::{self, IsTerminal, Write};

pub fn hot(args: &HotArgs) -> anyhow::Result<()> {
    let report = args.view.target.client()?.hot(args.window, args.by, args.limit)?;
    print(&args.view, &report, || {
        let window = text::span(report.window_seconds as u64);
        if report.keys.is_empty() {
            return vec![format!(
                "No key was used in the last {window}. Do your apps connect to the proxy's port?"
            )];
        }
        let (by, requests) = (text::word(report.by), text::count(report.requests));
        let (covered, instance) = (text::span(report.seconds as u64), &report.instance);
        let title = format!(
            "Hottest keys by {by}, of {requests} requests through {instance} in the last {covered}:"
        );
        section(title, tables::hot(&report, &tables::fold_declared(&report.keys)))
    })
}

pub fn big(args: &BigArgs) -> anyhow::Result<()> {
    let report = args.view.target.client()?.big(args.limit)?;
    print(&args.view, &report, || {
        let mut lines = if report.keys.is_empty() {
            let (bytes, elements) =
                (text::bytes(Level::Large.bytes() as f64), text::count(Level::Large.elements()));
            vec![format!("No key over {bytes} or {elements} elements has shown in traffic.")]
        } else {
            section(
                "Biggest keys seen in traffic (≥ at least, ~ estimated):".into(),
                tables::big(&report.keys, report.at),
            )
        };
        if !report.replies.is_empty() {
            lines.push(String::new());
            lines.extend(section(
                "Big replies that no one big key explains:".into(),
                tables::big_replies(&report),
            ));
        }
        lines
    })
}

pub fn status(args: &ViewArgs) -> anyhow::Result<()> {
    let status = args.target.client()?.status()?;
    print(args, &status, || {
        let health = if status.upstream_error.is_some() { "NOT AVAILABLE" } else { "answers" };
        let uptime = text::span(status.uptime_seconds);
        let [total, failed, opaque] =
            [status.connections, status.failed_connections, status.opaque_connections]
                .map(text::count);
        let mut lines = vec![
            format!(
                "proxy     respguard {} on {} ({}), up {uptime}, {} threads",
                status.version, status.listen, status.instance, status.threads
            ),
            format!("upstream  {}, {health}", status.upstream),
            format!(
                "clients   {} now; {total} in all, {failed} turned away, {opaque} opaque",
                status.clients
            ),
            format!("traffic   {}", text::traffic(&status)),
            format!("latency   {}", text::latency(&status)),
            format!("big keys  {}", status.big_keys),
        ];
        if status.rules.is_empty() {
            lines.push("rules     none, so only watching".into());
        } else {
            lines.extend(section(String::new(), tables::rules(&status.rules)));
        }
        lines
    })?;
    match status.upstream_error {
        Some(cause) => bail!("upstream {} is not available: {cause}", status.upstream),
        None => Ok(()),
    }
}

pub fn check(args: &CheckArgs) -> anyhow::Result<()> {
    let rules = config::load(&args.file)?.all_rules();
    let mut stdout = io::stdout().lock();
    let remark =
        if rules.is_empty() { "; it has no rules, so the proxy would only watch" } else { "" };
    writeln!(stdout, "{} is valid{remark}", args.file.display())?;
    for rule in &rules {
        writeln!(stdout, "{}", text::rule(&report::Rule::from(rule)))?;
    }
    Ok(())
}

fn print(
    view: &ViewArgs,
    report: &impl serde::Serialize,
    lines: impl FnOnce() -> Vec<String>,
) -> anyhow::Result<()> {
    let output = if view.json { serde_json::to_string_pretty(report)? } else { lines().join("\n") };
    Ok(writeln!(io::stdout(), "{output}")?)
}

/// A table fits a terminal; for a pipe nothing is cut.
fn section(title: String, table: Table) -> Vec<String> {
    let terminal =
        io::stdout().is_terminal().then(ratatui::crossterm::terminal::size).and_then(Result::ok);
    let width = terminal.filter(|(columns, _)| *columns > 0).map(|(columns, _)| columns.into());
    [title].into_iter().chain(table.lines(width)).collect()
}
