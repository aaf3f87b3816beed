//! Asks the upstream about suspect keys, on a connection of its own and within a budget.
//!
//! Each second the aggregator leaves a plan, which is spread over that second. Questions that a
//! request or a person is waiting for go first.

mod link;
mod vitals;

pub use vitals::Vitals;

use crate::{
    clock::Clock,
    command::NodeId,
    config::RuleEffect,
    detect::{Inquiry, Micros, ProbeState, Probing, Reading, Summary, Suspects, Untimed, Urgent},
    policy::Policy,
    session::Shared,
    topology::{Member, Node},
    upstream::{ConnectError, Upstream},
};
use link::{Link, Rights, Trouble};
use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};
use tokio::{
    sync::{Notify, mpsc},
    time::{Instant, sleep_until, timeout},
};

const BATCHES_A_SECOND: usize = 10;
/// One part in so many of the budget is for keys that need a TTL, and as much is left for haste.
const SET_ASIDE: usize = 5;

/// A batch that takes longer than this means that Redis has better things to do.
const SLOW: Duration = Duration::from_millis(100);
const TIMEOUT: Duration = Duration::from_secs(5);
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
const DISCONNECT_AFTER: Duration = Duration::from_secs(30);

#[derive(Default)]
struct Agenda {
    suspects: Suspects,
    untimed: Untimed,
    plan: VecDeque<Inquiry>,
    /// Keys that mattered before a restart.
    remembered: Vec<Inquiry>,
    rate: usize,
    /// What is left of this second's budget.
    budget: usize,
    status: Probing,
}

/// The connections to the nodes, and what has been found out over them.
#[derive(Default)]
struct Links {
    open: HashMap<NodeId, Link>,
    /// Since when a node has been left alone.
    shunned: HashMap<NodeId, Instant>,
    rights: Rights,
}

pub struct Prober {
    agenda: Mutex<Agenda>,
    planned: Notify,
}

impl Prober {
    pub fn new(rate: usize) -> Self {
        let agenda = Agenda { rate, budget: rate, ..Agenda::default() };
        Self { agenda: Mutex::new(agenda), planned: Notify::new() }
    }

    pub fn status(&self) -> Probing {
        let agenda = self.agenda();
        let state = if agenda.rate == 0 { ProbeState::Off } else { agenda.status.state };
        Probing {
            state,
            untimed: agenda.untimed.found().cloned().collect(),
            ..agenda.status.clone()
        }
    }

    /// Has a key asked about soon, although no traffic has shown it.
    pub fn remember(&self, inquiry: Inquiry) {
        self.agenda().remembered.push(inquiry);
    }

    /// Plans the next second from the keys of the last.
    pub fn plan(
        &self,
        second: &[Summary],
        rate: usize,
        policy: &Policy,
        shared: &Shared,
        now: Micros,
    ) {
        let agenda = &mut *self.agenda();
        (agenda.rate, agenda.budget) = (rate, rate);
        agenda.plan.clear();
        if rate > 0 {
            let rows = second.iter().flat_map(|summary| &summary.rows);
            let needs_ttl = |db, name: &[u8]| {
                policy.rules_on(db, name).any(|rule| rule.effect == RuleEffect::RequireTtl)
            };
            agenda.untimed.note(rows.clone(), &shared.catalog, needs_ttl, now);
            agenda.suspects.note(rows, &shared.catalog);
            let untimed = agenda.untimed.plan(rate.div_ceil(SET_ASIDE), now);
            let budget = rate - rate / SET_ASIDE - untimed.len();
            agenda.plan.extend(agenda.remembered.pop());
            agenda.plan.extend(agenda.suspects.plan(&shared.keys, budget, now));
            agenda.plan.extend(untimed);
        }
        self.planned.notify_one();
    }

    pub async fn run(
        &self,
        upstream: &Upstream,
        shared: &Shared,
        clock: Clock,
        mut urgent: mpsc::Receiver<Urgent>,
    ) {
        let mut links = Links::default();
        let (mut pause, mut last_batch) = (Duration::ZERO, Instant::now());
        let mut is_resuming = false;
        loop {
            // An empty batch finds out whether all is well, at the start and after a pause.
            let batch = if (links.rights.is_known() && !is_resuming) || self.agenda().rate == 0 {
                let spacing = Duration::from_secs(1) / BATCHES_A_SECOND as u32;
                self.next_batch(shared, &mut urgent, last_batch + spacing).await
            } else {
                Some(Vec::new())
            };
            let Some(batch) = batch else {
                links.open.retain(|_, _| last_batch.elapsed() <= DISCONNECT_AFTER);
                continue;
            };
            last_batch = Instant::now();
            let (was_connected, is_check) = (!links.open.is_empty(), batch.is_empty());
            let ask = self.probe(&mut links, upstream, shared, clock, batch);
            let outcome = timeout(TIMEOUT, ask).await.unwrap_or(Err(Trouble::Busy));
            // Connecting takes several round trips more, and so does each further node.
            let slow = if was_connected { SLOW } else { SLOW * 3 } * links.open.len().max(1) as u32;
            let (state, cause) = match outcome {
                Ok(()) if last_batch.elapsed() < slow => (ProbeState::Working, None),
                Ok(()) | Err(Trouble::Busy) => (ProbeState::BackingOff, None),
                // The server closes a connection that it finds idle.
                Err(Trouble::Closed) if was_connected => (ProbeState::Working, None),
                Err(Trouble::Closed) => {
                    (ProbeState::Unreachable, Some("it closed the connection".into()))
                }
                Err(Trouble::Unreachable(cause)) => (ProbeState::Unreachable, Some(cause)),
                Err(Trouble::NeedsLogin(cause)) => (ProbeState::NeedsLogin, Some(cause)),
            };
            {
                let status = &mut self.agenda().status;
                (status.state, status.cause) = (state, cause);
                (status.forbidden, status.lacks_keys) =
                    (links.rights.forbidden(), links.rights.lacks_keys());
            }
            is_resuming = state != ProbeState::Working;
            pause = match state {
                ProbeState::Working if is_check => pause,
                ProbeState::Working => Duration::ZERO,
                ProbeState::NeedsLogin if upstream.login().is_none() => LONGEST_PAUSE,
                ProbeState::NeedsLogin => TIMEOUT,
                ProbeState::Unreachable => (pause * 2).clamp(FIRST_PAUSE, TIMEOUT),
                _ => (pause * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE),
            };
            if is_resuming {
                shared.inquiries.set_open(false);
                tokio::time::sleep(pause).await;
                while urgent.try_recv().is_ok() {}
            }
        }
    }

