//! The running proxy: its ports, worker threads that relay, and a task that gathers their counts.

mod accept;
mod aggregator;
mod door;
mod drain;
mod handover;
mod heartbeat;
mod journal;
mod lookout;
mod monitor;
mod pool;
mod ports;
mod relay;
mod rounds;
mod sentinel_port;
mod shelf;
mod start;
mod steward;
mod tracking;
mod worker;

pub use handover::{Heritage, Predecessor, socket_path as handover_path};
pub use monitor::{Life, Monitor};
pub use ports::{Ports, Role};
pub use start::{StartError, raise_descriptor_limit};
pub use steward::Steward;

use crate::detect::Urgent;
use handover::{Bell, Successor};
use std::{future::pending, path::Path, sync::Arc};
use steward::Freeze;
use tokio::sync::mpsc;
use worker::Crew;

pub struct Proxy {
    monitor: Arc<Monitor>,
    crew: Arc<Crew>,
    steward: Arc<Steward>,
    ports: Arc<Ports>,
    bell: Option<Bell>,
    /// Taken by the prober when it starts.
    urgent: Option<mpsc::Receiver<Urgent>>,
}

impl Proxy {
    pub fn monitor(&self) -> &Arc<Monitor> {
        &self.monitor
    }

    pub fn steward(&self) -> &Arc<Steward> {
        &self.steward
    }

    /// Where a successor can ask for the ports.
    pub fn handover_path(&self) -> Option<&Path> {
        self.bell.as_ref().map(Bell::path)
    }

    /// Runs until `stop` or until a successor serves, and then drains.
    pub async fn run(mut self, stop: impl Future<Output = ()>) {
        let (Some(urgent), bell) = (self.urgent.take(), self.bell.take()) else { return };
        let Self { monitor, crew, steward, ports, .. } = &self;
        let serve = async {
            let succession = tokio::select! {
                () = stop => None,
                succession = self.await_successor(bell.as_ref()) => Some(succession),
            };
            drop(bell);
            match succession {
                Some((successor, _freeze)) => {
                    tracing::info!("a successor has taken over the ports");
                    ports.close();
                    monitor.enter(Life::Succeeded);
                    monitor.close_history().await;
                    successor.release().await;
                    drain::run(monitor, crew, true).await;
                }
                None => {
                    let _ = sd_notify::notify(&[sd_notify::NotifyState::Stopping]);
                    // While the port is still ours, no other proxy can have started on it.
                    monitor.close_history().await;
                    monitor.enter(Life::Stopping);
                    ports.close();
                    tokio::join!(drain::run(monitor, crew, false), steward.store_keys());
                }
            }
        };
        let watch = async {
            tokio::join!(
                aggregator::run(monitor, crew),
                monitor.learn_commands(steward),
                monitor.prober.run(&monitor.upstream, &monitor.shared, monitor.clock, urgent),
                monitor.check_vitals(),
                monitor.renew_files(),
                steward.end_rules_in_time(),
                steward.watch_config(),
                steward.keep_storing_keys(),
            )
        };
        tokio::select! {
            () = serve => {}
            _ = watch => {}
        }
    }

    /// The successor reads the rules from their file, so from then on they must not change here.
    async fn await_successor(&self, bell: Option<&Bell>) -> (Successor, Freeze<'_>) {
        let Some(bell) = bell else { return pending().await };
        loop {
            let mut successor = bell.answer().await;
            let freeze = self.steward.freeze().await;
            match successor.equip(&self.ports).await {
                Ok(()) => return (successor, freeze),
                Err(cause) => {
                    tracing::error!("a successor failed, so this process goes on: {cause}")
                }
            }
        }
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.ports.close();
        self.crew.dismiss();
    }
}
