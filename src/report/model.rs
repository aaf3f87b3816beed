//! The API's replies. `docs/api.md` explains each field. What is not known is `None`, never zero.

use super::{Advice, HistoryStatus, Savings};
use crate::{
    command::KeyType,
    config::Mode,
    detect::{Certainty, Level, ProbeState, Ranking, Source},
    policy::Action,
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

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Group {
    pub name: String,
    pub owner: Option<String>,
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
    /// How long each count in a key's `history` is for.
    pub history_step_seconds: usize,
    pub keys: Vec<HotKey>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HotKey {
    pub key: String,
    pub db: u32,
    pub node: String,
    /// Only in a Cluster.
    pub slot: Option<u16>,
    pub group: Option<Group>,
    pub level: Option<Level>,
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
    /// Requests in each of the last steps, the oldest first.
    pub history: Vec<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BigReport {
    pub at: Timestamp,
    pub keys: Vec<BigKey>,
    /// Those that are hot too, by bytes a second.
    pub hot: Vec<BigKey>,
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
    /// Only in a Cluster.
    pub slot: Option<u16>,
    pub group: Option<Group>,
    #[serde(rename = "type")]
    pub key_type: Option<KeyType>,
    pub level: Option<Level>,
    pub bytes: Option<u64>,
    pub elements: Option<u64>,
    pub memory: Option<u64>,
    /// Of the measure that sets the level.
    #[serde(flatten)]
    pub known: Option<Known>,
    pub bytes_known: Option<Known>,
    pub elements_known: Option<Known>,
    pub since: Timestamp,
    pub has_ttl: Option<bool>,
    pub expires_at: Option<Timestamp>,
    pub growth: Option<Growth>,
    pub requests_per_second: Option<f64>,
    pub bytes_per_second: Option<f64>,
    pub last_read: Option<Touch>,
    pub last_write: Option<Touch>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Growth {
    pub elements_per_second: Option<f64>,
    pub bytes_per_second: Option<f64>,
    pub next_level: Option<Level>,
    pub seconds_to_next_level: Option<u64>,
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
    pub node: Option<String>,
    pub slot: Option<u16>,
    pub bytes: u64,
    pub elements: u64,
    pub count: u64,
    pub at: Timestamp,
    pub client: Client,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct KeyReport {
    pub at: Timestamp,
    pub key: String,
    pub db: u32,
    pub node: Option<String>,
    pub slot: Option<u16>,
    pub exists: Option<bool>,
    /// The other databases in which a key of this name was used lately.
    pub also_in: Vec<u32>,
    pub paused_since: Option<Timestamp>,
    pub group: Option<Group>,
    pub size: Option<BigKey>,
    pub traffic: Option<HotKey>,
    /// How far back `traffic` goes, and all requests in that time.
    pub seconds: usize,
    pub requests: u64,
    pub rules: Vec<Rule>,
    /// The narrowest rule pattern for it. `None` for a redacted key that is no longer known.
    pub pattern: Option<String>,
    /// The same advice twice: as paragraphs, and with its rules ready to add.
    pub advice: Vec<String>,
    pub actions: Vec<Advice>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CallersReport {
    pub at: Timestamp,
    pub window_seconds: usize,
    pub seconds: usize,
    pub by: Ranking,
    pub requests: u64,
    pub bytes: u64,
    pub callers: Vec<CallerTraffic>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CallerTraffic {
    #[serde(flatten)]
    pub client: Client,
    pub requests: u64,
    pub errors: u64,
    pub bytes_in: u64,
    pub bytes_out: u64,
    /// Those of the hottest keys that it uses most.
    pub keys: Vec<CallerKey>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CallerKey {
    pub key: String,
    pub db: u32,
    pub requests: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FamiliesReport {
    pub at: Timestamp,
    pub window_seconds: usize,
    pub seconds: usize,
    pub by: Ranking,
    pub requests: u64,
    pub bytes: u64,
    pub groups: Vec<Family>,
    pub patterns: Vec<Family>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Family {
    pub name: String,
    pub owner: Option<String>,
    pub requests: u64,
    pub writes: u64,
    pub bytes_in: u64,
    pub bytes_out: u64,
    pub hit_rate: Option<f64>,
    pub largest_value: Option<u64>,
    /// About how many different keys were used.
    pub keys: u64,
    pub sampled: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RulesReport {
    pub at: Timestamp,
    pub paused_since: Option<Timestamp>,
    pub config_error: Option<String>,
    /// Why added rules and the pause will not outlive a restart.
    pub store_error: Option<String>,
    pub rules: Vec<Rule>,
    pub changes: Vec<Change>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Rule {
    pub name: String,
    pub mode: Mode,
    pub effect: String,
    pub keys: Option<Vec<String>>,
    pub except: Option<Vec<String>>,
    pub commands: Option<Vec<String>>,
    pub clients: Option<Vec<String>>,
    pub db: Option<Vec<u32>>,
    /// It was added to the running proxy, and is not in its settings.
    pub added: bool,
    pub expires_at: Option<Timestamp>,
    pub weakened: Option<String>,
    pub hits: u64,
    /// How many of the hits were refused, rewritten or answered from the cache.
    pub enforced: u64,
    pub first_hit_at: Option<Timestamp>,
    pub last_hit: Option<RuleHit>,
    #[serde(flatten)]
    pub detail: Option<Hits>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Hits {
    pub hit_keys: Vec<KeyHits>,
    pub hit_clients: Vec<ClientShare>,
    pub hit_commands: BTreeMap<String, u64>,
    pub without_ttl: Vec<UntimedKey>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct KeyHits {
    pub key: String,
    pub db: u32,
    pub hits: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct UntimedKey {
    pub key: String,
    pub db: u32,
    pub since: Timestamp,
    pub command: String,
    pub client: Option<Client>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Change {
    pub at: Timestamp,
    pub action: Action,
    pub by: Option<String>,
    pub reason: Option<String>,
    pub rule: Option<Rule>,
}

/// The recent traffic that a new rule matches.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Preview {
    pub rule: Rule,
    pub is_paused: bool,
    pub seconds: usize,
    /// On the `key_count` keys that were busy enough to be tracked.
    pub requests: u64,
    pub refused: Option<u64>,
    pub key_count: usize,
    pub keys: Vec<PreviewKey>,
    pub clients: Vec<ClientShare>,
    pub patterns: Vec<Family>,
    /// Requests since the start.
    pub keyless_commands: BTreeMap<String, u64>,
    /// The known keys that are over its limit, busy or not.
    pub over_limit: Vec<BigKey>,
    /// Busy keys that fit its patterns, whatever their commands and callers.
    pub fitting_keys: usize,
    /// The rules of the same effect that match one of `keys` too.
    pub overlapping: Vec<Rule>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PreviewKey {
    pub key: String,
    pub db: u32,
    pub requests: u64,
    /// The most in one second.
    pub peak: u64,
    pub bytes: Option<u64>,
    pub elements: Option<u64>,
    /// The most that would have been.
    pub refused: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Prober {
    pub state: ProbeState,
    pub cause: Option<String>,
    pub rate: usize,
    pub keys_probed: u64,
    pub forbidden: Vec<String>,
    pub lacks_keys: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RuleHit {
    pub at: Timestamp,
    pub command: String,
    pub key: Option<String>,
    pub db: u32,
    pub bytes: Option<u64>,
    pub elements: Option<u64>,
    pub client: Client,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Status {
    pub version: String,
    pub instance: String,
    pub listen: String,
    pub upstream: String,
    pub upstream_error: Option<String>,
    /// A Cluster's nodes, or Sentinel's primary.
    #[serde(default)]
    pub nodes: Vec<String>,
    #[serde(default)]
    pub is_cluster: bool,
    /// What is wrong with the way that it is deployed.
    #[serde(default)]
    pub warnings: Vec<String>,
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
    #[serde(default)]
    pub savings: Savings,
    pub big_keys: usize,
    pub prober: Prober,
    pub history: HistoryStatus,
    /// How many are firing.
    pub alerts: usize,
    pub paused_since: Option<Timestamp>,
    pub config_error: Option<String>,
    pub rules: Vec<Rule>,
}

impl HotKey {
    pub fn bytes(&self) -> u64 {
        self.bytes_in + self.bytes_out
    }
}

impl Family {
    pub fn bytes(&self) -> u64 {
        self.bytes_in + self.bytes_out
    }
}

impl BigKey {
    pub fn last_touch(&self) -> Option<&Touch> {
        self.last_read.iter().chain(&self.last_write).max_by_key(|touch| touch.at)
    }
}
