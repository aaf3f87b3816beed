//! What is and is not worth an alert, on a clock that the test moves.

use crate::support::{Wire, command};
use respguard::{
    alert::Conditions,
    config::{self, Severity},
    detect::SECOND,
    report::{AlertKind, Outlook, ServerOutlook},
    stall::{Checkup, Info},
    topology::Member,
};

fn find(wire: &Wire, config: &str, outlook: Outlook) -> Vec<(AlertKind, String, Severity)> {
    let options = config::parse("".as_ref(), config).unwrap();
    let findings =
        wire.with_facts(options, outlook, |facts| Conditions::default().find(facts, &[]));
    findings.into_iter().map(|found| (found.kind, found.subject, found.concern.severity)).collect()
}

/// One second with these numbers of requests on keys of their own.
fn second_of(counts: &[usize]) -> Wire {
    let mut wire = Wire::new(Vec::new(), 1);
    for (key, count) in counts.iter().enumerate() {
        wire.request(&command(&format!("GET sale:{key}")).repeat(*count));
        wire.reply(&b"_\r\n".repeat(*count));
    }
    wire.end_second();
    wire
}

#[test]
fn a_key_is_hot_by_its_rate_or_by_its_share_of_real_traffic() {
    let hot = [(AlertKind::HotKey, "sale:*".to_string(), Severity::Warning)];
    for (counts, config, is_hot) in [
        (&[5001, 5001, 5001][..], "", true),
        (&[4000, 4000, 4000], "", false),
        (&[1500, 1000], "", true),
        (&[900], "", false),
        (&[900], "[alerts]\nkey_rate = 500", true),
        (&[1500, 1000], "[alerts]\nkey_share = '70%'", false),
        (&[9000], "[alerts]\nkey_rate = false\nkey_share = false", false),
    ] {
        assert_eq!(
            find(&second_of(counts), config, Outlook::default()),
            hot[..is_hot.into()],
            "{counts:?} {config}"
        );
    }
}

#[test]
fn growth_alerts_only_on_course_for_critical_and_fifty_megabytes_page() {
    for (lengths, found) in [
        ([6000, 6010], None),
        ([9000, 6000], None),
        ([6000, 9000], Some((AlertKind::Growth, Severity::Warning))),
        ([6000, 200_000], Some((AlertKind::CriticalKey, Severity::Warning))),
    ] {
        let mut wire = Wire::new(Vec::new(), 1);
        for length in lengths {
            wire.end_second();
            wire.request(&command("LLEN jobs"));
            wire.reply(format!(":{length}\r\n").as_bytes());
        }
        let expected =
            Vec::from_iter(found.map(|(kind, severity)| (kind, "jobs".into(), severity)));
        assert_eq!(find(&wire, "", Outlook::default()), expected, "{lengths:?}");
    }
    let mut wire = Wire::new(Vec::new(), 1);
    wire.request(&command("STRLEN user:ann:photo"));
    wire.reply(b":60000000\r\n");
    let found = find(&wire, "redact = 'user:*'", Outlook::default());
    assert_eq!(found, [(AlertKind::CriticalKey, "user:*".into(), Severity::Page)]);
}

#[test]
fn memory_is_quiet_for_a_full_cache_a_small_server_and_one_that_warms_up() {
    use AlertKind::*;
    let wire = Wire::new(Vec::new(), 1);
    for (policy, most, megabytes, uptime_seconds, found) in [
        ("noeviction", Some(1000), [710, 710], 9000, Some((Memory, Severity::Warning))),
        ("volatile-lru", Some(1000), [950, 950], 9000, Some((Memory, Severity::Page))),
        ("noeviction", Some(1000), [690, 690], 9000, None),
        ("allkeys-lru", Some(1000), [999, 999], 9000, None),
        ("noeviction", None, [1000, 1210], 9000, Some((MemoryRise, Severity::Warning))),
        ("noeviction", None, [1000, 1190], 9000, None),
        ("noeviction", None, [10, 50], 9000, None),
        ("noeviction", None, [10, 900], 3100, None),
    ] {
        let ([before, memory], max_memory) =
            (megabytes.map(|size: u64| size << 20), most.map(|size: u64| size << 20));
        let info =
            Info { memory, max_memory, policy: policy.into(), uptime_seconds, ..Info::default() };
        let server = ServerOutlook {
            member: Member::alone(Default::default()),
            checkup: Checkup { at: wire.now, info: Some(info), ..Checkup::default() }.into(),
            memory: [(wire.now - 3000 * SECOND, before), (wire.now, memory)].into(),
        };
        let outlook = Outlook { servers: vec![server], ..Outlook::default() };
        let expected =
            Vec::from_iter(found.map(|(kind, severity)| (kind, "redis:6379".into(), severity)));
        assert_eq!(find(&wire, "", outlook), expected, "{policy} {megabytes:?}");
    }
}
