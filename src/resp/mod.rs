//! The Redis protocol, read only as far as relaying needs.
//!
//! Both framers are resumable: input may be split at any byte, bodies are skipped by their
//! length, and nothing is ever allocated by a length that the peer declared.

mod flat;
mod inline;
mod reply;
mod request;
mod value;

pub use flat::{Token, Tokens};
pub use reply::{Kind, Look, MAX_REPLY_TEXT, Reply, ReplyFramer, ReplyStep};
pub use request::{Arg, Begin, MAX_TEXT, Malformed, RequestFramer};

pub use value::Value;

use redis_protocol::resp2::{encode::encode_borrowed, types::BorrowedFrame};

/// Encodes a command of our own. Forwarded commands are never re-encoded.
pub fn encode_command<W: AsRef<[u8]>>(words: &[W]) -> Vec<u8> {
    let words: Vec<_> = words.iter().map(|word| BorrowedFrame::BulkString(word.as_ref())).collect();
    encode(&BorrowedFrame::Array(&words))
}

/// Encodes an error reply of our own, keeping it to one line whatever `message` holds.
pub fn encode_error(message: &str) -> Vec<u8> {
    encode(&BorrowedFrame::Error(&message.replace(['\r', '\n'], " ")))
}

fn encode(frame: &BorrowedFrame) -> Vec<u8> {
    let mut bytes = vec![0; frame.encode_len(false)];
    encode_borrowed(&mut bytes, frame, false).expect("the buffer was sized for this frame");
    bytes
}

/// Parses an integer as strictly as the server does: no plus sign, no leading zero, no blanks.
pub fn parse_integer(text: &[u8]) -> Option<i64> {
    match text {
        b"0" => Some(0),
        [b'1'..=b'9', ..] | [b'-', b'1'..=b'9', ..] => str::from_utf8(text).ok()?.parse().ok(),
        _ => None,
    }
}

/// The part of an option that the server compares: C string functions stop at a NUL.
pub fn before_nul(word: &[u8]) -> &[u8] {
    word.iter().position(|&byte| byte == 0).map_or(word, |nul| &word[..nul])
}

/// Whether the server would take `word` for `option`.
pub fn is_option(word: &[u8], option: &str) -> bool {
    before_nul(word).eq_ignore_ascii_case(option.as_bytes())
}

/// The shortcut for nearly every header: `marker`, up to nine digits and a line end, all present.
/// Returns the number and what follows. Anything else is left to the framers' general paths.
#[inline(always)]
pub fn short_header(input: &[u8], marker: u8) -> Option<(usize, &[u8])> {
    // After XOR with the same header full of zeros, all that is left is the digits' values.
    let (first, rest) = input.split_first_chunk()?;
    let one = (u32::from_le_bytes(*first) ^ u32::from_le_bytes([marker, b'0', b'\r', b'\n']))
        .rotate_right(8);
    if one < 10 {
        return Some((one as usize, rest));
    }
    let (digits, mut rest) = input.strip_prefix(&[marker])?.split_first_chunk()?;
    let two = u32::from_le_bytes(*digits) ^ u32::from_le_bytes(*b"00\r\n");
    let (tens, units) = (two & 0xff, two >> 8);
    if (1..10).contains(&tens) && units < 10 {
        return Some(((tens * 10 + units) as usize, rest));
    }
    let mut number = (1..10).contains(&tens).then_some(tens as usize)?;
    rest = &input[2..];
    for _ in 1..10 {
        match rest {
            [b'\r', b'\n', after @ ..] => return Some((number, after)),
            [digit @ b'0'..=b'9', after @ ..] => {
                (number, rest) =
                    (number.wrapping_mul(10).wrapping_add(usize::from(digit - b'0')), after)
            }
            _ => break,
        }
    }
    None
}

/// The shortcut for a bulk string that is all present. Returns it and what follows.
#[inline(always)]
pub fn whole_string(input: &[u8]) -> Option<(&[u8], &[u8])> {
    let (len, body) = short_header(input, b'$')?;
    let (string, rest) = body.split_at_checked(len + 2)?;
    Some((&string[..len], rest))
}

/// Moves `at` over as much of `owed` as `input` holds, and returns the bytes passed.
#[inline]
fn pass<'a>(input: &'a [u8], at: &mut usize, owed: &mut u64) -> &'a [u8] {
    let rest = &input[*at..];
    let passed = &rest[..(rest.len() as u64).min(*owed) as usize];
    *at += passed.len();
    *owed -= passed.len() as u64;
    passed
}

#[cfg(test)]
mod tests;
