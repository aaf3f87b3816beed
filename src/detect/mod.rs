//! Turns requests and replies into knowledge of hot and big keys. No I/O and no clock.
//!
//! Counting goes to a [`Tally`] that each worker owns, and reaches the [`Timeline`] once a second.
//! Sizes go to the one [`KeyTable`] at once, because a later command on any thread may outdate them.

mod caller;
mod evidence;
mod key_table;
mod observer;
mod size;
mod snapshot;
mod summary;
mod tally;
mod timeline;
mod traffic;

pub use caller::{Caller, CallerIndex};
pub use key_table::{KeyEntry, KeyTable, Touch};
pub use observer::{Observer, Parts, Request};
pub use size::{Certainty, KeySize, Level, Measure, Source};
pub use snapshot::Snapshot;
pub use summary::{Ranking, Row, Summary};
pub use tally::{BigReply, RuleHit, RuleTally, Tally};
pub use timeline::{MAX_WINDOW_SECONDS, Second, Timeline};
pub use traffic::{CommandStats, Connections, LATENCY_BUCKETS, Traffic, latency_bound};

/// A moment in microseconds since 1970, on a clock that never steps.
pub type Micros = u64;

pub const SECOND: Micros = 1_000_000;
