//! A Redis that exists only for the demo: on a free port, in a temporary folder, saving nothing.

use anyhow::{Context, bail};

use std::{
    net::{Ipv4Addr, SocketAddr, TcpListener},
    process::Stdio,
    time::Duration,
};
use tempfile::TempDir;
use tokio::{
    process::{Child, Command},
    time::{Instant, sleep},
};

const GET_PROGRAM: &str = include_str!("get-program.sh");
const START_TIMEOUT: Duration = Duration::from_secs(20);

pub struct ThrowawayRedis {
    process: Child,
    address: SocketAddr,
    folder: TempDir,
}

impl ThrowawayRedis {
    pub async fn start() -> anyhow::Result<Self> {
        let program = find_program().await?;
        let folder = tempfile::Builder::new().prefix("respguard-demo-").tempdir()?;
        let address = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?;
        let process = Command::new(&program)
            .args(["--bind", "127.0.0.1", "--port", &address.port().to_string(), "--save", ""])
            .args(["--maxmemory", "512mb", "--logfile", "redis.log"])
            .current_dir(folder.path())
            .stdin(Stdio::null())
            // Ctrl-C must reach only us, so that the shop stops before its Redis does.
            .process_group(0)
            .kill_on_drop(true)
            .spawn()
            .with_context(|| format!("cannot run {program}"))?;
        let mut redis = Self { process, address, folder };
        redis.wait_until_ours().await.with_context(|| format!("{program} did not start"))?;
        Ok(redis)
    }

    pub fn folder(&self) -> &std::path::Path {
        self.folder.path()
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub async fn stop(mut self) {
        let _ = self.process.kill().await;
    }

    /// Waits for the server's own log to say that it has the port, so that nothing is ever sent to
    /// another server that took the port first.
    async fn wait_until_ours(&mut self) -> anyhow::Result<()> {
        let deadline = Instant::now() + START_TIMEOUT;
        loop {
            let log =
                std::fs::read_to_string(self.folder.path().join("redis.log")).unwrap_or_default();
            if log.contains("Ready to accept connections") {
                return Ok(());
            }
            if self.process.try_wait()?.is_some() || Instant::now() > deadline {
                bail!("its log ends: {}", log.lines().last().unwrap_or("(empty)"));
            }
            sleep(Duration::from_millis(20)).await;
        }
    }
}

async fn find_program() -> anyhow::Result<String> {
    let mut script = Command::new("/bin/sh");
    script
        .args(["-c", GET_PROGRAM, "get-program", "redis"])
        .stdout(Stdio::piped())
        .kill_on_drop(true);
    let output = script.spawn().context("cannot run /bin/sh")?.wait_with_output().await?;
    if !output.status.success() {
        bail!(
            "the demo needs a Redis to start\n  help: install redis-server or valkey-server, and put it on PATH"
        );
    }
    Ok(String::from_utf8(output.stdout)?.trim().into())
}
