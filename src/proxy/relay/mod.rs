//! Moves bytes between a client, its session and its upstream connection.
//!
//! The directions are independent, and each stops reading while its output is backed up, so a slow
//! side slows its peer and costs one buffer. A batch takes one read and one write.

mod borrower;
mod ending;
mod habit;
mod presence;
mod readdress;
mod splice;

pub use splice::Conduit;

use super::{
    door::{self, Guest, await_delivery, see_off},
    drain::{Phase, TURNS},
    pool::{Borrowing, Route},
    worker::Worker,
};
use crate::{
    budget::Reservation,
    net::{MORE, NOW, Stream, is_proxy_header},
    session::Session,
    tls::{self, Peer},
    topology::Node,
};
use habit::{Habit, LONG_VALUE};
use presence::Presence;
use std::{
    cell::RefCell,
    future::poll_fn,
    net::SocketAddr,
    pin::Pin,
    rc::{Rc, Weak},
    sync::{Arc, atomic::Ordering::Relaxed},
    task::{Context, Poll, Waker, ready},
};
use tokio::{sync::oneshot, time::Sleep};

/// How much input is dropped for a client whose upstream has gone, before it is cut off.
const MAX_DROPPED: usize = 16 << 20;

/// If a long value is expected, this is all that is read of it at first.
const HEAD: usize = 256;

/// `port` is that of a Cluster's node, if the client came to one.
pub async fn serve(worker: &Rc<Worker>, client: Guest, port: Option<u16>, task: &Waker) {
    // Boxed, like the farewell below, so that an idle client does not carry these futures.
    let (mut client, last_word) = match Box::pin(worker.monitor.upstream.connect_client(port)).await
    {
        Ok((node, upstream)) => {
            node.clients.fetch_add(1, Relaxed);
            let relay = Relay::new(worker, client, upstream, node.clone(), task);
            let ending = loop {
                match poll_fn(|task| relay.borrow_mut().poll(task)).await {
                    // One long transfer must not keep the thread from its other clients.
                    Pause::Turn => tokio::task::yield_now().await,
                    ending => break ending,
                }
            };
            node.clients.fetch_sub(1, Relaxed);
            worker.with_context(|cx| relay.borrow_mut().session.close(cx));
            if ending == Pause::NodeRetired {
                worker.count(|counts| &mut counts.of_retired_nodes);
            }
            match Rc::into_inner(relay).map(RefCell::into_inner) {
                Some(relay) if ending != Pause::ClientGone => (relay.client, relay.last_word),
                _ => return,
            }
        }
        Err((server, cause)) => {
            let error = worker.turn_away(format!("cannot reach upstream {server}: {cause}"));
            worker.tally.borrow_mut().unreached = Some(server);
            // Clients look for another node after a lost connection, but not after an error.
            let must_look = cause.is_outage() && !worker.monitor.upstream.address().is_single();
            (client, if must_look { Vec::new() } else { error })
        }
    };
    // The end of the process is the limit to this.
    if worker.phase.get() != Phase::Serving && last_word.is_empty() {
        Box::pin(await_delivery(&mut client.stream)).await;
    }
    Box::pin(see_off(client.stream, &last_word)).await;
}

/// Why relaying stopped.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Pause {
    /// There is more to read, after the others have had their turn.
    Turn,
    ClientGone,
    /// Nothing more will come from the upstream.
    UpstreamGone,
    /// Nothing more may, since it has been deposed or replaced.
    NodeRetired,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Requests {
    Flowing,
    /// No more will be read, and some still wait in the session.
    Waiting,
    /// No more will be read. The upstream is told so once it has the rest.
    Ending,
    Ended,
    /// The upstream takes no more, and this much of the client's input has been dropped since. It
    /// has to be read, or a client that writes everything first would never get to the last replies.
    Refused(usize),
}

