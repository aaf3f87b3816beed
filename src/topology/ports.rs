//! Gives each node of a Cluster a port, from its ID alone. So a restart, and any other proxy with the
//! same settings, comes to the same table with no shared state.

use super::Listing;
use crate::{config::Host, key::lasting_hash};
use std::{collections::HashSet, ops::RangeInclusive};

/// With 30 nodes, one join in 70 then moves another node.
const DEFAULT_PORTS: u16 = 1000;

pub fn default_ports(listen: u16) -> RangeInclusive<u16> {
    match listen.checked_add(DEFAULT_PORTS) {
        Some(last) => listen + 1..=last,
        None => listen - DEFAULT_PORTS..=listen - 1,
    }
}

pub struct PortPlan {
    pub range: RangeInclusive<u16>,
    pub pins: Vec<(Host, u16)>,
    /// Ports in the range that are not to be had.
    pub taken: HashSet<u16>,
}

impl PortPlan {
    pub fn pin_of(&self, listing: &Listing) -> Option<u16> {
        self.pins.iter().find(|(node, _)| listing.is_at(node)).map(|(_, port)| *port)
    }

    /// A port for each of `listings`, which are in the order of their IDs, while the range lasts.
    pub fn assign(
        &self,
        listings: &[Listing],
        also_taken: impl IntoIterator<Item = u16>,
    ) -> Vec<Option<u16>> {
        let mut taken = self.taken.clone();
        taken.extend(self.pins.iter().map(|(_, port)| *port).chain(also_taken));
        let (first, len) = (u64::from(*self.range.start()), self.range.len() as u64);
        // A node that was replaced may be listed at the same address as its successor.
        let keeper = |pin| {
            let pinned = listings.iter().filter(|listing| self.pin_of(listing) == Some(pin));
            pinned.min_by_key(|listing| listing.is_failing)
        };
        let port_of = |listing: &Listing| {
            self.pin_of(listing).filter(|pin| keeper(*pin) == Some(listing)).or_else(|| {
                let start = lasting_hash(listing.id.as_bytes()) % len;
                (0..len)
                    .map(|step| (first + (start + step) % len) as u16)
                    .find(|port| taken.insert(*port))
            })
        };
        listings.iter().map(port_of).collect()
    }
}
