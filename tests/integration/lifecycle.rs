//! A missing upstream, a lost one, no descriptors left, and SIGTERM.

use crate::support::{Process, Proxy, Server, binary, command, eventually};
use rustix::process::Signal;
use std::{
    io::{ErrorKind, Write},
    net::TcpStream,
    process::Command,
};

#[test]
fn an_unreachable_upstream_gives_an_error_and_a_close() {
    // Bound but not listening, so that no other test can take the port.
    let closed = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None).unwrap();
    closed.bind(&std::net::SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
    let upstream = closed.local_addr().unwrap().as_socket().unwrap();
    let proxy = Proxy::start(upstream, &[]);
    let mut client = proxy.client();
    client.send("SET k v*100000");
    assert!(client.rest().starts_with(&format!(
        "-ERR respguard: cannot reach upstream {upstream}: Connection refused"
    )));
    assert_eq!(["/healthz", "/readyz"].map(|path| proxy.http(path, None).0), [200, 503]);
    assert_eq!(proxy.cli(&["status"]).status.code(), Some(1));
    eventually("the log", || {
        proxy.process.log().contains("turned away 1 client: cannot reach").then_some(())
    });
}

#[test]
fn a_lost_connection_is_closed_and_nothing_is_replayed() {
    let server = Server::any(&[]);
    let proxy = Proxy::start(server.address, &[]);
    let mut client = proxy.client();
    client.send("INCR n; BLPOP q 0; INCR n");
    assert_eq!(client.reply(), ":1\r\n");
    server.client().call("CLIENT KILL TYPE normal");
    assert_eq!(client.rest(), "");
    assert_eq!(proxy.client().call("GET n"), "$1\r\n1\r\n");
}

#[test]
fn a_client_that_only_writes_learns_that_the_server_dropped_it() {
    let server = Server::any(&["--client-output-buffer-limit", "normal 32mb 0 0"]);
    let proxy = Proxy::start(server.address, &[]);
    let mut client = proxy.client();
    client.call("SET k v*1000");
    let batch = command("GET k").repeat(1000);
    let error = (0..1_000_000).find_map(|_| client.stream.write_all(&batch).err()).unwrap();
    assert!(matches!(error.kind(), ErrorKind::ConnectionReset | ErrorKind::BrokenPipe), "{error}");
}

#[test]
fn malformed_input_harms_only_its_own_connection() {
    let server = Server::any(&[]);
    let proxy = Proxy::start(server.address, &["--threads", "1", "--max-write", "1kb"]);
    let mut bystander = proxy.client();
    for input in ["*1\r\n$x\r\n".into(), "a".repeat(200_000), format!("*{}", "1".repeat(200_000))] {
        let mut client = proxy.client();
        client.write(input.as_bytes());
        assert!(client.rest().starts_with("-ERR Protocol error"));
        assert_eq!(bystander.call("PING"), "+PONG\r\n");
    }
}

#[test]
fn running_out_of_descriptors_is_explained_and_passes() {
    let server = Server::any(&[]);
    // One limit runs out at accepting a client, and the other at connecting for it.
    for limit in [50, 51] {
        let home = tempfile::tempdir().unwrap();
        let program = binary(home.path()).get_program().to_owned();
        let script = format!(
            "ulimit -n {limit}; exec \"$0\" proxy --upstream {} --threads 1 --listen 127.0.0.1:0 --admin 127.0.0.1:0",
            server.address
        );
        let mut command = Command::new("sh");
        command.args(["-c", &script]).arg(program).env_clear().env("HOME", home.path());
        let proxy = Proxy::adopt(Process::spawn(&mut command, home));
        let mut clients: Vec<_> = Vec::new();
        let refusal = eventually("a refusal", || {
            let mut client = proxy.client();
            let reply = client.call("PING");
            clients.push(client);
            Some(reply).filter(|reply| reply != "+PONG\r\n")
        });
        assert!(
            refusal.contains("out of file descriptors") && refusal.contains("ulimit -n"),
            "{refusal}"
        );
        assert_eq!(clients[0].call("PING"), "+PONG\r\n");
        drop(clients);
        eventually("recovery", || (proxy.client().call("PING") == "+PONG\r\n").then_some(()));
    }
}

#[test]
fn sigterm_lets_work_in_progress_finish() {
    let server = Server::any(&[]);
    let mut proxy = Proxy::start(server.address, &["--drain-timeout", "5m"]);
    let [mut idle, mut blocked, mut in_multi, mut mid_request] = [(); 4].map(|()| proxy.client());
    idle.call("PING");
    in_multi.call("MULTI; INCR n");
    blocked.send("PING; BLPOP q 0");
    mid_request.write(b"PING\r\n*2\r\n$4\r\nECHO\r\n$2\r\nh");
    assert_eq!(blocked.reply(), mid_request.reply());

    proxy.process.signal(Signal::TERM);
    assert_eq!(idle.rest(), "");
    eventually("the port to close", || TcpStream::connect(proxy.address).err());
    assert_eq!(["/healthz", "/readyz"].map(|path| proxy.http(path, None).0), [200, 503]);
    in_multi.send("EXEC");
    mid_request.write(b"i\r\n");
    server.client().call("RPUSH q job");
    assert_eq!(
        [in_multi.rest(), mid_request.rest(), blocked.rest()],
        ["*1\r\n:1\r\n", "$2\r\nhi\r\n", "*2\r\n$1\r\nq\r\n$3\r\njob\r\n"]
    );
    assert!(proxy.process.wait().success());
}

#[test]
fn at_the_drains_deadline_a_blocked_client_is_closed_without_losing_a_job() {
    let server = Server::any(&[]);
    let mut proxy = Proxy::start(server.address, &["--drain-timeout", "100ms"]);
    let mut blocked = proxy.client();
    blocked.send("PING; BLPOP q 0");
    blocked.reply();
    proxy.process.signal(Signal::TERM);
    assert_eq!(blocked.rest(), "");
    assert!(proxy.process.wait().success());
    assert_eq!(server.client().call("RPUSH q job; LLEN q"), ":1\r\n:1\r\n");
}
