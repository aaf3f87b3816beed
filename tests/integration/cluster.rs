//! A real Cluster behind the proxy: its addresses, its changes, and what is seen of its shards.

use crate::support::{
    Client, Cluster, Pki, Proxy, Server, binary, each, each_kind, eventually, free_port, many,
    rule, strs,
};
use respguard::resp::Value;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

// With two primaries, the first has the slots of these keys and the second those.
const FIRST: &str = "b";
const SECOND: &str = "a";
const SECOND_SLOT: u16 = 15495;

fn any_kind() -> &'static str {
    each_kind().next().unwrap()
}

/// A reply with the nodes' real ports, and with what changes by itself left out.
fn unmasked(reply: &str, ports: &[(u16, u16)]) -> String {
    fn flatten(value: &mut Value, words: &mut Vec<String>) {
        match value {
            Value::List(marker, items) => {
                words.push(format!("{}{}", char::from(*marker), items.len()));
                items.iter_mut().for_each(|item| flatten(item, words));
            }
            Value::Line(text) | Value::String(text) => {
                words.push(String::from_utf8_lossy(text).into())
            }
        }
    }
    let mut words = vec![reply[..1].to_string()];
    let without_verbatim = format!("\n{reply}").replace("\n=", "\n$");
    flatten(&mut Value::parse(&without_verbatim.as_bytes()[1..]).unwrap(), &mut words);
    let mut text = words.join(" ") + " ";
    for (ours, real) in ports {
        for end in [" ", "@"] {
            text = text.replace(&format!(":{ours}{end}"), &format!(":{real}{end}"));
        }
    }
    let changing = regex::Regex::new(r" \d+ \d+ (\d+ connected)|replication-offset :\d+").unwrap();
    changing.replace_all(&text, " $1").into()
}

#[test]
fn every_address_that_a_client_follows_is_the_proxys_and_all_else_is_the_nodes() {
    std::thread::scope(|scope| {
        each_kind().for_each(|kind| drop(scope.spawn(move || compare_addresses(kind))))
    });
}

fn compare_addresses(kind: &'static str) {
    let mut cluster = Cluster::start(kind, 2, &["--cluster-announce-hostname", "node.example"]);
    cluster.add_replica(0);
    let proxy = Proxy::start(cluster.url(), &["--announce-host", "proxy.example"]);
    let ports: Vec<_> = cluster
        .nodes
        .iter()
        .map(|node| (proxy.node_port(&node.address.to_string()), node.address.port()))
        .collect();
    let commands = format!(
        "CLUSTER SLOTS; cluster shards; CLUSTER NODES; CLUSTER REPLICAS {0}; CLUSTER SLAVES {0}; GET {SECOND}; \
         SSUBSCRIBE {SECOND}; MULTI; CLUSTER SLOTS; CLUSTER NODES; GET {FIRST}; EXEC; MULTI; GET {SECOND}; EXEC",
        cluster.id(0)
    );
    for protocol in ["HELLO 2", "HELLO 3"] {
        eventually("the same answers", || {
            let [mut client, mut direct] =
                [proxy.node_client(&cluster.name(0)), cluster.nodes[0].client()];
            client.call(protocol);
            direct.call(protocol);
            client.send(&commands);
            direct.send(&commands);
            let is_alike = |command| {
                let (ours, theirs) = (client.reply(), direct.reply());
                let is_real = |(_, real): &(u16, u16)| {
                    [format!(":{real}\r"), format!(":{real}@")]
                        .iter()
                        .any(|port| ours.contains(port))
                };
                assert!(
                    !ports.iter().any(is_real)
                        && !ours.contains("127.0.0.1")
                        && !ours.contains("node.example"),
                    "{kind}: {command}: {ours}"
                );
                let theirs = unmasked(&theirs, &[])
                    .replace("node.example", "proxy.example")
                    .replace("127.0.0.1", "proxy.example");
                // Gossip may change something between the two.
                unmasked(&ours, &ports) == theirs
            };
            commands.split("; ").all(is_alike).then_some(())
        });
    }

    let mut client = proxy.node_client(&cluster.name(0));
    let real = format!("MOVED\t{SECOND_SLOT}\t{}", cluster.name(1));
    assert!(client.call(&format!("SET {FIRST} -{real}; GET {FIRST}")).contains(&real));
    assert!(client.call("ROLE").contains(&ports[2].1.to_string()));
    let made_up = "EVAL return{err=string.gsub('MOVED_1_127.0.0.1:1','_',string.char(32))} 0";
    assert_eq!(client.call(made_up), cluster.call(0, made_up));
    let maintenance = "CLIENT maint_notifications on";
    assert_eq!(client.call(maintenance), cluster.call(0, maintenance));

    client.call("MONITOR; RESET");
    client.send("CLIENT REPLY SKIP; PING");
    assert_eq!(
        client.call(&format!("GET {SECOND}")),
        format!("-MOVED {SECOND_SLOT} proxy.example:{}\r\n", ports[1].0)
    );
    assert!(client.call("CLUSTER SLOTS").contains("cannot be listed"));
}

