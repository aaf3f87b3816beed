//! Redis' key patterns, as `KEYS` reads them, with the escapes that respguard shows keys in.
//!
//! Any number of patterns match in one pass over the key, which stops as soon as none can match.

use super::{sieve::Sieve, spelling::unescape_first};
use regex_automata::{
    Anchored,
    hybrid::dfa::{Cache, DFA},
    nfa::thompson,
    util::{start, syntax},
};
use smallvec::SmallVec;
use std::{cell::RefCell, fmt::Write};
use thread_local::ThreadLocal;

/// Places in a list, in order. There are rarely more than a few.
pub type Places = SmallVec<[u16; 8]>;

/// Lists of patterns. A list matches a key if any of its patterns does.
#[derive(Debug)]
pub struct Globs {
    /// Its states are built as keys need them, since all of them could be exponentially many.
    automaton: DFA,
    states: ThreadLocal<RefCell<Cache>>,
    /// The list that each pattern is in.
    lists: Vec<u16>,
    /// Four times as fast as the automaton, and worth it where that would read every key to its end.
    sieve: Option<Sieve>,
}

impl Globs {
    pub fn new<'a>(lists: impl IntoIterator<Item = &'a [String]>) -> Self {
        let patterns = lists.into_iter().zip(0..).flat_map(|(patterns, list)| {
            patterns.iter().map(move |pattern| (translate(pattern.as_bytes()), list))
        });
        let ((regexes, literals), lists): ((Vec<_>, Vec<_>), _) = patterns.unzip();
        let is_worth_it =
            regexes.iter().any(|regex| regex.contains(".*")) && !literals.iter().any(Vec::is_empty);
        let sieve = is_worth_it.then(|| Sieve::new(&literals));
        let config = DFA::config().match_kind(regex_automata::MatchKind::All);
        let automaton = DFA::builder()
            .configure(config.skip_cache_capacity_check(true))
            .syntax(syntax::Config::new().unicode(false).utf8(false).dot_matches_new_line(true))
            .thompson(thompson::Config::new().utf8(false))
            .build_many(&regexes)
            .expect("every glob translates to a valid expression, and no size limit is set");
        Self { automaton, states: ThreadLocal::new(), lists, sieve }
    }

    pub fn any_of(patterns: &[String]) -> Self {
        Self::new([patterns])
    }

    pub fn matches(&self, key: &[u8]) -> bool {
        self.first_match(key).is_some()
    }

    pub fn first_match(&self, key: &[u8]) -> Option<usize> {
        let mut first = None;
        self.each_match(key, |list| first = Some(first.map_or(list, |known| list.min(known))));
        first
    }

    /// Hands over each list that matches, in no order and perhaps more than once.
    #[inline(always)]
    pub fn each_match(&self, key: &[u8], visit: impl FnMut(usize)) {
        if !self.lists.is_empty() && self.sieve.as_ref().is_none_or(|sieve| sieve.may_be_in(key)) {
            self.walk(key, visit);
        }
    }

    #[inline]
    fn walk(&self, key: &[u8], mut visit: impl FnMut(usize)) {
        let automaton = &self.automaton;
        let cache = &mut self.states.get_or(|| automaton.create_cache().into()).borrow_mut();
        // These calls fail only under limits that are not set.
        let anchored = start::Config::new().anchored(Anchored::Yes);
        let Ok(mut state) = automaton.start_state(cache, &anchored) else { return };
        let mut rest = key;
        loop {
            // Most bytes lead from one known state to another in which nothing matches yet.
            while !state.is_tagged()
                && let [byte, after @ ..] = rest
                && let next = automaton.next_state_untagged(cache, state, *byte)
                && !next.is_tagged()
            {
                (state, rest) = (next, after);
            }
            let next = match rest.first() {
                Some(byte) => automaton.next_state(cache, state, *byte),
                None => automaton.next_eoi_state(cache, state),
            };
            let Ok(next) = next else { return };
            state = next;
            if state.is_match() {
                for index in 0..automaton.match_len(cache, state) {
                    visit(self.lists[automaton.match_pattern(cache, state, index)].into());
                }
            }
            if state.is_dead() || rest.split_off_first().is_none() {
                return;
            }
        }
    }
}

