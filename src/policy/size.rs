//! What a request would come to, given the sizes of its keys.

use super::Breach;
use crate::{
    command::{Args, KeyType, Part, Returns, Span, Spec},
    config::RuleEffect,
    detect::{Gauge, Micros},
    resp::parse_integer,
};

/// A few large elements can hold most of a key's bytes, so a share of this many is not judged.
const SMALL_RANGE: u64 = 100;

/// Taken off each element where the fields of a hash are left out, so as to err low.
const FIELD_NAME_BYTES: u64 = 64;

const MAX_ENTRIES_COUNTED: u64 = 20_001;
const RECENT_MILLIS: u64 = 60_000;

/// What to make of a key whose size is not known, and of a range that has not been counted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Assume {
    Worst,
    Best,
}

#[derive(Clone, Copy)]
pub struct SizedCall<'a> {
    pub spec: &'static Spec,
    pub args: Args<'a>,
    pub keys: u32,
    /// How many elements lie in its range of scores, names or IDs, if the server has said.
    pub counted: Option<u64>,
}

/// The fewest of a key's elements that are over a read limit.
pub fn fewest_over(effect: RuleEffect, gauge: &Gauge) -> u64 {
    let within = match effect {
        RuleEffect::MaxReadElements(limit) => limit,
        RuleEffect::MaxRead(limit) => {
            (limit.0 as f64 * gauge.length as f64 / gauge.bytes.max(1) as f64).ceil() as u64
        }
        _ => 0,
    };
    within.saturating_add(1)
}

impl SizedCall<'_> {
    /// How it would break a size rule. `known` has each key's index, gauge and length.
    pub fn breach(
        &self,
        effect: RuleEffect,
        mut known: impl Iterator<Item = (u32, Gauge, u64)>,
        assume: Assume,
    ) -> Option<Breach> {
        match effect {
            RuleEffect::MaxElements(limit) => {
                let (_, _, elements) = known.next()?;
                (elements >= limit && self.may_grow(elements))
                    .then_some(Breach::Full { elements, limit })
            }
            RuleEffect::MaxReadElements(limit) => {
                let elements = self.total(known, assume, |_, elements, _| elements);
                (elements > limit).then_some(Breach::ReadElements { elements, limit })
            }
            RuleEffect::MaxRead(limit) => {
                let bytes = self
                    .total(known, assume, |gauge, part, length| self.bytes(gauge, part, length));
                (bytes > limit.0).then_some(Breach::ReadBytes { bytes, limit: limit.0 })
            }
            _ => None,
        }
    }

    /// Whether it reads a range that only the server can count.
    pub fn reads_range(&self) -> bool {
        let span = Part::asked(self.spec, self.args, 0).map(|part| part.span);
        matches!(span, Some(Span::Between { .. } | Span::Entries { .. }))
    }

    /// The command that counts its range, as far as `most`, unless that is not worth asking.
    ///
    /// A stream has no such command, so its entries are read. That is not done for those of the
    /// last minute, which is what a consumer that keeps up asks for with every poll.
    pub fn counting_command(&self, most: u64, now: Micros) -> Option<Vec<Vec<u8>>> {
        let key = self.args.keys().next()?;
        let words = match Part::asked(self.spec, self.args, 0)?.span {
            Span::Between { counter, min, max } => {
                [counter.as_bytes(), key, min, max].map(Vec::from).into()
            }
            Span::Entries { after, start, end } => {
                let millis = start.split(|byte| b"(-".contains(byte)).find(|part| !part.is_empty());
                let millis = millis.map_or(Some(0), parse_integer)?.unsigned_abs();
                if most > MAX_ENTRIES_COUNTED || millis.saturating_add(RECENT_MILLIS) > now / 1000 {
                    return None;
                }
                let (start, most) = ([&b"("[..after.into()], start].concat(), most.to_string());
                [b"XRANGE", key, &start, end, b"COUNT", most.as_bytes()].map(Vec::from).into()
            }
            _ => return None,
        };
        Some(words)
    }

    fn may_grow(&self, length: u64) -> bool {
        match self.spec.key_type {
            Some(KeyType::Zset) => !self.args.has("XX"),
            Some(KeyType::Stream) => {
                let cap = self.args.after("MAXLEN").find_map(parse_integer);
                !self.args.has("MINID") && cap.is_none_or(|cap| cap.unsigned_abs() > length)
            }
            _ => true,
        }
    }

    fn total(
        &self,
        known: impl Iterator<Item = (u32, Gauge, u64)>,
        assume: Assume,
        measure: impl Fn(&Gauge, u64, u64) -> u64,
    ) -> u64 {
        let counted = self.counted.or((assume == Assume::Best).then_some(0));
        let mut keys = 0;
        let amounts = known.inspect(|_| keys += 1).map(|(index, gauge, length)| {
            let part = Part::asked(self.spec, self.args, index);
            part.map_or(0, |part| measure(&gauge, part.of(length, counted), length))
        });
        match self.spec.returns {
            // The keys may hold the same members.
            Returns::Union => amounts.max().unwrap_or(0),
            // The server goes through the smallest key only.
            Returns::Intersection => {
                amounts.min().filter(|_| keys == self.keys || assume == Assume::Worst).unwrap_or(0)
            }
            _ => amounts.fold(0, u64::saturating_add),
        }
    }

    /// The payload of `part` of a key's `length`.
    fn bytes(&self, gauge: &Gauge, part: u64, length: u64) -> u64 {
        let bytes = (gauge.bytes as f64 * part as f64 / gauge.length.max(1) as f64) as u64;
        match self.spec.returns {
            _ if gauge.key_type == KeyType::String => part,
            _ if part < length && part <= SMALL_RANGE => 0,
            Returns::Values => bytes.saturating_sub(length.saturating_mul(FIELD_NAME_BYTES)),
            _ => bytes,
        }
    }
}
