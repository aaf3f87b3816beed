//! Worker threads. Each has its own event loop, read buffer and tally, and keeps a client and its
//! upstream connection together, so that relaying a command involves no other thread.

use super::{
    Monitor, accept,
    door::{self, Arrival},
    drain::Phase,
    pool::Pools,
    ports::Ports,
    relay::Conduit,
    tracking,
};
use crate::{
    detect::{Connections, Tally},
    net::{Parcel, Socket},
    policy::Policy,
    session::Context,
};
use slab::Slab;
use std::{
    cell::{Cell, RefCell},
    io,
    rc::Rc,
    sync::{Arc, atomic::Ordering::Relaxed},
    task::{Poll, Waker},
};
use tokio::{
    runtime::{Builder, LocalOptions},
    sync::{mpsc, oneshot, watch},
    task::spawn_local,
};

/// The most that is read at a time, and so the most that waits for a peer that has stalled.
const READ_BYTES: usize = 128 << 10;

/// One thread passes on different clients' requests in the order that they came, as Redis would
/// take them, and two threads do not. Scripts and tests with a few connections lean on that order,
/// and few clients gain little from a second thread.
const CLIENTS_KEPT_TOGETHER: usize = 16;

enum Order {
    Serve(Parcel, Arrival),
    Swap(Box<Tally>, oneshot::Sender<Tally>),
    Adopt(Arc<Policy>, oneshot::Sender<()>),
    Enter(Phase),
    Leave,
}

/// The way to reach the workers from other threads.
pub struct Crew {
    workers: Vec<mpsc::UnboundedSender<Order>>,
    /// The last policy that every worker has adopted.
    adopted: watch::Sender<Arc<Policy>>,
}

impl Crew {
    /// Starts the threads. The first also accepts clients, and hears of changes to cached keys.
    pub fn start(monitor: &Arc<Monitor>, ports: &Arc<Ports>) -> io::Result<Arc<Self>> {
        let (senders, receivers): (_, Vec<_>) =
            monitor.loads.iter().map(|_| mpsc::unbounded_channel()).unzip();
        let crew = Arc::new(Self {
            workers: senders,
            adopted: watch::Sender::new(monitor.regime().policy.clone()),
        });
        let mut ports = Some(ports.clone());
        for (index, orders) in receivers.into_iter().enumerate() {
            let (monitor, own_crew, ports) = (monitor.clone(), crew.clone(), ports.take());
            let (report, started) = std::sync::mpsc::channel();
            let thread =
                std::thread::Builder::new().name(format!("worker-{index}")).spawn(move || {
                    match Builder::new_current_thread()
                        .enable_all()
                        .build_local(LocalOptions::default())
                    {
                        Ok(runtime) => {
                            let _ = report.send(Ok(()));
                            runtime
                                .block_on(Worker::new(index, monitor, own_crew).run(ports, orders))
                        }
                        Err(error) => drop(report.send(Err(error))),
                    }
                });
            thread
                .and_then(|_| started.recv().map_err(io::Error::other)?)
                .inspect_err(|_| crew.dismiss())?;
        }
        Ok(crew)
    }

    pub async fn swap_tallies(&self, clean: Vec<Tally>) -> Vec<Tally> {
        let swaps = self.workers.iter().zip(clean).map(|(worker, tally)| {
            let (reply, full) = oneshot::channel();
            let _ = worker.send(Order::Swap(Box::new(tally), reply));
            full
        });
        let mut tallies = Vec::new();
        for full in swaps.collect::<Vec<_>>() {
            tallies.push(full.await.unwrap_or_default());
        }
        tallies
    }

    /// Returns once every worker judges by `policy`.
    pub async fn adopt(&self, policy: &Arc<Policy>) {
        let orders = self.workers.iter().map(|worker| {
            let (reply, adopted) = oneshot::channel();
            let _ = worker.send(Order::Adopt(policy.clone(), reply));
            adopted
        });
        for adopted in orders.collect::<Vec<_>>() {
            let _ = adopted.await;
        }
        self.adopted.send_replace(policy.clone());
    }

    pub fn enter(&self, phase: Phase) {
        self.workers.iter().for_each(|worker| drop(worker.send(Order::Enter(phase))));
    }

    pub fn dismiss(&self) {
        self.workers.iter().for_each(|worker| drop(worker.send(Order::Leave)));
    }
}

pub struct Worker {
    index: usize,
    pub monitor: Arc<Monitor>,
    crew: Arc<Crew>,
    policy: RefCell<Arc<Policy>>,
    pub tally: RefCell<Tally>,
    /// Shared by all connections, since input is parsed and passed on before the next read.
    pub buffer: RefCell<Box<[u8]>>,
    pub conduit: Option<Conduit>,
    pub phase: Cell<Phase>,
    pub pools: Pools,
    /// Every connection's task. Waking them at a change of phase is free while nothing changes.
    tasks: RefCell<Slab<Waker>>,
}

