//! Synthetic history, written through the real store.

use super::{Wire, command, hundred_rules, twenty_groups};
use respguard::{
    detect::SECOND,
    history::{Record, Schedule, Store, TIERS},
    report::Step,
    session::Session,
};

/// A step in which every list is as long as it gets, with names that hardly compress.
pub fn full_step() -> Step {
    let config = hundred_rules(false) + &twenty_groups();
    let (mut wire, mut random) = (Wire::with_config(&config), fastrand::Rng::with_seed(1));
    let mut name = |family: usize| {
        let family = [family / 8, family % 8].map(|letter| char::from(b'g' + letter as u8));
        format!("shop:{}{}:{:032x}", family[0], family[1], random.u128(..))
    };
    let keys: Vec<_> = (0..500).map(|key| name(key % 64)).collect();
    for caller in 0..120 {
        wire.session = Session::new([10, 0, caller / 50, caller].into(), Default::default());
        wire.request(&command(&format!("CLIENT SETNAME app-{:x}", random.u64(..))));
        wire.reply(b"+OK\r\n");
        for _ in 0..300 {
            let key = random.usize(..keys.len());
            let (verb, reply) = match key {
                ..150 => ("GET", format!("$2000\r\n{}\r\n", "v".repeat(2000))),
                150..300 => ("INCR", ":1\r\n".into()),
                _ => (
                    ["HLEN", "LLEN", "SCARD", "ZCARD", "XLEN"][key % 5],
                    format!(":{}\r\n", random.u32(6000..900_000)),
                ),
            };
            for _ in 0..if verb == "INCR" { 3 } else { 1 } {
                wire.request(&command(&format!("{verb} {}", keys[key])));
                wire.reply(reply.as_bytes());
            }
        }
    }
    wire.end_second();
    let options = respguard::config::parse("".as_ref(), &config).unwrap();
    wire.with_facts(options, Default::default(), |facts| facts.step(10))
}

/// Stores what a proxy would that ran through these seconds since 1970.
/// Steps that will have been dropped by the end are written empty, which is quicker.
pub fn fill_history(store: &mut Store, step: &Step, seconds: std::ops::Range<u64>) {
    let wire = Wire::new(Vec::new(), 1);
    let mut empty = wire.with_facts(Default::default(), Default::default(), |facts| facts.step(10));
    empty.overview.traffic = step.overview.traffic;
    let mut schedule = Schedule::new(seconds.start * SECOND);
    for now in seconds.clone().step_by(10) {
        for span in schedule.advance(now * SECOND, false) {
            let tier = TIERS.iter().find(|tier| tier.width == span.width).unwrap();
            let step = if now + tier.kept_for as u64 + 600 > seconds.end { step } else { &empty };
            store.write(&Record::Step(span, step.clone().into())).unwrap();
        }
    }
}
