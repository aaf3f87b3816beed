//! Marks the replies that could send a client around the proxy. They lie in the client's outbox,
//! which must not be sent from until [`Session::readdress`] has had them.

use super::{Context, Pairing, Session, fifo::Origin, lane::Gate};
use crate::{
    command::Control,
    resp::{Kind, Look, Reply, ReplyStep, is_option},
    topology::{Addressed, is_redirect},
};
use bytes::BytesMut;
use std::ops::Range;

const UNPAIRED: &str = "ERR respguard: the nodes cannot be listed on a connection whose replies are not paired; use another";

#[derive(Default)]
pub struct Addresses {
    /// What the value being read is, if it may have any. It is held until whole.
    pub expected: Option<Addressed>,
    marks: Vec<(Addressed, Range<usize>)>,
    /// The upstream no longer sends one value after another, as when it feeds a replica.
    pub is_unframed: bool,
}

impl Session {
    #[inline(always)]
    pub fn has_addresses(&self) -> bool {
        !self.addresses.marks.is_empty()
    }

    /// Whether it has asked Valkey for redirects.
    pub fn takes_redirects(&self) -> bool {
        self.mirror.standing.takes_redirects
    }

    /// Replaces each marked reply. If `rewrite` gives up on one, nothing changes and this is false.
    pub fn readdress(
        &mut self,
        mut rewrite: impl FnMut(Addressed, &[u8]) -> Option<Vec<u8>>,
    ) -> bool {
        let outbox = &self.to_client.ready;
        let (mut rewritten, mut done) = (BytesMut::with_capacity(outbox.len()), 0);
        for (kind, place) in &self.addresses.marks {
            let Some(reply) = rewrite(*kind, &outbox[place.clone()]) else { return false };
            rewritten.extend_from_slice(&outbox[done..place.start]);
            rewritten.extend_from_slice(&reply);
            done = place.end;
        }
        rewritten.extend_from_slice(&outbox[done..]);
        (self.to_client.ready, self.addresses.marks) = (rewritten, Vec::new());
        true
    }

    /// To be called at the start of each value, if the node is followed.
    pub(super) fn expect_addresses(&mut self, first_byte: u8) {
        // In RESP2 a message is a plain array too, and CLUSTER is not allowed.
        let may_be_message = self.mirror.subscriptions.any() && !self.mirror.resp3;
        let fifo = self.answering();
        self.addresses.expected = match fifo.front() {
            Some(entry) if !matches!(entry.origin, Origin::Forwarded | Origin::Unmeasured) => None,
            _ if first_byte == b'-' => Some(Addressed::Redirect),
            Some(entry) if entry.spec.control == Some(Control::Cluster) => {
                let is_answer = b"*$=".contains(&first_byte) && !may_be_message;
                Addressed::of_cluster(fifo.args_of(entry).word(0)).filter(|_| is_answer)
            }
            _ => None,
        };
    }

    /// To be called at the end of each value that is an error or was expected to have addresses.
    pub(super) fn mark_addresses(&mut self, reply: &Reply, gate: &mut Gate, cx: &mut Context) {
        let is_redirect = reply.kind == Kind::Error && is_redirect(self.replies.text());
        match self.addresses.expected.take() {
            None => {
                cx.tally.traffic.connections.sent_away +=
                    u64::from(is_redirect && !self.node.is_followed)
            }
            Some(Addressed::Redirect) if !is_redirect => gate.pass(&mut self.to_client),
            Some(kind) => {
                gate.hold(&mut self.to_client);
                let start = self.to_client.ready.len();
                gate.pass(&mut self.to_client);
                self.addresses.marks.push((kind, start..self.to_client.ready.len()));
            }
        }
    }

    /// A redirect shows by itself, so it is found on an opaque connection too.
    pub(super) fn find_unpaired_redirects(
        &mut self,
        input: &[u8],
        gate: &mut Gate,
        cx: &mut Context,
    ) {
        while gate.at < input.len() && !self.addresses.is_unframed {
            if self.replies.is_between_values() {
                gate.begin_message();
                self.expect_addresses(input[gate.at]);
            }
            match self.replies.framer.next(input, &mut gate.at, Look::default()) {
                ReplyStep::Value(reply) => self.mark_addresses(&reply, gate, cx),
                ReplyStep::More if self.addresses.expected.is_some() => {
                    gate.hold(&mut self.to_client)
                }
                ReplyStep::More | ReplyStep::Opened(_) => {}
                ReplyStep::Malformed => self.addresses.is_unframed = true,
            }
        }
        if self.addresses.is_unframed {
            gate.pass(&mut self.to_client);
        }
    }

    /// Answers the CLIENT or CLUSTER that just ended, if addresses would come of it that stay unseen.
    pub(super) fn keep_addresses_in(
        &mut self,
        control: Control,
        gate: &mut Gate,
        cx: &mut Context,
    ) {
        let subcommand = self.fifo.open_args().word(0);
        let message = match control {
            _ if self.guard.is_released => return,
            // It asks for pushes that name other endpoints. This is how Redis and Valkey decline it.
            Control::Client if is_option(subcommand, "MAINT_NOTIFICATIONS") => {
                let spelling = String::from_utf8_lossy(&subcommand[.."MAINT_NOTIFICATIONS".len()]);
                format!("ERR unknown subcommand '{spelling}'. Try CLIENT HELP.")
            }
            Control::Cluster
                if self.node.is_followed
                    && self.pairing != Pairing::Paired
                    && Addressed::of_cluster(subcommand).is_some() =>
            {
                UNPAIRED.into()
            }
            _ => return,
        };
        self.answer_with_error(&message, gate, cx);
    }
}
