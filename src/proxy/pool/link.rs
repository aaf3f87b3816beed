//! One shared connection. It sends its clients' requests together, and deals the replies back out.
//!
//! It counts replies by itself, so that no client's session can take another's, and it keeps reading
//! whatever a client does, as long as someone else is waiting. Nothing is ever sent twice.

use super::{Pool, durability::Findings};
use crate::{
    detect::Micros,
    net::Stream,
    proxy::worker::Worker,
    resp::{Kind, Look, ReplyFramer, ReplyStep},
    stall::POOL_NAME,
};
use bytes::{Buf, BytesMut};
use std::{
    cell::{Cell, RefCell},
    collections::VecDeque,
    future::poll_fn,
    io,
    net::SocketAddr,
    rc::{Rc, Weak},
    task::{Context, Poll, Waker, ready},
    time::Duration,
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    time::{MissedTickBehavior, interval, sleep, timeout},
};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);
const RETRY_AFTER_FAILURE: Duration = Duration::from_secs(1);
/// A rejected login goes to the server's ACL log.
const RETRY_AFTER_REJECTION: Duration = Duration::from_secs(60);

/// An idle link gets a blank line this often, so that the server's `timeout` never races a request.
const TICK: Duration = Duration::from_millis(400);
const IDLE_FOR: Micros = 30_000_000;

/// While a reply has been due for this long, new requests go their own ways.
const STUCK_AFTER: Micros = 20_000;
/// Keeps all that is in flight well under the server's limit on a query buffer.
const MAX_TURNS: usize = 8192;
const MAX_UNSENT: usize = 1 << 20;

/// The server reads one TLS record at a time, so small batches do not merge in its socket as plain
/// ones do, and would stay small. With this many unanswered, the next waits until it fills a record.
const TLS_BATCHES_IN_FLIGHT: usize = 3;
const TLS_RECORD: usize = 16 << 10;

/// How long after the last WAIT a new link may take a frozen one's place.
const FROZEN_FOR: Micros = 10_000_000;

/// Someone who is owed replies.
pub trait Borrower {
    /// Takes bytes that complete `answered` replies.
    fn take_replies(&self, input: &[u8], answered: u32, address: Option<SocketAddr>);
    /// No more replies will come.
    fn cut_off(&self);
    /// Whether it is far behind with its replies, and can do without more for now.
    fn is_swamped(&self) -> bool {
        false
    }
    /// It is still owed replies.
    fn keep_alive(&self) {}
}

struct Turn {
    borrower: Weak<dyn Borrower>,
    replies: u32,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum State {
    /// Or waiting until it may be tried again.
    #[default]
    Opening,
    Open,
    /// A WAIT has asked about its writes, so it takes no more, and for a while none takes its place.
    Frozen {
        until: Micros,
    },
    /// It is kept for those WAITs, or has been left to a slow client.
    Retired,
    Closed,
}

#[derive(Default)]
pub struct Link {
    state: Cell<State>,
    outbox: RefCell<BytesMut>,
    turns: RefCell<VecDeque<Turn>>,
    /// When it last heard the server, or began to wait for it.
    progressed: Cell<Micros>,
    task: RefCell<Option<Waker>>,
    pub findings: Findings,
}

impl Link {
    pub fn is_to_be_replaced(&self) -> bool {
        matches!(self.state.get(), State::Retired | State::Closed)
    }

    pub fn is_closed(&self) -> bool {
        self.state.get() == State::Closed
    }

    pub fn freeze(&self, now: Micros) {
        if let State::Open | State::Frozen { .. } = self.state.get() {
            self.state.set(State::Frozen { until: now + FROZEN_FOR });
        }
    }

    #[inline]
    pub fn takes_requests(&self, now: Micros) -> bool {
        let turns = self.turns.borrow().len();
        self.state.get() == State::Open
            && (turns == 0 || now < self.progressed.get() + STUCK_AFTER)
            && turns < MAX_TURNS
            && self.outbox.borrow().len() < MAX_UNSENT
    }

