//! Handing the ports to a new process, and systemd.

use crate::support::{
    Client, Cluster, Process, Proxy, Server, binary, each_kind, eventually, free_port,
};
use rustix::process::{Pid, Signal, kill_process};
use std::{
    os::unix::net::UnixDatagram,
    process::Command,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

/// A second proxy with the same ports and folder.
fn successor(of: &Proxy, upstream: &str, flags: &[&str]) -> Process {
    let mut command = binary(of.process.folder.path());
    command.args(["proxy", "--takeover", "--upstream", upstream]).args(flags);
    command.args(["--listen", &of.address.to_string(), "--admin", &of.admin.to_string()]);
    Process::spawn(&mut command, tempfile::tempdir().unwrap())
}

#[test]
fn under_load_a_takeover_refuses_no_connection_and_loses_no_reply_or_job() {
    for mode in ["--pool=false", "--pool=true"] {
        let server = Server::any(&[]);
        let mut old = Proxy::start(server.address, &[mode, "--drain-timeout", "2s"]);
        old.says("rule add --keys forbidden --deny --name kept");
        let (address, is_over) = (old.address, AtomicBool::new(false));
        // A client's count of the replies that it got. Connecting panics if it is refused.
        let repeat = |line: &str, per_connection: usize| {
            let mut replies = 0;
            while !is_over.load(Relaxed) {
                let mut client = Client::connect(address);
                let answers = (0..per_connection)
                    .take_while(|_| !is_over.load(Relaxed))
                    .map_while(|_| client.try_call(line));
                replies += answers.filter(|reply| reply != "*-1\r\n").count();
            }
            replies
        };
        let mut stuck = old.client();
        stuck.send("BLPOP late 0");
        let (new, [brief, steady, pushed, popped]) = std::thread::scope(|scope| {
            let loads = [
                ("INCR brief", 20),
                ("INCR steady", usize::MAX),
                ("RPUSH jobs j", usize::MAX),
                ("BLPOP jobs 1", usize::MAX),
            ];
            let clients = loads
                .map(|(line, per_connection)| scope.spawn(move || repeat(line, per_connection)));
            let new = Proxy::adopt(successor(&old, &server.address.to_string(), &[mode]));
            let has_ended = old.process.wait().success();
            is_over.store(true, Relaxed);
            assert!(has_ended);
            (new, clients.map(|client| client.join().unwrap()))
        });
        let ran = server
            .client()
            .call("INCRBY brief 0; INCRBY steady 0; LLEN jobs; RPUSH late j; LLEN late");
        assert_eq!(ran, format!(":{brief}\r\n:{steady}\r\n:{}\r\n:1\r\n:1\r\n", pushed - popped));
        assert_eq!(stuck.rest(), "");
        assert!(new.client().call("GET forbidden").starts_with("-GUARD"));
        assert_eq!(new.token(), old.token());
        assert!(
            old.says("status").contains("kept")
                && new.api("status")["history"]["file"]
                    .as_str()
                    .unwrap()
                    .ends_with(&format!("-via-{}.db", address.port()))
        );
    }
}

#[test]
fn a_successor_that_cannot_serve_changes_nothing() {
    let server = Server::any(&[]);
    let old = Proxy::start(server.address, &[]);
    let mut client = old.client();
    for upstream in ["127.0.0.1:1".into(), format!("redis://nobody:wrong@{}", server.address)] {
        let mut failed = successor(&old, &upstream, &[]);
        assert_eq!(failed.wait().code(), Some(1));
        assert!(failed.log().contains("the running proxy stays"), "{}", failed.log());
    }
    assert_eq!([client.call("PING"), old.client().call("PING")], ["+PONG\r\n"; 2]);
    old.says("rule add --keys k --deny");
}

/// A process that is not our child.
struct Orphan(Pid);

impl Drop for Orphan {
    fn drop(&mut self) {
        let _ = kill_process(self.0, Signal::KILL);
    }
}

#[test]
fn under_systemd_it_takes_its_socket_says_when_it_is_ready_and_restarts_on_sigusr2() {
    let (cluster, home) =
        (Cluster::start(each_kind().next().unwrap(), 1, &[]), tempfile::tempdir().unwrap());
    let notices = UnixDatagram::bind(home.path().join("notify")).unwrap();
    notices.set_read_timeout(Some(std::time::Duration::from_secs(60))).unwrap();
    let await_ready = || {
        let mut notice = [0; 100];
        let len = notices.recv(&mut notice).unwrap();
        let notice = str::from_utf8(&notice[..len]).unwrap();
        notice
            .strip_prefix("MAINPID=")
            .unwrap()
            .strip_suffix("\nREADY=1\n")
            .unwrap()
            .parse::<i32>()
            .unwrap()
    };
    // As systemd does it: the socket is open, with a client waiting, before the program runs.
    let listener = std::net::TcpListener::bind(("127.0.0.1", free_port())).unwrap();
    let mut early = Client::connect(listener.local_addr().unwrap());
    early.send("PING");
    let mut command = Command::new("sh");
    let script = "LISTEN_FDS=1 LISTEN_PID=$$ exec \"$0\" proxy --upstream \"$1\" --admin 127.0.0.1:0 --drain-timeout 1s 3<&0";
    command.args(["-c", script]).arg(binary(home.path()).get_program()).arg(cluster.url());
    command.env_clear().env("HOME", home.path()).env("NOTIFY_SOCKET", home.path().join("notify"));
    let mut proxy = Proxy::adopt(Process::spawn_with(
        &mut command,
        home,
        std::os::fd::OwnedFd::from(listener).into(),
    ));
    assert_eq!((await_ready(), early.reply()), (proxy.process.id() as i32, "+PONG\r\n".into()));

    let (port, mut subscriber) = (proxy.node_port(&cluster.name(0)), proxy.client());
    subscriber.call("SUBSCRIBE news");
    proxy.process.signal(Signal::USR2);
    let _successor = Orphan(Pid::from_raw(await_ready()).unwrap());
    assert!(proxy.process.wait().success());
    assert_eq!([early.rest(), subscriber.rest()], ["", ""]);
    assert_eq!(proxy.node_port(&cluster.name(0)), port);
    assert_eq!(
        [proxy.client().call("PING"), proxy.node_client(&cluster.name(0)).call("PING")],
        ["+PONG\r\n"; 2]
    );
}

#[test]
fn a_subscriber_stays_until_the_other_clients_have_gone() {
    let server = Server::any(&[]);
    let mut proxy = Proxy::start(server.address, &["--drain-timeout", "5m"]);
    let [mut subscriber, mut publisher, mut idle] = [(); 3].map(|()| proxy.client());
    subscriber.call("SUBSCRIBE news");
    publisher.call("MULTI; PUBLISH news last");
    idle.call("PING");
    proxy.process.signal(Signal::TERM);
    assert_eq!((idle.rest(), publisher.call("EXEC")), ("".into(), "*1\r\n:1\r\n".into()));
    assert!(subscriber.rest().ends_with("last\r\n"));
    assert!(proxy.process.wait().success());
    eventually("the server to be alone", || (server.stat("connected_clients:") == 1).then_some(()));
}

#[test]
fn a_job_that_a_slow_reader_has_yet_to_take_keeps_the_proxy_running() {
    let server = Server::any(&[]);
    let mut proxy = Proxy::start(server.address, &["--drain-timeout", "5m"]);
    let [mut slow, mut idle] = [(); 2].map(|()| proxy.client());
    idle.call("RPUSH jobs j*1000000");
    slow.send("LPOP jobs");
    eventually("the pop", || (idle.call("LLEN jobs") == ":0\r\n").then_some(()));
    proxy.process.signal(Signal::TERM);
    // The idle client keeps its end open, so this takes as long as any close does.
    eventually("the idle client to go", || {
        (proxy.metric("respguard_connections") == 1.0).then_some(())
    });
    slow.send("PING");
    assert!(slow.reply().len() > 1_000_000 && proxy.process.wait().success());
}
