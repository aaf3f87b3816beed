//! Once a second, looks at what the workers saw: explains stalls, raises alerts, and adds to the history.

use super::{
    Monitor,
    heartbeat::Heartbeat,
    rounds::{Checkups, Findings, Rounds},
};
use crate::{
    alert::{Conditions, Finding, Incidents, News, Origin, Silences},
    clock::Clock,
    config::Fault,
    detect::{Inquiry, KeyEntry, Micros, Tally},
    history::{History, Record, Schedule},
    key::{OwnedKey, unescape},
    notify::{self, Notifier},
    report::{Alert, AlertKind, Concern, Delivery, Facts, Outlook, Silence, Stall, text},
};
use arc_swap::ArcSwap;
use std::{
    cmp::Reverse,
    io,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

/// Of a flood of stalls, the history gets the longest of each second.
const STALLS_STORED_A_SECOND: usize = 5;
const ALERTS_LOGGED_A_SECOND: usize = 20;

pub struct Lookout {
    pub(super) checkups: Checkups,
    history: History,
    pub(super) outlook: ArcSwap<Outlook>,
    watch: Mutex<Watch>,
}

struct Watch {
    heartbeat: Heartbeat,
    rounds: Rounds,
    conditions: Conditions,
    incidents: Incidents,
    notifier: Notifier,
    schedule: Schedule,
    outlook: Outlook,
    /// When the last second ended.
    ticked: Micros,
}

impl Lookout {
    pub(super) fn new(clock: Clock) -> io::Result<Self> {
        let watch = Watch {
            heartbeat: Heartbeat::start(clock)?,
            rounds: Rounds::default(),
            conditions: Conditions::default(),
            incidents: Incidents::default(),
            notifier: Notifier::default(),
            schedule: Schedule::new(clock.started()),
            outlook: Outlook::default(),
            ticked: clock.started(),
        };
        let (checkups, history, outlook) = Default::default();
        Ok(Self { checkups, history, outlook, watch: Mutex::new(watch) })
    }

    fn watch(&self) -> MutexGuard<'_, Watch> {
        self.watch.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn publish(&self, watch: &mut Watch) {
        let outlook = &mut watch.outlook;
        (outlook.alerts, outlook.silences) =
            (watch.incidents.alerts(), watch.incidents.silences.list());
        (outlook.targets, outlook.history) = (watch.notifier.deliveries(), self.history.status());
        self.outlook.store(outlook.clone().into());
    }
}

impl Monitor {
    pub fn history(&self) -> &History {
        &self.lookout.history
    }

    /// Opens the history, and takes up the incidents that were open when the last run ended.
    pub(super) async fn recall(&self) {
        let leftovers = self.history().open(self.settings(), Outlook::STALLS_KEPT).await;
        // Nothing else would bring a big key that nobody touches to mind again.
        let critical = leftovers
            .alerts
            .iter()
            .filter(|alert| alert.kind == AlertKind::CriticalKey && alert.resolved_at.is_none());
        for concern in critical.map(|alert| &alert.concern) {
            let Some((name, db)) = concern.key.as_deref().zip(concern.db) else { continue };
            self.prober.remember(Inquiry {
                key: OwnedKey { db, name: unescape(name).into() },
                is_idle: true,
                key_type: None,
            });
        }
        let watch = &mut *self.lookout.watch();
        watch.incidents.restore(leftovers.alerts, self.clock.now());
        leftovers
            .silences
            .into_iter()
            .for_each(|silence| watch.incidents.silences.restore(silence));
        watch.outlook.stalls = leftovers.stalls.into_iter().map(Arc::new).collect();
        self.lookout.publish(watch);
    }

    /// `dropped` is what left the key table in the second that ended `now`.
    pub(super) fn look(&self, tallies: &mut [Tally], dropped: Vec<KeyEntry>, now: Micros) {
        let watch = &mut *self.lookout.watch();
        watch.ticked = now;
        let stalls = self.explain_stalls(watch, tallies, dropped, now);
        let facts = Facts { outlook: watch.outlook.clone().into(), ..self.facts() };
        let findings = watch.conditions.find(&facts, &stalls);
        self.raise(watch, &facts, findings);
        self.record_steps(watch, false);
    }

    /// Stores the unfinished steps, and lets a successor have the history.
    pub(super) async fn close_history(&self) {
        self.record_steps(&mut self.lookout.watch(), true);
        self.history().close().await;
    }

    pub fn add_silence(&self, silence: Silence) -> Result<(), Fault> {
        let described = text::silence(&silence);
        if !self.change_silences(|silences| silences.add(silence)) {
            return Err(Fault::new("for", "there are too many silences", "end some of them"));
        }
        tracing::info!("silenced {described}");
        Ok(())
    }

    pub fn remove_silence(&self, id: u64) -> Result<(), Fault> {
        let missing =
            || Fault::new("id", format!("there is no silence {id}"), "see `respguard alert list`");
        self.change_silences(|silences| silences.remove(id)).then_some(()).ok_or_else(missing)
    }

    pub async fn send_test_alert(&self) -> Vec<Delivery> {
        let concern =
            Concern { summary: "This is a test. Nothing is wrong.".into(), ..Concern::default() };
        let finding = Finding {
            kind: AlertKind::Test,
            subject: self.settings().upstream.to_string(),
            at: None,
            concern,
        };
        let now = self.clock.now();
        let alert = origin(&self.facts()).alert(now / 1000, finding, now, now);
        notify::test(self.regime().settings.notify.clone(), alert).await
    }

    /// Returns whether `change` was made.
    fn change_silences(&self, change: impl FnOnce(&mut Silences) -> bool) -> bool {
        let watch = &mut *self.lookout.watch();
        let is_changed = change(&mut watch.incidents.silences);
        if is_changed {
            self.history().add(|| Record::Silences(watch.incidents.silences.list()));
            self.raise(watch, &self.facts(), Vec::new());
        }
        is_changed
    }

    fn explain_stalls(
        &self,
        watch: &mut Watch,
        tallies: &mut [Tally],
        dropped: Vec<KeyEntry>,
        now: Micros,
    ) -> Vec<Stall> {
        let has_traffic = tallies.iter().any(|tally| tally.traffic.connections.bytes_in > 0);
        let second = Findings {
            tallies,
            dropped,
            pauses: watch.heartbeat.take_pauses(has_traffic).collect(),
        };
        let facts = Facts { now, ..self.facts() };
        let mut stalls =
            watch.rounds.make(&facts, &self.lookout.checkups, second, &mut watch.outlook);
        stalls.sort_by_key(|stall| stall.at);
        stalls.iter().for_each(|stall| watch.outlook.stalls.push_front(stall.clone().into()));
        watch.outlook.stalls.truncate(Outlook::STALLS_KEPT);
        stalls.sort_by_key(|stall| Reverse(stall.duration_ms));
        stalls.truncate(STALLS_STORED_A_SECOND);
        if !stalls.is_empty() {
            self.history().add(|| Record::Stalls(stalls.clone()));
        }
        stalls
    }

    fn raise(&self, watch: &mut Watch, facts: &Facts, findings: Vec<Finding>) {
        let hidden = |alert: &Arc<_>| {
            let mut alert = Alert::clone(alert);
            facts.regime.names.hide_in_alert(&mut alert);
            Arc::new(alert)
        };
        let mut news = watch.incidents.update(findings, &origin(facts), facts.now);
        news.iter_mut().for_each(|news| news.alert = hidden(&news.alert));
        news.iter().for_each(|news| self.history().add(|| Record::Alert(news.alert.clone())));
        for News { alert, .. } in
            news.iter().filter(|news| news.is_event).take(ALERTS_LOGGED_A_SECOND)
        {
            match alert.resolved_at {
                Some(_) => tracing::info!("alert {}", text::alert(alert)),
                None => tracing::warn!("alert {}", text::alert(alert)),
            }
        }
        let notices: Vec<_> =
            news.into_iter().filter(|news| news.is_for_targets).map(|news| news.alert).collect();
        let firing = || {
            watch
                .incidents
                .alerts()
                .iter()
                .filter(|alert| alert.resolved_at.is_none())
                .map(hidden)
                .collect()
        };
        watch.notifier.dispatch(&facts.regime.settings.notify, &notices, firing);
        self.lookout.publish(watch);
    }

    fn record_steps(&self, watch: &mut Watch, is_last: bool) {
        for span in watch.schedule.advance(watch.ticked, is_last) {
            let facts = Facts { now: watch.ticked, ..self.facts() };
            self.history().add(|| Record::Step(span, facts.step(span.seconds()).into()));
        }
    }
}

fn origin(facts: &Facts) -> Origin {
    Origin {
        instance: facts.instance.into(),
        upstream: facts.settings.upstream.to_string(),
        page: facts.page_url(),
        can_rewind: facts.outlook.history.enabled && facts.outlook.history.error.is_none(),
    }
}
