//! The keys near a limit, in a form that outlives the process. After a restart they are only
//! suspects: a length is asked before anything is refused.

use super::{Certainty, KeyEntry, KeyTable, Measure, Micros, Source};
use crate::{
    command::KeyType,
    key::{escape, unescape},
};
use serde::{Deserialize, Serialize};

const FORMAT_VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
pub struct Keepsake {
    version: u32,
    keys: Vec<Kept>,
}

#[derive(Serialize, Deserialize)]
struct Kept {
    key: String,
    db: u32,
    #[serde(rename = "type")]
    key_type: KeyType,
    bytes: Option<u64>,
    elements: Option<u64>,
}

impl Keepsake {
    /// Leaves out the keys whose names are secret.
    pub fn of(table: &KeyTable, is_secret: impl Fn(&[u8]) -> bool) -> Self {
        let keep = |entry: KeyEntry| {
            let [bytes, elements] =
                [entry.size.bytes, entry.size.elements].map(|measure| Some(measure?.value));
            Some(Kept {
                key: escape(&entry.key.name),
                db: entry.key.db,
                key_type: entry.size.key_type?,
                bytes,
                elements,
            })
        };
        let entries = table.select(usize::MAX, |entry| (entry.pressure() > 0).then_some(()));
        let entries = entries.into_iter().filter(|entry| !is_secret(&entry.key.name));
        Self { version: FORMAT_VERSION, keys: entries.filter_map(keep).collect() }
    }

    pub fn is_empty(&self) -> bool {
        self.keys.is_empty()
    }

    pub fn from_stored(text: &str) -> Result<Self, String> {
        let keepsake: Self = serde_json::from_str(text).map_err(|error| error.to_string())?;
        match keepsake.version {
            FORMAT_VERSION => Ok(keepsake),
            version => Err(format!("it has format {version}, from a newer respguard")),
        }
    }

    pub fn to_stored(&self) -> String {
        serde_json::to_string(self).expect("it holds no map")
    }

    pub fn restore(&self, table: &KeyTable, now: Micros) {
        let estimate =
            |value| Measure { value, certainty: Certainty::Estimated, source: Source::Probe };
        for kept in &self.keys {
            table.update(table.hasher().key(kept.db, &unescape(&kept.key)), now, |entry| {
                entry.size.key_type = Some(kept.key_type);
                (entry.size.bytes, entry.size.elements) =
                    (kept.bytes.map(estimate), kept.elements.map(estimate));
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        config::{Rule, RuleEffect},
        detect::Watchlist,
        key::KeyHasher,
    };

    #[test]
    fn format_1_opens_whole() {
        let stored = r#"{"version":1,"keys":[{"key":"a\\xff","db":2,"type":"hash","bytes":null,"elements":90}]}"#;
        let table = KeyTable::new(KeyHasher::with_seed(1));
        table.watch(
            Watchlist::new(Vec::new(), &[Rule::new("r", RuleEffect::MaxElements(100))]).into(),
        );
        Keepsake::from_stored(stored).unwrap().restore(&table, 1);
        assert_eq!(Keepsake::of(&table, |_| false).to_stored(), stored);
        assert!(Keepsake::of(&table, |name| name == b"a\xff").is_empty());
    }
}
