//! A transparent Redis and Valkey proxy that finds hot and big keys and guards writes.
//!
//! The modules come in four layers, and imports only point down. `docs/architecture.md` has the map.

// Faces: they present, and decide nothing.
pub mod admin;
pub mod cli;
pub mod demo;
pub mod top;

// Services: they own the sockets, threads, files and clock.
pub mod clock;
mod data_folder;
pub mod doctor;
pub mod history;
pub mod net;
pub mod notify;
pub mod probe;
pub mod proxy;
pub mod renewable;
pub mod tls;
pub mod upstream;

// Logic: bytes and a time in, decisions out.
pub mod alert;
pub mod cache;
pub mod detect;
pub mod policy;
pub mod report;
pub mod session;
pub mod stall;
pub mod topology;

// Vocabulary.
pub mod budget;
pub mod command;
pub mod config;
pub mod key;
pub mod resp;
pub mod sketch;
