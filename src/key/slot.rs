//! Where a Cluster keeps a key.

use super::MAX_NAME;
use memchr::memchr;

pub const SLOTS: usize = 16_384;

/// The part in braces that alone decides a key's slot, if it has one.
pub fn hash_tag(name: &[u8]) -> Option<&[u8]> {
    let rest = &name[memchr(b'{', name)? + 1..];
    Some(&rest[..memchr(b'}', rest)?]).filter(|tag| !tag.is_empty())
}

/// `None` for a name that may have been abridged, unless its hash tag is still there.
pub fn slot(name: &[u8]) -> Option<u16> {
    (name.len() != MAX_NAME || hash_tag(name).is_some())
        .then(|| redis_protocol::redis_keyslot(name))
}
