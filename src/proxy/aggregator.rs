//! Once a second, trades each worker a clean tally for its full one, and publishes the sum.
//!
//! Workers only swap a pointer. Summing, sorting and logging all happen here, off their threads.

use super::{Life, Monitor, journal::Journal, worker::Crew};
use crate::detect::{Patterns, Snapshot, Tally};
use std::{collections::HashSet, time::Duration};
use tokio::time::{Instant, MissedTickBehavior, interval_at};

const PERIOD: Duration = Duration::from_secs(1);

pub async fn run(monitor: &Monitor, crew: &Crew) {
    let keys = &monitor.shared.keys;
    let mut tallies: Vec<_> = monitor.loads.iter().map(|_| Tally::default()).collect();
    let mut patterns = Patterns::default();
    let (mut snapshot, mut journal) = (Snapshot::default(), Journal::default());
    let mut seconds = interval_at(Instant::now() + PERIOD, PERIOD);
    seconds.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        seconds.tick().await;
        let now = monitor.clock.now();
        tallies.iter_mut().for_each(|tally| tally.clear(keys.watchlist()));
        tallies = crew.swap_tallies(tallies).await;
        let dropped = keys.sweep(now);
        let (summaries, regime) =
            (Vec::from_iter(tallies.iter().map(Tally::summarize)), monitor.regime());
        monitor.prober.plan(
            &summaries,
            regime.settings.probe_rate,
            &regime.policy,
            &monitor.shared,
            now,
        );
        snapshot.add_second(now, &tallies, summaries, &mut patterns, &monitor.shared.catalog);
        let rules: HashSet<_> = regime.policy.rules().iter().map(|rule| rule.id).collect();
        snapshot.rules.retain(|id, _| rules.contains(id));
        let topology = monitor.upstream.topology();
        snapshot.traffic.nodes.retain(|id, _| topology.has(*id));
        let groups = &regime.settings.groups;
        snapshot
            .groups
            .retain(|counted| groups.iter().any(|group| group.name.as_bytes() == &*counted.name));
        monitor.publish(snapshot.clone());
        // The alerts are the successor's to raise and to resolve.
        if *monitor.life().borrow() != Life::Succeeded {
            monitor.look(&mut tallies, dropped, now);
        }
        journal.write(&monitor.facts(), &tallies);
    }
}
