//! Changing the rules of a running proxy: `respguard rule`, and reloading the file.

use crate::support::{Client, Proxy, Server, binary, each, eventually, many, rule};
use rustix::process::Signal;
use std::{
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

fn is_refused(client: &mut Client, line: &str) -> bool {
    client.call(line).starts_with("-GUARD")
}

fn rules_file(data: &Path, server: &Server, proxy: &Proxy) -> PathBuf {
    data.join(format!(
        "rules-127.0.0.1-{}-via-{}.json",
        server.address.port(),
        proxy.address.port()
    ))
}

#[test]
fn adding_a_rule_shows_what_it_hits_and_how_to_undo_it_and_acts_at_once() {
    let server = Server::any(&[]);
    let proxy = Proxy::start(server.address, &[]);
    let mut client = proxy.client();
    client.call(&format!("CLIENT SETNAME mobile; {}; GET other", each("GET sale:1", 50)));
    proxy.await_counts();

    let preview = proxy.says("rule add --keys sale:* --deny --dry-run");
    for expected in [
        "matched 50 requests on 1 busy key",
        "sale:1",
        "mobile at 127.0.0.1",
        "Undo: respguard rule remove deny-1 --admin",
        "nothing was added",
    ] {
        assert!(preview.contains(expected) && !preview.contains("other"), "{preview}");
    }
    assert!(!is_refused(&mut client, "GET sale:1"));

    assert!(
        proxy
            .says("rule add --keys sale:* --deny --reason incident-7")
            .contains("Added rule deny-1")
    );
    assert!(is_refused(&mut client, "GET sale:1") && !is_refused(&mut client, "GET other"));
    proxy.says("rule pause");
    assert!(!is_refused(&mut client, "GET sale:1") && proxy.says("status").contains("PAUSED"));
    proxy.says("rule resume");
    assert!(is_refused(&mut client, "GET sale:1"));
    proxy.says("rule remove deny-1");
    assert!(!is_refused(&mut client, "GET sale:1"));

    let changes = proxy.api("rules")["changes"].as_array().unwrap().clone();
    let actions = Vec::from_iter(changes.iter().map(|change| change["action"].as_str().unwrap()));
    assert_eq!(actions, ["removed", "resumed", "paused", "added"]);
    assert!(proxy.process.log().contains("added rule deny-1 (enforce): deny on sale:*, by "));
    assert!(proxy.says("rule list").contains(": incident-7"));
}

#[test]
fn a_preview_shows_very_many_quiet_keys_and_big_keys_that_nobody_reads_yet() {
    let server = Server::any(&[]);
    let proxy = Proxy::start(server.address, &[]);
    proxy.client().call(&format!(
        "{}; RPUSH list{}",
        each("SET u:#:cart v", 5000),
        many("#", 6000)
    ));
    let is_whole = |text: &String| text.contains("patterns that had 5,000 requests");
    let wide = eventually("the counts", || {
        Some(proxy.says("rule add --keys u:* --deny --dry-run")).filter(is_whole)
    });
    assert!(wide.contains("u:*:cart"), "{wide}");
    let sized = proxy.says("rule add --max-read-elements 100 --keys l* --dry-run");
    assert!(sized.contains("over its limit") && sized.contains("6,000"), "{sized}");
}

#[test]
fn a_wrong_change_is_explained_and_changes_nothing() {
    let server = Server::any(&[]);
    let proxy = Proxy::with_config(server.address, &[], &rule("mine", "max_rate = 9"));
    for (line, status, complaint) in [
        ("rule add --keys a", 2, "--max-rate"),
        ("rule add --deny", 2, "refuse every command"),
        ("rule add --max-rate lots", 2, "whole number"),
        ("rule add --max-rate 5 --for soon", 2, "15m"),
        ("rule add --deny --commands KEY", 2, "no such command"),
        ("rule add --max-rate 5 --name mine", 1, "already a rule"),
        ("rule remove mine", 1, "config file"),
        ("rule remove a/b", 1, "no rule called"),
    ] {
        let output = proxy.cli(&Vec::from_iter(line.split(' ')));
        let error = String::from_utf8(output.stderr).unwrap();
        assert!(
            output.status.code() == Some(status) && error.contains(complaint),
            "{line}: {error}"
        );
    }
    let http = reqwest::blocking::Client::builder().no_proxy().build().unwrap();
    assert_eq!(
        http.post(format!("http://{}/api/v1/pause", proxy.admin)).send().unwrap().status(),
        401
    );
    assert_eq!(proxy.api("rules")["changes"], serde_json::json!([]));
}

#[test]
fn an_added_rule_and_a_pause_outlive_a_crash_and_a_rule_ends_by_itself() {
    let (server, data) = (Server::any(&[]), tempfile::tempdir().unwrap());
    let start = || Proxy::start(server.address, &["--data-dir", data.path().to_str().unwrap()]);
    let first = start();
    first.says("rule add --keys long --deny --for 1h");
    first.says("rule add --keys short --deny --for 2s");
    first.says("rule pause");
    drop(first);

    let second = start();
    let mut client = second.client();
    assert!(!is_refused(&mut client, "GET long") && second.process.log().contains("PAUSED"));
    second.says("rule resume");
    eventually("the short rule to end", || (!is_refused(&mut client, "GET short")).then_some(()));
    assert!(
        is_refused(&mut client, "GET long")
            && second.says("rule list").contains("expired rule deny-2")
    );

    assert!(
        !is_refused(&mut start().client(), "GET long"),
        "a proxy beside it has rules of its own"
    );

    let file = rules_file(data.path(), &server, &second);
    drop(second);
    fs::write(&file, "{\"version\": 1, \"added\": [").unwrap();
    let arguments =
        ["proxy", "--listen", "127.0.0.1:0", "--admin", "127.0.0.1:0", "--data-dir", "."];
    let output = binary(data.path())
        .args(arguments)
        .args(["--upstream", &server.address.to_string()])
        .output()
        .unwrap();
    assert!(String::from_utf8(output.stderr).unwrap().contains("move it away"));
}

#[test]
fn a_rule_acts_even_if_it_cannot_be_stored() {
    let (server, data) = (Server::any(&[]), tempfile::tempdir().unwrap());
    let proxy = Proxy::start(server.address, &["--data-dir", data.path().to_str().unwrap()]);
    fs::create_dir(rules_file(data.path(), &server, &proxy)).unwrap();
    let output = proxy.cli(&["rule", "add", "--keys", "k", "--deny"]);
    assert!(String::from_utf8(output.stderr).unwrap().contains("will not outlive a restart"));
    assert!(is_refused(&mut proxy.client(), "GET k"));
}

#[test]
fn the_file_is_reloaded_when_it_changes_or_on_sighup_and_a_bad_one_leaves_the_old_rules() {
    let server = Server::any(&[]);
    let denying = |key: &str| rule(key, &format!("deny = true; keys = '{key}'"));
    let mut proxy = Proxy::with_config(server.address, &["--max-write", "9"], &denying("a"));
    let (mut client, folder) = (proxy.client(), proxy.process.folder.path().to_path_buf());
    let (file, id) = (folder.join("respguard.toml"), client.call("CLIENT ID"));
    assert!(is_refused(&mut client, "GET a"));

    fs::write(&file, denying("a") + &denying("b")).unwrap();
    eventually("the new rule", || is_refused(&mut client, "GET b").then_some(()));
    eventually("the old rule's hit", || (proxy.rule("a")?["hits"] == 1).then_some(()));

    // Kubernetes links the file into a folder that is itself a link, and swaps that.
    for version in ["c", "d"] {
        fs::create_dir(folder.join(version)).unwrap();
        fs::write(folder.join(version).join("file"), denying(version)).unwrap();
        symlink(version, folder.join("next")).unwrap();
        fs::rename(folder.join("next"), folder.join("..data")).unwrap();
        if version == "c" {
            symlink("..data/file", folder.join("next")).unwrap();
            fs::rename(folder.join("next"), &file).unwrap();
        }
        eventually("the swap", || is_refused(&mut client, &format!("GET {version}")).then_some(()));
    }

    fs::write(&file, "[[rule]]\nname = 'e'\nmax_rte = 5").unwrap();
    proxy.process.await_log("the old rules stay: respguard.toml:3: unknown ");
    eventually("the status", || proxy.says("status").contains("NOT in force").then_some(()));
    assert_eq!(client.refused("GET a; GET d; SET k v*10"), ["GET d", "SET k v*10"]);

    fs::write(&file, "threads = 7").unwrap();
    proxy.process.await_log("a change to threads takes ");
    let reloads = || proxy.process.log().matches("reloaded ").count();
    let before = reloads();
    proxy.process.signal(Signal::HUP);
    eventually("the signal", || (reloads() > before).then_some(()));
    assert!(proxy.api("status")["config_error"].is_null());
    assert_eq!(client.call("GET d; CLIENT ID"), format!("$-1\r\n{id}"));
}

#[test]
fn the_starting_policy_is_valid_and_all_in_shadow() {
    let policy = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/starting-policy.toml");
    let home = tempfile::tempdir().unwrap();
    let listed =
        String::from_utf8(binary(home.path()).args(["check", policy]).output().unwrap().stdout)
            .unwrap();
    assert_eq!((listed.matches("(shadow)").count(), listed.lines().count()), (3, 4), "{listed}");
}
