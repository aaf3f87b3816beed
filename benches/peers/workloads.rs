//! What the clients send.

use crate::{
    Kind,
    support::{Client, Zipf, command, many},
};
use std::rc::Rc;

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
    /// With this many writes in a hundred.
    Zipf(u8),
    ConnectAndGet,
    GetTen,
    Script,
    FanOut,
    Same(&'static str),
}

pub struct Workload {
    pub name: &'static str,
    pub traffic: Traffic,
    pub clients: usize,
    pub depth: usize,
    pub is_at_half_load: bool,
    /// The targets that run it besides the usual ones.
    pub also_for: Option<Kind>,
}

const fn workload(name: &'static str, traffic: Traffic, clients: usize, depth: usize) -> Workload {
    Workload { name, traffic, clients, depth, is_at_half_load: false, also_for: None }
}

impl Workload {
    const fn also_for(self, kind: Kind) -> Self {
        Self { also_for: Some(kind), ..self }
    }

    const fn at_half_load(self) -> Self {
        Self { is_at_half_load: true, ..self }
    }
}

pub const WORKLOADS: &[Workload] = &[
    workload("50 clients", Traffic::Get, 50, 1).also_for(Kind::Configured),
    workload("50 clients, pipeline 32", Traffic::Get, 50, 32).also_for(Kind::Configured),
    workload("1,000 clients", Traffic::Get, 1000, 1),
    workload("100 KB values, 20 clients", Traffic::GetLarge, 20, 1),
    workload("1,000-element replies, 20 clients", Traffic::Range, 20, 1),
    workload("90% SET, 50 clients", Traffic::MostlySet, 50, 1),
    workload("Zipf 0.99, 50 clients", Traffic::Zipf(0), 50, 1),
    workload("MGET of 10 keys, 50 clients", Traffic::GetTen, 50, 1),
    workload("a script, 50 clients", Traffic::Script, 50, 1),
    workload("PUBLISH to 50 subscribers", Traffic::FanOut, 4, 1),
    workload("connect for each request, 20 clients", Traffic::ConnectAndGet, 20, 1),
    workload("half load", Traffic::Get, 50, 1).at_half_load(),
    workload("half load, pipeline 32", Traffic::Get, 50, 32).at_half_load(),
    workload("cache: one hot GET", Traffic::Same("GET key:000000000001"), 50, 1)
        .also_for(Kind::Cached),
    workload("cache: HGETALL of 100 fields", Traffic::Same("HGETALL hash"), 50, 1)
        .also_for(Kind::Cached),
    workload("cache: Zipf 0.99, 5% writes", Traffic::Zipf(5), 50, 1).also_for(Kind::Cached),
];

pub fn fill(client: &mut Client) {
    for first in (0..SMALL_KEYS).step_by(1000) {
        let writes = (first..first + 1000).map(|key| format!("SET key:{key:012} v*64"));
        client.call(&Vec::from_iter(writes).join("; "));
    }
    for key in 0..LARGE_KEYS {
        client.call(&format!("SET large:{key} v*102400"));
    }
    client.call(&format!("HSET hash{}", many("field:# v*16", 100)));
    client.call(&format!("RPUSH list{}", " 0123456789".repeat(1000)));
}

impl Workload {
    pub fn batches(&self) -> Rc<[Vec<u8>]> {
        let (mut random, zipf) = (fastrand::Rng::with_seed(1), Zipf::new(SMALL_KEYS, 0.99));
        let key = |number: usize| format!("key:{number:012}");
        let mut line = || {
            let (any, percent) = (key(random.usize(..SMALL_KEYS)), random.u8(..100));
            match self.traffic {
                Traffic::GetLarge => format!("GET large:{}", random.usize(..LARGE_KEYS)),
                Traffic::Range => "LRANGE list 0 999".into(),
                Traffic::Zipf(writes) if percent < writes => {
                    format!("SET {} v*64", key(zipf.draw(&mut random)))
                }
                Traffic::Zipf(_) => format!("GET {}", key(zipf.draw(&mut random))),
                Traffic::MostlySet if percent < 90 => format!("SET {any} v*64"),
                Traffic::GetTen => (0..10).fold("MGET".into(), |line, _| {
                    format!("{line} {}", key(random.usize(..SMALL_KEYS)))
                }),
                Traffic::Script => format!("EVAL return(redis.call('get',KEYS[1])) 1 {any}"),
                Traffic::FanOut => "PUBLISH news v*64".into(),
                Traffic::Same(line) => line.into(),
                Traffic::Get | Traffic::MostlySet | Traffic::ConnectAndGet => format!("GET {any}"),
            }
        };
        // A cache must not meet the same run of commands again.
        let times = if self.traffic == Traffic::Zipf(5) { 16 } else { 1 };
        (0..PREPARED_COMMANDS * times / self.depth)
            .map(|_| (0..self.depth).flat_map(|_| command(&line())).collect())
            .collect()
    }
}
