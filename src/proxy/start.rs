//! Brings a proxy up. It takes no client until all that could stop it has gone well.

use super::{
    Monitor, Proxy, Steward,
    handover::{self, Bell, Predecessor},
    ports::{Ports, Role},
    shelf::{BadRulebook, Shelf},
    worker::Crew,
};
use crate::{
    config::{ListenAddress, Place, Settings, Shape},
    data_folder,
    detect::Inquiries,
    key::KeyHasher,
    net,
    report::{Regime, Secret},
    session::Shared,
    tls,
    upstream::{ConnectError, Upstream, resolve_hosts},
};
use anyhow::{Context, bail};
use sd_notify::NotifyState;
use std::{io, net::SocketAddr, sync::Arc, time::Duration};
use tokio::time::timeout;

/// How long start-up waits to hear where the nodes or the primary are.
const FIRST_TOPOLOGY: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("cannot listen on {address}: {cause}\n  help: {}", listen_help(cause, flag))]
    Listen { address: ListenAddress, flag: &'static str, cause: io::Error },
    #[error("there are more nodes than ports\n  help: widen --node-ports")]
    NoPortLeft,
    #[error("cannot use a socket that was passed in: {0}")]
    Inherited(io::Error),
    #[error(
        "cannot use {0} as the upstream: {cause}\n  help: give --upstream the address of Redis, and --listen and --admin ports of their own",
        cause = ConnectError::Itself
    )]
    Circular(String),
    #[error(
        "{0} is open to other hosts, but Redis would see every client as local, and so drop its protected mode and allow local-only commands\n  \
         help: make sure that Redis needs a password or that the network is trusted, then add --allow-remote"
    )]
    Exposed(SocketAddr),
    #[error("--listen and --admin are both {0}\n  help: give each its own port")]
    SamePort(SocketAddr),
    #[error("cannot start a thread: {0}")]
    Threads(io::Error),
    #[error("the system gives no random numbers: {0}")]
    Random(io::Error),
    #[error(transparent)]
    Rulebook(#[from] BadRulebook),
}

fn listen_help(cause: &io::Error, flag: &str) -> String {
    match cause.kind() {
        io::ErrorKind::AddrInUse if ["--listen", "--admin"].contains(&flag) => format!(
            "stop the program that has the port, or choose another with {flag}; to replace a running respguard, give --takeover and its --data-dir"
        ),
        io::ErrorKind::AddrInUse => {
            format!("stop the program that has the port, or choose another with {flag}")
        }
        io::ErrorKind::PermissionDenied => {
            format!("give {flag} a port above 1023, or a path that this user can write")
        }
        _ => {
            format!("give {flag} an address of this host, or a short path in a folder that exists")
        }
    }
}

impl Proxy {
    /// Starts serving clients. `admin` is where the admin side really listens.
    pub async fn start(
        asked: Settings,
        admin: SocketAddr,
        ports: Arc<Ports>,
        mut predecessor: Option<Predecessor>,
    ) -> anyhow::Result<Self> {
        let mut settings = Settings { admin, ..asked.clone() };
        let upstream = open_ports(&mut settings, &ports).await?;
        let listening = &settings.listening;
        let tls = listening.tls_cert.as_ref().zip(listening.tls_key.as_ref());
        let tls = tls
            .map(|(cert, key)| tls::serving(cert, key, listening.tls_client_ca.as_deref()))
            .transpose()?;
        let (shelf, mut book) = Shelf::open(&settings).map_err(StartError::Rulebook)?;
        let (inquiries, urgent) = Inquiries::new();
        let shared =
            Shared::new(KeyHasher::default(), inquiries, settings.cache_size.0, settings.pool);
        book.tidy(&settings.reloadable.rules, jiff::Timestamp::now());
        let secret =
            data_folder::lasting_secret(&settings, "redact-key").map_err(StartError::Random)?;
        let regime =
            Regime::new(settings.reloadable.clone(), book, &shared.catalog, Secret::new(&secret));
        let monitor = Arc::new(
            Monitor::new(settings, shared, upstream, tls, regime).map_err(StartError::Threads)?,
        );
        let keepsake = shelf.keepsake();
        keepsake
            .iter()
            .for_each(|keepsake| keepsake.restore(&monitor.shared.keys, monitor.clock.now()));
        follow_upstream(&monitor, &ports).await?;
        if predecessor.is_some()
            && let Err(cause) = monitor.check_fitness().await
        {
            bail!(
                "the running proxy stays, since this one cannot use {}: {cause}",
                monitor.upstream.address()
            );
        }

        let crew = Crew::start(&monitor, &ports).map_err(StartError::Threads)?;
        let steward =
            Arc::new(Steward::new(monitor.clone(), crew.clone(), shelf, keepsake.as_ref(), asked));
        if predecessor.as_mut().is_some_and(|predecessor| !predecessor.consents()) {
            bail!("the running proxy stays, since this one took too long to start");
        }
        ports.start_accepting();
        // systemd must know who is to stay before the other one exits.
        let _ = sd_notify::notify(&[NotifyState::MainPid(std::process::id()), NotifyState::Ready]);
        predecessor.into_iter().for_each(Predecessor::relieve);
        monitor.recall().await;
        let path = handover::socket_path(monitor.settings())
            .ok_or_else(|| io::Error::other("there is no data folder"));
        let bell = path.and_then(Bell::open).inspect_err(|cause| {
            tracing::warn!("a restart cannot take over the ports ({cause}); give --data-dir a short path that this user can write")
        });
        Ok(Self { monitor, crew, steward, ports, bell: bell.ok(), urgent: Some(urgent) })
    }
}

