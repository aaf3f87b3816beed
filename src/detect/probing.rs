//! What the rest of the proxy sees of the prober: how it fares, and the way to ask it something.

use super::{Inquiry, Reading, UntimedKey};
use serde::{Deserialize, Serialize};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use tokio::sync::{mpsc, oneshot};

const MAX_WAITING: usize = 64;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ProbeState {
    #[default]
    Starting,
    Working,
    /// Redis was slow to answer.
    BackingOff,
    Off,
    NeedsLogin,
    Unreachable,
}

#[derive(Clone, Debug, Default)]
pub struct Probing {
    pub state: ProbeState,
    /// Why it needs a login or cannot reach the upstream.
    pub cause: Option<String>,
    /// The commands that the server would not run.
    pub forbidden: Vec<&'static str>,
    /// Its user may not read some of the keys that it asked about.
    pub lacks_keys: bool,
    /// Since the start.
    pub keys_probed: u64,
    pub untimed: Vec<UntimedKey>,
}

/// An inquiry that goes ahead of the plan, and who else is to have its answer.
pub type Urgent = (Inquiry, Option<oneshot::Sender<Reading>>);

pub struct Inquiries {
    sender: mpsc::Sender<Urgent>,
    is_open: AtomicBool,
}

impl Inquiries {
    pub fn new() -> (Self, mpsc::Receiver<Urgent>) {
        let (sender, receiver) = mpsc::channel(MAX_WAITING);
        (Self { sender, is_open: AtomicBool::new(false) }, receiver)
    }

    pub fn set_open(&self, is_open: bool) {
        self.is_open.store(is_open, Relaxed);
    }

    pub fn is_open(&self) -> bool {
        self.is_open.load(Relaxed)
    }

    /// Never waits. Returns whether an answer can be hoped for.
    pub fn send(&self, inquiry: Inquiry, answer: Option<oneshot::Sender<Reading>>) -> bool {
        self.is_open() && self.sender.try_send((inquiry, answer)).is_ok()
    }
}
