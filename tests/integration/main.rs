//! respguard as its users meet it: the real binary, in front of real Redis and Valkey servers.

mod accuracy;
mod admin;
mod big_keys;
mod cli;
mod commands;
mod differential;
mod hot_keys;
mod lifecycle;
mod max_write;
#[cfg(target_os = "linux")]
mod memory;
mod session;
mod support;
mod transparency;
mod unlink;
