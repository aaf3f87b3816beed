//! Under random commands, every reply is the direct one or a refusal, a refusal changes nothing,
//! and a size rule refuses only what really is over its limit.

use crate::support::{Client, Proxy, Server, each_server, rule};
use fastrand::Rng;

const MAX_READ: usize = 6;
const MAX_ELEMENTS: usize = 10;
const KEYS: [&str; 9] = ["h", "h2", "s", "s2", "l", "z", "x", "str", "hot"];

/// `#` is a random small number. Only commands whose replies two servers agree on.
const COMMANDS: &str = "HSET h # v # v # v; HSET h # v; HSET h2 # v # v # v # v; HINCRBY h # 1; \
    HDEL h # # #; HGETALL h; HGETALL h2; HKEYS h; HGET h #; HLEN h; RENAME h2 h; COPY h h2 REPLACE; \
    SADD s # # # #; SADD s2 # # # #; SREM s # # #; SMEMBERS s; SCARD s; SUNION s s2; SORT s; \
    SORT s LIMIT # #; SINTERSTORE s s s2; SMOVE s2 s #; \
    RPUSH l # # #; LPUSH l #; LPOP l #; LTRIM l # -1; LRANGE l 0 -1; LRANGE l # #; LRANGE l -# -1; \
    ZADD z # # # # # #; ZINCRBY z 1 #; ZREMRANGEBYSCORE z # #; ZPOPMIN z; ZCARD z; ZRANGE z 0 -1; \
    ZRANGE z # # REV; ZRANGEBYSCORE z # #; ZRANGE z # # BYSCORE LIMIT # #; \
    XADD x 1-* f v; XADD x 1-* f v; XADD x MAXLEN # 1-* f v; XLEN x; XRANGE x - + COUNT #; XRANGE x 1-# 1-#; \
    SET str v*10 EX 999; SET str v*200 EX 999; SET str v*400 EX 999; SET str v; GET str; \
    APPEND str v*50; SET h v EX 999; MSET hot 1 str v; INCR hot; GET hot; MGET str hot; KEYS none; \
    DEL h; DEL s z; UNLINK l x; EXPIRE s 0; EXPIRE h 999; FLUSHDB; NOPE; \
    EVAL return(redis.call('del',KEYS[1])) 1 z";

fn policy() -> String {
    [
        rule("read", &format!("max_read_elements = {MAX_READ}")),
        rule("full", &format!("max_elements = {MAX_ELEMENTS}")),
        rule("bytes", "max_read = 150; keys = 'str'"),
        rule("write", "max_write = 300"),
        rule("rate", "max_rate = 20; keys = 'hot'"),
        rule("ttl", "require_ttl = true"),
        rule("deny", "deny = true; commands = 'KEYS'"),
        rule("lazy", "unlink = true; async_flush = true"),
    ]
    .concat()
}

fn random_pipeline(random: &mut Rng) -> Vec<String> {
    let commands: Vec<_> = COMMANDS.split("; ").collect();
    let one = |random: &mut Rng| {
        let mut line = commands[random.usize(..commands.len())].to_string();
        // What empties a key is rare, so that keys get to be full.
        if line.starts_with(['D', 'U', 'F', 'E']) && random.u8(..3) > 0 {
            line = "HSET h # v # v".into();
        }
        while line.contains('#') {
            line = line.replacen('#', &random.u8(1..20).to_string(), 1);
        }
        line
    };
    let mut lines = Vec::new();
    for _ in 0..random.usize(1..6) {
        if random.u8(..5) == 0 {
            let queued: Vec<_> = (0..random.usize(1..5)).map(|_| one(random)).collect();
            lines.extend([vec!["MULTI".into()], queued, vec!["EXEC".into()]].concat());
        } else {
            lines.push(one(random));
        }
    }
    lines
}

/// Runs a refused command on a copy of the data, after what was queued before it.
fn is_over_limit(scratch: &mut Client, queued: &[&str], line: &str, refusal: &str) -> bool {
    let copies = KEYS.map(|key| format!("COPY {key} {key} DB 1")).join("; ");
    scratch.call(&format!("SELECT 1; FLUSHDB; SELECT 0; {copies}; SELECT 1"));
    queued.iter().for_each(|line| drop(scratch.call(line)));
    let number = |reply: String| reply[1..].split('\r').next().unwrap().parse::<usize>().unwrap();
    let length = |scratch: &mut Client| {
        let key = line.split(' ').nth(1).unwrap();
        let counter = ["HLEN", "SCARD", "LLEN", "ZCARD", "XLEN"]["hslzx".find(&key[..1]).unwrap()];
        number(scratch.call(&format!("{counter} {key}")))
    };
    match refusal.split(' ').nth(2).unwrap() {
        "read" => {
            let replies = number(scratch.call(line));
            replies / if line.starts_with("HGETALL") { 2 } else { 1 } > MAX_READ
        }
        "full" => length(scratch) >= MAX_ELEMENTS,
        "bytes" => number(scratch.call("STRLEN str")) > 150,
        _ => true,
    }
}

#[test]
fn every_reply_is_the_direct_one_or_a_refusal_that_changed_nothing() {
    for server in each_server() {
        let model = Server::of_kind(server.kind, &[]);
        let proxy = Proxy::with_config(server.address, &[], &policy());
        let (mut guarded, mut direct, mut scratch) =
            (proxy.client(), model.client(), model.client());
        let mut behind = server.client();
        let mut refusing = std::collections::BTreeSet::new();
        for seed in 0..2500 {
            let lines = random_pipeline(&mut Rng::with_seed(seed));
            let case = format!("{}, seed {seed}: {lines:?}", server.kind);
            guarded.send(&lines.join("; "));
            let mut queued: Option<Vec<&str>> = None;
            for line in &lines {
                let reply = guarded.reply();
                if reply.starts_with("-GUARD ") {
                    let before = queued.as_deref().unwrap_or(&[]);
                    assert!(is_over_limit(&mut scratch, before, line, &reply), "{reply} in {case}");
                    refusing.extend(reply.split(' ').nth(2).map(String::from));
                    // Directly, a command that the server rejects plays its part.
                    direct.call("REFUSED");
                    continue;
                }
                assert_eq!(reply, direct.call(line), "{line} in {case}");
                match line.as_str() {
                    "MULTI" => queued = Some(Vec::new()),
                    "EXEC" => queued = None,
                    line => queued.iter_mut().for_each(|queued| queued.push(line)),
                }
            }
            let digest = format!("DEBUG DIGEST-VALUE {}", KEYS.join(" "));
            assert_eq!(behind.call(&digest), direct.call(&digest), "{case}");
        }
        refusing.remove("rate");
        assert_eq!(Vec::from_iter(refusing), ["bytes", "deny", "full", "read", "ttl", "write"]);
    }
}
