//! Write limits.

use crate::support::{Proxy, Server, command, each_server, eventually};
use serde_json::json;

#[test]
fn a_refusal_keeps_its_place_and_says_what_to_do() {
    for server in each_server() {
        let proxy = Proxy::start(server.address, &["--max-write", "1kb"]);
        let mut client = proxy.client();
        // The first refusal is a stand-in, and the second, once the client is known, is local.
        for _ in 0..2 {
            assert_eq!(
                client.call("SET k old; SET k secret*200; GET k"),
                "+OK\r\n-GUARD rule max-write refused SET: 1200 bytes is over the limit of 1024 (1kb) for one key. \
                 Compress or split the value; nothing was written, so any old value stays\r\n$3\r\nold\r\n"
            );
        }
        assert_eq!(server.stat("errorstat_ERR:count="), 1);
    }
}

#[test]
fn a_refusal_aborts_the_whole_transaction() {
    for server in each_server() {
        let proxy = Proxy::start(server.address, &["--max-write", "1kb"]);
        let replies = proxy.client().call("MULTI; SET a 1; SET b v*2000; SET c 1; EXEC; DBSIZE");
        let codes: Vec<_> = replies.lines().map(|line| line.split(' ').next().unwrap()).collect();
        assert_eq!(codes, ["+OK", "+QUEUED", "-GUARD", "+QUEUED", "-EXECABORT", ":0"]);
    }
}

#[test]
fn the_limit_is_on_what_one_key_is_brought() {
    let server = Server::any(&[]);
    let proxy = Proxy::start(server.address, &["--max-write", "100"]);
    let mut client = proxy.client();
    // Each is at the limit with N = 100, and over it with 101.
    for line in [
        "SET k*500 v*N EX 100",
        "SETEX k 100 v*N",
        "PSETEX k 100000 v*N",
        "SETNX k v*N",
        "GETSET k v*N",
        "APPEND k v*N",
        "SETRANGE k 5000 v*N",
        "MSET a v*100 b v*100 c v*N",
        "MSETNX a v*N b v",
        "MSETEX 2 a v b v*N EX 100",
        "HSET h  v*N",
        "HMSET h  v*N",
        "HSETNX h  v*N",
        "HSETEX h EX 100 FIELDS 1  v*N",
        "LPUSH l v*100 v*100 v*N",
        "LINSERT l BEFORE p*500 v*N",
        "LSET l 0 v*N",
        "SADD s v*N w*100",
        "ZADD z NX CH 0*200 v*N 1 w*100",
        "ZINCRBY z 1 v*N",
        "GEOADD g CH 1 1 w*100 2 2 v*N",
        "XADD x NOMKSTREAM MAXLEN ~ 1000 LIMIT 10 * v*N ",
        "XADD x MINID 5 1-1  v*N",
        "EVAL -*500 1 k*500 v*100 v*N",
        "EVALSHA 0*40 0 v*N",
        "FCALL f 1 k v*N",
        "RESTORE r 0 v*N",
    ] {
        assert!(!client.call(&line.replace("*N", "*100")).starts_with("-GUARD"), "{line}");
        assert!(client.call(&line.replace("*N", "*101")).contains(": 101 bytes is over"), "{line}");
    }
    assert!(client.call("HSET h f*30 v*30 g*30 v*30").contains(": 120 bytes is over"));
    for line in [
        "PUBLISH c v*500",
        "HDEL h v*500",
        "SREM s v*500",
        "PFADD p v*500",
        "SCRIPT LOAD -*500",
        "EVAL_RO -- 0 v*500",
    ] {
        assert!(!client.call(line).starts_with("-GUARD"), "{line}");
    }
}

