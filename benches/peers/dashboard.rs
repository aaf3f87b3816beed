//! What the dashboard costs: each view over 15 days of full history, and twenty of them under load.

use super::{
    Figures, Kind, Target, cpu_time, measure, median, pin, threads_time,
    workloads::{self, WORKLOADS},
};
use crate::support::{Proxy, Server, fill_history, full_step, http_client};
use jiff::Timestamp;
use respguard::{
    config::Size,
    history::{KEPT_FOR, Record, Store},
    report::{Alert, Stall, Step},
};
use serde_json::json;
use std::{
    fs,
    path::Path,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread::{scope, sleep},
    time::{Duration, Instant},
};

const DASHBOARDS: usize = 20;
const DAY: u64 = 86_400;

/// What each view of the page asks for every second, beside `overview` and `timeline`.
const VIEWS: [&[&str]; 10] = [
    &["hot?limit=5", "big?limit=5", "stalls?limit=3"],
    &["hot?window=10s&by=requests&limit=100"],
    &["hot?window=1m&by=bytes&limit=100"],
    &["big"],
    &["groups?window=10s&by=requests&limit=100"],
    &["callers?window=10s&by=requests&limit=100"],
    &["stalls"],
    &["alerts"],
    &["rules"],
    &["key?key=key:000000000001&db=0", "timeline?range=5m&key=key:000000000001&db=0"],
];

pub fn report(rounds: usize, seconds: f64) {
    let (server, folder, step) = (Server::any(&[]), tempfile::tempdir().unwrap(), full_step());
    workloads::fill(&mut server.client());
    let file = folder.path().join(format!("history-127.0.0.1-{}-via-1.db", server.address.port()));
    fill(&file, &step);
    println!("15 days of history: {:.0} MB", fs::metadata(&file).unwrap().len() as f64 / 1e6);
    let proxy = Proxy::start(
        server.address,
        &["--threads", "1", "--data-dir", folder.path().to_str().unwrap()],
    );
    time_views(&proxy, &step.big.keys[0].key);

    // The pollers share a core with Redis and the load, so they run in every round: against the
    // proxy that is measured, or against another.
    let other = Proxy::start(server.address, &["--threads", "1"]);
    pin(proxy.process.id(), 0);
    [server.process.id(), other.process.id(), std::process::id()]
        .into_iter()
        .for_each(|pid| pin(pid, 1));
    let target = Target {
        name: String::new(),
        kind: Kind::Own,
        address: proxy.address,
        tls: None,
        pid: proxy.process.id(),
        own: None,
    };
    println!(
        "\n{:<38}{:>12}{:>14}{:>9}{:>10}",
        "", "CPU µs/op", "off-path CPU", "p99 µs", "p99.9 µs"
    );
    for workload in WORKLOADS.iter().filter(|workload| {
        ["50 clients, pipeline 32", "Zipf 0.99, 50 clients"].contains(&workload.name)
    }) {
        let batches = workload.batches();
        let run = |watched: &Proxy| {
            let (all, relaying) = (cpu_time(target.pid), worker_time(target.pid));
            let figures = while_watched(watched, || {
                measure(workload, &batches, &target, &server, seconds, None)
            });
            let all = cpu_time(target.pid) - all;
            (figures, 100.0 - 100.0 * (worker_time(target.pid) - relaying).div_duration_f64(all))
        };
        let rounds: Vec<[(Figures, f64); 2]> =
            (0..rounds).map(|_| [&other, &proxy].map(run)).collect();
        for (place, name) in ["no dashboard", "20 dashboards"].into_iter().enumerate() {
            let [cpu, p99, p999] = [0, 1, 2].map(|which| {
                median(rounds.iter().map(|round| round[place].0).map(|figures| {
                    [figures.cpu, figures.latencies[1], figures.latencies[2]][which]
                }))
            });
            let aside = median(rounds.iter().map(|round| round[place].1));
            println!(
                "{:<38}{cpu:>12.3}{aside:>13.2}%{p99:>9.0}{p999:>10.0}",
                format!("{}, {name}", workload.name)
            );
        }
    }
}

