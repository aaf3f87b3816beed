use super::*;
use crate::resp::{Value, encode_command};
use proptest::{prelude::*, test_runner::RngSeed};
use std::collections::HashSet;

const NODES: &str = "\
aa :7000@17000 myself,master - 0 0 1 connected 0-99 200 [200->-bb]
bb ::1:7000@17000,b.example master,fail? - 0 0 2 connected 100-199
cc 10.0.0.3:7001@17001,,shard-id=x slave bb 0 0 2 connected
dd 10.0.0.4:7000@17000 handshake - 0 0 0 disconnected
ee :0@0 master,noaddr - 0 0 0 disconnected
";

fn topology() -> Topology {
    let members =
        parse_nodes(NODES, "10.0.0.1").into_iter().zip(9000..).map(|(listing, port)| Member {
            node: Node::followed(listing.host.clone()).into(),
            listing: Some(listing),
            port: Some(port),
        });
    Topology::of(members.collect())
}

/// As a client of the first node gets it.
fn rewritten(kind: Addressed, reply: &[u8]) -> Option<String> {
    let topology = &topology();
    let facade =
        Facade { topology, asked: &topology.members[0].node, host: "proxy", is_tls: false };
    Some(String::from_utf8_lossy(&facade.rewrite(kind, reply)?).into())
}

#[test]
fn only_nodes_with_an_address_are_listed_and_a_moving_slot_stays_with_its_source() {
    let topology = topology();
    let names = Vec::from_iter(topology.nodes().map(|node| node.place.to_string()));
    assert_eq!(names, ["10.0.0.1:7000", "[::1]:7000", "10.0.0.3:7001"]);
    let owners =
        [99, 100, 200, 201].map(|slot| topology.slot_owner(slot).and_then(|owner| owner.port));
    assert_eq!(owners, [Some(9000), Some(9001), Some(9000), None]);
    assert!(topology.head_of(&topology.members[2]).is_failing());
}

#[test]
fn a_redirect_is_followed_however_its_host_is_written() {
    for (target, port) in [
        ("::1:7000", Some(9001)),
        ("B.example:7000", Some(9001)),
        ("?:7000", Some(9001)),
        (":7001", Some(9002)),
        ("10.0.0.4:7000", None),
        ("nowhere", None),
    ] {
        let expected = port.map(|port| format!("-MOVED 150 proxy:{port}\r\n"));
        assert_eq!(
            rewritten(Addressed::Redirect, format!("-MOVED 150 {target}\r\n").as_bytes()),
            expected,
            "{target}"
        );
    }
}

#[test]
fn the_list_of_nodes_keeps_all_but_the_addresses() {
    let expected = "\
txt:aa proxy:9000@17000 myself,master - 0 0 1 connected 0-99 200 [200->-bb]
bb proxy:9001@17000,proxy master,fail? - 0 0 2 connected 100-199
cc proxy:9002@17001,,shard-id=x slave bb 0 0 2 connected
ee :0@0 master,noaddr - 0 0 0 disconnected
";
    let verbatim = |text: &str| format!("={}\r\n{text}\r\n", text.len());
    let rewrite =
        |text: &str| rewritten(Addressed::Nodes, verbatim(&format!("txt:{text}")).as_bytes());
    assert_eq!(rewrite(NODES), Some(verbatim(expected)));
    assert_eq!(rewrite(&NODES.replace("cc", "new")), None);
}

fn any_value() -> impl Strategy<Value = Value> {
    let words =
        prop::sample::select(vec!["aa", "id", "nodes", "port", "tls-port", "ip", "", NODES]);
    let leaf = prop_oneof![
        words.prop_map(Value::text),
        (0..3_u8).prop_map(Value::integer),
        Just(Value::line("*-1"))
    ];
    leaf.prop_recursive(5, 60, 4, |inner| {
        (prop::sample::select(&b"*%"[..]), prop::collection::vec([inner.clone(), inner], 0..4))
            .prop_map(|(marker, pairs)| Value::List(marker, pairs.concat()))
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_reply_survives_as_a_tree_and_is_still_one_reply_if_it_is_rewritten(value in any_value()) {
        let mut reply = Vec::new();
        value.encode(&mut reply);
        prop_assert_eq!(Value::parse(&reply), Some(value));
        for kind in [Addressed::Redirect, Addressed::Slots, Addressed::Shards, Addressed::Nodes] {
            let Some(new) = rewritten(kind, &reply) else { continue };
            let mut again = Vec::new();
            Value::parse(new.as_bytes()).unwrap().encode(&mut again);
            prop_assert_eq!(again, new.into_bytes());
        }
    }

    #[test]
    fn a_damaged_list_of_nodes_gives_only_real_slots(place in 0..NODES.len(), noise in "[ -~]{0,6}") {
        let listings = parse_nodes(&[&NODES[..place], &noise, &NODES[place..]].concat(), "a");
        prop_assert!(listings.iter().flat_map(|listing| &listing.slots).all(|slots| usize::from(*slots.end()) < SLOTS));
    }

    #[test]
    fn ports_are_distinct_and_a_pin_is_kept(ids in prop::collection::btree_set("[0-9a-f]{40}", 1..40)) {
        let lines = ids.iter().zip(7000..).map(|(id, port)| format!("{id} db:{port}@1 master - 0 0 1 connected\n"));
        let pins = vec![(Host { name: "db".into(), port: 7000 }, 105)];
        let plan = PortPlan { range: 100..=131, pins, taken: [100].into() };
        let ports = plan.assign(&parse_nodes(&String::from_iter(lines), ""), [101]);
        let given: HashSet<_> = ports.iter().flatten().collect();
        prop_assert_eq!((ports[0], given.len(), ports.iter().flatten().count()), (Some(105), ids.len().min(30), given.len()));
        prop_assert!(given.iter().all(|port| (102..=131).contains(*port)));
    }

    #[test]
    fn the_sentinel_answers_alike_however_its_input_is_split(
        picks in prop::collection::vec(prop::collection::vec(0..12_usize, 1..4), 1..10), piece in 1..30_usize,
    ) {
        let words = ["sentinel", "masters", "master", "main", "hello", "3", "subscribe", "unsubscribe", "ping", "quit", "", "\r\n"];
        let input = picks.iter().flat_map(|picks| encode_command(&Vec::from_iter(picks.iter().map(|pick| words[*pick]))));
        let (input, primary) = (Vec::from_iter(input), Primary { name: "main", host: "proxy", port: 1, other_sentinels: 2 });
        let whole = SentinelSession::default().client_sent(&input, &primary);
        let mut session = SentinelSession::default();
        prop_assert!(!whole.is_empty());
        prop_assert_eq!(Vec::from_iter(input.chunks(piece).flat_map(|piece| session.client_sent(piece, &primary))), whole);
    }
}

/// Apps keep these across a restart, and proxies of two versions must agree on them.
#[test]
fn the_port_of_an_id_never_changes() {
    let plan = PortPlan { range: default_ports(6380), pins: Vec::new(), taken: HashSet::new() };
    assert_eq!(plan.assign(&parse_nodes(NODES, "a"), []), [6932, 6674, 6688].map(Some));
}
