//! Reads the API of a running proxy.

use super::token;
use crate::{
    detect::Ranking,
    report::{BigReport, HotReport, Status, text},
};
use anyhow::{Context, anyhow, bail};
use reqwest::StatusCode;
use serde::de::DeserializeOwned;
use std::{error::Error, net::SocketAddr, path::PathBuf, time::Duration};

const TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Client {
    admin: SocketAddr,
    data_dir: Option<PathBuf>,
    http: reqwest::blocking::Client,
}

impl Client {
    pub fn new(admin: SocketAddr, data_dir: Option<PathBuf>) -> anyhow::Result<Self> {
        // The token must reach no one but the proxy.
        let http = reqwest::blocking::Client::builder()
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none());
        Ok(Self { admin, data_dir, http: http.timeout(TIMEOUT).build()? })
    }

    pub fn hot(
        &self,
        window_seconds: usize,
        by: Ranking,
        limit: usize,
    ) -> anyhow::Result<HotReport> {
        self.get(&format!("hot?window={window_seconds}s&by={}&limit={limit}", text::word(by)))
    }

    pub fn big(&self, limit: usize) -> anyhow::Result<BigReport> {
        self.get(&format!("big?limit={limit}"))
    }

    pub fn status(&self) -> anyhow::Result<Status> {
        self.get("status")
    }

    fn get<T: DeserializeOwned>(&self, path: &str) -> anyhow::Result<T> {
        let admin = self.admin;
        let mut request = self.http.get(format!("http://{admin}/api/v1/{path}"));
        // Looked up each time, because a proxy that restarts has a new one.
        let given = token::from_environment()?;
        if let Some(token) =
            given.clone().or_else(|| token::find_local(admin, self.data_dir.as_deref()))
        {
            request = request.bearer_auth(token);
        }
        let response = request.send().map_err(|error| {
            let cause = std::iter::successors(Some(&error as &dyn Error), |&error| error.source()).last();
            anyhow!(
                "no respguard answers at {admin}: {}\n  help: start one with `respguard proxy --upstream HOST:PORT`, or give its admin address with --admin",
                cause.unwrap_or(&error)
            )
        })?;
        let variable = token::VARIABLE;
        match response.status() {
            StatusCode::UNAUTHORIZED if given.is_some() => {
                bail!(
                    "the proxy at {admin} rejected the token in {variable}\n  help: set it to the proxy's own, or unset it if the proxy made one"
                )
            }
            StatusCode::UNAUTHORIZED => bail!(
                "the proxy at {admin} needs its token\n  help: set {variable}, or run this on its host, as its user, with the same --data-dir"
            ),
            StatusCode::OK => response.json().with_context(|| {
                format!("what answers at {admin} is not this version of respguard")
            }),
            status => bail!(
                "{admin} answered {status}\n  help: check that --admin is a respguard's admin address"
            ),
        }
    }
}
