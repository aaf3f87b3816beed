//! The real binary, on ports of its own choosing.

use super::{Client, Process, eventually};
use reqwest::{Method, blocking::RequestBuilder};
use serde_json::Value;
use std::{
    net::SocketAddr,
    path::Path,
    process::{Command, Output},
};

/// The binary, with `home` as its home and no settings from the environment.
pub fn binary(home: &Path) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_respguard"));
    command.env_clear().env("HOME", home).current_dir(home);
    command
}

/// A rule for a config file, from its fields with `; ` between them.
pub fn rule(name: &str, fields: &str) -> String {
    format!("[[rule]]\nname = '{name}'\n{}\n", fields.replace("; ", "\n"))
}

pub fn http_client() -> reqwest::blocking::Client {
    respguard::tls::install();
    reqwest::blocking::Client::builder().no_proxy().tls_certs_only([]).build().unwrap()
}

/// The status and the body.
pub fn outcome(request: RequestBuilder) -> (u16, String) {
    let response = request.send().unwrap();
    (response.status().as_u16(), response.text().unwrap())
}

pub struct Proxy {
    pub address: SocketAddr,
    pub admin: SocketAddr,
    pub process: Process,
    token: String,
}

impl Proxy {
    pub fn start(upstream: impl ToString, args: &[&str]) -> Self {
        Self::with_config(upstream, args, "")
    }

    pub fn with_config(upstream: impl ToString, args: &[&str], config: &str) -> Self {
        let home = tempfile::tempdir().unwrap();
        std::fs::write(home.path().join("respguard.toml"), config).unwrap();
        let mut command = binary(home.path());
        command.args(["proxy", "--config", "respguard.toml", "--upstream", &upstream.to_string()]);
        command.args(["--listen", "127.0.0.1:0", "--admin", "127.0.0.1:0"]).args(args);
        Self::adopt(Process::spawn(&mut command, home))
    }

    /// Waits until a proxy that is starting has tried its upstream.
    pub fn adopt(mut process: Process) -> Self {
        let mut after =
            |text| process.await_log(text).unwrap_or_else(|| panic!("{}", process.log()));
        let (address, admin, token_file) =
            (after("listening on "), after("page and API on http://"), after("token in "));
        after(" upstream ");
        let token = std::fs::read_to_string(token_file).unwrap_or_default();
        Self { address: address.parse().unwrap(), admin: admin.parse().unwrap(), process, token }
    }

    pub fn client(&self) -> Client {
        Client::connect(self.address)
    }

    pub fn token(&self) -> &str {
        &self.token
    }

    pub fn http(&self, path: &str, token: Option<&str>) -> (u16, String) {
        let request = self.request(Method::GET, path);
        outcome(token.into_iter().fold(request, |request, token| request.bearer_auth(token)))
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        http_client().request(method, format!("http://{}{path}", self.admin))
    }

    /// The value of a series, as its line starts.
    pub fn metric(&self, series: &str) -> f64 {
        let page = self.http("/metrics", None).1;
        page.lines()
            .find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
            .unwrap()
    }

    #[track_caller]
    pub fn await_metric(&self, series: &str, value: f64) {
        eventually(series, || (self.metric(series) == value).then_some(()));
    }

    /// Waits for the first row of a list in the API that is `wanted`.
    #[track_caller]
    pub fn await_row(&self, list: &str, wanted: impl Fn(&Value) -> bool) -> Value {
        eventually(list, || {
            self.api(list)[list].as_array().unwrap().iter().find(|row| wanted(row)).cloned()
        })
    }

    pub fn api(&self, path: &str) -> Value {
        let (status, body) = self.http(&format!("/api/v1/{path}"), Some(&self.token));
        assert_eq!(status, 200, "{body}");
        serde_json::from_str(&body).unwrap()
    }

    /// Waits until all that has been answered so far is in the views.
    pub fn await_counts(&self) {
        let marker = format!("marker:{}", fastrand::u64(..));
        // The second marker starts after the first one's second has ended on every worker.
        for round in 0..2 {
            let key = format!("{marker}:{round}");
            self.client().call(&format!("TYPE {key}"));
            eventually("the next second", || self.hot_key(&key, 0));
        }
    }

    pub fn hot_key(&self, key: &str, db: u32) -> Option<Value> {
        find_key(&self.api("hot?window=5m&limit=1000"), key, db)
    }

    pub fn big_key(&self, key: &str, db: u32) -> Option<Value> {
        find_key(&self.api("big?limit=1000"), key, db)
    }

    pub fn rule(&self, name: &str) -> Option<Value> {
        let report = self.api("rules");
        report["rules"].as_array().unwrap().iter().find(|rule| rule["name"] == name).cloned()
    }

    /// What a command prints, given that it succeeds. Its words have no blanks.
    #[track_caller]
    pub fn says(&self, command: &str) -> String {
        let output = self.cli(&command.split(' ').collect::<Vec<_>>());
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    /// Runs one of the commands that read a running proxy, as its user would.
    pub fn cli(&self, args: &[&str]) -> Output {
        binary(self.process.folder.path())
            .args(args)
            .args(["--admin", &self.admin.to_string()])
            .output()
            .unwrap()
    }
}

fn find_key(report: &Value, key: &str, db: u32) -> Option<Value> {
    report["keys"]
        .as_array()
        .unwrap()
        .iter()
        .find(|row| row["key"] == key && row["db"] == db)
        .cloned()
}
