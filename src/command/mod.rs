//! What respguard knows about commands: where their keys and values are, and what they do to a key.
//!
//! It is all data, in `table.rs`. A command that is not there passes through untouched.

mod args;
mod catalog;
mod identity;
mod layout;
mod part;
mod sharing;
mod table;

pub use args::{ArgRecord, Args, MAX_WORDS};
pub use catalog::{Catalog, CommandId, Learnt, MAX_COMMANDS};
pub use identity::{Credentials, Identity, LoginDigest, NodeId};
pub use layout::{Layout, Role};
pub use part::{Part, Span, positions};
pub use sharing::{Repeats, Share};

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug)]
pub struct Spec {
    pub id: CommandId,
    /// In capitals.
    pub name: &'static str,
    pub keys: Keys,
    pub values: Values,
    pub access: Access,
    /// The type of key that it works on, if only one.
    pub key_type: Option<KeyType>,
    pub effect: Effect,
    pub returns: Returns,
    pub control: Option<Control>,
    /// Its reply may take for ever, so it is counted when it is sent.
    pub blocks: bool,
    /// These follow from the rest.
    pub plain: Plain,
    pub share: Option<Share>,
    pub repeats: Option<Repeats>,
}

/// The requests of a command that have one key, first, and their values at fixed places. Most
/// traffic is like that, and can be read without a [`Layout`].
#[derive(Clone, Copy, Debug)]
pub struct Plain {
    /// The most arguments that such a request has, its name included. Zero if there is none.
    pub most_args: u32,
    pub first_value: u32,
    pub last_value: u32,
    pub needs_words: bool,
    pub names_fields: bool,
}

impl Plain {
    const NEVER: Self = Self {
        most_args: 0,
        first_value: 0,
        last_value: 0,
        needs_words: false,
        names_fields: false,
    };
}

/// Which arguments are keys. The command's name is argument 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Keys {
    None,
    /// A negative `last` counts from the end.
    Range {
        first: u8,
        last: i8,
        step: u8,
    },
    /// Argument `count_at` says how many follow; with `destination`, argument 1 is a key too.
    Counted {
        count_at: u8,
        step: u8,
        destination: bool,
    },
    /// The first half of what follows STREAMS.
    Streams,
    /// Argument 1, and whatever follows STORE among the options that start at `options_at`.
    WithStore {
        options_at: u8,
    },
    Migrate,
}

/// Which arguments are data brought to the key before them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Values {
    None,
    At(u8),
    /// Everything from this argument on that is not a key.
    From(u8),
    /// After leading options, the last of every so many: ZADD's and GEOADD's members.
    Members {
        stride: u8,
    },
    /// After XADD's options and ID.
    StreamEntry,
    /// After `FIELDS n`.
    Fields,
    /// After a script's keys, to which they belong jointly.
    ScriptArgs,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
    /// Writes its first key and reads the others.
    WriteFirst,
    /// Reads its first key and writes any other.
    WriteRest,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum KeyType {
    String,
    List,
    Set,
    Zset,
    Hash,
    Stream,
}

/// How a time is given or returned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimeForm {
    Seconds,
    Millis,
    UnixSeconds,
    UnixMillis,
}

