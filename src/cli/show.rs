//! The commands that print one answer and exit.

use super::{
    args::{BigArgs, CheckArgs, HotArgs, KeyArgs, ListArgs, PageArgs, ViewArgs},
    output::{fields, print, say, section},
};
use crate::{
    command::Catalog,
    config::{self, Levels},
    report::{Advice, Regime, Secret, detail, tables, text},
};
use anyhow::bail;
use jiff::Timestamp;

pub fn hot(args: &HotArgs, node: Option<&str>) -> anyhow::Result<()> {
    let report = args.list.view.target.client()?.hot(args.rows(), node)?;
    print(&args.list.view, &report, || {
        let period = period(args, report.seconds, report.at);
        if report.keys.is_empty() {
            return vec![format!(
                "No key was used {period}. Do your apps connect to the proxy's port?"
            )];
        }
        let (by, requests) = (text::word(report.by), text::count(report.requests));
        let instance = &report.instance;
        let title =
            format!("Hottest keys by {by}, of {requests} requests through {instance} {period}:");
        section(title, tables::hot(&report, &tables::fold_declared(&report.keys)))
    })
}

pub fn big(args: &BigArgs) -> anyhow::Result<()> {
    let report =
        args.view.target.client()?.big(args.limit, args.past.at, args.shard.node.as_deref())?;
    print(&args.view, &report, || {
        let mut lines = if report.keys.is_empty() {
            let large = Levels::DEFAULT.lowest();
            let (bytes, elements) = (text::bytes(large.bytes as f64), text::count(large.elements));
            vec![format!("No key over {bytes} or {elements} elements has shown in traffic.")]
        } else {
            let when = args.past.at.map(|_| format!(", as of {}", detail::clock(report.at)));
            section(
                format!(
                    "Biggest keys that traffic has touched{} (≥ at least, ~ estimated):",
                    when.unwrap_or_default()
                ),
                tables::big(&report.keys, report.at),
            )
        };
        if !report.hot.is_empty() {
            let title = "\nBoth hot and big, by bytes a second over the last 10s:".into();
            lines.extend(section(title, tables::hot_and_big(&report.hot)));
        }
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
        let nodes = match &status.nodes[..] {
            [] => String::new(),
            [primary] if !status.is_cluster => format!(" (primary {primary})"),
            nodes => format!(" ({})", text::plural(nodes.len() as u64, "node")),
        };
        let uptime = text::span(status.uptime_seconds);
        let [total, failed, opaque] =
            [status.connections, status.failed_connections, status.opaque_connections]
                .map(text::count);
        let mut lines = vec![
            format!(
                "proxy     respguard {} on {} ({}), up {uptime}, {} threads",
                status.version, status.listen, status.instance, status.threads
            ),
            format!("upstream  {}{nodes}, {health}", status.upstream),
            format!(
                "clients   {} now; {total} in all, {failed} turned away, {opaque} opaque",
                status.clients
            ),
            format!("traffic   {}", text::traffic(&status)),
            format!("latency   {}", text::latency(&status)),
            format!("big keys  {}", status.big_keys),
            format!("alerts    {} firing", status.alerts),
            format!("prober    {}", text::prober(&status.prober)),
            format!("history   {}", text::history(&status.history)),
        ];
        lines.extend(status.savings.lines().map(|(label, line)| format!("{label:<10}{line}")));
        if status.rules.is_empty() {
            lines.push("rules     none, so only watching".into());
        } else {
            let table =
                tables::rules(&status.rules, status.paused_since.is_some(), jiff::Timestamp::now());
            lines.extend(section(String::new(), table));
        }
        lines.extend(status.rules.iter().filter_map(text::weakness));
        lines.extend(text::alarms(status.paused_since, status.config_error.as_ref()));
        lines.extend(status.warnings.clone());
        lines
    })?;
    match status.upstream_error {
        Some(cause) => bail!("upstream {} is not available: {cause}", status.upstream),
        None => Ok(()),
    }
}

pub fn groups(args: &HotArgs) -> anyhow::Result<()> {
    let report = args.list.view.target.client()?.families(args.rows())?;
    print(&args.list.view, &report, || {
        let (by, period) = (text::word(report.by), period(args, report.seconds, report.at));
        let mut lines = Vec::new();
        if !report.groups.is_empty() {
            let table = tables::families("GROUP", &report.groups, report.seconds);
            lines.extend(section(format!("Groups by {by}, {period}:"), table));
            lines.push(String::new());
        }
        if report.patterns.is_empty() {
            lines.push(format!("No key was used {period}."));
        } else {
            let table = tables::families("PATTERN", &report.patterns, report.seconds);
            lines.extend(section(format!("Patterns by {by}, {period} (~ estimated):"), table));
        }
        lines
    })
}

pub fn callers(args: &HotArgs) -> anyhow::Result<()> {
    let report = args.list.view.target.client()?.callers(args.rows())?;
    print(&args.list.view, &report, || {
        let (by, period) = (text::word(report.by), period(args, report.seconds, report.at));
        if report.callers.is_empty() {
            return vec![format!("Nobody sent anything {period}.")];
        }
        section(format!("Callers by {by}, {period}:"), tables::callers(&report))
    })
}

