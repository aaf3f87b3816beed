//! `deny`, `require_ttl`, `max_rate` and flushes; whom a rule matches; and what shadow reports.

use crate::support::{Proxy, Server, Wire, command, each, each_server, eventually, many, rule};
use respguard::{
    config::{Rule, RuleEffect},
    detect::SECOND,
    policy::Policy,
};
use serde_json::json;

#[test]
fn a_rule_matches_by_key_exception_command_database_and_caller_even_in_one_pipeline() {
    let config = [
        rule("keys", "deny = true; keys = 'a:*'; except = 'a:ok*'; commands = ['set', 'MGET']"),
        rule("db", "deny = true; db = 3"),
        rule("name", "deny = true; clients = 'name:cron*'; commands = 'GET'"),
        rule("user", "max_write = 5; clients = 'user:batch'"),
        rule("near", "deny = true; clients = '127.0.0.0/8'; keys = 'near'"),
        rule("far", "deny = true; clients = '10.0.0.0/8'"),
    ];
    for server in each_server() {
        server.client().call("ACL SETUSER batch on >pw ~* +@all");
        let proxy = Proxy::with_config(server.address, &[], &config.concat());
        let refused = proxy.client().refused(
            "SET a:1 v; SET a:ok v; GET a:1; MGET b a:2; GET near; SELECT 3; PING; SELECT 99; GET 1; \
             SELECT 0; GET 2; CLIENT SETNAME cron-1; GET 3; AUTH batch wrong; SET 4 v*6; \
             AUTH batch pw; SET 5 v*6; RESET; GET 6; SET 7 v*6; SELECT 3; MULTI; SELECT 0; DISCARD; GET 8",
        );
        assert_eq!(
            refused,
            ["SET a:1 v", "MGET b a:2", "GET near", "PING", "GET 1", "GET 3", "SET 5 v*6", "GET 8"]
        );
    }
}

#[test]
fn every_rule_that_is_broken_counts_and_the_first_enforced_one_is_named() {
    let config = [
        rule("shadow", "deny = true; keys = 'k'; mode = 'shadow'"),
        rule("first", "require_ttl = true"),
        rule("second", "max_write = 1"),
        rule("rate", "max_rate = 1"),
    ];
    let server = Server::any(&[]);
    let proxy = Proxy::with_config(server.address, &[], &config.concat());
    let reply = proxy.client().call("SET k long; SET k long; GET k");
    assert!(
        reply.matches("-GUARD rule first ").count() == 2 && reply.ends_with("$-1\r\n"),
        "{reply}"
    );
    proxy.await_counts();
    let counts =
        ["shadow", "first", "second", "rate"].map(|name| proxy.rule(name).unwrap()["hits"].clone());
    assert_eq!(counts, [3, 2, 2, 0]);
}

#[test]
fn a_denied_key_cannot_hide_behind_a_long_request() {
    let server = Server::any(&[]);
    let proxy = Proxy::with_config(server.address, &[], &rule("r", "deny = true; keys = 'no'"));
    let long = many("key-with-a-fairly-long-name:#", 150_000);
    for line in [
        format!("DEL no{long}"),
        format!("DEL{long} no"),
        "MSET a v*900000 no v".into(),
        "MSET a v*70000000 no v".into(),
    ] {
        assert!(proxy.client().call(&format!("PING; {line}")).contains("-GUARD rule r"));
    }
    assert_eq!(proxy.client().call("DBSIZE; SET a v*70000000"), ":0\r\n+OK\r\n");
}

