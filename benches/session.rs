//! What framing and counting cost without any sockets: `cargo bench --bench session`.
//!
//! Each figure covers a request, its reply, and its share of the summary made once a second.

#[path = "../tests/integration/support/mod.rs"]
mod support;

use std::{hint::black_box, time::Instant};
use support::{Wire, Zipf, command, hundred_rules, twenty_groups};

const BATCHES: usize = 4096;
const COMMANDS_A_SECOND: usize = 1 << 20;
const ROUNDS: usize = 9;

fn main() {
    let mut random = fastrand::Rng::with_seed(1);
    let zipf = Zipf::new(1_000_000, 0.99);
    let mut popular = random.fork();
    let mut uniform = || format!("key:{:012}", random.u32(..100_000));
    let value = format!("$64\r\n{}\r\n", "v".repeat(64));
    let (rules, rated, groups) = (hundred_rules(false), hundred_rules(true), twenty_groups());
    let list = format!("*1000\r\n{}", "$10\r\n0123456789\r\n".repeat(1000));

    println!("{:<36}{:>14}{:>22}", "workload", "ns a command", "allocations a command");
    measure("GET, uniform", 32, "", &value, || format!("GET {}", uniform()));
    measure("GET, uniform, not pipelined", 1, "", &value, || format!("GET {}", uniform()));
    measure("GET, Zipf 0.99", 32, "", &value, || {
        format!("GET key:{:012}", zipf.draw(&mut popular))
    });
    measure("GET, one key", 32, "", &value, || "GET key:000000000001".into());
    for (name, config) in
        [("100 rules", &rules), ("100 rules, a rate on all", &rated), ("20 groups", &groups)]
    {
        measure(&format!("GET, {name}"), 32, config, &value, || format!("GET {}", uniform()));
    }
    measure("SET", 32, "", "+OK\r\n", || format!("SET {} v*64", uniform()));
    measure("SET EX, 100 rules", 32, &rules, "+OK\r\n", || format!("SET {} v*64 EX 60", uniform()));
    measure("HSET of 2 fields", 32, "", ":2\r\n", || format!("HSET {} a v*32 b v*32", uniform()));
    let values = format!("*10\r\n{}", value.repeat(10));
    measure("MGET of 10 keys", 4, "", &values, || {
        (0..10).fold("MGET".into(), |line, _| format!("{line} {}", uniform()))
    });
    measure("LRANGE of 1,000 elements", 1, "", &list, || "LRANGE list 0 999".into());
}

fn measure(name: &str, depth: usize, config: &str, reply: &str, mut line: impl FnMut() -> String) {
    if std::env::args().skip(1).any(|filter| !filter.starts_with('-') && !name.contains(&filter)) {
        return;
    }
    let batch = |_| (0..depth).flat_map(|_| command(&line())).collect::<Vec<u8>>();
    let batches: Vec<_> = (0..BATCHES * 32 / depth).map(batch).collect();
    let replies = reply.repeat(depth);
    let commands = COMMANDS_A_SECOND / (1 + reply.len() / 1024);
    let mut wire = Wire::with_config(config);
    wire.request(&command("PING"));
    wire.reply(b"+PONG\r\n");
    let relay = |wire: &mut Wire| {
        for requests in batches.iter().cycle().take(commands / depth) {
            black_box(wire.client_sent(requests));
            black_box(wire.upstream_sent(replies.as_bytes()));
        }
    };
    let round = |_| {
        let start = Instant::now();
        relay(&mut wire);
        wire.end_second();
        start.elapsed().as_nanos() as f64 / commands as f64
    };
    let mut rounds: Vec<_> = (0..ROUNDS).map(round).collect();
    rounds.sort_by(f64::total_cmp);
    let allocations = allocation_counter::measure(|| relay(&mut wire)).count_total;
    println!(
        "{name:<36}{:>14.1}{:>22.4}",
        rounds[ROUNDS / 2],
        allocations as f64 / commands as f64
    );
}
