//! `max_read_elements`, `max_read` and `max_elements`.
//!
//! A request passes if its question takes 50 ms, which on a busy machine it may. So a test of a
//! real server waits for each refusal, and the tests of time use a session on a clock of their own.

use crate::support::{
    Client, Proxy, Server, Wire, command, each, each_server, eventually, many, rule,
};
use respguard::{
    command::KeyType,
    detect::{Reading, SECOND},
};

#[track_caller]
fn refusal(client: &mut Client, line: &str) -> String {
    eventually(line, || Some(client.call(line)).filter(|reply| reply.contains("-GUARD ")))
}

#[test]
fn a_read_is_judged_by_what_it_would_return_and_told_what_to_use() {
    for server in each_server() {
        let proxy = Proxy::with_config(server.address, &[], &rule("r", "max_read_elements = 100"));
        let mut client = proxy.client();
        let (members, scored) = (many("#", 300), many("# m#", 300));
        client.call(&format!("HSET h{scored}; SADD s{members}; RPUSH l{members}; ZADD z{scored}"));
        client.call(&format!("ZADD lex{}; SADD few 1000; SADD s2{members}", many("0 m#", 300)));
        client.call(&each("XADD x # f v", 300));
        for (line, alternative) in [
            ("HGETALL h", "HSCAN"),
            ("HKEYS h", "HSCAN"),
            ("HVALS h", "HSCAN"),
            ("HRANDFIELD h 101", "smaller count"),
            ("SMEMBERS s", "SSCAN"),
            ("SRANDMEMBER s -101", "smaller count"),
            ("SUNION few s", "SSCAN"),
            ("SINTER s s2", "SINTERCARD"),
            ("SDIFF s few", "SSCAN"),
            ("SORT s", "LIMIT"),
            ("SORT_RO l LIMIT 0 -1", "LIMIT"),
            ("LRANGE l 0 -1", "pages"),
            ("LRANGE l -101 999", "pages"),
            ("ZRANGE z 0 100 WITHSCORES", "ZSCAN"),
            ("ZRANGE z +inf -inf BYSCORE REV", "ZSCAN"),
            ("ZRANGEBYSCORE z 1000 1100", "ZSCAN"),
            ("ZREVRANGEBYSCORE z 9999 (0 LIMIT 10 101", "ZSCAN"),
            ("ZRANGEBYLEX lex [m1 +", "ZSCAN"),
            ("ZUNION 2 few z", "ZSCAN"),
            ("XRANGE x - +", "COUNT"),
            ("XREVRANGE x + 0 COUNT 101", "COUNT"),
            ("XREAD STREAMS none x 0 0", "COUNT"),
            ("XRANGE x 1 1100", "at least 101"),
            ("XREAD STREAMS x 1198", "COUNT"),
            ("MULTI; LPOP l; LRANGE l 0 -1; EXEC", "EXECABORT"),
            ("SELECT 99; HGETALL h", "HSCAN"),
            ("MULTI; HGETALL h; EXEC", "EXECABORT"),
        ] {
            let reply = refusal(&mut client, line);
            assert!(reply.contains("the limit is 100") && reply.contains(alternative), "{reply}");
        }
        assert!(
            refusal(&mut client, "HGETALL h")
                .contains("rule r refused HGETALL: it would read 300 elements")
        );
        let passing = "HGET h 1000; HLEN h; HSCAN h 0 COUNT 999; HRANDFIELD h 100; SSCAN s 0; \
            SINTER s few; SINTER s none; SDIFF few s; SORT s LIMIT 0 9; SORT s STORE copy; \
            SUNIONSTORE copy s; LRANGE l 0 9; LRANGE l -100 -1; LRANGE l 200 999; LRANGE l 5 1; \
            ZRANGE z 0 99; ZRANGEBYSCORE z 1000 (1100; ZRANGEBYSCORE z -inf +inf LIMIT 200 -1; \
            ZRANGEBYSCORE z +inf -inf; ZRANGEBYLEX lex [m12 +; ZRANGEBYSCORE z a b; SMEMBERS h; \
            XRANGE x - + COUNT 100; XRANGE x 1200 +; XREAD STREAMS x 1199; XREAD COUNT 9 STREAMS x 0; LPOP l 150";
        assert_eq!(client.refused(passing), [""; 0], "{}", server.kind);
    }
}

