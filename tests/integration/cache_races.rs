//! The cache's promise when clients race: step by step without sockets, and then under real load.

use crate::support::{Client, Meddler, Proxy, Server, Wire, command, each_server, rule};
use respguard::session::Session;
use std::{
    net::{Ipv4Addr, SocketAddr},
    sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst},
    thread,
    time::Duration,
};

/// Several sessions of one proxy, in which `k` is hot and not yet cached.
struct Stage {
    wire: Wire,
    sessions: Vec<Session>,
}

impl Stage {
    fn new() -> Self {
        let wire = Wire::with_config(&rule("r", "cache = '1s'"));
        let node = wire.session.node();
        wire.shared.cache.start_tracking(&node.trust, wire.policy.generation(), false);
        node.trust.extend_to(u64::MAX);
        let sessions =
            (0..3).map(|_| Session::new(Ipv4Addr::LOCALHOST.into(), node.clone())).collect();
        let mut stage = Self { wire, sessions };
        for client in 0..3 {
            stage.sends(client, "PING");
            stage.gets(client, "+PONG\r\n");
            assert_eq!(stage.sends(client, "GET k"), "GET k");
            stage.gets(client, "$-1\r\n");
        }
        stage
    }

    fn acts(&mut self, client: usize, action: impl FnOnce(&mut Wire) -> Vec<u8>) -> String {
        std::mem::swap(&mut self.wire.session, &mut self.sessions[client]);
        let bytes = action(&mut self.wire);
        std::mem::swap(&mut self.wire.session, &mut self.sessions[client]);
        let lines = String::from_utf8(bytes).unwrap();
        Vec::from_iter(lines.lines().filter(|line| !line.starts_with(['*', '$']))).join(" ")
    }

    /// The words that go upstream.
    fn sends(&mut self, client: usize, lines: &str) -> String {
        self.wire.now += 1;
        self.acts(client, |wire| wire.request(&Vec::from_iter(lines.split("; ").flat_map(command))))
    }

    /// The words that reach the client.
    fn gets(&mut self, client: usize, replies: &str) -> String {
        self.acts(client, |wire| wire.reply(replies.as_bytes()))
    }
}

#[test]
fn concurrent_misses_become_one_read() {
    let mut stage = Stage::new();
    assert_eq!(stage.sends(0, "GET k; GET k"), "PTTL k GET k");
    assert_eq!(stage.sends(1, "GET k"), "");
    assert_eq!(stage.gets(0, ":-1\r\n$1\r\nv\r\n"), "v v");
    assert_eq!(stage.acts(1, |wire| wire.wait(50_000)), "");
    assert_eq!(stage.gets(1, ""), "v");
}

#[test]
fn nobody_waits_long_for_a_fill_that_is_stuck() {
    let mut stage = Stage::new();
    assert_eq!(stage.sends(0, "GET k"), "PTTL k GET k");
    assert_eq!(stage.sends(1, "GET k"), "");
    assert_eq!(stage.acts(1, |wire| wire.wait(50_000)), "PTTL k GET k");
}

#[test]
fn a_fill_that_a_write_or_a_report_overtook_is_not_kept() {
    for is_reported in [false, true] {
        let mut stage = Stage::new();
        assert_eq!(stage.sends(0, "GET k"), "PTTL k GET k");
        if is_reported {
            let cache = &stage.wire.shared.cache;
            cache.note_change(cache.slot(b"k"));
        } else {
            stage.sends(1, "SET k new");
            assert_eq!(stage.sends(2, "GET k"), "GET k");
            stage.gets(2, "$3\r\nold\r\n");
            stage.gets(1, "+OK\r\n");
        }
        assert_eq!(stage.gets(0, ":-1\r\n$3\r\nold\r\n"), "old");
        assert_eq!(stage.sends(2, "GET k"), "PTTL k GET k");
    }
}

#[test]
fn a_hit_overtakes_only_reads_of_other_keys_and_costs_a_pipeline_no_round_trips() {
    let mut stage = Stage::new();
    stage.sends(0, "GET k");
    stage.gets(0, ":-1\r\n$1\r\nv\r\n");
    assert_eq!(stage.sends(0, "TTL other; GET k; PING"), "TTL other PING");
    assert_eq!(stage.gets(0, ":1\r\n+PONG\r\n"), ":1 v +PONG");
    assert_eq!(stage.sends(1, "SET lock me NX; GET k"), "SET lock me NX GET k");
    assert_eq!(stage.sends(2, "TTL k; GET k; TTL k; GET k"), "TTL k GET k TTL k GET k");
}