    /// They are sent once the worker has read from every client that is ready.
    #[inline]
    pub fn lend(&self, requests: &[u8], replies: u32, borrower: Weak<dyn Borrower>, now: Micros) {
        let (mut turns, mut outbox) = (self.turns.borrow_mut(), self.outbox.borrow_mut());
        if turns.is_empty() {
            self.progressed.set(now);
        }
        turns.push_back(Turn { borrower, replies });
        if outbox.is_empty() {
            self.wake();
        }
        outbox.extend_from_slice(requests);
    }

    /// The slow client that it was left to can take more.
    #[inline]
    pub fn resume(&self) {
        if self.state.get() != State::Open {
            self.wake();
        }
    }

    fn wake(&self) {
        self.task.borrow().iter().for_each(Waker::wake_by_ref);
    }

    pub(super) async fn run(self: Rc<Self>, pool: &Pool, worker: &Worker) {
        let stream = match timeout(HANDSHAKE_TIMEOUT, open(pool, worker)).await {
            Ok(Ok(stream)) => stream,
            Ok(Err(error)) if error.kind() == io::ErrorKind::PermissionDenied => {
                return sleep(RETRY_AFTER_REJECTION).await;
            }
            _ => return sleep(RETRY_AFTER_FAILURE).await,
        };
        self.task.replace(Some(poll_fn(|task| Poll::Ready(task.waker().clone())).await));
        self.progressed.set(worker.monitor.clock.now());
        self.state.set(State::Open);
        let (address, framer) = (stream.local_address(), ReplyFramer::default());
        let mut pump = Pump {
            link: &self,
            worker,
            stream,
            address,
            framer,
            is_gathering: false,
            batches: VecDeque::new(),
        };
        let mut ticks = interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let step = poll_fn(|task| match pump.poll(task) {
                Poll::Pending => {
                    ticks.poll_tick(task).map(|_| pump.tick().filter(|()| !pool.node.is_retired()))
                }
                ready => ready,
            });
            match step.await {
                Some(()) => tokio::task::yield_now().await,
                None => break,
            }
        }
    }
}

/// Logs in as the clients did. The server checks the login again, and may no longer like it.
async fn open(pool: &Pool, worker: &Worker) -> io::Result<Stream> {
    let mut stream =
        worker.monitor.upstream.connect_anonymously(&pool.node).await.map_err(io::Error::other)?;
    let (mut framer, mut input) = (ReplyFramer::default(), vec![0; 1024]);
    // One at a time, since Redis 8 drops the reply to a failed login while others are pending.
    for command in pool.identity.handshake(pool.credentials.as_deref(), POOL_NAME) {
        stream.write_all(&command).await?;
        let reply = loop {
            let len = stream.read(&mut input).await?;
            match framer.next(&input[..len], &mut 0, Look::default()) {
                ReplyStep::Value(reply) => break reply,
                ReplyStep::More if len > 0 => {}
                _ => return Err(io::ErrorKind::UnexpectedEof.into()),
            }
        };
        if reply.kind == Kind::Error {
            let is_passing = [&b"BUSY"[..], b"LOADING", b"ERR max"]
                .iter()
                .any(|code| framer.text().starts_with(code));
            return Err(if is_passing {
                io::ErrorKind::Other
            } else {
                io::ErrorKind::PermissionDenied
            }
            .into());
        }
    }
    Ok(stream)
}

/// An open link's socket. Its steps give `Some` to let other tasks run, and `None` at its end.
struct Pump<'a> {
    link: &'a Rc<Link>,
    worker: &'a Worker,
    stream: Stream,
    address: Option<SocketAddr>,
    framer: ReplyFramer,
    is_gathering: bool,
    /// Under TLS, how many turns of each batch that was sent are unanswered.
    batches: VecDeque<usize>,
}

impl Drop for Pump<'_> {
    fn drop(&mut self) {
        self.link.state.set(State::Closed);
        let owed = self.link.turns.take().into_iter();
        owed.filter_map(|turn| turn.borrower.upgrade()).for_each(|borrower| borrower.cut_off());
    }
}

