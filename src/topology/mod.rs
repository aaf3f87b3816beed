//! The servers behind the proxy, and how clients are kept from going to them directly. No I/O.
//!
//! A single server, Sentinel's primary and each node of a Cluster are all a [`Node`]. A [`Topology`]
//! never changes: whoever follows the upstream publishes a new one.

mod facade;
mod listing;
mod ports;
mod sentinel;
#[cfg(test)]
mod tests;

pub use facade::{Addressed, Facade, is_redirect};
pub use listing::{Listing, healthy_slots, parse_nodes};
pub use ports::{PortPlan, default_ports};
pub use sentinel::{Primary, SentinelSession};

use crate::{
    cache::Trust,
    command::NodeId,
    config::{Host, Place},
    detect::Pulse,
    key::{self, SLOTS},
};
use arc_swap::ArcSwapOption;
use std::{
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering::Relaxed},
    },
};

/// One server in one role at one address. A change to any of those makes a new node.
pub struct Node {
    pub id: NodeId,
    pub place: Place,
    /// What its name stood for, if a change to that makes it another server.
    pub addresses: Vec<SocketAddr>,
    /// A name that it announces besides its place.
    pub hostname: ArcSwapOption<String>,
    /// It is of a Cluster or of Sentinel, and so may send clients to others.
    pub is_followed: bool,
    pub pulse: Pulse,
    pub trust: Trust,
    pub clients: AtomicUsize,
    is_retired: AtomicBool,
}

impl Node {
    pub fn single(place: Place, addresses: Vec<SocketAddr>) -> Self {
        static IDS: AtomicU32 = AtomicU32::new(1);
        Self {
            id: NodeId(IDS.fetch_add(1, Relaxed)),
            place,
            addresses,
            hostname: ArcSwapOption::empty(),
            is_followed: false,
            pulse: Pulse::default(),
            trust: Trust::default(),
            clients: AtomicUsize::new(0),
            is_retired: AtomicBool::new(false),
        }
    }

    pub fn followed(host: Host) -> Self {
        Self { is_followed: true, ..Self::single(Place::Tcp(host), Vec::new()) }
    }

    /// From now on nothing that it says may reach a client.
    pub fn retire(&self) {
        self.is_retired.store(true, Relaxed);
    }

    #[inline(always)]
    pub fn is_retired(&self) -> bool {
        self.is_retired.load(Relaxed)
    }
}

/// For a session that is not connected to anything, as in tests.
impl Default for Node {
    fn default() -> Self {
        Self::single(Place::Unix(Default::default()), Vec::new())
    }
}

impl PartialEq for Node {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

#[derive(Clone, PartialEq)]
pub struct Member {
    pub node: Arc<Node>,
    /// Both only in a Cluster: what it says of the node, and our port for it.
    pub listing: Option<Listing>,
    pub port: Option<u16>,
}

impl Member {
    pub fn alone(node: Node) -> Self {
        Self { node: node.into(), listing: None, port: None }
    }

    /// Whether some keys cannot be written without it.
    pub fn is_needed(&self) -> bool {
        self.listing.as_ref().is_none_or(|listing| !listing.slots.is_empty())
    }

    pub fn is_failing(&self) -> bool {
        self.listing.as_ref().is_some_and(|listing| listing.is_failing || listing.is_unreachable)
    }
}

#[derive(Clone, Default, PartialEq)]
pub struct Topology {
    /// In a Cluster, in the order of their IDs.
    pub members: Vec<Member>,
    /// Each slot's place among the members. Empty unless this is a Cluster.
    owners: Vec<u16>,
    /// Why this may be out of date or incomplete.
    pub trouble: Option<String>,
    /// How many sentinels there are besides the one that was asked.
    pub other_sentinels: u64,
    /// Each listed sentinel that does not answer, with the cause.
    pub silent_sentinels: Vec<String>,
}

impl Topology {
    pub fn of(members: Vec<Member>) -> Self {
        let mut owners = Vec::new();
        for (member, place) in members.iter().zip(0..) {
            let Some(listing) = &member.listing else { continue };
            owners.resize(SLOTS, u16::MAX);
            for slots in &listing.slots {
                owners[usize::from(*slots.start())..=usize::from(*slots.end())].fill(place);
            }
        }
        Self { members, owners, ..Self::default() }
    }

    pub fn nodes(&self) -> impl Iterator<Item = &Arc<Node>> {
        self.members.iter().map(|member| &member.node)
    }

    pub fn has(&self, id: NodeId) -> bool {
        self.nodes().any(|node| node.id == id)
    }

    pub fn slot_owner(&self, slot: u16) -> Option<&Member> {
        self.members.get(usize::from(*self.owners.get(usize::from(slot))?))
    }

    /// The primary that has a key.
    pub fn owner(&self, name: &[u8]) -> Option<&Member> {
        if self.owners.is_empty() {
            self.members.first()
        } else {
            self.slot_owner(key::slot(name)?)
        }
    }

    /// A replica's primary, or else the member itself.
    pub fn head_of<'a>(&'a self, member: &'a Member) -> &'a Member {
        let primary = member.listing.as_ref().and_then(|listing| listing.primary.as_ref());
        primary.and_then(|id| self.listed_as(id.as_bytes())).unwrap_or(member)
    }

    pub fn listed_as(&self, id: &[u8]) -> Option<&Member> {
        let place = self.members.binary_search_by_key(&Some(id), |member| {
            member.listing.as_ref().map(|listing| listing.id.as_bytes())
        });
        self.members.get(place.ok()?)
    }

    /// Who may serve a client of the main port, the best first. The order is steady, so that
    /// a SCAN can go on over another connection.
    pub fn seeds(&self) -> Vec<&Arc<Node>> {
        let mut members = Vec::from_iter(&self.members);
        members.sort_by_key(|member| (member.is_failing(), !member.is_needed()));
        members.into_iter().map(|member| &member.node).collect()
    }

    /// The same on every proxy that gives each node the same port.
    pub fn port_checksum(&self) -> u32 {
        let lines = self.members.iter().filter_map(|member| {
            Some(format!("{} {}\n", member.listing.as_ref()?.id, member.port?))
        });
        key::lasting_hash(lines.collect::<String>().as_bytes()) as u32
    }
}
