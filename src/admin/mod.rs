//! The HTTP side: the API, metrics and health checks, and the client that the CLI reads them with.

mod api;
mod changes;
mod client;
mod metrics;
mod token;

pub use api::{MAX_LIMIT, parse_window};
pub use changes::NewRule;
pub use client::Client;

use crate::{
    config::Settings,
    proxy::{self, Proxy},
};
use std::path::Path;
use token::Token;

/// A proxy with its admin side: the whole of `respguard proxy`.
pub struct Server {
    proxy: Proxy,
    listener: tokio::net::TcpListener,
    token: Token,
}

impl Server {
    /// Opens both ports. Clients are served from here on.
    pub async fn start(settings: Settings) -> anyhow::Result<Self> {
        let listener = proxy::listen(settings.admin, "--admin")?;
        let admin = listener.local_addr()?;
        let token = Token::provide(admin, settings.data_dir.as_deref())?;
        let listener = tokio::net::TcpListener::from_std(listener)?;
        Ok(Self { proxy: Proxy::start(settings, admin).await?, listener, token })
    }

    /// The settings, with the ports that were really opened.
    pub fn settings(&self) -> &Settings {
        self.proxy.monitor().settings()
    }

    pub fn admin(&self) -> api::Admin {
        api::Admin { monitor: self.proxy.monitor().clone(), steward: self.proxy.steward().clone() }
    }

    /// Where the token is, unless it came from the environment.
    pub fn token_file(&self) -> Option<&Path> {
        self.token.file()
    }

    /// Serves until `stop`, and then until the clients have drained.
    pub async fn run(self, stop: impl Future<Output = ()>) {
        let routes = api::routes(self.admin(), self.token.secret());
        tokio::select! {
            () = self.proxy.run(stop) => {}
            _ = axum::serve(self.listener, routes) => {}
        }
    }
}