#[test]
fn no_spelling_gets_past_the_limit() {
    let value = "v".repeat(200);
    for server in each_server() {
        let proxy = Proxy::start(server.address, &["--max-write", "100"]);
        for input in [
            format!("sEt k {value}\r\n"),
            format!("\"S\\x45T\" k \"{value}\"\n"),
            format!("SET k \"a\"{value}\r\n"),
            format!("SET k \"a\"\x0b{value}\r\n"),
            format!("*3\rx$3\rxSETxx$1\r\nk\r\n$200\r\n{value}xx"),
            format!("CLIENT REPLY OFF\r\nSET k {value}\r\n"),
            format!("MONITOR\r\nRESET\r\nMULTI\r\nSET j 1\r\nSET k {value}\r\nEXEC\r\n"),
            format!("*1\r\n$04\r\nPING\r\nSET k {value}\r\n"),
        ] {
            let mut client = proxy.client();
            client.write(input.as_bytes());
            client.half_close();
            client.rest();
            assert_eq!(server.client().call("DBSIZE"), ":0\r\n", "{}: {input:?}", server.kind);
        }
    }
}

#[test]
fn no_byte_of_a_refused_write_reaches_the_server() {
    let server = Server::any(&[]);
    let proxy = Proxy::start(server.address, &["--max-write", "1kb", "--probe-rate", "0"]);
    let before = server.stat("total_net_input_bytes:");
    let small: String = (0..5000).map(|key| format!(" k{key} v*1000")).collect();
    assert!(proxy.client().call(&format!("MSET{small} last v*5000000")).starts_with("-GUARD"));
    assert!(server.stat("total_net_input_bytes:") - before < 400);
    assert_eq!(proxy.client().call(&format!("MSET{small}; DBSIZE")), "+OK\r\n:5000\r\n");
}

#[test]
fn a_write_too_long_to_hold_is_refused_by_name_of_the_cap() {
    let server = Server::any(&[]);
    let proxy = Proxy::start(server.address, &["--max-write", "100mb"]);
    let mut client = proxy.client();
    assert!(client.call("MSET a v*70000000 b v").contains("over the 64mb that can be held"));
    // Here nothing can follow that is over the limit, so nothing has to be held.
    assert_eq!(client.call("SET a v*70000000 EX 100"), "+OK\r\n");
}

#[test]
fn rules_match_by_key_and_shadow_rules_only_count() {
    let server = Server::any(&[]);
    let config = r#"
        [[rule]]
        name = "cache"
        keys = ["cache:*", "page:[0-9]"]
        max_write = "1k"

        [[rule]]
        name = "trial"
        max_write = 500
        mode = "shadow"
    "#;
    let proxy = Proxy::with_config(server.address, &[], config);
    let mut client = proxy.client();
    client.call("CLIENT SETNAME app");
    assert_eq!(
        client.call("SET page:x v*2000; SET cache:a v*1000; MSET a v*600 b v*600"),
        "+OK\r\n".repeat(3)
    );
    assert!(client.call("SET page:7 v*1001").starts_with("-GUARD rule cache "));
    // A script with several keys is counted, but runs.
    assert_eq!(client.call("EVAL return(1) 2 cache:a b v*2000"), ":1\r\n");

    proxy.await_counts();
    let rules = proxy.api("rules")["rules"].clone();
    let counts = |rule: &serde_json::Value| {
        json!([rule["name"], rule["mode"], rule["hits"], rule["enforced"]])
    };
    assert_eq!(
        json!([counts(&rules[0]), counts(&rules[1])]),
        json!([["cache", "enforce", 2, 1], ["trial", "shadow", 5, 0]])
    );
    assert_eq!(rules[1]["last_hit"]["client"]["name"], "app");
    eventually("the hit in the log", || {
        proxy.process.log().contains("rule trial (max_write 500b, shadow): ").then_some(())
    });
    assert!(!proxy.process.log().contains("vvv"));
}

#[test]
fn a_refusal_waits_its_turn_behind_a_blocked_command() {
    let server = Server::any(&[]);
    let proxy = Proxy::start(server.address, &["--max-write", "10"]);
    let mut client = proxy.client();
    client.call("PING");
    client.write(&["BLPOP q 0", "SET k v*11", "PING"].map(command).concat());
    server.client().call("RPUSH q a");
    assert_eq!(
        [client.reply(), client.reply(), client.reply()].map(|reply| reply[..2].to_string()),
        ["*2", "-G", "+P"]
    );
}
