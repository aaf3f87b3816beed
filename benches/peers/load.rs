//! Clients that check every reply and time every batch.

use crate::{
    support::command,
    workloads::{Traffic, Workload},
};
use respguard::{
    net::{Socket, Stream},
    resp::{Kind, Look, ReplyFramer, ReplyStep},
};
use std::{
    cell::RefCell,
    net::SocketAddr,
    rc::Rc,
    sync::Arc,
    time::{Duration, Instant},
};
use tokio::{
    io::AsyncWriteExt,
    net::TcpStream,
    runtime::{Builder, LocalOptions},
    sync::{Mutex, mpsc},
    task::{JoinSet, spawn_local},
};

/// A closed port is not free again for a minute, so a run opens no more than this.
const MAX_CONNECTIONS: usize = 4000;
const SUBSCRIBERS: usize = 50;

/// Where to connect, and whether with TLS.
type Way = (SocketAddr, Option<Arc<rustls::ClientConfig>>);

impl Workload {
    /// Connects and warms up, calls `on_start`, and runs for `duration`. Returns each batch's time,
    /// and what `on_end` makes of the run before the clients disconnect.
    pub fn run<T>(
        &self,
        target: Way,
        batches: &Rc<[Vec<u8>]>,
        duration: Duration,
        pace: Option<f64>,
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
                let mut stream = connect(&target).await;
                exchange(&mut stream, &batches[0], depth, &buffer).await;
                streams.push(stream);
            }
            for _ in (0..SUBSCRIBERS).filter(|_| self.traffic == Traffic::FanOut) {
                let (mut stream, buffer) = (connect(&target).await, buffer.clone());
                exchange(&mut stream, &command("SUBSCRIBE news"), 1, &buffer).await;
                spawn_local(async move { exchange(&mut stream, &[], usize::MAX, &buffer).await });
            }
            on_start();
            let deadline = Instant::now() + duration;
            let arrivals =
                pace.map(|pace| Rc::new(Mutex::new(arrivals(pace / depth as f64, deadline))));
            let mut clients = JoinSet::new();
            for mut stream in streams {
                let (batches, buffer, arrivals, most) =
                    (batches.clone(), buffer.clone(), arrivals.clone(), most / self.clients);
                let target = target.clone();
                clients.spawn_local(async move {
                    let mut times = Vec::new();
                    for batch in
                        batches.iter().cycle().skip(fastrand::usize(..batches.len())).take(most)
                    {
                        let start = match &arrivals {
                            Some(arrivals) => arrivals.lock().await.recv().await,
                            None => Some(Instant::now()),
                        };
                        let Some(start) = start.filter(|start| *start < deadline) else { break };
                        if reconnects {
                            stream = connect(&target).await;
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

/// Random moments, `rate` to a second, each as it comes. A batch is timed from then, even if it has to
/// wait for a free client. They come from a thread, since tokio's timers tick once a millisecond.
fn arrivals(rate: f64, deadline: Instant) -> mpsc::UnboundedReceiver<Instant> {
    let (sender, receiver) = mpsc::unbounded_channel();
    std::thread::spawn(move || {
        let mut due = Instant::now();
        while due < deadline {
            due += Duration::from_secs_f64(-(1.0 - fastrand::f64()).ln() / rate);
            std::thread::sleep(due.saturating_duration_since(Instant::now()));
            let _ = sender.send(Instant::now());
        }
    });
    receiver
}

async fn connect((address, tls): &Way) -> Stream {
    let socket = TcpStream::connect(address).await.unwrap();
    socket.set_nodelay(true).unwrap();
    let stream = Stream::from(Socket::Tcp(socket));
    match tls {
        Some(config) => stream.connect_tls(config.clone(), address.ip().into()).await.unwrap(),
        None => stream,
    }
}

async fn exchange(
    stream: &mut Stream,
    batch: &[u8],
    mut replies: usize,
    buffer: &RefCell<Vec<u8>>,
) {
    stream.write_all(batch).await.unwrap();
    let mut framer = ReplyFramer::default();
    while replies > 0 {
        // The buffer is borrowed only within one poll, so that all clients can share it.
        let read = std::future::poll_fn(|task| stream.poll_read(&mut buffer.borrow_mut(), task));
        let len = read.await.unwrap();
        assert!(len > 0, "the connection was closed");
        let (input, mut at) = (&buffer.borrow()[..len], 0);
        while let ReplyStep::Value(reply) = framer.next(input, &mut at, Look::default()) {
            assert!(!matches!(reply.kind, Kind::Error | Kind::Null), "a request failed");
            replies -= 1;
        }
    }
}
