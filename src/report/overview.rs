//! How things stand, and what needs attention.

use super::{
    Advice, Alert, AlertKind, AlertsReport, Concern, Delivery, Facts, HistoryStatus, Note,
    Overview, STATUS_SECONDS, Silence, Stall, Totals, UpstreamHealth, text, timestamp,
};
use crate::{
    detect::{CommandStats, Micros, ProbeState, SECOND},
    stall::{Cause, Checkup, Info},
    topology::Member,
};
use std::{cmp::Reverse, collections::VecDeque, sync::Arc};

/// For how long a stall that was too short for an alert is worth a mention.
const RECENT: Micros = 300 * SECOND;
const NOTES_SHOWN: usize = 20;

/// What the lookout knows beyond the traffic. Cheap to clone, so that readers can have a snapshot.
#[derive(Clone, Default)]
pub struct Outlook {
    pub servers: Vec<ServerOutlook>,
    /// The memory of all primaries over the last hour, the oldest first.
    pub memory: VecDeque<(Micros, u64)>,
    /// The latest, the newest first.
    pub stalls: VecDeque<Arc<Stall>>,
    /// How many stalls there have been, and how long they took, in the order of [`Cause::ALL`].
    pub stall_totals: [(u64, Micros); Cause::ALL.len()],
    /// Those that are firing, and the latest that were resolved.
    pub alerts: Vec<Arc<Alert>>,
    pub silences: Vec<Silence>,
    pub targets: Vec<Delivery>,
    pub history: HistoryStatus,
}

#[derive(Clone)]
pub struct ServerOutlook {
    pub member: Member,
    pub checkup: Arc<Checkup>,
    /// Over the last hour, the oldest first.
    pub memory: VecDeque<(Micros, u64)>,
}

impl Outlook {
    /// How many of the latest stalls are at hand without the history.
    pub const STALLS_KEPT: usize = 200;

    pub fn firing(&self) -> impl Iterator<Item = &Alert> {
        self.alerts.iter().map(Arc::as_ref).filter(|alert| alert.resolved_at.is_none())
    }

    /// The servers that some keys cannot be written without.
    pub fn needed(&self) -> impl Iterator<Item = &ServerOutlook> {
        self.servers.iter().filter(|server| server.member.is_needed())
    }

    /// A figure of all those together, if each has given it.
    pub fn sum_of(&self, figure: impl Fn(&Info) -> Option<u64>) -> Option<u64> {
        self.needed().next()?;
        self.needed().map(|server| figure(server.checkup.info.as_ref()?)).sum()
    }

    /// The memory as it was last known at `moment`, if that was lately.
    pub(super) fn memory_at(&self, moment: Micros) -> Option<u64> {
        let known = self.memory.partition_point(|(at, _)| *at <= moment).checked_sub(1)?;
        Some(self.memory[known]).filter(|(at, _)| moment < at + 15 * SECOND).map(|(_, bytes)| bytes)
    }
}