#[test]
fn a_limit_on_bytes_covers_strings_and_collections_that_were_never_read() {
    for server in each_server() {
        let proxy = Proxy::with_config(server.address, &[], &rule("r", "max_read = '20kb'"));
        let mut client = proxy.client();
        client.call("SET a v*20481; SET b v*15000; SET c v*15000; SET d v*20480");
        client.call(&each("HSET h f# v*1000", 60));
        eventually("an estimate", || {
            proxy.big_key("h", 0).filter(|row| row["bytes"].as_u64() > Some(30_000))
        });
        assert!(
            refusal(&mut client, "GET a")
                .contains("would read 20481 bytes, and the limit is 20480 (20kb)")
        );
        for line in ["MGET b c", "GETRANGE a 0 -1", "HGETALL h", "HVALS h"] {
            refusal(&mut client, line);
        }
        let passing =
            "GET d; MGET b none; GETRANGE a 0 999; HKEYS h; HGET h f1000; GETDEL a; GET a";
        assert_eq!(client.refused(passing), [""; 0]);
    }
}

#[test]
fn a_hash_whose_values_became_small_is_let_go() {
    let server = Server::any(&[]);
    for flags in [&[][..], &["--probe-rate", "0"]] {
        let proxy = Proxy::with_config(server.address, flags, &rule("r", "max_read = '150kb'"));
        let mut client = proxy.client();
        server.client().call(&format!("HSET h{}", many("# v*70", 3000)));
        refusal(&mut client, "HGETALL h");
        server.client().call(&format!("HSET h{}", many("# v", 3000)));
        eventually("the hash to be let go", || {
            client.refused("HGETALL h").is_empty().then_some(())
        });
    }
}

#[test]
fn a_read_of_many_keys_is_judged_by_all_of_them_even_just_before_a_half_close() {
    let server = Server::any(&[]);
    let proxy =
        Proxy::with_config(server.address, &["--probe-rate", "0"], &rule("r", "max_read = '1mb'"));
    eventually("a refusal", || {
        let mut client = proxy.client();
        client.call(&each("SET k# v*11000", 300));
        client.send(&format!("MGET{}", many("k#", 300)));
        client.half_close();
        client.rest().contains("it would read 3300000 bytes").then_some(())
    });
}

#[test]
fn a_full_collection_may_shrink_and_be_updated_but_not_grow() {
    for server in each_server() {
        let proxy = Proxy::with_config(server.address, &[], &rule("r", "max_elements = 50"));
        let mut client = proxy.client();
        let (members, scored) = (many("#", 50), many("# m#", 50));
        client.call(&format!("HSET h{scored}; SADD s{members}; RPUSH l{members}; ZADD z{scored}"));
        client.call(&format!("{}; XLEN x", each("XADD x # f v", 50)));
        for line in [
            "HSET h # v",
            "HSET h 1000 v # v",
            "HINCRBY h # 1",
            "SADD s #",
            "LPUSH l v",
            "ZADD z 1 #",
            "ZINCRBY z 1 #",
            "XADD x * f v",
            "XADD x MAXLEN 999 * f v",
        ] {
            let reply = eventually(line, || {
                let line = line.replace('#', &fastrand::u64(..).to_string());

                Some(client.call(&line)).filter(|reply| reply.starts_with("-GUARD"))
            });
            assert!(reply.contains("and the limit is 50. Remove some"), "{reply}");
        }
        for line in ["HSET h 1000 new 1001 new", "SADD s 1000", "ZINCRBY z 1 m1000"] {
            eventually(line, || client.refused(line).is_empty().then_some(()));
        }
        let passing = "ZADD z XX 1 new; LSET l 0 v; XADD x MAXLEN 50 * f v; XADD x MINID 5 * f v; \
            RPUSH other v; LMOVE other l LEFT LEFT; SREM s 1000; LTRIM l 0 9; LPUSH l v; \
            MULTI; DEL h; HSET h f v; EXEC; HSET h g v; ZREMRANGEBYRANK z 0 9; ZADD z 1 new";
        assert_eq!(client.refused(passing), [""; 0]);
    }
}

#[test]
fn a_key_that_is_replaced_around_the_proxy_is_let_go_even_without_the_prober() {
    let server = Server::any(&[]);
    let proxy = Proxy::with_config(
        server.address,
        &["--probe-rate", "0"],
        &rule("r", "max_read_elements = 100"),
    );
    let mut client = proxy.client();
    server.client().call(&format!("HSET h{}", many("# v", 300)));
    assert!(client.call("HGETALL h").starts_with("*600"), "an unknown size passes");
    refusal(&mut client, "HGETALL h");
    server.client().call("DEL h; HSET h f v");
    eventually("the key to be let go", || client.call("HGETALL h").starts_with("*2").then_some(()));
}

