//! Reaching the upstream: for clients, and for respguard's own few queries.

mod commands;
mod connection;

pub use commands::describe_commands;
pub use connection::Connection;

use crate::config::UpstreamAddress;
use socket2::{Domain, Socket, Type};
use std::{
    io,
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::Duration,
};
use tokio::net::{TcpSocket, TcpStream};
use tower::{BoxError, ServiceBuilder, ServiceExt};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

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
}

pub const OUT_OF_DESCRIPTORS: &str = "the proxy is out of file descriptors (each client takes two); raise its limit with ulimit -n or LimitNOFILE";

pub fn is_out_of_descriptors(error: &io::Error) -> bool {
    use rustix::io::Errno;
    matches!(Errno::from_io_error(error), Some(Errno::MFILE | Errno::NFILE))
}

#[derive(Clone)]
pub struct Upstream {
    address: Arc<UpstreamAddress>,
    /// Where this process listens, and so must never connect.
    own_addresses: Arc<[SocketAddr]>,
}

impl Upstream {
    pub fn new(address: UpstreamAddress, own_addresses: &[SocketAddr]) -> Self {
        Self { address: Arc::new(address), own_addresses: own_addresses.into() }
    }

    pub fn address(&self) -> &UpstreamAddress {
        &self.address
    }

    pub async fn connect(&self) -> Result<TcpStream, ConnectError> {
        let dial = ServiceBuilder::new().timeout(CONNECT_TIMEOUT).service_fn(|()| self.dial());
        let explain =
            |error: BoxError| error.downcast().map_or(ConnectError::TimedOut, |error| *error);
        dial.oneshot(()).await.map_err(explain)
    }

    /// A name is looked up for each connection, so a server that moves is followed.
    pub async fn resolve(&self) -> Result<Vec<SocketAddr>, ConnectError> {
        let lookup = tokio::net::lookup_host((self.address.host.as_str(), self.address.port));
        let targets: Vec<_> = lookup.await.map_err(ConnectError::Unresolved)?.collect();
        let is_own =
            |target: &SocketAddr| self.own_addresses.iter().any(|own| leads_to(*target, *own));
        if targets.iter().any(is_own) { Err(ConnectError::Itself) } else { Ok(targets) }
    }

    /// Tries each address in turn, and reports the last failure.
    async fn dial(&self) -> Result<TcpStream, ConnectError> {
        let mut failure = io::ErrorKind::AddrNotAvailable.into();
        for target in self.resolve().await? {
            let connect = async {
                TcpSocket::from_std_stream(open_socket(target)?.into()).connect(target).await
            };
            match connect.await {
                Ok(stream) => return Ok(stream),
                Err(error) => failure = error,
            }
        }
        match is_out_of_descriptors(&failure) {
            true => Err(ConnectError::OutOfDescriptors),
            false => Err(ConnectError::Failed(failure)),
        }
    }
}

/// A socket for relaying, to connect to `address` or to listen on it.
pub fn open_socket(address: SocketAddr) -> io::Result<Socket> {
    let domain = Domain::for_address(address);
    #[cfg(target_os = "linux")]
    let socket = {
        let socket = Socket::new(domain, Type::STREAM.nonblocking(), None)?;
        // Loopback has no congestion to control, and BBR, where it is the default, costs CPU to try.
        if address.ip().is_loopback() {
            let _ = socket.set_tcp_congestion(b"reno");
        }
        socket
    };
    #[cfg(not(target_os = "linux"))]
    let socket = {
        let socket = Socket::new(domain, Type::STREAM, None)?;
        socket.set_nonblocking(true)?;
        socket
    };
    socket.set_tcp_nodelay(true)?;
    Ok(socket)
}

/// Whether a connection to `ip` comes from loopback, as the server sees it.
pub fn is_loopback(ip: IpAddr) -> bool {
    ip.to_canonical().is_loopback() || ip.is_unspecified()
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