#[test]
fn nodes_join_take_slots_fail_over_and_leave_while_it_runs() {
    let mut cluster = Cluster::start(any_kind(), 2, &[]);
    let proxy = Proxy::with_config(cluster.url(), &["--pool"], &rule("hot", "cache = '1h'"));
    let [get, incr] = ["GET", "INCR"].map(|command| format!("{command} {SECOND}"));
    let mut client = proxy.node_client(&cluster.name(1));
    client.call(&incr);
    eventually("a hit", || {
        assert_eq!(client.call(&get), "$1\r\n1\r\n");
        (proxy.rule("hot")?["enforced"].as_u64() > Some(0)).then_some(())
    });
    assert!(proxy.node_client(&cluster.name(0)).call(&format!("PING; {get}")).contains("-MOVED"));

    let newcomer = cluster.add("PING");
    cluster.settle();
    let follow = |redirect: String| {
        Client::connect(redirect.trim_end().rsplit(' ').next().unwrap().parse().unwrap())
    };
    let mut blocked = proxy.node_client(&cluster.name(1));
    blocked.send(&format!("BLPOP {{{SECOND}}}queue 0"));
    cluster.nodes[1].await_blocked(1);
    cluster.migrate(SECOND, [1, newcomer], || {
        let redirect = client.call(&incr);
        assert!(redirect.starts_with("-ASK "));
        assert_eq!(follow(redirect).call(&format!("ASKING; {incr}")), "+OK\r\n:2\r\n");
    });
    let moved =
        format!("-MOVED {SECOND_SLOT} 127.0.0.1:{}\r\n", proxy.node_port(&cluster.name(newcomer)));
    assert_eq!([blocked.reply(), client.call(&get)], [moved.clone(), moved.clone()]);
    assert_eq!(follow(moved).call(&incr), ":3\r\n");

    let replica = cluster.add_replica(newcomer);
    let mut reader = proxy.node_client(&cluster.name(replica));
    assert_eq!(reader.call(&format!("READONLY; {get}")), "+OK\r\n$1\r\n3\r\n");
    eventually("a shared connection", || {
        reader.call(&format!("TTL {SECOND}"));
        let clients = cluster.call(replica, "CLIENT LIST");
        clients
            .lines()
            .any(|line| line.contains("respguard-pool") && line.contains("cmd=ttl"))
            .then_some(())
    });
    assert!(
        proxy.node_client(&cluster.name(replica)).call(&format!("PING; {get}")).contains("-MOVED")
    );
    cluster.call(newcomer, &incr);
    eventually("the replica's new value", || (reader.call(&get) == "$1\r\n4\r\n").then_some(()));

    let (old_name, old_id, old_port) =
        (cluster.name(newcomer), cluster.id(newcomer), proxy.node_port(&cluster.name(newcomer)));
    drop(cluster.nodes.remove(newcomer));
    // Some clients take any connection that is accepted for a sign of life.
    eventually("refusals", || {
        let Ok(mut stranded) = TcpStream::connect(("127.0.0.1", old_port)) else { return Some(()) };
        let mut reply = String::new();
        // Either may meet a reset.
        let _ = stranded.write_all(b"PING\r\n").and_then(|()| stranded.read_to_string(&mut reply));
        assert_eq!(reply, "", "an error would not make a client look for another node");
        None
    });
    proxy.await_row("alerts", |alert| {
        alert["kind"] == "upstream_down" && alert["subject"] == old_name
    });
    cluster.call(2, "CLUSTER FAILOVER TAKEOVER");
    eventually("the new primary", || {
        (proxy.api(&format!("key?key={SECOND}"))["node"] == cluster.name(2)).then_some(())
    });
    assert_eq!(reader.call(&incr), ":5\r\n");
    (0..3).for_each(|node| drop(cluster.call(node, &format!("CLUSTER FORGET {old_id}"))));
    eventually("the node to go", || {
        (!proxy.api("nodes").to_string().contains(&old_id)).then_some(())
    });
}