/// Full steps, and as many stalls and alerts as are ever kept.
fn fill(file: &Path, step: &Step) {
    let (mut store, now) =
        (Store::open(file, Size(u64::MAX)).unwrap(), Timestamp::now().as_second() as u64);
    let (began, key) = (now - KEPT_FOR as u64, &step.big.keys[0].key);
    let moment = |number: u64, of: u64| {
        Timestamp::from_second((began + KEPT_FOR as u64 * number / of) as i64).unwrap()
    };
    let words = format!("{key} ").repeat(8);
    let stalls = (0..50_000).map(|number| {
        let stall = json!({ "at": moment(number, 50_000), "duration_ms": 20 + number % 500, "delayed_requests": 9,
            "cause": "command", "command": "DEL", "key": key, "explanation": words });
        serde_json::from_value::<Stall>(stall).unwrap()
    });
    store.write(&Record::Stalls(stalls.collect())).unwrap();
    for number in 0..10_000 {
        let alert = json!({ "id": number, "kind": "stall", "subject": "shop:*", "instance": "", "upstream": "",
            "started_at": moment(number, 10_001), "resolved_at": moment(number + 1, 10_001), "severity": "warning",
            "summary": words, "link": "", "clearing": false, "silenced": false });
        store
            .write(&Record::Alert(serde_json::from_value::<Alert>(alert).unwrap().into()))
            .unwrap();
    }
    fill_history(&mut store, step, began..now);
}

fn time_views(proxy: &Proxy, key: &str) {
    let (http, mut random) = (http_client(), fastrand::Rng::with_seed(1));
    let tables = [
        "overview?",
        "hot?limit=100&",
        "big?",
        "groups?limit=100&",
        "callers?limit=100&",
        "rules?",
        "stalls?",
        "alerts?",
    ];
    let tables = tables
        .map(String::from)
        .into_iter()
        .chain([format!("key?key={key}&")])
        .map(|view| view + "at=");
    let charts = ["15m", "6h", "24h", "14d"].into_iter().flat_map(|range| {
        [
            format!("timeline?range={range}&until="),
            format!("timeline?range={range}&key={key}&until="),
        ]
    });
    println!("\n{:<38}{:>12}{:>14}", "view, at 50 moments", "median ms", "slowest ms");
    for view in tables.chain(charts) {
        let mut time = |round: usize| {
            let age = random.u64(600..[3600, DAY, 14 * DAY][round % 3]);
            let request = http
                .get(format!("http://{}/api/v1/{view}{age}s ago", proxy.admin))
                .bearer_auth(proxy.token());
            sleep(Duration::from_millis(5));
            let start = Instant::now();
            request.send().unwrap().error_for_status().unwrap().bytes().unwrap();
            start.elapsed().as_secs_f64() * 1e3
        };
        let times: Vec<_> = (0..50).map(&mut time).collect();
        let slowest = times.iter().copied().fold(0.0, f64::max);
        println!(
            "{:<38}{:>12.1}{slowest:>14.1}",
            view.replace(key, "KEY"),
            median(times.into_iter())
        );
    }
}

/// Runs `action` while the dashboards poll as the page does, each at its own time within the second.
fn while_watched<T>(proxy: &Proxy, action: impl FnOnce() -> T) -> T {
    let is_over = AtomicBool::new(false);
    scope(|scope| {
        scope.spawn(|| {
            let (http, start) = (http_client(), Instant::now());
            for turn in (0..).take_while(|_| !is_over.load(Relaxed)) {
                sleep(
                    (Duration::from_secs(turn as u64) / DASHBOARDS as u32)
                        .saturating_sub(start.elapsed()),
                );
                let views =
                    ["overview", "timeline?range=5m"].iter().chain(VIEWS[turn % VIEWS.len()]);
                let request = http
                    .get(format!("http://{}/api/v1/several", proxy.admin))
                    .query(&Vec::from_iter(views.map(|view| ("view", view))));
                request
                    .bearer_auth(proxy.token())
                    .send()
                    .unwrap()
                    .error_for_status()
                    .unwrap()
                    .bytes()
                    .unwrap();
            }
        });
        let outcome = action();
        is_over.store(true, Relaxed);
        outcome
    })
}

fn worker_time(pid: u32) -> Duration {
    threads_time(pid, |name| name.starts_with("worker"))
}
