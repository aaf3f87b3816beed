//! Throwaway Redis and Valkey servers.

use super::{Client, Process, eventually, free_port, get_program};
use std::{net::SocketAddr, path::PathBuf, process::Command, sync::LazyLock};

/// Every kind of server that can be had here. CI must have them all.
static PROGRAMS: LazyLock<Vec<(&str, PathBuf)>> = LazyLock::new(|| {
    let kinds = ["redis8", "redis7", "valkey"];
    let find = |kind| Some((kind, get_program(kind)?));
    let found: Vec<_> = kinds.into_iter().filter_map(find).collect();
    assert!(
        found.len() == kinds.len() || std::env::var_os("CI").is_none(),
        "CI needs all of {kinds:?}"
    );
    if found.is_empty() {
        vec![find("redis").expect("the tests need a real server")]
    } else {
        found
    }
});

pub fn each_kind() -> impl Iterator<Item = &'static str> {
    PROGRAMS.iter().map(|(kind, _)| *kind)
}

/// One fresh server of each kind, in turn.
pub fn each_server() -> impl Iterator<Item = Server> {
    each_kind().map(|kind| Server::of_kind(kind, &[]))
}

pub struct Server {
    pub kind: &'static str,
    pub address: SocketAddr,
    pub process: Process,
    program: PathBuf,
}

impl Server {
    /// For tests in which the kind of server does not matter.
    pub fn any(args: &[&str]) -> Self {
        Self::of_kind(PROGRAMS[0].0, args)
    }

    pub fn of_kind(kind: &str, args: &[&str]) -> Self {
        let usual =
            ["--save", "", "--enable-debug-command", "yes", "--repl-diskless-sync-delay", "0"];
        Self::launch(kind, "", &[&usual, args].concat(), "Ready to accept")
    }

    pub fn sentinel(kind: &str, config: &str) -> Self {
        Self::launch(kind, config, &["--sentinel"], "+monitor")
    }

    fn launch(kind: &str, config: &str, args: &[&str], ready: &str) -> Self {
        let (kind, program) = PROGRAMS.iter().find(|(known, _)| *known == kind).unwrap();
        // Shown if the test fails.
        println!("starting {kind}");
        // Another test may take the port first.
        let attempts = (0..10).map(|_| {
            let port = free_port();
            let (mut command, folder) = (Command::new(program), tempfile::tempdir().unwrap());
            std::fs::write(folder.path().join("server.conf"), format!("{config}\n")).unwrap();
            command
                .args(["server.conf", "--bind", "127.0.0.1", "--port", &port.to_string()])
                .args(args);
            (Process::spawn(&mut command, folder), port)
        });
        let mut started = attempts
            .filter_map(|(mut process, port)| process.await_log(ready).map(|_| (process, port)));
        let (process, port) = started.next().expect("the server did not start");
        Self { kind, address: ([127, 0, 0, 1], port).into(), process, program: program.clone() }
    }

    pub fn client(&self) -> Client {
        Client::connect(self.address)
    }

    /// The redis-cli that came with this server.
    pub fn cli(&self, address: SocketAddr) -> Command {
        let name = self.program.file_name().unwrap().to_str().unwrap().replace("-server", "-cli");
        let mut cli = Command::new(self.program.with_file_name(name));
        cli.args(["-p", &address.port().to_string()]);
        cli
    }

    #[track_caller]
    pub fn await_blocked(&self, clients: u64) {
        eventually("blocked clients", || (self.stat("blocked_clients:") == clients).then_some(()));
    }

    /// A number from INFO, or zero if it is not there: `stat("cmdstat_del:calls=")`.
    pub fn stat(&self, label: &str) -> u64 {
        let info = self.client().call("INFO everything");
        let after = info.split_once(&format!("\n{label}")).map_or("0", |(_, after)| after);
        after.split(|character: char| !character.is_ascii_digit()).next().unwrap().parse().unwrap()
    }
}
