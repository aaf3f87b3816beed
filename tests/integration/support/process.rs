//! Child processes that end with the test, and the programs that they run.

use rustix::process::{Pid, Signal, kill_process};
use std::{
    fs::{self, File},
    net::TcpListener,
    path::PathBuf,
    process::{Child, Command, ExitStatus, Stdio},
    sync::{
        LazyLock,
        atomic::{AtomicU16, Ordering::Relaxed},
    },
    thread::sleep,
    time::{Duration, Instant},
};
use tempfile::TempDir;

/// Only a hang reaches this. No test asserts how long anything takes.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Waits until `check` returns something.
#[track_caller]
pub fn eventually<T>(what: &str, mut check: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(found) = check() {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        sleep(Duration::from_millis(10));
    }
}

/// Below the ports that the kernel hands out, so that nothing takes it before its server does.
pub fn free_port() -> u16 {
    static NEXT: LazyLock<AtomicU16> = LazyLock::new(|| fastrand::u16(..).into());
    let mut ports = std::iter::repeat_with(|| 22_000 + NEXT.fetch_add(1, Relaxed) % 10_000);
    ports.find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).unwrap()
}

/// Finds or fetches a program. See the script for the names.
pub fn get_program(name: &str) -> Option<PathBuf> {
    let lock = File::create(concat!(env!("CARGO_TARGET_TMPDIR"), "/get-program.lock")).unwrap();
    lock.lock().unwrap();
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/src/demo/get-program.sh");
    let output = Command::new("sh").args([script, name]).stderr(Stdio::inherit()).output().unwrap();
    output.status.success().then(|| String::from_utf8(output.stdout).unwrap().trim().into())
}

pub struct Process {
    child: Child,
    /// Its working folder, which also holds its output.
    pub folder: TempDir,
}

impl Process {
    pub fn spawn(command: &mut Command, folder: TempDir) -> Self {
        Self::spawn_with(command, folder, Stdio::null())
    }

    pub fn spawn_with(command: &mut Command, folder: TempDir, input: Stdio) -> Self {
        let log = File::create(folder.path().join("log")).unwrap();
        command
            .current_dir(folder.path())
            .stdin(input)
            .stdout(log.try_clone().unwrap())
            .stderr(log);
        Self { child: command.spawn().unwrap(), folder }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.folder.path().join("log")).unwrap()).into()
    }

    /// Waits for `text` in the output, and returns the word after it. `None` if the process ended.
    pub fn await_log(&mut self, text: &str) -> Option<String> {
        eventually(text, || {
            let has_ended = self.child.try_wait().unwrap().is_some();
            let log = self.log();
            let word = log.split_once(text).and_then(|(_, rest)| rest.split_once([' ', '\n']));
            word.map(|(word, _)| Some(word.into())).or(has_ended.then_some(None))
        })
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn wait(&mut self) -> ExitStatus {
        eventually("the process to end", || self.child.try_wait().unwrap())
    }

    /// A size from the kernel's status of the process, such as `VmRSS` or its peak, `VmHWM`.
    pub fn memory(&self, field: &str) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.id())).unwrap();
        let line = status.lines().find(|line| line.starts_with(field)).unwrap();
        line.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap() << 10
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
