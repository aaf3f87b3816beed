//! Every socket that the process listens on. The first worker accepts on them, and a successor gets them all.

use super::StartError;
use crate::{
    config::{ListenAddress, Settings},
    net::Listener,
    topology::{Listing, PortPlan, default_ports},
    upstream::PortTable,
};
use std::{
    io,
    os::fd::OwnedFd,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};
use tokio::sync::watch;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Admin,
    Main,
    /// The main port, as systemd passed it. It stands for `listen`, whatever that says.
    Activated,
    Sentinel,
    Node,
    /// A node's port that systemd holds too, so that it could not be opened again.
    ActivatedNode,
}

impl Role {
    /// A handover names a role by its place here, so new ones go last.
    pub const ALL: [Self; 6] =
        [Self::Admin, Self::Main, Self::Activated, Self::Sentinel, Self::Node, Self::ActivatedNode];

    fn flag(self) -> &'static str {
        match self {
            Self::Admin => "--admin",
            Self::Main | Self::Activated => "--listen",
            Self::Sentinel => "--sentinel-listen",
            Self::Node | Self::ActivatedNode => "--node-ports",
        }
    }

    pub fn is_node(self) -> bool {
        matches!(self, Self::Node | Self::ActivatedNode)
    }

    pub fn is_activated(self) -> bool {
        matches!(self, Self::Activated | Self::ActivatedNode)
    }
}

#[derive(Clone)]
pub struct Port {
    pub role: Role,
    pub listener: Arc<Listener>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Stage {
    /// Clients wait in the backlog, or go to the process before this one.
    #[default]
    Opening,
    Accepting,
    Closed,
}

pub struct Ports {
    open: watch::Sender<(Stage, Vec<Port>)>,
    /// Those that came from elsewhere, and have not been asked for yet.
    inherited: Mutex<Vec<Port>>,
    keepalive: Duration,
    socket_mode: Option<u32>,
}

impl Ports {
    pub fn new(
        settings: &Settings,
        inherited: Vec<(Role, OwnedFd)>,
    ) -> Result<Arc<Self>, StartError> {
        let keepalive = settings.listening.keepalive();
        let inherited = inherited.into_iter().map(|(role, socket)| {
            Ok(Port { role, listener: Listener::inherit(socket, keepalive)?.into() })
        });
        Ok(Arc::new(Self {
            open: watch::Sender::default(),
            inherited: Mutex::new(
                inherited.collect::<Result<_, _>>().map_err(StartError::Inherited)?,
            ),
            keepalive,
            socket_mode: settings.listening.socket_mode,
        }))
    }

    pub fn open(&self, role: Role, address: ListenAddress) -> Result<Arc<Listener>, StartError> {
        let port = self.take_inherited(role, &address).map_or_else(
            || {
                Listener::open(&address, self.keepalive)
                    .map(|listener| Port { role, listener: listener.into() })
            },
            Ok,
        );
        let set_mode = |port: Port| match self.socket_mode.filter(|_| port.role == Role::Main) {
            Some(mode) => port.listener.set_mode(mode).map(|()| port),
            None => Ok(port),
        };
        let port = port.and_then(set_mode).map_err(|cause| StartError::Listen {
            address,
            flag: role.flag(),
            cause,
        })?;
        self.open.send_modify(|(stage, open)| {
            open.extend((*stage != Stage::Closed).then(|| port.clone()))
        });
        Ok(port.listener)
    }

    fn take_inherited(&self, role: Role, address: &ListenAddress) -> Option<Port> {
        let mut inherited = self.inherited();
        let is_activated = |port: &Port| (role, port.role) == (Role::Main, Role::Activated);
        let takes_any = address.tcp().is_some_and(|address| address.port() == 0);
        let same = inherited.iter().position(|port| port.listener.address() == address);
        let place = same.or_else(|| {
            inherited.iter().position(|port| is_activated(port) || (takes_any && port.role == role))
        })?;
        let port = inherited.remove(place);
        let role = match role {
            Role::Main if port.role.is_activated() => Role::Activated,
            Role::Node if port.role.is_activated() => Role::ActivatedNode,
            role => role,
        };
        Some(Port { role, ..port })
    }

