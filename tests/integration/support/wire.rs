//! A session without sockets, on a clock that the caller moves.

use respguard::{
    config::Rule,
    detect::{Micros, SECOND, Snapshot, Tally},
    key::KeyHasher,
    policy::Policy,
    session::{Context, Session, Shared},
};
use std::net::Ipv4Addr;

pub struct Wire {
    pub session: Session,
    pub shared: Shared,
    pub tally: Tally,
    pub snapshot: Snapshot,
    pub now: Micros,
}

impl Wire {
    pub fn new(rules: Vec<Rule>, seed: u64) -> Self {
        Self {
            session: Session::new(Ipv4Addr::LOCALHOST.into()),
            shared: Shared::new(Policy::new(rules), KeyHasher::with_seed(seed)),
            tally: Tally::default(),
            snapshot: Snapshot::default(),
            now: 1_800_000_000 * SECOND,
        }
    }

    /// Feeds client bytes, and returns what may leave without a copy.
    pub fn client_sent<'a>(&mut self, bytes: &'a [u8]) -> &'a [u8] {
        self.session.client_sent(
            bytes,
            &mut Context { shared: &self.shared, tally: &mut self.tally, now: self.now },
        )
    }

    pub fn upstream_sent<'a>(&mut self, bytes: &'a [u8]) -> &'a [u8] {
        self.session.upstream_sent(
            bytes,
            &mut Context { shared: &self.shared, tally: &mut self.tally, now: self.now },
        )
    }

    /// Feeds client bytes, and returns all that is due upstream.
    pub fn request(&mut self, bytes: &[u8]) -> Vec<u8> {
        let direct = self.client_sent(bytes);
        [&self.session.upstream_outbox().split(), direct].concat()
    }

    /// Feeds upstream bytes, and returns all that is due to the client.
    pub fn reply(&mut self, bytes: &[u8]) -> Vec<u8> {
        let direct = self.upstream_sent(bytes);
        [&self.session.client_outbox().split(), direct].concat()
    }

    pub fn end_second(&mut self) {
        self.now += SECOND;
        self.snapshot.add_second(self.now, std::slice::from_ref(&self.tally));
        self.tally.clear();
    }
}
