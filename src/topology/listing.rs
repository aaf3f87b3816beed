//! Reads CLUSTER NODES, which unlike SLOTS also has the nodes without slots.

use crate::{config::Host, key::SLOTS};
use std::ops::RangeInclusive;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listing {
    pub id: String,
    pub host: Host,
    pub hostname: Option<String>,
    pub bus_port: u16,
    /// The ID of the node that it is a replica of.
    pub primary: Option<String>,
    /// The other nodes cannot reach it.
    pub is_failing: bool,
    /// This proxy cannot, and so its port here is closed.
    pub is_unreachable: bool,
    pub slots: Vec<RangeInclusive<u16>>,
}

impl Listing {
    pub fn slot_count(&self) -> usize {
        self.slots.iter().map(|slots| slots.len()).sum()
    }

    pub fn is_at(&self, host: &Host) -> bool {
        let mut names = [&self.host.name].into_iter().chain(&self.hostname);
        self.host.port == host.port && names.any(|name| name.eq_ignore_ascii_case(&host.name))
    }
}

pub fn healthy_slots(listings: &[Listing]) -> usize {
    listings.iter().filter(|listing| !listing.is_failing).map(Listing::slot_count).sum()
}

/// The nodes that can be reached, in the order of their IDs. `asked` is the host that answered,
/// since a node that has met no other does not know its own.
pub fn parse_nodes(reply: &str, asked: &str) -> Vec<Listing> {
    let mut listings: Vec<_> = reply.lines().filter_map(|line| parse_line(line, asked)).collect();
    listings.sort_by(|a, b| a.id.cmp(&b.id));
    listings
}

fn parse_line(line: &str, asked: &str) -> Option<Listing> {
    let fields = Vec::from_iter(line.split(' '));
    let [id, address, flags, primary, _, _, _, _, slots @ ..] = &fields[..] else { return None };
    let has_flag = |wanted| flags.split(',').any(|flag| flag == wanted);
    let (address, extras) = address.split_once('@')?;
    let (name, port) = address.rsplit_once(':')?;
    let host = Host::announced(if name.is_empty() { asked } else { name }, port)?;
    let mut extras = extras.split(',');
    let bus_port = extras.next()?.parse().ok()?;
    let hostname = extras.next().and_then(|name| Host::announced(name, port));
    // A slot on the move is in brackets, and still belongs to the node that lists it plainly.
    let slots = slots.iter().filter_map(|range| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let slots = first.parse::<u16>().ok()?..=last.parse().ok()?;
        (!slots.is_empty() && usize::from(*slots.end()) < SLOTS).then_some(slots)
    });
    let is_usable = id.bytes().all(|byte| byte.is_ascii_alphanumeric()) && host.port > 0;
    (is_usable && !has_flag("handshake") && !has_flag("noaddr")).then(|| Listing {
        id: id.to_string(),
        host,
        hostname: hostname.map(|host| host.name).filter(|name| !name.is_empty()),
        bus_port,
        primary: (*primary != "-").then(|| primary.to_string()),
        is_failing: has_flag("fail") || has_flag("fail?"),
        is_unreachable: false,
        slots: slots.collect(),
    })
}
