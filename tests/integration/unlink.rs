//! DEL sent as UNLINK.

use crate::support::{Client, Proxy, Server, each_server};

/// Runs `commands`, and returns their replies and how many keys the server freed lazily for them.
fn lazily_freed(server: &Server, client: &mut Client, commands: &str) -> (String, u64) {
    let freed = || {
        crate::support::eventually("lazy freeing", || {
            (server.stat("lazyfree_pending_objects:") == 0).then_some(())
        });
        server.stat("lazyfreed_objects:")
    };
    let before = freed();
    (client.call(commands), freed() - before)
}

/// Makes sets that are big enough for UNLINK to free in the background, where DEL would not.
fn fill(server: &Server, keys: &[&str]) {
    let members: String = (0..200).map(|member| format!(" m{member}")).collect();
    let mut client = server.client();
    client.call("CONFIG SET lazyfree-lazy-user-del no");
    for key in keys {
        client.call(&format!("SADD {key}{members}"));
    }
}

fn log_in(server: &Server, proxy: &Proxy, rights: &[&str]) -> Client {
    let mut admin = server.client();
    admin.write(&respguard::resp::encode_command(
        &[&["ACL", "SETUSER", "app", "reset", "on", "nopass"], rights].concat(),
    ));
    assert_eq!(admin.reply(), "+OK\r\n");
    let mut client = proxy.client();
    client.call("AUTH app x");
    client
}

#[test]
fn a_del_goes_as_unlink_alone_in_a_pipeline_and_in_a_transaction() {
    for server in each_server() {
        let proxy = Proxy::start(server.address, &["--unlink"]);
        fill(&server, &["a", "b", "c", "d", "e"]);
        let run = |commands| lazily_freed(&server, &mut proxy.client(), commands);
        assert_eq!(run("del a"), (":1\r\n".into(), 1));
        assert_eq!(run("SELECT 0; DEL b none c; DEL b"), ("+OK\r\n:2\r\n:0\r\n".into(), 2));
        assert_eq!(
            run("MULTI; DEL d; DEL e; EXEC"),
            ("+OK\r\n+QUEUED\r\n+QUEUED\r\n*2\r\n:1\r\n:1\r\n".into(), 2)
        );
        assert!(run("DEL").0.contains("'del'"));
    }
}

#[test]
fn only_enforced_rules_rewrite_and_only_their_keys() {
    let server = Server::any(&[]);
    let config = "[[rule]]\nname = 'a'\nkeys = ['a:*']\nunlink = true\n[[rule]]\nname = 'b'\nkeys = ['b:*']\nunlink = true\nmode = 'shadow'";
    let proxy = Proxy::with_config(server.address, &[], config);
    fill(&server, &["a:1", "b:1", "c:1"]);
    assert_eq!(
        lazily_freed(&server, &mut proxy.client(), "DEL a:1; DEL b:1; DEL c:1"),
        (":1\r\n".repeat(3), 1)
    );
    proxy.await_counts();
    let rules = proxy.api("rules");
    assert_eq!(
        [0, 1].map(|rule| ["hits", "enforced"].map(|count| rules["rules"][rule][count].clone())),
        [[1, 1], [1, 0]]
    );
}

#[test]
fn a_permitted_del_works_and_a_forbidden_one_does_not() {
    for server in each_server() {
        let proxy = Proxy::start(server.address, &["--unlink"]);
        // The replies to deleting a:1 and then b:1, and how many of the two may be rewritten.
        for (rights, expected, rewritten) in [
            (&["~*", "+del"][..], [":1", ":1"], 0),
            (&["~*", "+unlink"], ["-N", "-N"], 0),
            (&["~a:*", "+del", "+unlink"], [":1", "-N"], 1),
            (&["~b:*", "+del", "+unlink"], ["-N", ":1"], 1),
            (&["~a:*", "~b:*", "+del", "+unlink"], [":1", ":1"], 2),
            (&["~a:1", "~b:1", "+del", "+unlink"], [":1", ":1"], 0),
            (&["~a:*", "+del", "+unlink", "(~b:* +del)"], [":1", ":1"], 1),
            (&["~a:*", "+del", "+unlink", "(~b:* +unlink)"], [":1", "-N"], 1),
        ] {
            fill(&server, &["a:1", "b:1"]);
            let (replies, freed) =
                lazily_freed(&server, &mut log_in(&server, &proxy, rights), "DEL a:1; DEL b:1");
            assert_eq!(
                replies.lines().map(|line| &line[..2]).collect::<Vec<_>>(),
                expected,
                "{rights:?}"
            );
            assert!(
                !replies.contains("unlink") && freed == rewritten,
                "{rights:?}: {replies} {freed}"
            );
        }
    }
}

