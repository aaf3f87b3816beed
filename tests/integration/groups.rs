//! Traffic by group and by pattern, and `redact`.

use crate::support::{Proxy, Server, Wire, command, each, eventually, many, rule};
use respguard::detect::Family;
use serde_json::{Value, json};

#[test]
fn a_group_and_a_pattern_have_their_requests_bytes_hit_rate_and_largest_value() {
    let server = Server::any(&[]);
    let config = "[[group]]\nname = 'carts'\nkeys = 'user:*:cart'\nowner = 'checkout'\nlarge = { bytes = 500 }";
    let proxy = Proxy::with_config(server.address, &[], config);
    let mut client = proxy.client();
    client.call(&format!(
        "{}; SET user:1:cart v*600; SET other v*600",
        each("SET user:#:cart v*10", 300)
    ));
    client.call(&format!("{}; MGET user:1000:cart user:2:cart", each("GET user:#:cart", 398)));
    proxy.await_counts();

    let report = proxy.api("groups?window=5m");
    for (family, name) in [(&report["groups"][0], "carts"), (&report["patterns"][0], "user:*:cart")]
    {
        let fields =
            ["name", "owner", "requests", "writes", "hit_rate", "largest_value", "sampled"];
        let found = Value::from_iter(fields.map(|field| family[field].clone()));
        assert_eq!(found, json!([name, "checkout", 701, 301, 301.0 / 400.0, 600, false]));
        assert!(family["bytes_in"].as_u64() > Some(701 * 30));
    }
    assert_eq!(proxy.big_key("user:1:cart", 0).unwrap()["group"]["owner"], "checkout");
    assert!(proxy.big_key("other", 0).is_none());
    let metrics = proxy.http("/metrics", None).1;
    assert!(
        metrics.contains("respguard_group_requests_total{group=\"carts\",owner=\"checkout\"} 701")
    );
    assert!(!metrics.contains("user:") && proxy.says("groups --window 5m").contains("user:*:cart"));
}

#[test]
fn very_many_small_keys_show_as_one_pattern_with_about_the_right_counts() {
    let mut wire = Wire::with_config("[[group]]\nname = 'g'\nkeys = 'item:*'");
    let (mut random, value) =
        (fastrand::Rng::with_seed(1), format!("$900000\r\n{}\r\n", "v".repeat(900_000)));
    for second in 0..4 {
        for _ in 0..4_000 {
            let line = |n| {
                if n % 5 == 0 {
                    "GET config".into()
                } else {
                    format!("GET item:{}", random.u64(..))
                }
            };
            wire.request(
                &(0..25).map(line).flat_map(|line: String| command(&line)).collect::<Vec<_>>(),
            );
            wire.reply("$-1\r\n".repeat(25).as_bytes());
        }
        if second == 2 {
            wire.request(&command("GET item:1"));
            wire.reply(value.as_bytes());
        }
        wire.end_second();
    }
    let patterns =
        Family::merge(wire.snapshot.timeline.window(4).flat_map(|second| &*second.patterns));
    let stats = |name: &[u8]| &patterns.iter().find(|family| &*family.name == name).unwrap().stats;
    let is_near = |found: f64, truth: f64, error: f64| (found / truth - 1.0).abs() < error;
    let (items, config) = (stats(b"item:*"), stats(b"config"));
    assert!(is_near(items.requests, 320_000.0, 0.03) && is_near(config.requests, 80_000.0, 0.05));
    assert!(is_near(items.distinct_keys() as f64, 320_000.0, 0.25), "{}", items.distinct_keys());
    assert_eq!((patterns.len(), config.distinct_keys(), items.largest_value), (2, 1, 900_000));
    assert_eq!(wire.snapshot.groups[0].stats.requests, 320_001.0);
}

#[test]
fn a_redacted_name_is_in_no_output_and_its_stand_in_leads_back_to_the_key() {
    let server = Server::any(&[]);
    let rules = [
        rule("r", "max_read_elements = 9"),
        rule("t", "require_ttl = true"),
        rule("d", "deny = true; keys = 'session:hidden-too'"),
    ];
    let proxy = Proxy::with_config(
        server.address,
        &[],
        &format!("redact = 'session:*'\n{}", rules.concat()),
    );
    let mut client = proxy.client();
    let mut seen = client.call(&format!(
        "RPUSH session:hidden{}; EVAL return(string.rep('x',20000)) 1 session:hidden",
        many("#", 60_000)
    ));
    eventually("a refusal", || client.refused("LRANGE session:hidden 0 -1").pop());
    seen += &client.call("GET session:hidden-too");
    proxy.await_counts();
    eventually("the lack of a TTL", || proxy.rule("t")?["without_ttl"].get(0).cloned());

    let shown = proxy.api("big")["keys"][0]["key"].as_str().unwrap().to_string();
    assert!(
        shown.starts_with("session:#") && proxy.says(&format!("key {shown}")).contains("60,000")
    );
    for line in [
        "hot --window 5m",
        "big",
        "groups --window 5m",
        "status",
        "rule list",
        "key session:hidden",
    ] {
        seen += &(proxy.says(line) + &proxy.says(&format!("{line} --json")));
    }
    seen += &proxy.says("rule add --keys session:hidden --max-rate 5");
    seen += &(proxy.says("rule list") + &proxy.http("/metrics", None).1 + &proxy.process.log());
    assert!(!seen.contains("hidden"), "{:?}", seen.lines().find(|line| line.contains("hidden")));
    assert!(proxy.process.log().contains(&format!("big key \"{shown}\"")));
    assert!(!proxy.cli(&["rule", "add", "--deny", "--keys", &shown]).status.success());
}
