//! TLS beside HAProxy's, a Cluster beside a single server, and how long Sentinel's switch takes.

use crate::{
    Args, Kind, Target, compare, median, others, pin,
    support::{Cluster, Pki, Proxy, Server, Watched, each_kind, eventually, strs},
    workloads::{self, WORKLOADS},
};
use respguard::{config::Dialing, tls};
use rustls::client::Resumption;
use std::{fs, net::SocketAddr, sync::Arc, time::Instant};

const MEASURED: [&str; 5] = [
    "50 clients",
    "50 clients, pipeline 32",
    "1,000 clients",
    "100 KB values, 20 clients",
    "connect for each request, 20 clients",
];

fn own<'a>(name: &str, proxy: &Proxy, address: SocketAddr) -> Target<'a> {
    Target {
        name: name.into(),
        kind: Kind::Own,
        address,
        pid: proxy.process.id(),
        own: None,
        tls: None,
    }
}

fn run(title: &str, targets: &[Target], server: &Server, args: &Args) {
    println!("\n== {title}");
    targets.iter().for_each(|target| pin(target.pid, 0));
    [server.process.id(), std::process::id()].into_iter().for_each(|pid| pin(pid, 1));
    let is_named =
        |name: &str| args.only.is_empty() || args.only.iter().any(|part| name.contains(part));
    for workload in
        WORKLOADS.iter().filter(|one| MEASURED.contains(&one.name) && is_named(one.name))
    {
        compare(workload, &Vec::from_iter(targets), server, args);
    }
}

/// TLS 1.3 with AES-256-GCM, X25519 and a P-256 certificate. Clients resume no session.
pub fn tls(args: &Args) {
    let pki = Pki::new();
    let (server, secure) = pki.server(each_kind().next().unwrap(), "--tls-auth-clients no");
    workloads::fill(&mut server.client());
    let both = ["proxy.crt", "proxy.key"].map(|name| fs::read(pki.file(name)).unwrap());
    fs::write(pki.file("proxy.pem"), both.concat()).unwrap();
    let dialing = Dialing { upstream_ca: Some(pki.file("ca.crt").into()), ..Dialing::default() };
    let mut config = (*tls::calling(&dialing, Vec::new()).unwrap().current()).clone();
    config.resumption = Resumption::disabled();
    let config = Arc::new(config);
    let verifying = format!("ssl verify required ca-file {}", pki.file("ca.crt"));
    for (title, upstream, of_haproxy, flags) in [
        ("TLS from the clients", server.address.to_string(), "", ""),
        ("TLS on both sides", format!("rediss://{secure}"), &verifying, "--upstream-ca @ca.crt"),
    ] {
        let script = others::haproxy(&format!("ssl crt {}", pki.file("proxy.pem")), of_haproxy);
        let port = if flags.is_empty() { server.address.port() } else { secure.port() };
        let (haproxy, _process) = others::start("HAProxy", Kind::Relay, &script, port);
        let proxies = [("respguard", ""), ("respguard --pool", "--pool")].map(|(name, mode)| {
            let flags = pki.words(&format!(
                "--threads 1 --tls-cert @proxy.crt --tls-key @proxy.key {flags} {mode}"
            ));
            (name, Proxy::start(&upstream, &strs(&flags)))
        });
        let ours = proxies.iter().map(|(name, proxy)| own(name, proxy, proxy.address));
        let targets = [haproxy]
            .into_iter()
            .chain(ours)
            .map(|target| Target { tls: Some(config.clone()), ..target });
        run(title, &Vec::from_iter(targets), &server, args);
    }
}

/// Both proxies serve the same node, which has all slots, so that only their own work differs.
pub fn cluster(args: &Args) {
    let mut cluster = Cluster::start(each_kind().next().unwrap(), 1, &[]);
    (0..2).for_each(|_| _ = cluster.add("PING"));
    cluster.settle();
    workloads::fill(&mut cluster.nodes[0].client());
    for mode in ["--pool=false", "--pool=true"] {
        let [single, mirror] = [cluster.name(0), cluster.url()]
            .map(|upstream| Proxy::start(upstream, &["--threads", "1", mode]));
        let port = (mirror.address.ip(), mirror.node_port(&cluster.name(0))).into();
        let targets = [own("single", &single, single.address), own("Cluster", &mirror, port)];
        run(mode, &targets, &cluster.nodes[0], args);
    }
}

/// A client writes without pause, and reconnects at once. The announcement is the first
/// `+switch-master` of three sentinels.
pub fn sentinel(args: &Args) {
    println!(
        "{:<10}{:>34}{:>34}",
        "ms after", "last write taken by the old one", "first write on the new primary"
    );
    for kind in each_kind() {
        let rounds = Vec::from_iter((0..args.rounds).map(|_| time_switch(kind)));
        let [last, first] = [0, 1].map(|which| {
            let times = rounds.iter().map(|round| round[which]);
            format!(
                "median {:.1}, latest {:.1}",
                median(times.clone()),
                times.fold(f64::MIN, f64::max)
            )
        });
        println!("{kind:<10}{last:>34}{first:>34}");
    }
}

fn time_switch(kind: &str) -> [f64; 2] {
    let watched = Watched::start(kind, 3, "");
    let knows_all =
        |sentinel: &Server| sentinel.client().call("INFO sentinel").contains("sentinels=3");
    eventually("the sentinels", || watched.sentinels.iter().all(knows_all).then_some(()));
    let proxy = Proxy::start(watched.url(), &[]);
    std::thread::scope(|scope| {
        let listeners = Vec::from_iter(watched.sentinels.iter().map(|sentinel| {
            let mut listener = sentinel.client();
            listener.call("SUBSCRIBE +switch-master");
            scope.spawn(move || (listener.reply(), Instant::now()).1)
        }));
        let (mut writer, mut last) = (proxy.client(), Instant::now());
        watched.fail_over("PING");
        while writer.try_call("INCR n").is_some() {
            last = Instant::now();
        }
        assert_eq!(proxy.client().call("SET after 1"), "+OK\r\n");
        let first = Instant::now();
        assert_eq!(watched.replica.client().call("EXISTS after"), ":1\r\n");
        let announced =
            listeners.into_iter().map(|listener| listener.join().unwrap()).min().unwrap();
        [last, first].map(|moment| {
            (moment - announced).as_secs_f64() * 1e3 - (announced - moment).as_secs_f64() * 1e3
        })
    })
}
