//! Sizes as redis.conf writes them: `1k` is 1000 bytes and `1kb` is 1024.

use std::{fmt, str::FromStr};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Size(pub u64);

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not a size")]
pub struct NotASize(String);

impl NotASize {
    pub const HELP: &str = "write a whole number and a unit, such as \"50kb\"; the units are b, k, kb, m, mb, g and gb";
}

const UNITS: [(&str, u64); 7] = [
    ("gb", 1 << 30),
    ("g", 1_000_000_000),
    ("mb", 1 << 20),
    ("m", 1_000_000),
    ("kb", 1 << 10),
    ("k", 1_000),
    ("b", 1),
];

impl FromStr for Size {
    type Err = NotASize;

    fn from_str(text: &str) -> Result<Self, NotASize> {
        let trimmed = text.trim();
        let unit = trimmed.trim_start_matches(|character: char| character.is_ascii_digit());
        let number = trimmed[..trimmed.len() - unit.len()].parse::<u64>().ok();
        let unit = if unit.is_empty() { "b" } else { unit.trim_start() };
        let factor = UNITS.iter().find(|(name, _)| name.eq_ignore_ascii_case(unit));
        number
            .zip(factor)
            .and_then(|(number, (_, factor))| number.checked_mul(*factor))
            .map(Self)
            .ok_or_else(|| NotASize(text.into()))
    }
}

/// The shortest exact spelling.
impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let fits = |(_, factor): &(_, u64)| self.0 >= *factor && self.0.is_multiple_of(*factor);
        let (unit, factor) = UNITS.into_iter().find(fits).unwrap_or(("b", 1));
        write!(f, "{}{unit}", self.0 / factor)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn units_follow_redis_conf() {
        for (text, bytes) in [
            ("1k", 1000),
            ("1kb", 1024),
            ("50 KB", 51_200),
            ("2Mb", 2 << 20),
            (" 7 ", 7),
            ("0b", 0),
        ] {
            assert_eq!(text.parse::<Size>().unwrap(), Size(bytes), "{text}");
            assert_eq!(Size(bytes).to_string().parse::<Size>().unwrap(), Size(bytes));
        }
    }

    #[test]
    fn anything_else_is_refused() {
        for text in ["", "kb", "5 megs", "-1", "1.5mb", "1,000", "99999999999gb"] {
            assert!(text.parse::<Size>().is_err(), "{text}");
        }
    }
}