struct Relay {
    worker: Rc<Worker>,
    client: Guest,
    upstream: Stream,
    session: Session,
    requests: Requests,
    /// The client can take no more replies. What it sent before it left must still run.
    is_client_deaf: bool,
    presence: Presence,
    habit: Habit,
    /// Set only while a request waits with a deadline.
    alarm: Option<Pin<Box<Sleep>>>,
    /// Set if connections are pooled.
    borrowing: Option<Box<Borrowing>>,
    /// Set while its replies wait for an unknown node to get a port.
    survey: Option<oneshot::Receiver<bool>>,
    /// Its part of `max_buffered`.
    buffered: Option<Reservation>,
    /// When it is to go in a drain, and its place among those that are kept to the end.
    turn: u8,
    kept: Option<Reservation>,
    /// Its node has said that it is no longer the primary.
    is_to_leave: bool,
    /// An error to send before the close.
    last_word: Vec<u8>,
}

impl Relay {
    fn new(
        worker: &Rc<Worker>,
        client: Guest,
        upstream: Stream,
        node: Arc<Node>,
        task: &Waker,
    ) -> Rc<RefCell<Self>> {
        Rc::new_cyclic(|itself: &Weak<RefCell<Self>>| {
            let is_pooled = worker.monitor.settings().pool;
            RefCell::new(Self {
                worker: worker.clone(),
                session: Session::new(client.address, node),
                client,
                upstream,
                survey: None,
                buffered: None,
                turn: fastrand::u8(..TURNS),
                kept: None,
                is_to_leave: false,
                last_word: Vec::new(),
                requests: Requests::Flowing,
                is_client_deaf: false,
                presence: Presence::default(),
                habit: Habit::default(),
                alarm: None,
                borrowing: is_pooled
                    .then(|| Box::new(Borrowing::new(itself.clone(), task.clone()))),
            })
        })
    }

    fn poll(&mut self, task: &mut Context) -> Poll<Pause> {
        if self.session.node().is_retired() {
            return Poll::Ready(Pause::NodeRetired);
        }
        match self.pump(task) {
            pause @ (Poll::Pending | Poll::Ready(Pause::Turn)) => {
                self.take_stock().map_or(pause, Poll::Ready)
            }
            ending => ending,
        }
    }

    #[inline(always)]
    fn pump(&mut self, task: &mut Context) -> Poll<Pause> {
        let worker = self.worker.clone();
        let buffer = &mut **worker.buffer.borrow_mut();
        // A client that the server has just closed must not be answered from the cache.
        if self.session.owes_nothing()
            && self.upstream.has_news()
            && let ending @ Poll::Ready(Pause::UpstreamGone) = self.pump_replies(task, buffer)
        {
            return ending;
        }
        loop {
            let requests = self.pump_requests(task, buffer);
            if requests == Poll::Ready(Pause::ClientGone) {
                return requests;
            }
            let unsent = self.session.upstream_outbox().len();
            let replies = self.pump_replies(task, buffer);
            if replies.is_ready() {
                return replies;
            }
            if requests.is_ready() {
                return requests;
            }
            if self.requests == Requests::Flowing && self.should_end_requests() {
                // The sooner the close follows the last reply, the less likely a request is to cross it.
                let is_done = self.worker.phase.get() != Phase::Serving
                    && self.session.owes_nothing()
                    && self.session.client_outbox().is_empty();
                if is_done && !self.session.is_listening() {
                    return Poll::Ready(Pause::UpstreamGone);
                }
                self.end_requests();
            } else if self.requests == Requests::Waiting && !self.session.is_waiting() {
                self.requests = Requests::Ending;
            } else if self.session.upstream_outbox().len() == unsent {
                // Otherwise a reply has released requests that were waiting for it.
                ready!(self.poll_barrier(task));
            }
        }
    }

    /// Tells the session when something other than a reply lets its waiting request go on.
    #[inline]
    fn poll_barrier(&mut self, task: &mut Context) -> Poll<()> {
        if let Some(borrowing) = &mut self.borrowing
            && let Poll::Ready(counts) =
                borrowing.poll_durability(&self.session, &self.worker, task)
        {
            self.worker.with_context(|cx| self.session.take_durability(counts, cx));
            return Poll::Ready(());
        }
        if self.session.awaited_fill().is_none_or(|fill| fill.poll_end(task.waker()).is_pending()) {
            ready!(self.poll_alarm(task));
        }
        self.worker.with_context(|cx| {
            if self.session.is_in_unsent_wait() {
                self.presence.show(&mut self.upstream, cx.now);
            }
            self.session.time_passed(cx);
        });
        Poll::Ready(())
    }