impl Pump<'_> {
    fn poll(&mut self, task: &mut Context) -> Poll<Option<()>> {
        // One more look at the clients makes a busy worker's batches three times as long, and
        // costs an idle one a microsecond.
        let is_holding = self.is_holding();
        self.is_gathering =
            !self.is_gathering && !is_holding && !self.link.outbox.borrow().is_empty();
        if self.is_gathering {
            return Poll::Ready(Some(()));
        }
        if !is_holding {
            self.send_requests(task);
        }
        let buffer = &mut **self.worker.buffer.borrow_mut();
        while !self.is_paused() {
            let Ok(len @ 1..) = ready!(self.stream.poll_read(buffer, task)) else {
                return Poll::Ready(None);
            };
            let outcome = self.deal_out(&buffer[..len]);
            if outcome.is_none() || len == buffer.len() || (is_holding && !self.is_holding()) {
                return Poll::Ready(outcome);
            }
        }
        Poll::Pending
    }

    #[inline]
    fn is_holding(&self) -> bool {
        self.batches.len() >= TLS_BATCHES_IN_FLIGHT && self.link.outbox.borrow().len() < TLS_RECORD
    }

    /// An error is left for the next read to find, after the replies that came before it.
    fn send_requests(&mut self, task: &mut Context) {
        let mut outbox = self.link.outbox.borrow_mut();
        while !outbox.is_empty()
            && let Poll::Ready(Ok(sent)) = self.stream.poll_write(&outbox, task)
        {
            outbox.advance(sent);
            self.worker.tally.borrow_mut().traffic.savings.pooled_batches += 1;
        }
        // Only a batch that has wholly left can be waited for.
        if self.stream.plain().is_none() && outbox.is_empty() {
            let turns = self.link.turns.borrow().len() - self.batches.iter().sum::<usize>();
            self.batches.extend((turns > 0).then_some(turns));
        }
    }

    fn deal_out(&mut self, input: &[u8]) -> Option<()> {
        self.link.progressed.set(self.worker.monitor.clock.now());
        let (mut turns, mut at) = (self.link.turns.borrow_mut(), 0);
        while at < input.len() {
            let (turn, start, mut answered) = (turns.front_mut()?, at, 0);
            while answered < turn.replies && at < input.len() {
                if self.framer.is_between_values()
                    && let Some((_, rest)) = ReplyFramer::scalar(&input[at..])
                {
                    (at, answered) = (input.len() - rest.len(), answered + 1);
                    continue;
                }
                match self.framer.next(input, &mut at, Look::default()) {
                    ReplyStep::Value(reply) => answered += u32::from(!reply.is_out_of_band()),
                    ReplyStep::More => {}
                    ReplyStep::Opened(_) | ReplyStep::Malformed => return None,
                }
            }
            turn.replies -= answered;
            if let Some(borrower) = turn.borrower.upgrade() {
                borrower.take_replies(&input[start..at], answered, self.address);
            }
            if turns.pop_front_if(|turn| turn.replies == 0).is_some()
                && let Some(left) = self.batches.front_mut()
            {
                *left -= 1;
                self.batches.pop_front_if(|left| *left == 0);
            }
        }
        Some(())
    }

    /// Whether all that is due is for one client that is far behind.
    #[inline]
    fn is_paused(&self) -> bool {
        let turns = self.link.turns.borrow();
        let Some(first) = turns.front().map(|turn| &turn.borrower) else { return false };
        let is_paused = first.upgrade().is_some_and(|borrower| borrower.is_swamped())
            && turns.iter().all(|turn| turn.borrower.ptr_eq(first));
        if is_paused && self.link.state.get() == State::Open {
            self.link.state.set(State::Retired);
        }
        is_paused
    }

    fn tick(&mut self) -> Option<()> {
        let (link, now) = (self.link, self.worker.monitor.clock.now());
        if matches!(link.state.get(), State::Frozen { until } if until <= now) {
            link.state.set(State::Retired);
        }
        let turns = link.turns.borrow();
        turns
            .iter()
            .filter_map(|turn| turn.borrower.upgrade())
            .for_each(|borrower| borrower.keep_alive());
        if turns.is_empty() {
            let is_wanted =
                link.state.get() == State::Open && now < link.progressed.get() + IDLE_FOR;
            // A client whose writes it carried may yet want to WAIT for them.
            (is_wanted || Rc::strong_count(link) > 1).then_some(())?;
            self.stream.nudge(b'\n');
            link.outbox.take();
        }
        Some(())
    }
}
