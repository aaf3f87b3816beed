//! A connection, plain or under TLS.
//!
//! tokio-rustls does the handshake. After that rustls is driven from here, so that a batch still
//! takes one read and one write, where its own reads would take 4 KB at a time.

use super::{NOW, Socket};
use bytes::{Buf, BytesMut};
use rustix::net::SendFlags;
use rustls::{ClientConfig, ServerConfig, pki_types::ServerName};
use socket2::SockRef;
use std::{
    cell::RefCell,
    io::{self, ErrorKind, Read, Write},
    net::{Shutdown, SocketAddr},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_rustls::{TlsAcceptor, TlsConnector};

/// The most that is read or encrypted at a time.
const CIPHER_BYTES: usize = 112 << 10;

thread_local! {
    static CIPHERTEXT: RefCell<Box<[u8]>> = RefCell::new(vec![0; CIPHER_BYTES].into());
}

pub struct Stream {
    socket: Socket,
    tls: Option<Box<Tls>>,
}

struct Tls {
    connection: rustls::Connection,
    /// Records that were read when the caller had no room left for what they hold.
    unread: BytesMut,
    /// So many bytes at the start of the caller's output are encrypted, but not yet wholly sent.
    /// They count as unwritten until they are, which is how a slow peer slows the caller.
    encrypted: usize,
}

impl From<Socket> for Stream {
    fn from(socket: Socket) -> Self {
        Self { socket, tls: None }
    }
}

impl Stream {
    pub async fn accept_tls(self, config: Arc<ServerConfig>) -> io::Result<Self> {
        let (plain, connection) = TlsAcceptor::from(config).accept(self).await?.into_inner();
        Ok(plain.under(connection.into()))
    }

    pub async fn connect_tls(
        self,
        config: Arc<ClientConfig>,
        name: ServerName<'static>,
    ) -> io::Result<Self> {
        let (plain, connection) =
            TlsConnector::from(config).connect(name, self).await?.into_inner();
        Ok(plain.under(connection.into()))
    }

    fn under(self, mut connection: rustls::Connection) -> Self {
        connection.set_buffer_limit(None);
        Self {
            tls: Some(Box::new(Tls { connection, unread: BytesMut::new(), encrypted: 0 })),
            ..self
        }
    }

    /// The socket, if what crosses it is the plain bytes.
    #[inline]
    pub fn plain(&self) -> Option<&Socket> {
        self.tls.is_none().then_some(&self.socket)
    }

    pub fn local_address(&self) -> Option<SocketAddr> {
        self.socket.local_address()
    }

    /// The host name that a TLS client asked for.
    pub fn asked_name(&self) -> Option<&str> {
        match &self.tls.as_ref()?.connection {
            rustls::Connection::Server(connection) => connection.server_name(),
            rustls::Connection::Client(_) => None,
        }
    }

    /// Whether there may be input or a close that has not been read. It takes no system call.
    #[inline]
    pub fn has_news(&self) -> bool {
        self.socket.has_news()
            || self
                .tls
                .as_ref()
                .is_some_and(|tls| !tls.connection.wants_read() || !tls.unread.is_empty())
    }

    /// Zero is the end. A peer that crashes sends no TLS goodbye, so none is asked for.
    #[inline]
    pub fn poll_read(&mut self, buffer: &mut [u8], task: &mut Context) -> Poll<io::Result<usize>> {
        match &mut self.tls {
            None => self.socket.poll_read(buffer, task),
            Some(tls) => tls.poll_read(&self.socket, buffer, task),
        }
    }

    /// Writes what the socket takes now. The rest, and any error, is left to [`Self::poll_flush`].
    #[inline]
    pub fn send(&mut self, output: &[u8], flags: SendFlags, outbox: &mut BytesMut) {
        if !output.is_empty() {
            let sent = match &mut self.tls {
                None => rustix::net::send(&self.socket, output, flags).unwrap_or(0),
                Some(tls) => tls.write(&self.socket, output).unwrap_or(0),
            };
            if sent < output.len() {
                outbox.extend_from_slice(&output[sent..]);
            }
        }
    }

    /// Sends one byte that is not missed if it is not sent. Nothing may be waiting to be flushed.
    pub fn nudge(&mut self, byte: u8) {
        if self.tls.as_ref().is_none_or(|tls| tls.encrypted == 0) {
            self.send(&[byte], NOW, &mut BytesMut::new());
            self.tls.iter_mut().for_each(|tls| tls.encrypted = 0);
        }
    }

    /// Writes the start of `output`. What is not written must be offered again, unchanged.
    #[inline]
    pub fn poll_write(&mut self, output: &[u8], task: &mut Context) -> Poll<io::Result<usize>> {
        let Self { socket, tls } = self;
        socket.poll_write(task, || match tls {
            None => Ok(rustix::net::send(&*socket, output, NOW)?),
            Some(tls) => tls.write(socket, output),
        })
    }

    /// Empties `outbox`, on an error too.
    #[inline]
    pub fn poll_flush(
        &mut self,
        outbox: &mut BytesMut,
        task: &mut Context,
    ) -> Poll<io::Result<()>> {
        while !outbox.is_empty() {
            let written = ready!(self.poll_write(outbox, task));
            outbox.advance(*written.as_ref().unwrap_or(&outbox.len()));
            if outbox.is_empty() {
                // Freed, so that an idle client holds no buffer.
                *outbox = BytesMut::new();
            }
            written?;
        }
        Poll::Ready(Ok(()))
    }

    /// Tells the peer that no more will come.
    pub fn half_close(&mut self) {
        if let Some(tls) = &mut self.tls {
            tls.connection.send_close_notify();
            let _ = tls.send_records(&self.socket);
        }
        let _ = SockRef::from(&self.socket).shutdown(Shutdown::Write);
    }

    /// Whether the kernel still has bytes that the peer has had no room for. Nothing may be written after this.
    pub fn has_unsent(&self) -> bool {
        use rustix::event::{PollFd, PollFlags, Timespec, poll};
        // With this, a socket counts as writable only when it has none.
        #[cfg(target_os = "linux")]
        let _ = SockRef::from(&self.socket).set_tcp_notsent_lowat(1);
        poll(&mut [PollFd::new(&self.socket, PollFlags::OUT)], Some(&Timespec::default())) == Ok(0)
    }

    /// Makes the close a reset, which leaves no port in TIME_WAIT for a minute.
    pub fn reset_on_close(&self) {
        let _ = SockRef::from(&self.socket).set_linger(Some(std::time::Duration::ZERO));
    }
}

impl Tls {
    #[inline(never)]
    fn poll_read(
        &mut self,
        socket: &Socket,
        buffer: &mut [u8],
        task: &mut Context,
    ) -> Poll<io::Result<usize>> {
        if !self.connection.wants_read() || !self.unread.is_empty() {
            let unread = std::mem::take(&mut self.unread);
            if let Some(len) = self.decrypt(&unread, buffer)? {
                return Poll::Ready(Ok(len));
            }
        }
        CIPHERTEXT.with_borrow_mut(|records| {
            loop {
                let len = ready!(socket.poll_read(records, task))?;
                if let Some(len) =
                    if len == 0 { Some(0) } else { self.decrypt(&records[..len], buffer)? }
                {
                    return Poll::Ready(Ok(len));
                }
            }
        })
    }

    /// `None` if more records are needed.
    fn decrypt(&mut self, mut records: &[u8], buffer: &mut [u8]) -> io::Result<Option<usize>> {
        let mut len = 0;
        loop {
            match self.connection.reader().read(&mut buffer[len..]) {
                Ok(0) => return Ok(Some(len)),
                Ok(more) => len += more,
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                Err(error) => return Err(error),
            }
            if len == buffer.len() || records.is_empty() {
                self.unread.extend_from_slice(records);
                return Ok(Some(len).filter(|len| *len > 0));
            }
            self.connection.read_tls(&mut records)?;
            self.connection.process_new_packets().map_err(io::Error::other)?;
        }
    }

    #[inline(never)]
    fn write(&mut self, socket: &Socket, output: &[u8]) -> io::Result<usize> {
        if self.encrypted == 0 {
            self.encrypted =
                self.connection.writer().write(&output[..output.len().min(CIPHER_BYTES)])?;
        }
        self.send_records(socket)?;
        Ok(std::mem::take(&mut self.encrypted))
    }

    fn send_records(&mut self, socket: &Socket) -> io::Result<()> {
        while self.connection.wants_write() {
            self.connection.write_tls(&mut Kernel(socket))?;
        }
        Ok(())
    }
}

struct Kernel<'a>(&'a Socket);

impl Write for Kernel<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        Ok(rustix::net::send(self.0, bytes, NOW)?)
    }

    fn write_vectored(&mut self, pieces: &[io::IoSlice]) -> io::Result<usize> {
        match pieces {
            [only] => self.write(only),
            _ => Ok(rustix::io::writev(self.0, pieces)?),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl AsyncRead for Stream {
    fn poll_read(
        self: Pin<&mut Self>,
        task: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let room = buffer.remaining().min(CIPHER_BYTES);
        let len = ready!(self.get_mut().poll_read(buffer.initialize_unfilled_to(room), task))?;
        buffer.advance(len);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Stream {
    fn poll_write(
        self: Pin<&mut Self>,
        task: &mut Context,
        output: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.get_mut().poll_write(output, task)
    }

    /// A handshake's records leave together.
    fn poll_write_vectored(
        self: Pin<&mut Self>,
        task: &mut Context,
        pieces: &[io::IoSlice],
    ) -> Poll<io::Result<usize>> {
        self.get_mut()
            .poll_write(&Vec::from_iter(pieces.iter().map(|piece| &**piece)).concat(), task)
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        self.get_mut().half_close();
        Poll::Ready(Ok(()))
    }
}
