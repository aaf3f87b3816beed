//! The workloads, and a closed-loop client that checks every reply and times every batch.

use crate::support::{Client, Zipf, command};
use respguard::resp::{Kind, Look, ReplyFramer, ReplyStep};
use std::{
    cell::RefCell,
    net::SocketAddr,
    rc::Rc,
    time::{Duration, Instant},
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    runtime::{Builder, LocalOptions},
    task::JoinSet,
};

const SMALL_KEYS: usize = 100_000;
const LARGE_KEYS: usize = 200;

/// Requests are made ahead of time, so that making them does not slow the client.
const PREPARED_COMMANDS: usize = 1 << 18;

#[derive(Clone, Copy, PartialEq)]
pub enum Traffic {
    Get,
    GetLarge,
    Range,
    MostlySet,
    Zipf,
    ConnectAndGet,
}

pub struct Workload {
    pub name: &'static str,
    pub traffic: Traffic,
    pub clients: usize,
    pub depth: usize,
}

pub const WORKLOADS: [Workload; 8] = [
    Workload { name: "50 clients", traffic: Traffic::Get, clients: 50, depth: 1 },
    Workload { name: "50 clients, pipeline 32", traffic: Traffic::Get, clients: 50, depth: 32 },
    Workload { name: "1,000 clients", traffic: Traffic::Get, clients: 1000, depth: 1 },
    Workload {
        name: "100 KB values, 20 clients",
        traffic: Traffic::GetLarge,
        clients: 20,
        depth: 1,
    },
    Workload {
        name: "1,000-element replies, 20 clients",
        traffic: Traffic::Range,
        clients: 20,
        depth: 1,
    },
    Workload { name: "90% SET, 50 clients", traffic: Traffic::MostlySet, clients: 50, depth: 1 },
    Workload { name: "Zipf 0.99, 50 clients", traffic: Traffic::Zipf, clients: 50, depth: 1 },
    Workload {
        name: "connect for each request, 20 clients",
        traffic: Traffic::ConnectAndGet,
        clients: 20,
        depth: 1,
    },
];

/// A closed port is not free again for a minute, so a run opens no more than this.
const MAX_CONNECTIONS: usize = 4000;

pub fn fill(client: &mut Client) {
    for first in (0..SMALL_KEYS).step_by(1000) {
        client.call(
            &(first..first + 1000)
                .fold("MSET".into(), |line, key| format!("{line} key:{key:012} v*64")),
        );
    }
    for key in 0..LARGE_KEYS {
        client.call(&format!("SET large:{key} v*102400"));
    }
    client.call(&format!("RPUSH list{}", " 0123456789".repeat(1000)));
}

impl Workload {
    pub fn batches(&self) -> Rc<[Vec<u8>]> {
        let (mut random, zipf) = (fastrand::Rng::with_seed(1), Zipf::new(SMALL_KEYS, 0.99));
        let mut line = || match self.traffic {
            Traffic::GetLarge => format!("GET large:{}", random.usize(..LARGE_KEYS)),
            Traffic::Range => "LRANGE list 0 999".into(),
            Traffic::Zipf => format!("GET key:{:012}", zipf.draw(&mut random)),
            Traffic::MostlySet if random.u8(..10) > 0 => {
                format!("SET key:{:012} v*64", random.usize(..SMALL_KEYS))
            }
            _ => format!("GET key:{:012}", random.usize(..SMALL_KEYS)),
        };
        (0..PREPARED_COMMANDS / self.depth)
            .map(|_| (0..self.depth).flat_map(|_| command(&line())).collect())
            .collect()
    }

    /// Connects and warms up, calls `on_start`, and runs for `duration`. Returns each batch's time,
    /// and what `on_end` makes of the run before the clients disconnect.
    pub fn run<T>(
        &self,
        target: SocketAddr,
        batches: &Rc<[Vec<u8>]>,
        duration: Duration,
        on_start: impl FnOnce(),
        on_end: impl FnOnce() -> T,
    ) -> (Vec<Duration>, T) {
        let (depth, reconnects) = (self.depth, self.traffic == Traffic::ConnectAndGet);
        let most = if reconnects { MAX_CONNECTIONS } else { usize::MAX };
        let buffer = Rc::new(RefCell::new(vec![0; 256 << 10]));
        let runtime = Builder::new_current_thread()
            .enable_all()
            .build_local(LocalOptions::default())
            .unwrap();
        runtime.block_on(async {
            let mut streams = Vec::new();
            for _ in 0..self.clients {
                let mut stream = connect(target).await;
                exchange(&mut stream, &batches[0], depth, &buffer).await;
                streams.push(stream);
            }
            on_start();
            let deadline = Instant::now() + duration;
            let mut clients = JoinSet::new();
            for mut stream in streams {
                let (batches, buffer, most) =
                    (batches.clone(), buffer.clone(), most / self.clients);
                clients.spawn_local(async move {
                    let mut times = Vec::new();
                    for batch in
                        batches.iter().cycle().skip(fastrand::usize(..batches.len())).take(most)
                    {
                        let start = Instant::now();
                        if start > deadline {
                            break;
                        }
                        if reconnects {
                            stream = connect(target).await;
                        }
                        exchange(&mut stream, batch, depth, &buffer).await;
                        times.push(start.elapsed());
                    }
                    (times, stream)
                });
            }
            let finished = clients.join_all().await;
            let outcome = on_end();
            (finished.into_iter().flat_map(|(times, _)| times).collect(), outcome)
        })
    }
}

async fn connect(target: SocketAddr) -> TcpStream {
    let stream = TcpStream::connect(target).await.unwrap();
    stream.set_nodelay(true).unwrap();
    stream
}

async fn exchange(
    stream: &mut TcpStream,
    batch: &[u8],
    mut replies: usize,
    buffer: &RefCell<Vec<u8>>,
) {
    stream.write_all(batch).await.unwrap();
    let mut framer = ReplyFramer::default();
    while replies > 0 {
        // The buffer is borrowed only within one poll, so that all clients can share it.
        let read = std::future::poll_fn(|task| {
            std::pin::pin!(stream.read(&mut buffer.borrow_mut())).poll(task)
        });
        let len = read.await.unwrap();
        assert!(len > 0, "the connection was closed");
        let (input, mut at) = (&buffer.borrow()[..len], 0);
        while let ReplyStep::Value(reply) = framer.next(input, &mut at, Look::default()) {
            assert!(!matches!(reply.kind, Kind::Error | Kind::Null), "a request failed");
            replies -= 1;
        }
    }
}