/// Puts the ports that were really opened into `settings`.
async fn open_ports(settings: &mut Settings, ports: &Ports) -> anyhow::Result<Arc<Upstream>> {
    let own_addresses = |settings: &Settings| {
        let all = [settings.listen.tcp(), Some(settings.admin), settings.listening.sentinel_listen];
        Vec::from_iter(all.into_iter().flatten())
    };
    let circular = StartError::Circular(settings.upstream.to_string());
    let is_local_upstream = match (&settings.upstream.shape, &settings.listen) {
        (Shape::Single(Place::Unix(path)), ListenAddress::Unix(own)) if path == own => {
            bail!(circular)
        }
        (Shape::Single(Place::Unix(_)), _) => true,
        // An upstream that is down, or not yet in DNS, is no reason not to start.
        _ => {
            let targets = resolve_hosts(&settings.upstream, &own_addresses(settings)).await;
            targets.map_err(|_| circular)?.iter().any(|target| net::is_loopback(target.ip()))
        }
    };
    if settings.listen.tcp() == Some(settings.admin) {
        bail!(StartError::SamePort(settings.admin));
    }
    if let Some(address) = &mut settings.listening.sentinel_listen {
        *address =
            ports.open(Role::Sentinel, (*address).into())?.address().tcp().unwrap_or(*address);
    }
    settings.listen = ports.open(Role::Main, settings.listen.clone())?.address().clone();
    if let Some(listen) = settings.listen.tcp()
        && is_local_upstream
        && !listen.ip().to_canonical().is_loopback()
        && !settings.allow_remote
    {
        bail!(StartError::Exposed(listen));
    }
    Upstream::new(
        settings.upstream.clone(),
        &settings.dialing,
        settings.listening.keepalive(),
        own_addresses(settings),
    )
}

/// On a thread of its own, which never logs, so that nothing can delay the switch to a new primary.
async fn follow_upstream(monitor: &Monitor, ports: &Arc<Ports>) -> anyhow::Result<()> {
    let (upstream, mut topologies) = (monitor.upstream.clone(), monitor.upstream.topologies());
    if upstream.address().is_single() {
        return Ok(());
    }
    let node_ports = ports.clone().for_nodes(monitor.settings());
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let follow = move || runtime.block_on(upstream.follow(node_ports));
    std::thread::Builder::new()
        .name("topology".into())
        .spawn(follow)
        .context("cannot start a thread")?;
    let first =
        topologies.wait_for(|topology| !topology.members.is_empty() || topology.trouble.is_some());
    drop(timeout(FIRST_TOPOLOGY, first).await);
    let topology = monitor.upstream.topology();
    let lacks_port =
        topology.members.iter().any(|member| member.listing.is_some() && member.port.is_none());
    match topology.trouble.as_ref().filter(|_| lacks_port) {
        Some(trouble) => bail!("{}", trouble.replace("; help", "\n  help")),
        None => Ok(()),
    }
}

/// The usual soft limit of 1,024 would allow only 500 clients.
pub fn raise_descriptor_limit() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    // macOS reports no maximum, but refuses more than this.
    let raised = Some(maximum.unwrap_or(10_240));
    if current.is_some() && current < raised {
        let _ = setrlimit(Resource::Nofile, Rlimit { current: raised, maximum });
    }
}
