//! A set of rules, by their places in one policy.

use smallvec::SmallVec;

#[derive(Clone, Debug, Default)]
pub struct RuleSet(SmallVec<[u64; 2]>);

impl RuleSet {
    /// From whether each rule is in it.
    pub fn of(members: impl Iterator<Item = bool>) -> Self {
        let mut words = SmallVec::new();
        for (place, _) in members.enumerate().filter(|(_, is_member)| *is_member) {
            words.resize(place / 64 + 1, 0);
            words[place / 64] |= 1 << (place % 64);
        }
        Self(words)
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline(always)]
    pub fn has(&self, place: usize) -> bool {
        self.0.get(place / 64).is_some_and(|word| word >> (place % 64) & 1 == 1)
    }

    /// Hands over the places that are in all three sets, in order.
    #[inline(always)]
    pub fn each_in_all([a, b, c]: [&Self; 3], mut visit: impl FnMut(u16)) {
        for (index, ((a, b), c)) in c.0.iter().zip(&b.0).zip(&a.0).enumerate() {
            let mut word = a & b & c;
            while word != 0 {
                visit((index as u32 * 64 + word.trailing_zeros()) as u16);
                word &= word - 1;
            }
        }
    }
}
