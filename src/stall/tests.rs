//! Sessions against a simulated server, on a clock that the test moves.

use super::*;
use crate::{
    detect::{Inquiries, Tally},
    key::KeyHasher,
    policy::Policy,
    resp::encode_command,
    session::{Context, Session, Shared},
    topology::Node,
};
use proptest::{prelude::*, test_runner::RngSeed};
use redis_protocol::resp2::types::OwnedFrame;

const MS: Micros = 1000;
const THRESHOLD: Micros = 20 * MS;

struct World {
    shared: Shared,
    policy: Policy,
    tally: Tally,
    sessions: Vec<Session>,
    detective: Detective,
    now: Micros,
    log: Vec<SlowEntry>,
}

fn address(host: u8, port: usize) -> SocketAddr {
    ([127, 0, 0, host], port as u16).into()
}

impl World {
    /// Client `n` is at 10.0.0.n, and its connection to the server has port `n`.
    fn new() -> Self {
        let shared = Shared::new(KeyHasher::with_seed(1), Inquiries::new().0, 0, false);
        let node = Arc::new(Node::default());
        let mut world = Self {
            policy: Policy::new(Vec::new(), false, &shared.catalog),
            shared,
            tally: Tally::default(),
            sessions: (0..8)
                .map(|client| Session::new([10, 0, 0, client].into(), node.clone()))
                .collect(),
            detective: Detective::default(),
            now: 1_800_000_000 * SECOND,
            log: Vec::new(),
        };
        world.checkup(Info::default(), false);
        world
    }

    fn send(&mut self, client: usize, line: &str, times: usize) {
        let Self { shared, policy, tally, now, .. } = self;
        let request = encode_command(&Vec::from_iter(line.split(' '))).repeat(times);
        self.sessions[client]
            .client_sent(&request, &mut Context { shared, policy, tally, now: *now });
    }

    fn reply(&mut self, client: usize, replies: &str) {
        let Self { shared, policy, tally, now, .. } = self;
        let cx = &mut Context { shared, policy, tally, now: *now };
        self.sessions[client].upstream_spoke(cx, || Some(address(1, client)));
        self.sessions[client].upstream_sent(replies.as_bytes(), cx);
    }

    /// The server spends this long on a command, and logs it.
    fn run(&mut self, line: &str, duration: Micros, from: SocketAddr) {
        self.now += duration;
        let text = |text: &str| OwnedFrame::BulkString(text.into());
        let numbers = [self.log.len() as u64, self.now / SECOND, duration];
        let fields =
            (numbers.map(|number| OwnedFrame::Integer(number as i64)).into_iter()).chain([
                OwnedFrame::Array(line.split(' ').map(text).collect()),
                text(&from.to_string()),
                text(""),
            ]);
        self.log
            .extend(SlowEntry::parse(&OwnedFrame::Array(fields.collect()), &self.shared.catalog));
    }

    fn checkup(&mut self, info: Info, has_log: bool) {
        let slow_log =
            has_log.then(|| SlowLog { entries: self.log.clone(), threshold: Some(10 * MS) });
        self.detective.add_checkup(Arc::new(Checkup {
            at: self.now,
            round_trip: Some(100),
            address: Some(address(1, 999)),
            info: Some(info),
            follows_stall: true,
            slow_log,
            ..Checkup::default()
        }));
    }

    /// Each stall's cause, and the client that is blamed.
    fn verdicts(&mut self, info: Info, has_log: bool) -> Vec<(Cause, Option<usize>)> {
        self.now += SECOND;
        self.checkup(info, has_log);
        self.detective
            .add_second([(std::mem::take(&mut self.tally.clues), &self.tally.traffic)].into_iter());
        let stalls = self.detective.close_cases(THRESHOLD, true, &self.shared.catalog, self.now);
        let client = |caller: Arc<Caller>| caller.address.to_string()[7..].parse().unwrap();
        stalls
            .into_iter()
            .map(|stall| (stall.verdict.cause, stall.verdict.caller.map(client)))
            .collect()
    }
}

#[test]
fn a_server_that_works_through_pipelines_or_serves_others_is_not_stalled() {
    let mut world = World::new();
    (0..8).for_each(|client| world.send(client, "GET k", 1000));
    world.run("GET k", 15 * MS, address(1, 0));
    world.now += 10 * MS;
    (0..8).for_each(|client| world.reply(client, &"_\r\n".repeat(1000)));
    world.send(0, "SET paused v", 1);
    for _ in 0..100 {
        world.send(1, "GET k", 1);
        world.now += 5 * MS;
        world.reply(1, "_\r\n");
    }
    world.reply(0, "+OK\r\n");
    assert_eq!(world.verdicts(Info::default(), true), []);
}

#[test]
fn the_way_to_a_far_server_is_not_a_stall() {
    let mut world = World::new();
    world.detective = Detective::default();
    for time in [80, 85, 90, 200] {
        world.send(0, "GET k", 1);
        world.now += time * MS;
        world.reply(0, "_\r\n");
    }
    world
        .detective
        .add_second([(std::mem::take(&mut world.tally.clues), &world.tally.traffic)].into_iter());
    let stalls =
        world.detective.close_cases(THRESHOLD, false, &world.shared.catalog, world.now + SECOND);
    assert_eq!(Vec::from_iter(stalls.iter().map(|stall| stall.duration)), [200 * MS]);
}

