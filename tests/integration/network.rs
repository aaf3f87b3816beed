//! Unix sockets, IPv6, names that move, balancers, secrets, blocked commands and the limits.

use crate::support::{
    Client, Pki, Process, Proxy, Server, binary, command, each_kind, eventually, many, rule, strs,
};
use std::{fs, net::TcpListener, os::unix::fs::PermissionsExt, process::Command};

#[test]
fn unix_sockets_work_on_both_sides_and_a_stale_file_is_replaced() {
    let folder = tempfile::tempdir().unwrap();
    let [of_server, of_proxy] =
        ["redis.sock", "proxy.sock"].map(|name| folder.path().join(name).display().to_string());
    let server = Server::any(&["--unixsocket", &of_server]);
    for _after_a_kill in 0..2 {
        let flags = format!(
            "proxy --upstream unix://{of_server} --listen unix://{of_proxy} --socket-mode 660 --admin 127.0.0.1:0 --pool"
        );
        let mut inner = Process::spawn(
            binary(folder.path()).args(flags.split(' ')),
            tempfile::tempdir().unwrap(),
        );
        inner.await_log("answers;").unwrap();
        assert_eq!(fs::metadata(&of_proxy).unwrap().permissions().mode() & 0o777, 0o660);
        let outer = Proxy::start(&of_proxy, &[]);
        let mut client = outer.client();
        client.call("SET k v*2000000");
        let value = server.client().call("GET k");
        assert!((0..12).all(|_| client.call("GET k") == value));
        assert_eq!(outer.big_key("k", 0).unwrap()["node"], format!("unix://{of_proxy}"));
    }
    // The slow log has no address to tell our connections from others by.
    let proxy = Proxy::start(&of_server, &[]);
    proxy.client().call("CLIENT SETNAME culprit; EVAL for\ni=1,5e7\ndo\nend 1 job");
    let stall = proxy.await_row("stalls", |stall| stall["command"] == "EVAL");
    assert_eq!((&stall["cause"], &stall["client"]["name"]), (&"command".into(), &"culprit".into()));
}

#[test]
fn ipv6_works_on_both_sides() {
    if TcpListener::bind("[::1]:0").is_err() {
        return println!("this host has no IPv6");
    }
    let (server, home) = (Server::any(&["--bind", "::1"]), tempfile::tempdir().unwrap());
    let flags = format!(
        "proxy --upstream [::1]:{} --listen [::1]:0 --admin [::1]:0",
        server.address.port()
    );
    let proxy = Proxy::adopt(Process::spawn(binary(home.path()).args(flags.split(' ')), home));
    proxy.client().call("GET k");
    assert_eq!(eventually("the key", || proxy.hot_key("k", 0))["clients"][0]["addr"], "::1");
}

#[test]
fn when_a_name_moves_new_clients_follow_it_and_share_nothing_with_the_old() {
    if !Command::new("unshare").args(["-rm", "true"]).status().is_ok_and(|status| status.success())
    {
        return println!("this host cannot give a process a hosts file of its own");
    }
    let (old, home) = (Server::any(&[]), tempfile::tempdir().unwrap());
    let port = old.address.port().to_string();
    let _new = Server::any(&["--bind", "127.0.0.24", "--port", &port]);
    old.client().call("SET k old");
    Client::connect(([127, 0, 0, 24], old.address.port()).into()).call("SET k new");
    let hosts = home.path().join("hosts");
    fs::write(&hosts, "127.0.0.1 db.test\n").unwrap();
    fs::write(home.path().join("rules.toml"), rule("hot", "cache = '1h'")).unwrap();
    let script = "mount --bind hosts /etc/hosts && exec \"$0\" proxy --upstream db.test:$1 --listen 127.0.0.1:0 --admin 127.0.0.1:0 --pool --config rules.toml";
    let mut unshare = Command::new("unshare");
    unshare.args(["-rm", "sh", "-c", script]).arg(binary(home.path()).get_program()).arg(&port);
    let proxy = Proxy::adopt(Process::spawn(unshare.env("XDG_STATE_HOME", home.path()), home));
    let mut early = proxy.client();
    eventually("a hit", || {
        early.call("GET k; STRLEN other");
        (proxy.rule("hot")?["enforced"].as_u64() > Some(0)).then_some(())
    });
    fs::write(&hosts, "127.0.0.24 db.test\n").unwrap();
    eventually("the move", || proxy.client().call("GET k").contains("new").then_some(()));
    let mut late = proxy.client();
    assert!(
        (0..200).all(|_| early.call("GET k").contains("old") && late.call("GET k").contains("new"))
    );
}

