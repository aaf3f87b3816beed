//! Calls the API of a running proxy.

use super::{NewRule, NewSilence, alerts::TestReport, gate::Access, token};
use crate::{
    config::AdminAddress,
    detect::Ranking,
    doctor::Diagnosis,
    notify::{self, root_cause},
    policy::Author,
    report::{
        AlertsReport, BigReport, CallersReport, FamiliesReport, HotReport, KeyReport, NodesReport,
        Preview, RulesReport, StallsReport, Status,
    },
    tls,
};
use anyhow::{Context, anyhow, bail};
use jiff::Timestamp;
use reqwest::{Certificate, Method, StatusCode, blocking::RequestBuilder};
use serde::de::DeserializeOwned;
use std::{
    path::{Path, PathBuf},
    time::Duration,
};

const TIMEOUT: Duration = Duration::from_secs(5);

#[derive(serde::Deserialize)]
struct Complaint {
    error: String,
}

/// Which rows of a ranked table to ask for.
#[derive(Clone, Copy)]
pub struct Ranked {
    pub window_seconds: usize,
    pub by: Ranking,
    pub limit: usize,
    pub at: Option<Timestamp>,
}

#[derive(Clone)]
pub struct Client {
    admin: AdminAddress,
    data_dir: Option<PathBuf>,
    http: reqwest::blocking::Client,
}

impl Client {
    /// `authority` is a file of certificates to trust in place of the system's.
    pub fn new(
        admin: AdminAddress,
        data_dir: Option<PathBuf>,
        authority: Option<&Path>,
    ) -> anyhow::Result<Self> {
        tls::install();
        // The token must reach no one but the proxy.
        let http = reqwest::blocking::Client::builder()
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none());
        let trusted = authority.map(tls::certificates).transpose()?.unwrap_or_default();
        let trusted =
            trusted.iter().map(|der| Certificate::from_der(der)).collect::<Result<Vec<_>, _>>()?;
        let http = match &admin.tls_name {
            Some(name) if trusted.is_empty() => http.resolve(name, admin.socket),
            Some(name) => http.resolve(name, admin.socket).tls_certs_only(trusted),
            None => http.tls_certs_only([]),
        };
        Ok(Self { admin, data_dir, http: http.timeout(TIMEOUT).build()? })
    }

    pub fn hot(&self, rows: Ranked, node: Option<&str>) -> anyhow::Result<HotReport> {
        self.send(self.ranked("hot", rows).query(&[("node", node)]))
    }

    pub fn nodes(&self, rows: Ranked) -> anyhow::Result<NodesReport> {
        self.send(self.ranked("nodes", rows))
    }

    pub fn families(&self, rows: Ranked) -> anyhow::Result<FamiliesReport> {
        self.send(self.ranked("groups", rows))
    }

    pub fn callers(&self, rows: Ranked) -> anyhow::Result<CallersReport> {
        self.send(self.ranked("callers", rows))
    }

    pub fn big(
        &self,
        limit: usize,
        at: Option<Timestamp>,
        node: Option<&str>,
    ) -> anyhow::Result<BigReport> {
        self.send(self.list("big", limit, at).query(&[("node", node)]))
    }

    pub fn stalls(&self, limit: usize, at: Option<Timestamp>) -> anyhow::Result<StallsReport> {
        self.send(self.list("stalls", limit, at))
    }

    pub fn alerts(&self, limit: usize, at: Option<Timestamp>) -> anyhow::Result<AlertsReport> {
        self.send(self.list("alerts", limit, at))
    }

    pub fn status(&self) -> anyhow::Result<Status> {
        self.get("status")
    }

    pub fn key(&self, key: &str, db: u32, at: Option<Timestamp>) -> anyhow::Result<KeyReport> {
        self.send(self.request(Method::GET, "key").query(&(("key", key), ("db", db), ("at", at))))
    }

    pub fn sign_in_link(&self, is_read_only: bool) -> anyhow::Result<String> {
        let Access { page, read_token, .. } = self.get("access")?;
        let full = self.token()?.filter(|_| !is_read_only);
        Ok(token::sign_in_link(&page, &full.unwrap_or(read_token)))
    }

    pub fn add_silence(
        &self,
        silence: &NewSilence,
        author: &Author,
    ) -> anyhow::Result<AlertsReport> {
        self.send(self.request(Method::POST, "silences").query(author).json(silence))
    }

    pub fn remove_silence(&self, id: u64) -> anyhow::Result<AlertsReport> {
        self.send(self.request(Method::DELETE, &format!("silences/{id}")))
    }

    pub fn test_alert(&self) -> anyhow::Result<TestReport> {
        self.send(self.request(Method::POST, "alerts/test").timeout(notify::TIMEOUT + TIMEOUT))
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

    fn ranked(&self, path: &str, rows: Ranked) -> RequestBuilder {
        let window = format!("{}s", rows.window_seconds);
        self.list(path, rows.limit, rows.at).query(&(("window", window), ("by", rows.by)))
    }

    fn list(&self, path: &str, limit: usize, at: Option<Timestamp>) -> RequestBuilder {
        self.request(Method::GET, path).query(&(("limit", limit), ("at", at)))
    }

    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.http.request(method, format!("{}/api/v1/{path}", self.admin.url()))
    }

    /// Looked up each time, because a proxy that restarts has a new one.
    fn token(&self) -> anyhow::Result<Option<String>> {
        let given = token::from_environment(token::VARIABLE)?;
        Ok(given.or_else(|| token::find_local(self.admin.socket, self.data_dir.as_deref())))
    }

    fn send<T: DeserializeOwned>(&self, mut request: RequestBuilder) -> anyhow::Result<T> {
        let (admin, given) = (&self.admin, token::from_environment(token::VARIABLE)?);
        if let Some(token) = self.token()? {
            request = request.bearer_auth(token);
        }
        let response = request.send().map_err(|error| {
            let cause = root_cause(&error);
            let help = match () {
                () if cause.contains("certificate") => "use a name that is on its certificate, and give the issuer's with --admin-ca",
                () if error.is_connect() || error.is_timeout() => "start one with `respguard proxy --upstream HOST:PORT`, or give its admin address with --admin",
                () => "if it serves TLS, write --admin https://HOST:PORT",
            };
            anyhow!("no respguard answers at {admin}: {cause}\n  help: {help}")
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