#[test]
fn a_client_without_the_right_to_ask_is_guarded_by_the_prober_and_a_stranger_is_told_nothing() {
    for server in each_server() {
        let mut admin = server.client();
        admin.call("ACL SETUSER app on >pw ~* +hgetall; ACL SETUSER default >secret");
        let upstream = format!("redis://:secret@{}", server.address);
        let proxy = Proxy::with_config(upstream, &[], &rule("r", "max_read_elements = 100"));
        let mut app = proxy.client();
        admin.call(&format!("HSET h{}", many("# v", 300)));
        app.call("AUTH app pw; HGETALL h");
        refusal(&mut app, "HGETALL h");
        assert!(proxy.client().call("HGETALL h").starts_with("-NOAUTH"));
    }
}

/// A session that has seen `h` with 300 fields, against a limit of 100.
fn knowing_a_big_hash(mode: &str) -> Wire {
    let mut wire =
        Wire::with_config(&rule("r", &format!("max_read_elements = 100; mode = '{mode}'")));
    for _ in 0..2 {
        wire.request(&command("HLEN h"));
        wire.reply(b":300\r\n");
        wire.wait(1);
    }
    wire
}

fn is_refused_locally(wire: &mut Wire) -> bool {
    wire.session.upstream_outbox().is_empty() && wire.reply(b"").starts_with(b"-GUARD")
}

#[test]
fn a_fresh_size_refuses_at_once_and_an_old_one_is_asked_again() {
    let mut wire = knowing_a_big_hash("enforce");
    assert!(wire.request(&command("HGETALL h")).is_empty() && is_refused_locally(&mut wire));

    wire.wait(48 * 3600 * SECOND);
    wire.shared.keys.sweep(wire.now);
    assert_eq!(wire.request(&command("HGETALL h")), command("HLEN h"));
    assert!(
        wire.reply(b":301\r\n").starts_with(b"-GUARD rule r refused HGETALL: it would read 301")
    );

    wire.wait(5 * SECOND);
    assert_eq!(wire.request(&command("HGETALL h")), command("HLEN h"));
    assert_eq!((wire.reply(b":100\r\n"), wire.request(b"")), (vec![], command("HGETALL h")));
}

#[test]
fn a_request_passes_after_50_ms_and_the_late_answer_serves_the_next() {
    let mut wire = knowing_a_big_hash("enforce");
    wire.wait(5 * SECOND);
    assert_eq!(wire.request(&command("HGETALL h")), command("HLEN h"));
    assert_eq!(wire.wait(49_999), b"");
    assert_eq!(wire.wait(1), command("HGETALL h"));
    assert_eq!(wire.reply(b":300\r\n-ERR late\r\n"), b"-ERR late\r\n");
    assert!(wire.request(&command("HGETALL h")).is_empty() && is_refused_locally(&mut wire));
}

#[test]
fn a_shrinking_command_ahead_in_the_pipeline_is_waited_for() {
    for shrinking in [
        "DEL h",
        "ZREMRANGEBYRANK h 0 9",
        "FLUSHDB",
        "COPY a h DB 0",
        "PEXPIRE h 9",
        "RENAME other h",
        "EXPIRE h 0",
        "EVAL s 1 h",
    ] {
        let mut wire = knowing_a_big_hash("enforce");
        let pipeline = [command(shrinking), command("HGETALL h")].concat();
        assert_eq!(wire.request(&pipeline), [command(shrinking), command("HLEN h")].concat());
        assert_eq!(wire.reply(b":1\r\n:0\r\n"), b":1\r\n");
        assert_eq!(wire.request(b""), command("HGETALL h"), "{shrinking}");
    }
}

#[test]
fn a_rule_in_shadow_never_holds_or_asks() {
    let mut wire = knowing_a_big_hash("shadow");
    wire.wait(5 * SECOND);
    assert_eq!(wire.request(&command("HGETALL h")), command("HGETALL h"));
    assert_eq!(
        wire.tally.rules.values().map(|rule| (rule.hits, rule.enforced)).next(),
        Some((1, 0))
    );
}

#[test]
fn without_the_prober_a_stale_size_is_asked_ahead_of_a_transaction() {
    let mut wire = knowing_a_big_hash("enforce");
    wire.wait(5 * SECOND);
    let transaction = ["MULTI", "GET k", "HGETALL h", "EXEC"].map(command).concat();
    assert_eq!(wire.request(&transaction), command("HLEN h"));
    wire.reply(b":300\r\n");
    let sent = String::from_utf8(wire.request(b"")).unwrap();
    assert!(
        sent.contains("MULTI") && sent.contains("GUARD rule r") && !sent.contains("\nHGETALL"),
        "{sent}"
    );
}

