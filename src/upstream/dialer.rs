//! Opens one connection to one server: the socket, TLS, and for apps a clean login state.

use super::Connection;
use crate::{
    config::{Dialing, Host, Place, UpstreamAddress},
    key::escape,
    net::{OUT_OF_DESCRIPTORS, Socket, Stream, is_out_of_descriptors},
    tls::{self, Calling, Peer},
    topology::Node,
};
use redis_protocol::resp2::types::{OwnedFrame, Resp2Frame};
use rustls::pki_types::ServerName;
use std::{io, net::SocketAddr, time::Duration};
use tokio::time::timeout;

pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// A server without TLS may wait for the rest of what it takes for a command.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    #[error("its name does not resolve: {0}")]
    Unresolved(io::Error),
    #[error("it is this proxy's own address, so every command would go round in a circle")]
    Itself,
    #[error("{OUT_OF_DESCRIPTORS}")]
    OutOfDescriptors,
    #[error("no answer in {} s", CONNECT_TIMEOUT.as_secs())]
    TimedOut,
    #[error("{0}")]
    Failed(io::Error),
    /// It takes a person to put right, or it is not known which server to reach.
    #[error("{0}")]
    Explained(String),
}

impl ConnectError {
    /// Whether a client would have failed to connect directly too.
    pub fn is_outage(&self) -> bool {
        matches!(self, Self::Unresolved(_) | Self::TimedOut | Self::Failed(_))
    }
}

impl From<io::Error> for ConnectError {
    fn from(error: io::Error) -> Self {
        match tls::explain(&error, Peer::Upstream) {
            Some(cause) => Self::Explained(cause),
            None if is_out_of_descriptors(&error) => Self::OutOfDescriptors,
            None => Self::Failed(error),
        }
    }
}

pub(super) struct Dialer {
    pub tls: Option<Calling>,
    tls_name: Option<String>,
    /// Our certificate might log a connection in, and apps are not to have that login.
    must_reset: bool,
    keepalive: Duration,
    /// Where this process listens, and so must never connect.
    own_addresses: Vec<SocketAddr>,
}

impl Dialer {
    pub fn new(
        address: &UpstreamAddress,
        dialing: &Dialing,
        keepalive: Duration,
        own_addresses: Vec<SocketAddr>,
    ) -> anyhow::Result<Self> {
        let seeds = address.hosts().iter().filter(|host| !host.is_ip());
        let seeds = seeds.filter_map(|host| host.name.clone().try_into().ok()).collect();
        let needs_tls = address.is_tls || dialing.sentinel_tls == Some(true);
        Ok(Self {
            tls: needs_tls.then(|| tls::calling(dialing, seeds)).transpose()?,
            tls_name: dialing.upstream_tls_name.clone(),
            must_reset: address.is_tls
                && dialing.upstream_cert.is_some()
                && dialing.share_cert_login != Some(true),
            keepalive,
            own_addresses,
        })
    }

    pub async fn resolve(&self, host: &Host) -> Result<Vec<SocketAddr>, ConnectError> {
        resolve(host, &self.own_addresses).await
    }

    pub async fn dial(&self, node: &Node, is_tls: bool) -> Result<Stream, ConnectError> {
        let host = match &node.place {
            Place::Unix(path) => return Ok(Socket::connect_unix(path).await?.into()),
            Place::Tcp(host) => host,
        };
        let stream = Stream::from(match &node.addresses[..] {
            [] => self.connect(&self.resolve(host).await?).await?,
            addresses => self.connect(addresses).await?,
        });
        let Some(config) = self.tls.as_ref().filter(|_| is_tls) else { return Ok(stream) };
        let announced = node.hostname.load_full();
        let name = self.tls_name.as_ref().or(announced.as_deref()).unwrap_or(&host.name);
        let name = ServerName::try_from(name.clone()).map_err(|_| {
            ConnectError::Explained(format!(
                "no certificate can be for {name}; give --upstream-tls-name"
            ))
        })?;
        // Boxed, so that a plain connection does not carry the handshake's state.
        match timeout(HANDSHAKE_TIMEOUT, Box::pin(stream.connect_tls(config.current(), name))).await
        {
            Ok(handshake) => Ok(handshake?),
            Err(_) => Err(ConnectError::Failed(io::Error::other(format!(
                "no TLS handshake in {} s: it hangs, or it has no TLS and the address must start with redis, not rediss",
                HANDSHAKE_TIMEOUT.as_secs()
            )))),
        }
    }

    /// Tries each address in turn, and reports the last failure.
    async fn connect(&self, targets: &[SocketAddr]) -> io::Result<Socket> {
        let mut failure = io::ErrorKind::AddrNotAvailable.into();
        for target in targets {
            // One that is silent, as IPv6 often is, must leave time for the others.
            let patience = CONNECT_TIMEOUT / targets.len().min(4) as u32;
            match timeout(patience, Socket::connect(*target, self.keepalive)).await {
                Ok(Ok(socket)) => return Ok(socket),
                Ok(Err(error)) => failure = error,
                Err(_) => failure = io::ErrorKind::TimedOut.into(),
            }
        }
        Err(failure)
    }

    /// Takes away any login that our certificate gave. The server can start giving one at any time,
    /// so this is done for each connection.
    pub async fn make_anonymous(&self, stream: Stream) -> Result<Stream, ConnectError> {
        if !self.must_reset {
            return Ok(stream);
        }
        let mut connection = Connection::new(stream);
        let OwnedFrame::Error(refusal) = connection.query(&["RESET"]).await? else {
            return Ok(connection.into_stream());
        };
        if !refusal.starts_with("ERR unknown") && !refusal.starts_with("NOAUTH") {
            return Err(ConnectError::Explained(format!(
                "it said: {}",
                escape(refusal.as_bytes())
            )));
        }
        match connection.query(&["ACL", "WHOAMI"]).await? {
            OwnedFrame::Error(message) if message.starts_with("NOAUTH") => Ok(connection.into_stream()),
            user @ OwnedFrame::BulkString(_) if user.as_str() == Some("default") => Ok(connection.into_stream()),
            _ => Err(ConnectError::Explained(
                "it lacks RESET, and --upstream-cert may log apps in as its user; if that is meant or cannot happen, add --share-cert-login".into(),
            )),
        }
    }
}

pub(super) async fn resolve(
    host: &Host,
    own: &[SocketAddr],
) -> Result<Vec<SocketAddr>, ConnectError> {
    let lookup = tokio::net::lookup_host((host.name.as_str(), host.port));
    let targets: Vec<_> = lookup.await.map_err(ConnectError::Unresolved)?.collect();
    let is_own = |target: &SocketAddr| own.iter().any(|own| leads_to(*target, *own));
    if targets.iter().any(is_own) { Err(ConnectError::Itself) } else { Ok(targets) }
}

fn leads_to(target: SocketAddr, listener: SocketAddr) -> bool {
    let (to, on) = (target.ip().to_canonical(), listener.ip());
    // Only an address of this host can be bound.
    let is_this_host = || std::net::UdpSocket::bind((to, 0)).is_ok();
    let takes_family = on.is_ipv6() || to.is_ipv4();
    target.port() == listener.port()
        && (to == on
            || (to.is_unspecified() && on.is_loopback())
            || (on.is_unspecified() && takes_family && is_this_host()))
}
