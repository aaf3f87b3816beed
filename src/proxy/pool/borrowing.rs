//! One client's use of the pool.
//!
//! All of a client's unanswered requests are on one connection, so they run and come back in order.
//! It leaves its own connection only when that is idle, and a shared one only when that has answered.

use super::{
    Borrower, Pool,
    durability::{self, Counts},
    link::Link,
};
use crate::{
    budget::Reservation,
    command::Share,
    detect::{Micros, SECOND},
    proxy::worker::Worker,
    session::{Batch, Context, Session},
};
use std::{
    pin::Pin,
    rc::{Rc, Weak},
    task::{self, Poll, Waker},
};

/// A deeper pipeline gains nothing from company, and would hold the others up.
const MAX_OWED: u32 = 256;

/// A client that had to wait to change connections keeps to its own for this long.
const KEEPS_AWAY_FOR: Micros = SECOND;

/// Each is kept open for its WAITs, so with this many its writes take its own connection.
const MAX_CARRIERS: usize = 8;

/// A link cannot wait for a client while others' replies are behind. Once all such clients together
/// are this far back, any that is swamped is closed.
const MAX_BACKLOG: usize = 256 << 20;
pub const SWAMPED_AT: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Route {
    /// The requests are on their way.
    Shared,
    Own,
    /// Ask again when the borrowed replies have come.
    Later,
}

struct Loan {
    link: Rc<Link>,
    share: Share,
    replies: u32,
}

pub struct Borrowing {
    client: Weak<dyn Borrower>,
    task: Waker,
    pool: Option<Rc<Pool>>,
    /// Its own connection is idle, and `pool` is of its present identity.
    is_sharing: bool,
    loan: Option<Loan>,
    is_cut_off: bool,
    away_until: Micros,
    backlog: Option<Reservation>,
    /// It has used WAIT, and so is likely to again.
    has_waited: bool,
    /// The links that have carried its writes. Of those that are closed, one is enough.
    carriers: Vec<Rc<Link>>,
    inquiry: Option<Pin<Box<dyn Future<Output = Counts>>>>,
}

impl Borrowing {
    pub fn new(client: Weak<dyn Borrower>, task: Waker) -> Self {
        Self {
            client,
            task,
            pool: None,
            is_sharing: false,
            loan: None,
            is_cut_off: false,
            away_until: 0,
            backlog: None,
            has_waited: false,
            carriers: Vec::new(),
            inquiry: None,
        }
    }

    /// To be called before the session reads more requests.
    #[inline]
    pub fn resume(&mut self, session: &Session, worker: &Worker) {
        if !self.is_sharing
            && let Some(identity) = session.shareable_identity()
        {
            if self.pool.as_ref().is_none_or(|pool| pool.identity != identity) {
                self.pool = Some(worker.pools.get(identity, session));
            }
            self.is_sharing = true;
        }
    }

    /// Sends `requests` over a shared connection if that is right, and it does not need its own.
    #[inline]
    pub fn route(
        &mut self,
        requests: &[u8],
        needs_own: bool,
        session: &mut Session,
        worker: &Rc<Worker>,
        cx: &mut Context,
    ) -> Route {
        let Some(pool) = self.pool.as_ref().filter(|_| self.is_sharing) else { return Route::Own };
        let owed = self.loan.as_ref().map_or(0, |loan| loan.replies);
        let is_fit = !needs_own
            && !self.is_cut_off
            && cx.now >= self.away_until
            && !cx.shared.is_server_paused(cx.now)
            && session.client_outbox().is_empty()
            && (owed > 0 || !session.is_amid_value());
        let batch =
            is_fit.then(|| Batch::of(requests, &cx.shared.catalog)).flatten().filter(|batch| {
                owed + batch.requests <= MAX_OWED
                    && (batch.share == Share::Reads
                        || (!self.has_waited && self.carriers.len() < MAX_CARRIERS))
                    && !session.expects_large_replies(batch.requests, cx)
            });
        let link = batch.and_then(|batch| match &self.loan {
            Some(loan) => (batch.share <= loan.share).then(|| (loan.link.clone(), loan.share)),
            None => pool.link(batch.share, worker).zip(Some(batch.share)),
        });
        let link = link.filter(|(link, _)| link.takes_requests(cx.now));
        let Some(((link, share), batch)) = link.zip(batch) else {
            let Some(loan) = &self.loan else {
                self.is_sharing = false;
                return Route::Own;
            };
            self.away_until = cx.now + KEEPS_AWAY_FOR;
            loan.link.resume();
            return Route::Later;
        };
        link.lend(requests, batch.requests, self.client.clone(), cx.now);
        cx.tally.traffic.savings.pooled += u64::from(batch.requests);
        if batch.share > Share::Reads && !self.carriers.iter().any(|known| Rc::ptr_eq(known, &link))
        {
            self.carriers.sort_by_key(|known| known.is_closed());
            self.carriers.dedup_by(|a, b| a.is_closed() && b.is_closed());
            self.carriers.push(link.clone());
            session.note_shared_write();
        }
        self.loan = Some(Loan { link, share, replies: owed + batch.requests });
        Route::Shared
    }

    /// Whether any are due. To be asked once the client has taken those so far, so that more come.
    #[inline]
    pub fn awaits_replies(&mut self) -> bool {
        self.backlog = None;
        self.loan.as_ref().inspect(|loan| loan.link.resume()).is_some()
    }

    #[inline]
    pub fn repay(&mut self, replies: u32) {
        self.loan.take_if(|loan| {
            loan.replies -= replies;
            loan.replies == 0
        });
    }

    /// Whether the client may be this many bytes behind.
    pub fn may_lag(&mut self, bytes: usize, worker: &Worker) -> bool {
        let backlog = self.backlog.get_or_insert_with(|| worker.monitor.pool_backlog.reserve());
        backlog.grow_to(bytes) <= MAX_BACKLOG || bytes <= SWAMPED_AT
    }

    pub fn wake(&self) {
        self.task.wake_by_ref();
    }

    /// The rest of what it is owed will not come, so it has to be closed.
    pub fn cut_off(&mut self) {
        self.is_cut_off = true;
        self.wake();
    }

    #[inline]
    pub fn is_cut_off(&self) -> bool {
        self.is_cut_off
    }

    /// Finds out how durable its shared writes are, while the session wants to know.
    #[inline]
    pub fn poll_durability(
        &mut self,
        session: &Session,
        worker: &Worker,
        task: &mut task::Context,
    ) -> Poll<Counts> {
        let Some(demand) = session.durability_demand() else {
            self.inquiry = None;
            return Poll::Pending;
        };
        self.has_waited = true;
        let inquiry = self.inquiry.get_or_insert_with(|| {
            Box::pin(durability::inquire(
                self.carriers.clone(),
                demand.clone(),
                worker.monitor.clock,
            ))
        });
        let counts = task::ready!(inquiry.as_mut().poll(task));
        self.inquiry = None;
        Poll::Ready(counts)
    }
}
