//! The session by itself, where a test needs exact bytes, an exact clock or an exact count.

use crate::support::{Wire, command};
use fastrand::Rng;
use respguard::{
    config::{Mode, Rule, RuleEffect, Size},
    detect::SECOND,
    policy::MAX_HELD,
    session::Session,
};

fn guards() -> Vec<Rule> {
    vec![
        Rule::new("limit", RuleEffect::MaxWrite(Size(100))),
        Rule::new("unlink", RuleEffect::Unlink { async_flush: false }),
    ]
}

fn text(bytes: Vec<u8>) -> String {
    String::from_utf8(bytes).unwrap()
}

#[test]
fn relaying_and_counting_allocate_nothing() {
    let mut wire = Wire::new(guards(), 1);
    let batch = |first: usize| -> Vec<u8> {
        let lines = (first..first + 8).map(|key| {
            [
                format!("GET k{key}"),
                format!("SET k{key} v EX 5"),
                format!("MGET a{key} b"),
                format!("HSET h{key} f v"),
            ]
        });
        lines.flatten().flat_map(|line| command(&line)).collect()
    };
    let batches: Vec<_> = (0..2000).map(|round| batch(round * 8)).collect();
    let replies = "$1\r\nv\r\n+OK\r\n*2\r\n$-1\r\n$1\r\nv\r\n:1\r\n".repeat(8).into_bytes();
    let mut relay = |batches: &[Vec<u8>]| {
        for batch in batches {
            assert_eq!(
                (wire.client_sent(batch).len(), wire.upstream_sent(&replies).len()),
                (batch.len(), replies.len())
            );
        }
    };
    relay(&batches[1999..]);
    assert_eq!(allocation_counter::measure(|| relay(&batches)).count_total, 0);
}

#[test]
fn a_request_is_held_only_while_an_enforced_rule_might_refuse_it() {
    let request = command("MSET a v*50 b v*50");
    let until_last_length = request.len() - 52;
    let mut enforced = Wire::new(guards(), 1);
    assert!(
        request[..until_last_length - 1].chunks(1).all(|byte| enforced.request(byte).is_empty())
    );
    assert_eq!(
        enforced.request(&request[until_last_length - 1..until_last_length]),
        request[..until_last_length]
    );

    let mut shadow = Wire::new(
        guards().into_iter().map(|rule| Rule { mode: Mode::Shadow, ..rule }).collect(),
        1,
    );
    assert!(
        [request, command("DEL k")].concat().chunks(1).all(|byte| shadow.request(byte) == byte)
    );
}

#[test]
fn a_refusal_never_lands_inside_a_push() {
    let mut wire = Wire::new(guards(), 1);
    wire.request(&command("GET k"));
    assert_eq!(wire.reply(b"_\r\n>2\r\n$10\r\ninval"), b"_\r\n>2\r\n$10\r\ninval");
    assert_eq!((wire.request(&command("SET k v*101")), wire.reply(b"")), (vec![], vec![]));
    assert!(text(wire.reply(b"idate\r\n_\r\n")).starts_with("idate\r\n_\r\n-GUARD "));
}

#[test]
fn permission_to_unlink_is_asked_out_of_sight_and_expires() {
    let mut wire = Wire::new(guards(), 1);
    for _ in 0..2 {
        let asked = text(wire.request(&[command("DEL k"), command("PING")].concat()));
        assert!(asked.matches("$81\r\nk").count() == 2 && !asked.contains("PING"), "{asked}");
        let shown: Vec<_> =
            b":0\r\n>1\r\n+x\r\n:0\r\n".chunks(1).flat_map(|byte| wire.reply(byte)).collect();
        assert_eq!(text(shown), ">1\r\n+x\r\n");
        assert_eq!(
            wire.request(b"del k\n"),
            [command("UNLINK k"), command("PING"), b"UNLINK k\n".into()].concat()
        );
        wire.reply(b":1\r\n+PONG\r\n:0\r\n");
        wire.now += 3 * SECOND;
    }
}

#[test]
fn a_login_that_waits_only_for_a_refusal_goes_on() {
    let mut wire = Wire::new(guards(), 1);
    wire.request(&command("GET k"));
    wire.reply(b"_\r\n");
    let rest = [command("AUTH secret"), command("PING")].concat();
    assert_eq!(wire.request(&[command("SET k v*101"), rest.clone()].concat()), rest);
}

#[test]
fn strangers_share_one_allowance_for_what_is_held() {
    let mut wire = Wire::new(guards(), 1);
    let unfinished = &command("DEL k*8000000")[..7_900_000];
    let mut strangers = Vec::new();
    while wire.request(unfinished).is_empty() {
        strangers.push(std::mem::replace(
            &mut wire.session,
            Session::new([10, 0, 0, 1].into(), Default::default()),
        ));
        assert!(strangers.len() * unfinished.len() <= MAX_HELD);
    }
    assert_eq!(strangers.len(), 8);
}

#[test]
fn nothing_comes_between_asking_and_its_command() {
    let mut wire = Wire::new(guards(), 1);
    wire.request(&command("ASKING"));
    wire.reply(b"+OK\r\n");
    assert_eq!(wire.request(&command("DEL k")), command("DEL k"));
}

#[test]
fn mangled_traffic_never_panics_and_passes_unchanged_without_rules() {
    let lines = [
        "MULTI",
        "EXEC",
        "MGET a b",
        "XREAD STREAMS a b 0 0",
        "BLPOP a b 0",
        "SUBSCRIBE a",
        "DEL a",
        "SET a v*120 EX 9223372036854775807",
        "RPUSH a v",
        "LTRIM a -9223372036854775808 9223372036854775807",
        "EVAL x 4294967295 a",
        "RENAME a b",
        "HSET a",
        "LLEN a",
        "XADD a MAXLEN",
    ];
    let replies = [
        "+OK\r\n",
        "+QUEUED\r\n",
        ":9223372036854775807\r\n",
        ":-9223372036854775808\r\n",
        ":9000\r\n",
        "*2\r\n",
        "%1\r\n",
        "$1\r\na\r\n",
        "_\r\n",
        "-ERR unknown command\r\n",
        ">1\r\n",
        "$9\r\nsubscribe\r\n",
    ];
    for seed in 0..4000 {
        let mut random = Rng::with_seed(seed);
        let is_guarded = seed % 2 == 0;
        let mut wire = Wire::new(if is_guarded { guards() } else { Vec::new() }, seed);
        for _ in 0..40 {
            let is_request = random.bool();
            let mut bytes = if is_request {
                command(random.choice(lines).unwrap())
            } else {
                random.choice(replies).unwrap().into()
            };
            if random.u8(..40) == 0 {
                let at = random.usize(..bytes.len());
                bytes[at] = random.choice(*b"*$9-\r\n\0").unwrap();
            }
            for piece in bytes.chunks(random.usize(1..50)) {
                let passed = if is_request { wire.request(piece) } else { wire.reply(piece) };
                assert!(is_guarded || passed == piece, "seed {seed}");
            }
        }
    }
}
