//! Reaching the upstream, for clients and for respguard's own few queries, and knowing where it is.

mod cluster;
mod commands;
mod connection;
mod dialer;
mod login;
mod sentinel;

pub use cluster::PortTable;
pub use commands::describe_commands;
pub use connection::{Connection, LOGIN_REJECTED};
pub use dialer::ConnectError;

use crate::{
    command::NodeId,
    config::{Dialing, Login, Place, Shape, UpstreamAddress},
    net::Stream,
    renewable::Renew,
    topology::{Listing, Member, Node, Topology},
};
use cluster::Outage;
use dialer::{CONNECT_TIMEOUT, Dialer};
use std::{
    collections::{BTreeSet, HashMap},
    net::SocketAddr,
    sync::Arc,
    time::{Duration, Instant},
};
use tokio::{
    sync::{Mutex, mpsc, oneshot, watch},
    task::{AbortHandle, JoinSet},
    time::timeout,
};

/// For how long a name is taken to stand for the same addresses, and how long a new lookup may keep
/// a client from the old ones.
const LOOKUP_LASTS: Duration = Duration::from_secs(1);
/// How many nodes are tried for a client of the main port.
const SEEDS_TRIED: usize = 8;
const REDIAL_AFTER: Duration = Duration::from_millis(500);

/// A node that should be asked for the topology at once, and who is to hear whether it answered.
type Doubt = (Arc<Node>, oneshot::Sender<bool>);

pub struct Upstream {
    address: UpstreamAddress,
    dialer: Dialer,
    login: login::Logins,
    sentinel_login: login::Logins,
    is_sentinel_tls: bool,
    topology: watch::Sender<Arc<Topology>>,
    /// When a single server's name was last looked up.
    looked_up: Mutex<Option<Instant>>,
    outages: watch::Sender<HashMap<NodeId, Outage>>,
    doubts: mpsc::UnboundedSender<Doubt>,
    doubts_to_settle: Mutex<mpsc::UnboundedReceiver<Doubt>>,
}

/// Why a client got no connection, and the server that was tried.
pub type Unreached = (String, ConnectError);

impl Upstream {
    pub fn new(
        address: UpstreamAddress,
        dialing: &Dialing,
        keepalive: Duration,
        own_addresses: Vec<SocketAddr>,
    ) -> anyhow::Result<Arc<Self>> {
        let (doubts, doubts_to_settle) = mpsc::unbounded_channel();
        let Dialing {
            upstream_user,
            upstream_password_file,
            sentinel_user,
            sentinel_password_file,
            ..
        } = dialing;
        Ok(Arc::new(Self {
            dialer: Dialer::new(&address, dialing, keepalive, own_addresses)?,
            login: login::logins(
                "upstream",
                upstream_user,
                upstream_password_file,
                address.login.clone(),
            )?,
            sentinel_login: login::logins("sentinel", sentinel_user, sentinel_password_file, None)?,
            is_sentinel_tls: dialing.sentinel_tls.unwrap_or(address.is_tls),
            address,
            topology: watch::Sender::default(),
            looked_up: Mutex::default(),
            outages: watch::Sender::default(),
            doubts,
            doubts_to_settle: doubts_to_settle.into(),
        }))
    }

    pub fn address(&self) -> &UpstreamAddress {
        &self.address
    }

    pub fn login(&self) -> Option<Login> {
        (*self.login.current()).clone()
    }

    pub fn renewables(&self) -> Vec<Arc<dyn Renew>> {
        let tls = self.dialer.tls.clone().map(|tls| tls as Arc<dyn Renew>);
        [self.login.clone() as Arc<dyn Renew>, self.sentinel_login.clone()]
            .into_iter()
            .chain(tls)
            .collect()
    }

    pub fn topology(&self) -> Arc<Topology> {
        self.topology.borrow().clone()
    }

    pub fn topologies(&self) -> watch::Receiver<Arc<Topology>> {
        self.topology.subscribe()
    }