/// What a command, with its reply, reveals about its keys' sizes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    /// Nothing. After a write, what was known is only an estimate.
    Unknown,
    /// A write that leaves the size alone.
    Keeps,
    /// Its keys are only declared: the script may do anything to them, or nothing.
    Script,

    /// Returns the whole value.
    ReadAll,
    /// Returns the whole string, and may change its expiry.
    ReadAndExpire,
    /// Returns one whole string for each key.
    ReadEach,
    /// Returns a range of positions, which may be the whole value.
    ReadRange,
    /// Returns what lies between two scores, names or IDs, which may be the whole value.
    ReadBetween,
    /// Returns random elements, distinct if their count is positive.
    ReadSample,
    /// Returns every field of a hash or every value, but not both.
    ReadHalf,
    /// Returns some data of the elements that it names.
    ReadElement,
    /// Returns a cursor and some elements.
    Scan,
    /// Returns some entries for each stream that it names.
    ReadStreams,
    /// Returns the length, whether or not it changed it.
    Length,
    /// Returns zero, or null, if none of its keys exists.
    Exists,
    /// Returns `none` or null if its key does not exist.
    Type,
    Ttl(TimeForm),

    /// SET, with all its options.
    Set,
    /// Replaces each string, unless it returns zero.
    SetEach,
    SetExpiring(TimeForm),
    /// Adds elements and returns the new length.
    Push,
    /// Adds those elements that are missing, and returns how many.
    Add,
    /// Adds or overwrites every element, and may return how many were new.
    Put,
    AddEntry,
    /// Returns how many elements it removed, or the values of the fields that it did.
    Remove,
    /// Returns the elements that it removed.
    Pop,
    /// Returns one of its keys' names, and the elements that it removed from that key.
    PopNamed,
    /// Keeps only a range of a list.
    Trim,
    /// Moves one element from its first key to its second.
    Transfer,
    /// Replaces the key that it writes, and returns the new length.
    Store,

    /// Its keys are gone afterwards, or hold only a number.
    Delete,
    /// Replaces its key with a value that was brought in serialized form.
    Restore,
    /// Deletes, unless it returns zero.
    DeleteIf,
    Rename,
    Copy,
    Move,
    Expire(TimeForm),
    Persist,
    FlushDb,
    FlushAll,
    SwapDb,
    /// Returns how far its connection's writes have got.
    Wait,
}

/// How much of its keys a read returns, which is what the read limits judge.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Returns {
    /// Nothing that grows with a key, or only what it also removes.
    Little,
    /// All of each key.
    Whole,
    /// Every field of a hash, without the values.
    Names,
    /// Every value of a hash, without the fields.
    Values,
    /// What lies between two positions, unless an option makes them scores or names.
    Positions,
    /// What lies between two scores, names or IDs.
    Between,
    Sample,
    /// What follows an ID in each stream.
    Following,
    /// A collection of any type, in order.
    Sorted,
    Union,
    Intersection,
    Difference,
}

/// The most that a command can take from a key that it writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Loss {
    Nothing,
    /// An element may become shorter.
    Bytes,
    Elements,
    /// What the key held is replaced or gone.
    Everything,
}

/// Commands that change the state of a connection, or the pairing of its replies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Control {
    Select,
    Auth,
    Hello,
    Reset,
    Quit,
    Multi,
    Exec,
    Discard,
    Watch,
    Unwatch,
    Client,
    /// It changes nothing, but its subcommand tells whether the reply has addresses.
    Cluster,
    Acl,
    Asking,
    /// READONLY and READWRITE.
    ReadOnly(bool),
    Script,
    Subscribe(Channels),
    Unsubscribe(Channels),
    /// What follows is not one reply for each request: MONITOR and replication.
    Unpaired,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Channels {
    Plain,
    Pattern,
    Shard,
}

impl KeyType {
    pub const ALL: [Self; 6] =
        [Self::String, Self::List, Self::Set, Self::Zset, Self::Hash, Self::Stream];

    /// The command that returns such a key's length in constant time.
    pub fn length_command(self) -> &'static str {
        ["STRLEN", "LLEN", "SCARD", "ZCARD", "HLEN", "XLEN"][self as usize]
    }

    /// What TYPE calls it.
    pub fn name(self) -> &'static str {
        ["string", "list", "set", "zset", "hash", "stream"][self as usize]
    }
}

impl Spec {
    fn plain_shape(&self) -> Plain {
        let Keys::Range { first: 1, last: last @ (1 | -1), .. } = self.keys else {
            return Plain::NEVER;
        };
        let (first_value, last_value) = match self.values {
            _ if self.control.is_some() || self.blocks => return Plain::NEVER,
            Values::None => (0, 0),
            Values::At(index) => (index.into(), index.into()),
            Values::From(index) => (index.into(), u32::MAX),
            _ => return Plain::NEVER,
        };
        let most_args = if last == 1 { u32::MAX } else { 2 };
        let (needs_words, names_fields) = (self.needs_words(), self.names_fields());
        Plain { most_args, first_value, last_value, needs_words, names_fields }
    }

    /// Whether the command writes its `index`th key.
    #[inline]
    pub fn writes(&self, index: u32) -> bool {
        match self.access {
            Access::Read => false,
            Access::Write => true,
            Access::WriteFirst => index == 0,
            Access::WriteRest => index > 0,
        }
    }

