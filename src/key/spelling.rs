//! How a key is written for people, and read back from them.

use std::fmt::Write;

/// Spells untrusted bytes as redis-cli does, except that printable UTF-8 stays as it is.
///
/// The result holds no control or invisible character, so it is safe in a terminal or a log.
pub fn escape(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    let push_hex = |text: &mut String, bytes: &[u8]| {
        for byte in bytes {
            let _ = write!(text, "\\x{byte:02x}");
        }
    };
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            match character {
                '\\' | '"' | '\n' | '\r' | '\t' => text.extend(character.escape_default()),
                '\x07' => text.push_str("\\a"),
                '\x08' => text.push_str("\\b"),
                ' '..='~' => text.push(character),
                _ if is_printable(character) => text.push(character),
                _ => push_hex(&mut text, character.encode_utf8(&mut [0; 4]).as_bytes()),
            }
        }
        push_hex(&mut text, chunk.invalid());
    }
    text
}

/// The standard library's Unicode table is only reachable through `escape_debug`. The leading
/// letter keeps it from escaping combining marks, which Thai and Hindi words are made of.
fn is_printable(character: char) -> bool {
    String::from_iter(['a', character]).escape_debug().count() == 2
}

/// The bytes that [`escape`] spelled this way.
pub fn unescape(spelling: &str) -> Vec<u8> {
    let (mut bytes, mut rest) = (Vec::new(), spelling.as_bytes());
    while let [first, after @ ..] = rest {
        let byte;
        (byte, rest) = unescape_first(rest).unwrap_or((*first, after));
        bytes.push(byte);
    }
    bytes
}

/// The byte that an escape at the start of `text` stands for, and what follows it.
pub(super) fn unescape_first(text: &[u8]) -> Option<(u8, &[u8])> {
    let digit = |byte: &u8| char::from(*byte).to_digit(16);
    Some(match text.strip_prefix(b"\\")? {
        [b'x', high, low, rest @ ..] if let (Some(high), Some(low)) = (digit(high), digit(low)) => {
            ((high * 16 + low) as u8, rest)
        }
        [b'n', rest @ ..] => (b'\n', rest),
        [b'r', rest @ ..] => (b'\r', rest),
        [b't', rest @ ..] => (b'\t', rest),
        [b'a', rest @ ..] => (0x07, rest),
        [b'b', rest @ ..] => (0x08, rest),
        [byte, rest @ ..] => (*byte, rest),
        [] => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::key::{Globs, literal_pattern};

    #[test]
    fn keys_are_spelled_as_redis_cli_spells_them() {
        assert_eq!(escape(b"a b\n\"c\"\\\x00\xff\x07'"), r#"a b\n\"c\"\\\x00\xff\a'"#);
    }

    #[test]
    fn printable_text_stays_and_terminal_controls_do_not() {
        assert_eq!(escape("购物车:हिंदी:é".as_bytes()), "购物车:हिंदी:é");
        assert_eq!(escape("\x1b[2J\u{9b}\u{202e}".as_bytes()), r"\x1b[2J\xc2\x9b\xe2\x80\xae");
    }

    #[test]
    fn any_spelling_leads_back_to_its_key_and_no_other() {
        let (mut random, bytes) = (fastrand::Rng::with_seed(1), b"abx0f*?[]\\\"\n\x07\xc3\xa9\xff");
        for _ in 0..500 {
            let key: Vec<_> =
                (0..random.usize(..6)).map(|_| bytes[random.usize(..bytes.len())]).collect();
            assert_eq!(unescape(&escape(&key)), key);
            let globs = Globs::any_of(&[literal_pattern(&escape(&key))]);
            assert!(globs.matches(&key) && !globs.matches(&[&key, &b"a"[..]].concat()), "{key:?}");
        }
    }
}
