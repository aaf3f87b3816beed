//! The nodes, their shares of the load, and the keys and hash tags that make those uneven.

use super::{Facts, TOP, text, timestamp};
use crate::{
    detect::{Family, Load, Ranking},
    key,
    sketch::Weight,
    topology::Member,
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::{
    collections::{BTreeSet, HashMap},
    sync::atomic::Ordering::Relaxed,
};

/// Of each kind, for each shard.
const CAUSES_SHOWN: usize = 5;
/// A shard with this many times the average is worth a sentence, and so is a cause with this share of it.
const SKEWED: f64 = 1.3;
const LEAST_SHARE: f64 = 0.1;
/// Below these, unevenness is chance or overhead: requests a second, bytes a second, and memory.
const LEAST_LOAD: [f64; 3] = [20.0, 20_000.0, 20e6];

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NodesReport {
    pub at: Timestamp,
    pub window_seconds: usize,
    pub seconds: usize,
    pub by: Ranking,
    /// What all nodes answered, and the bytes to and from them.
    pub requests: u64,
    pub bytes: u64,
    /// The busiest shard first, each primary before its replicas.
    pub nodes: Vec<NodeLoad>,
    /// Only in a Cluster. These two are worked out from `nodes` when the report is served.
    pub skew: Option<Skew>,
    pub findings: Vec<String>,
    pub port_checksum: Option<u32>,
}

/// How many times the average the fullest shard has.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Skew {
    pub requests: Option<f64>,
    pub bytes: Option<f64>,
    pub memory: Option<f64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NodeLoad {
    pub node: String,
    /// Its primary, or itself.
    pub shard: String,
    /// These three only in a Cluster. `port` is ours for it.
    pub id: Option<String>,
    pub port: Option<u16>,
    pub slots: Option<usize>,
    pub error: Option<String>,
    pub clients: usize,
    pub requests: u64,
    pub bytes: u64,
    pub memory: Option<u64>,
    pub max_memory: Option<u64>,
    /// The shard's, on its primary.
    pub hot_keys: Vec<Contributor>,
    pub hash_tags: Vec<Contributor>,
    pub big_keys: Vec<BulkyKey>,
}

/// A key, or all keys with the same hash tag as `key`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Contributor {
    pub key: String,
    pub db: u32,
    /// `None` for a key, and for a tag whose keys are redacted.
    pub tag: Option<String>,
    pub slot: Option<u16>,
    pub keys: u64,
    pub requests: u64,
    pub bytes: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BulkyKey {
    pub key: String,
    pub db: u32,
    pub slot: Option<u16>,
    /// Its memory, or else its payload.
    pub bytes: Option<u64>,
    pub elements: Option<u64>,
}

impl Facts<'_> {
    pub fn nodes(&self, window_seconds: usize, by: Ranking) -> NodesReport {
        let (timeline, topology) = (&self.snapshot.timeline, &self.topology);
        let (seconds, total) = self.recent(window_seconds);
        let mut loads = HashMap::<_, Load>::new();
        for (id, load) in timeline.window(window_seconds).flat_map(|second| &*second.nodes) {
            *loads.entry(*id).or_default() += *load;
        }
        let describe = |member: &Member| {
            let (node, listing) = (&member.node, member.listing.as_ref());
            let all = Load {
                requests: total.requests,
                bytes: total.bytes_in + total.bytes_out,
                last_sent: 0,
            };
            let load = if node.is_followed {
                loads.get(&node.id).copied().unwrap_or_default()
            } else {
                all
            };
            let server = self.outlook.servers.iter().find(|server| server.member.node == *node);
            let info = server.and_then(|server| server.checkup.info.as_ref());
            let failure = server.and_then(|server| server.checkup.failure.clone());
            NodeLoad {
                node: node.place.to_string(),
                shard: topology.head_of(member).node.place.to_string(),
                id: listing.map(|listing| listing.id.clone()),
                port: member.port,
                slots: listing.map(|listing| listing.slot_count()),
                error: failure
                    .or_else(|| member.is_failing().then(|| "it cannot be reached".into())),
                clients: node.clients.load(Relaxed),
                requests: load.requests,
                bytes: load.bytes,
                memory: info.map(|info| info.memory),
                max_memory: info.and_then(|info| info.max_memory),
                hot_keys: Vec::new(),
                hash_tags: Vec::new(),
                big_keys: Vec::new(),
            }
        };
        let mut nodes = Vec::from_iter(topology.members.iter().map(describe));
        let places: HashMap<_, _> = topology.nodes().map(|node| node.id).zip(0_usize..).collect();
        let owner = |name: &[u8]| Some(places[&topology.owner(name)?.node.id]);
        // A quiet shard's hottest keys may be far down the list.
        let searched = if topology.members.len() > 1 { usize::MAX } else { TOP };
        let rows = timeline.top(window_seconds, by, searched).rows;
        for (place, row) in leaders(&rows, |row| Some((owner(&row.name)?, row.usage.weight()))) {
            nodes[place].hot_keys.push(Contributor {
                db: row.db,
                ..self.contributor(&row.name, row.usage.weight())
            });
        }
        let mut tags =
            Family::merge(timeline.window(window_seconds).flat_map(|second| &*second.tags));
        // With one key, a tag says no more than that key.
        tags.retain(|tag| tag.stats.distinct_keys() > 1 && self.settings.upstream.is_cluster());
        let weight = |tag: &Family| Weight {
            requests: tag.stats.requests.round() as u64,
            bytes: tag.stats.bytes() as u64,
        };
        for (place, family) in leaders(&tags, |tag| Some((owner(&tag.example)?, weight(tag)))) {
            nodes[place].hash_tags.push(Contributor {
                tag: (!self.regime.names.is_hidden(&family.example))
                    .then(|| key::escape(&family.name)),
                keys: family.stats.distinct_keys(),
                ..self.contributor(&family.example, weight(family))
            });
        }
        for entry in self.keys.biggest(self.now) {
            let (name, size) = (&entry.key.name, entry.size);
            let Some(place) =
                owner(name).filter(|place| nodes[*place].big_keys.len() < CAUSES_SHOWN)
            else {
                continue;
            };
            nodes[place].big_keys.push(BulkyKey {
                key: self.key_name(name),
                db: entry.key.db,
                slot: self.slot_of(name),
                bytes: size.memory.or(size.bytes.map(|bytes| bytes.value)),
                elements: size.elements.map(|elements| elements.value),
            });
        }
        NodesReport {
            at: timestamp(self.now),
            window_seconds,
            seconds,
            by,
            requests: nodes.iter().map(|node| node.requests).sum(),
            bytes: nodes.iter().map(|node| node.bytes).sum(),
            nodes,
            skew: None,
            findings: Vec::new(),
            port_checksum: self.settings.upstream.is_cluster().then(|| topology.port_checksum()),
        }
    }

    fn contributor(&self, name: &[u8], Weight { requests, bytes }: Weight) -> Contributor {
        Contributor {
            key: self.key_name(name),
            db: 0,
            tag: None,
            slot: self.slot_of(name),
            keys: 1,
            requests,
            bytes,
        }
    }

    /// The primary that has a key now, or the upstream if that is not known.
    pub fn node_of(&self, name: &[u8]) -> String {
        let owner = self.topology.owner(name);
        owner.map_or_else(
            || self.settings.upstream.to_string(),
            |owner| owner.node.place.to_string(),
        )
    }

    /// Only in a Cluster. Not for a hidden key, since a guess at its name could be tested against it.
    pub fn slot_of(&self, name: &[u8]) -> Option<u16> {
        (self.settings.upstream.is_cluster() && !self.regime.names.is_hidden(name))
            .then(|| key::slot(name))?
    }

    /// The name that keys have as their `node` if they are on the node called `name`, or on its primary.
    pub fn shard_of(&self, name: &str) -> Option<String> {
        let member =
            self.topology.members.iter().find(|member| member.node.place.to_string() == name)?;
        Some(self.topology.head_of(member).node.place.to_string())
    }

    /// A followed node's part, in words.
    pub fn standing(&self, member: &Member) -> String {
        let head = self.topology.head_of(member);
        let role = match member.listing {
            None => "the primary".into(),
            Some(_) if head.node == member.node => "a primary".into(),
            Some(_) => format!("a replica of {}", head.node.place),
        };
        let port = member.port.map(|port| format!(", on our port {port}"));
        role + &port.unwrap_or_default() + if member.is_failing() { ", and failing" } else { "" }
    }
}

