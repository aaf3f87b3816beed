//! Changes the rules while the proxy runs: by request, by the clock, and from the config file.
//!
//! Every change makes a whole new policy and hands it to the workers. No connection notices.

use super::{Monitor, shelf::Shelf, worker::Crew};
use crate::{
    config::{self, Fault, Settings, Source, WrittenRule},
    detect::{Keepsake, Watchlist},
    policy::{Action, Added, Author, Change},
    report::{Regime, text},
};
use jiff::Timestamp;
use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};
use tokio::sync::{Mutex, MutexGuard};

/// How often the clock is looked at, and a file that has changed. Reading the file, unlike asking
/// the kernel for events, works alike through swapped links, bind mounts and network file systems.
const TICK: Duration = Duration::from_millis(250);

const STORE_KEYS_EVERY: Duration = Duration::from_secs(10);

/// While it lasts, no rule changes and no file is written.
pub(super) type Freeze<'a> = (MutexGuard<'a, ()>, MutexGuard<'a, Option<String>>);

pub struct Steward {
    monitor: Arc<Monitor>,
    crew: Arc<Crew>,
    shelf: Shelf,
    /// The settings as they were asked for, before any port was chosen.
    asked: Settings,
    /// Held through each change, so that changes reach the file and the workers in order.
    changing: Mutex<()>,
    /// What was last stored of the keys near a limit, or tried to be.
    stored_keys: Mutex<Option<String>>,
}

impl Steward {
    pub(super) fn new(
        monitor: Arc<Monitor>,
        crew: Arc<Crew>,
        shelf: Shelf,
        keepsake: Option<&Keepsake>,
        asked: Settings,
    ) -> Self {
        let stored_keys = Mutex::new(keepsake.map(Keepsake::to_stored));
        Self { monitor, crew, shelf, asked, changing: Mutex::new(()), stored_keys }
    }

    pub async fn add(
        &self,
        mut rule: WrittenRule,
        until: Option<Timestamp>,
        author: Author,
    ) -> Result<(), Fault> {
        self.change(|regime| {
            regime.admit(&mut rule)?;

            regime.book.add(Added { rule, until }, author, Timestamp::now());
            Ok(())
        })
        .await
    }

    pub async fn remove(&self, name: &str, author: Author) -> Result<(), Fault> {
        self.change(|regime| {
            let is_named = |added: &Added| added.rule.name == name;
            let (complaint, help) = match regime.settings.rules.iter().any(|rule| rule.name == name)
            {
                _ if regime.book.remove(Action::Removed, is_named, &author, Timestamp::now()) => {
                    return Ok(());
                }
                true => (
                    format!("rule {name} comes from the proxy's config file or flags"),
                    "take it out there, or stop every rule with `respguard rule pause`",
                ),
                false => (format!("there is no rule called {name:?}"), "see `respguard rule list`"),
            };
            Err(Fault::new("name", complaint, help))
        })
        .await
    }

    pub async fn set_paused(&self, is_paused: bool, author: Author) {
        self.amend(|regime| regime.book.set_paused(is_paused, author, Timestamp::now())).await;
    }

    /// Reads the config file again, as SIGHUP asks.
    pub async fn reload(&self) {
        match self.source() {
            Some(source) => self.take_config(source, &read(source).await).await,
            None => tracing::warn!("there is no config file to reload"),
        }
    }