const KEYS: usize = 3;
const READERS: usize = 20;
const WRITES: u64 = 1500;

/// One key's history. A single writer counts it up, so an order exists for the history exactly if
/// each read returns no less than any operation that ended before it began, and nothing unwritten.
#[derive(Default)]
struct Register {
    begun: AtomicU64,
    ended: AtomicU64,
}

fn write(address: SocketAddr, key: usize, register: &Register) {
    let mut client = Client::connect(address);
    for value in 1..=WRITES {
        let set = format!("SET k{key} {value}");
        register.begun.store(value, SeqCst);
        let line = match value % 4 {
            0 => format!("MULTI; {set}; EXEC"),
            1 => format!("EVAL redis.call('set',KEYS[1],ARGV[1]) 1 k{key} {value}"),
            2 => format!("SET t{key} {value}; RENAME t{key} k{key}"),
            _ => set,
        };
        // Its connection may have been a shared one that was killed. Writing the same again is harmless.
        while client.try_call(&line).is_none() {
            client = Client::connect(address);
        }
        register.ended.fetch_max(value, SeqCst);
        thread::sleep(Duration::from_micros(value % 3 * 1000));
    }
}

fn read(address: SocketAddr, registers: &[Register], is_over: &AtomicBool, seed: u64) {
    let (mut client, mut random) = (Client::connect(address), fastrand::Rng::with_seed(seed));
    while !is_over.load(SeqCst) {
        let keys: Vec<_> = (0..random.usize(1..4)).map(|_| random.usize(..KEYS)).collect();
        let mut least: Vec<_> =
            registers.iter().map(|register| register.ended.load(SeqCst)).collect();
        let lines: Vec<_> = keys.iter().map(|key| format!("GET k{key}")).collect();
        let Some(replies) = client.try_call(&lines.join("; ")) else {
            client = Client::connect(address);
            continue;
        };
        for (key, value) in keys.into_iter().zip(replies.lines().skip(1).step_by(2)) {
            let (value, most) = (value.parse().unwrap(), registers[key].begun.load(SeqCst));
            assert!((least[key]..=most).contains(&value), "read {value} after {}", least[key]);
            least[key] = value;
            registers[key].ended.fetch_max(value, SeqCst);
        }
        thread::sleep(Duration::from_micros(random.u64(..1000)));
    }
}

fn kill_links(server: &Server, names: &[&str]) {
    let mut admin = server.client();
    let list = admin.call("CLIENT LIST");
    let links = list.split('\n').filter(|line| names.iter().any(|name| line.contains(name)));
    for id in links.flat_map(|line| line.split(' ')).filter_map(|field| field.strip_prefix("id=")) {
        admin.call(&format!("CLIENT KILL ID {id}"));
    }
}

#[test]
fn racing_readers_and_writers_see_one_history_while_links_are_killed() {
    for (server, (mode, is_deaf)) in
        each_server().zip([("--pool", true), ("--pool=false", true), ("--pool", false)])
    {
        let upstream =
            if is_deaf { Meddler::start(server.address).address } else { server.address };
        let proxy =
            Proxy::with_config(upstream, &[mode, "--threads", "3"], &rule("r", "cache = '1h'"));
        proxy.client().call("MSET k0 0 k1 0 k2 0");
        let (registers, is_over) = (<[Register; KEYS]>::default(), AtomicBool::new(false));
        thread::scope(|scope| {
            let (address, registers, is_over) = (proxy.address, &registers, &is_over);
            for seed in 0..READERS as u64 {
                scope.spawn(move || read(address, registers, is_over, seed));
            }
            let writers: Vec<_> = (0..KEYS)
                .map(|key| scope.spawn(move || write(address, key, &registers[key])))
                .collect();
            for round in (0..).take_while(|_| !writers.iter().all(|writer| writer.is_finished())) {
                thread::sleep(Duration::from_millis(300));
                kill_links(
                    &server,
                    &["name=respguard-pool", "name=respguard-cache"][..1 + round % 3 / 2],
                );
            }
            is_over.store(true, SeqCst);
        });
        proxy.await_counts();
        assert!(
            proxy.rule("r").unwrap()["enforced"].as_u64() > Some(100),
            "the cache was hardly used"
        );
    }
}
