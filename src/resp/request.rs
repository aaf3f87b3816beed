//! Finds the arguments of each request, where Redis 7.0 would find them.
//!
//! That includes its leniency: it never checks the two bytes after a bulk, or the one after a
//! header's CR. Memory is bounded by one line or [`MAX_TEXT`], never by the size of a value.

use super::{inline::Words, parse_integer, pass, short_header, whole_string};
use memchr::memchr;

/// The most of one argument that is ever looked at, and the server's limit on an unfinished line.
pub const MAX_TEXT: usize = 64 * 1024;

/// Scratch space that an idle connection may keep.
const IDLE_CAPACITY: usize = 256;

/// The framer cannot go on from here.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Malformed {
    /// What was consumed makes every server answer with a protocol error and close.
    Rejected,
    /// An inline line that servers read differently.
    Ambiguous,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Begin {
    /// A request with this many arguments, its name included.
    Request(u32),
    /// A blank line or an empty array, which gets no reply.
    Empty,
    More,
    Malformed(Malformed),
}

#[derive(Debug, PartialEq, Eq)]
pub enum Arg<'a> {
    /// The next argument. `text` is its first [`MAX_TEXT`] bytes if they were asked for.
    Next {
        len: u64,
        text: &'a [u8],
    },
    /// The request's last byte has been consumed.
    End,
    More,
    Malformed(Malformed),
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum State {
    #[default]
    Between,
    CountLine,
    InlineLine,
    InlineWords,
    /// At the first byte of an argument's header.
    Header,
    HeaderLine,
    /// Collecting an argument's text.
    Text,
    /// Passing the rest of an argument that was already reported.
    Body,
}

#[derive(Default)]
pub struct RequestFramer {
    state: State,
    args_left: u32,
    len: u64,
    /// Bytes of the current argument still to come, with its line end.
    owed: u64,
    scratch: Vec<u8>,
    words: Words,
}

enum Line {
    Complete,
    Unfinished,
    TooLong,
}

impl RequestFramer {
    /// Whether [`Self::arg`], and not [`Self::begin`], is the call to make.
    #[inline]
    pub fn in_arguments(&self) -> bool {
        !matches!(self.state, State::Between | State::CountLine | State::InlineLine)
    }

    #[inline]
    pub fn is_between_requests(&self) -> bool {
        self.state == State::Between
    }

    /// How many more bytes the current argument has declared.
    pub fn bytes_owed(&self) -> u64 {
        self.owed
    }

    /// Reads the opening of a request from `input[*at..]`, and moves `at` past what it consumed.
    #[inline(always)]
    pub fn begin(&mut self, input: &[u8], at: &mut usize) -> Begin {
        if self.state == State::Between
            && let Some((count, rest)) = short_header(&input[*at..], b'*')
        {
            *at = input.len() - rest.len();
            return self.open(count as u32, State::Header);
        }
        self.begin_slowly(input, at)
    }

    /// Reads the next argument. Without `want_text` it is reported as soon as its length is known.
    #[inline(always)]
    pub fn arg<'a>(&'a mut self, input: &'a [u8], at: &mut usize, want_text: bool) -> Arg<'a> {
        if self.state == State::Header {
            if self.args_left == 0 {
                self.state = State::Between;
                return Arg::End;
            }
            if let Some((string, rest)) = whole_string(&input[*at..]) {
                *at = input.len() - rest.len();
                self.args_left -= 1;
                return Arg::Next {
                    len: string.len() as u64,
                    text: &string[..string.len().min(MAX_TEXT)],
                };
            }
        }
        self.arg_slowly(input, at, want_text)
    }

    /// Gives back scratch space that a long request left behind.
    #[inline]
    pub fn shrink(&mut self) {
        if self.scratch.capacity() + self.words.capacity() > IDLE_CAPACITY
            && self.is_between_requests()
        {
            *self = Self::default();
        }
    }

    #[inline(always)]
    fn open(&mut self, count: u32, state: State) -> Begin {
        self.args_left = count;
        self.state = if count == 0 { State::Between } else { state };
        if count == 0 { Begin::Empty } else { Begin::Request(count) }
    }