    pub(super) async fn freeze(&self) -> Freeze<'_> {
        self.store_keys().await;
        (self.changing.lock().await, self.stored_keys.lock().await)
    }

    /// Builds the policy anew, as when commands have been learnt.
    pub(super) async fn refresh(&self) {
        self.amend(|_| {}).await;
    }

    pub(super) async fn end_rules_in_time(&self) {
        loop {
            if self.monitor.regime().book.has_expired_rules(Timestamp::now()) {
                self.refresh().await;
            }
            tokio::time::sleep(TICK).await;
        }
    }

    pub(super) async fn keep_storing_keys(&self) {
        loop {
            tokio::time::sleep(STORE_KEYS_EVERY).await;
            self.store_keys().await;
        }
    }

    /// Stores the keys near a limit, so that a restart does not forget them.
    pub(super) async fn store_keys(&self) {
        let (mut stored, names) =
            (self.stored_keys.lock().await, self.monitor.regime().names.clone());
        let keepsake = Keepsake::of(&self.monitor.shared.keys, |name| names.is_hidden(name));
        let text = keepsake.to_stored();
        if stored.as_ref().map_or(!keepsake.is_empty(), |stored| *stored != text) {
            let outcome = self.shelf.store_keys(text.clone()).await;
            if let (Err(error), None) = (outcome, stored.replace(text)) {
                tracing::warn!("the sizes of guarded keys will not outlive a restart: {error}");
            }
        }
    }

    pub(super) async fn watch_config(&self) {
        let Some(source) = self.source() else { return };
        let mut taken = Ok(source.text.clone());
        let mut last_seen = taken.clone();
        loop {
            tokio::time::sleep(if last_seen == taken { 2 * TICK } else { TICK }).await;
            let seen = read(source).await;
            // A file that is half written may be valid, so it has to stay the same for a moment.
            if seen != taken && seen == last_seen {
                self.take_config(source, &seen).await;
                taken = seen.clone();
            }
            last_seen = seen;
        }
    }

    /// A pipe can be read only once.
    fn source(&self) -> Option<&Source> {
        self.asked.source.as_ref().filter(|source| source.is_file)
    }

    async fn take_config(&self, source: &Source, text: &Result<String, String>) {
        let parse =
            |text: String| config::parse(&source.path, &text).map_err(|error| error.to_string());
        let settings = text.clone().and_then(parse).and_then(|options| {
            let settings = source.overrides.clone().over(options).into_settings();
            settings.ok_or_else(|| format!("{} no longer names an upstream", source.path.display()))
        });
        let path = source.path.display();
        match settings {
            Ok(settings) => {
                let stale = self.asked.fixed_differences(&settings);
                let (new, old) = (&settings.reloadable, self.monitor.regime());
                let (rules, groups) = (new.rules.len(), new.groups.len());
                let is_gone = |name: &&str| !new.rules.iter().any(|rule| rule.name == *name);
                let gone: Vec<_> = old
                    .settings
                    .rules
                    .iter()
                    .map(|rule| rule.name.as_str())
                    .filter(is_gone)
                    .collect();
                self.amend(|regime| {
                    (regime.settings, regime.config_error) = (settings.reloadable, None)
                })
                .await;
                let (rules, groups) =
                    (text::plural(rules as u64, "rule"), text::plural(groups as u64, "group"));
                tracing::info!("reloaded {path}: {rules}, {groups}");
                if !gone.is_empty() {
                    tracing::warn!(
                        "{path} no longer has these rules, so they have ended: {}",
                        gone.join(", ")
                    );
                }
                if !stale.is_empty() {
                    tracing::warn!("{path}: a change to {} takes a restart", stale.join(", "));
                }
            }
            Err(error) => {
                let error = error.replace("\n ", ";");
                tracing::error!("the old rules stay: {error}");
                self.amend(|regime| regime.config_error = Some(error)).await;
            }
        }
    }

    async fn amend(&self, change: impl FnOnce(&mut Regime)) {
        let _ = self
            .change(|regime| {
                change(regime);
                Ok(())
            })
            .await;
    }

    async fn change<T>(
        &self,
        change: impl FnOnce(&mut Regime) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        let _changing = self.changing.lock().await;
        let before = self.monitor.regime();
        let mut regime = (*before).clone();
        let outcome = change(&mut regime)?;
        regime.book.tidy(&regime.settings.rules, Timestamp::now());
        let is_new = |change: &&mut Change| before.book.changes.first() != Some(change);
        let mut news = 0;
        for change in regime.book.changes.iter_mut().take_while(is_new) {
            let ended = change.subject.as_ref().filter(|_| change.action != Action::Added);
            let id = ended.and_then(|added| Some(added.rule.check().ok()?.id()));
            change.hits = id.and_then(|id| Some(self.monitor.snapshot.load().rules.get(&id)?.hits));
            news += 1;
        }
        let mut regime = regime.rebuilt(&self.monitor.shared.catalog);
        self.monitor.install(&regime);
        // Traffic comes first: a slow disk must not delay a pause.
        self.crew.adopt(&regime.policy).await;
        for change in regime.book.changes[..news].iter().rev() {
            tracing::warn!("{}", text::change(&regime.change(change)));
        }
        if regime.book != before.book {
            regime.store_error =
                self.shelf.store_rules(&regime.book).await.err().map(|error| error.to_string());
            if let Some(error) = &regime.store_error {
                tracing::error!("the change will not outlive a restart: {error}");
            }
            self.monitor.regime.store(Arc::new(regime));
        }
        Ok(outcome)
    }
}

impl Monitor {
    pub(super) fn install(&self, regime: &Regime) {
        let rules: Vec<_> =
            regime.policy.rules().iter().map(|rule| config::Rule::clone(rule)).collect();
        self.shared.keys.watch(Arc::new(Watchlist::new(regime.settings.groups.clone(), &rules)));
        let threshold = regime.settings.stall_threshold.as_micros() as u64;
        self.shared.stall_threshold.store(threshold, Relaxed);
        self.regime.store(Arc::new(regime.clone()));
    }
}

async fn read(source: &Source) -> Result<String, String> {
    let path = source.path.clone();
    let text =
        tokio::task::spawn_blocking(move || config::read(&path).map_err(|error| error.to_string()));
    text.await.unwrap_or_else(|error| Err(error.to_string()))
}
