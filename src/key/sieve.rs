//! Tells, in about a cycle a byte, that a key holds none of a set of literals.
//!
//! This is shift-or over eight buckets at once. Each byte of the state stands for a place in a
//! literal, and each of its bits for a bucket; a clear bit means that everything up to that place
//! has matched. Literals in one bucket can lend each other bytes, so a yes is only a maybe.

const PLACES: usize = 8;
const BUCKETS: usize = 8;

#[derive(Debug)]
pub struct Sieve {
    /// For each byte, the places and buckets in which it cannot stand.
    rejects: Box<[u64; 256]>,
    /// Before a key's first byte, only the padding of short literals has matched.
    start: u64,
}

impl Sieve {
    /// No literal may be empty. Only the end of a long one is used.
    pub fn new(literals: &[Vec<u8>]) -> Self {
        let mut ends: Vec<_> = literals
            .iter()
            .map(|literal| &literal[literal.len().saturating_sub(PLACES)..])
            .collect();
        // Alike ones share a bucket, where they let the least through.
        ends.sort_unstable_by_key(|end| (end.len(), *end));
        ends.dedup();
        let mut sieve = Self { rejects: Box::new([u64::MAX; 256]), start: u64::MAX };
        for (index, end) in ends.iter().enumerate() {
            let bit = |place: usize| 1 << (place * BUCKETS + index * BUCKETS / ends.len());
            let padding = PLACES - end.len();
            let any_byte: u64 = (0..padding).map(bit).sum();
            sieve.start &= !any_byte;
            sieve.rejects.iter_mut().for_each(|rejects| *rejects &= !any_byte);
            for (byte, place) in end.iter().zip(padding..) {
                sieve.rejects[usize::from(*byte)] &= !bit(place);
            }
        }
        sieve
    }

    #[inline(always)]
    pub fn may_be_in(&self, key: &[u8]) -> bool {
        let (mut state, mut never_matched) = (self.start, u64::MAX);
        for byte in key {
            state = state << BUCKETS | self.rejects[usize::from(*byte)];
            never_matched &= state;
        }
        (never_matched >> ((PLACES - 1) * BUCKETS)) as u8 != u8::MAX
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_never_misses_a_literal_and_turns_most_other_keys_away() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut word = |lengths| -> Vec<u8> {
            (0..random.usize(lengths)).map(|_| random.u8(b'a'..=b'p')).collect()
        };
        let mut false_alarms = 0;
        for count in 1..40 {
            let literals: Vec<_> =
                (0..count).map(|_| word(if count % 2 == 0 { 1..12 } else { 5..12 })).collect();
            let sieve = Sieve::new(&literals);
            for literal in &literals {
                assert!(sieve.may_be_in(&[word(0..3), literal.clone(), word(0..3)].concat()));
            }
            false_alarms +=
                (0..100).filter(|_| count % 2 == 1 && sieve.may_be_in(&word(20..21))).count();
        }
        assert!(false_alarms < 100, "{false_alarms}");
    }
}
