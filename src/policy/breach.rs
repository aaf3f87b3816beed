//! How a request breaks a rule, and the words that its client gets.

use crate::{
    command::{KeyType, Returns, Spec},
    config::Size,
};

/// The most that is held of one request, and of all those whose clients may not be logged in.
pub const MAX_HELD: usize = 64 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Breach {
    Write {
        bytes: u64,
        limit: u64,
    },
    /// The request had to be held to be judged, and could not be.
    Held {
        bytes: u64,
        as_stranger: bool,
    },
    Full {
        elements: u64,
        limit: u64,
    },
    ReadElements {
        elements: u64,
        limit: u64,
    },
    ReadBytes {
        bytes: u64,
        limit: u64,
    },
    Rate {
        commands: u32,
        limit: u32,
    },
    NoTtl,
    Denied,
}

const UNWRITTEN: &str = "nothing was written, so any old value stays";

impl Breach {
    /// The bytes and the elements that were measured.
    pub fn measured(self) -> (Option<u64>, Option<u64>) {
        match self {
            Self::Write { bytes, .. }
            | Self::Held { bytes, .. }
            | Self::ReadBytes { bytes, .. } => (Some(bytes), None),
            Self::Full { elements, .. } | Self::ReadElements { elements, .. } => {
                (None, Some(elements))
            }
            Self::Rate { .. } | Self::NoTtl | Self::Denied => (None, None),
        }
    }

    /// An opaque client sees only the first 128 bytes, so the facts come first. A client that may
    /// not be logged in is not told how big a key is.
    pub fn refusal(self, rule: &str, spec: &Spec, is_logged_in: bool) -> String {
        let cap = Size(MAX_HELD as u64);
        let told = |size: u64| if is_logged_in { size.to_string() } else { "too many".into() };
        let reason = match self {
            Self::Write { bytes, limit } => format!(
                "{bytes} bytes is over the limit of {limit} ({}) for one key. Compress or split the value; {UNWRITTEN}",
                Size(limit)
            ),
            Self::Held { bytes, as_stranger: false } => format!(
                "{bytes} bytes is over the {cap} that can be held for checking. Send smaller batches; {UNWRITTEN}"
            ),
            Self::Held { as_stranger: true, .. } => format!(
                "over {cap} is being held for clients that have not logged in. Send AUTH or PING first; {UNWRITTEN}"
            ),
            Self::Full { elements, limit } => format!(
                "the key holds {} elements, and the limit is {limit}. Remove some, or split the key; nothing was written",
                told(elements)
            ),
            Self::ReadElements { elements, limit } => format!(
                "it would read {}{} elements, and the limit is {limit}. Use {}",
                // A stream's entries are counted only as far as the limit.
                if spec.key_type == Some(KeyType::Stream) && elements - 1 == limit {
                    "at least "
                } else {
                    ""
                },
                told(elements),
                smaller_read(spec)
            ),
            Self::ReadBytes { bytes, limit } => format!(
                "it would read {}{} bytes, and the limit is {limit} ({}). Use {}",
                if is_logged_in && spec.key_type != Some(KeyType::String) { "about " } else { "" },
                told(bytes),
                Size(limit),
                smaller_read(spec)
            ),
            Self::Rate { commands, limit } => format!(
                "this is command {commands} within a second, and the limit is {limit} for one key. Back off, or cache the value in the app"
            ),
            Self::NoTtl => format!("it sets no expiry. Add EX, PX or KEEPTTL; {UNWRITTEN}"),
            Self::Denied if spec.name == "KEYS" => "it is denied. Use SCAN".into(),
            Self::Denied => "it is denied. Ask whoever runs the proxy".into(),
        };
        let command = if spec.name == "OTHER" { "this command" } else { spec.name };
        format!("GUARD rule {rule} refused {command}: {reason}")
    }
}

/// What to do in place of a read that returns too much.
fn smaller_read(spec: &Spec) -> &'static str {
    match (spec.returns, spec.key_type) {
        (Returns::Sorted, _) => "LIMIT, or keep the data in a sorted set",
        (Returns::Sample, _) => "a smaller count",
        (Returns::Intersection, Some(KeyType::Set)) => "SSCAN with SMISMEMBER, or SINTERCARD",
        (Returns::Union | Returns::Intersection | Returns::Difference, Some(KeyType::Zset)) => {
            "ZSCAN on each key"
        }
        (Returns::Union | Returns::Difference, _) => "SSCAN on each key",
        (_, Some(KeyType::Hash)) => "HSCAN, or HMGET for the fields that you need",
        (_, Some(KeyType::Set)) => "SSCAN, or SISMEMBER to test a member",
        (_, Some(KeyType::Zset)) => "ZSCAN, a narrower range, or LIMIT",
        (_, Some(KeyType::List)) => "LRANGE in pages, such as 0 999",
        (_, Some(KeyType::Stream)) => "COUNT, and go on from the last ID",
        _ => "GETRANGE for a part, or store less in one key",
    }
}
