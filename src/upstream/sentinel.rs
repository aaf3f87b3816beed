//! Follows Sentinel's primary.
//!
//! Every sentinel is asked twice a second, and at once when it announces a change. The answer with
//! the highest epoch counts. The old primary is retired before the new one is even reached, since it
//! goes on acknowledging writes that will be lost.

use super::{Connection, Upstream};
use crate::{
    config::{Host, Place},
    key::escape,
    topology::{Member, Node, Topology},
};
use redis_protocol::resp2::types::{OwnedFrame, Resp2Frame};
use std::{
    cmp::Reverse,
    convert::Infallible,
    io,
    sync::Arc,
    time::{Duration, Instant},
};
use tokio::{
    sync::watch,
    task::JoinSet,
    time::{sleep, timeout},
};

const POLL_EVERY: Duration = Duration::from_millis(500);
const TIMEOUT: Duration = Duration::from_secs(4);
/// How soon a primary that was not confirmed is asked again.
const RETRY_AFTER: Duration = Duration::from_millis(100);
/// How long the word of a sentinel that has gone silent still counts, while the others catch up.
const REMEMBERED_FOR: Duration = Duration::from_secs(5);

#[derive(Clone)]
struct Opinion {
    primary: Host,
    epoch: u64,
    other_sentinels: u64,
    heard: Instant,
}

/// The last from one sentinel.
#[derive(Clone, Default)]
struct Word {
    opinion: Option<Opinion>,
    failure: Option<String>,
}

pub(super) async fn follow(upstream: &Arc<Upstream>, sentinels: &[Host], name: &str) {
    let (words, mut news) = watch::channel(vec![Word::default(); sentinels.len()]);
    let mut listeners = JoinSet::new();
    for (place, sentinel) in sentinels.iter().cloned().enumerate() {
        let (upstream, name, words) = (upstream.clone(), name.to_owned(), words.clone());
        listeners.spawn(async move {
            let tell = |word| words.send_modify(|words| words[place] = word);
            loop {
                let Err(error) = listen(&upstream, &sentinel, &name, tell).await;
                words.send_modify(|words| {
                    words[place].failure = Some(format!("sentinel {sentinel}: {error}"))
                });
                sleep(POLL_EVERY).await;
            }
        });
    }
    let mut adopted = None;
    loop {
        let words = news.borrow_and_update().clone();
        let best = newest(&words);
        let mut topology = Topology::clone(&upstream.topology());
        topology.silent_sentinels = words.iter().filter_map(|word| word.failure.clone()).collect();
        if topology.silent_sentinels.len() == words.len() {
            topology.trouble = words[0]
                .failure
                .as_ref()
                .map(|cause| format!("no sentinel names the primary; {cause}"));
        } else if best
            .zip(adopted.as_ref())
            .is_some_and(|(best, adopted)| is_outdated(best, adopted, &words))
        {
            topology.trouble = Some("the only sentinels that answer have missed a failover".into());
        } else if let Some(Opinion { primary, other_sentinels, .. }) = best {
            adopted = best.cloned();
            topology.other_sentinels = *other_sentinels;
            topology.members.retain(|member| member.node.place == Place::Tcp(primary.clone()));
            if topology.members.is_empty() {
                upstream.publish(topology.clone());
                let node = Node::followed(primary.clone());
                let confirmed = tokio::select! {
                    confirmed = confirm(upstream, &node) => confirmed,
                    _ = news.wait_for(|words| newest(words).is_some_and(|newest| newest.primary != *primary)) => continue,
                };
                topology.trouble = confirmed.as_ref().err().map(|cause| {
                    format!("the sentinels name {primary} as the primary, but {cause}")
                });
                topology.members.extend(confirmed.ok().map(|()| Member::alone(node)));
            } else {
                topology.trouble = None;
            }
        }
        let is_settled = !topology.members.is_empty();
        upstream.publish(topology);
        let _ =
            timeout(if is_settled { REMEMBERED_FOR } else { RETRY_AFTER }, news.changed()).await;
    }
}

fn fresh(words: &[Word]) -> impl Iterator<Item = &Opinion> {
    let opinions = words.iter().filter_map(|word| word.opinion.as_ref());
    opinions.filter(|opinion| opinion.heard.elapsed() < REMEMBERED_FOR)
}

fn newest(words: &[Word]) -> Option<&Opinion> {
    fresh(words).min_by_key(|opinion| Reverse(opinion.epoch))
}

