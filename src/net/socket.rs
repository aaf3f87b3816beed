//! Reading and writing with as few system calls as can be: a short read is known to have emptied the
//! socket, so no call is made only to be told to wait.

use rustix::net::{RecvFlags, SendFlags, recv};
use socket2::{Domain, SockRef};
use std::{
    future::poll_fn,
    io,
    net::SocketAddr,
    os::fd::{AsFd, BorrowedFd},
    path::Path,
    task::{Context, Poll, ready},
    time::Duration,
};
use tokio::{
    io::Interest,
    net::{TcpSocket, TcpStream, UnixStream},
};

/// Keeps the bytes back until more are sent.
#[cfg(target_os = "linux")]
pub const MORE: SendFlags = SendFlags::MORE;
#[cfg(not(target_os = "linux"))]
pub const MORE: SendFlags = NOW;
pub const NOW: SendFlags = SendFlags::empty();

pub enum Socket {
    Tcp(TcpStream),
    Unix(UnixStream),
}

/// A socket on its way to another thread's event loop.
pub enum Parcel {
    Tcp(std::net::TcpStream),
    Unix(std::os::unix::net::UnixStream),
}

macro_rules! either {
    ($socket:expr, $stream:ident => $action:expr) => {
        match $socket {
            Socket::Tcp($stream) => $action,
            Socket::Unix($stream) => $action,
        }
    };
}

impl Socket {
    pub async fn connect(address: SocketAddr, keepalive: Duration) -> io::Result<Self> {
        let socket = super::open(Domain::for_address(address))?;
        super::tune((&socket).into(), address, keepalive)?;
        TcpSocket::from_std_stream(socket.into()).connect(address).await.map(Self::Tcp)
    }

    pub async fn connect_unix(path: &Path) -> io::Result<Self> {
        loop {
            match UnixStream::connect(path).await {
                // A full backlog, for which TCP would wait.
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    tokio::time::sleep(Duration::from_millis(2)).await
                }
                outcome => return outcome.map(Self::Unix),
            }
        }
    }

    pub fn pack(self) -> io::Result<Parcel> {
        match self {
            Self::Tcp(stream) => stream.into_std().map(Parcel::Tcp),
            Self::Unix(stream) => stream.into_std().map(Parcel::Unix),
        }
    }

    /// `None` for a Unix socket.
    pub fn local_address(&self) -> Option<SocketAddr> {
        SockRef::from(self).local_addr().ok()?.as_socket()
    }

    /// Runs a system call if the event loop expects it to work. `WouldBlock` ends that expectation.
    #[inline]
    pub fn try_io<T>(
        &self,
        interest: Interest,
        call: impl FnOnce() -> io::Result<T>,
    ) -> io::Result<T> {
        either!(self, stream => stream.try_io(interest, call))
    }

    /// Whether the event loop has seen input or a close that has not been read. It takes no system call.
    #[inline]
    pub(super) fn has_news(&self) -> bool {
        self.try_io(Interest::READABLE, || Ok(())).is_ok()
    }

    /// Reads and writes go straight to the kernel, past libc's checks for thread cancellation.
    #[inline]
    pub fn poll_read(&self, buffer: &mut [u8], task: &mut Context) -> Poll<io::Result<usize>> {
        loop {
            ready!(either!(self, stream => stream.poll_read_ready(task)))?;
            let mut received = None;
            // To tokio, `WouldBlock` means that the socket is empty, as it also is after a short read.
            let outcome = self.try_io(Interest::READABLE, || {
                let (len, _) = recv(self, &mut *buffer, RecvFlags::empty())?;
                received = Some(len);
                if len < buffer.len() { Err(io::ErrorKind::WouldBlock.into()) } else { Ok(()) }
            });
            match (received, outcome) {
                (Some(len), _) => return Poll::Ready(Ok(len)),
                (None, Err(error)) if error.kind() != io::ErrorKind::WouldBlock => {
                    return Poll::Ready(Err(error));
                }
                (None, _) => {}
            }
        }
    }

    /// Waits for input, and leaves it to be read.
    pub async fn peek(&self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut peek = || Ok(recv(self, &mut *buffer, RecvFlags::PEEK)?.0);
        either!(self, stream => stream.async_io(Interest::READABLE, &mut peek).await)
    }

    pub(super) async fn read(&self, buffer: &mut [u8]) -> io::Result<usize> {
        poll_fn(|task| self.poll_read(buffer, task)).await
    }

    /// Makes a writing call once the socket can take something.
    #[inline]
    pub(super) fn poll_write(
        &self,
        task: &mut Context,
        mut write: impl FnMut() -> io::Result<usize>,
    ) -> Poll<io::Result<usize>> {
        loop {
            ready!(either!(self, stream => stream.poll_write_ready(task)))?;
            match self.try_io(Interest::WRITABLE, &mut write) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                outcome => return Poll::Ready(outcome),
            }
        }
    }
}

impl AsFd for Socket {
    #[inline]
    fn as_fd(&self) -> BorrowedFd<'_> {
        either!(self, stream => stream.as_fd())
    }
}

impl Parcel {
    pub fn unpack(self) -> io::Result<Socket> {
        match self {
            Self::Tcp(stream) => TcpStream::from_std(stream).map(Socket::Tcp),
            Self::Unix(stream) => UnixStream::from_std(stream).map(Socket::Unix),
        }
    }
}
