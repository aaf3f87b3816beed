//! The keys and options of a request, packed into bytes while it waits for its reply.
//!
//! Values are never among them: a key's record holds only the size of what was brought to it.

use crate::resp::{is_option, parse_integer};

/// No command whose options matter has more of them, or longer ones than a client's name.
pub const MAX_WORDS: u32 = 16;
pub(super) const MAX_WORD_BYTES: usize = 128;

const HEADER: usize = 8;
const WORD: u32 = 1 << 31;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ArgRecord<'a> {
    Key { name: &'a [u8], brought: u32 },
    Word(&'a [u8]),
}

/// A run of records, read in order.
#[derive(Clone, Copy, Debug, Default)]
pub struct Args<'a>(pub &'a [u8]);

impl<'a> Args<'a> {
    #[inline(always)]
    pub fn push_key(records: &mut Vec<u8>, name: &[u8]) {
        Self::push(records, name.len() as u64, name);
    }

    #[inline]
    pub fn push_word(records: &mut Vec<u8>, word: &[u8]) {
        let word = &word[..word.len().min(MAX_WORD_BYTES)];
        Self::push(records, word.len() as u64 | u64::from(WORD), word);
    }

    #[inline(always)]
    fn push(records: &mut Vec<u8>, header: u64, text: &[u8]) {
        records.extend_from_slice(&header.to_le_bytes());
        records.extend_from_slice(text);
    }

    /// Notes the bytes brought to the key whose record opens `records`.
    #[inline]
    pub fn set_brought(records: &mut [u8], bytes: u64) {
        let bytes = u32::try_from(bytes).unwrap_or(u32::MAX);
        records[HEADER / 2..HEADER].copy_from_slice(&bytes.to_le_bytes());
    }

    /// Moves past the next key, and returns its name and the bytes brought to it.
    #[inline(always)]
    pub fn next_key(&mut self) -> Option<(&'a [u8], u32)> {
        loop {
            if let ArgRecord::Key { name, brought } = self.next()? {
                return Some((name, brought));
            }
        }
    }

    pub fn keys(mut self) -> impl Iterator<Item = &'a [u8]> + Clone {
        std::iter::from_fn(move || self.next_key().map(|(name, _)| name))
    }

    pub fn words(self) -> impl Iterator<Item = &'a [u8]> {
        self.filter_map(|record| match record {
            ArgRecord::Word(word) => Some(word),
            ArgRecord::Key { .. } => None,
        })
    }

    /// The `index`th word, or nothing.
    pub fn word(self, index: usize) -> &'a [u8] {
        self.words().nth(index).unwrap_or_default()
    }

    pub fn integer(self, index: usize) -> Option<i64> {
        parse_integer(self.word(index))
    }

    pub fn has(self, option: &str) -> bool {
        self.words().any(|word| is_option(word, option))
    }

    /// Whether a SET with these options leaves its key with an expiry, or with the one that it had.
    pub fn sets_expiry(self) -> bool {
        let options = ["EX", "PX", "EXAT", "PXAT", "KEEPTTL"];
        self.words()
            .any(|word| options.iter().any(|option| word.eq_ignore_ascii_case(option.as_bytes())))
    }

    /// The words after `option`.
    pub fn after(self, option: &str) -> impl Iterator<Item = &'a [u8]> {
        self.words().skip_while(move |word| !is_option(word, option)).skip(1)
    }
}

impl<'a> Iterator for Args<'a> {
    type Item = ArgRecord<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        let (header, rest) = self.0.split_first_chunk::<HEADER>()?;
        let header = u64::from_le_bytes(*header);
        let (tagged_len, brought) = (header as u32, (header >> 32) as u32);
        let (text, rest) = rest.split_at_checked((tagged_len & !WORD) as usize)?;
        self.0 = rest;
        Some(match tagged_len & WORD {
            0 => ArgRecord::Key { name: text, brought },
            _ => ArgRecord::Word(text),
        })
    }
}
