//! A bystander's worst latency while another client makes one harmful call, direct and guarded.

use crate::support::{Client, Proxy, Server, each, each_server, eventually, rule};
use std::{
    net::SocketAddr,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread::{scope, sleep},
    time::{Duration, Instant},
};

/// The bystander is timed from this long before the call until this long after its reply.
const MARGIN: Duration = Duration::from_millis(50);

/// How long UNLINK gets to free the sorted set, with the bystander still timed.
const FREEING: Duration = Duration::from_millis(600);

pub fn report(rounds: usize) {
    let titles =
        ["direct ms", "guarded ms", "ratio", "worst ms"].map(|title| format!("{title:>12}"));
    println!("\n{:<48}{}", "a bystander's worst latency", titles.concat());
    for is_pinned in [false, true] {
        for kind in each_server().map(|server| server.kind).collect::<Vec<_>>() {
            compare(kind, is_pinned, rounds);
        }
    }
}

/// Pinned, the thread that frees keys has the first core to itself, as it would on a larger host.
/// Otherwise whoever wakes on its core waits out its time slice.
fn compare(kind: &str, is_pinned: bool, rounds: usize) {
    let cores = ["--bio_cpulist", "0", "--server_cpulist", "1"];
    let server = Server::of_kind(kind, if is_pinned { &cores } else { &[] });
    let config = rule("lazy", "unlink = true") + &rule("reads", "max_read_elements = 5000");
    let proxy = Proxy::with_config(server.address, &["--threads", "1"], &config);
    if is_pinned {
        [proxy.process.id(), std::process::id()].into_iter().for_each(|pid| crate::pin(pid, 1));
    }
    grow_hash(&proxy);
    let read = |address| worst_latency(address, "HGETALL hash", MARGIN);
    let delete = |address| {
        fill_sorted_set(&server);
        worst_latency(address, "DEL zset", FREEING)
    };
    for (name, measure) in
        [("DEL, 1M members", &delete as &dyn Fn(_) -> f64), ("HGETALL, 500k fields", &read)]
    {
        let pair = |_| (measure(server.address), measure(proxy.address));
        let (mut direct, mut guarded): (Vec<_>, Vec<_>) = (0..rounds).map(pair).unzip();
        direct.sort_by(f64::total_cmp);
        guarded.sort_by(f64::total_cmp);
        let (direct, worst, guarded) =
            (direct[rounds / 2], guarded[rounds - 1], guarded[rounds / 2]);
        let name = format!("{kind}{}: {name}", if is_pinned { ", pinned" } else { "" });
        println!(
            "  {name:<46}{direct:>12.2}{guarded:>12.2}{:>12.1}{worst:>12.2}",
            direct / guarded
        );
    }
}

/// By single HSETs through the proxy, which never sees it read.
fn grow_hash(proxy: &Proxy) {
    let mut client = proxy.client();
    for batch in 0..500 {
        client.call(&each(&format!("HSET hash field:{batch}:# value"), 1000));
    }
    eventually("the prober", || proxy.big_key("hash", 0));
}

/// With random scores, as on a leaderboard.
fn fill_sorted_set(server: &Server) {
    let (mut client, mut random) = (server.client(), fastrand::Rng::with_seed(1));
    for first in (0..1_000_000).step_by(5000) {
        let members =
            (first..first + 5000).map(|member| format!(" {} member:{member}", random.u32(..)));
        client.call(&format!("ZADD zset{}", members.collect::<String>()));
    }
}

/// In milliseconds. The bystander sends a GET every 200 µs or so, by the same way as the caller.
fn worst_latency(address: SocketAddr, call: &str, afterwards: Duration) -> f64 {
    let (mut bystander, mut caller) = (Client::connect(address), Client::connect(address));
    bystander.call("PING");
    caller.call("PING");
    let is_over = AtomicBool::new(false);
    scope(|threads| {
        let watch = threads.spawn(|| {
            let mut worst = Duration::ZERO;
            while !is_over.load(Relaxed) {
                let start = Instant::now();
                bystander.call("GET small");
                worst = worst.max(start.elapsed());
                sleep(Duration::from_micros(150));
            }
            worst
        });
        sleep(MARGIN);
        caller.call(call);
        sleep(afterwards);
        is_over.store(true, Relaxed);
        watch.join().unwrap().as_secs_f64() * 1e3
    })
}