#[test]
fn a_nodes_port_refuses_while_the_node_does_and_opens_again_with_it() {
    let cluster = Cluster::start(any_kind(), 1, &[]);
    // The kernel could hand one of its own choosing to another test while it is closed.
    let port = ("127.0.0.1", free_port());
    let proxy = Proxy::start(cluster.url(), &["--node-ports", &format!("{0}-{0}", port.1)]);
    let mut admin = cluster.nodes[0].client();
    let mut client = proxy.node_client(&cluster.name(0));
    client.call("CONFIG SET cluster-announce-hostname db.example");
    assert_eq!(admin.call("CONFIG SET bind 127.0.0.25"), "+OK\r\n");
    eventually("refusals", || TcpStream::connect(port).err());
    admin.call("CONFIG SET bind 127.0.0.1");
    eventually("the port", || TcpStream::connect(port).ok());
    assert_eq!(
        [client.call("PING"), proxy.node_client(&cluster.name(0)).call("PING")],
        ["+PONG\r\n"; 2]
    );
}

#[test]
fn views_have_the_node_and_slot_and_explain_the_skew() {
    let cluster = Cluster::start(any_kind(), 2, &[]);
    let small = rule("small", "max_write = '1kb'; keys = 'b'");
    let config = format!("redact = ['secret*']\n[alerts]\nkey_rate = 100\n{small}");
    let proxy = Proxy::with_config(cluster.url(), &["--unlink"], &config);
    let [mut first, mut second] = [0, 1].map(|node| proxy.node_client(&cluster.name(node)));
    assert!(first.call("SET b v*2000").starts_with("-GUARD"));
    assert_eq!(first.call("SET b v; DEL b"), "+OK\r\n:1\r\n");
    assert_eq!(cluster.nodes[0].stat("cmdstat_unlink:calls=").min(1), 1);
    // Only the prober can tell how big this gets.
    (0..60).for_each(|round| {
        drop(second.call(&format!("SADD {{a}}set{}", many(&format!("{round}:#"), 100))))
    });
    let big = eventually("the prober", || {
        proxy.big_key("{a}set", 0).filter(|key| key["elements"] == 6000)
    });
    assert_eq!((&big["node"], &big["slot"]), (&cluster.name(1).into(), &SECOND_SLOT.into()));

    let report = eventually("a finding", || {
        first.call(&each("GET b", 50));
        second.call(
            &[each("GET {a}:#", 600), each("GET a", 300), each("GET secret{x}#", 50)].join("; "),
        );
        Some(proxy.api("nodes")).filter(|report| {
            report["findings"][0].as_str().is_some_and(|text| text.contains("tagged"))
        })
    });
    let (finding, busiest) = (report["findings"][0].as_str().unwrap(), &report["nodes"][0]);
    assert!(
        finding.starts_with(&format!("Shard {} has 9", cluster.name(1)))
            && finding.contains("keys tagged {a} (6")
            && finding.contains("\"a\" (3"),
        "{finding}"
    );
    assert!(
        report["skew"]["requests"].as_f64() > Some(1.8)
            && busiest["big_keys"][0]["key"] == "{a}set"
    );
    assert!(
        !report.to_string().contains("\"x\"") && busiest["hash_tags"][1]["slot"].is_null(),
        "{report}"
    );
    let of_first = proxy.api(&format!("hot?window=1m&node={}", cluster.name(0)));
    assert_eq!(
        Vec::from_iter(
            of_first["keys"]
                .as_array()
                .unwrap()
                .iter()
                .map(|key| (key["key"].as_str(), key["slot"].as_u64()))
        ),
        [(Some("b"), Some(3300))]
    );
    assert_eq!(
        proxy.api(&format!("big?node={}", cluster.name(0)))["keys"].as_array().unwrap().len(),
        0
    );
    assert!(proxy.says("key a").contains(&format!("{}, slot {SECOND_SLOT}", cluster.name(1))));
    assert!(
        proxy.says("hot").contains("SLOT") && proxy.says("nodes").contains("times the average")
    );

    first.call("SET {b}blob v*3000000");
    eventually("the key behind the bytes", || {
        first.call("GET {b}blob");
        second.call(&each("GET a", 500));
        let findings = proxy.api("nodes")["findings"].to_string();
        (findings.contains("of the bytes, 2.0 times the average. Of that: ")
            && findings.contains("{b}blob"))
        .then_some(())
    });
    eventually("an alert that names the node", || {
        second.call(&each("GET a", 500));
        let place = format!("It is on node {}.", cluster.name(1));
        proxy.api("alerts").to_string().contains(&place).then_some(())
    });

    // The other node answers all the while.
    std::thread::scope(|scope| {
        let culprit = scope.spawn(|| second.call("EVAL for\ni=1,5e7\ndo\nend 1 a"));
        while !culprit.is_finished() {
            first.call("GET b");
        }
    });
    let stall = proxy.await_row("stalls", |stall| stall["command"] == "EVAL");
    assert_eq!((&stall["node"], &stall["evidence"]), (&cluster.name(1).into(), &"slow_log".into()));

    let first_seed = (0..2).min_by_key(|node| cluster.id(*node)).unwrap();
    cluster.nodes[first_seed].process.signal(rustix::process::Signal::STOP);
    assert_eq!(proxy.http("/readyz", None).0, 200);
}