/// Each node's first few by requests and by bytes. `weigh` gives an item's node too.
fn leaders<T>(
    items: &[T],
    weigh: impl Fn(&T) -> Option<(usize, Weight)>,
) -> impl Iterator<Item = (usize, &T)> {
    let weighed =
        items.iter().zip(0_usize..).filter_map(|(item, index)| Some((weigh(item)?, index)));
    let (mut weighed, mut chosen) = (Vec::from_iter(weighed), BTreeSet::new());
    for by in [Ranking::Requests, Ranking::Bytes] {
        weighed.sort_by_key(|((node, weight), _)| (*node, by.order(*weight)));
        let of_each = weighed.chunk_by(|((a, _), _), ((b, _), _)| a == b);
        chosen.extend(
            of_each
                .flat_map(|list| list.iter().take(CAUSES_SHOWN))
                .map(|((node, _), index)| (*node, *index)),
        );
    }
    chosen.into_iter().map(|(node, index)| (node, &items[index]))
}

impl NodesReport {
    /// Puts the shards in order, and says how even they are.
    pub fn judged(mut self, by: Ranking) -> Self {
        let mut shards = HashMap::<_, Weight>::new();
        for NodeLoad { shard, requests, bytes, .. } in &self.nodes {
            let sum = shards.entry(shard.clone()).or_default();
            *sum = *sum + Weight { requests: *requests, bytes: *bytes };
        }
        for node in &mut self.nodes {
            let Weight { requests, bytes } = shards[&node.shard];
            for list in [&mut node.hot_keys, &mut node.hash_tags] {
                // Under an even load, some key is the hottest by mere chance.
                list.retain(|one| one.requests * 100 > requests || one.bytes * 100 > bytes);
                list.sort_by_key(|one| {
                    by.order(Weight { requests: one.requests, bytes: one.bytes })
                });
            }
        }
        self.nodes.sort_by_key(|node| {
            (
                by.order(shards[&node.shard]),
                node.shard.clone(),
                node.node != node.shard,
                node.node.clone(),
            )
        });
        let heads = Vec::from_iter(self.nodes.iter().filter(|node| node.slots > Some(0)));
        let seconds = self.seconds.max(1) as f64;
        let amount = |head: &NodeLoad, measure: usize| {
            let Weight { requests, bytes } = shards[&head.shard];
            [Some(requests), Some(bytes), head.memory][measure]
        };
        let mut findings = Vec::<(&str, String)>::new();
        let [requests, bytes, memory] = [0, 1, 2].map(|measure| {
            let amounts: Vec<_> = heads
                .iter()
                .map(|head| Some((amount(head, measure)?, *head)))
                .collect::<Option<_>>()?;
            let (most, head) = amounts
                .iter()
                .copied()
                .max_by_key(|(amount, _)| *amount)
                .filter(|(most, _)| *most > 0)?;
            let all: u64 = amounts.iter().map(|(amount, _)| amount).sum();
            let ratio = most as f64 * heads.len() as f64 / all as f64;
            let is_enough =
                most as f64 >= LEAST_LOAD[measure] * if measure == MEMORY { 1.0 } else { seconds };
            // Bytes mostly go with requests.
            let is_said = measure != MEMORY && findings.iter().any(|(node, _)| *node == head.node);
            if ratio >= SKEWED && is_enough && !is_said {
                findings.push((&head.node, explain(head, measure, (most, all), ratio)));
            }
            Some(ratio)
        });
        let findings = findings.into_iter().map(|(_, finding)| finding).collect();
        let skew = (!heads.is_empty()).then_some(Skew { requests, bytes, memory });
        Self { by, skew, findings, ..self }
    }
}

