//! What is wrong with the server and the rules at this moment.

use super::{Finding, keys};
use crate::{
    config::{RuleId, Severity},
    detect::{Micros, SECOND},
    key::unescape,
    report::{Advice, AlertKind, Concern, Facts, ServerOutlook, Stall, text},
    stall::Info,
    topology::Member,
};
use std::collections::HashMap;

/// A stall this long times out most clients.
const PAGING_STALL_MS: u64 = 1000;
const PAGING_MEMORY_PERCENT: u64 = 90;

/// A smaller rise is nothing to a server, whatever its percentage.
const LEAST_RISE: u64 = 64 << 20;
/// A server that has just started is expected to fill.
const WARM_UP: Micros = 600 * SECOND;

#[derive(Default)]
pub struct Conditions {
    /// How many requests each rule had refused a second ago.
    refused: HashMap<RuleId, u64>,
}

impl Conditions {
    /// `stalls` are those that are new since the last call.
    pub fn find(&mut self, facts: &Facts, stalls: &[Stall]) -> Vec<Finding> {
        // Sentinel's primary comes and goes, and an incident outlasts it.
        let whole = facts.settings.upstream.to_string();
        let is_lost = facts.topology.members.is_empty();
        let of_whole = facts.upstream_failure().filter(|_| is_lost).map(|cause| {
            (AlertKind::UpstreamDown, whole.clone(), upstream_down(facts, &whole, &cause, true))
        });
        let of_each = facts.outlook.servers.iter().flat_map(|server| {
            let (Member { node, listing, .. }, checkup) = (&server.member, &server.checkup);
            let subject =
                listing.as_ref().map_or_else(|| whole.clone(), |_| node.place.to_string());
            let name = listing.as_ref().map_or("Redis".into(), |_| format!("Node {}", node.place));
            // A replica holds what its primary does.
            let info = checkup.info.as_ref().filter(|_| server.member.is_needed());
            let down = |cause: &String| {
                upstream_down(facts, &node.place.to_string(), cause, server.member.is_needed())
            };
            let concerns = [
                (AlertKind::UpstreamDown, checkup.failure.as_ref().and_then(down)),
                (AlertKind::Memory, info.and_then(|info| memory(facts, &name, info))),
                (
                    AlertKind::MemoryRise,
                    info.and_then(|info| memory_rise(facts, &name, server, info)),
                ),
            ];
            concerns.map(|(kind, concern)| (kind, subject.clone(), concern))
        });
        let of_server =
            of_whole.into_iter().chain(of_each).filter_map(|(kind, subject, concern)| {
                Some(Finding { kind, subject, at: None, concern: concern? })
            });
        let stalls = stalls.iter().filter_map(|stall| long_stall(facts, stall));
        of_server.chain(stalls).chain(self.refusals(facts)).chain(keys::find(facts)).collect()
    }

    fn refusals(&mut self, facts: &Facts) -> Vec<Finding> {
        let counts = facts.snapshot.rules.iter().map(|(id, tally)| (*id, tally.enforced));
        let before = std::mem::replace(&mut self.refused, counts.collect());
        let refusing = facts.regime.policy.rules().iter().filter(|rule| {
            facts.regime.settings.alerts.refusals
                && rule.effect.refuses()
                && self.refused.get(&rule.id).unwrap_or(&0) > before.get(&rule.id).unwrap_or(&0)
        });
        let describe = refusing.map(|rule| facts.rule(rule)).filter_map(|rule| {
            let hit = rule.last_hit?;
            let key = hit.key.as_ref().map(|key| format!(" {}", text::brief_key(key, hit.db)));
            let summary = format!(
                "Rule {} ({}) is refusing traffic: {} so far, such as {}{} from {}.",
                rule.name,
                rule.effect,
                text::plural(rule.enforced, "request"),
                hit.command,
                key.unwrap_or_default(),
                text::client_in_words(&hit.client)
            );
            let admin = text::admin_flag(&facts.settings.admin_address());
            let undo = if rule.added { format!("remove {}", rule.name) } else { "pause".into() };
            let concern = Concern {
                summary,
                advice: Some(Advice::plain(format!(
                    "If it should not: respguard rule {undo}{admin}"
                ))),
                group: hit.key.as_deref().and_then(|key| facts.group_of(&unescape(key))),
                db: hit.key.as_ref().map(|_| hit.db),
                key: hit.key,
                ..Concern::default()
            };
            Some(Finding { kind: AlertKind::Refusals, subject: rule.name, at: None, concern })
        });
        describe.collect()
    }
}

