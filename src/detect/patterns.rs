//! Finds the patterns in key names, such as `user:*:cart`.
//!
//! A part of a name that looks like an ID is variable at once. One that looks like a word becomes
//! variable when too many different ones have stood in its place.

use super::{Family, rollup::Sample};
use foldhash::HashMap;

const SEPARATORS: &[u8] = b":/|{}#=, ";
const JOINERS: &[u8] = b"-_.";
const MAX_PARTS: usize = 8;
const MAX_WORD_BYTES: usize = 40;

/// How many different words a place may have. The first has more, since each app has its prefixes.
const MAX_WORDS: usize = 48;
const MAX_FIRST_WORDS: usize = 256;

/// What has been learnt is forgotten past this size or age, so that it follows the apps.
const MAX_PLACES: usize = 16_384;
const MAX_SECONDS: u32 = 3600;

/// How many patterns each second keeps.
const KEPT: usize = 48;

/// A place in a name, after some run of parts.
#[derive(Default)]
struct Place {
    uses: u64,
    /// Parts that more follows, and parts that end a name.
    next: [Words; 2],
}

#[derive(Default)]
struct Words {
    places: HashMap<Box<[u8]>, usize>,
    /// Any word that is not among them is variable.
    is_closed: bool,
}

#[derive(Default)]
pub struct Patterns {
    places: Vec<Place>,
    seconds: u32,
    has_closed: bool,
    part: Vec<u8>,
}

impl Patterns {
    /// The leading patterns of one second's samples.
    pub(super) fn roll_up<'a>(
        &mut self,
        samples: impl Iterator<Item = (&'a [u8], &'a Sample)> + Clone,
    ) -> Vec<Family> {
        self.seconds += 1;
        if !(1..MAX_PLACES).contains(&self.places.len()) || self.seconds > MAX_SECONDS {
            *self = Self { places: vec![Place::default()], ..Self::default() };
        }
        let mut families = self.sort(samples.clone());
        // Some keys went under words that have turned out to be variable.
        if std::mem::take(&mut self.has_closed) {
            families = self.sort(samples);
        }
        Family::leading(families, KEPT)
    }

    fn sort<'a>(&mut self, samples: impl Iterator<Item = (&'a [u8], &'a Sample)>) -> Vec<Family> {
        Family::gather(samples, |name, pattern| self.write_pattern(name, pattern))
    }

    fn write_pattern(&mut self, name: &[u8], pattern: &mut Vec<u8>) {
        let mut place = 0;
        self.places[place].uses += 1;
        for (index, part) in name.split_inclusive(|byte| SEPARATORS.contains(byte)).enumerate() {
            if index == MAX_PARTS || self.places.len() >= MAX_PLACES {
                return pattern.push(b'*');
            }
            let is_last = !part.last().is_some_and(|byte| SEPARATORS.contains(byte));
            let (word, separator) = part.split_at(part.len() - usize::from(!is_last));
            let fixed = fixed_start(word);
            self.part.clear();
            self.part.extend_from_slice(fixed);
            self.part.extend((fixed.len() < word.len()).then_some(b'*'));
            self.part.extend_from_slice(separator);
            place = self.step(place, is_last, separator);
            self.places[place].uses += 1;
            pattern.extend_from_slice(&self.part);
        }
    }

    /// Moves on by `self.part`, after making it variable if its place has no room for it.
    fn step(&mut self, from: usize, is_last: bool, separator: &[u8]) -> usize {
        let words = &self.places[from].next[usize::from(is_last)];
        if let Some(place) = words.places.get(self.part.as_slice()) {
            return *place;
        }
        if !words.is_closed
            && words.places.len() >= if from == 0 { MAX_FIRST_WORDS } else { MAX_WORDS }
        {
            self.close(from, is_last);
        }
        let new_place = self.places.len();
        let words = &mut self.places[from].next[usize::from(is_last)];
        if words.is_closed {
            self.part.clear();
            self.part.push(b'*');
            self.part.extend_from_slice(separator);
            if let Some(place) = words.places.get(self.part.as_slice()) {
                return *place;
            }
        }
        words.places.insert(self.part[..].into(), new_place);
        self.places.push(Place::default());
        new_place
    }

    /// Keeps only the words that had much of the traffic, which are likely to be names of kinds.
    fn close(&mut self, at: usize, is_last: bool) {
        let mut words = std::mem::take(&mut self.places[at].next[usize::from(is_last)]);
        let least = (self.places[at].uses / 25).max(8);
        words.places.retain(|_, place| self.places[*place].uses >= least);
        self.places[at].next[usize::from(is_last)] = Words { is_closed: true, ..words };
        self.has_closed = true;
    }
}