#[test]
fn counted_removals_lower_a_length_without_another_question() {
    let mut wire = knowing_a_big_hash("enforce");
    let removal = command(&format!("HDEL h{}", many("#", 150)));
    assert_eq!(wire.request(&[&removal[..], &command("HGETALL h")].concat()), removal);
    assert!(
        wire.reply(b":150\r\n")
            .starts_with(b":150\r\n-GUARD rule r refused HGETALL: it would read 150 ")
    );
    let sent = wire.request(&[&removal[..], &command("HGETALL h")].concat());
    assert!(sent.ends_with(&command("HLEN h")), "the next one may take it below the limit");
}

#[test]
fn an_opaque_connection_is_not_refused_on_a_key_that_it_may_have_shrunk() {
    let mut wire = knowing_a_big_hash("enforce");
    wire.request(&command("CLIENT REPLY OFF"));
    assert!(String::from_utf8(wire.request(&command("HGETALL h"))).unwrap().contains("GUARD"));
    wire.request(&command("HDEL h f"));
    wire.wait(1);
    let key = wire.shared.keys.hasher().key(0, b"h");
    wire.shared.keys.pin(key, wire.now);
    let overtaking = Reading {
        asked: wire.now,
        key_type: Some(KeyType::Hash),
        length: Some(300),
        ..Reading::default()
    };
    wire.shared.keys.take_probe(key, Some(&overtaking), wire.now);
    assert_eq!(wire.request(&command("HGETALL h")), command("HGETALL h"));
}

#[test]
fn a_write_to_a_full_key_whose_answer_is_late_goes_as_the_last_one_did() {
    for (last_existed, is_refused) in [(None, false), (Some(1), false), (Some(0), true)] {
        let mut wire = Wire::with_config(&rule("r", "max_elements = 100"));
        for _ in 0..2 {
            wire.request(&command("HLEN h"));
            wire.reply(b":100\r\n");
            wire.wait(1);
        }
        if let Some(existed) = last_existed {
            assert_eq!(wire.request(&command("HSET h a v")), command("HEXISTS h a"));
            wire.reply(format!(":{existed}\r\n").as_bytes());
            if !wire.request(b"").is_empty() {
                wire.reply(b":0\r\n");
            }
        }
        assert_eq!(wire.request(&command("HSET h b v")), command("HEXISTS h b"));
        assert_eq!(wire.wait(50_000) != command("HSET h b v"), is_refused);
    }
}

#[test]
fn a_burst_of_single_writes_is_stopped_at_the_limit_before_any_probe() {
    let mut wire = Wire::with_config(&rule("r", "max_elements = 1000; keys = 'h'"));
    let is_let_through = |length: &u64| {
        let write = command(&format!("HSET h {length} v"));
        let mut sent = wire.request(&write);
        if sent != write {
            let answers = [("HLEN", format!(":{length}\r\n")), ("HEXISTS", ":0\r\n".into())];
            let asked = answers
                .into_iter()
                .filter(|(name, _)| String::from_utf8_lossy(&sent).contains(name));
            wire.reply(asked.map(|(_, answer)| answer).collect::<String>().as_bytes());
            sent = wire.request(b"");
        }
        wire.reply(b":1\r\n");
        wire.wait(20);
        sent == write
    };
    assert_eq!((0..2000).take_while(is_let_through).count(), 1000);
}

#[test]
fn a_key_is_still_guarded_after_a_restart_unless_its_name_is_secret() {
    let (server, data) = (Server::any(&[]), tempfile::tempdir().unwrap());
    let config = format!("redact = 'secret'\n{}", rule("r", "max_read_elements = 100"));
    let start = || {
        Proxy::with_config(server.address, &["--data-dir", data.path().to_str().unwrap()], &config)
    };
    let mut first = start();
    first.client().call(&format!("RPUSH l{0}; RPUSH secret{0}", many("#", 9000)));
    first.process.signal(rustix::process::Signal::TERM);
    first.process.wait();
    let second = start();
    assert_eq!(second.api("big")["keys"].as_array().unwrap().len(), 1);
    assert!(second.big_key("l", 0).is_some());
    refusal(&mut second.client(), "LRANGE l 0 -1");
}

#[test]
fn removals_of_earlier_transactions_do_not_add_up_to_let_a_read_through() {
    let mut wire = knowing_a_big_hash("enforce");
    let removal = format!("HDEL h{}", many("#", 150));
    for _ in 0..3 {
        wire.request(&["MULTI", &removal, "EXEC"].map(command).concat());
        wire.reply(b"+OK\r\n+QUEUED\r\n*1\r\n:0\r\n");
        wire.wait(1);
    }
    wire.request(&command("MULTI"));
    let sent = wire.request(&command("HGETALL h"));
    assert!(String::from_utf8(sent).unwrap().contains("GUARD"));
}
