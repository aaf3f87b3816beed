//! A plain RESP2 client for queries of our own. No client's traffic ever uses it.

use super::Upstream;
use crate::{
    config::Login,
    net::Stream,
    resp::encode_command,
    tls::{self, Peer},
    topology::Node,
};
use redis_protocol::resp2::{decode::decode, types::OwnedFrame};
use std::io;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

/// How the error for that starts.
pub const LOGIN_REJECTED: &str = "it rejected respguard's own login";

const MAX_REPLY_BYTES: usize = 16 << 20;

pub struct Connection {
    stream: Stream,
    input: Vec<u8>,
}

impl Connection {
    pub fn new(stream: Stream) -> Self {
        Self { stream, input: Vec::new() }
    }

    /// With respguard's own login, if it has one.
    pub async fn logged_in(upstream: &Upstream, node: &Node) -> io::Result<Self> {
        let mut connection = Self::new(upstream.connect(node).await.map_err(io::Error::other)?);
        if let Some(login) = upstream.login() {
            connection.log_in(&login).await?;
        }
        Ok(connection)
    }

    /// For when no reply is due.
    pub fn into_stream(self) -> Stream {
        self.stream
    }

    pub async fn log_in(&mut self, login: &Login) -> io::Result<()> {
        match self.query(&[b"AUTH".as_slice(), &login.user, &login.password]).await? {
            // Only the code: a server without AUTH would repeat the password in its message.
            OwnedFrame::Error(message) => {
                let code = message.split(' ').next().unwrap_or_default();
                let complaint = format!("{LOGIN_REJECTED} ({code})");
                Err(io::Error::new(io::ErrorKind::PermissionDenied, complaint))
            }
            _ => Ok(()),
        }
    }

    /// Sends one command. An error reply is a reply like any other.
    pub async fn query<W: AsRef<[u8]>>(&mut self, words: &[W]) -> io::Result<OwnedFrame> {
        self.send(&encode_command(words)).await;
        self.reply().await
    }

    /// Sends commands in one write, and returns their replies.
    pub async fn pipeline<W: AsRef<[u8]>>(
        &mut self,
        commands: &[Vec<W>],
    ) -> io::Result<Vec<OwnedFrame>> {
        let requests: Vec<_> = commands.iter().flat_map(|words| encode_command(words)).collect();
        self.send(&requests).await;
        let mut replies = Vec::new();
        for _ in commands {
            replies.push(self.reply().await?);
        }
        Ok(replies)
    }

    /// If this fails, so does the read after it, which may have the server's reason.
    async fn send(&mut self, requests: &[u8]) {
        let _ = self.stream.write_all(requests).await;
    }

    /// Loses nothing if it is cancelled.
    pub(super) async fn reply(&mut self) -> io::Result<OwnedFrame> {
        loop {
            let decoded = decode(&self.input).map_err(|_| {
                io::Error::other(
                    "it does not speak plain RESP; if it needs TLS, start the address with rediss",
                )
            })?;
            if let Some((reply, len)) = decoded {
                self.input.drain(..len);
                return Ok(reply);
            }
            if self.input.len() > MAX_REPLY_BYTES {
                return Err(io::Error::other("its reply is over 16 MB"));
            }
            // The decoder starts over after each read, so reads grow with the reply.
            self.input.reserve(self.input.len().max(16 << 10));
            let cause = match self.stream.read_buf(&mut self.input).await {
                Ok(1..) => continue,
                Err(error) if let Some(cause) = tls::explain(&error, Peer::Upstream) => cause,
                Err(error) if error.kind() != io::ErrorKind::ConnectionReset => return Err(error),
                _ if self.stream.plain().is_some() => {
                    "it closed the connection; if it needs TLS, start the address with rediss"
                        .into()
                }
                _ => "it closed the connection".into(),
            };
            return Err(io::Error::other(cause));
        }
    }
}