#[test]
fn only_a_plain_set_needs_a_ttl_and_keys_left_without_one_are_reported() {
    for server in each_server() {
        let proxy =
            Proxy::with_config(server.address, &[], &rule("r", "require_ttl = true; keys = 'c:*'"));
        let mut client = proxy.client();
        let refused = client.refused(
            "CLIENT SETNAME app; SET c:1 v; SET c:1 v NX GET; SET c:1 v*300000; SET c:1; SET other v; \
             SET c:2 v*300000 px 99999; SET c:2 v KEEPTTL; SETEX c:3 99 v; MULTI; SET c:4 v; EXEC; \
             HSET c:5 f v; HSET c:6 f v; EXPIRE c:6 99",
        );
        assert_eq!(refused, ["SET c:1 v", "SET c:1 v NX GET", "SET c:1 v*300000"]);
        let reported = || {
            let found = proxy.rule("r").unwrap()["without_ttl"].as_array().unwrap().clone();
            assert!(found.iter().all(|key| key["client"]["name"] == "app"));
            let mut keys = Vec::from_iter(found.iter().map(|key| key["key"].to_string()));
            keys.sort();
            keys.join(" ")
        };
        eventually("the report", || (reported() == r#""c:4" "c:5""#).then_some(()));
        assert!(proxy.says("rule list").contains("\"c:5\", after HSET by app@127.0.0.1"));
    }
}

#[test]
fn a_rate_holds_across_threads_spares_the_server_and_touches_no_other_key() {
    let server = Server::any(&[]);
    let proxy = Proxy::with_config(
        server.address,
        &["--threads", "4"],
        &rule("r", "max_rate = 10; keys = 'sale:*'"),
    );
    let mut clients: Vec<_> = (0..40).map(|_| proxy.client()).collect();
    let start = std::time::Instant::now();
    let flood = format!("PING; {}", each("GET sale:hot; GET sale:#; GET other", 5));
    let mut passed = 0;
    for (index, client) in clients.iter_mut().enumerate() {
        client.call("PING");
        let flood = flood.replace("sale:1", &format!("sale:{index}:"));
        let refused = client.refused(&flood);
        assert!(refused.iter().all(|line| *line == "GET sale:hot"), "{refused:?}");
        passed += 5 - refused.len() as u64;
    }
    assert!((10..=10 * (start.elapsed().as_secs() + 2)).contains(&passed), "{passed}");
    assert_eq!(server.stat("cmdstat_get:calls="), passed + 2 * 5 * 40);
    assert_eq!(server.stat("errorstat_ERR:count="), 0);
}

#[test]
fn a_rate_starts_anew_each_second_and_a_refused_command_costs_its_other_keys_nothing() {
    let mut wire = Wire::with_config(&rule("r", "max_rate = 2"));
    wire.request(&command("PING"));
    wire.reply(b"+PONG\r\n");
    let mut passes = |line: &str, wait| {
        wire.wait(wait);
        !wire.request(&command(line)).is_empty()
    };
    let lines = ["GET a", "MGET a a", "MGET b a", "MGET a b", "GET b", "GET b", "GET b"];
    assert_eq!(lines.map(|line| passes(line, 0)), [true, true, false, false, true, true, false]);
    assert_eq!([passes("GET a", SECOND - 1000), passes("GET a", 1000)], [false, true]);
}

#[test]
fn a_stranger_cannot_use_up_a_rate() {
    let mut wire = Wire::with_config(&rule("r", "max_rate = 2"));
    assert_eq!(wire.request(&command("GET k")), command("GET k"));
    wire.reply(b"-NOAUTH\r\n");
    for _ in 0..5 {
        assert_eq!(wire.request(&command("GET k")), command("PING"));
        assert_eq!((wire.reply(b"-NOAUTH\r\n"), wire.request(b"")), (vec![], command("GET k")));
        wire.reply(b"-NOAUTH\r\n");
    }
    wire.request(&command("AUTH pw"));
    wire.reply(b"+OK\r\n");
    assert_eq!(wire.request(&command("GET k")), command("GET k"));
}

#[test]
fn a_change_of_rules_in_the_middle_of_a_request_never_tears_it() {
    let request = command("MSET a v*20 b v*20");
    let denying = || vec![Rule { keys: vec!["b".into()], ..Rule::new("r", RuleEffect::Deny) }];
    for at in 1..request.len() {
        for (before, after) in [(Vec::new(), denying()), (denying(), Vec::new())] {
            let mut wire = Wire::new(before, 1);
            let mut sent = wire.request(&request[..at]);
            wire.policy = Policy::new(after, false, &wire.shared.catalog);
            sent.extend(wire.request(&request[at..]));
            assert!(
                sent == request || sent.starts_with(b"*1\r\n"),
                "{at}: {}",
                sent.escape_ascii()
            );
        }
    }
}

#[test]
fn a_flush_without_a_mode_goes_async_only_if_asked() {
    for (flags, is_lazy) in [(&["--unlink"][..], false), (&["--unlink", "--async-flush"], true)] {
        let server = Server::any(&["--lazyfree-lazy-user-flush", "no"]);
        let (proxy, mut monitor) = (Proxy::start(server.address, flags), server.client());
        monitor.call("MONITOR");
        let replies =
            proxy.client().call("FLUSHDB; flushall; FLUSHDB SYNC; MULTI; FLUSHDB; EXEC; ECHO end");
        assert_eq!(replies, "+OK\r\n+OK\r\n+OK\r\n+OK\r\n+QUEUED\r\n*1\r\n+OK\r\n$3\r\nend\r\n");
        let seen =
            std::iter::repeat_with(|| monitor.reply()).take_while(|line| !line.contains("ECHO"));
        assert_eq!(
            seen.filter(|line| line.contains("\"ASYNC\"")).count(),
            if is_lazy { 3 } else { 0 }
        );
    }
}

#[test]
fn shadow_refuses_nothing_and_shows_how_many_which_keys_and_which_callers() {
    let server = Server::any(&[]);
    let proxy = Proxy::with_config(
        server.address,
        &[],
        &rule("r", "max_read_elements = 100; mode = 'shadow'"),
    );
    let (mut web, mut cron) = (proxy.client(), proxy.client());
    web.call(&format!("CLIENT SETNAME web; RPUSH l{}; ZADD z{}", many("#", 200), many("# #", 200)));
    assert!(web.refused("LRANGE l 0 -1; LRANGE l 0 -1; LRANGE l 0 9").is_empty());
    assert!(
        cron.refused("CLIENT SETNAME cron; ZRANGEBYSCORE z 0 9999; ZRANGEBYSCORE z 0 1009")
            .is_empty()
    );
    proxy.await_counts();
    let report = proxy.rule("r").unwrap();
    assert_eq!((&report["hits"], &report["enforced"]), (&json!(3), &json!(0)));
    assert_eq!(
        report["hit_keys"],
        json!([{"key": "l", "db": 0, "hits": 2}, {"key": "z", "db": 0, "hits": 1}])
    );
    assert_eq!(report["hit_commands"], json!({"LRANGE": 2, "ZRANGEBYSCORE": 1}));
    let list = proxy.says("rule list");
    assert!(
        list.contains("r would have refused 3 requests") && list.contains("67% web at"),
        "{list}"
    );
    assert!(proxy.process.log().contains("rule r (max_read_elements 100, shadow): "));
}