fn severity(is_grave: bool) -> Severity {
    if is_grave { Severity::Page } else { Severity::Warning }
}

fn upstream_down(facts: &Facts, place: &str, cause: &str, is_needed: bool) -> Option<Concern> {
    facts.regime.settings.alerts.upstream_down.then_some(())?;
    let summary = format!("Redis at {place} is not available: {cause}.");
    let advice = Advice::plain(match is_needed {
        true => {
            "Look at Redis and at the way to it. Until it answers, the apps get errors or wait."
        }
        false => {
            "It has no slots, so only replica reads and failover are at risk. If it has gone for good, CLUSTER FORGET it."
        }
    });
    Some(Concern {
        severity: severity(is_needed),
        summary,
        advice: Some(advice),
        ..Concern::default()
    })
}

fn long_stall(facts: &Facts, stall: &Stall) -> Option<Finding> {
    facts
        .regime
        .settings
        .alerts
        .stall
        .filter(|least| u128::from(stall.duration_ms) > least.as_millis())?;
    let pattern = stall.key.as_deref().map(|key| keys::subject(facts, &unescape(key)));
    let subject = pattern.or(stall.command.clone()).unwrap_or_else(|| text::word(stall.cause));
    let concern =
        Concern { severity: severity(stall.duration_ms >= PAGING_STALL_MS), ..stall.concern() };
    Some(Finding {
        kind: AlertKind::Stall,
        subject,
        at: Some(stall.at.as_microsecond().unsigned_abs()),
        concern,
    })
}

fn memory(facts: &Facts, name: &str, info: &Info) -> Option<Concern> {
    let (limit, most) = (facts.regime.settings.alerts.memory?, info.max_memory?);
    let is_over =
        |percent: u64| u128::from(info.memory) * 100 > u128::from(most) * u128::from(percent);
    // A cache that may evict any key is meant to run full.
    (is_over(limit) && !info.policy.starts_with("allkeys-")).then_some(())?;
    let [used, all] = [info.memory, most].map(|bytes| text::bytes(bytes as f64));
    let outcome = match info.policy.as_str() {
        "noeviction" => "it will refuse writes",
        _ => "it will evict keys that have a TTL, and then refuse writes",
    };
    Some(Concern {
        severity: severity(is_over(PAGING_MEMORY_PERCENT)),
        summary: format!(
            "{name} uses {} of its memory: {used} of {all}. When it is full {outcome}.",
            text::percent(info.memory, most)
        ),
        advice: Some(Advice::plain(
            "Look for big keys that grow or have no TTL, or raise maxmemory.",
        )),
        ..Concern::default()
    })
}

fn memory_rise(facts: &Facts, name: &str, server: &ServerOutlook, info: &Info) -> Option<Concern> {
    let limit = facts.regime.settings.alerts.memory_rise?;
    let warm =
        (server.checkup.at + WARM_UP).saturating_sub(info.uptime_seconds.saturating_mul(SECOND));
    let (at, before) = *server.memory.iter().find(|(at, _)| *at >= warm)?;
    let rise = info.memory.checked_sub(before)?;
    (rise >= LEAST_RISE && rise >= before / 100 * limit).then(|| Concern {
        summary: format!(
            "{name} has gone from {} to {} of memory in {}.",
            text::bytes(before as f64),
            text::bytes(info.memory as f64),
            text::span(facts.now.saturating_sub(at) / SECOND)
        ),
        advice: Some(Advice::plain(
            "Look for big keys that grow, and for patterns with many writes.",
        )),
        ..Concern::default()
    })
}
