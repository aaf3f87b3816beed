//! Large policies, for the benchmarks.

use super::rule;

/// A hundred rules with every effect and every way of matching. Those for every key, and those for
/// `key:*`, judge the benchmarks' traffic, and none refuses it. With `limits_every_key`, one of them
/// is a rate that each request counts against.
pub fn hundred_rules(limits_every_key: bool) -> String {
    let effects = [
        "max_write = '1mb'",
        "max_read = '1mb'",
        "max_read_elements = 5000",
        "max_elements = 100000",
        "max_rate = 1000",
        "require_ttl = true",
        "deny = true",
    ];
    let scope = |number: usize| match number % 5 {
        0 => format!("keys = 'app{number}:*'"),
        1 => format!("keys = ['key:*:part{number}', 'user:*:cart{number}']"),
        2 => format!("keys = '*:session:{number}'; except = '*:admin:*'"),
        3 => format!("keys = '*tmp{number}*'"),
        _ => format!("clients = ['10.{number}.0.0/16', 'name:cron-{number}*']"),
    };
    let mut rules = vec![
        "max_write = '1mb'".to_string(),
        "max_read = '1mb'; keys = 'key:*'".into(),
        "max_read_elements = 5000".into(),
        "deny = true; commands = 'KEYS'".into(),
        "unlink = true".into(),
    ];
    rules.extend(limits_every_key.then(|| "max_rate = 10000000".into()));
    let narrow = (rules.len()..100)
        .map(|number| format!("{}; {}", effects[number % effects.len()], scope(number)));
    let rules = rules.iter().cloned().chain(narrow);
    rules.enumerate().map(|(number, fields)| rule(&format!("r{number}"), &fields)).collect()
}

/// Twenty groups, the last of which has the benchmarks' keys.
pub fn twenty_groups() -> String {
    let group = |number| {
        let keys = if number == 20 { "key:*".into() } else { format!("app{number}:*") };
        format!("[[group]]\nname = 'g{number}'\nkeys = '{keys}'\n")
    };
    (1..=20).map(group).collect()
}