/// A pattern that depends on the name alone, and so is the same after a restart: its IDs are
/// variable or, if it has none, its last part.
pub fn rough_pattern(name: &[u8]) -> Vec<u8> {
    let mut pattern = Vec::new();
    Patterns { places: vec![Place::default()], ..Patterns::default() }
        .write_pattern(name, &mut pattern);
    match name.iter().rposition(|byte| SEPARATORS.contains(byte)) {
        Some(separator) if pattern == name => [&name[..=separator], b"*"].concat(),
        _ => pattern,
    }
}

/// The start of a word up to where an ID seems to begin.
fn fixed_start(word: &[u8]) -> &[u8] {
    let mut len = 0;
    for piece in word.split_inclusive(|byte| JOINERS.contains(byte)) {
        let text = piece.split(|byte| JOINERS.contains(byte)).next().unwrap_or(piece);
        let letters = match text.is_ascii() {
            true => text.iter().take_while(|byte| byte.is_ascii_alphabetic()).count(),
            false => str::from_utf8(text)
                .map_or(0, |text| text.len() - text.trim_start_matches(char::is_alphabetic).len()),
        };
        let (letters, rest) = text.split_at(letters);
        let is_version = letters == b"v" && matches!(rest, [b'0'..=b'9']);
        let could_be_hex = letters.iter().all(u8::is_ascii_hexdigit);
        if len + piece.len() > MAX_WORD_BYTES {
            break;
        } else if rest.is_empty() || is_version {
            len += piece.len();
        } else if !could_be_hex && rest.iter().all(u8::is_ascii_digit) {
            return &word[..len + letters.len()];
        } else {
            break;
        }
    }
    &word[..len]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pattern(patterns: &mut Patterns, name: &str) -> String {
        let mut pattern = Vec::new();
        patterns.write_pattern(name.as_bytes(), &mut pattern);
        String::from_utf8(pattern).unwrap()
    }

    #[test]
    fn a_rough_pattern_takes_words_of_any_script_and_needs_no_memory() {
        for (name, rough) in [
            ("user:42:cart", "user:*:cart"),
            ("user:ann", "user:*"),
            ("jobs", "jobs"),
            ("购物车:42", "购物车:*"),
        ] {
            assert_eq!(rough_pattern(name.as_bytes()), rough.as_bytes(), "{name}");
        }
    }

    fn fresh() -> Patterns {
        Patterns { places: vec![Place::default()], ..Patterns::default() }
    }

    #[test]
    fn what_looks_like_an_id_is_variable_at_once() {
        for (name, expected) in [
            ("user:42:cart", "user:*:cart"),
            ("app:v2:{u17}:rate_limit", "app:v2:{u*}:rate_limit"),
            ("celery-task-meta-3f2a9c1e-77aa-4c01-9b1e-5d0c", "celery-task-meta-*"),
            ("key123", "key*"),
            ("ab12cd34", "*"),
            ("mail:ann@example.org", "mail:*"),
            ("odd:*?[\\", "odd:*"),
            ("a:b:c:d:e:f:g:h:i:j", "a:b:c:d:e:f:g:h:*"),
            ("config", "config"),
            ("", ""),
        ] {
            assert_eq!(pattern(&mut fresh(), name), expected);
        }
    }

    #[test]
    fn words_become_variable_once_there_are_many_and_busy_kinds_stay() {
        let (mut patterns, mut random) = (fresh(), fastrand::Rng::with_seed(1));
        for _ in 0..1000 {
            let word: String = (0..8).map(|_| random.lowercase()).collect();
            for name in [format!("user:{word}:cart"), format!("{word}:inbox"), "page:7".into()] {
                pattern(&mut patterns, &name);
            }
        }
        assert_eq!(pattern(&mut patterns, "user:ann:cart"), "user:*:cart");
        assert_eq!(pattern(&mut patterns, "ann:inbox"), "*:inbox");
        assert_eq!(pattern(&mut patterns, "page:8"), "page:*");
    }
}
