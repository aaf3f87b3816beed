//! What traffic alone shows of big keys. Sizes are shared at once, so no test here has to wait.

use crate::support::{Client, Proxy, Server, each_server, eventually};
use serde_json::Value;

const PASSIVE: &[&str] = &["--probe-rate", "0"];

/// A key's type, bytes and elements: `>` marks a lower bound and `~` an estimate.
fn size(proxy: &Proxy, key: &str, db: u32) -> String {
    let Some(row) = proxy.big_key(key, db) else { return "unlisted".into() };
    let measure = |name: &str| match row[format!("{name}_known")]["certainty"].as_str() {
        Some("exact") => row[name].to_string(),
        Some("at_least") => format!(">{}", row[name]),
        Some(_) => format!("~{}", row[name]),
        None => "-".into(),
    };
    format!("{} {} {}", row["type"].as_str().unwrap(), measure("bytes"), measure("elements"))
}

fn many(pattern: &str) -> String {
    crate::support::many(pattern, 6000)
}

/// Runs each step on every server in both protocols, and checks the size of `k` after it.
/// A step that starts with `!` goes around the proxy.
fn check(steps: &[(&str, &str)]) {
    for server in each_server() {
        let proxy = Proxy::start(server.address, PASSIVE);
        for protocol in [2, 3] {
            let mut client = proxy.client();
            client.call(&format!("HELLO {protocol}; FLUSHALL"));
            for (commands, expected) in steps {
                let (direct, through) = commands
                    .strip_prefix('!')
                    .map_or(("PING", *commands), |rest| rest.split_once(" | ").unwrap());
                server.client().call(direct);
                client.call(through);
                assert_eq!(
                    size(&proxy, "k", 0),
                    *expected,
                    "{} RESP{protocol}: {commands:.80}",
                    server.kind
                );
            }
        }
    }
}

#[test]
fn strings_are_measured_from_writes_reads_and_lengths() {
    check(&[
        ("SET k v*10240", "unlisted"),
        ("APPEND k v", "string 10241 -"),
        ("SET k v NX", "string 10241 -"),
        ("SET k v*20000 XX GET", "string 20000 -"),
        ("LPUSH k wrong-type", "string 20000 -"),
        ("SETBIT k 1 1", "string ~20000 -"),
        ("GETSET k v", "unlisted"),
        ("SETNX k v*20000", "unlisted"),
        ("MSET a v k v*30000 b v", "string 30000 -"),
        ("!SET k v*40000 | MGET a none k b", "string 40000 -"),
        ("GETDEL k", "unlisted"),
        ("!SET k v*50000 | GETRANGE k 0 19999", "string >20000 -"),
        ("STRLEN k", "string 50000 -"),
        ("!DEL k | GET k", "unlisted"),
        ("BITOP OR k a; SETRANGE k 99999 v", "string 100000 -"),
        ("!DEL k; HSET k f v | HGET k f", "unlisted"),
    ]);
}

#[test]
fn a_hash_counts_fields_and_a_sorted_set_counts_members() {
    check(&[
        (&format!("!HSET k{} | HGETALL k", many("# v")), "hash 30000 6000"),
        ("HSET k new value", "hash 30008 6001"),
        ("HSET k new other", "hash ~30008 6001"),
        ("MGET k", "hash ~30008 6001"),
        (&format!("HDEL k{}", many("#")), "unlisted"),
        (&format!("HSET k{}", many("# v")), "hash >30000 >6000"),
        ("HKEYS k", "hash >30000 6001"),
        ("DEL k; HSET k f v*20000", "hash >20001 >1"),
        ("HSET k seen 1; HSET k seen 2; HMSET k seen 3; HDEL k seen", "hash ~20006 ~1"),
        ("HINCRBY k a 1; HINCRBY k b 1; HINCRBY k c 1; HLEN k", "hash ~20006 4"),
        ("HSET k f v", "unlisted"),
        ("!HSET k f v*30000 | HGET k f; HDEL k a b c", "hash ~30000 >0"),
        ("HDEL k f", "unlisted"),
        ("HSET k a 1 f v*20000; HSET k a 2 f v*30000", "hash ~30003 >2"),
        ("!DEL k | TYPE k", "unlisted"),
        (&format!("ZADD k CH{}", many("1 #")), "zset ~24000 ~6000"),
        ("!DEL k; SET k v | ZCARD k", "unlisted"),
        (
            &format!("!DEL k; ZADD k{} | ZRANGE k 0 5499 WITHSCORES", many("#.5 #")),
            "zset >22000 >5500",
        ),
        ("ZRANGE k 0 -1 WITHSCORES", "zset 24000 6000"),
        (
            "ZRANGEBYSCORE k 0 -1; ZRANGEBYSCORE k +inf -inf; ZRANGE k 0 -1 BYSCORE; ZPOPMIN k 0",
            "zset 24000 6000",
        ),
        ("ZPOPMIN k 10; BZPOPMAX none k 0; ZMPOP 1 k MIN COUNT 9", "zset 23920 5980"),
        ("ZREMRANGEBYRANK k 0 2989", "zset ~11960 2990"),
        ("ZRANGEBYSCORE k -inf +inf", "zset 11960 2990"),
        ("ZREMRANGEBYRANK k 0 -1", "unlisted"),
    ]);
}

