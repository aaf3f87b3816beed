//! What a running proxy knows, for those who show it. Reading it never holds up traffic.

use super::{Steward, lookout::Lookout};
use crate::{
    budget::Budget,
    clock::Clock,
    config::Settings,
    detect::{Inquiry, Micros, Reading, SECOND, Snapshot},
    key::{MAX_NAME, OwnedKey, escape},
    probe::Prober,
    renewable::Renew,
    report::{Facts, Regime},
    session::Shared,
    tls::{self, Serving},
    topology::Node,
    upstream::{Connection, LOGIN_REJECTED, Upstream, describe_commands},
};
use arc_swap::ArcSwap;
use jiff::Timestamp;
use redis_protocol::resp2::types::OwnedFrame;
use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};
use tokio::sync::{Mutex, watch};

const QUERY_TIMEOUT: Duration = Duration::from_secs(2);
/// Longer than a TLS handshake may take, so that a failure there is told with its cause.
const CONNECT_AND_QUERY: Duration = Duration::from_secs(4);
const RENEW_EVERY: Duration = Duration::from_secs(1);
const RETRY_LEARNING_AFTER: Duration = Duration::from_secs(5);

/// Anyone may ask whether we are ready, so one answer serves all who ask within this time.
const HEALTH_KEPT_FOR: Micros = SECOND / 2;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Life {
    Serving,
    Stopping,
    /// Another process has the ports and the data folder, and this one only drains.
    Succeeded,
}

pub struct Monitor {
    settings: Settings,
    instance: String,
    host_name: String,
    pub(super) shared: Shared,
    pub(super) upstream: Arc<Upstream>,
    pub(super) tls: Option<Serving>,
    /// All that is made from files which may change.
    renewables: ArcSwap<Vec<Arc<dyn Renew>>>,
    expiries: ArcSwap<Vec<(&'static str, Timestamp)>>,
    pub(super) clock: Clock,
    pub(super) snapshot: ArcSwap<Snapshot>,
    pub(super) regime: ArcSwap<Regime>,
    pub(super) prober: Prober,
    pub(super) lookout: Lookout,
    /// Replies from shared connections that clients have yet to take.
    pub(super) pool_backlog: Budget,
    /// All that clients have buffered, beyond a little each.
    pub(super) buffered: Budget,
    /// In a drain, the clients that are to go last.
    pub(super) listeners_kept: Budget,
    /// Clients, by worker.
    pub(super) loads: Box<[AtomicUsize]>,
    life: watch::Sender<Life>,
    health: Mutex<(Micros, Result<(), String>)>,
}

impl Monitor {
    pub(super) fn new(
        settings: Settings,
        shared: Shared,
        upstream: Arc<Upstream>,
        tls: Option<Serving>,
        regime: Regime,
    ) -> std::io::Result<Self> {
        let host_name = escape(rustix::system::uname().nodename().to_bytes());
        let clock = Clock::start();
        let mut renewables = upstream.renewables();
        renewables.extend(tls.clone().map(|tls| tls as Arc<dyn Renew>));
        let monitor = Self {
            renewables: ArcSwap::from_pointee(renewables),
            expiries: ArcSwap::from_pointee(tls::expiries(&settings)),
            tls,
            buffered: Budget::default(),
            listeners_kept: Budget::default(),
            prober: Prober::new(regime.settings.probe_rate),
            regime: ArcSwap::from_pointee(regime.clone()),
            lookout: Lookout::new(clock)?,
            instance: settings
                .instance
                .as_ref()
                .map_or(host_name.clone(), |name| escape(name.as_bytes())),
            host_name,
            loads: std::iter::repeat_with(AtomicUsize::default).take(settings.threads).collect(),
            settings,
            shared,
            upstream,
            clock,
            snapshot: ArcSwap::default(),
            pool_backlog: Budget::default(),
            life: watch::Sender::new(Life::Serving),
            health: Mutex::new((0, Ok(()))),
        };
        monitor.install(&regime);
        Ok(monitor)
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub fn regime(&self) -> Arc<Regime> {
        self.regime.load_full()
    }

    pub fn upstream(&self) -> &Arc<Upstream> {
        &self.upstream
    }

    /// What the server says of a key now, if the prober can ask.
    pub async fn probe(&self, key: OwnedKey) -> Option<Reading> {
        // A longer name may be an abridged one.
        (key.name.len() < MAX_NAME).then_some(())?;
        let (answer, answered) = tokio::sync::oneshot::channel();
        let inquiry = Inquiry { key, is_idle: false, key_type: None };
        self.shared.inquiries.send(inquiry, Some(answer)).then_some(())?;
        tokio::time::timeout(QUERY_TIMEOUT, answered).await.ok()?.ok()
    }

    pub fn facts(&self) -> Facts<'_> {
        Facts {
            settings: &self.settings,
            instance: &self.instance,
            host_name: &self.host_name,
            catalog: &self.shared.catalog,
            regime: self.regime(),
            probing: self.prober.status(),
            keys: &self.shared.keys,
            cache: &self.shared.cache,
            snapshot: self.snapshot.load_full(),
            outlook: self.lookout.outlook.load_full(),
            clients: self.clients(),
            buffered: self.buffered.total(),
            topology: self.upstream.topology(),
            expiries: self.expiries.load_full(),
            stale_files: self.renewables.load().iter().filter_map(|one| one.trouble()).collect(),
            started: self.clock.started(),
            now: self.clock.now(),
        }
    }

