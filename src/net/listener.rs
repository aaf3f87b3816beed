//! Listening sockets: opened here, or inherited from systemd or from the process before this one.

use super::Socket;
use crate::config::ListenAddress;
use socket2::{Domain, SockAddr};
use std::{
    fs, io,
    net::{IpAddr, Ipv4Addr, SocketAddr},
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::fs::{FileTypeExt, PermissionsExt},
    },
    path::Path,
    task::{Context, Poll},
    time::Duration,
};
use tokio::net::{TcpListener, UnixListener};

/// Accepted sockets inherit its options, which saves calls for each.
pub struct Listener {
    socket: socket2::Socket,
    address: ListenAddress,
}

impl Listener {
    pub fn open(address: &ListenAddress, keepalive: Duration) -> io::Result<Self> {
        let socket = match address {
            ListenAddress::Tcp(address) => {
                let socket = super::open(Domain::for_address(*address))?;
                socket.set_reuse_address(true)?;
                super::tune((&socket).into(), *address, keepalive)?;
                socket.bind(&(*address).into()).map(|()| socket)?
            }
            ListenAddress::Unix(path) => {
                let socket = super::open(Domain::UNIX)?;
                remove_if_stale(path);
                socket.bind(&SockAddr::unix(path)?).map(|()| socket)?
            }
        };
        socket.listen(i32::MAX)?;
        Self::of(socket)
    }

    pub fn inherit(descriptor: OwnedFd, keepalive: Duration) -> io::Result<Self> {
        let listener = Self::of(descriptor.into())?;
        listener.socket.set_cloexec(true)?;
        listener.socket.set_nonblocking(true)?;
        if let Some(address) = listener.address.tcp() {
            super::tune((&listener.socket).into(), address, keepalive)?;
        }
        Ok(listener)
    }

    fn of(socket: socket2::Socket) -> io::Result<Self> {
        let local = socket.local_addr()?;
        let path = local.as_pathname().map(|path| ListenAddress::Unix(path.into()));
        let address = local.as_socket().map(Into::into).or(path);
        Ok(Self { socket, address: address.ok_or(io::ErrorKind::AddrNotAvailable)? })
    }

    /// Sets the permissions of a Unix socket's file.
    pub fn set_mode(&self, mode: u32) -> io::Result<()> {
        let ListenAddress::Unix(path) = &self.address else { return Ok(()) };
        fs::set_permissions(path, PermissionsExt::from_mode(mode))
    }

    /// With the port that was really opened.
    pub fn address(&self) -> &ListenAddress {
        &self.address
    }

    /// The socket stays open until both this and what is returned are dropped.
    pub fn try_clone(&self) -> io::Result<Self> {
        Ok(Self { socket: self.socket.try_clone()?, address: self.address.clone() })
    }

    /// Joins this thread's event loop.
    pub fn into_acceptor(self) -> io::Result<Acceptor> {
        match self.address {
            ListenAddress::Tcp(_) => TcpListener::from_std(self.socket.into()).map(Acceptor::Tcp),
            ListenAddress::Unix(_) => {
                UnixListener::from_std(self.socket.into()).map(Acceptor::Unix)
            }
        }
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

/// A socket's file outlives its process.
fn remove_if_stale(path: &Path) {
    let is_socket = fs::symlink_metadata(path).is_ok_and(|file| file.file_type().is_socket());
    let is_refused = |error: io::Error| error.kind() == io::ErrorKind::ConnectionRefused;
    if is_socket && std::os::unix::net::UnixStream::connect(path).is_err_and(is_refused) {
        let _ = fs::remove_file(path);
    }
}

pub enum Acceptor {
    Tcp(TcpListener),
    Unix(UnixListener),
}

impl Acceptor {
    /// A client of a Unix socket counts as coming from loopback.
    pub fn poll_accept(&self, task: &mut Context) -> Poll<io::Result<(Socket, IpAddr)>> {
        let of_tcp =
            |(stream, peer): (_, SocketAddr)| (Socket::Tcp(stream), peer.ip().to_canonical());
        let of_unix = |(stream, _)| (Socket::Unix(stream), Ipv4Addr::LOCALHOST.into());
        match self {
            Self::Tcp(listener) => listener.poll_accept(task).map_ok(of_tcp),
            Self::Unix(listener) => listener.poll_accept(task).map_ok(of_unix),
        }
    }

    pub async fn accept(&self) -> io::Result<(Socket, IpAddr)> {
        std::future::poll_fn(|task| self.poll_accept(task)).await
    }
}
