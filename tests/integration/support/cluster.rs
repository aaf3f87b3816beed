//! Throwaway Clusters.

use super::{Client, Proxy, Server, eventually, free_port};
use respguard::key::{SLOTS, slot};
use serde_json::Value;

pub struct Cluster {
    pub nodes: Vec<Server>,
    kind: &'static str,
    args: Vec<String>,
}

/// The text of a bulk string, or of the last one in a reply.
pub fn last_text(reply: &str) -> &str {
    reply.trim_end().rsplit('\n').next().unwrap()
}

impl Cluster {
    /// The primaries have equal runs of slots, in their order.
    pub fn start(kind: &'static str, primaries: usize, args: &[&str]) -> Self {
        let mut cluster =
            Self { nodes: Vec::new(), kind, args: args.iter().map(ToString::to_string).collect() };
        for place in 0..primaries {
            let [first, end] = [place, place + 1].map(|place| place * SLOTS / primaries);
            cluster.add(&format!(
                "CLUSTER SET-CONFIG-EPOCH {}; CLUSTER ADDSLOTSRANGE {first} {}",
                place + 1,
                end - 1
            ));
        }
        cluster.settle();
        cluster
    }

    /// Starts a node, runs `setup` on it, and has it meet the others.
    pub fn add(&mut self, setup: &str) -> usize {
        let bus = free_port().to_string();
        let own =
            ["--cluster-enabled", "yes", "--cluster-port", &bus, "--cluster-node-timeout", "6000"];
        // Only the tests fail over, or move a replica.
        let still = [
            "--cluster-replica-no-failover",
            "yes",
            "--cluster-allow-replica-migration",
            "no",
            "--cluster-require-full-coverage",
            "no",
        ];
        let node =
            Server::of_kind(self.kind, &[&own[..], &still, &super::strs(&self.args)].concat());
        assert!(!node.client().call(setup).contains("-ERR"));
        let port = node.address.port();
        for other in &self.nodes {
            other.client().call(&format!("CLUSTER MEET 127.0.0.1 {port} {bus}"));
        }
        self.nodes.push(node);
        self.nodes.len() - 1
    }

    pub fn add_replica(&mut self, primary: usize) -> usize {
        let replica = self.add("PING");
        self.settle();
        assert_eq!(
            self.call(replica, &format!("CLUSTER REPLICATE {}", self.id(primary))),
            "+OK\r\n"
        );
        eventually("the replica", || {
            let is_known = |node: &Server| {
                node.client()
                    .call("CLUSTER NODES")
                    .contains(&format!("slave,nofailover {}", self.id(primary)))
            };
            (self.call(replica, "ROLE").contains("connected") && self.nodes.iter().all(is_known))
                .then_some(())
        });
        replica
    }

    /// Waits until every node knows all the others, and serves.
    pub fn settle(&self) {
        let is_settled = |node: &Server| {
            let state = node.client().call("CLUSTER INFO; CLUSTER NODES");
            let wanted = [
                "cluster_state:ok".into(),
                format!("slots_ok:{SLOTS}"),
                format!("known_nodes:{}\r", self.nodes.len()),
            ];
            wanted.iter().all(|line| state.contains(line)) && !state.contains("handshake")
        };
        eventually("the cluster", || self.nodes.iter().all(is_settled).then_some(()));
    }

    pub fn url(&self) -> String {
        format!("redis+cluster://{}", self.nodes[0].address)
    }

    pub fn call(&self, node: usize, commands: &str) -> String {
        self.nodes[node].client().call(commands)
    }

    pub fn id(&self, node: usize) -> String {
        last_text(&self.call(node, "CLUSTER MYID")).into()
    }

    pub fn name(&self, node: usize) -> String {
        self.nodes[node].address.to_string()
    }

    /// Moves the slot of `key`, the only key in it, and calls `midway` when only the key has moved.
    pub fn migrate(&self, key: &str, [from, to]: [usize; 2], midway: impl FnOnce()) {
        let (slot, port) = (slot(key.as_bytes()).unwrap(), self.nodes[to].address.port());
        self.call(to, &format!("CLUSTER SETSLOT {slot} IMPORTING {}", self.id(from)));
        let moving = format!(
            "CLUSTER SETSLOT {slot} MIGRATING {}; MIGRATE 127.0.0.1 {port} {key} 0 60000",
            self.id(to)
        );
        assert_eq!(self.call(from, &moving), "+OK\r\n+OK\r\n");
        midway();
        for node in [to, from] {
            self.call(node, &format!("CLUSTER SETSLOT {slot} NODE {}", self.id(to)));
        }
    }
}

impl Proxy {
    /// A node's row in the API, once it has one.
    pub fn node(&self, name: &str) -> Value {
        self.await_row("nodes", |row| row["node"] == name)
    }

    pub fn node_port(&self, name: &str) -> u16 {
        self.node(name)["port"].as_u64().unwrap() as u16
    }

    pub fn node_client(&self, name: &str) -> Client {
        Client::connect((self.address.ip(), self.node_port(name)).into())
    }
}
