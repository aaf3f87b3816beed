//! `respguard doctor`.

use super::{
    WrongCall,
    args::DoctorArgs,
    output::{print, width},
    proxy_args::parse_upstream,
    serve,
};
use crate::{
    config,
    doctor::{self, Diagnosis, Severity},
    upstream::Upstream,
};
use anyhow::{anyhow, bail};

const INDENT: &str = "      ";

pub fn run(args: &DoctorArgs) -> anyhow::Result<()> {
    let file = args.config.as_deref().map(config::load).transpose()?.unwrap_or_default();
    let diagnosis = match parse_upstream(args.upstream.as_deref())?.or(file.upstream) {
        Some(address) => serve::run(async {
            let dialing = args.dialing.clone().over(file.dialing);
            dialing.check(&address).map_err(WrongCall::from)?;
            let upstream =
                Upstream::new(address, &dialing, file.listening.keepalive(), Vec::new())?;
            tokio::select! {
                diagnosis = doctor::examine(&upstream) => diagnosis.map_err(|cause| anyhow!(cause)),
                () = upstream.follow(|_| Default::default()) => unreachable!("it follows for ever"),
            }
        })?,
        None => args.view.target.client()?.doctor().map_err(|error| {
            anyhow!("{error:#}\n  help: or examine a server directly, with --upstream HOST:PORT")
        })?,
    };
    print(&args.view, &diagnosis, || lines(&diagnosis))?;
    if is_blind(&diagnosis) {
        bail!(
            "nothing could be checked: {}\n  help: give a login that may run INFO and CONFIG GET, as in --upstream {}",
            diagnosis.refusals.join("; "),
            diagnosis.login_url.replace("respguard:", "USER:")
        );
    }
    Ok(())
}

fn is_blind(diagnosis: &Diagnosis) -> bool {
    diagnosis.findings.iter().all(|finding| finding.severity == Severity::Unknown)
}

fn lines(diagnosis: &Diagnosis) -> Vec<String> {
    let server = diagnosis.server.as_deref().unwrap_or("The server");
    let mut lines = vec![format!("{server} at {}. Nothing has been changed.", diagnosis.node)];
    if diagnosis.upstream.contains("+cluster://") {
        lines.push("This is one node. Examine another with --upstream HOST:PORT, and make each change on all.".into());
    }
    lines.extend(
        diagnosis
            .refusals
            .iter()
            .map(|refusal| format!("Not everything could be checked: {refusal}.")),
    );
    for finding in diagnosis.findings.iter().filter(|_| !is_blind(diagnosis)) {
        let mark = match finding.severity {
            Severity::Ok => "ok",
            Severity::Warning => "WARN",
            Severity::Unknown => "?",
        };
        lines.push(format!("\n{mark:<6}{}", finding.topic));
        lines.extend(wrapped(&finding.explanation));
        lines.extend(finding.commands.iter().map(|command| format!("{INDENT}  {command}")));
    }
    if diagnosis.findings.iter().any(|finding| finding.severity == Severity::Warning) {
        lines.push(
            "\nType the commands in redis-cli. CONFIG REWRITE keeps them across a restart.".into(),
        );
    }
    lines.extend([
        "\nThe least that the proxy needs for its own queries. It can read sizes, but no value:"
            .into(),
        format!("  {}", diagnosis.acl),
    ]);
    lines.extend(
        diagnosis.newer_acl.as_ref().map(|more| format!("Unless this is Redis 7.0, add {more}.")),
    );
    lines.extend([
        format!("To name the command behind every stall, add {}. That log holds the start of values; respguard keeps none.", diagnosis.slow_log_acl),
        format!("Then set RESPGUARD_UPSTREAM={}", diagnosis.login_url),
        format!(
            "This audit also needs {}, which can read passwords, so run it as an admin.",
            diagnosis.doctor_acl
        ),
    ]);
    lines
}

fn wrapped(text: &str) -> Vec<String> {
    let width = width().unwrap_or(usize::MAX).min(100);
    let options = textwrap::Options::new(width).initial_indent(INDENT).subsequent_indent(INDENT);
    textwrap::wrap(text, options.word_splitter(textwrap::WordSplitter::NoHyphenation))
        .into_iter()
        .map(String::from)
        .collect()
}