#[test]
fn the_servers_own_work_comes_before_a_suspect_that_only_waited() {
    for (info, cause) in [
        (Info { forks: 1, last_fork: 90 * MS, ..Info::default() }, Cause::Fork),
        (Info { expiring: 90 * MS, ..Info::default() }, Cause::Expiry),
        (Info { evicting: 90 * MS, ..Info::default() }, Cause::Eviction),
        (Info { late_fsyncs: 1, ..Info::default() }, Cause::Disk),
    ] {
        let mut world = World::new();
        world.send(0, "DEL small", 1);
        world.now += 100 * MS;
        world.reply(0, ":1\r\n");
        assert_eq!(world.verdicts(info, false), [(cause, None)]);
    }
}

#[test]
fn without_the_log_only_a_rare_command_that_came_first_is_suspected() {
    for (usual_calls, delay, blamed) in [(0, 0, Some(0)), (100, 0, None), (0, 50, None)] {
        let mut world = World::new();
        world.send(0, "EVAL s 0", usual_calls);
        world.reply(0, &":1\r\n".repeat(usual_calls));
        world.send(1, "GET k", 1);
        world.now += delay * MS;
        world.send(0, "EVAL s 0", 1);
        world.now += 100 * MS;
        (0..2).for_each(|client| world.reply(client, ":1\r\n"));
        assert_eq!(world.verdicts(Info::default(), false)[0].1, blamed, "{usual_calls} {delay}");
    }
}

#[test]
fn what_a_victim_ran_earlier_or_sent_into_a_stall_is_not_held_against_it() {
    for (request, has_log) in
        [("GET k", true), ("HGETALL h", true), ("DEL small", false), ("EXEC", true)]
    {
        let mut world = World::new();
        for _ in 0..12 {
            world.send(0, "HGETALL h", 1);
            world.run("HGETALL h", 12 * MS, address(1, 0));
            world.reply(0, "*0\r\n");
        }
        world.now += 100 * MS;
        world.send(0, request, 1);
        world.now += 200 * MS;
        world.reply(0, ":0\r\n");
        assert_eq!(world.verdicts(Info::default(), has_log), [(Cause::Unknown, None)], "{request}");
    }
}

#[test]
fn a_long_transaction_or_a_strangers_pipeline_is_named_although_no_one_command_explains_it() {
    let mut world = World::new();
    world.send(0, "GET k", 1);
    world.reply(0, "_\r\n");
    [("MULTI", 1), ("DEL k", 300), ("EXEC", 1)]
        .into_iter()
        .for_each(|(line, times)| world.send(3, line, times));
    world.now += 200 * MS;
    world.reply(3, "+OK\r\n");
    world.send(0, "GET k", 1);
    (0..3).for_each(|_| world.run("KEYS *", 100 * MS, address(1, 99)));
    world.reply(0, "_\r\n");
    assert_eq!(
        world.verdicts(Info::default(), true),
        [(Cause::Command, Some(3)), (Cause::DirectClient, None)]
    );
}

#[test]
fn behind_nat_a_logged_command_is_matched_by_what_was_sent() {
    let mut world = World::new();
    world.send(1, "DEL small", 1);
    world.send(2, "DEL big", 1);
    world.run("DEL big", 100 * MS, address(9, 5000));
    (1..3).for_each(|client| world.reply(client, ":1\r\n"));
    assert_eq!(world.verdicts(Info::default(), true), [(Cause::Command, Some(2))]);
}

#[test]
fn only_keys_are_taken_from_the_log_even_of_a_command_that_it_cut_short() {
    let streams = format!("XREAD STREAMS s{} ...\0(3\0more\0arguments)", " x".repeat(28));
    for (line, key) in [
        ("SET k secret", Some("k")),
        ("EVAL secret 0 secret", None),
        ("KEYS secret", None),
        (&streams, Some("s")),
    ] {
        let words: Vec<_> = line
            .split(' ')
            .map(|word| OwnedFrame::BulkString(word.replace('\0', " ").into()))
            .collect();
        let [number, text] = [OwnedFrame::Integer(1), OwnedFrame::BulkString("127.0.0.1:1".into())];
        let fields = vec![
            number.clone(),
            number.clone(),
            number,
            OwnedFrame::Array(words),
            text.clone(),
            text,
        ];
        let entry = SlowEntry::parse(&OwnedFrame::Array(fields), &Catalog::default()).unwrap();
        assert_eq!(entry.key.as_ref().map(|(key, _)| &**key), key.map(str::as_bytes), "{line}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    /// Everyone sends the same command, so only the connection tells the culprit. Client 8 is direct.
    #[test]
    fn in_a_run_of_stalls_each_is_laid_on_whoever_ran_it(
        stalls in prop::collection::vec((0..9_usize, 25..400_u64, 1..256_u32, 0..300_u64), 1..8),
    ) {
        let (mut world, mut expected) = (World::new(), Vec::new());
        for (culprit, millis, victims, idle) in stalls {
            world.now += idle * MS;
            let waiting = || (0..8).filter(|client| *client == culprit || victims >> client & 1 == 1);
            waiting().for_each(|client| world.send(client, "HGETALL h", 1));
            world.run("HGETALL h", millis * MS, address(1, culprit));
            waiting().for_each(|client| world.reply(client, "*0\r\n"));
            expected.push(if culprit < 8 { (Cause::Command, Some(culprit)) } else { (Cause::DirectClient, None) });
        }
        prop_assert_eq!(world.verdicts(Info::default(), true), expected);
    }
}