    fn inherited(&self) -> MutexGuard<'_, Vec<Port>> {
        self.inherited.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn watch(&self) -> watch::Receiver<(Stage, Vec<Port>)> {
        self.open.subscribe()
    }

    /// Those in use, and then any from systemd that a node may yet need.
    pub fn all(&self) -> Vec<Port> {
        let open = self.open.borrow().1.clone();
        [open, self.inherited().clone()].concat()
    }

    /// Lets go of what the process before this one had, and this one has no use for.
    pub fn start_accepting(&self) {
        self.inherited().retain(|port| port.role.is_activated());
        self.open.send_modify(|(stage, _)| *stage = Stage::Accepting);
    }

    pub fn close(&self) {
        self.inherited().clear();
        self.open.send_replace((Stage::Closed, Vec::new()));
    }

    /// Returns what keeps a port open for each node of a Cluster, and no others.
    pub fn for_nodes(
        self: Arc<Self>,
        settings: &Settings,
    ) -> impl FnMut(&[Listing]) -> PortTable + use<> {
        let (listening, listen) = (settings.listening.clone(), settings.listen.tcp());
        let listen = listen.unwrap_or(crate::config::DEFAULT_LISTEN);
        let mut plan = PortPlan {
            range: listening.node_ports.clone().unwrap_or(default_ports(listen.port())),
            pins: listening.pinned_ports,
            taken: self.open.borrow().1.iter().filter_map(port_number).collect(),
        };
        move |listings| loop {
            // A node on this host must find its ports free when it restarts.
            let is_default = listening.node_ports.is_none();
            let of_nodes = listings
                .iter()
                .filter(|_| is_default)
                .flat_map(|listing| [listing.host.port, listing.bus_port]);
            let mut table = PortTable { ports: plan.assign(listings, of_nodes), trouble: None };
            let (taken, is_closed) = (plan.taken.len(), self.open.borrow().0 == Stage::Closed);
            // Clients tell a dead node by its refusals. One that is let in and closed may never look elsewhere.
            let wanted =
                listings.iter().zip(&table.ports).filter(|(listing, _)| !listing.is_unreachable);
            let wanted: Vec<_> = wanted.map(|(_, port)| *port).collect();
            self.open.send_if_modified(|(_, open)| {
                let unused = open.extract_if(.., |port| {
                    port.role == Role::Node && !wanted.contains(&port_number(port))
                });
                unused.count() > 0
            });
            let open: Vec<_> = self
                .open
                .borrow()
                .1
                .iter()
                .filter(|port| port.role.is_node())
                .filter_map(port_number)
                .collect();
            for (listing, port) in listings.iter().zip(&mut table.ports) {
                let outcome = match *port {
                    // Once the ports are closed they are the successor's, which has the same table.
                    Some(_) if is_closed => continue,
                    Some(number) if listing.is_unreachable || open.contains(&number) => continue,
                    Some(number) => {
                        self.open(Role::Node, std::net::SocketAddr::new(listen.ip(), number).into())
                    }
                    None => Err(StartError::NoPortLeft),
                };
                match outcome {
                    Ok(_) => {}
                    Err(StartError::Listen { cause, .. })
                        if cause.kind() == io::ErrorKind::AddrInUse
                            && is_default
                            && plan.pin_of(listing) != *port =>
                    {
                        plan.taken.extend(*port)
                    }
                    Err(error) => {
                        let trouble = format!("node {} has no port here: {error}", listing.host);
                        (*port, table.trouble) = (None, Some(trouble.replace("\n ", ";")));
                    }
                }
            }
            if plan.taken.len() == taken {
                return table;
            }
        }
    }
}

pub fn port_number(port: &Port) -> Option<u16> {
    Some(port.listener.address().tcp()?.port())
}
