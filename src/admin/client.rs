//! Calls the API of a running proxy.

use super::{NewRule, token};
use crate::{
    detect::Ranking,
    doctor::Diagnosis,
    policy::Author,
    report::{BigReport, FamiliesReport, HotReport, KeyReport, Preview, RulesReport, Status, text},
};
use anyhow::{Context, anyhow, bail};
use reqwest::{Method, StatusCode, blocking::RequestBuilder};
use serde::de::DeserializeOwned;
use std::{error::Error, net::SocketAddr, path::PathBuf, time::Duration};

const TIMEOUT: Duration = Duration::from_secs(5);

#[derive(serde::Deserialize)]
struct Complaint {
    error: String,
}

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

    pub fn families(
        &self,
        window_seconds: usize,
        by: Ranking,
        limit: usize,
    ) -> anyhow::Result<FamiliesReport> {
        self.get(&format!("groups?window={window_seconds}s&by={}&limit={limit}", text::word(by)))
    }

    pub fn key(&self, key: &str, db: u32) -> anyhow::Result<KeyReport> {
        self.send(self.request(Method::GET, &format!("key?db={db}")).query(&[("key", key)]))
    }

    pub fn doctor(&self) -> anyhow::Result<Diagnosis> {
        self.get("doctor")
    }

    pub fn rules(&self) -> anyhow::Result<RulesReport> {
        self.get("rules")
    }

    pub fn preview(&self, rule: &NewRule) -> anyhow::Result<Preview> {
        self.send(self.request(Method::POST, "preview").json(rule))
    }

    pub fn add_rule(&self, rule: &NewRule, author: &Author) -> anyhow::Result<RulesReport> {
        self.send(self.request(Method::POST, "rules").query(author).json(rule))
    }

    pub fn remove_rule(&self, name: &str, author: &Author) -> anyhow::Result<RulesReport> {
        let name = percent_encoding::utf8_percent_encode(name, percent_encoding::NON_ALPHANUMERIC);
        self.send(self.request(Method::DELETE, &format!("rules/{name}")).query(author))
    }

    pub fn set_paused(&self, is_paused: bool, author: &Author) -> anyhow::Result<RulesReport> {
        self.send(
            self.request(Method::POST, if is_paused { "pause" } else { "resume" }).query(author),
        )
    }

    fn get<T: DeserializeOwned>(&self, path: &str) -> anyhow::Result<T> {
        self.send(self.request(Method::GET, path))
    }

    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.http.request(method, format!("http://{}/api/v1/{path}", self.admin))
    }

    fn send<T: DeserializeOwned>(&self, mut request: RequestBuilder) -> anyhow::Result<T> {
        let admin = self.admin;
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
            status => match response.json::<Complaint>() {
                Ok(Complaint { error }) => bail!(error),
                Err(_) => bail!(
                    "{admin} answered {status}\n  help: check that --admin is a respguard's admin address"
                ),
            },
        }
    }
}