#[test]
fn lists_sets_and_streams_are_followed_as_they_change() {
    check(&[
        (&format!("RPUSH k{}", many("#")), "list 24000 6000"),
        ("LPUSH k v; LRANGE k 0 9; LINSERT k BEFORE none v", "list 24001 6001"),
        ("LPOP k; BRPOP none k 0; LMOVE k other LEFT LEFT", "list 23992 5998"),
        ("LTRIM k 0 2998", "list ~11996 2999"),
        ("LTRIM k -100 -1", "unlisted"),
        (&format!("!RPUSH k{} | RPUSH k v", many("#")), "list >1 6101"),
        (&format!("!SADD s{} | SUNIONSTORE k s", many("#")), "set - 6000"),
        ("SMEMBERS k", "set 24000 6000"),
        ("DEL k; SADD k member; SRANDMEMBER k -6000", "unlisted"),
        ("SORT s STORE k", "list - 6000"),
        ("DEL k; XADD k 1-1 f v*20000", "stream >20001 >1"),
        ("XADD k 1-2 f v; XRANGE k - +", "stream 20009 2"),
        ("XADD k MINID 2 2-1 f v*20000; XADD k MINID 3 3-1 f v*20000", "stream ~20009 ~2"),
        ("XTRIM k MAXLEN 0", "unlisted"),
    ]);
}

#[test]
fn each_command_of_a_transaction_counts_only_if_it_ran() {
    check(&[
        ("MULTI; SET k v*20000; DISCARD", "unlisted"),
        ("MULTI; SET k v*20000; NOPE; EXEC", "unlisted"),
        ("MULTI; SET a v; SET k v*20000; INCR a; EXEC", "string 20000 -"),
        ("!SET k v*30000 | MULTI; GET a; MGET a k; PING; EXEC", "string 30000 -"),
        ("MULTI; GET k; DEL k; EXEC", "unlisted"),
    ]);
}

#[test]
fn keys_move_and_leave_with_the_commands_that_move_and_drop_them() {
    check(&[
        ("SET a v*20000; RENAME a k", "string 20000 -"),
        ("SET a v; RENAMENX a k; COPY a k", "string 20000 -"),
        ("COPY k b; RENAME a k", "unlisted"),
        ("COPY b k REPLACE", "string 20000 -"),
        ("MOVE k 1", "unlisted"),
        ("SWAPDB 0 1", "string 20000 -"),
        ("SELECT 1; FLUSHDB; SELECT 0", "string 20000 -"),
        ("FLUSHDB", "unlisted"),
        ("SET k v*20000; UNLINK a k", "unlisted"),
        ("SET k v*20000; EXPIRE k 0", "unlisted"),
        ("SET k v*20000 EXAT 1", "unlisted"),
        ("SET k v*20000; EVAL redis.call('del',KEYS[1]) 1 k", "string ~20000 -"),
        ("EXISTS k", "unlisted"),
    ]);
}

