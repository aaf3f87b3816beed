//! Redis' key patterns, as `KEYS` reads them, compiled to match in linear time.

use regex::bytes::Regex;
use std::fmt::Write;

/// A list of patterns that matches a key if any of them does.
#[derive(Clone, Debug)]
pub struct Globs {
    patterns: Vec<String>,
    regex: Regex,
}

impl Globs {
    /// Every pattern is valid, so this fails only if they are too large to compile.
    pub fn new(patterns: Vec<String>) -> Result<Self, regex::Error> {
        let branches: Vec<_> = patterns.iter().map(|glob| translate(glob.as_bytes())).collect();
        let any = if branches.is_empty() { NO_BYTE.into() } else { branches.join("|") };
        Ok(Self { regex: Regex::new(&format!("(?s-u)^(?:{any})$"))?, patterns })
    }

    pub fn matches(&self, key: &[u8]) -> bool {
        self.regex.is_match(key)
    }

    pub fn patterns(&self) -> &[String] {
        &self.patterns
    }
}

const NO_BYTE: &str = r"[^\x00-\xff]";

fn translate(mut glob: &[u8]) -> String {
    let mut regex = String::new();
    loop {
        glob = match glob {
            [] => return regex,
            [b'*', rest @ ..] => {
                regex.push_str(".*");
                rest
            }
            [b'?', rest @ ..] => {
                regex.push('.');
                rest
            }
            [b'[', rest @ ..] => translate_class(rest, &mut regex),
            [b'\\', byte, rest @ ..] | [byte, rest @ ..] => {
                let _ = write!(regex, r"\x{byte:02x}");
                rest
            }
        };
    }
}

/// Redis lets a class be empty or unclosed, and a range run backwards.
fn translate_class<'a>(glob: &'a [u8], regex: &mut String) -> &'a [u8] {
    let (opening, mut glob) = glob.strip_prefix(b"^").map_or(("[", glob), |rest| ("[^", rest));
    regex.push_str(opening);
    regex.push_str(NO_BYTE);
    loop {
        let (from, to, rest) = match glob {
            [] | [b']', ..] => break,
            [b'\\', byte, rest @ ..] => (byte, byte, rest),
            [from, b'-', to, rest @ ..] => (from.min(to), from.max(to), rest),
            [byte, rest @ ..] => (byte, byte, rest),
        };
        let _ = write!(regex, r"\x{from:02x}-\x{to:02x}");
        glob = rest;
    }
    regex.push(']');
    glob.get(1..).unwrap_or_default()
}
