//! respguard beside other proxies and direct Redis, in one run: `cargo bench --bench peers`.
//!
//! Each proxy has one thread, alone on the first core; Redis and the clients share the second.
//! Rounds are interleaved, so that a noisy minute hits every target alike. Linux only.

mod dashboard;
mod deployments;
mod load;
mod memory;
mod others;
mod stalls;
#[path = "../../tests/integration/support/mod.rs"]
mod support;
mod workloads;

use clap::Parser;
use std::{
    cell::Cell,
    fs,
    net::SocketAddr,
    process::{Command, Stdio},
    rc::Rc,
    sync::Arc,
    time::{Duration, Instant},
};
use support::{Proxy, Server, hundred_rules, twenty_groups};
use workloads::{Traffic, WORKLOADS, Workload};

/// Seconds. The rarer keys take a while to be found hot.
const ZIPF_WARMS_FOR: f64 = 15.0;

#[derive(Parser)]
struct Args {
    /// Run only the workloads whose names hold this text; `memory` is one too. `stalls`, `dashboard`, `tls`, `cluster` and `sentinel` run only if named.
    filter: Option<String>,
    #[arg(long, default_value_t = 5)]
    rounds: usize,
    #[arg(long, default_value_t = 2.0)]
    seconds: f64,
    /// Run only the targets whose names hold one of these texts, and HAProxy. For `tls` and `cluster`, the workloads.
    #[arg(long, value_delimiter = ',')]
    only: Vec<String>,
    /// Another proxy, as NAME=COMMAND. The shell runs it with $LISTEN and $UPSTREAM set to ports.
    #[arg(long)]
    peer: Vec<String>,
    /// Passed by cargo.
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Relay,
    /// Another proxy that understands Redis.
    Peer,
    Own,
    /// Ours with rules or groups, for the workloads that have targets.
    Configured,
    /// Ours, for the workloads about the cache.
    Cached,
    Direct,
}

struct Target<'a> {
    name: String,
    kind: Kind,
    address: SocketAddr,
    pid: u32,
    own: Option<&'a Proxy>,
    tls: Option<Arc<rustls::ClientConfig>>,
}

/// All times are in microseconds.
#[derive(Clone, Copy)]
struct Figures {
    /// For each operation: the target's CPU time, and Redis' time and commands.
    cpu: f64,
    server_cpu: f64,
    server_commands: f64,
    rate: f64,
    /// p50, p99 and p99.9.
    latencies: [f64; 3],
}

fn main() {
    let args = Args::parse();
    let is_wanted = |name: &str| args.filter.as_ref().is_none_or(|filter| name.contains(filter));
    let open_files = rustix::process::getrlimit(rustix::process::Resource::Nofile);
    let raised = rustix::process::Rlimit { current: open_files.maximum, ..open_files };
    rustix::process::setrlimit(rustix::process::Resource::Nofile, raised).unwrap();

    // These pin this process in their own ways, so they run alone.
    match args.filter.as_deref() {
        Some("stalls") => return stalls::report(args.rounds),
        Some("dashboard") => return dashboard::report(args.rounds, args.seconds),
        Some("tls") => return deployments::tls(&args),
        Some("cluster") => return deployments::cluster(&args),
        Some("sentinel") => return deployments::sentinel(&args),
        _ => {}
    }

    let server = Server::any(&[]);
    workloads::fill(&mut server.client());
    let own = [
        ("respguard", Kind::Own, false, String::new()),
        ("respguard --pool", Kind::Own, true, String::new()),
        ("100 rules", Kind::Configured, false, hundred_rules(false)),
        ("  one a rate on every key", Kind::Configured, false, hundred_rules(true)),
        ("20 groups", Kind::Configured, false, twenty_groups()),
        ("respguard, cached", Kind::Cached, false, String::new()),
        ("respguard --pool, cached", Kind::Cached, true, String::new()),
    ];
    let own = own.map(|(name, kind, is_pooled, config)| {
        let args = ["--threads", "1", &format!("--pool={is_pooled}")];
        (name, kind, Proxy::with_config(server.address, &args, &config))
    });
    let added = args.peer.iter().map(|peer| {
        let (name, script) = peer.split_once('=').expect("write --peer NAME=COMMAND");
        (name, Kind::Peer, script.into())
    });
    let start = |(name, kind, script): (_, _, String)| {
        others::start(name, kind, &script, server.address.port())
    };
    let (mut targets, _processes): (Vec<_>, Vec<_>) =
        others::scripts().into_iter().chain(added).map(start).unzip();
    let target = |name: &str, kind, address, pid, own| Target {
        name: name.into(),
        kind,
        address,
        pid,
        own,
        tls: None,
    };
    targets.extend(own.iter().map(|(name, kind, proxy)| {
        target(name, *kind, proxy.address, proxy.process.id(), Some(proxy))
    }));
    targets.iter().for_each(|proxy| pin(proxy.pid, 0));
    targets.push(target(
        "Redis itself, direct",
        Kind::Direct,
        server.address,
        server.process.id(),
        None,
    ));
    pin(server.process.id(), 1);
    pin(std::process::id(), 1);

    for workload in WORKLOADS.iter().filter(|workload| is_wanted(workload.name)) {
        let is_named = |target: &Target| {
            args.only.is_empty() || args.only.iter().any(|name| target.name.contains(name))
        };
        let takes_part = |target: &&Target| match target.kind {
            Kind::Relay => true,
            _ if !is_named(target) => false,
            Kind::Peer if target.name == "twemproxy" && workload.traffic == Traffic::FanOut => {
                false
            }
            Kind::Configured | Kind::Cached => workload.also_for == Some(target.kind),
            Kind::Peer | Kind::Own | Kind::Direct => true,
        };
        compare(workload, &Vec::from_iter(targets.iter().filter(takes_part)), &server, &args);
    }
    if is_wanted("memory") {
        memory::report(&server);
    }
}

