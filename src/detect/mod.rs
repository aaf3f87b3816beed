//! Turns requests and replies into knowledge of hot and big keys. No I/O and no clock.
//!
//! Counting goes to a [`Tally`] that each worker owns, and reaches the [`Timeline`] once a second.
//! Sizes go to the one [`KeyTable`] at once, because a later command on any thread may outdate them.

mod caller;
mod evidence;
mod family;
mod keepsake;
mod key_entry;
mod key_table;
mod observer;
mod patterns;
mod probing;
mod rollup;
mod rule_tally;
mod silence;
mod size;
mod snapshot;
mod summary;
mod suspects;
mod tags;
mod tally;
mod timeline;
mod traffic;
mod untimed;
mod watchlist;

pub use caller::{Caller, CallerIndex, CallerStats};
pub use family::{Family, FamilyStats};
pub use keepsake::Keepsake;
pub use key_entry::{Gauge, Growth, KeyEntry, Touch};
pub use key_table::KeyTable;
pub use observer::{Observer, Parts, Request};
pub use patterns::{Patterns, rough_pattern};
pub use probing::{Inquiries, ProbeState, Probing, Urgent};
pub use rule_tally::{RuleHit, RuleTally};
pub use silence::{Clues, Deed, Exertion, Pulse, Silence, Wait};
pub use size::{Certainty, Expiry, KeySize, Level, MEMORY_SAMPLES, Measure, Reading, Source};
pub use snapshot::Snapshot;
pub use summary::{Ranking, Row, Summary};
pub use suspects::{Inquiry, Suspects};
pub use tally::{BigReply, Tally};
pub use timeline::{MAX_WINDOW_SECONDS, Second, Timeline};
pub use traffic::{
    CommandStats, Connections, LATENCY_BUCKETS, Limit, Load, Savings, Traffic, latency_bound,
};
pub use untimed::{Untimed, UntimedKey};
pub use watchlist::{Watch, Watchlist};

/// A moment in microseconds since 1970, on a clock that never steps.
pub type Micros = u64;

pub const SECOND: Micros = 1_000_000;
