//! Finds a command by name: in the built-in table, or among those learnt from the upstream.

use super::{Access, Keys, Spec, Values, table};
use crate::resp::before_nul;
use std::sync::{LazyLock, OnceLock};

/// The most commands that are told apart. It bounds the series in the metrics.
pub const MAX_COMMANDS: usize = 1024;

/// A command's index in the tables that count it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CommandId(pub u16);

impl CommandId {
    /// Every command that is not known.
    pub const OTHER: Self = Self(0);
}

static OTHER: Spec = table::keyless("OTHER");

static BUILT_IN: LazyLock<Index> = LazyLock::new(|| {
    let specs = table::TABLE.iter().flat_map(|&(key_type, rows)| {
        rows.iter().flat_map(move |row| {
            row.name.split(' ').map(move |name| Spec { name, key_type, ..*row })
        })
    });
    Index::new(1, specs)
});

/// A command as the upstream describes it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Learnt {
    pub name: String,
    pub keys: Keys,
    pub writes: bool,
    /// The server refuses it when memory is full, so it brings data.
    pub grows: bool,
    pub blocks: bool,
}

pub struct Catalog {
    built_in: &'static Index,
    learnt: OnceLock<Index>,
}

impl Default for Catalog {
    fn default() -> Self {
        Self { built_in: &BUILT_IN, learnt: OnceLock::new() }
    }
}

impl Catalog {
    pub fn other() -> &'static Spec {
        &OTHER
    }

    #[inline(always)]
    pub fn find(&self, name: &[u8]) -> &'static Spec {
        self.built_in.find(name).unwrap_or_else(|| self.find_unusual(name))
    }

    #[cold]
    fn find_unusual(&self, name: &[u8]) -> &'static Spec {
        // Whether the server runs `SET\0x` depends on its hash seed, so assume that it might.
        let name = before_nul(name);
        self.indexes().find_map(|index| index.find(name)).unwrap_or(&OTHER)
    }

    pub fn get(&self, id: CommandId) -> &'static Spec {
        self.indexes().find_map(|index| index.get(id)).unwrap_or(&OTHER)
    }

    pub fn specs(&self) -> impl Iterator<Item = &'static Spec> {
        self.indexes().flat_map(|index| index.specs)
    }

    /// Adds the commands that the table lacks, and returns how many. Only the first call counts.
    pub fn learn(&self, commands: Vec<Learnt>) -> usize {
        let first_id = self.built_in.specs.len() + 1;
        let new = commands
            .into_iter()
            // Names become metric labels.
            .filter(|new| new.name.len() <= 64 && new.name.bytes().all(is_name_byte))
            .filter(|new| self.built_in.find(new.name.as_bytes()).is_none())
            .take(MAX_COMMANDS - first_id)
            .map(|new| Spec {
                keys: new.keys,
                values: match new.keys {
                    Keys::Range { first, .. } if new.grows => Values::From(first.saturating_add(1)),
                    _ => Values::None,
                },
                access: if new.writes { Access::Write } else { Access::Read },
                blocks: new.blocks,
                ..table::keyless(new.name.to_ascii_uppercase().leak())
            });
        self.learnt.get_or_init(|| Index::new(first_id, new)).specs.len()
    }

    fn indexes(&self) -> impl Iterator<Item = &Index> {
        [self.built_in].into_iter().chain(self.learnt.get())
    }
}

fn is_name_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"._-:".contains(&byte)
}

/// An open-addressed table that ignores case without copying the name.
///
/// Specs are made once and live as long as the process, so that queues can point at them for free.
struct Index {
    specs: &'static [Spec],
    slots: Box<[Option<&'static Spec>; Self::SLOTS]>,
}

impl Index {
    const SLOTS: usize = MAX_COMMANDS * 2;

    fn new(first_id: usize, specs: impl Iterator<Item = Spec>) -> Self {
        let numbered =
            specs.zip(first_id as u16..).map(|(spec, id)| Spec { id: CommandId(id), ..spec });
        let specs: &[Spec] = Vec::leak(numbered.collect());
        let mut slots = Box::new([None; Self::SLOTS]);
        for spec in specs {
            let mut slot = Self::first_slot(spec.name.as_bytes());
            while slots[slot].is_some() {
                slot = (slot + 1) % Self::SLOTS;
            }
            slots[slot] = Some(spec);
        }
        Self { specs, slots }
    }

    #[inline(always)]
    fn first_slot(name: &[u8]) -> usize {
        let ([first, .., before_last, last] | [first @ before_last, last]) = name else { return 0 };
        let sample = u32::from_le_bytes([*first, name[name.len() / 2], *before_last, *last]);
        let hash = (sample | 0x2020_2020).wrapping_add(name.len() as u32).wrapping_mul(0x9e37_79b1);
        (hash >> 16) as usize % Self::SLOTS
    }

    #[inline(always)]
    fn find(&self, name: &[u8]) -> Option<&'static Spec> {
        let mut slot = Self::first_slot(name);
        loop {
            let spec = self.slots[slot]?;
            let known = spec.name.as_bytes();
            if known.len() == name.len()
                && known.iter().zip(name).all(|(known, byte)| *known == byte.to_ascii_uppercase())
            {
                return Some(spec);
            }
            slot = (slot + 1) % Self::SLOTS;
        }
    }

    fn get(&self, id: CommandId) -> Option<&'static Spec> {
        self.specs.get(usize::from(id.0.checked_sub(self.specs.first()?.id.0)?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_command_is_found_once_by_name_in_any_case_and_by_id() {
        let catalog = Catalog::default();
        for spec in catalog.specs() {
            assert_eq!(catalog.find(spec.name.to_lowercase().as_bytes()).id, spec.id);
            assert_eq!(catalog.get(spec.id).name, spec.name);
        }
        assert_eq!(catalog.find(b"sEt\0x").name, "SET");
        for unknown in ["", "G", "GE", "GETT", "OTHER"] {
            assert_eq!(catalog.find(unknown.as_bytes()).id, CommandId::OTHER);
        }
    }

    #[test]
    fn learning_adds_only_new_well_named_commands_up_to_the_limit() {
        let catalog = Catalog::default();
        let keys = Keys::Range { first: 1, last: 1, step: 1 };
        let names = ["get".into(), "a\"b".into(), "json.set".into()];
        let commands = names.into_iter().chain((0..2_000).map(|n| format!("m.{n}")));
        let learnt = |name| Learnt { name, keys, writes: true, grows: true, blocks: false };
        catalog.learn(commands.map(learnt).collect());

        assert_eq!(catalog.find(b"GET").access, Access::Read);
        assert_eq!(catalog.find(b"a\"b").id, CommandId::OTHER);
        assert_eq!(catalog.get(catalog.find(b"Json.Set").id).values, Values::From(2));
        assert_eq!(catalog.specs().count() + 1, MAX_COMMANDS);
    }
}
