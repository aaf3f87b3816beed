//! Closes the clients, each as soon as nothing of its is lost.

use super::{Monitor, worker::Crew};
use std::time::Duration;
use tokio::time::{Instant, sleep, timeout_at};

/// Each client draws one of so many turns. Those that listen for messages come after all of them.
pub const TURNS: u8 = 16;
/// After the deadline, how long the last replies get to reach their clients.
const LAST_REPLIES: Duration = Duration::from_secs(1);
const LOOK_EVERY: Duration = Duration::from_millis(10);
/// The most time that turns are spread over.
const LONGEST_SPREAD: Duration = Duration::from_secs(4);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    Serving,
    /// Close each client whose turn is before this one, when it is at rest.
    Draining {
        turn: u8,
    },
    /// Take no more requests from anyone.
    Closing,
}

/// With a successor, clients go a few at a time, so that they do not all reconnect at once and
/// those that have just come get to finish.
pub async fn run(monitor: &Monitor, crew: &Crew, has_successor: bool) {
    let limit = monitor.settings().drain_timeout;
    let deadline = Instant::now() + limit;
    tracing::info!("stopping: draining {} clients for up to {limit:?}", monitor.clients());
    let spread = if has_successor { LONGEST_SPREAD.min(limit / 2) } else { Duration::ZERO };
    let only_listeners = || monitor.clients() <= monitor.listeners_kept.total();
    for turn in 0..TURNS {
        crew.enter(Phase::Draining { turn });
        wait_until(Instant::now() + spread / u32::from(TURNS), || monitor.clients() == 0).await;
    }
    crew.enter(Phase::Draining { turn: TURNS });
    if wait_until(deadline, only_listeners).await {
        crew.enter(Phase::Draining { turn: TURNS + 1 });
    }
    if !wait_until(deadline, || monitor.clients() == 0).await {
        tracing::warn!(
            "closing {} clients that are still blocked, busy or subscribed",
            monitor.clients()
        );
        crew.enter(Phase::Closing);
        wait_until(Instant::now() + LAST_REPLIES, || monitor.clients() == 0).await;
    }
}

async fn wait_until(deadline: Instant, is_done: impl Fn() -> bool) -> bool {
    let wait = async {
        while !is_done() {
            sleep(LOOK_EVERY).await;
        }
    };
    timeout_at(deadline, wait).await.is_ok()
}
