//! Answers a read from the cache, waits for the same read to come back, or fills the cache with it.
//!
//! A fill is the client's own request on its usual way, so it has the client's rights. The TTLs are
//! asked for just ahead of it, and counted from when they were sent.

use super::{
    Context, Session,
    fifo::{Entry, Origin, Question},
    lane::Gate,
    leases::Leases,
};
use crate::{
    cache::{Claim, Fill, Lookup, Read, Stored},
    command::{Catalog, Repeats, Share},
    config::RuleId,
    detect::Micros,
    key::MAX_NAME,
    policy::Kind,
    resp::{Reply, Tokens},
};
use std::{collections::VecDeque, sync::Arc};

const MAX_REQUEST_BYTES: usize = 16 << 10;
/// Past this backlog a client gets no more hits, so that the server's limits apply.
const MAX_BACKLOG: usize = 1 << 20;
/// The most requests in flight that are looked through. Behind more, a read goes to the server.
const MAX_AHEAD: usize = 1024;

#[derive(Default)]
pub struct Caching {
    pub leases: Leases,
    /// One for each entry of the FIFO that `fills`.
    pub fills: VecDeque<Box<Fill>>,
    /// The value being read, if a fill wants it.
    pub copy: Vec<u8>,
    awaited: Option<Arc<Claim>>,
}

/// What the client's unanswered requests mean for a read behind them.
#[derive(PartialEq, Eq)]
enum Ahead {
    Harmless,
    /// An earlier batch is reading the same key, and may get something newer than the cache has.
    SameKey,
    /// The read has to run after one of them, which writes, waits or is not known.
    Binding,
}

impl Session {
    /// The fill that the waiting request hopes for. When it ends, [`Self::time_passed`] is due.
    #[inline]
    pub fn awaited_fill(&self) -> Option<&Claim> {
        self.caching.as_ref()?.awaited.as_deref()
    }

    pub(super) fn forget_awaited_fill(&mut self) {
        self.caching.iter_mut().for_each(|caching| caching.awaited = None);
    }

    /// Deals with a read that just ended, if a cache rule matches it. Returns false to wait.
    pub(super) fn clear_read(
        &mut self,
        repeats: Repeats,
        gate: &mut Gate,
        cx: &mut Context,
    ) -> bool {
        let (spec, key) = (self.call.spec(), self.fifo.open_args().keys().next());
        let Some(key) = key.filter(|key| self.call.keys == 1 && key.len() <= MAX_NAME) else {
            return true;
        };
        let mut strictest: Option<(Micros, RuleId)> = None;
        let mut shadows = smallvec::SmallVec::<[_; 2]>::new();
        cx.policy.each_match(&self.mirror.scope, spec, Kind::Cache, Some(key), |rule| {
            let Some(limit) = rule.cache_limit() else { return };
            if !rule.is_enforced {
                shadows.push((limit, rule.id));
            } else if strictest.is_none_or(|(least, _)| limit < least) {
                strictest = Some((limit, rule.id));
            }
        });
        let Some((limit, rule)) = strictest else {
            if shadows.first().is_some_and(|(limit, _)| cx.shared.cache.is_hot(key, *limit, cx.now))
            {
                shadows.into_iter().for_each(|(_, rule)| self.count_read(rule, None, cx));
            }
            return true;
        };
        let lookup = self.look_up(repeats, limit, gate, cx);
        let ahead = if let Lookup::Pass = lookup { Ahead::Harmless } else { self.ahead(cx.now) };
        match (lookup, ahead) {
            (Lookup::Pass, _) | (_, Ahead::Binding) => {}
            (Lookup::Hit(entry), Ahead::Harmless) => {
                let reply = entry.reply();
                self.count_read(rule, Some(reply), cx);
                self.serve(reply, gate, cx);
                return true;
            }
            (Lookup::Fill(fill), _) => {
                self.count_read(rule, None, cx);
                self.send_fill(fill, repeats, gate, cx);
                return true;
            }
            _ if self.inquest(cx).is_none() => {}
            (Lookup::Wait(claim), _) => {
                self.caching.get_or_insert_default().awaited = Some(claim);
                return false;
            }
            (Lookup::Hit(_), _) => return false,
        }
        self.count_read(rule, None, cx);
        true
    }