impl Facts<'_> {
    pub fn overview(&self) -> Overview {
        self.overview_of(STATUS_SECONDS)
    }

    pub(super) fn overview_of(&self, window_seconds: usize) -> Overview {
        let (seconds, total) = self.recent(window_seconds);
        Overview {
            at: timestamp(self.now),
            version: env!("CARGO_PKG_VERSION").into(),
            instance: self.instance.into(),
            listen: self.settings.listen.to_string(),
            upstream: self.upstream_health(),
            is_cluster: self.settings.upstream.is_cluster(),
            clients: self.clients,
            traffic: self.totals(seconds, &total, self.now),
            savings: self.savings(window_seconds),
            attention: self.attention(),
            history: self.outlook.history.clone(),
        }
    }

    /// Where people find the page.
    pub fn page_url(&self) -> String {
        if let Some(url) = &self.regime.settings.public_url {
            return url.to_string();
        }
        let admin = self.settings.admin_address();
        if admin.socket.ip().is_unspecified() {
            let scheme = if admin.tls_name.is_some() { "https" } else { "http" };
            return format!("{scheme}://{}:{}/", self.host_name, admin.socket.port());
        }
        admin.url() + "/"
    }

    /// Puts `alerts` in order: those that are firing first, then the newest.
    pub fn alerts(
        &self,
        mut alerts: Vec<Alert>,
        at: jiff::Timestamp,
        limit: usize,
    ) -> AlertsReport {
        alerts.iter_mut().for_each(|alert| self.regime.names.hide_in_alert(alert));
        alerts.sort_by_key(|alert| (alert.resolved_at.is_some(), Reverse(alert.started_at)));
        alerts.truncate(limit);
        let Outlook { silences, targets, .. } = &*self.outlook;
        AlertsReport { at, alerts, silences: silences.clone(), targets: targets.clone() }
    }

    pub(super) fn totals(&self, seconds: usize, total: &CommandStats, ended: Micros) -> Totals {
        Totals {
            seconds: seconds as u64,
            requests: total.requests,
            errors: total.errors,
            bytes_in: total.bytes_in,
            bytes_out: total.bytes_out,
            latency_p50_us: total.latency_estimate(0.5),
            latency_p99_us: total.latency_estimate(0.99),
            memory: self.outlook.memory_at(ended),
        }
    }

    pub fn upstream_health(&self) -> UpstreamHealth {
        let (outlook, error) = (&self.outlook, self.upstream_failure());
        let checkups = || outlook.needed().map(|server| &server.checkup);
        let is_known = self.probing.state != ProbeState::Off
            && checkups().all(|checkup| checkup.info.is_some());
        let info = checkups().find_map(|checkup| checkup.info.as_ref()).filter(|_| is_known);
        let unknown = match self.probing.state {
            ProbeState::Off => "probe_rate is 0, so respguard asks Redis nothing",
            _ if error.is_some() => "Redis does not answer",
            _ if outlook.servers.is_empty() || checkups().any(|checkup| checkup.at == 0) => {
                "Redis has not been asked yet"
            }
            ProbeState::NeedsLogin => "respguard has no login for Redis",
            _ => "respguard's login may not run INFO",
        };
        UpstreamHealth {
            address: self.settings.upstream.to_string(),
            error,
            server: info.map(|info| info.server.clone()),
            memory: info.and_then(|_| outlook.sum_of(|info| Some(info.memory))),
            max_memory: info.and_then(|_| outlook.sum_of(|info| info.max_memory)),
            policy: info.map(|info| info.policy.clone()),
            unknown: info.is_none().then(|| unknown.into()),
        }
    }

    /// Why some keys, or all, cannot be reached.
    pub fn upstream_failure(&self) -> Option<String> {
        if self.topology.members.is_empty() {
            return self.topology.trouble.clone();
        }
        self.cluster_failure()
            .or_else(|| self.outlook.needed().find_map(|server| server.checkup.failure.clone()))
    }

    pub(super) fn cluster_failure(&self) -> Option<String> {
        let mut primaries = self.outlook.needed().filter(|server| server.member.listing.is_some());
        primaries.find_map(|server| {
            Some(format!("node {}: {}", server.member.node.place, server.checkup.failure.as_ref()?))
        })
    }

    fn attention(&self) -> Vec<Note> {
        let mut notes = Vec::new();
        add_alerts(&mut notes, self.outlook.firing());
        let remark = |since, concern| Note {
            kind: None,
            subject: None,
            since,
            clearing: false,
            silenced: false,
            concern,
        };
        if !notes.iter().any(|note| note.kind == Some(AlertKind::Stall)) {
            let recent = self.outlook.stalls.iter();
            let recent =
                recent.take_while(|stall| stall.at > timestamp(self.now.saturating_sub(RECENT)));
            let worst = recent.max_by_key(|stall| stall.duration_ms);
            notes.extend(worst.map(|stall| remark(Some(stall.at), stall.concern())));
        }
        notes.extend(self.own_troubles().map(|(summary, advice)| {
            remark(
                None,
                Concern { summary, advice: advice.map(Advice::plain), ..Concern::default() },
            )
        }));
        notes.iter_mut().for_each(|note| self.regime.names.hide_in_note(note));
        notes
    }

    /// What keeps respguard from doing its job.
    fn own_troubles(&self) -> impl Iterator<Item = (String, Option<&str>)> {
        let (regime, outlook) = (&self.regime, &self.outlook);
        let rules = text::alarms(regime.book.paused_since, regime.config_error.as_ref());
        let history = outlook
            .history
            .error
            .as_ref()
            .map(|error| format!("No history is being kept: {error}"));
        let targets = outlook.targets.iter().filter_map(|target| {
            Some(format!("Alerts are not reaching {}: {}", target.name, target.error.as_ref()?))
        });
        let prober = text::probe_trouble(&self.prober()).map(|trouble| {
            let summary =
                format!("The prober {trouble}, so keys that grow by small writes may go unseen.");
            (summary, Some("`respguard doctor` prints the ACL that it needs."))
        });
        let cache = self.cache_trouble().map(|trouble| format!("Despite a cache rule, {trouble}."));
        rules
            .into_iter()
            .chain(self.warnings())
            .chain(cache)
            .chain(history)
            .chain(targets)
            .map(|summary| (summary, None))
            .chain(prober)
    }
}

impl Overview {
    /// An alert is dated from when its trouble began, which is before a step can know of it.
    pub fn add_alerts<'a>(&mut self, alerts: impl Iterator<Item = &'a Alert>) {
        add_alerts(&mut self.attention, alerts);
    }
}

/// Adds those that are not among the notes, and puts the most urgent first.
fn add_alerts<'a>(notes: &mut Vec<Note>, alerts: impl Iterator<Item = &'a Alert>) {
    for alert in alerts {
        // One that is critical by now may have been only growing then.
        let kinds =
            [Some(alert.kind), (alert.kind == AlertKind::CriticalKey).then_some(AlertKind::Growth)];
        let is_same = |note: &Note| {
            kinds.contains(&note.kind)
                && note.subject.as_ref() == Some(&alert.subject)
                && note.concern.group == alert.concern.group
        };
        if !notes.iter().any(is_same) {
            notes.push(Note {
                kind: Some(alert.kind),
                subject: Some(alert.subject.clone()),
                since: Some(alert.started_at),
                clearing: alert.clearing,
                silenced: alert.silenced,
                concern: alert.concern.clone(),
            });
        }
    }
    notes.sort_by_key(|note| {
        (note.kind.is_none(), note.silenced, Reverse(note.concern.severity), note.kind, note.since)
    });
    notes.truncate(NOTES_SHOWN);
}

impl Stall {
    pub fn concern(&self) -> Concern {
        Concern {
            summary: self.explanation.clone(),
            advice: self.advice.clone(),
            key: self.key.clone(),
            db: self.db,
            group: self.group.clone(),
            ..Concern::default()
        }
    }
}
