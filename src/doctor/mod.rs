//! Reads a server's settings and explains what no proxy can fix. It changes nothing.

mod audit;

pub use audit::{Diagnosis, Finding, Severity};

use crate::{
    key::escape,
    stall::info_fields,
    upstream::{Connection, Upstream},
};
use audit::{SETTINGS, Server};
use redis_protocol::resp2::types::{OwnedFrame, Resp2Frame};
use std::time::Duration;

const TIMEOUT: Duration = Duration::from_secs(4);

/// Fails, with the cause, only if the server cannot be reached.
pub async fn examine(upstream: &Upstream) -> Result<Diagnosis, String> {
    let address = upstream.address();
    let server = match tokio::time::timeout(TIMEOUT, read(upstream)).await {
        Ok(server) => server,
        Err(_) => Err(upstream
            .topology()
            .trouble
            .clone()
            .unwrap_or(format!("no answer in {} s", TIMEOUT.as_secs()))),
    };
    let (node, server) =
        server.map_err(|cause| format!("cannot reach upstream {address}: {cause}"))?;
    Ok(server.diagnose(address, node))
}

async fn read(upstream: &Upstream) -> Result<(String, Server), String> {
    let (node, stream) = upstream.connect_to_any().await.map_err(|error| error.to_string())?;
    let (node, mut connection, mut server) =
        (node.place.to_string(), Connection::new(stream), Server::default());
    if let Some(login) = &upstream.login()
        && let Err(error) = connection.log_in(login).await
    {
        server.refusals.push(error.to_string());
        return Ok((node, server));
    }
    // Only these are asked for, since `CONFIG GET *` would return passwords.
    let commands = [vec!["INFO"], ["CONFIG", "GET"].into_iter().chain(SETTINGS).collect()];
    let replies = connection.pipeline(&commands).await.map_err(|error| error.to_string())?;
    let text = |frame: &OwnedFrame| escape(frame.as_bytes().unwrap_or_default());
    for (command, reply) in ["INFO", "CONFIG GET"].into_iter().zip(replies) {
        match reply {
            OwnedFrame::Error(message) => {
                let code = escape(message.split(' ').next().unwrap_or_default().as_bytes());
                server.refusals.push(format!("it refused {command} ({code})"));
            }
            OwnedFrame::Array(items) => {
                server
                    .config
                    .extend(items.chunks_exact(2).map(|pair| (text(&pair[0]), text(&pair[1]))));
            }
            info => {
                let fields = info_fields(info.as_str().unwrap_or_default());
                server
                    .info
                    .extend(fields.map(|(name, value)| (name.into(), escape(value.as_bytes()))));
            }
        }
    }
    Ok((node, server))
}
