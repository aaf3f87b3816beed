//! The HTTP side: the page, the API, metrics and health checks, and the client that the CLI uses.

mod alerts;
mod api;

mod changes;
mod charts;
mod client;
mod gate;
mod http;
mod metrics;
mod page;
mod query;
mod several;
mod token;
mod views;

pub use alerts::NewSilence;
pub use changes::NewRule;
pub use client::{Client, Ranked};
pub use query::{MAX_LIMIT, parse_moment, parse_window};

use crate::{
    config::Settings,
    net::Acceptor,
    proxy::{self, Heritage, Life, Ports, Proxy, Role},
    tls::{self, Serving},
};
use anyhow::bail;
use std::path::Path;
use token::Token;

/// A proxy with its admin side: the whole of `respguard proxy`.
pub struct Server {
    proxy: Proxy,
    listener: Acceptor,
    tls: Option<Serving>,
    token: Token,
    read_token: String,
}

impl Server {
    /// Opens the ports. Clients are served from here on.
    pub async fn start(
        settings: Settings,
        Heritage { sockets, predecessor }: Heritage,
    ) -> anyhow::Result<Self> {
        let tls = match (&settings.admin_cert, &settings.admin_key) {
            (Some(cert), Some(key)) => Some(tls::serving(cert, key, None)?),
            (None, None) => None,
            _ => bail!(
                "TLS needs both a certificate and its key\n  help: give --admin-cert and --admin-key"
            ),
        };
        proxy::raise_descriptor_limit();
        let ports = Ports::new(&settings, sockets)?;
        let listener = ports.open(Role::Admin, settings.admin.into())?.try_clone()?;
        let admin = listener.address().tcp().unwrap_or(settings.admin);
        let mut token = Token::provide(admin, settings.data_dir.as_deref(), predecessor.is_some())?;
        let read_token = token::for_reading(&settings, token.secret())?;
        let listener = listener.into_acceptor()?;
        let proxy = Proxy::start(settings, admin, ports, predecessor).await?;
        token.is_shared = false;
        tls.iter().for_each(|tls| proxy.monitor().keep_renewing(tls.clone()));
        Ok(Self { proxy, listener, tls, token, read_token })
    }

    pub fn handover_path(&self) -> Option<&Path> {
        self.proxy.handover_path()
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

    /// It holds the token, so it is only for a terminal.
    pub fn sign_in_link(&self) -> String {
        token::sign_in_link(&self.proxy.monitor().facts().page_url(), self.token.secret())
    }

    /// Serves until `stop` or a successor, and then until the clients have drained.
    pub async fn run(mut self, stop: impl Future<Output = ()>) {
        let routes =
            api::routes(self.admin(), gate::Gate::new(self.token.secret(), self.read_token));
        let life = self.proxy.monitor().life();
        let serve = async {
            http::serve(self.listener, self.tls, routes, life.clone()).await;
            self.token.is_shared = true;
            std::future::pending().await
        };
        tokio::select! {
            biased;
            () = serve => {}
            () = self.proxy.run(stop) => {}
        }
        self.token.is_shared = *life.borrow() == Life::Succeeded;
    }
}
