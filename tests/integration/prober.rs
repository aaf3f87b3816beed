//! Sizes that traffic does not tell, and what the prober does when it may not ask.

use crate::support::{Proxy, Server, each, each_server, eventually, many, rule};
use respguard::{
    command::Catalog,
    detect::{KeyTable, Row, Suspects},
    key::KeyHasher,
};

#[test]
fn collections_grown_by_single_writes_and_never_read_are_found_and_then_followed() {
    for server in each_server() {
        let proxy = Proxy::start(server.address, &[]);
        let mut client = proxy.client();
        let grow = "HSET h # v; SADD s m#; ZADD z 1 #; XADD x * f v";
        client.call(&format!("SELECT 2; {}; EXPIRE z 9999", each(grow, 5001)));
        for (key, key_type) in [("h", "hash"), ("s", "set"), ("z", "zset"), ("x", "stream")] {
            let is_whole =
                |row: &serde_json::Value| row["elements"] == 5001 && row["has_ttl"] == (key == "z");
            let row = eventually(key, || proxy.big_key(key, 2).filter(is_whole));
            assert!(row["type"] == key_type && row["memory"].as_u64() > Some(10_000), "{row}");
        }
        let mut fields = 10_000..;
        let growth = eventually("growth", || {
            client.call(&format!("HSET h {} v", fields.next().unwrap()));
            Some(proxy.big_key("h", 2)?["growth"].clone())
                .filter(|growth| growth["next_level"].is_string())
        });
        assert!(
            growth["elements_per_second"].as_f64() > Some(0.0)
                && growth["seconds_to_next_level"].is_u64()
        );
        let advice = proxy.says("key h --db 2");
        assert!(
            advice.contains("it has no TTL")
                && advice.contains("--keys='h' --db 2 --max-read-elements 5000"),
            "{advice}"
        );

        server.client().call("SELECT 2; DEL s");
        eventually("the deleted key to leave", || proxy.big_key("s", 2).is_none().then_some(()));
    }
}

#[test]
fn a_hot_key_is_measured_and_hot_big_keys_rank_by_bytes_a_second() {
    let server = Server::any(&[]);
    server.client().call(&format!("HSET h{}; SET page v*200000", many("# v", 6000)));
    let proxy = Proxy::start(server.address, &[]);
    let mut client = proxy.client();
    eventually("both keys", || {
        client.call(&format!("{}; {}", each("HGET h #", 200), each("GET page", 20)));
        let report = proxy.api("big");
        (report["hot"][0]["key"] == "page" && report["hot"][1]["elements"] == 6000).then_some(())
    });
    assert!(proxy.says("big").contains("Both hot and big"));
    assert!(proxy.hot_key("h", 0).unwrap()["level"].is_string());
}

#[test]
fn a_plan_keeps_to_its_budget_and_puts_the_most_written_first() {
    let (table, catalog) = (KeyTable::new(KeyHasher::with_seed(1)), Catalog::default());
    let row = |number: u64| {
        let name = number.to_string();
        let row = Row::new(
            table.hasher().key(0, name.as_bytes()),
            Default::default(),
            Default::default(),
        );
        Row {
            commands: [(catalog.find(b"HSET").id, if number == 7 { 99 } else { 5 })].into(),
            ..row
        }
    };
    let (mut suspects, rows) = (Suspects::default(), Vec::from_iter((0..20_000).map(row)));
    suspects.note(rows.iter(), &catalog);
    let plan = suspects.plan(&table, 50, 1);
    assert_eq!((plan.len(), &*plan[0].key.name), (50, &b"7"[..]));
}

#[test]
fn it_backs_off_while_the_server_is_slow_and_comes_back() {
    let server = Server::any(&[]);
    let proxy = Proxy::start(server.address, &[]);
    let (mut client, state) = (proxy.client(), || proxy.api("status")["prober"]["state"].clone());
    client.call(&format!("HSET h{}", many("# v", 6000)));
    eventually("a pause", || {
        client.call("HSET h f v; DEBUG SLEEP 0.4");
        (state() == "backing_off").then_some(())
    });
    eventually("work", || (state() == "working").then_some(()));
}

#[test]
fn without_a_login_detection_goes_on_and_the_weakened_rules_are_named() {
    let server = Server::any(&["--requirepass", "secret"]);
    let config = [
        rule("size", "max_elements = 9"),
        rule("ttl", "require_ttl = true"),
        rule("rate", "max_rate = 99"),
    ];
    let mut proxy = Proxy::with_config(server.address, &[], &config.concat());
    proxy.process.await_log("rule ttl is weakened: ");
    for text in [proxy.process.log(), proxy.says("status")] {
        assert!(text.contains("rule size is weakened: the prober cannot log in"), "{text}");
        assert!(text.contains("rule ttl is weakened") && !text.contains("rule rate is weakened"));
    }
    proxy.client().call("AUTH secret; SET big v*20000 EX 99");
    assert!(proxy.big_key("big", 0).is_some());
}

#[test]
fn it_does_without_commands_that_are_forbidden_or_renamed() {
    let server = Server::any(&["--rename-command", "MEMORY", ""]);
    server.client().call("ACL SETUSER probe on >pw ~* +@all -type");
    let config = [rule("bytes", "max_read = '1mb'"), rule("count", "max_elements = 99999")];
    let proxy =
        Proxy::with_config(format!("redis://probe:pw@{}", server.address), &[], &config.concat());
    proxy.client().call(&each("HSET h # v", 5001));
    let row =
        eventually("the hash", || proxy.big_key("h", 0).filter(|row| row["elements"] == 5001));
    assert!(row["memory"].is_null());
    assert_eq!(
        proxy.api("status")["prober"]["forbidden"],
        serde_json::json!(["MEMORY USAGE", "TYPE"])
    );
    assert!(
        proxy.rule("bytes").unwrap()["weakened"].is_string()
            && proxy.rule("count").unwrap()["weakened"].is_null()
    );
    assert_eq!(server.stat("errorstat_NOPERM:count="), 1);
}
