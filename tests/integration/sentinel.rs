//! Real sentinels behind the proxy, and the proxy as a sentinel.

use crate::support::{Client, Proxy, Server, Watched, each_kind, eventually, rule};
use std::fs;

#[test]
fn at_a_switch_clients_are_closed_although_the_old_primary_still_takes_writes() {
    let modes = ["--pool=true", "--pool=false"].into_iter().cycle();
    std::thread::scope(|scope| {
        each_kind()
            .zip(modes)
            .for_each(|(kind, mode)| drop(scope.spawn(move || switch(kind, mode))))
    });
}

fn switch(kind: &str, mode: &str) {
    let watched = Watched::start(kind, 2, "");
    // The first sentinel will hear nothing, and go on naming the old primary.
    let stale = Server::sentinel(
        kind,
        &format!("sentinel monitor main 127.0.0.1 {} 9", watched.primary.address.port()),
    );
    stale.client().call("SENTINEL SET main auth-user nobody auth-pass wrong");
    let url = watched.url().replace("://", &format!("://127.0.0.1:1,{},", stale.address));
    let proxy = Proxy::with_config(url, &[mode], &rule("hot", "cache = '1h'; keys = 'hot'"));
    let [mut writer, mut idle, mut blocked] = [(); 3].map(|()| proxy.client());
    eventually("a hit", || {
        idle.call("GET hot");
        (proxy.rule("hot")?["enforced"].as_u64() > Some(0)).then_some(())
    });
    blocked.send("BLPOP q 0");
    watched.primary.await_blocked(1);
    // Otherwise the sentinels would soon close its clients themselves.
    watched.primary.client().call("ACL SETUSER default -slaveof -replicaof -client|kill");

    watched.fail_over("PING");
    while writer.try_call("INCR n").is_some() {}
    assert_eq!([idle.rest(), blocked.rest()], ["", ""]);
    assert!(watched.primary.client().call("ROLE").contains("master"));
    watched.replica.client().call("SET hot new");
    let mut client = proxy.client();
    assert!((0..20).all(|_| client.call("GET hot") == "$3\r\nnew\r\n"));
    assert_eq!(client.call("SET after 1"), "+OK\r\n");
    assert_eq!(
        [&watched.primary, &watched.replica].map(|server| server.client().call("EXISTS after")),
        [":0\r\n", ":1\r\n"]
    );
    let new = watched.replica.address.to_string();
    assert_eq!(proxy.api("key?key=after")["node"], new);
    assert!(proxy.says("status").contains(&format!("(primary {new})")));
    proxy.await_metric("respguard_retired_node_clients_total", 3.0);
}

#[test]
fn a_server_that_is_not_a_primary_gets_no_client_whatever_the_sentinels_say() {
    let (kind, server) =
        (each_kind().next().unwrap(), Server::any(&["--replicaof", "127.0.0.1", "1"]));
    let sentinel = Server::sentinel(
        kind,
        &format!("sentinel monitor main 127.0.0.1 {} 9", server.address.port()),
    );
    let proxy = Proxy::start(format!("redis+sentinel://{}/main", sentinel.address), &[]);
    assert!(proxy.process.log().contains("as the primary, but it says that it is not one"));
    let mut client = proxy.client();
    client.send("SET k v");
    server.client().call("REPLICAOF NO ONE");
    assert_eq!(client.reply(), "+OK\r\n");
}

#[test]
fn sentinels_have_their_own_login_and_each_mistake_is_named() {
    let watched = Watched::start(each_kind().next().unwrap(), 1, "requirepass hidden-word");
    let file = watched.primary.process.folder.path().join("password");
    fs::write(&file, "hidden-word\r\n").unwrap();
    let login = ["--sentinel-password-file", file.to_str().unwrap()];
    let cases = [
        (watched.url(), &[][..], "give --sentinel-password-file"),
        (watched.url().replace("/main", "/other"), &login, "it knows no primary called other"),
        (format!("redis+sentinel://{}/main", watched.primary.address), &[], "it is not a sentinel"),
    ];
    std::thread::scope(|scope| {
        for (url, flags, expected) in cases {
            scope.spawn(move || {
                assert!(Proxy::start(url, flags).process.log().contains(expected), "{expected}")
            });
        }
    });
    let proxy = Proxy::start(watched.url(), &login);
    assert_eq!(proxy.client().call("PING"), "+PONG\r\n");
    drop(watched.sentinels);
    eventually("the warning", || {
        proxy.says("status").contains("The nodes may be out of date").then_some(())
    });
    assert_eq!(proxy.client().call("PING"), "+PONG\r\n");
    assert!(!proxy.process.log().contains("hidden-word"));
}