    pub fn life(&self) -> watch::Receiver<Life> {
        self.life.subscribe()
    }

    /// Has its files read again when they change.
    pub fn keep_renewing(&self, renewable: Arc<dyn Renew>) {
        self.renewables.rcu(|all| [all.to_vec(), vec![renewable.clone()]].concat());
    }

    pub(super) async fn renew_files(self: &Arc<Self>) {
        loop {
            tokio::time::sleep(RENEW_EVERY).await;
            let monitor = self.clone();
            let renew = move || {
                let renewed =
                    Vec::from_iter(monitor.renewables.load().iter().filter_map(|one| one.renew()));
                if !renewed.is_empty() {
                    monitor.expiries.store(tls::expiries(&monitor.settings).into());
                }
                renewed
            };
            for files in tokio::task::spawn_blocking(renew).await.unwrap_or_default() {
                tracing::info!("reloaded {files}");
            }
        }
    }

    /// Whether the upstream answers, or else why not. Any reply will do, NOAUTH too.
    pub async fn upstream_health(&self) -> Result<(), String> {
        let mut health = self.health.lock().await;
        if self.clock.now() >= health.0 + HEALTH_KEPT_FOR {
            let answer = self.ping().await;
            *health = (self.clock.now(), answer);
        }
        health.1.clone()
    }

    /// In a Cluster any node will do, since one that hangs must not take every proxy out of its balancer.
    async fn ping(&self) -> Result<(), String> {
        let topology = self.upstream.topology();
        let seeds = Some(topology.seeds()).filter(|seeds| seeds.len() > 1).unwrap_or_default();
        let ping = async |place: usize| self.ask(seeds.get(place).copied(), "PING", false).await;
        let mut failure = String::new();
        tokio::select! {
            Ok(_) = async { ping(0).await.map_err(|cause| failure = cause) } => Ok(()),
            Ok(_) = ping(1), if seeds.len() > 1 => Ok(()),
            Ok(_) = ping(2), if seeds.len() > 2 => Ok(()),
            else => Err(failure),
        }
    }

    /// Whether it can reach the upstream, and has its login accepted there.
    pub(super) async fn check_fitness(&self) -> Result<(), String> {
        self.ping().await?;
        match self.ask(None, "PING", true).await {
            Ok(OwnedFrame::Error(message)) if message.starts_with(LOGIN_REJECTED) => Err(message),
            _ => Ok(()),
        }
    }

    pub(super) fn clients(&self) -> usize {
        self.loads.iter().map(|load| load.load(Relaxed)).sum()
    }

    pub(super) fn enter(&self, life: Life) {
        self.life.send_replace(life);
    }

    pub(super) fn publish(&self, snapshot: Snapshot) {
        self.snapshot.store(Arc::new(snapshot));
    }

    /// Asks the upstream for its commands, as soon as it can be reached.
    pub(super) async fn learn_commands(&self, steward: &Steward) {
        const WITHOUT: &str = "the keys of module commands will not be seen or guarded";
        let address = self.upstream.address();
        let mut has_warned = false;
        let reply = loop {
            match self.ask(None, "COMMAND", true).await {
                Ok(reply) => break reply,
                Err(cause) if !has_warned => {
                    tracing::warn!("upstream {address} is not available: {cause}")
                }
                Err(_) => {}
            }
            has_warned = true;
            tokio::time::sleep(RETRY_LEARNING_AFTER).await;
        };
        match reply {
            OwnedFrame::Error(message) if message.starts_with("NOAUTH") => tracing::info!(
                "upstream {address} answers, and wants a login; clients bring their own. \
                 Unless you give respguard one of its own, as in --upstream {}, {WITHOUT}",
                address.url("user:password@")
            ),
            OwnedFrame::Error(message) if message.starts_with(LOGIN_REJECTED) => tracing::warn!(
                "upstream {address} answers, but {message}; check its user and password"
            ),
            OwnedFrame::Error(message) => {
                let message = escape(message.as_bytes());
                tracing::warn!("upstream {address} refused COMMAND ({message}), so {WITHOUT}");
            }
            commands => {
                let learnt = self.shared.catalog.learn(describe_commands(&commands));
                if learnt > 0 {
                    steward.refresh().await;
                }
                tracing::info!("upstream {address} answers; learnt {learnt} more commands from it");
            }
        }
    }

    /// One command on a connection of its own, to `node` or to any. A login that fails leaves the reply to say so.
    async fn ask(
        &self,
        node: Option<&Arc<Node>>,
        command: &str,
        log_in: bool,
    ) -> Result<OwnedFrame, String> {
        let exchange = async {
            let stream = match node {
                Some(node) => self.upstream.connect(node).await,
                None => self.upstream.connect_to_any().await.map(|(_, stream)| stream),
            };
            let mut connection = Connection::new(stream.map_err(|error| error.to_string())?);
            if let Some(login) = self.upstream.login().filter(|_| log_in)
                && let Err(error) = connection.log_in(&login).await
            {
                return Ok(OwnedFrame::Error(error.to_string()));
            }
            connection.query(&[command]).await.map_err(|error| error.to_string())
        };
        let timed_out = |_| {
            let topology = self.upstream.topology();
            let trouble = topology.trouble.clone().filter(|_| topology.members.is_empty());
            Err(trouble.unwrap_or(format!("no answer in {} s", CONNECT_AND_QUERY.as_secs())))
        };
        tokio::time::timeout(CONNECT_AND_QUERY, exchange).await.unwrap_or_else(timed_out)
    }
}
