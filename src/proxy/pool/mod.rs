//! A worker's shared connections: for each identity, one of each kind, opened when first wanted.

mod borrowing;
mod durability;
mod link;

pub use borrowing::{Borrowing, Route, SWAMPED_AT};
pub use link::Borrower;

use super::worker::Worker;
use crate::{
    command::{Credentials, Identity, NodeId, Share},
    session::Session,
    topology::Node,
};
use foldhash::HashMap;
use link::Link;
use std::{
    cell::RefCell,
    rc::{Rc, Weak},
    sync::Arc,
};

/// With more identities than this on one node, each has too little traffic to gain from sharing.
const MAX_LINKS: usize = 64;

#[derive(Default)]
pub struct Pools {
    by_identity: RefCell<HashMap<Identity, Weak<Pool>>>,
    /// Each link's task holds a copy of its node's.
    seats: RefCell<HashMap<NodeId, Rc<()>>>,
}

/// Lives, with its password, as long as a client or a link of its identity.
struct Pool {
    identity: Identity,
    node: Arc<Node>,
    credentials: Option<Arc<Credentials>>,
    /// By [`Share`].
    links: [RefCell<Weak<Link>>; 3],
}

impl Pools {
    fn get(&self, identity: Identity, session: &Session) -> Rc<Pool> {
        let mut pools = self.by_identity.borrow_mut();
        pools.get(&identity).and_then(Weak::upgrade).unwrap_or_else(|| {
            let (node, credentials) = (session.node().clone(), session.credentials());
            let pool = Rc::new(Pool { identity, node, credentials, links: Default::default() });
            pools.insert(identity, Rc::downgrade(&pool));
            pool
        })
    }

    #[cold]
    fn take_seat(&self, node: NodeId) -> Option<Rc<()>> {
        let mut all = self.seats.borrow_mut();
        let seats = all.entry(node).or_default();
        (Rc::strong_count(seats) <= MAX_LINKS).then(|| seats.clone())
    }

    pub fn forget_unused(&self) {
        self.by_identity.borrow_mut().retain(|_, pool| pool.strong_count() > 0);
        self.seats.borrow_mut().retain(|_, seats| Rc::strong_count(seats) > 1);
    }
}

impl Pool {
    /// The link of a kind. If there is none, one is opened for later requests.
    #[inline]
    fn link(self: &Rc<Self>, share: Share, worker: &Rc<Worker>) -> Option<Rc<Link>> {
        let mut place = self.links[share as usize].borrow_mut();
        let link = place.upgrade().filter(|link| !link.is_to_be_replaced());
        if link.is_none()
            && let Some(seat) = worker.pools.take_seat(self.node.id)
        {
            let (new, pool, worker) = (Rc::new(Link::default()), self.clone(), worker.clone());
            *place = Rc::downgrade(&new);
            tokio::task::spawn_local(async move {
                new.run(&pool, &worker).await;
                drop(seat);
            });
        }
        link
    }
}