#[test]
fn ports_follow_from_the_settings_alone_and_a_busy_one_that_was_asked_for_is_an_error() {
    let cluster = Cluster::start(any_kind(), 2, &[]);
    let (pin, home) = (free_port(), tempfile::tempdir().unwrap());
    let start = |host: &str, ports: &str| {
        let flags = format!(
            "proxy --upstream {} --listen {host}:0 --admin 127.0.0.1:0 --node-ports {ports} --pinned-ports {}={pin}",
            cluster.url(),
            cluster.name(1)
        );
        let mut command = binary(home.path());
        command.args(flags.split(' '));
        command
    };
    let run = |host| {
        Proxy::adopt(crate::support::Process::spawn(
            &mut start(host, "21000-21999"),
            tempfile::tempdir().unwrap(),
        ))
    };
    let [one, other] = ["127.0.0.21", "127.0.0.22"].map(run);
    assert_eq!(one.node_port(&cluster.name(0)), other.node_port(&cluster.name(0)));
    assert_eq!(one.api("nodes")["port_checksum"], other.api("nodes")["port_checksum"]);
    assert_eq!(
        other.node_client(&cluster.name(0)).call("GET a"),
        format!("-MOVED {SECOND_SLOT} 127.0.0.22:{pin}\r\n")
    );

    let _squatter = TcpListener::bind("127.0.0.23:21000").unwrap();
    let output = start("127.0.0.23", "21000-21000").output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.code() == Some(1)
            && said.contains("cannot listen on 127.0.0.23:21000")
            && said.contains("--node-ports"),
        "{said}"
    );
}

#[test]
fn under_tls_nodes_may_have_only_the_seeds_name_and_clients_are_sent_to_the_name_they_used() {
    let pki = Pki::new();
    pki.issue("server", &["localhost"], |_| {});
    let (node, secure) = pki.server(any_kind(), &format!("--tls-auth-clients no --tls-cluster yes --cluster-enabled yes --cluster-port {} --cluster-announce-ip 127.0.0.1 --requirepass word", free_port()));
    node.client().call("AUTH word; CLUSTER ADDSLOTSRANGE 0 16383");
    let flags = pki.words("--upstream-ca @ca.crt --tls-cert @proxy.crt --tls-key @proxy.key");
    let locked_out =
        Proxy::start(format!("rediss+cluster://localhost:{}", secure.port()), &strs(&flags[..2]));
    assert!(locked_out.client().call("PING").contains("it wants a login; give respguard one"));

    let proxy =
        Proxy::start(format!("rediss+cluster://:word@localhost:{}", secure.port()), &strs(&flags));
    let port = proxy.node_port(&secure.to_string());
    let line = pki.words("--tls --cacert @ca.crt --sni localhost -a word CLUSTER SHARDS");
    let output = node.cli(([127, 0, 0, 1], port).into()).args(line).output().unwrap();
    let shards = String::from_utf8(output.stdout).unwrap();
    assert!(
        shards.contains(&format!("\ntls-port\n{port}\nip\nlocalhost\nendpoint\nlocalhost\n"))
            && !shards.contains("\nport\n"),
        "{shards}"
    );
}

#[test]
fn an_address_of_the_wrong_shape_says_so() {
    let cluster = Cluster::start(any_kind(), 2, &[]);
    for probe_rate in ["100", "0"] {
        let proxy = Proxy::start(cluster.name(0), &["--probe-rate", probe_rate]);
        if probe_rate == "0" {
            assert_eq!(proxy.client().call("GET a"), cluster.call(0, "GET a"));
        }
        let advice = format!("se --upstream {}", cluster.url());
        eventually("the warning", || proxy.process.log().contains(&advice).then_some(()));
        assert!(
            proxy.says("status").contains("around every rule")
                && proxy.api("overview")["attention"].to_string().contains(&advice)
        );
    }
    let pinning = Proxy::start(cluster.url(), &["--pinned-ports", "elsewhere:1=2"]);
    assert!(
        pinning.says("status").contains("Port 2 is pinned to elsewhere:1, which no node announces")
    );
    let sentinel = Server::sentinel(any_kind(), "sentinel monitor main 127.0.0.1 1 9");
    let proxy = Proxy::start(sentinel.address, &[]);
    eventually("the warning", || {
        proxy.process.log().contains("is a sentinel, and holds no data").then_some(())
    });
    let server = Server::any(&[]);
    let proxy = Proxy::start(format!("redis+cluster://{}", server.address), &[]);
    assert!(proxy.client().call("PING").contains("leave +cluster out of the address"));
    assert_eq!(proxy.http("/readyz", None).0, 503);
}