/// A minority that is cut off goes on naming a deposed primary. But sentinels that were set up
/// anew count their epochs from the start, so a majority is believed.
fn is_outdated(opinion: &Opinion, adopted: &Opinion, words: &[Word]) -> bool {
    let backers = fresh(words).filter(|other| other.primary == opinion.primary).count();
    opinion.epoch < adopted.epoch
        && opinion.primary != adopted.primary
        && backers * 2 <= words.len()
}

/// Where our login may not ask, the sentinels' word has to do.
async fn confirm(upstream: &Upstream, node: &Node) -> Result<(), String> {
    let exchange = async {
        let mut connection =
            Connection::new(upstream.connect(node).await.map_err(io::Error::other)?);
        if let Some(login) = upstream.login() {
            // If it fails, the reply below says so.
            let _ = connection.log_in(&login).await;
        }
        connection.query(&["ROLE"]).await
    };
    match in_time(exchange).await.map_err(|error| format!("it cannot be reached: {error}"))? {
        OwnedFrame::Array(role) if role.first().and_then(Resp2Frame::as_str) == Some("master") => {
            Ok(())
        }
        OwnedFrame::Error(message)
            if ["NOAUTH", "NOPERM", "ERR unknown", "BUSY"]
                .iter()
                .any(|code| message.starts_with(code)) =>
        {
            Ok(())
        }
        OwnedFrame::Error(message) => Err(format!("it said: {}", escape(message.as_bytes()))),
        _ => Err("it says that it is not one".into()),
    }
}

async fn listen(
    upstream: &Upstream,
    sentinel: &Host,
    name: &str,
    tell: impl Fn(Word),
) -> io::Result<Infallible> {
    let open = async || {
        let node = Node::followed(sentinel.clone());
        let mut connection = Connection::new(
            upstream
                .dialer
                .dial(&node, upstream.is_sentinel_tls)
                .await
                .map_err(io::Error::other)?,
        );
        if let Some(login) = &*upstream.sentinel_login.current() {
            connection.log_in(login).await?;
        }
        Ok(connection)
    };
    let (mut questions, mut events) = (in_time(open()).await?, in_time(open()).await?);
    // The leader gives out the new address from the first of these, well before the second.
    in_time(events.query(&["SUBSCRIBE", "+promoted-slave", "+switch-master"])).await?;
    loop {
        tell(Word { opinion: Some(in_time(ask(&mut questions, name)).await?), failure: None });
        timeout(POLL_EVERY, events.reply()).await.ok().transpose()?;
    }
}

async fn ask(connection: &mut Connection, name: &str) -> io::Result<Opinion> {
    let commands =
        ["MASTER", "GET-MASTER-ADDR-BY-NAME"].map(|subcommand| vec!["SENTINEL", subcommand, name]);
    let cause = match &connection.pipeline(&commands).await?[..] {
        [OwnedFrame::Array(state), OwnedFrame::Array(address)] => {
            let number = |name| {
                let pair = state.chunks_exact(2).find(|pair| pair[0].as_str() == Some(name))?;
                pair[1].as_str()?.parse().ok()
            };
            let opinion = || {
                Some(Opinion {
                    primary: Host::announced(
                        address.first()?.as_str()?,
                        address.get(1)?.as_str()?,
                    )?,
                    epoch: number("config-epoch")?,
                    other_sentinels: number("num-other-sentinels")?,
                    heard: Instant::now(),
                })
            };
            return opinion().ok_or_else(|| io::Error::other("its answer names no primary"));
        }
        [OwnedFrame::Error(message), _] | [_, OwnedFrame::Error(message)] => {
            match message.split(' ').next() {
                Some("NOAUTH") => {
                    "it wants a login; give --sentinel-password-file or RESPGUARD_SENTINEL_PASSWORD"
                        .into()
                }
                Some("NOPERM") => {
                    "respguard's user needs +sentinel|master and +sentinel|get-master-addr-by-name"
                        .into()
                }
                _ if message.starts_with("ERR No such master") => {
                    format!("it knows no primary called {name}; see SENTINEL MASTERS")
                }
                _ if message.starts_with("ERR unknown") => {
                    "it is not a sentinel; those are usually on port 26379".into()
                }
                _ => format!("it said: {}", escape(message.as_bytes())),
            }
        }
        _ => "its answer names no primary".into(),
    };
    Err(io::Error::other::<String>(cause))
}

async fn in_time<T>(task: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    timeout(TIMEOUT, task)
        .await
        .map_err(|_| io::Error::other(format!("no answer in {} s", TIMEOUT.as_secs())))?
}