    fn look_up(
        &mut self,
        repeats: Repeats,
        limit: Micros,
        gate: &mut Gate,
        cx: &Context,
    ) -> Lookup {
        let name_every = match repeats {
            Repeats::WhileAllFieldsLive { name_every } if self.node.trust.has_field_ttls() => {
                let Some(every) = name_every else { return Lookup::Pass };
                Some(every.into())
            }
            _ => None,
        };
        let has_room = self.fifo.has_room_for_detail() && self.to_client.ready.len() < MAX_BACKLOG;
        if !(has_room && self.may_speak()) || self.guard.is_released || self.call.spilled {
            return Lookup::Pass;
        }
        let request = gate.message(&mut self.to_upstream);
        let is_usual = request.starts_with(b"*") && request.len() <= MAX_REQUEST_BYTES;
        match (self.mirror.identity(self.node.id), self.fifo.open_args().keys().next()) {
            (Some(identity), Some(key)) if is_usual => {
                let read =
                    Read { identity, trust: &self.node.trust, key, request, limit, name_every };
                cx.shared.cache.look_up(&read, cx.policy.generation(), cx.now)
            }
            _ => Lookup::Pass,
        }
    }

    fn ahead(&self, now: Micros) -> Ahead {
        let (key, mut ahead) = (self.fifo.open_args().keys().next(), Ahead::Harmless);
        for (place, (entry, args)) in self.fifo.iter().enumerate() {
            match entry.origin {
                _ if place == MAX_AHEAD => return Ahead::Binding,
                Origin::Local | Origin::StandIn | Origin::Internal(_) => {}
                _ if entry.spec.share != Some(Share::Reads) => return Ahead::Binding,
                _ if !args.keys().any(|other| Some(other) == key) => {}
                // Waiting for these too could cost a pipeline a round trip for each read.
                _ if entry.sent == now && !entry.fills => return Ahead::Binding,
                _ => ahead = Ahead::SameKey,
            }
        }
        ahead
    }

    fn count_read(&self, rule: RuleId, reply: Option<&Stored>, cx: &mut Context) {
        let request = self.call.entry(Origin::Forwarded, cx.now).request(self.fifo.open_args());
        self.mirror.at_request(cx).cacheable_read(
            rule,
            &request,
            reply.map(|reply| &reply.measured),
        );
    }

    fn serve(&mut self, reply: &Stored, gate: &mut Gate, cx: &Context) {
        gate.discard(&mut self.to_upstream);
        if self.fifo.is_empty() && self.replies.is_between_values() {
            self.to_client.ready.extend_from_slice(&reply.bytes);
            self.fifo.drop_open_records();
        } else {
            self.fifo.push_with(Entry::new(Origin::Local, Catalog::other(), cx.now), &reply.bytes);
        }
        self.call.is_dealt_with = true;
    }

    fn send_fill(&mut self, fill: Box<Fill>, repeats: Repeats, gate: &mut Gate, cx: &Context) {
        gate.hold(&mut self.to_upstream);
        let request = std::mem::take(&mut self.to_upstream.held);
        let mut words = Tokens(&request).strings().skip(1);
        let key = words.next().unwrap_or_default();
        self.ask(Question::Ttl, &[b"PTTL", key], None, cx);
        let fields: Vec<_> = match repeats {
            Repeats::WhileNamedFieldsLive if self.node.trust.has_field_ttls() => words.collect(),
            _ => fill.expected_fields().collect(),
        };
        if !fields.is_empty() {
            let count = fields.len().to_string();
            let opening = [b"HPTTL", key, b"FIELDS", count.as_bytes()];
            self.ask(Question::Ttl, &[&opening[..], &fields].concat(), None, cx);
        }
        self.to_upstream.ready.extend_from_slice(&request);
        let mut entry = self.call.entry(Origin::Forwarded, cx.now);
        entry.fills = true;
        self.fifo.push_open(entry);
        self.caching.get_or_insert_default().fills.push_back(fill);
        self.call.is_dealt_with = true;
    }

    /// Keeps the next piece of a value that a fill wants, as far as the cache could hold it.
    pub(super) fn copy_for_fill(&mut self, piece: &[u8], cx: &Context) {
        if let Some(Caching { copy, .. }) = self.caching.as_deref_mut()
            && copy.len() + piece.len() <= cx.shared.cache.max_reply()
        {
            copy.extend_from_slice(piece);
        }
    }

    /// Hands the value that was copied to the oldest fill.
    pub(super) fn end_copy(&mut self, reply: &Reply, cx: &Context) {
        let Some(Caching { copy, fills, .. }) = self.caching.as_deref_mut() else { return };
        let bytes = std::mem::take(copy);
        match self.fifo.front() {
            _ if reply.is_out_of_band() => {}
            Some(entry)
                if entry.fills
                    && let Some(fill) = fills.pop_front() =>
            {
                fill.finish(bytes, reply, cx.now)
            }
            _ => fills.front_mut().into_iter().for_each(|fill| fill.take_ttls(&bytes, reply)),
        }
    }
}