fn compare(workload: &Workload, targets: &[&Target], server: &Server, args: &Args) {
    let batches = workload.batches();
    let round = |pace| -> Vec<_> {
        let measure = |target: &&Target| {
            let measure = |seconds| measure(workload, &batches, target, server, seconds, pace);
            let Some(proxy) = target.own.filter(|_| target.kind == Kind::Cached) else {
                return measure(args.seconds);
            };
            // The rule exists only meanwhile, or Redis would report to it during the others' turns.
            proxy.says("rule add --keys key:* --keys hash --cache 60s --name cache");
            measure(if let Traffic::Zipf(_) = workload.traffic { ZIPF_WARMS_FOR } else { 0.5 });
            let figures = measure(args.seconds);
            proxy.says("rule remove cache");
            figures
        };
        targets.iter().map(measure).collect()
    };
    let slowest = || round(None).iter().map(|figures| figures.rate).fold(f64::MAX, f64::min);
    let pace = workload.is_at_half_load.then(|| slowest() / 2.0);
    let rounds: Vec<_> = (0..args.rounds).map(|_| round(pace)).collect();
    let best_peer = |round: &[Figures]| {
        let peers = targets.iter().zip(round).filter(|(target, _)| target.kind == Kind::Peer);
        peers.map(|(_, figures)| figures.cpu).fold(f64::NAN, f64::min)
    };
    println!(
        "\n{:<38}{:>10}{:>11}{:>12}{:>10}{:>10}{:>10}{:>8}{:>8}{:>9}",
        workload.name,
        "CPU µs/op",
        format!("× {}", targets[0].name),
        "× best peer",
        "Redis µs",
        "commands",
        "ops/s",
        "p50 µs",
        "p99 µs",
        "p99.9 µs"
    );
    for (index, target) in targets.iter().enumerate() {
        let median = |figure: &dyn Fn(&Figures, &[Figures]) -> f64| {
            median(rounds.iter().map(|round| figure(&round[index], round)))
        };
        let [p50, p99, p999] = [0, 1, 2].map(|which| median(&|own, _| own.latencies[which]));
        println!(
            "  {:<36}{:>10.3}{:>11.2}{:>12.2}{:>10.3}{:>10.4}{:>10.0}{p50:>8.0}{p99:>8.0}{p999:>9.0}",
            target.name,
            median(&|own, _| own.cpu),
            median(&|own, all| own.cpu / all[0].cpu),
            median(&|own, all| own.cpu / best_peer(all)),
            median(&|own, _| own.server_cpu),
            median(&|own, _| own.server_commands),
            median(&|own, _| own.rate),
        );
    }
}

/// `pace` is in operations a second. Without one, each client sends as soon as it is answered.
fn measure(
    workload: &Workload,
    batches: &Rc<[Vec<u8>]>,
    target: &Target,
    server: &Server,
    seconds: f64,
    pace: Option<f64>,
) -> Figures {
    let counters = || {
        let [own, servers] =
            [target.pid, server.process.id()].map(|pid| cpu_time(pid).as_secs_f64() * 1e6);
        [own, servers, server.stat("total_commands_processed:") as f64]
    };
    let start = Cell::new(([0.0; 3], Instant::now()));
    let on_start = || start.set((counters(), Instant::now()));
    let on_end = || (start.get().1.elapsed(), counters());
    let duration = Duration::from_secs_f64(seconds);
    let (mut times, (elapsed, end)) = workload.run(
        (target.address, target.tls.clone()),
        batches,
        duration,
        pace,
        on_start,
        on_end,
    );
    times.sort_unstable();
    let operations = (times.len() * workload.depth) as f64;
    let [cpu, server_cpu, server_commands] =
        [0, 1, 2].map(|which| (end[which] - start.get().0[which]) / operations);
    let latencies = [0.5, 0.99, 0.999]
        .map(|share| times[(times.len() as f64 * share) as usize].as_secs_f64() * 1e6);
    Figures {
        cpu,
        server_cpu,
        server_commands,
        rate: operations / elapsed.as_secs_f64(),
        latencies,
    }
}

fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// The time that all of a process's threads have spent on a CPU, the kernel's share included.
fn cpu_time(pid: u32) -> Duration {
    threads_time(pid, |_| true)
}

fn threads_time(pid: u32, is_wanted: fn(&str) -> bool) -> Duration {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).unwrap();
    let stats = threads.filter_map(|thread| {
        let read = |file| fs::read_to_string(thread.as_ref().ok()?.path().join(file)).ok();
        read("schedstat").filter(|_| read("comm").is_some_and(|name| is_wanted(&name)))
    });
    Duration::from_nanos(
        stats.map(|stat| stat.split(' ').next().unwrap().parse::<u64>().unwrap()).sum(),
    )
}

fn pin(pid: u32, core: usize) {
    let mut taskset = Command::new("taskset");
    taskset.args(["-a", "-c", "-p", &core.to_string(), &pid.to_string()]).stdout(Stdio::null());
    assert!(taskset.status().unwrap().success(), "the benchmark needs taskset and two cores");
}