    /// Waits for something to ask. `None` if a second has passed without.
    async fn next_batch(
        &self,
        shared: &Shared,
        urgent: &mut mpsc::Receiver<Urgent>,
        not_before: Instant,
    ) -> Option<Vec<Urgent>> {
        let (budget, has_plan) = {
            let agenda = self.agenda();
            (agenda.budget, !agenda.plan.is_empty())
        };
        shared.inquiries.set_open(budget > 0);
        let mut batch = Vec::new();
        tokio::select! {
            biased;
            _ = urgent.recv_many(&mut batch, budget), if budget > 0 => {}
            () = sleep_until(not_before), if budget > 0 && has_plan => {
                let mut agenda = self.agenda();
                let len = agenda.rate.div_ceil(BATCHES_A_SECOND).min(agenda.budget).min(agenda.plan.len());
                batch.extend(agenda.plan.drain(..len).map(|inquiry| (inquiry, None)));
            }
            () = self.planned.notified() => return None,
        }
        let mut agenda = self.agenda();
        agenda.budget = agenda.budget.saturating_sub(batch.len());
        Some(batch)
    }

    /// Asks each key's node.
    async fn probe(
        &self,
        links: &mut Links,
        upstream: &Upstream,
        shared: &Shared,
        clock: Clock,
        batch: Vec<Urgent>,
    ) -> Result<(), Trouble> {
        let topology = upstream.topology();
        links.open.retain(|id, _| topology.has(*id));
        if batch.is_empty() {
            let unreachable = |error: ConnectError| Trouble::Unreachable(error.to_string());
            let (_, stream) = upstream.connect_to_any().await.map_err(unreachable)?;
            return Link::greet(stream, upstream).await?.check_rights(&mut links.rights).await;
        }
        let mut by_node = BTreeMap::<_, (_, Vec<_>)>::new();
        for urgent in batch {
            let Some(Member { node, .. }) = topology.owner(&urgent.0.key.name) else { continue };
            by_node.entry(node.id).or_insert((node, Vec::new())).1.push(urgent);
        }
        links.shunned.retain(|_, since| since.elapsed() < TIMEOUT);
        by_node.retain(|id, _| !links.shunned.contains_key(id));
        let mut outcome = Ok(());
        for (node, batch) in by_node.into_values() {
            let (ask, has_others) = (
                self.probe_node(links, upstream, node, (shared, clock), batch),
                topology.members.len() > 1,
            );
            // In a Cluster, one node's trouble must not keep the prober from the others.
            match timeout(if has_others { TIMEOUT / 5 } else { TIMEOUT }, ask)
                .await
                .unwrap_or(Err(Trouble::Busy))
            {
                Err(Trouble::Busy | Trouble::Unreachable(_)) if has_others => {
                    links.shunned.insert(node.id, Instant::now());
                }
                answer => outcome = outcome.and(answer),
            }
        }
        outcome
    }

    async fn probe_node(
        &self,
        links: &mut Links,
        upstream: &Upstream,
        node: &Node,
        (shared, clock): (&Shared, Clock),
        mut batch: Vec<Urgent>,
    ) -> Result<(), Trouble> {
        // Put back only if all goes well, since replies that are still due would be misread.
        let mut link = match links.open.remove(&node.id) {
            Some(link) => link,
            None => {
                Link::greet(
                    upstream
                        .connect(node)
                        .await
                        .map_err(|error| Trouble::Unreachable(error.to_string()))?,
                    upstream,
                )
                .await?
            }
        };
        link.check_rights(&mut links.rights).await?;
        let table = &shared.keys;
        batch.sort_by_key(|(inquiry, _)| inquiry.key.db);
        for same_db in batch.chunk_by_mut(|(a, _), (b, _)| a.key.db == b.key.db) {
            let inquiries: Vec<_> = same_db.iter().map(|(inquiry, _)| inquiry.clone()).collect();
            let keys =
                inquiries.iter().map(|Inquiry { key, .. }| table.hasher().key(key.db, &key.name));
            let asked = clock.now();
            keys.clone().for_each(|key| table.pin(key, asked));
            let readings = link.read(&inquiries, asked, &mut links.rights).await?;
            let (now, agenda) = (clock.now(), &mut *self.agenda());
            for ((key, reading), (inquiry, answer)) in keys.zip(readings).zip(same_db) {
                table.take_probe(key, reading.as_ref(), now);
                let Some(reading @ Reading { expiry, .. }) = reading else { continue };
                agenda.status.keys_probed += 1;
                agenda.untimed.answered(&inquiry.key, expiry, now);
                if let Some(answer) = answer.take() {
                    let _ = answer.send(reading);
                }
            }
        }
        links.open.insert(node.id, link);
        Ok(())
    }

    fn agenda(&self) -> MutexGuard<'_, Agenda> {
        self.agenda.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
