//! A sentinel that names the proxy as the primary, and knows of no replica and no other sentinel.
//!
//! It tells nothing but the proxy's own address, which never changes. So it takes any login, and
//! has no events to publish.

use crate::resp::{Arg, Begin, RequestFramer, Value};
use std::collections::BTreeSet;

/// Far more than any client sends, in one request or as subscriptions.
const MAX_WORDS: usize = 256;
const MAX_WORD_BYTES: usize = 1024;

pub struct Primary<'a> {
    pub name: &'a str,
    pub host: &'a str,
    pub port: u16,
    /// Clients may insist on a number of these.
    pub other_sentinels: u64,
}

#[derive(Default)]
pub struct SentinelSession {
    framer: RequestFramer,
    words: Vec<String>,
    resp3: bool,
    /// Each with whether it is a pattern.
    channels: BTreeSet<(bool, String)>,
    pub has_ended: bool,
}

impl SentinelSession {
    /// Returns the replies.
    pub fn client_sent(&mut self, input: &[u8], primary: &Primary) -> Vec<u8> {
        let (mut output, mut at) = (Vec::new(), 0);
        while !self.has_ended {
            let step = match self.framer.in_arguments() {
                true => self.framer.arg(input, &mut at, true),
                false => match self.framer.begin(input, &mut at) {
                    Begin::Request(_) | Begin::Empty => continue,
                    Begin::More => Arg::More,
                    Begin::Malformed(malformed) => Arg::Malformed(malformed),
                },
            };
            match step {
                Arg::More => break,
                Arg::Next { text, len }
                    if self.words.len() < MAX_WORDS && len <= MAX_WORD_BYTES as u64 =>
                {
                    self.words.push(String::from_utf8_lossy(text).into())
                }
                Arg::End => {
                    let words = std::mem::take(&mut self.words);
                    self.answer(&words, primary).iter().for_each(|reply| reply.encode(&mut output));
                }
                Arg::Next { .. } | Arg::Malformed(_) => {
                    Value::line("-ERR Protocol error: malformed or too long for a sentinel")
                        .encode(&mut output);
                    self.has_ended = true;
                }
            }
        }
        output
    }

    fn answer(&mut self, words: &[String], primary: &Primary) -> Vec<Value> {
        let Some((command, arguments)) = words.split_first() else { return Vec::new() };
        let first = arguments.first().map(|word| word.to_lowercase()).unwrap_or_default();
        let reply = match (&*command.to_lowercase(), &*first) {
            (kind @ ("subscribe" | "psubscribe" | "unsubscribe" | "punsubscribe"), _) => {
                return self.subscribe(kind, arguments);
            }
            ("ping", _) if !self.resp3 && !self.channels.is_empty() => {
                list([Value::text("pong"), Value::text(arguments.concat())])
            }
            ("ping", "") => Value::line("+PONG"),
            ("ping", _) => Value::text(&arguments[0]),
            ("auth", _) | ("client", "setname" | "setinfo") => Value::line("+OK"),
            ("quit", _) => {
                self.has_ended = true;
                Value::line("+OK")
            }
            ("hello", "" | "2" | "3") => self.greet(&first),
            ("hello", _) => Value::line("-NOPROTO unsupported protocol version"),
            ("role", _) => list([Value::text("sentinel"), list([Value::text(primary.name)])]),
            ("info", _) => Value::text(format!(
                "# Server\r\nredis_version:{VERSION}\r\nredis_mode:sentinel\r\n\r\n# Sentinel\r\nsentinel_masters:1\r\n\
                 master0:name={},status=ok,address={}:{},slaves=0,sentinels={}\r\n",
                primary.name,
                primary.host,
                primary.port,
                primary.other_sentinels + 1
            )),
            ("sentinel", _) => self.describe(
                &first,
                arguments.get(1).is_some_and(|name| name == primary.name),
                primary,
            ),
            _ => Value::line(ONLY_DISCOVERY),
        };
        vec![reply]
    }

    fn describe(&self, subcommand: &str, is_ours: bool, primary: &Primary) -> Value {
        let state = || {
            let numbers = [
                ("port", primary.port.into()),
                ("num-slaves", 0),
                ("num-other-sentinels", primary.other_sentinels),
            ];
            let words = [
                ("name", primary.name),
                ("ip", primary.host),
                ("flags", "master"),
                ("role-reported", "master"),
            ];
            let numbers = numbers.map(|(name, number)| (name, Value::text(number)));
            self.map(words.map(|(name, word)| (name, Value::text(word))).into_iter().chain(numbers))
        };
        match (subcommand, is_ours) {
            ("masters", _) => list([state()]),
            ("master", true) => state(),
            ("get-master-addr-by-name", true) => {
                list([Value::text(primary.host), Value::text(primary.port)])
            }
            ("get-master-addr-by-name", false) => Value::line(if self.resp3 { "_" } else { "*-1" }),
            ("replicas" | "slaves" | "sentinels", true) => list([]),
            ("master" | "replicas" | "slaves" | "sentinels", false) => {
                Value::line("-ERR No such master with that name")
            }
            _ => Value::line(ONLY_DISCOVERY),
        }
    }

    fn greet(&mut self, version: &str) -> Value {
        self.resp3 = version == "3" || (self.resp3 && version.is_empty());
        self.map([
            ("server", Value::text("redis")),
            ("version", Value::text(VERSION)),
            ("proto", Value::integer(2 + u8::from(self.resp3))),
            ("id", Value::integer(1_u8)),
            ("mode", Value::text("sentinel")),
            ("modules", list([])),
        ])
    }

    fn subscribe(&mut self, kind: &str, names: &[String]) -> Vec<Value> {
        let (is_pattern, is_end) = (kind.starts_with('p'), kind.contains("un"));
        let mut names = Vec::from_iter(names.iter().cloned().map(Some));
        if names.is_empty() && is_end {
            let all = self.channels.iter().filter(|(of_kind, _)| *of_kind == is_pattern);
            names.extend(all.map(|(_, name)| Some(name.clone())));
            names.resize(names.len().max(1), None);
        }
        if names.is_empty() || (!is_end && self.channels.len() + names.len() > MAX_WORDS) {
            return vec![Value::line("-ERR give from 1 to 256 channels in all")];
        }
        let confirm = |name: Option<String>| {
            let channel = (is_pattern, name.clone().unwrap_or_default());
            if is_end {
                self.channels.remove(&channel)
            } else {
                self.channels.insert(channel)
            };
            let name = name.map_or(Value::line(if self.resp3 { "_" } else { "$-1" }), Value::text);
            let items = vec![Value::text(kind), name, Value::integer(self.channels.len() as u64)];
            Value::List(if self.resp3 { b'>' } else { b'*' }, items)
        };
        names.into_iter().map(confirm).collect()
    }

    fn map<'a>(&self, fields: impl IntoIterator<Item = (&'a str, Value)>) -> Value {
        let items = fields.into_iter().flat_map(|(name, value)| [Value::text(name), value]);
        Value::List(if self.resp3 { b'%' } else { b'*' }, items.collect())
    }
}

/// The Redis whose replies these follow. Clients choose their commands by it.
const VERSION: &str = "7.0.0";
const ONLY_DISCOVERY: &str =
    "-ERR unknown command: this is respguard's sentinel port, which only says where the primary is";

fn list<const N: usize>(items: [Value; N]) -> Value {
    Value::List(b'*', items.into())
}