pub fn nodes(args: &HotArgs) -> anyhow::Result<()> {
    let report = args.list.view.target.client()?.nodes(args.rows())?;
    print(&args.list.view, &report, || {
        if report.nodes.is_empty() {
            return vec!["No node is known. `respguard status` says why.".into()];
        }
        let (by, period) = (text::word(report.by), period(args, report.seconds, report.at));
        let mut lines = section(format!("Nodes by {by}, {period}:"), tables::nodes(&report));
        let errors = report
            .nodes
            .iter()
            .filter_map(|node| Some(format!("{} is down: {}", node.node, node.error.as_ref()?)));
        let is_even = report.skew.is_some() && report.findings.is_empty();
        let remarks = errors
            .chain(report.findings.clone())
            .chain(is_even.then(|| "No shard stands out.".into()));
        lines.extend(remarks.map(|remark| format!("\n{remark}")));
        lines
    })
}

/// The time that a ranked table covers.
fn period(args: &HotArgs, seconds: usize, end: Timestamp) -> String {
    let span = text::span(if seconds == 0 { args.window } else { seconds } as u64);
    match args.list.past.at {
        Some(_) => format!("in the {span} up to {}", detail::clock(end)),
        None => format!("in the last {span}"),
    }
}

pub fn stalls(args: &ListArgs) -> anyhow::Result<()> {
    let report = args.view.target.client()?.stalls(args.limit, args.past.at)?;
    print(&args.view, &report, || {
        let threshold = text::millis(report.threshold_ms);
        let Some(longest) = report.stalls.iter().max_by_key(|stall| stall.duration_ms) else {
            return vec![format!("No stall of {threshold} or more is on record.")];
        };
        let title = format!(
            "Stalls of {threshold} or more, the newest first (? not confirmed by the server):"
        );
        let advice = longest.advice.as_ref().map(Advice::in_full);
        let mut lines = section(title, tables::stalls(&report.stalls));
        lines.push(format!(
            "\nThe longest, at {}: {}",
            detail::clock(longest.at),
            longest.explanation
        ));
        lines.into_iter().chain(advice).collect()
    })
}

pub fn page(args: &PageArgs) -> anyhow::Result<()> {
    say(&args.target.client()?.sign_in_link(args.read_only)?)
}

pub fn key(args: &KeyArgs) -> anyhow::Result<()> {
    let report = args.view.target.client()?.key(&args.key, args.db, args.past.at)?;
    print(&args.view, &report, || {
        let mut lines = vec![("Key", format!("\"{}\" in db {}", report.key, report.db))];
        lines.extend(args.past.at.map(|_| ("As of", detail::clock(report.at))));
        lines.extend(report.node.as_ref().map(|node| detail::place(node, report.slot)));
        lines.extend(detail::listed("Group", report.group.as_ref().map(text::group)));
        lines.extend(match (&report.size, report.exists) {
            (Some(size), _) => detail::size(size, report.at),
            (None, Some(_)) if args.key.contains('*') => {
                vec![("Size", "it does not exist. For patterns, see `respguard groups`".into())]
            }
            (None, Some(_)) => vec![("Size", "it does not exist".into())],
            (None, None) if args.past.at.is_some() => {
                vec![("Size", "not among the biggest".into())]
            }
            (None, None) => {
                vec![("Size", "not known to be big, and the prober could not ask".into())]
            }
        });
        lines.extend(match &report.traffic {
            Some(traffic) => detail::traffic(traffic, report.seconds, report.requests, report.at),
            None => vec![("Requests", "not among the busiest of the last 10s".into())],
        });
        lines.extend(detail::listed(
            "Also in",
            report.also_in.iter().map(|db| format!("--db {db}")),
        ));
        lines.extend(detail::listed("Rules", report.rules.iter().map(text::rule)));
        lines.extend(detail::listed("Advice", report.advice.iter().cloned()));
        [fields(lines), text::alarms(report.paused_since, None)].concat()
    })
}

pub fn check(args: &CheckArgs) -> anyhow::Result<()> {
    let options = config::load(&args.file)?;
    let settings = options.reloadable();
    if let Some(Err((complaint, help))) = options.into_settings().map(|whole| whole.check()) {
        bail!("{}: {complaint}\n  help: {help}", args.file.display());
    }
    let regime = Regime::new(
        settings,
        Default::default(),
        &Catalog::default(),
        Secret::new(&crate::data_folder::new_secret()?),
    );
    let (rules, groups) = (&regime.settings.rules, &regime.settings.groups);
    let remark =
        if rules.is_empty() { "; it has no rules, so the proxy would only watch" } else { "" };
    let mut lines = vec![format!("{} is valid{remark}", args.file.display())];
    lines.extend(rules.iter().map(|rule| text::rule(&regime.describe(rule))));
    lines.extend(groups.iter().map(|group| {
        let keys: Vec<_> = group.keys.iter().map(|pattern| regime.names.pattern(pattern)).collect();
        format!("group {}: {}", group.name, keys.join(" "))
    }));
    lines.extend(
        regime
            .settings
            .notify
            .iter()
            .map(|target| format!("notify {} ({})", target.name, text::word(target.format))),
    );
    say(&lines.join("\n"))
}
