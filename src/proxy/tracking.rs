//! The invalidation links: hear from each server which cached keys were changed around the proxy.
//!
//! The answer to a PING comes behind the reports of all earlier changes. So the cache is trusted
//! only for a moment after each answered PING was sent, and a silent link stops it by itself.

use super::Monitor;
use crate::{
    cache::Slot,
    detect::Micros,
    key::escape,
    net::Stream,
    policy::Policy,
    resp::{Token, Tokens, encode_command},
    topology::Node,
    upstream::Connection,
};
use bytes::{Buf, BytesMut};
use redis_protocol::resp2::types::OwnedFrame;
use std::{convert::Infallible, io, sync::Arc, time::Duration};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    sync::watch,
    time::{MissedTickBehavior, interval, sleep, timeout},
};

const NAME: &str = "respguard-cache";
const PING_EVERY: Duration = Duration::from_millis(100);
const TRUSTED_FOR: Micros = 500_000;
const GIVEN_UP_AFTER: Duration = Duration::from_secs(3);
const RETRY_AFTER_FAILURE: Duration = Duration::from_millis(250);
/// A denial goes to the server's ACL log.
const RETRY_AFTER_DENIAL: Duration = Duration::from_secs(10);

/// The server compares each write with every prefix. Past this many, it is asked to report all keys.
const MAX_PREFIXES: usize = 32;
const MAX_KEY_BYTES: usize = 16 << 20;

/// Follows the policies that all workers have adopted, and so take leases by.
pub async fn run(monitor: Arc<Monitor>, mut policies: watch::Receiver<Arc<Policy>>) {
    loop {
        let policy = policies.borrow_and_update().clone();
        monitor.upstream.topology().nodes().for_each(|node| node.trust.end(None));
        if monitor.shared.cache.usage().0 > 0 {
            let monitor = monitor.clone();
            // This thread has clients to serve.
            let _ = tokio::task::spawn_blocking(move || monitor.shared.cache.clear()).await;
        }
        let links = monitor
            .upstream
            .for_each_node(|node| keep_tracking(monitor.clone(), node, policy.clone()));
        // A node that has lost a slot, or its role, would answer the same read with a redirect.
        let follow_slots = async {
            let mut topologies = monitor.upstream.topologies();
            while topologies.changed().await.is_ok() {
                monitor.shared.cache.note_change(Slot::ALL);
            }
        };
        tokio::select! {
            _ = async { tokio::join!(links, follow_slots) }, if !policy.cached_prefixes().is_empty() => {}
            changed = policies.changed() => if changed.is_err() { return },
        }
    }
}

async fn keep_tracking(monitor: Arc<Monitor>, node: Arc<Node>, policy: Arc<Policy>) {
    loop {
        let Err(error) =
            track(&monitor, &node, policy.generation(), &policy.cached_prefixes()).await;
        node.trust.end(Some(error.to_string()));
        let is_denial = error.kind() == io::ErrorKind::PermissionDenied;
        sleep(if is_denial { RETRY_AFTER_DENIAL } else { RETRY_AFTER_FAILURE }).await;
    }
}

async fn track(
    monitor: &Monitor,
    node: &Node,
    policy: u64,
    prefixes: &[&str],
) -> io::Result<Infallible> {
    let (cache, clock) = (&monitor.shared.cache, monitor.clock);
    let silent = || io::Error::other(format!("no answer in {} s", GIVEN_UP_AFTER.as_secs()));
    let opening = timeout(GIVEN_UP_AFTER, open(monitor, node, prefixes));
    let (mut stream, has_field_ttls) = opening.await.map_err(|_| silent())??;
    let (mut input, mut pinged, mut is_tracking) = (BytesMut::new(), None, false);
    let mut pings = interval(PING_EVERY);
    pings.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        input.reserve(16 << 10);
        tokio::select! {
            _ = pings.tick() => match pinged {
                None => {
                    pinged = Some(clock.now());
                    stream.write_all(&encode_command(&["PING"])).await?;
                }
                Some(sent) if clock.instant(sent).elapsed() > GIVEN_UP_AFTER => return Err(silent()),
                Some(_) => {}
            },
            len = stream.read_buf(&mut input) => if len? == 0 || input.len() > MAX_KEY_BYTES {
                return Err(io::Error::other("it was closed"));
            },
        }
        let mut tokens = Tokens(&input);
        for token in &mut tokens {
            match token {
                // Most strings are keys, and taking any other for one does no harm.
                Token::String(key) => cache.note_change(cache.slot(key)),
                Token::Line(b"_") => cache.note_change(Slot::ALL),
                Token::Line(b"+PONG") if let Some(sent) = pinged.take() => {
                    if !std::mem::replace(&mut is_tracking, true) {
                        cache.start_tracking(&node.trust, policy, has_field_ttls);
                    }
                    node.trust.extend_to(sent + TRUSTED_FOR);
                }
                Token::Line([b'-', message @ ..]) => return Err(refusal(message)),
                Token::Line(_) => {}
            }
        }
        input.advance(input.len() - tokens.0.len());
    }
}

/// Returns the link, with the replies to its last commands still to come, and whether fields can expire.
async fn open(monitor: &Monitor, node: &Node, prefixes: &[&str]) -> io::Result<(Stream, bool)> {
    let mut connection = Connection::logged_in(&monitor.upstream, node).await?;
    let has_field_ttls = match connection.query(&["HPTTL"]).await? {
        OwnedFrame::Error(message) => !message.starts_with("ERR unknown command"),
        _ => true,
    };
    let mut tracking = vec!["CLIENT", "TRACKING", "ON", "BCAST"];
    if prefixes.len() <= MAX_PREFIXES {
        tracking.extend(
            prefixes
                .iter()
                .filter(|prefix| !prefix.is_empty())
                .flat_map(|prefix| ["PREFIX", prefix]),
        );
    }
    let mut stream = connection.into_stream();
    let hello = encode_command(&["HELLO", "3", "SETNAME", NAME]);
    stream.write_all(&[hello, encode_command(&tracking)].concat()).await?;
    Ok((stream, has_field_ttls))
}

fn refusal(message: &[u8]) -> io::Error {
    let denied = |cause: &str| io::Error::new(io::ErrorKind::PermissionDenied, cause);
    match message.split(|byte| *byte == b' ').next() {
        Some(b"NOAUTH") => {
            denied("respguard has no login of its own; `respguard doctor` says what it needs")
        }
        Some(b"NOPERM") => denied("respguard's user needs +client|tracking and +ping"),
        Some(b"ERR") => denied(&escape(message)),
        _ => io::Error::other(escape(message)),
    }
}
