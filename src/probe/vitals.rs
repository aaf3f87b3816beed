//! Checks on the server itself: whether it answers, its memory, and after a stall its slow log.
//!
//! Each checkup is one short connection, so an idle proxy holds none.

use crate::{
    clock::Clock,
    command::Catalog,
    stall::{Checkup, Info, SlowEntry, SlowLog, info_fields},
    topology::Node,
    upstream::{Connection, Upstream},
};
use arc_swap::ArcSwap;
use redis_protocol::resp2::types::{OwnedFrame, Resp2Frame};
use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};

const PERIOD: Duration = Duration::from_secs(10);
const WHILE_DOWN: Duration = Duration::from_secs(1);
const LEAST_PAUSE: Duration = Duration::from_millis(500);
const TIMEOUT: Duration = Duration::from_secs(4);

/// A denial goes to the server's ACL log, so what was denied is not tried again for this long.
const RETRY_AFTER: Duration = Duration::from_secs(600);

const PING: &str = "PING";
const INFO: &str = "INFO";
const SLOW_LOG: &str = "SLOWLOG GET 64";
const SLOW_LOG_SETTINGS: &str = "CONFIG GET slowlog-*";
const OWN_ADDRESS: &str = "CLIENT INFO";

#[derive(Default)]
pub struct Vitals {
    latest: ArcSwap<Checkup>,
    hurried: Notify,
    follows_stall: AtomicBool,
}

/// When each command was last refused.
type Refusals = HashMap<&'static str, Instant>;

impl Vitals {
    pub fn latest(&self) -> Arc<Checkup> {
        self.latest.load_full()
    }

    /// Asks for a checkup ahead of its time.
    pub fn hurry(&self, follows_stall: bool) {
        self.follows_stall.fetch_or(follows_stall, Relaxed);
        self.hurried.notify_one();
    }

    /// Unless it `may_ask`, it only pings, and only if the upstream seems to be down.
    pub async fn run(
        &self,
        upstream: &Upstream,
        node: &Node,
        catalog: &Catalog,
        clock: Clock,
        may_ask: impl Fn() -> bool,
    ) {
        let (mut refusals, mut is_hurried) = (Refusals::new(), false);
        loop {
            if may_ask() || is_hurried || self.latest().failure.is_some() {
                let follows_stall = self.follows_stall.swap(false, Relaxed);
                let mut checkup = Checkup { at: clock.now(), follows_stall, ..Checkup::default() };
                let wanted: &[_] = match (may_ask(), follows_stall) {
                    (false, _) => &[],
                    (true, false) => &[INFO],
                    (true, true) => &[INFO, SLOW_LOG, SLOW_LOG_SETTINGS, OWN_ADDRESS],
                };
                let ask = examine(upstream, node, catalog, wanted, &mut refusals, &mut checkup);
                let timed_out = |_| Err(format!("no answer in {} s", TIMEOUT.as_secs()));
                checkup.failure = timeout(TIMEOUT, ask).await.unwrap_or_else(timed_out).err();
                self.latest.store(checkup.into());
            }
            sleep(LEAST_PAUSE).await;
            let period = if self.latest().failure.is_some() { WHILE_DOWN } else { PERIOD };
            is_hurried = timeout(period - LEAST_PAUSE, self.hurried.notified()).await.is_ok();
        }
    }
}

async fn examine(
    upstream: &Upstream,
    node: &Node,
    catalog: &Catalog,
    wanted: &[&'static str],
    refusals: &mut Refusals,
    checkup: &mut Checkup,
) -> Result<(), String> {
    refusals.retain(|_, at| at.elapsed() < RETRY_AFTER);
    let mut asked =
        Vec::from_iter(wanted.iter().copied().filter(|one| !refusals.contains_key(one)));
    let started = Instant::now();
    let stream = upstream.connect(node).await.map_err(|error| error.to_string())?;
    // A handshake takes several round trips and some arithmetic, which tells nothing of the distance.
    let connecting = if stream.plain().is_some() { started.elapsed() } else { Duration::ZERO };
    checkup.address = stream.local_address();
    let mut connection = Connection::new(stream);
    if asked.is_empty() {
        asked.push(PING);
    } else if let Some(login) = &upstream.login() {
        // If it fails, the replies below say so.
        let _ = connection.log_in(login).await;
    }
    let commands: Vec<Vec<_>> = asked.iter().map(|command| command.split(' ').collect()).collect();
    checkup.at += started.elapsed().as_micros() as u64;
    let sent = Instant::now();
    let replies = connection.pipeline(&commands).await.map_err(|error| error.to_string())?;
    checkup.round_trip = Some(sent.elapsed().max(connecting).as_micros() as u64);
    for (command, reply) in asked.into_iter().zip(replies) {
        match (command, &reply) {
            (_, OwnedFrame::Error(message)) if message.starts_with("BUSY ") => {
                checkup.is_busy = true;
                return Err("it is busy with a script, which SCRIPT KILL may end".into());
            }
            (_, OwnedFrame::Error(message)) if message.starts_with("ERR max number") => {
                return Err("it has reached maxclients, and takes no more".into());
            }
            (_, OwnedFrame::Error(message))
                if ["NOPERM", "NOAUTH", "ERR unknown"]
                    .iter()
                    .any(|start| message.starts_with(start)) =>
            {
                refusals.insert(command, Instant::now());
            }
            (INFO, OwnedFrame::BulkString(_)) => {
                checkup.info = reply.as_str().and_then(Info::parse);
                let mode = info_fields(reply.as_str().unwrap_or_default())
                    .find(|(name, _)| matches!(*name, "redis_mode" | "server_mode"));
                checkup.mode = mode.map(|(_, mode)| mode.into());
            }
            (SLOW_LOG, OwnedFrame::Array(entries)) => {
                let entries = entries.iter().filter_map(|entry| SlowEntry::parse(entry, catalog));
                checkup.slow_log = Some(SlowLog { entries: entries.collect(), threshold: None });
            }
            (SLOW_LOG_SETTINGS, OwnedFrame::Array(items)) => {
                let setting = |name| {
                    let pair = items.chunks_exact(2).find(|pair| pair[0].as_str() == Some(name))?;
                    pair[1].as_str()?.parse::<u64>().ok()
                };
                let threshold = setting("slowlog-log-slower-than")
                    .filter(|_| setting("slowlog-max-len") > Some(0));
                checkup.slow_log = checkup
                    .slow_log
                    .take()
                    .and_then(|log| Some(SlowLog { threshold: Some(threshold?), ..log }));
            }
            (OWN_ADDRESS, _) => {
                let mut fields = reply.as_str().unwrap_or_default().split(' ');
                checkup.seen_as =
                    fields.find_map(|field| field.strip_prefix("addr=")?.parse().ok());
            }
            _ => {}
        }
    }
    Ok(())
}
