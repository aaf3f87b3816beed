//! What ships in `monitoring/`, and alerts, against a real Prometheus and Alertmanager.

use crate::support::{
    Cluster, Process, Proxy, Server, each_kind, eventually, free_port, get_program, http_client,
    rule,
};
use serde_json::Value;
use std::{fs, path::PathBuf, process::Command};

const SHIPPED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/monitoring");

fn program(name: &str) -> Option<PathBuf> {
    let program = get_program(name);
    assert!(program.is_some() || std::env::var_os("CI").is_none(), "CI needs {name}");
    program
}

/// Starts a program with a config file, and returns its address once it is ready.
fn serve(program: PathBuf, config: &str, flags: &[&str]) -> (Process, String) {
    let (folder, address) = (tempfile::tempdir().unwrap(), format!("127.0.0.1:{}", free_port()));
    fs::write(folder.path().join("config.yml"), config).unwrap();
    let mut command = Command::new(program);
    command
        .args(["--config.file=config.yml", &format!("--web.listen-address={address}")])
        .args(flags);
    let (process, url) = (Process::spawn(&mut command, folder), format!("http://{address}"));
    eventually("it to be ready", || {
        http_client().get(format!("{url}/-/ready")).send().ok()?.error_for_status().ok()
    });
    (process, url)
}

fn expressions(value: &Value) -> Vec<String> {
    match value {
        Value::Array(items) => items.iter().flat_map(expressions).collect(),
        Value::Object(fields) => match fields.get("expr") {
            Some(expression) => vec![expression.as_str().unwrap().into()],
            None => fields.values().flat_map(expressions).collect(),
        },
        _ => Vec::new(),
    }
}

#[test]
fn the_alert_rules_pass_their_tests() {
    let Some(prometheus) = program("prometheus") else { return };
    let mut promtool = Command::new(prometheus.with_file_name("promtool"));
    let output =
        promtool.args(["test", "rules", "alerts.test.yml"]).current_dir(SHIPPED).output().unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&[output.stdout, output.stderr].concat())
    );
}

#[test]
fn every_query_of_the_grafana_dashboard_and_every_metric_of_the_rules_has_data() {
    let Some(prometheus) = program("prometheus") else { return };
    let cluster = Cluster::start(each_kind().next().unwrap(), 1, &["--maxmemory", "1gb"]);
    let config = format!("key_metrics = 2\n[[notify]]\nurl = 'http://127.0.0.1:{}'\n", free_port())
        + "[[group]]\nname = 'carts'\nkeys = 'cart:*'\n"
        + &rule("small", "max_write = '1mb'; mode = 'shadow'");
    let proxy = Proxy::with_config(cluster.url(), &[], &config);
    let scrape = format!(
        "global: {{ scrape_interval: 1s }}\nscrape_configs: [{{ job_name: respguard, static_configs: [{{ targets: ['{}'] }}] }}]",
        proxy.admin
    );
    let (_prometheus, url) = serve(prometheus, &scrape, &["--storage.tsdb.path=data"]);
    let (mut client, http) = (proxy.client(), http_client());
    client.call("RPUSH a\"b\\\n{} v*20000; RPUSH b v*20000; RPUSH c v*11000");
    let mut results = |query: &str| {
        client.call("GET cart:1; GET cart:2; GET cart:3");
        let reply: Value = http
            .get(format!("{url}/api/v1/query"))
            .query(&[("query", query)])
            .send()
            .unwrap()
            .json()
            .unwrap();
        assert_eq!(reply["status"], "success", "{query}: {reply}");
        reply["data"]["result"].as_array().cloned().filter(|results| !results.is_empty())
    };
    let read = |name| fs::read_to_string(format!("{SHIPPED}/{name}")).unwrap();
    let (queries, rules) =
        (expressions(&serde_json::from_str(&read("grafana.json")).unwrap()), read("alerts.yml"));
    let words = rules.split(|character: char| !character.is_alphanumeric() && character != '_');
    let metrics = words.filter(|word| word.starts_with("respguard_")).map(String::from);
    assert!(queries.len() > 10);
    for query in queries.into_iter().chain(metrics) {
        let query = query.replace("$instance", ".*").replace("$__rate_interval", "1m");
        eventually(&query, || results(&query));
    }
    let keys = results("respguard_key_size_bytes").unwrap();
    assert!(
        keys.len() == 2 && keys.iter().any(|series| series["metric"]["key"] == r#"a\"b\\\n{}"#),
        "{keys:?}"
    );
}

#[test]
fn alertmanager_takes_an_alert_and_keeps_only_its_page_when_it_gets_worse() {
    let Some(alertmanager) = program("alertmanager") else { return };
    let config = "route: { receiver: none }\nreceivers: [{ name: none }]";
    let (_alertmanager, url) =
        serve(alertmanager, config, &["--storage.path=data", "--cluster.listen-address="]);
    let server = Server::any(&[]);
    let config =
        format!("[alerts]\nstall = false\n[[notify]]\nurl = '{url}'\nformat = 'alertmanager'");
    let proxy = Proxy::with_config(server.address, &[], &config);
    for (size, severity) in [(11_000_000, "warning"), (60_000_000, "page")] {
        proxy.client().call(&format!("SETRANGE cart:1 {size} x"));
        let alert = eventually(severity, || {
            let alerts: Vec<Value> =
                http_client().get(format!("{url}/api/v2/alerts")).send().unwrap().json().unwrap();
            <[Value; 1]>::try_from(alerts)
                .ok()
                .filter(|[alert]| alert["labels"]["severity"] == severity)
        });
        assert_eq!(
            [&alert[0]["labels"]["alertname"], &alert[0]["labels"]["subject"]],
            ["RespguardCriticalKey", "cart:*"]
        );
    }
}
