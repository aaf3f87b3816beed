//! Follows a Cluster: asks one node for the others each second, and at once when a reply names one
//! that is not known.

use super::{Connection, Upstream};
use crate::{
    config::{Host, Place},
    key::{SLOTS, escape},
    topology::{Listing, Member, Node, Topology, healthy_slots, parse_nodes},
};
use redis_protocol::resp2::types::{OwnedFrame, Resp2Frame};
use std::{
    cell::RefCell,
    collections::{BTreeMap, HashMap, hash_map::Entry},
    sync::Arc,
    time::{Duration, Instant},
};
use tokio::time::{sleep, timeout};

const PERIOD: Duration = Duration::from_secs(1);
const TIMEOUT: Duration = Duration::from_secs(4);
/// A script can return any number of redirects to nowhere.
const BETWEEN_DOUBTS: Duration = Duration::from_millis(10);
/// Nodes hear of a newcomer at different times, so one that is missing from a view may not have left.
const MISSED_FOR: Duration = Duration::from_secs(5);
/// How many more members are asked when the first sees some slots down.
const SECOND_OPINIONS: usize = 2;
const DIAL_EVERY: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Outage {
    Reported,
    Confirmed,
}

#[derive(Default)]
pub struct PortTable {
    /// One for each node, or fewer if none is wanted.
    pub ports: Vec<Option<u16>>,
    /// Why a node has none.
    pub trouble: Option<String>,
}

/// The nodes by ID, each with when it was last listed.
type Roster = BTreeMap<String, (Listing, Instant)>;

pub(super) async fn follow(
    upstream: &Arc<Upstream>,
    seeds: &[Host],
    ports: impl FnMut(&[Listing]) -> PortTable,
) {
    let state = RefCell::new((Roster::new(), None, ports));
    let publish = || {
        let (roster, trouble, ports) = &mut *state.borrow_mut();
        let old = upstream.topology();
        for (id, (listing, _)) in roster.iter_mut() {
            let outage = old
                .listed_as(id.as_bytes())
                .and_then(|old| upstream.outages.borrow().get(&old.node.id).copied());
            listing.is_unreachable = outage == Some(Outage::Confirmed);
        }
        upstream.publish(build(roster, trouble, ports, &old));
    };
    let keep_surveying = async {
        let mut surveyor =
            Surveyor { upstream, seeds, informant: None, turn: fastrand::usize(..1 << 16) };
        loop {
            let view = surveyor.survey().await;
            {
                let (roster, trouble, _) = &mut *state.borrow_mut();
                *trouble = view.map(|view| take_view(roster, view)).err();
            }
            publish();
            sleep(PERIOD).await;
        }
    };
    let settle_doubts = async {
        let (mut queue, mut doubts) = (upstream.doubts_to_settle.lock().await, Vec::new());
        while queue.recv_many(&mut doubts, usize::MAX).await > 0 {
            let mut answers = HashMap::new();
            for (node, reply) in doubts.drain(..) {
                if let Entry::Vacant(answer) = answers.entry(node.id) {
                    let view = ask(upstream, &node, None).await.map(|(view, _)| view);
                    answer.insert(view.is_ok());
                    add_news(&mut state.borrow_mut().0, view.unwrap_or_default());
                    publish();
                }
                let _ = reply.send(answers[&node.id]);
            }
            sleep(BETWEEN_DOUBTS).await;
        }
    };
    let follow_outages = async {
        let mut outages = upstream.outages.subscribe();
        while outages.changed().await.is_ok() {
            publish();
        }
    };
    let test_outages = upstream.for_each_node(|node| test_outages(upstream.clone(), node));
    tokio::join!(keep_surveying, settle_doubts, follow_outages, test_outages);
}

/// Whenever a client has failed to reach a node, dials it until it is there again.
async fn test_outages(upstream: Arc<Upstream>, node: Arc<Node>) {
    while upstream.outages.subscribe().wait_for(|all| all.contains_key(&node.id)).await.is_ok() {
        while upstream.connect(&node).await.is_err_and(|error| error.is_outage()) {
            upstream.outages.send_if_modified(|all| {
                all.insert(node.id, Outage::Confirmed) != Some(Outage::Confirmed)
            });
            sleep(DIAL_EVERY).await;
        }
        let topology = upstream.topology();
        upstream.outages.send_modify(|all| all.retain(|id, _| *id != node.id && topology.has(*id)));
    }
}

fn take_view(roster: &mut Roster, view: Vec<Listing>) {
    // A node that has been reset knows only itself.
    if view.iter().all(|listing| listing.slots.is_empty()) {
        return add_news(roster, view);
    }
    roster.retain(|_, (listing, seen)| {
        listing.slots.clear();
        seen.elapsed() < MISSED_FOR
    });
    roster.extend(view.into_iter().map(|listing| (listing.id.clone(), (listing, Instant::now()))));
}