/// The part of a pattern before its first wildcard.
pub fn fixed_start(pattern: &str) -> &str {
    let mut is_escaped = false;
    let is_wildcard = |character| {
        let was_escaped = std::mem::replace(&mut is_escaped, false);
        is_escaped = character == '\\' && !was_escaped;
        !was_escaped && "*?[".contains(character)
    };
    &pattern[..pattern.find(is_wildcard).unwrap_or(pattern.len())]
}

/// Whether `wide` plainly matches every key that `narrow` does.
pub fn covers(wide: &str, narrow: &str) -> bool {
    let start = fixed_start(wide);
    let is_literal = fixed_start(narrow) == narrow;
    wide == narrow
        || (&wide[start.len()..] == "*" && fixed_start(narrow).starts_with(start))
        || (is_literal && Globs::any_of(&[wide.into()]).matches(&super::unescape(narrow)))
}

/// The pattern that matches only the key with this spelling.
pub fn literal_pattern(spelling: &str) -> String {
    spelling.replace('*', r"\*").replace('?', r"\?").replace('[', r"\[")
}

const NO_BYTE: &str = r"[^\x00-\xff]";

/// The expression for a glob, and the longest run of bytes that every match of it holds.
fn translate(mut glob: &[u8]) -> (String, Vec<u8>) {
    let (mut regex, mut runs) = (String::new(), vec![Vec::new()]);
    while !glob.is_empty() {
        if b"*?[".contains(&glob[0]) {
            runs.push(Vec::new());
        }
        glob = match glob {
            // Whatever follows matches, so the rest of the key need not be read.
            [b'*'] => break,
            [b'*', rest @ ..] => {
                regex.push_str(".*");
                rest
            }
            [b'?', rest @ ..] => {
                regex.push('.');
                rest
            }
            [b'[', rest @ ..] => translate_class(rest, &mut regex),
            _ => {
                let (byte, rest) = unescape_first(glob).unwrap_or((glob[0], &glob[1..]));
                let _ = write!(regex, r"\x{byte:02x}");
                runs.last_mut().into_iter().for_each(|run| run.push(byte));
                rest
            }
        };
    }
    regex.push_str(if glob.is_empty() { "$" } else { "" });
    (regex, runs.into_iter().max_by_key(Vec::len).unwrap_or_default())
}

/// Redis lets a class be empty or unclosed, and a range run backwards.
fn translate_class<'a>(glob: &'a [u8], regex: &mut String) -> &'a [u8] {
    let (opening, mut glob) = glob.strip_prefix(b"^").map_or(("[", glob), |rest| ("[^", rest));
    regex.push_str(opening);
    regex.push_str(NO_BYTE);
    loop {
        let (from, to, rest) = match glob {
            [] | [b']', ..] => break,
            _ if let Some((byte, rest)) = unescape_first(glob) => (byte, byte, rest),
            [from, b'-', to, rest @ ..] => (*from.min(to), *from.max(to), rest),
            [byte, rest @ ..] => (*byte, *byte, rest),
        };
        let _ = write!(regex, r"\x{from:02x}-\x{to:02x}");
        glob = rest;
    }
    regex.push(']');
    glob.get(1..).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_list_that_matches_is_found_in_one_pass() {
        let lists = [&["user:*"][..], &["x", "*:cart"], &["*er:1*"], &["user:1"], &["*"], &[]]
            .map(|patterns| Vec::from_iter(patterns.iter().map(|pattern| pattern.to_string())));
        let globs = Globs::new(lists.iter().map(Vec::as_slice));
        for (key, expected) in
            [("user:1:cart", &[0, 1, 2, 4][..]), ("user:1", &[0, 2, 3, 4]), ("", &[4])]
        {
            let mut found = std::collections::BTreeSet::new();
            globs.each_match(key.as_bytes(), |list| found.extend([list]));
            assert_eq!(Vec::from_iter(found), expected, "{key}");
        }
    }

    #[test]
    fn a_pattern_covers_another_only_where_that_is_certain() {
        for (wide, narrow, expected) in [
            ("*", "a?", true),
            ("a:*", "a:b*", true),
            ("*:b", "a:b", true),
            ("a:b*", "a:*", false),
            ("a?", "a*", false),
            (r"a\*", "a*", false),
        ] {
            assert_eq!(covers(wide, narrow), expected, "{wide} {narrow}");
        }
    }
}
