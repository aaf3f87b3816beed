//! Traffic by hash tag. All keys of a tag are on one shard, which they can load with none being hot.

use super::{Family, rollup::Sample};
use crate::key::hash_tag;

const KEPT: usize = 48;

pub(super) fn roll_up<'a>(samples: impl Iterator<Item = (&'a [u8], &'a Sample)>) -> Vec<Family> {
    let tagged = samples.filter(|(name, _)| hash_tag(name).is_some());
    let tags = Family::gather(tagged, |name, tag| tag.extend(hash_tag(name).unwrap_or_default()));
    Family::leading(tags, KEPT)
}
