//! A throwaway primary with a replica, and sentinels that fail over only when they are told to.

use super::{Server, eventually};

pub struct Watched {
    pub primary: Server,
    pub replica: Server,
    pub sentinels: Vec<Server>,
}

impl Watched {
    /// The primary is called `main`. `config` is more lines for the sentinels.
    pub fn start(kind: &str, sentinels: usize, config: &str) -> Self {
        let primary = Server::of_kind(kind, &[]);
        let port = primary.address.port();
        let replica = Server::of_kind(kind, &["--replicaof", "127.0.0.1", &port.to_string()]);
        eventually("the replica", || {
            primary.client().call("INFO replication").contains("state=online").then_some(())
        });
        let config = format!(
            "sentinel monitor main 127.0.0.1 {port} 1\nsentinel down-after-milliseconds main 600000\n{config}"
        );
        let sentinels = (0..sentinels).map(|_| Server::sentinel(kind, &config)).collect();
        Self { primary, replica, sentinels }
    }

    pub fn url(&self) -> String {
        let hosts =
            Vec::from_iter(self.sentinels.iter().map(|sentinel| sentinel.address.to_string()));
        format!("redis+sentinel://{}/main", hosts.join(","))
    }

    /// Has the last sentinel start a failover, once it has seen enough of the replica.
    pub fn fail_over(&self, login: &str) {
        let order = || {
            self.sentinels
                .last()
                .unwrap()
                .client()
                .call(&format!("{login}; SENTINEL FAILOVER main"))
        };
        eventually("the failover to start", || order().ends_with("\n+OK\r\n").then_some(()));
    }
}
