//! The API's replies about what goes wrong and when: stalls, alerts, the overview and timelines.
//! `docs/api.md` explains each field.
//!
//! The history stores these and those of `model.rs` as JSON, so a new field needs a default.

use super::{Client, Group};
use crate::{
    config::{Format, Severity, WrittenRule},
    stall::{Cause, Evidence},
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Advice {
    pub text: String,
    pub remedy: Option<Remedy>,
}

/// A temporary rule that would contain the trouble.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Remedy {
    /// Such as "refuse whole reads".
    pub purpose: String,
    pub rule: WrittenRule,
    /// The command line that adds it.
    pub command: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StallsReport {
    pub at: Timestamp,
    pub threshold_ms: u64,
    pub stalls: Vec<Stall>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Stall {
    pub at: Timestamp,
    pub duration_ms: u64,
    /// Only with Sentinel or a Cluster.
    pub node: Option<String>,
    pub slot: Option<u16>,
    pub delayed_requests: u64,
    pub cause: Cause,
    pub evidence: Option<Evidence>,
    pub command: Option<String>,
    pub key: Option<String>,
    pub db: Option<u32>,
    pub group: Option<Group>,
    /// Only ever a client of this proxy.
    pub client: Option<Client>,
    pub direct_client: Option<DirectClient>,
    pub explanation: String,
    pub advice: Option<Advice>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DirectClient {
    pub addr: Option<String>,
    pub name: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AlertKind {
    UpstreamDown,
    Stall,
    Memory,
    MemoryRise,
    Refusals,
    HotKey,
    CriticalKey,
    Growth,
    Test,
}

impl AlertKind {
    pub const REAL: [Self; 8] = {
        use AlertKind::*;
        [UpstreamDown, Stall, Memory, MemoryRise, Refusals, HotKey, CriticalKey, Growth]
    };
}

/// What is wrong, in words.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Concern {
    pub severity: Severity,
    pub summary: String,
    pub advice: Option<Advice>,
    /// The worst of the keys that it is about.
    pub key: Option<String>,
    pub db: Option<u32>,
    pub group: Option<Group>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Alert {
    pub id: u64,
    pub kind: AlertKind,
    /// A key pattern, a rule, a command or the upstream. With `kind`, it names the incident.
    pub subject: String,
    pub instance: String,
    pub upstream: String,
    pub started_at: Timestamp,
    pub resolved_at: Option<Timestamp>,
    #[serde(flatten)]
    pub concern: Concern,
    pub link: String,
    /// Its cause has gone, but not yet for long enough.
    pub clearing: bool,
    pub silenced: bool,
    /// The severity that the targets were last told of.
    pub notified: Option<Severity>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Silence {
    pub id: u64,
    pub kind: Option<AlertKind>,
    pub subject: Option<String>,
    pub until: Timestamp,
    pub by: Option<String>,
    pub reason: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AlertsReport {
    pub at: Timestamp,
    pub alerts: Vec<Alert>,
    pub silences: Vec<Silence>,
    pub targets: Vec<Delivery>,
}

/// How sending to one `[[notify]]` target is going.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Delivery {
    pub name: String,
    pub format: Format,
    pub sent: u64,
    /// Alerts that were given up on.
    pub failed: u64,
    /// Of the last attempt.
    pub error: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct HistoryStatus {
    pub enabled: bool,
    pub file: Option<String>,
    pub bytes: u64,
    pub oldest: Option<Timestamp>,
    pub error: Option<String>,
    /// Records that could not be stored.
    pub dropped: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Overview {
    pub at: Timestamp,
    pub version: String,
    pub instance: String,
    pub listen: String,
    pub upstream: UpstreamHealth,
    #[serde(default)]
    pub is_cluster: bool,
    pub clients: usize,
    pub traffic: Totals,
    #[serde(default)]
    pub savings: super::Savings,
    pub attention: Vec<Note>,
    pub history: HistoryStatus,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct UpstreamHealth {
    pub address: String,
    pub error: Option<String>,
    pub server: Option<String>,
    pub memory: Option<u64>,
    pub max_memory: Option<u64>,
    pub policy: Option<String>,
    /// Why the last four are not known.
    pub unknown: Option<String>,
}

/// All traffic over some seconds.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Totals {
    pub seconds: u64,
    pub requests: u64,
    pub errors: u64,
    pub bytes_in: u64,
    pub bytes_out: u64,
    pub latency_p50_us: Option<u64>,
    pub latency_p99_us: Option<u64>,
    pub memory: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Note {
    /// `None` for what is not an alert.
    pub kind: Option<AlertKind>,
    pub subject: Option<String>,
    pub since: Option<Timestamp>,
    pub clearing: bool,
    pub silenced: bool,
    #[serde(flatten)]
    pub concern: Concern,
}

/// Series of equal length. Point `i` is the step that ends `(i + 1) * step_seconds` after `from`.
#[derive(Clone, Debug, Serialize)]
pub struct Chart {
    pub from: Timestamp,
    pub step_seconds: u64,
    pub series: std::collections::BTreeMap<&'static str, Vec<Option<f32>>>,
    pub stalls: Vec<StallMark>,
    pub alerts: Vec<AlertMark>,
}

/// The longest stall of one step, and how many there were.
#[derive(Clone, Debug, Serialize)]
pub struct StallMark {
    pub at: Timestamp,
    pub duration_ms: u64,
    pub count: u64,
}

#[derive(Clone, Debug, Serialize)]
pub struct AlertMark {
    pub at: Timestamp,
    pub kind: AlertKind,
    pub subject: String,
}