#[test]
fn hsetex_tells_a_large_field_from_its_small_neighbours() {
    for server in
        each_server().filter(|server| server.client().call("HSETEX").contains("wrong number"))
    {
        let proxy = Proxy::start(server.address, PASSIVE);
        let mut client = proxy.client();
        client.call("HSETEX k EX 100 FIELDS 1 f v*20000; HSETEX k EX 100 FIELDS 1 seen 1");
        assert_eq!(size(&proxy, "k", 0), "hash ~20001 ~1");
        client.call("HSETEX k EX 100 FIELDS 1 f v");
        assert_eq!(size(&proxy, "k", 0), "unlisted");
    }
}

#[test]
fn any_sign_that_a_key_is_missing_takes_it_off_the_list() {
    let signs = [
        "!DEL k | EXPIRE k 100",
        "!DEL k | DUMP k",
        "!DEL k | MEMORY USAGE k",
        "!DEL k | SET k v XX",
        "!DEL k | INCR k",
        "!DEL k | ZSCAN k 0",
        "!DEL k | ZRANDMEMBER k",
        "!DEL k | ZREVRANGEBYSCORE k +inf -inf",
    ];
    let listed = (
        "DEL k; ZADD k 1 v*20000; TYPE k; EXPIRE k 100 XX; ZSCAN k 0 MATCH x; GET k",
        "zset >20000 >1",
    );
    check(&signs.into_iter().flat_map(|sign| [listed, (sign, "unlisted")]).collect::<Vec<_>>());
}

#[test]
fn a_key_leaves_when_it_expires_unless_that_was_called_off() {
    let server = Server::any(&[]);
    let proxy = Proxy::start(server.address, PASSIVE);
    proxy.client().call(
        "MULTI; SET kept v*20000 PX 300; PERSIST kept; SET a v*20000 PX 300; PSETEX b 300 v*20000; \
         HSET c f v*20000; PEXPIRE c 300; SET d v*20000 PX 300; SET d v*20000 KEEPTTL; EXEC",
    );
    eventually("the others to expire", || {
        (proxy.api("big")["keys"].as_array().unwrap().len() == 1).then_some(())
    });
    assert!(proxy.big_key("kept", 0).is_some());
}

#[test]
fn a_big_reply_of_small_keys_or_from_a_script_is_not_a_big_key() {
    let server = Server::any(&[]);
    let proxy = Proxy::start(server.address, PASSIVE);
    proxy.client().call(
        "SET k v*6000; MGET k k k; MGET k k; EVAL return(ARGV[1]) 1 k v*50000; INCRBY n 900000",
    );
    proxy.await_counts();
    let report = proxy.api("big");
    assert_eq!(report["keys"], Value::Array(Vec::new()));
    let replies = report["replies"].as_array().unwrap().iter();
    let replies: Vec<_> = replies
        .map(|reply| format!("{} {} {}", reply["command"], reply["bytes"], reply["count"]))
        .collect();
    assert_eq!(replies, ["\"EVAL\" 50000 1", "\"MGET\" 18000 2"]);
}

#[test]
fn a_row_has_its_level_and_who_last_read_and_wrote_and_is_logged_once() {
    let server = Server::any(&[]);
    let proxy = Proxy::start(server.address, PASSIVE);
    let named = |name| {
        let mut client: Client = proxy.client();
        client.call(&format!("CLIENT SETNAME {name}"));
        client
    };
    named("writer").call("SET large v*102400; SET big v*102401; SETRANGE critical 10485760 v");
    named("reader").call("GET big");
    let keys = proxy.api("big")["keys"].as_array().unwrap().clone();
    assert!(keys.iter().all(|row| row["key"] == row["level"] && row["certainty"] == "exact"));
    assert_eq!(
        keys.iter().map(|row| &row["source"]).collect::<Vec<_>>(),
        ["length", "reply", "request"]
    );
    assert_eq!(
        [&keys[1]["last_read"]["client"]["name"], &keys[1]["last_write"]["client"]["name"]],
        ["reader", "writer"]
    );

    proxy.await_counts();
    named("reader").call("GET big");
    proxy.await_counts();
    let log = proxy.process.log();
    assert_eq!(
        ["large", "big", "critical"].map(|key| log.matches(&format!("key \"{key}\"")).count()),
        [0, 1, 1],
        "{log}"
    );
}
