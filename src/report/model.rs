//! The API's replies. `docs/api.md` explains each field. What is not known is `None`, never zero.

use crate::{
    command::KeyType,
    config::Mode,
    detect::{Certainty, Level, Ranking, Source},
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Client {
    pub addr: String,
    pub name: Option<String>,
    pub library: Option<String>,
    pub library_version: Option<String>,
    pub user: String,
    pub instance: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClientShare {
    #[serde(flatten)]
    pub client: Client,
    pub requests: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HotReport {
    pub at: Timestamp,
    pub instance: String,
    pub window_seconds: usize,
    /// How much of the window the proxy has been running for.
    pub seconds: usize,
    pub by: Ranking,
    /// All traffic in the window, keyed or not.
    pub requests: u64,
    pub bytes: u64,
    pub keys: Vec<HotKey>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HotKey {
    pub key: String,
    pub db: u32,
    pub node: String,
    pub requests: u64,
    pub error: u64,
    pub reads: u64,
    pub writes: u64,
    /// How many of the requests were scripts that only declared the key.
    pub declared: u64,
    pub bytes_in: u64,
    pub bytes_out: u64,
    pub bytes_error: u64,
    pub commands: BTreeMap<String, u64>,
    pub clients: Vec<ClientShare>,
    /// `None` means for longer than five minutes.
    pub since: Option<Timestamp>,
    /// Requests in each of the last seconds, the oldest first.
    pub history: Vec<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BigReport {
    pub at: Timestamp,
    pub keys: Vec<BigKey>,
    pub replies: Vec<BigReply>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Known {
    pub certainty: Certainty,
    pub source: Source,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BigKey {
    pub key: String,
    pub db: u32,
    pub node: String,
    #[serde(rename = "type")]
    pub key_type: Option<KeyType>,
    pub level: Level,
    pub bytes: Option<u64>,
    pub elements: Option<u64>,
    /// Of the measure that sets the level.
    #[serde(flatten)]
    pub known: Known,
    pub bytes_known: Option<Known>,
    pub elements_known: Option<Known>,
    pub since: Timestamp,
    pub expires_at: Option<Timestamp>,
    pub last_read: Option<Touch>,
    pub last_write: Option<Touch>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Touch {
    pub at: Timestamp,
    pub command: String,
    pub client: Client,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BigReply {
    pub command: String,
    /// The first of its `keys` keys.
    pub key: Option<String>,
    pub keys: u32,
    pub db: u32,
    pub bytes: u64,
    pub elements: u64,
    pub count: u64,
    pub at: Timestamp,
    pub client: Client,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RulesReport {
    pub rules: Vec<Rule>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Rule {
    pub name: String,
    pub mode: Mode,
    pub effect: String,
    pub keys: Option<Vec<String>>,
    pub hits: u64,
    /// How many of the hits were refused or rewritten.
    pub enforced: u64,
    pub last_hit: Option<RuleHit>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RuleHit {
    pub at: Timestamp,
    pub command: String,
    pub key: Option<String>,
    pub db: u32,
    pub bytes: Option<u64>,
    pub client: Client,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Status {
    pub version: String,
    pub instance: String,
    pub listen: String,
    pub upstream: String,
    pub upstream_error: Option<String>,
    pub uptime_seconds: u64,
    pub threads: usize,
    pub clients: usize,
    pub connections: u64,
    pub failed_connections: u64,
    pub opaque_connections: u64,
    pub requests: u64,
    pub requests_per_second: f64,
    pub errors_per_second: f64,
    pub bytes_in_per_second: f64,
    pub bytes_out_per_second: f64,
    pub latency_p50_us: Option<u64>,
    pub latency_p99_us: Option<u64>,
    pub big_keys: usize,
    pub rules: Vec<Rule>,
}

impl HotKey {
    pub fn bytes(&self) -> u64 {
        self.bytes_in + self.bytes_out
    }
}

impl BigKey {
    pub fn last_touch(&self) -> Option<&Touch> {
        self.last_read.iter().chain(&self.last_write).max_by_key(|touch| touch.at)
    }
}
