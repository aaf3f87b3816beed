//! respguard as its users meet it: the real binary, in front of real Redis and Valkey servers.

mod accuracy;
mod admin;
mod alert_conditions;
mod alerts;
mod big_keys;
mod cache;
mod cache_races;
mod cli;
mod cluster;
mod commands;
mod differential;
mod doctor;
mod groups;
mod history;
mod hot_keys;
mod lifecycle;
mod max_write;
#[cfg(target_os = "linux")]
mod memory;
mod monitoring;
mod network;
mod operating;
mod pool;
mod prober;
mod refusals;
mod restart;
mod rules;
mod sentinel;
mod session;
mod size_rules;
mod stalls;
mod support;
mod tls;
mod transparency;
mod unlink;