#[test]
fn the_trial_key_cannot_complete_a_pattern_that_the_real_key_does_not() {
    let server = Server::any(&[]);
    let proxy = Proxy::start(server.address, &["--unlink"]);
    for (rights, expected) in [
        (["~*", "+unlink", "(~cache:* +del)"], "-NOPERM"),
        (["~*", "+del", "(~*:* +unlink)"], ":1"),
    ] {
        fill(&server, &["cache_users"]);
        let mut client = log_in(&server, &proxy, &rights);
        client.call("DEL cache:1");
        assert!(client.call("DEL cache_users").starts_with(expected), "{rights:?}");
    }
}

#[test]
fn a_transaction_over_more_prefixes_than_are_remembered_still_runs() {
    let server = Server::any(&[]);
    let proxy = Proxy::start(server.address, &["--unlink"]);
    let patterns: Vec<_> = ('a'..='l').map(|family| format!("~{family}:*")).collect();
    let rights: Vec<_> = patterns.iter().map(String::as_str).chain(["+@all"]).collect();
    let deletes: String = ('a'..='l').map(|family| format!("DEL {family}:1; ")).collect();
    assert!(
        log_in(&server, &proxy, &rights)
            .call(&format!("MULTI; {deletes}EXEC"))
            .ends_with(&":0\r\n".repeat(12))
    );
}

#[test]
fn what_a_client_sent_before_it_reset_the_connection_still_runs() {
    let server = Server::any(&[]);
    let proxy = Proxy::start(server.address, &["--unlink"]);
    for round in 1..=20 {
        let mut client = proxy.client();
        client.send("PING");
        // Closing over an unread reply sends a reset.
        client.stream.peek(&mut [0]).unwrap();
        client.send("DEL k; INCR n");
        drop(client);
        crate::support::eventually("the write", || {
            (server.stat("cmdstat_incr:calls=") == round).then_some(())
        });
    }
}

#[test]
fn a_user_limited_to_a_prefix_leaves_no_denials_in_the_acl_log() {
    let server = Server::any(&[]);
    let proxy = Proxy::start(server.address, &["--unlink"]);
    let mut client = log_in(&server, &proxy, &["~app:*", "+@all"]);
    client.call("DEL app:cart:1; DEL app:cart:2; DEL app:user:1 app:x; DEL app:y");
    assert_eq!(server.client().call("ACL LOG"), "*0\r\n");
}

#[test]
fn a_new_login_or_new_rights_are_tried_anew() {
    for server in each_server() {
        let proxy = Proxy::start(server.address, &["--unlink"]);
        log_in(&server, &proxy, &["~*", "+del"]);
        fill(&server, &["a", "ab", "abc", "abcd"]);
        assert_eq!(
            lazily_freed(&server, &mut proxy.client(), "DEL a; AUTH app x; DEL ab"),
            (":1\r\n+OK\r\n:1\r\n".into(), 1)
        );

        let mut client = log_in(&server, &proxy, &["~*", "+del", "+unlink"]);
        assert_eq!(lazily_freed(&server, &mut client, "DEL abc").1, 1);
        proxy.client().call("ACL SETUSER app -unlink");
        assert_eq!(client.call("DEL abcd"), ":1\r\n");
    }
}

#[test]
fn a_renamed_command_stops_the_rewrite() {
    for (renamed, expected) in [("UNLINK", ":1\r\n"), ("DEL", "-ERR unknown command 'DEL'")] {
        let server = Server::any(&["--rename-command", renamed, ""]);
        let proxy = Proxy::start(server.address, &["--unlink"]);
        let mut client = proxy.client();
        client.call("SET k v");
        assert!(client.call("DEL k").starts_with(expected), "{renamed}");
    }
}
