//! What a server's settings and figures mean for someone on call.

use crate::{
    command::KeyType,
    config::{Shape, UpstreamAddress},
    report::text,
};
use serde::{Deserialize, Serialize};
use std::collections::HashMap;

pub const SETTINGS: [&str; 5] =
    ["lazyfree-*", "maxmemory*", "activedefrag", "client-output-buffer-limit", "slowlog-*"];

const LAZY_FREEING: [(&str, &str); 5] = [
    ("lazyfree-lazy-user-del", "a DEL inside a script or from a client that goes around the proxy"),
    ("lazyfree-lazy-server-del", "a SET, RENAME or STORE onto it"),
    ("lazyfree-lazy-expire", "its expiry"),
    ("lazyfree-lazy-eviction", "its eviction"),
    ("lazyfree-lazy-user-flush", "a flush"),
];

/// Below this, a high ratio is only the process's own overhead.
const WASTE_WORTH_FIXING: f64 = (100 << 20) as f64;
const FRAGMENTED: f64 = 1.5;
const NEARLY_FULL: f64 = 0.9;
const SLOW_MICROS: f64 = 10_000.0;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Diagnosis {
    pub upstream: String,
    /// The one that was examined.
    pub node: String,
    /// The upstream's address with a place for a login.
    pub login_url: String,
    /// Its name and version.
    pub server: Option<String>,
    /// Why something could not be checked.
    pub refusals: Vec<String>,
    pub findings: Vec<Finding>,
    /// The least that the prober needs, and what this audit needs besides.
    pub acl: String,
    pub doctor_acl: String,
    /// What to add to `acl` so that stalls are explained from the slow log.
    pub slow_log_acl: String,
    /// What to add to `acl` unless the server is Redis 7.0, if it would not say.
    pub newer_acl: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Ok,
    Warning,
    Unknown,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Finding {
    pub topic: String,
    pub severity: Severity,
    pub explanation: String,
    /// As typed in redis-cli.
    pub commands: Vec<String>,
}

/// An explanation, and the commands that put it right. Nothing is wrong if there are none.
type Verdict = Option<(String, Vec<String>)>;

#[derive(Default)]
pub struct Server {
    pub info: HashMap<String, String>,
    pub config: HashMap<String, String>,
    pub refusals: Vec<String>,
}

fn fine(explanation: impl Into<String>) -> Verdict {
    Some((explanation.into(), Vec::new()))
}

fn fix(explanation: impl Into<String>, setting: &str) -> Verdict {
    Some((explanation.into(), vec![format!("CONFIG SET {setting}")]))
}

impl Server {
    pub fn diagnose(self, address: &UpstreamAddress, node: String) -> Diagnosis {
        let verdicts = [
            ("lazy freeing", self.lazy_freeing()),
            ("maxmemory", self.maxmemory()),
            ("eviction", self.eviction()),
            ("fragmentation", self.fragmentation()),
            ("output buffers", self.output_buffers()),
            ("slow log", self.slow_log()),
        ];
        let findings = verdicts.into_iter().map(|(topic, verdict)| {
            let severity = match &verdict {
                Some((_, commands)) if commands.is_empty() => Severity::Ok,
                Some(_) => Severity::Warning,
                None => Severity::Unknown,
            };
            let (explanation, commands) =
                verdict.unwrap_or_else(|| ("The server would not say.".into(), Vec::new()));
            Finding { topic: topic.into(), severity, explanation, commands }
        });
        let server = crate::stall::server_name(|field| self.info.get(field).map(String::as_str));
        // Naming a subcommand that the server lacks would fail the whole line.
        let has_no_touch =
            self.info.get("redis_version").is_some_and(|version| !version.starts_with("7.0."));
        let is_version_unknown = server.is_none();
        let lengths: String = KeyType::ALL
            .map(|key_type| format!(" +{}", key_type.length_command().to_lowercase()))
            .concat();
        Diagnosis {
            upstream: address.to_string(),
            node,
            login_url: address.url("respguard:PASSWORD@"),
            server,
            findings: findings.collect(),
            acl: format!(
                "ACL SETUSER respguard reset on >PASSWORD %R~* +type +pttl{lengths} +memory|usage +select +command +info +client|setname +client|info +client|tracking +ping{}{}",
                if has_no_touch { " +client|no-touch" } else { "" },
                match address.shape {
                    Shape::Single(_) => "",
                    Shape::Cluster { .. } => " +cluster|nodes",
                    Shape::Sentinel { .. } => " +role",
                }
            ),
            doctor_acl: "+config|get".into(),
            slow_log_acl: "+slowlog|get".into(),
            newer_acl: is_version_unknown.then(|| "+client|no-touch".into()),
            refusals: self.refusals,
        }
    }

    fn figure(&self, field: &str) -> Option<f64> {
        self.info.get(field).or(self.config.get(field))?.parse().ok()
    }

    fn lazy_freeing(&self) -> Verdict {
        self.config.get(LAZY_FREEING[0].0)?;
        let is_off =
            |(setting, _): &(&str, _)| self.config.get(*setting).is_some_and(|value| value == "no");
        let (settings, causes): (Vec<_>, Vec<_>) = LAZY_FREEING.into_iter().filter(is_off).unzip();
        if settings.is_empty() {
            return fine("Big keys are freed in the background.");
        }
        let explanation = format!(
            "Every client waits while a big key is freed by: {}. The proxy can rewrite only the plain DELs and flushes that pass through it.",
            causes.join("; ")
        );
        Some((
            explanation,
            settings.iter().map(|setting| format!("CONFIG SET {setting} yes")).collect(),
        ))
    }

    fn maxmemory(&self) -> Verdict {
        let (used, limit) = (self.figure("used_memory")?, self.figure("maxmemory")?);
        let in_use = format!("{} of {} is in use", text::bytes(used), text::bytes(limit));
        let megabytes = |bytes: f64| format!("{}mb", (bytes / f64::from(1 << 20)).ceil());
        if limit == 0.0 {
            let host = self.figure("total_system_memory").unwrap_or(used * 4.0);
            let explanation = format!(
                "There is no limit, so a growing key ends with the kernel killing Redis. {} is in use. \
                 Leave room for the fork of a snapshot; this is 60% of the host, so lower it in a container.",
                text::bytes(used)
            );
            fix(explanation, &format!("maxmemory {}", megabytes(host * 0.6)))
        } else if used > limit * NEARLY_FULL && self.info.get("maxmemory_policy")? == "noeviction" {
            let explanation = format!(
                "{in_use}, and at the limit every write fails. Delete keys, or if the host has room:"
            );
            fix(explanation, &format!("maxmemory {}", megabytes(limit * 1.25)))
        } else {
            fine(format!("{in_use}."))
        }
    }

    fn eviction(&self) -> Verdict {
        let (policy, evicted) = (self.info.get("maxmemory_policy")?, self.figure("evicted_keys")?);
        let total = |name: &str| -> u64 {
            let databases = self.info.iter().filter(|(field, _)| field.starts_with("db"));
            let counts = databases.flat_map(|(_, counts)| counts.split(','));
            counts.filter_map(|count| count.strip_prefix(name)?.parse::<u64>().ok()).sum()
        };
        let (keys, expiring) = (total("keys="), total("expires="));
        let evicted = format!("{} evicted so far", text::plural(evicted as u64, "key"));
        if policy.starts_with("volatile") && expiring * 2 < keys {
            let explanation = format!(
                "{policy} evicts only keys with a TTL, which are {} of all, so writes may fail at the limit; {evicted}. If this is only a cache:",
                text::percent(expiring, keys)
            );
            fix(explanation, "maxmemory-policy allkeys-lru")
        } else if policy == "noeviction" {
            fine(
                "noeviction: writes fail at the limit, which is right for queues and data. A pure cache wants allkeys-lru.",
            )
        } else {
            fine(format!(
                "{policy}; {evicted}. Evicting a big key or growing one pushes out many others."
            ))
        }
    }

    fn fragmentation(&self) -> Verdict {
        let (ratio, waste) =
            (self.figure("mem_fragmentation_ratio")?, self.figure("mem_fragmentation_bytes")?);
        if ratio < FRAGMENTED || waste < WASTE_WORTH_FIXING {
            return fine(format!(
                "{} beyond the data is resident, too little to matter.",
                text::bytes(waste.max(0.0))
            ));
        }
        let explanation = format!(
            "Redis holds {ratio} times its data, {} more, as happens after big keys go.",
            text::bytes(waste)
        );
        let is_jemalloc = self.info.get("mem_allocator")?.starts_with("jemalloc");
        match self.config.get("activedefrag") {
            _ if !is_jemalloc => Some((
                explanation + " Only a restart returns it for certain.",
                vec!["MEMORY PURGE".into()],
            )),
            Some(value) if value == "yes" => {
                Some((explanation + " It is already defragmenting.", vec!["MEMORY PURGE".into()]))
            }
            _ => fix(
                explanation
                    + " Defragmenting costs some CPU. A build without its own jemalloc, such as Debian's, refuses it; then only a restart helps.",
                "activedefrag yes",
            ),
        }
    }

    fn output_buffers(&self) -> Verdict {
        let limits = self.config.get("client-output-buffer-limit")?;
        let has_total = self.config.get("maxmemory-clients").is_some_and(|total| total != "0");
        if has_total || !limits.contains("normal 0 0 ") {
            return fine(
                "A client that reads big replies slowly is cut off before it fills memory.",
            );
        }
        fix(
            "Replies wait in Redis for a slow client without limit, so a few reads of a big key can fill its memory. \
             A client over the limit is disconnected, so keep it above your largest reply.",
            "client-output-buffer-limit \"normal 512mb 256mb 60\"",
        )
    }

    fn slow_log(&self) -> Verdict {
        let (threshold, length) =
            (self.figure("slowlog-log-slower-than")?, self.figure("slowlog-max-len")?);
        let millis = threshold / 1000.0;
        if length == 0.0 {
            fix("It keeps no entries, so a stall leaves no trace.", "slowlog-max-len 1024")
        } else if threshold < 0.0 {
            fix("It is off, so a stall leaves no trace.", "slowlog-log-slower-than 10000")
        } else if threshold > SLOW_MICROS {
            fix(
                format!("A stall shorter than {millis} ms leaves no trace."),
                "slowlog-log-slower-than 10000",
            )
        } else if threshold < 100.0 {
            fix(
                format!("At {millis} ms, ordinary commands push the stalls out."),
                "slowlog-log-slower-than 10000",
            )
        } else {
            fine(format!(
                "It keeps the last {length} commands over {millis} ms. Their client address is the proxy's."
            ))
        }
    }
}