    fn begin_slowly(&mut self, input: &[u8], at: &mut usize) -> Begin {
        if self.state == State::Between {
            let Some(&first) = input.get(*at) else { return Begin::More };
            self.state = if first == b'*' { State::CountLine } else { State::InlineLine };
            self.scratch.clear();
        }
        match self.read_line(input, at) {
            Line::Complete => {}
            Line::Unfinished => return Begin::More,
            Line::TooLong => return Begin::Malformed(Malformed::Rejected),
        }
        if self.state == State::CountLine {
            return match self.header_number(b'*') {
                Some(count) if count <= i32::MAX.into() => {
                    self.open(count.max(0) as u32, State::Header)
                }
                _ => Begin::Malformed(Malformed::Rejected),
            };
        }
        match self.words.split(&self.scratch) {
            Ok(count) => self.open(count as u32, State::InlineWords),
            Err(malformed) => Begin::Malformed(malformed),
        }
    }

    fn arg_slowly<'a>(&'a mut self, input: &'a [u8], at: &mut usize, want_text: bool) -> Arg<'a> {
        loop {
            match self.state {
                State::Header | State::InlineWords if self.args_left == 0 => {
                    self.state = State::Between;
                    return Arg::End;
                }
                State::InlineWords => {
                    self.args_left -= 1;
                    let word = self.words.take();
                    let text = &word[..word.len().min(MAX_TEXT)];
                    return Arg::Next { len: word.len() as u64, text };
                }
                State::Header if *at == input.len() => return Arg::More,
                State::Header => {
                    self.scratch.clear();
                    self.state = State::HeaderLine;
                }
                State::HeaderLine => {
                    let len = match self.read_line(input, at) {
                        Line::Complete => self.header_number(b'$').filter(|len| *len >= 0),
                        Line::Unfinished => return Arg::More,
                        Line::TooLong => None,
                    };
                    let Some(len) = len else { return Arg::Malformed(Malformed::Rejected) };
                    self.len = len as u64;
                    self.owed = self.len + 2;
                    self.args_left -= 1;
                    self.scratch.clear();
                    self.state = State::Text;
                }
                State::Text => {
                    let wanted = if want_text { self.len.min(MAX_TEXT as u64) } else { 0 };
                    let mut missing = wanted.saturating_sub(self.scratch.len() as u64);
                    let text = pass(input, at, &mut missing);
                    self.scratch.extend_from_slice(text);
                    self.owed -= text.len() as u64;
                    if missing > 0 {
                        return Arg::More;
                    }
                    self.state = State::Body;
                    return Arg::Next { len: self.len, text: &self.scratch };
                }
                State::Body => {
                    pass(input, at, &mut self.owed);
                    if self.owed > 0 {
                        return Arg::More;
                    }
                    self.state = State::Header;
                }
                State::Between | State::CountLine | State::InlineLine => return Arg::End,
            }
        }
    }

    /// Collects a line in `scratch`. An inline line ends at LF, a header one byte after its CR.
    fn read_line(&mut self, input: &[u8], at: &mut usize) -> Line {
        let rest = &input[*at..];
        let end = if self.state == State::InlineLine {
            memchr(b'\n', rest).map(|lf| lf + 1)
        } else if self.scratch.last() == Some(&b'\r') {
            Some(1)
        } else {
            memchr(b'\r', rest).map(|cr| cr + 2)
        };
        let end = end.filter(|end| *end <= rest.len());
        let line = &rest[..end.unwrap_or(rest.len())];
        self.scratch.extend_from_slice(line);
        *at += line.len();
        match end {
            Some(_) => Line::Complete,
            None if self.scratch.len() > MAX_TEXT => Line::TooLong,
            None => Line::Unfinished,
        }
    }

    fn header_number(&self, marker: u8) -> Option<i64> {
        match &self.scratch[..] {
            [first, digits @ .., _, _] if *first == marker => parse_integer(digits),
            _ => None,
        }
    }
}
