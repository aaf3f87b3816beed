//! The other proxies, each with one thread. A script finds its ports in $LISTEN and $UPSTREAM.

use crate::{
    Kind, Target,
    support::{Process, eventually, free_port, get_program},
};
use std::{
    net::{SocketAddr, TcpStream},
    process::Command,
};

/// HAProxy comes first. Predixy is not packaged, so it takes part only if it is on PATH.
pub fn scripts() -> Vec<(&'static str, Kind, String)> {
    let has_predixy = Command::new("predixy").arg("--version").output().is_ok();
    let packaged =
        [("HAProxy", Kind::Relay, haproxy("", "")), ("twemproxy", Kind::Peer, twemproxy())];
    packaged
        .into_iter()
        .chain(has_predixy.then(|| ("Predixy", Kind::Peer, PREDIXY.into())))
        .collect()
}

pub fn start(name: &str, kind: Kind, script: &str, upstream: u16) -> (Target<'static>, Process) {
    let address = SocketAddr::from(([127, 0, 0, 1], free_port()));
    let mut shell = Command::new("sh");
    shell
        .args(["-c", script])
        .env("LISTEN", address.port().to_string())
        .env("UPSTREAM", upstream.to_string());
    let process = Process::spawn(&mut shell, tempfile::tempdir().unwrap());
    eventually(name, || TcpStream::connect(address).ok());
    (Target { name: name.into(), kind, address, pid: process.id(), own: None, tls: None }, process)
}

/// With more words for its two sides.
pub fn haproxy(bind: &str, server: &str) -> String {
    let program = get_program("haproxy").expect("the benchmark needs HAProxy");
    format!(
        "cat >haproxy.cfg <<END
global
  nbthread 1
  maxconn 4000
listen redis
  mode tcp
  timeout connect 5s
  timeout client 1h
  timeout server 1h
  bind 127.0.0.1:$LISTEN {bind}
  server redis 127.0.0.1:$UPSTREAM {server}
END
exec {program:?} -db -f haproxy.cfg"
    )
}

fn twemproxy() -> String {
    let program = get_program("twemproxy").expect("the benchmark needs twemproxy");
    format!(
        "cat >twemproxy.yml <<END
redis:
  listen: 127.0.0.1:$LISTEN
  redis: true
  backlog: 4096
  servers:
    - 127.0.0.1:$UPSTREAM:1
END
exec {program:?} -c twemproxy.yml -o twemproxy.log -a 127.0.0.1 -s {}",
        free_port()
    )
}

const PREDIXY: &str = "cat >predixy.conf <<END
Bind 127.0.0.1:$LISTEN
WorkerThreads 1
Log predixy.log
LogVerbSample 0
LogDebugSample 0
LogInfoSample 0
LogNoticeSample 0
StandaloneServerPool {
  RefreshMethod fixed
  Group redis {
    + 127.0.0.1:$UPSTREAM
  }
}
END
exec predixy predixy.conf";
