//! Keys are bytes: how they are named, shown and matched.

mod glob;
mod sieve;
mod slot;
mod spelling;

pub use glob::{Globs, Places, covers, fixed_start, literal_pattern};
pub use slot::{SLOTS, hash_tag, slot};
pub use spelling::{escape, unescape};

use std::{borrow::Cow, hash::Hasher};

/// The longest name that is tracked whole.
pub const MAX_NAME: usize = 1024;

/// Gives each key of each database the 64-bit identity that every table uses.
///
/// The seed is random, so that no client can choose keys that collide.
#[derive(Clone)]
pub struct KeyHasher {
    seed: u64,
    shared: foldhash::SharedSeed,
}

impl Default for KeyHasher {
    fn default() -> Self {
        Self::with_seed(fastrand::u64(..))
    }
}

impl KeyHasher {
    pub fn with_seed(seed: u64) -> Self {
        // The length is hashed by rotating this, so it must not be a number like 0 or 1.
        let scrambled = fastrand::Rng::with_seed(seed).u64(..);
        Self { seed: scrambled, shared: foldhash::SharedSeed::from_u64(seed) }
    }

    /// `name` must already be [`bounded`].
    #[inline(always)]
    pub fn key<'a>(&self, db: u32, name: &'a [u8]) -> Key<'a> {
        let mut hasher = foldhash::quality::FoldHasher::with_seed(self.seed, &self.shared);
        hasher.write(name);
        hasher.write_u32(db);
        Key { hash: hasher.finish(), db, name }
    }
}

/// On the hot path, a call that is not inlined takes the fields one by one. Passed whole, a key is
/// kept on the stack and read back in wider pieces than it was written in, which costs 10 ns.
#[derive(Clone, Copy, Debug)]
pub struct Key<'a> {
    pub hash: u64,
    pub db: u32,
    pub name: &'a [u8],
}

/// A key that outlives the request that named it.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct OwnedKey {
    pub db: u32,
    pub name: Box<[u8]>,
}

impl From<Key<'_>> for OwnedKey {
    fn from(key: Key) -> Self {
        Self { db: key.db, name: key.name.into() }
    }
}

/// The name under which a key is tracked: itself, or past [`MAX_NAME`] its start and a digest.
#[inline(always)]
pub fn bounded(name: &[u8]) -> Cow<'_, [u8]> {
    if name.len() <= MAX_NAME { Cow::Borrowed(name) } else { Cow::Owned(abridge(name)) }
}

/// FNV-1a, for what must come out the same on every instance and in every release.
pub fn lasting_hash(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0xcbf2_9ce4_8422_2325, |digest, byte| {
        (digest ^ u64::from(*byte)).wrapping_mul(0x100_0000_01b3)
    })
}

#[cold]
fn abridge(name: &[u8]) -> Vec<u8> {
    let tail = format!("...{:016x}", lasting_hash(name));
    [&name[..MAX_NAME - tail.len()], tail.as_bytes()].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_keys_that_differ_only_at_the_end_keep_different_names() {
        let (a, mut b) = (vec![b'k'; 10_000], vec![b'k'; 10_000]);
        b[9_999] = b'x';
        assert_ne!(bounded(&a), bounded(&b));
        assert_eq!(bounded(&a).len(), MAX_NAME);
    }

    #[test]
    fn similar_names_in_neighbouring_databases_do_not_collide() {
        let hasher = KeyHasher::with_seed(1);
        let hashes: std::collections::HashSet<_> = (0..16)
            .flat_map(|db| (0..5_000).map(move |n| (db, n.to_string())))
            .map(|(db, name)| hasher.key(db, name.as_bytes()).hash)
            .collect();
        assert_eq!(hashes.len(), 16 * 5_000);
    }
}
