//! What the API says of hot keys.

use crate::support::{Proxy, Server, command, each_server, eventually};
use serde_json::{Value, json};

fn fields(row: &Value, names: &[&str]) -> Value {
    names.iter().map(|name| row[name].clone()).collect()
}

#[test]
fn a_row_tells_what_was_done_to_a_key_and_by_whom() {
    for server in each_server() {
        let proxy = Proxy::start(server.address, &["--instance", "pod-7", "--threads", "3"]);
        server.client().call("ACL SETUSER shop on >hunter2 ~* +@all");
        // Reconnecting, on whichever thread, leaves it one caller.
        let reconnects = (0..40).map(|_| proxy.client()).collect::<Vec<_>>();
        for mut client in reconnects {
            client.call(
                "HELLO 3 AUTH shop hunter2 SETNAME web; CLIENT SETINFO LIB-NAME redis-py; GET k",
            );
        }
        proxy.client().call("AUTH shop wrong; SET k value; SELECT 99; GET k; SELECT 2; GET k");
        proxy.await_counts();

        let row = proxy.hot_key("k", 0).unwrap();
        let bytes_in = 41 * command("GET k").len() + command("SET k value").len();
        assert_eq!(
            fields(
                &row,
                &[
                    "requests",
                    "error",
                    "reads",
                    "writes",
                    "commands",
                    "bytes_in",
                    "bytes_out",
                    "node"
                ]
            ),
            json!([42, 0, 41, 1, {"GET": 41, "SET": 1}, bytes_in, 40 * 3 + 5 + 11, server.address])
        );
        let clients = row["clients"].as_array().unwrap().iter();
        assert_eq!(
            clients
                .map(|client| fields(
                    client,
                    &["addr", "name", "library", "user", "instance", "requests"]
                ))
                .collect::<Value>(),
            json!([
                ["127.0.0.1", "web", "redis-py", "shop", "pod-7", 40],
                ["127.0.0.1", null, null, "default", "pod-7", 2]
            ])
        );
        assert_eq!(proxy.hot_key("k", 2).unwrap()["requests"], 1);
    }
}

#[test]
fn every_key_is_counted_once_wherever_it_stands() {
    for server in each_server() {
        let proxy = Proxy::start(server.address, &["--max-write", "1kb"]);
        let mut client = proxy.client();
        client.call("MSET m1 v*100 m2 v; MGET m2 m1; SUNIONSTORE to from; EVAL return(1) 2 s1 s2 arg; SET refused v*2000");
        client.call("MULTI; GET dropped; DISCARD; MULTI; SELECT 1; MGET t1 t2; EXEC; SELECT 0");
        client.call("XADD x2 1-1 f v*500; XREAD STREAMS x1 x2 x3 0 0 0; RPUSH p2 v*500; LMPOP 3 p1 p2 p3 LEFT");
        client.call("HELLO 3; XREAD STREAMS x1 x2 x3 0 0 0");
        client.send("CLIENT REPLY OFF; SELECT 3; GET silent; CLIENT REPLY ON");
        client.reply();
        let mut blocked = proxy.client();
        blocked.send("BLPOP waiting 0");
        eventually("the blocked command's key", || proxy.hot_key("waiting", 0));
        client.call("SELECT 0; RPUSH waiting job");
        blocked.reply();
        proxy.await_counts();

        let row = |key, db| proxy.hot_key(key, db).unwrap_or_else(|| panic!("{key} is missing"));
        for (key, db, expected) in [
            ("m1", 0, [2, 1, 0]),
            ("m2", 0, [2, 1, 0]),
            ("to", 0, [1, 1, 0]),
            ("from", 0, [1, 0, 0]),
            ("s1", 0, [1, 1, 1]),
            ("s2", 0, [1, 1, 1]),
            ("refused", 0, [1, 1, 0]),
            ("dropped", 0, [1, 0, 0]),
            ("t1", 1, [1, 0, 0]),
            ("t2", 1, [1, 0, 0]),
            ("x1", 0, [2, 0, 0]),
            ("x2", 0, [3, 1, 0]),
            ("x3", 0, [2, 0, 0]),
            ("p1", 0, [1, 1, 0]),
            ("p2", 0, [2, 2, 0]),
            ("p3", 0, [1, 1, 0]),
            ("silent", 3, [1, 0, 0]),
            ("waiting", 0, [2, 2, 0]),
        ] {
            assert_eq!(
                fields(&row(key, db), &["requests", "writes", "declared"]),
                json!(expected),
                "{key}"
            );
        }
        assert!(proxy.hot_key("arg", 0).is_none());
        let bytes_out = |key| row(key, 0)["bytes_out"].as_u64().unwrap();
        assert_eq!(
            [bytes_out("m1") - bytes_out("m2"), bytes_out("x1"), bytes_out("x3"), bytes_out("p1")],
            [101, 0, 0, 0]
        );
        assert!(bytes_out("x2") > 1000 && bytes_out("p2") > 500);
        assert_eq!(proxy.api("hot?window=5m&by=bytes")["keys"][0]["key"], "refused");
    }
}

#[test]
fn a_key_has_exact_counts_for_many_callers() {
    let server = Server::any(&[]);
    let proxy = Proxy::start(server.address, &[]);
    for app in 1..=25 {
        proxy.client().call(&format!("CLIENT SETNAME app{app}{}", "; GET k".repeat(app)));
    }
    proxy.await_counts();
    let top = (16..=25).rev().map(|app| json!([format!("app{app}"), app]));
    let clients = proxy.hot_key("k", 0).unwrap()["clients"].clone();
    assert!(
        clients
            .as_array()
            .unwrap()
            .iter()
            .map(|client| fields(client, &["name", "requests"]))
            .eq(top),
        "{clients}"
    );
}

#[test]
fn odd_and_very_long_keys_come_out_as_text() {
    let server = Server::any(&[]);
    let proxy = Proxy::start(server.address, &[]);
    let mut client = proxy.client();
    client.write(b"GET \"\\xff\\x1b[2J\\n\"\r\n");
    client.reply();
    client.call("GET 购物车; GET ; GET k*100000; GET k*100000");
    proxy.await_counts();
    assert!([r"\xff\x1b[2J\n", "购物车", ""].iter().all(|key| proxy.hot_key(key, 0).is_some()));
    let first = &proxy.api("hot?window=5m")["keys"][0];
    assert!(first["requests"] == 2 && first["key"].as_str().unwrap().len() == 1024, "{first}");
}

#[test]
fn a_command_with_a_million_keys_is_counted_and_answered() {
    let server = Server::any(&[]);
    let proxy = Proxy::start(server.address, &["--unlink"]);
    let mut client = proxy.client();
    assert_eq!(client.call(&format!("EXISTS{}; PING", " k".repeat(1_000_000))), ":0\r\n+PONG\r\n");
    proxy.await_counts();
    assert_eq!(proxy.hot_key("k", 0).unwrap()["requests"], 1_000_000);
}