    #[inline]
    fn poll_alarm(&mut self, task: &mut Context) -> Poll<()> {
        let presence = self.session.is_in_unsent_wait().then_some(self.presence.due);
        let Some(moment) = self.session.wake_at().into_iter().chain(presence).min() else {
            self.alarm = None;
            return Poll::Pending;
        };
        let instant = self.worker.monitor.clock.instant(moment).into();
        let alarm = self.alarm.get_or_insert_with(|| Box::pin(tokio::time::sleep_until(instant)));
        if alarm.deadline() != instant {
            alarm.as_mut().reset(instant);
        }
        alarm.as_mut().poll(task)
    }

    fn pump_requests(&mut self, task: &mut Context, buffer: &mut [u8]) -> Poll<Pause> {
        loop {
            if !self.session.upstream_outbox().is_empty() {
                ready!(self.flush_requests(task));
            }
            if self.requests == Requests::Ending {
                self.upstream.half_close();
                self.requests = Requests::Ended;
            }
            if matches!(self.requests, Requests::Waiting | Requests::Ended) {
                return Poll::Pending;
            }
            // A reset is a close like any other.
            let len = ready!(self.client.stream.poll_read(buffer, task)).unwrap_or(0);
            match (self.requests, len) {
                (Requests::Refused(dropped), _) if dropped > MAX_DROPPED => {
                    return Poll::Ready(Pause::ClientGone);
                }
                (Requests::Refused(dropped), 1..) => {
                    self.requests = Requests::Refused(dropped + len)
                }
                (_, 0)
                    if self.session.owes_nothing() && self.session.client_outbox().is_empty() =>
                {
                    // It loses nothing here.
                    self.upstream.reset_on_close();
                    return Poll::Ready(Pause::ClientGone);
                }
                (Requests::Refused(_), 0) => self.requests = Requests::Ended,
                (_, 0) => self.end_requests(),
                _ => self.take_requests(&buffer[..len]),
            }
            if len == buffer.len() {
                return Poll::Ready(Pause::Turn);
            }
        }
    }

    #[inline(always)]
    fn take_requests(&mut self, input: &[u8]) {
        if !self.session.was_answered() && is_proxy_header(input) {
            // The server will make no sense of it, and nothing else would say why.
            door::note_bad_handshake(&self.worker, self.client.address, door::UNLISTED_BALANCER);
        }
        let Self { worker, session, upstream, borrowing, presence, habit, .. } = self;
        let output = worker.with_context(|cx| {
            if let Some(borrowing) = borrowing {
                borrowing.resume(session, worker);
            }
            let output = session.client_sent(input, cx);
            habit.note_requests(session.requests_in_flight());
            let route = match borrowing {
                _ if output.is_empty() => Route::Shared,
                Some(borrowing) => {
                    borrowing.route(output, needs_own(habit, upstream), session, worker, cx)
                }
                None => Route::Own,
            };
            match route {
                Route::Own => {
                    presence.note_sent(cx.now);
                    return output;
                }
                Route::Later => session.upstream_outbox().extend_from_slice(output),
                Route::Shared if session.may_send_blank() => presence.show(upstream, cx.now),
                Route::Shared => {}
            }
            &[]
        });
        upstream.send(output, NOW, session.upstream_outbox());
    }

    /// Sends on the requests that were edited, held or not taken at once.
    fn flush_requests(&mut self, task: &mut Context) -> Poll<()> {
        if let Some(borrowing) = &mut self.borrowing {
            let (session, worker) = (&mut self.session, &self.worker);
            let requests = std::mem::take(session.upstream_outbox());
            let route = worker.with_context(|cx| {
                borrowing.route(
                    &requests,
                    needs_own(&self.habit, &self.upstream),
                    session,
                    worker,
                    cx,
                )
            });
            if route == Route::Shared || borrowing.is_cut_off() {
                return Poll::Ready(());
            }
            *session.upstream_outbox() = requests;
            if route == Route::Later {
                return Poll::Pending;
            }
        }
        if ready!(self.upstream.poll_flush(self.session.upstream_outbox(), task)).is_err() {
            self.requests = Requests::Refused(0);
        }
        Poll::Ready(())
    }