    /// Whether it can add elements to a collection without taking them from another.
    pub fn adds_elements(&self) -> bool {
        let may_insert = matches!(self.key_type, Some(KeyType::Hash | KeyType::Zset));
        matches!(self.effect, Effect::Push | Effect::Add | Effect::AddEntry)
            || (may_insert && self.values != Values::None)
    }

    /// Whether it can keep the server busy for long and still give a short reply.
    pub fn may_run_long(&self) -> bool {
        use Effect::*;
        const OTHERS: &str = "BITCOUNT DEBUG DEL KEYS LCS LREM MIGRATE SAVE SDIFF SINTER SINTERCARD SORT SORT_RO XTRIM ZDIFF ZINTER ZINTERCARD";
        matches!(self.effect, Script | Store | Trim | Copy | Restore | FlushDb | FlushAll)
            || self.name.starts_with("ZREMRANGE")
            || self.is_among(OTHERS)
    }

    /// What the command can take from its `index`th key.
    pub fn loss(&self, args: Args, index: u32) -> Loss {
        use Effect::*;
        // A key with less time to live may be gone before the commands behind this one run.
        let is_ahead = |form| match form {
            TimeForm::Seconds => args.integer(0) >= Some(5),
            TimeForm::Millis => args.integer(0) >= Some(5_000),
            TimeForm::UnixSeconds | TimeForm::UnixMillis => false,
        };
        match self.effect {
            _ if !self.writes(index) => Loss::Nothing,
            Set | SetEach | SetExpiring(_) | Store | Delete | DeleteIf | Restore => {
                Loss::Everything
            }
            Rename | Copy | Move => Loss::Everything,
            AddEntry if args.has("MAXLEN") || args.has("MINID") => Loss::Elements,
            Expire(form) if is_ahead(form) => Loss::Nothing,
            Keeps | Persist | Length | Push | Add | AddEntry => Loss::Nothing,
            Transfer if index > 0 => Loss::Nothing,
            Put => Loss::Bytes,
            Unknown if self.adds_elements() => Loss::Nothing,
            _ => Loss::Elements,
        }
    }

    /// The most elements that a request with `count` arguments in all can remove, if that is bounded.
    pub fn most_removed(&self, args: Args, count: u32) -> Option<u64> {
        match self.effect {
            Effect::Remove if ["HDEL", "SREM", "ZREM", "XDEL"].contains(&self.name) => {
                Some(count.saturating_sub(2).into())
            }
            Effect::Pop => Some(args.integer(0).map_or(1, i64::unsigned_abs)),
            Effect::PopNamed if !self.name.ends_with("MPOP") => Some(1),
            Effect::Transfer => Some(1),
            _ => None,
        }
    }

    /// Whether it can bring a key into being, apart from the commands that bring it data.
    pub fn creates(&self) -> bool {
        let is_counter =
            ["INCR", "DECR", "SETBIT", "PFADD"].iter().any(|name| self.name.starts_with(name));
        is_counter || matches!(self.effect, Effect::Store | Effect::Transfer | Effect::Copy)
    }

    /// Whether it empties or swaps whole databases.
    pub fn flushes(&self) -> bool {
        matches!(self.effect, Effect::FlushDb | Effect::FlushAll | Effect::SwapDb)
    }

    /// Whether a write is measured by the sum of its values rather than by the largest.
    #[inline]
    pub fn sums_values(&self) -> bool {
        matches!(self.key_type, Some(KeyType::Hash | KeyType::Stream))
    }

    /// Whether it names fields of a hash, which tell whether it touches the ones known to be large.
    #[inline]
    pub fn names_fields(&self) -> bool {
        use Effect::*;
        self.key_type == Some(KeyType::Hash)
            && matches!(self.effect, ReadElement | Add | Put | Remove)
    }

    /// Whether its options and numbers are needed to make sense of its reply.
    #[inline]
    pub fn needs_words(&self) -> bool {
        use Effect::*;
        self.control.is_some()
            || self.names_fields()
            || matches!(self.returns, Returns::Following | Returns::Sorted)
            || matches!(
                self.effect,
                ReadAndExpire
                    | ReadRange
                    | ReadBetween
                    | ReadSample
                    | Add
                    | Pop
                    | Scan
                    | Set
                    | SetEach
                    | SetExpiring(_)
                    | AddEntry
                    | Trim
                    | Copy
                    | Move
                    | Expire(_)
                    | SwapDb
                    | Wait
            )
    }
}