    /// Keeps the topology of a Cluster or of Sentinel up to date. `ports` opens the nodes' ports.
    pub async fn follow(self: &Arc<Self>, ports: impl FnMut(&[Listing]) -> PortTable) {
        match &self.address.shape {
            Shape::Cluster { seeds } => cluster::follow(self, seeds, ports).await,
            Shape::Sentinel { sentinels, name } => sentinel::follow(self, sentinels, name).await,
            Shape::Single(_) => std::future::pending().await,
        }
    }

    /// Has `node` asked for the nodes that it knows. Once it has answered, they have their ports.
    pub fn survey_now(&self, node: Arc<Node>) -> oneshot::Receiver<bool> {
        let (reply, answered) = oneshot::channel();
        let _ = self.doubts.send((node, reply));
        answered
    }

    /// Runs a task for each node, for as long as that is part of the topology.
    pub async fn for_each_node<T: Future<Output = ()> + Send + 'static>(
        &self,
        task: impl Fn(Arc<Node>) -> T,
    ) {
        let (mut topologies, mut tasks, mut running) =
            (self.topologies(), JoinSet::new(), HashMap::new());
        loop {
            let topology = topologies.borrow_and_update().clone();
            let ids = BTreeSet::from_iter(topology.nodes().map(|node| node.id));
            running
                .extract_if(|id, _| !ids.contains(id))
                .for_each(|(_, task): (_, AbortHandle)| task.abort());
            for node in topology.nodes() {
                running.entry(node.id).or_insert_with(|| tasks.spawn(task(node.clone())));
            }
            while tasks.try_join_next().is_some() {}
            let _ = topologies.changed().await;
        }
    }

    /// A connection for our own queries, which keeps any login that our certificate gives.
    pub async fn connect(&self, node: &Node) -> Result<Stream, ConnectError> {
        in_time(self.open(node, false)).await
    }

    /// A connection for apps' requests.
    pub async fn connect_anonymously(&self, node: &Node) -> Result<Stream, ConnectError> {
        in_time(self.open(node, true)).await
    }

    async fn open(&self, node: &Node, is_for_apps: bool) -> Result<Stream, ConnectError> {
        let stream = self.dialer.dial(node, self.address.is_tls).await?;
        if is_for_apps { self.dialer.make_anonymous(stream).await } else { Ok(stream) }
    }

    /// Connects for our own queries, to the node that a client of the main port would get.
    pub async fn connect_to_any(&self) -> Result<(Arc<Node>, Stream), ConnectError> {
        self.reach(None, false).await.map_err(|(_, error)| error)
    }

    /// Connects for a client of a node's port, or of the main one.
    pub async fn connect_client(
        &self,
        port: Option<u16>,
    ) -> Result<(Arc<Node>, Stream), Unreached> {
        self.reach(port, true).await
    }

    async fn reach(
        &self,
        port: Option<u16>,
        is_for_apps: bool,
    ) -> Result<(Arc<Node>, Stream), Unreached> {
        let mut failure = None;
        let attempts = async {
            self.look_up()
                .await
                .map_err(|error| failure = Some((self.address.to_string(), error)))
                .ok()?;
            let mut topologies = self.topologies();
            loop {
                let topology = topologies.borrow_and_update().clone();
                let of_port = topology.members.iter().filter(|member| member.port == port);
                let nodes = if port.is_some() {
                    of_port.map(|member| &member.node).collect()
                } else {
                    topology.seeds()
                };
                // A seed that hangs must not keep a client from the others.
                let patience = CONNECT_TIMEOUT / nodes.len().clamp(1, 3) as u32;
                failure.take_if(|_| nodes.is_empty());
                for node in nodes.iter().take(SEEDS_TRIED) {
                    let opened = tokio::select! {
                        biased;
                        opened = timeout(patience, self.open(node, is_for_apps)) => opened,
                        () = self.await_retirement(node) => { failure = None; continue }
                    };
                    match opened.unwrap_or(Err(ConnectError::TimedOut)) {
                        Ok(stream) => return Some((Arc::clone(node), stream)),
                        Err(error) => failure = Some(self.note_failure(node, error)),
                    }
                }
                let is_worth_waiting = match (&self.address.shape, &failure) {
                    // Another primary may be named at any moment.
                    (Shape::Sentinel { .. }, Some((_, error))) => error.is_outage(),
                    (_, Some(_)) => false,
                    (Shape::Cluster { .. }, None) => {
                        !nodes.is_empty() || topology.trouble.is_none()
                    }
                    (_, None) => true,
                };
                is_worth_waiting.then_some(())?;
                let _ = timeout(REDIAL_AFTER, topologies.changed()).await;
            }
        };
        let reached = timeout(CONNECT_TIMEOUT, attempts).await.ok().flatten();
        reached.ok_or_else(|| {
            let trouble = || {
                self.topology()
                    .trouble
                    .clone()
                    .map_or(ConnectError::TimedOut, ConnectError::Explained)
            };
            failure.unwrap_or_else(|| (self.address.to_string(), trouble()))
        })
    }

    fn note_failure(&self, node: &Node, error: ConnectError) -> Unreached {
        if self.address.is_cluster() && error.is_outage() {
            self.outages.send_if_modified(|all| {
                *all.entry(node.id).or_insert(Outage::Reported) == Outage::Reported
            });
        }
        (node.place.to_string(), error)
    }

    async fn await_retirement(&self, node: &Node) {
        let _ = self.topologies().wait_for(|_| node.is_retired()).await;
    }

    /// Makes a single server a new node if its name has moved. Clients of the old one stay with it,
    /// as they would directly, and share no connection or cached reply with those of the new.
    pub async fn look_up(&self) -> Result<(), ConnectError> {
        let Shape::Single(place) = &self.address.shape else { return Ok(()) };
        let known = || self.topology().nodes().next().cloned();
        let mut looked_up = match self.looked_up.try_lock() {
            Ok(turn) => turn,
            Err(_) if known().is_some() => return Ok(()),
            Err(_) => self.looked_up.lock().await,
        };
        let (is_fresh, known) = (looked_up.is_some_and(|at| at.elapsed() < LOOKUP_LASTS), known());
        let found = match (place, &known) {
            (_, Some(_)) if is_fresh => return Ok(()),
            (Place::Unix(_), _) => Some(Vec::new()),
            (Place::Tcp(host), None) => {
                Some(self.dialer.resolve(host).await.inspect_err(|error| {
                    let mut unknown = Topology::default();
                    unknown.trouble = Some(error.to_string());
                    self.publish(unknown)
                })?)
            }
            // While DNS is down, the last answer is the best there is.
            (Place::Tcp(host), Some(_)) => {
                timeout(LOOKUP_LASTS, self.dialer.resolve(host)).await.ok().and_then(Result::ok)
            }
        };
        *looked_up = Some(Instant::now());
        let is_new = |found: &Vec<_>| {
            known.is_none_or(|node| {
                BTreeSet::from_iter(&node.addresses) != BTreeSet::from_iter(found)
            })
        };
        if let Some(addresses) = found.filter(is_new) {
            self.publish(Topology::of(vec![Member::alone(Node::single(place.clone(), addresses))]));
        }
        Ok(())
    }

    /// A followed node that is left out is retired.
    fn publish(&self, new: Topology) {
        self.topology.send_if_modified(|old| {
            let kept = BTreeSet::from_iter(new.nodes().map(|node| node.id));
            old.nodes()
                .filter(|node| node.is_followed && !kept.contains(&node.id))
                .for_each(|node| node.retire());
            let is_changed = **old != new;
            *old = Arc::new(new);
            is_changed
        });
    }
}

/// The addresses of the hosts that `address` itself names, as far as they resolve. It fails only if
/// one is among `own`.
pub async fn resolve_hosts(
    address: &UpstreamAddress,
    own: &[SocketAddr],
) -> Result<Vec<SocketAddr>, ConnectError> {
    let mut addresses = Vec::new();
    for host in address.hosts() {
        match timeout(CONNECT_TIMEOUT, dialer::resolve(host, own)).await {
            Ok(Err(ConnectError::Itself)) => return Err(ConnectError::Itself),
            found => addresses.extend(found.into_iter().flatten().flatten()),
        }
    }
    Ok(addresses)
}

async fn in_time<T>(
    task: impl Future<Output = Result<T, ConnectError>>,
) -> Result<T, ConnectError> {
    timeout(CONNECT_TIMEOUT, task).await.unwrap_or(Err(ConnectError::TimedOut))
}