    fn pump_replies(&mut self, task: &mut Context, buffer: &mut [u8]) -> Poll<Pause> {
        loop {
            if self.session.has_addresses() {
                ready!(self.poll_addresses(task));
            }
            if self.is_client_deaf {
                self.session.client_outbox().clear();
            }
            if !self.session.client_outbox().is_empty() {
                self.is_client_deaf |=
                    ready!(self.client.stream.poll_flush(self.session.client_outbox(), task))
                        .is_err();
                self.worker.with_context(|cx| self.session.client_caught_up(cx));
            }
            if let Some(borrowing) = &mut self.borrowing {
                if borrowing.is_cut_off() {
                    return Poll::Ready(Pause::UpstreamGone);
                }
                // Nothing on its own connection may come between those replies, not even the close.
                if borrowing.awaits_replies() {
                    return Poll::Pending;
                }
            }
            let mut len = self.splice(buffer.len());
            if len == 0 {
                let room = if self.habit.expects_long_value()
                    && self.upstream.plain().and(self.client.stream.plain()).is_some()
                {
                    &mut buffer[..HEAD]
                } else {
                    &mut *buffer
                };
                len = match ready!(self.upstream.poll_read(room, task)) {
                    Ok(len @ 1..) => len,
                    end => return Poll::Ready(self.lose_upstream(end.err())),
                };
                self.take_replies(&room[..len], None);
            }
            if len == buffer.len() {
                return Poll::Ready(Pause::Turn);
            }
        }
    }

    /// Under TLS 1.3 a server rejects our certificate only after the handshake has seemed to work.
    #[cold]
    fn lose_upstream(&mut self, error: Option<std::io::Error>) -> Pause {
        let cause = error.and_then(|error| tls::explain(&error, Peer::Upstream));
        if let Some(cause) = cause.filter(|_| !self.session.was_answered()) {
            let server = &self.session.node().place;
            self.last_word =
                self.worker.turn_away(format!("cannot reach upstream {server}: {cause}"));
        }
        Pause::UpstreamGone
    }

    /// Passes on more of a long value without reading it, if some is there. Returns how much.
    #[inline]
    fn splice(&mut self, most: usize) -> usize {
        let wanted = self.session.skippable().min(most as u64) as usize;
        let is_worth_it = wanted >= LONG_VALUE / 2 && !self.is_client_deaf;
        let Some(conduit) = self.worker.conduit.as_ref().filter(|_| is_worth_it) else { return 0 };
        let Some((from, to)) = self.upstream.plain().zip(self.client.stream.plain()) else {
            return 0;
        };
        let len = conduit.pass(from, to, wanted, self.session.client_outbox());
        self.habit.note_replies(len);
        if len > 0 {
            self.worker.with_context(|cx| {
                self.session.upstream_spoke(cx, || self.upstream.local_address());
                self.session.upstream_passed(len, cx);
            });
        }
        len
    }

    /// `shared` is our end of the shared connection that they came over, if they did.
    #[inline(always)]
    fn take_replies(&mut self, input: &[u8], shared: Option<SocketAddr>) {
        let output = self.worker.with_context(|cx| {
            self.session.upstream_spoke(cx, || shared.or_else(|| self.upstream.local_address()));
            self.session.upstream_sent(input, cx)
        });
        self.habit.note_replies(input.len());
        // It may have been retired since this was sent, or even read.
        self.is_client_deaf |= self.session.node().is_retired();
        if !self.is_client_deaf {
            let flags =
                if input.len() == HEAD && self.session.skippable() > 0 { MORE } else { NOW };
            self.client.stream.send(output, flags, self.session.client_outbox());
        }
    }

    /// Starts a half-close: the server runs what is complete, cancels what blocks, and closes.
    fn end_requests(&mut self) {
        self.worker.with_context(|cx| self.session.client_closed(cx));
        self.requests =
            if self.session.is_waiting() { Requests::Waiting } else { Requests::Ending };
    }
}

/// News on its own connection may be a close, as by CLIENT KILL, after which nothing more may run.
#[inline(always)]
fn needs_own(habit: &Habit, upstream: &Stream) -> bool {
    !habit.suits_pool() || upstream.has_news()
}
