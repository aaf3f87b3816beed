//! The one way out for a key's name: escaped, and hidden if `redact` says so.

use crate::key::{Globs, escape, fixed_start, literal_pattern, unescape};
use std::{
    hash::{BuildHasher, RandomState},
    sync::LazyLock,
};

/// Keyed at random, so that nobody can test a guess against a hidden name.
static DIGESTS: LazyLock<RandomState> = LazyLock::new(RandomState::new);

pub struct Names {
    redact: Vec<String>,
    globs: Globs,
}

impl Names {
    pub fn new(redact: &[String]) -> Self {
        Self { redact: redact.into(), globs: Globs::new(redact.iter().map(std::slice::from_ref)) }
    }

    pub fn key(&self, name: &[u8]) -> String {
        match self.hiding(name) {
            Some(pattern) => {
                let digest = DIGESTS.hash_one(name) as u32;
                format!("{}#{digest:08x}", escape(&unescape(fixed_start(pattern))))
            }
            None => escape(name),
        }
    }

    /// A pattern that was found in traffic. `example` is one of its keys.
    pub fn found_pattern(&self, pattern: &[u8], example: &[u8]) -> String {
        self.hiding(example).map_or_else(|| escape(pattern), as_written)
    }

    /// A pattern of a rule or a group, which may spell out a hidden key.
    pub fn pattern(&self, pattern: &str) -> String {
        let name = unescape(pattern);
        let is_public = |hiding: &str| {
            fixed_start(pattern).len() <= fixed_start(hiding).len() && pattern.contains('*')
        };
        match self.hiding(&name) {
            Some(hiding) if hiding != pattern && !is_public(hiding) => self.key(&name),
            _ => as_written(pattern),
        }
    }

    /// The narrowest pattern for a key that gives nothing away.
    pub fn pattern_for(&self, name: &[u8]) -> String {
        self.hiding(name).map_or_else(|| literal_pattern(&escape(name)), as_written)
    }

    pub fn is_hidden(&self, name: &[u8]) -> bool {
        self.hiding(name).is_some()
    }

    /// Whether this looks like what [`Self::key`] makes of a hidden name.
    pub fn is_stand_in(&self, text: &str) -> bool {
        text.rsplit_once('#').is_some_and(|(start, digest)| {
            let is_digest =
                digest.len() == 8 && digest.bytes().all(|byte| byte.is_ascii_hexdigit());
            is_digest
                && self
                    .redact
                    .iter()
                    .any(|pattern| unescape(fixed_start(pattern)) == unescape(start))
        })
    }

    fn hiding(&self, name: &[u8]) -> Option<&str> {
        // A long name's end is lost, so any pattern that it could have matched hides it.
        let is_abridged = name.len() == crate::key::MAX_NAME;
        let could_match =
            |pattern: &String| is_abridged && name.starts_with(&unescape(fixed_start(pattern)));
        let place =
            self.globs.first_match(name).or_else(|| self.redact.iter().position(could_match));
        place.map(|place| self.redact[place].as_str())
    }
}

/// Its backslashes are escapes already, so only what a terminal would act on is changed.
fn as_written(pattern: &str) -> String {
    let parts: Vec<_> =
        pattern.split('\\').map(|part| escape(part.as_bytes()).replace("\\\"", "\"")).collect();
    parts.join("\\")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hidden_key_shows_only_the_fixed_part_of_its_pattern() {
        let names = Names::new(&["session:*".into(), "user:*:token".into()]);
        let shown = names.key(b"user:ann:token");
        assert!(shown.starts_with("user:#") && names.is_stand_in(&shown), "{shown}");
        assert_eq!(shown, names.key(b"user:ann:token"));
        assert_ne!(shown, names.key(b"user:bob:token"));
        assert_eq!(names.key(b"user:ann:cart"), "user:ann:cart");
        assert_eq!(names.found_pattern(b"user:ann:token", b"user:ann:token"), "user:*:token");
        assert_eq!(names.pattern("user:ann:token"), shown);
        assert_eq!(names.pattern("session:*"), "session:*");
        assert!(!names.pattern("session:secret*").contains("secret"));
        let long =
            crate::key::bounded(format!("user:{}:token", "s".repeat(2000)).as_bytes()).into_owned();
        assert!(names.key(&long).starts_with("user:#"));
    }
}
