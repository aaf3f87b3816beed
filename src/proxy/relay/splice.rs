//! Moves a long value from one socket to another inside the kernel, which saves copying it twice.

use crate::net::Socket;
use bytes::BytesMut;

/// A worker's pipe. It is empty between calls, so no client can get another's bytes.
#[cfg(target_os = "linux")]
pub struct Conduit(std::io::PipeReader, std::io::PipeWriter);

#[cfg(not(target_os = "linux"))]
pub enum Conduit {}

#[cfg(target_os = "linux")]
impl Conduit {
    pub fn open(most: usize) -> Option<Self> {
        let (reader, writer) = std::io::pipe().ok()?;
        // A pipe counts pieces, and those from a network are smaller than pages.
        let _ = rustix::pipe::fcntl_setpipe_size(&writer, most * 4);
        Some(Self(reader, writer))
    }

    /// Moves up to `most` bytes that are there already, and returns how many. What `to` does not take
    /// goes to `outbox`. More must follow, since the last packet is kept back for it.
    pub fn pass(&self, from: &Socket, to: &Socket, most: usize, outbox: &mut BytesMut) -> usize {
        use rustix::pipe::{SpliceFlags, splice};
        // After an error the socket reads as closed.
        let fill = || Ok(splice(from, None, &self.1, None, most, SpliceFlags::NONBLOCK)?);
        let len = from.try_io(tokio::io::Interest::READABLE, fill).unwrap_or(0);
        if len > 0 {
            let flags = SpliceFlags::NONBLOCK | SpliceFlags::MORE;
            let (sent, start) =
                (splice(&self.0, None, to, None, len, flags).unwrap_or(0), outbox.len());
            outbox.resize(start + len - sent, 0);
            std::io::Read::read_exact(&mut &self.0, &mut outbox[start..])
                .expect("the pipe holds the rest");
        }
        len
    }
}

#[cfg(not(target_os = "linux"))]
impl Conduit {
    pub fn open(_: usize) -> Option<Self> {
        None
    }

    pub fn pass(&self, _: &Socket, _: &Socket, _: usize, _: &mut BytesMut) -> usize {
        match *self {}
    }
}