#[test]
fn a_trusted_balancer_names_the_caller_and_nobody_else_can() {
    let server = Server::any(&[]);
    let proxy = Proxy::with_config(
        server.address,
        &["--proxy-protocol-from", "127.0.0.0/24"],
        &rule("r", "deny = true; clients = '192.0.2.7'"),
    );
    let binary = |kind: u8| {
        [
            b"\r\n\r\n\0\r\nQUIT\n",
            &[0x20 + kind, 0x11, 0, 12, 192, 0, 2, 9, 10, 0, 0, 1, 0, 1, 0, 2][..],
        ]
        .concat()
    };
    for (header, caller) in [
        (b"PROXY TCP4 192.0.2.8 10.0.0.1 5 6380\r\n".to_vec(), "192.0.2.8"),
        (b"PROXY TCP6 2001:db8::1 ::1 5 6380\r\n".to_vec(), "2001:db8::1"),
        (b"PROXY UNKNOWN\r\n".to_vec(), "127.0.0.1"),
        (binary(1), "192.0.2.9"),
        (binary(0), "127.0.0.1"),
    ] {
        let (mut client, key) = (proxy.client(), format!("k{}", fastrand::u64(..)));
        client.write(&[header, command(&format!("GET {key}"))].concat());
        assert_eq!(client.reply(), "$-1\r\n");
        assert_eq!(eventually(caller, || proxy.hot_key(&key, 0))["clients"][0]["addr"], caller);
    }
    let mut denied = proxy.client();
    denied.write(b"PROXY TCP4 192.0.2.7 10.0.0.1 5 6380\r\nGET k\r\n");
    assert!(denied.reply().starts_with("-GUARD"));
    assert!(proxy.client().call("PING").contains("it sent no PROXY header"));

    let distrustful = Proxy::start(server.address, &["--proxy-protocol-from", "192.0.2.1"]);
    let mut client = distrustful.client();
    client.write(b"PROXY TCP4 192.0.2.7 10.0.0.1 5 6380\r\n");
    assert!(client.reply().starts_with("-ERR unknown command"));
    eventually("the log", || {
        distrustful.process.log().contains("does not list its address").then_some(())
    });
}

#[test]
fn secrets_come_from_files_or_the_environment_and_are_never_shown() {
    let server = Server::any(&[
        "--user",
        "guard",
        "on",
        ">first-word",
        "+@all",
        "~*",
        "--requirepass",
        "other",
    ]);
    let start = |flags: &str, variable: &str| {
        let home = tempfile::tempdir().unwrap();
        fs::write(home.path().join("password"), "\u{feff}first-word\r\n").unwrap();
        fs::write(home.path().join("token"), "token-word\n").unwrap();
        fs::write(
            home.path().join("c.toml"),
            "[[notify]]\nurl = 'env:HOOK'\nsecret = 'file:password'",
        )
        .unwrap();
        let line = format!(
            "proxy --upstream {} --listen 127.0.0.1:0 --admin 127.0.0.1:0 --config c.toml --upstream-user guard{flags}",
            server.address
        );
        let mut command = binary(home.path());
        command
            .args(line.split(' '))
            .env(variable, "first-word")
            .env("RESPGUARD_TOKEN_FILE", "token")
            .env("HOOK", "http://127.0.0.1:1/hook-word");
        Proxy::adopt(Process::spawn(&mut command, home))
    };
    let works = |proxy: &Proxy| {
        proxy.http("/api/v1/doctor", Some("token-word")).1.contains("\"refusals\":[]")
    };
    assert!(works(&start("", "RESPGUARD_UPSTREAM_PASSWORD")));
    let proxy = start(" --upstream-password-file password", "UNUSED");
    assert!(works(&proxy) && proxy.client().call("GET k").starts_with("-NOAUTH"));
    server.client().call("AUTH other; ACL SETUSER guard resetpass >second-word");
    assert!(!works(&proxy));
    fs::write(proxy.process.folder.path().join("password"), "second-word").unwrap();
    eventually("the new password", || works(&proxy).then_some(()));
    let views = ["/metrics", "/api/v1/status", "/api/v1/doctor", "/api/v1/alerts"]
        .map(|path| proxy.http(path, Some("token-word")).1);
    assert!(!(proxy.process.log() + &views.concat()).contains("-word"));
}

