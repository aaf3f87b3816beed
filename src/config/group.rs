//! Named families of keys, and the levels that keys are judged by.

use super::{Fault, Written, check_name, check_patterns, parse_limit};
use serde::Deserialize;

pub const MAX_GROUPS: usize = 200;
const MAX_OWNER_BYTES: usize = 128;

/// A key is over this when it has more bytes, or more elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bound {
    pub bytes: u64,
    pub elements: u64,
}

impl Bound {
    pub const NONE: Self = Self { bytes: u64::MAX, elements: u64::MAX };

    #[inline(always)]
    pub fn is_passed(self, bytes: u64, elements: u64) -> bool {
        (bytes > self.bytes) | (elements > self.elements)
    }

    /// The bound that a key passes if it passes either.
    pub fn or(self, other: Self) -> Self {
        Self { bytes: self.bytes.min(other.bytes), elements: self.elements.min(other.elements) }
    }
}

/// Where large, big and critical begin.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Levels(pub [Bound; 3]);

impl Levels {
    pub const DEFAULT: Self = Self([
        Bound { bytes: 10 << 10, elements: 5_000 },
        Bound { bytes: 100 << 10, elements: 50_000 },
        Bound { bytes: 10 << 20, elements: 100_000 },
    ]);

    pub const fn lowest(&self) -> Bound {
        self.0[0]
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Group {
    pub name: String,
    pub keys: Vec<String>,
    pub owner: Option<String>,
    pub levels: Levels,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct WrittenGroup {
    pub name: String,
    keys: Option<Written>,
    owner: Option<String>,
    #[serde(default)]
    large: WrittenBound,
    #[serde(default)]
    big: WrittenBound,
    #[serde(default)]
    critical: WrittenBound,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a level such as { bytes = \"1mb\", elements = 20000 }")]
struct WrittenBound {
    bytes: Option<Written>,
    elements: Option<Written>,
}

const LEVEL_NAMES: [&str; 3] = ["large", "big", "critical"];

impl WrittenGroup {
    pub fn check(&self) -> Result<Group, Fault> {
        check_name(&self.name)?;
        let no_keys = || Fault::new("name", "it has no keys", "add keys = [\"cart:*\"]");
        let keys = check_patterns("keys", self.keys.as_ref().ok_or_else(no_keys)?)?;
        let is_plain = |owner: &str| {
            owner.len() <= MAX_OWNER_BYTES && crate::key::escape(owner.as_bytes()) == owner
        };
        if !self.owner.as_deref().is_none_or(is_plain) {
            let help = "use up to 128 bytes of plain text, without quotes or backslashes";
            return Err(Fault::new("owner", "this is not a valid owner", help));
        }
        let (mut bytes, mut elements) = ([None; 3], [None; 3]);
        for (level, bound) in [&self.large, &self.big, &self.critical].into_iter().enumerate() {
            let field = LEVEL_NAMES[level];
            let size = bound.bytes.as_ref().map(|size| parse_limit(&size.text()));
            bytes[level] =
                size.transpose().map_err(|fault| Fault::at(field, fault))?.map(|size| size.0);
            elements[level] =
                bound.elements.as_ref().map(|count| count.count(field)).transpose()?;
        }
        let bytes = in_order(bytes, Levels::DEFAULT.0.map(|bound| bound.bytes))?;
        let elements = in_order(elements, Levels::DEFAULT.0.map(|bound| bound.elements))?;
        let levels =
            [0, 1, 2].map(|level| Bound { bytes: bytes[level], elements: elements[level] });
        Ok(Group {
            name: self.name.clone(),
            keys,
            owner: self.owner.clone(),
            levels: Levels(levels),
        })
    }
}

/// Fills in the defaults, moved as far as it takes to keep the levels in order.
fn in_order(given: [Option<u64>; 3], defaults: [u64; 3]) -> Result<[u64; 3], Fault> {
    let mut bounds = defaults;
    for level in 0..3 {
        let floor = given[..level].iter().flatten().max().copied().unwrap_or(0);
        let ceiling = given[level + 1..].iter().flatten().min().copied().unwrap_or(u64::MAX);
        bounds[level] = given[level].unwrap_or(defaults[level].min(ceiling).max(floor));
        if bounds[level] < floor {
            let complaint = format!("{} begins below a lesser level", LEVEL_NAMES[level]);
            return Err(Fault::new(
                LEVEL_NAMES[level],
                complaint,
                "order them large, big, critical",
            ));
        }
    }
    Ok(bounds)
}