/// A client's place with a worker, given up on drop.
struct Seat {
    worker: Rc<Worker>,
    task: usize,
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.worker.tasks.borrow_mut().remove(self.task);
        self.worker.monitor.loads[self.worker.index].fetch_sub(1, Relaxed);
    }
}

impl Worker {
    fn new(index: usize, monitor: Arc<Monitor>, crew: Arc<Crew>) -> Rc<Self> {
        Rc::new(Self {
            index,
            policy: monitor.regime().policy.clone().into(),
            tally: Tally::new(monitor.shared.keys.watchlist()).into(),
            monitor,
            crew,
            buffer: RefCell::new(vec![0; READ_BYTES].into()),
            conduit: Conduit::open(READ_BYTES),
            phase: Cell::new(Phase::Serving),
            pools: Pools::default(),
            tasks: RefCell::default(),
        })
    }

    /// Runs `action` with what a session needs.
    #[inline(always)]
    pub fn with_context<T>(&self, action: impl FnOnce(&mut Context) -> T) -> T {
        let (shared, now) = (&self.monitor.shared, self.monitor.clock.now());
        action(&mut Context {
            shared,
            policy: &self.policy.borrow(),
            tally: &mut self.tally.borrow_mut(),
            now,
        })
    }

    pub fn count(&self, counter: impl FnOnce(&mut Connections) -> &mut u64) {
        *counter(&mut self.tally.borrow_mut().traffic.connections) += 1;
    }

    fn wake_clients(&self) {
        self.tasks.borrow().iter().for_each(|(_, task)| task.wake_by_ref());
    }

    /// A client that is idle or blocked would not notice by itself that its node is retired.
    async fn watch_for_retirements(self: Rc<Self>) {
        let mut topologies = self.monitor.upstream.topologies();
        let mut last = topologies.borrow_and_update().clone();
        while topologies.changed().await.is_ok() {
            let old = std::mem::replace(&mut last, topologies.borrow_and_update().clone());
            if old.nodes().any(|node| node.is_retired()) {
                self.wake_clients();
            }
        }
    }

    /// Counts a client that could not be served, and returns what to tell it.
    pub fn turn_away(&self, cause: String) -> Vec<u8> {
        let reply = crate::resp::encode_error(&format!("ERR respguard: {cause}"));
        let mut tally = self.tally.borrow_mut();
        tally.traffic.connections.failed += 1;
        tally.failure = Some(cause);
        reply
    }

    /// Keeps a new client while this worker has few, and otherwise gives it to the one with fewest.
    pub fn assign(self: &Rc<Self>, client: Socket, arrival: Arrival) {
        let loads = &self.monitor.loads;
        let emptiest = (0..loads.len()).min_by_key(|index| loads[*index].load(Relaxed));
        let is_shared_out = loads[self.index].load(Relaxed) >= CLIENTS_KEPT_TOGETHER;
        let chosen = emptiest.filter(|_| is_shared_out).unwrap_or(self.index);
        if chosen == self.index {
            loads[chosen].fetch_add(1, Relaxed);
            self.serve(Ok(client), arrival);
        } else if let Ok(client) = client.pack() {
            loads[chosen].fetch_add(1, Relaxed);
            let _ = self.crew.workers[chosen].send(Order::Serve(client, arrival));
        }
    }

    fn serve(self: &Rc<Self>, client: io::Result<Socket>, arrival: Arrival) {
        self.tally.borrow_mut().traffic.connections.opened += 1;
        let worker = self.clone();
        spawn_local(async move {
            let waker = std::future::poll_fn(|task| Poll::Ready(task.waker().clone())).await;
            let task = worker.tasks.borrow_mut().insert(waker.clone());
            let seat = Seat { worker, task };
            if let Ok(client) = client {
                door::serve(&seat.worker, client, arrival, &waker).await;
            }
        });
    }

    async fn run(
        self: Rc<Self>,
        ports: Option<Arc<Ports>>,
        mut orders: mpsc::UnboundedReceiver<Order>,
    ) {
        if let Some(ports) = ports {
            spawn_local(accept::run(self.clone(), ports));
            spawn_local(tracking::run(self.monitor.clone(), self.crew.adopted.subscribe()));
        }
        spawn_local(self.clone().watch_for_retirements());
        while let Some(order) = orders.recv().await {
            match order {
                Order::Serve(client, arrival) => self.serve(client.unpack(), arrival),
                Order::Swap(clean, reply) => {
                    let _ = reply.send(self.tally.replace(*clean));
                    self.pools.forget_unused();
                }
                Order::Adopt(policy, reply) => {
                    self.policy.replace(policy);
                    let _ = reply.send(());
                }
                Order::Enter(phase) => {
                    self.phase.set(phase);
                    self.wake_clients();
                }
                Order::Leave => return,
            }
        }
    }
}