#[test]
fn the_sentinel_port_names_the_proxy_in_the_shapes_that_a_real_sentinel_uses() {
    let kind = each_kind().next().unwrap();
    let server = Server::any(&[]);
    let sentinel = Server::sentinel(
        kind,
        &format!("sentinel monitor main 127.0.0.1 {} 9", server.address.port()),
    );
    let mut proxy = Proxy::start(
        format!("redis+sentinel://{}/main", sentinel.address),
        &["--sentinel-listen", "127.0.0.1:0"],
    );
    let port = proxy.process.await_log("sentinel port on ").unwrap().parse().unwrap();
    let commands = "PING; CLIENT SETNAME app; ROLE; SENTINEL get-master-addr-by-name main; SENTINEL GET-MASTER-ADDR-BY-NAME other; \
        SENTINEL REPLICAS main; SENTINEL SLAVES main; SENTINEL SENTINELS main; SENTINEL MASTER other; \
        SUBSCRIBE +switch-master; PSUBSCRIBE x*; PING; UNSUBSCRIBE; UNSUBSCRIBE; PUNSUBSCRIBE x*; PING";
    for protocol in ["HELLO 2", "HELLO 3"] {
        let [mut ours, mut real] = [Client::connect(port), sentinel.client()];
        assert_eq!(ours.call(protocol)[..1], real.call(protocol)[..1]);
        let expected = real
            .call(commands)
            .replace(&server.address.port().to_string(), &proxy.address.port().to_string());
        assert_eq!(ours.call(commands), expected);
        let state = ours.call("SENTINEL MASTERS");
        assert!(
            state.contains(&proxy.address.port().to_string())
                && state.contains("flags\r\n$6\r\nmaster"),
            "{state}"
        );
        assert!(ours.call("SENTINEL FAILOVER main").starts_with("-ERR"));
    }
}

#[test]
fn a_sentinel_that_has_missed_a_failover_cannot_undo_it() {
    let kind = each_kind().next().unwrap();
    let [old, new] = [(); 2].map(|()| Server::any(&[]));
    let [stale, informed] = [(&old, 1), (&new, 2)].map(|(server, epoch)| {
        let port = server.address.port();
        Server::sentinel(
            kind,
            &format!(
                "sentinel monitor main 127.0.0.1 {port} 9\nsentinel config-epoch main {epoch}"
            ),
        )
    });
    let proxy =
        Proxy::start(format!("redis+sentinel://{},{}/main", stale.address, informed.address), &[]);
    proxy.node(&new.address.to_string());
    drop(informed);
    eventually("the warning", || {
        proxy.says("status").contains("have missed a failover").then_some(())
    });
    proxy.client().call("SET k v");
    assert_eq!(new.client().call("EXISTS k"), ":1\r\n");
}

#[test]
fn a_redirect_from_the_primary_ends_the_client_after_its_replies_and_names_no_server() {
    for kind in each_kind().filter(|kind| *kind == "valkey") {
        let server = Server::of_kind(kind, &[]);
        let sentinel = Server::sentinel(
            kind,
            &format!("sentinel monitor main 127.0.0.1 {} 9", server.address.port()),
        );
        let proxy = Proxy::start(format!("redis+sentinel://{}/main", sentinel.address), &[]);
        let mut client = proxy.client();
        let of_app = "EVAL return{err='REDIRECT\\32to\\32login'} 0";
        assert_eq!(
            client.call(&format!("{of_app}; CLIENT CAPA redirect")),
            "-REDIRECT to login\r\n+OK\r\n"
        );
        client.send("INCR n; REPLICAOF 127.0.0.1 1; INCR n");
        assert!(client.rest().starts_with(":1\r\n+OK\r\n-READONLY "));
    }
}