#[test]
fn all_else_works_on_a_service_that_blocks_config_command_and_the_slow_log() {
    let pki = Pki::new();
    let blocked = ["CONFIG", "COMMAND", "SLOWLOG", "DEBUG", "MONITOR"]
        .map(|name| format!("--rename-command {name} hidden-{name}"));
    let (server, secure) = pki.server(
        each_kind().next().unwrap(),
        &format!("--tls-auth-clients no {}", blocked.join(" ")),
    );
    let rules = rule("full", "max_elements = 5500") + &rule("hot", "cache = '1m'; keys = 'hot'");
    let proxy = Proxy::with_config(
        format!("rediss://{secure}"),
        &strs(&pki.words("--upstream-ca @ca.crt --unlink --pool")),
        &rules,
    );
    let mut client = proxy.client();
    (0..55).for_each(|round| {
        drop(client.call(&format!("SADD set{}", many(&format!("{round}:#"), 100))))
    });
    eventually("the prober", || proxy.big_key("set", 0).filter(|key| key["elements"] == 5500));
    assert!(client.call("SADD set more").starts_with("-GUARD"));
    assert!(client.call("DEL set") == ":1\r\n" && server.stat("cmdstat_unlink:calls=") > 0);
    eventually("a hit", || {
        client.call("GET hot");
        (proxy.rule("hot")?["enforced"].as_u64() > Some(0)).then_some(())
    });
    assert!(
        proxy.api("overview")["upstream"]["memory"].is_u64()
            && proxy.says("doctor").contains("it refused CONFIG GET")
    );
}

#[test]
fn each_limit_refuses_with_its_name_and_a_metric_and_spares_other_clients() {
    let refusals = |limit| format!("respguard_limit_refusals_total{{limit=\"{limit}\"}}");
    let server = Server::any(&[]);
    let proxy = Proxy::start(
        server.address,
        &["--max-clients", "2", "--max-buffered", "1mb", "--max-write", "50mb"],
    );
    let [mut bystander, mut greedy] = [(); 2].map(|()| proxy.client());
    assert_eq!(bystander.call("PING"), greedy.call("PING"));
    assert!(
        proxy
            .client()
            .call("PING")
            .starts_with("-ERR max number of clients reached: respguard's max_clients is 2")
    );
    proxy.await_metric(&refusals("max_clients"), 1.0);

    // It is held until its last value has been judged.
    greedy.write(&command("MSET a v*3000000 b v")[..2_000_000]);
    assert!(greedy.reply().contains("max_buffered is 1.0 MB"));
    drop(greedy);
    proxy.await_metric(&refusals("max_buffered"), 1.0);
    assert_eq!(bystander.call("MSET a v*500000 b v; STRLEN a"), "+OK\r\n:500000\r\n");
    proxy.await_metric("respguard_buffered_bytes", 0.0);
    eventually("room for another", || (proxy.client().call("PING") == "+PONG\r\n").then_some(()));

    let pki = Pki::new();
    let proxy = Proxy::start(
        server.address,
        &strs(&pki.words("--tls-cert @proxy.crt --tls-key @proxy.key --handshake-timeout 50ms")),
    );
    assert_eq!(proxy.client().rest(), "");
    proxy.await_metric(&refusals("handshake_timeout"), 1.0);
}
