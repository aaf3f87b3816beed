//! Real servers, the real binary and raw clients, for the tests and the benchmarks.

// Each of those uses a part of this.
#![allow(dead_code, unused_imports)]

mod client;
mod cluster;
mod hook;
mod meddler;
mod past;
mod pki;
mod policies;
mod process;
mod proxy;
mod sentinel;
mod server;
mod wire;
mod zipf;

pub use client::{Client, command, each, many};
pub use cluster::Cluster;
pub use hook::Hook;
pub use meddler::Meddler;
pub use past::{fill_history, full_step};
pub use pki::{Pki, strs};
pub use policies::{hundred_rules, twenty_groups};
pub use process::{Process, eventually, free_port, get_program};
pub use proxy::{Proxy, binary, http_client, outcome, rule};
pub use sentinel::Watched;
pub use server::{Server, each_kind, each_server};
pub use wire::Wire;
pub use zipf::Zipf;