/// Takes only the addresses from a view, since its node may be wrong about the slots.
fn add_news(roster: &mut Roster, view: Vec<Listing>) {
    for listing in view {
        let slots = roster.remove(&listing.id).map(|(known, _)| known.slots).unwrap_or_default();
        roster.insert(listing.id.clone(), (Listing { slots, ..listing }, Instant::now()));
    }
}

/// A node stays the same for as long as its ID, its address and its port here do.
fn build(
    roster: &Roster,
    trouble: &Option<String>,
    ports: impl FnOnce(&[Listing]) -> PortTable,
    old: &Topology,
) -> Topology {
    let listings = Vec::from_iter(roster.values().map(|(listing, _)| listing.clone()));
    let table = ports(&listings);
    let members = listings.into_iter().enumerate().map(|(place, listing)| {
        let port = table.ports.get(place).copied().flatten();
        let same = old
            .listed_as(listing.id.as_bytes())
            .filter(|old| old.port == port && old.node.place == Place::Tcp(listing.host.clone()));
        let new = || Arc::new(Node::followed(listing.host.clone()));
        let node = same.map_or_else(new, |old| old.node.clone());
        node.hostname.store(listing.hostname.clone().map(Arc::new));
        Member { node, listing: Some(listing), port }
    });
    let mut topology = Topology::of(members.collect());
    topology.trouble = table.trouble.or_else(|| trouble.clone());
    topology
}

struct Surveyor<'a> {
    upstream: &'a Upstream,
    seeds: &'a [Host],
    /// The node that gave the last view.
    informant: Option<(Arc<Node>, Connection)>,
    turn: usize,
}

impl Surveyor<'_> {
    /// The view with the most slots up, since a node that is cut off sees all others as down.
    async fn survey(&mut self) -> Result<Vec<Listing>, String> {
        let known = self.upstream.topology();
        let members = Vec::from_iter(known.members.iter().filter(|member| !member.is_failing()));
        self.turn += 1;
        let members_asked = members.len().min(SECOND_OPINIONS);
        let members =
            members.iter().cycle().skip(self.turn % members.len().max(1)).take(members_asked);
        let seeds_asked = if known.members.is_empty() { self.seeds.len() } else { 1 };
        let seeds = self.seeds.iter().cycle().skip(self.turn % self.seeds.len()).take(seeds_asked);
        let others = members
            .map(|member| member.node.clone())
            .chain(seeds.map(|seed| Arc::new(Node::followed(seed.clone()))));
        let informant = self.informant.take().map(|(node, connection)| (node, Some(connection)));
        let mut best = Err(String::new());
        for (node, connection) in informant.into_iter().chain(others.map(|node| (node, None))) {
            let is_seed = matches!(&node.place, Place::Tcp(host) if self.seeds.contains(host));
            // An address that a member once had may be another cluster's by now.
            let is_ours = |view: &[Listing]| {
                is_seed
                    || view.iter().any(|listing| known.listed_as(listing.id.as_bytes()).is_some())
            };
            match ask(self.upstream, &node, connection).await {
                Ok((view, _)) if !is_ours(&view) => {}
                Ok((view, _))
                    if best
                        .as_ref()
                        .is_ok_and(|best: &Vec<_>| healthy_slots(best) >= healthy_slots(&view)) => {
                }
                Ok((view, connection)) => {
                    (best, self.informant) = (Ok(view), Some((node, connection)))
                }
                Err(cause) => {
                    best = best
                        .map_err(|_| format!("cannot learn the nodes from {}: {cause}", node.place))
                }
            }
            if best.as_ref().is_ok_and(|view| healthy_slots(view) == SLOTS) {
                break;
            }
        }
        best
    }
}

async fn ask(
    upstream: &Upstream,
    node: &Node,
    connection: Option<Connection>,
) -> Result<(Vec<Listing>, Connection), String> {
    // One that is open already has only to answer.
    let patience = if connection.is_some() { PERIOD } else { TIMEOUT };
    let exchange = async {
        let mut connection = match connection {
            Some(connection) => connection,
            None => Connection::logged_in(upstream, node).await?,
        };
        Ok((connection.query(&["CLUSTER", "NODES"]).await?, connection))
    };
    let outcome: std::io::Result<_> = timeout(patience, exchange)
        .await
        .map_err(|_| format!("no answer in {} s", patience.as_secs()))?;
    let (reply, connection) = outcome.map_err(|error| error.to_string())?;
    let OwnedFrame::Error(message) = &reply else {
        let asked = if let Place::Tcp(host) = &node.place { &*host.name } else { "" };
        let view = parse_nodes(reply.as_str().unwrap_or_default(), asked);
        return if view.is_empty() {
            Err("it lists no node".into())
        } else {
            Ok((view, connection))
        };
    };
    Err(match message.split(' ').next() {
        Some("NOAUTH") => "it wants a login; give respguard one of its own, with --upstream-password-file or in the address".into(),
        Some("NOPERM") => "respguard's user needs +cluster|nodes".into(),
        _ if message.contains("cluster support disabled") => "it is not part of a Cluster; leave +cluster out of the address".into(),
        _ => format!("it said: {}", escape(message.as_bytes())),
    })
}