const MEMORY: usize = 2;

fn explain(head: &NodeLoad, measure: usize, (most, all): (u64, u64), ratio: f64) -> String {
    let noun = ["requests", "bytes", "memory"][measure];
    let describe = |one: &Contributor| {
        let mut tags = head.hash_tags.iter().filter_map(|other| other.tag.as_ref());
        let is_tagged = one.keys == 1 && tags.any(|tag| one.key.contains(&format!("{{{tag}}}")));
        (
            [one.requests, one.bytes][measure],
            one.label() + if is_tagged { " among them" } else { "" },
        )
    };
    let mut causes = match measure {
        MEMORY => Vec::from_iter(
            head.big_keys
                .iter()
                .filter_map(|key| Some((key.bytes?, text::brief_key(&key.key, key.db)))),
        ),
        _ => head.hash_tags.iter().chain(&head.hot_keys).map(describe).collect(),
    };
    causes.retain(|(amount, _)| *amount as f64 >= most as f64 * LEAST_SHARE);
    causes.sort_by_key(|(amount, _)| std::cmp::Reverse(*amount));
    let causes = causes
        .iter()
        .take(3)
        .map(|(amount, name)| format!("{name} ({})", text::percent(most.min(*amount), most)));
    let cause = match Vec::from_iter(causes).join(", ") {
        none if none.is_empty() => format!(
            "Nothing stands out among its keys, and it has {} of the slots.",
            text::percent(head.slots.unwrap_or(0) as u64, key::SLOTS as u64)
        ),
        causes => format!("Of that: {causes}."),
    };
    format!(
        "Shard {} has {} of the {noun}, {ratio:.1} times the average. {cause}",
        head.node,
        text::percent(most, all)
    )
}

impl Contributor {
    pub fn label(&self) -> String {
        let key = text::brief_key(&self.key, self.db);
        match (&self.tag, self.keys) {
            (Some(tag), keys) => {
                format!("~{} keys tagged {{{}}}", text::count(keys), text::shorten(tag, 60))
            }
            (None, 1) => key,
            (None, keys) => format!("~{} keys tagged like {key}", text::count(keys)),
        }
    }
}
