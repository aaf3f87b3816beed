//! Once a second, trades each worker a clean tally for its full one, and publishes the sum.
//!
//! Workers only swap a pointer. Summing, sorting and logging all happen here, off their threads.

use super::{Monitor, journal::Journal, worker::Crew};
use crate::detect::{Snapshot, Tally};
use std::time::Duration;
use tokio::time::{Instant, MissedTickBehavior, interval_at};

const PERIOD: Duration = Duration::from_secs(1);

pub async fn run(monitor: &Monitor, crew: &Crew) {
    let mut tallies: Vec<_> = monitor.loads.iter().map(|_| Tally::default()).collect();
    let (mut snapshot, mut journal) = (Snapshot::default(), Journal::default());
    let mut seconds = interval_at(Instant::now() + PERIOD, PERIOD);
    seconds.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        seconds.tick().await;
        let now = monitor.clock.now();
        tallies = crew.swap_tallies(tallies).await;
        snapshot.add_second(now, &tallies);
        monitor.shared.keys.sweep(now);
        monitor.publish(snapshot.clone());
        journal.write(&monitor.facts(), tallies.iter().find_map(|tally| tally.failure.as_deref()));
        tallies.iter_mut().for_each(Tally::clear);
    }
}
