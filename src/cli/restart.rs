//! Where a proxy's sockets come from if it does not open them, and how it starts its own successor.

use crate::{
    config::Settings,
    proxy::{Heritage, Predecessor, Role, handover_path},
};
use anyhow::Context;
use std::{env, os::fd::OwnedFd, path::PathBuf};
use tokio::{process::Command, signal::unix::Signal};

/// Tells a successor where the process that started it waits, whatever its own settings are.
const PREDECESSOR: &str = "RESPGUARD_PREDECESSOR";

/// Those that systemd has passed.
pub fn activated_sockets() -> anyhow::Result<Vec<(Role, OwnedFd)>> {
    let mut passed = listenfd::ListenFd::from_env();
    let count = passed.len();
    let take = |place| {
        let tcp = passed.take_tcp_listener(place).map(|socket| socket.map(OwnedFd::from));
        let socket = tcp.or_else(|_| {
            Ok::<_, std::io::Error>(passed.take_unix_listener(place)?.map(OwnedFd::from))
        });
        let socket = socket
            .ok()
            .flatten()
            .context("systemd passed a socket that is not a stream\n  help: use ListenStream=")?;
        Ok((Role::Activated, socket))
    };
    (0..count).map(take).collect()
}

pub fn heritage(
    settings: &Settings,
    takes_over: bool,
    activated: Vec<(Role, OwnedFd)>,
) -> anyhow::Result<Heritage> {
    let path = env::var_os(PREDECESSOR)
        .map(PathBuf::from)
        .or_else(|| handover_path(settings).filter(|_| takes_over));
    let met = path
        .as_deref()
        .map(Predecessor::meet)
        .transpose()
        .context("cannot take the ports of the running proxy")?;
    if let (Some(path), Some(None)) = (&path, &met) {
        tracing::info!("there is nothing to take over, since no proxy waits at {}", path.display());
    }
    Ok(met.flatten().unwrap_or(Heritage { sockets: activated, predecessor: None }))
}

/// Runs the same command line again at each signal. The program is found as it was the first time,
/// so it is the new one if its file or a link to it has been replaced.
pub async fn on_signal(mut signals: Signal, handover: Option<PathBuf>) {
    while signals.recv().await.is_some() {
        let (Some(path), mut words) =
            (handover.as_ref().filter(|path| path.exists()), env::args_os())
        else {
            tracing::error!("cannot restart, since no successor could take over the ports");
            continue;
        };
        tracing::info!("restarting");
        let mut command = Command::new(words.next().unwrap_or_default());
        // A successor that does well outlives this process.
        match command.args(words).env(PREDECESSOR, path).status().await {
            Ok(status) => {
                tracing::error!("the restart failed: the new process ended with {status}")
            }
            Err(error) => tracing::error!("cannot restart: {error}"),
        }
    }
}
