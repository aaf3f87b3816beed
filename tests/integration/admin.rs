//! The HTTP side, and the commands that read it.

use crate::support::{Proxy, Server, binary};
use std::os::unix::fs::PermissionsExt;

fn stdout(output: std::process::Output) -> String {
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn only_health_and_metrics_are_open_and_they_show_no_key() {
    let server = Server::any(&[]);
    let proxy = Proxy::start(server.address, &["--max-write", "1mb"]);
    proxy.client().call("SET secret-key v*200000; SET secret-key v*2000000; secret-command; secret-other; INCR secret-key");
    proxy.await_counts();
    for path in ["/api/v1/hot", "/api/v1/big", "/api/v1/rules", "/api/v1/status", "/", "/unknown"] {
        for token in [None, Some(""), Some(&proxy.token()[1..])] {
            assert_eq!(proxy.http(path, token).0, 401, "{path}");
        }
    }
    assert_eq!(["/healthz", "/readyz"].map(|path| proxy.http(path, None).0), [200, 200]);
    let (_, metrics) = proxy.http("/metrics", None);
    assert!(!metrics.contains("secret") && !proxy.process.log().contains(proxy.token()));
    for line in [
        "respguard_commands_total{command=\"set\"} 2",
        "respguard_commands_total{command=\"other\"} 2",
        "respguard_command_errors_total{command=\"set\"} 1",
        "respguard_command_errors_total{command=\"incr\"} 1",
        "respguard_command_reply_bytes_total{command=\"set\"} 5",
        "respguard_command_duration_seconds_bucket{command=\"incr\",le=\"+Inf\"} 1",
        "respguard_rule_hits_total{rule=\"max-write\",mode=\"enforce\"} 1",
        "respguard_big_keys{level=\"big\"} 1",
        "respguard_connections_total 3",
    ] {
        assert!(metrics.lines().any(|known| known == line), "{line} is not in {metrics}");
    }
}

#[test]
fn a_bad_query_is_told_what_is_wrong() {
    let server = Server::any(&[]);
    let proxy = Proxy::start(server.address, &[]);
    for (query, hint) in [
        ("hot?window=6m", "1s to 5m"),
        ("hot?window=x", "1s to 5m"),
        ("hot?by=x", "bytes"),
        ("big?limit=0", "1 to 1000"),
        ("hot?widow=1s", "window"),
    ] {
        let (status, body) = proxy.http(&format!("/api/v1/{query}"), Some(proxy.token()));
        assert!(status == 400 && body.contains(hint), "{query}: {status} {body}");
    }
}

#[test]
fn the_token_file_is_private_and_the_cli_finds_it_in_any_data_folder() {
    let server = Server::any(&[]);
    let proxy = Proxy::start(server.address, &["--data-dir", "elsewhere"]);
    let file = std::fs::read_dir(proxy.process.folder.path().join("elsewhere"))
        .unwrap()
        .next()
        .unwrap()
        .unwrap();
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert!(stdout(proxy.cli(&["status"])).contains("answers"));

    let other_home = tempfile::tempdir().unwrap();
    let stranger = |token: &str| {
        binary(other_home.path())
            .args(["hot", "--admin", &proxy.admin.to_string()])
            .env("RESPGUARD_TOKEN", token)
            .output()
            .unwrap()
    };
    for (token, complaint) in [("", "needs its token"), ("wrong", "rejected the token")] {
        assert!(String::from_utf8(stranger(token).stderr).unwrap().contains(complaint));
    }
    assert!(stdout(stranger(&format!("{}\n", proxy.token()))).contains("No key was used"));
}

#[test]
fn tables_name_the_key_and_the_app_and_hold_no_control_character() {
    let server = Server::any(&[]);
    let proxy = Proxy::start(server.address, &[]);
    proxy.client().call(&format!(
        "CLIENT SETNAME web; SET \x1b[2Jpage v*200000{}",
        "; EVAL return(1) 3 q:wait q:active q:meta".repeat(3)
    ));
    proxy.await_counts();
    let hot = stdout(proxy.cli(&["hot", "--window", "5m"]));
    let rows: Vec<_> = hot.lines().skip(2).collect();
    assert!(
        rows[0].contains("[+2 declared]")
            && rows[0].ends_with("web@127.0.0.1")
            && rows[1].starts_with(r"\x1b[2Jpage"),
        "{hot}"
    );
    let big = stdout(proxy.cli(&["big"]));
    assert!(
        big.contains(r"\x1b[2Jpage") && big.contains("195.3 KB") && !big.contains('\x1b'),
        "{big}"
    );
    let json: serde_json::Value =
        serde_json::from_str(&stdout(proxy.cli(&["big", "--json"]))).unwrap();
    assert_eq!(json["keys"], proxy.api("big")["keys"]);
}
