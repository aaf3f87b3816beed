//! Which part of a key a read asks for, as its arguments say.

use super::{Args, KeyType, MAX_WORDS, Returns, Spec, args::MAX_WORD_BYTES};
use crate::resp::{is_option, parse_integer};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Part<'a> {
    pub span: Span<'a>,
    /// From a LIMIT or a COUNT.
    skip: u64,
    most: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Span<'a> {
    All,
    /// Both are included, and count from the end if negative.
    Positions(i64, i64),
    /// So many random elements, however few there are.
    Repeats(u64),
    /// Between two scores or names of a sorted set. Only the server knows how many lie there, and
    /// `counter` is the command that asks.
    Between {
        counter: &'static str,
        min: &'a [u8],
        max: &'a [u8],
    },
    /// Between two IDs of a stream. With `after`, the start itself is left out.
    Entries {
        after: bool,
        start: &'a [u8],
        end: &'a [u8],
    },
}

impl<'a> Part<'a> {
    /// What is asked of the `index`th key. `None` if that is little, or cannot be told.
    pub fn asked(spec: &Spec, args: Args<'a>, index: u32) -> Option<Self> {
        // Looking for an option walks all the keys too, so it is not done for each of many.
        let is_ranged = || args.has("BYSCORE") || args.has("BYLEX");
        let span = match spec.returns {
            Returns::Little => return None,
            Returns::Sorted if args.keys().nth(1).is_some() => return None,
            Returns::Difference if index > 0 => return None,
            Returns::Positions if !is_ranged() => {
                Span::Positions(args.integer(0)?, args.integer(1)?)
            }
            Returns::Positions | Returns::Between => between(spec, args)?,
            Returns::Sample => {
                let count = args.integer(0)?;
                let span = if count < 0 { Span::Repeats(count.unsigned_abs()) } else { Span::All };
                return Some(Self { span, skip: 0, most: count.unsigned_abs() });
            }
            Returns::Following if index >= MAX_WORDS => return None,
            Returns::Following => match args.after("STREAMS").nth(index as usize)? {
                id if is_stream_start(id) => Span::All,
                id if args.keys().nth(1).is_none() => {
                    Span::Entries { after: true, start: id, end: b"+" }
                }
                _ => return None,
            },
            Returns::Sorted => Span::All,
            _ => return Some(Self { span: Span::All, skip: 0, most: u64::MAX }),
        };
        let numbers = |option| args.after(option).map_while(parse_integer);
        let mut limit = numbers("LIMIT");
        let (skip, most) = match (limit.next(), limit.next(), numbers("COUNT").next()) {
            (Some(skip), Some(most), _) if skip >= 0 || spec.returns == Returns::Sorted => {
                (skip, most)
            }
            (Some(_), ..) => (0, 0),
            // To XREAD a count of zero means no limit, and to XRANGE no entries.
            (.., Some(..=0)) if spec.returns == Returns::Following => (0, -1),
            (.., Some(most)) => (0, most.max(0)),
            _ => (0, -1),
        };
        Some(Self { span, skip: skip.max(0) as u64, most: most.try_into().unwrap_or(u64::MAX) })
    }

    /// Whether it is all of a key, whatever its length.
    pub fn is_whole(&self) -> bool {
        matches!(self.span, Span::All | Span::Positions(0, -1))
            && (self.skip, self.most) == (0, u64::MAX)
    }

    /// How much it comes to, of a key with this length. For a span between two scores, names or IDs,
    /// `counted` is how many lie there; without it, this is the most that there could be.
    pub fn of(&self, length: u64, counted: Option<u64>) -> u64 {
        let spanned = match self.span {
            Span::All => length,
            Span::Positions(first, last) => positions(length, first, last),
            Span::Repeats(count) => count * length.min(1),
            Span::Between { .. } | Span::Entries { .. } => counted.unwrap_or(length),
        };
        spanned.saturating_sub(self.skip).min(self.most)
    }
}

/// How many of `length` things lie from `first` to `last`.
pub fn positions(length: u64, first: i64, last: i64) -> u64 {
    let length = length as i64;
    let position = |at: i64| if at < 0 { at.saturating_add(length) } else { at };
    let span = position(last).min(length - 1).saturating_sub(position(first).max(0));
    span.saturating_add(1).max(0) as u64
}

fn between<'a>(spec: &Spec, args: Args<'a>) -> Option<Span<'a>> {
    let is_reversed = spec.name.contains("REV") || args.has("REV");
    let (min, max) = (args.word(is_reversed.into()), args.word((!is_reversed).into()));
    if spec.key_type == Some(KeyType::Stream) {
        let is_all = is_stream_start(min) && max == b"+";
        return Some(if is_all {
            Span::All
        } else {
            Span::Entries { after: false, start: min, end: max }
        });
    }
    let is_any = |end, spellings: &[&str]| spellings.iter().any(|open| is_option(end, open));
    if is_any(min, &["-", "-inf"]) && is_any(max, &["+", "+inf", "inf"]) {
        return Some(Span::All);
    }
    let is_by_name = spec.name.ends_with("BYLEX") || args.has("BYLEX");
    let counter = if is_by_name { "ZLEXCOUNT" } else { "ZCOUNT" };
    // A longer word has been cut short.
    (min.len().max(max.len()) < MAX_WORD_BYTES).then_some(Span::Between { counter, min, max })
}

fn is_stream_start(id: &[u8]) -> bool {
    matches!(id.strip_prefix(b"(").unwrap_or(id), b"-" | b"0" | b"0-0")
}
