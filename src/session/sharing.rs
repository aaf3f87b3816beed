//! Says when a client's requests may go over a connection that others use too.
//!
//! What the session sends is checked again here, and strictly, since one byte that the server does
//! not like would close that connection for everyone.

use super::{Context, Pairing, Session, Shared};
use crate::{
    command::{Args, Catalog, Credentials, Identity, Returns, Share},
    config::Bound,
    detect::Micros,
    key,
    resp::{is_option, short_header},
};
use std::sync::{Arc, atomic::Ordering::Relaxed};

/// A longer batch gains nothing from company, and would hold the others up.
const MAX_BATCH_BYTES: usize = 32 << 10;

/// Keys past this are read over the client's own connection.
const VERY_LARGE: Bound = Bound { bytes: 256 << 10, elements: 10_000 };

/// Whole, ordinary requests.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Batch {
    pub requests: u32,
    pub share: Share,
}

impl Batch {
    /// `None` unless all of `bytes` is such requests.
    pub fn of(mut bytes: &[u8], catalog: &Catalog) -> Option<Self> {
        let mut batch = Self { requests: 0, share: Share::Reads };
        (bytes.len() <= MAX_BATCH_BYTES).then_some(())?;
        while !bytes.is_empty() {
            let (count @ 1.., rest) = short_header(bytes, b'*')? else { return None };
            let name;
            (name, bytes) = strict_string(rest)?;
            batch.share = batch.share.max(catalog.find(name).share?);
            for _ in 1..count {
                (_, bytes) = strict_string(bytes)?;
            }
            batch.requests += 1;
        }
        Some(batch)
    }
}

#[inline(always)]
fn strict_string(input: &[u8]) -> Option<(&[u8], &[u8])> {
    let (len, body) = short_header(input, b'$')?;
    let (string, rest) = body.split_at_checked(len)?;
    Some((string, rest.strip_prefix(b"\r\n")?))
}

impl Shared {
    /// While the server holds clients, each should wait on its own connection, where leaving cancels.
    #[inline]
    pub fn is_server_paused(&self, now: Micros) -> bool {
        now < self.paused_until.load(Relaxed)
    }

    /// Follows a CLIENT command that succeeded.
    pub(super) fn note_pause(&self, args: Args, now: Micros) {
        if is_option(args.word(0), "UNPAUSE") {
            self.paused_until.store(0, Relaxed);
        } else if is_option(args.word(0), "PAUSE") {
            let time = args.integer(1).unwrap_or(0).unsigned_abs().saturating_mul(1000);
            self.paused_until.fetch_max(now.saturating_add(time), Relaxed);
        }
    }
}

impl Session {
    /// Who the client is, if it has no requests in flight and another connection could serve it.
    #[inline]
    pub fn shareable_identity(&self) -> Option<Identity> {
        self.mirror
            .identity(self.node.id)
            .filter(|_| self.owes_nothing() && !self.barrier.follows_prefix)
    }

    pub fn credentials(&self) -> Option<Arc<Credentials>> {
        self.mirror.standing.credentials()
    }

    /// Whether the client is half-way through a reply or a push.
    #[inline]
    pub fn is_amid_value(&self) -> bool {
        !self.replies.is_between_values()
    }

    /// Whether the last `requests` may read much of keys that are known to be very large together.
    #[inline]
    pub fn expects_large_replies(&self, requests: u32, cx: &Context) -> bool {
        let (table, mut sum) = (&cx.shared.keys, (0_u64, 0_u64));
        let mut is_too_much = |hash| {
            table.read(hash, |entry| entry.size.extent()).is_some_and(|(bytes, elements)| {
                sum = (sum.0.saturating_add(bytes), sum.1.saturating_add(elements));
                VERY_LARGE.is_passed(sum.0, sum.1)
            })
        };
        let hash_of = |name| table.hasher().key(self.mirror.db, &key::bounded(name)).hash;
        !table.is_empty()
            && self.fifo.newest_sent(requests).any(|(entry, args)| match entry.hash {
                _ if entry.spec.returns == Returns::Little => false,
                0 => args.keys().map(hash_of).any(&mut is_too_much),
                hash => is_too_much(hash),
            })
    }

    /// Whether a blank line, which keeps the server from timing a client out, would change nothing.
    pub fn may_send_blank(&self) -> bool {
        self.pairing == Pairing::Paired
            && self.to_upstream.ready.is_empty()
            && self.framer.is_between_requests()
            && !self.guard.is_released
            && !self.barrier.follows_prefix
    }
}
