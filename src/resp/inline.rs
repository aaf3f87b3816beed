//! Splits an inline request into words, with the server's quoting rules.
//!
//! Where servers differ this takes the reading that runs: Redis rejects `"a"b`, Valkey reads `ab`.
//! A guard that sees every request some server would run cannot be sidestepped.

use super::Malformed;

/// The words of one inline request, handed out in order.
#[derive(Default)]
pub struct Words {
    bytes: Vec<u8>,
    ends: Vec<usize>,
    taken: usize,
}

impl Words {
    /// Splits `line` and returns how many words it has.
    pub fn split(&mut self, mut line: &[u8]) -> Result<usize, Malformed> {
        // Redis waits for ever for the end of such a line; other servers may not.
        if line.contains(&0) {
            return Err(Malformed::Ambiguous);
        }
        self.bytes.clear();
        self.ends.clear();
        self.taken = 0;
        loop {
            while let [b' ' | b'\t'..=b'\r', rest @ ..] = line {
                line = rest;
            }
            if line.is_empty() {
                return Ok(self.ends.len());
            }
            line = self.read_word(line)?;
            self.ends.push(self.bytes.len());
        }
    }

    pub fn take(&mut self) -> &[u8] {
        let start = self.taken.checked_sub(1).map_or(0, |previous| self.ends[previous]);
        self.taken += 1;
        &self.bytes[start..self.ends[self.taken - 1]]
    }

    pub fn capacity(&self) -> usize {
        self.bytes.capacity() + self.ends.capacity() * size_of::<usize>()
    }

    fn read_word<'a>(&mut self, mut line: &'a [u8]) -> Result<&'a [u8], Malformed> {
        loop {
            line = match line {
                [] | [b' ' | b'\t' | b'\r' | b'\n', ..] => return Ok(line),
                [quote @ (b'"' | b'\''), rest @ ..] => match self.read_quoted(*quote, rest) {
                    None => return Err(Malformed::Rejected),
                    // After a closing quote these two end the word on Redis, but not on Valkey.
                    Some([0x0b | 0x0c, ..]) => return Err(Malformed::Ambiguous),
                    Some(rest) => rest,
                },
                [byte, rest @ ..] => {
                    self.bytes.push(*byte);
                    rest
                }
            };
        }
    }

    fn read_quoted<'a>(&mut self, quote: u8, mut line: &'a [u8]) -> Option<&'a [u8]> {
        loop {
            let (byte, width) = match (quote, line) {
                (_, []) => return None,
                (_, [first, rest @ ..]) if *first == quote => return Some(rest),
                (b'"', [b'\\', b'x', high, low, ..]) if let Some(byte) = hex(*high, *low) => {
                    (byte, 4)
                }
                (b'"', [b'\\', letter, ..]) => (unescape(*letter), 2),
                (b'\'', [b'\\', b'\'', ..]) => (b'\'', 2),
                (_, [byte, ..]) => (*byte, 1),
            };
            self.bytes.push(byte);
            line = &line[width..];
        }
    }
}

fn hex(high: u8, low: u8) -> Option<u8> {
    let digit = |byte| char::from(byte).to_digit(16);
    Some((digit(high)? * 16 + digit(low)?) as u8)
}

fn unescape(letter: u8) -> u8 {
    match letter {
        b'n' => b'\n',
        b'r' => b'\r',
        b't' => b'\t',
        b'b' => 0x08,
        b'a' => 0x07,
        other => other,
    }
}
