//! A shared connection's task passes replies on by itself, and wakes the client's only if need be.

use super::{Relay, Requests};
use crate::detect::Connections;
use crate::proxy::pool::{Borrower, SWAMPED_AT};
use std::{cell::RefCell, net::SocketAddr};

impl Relay {
    /// Closes the client once it has the replies so far, and runs nothing more of its.
    fn cut_off(&mut self, counter: fn(&mut Connections) -> &mut u64) {
        if self.borrowing.as_ref().is_some_and(|borrowing| !borrowing.is_cut_off()) {
            self.worker.count(counter);
        }
        self.requests = Requests::Refused(0);
        self.borrowing.iter_mut().for_each(|borrowing| borrowing.cut_off());
    }
}

impl Borrower for RefCell<Relay> {
    fn take_replies(&self, input: &[u8], answered: u32, address: Option<SocketAddr>) {
        let relay = &mut *self.borrow_mut();
        let was_waiting = relay.session.is_waiting();
        relay.take_replies(input, address);
        let backlog = relay.session.client_outbox().len();
        let is_quiet = backlog == 0
            && !was_waiting
            && relay.requests == Requests::Flowing
            && relay.session.upstream_outbox().is_empty()
            && !relay.should_end_requests()
            && !relay.upstream.has_news();
        let Some(borrowing) = &mut relay.borrowing else { return };
        borrowing.repay(answered);
        if backlog > 0 && !borrowing.may_lag(backlog, &relay.worker) {
            relay.is_client_deaf = true;
            relay.cut_off(|counts| &mut counts.too_slow);
        } else if !is_quiet {
            borrowing.wake();
        }
    }

    /// Not while its requests wait for the replies, as it may read nothing until those are taken.
    fn is_swamped(&self) -> bool {
        let session = &mut self.borrow_mut().session;
        session.client_outbox().len() > SWAMPED_AT && session.upstream_outbox().is_empty()
    }

    fn keep_alive(&self) {
        let relay = &mut *self.borrow_mut();
        relay.presence.show(&mut relay.upstream, relay.worker.monitor.clock.now());
    }

    fn cut_off(&self) {
        self.borrow_mut().cut_off(|counts| &mut counts.cut_off);
    }
}
