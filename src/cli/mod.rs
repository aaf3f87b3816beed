//! The command line. Results go to stdout; logs and errors to stderr.

mod alert;
mod args;
mod doctor;
mod output;
mod proxy_args;
mod restart;
mod rule;
mod serve;
mod show;

use args::{Cli, Command};
use clap::Parser;
use std::{io, process::ExitCode};

/// A call that was wrong, as opposed to one that failed.
#[derive(Debug, thiserror::Error)]
#[error("{complaint}\n  help: {help}")]
struct WrongCall {
    complaint: String,
    help: &'static str,
}

impl From<(String, &'static str)> for WrongCall {
    fn from((complaint, help): (String, &'static str)) -> Self {
        Self { complaint, help }
    }
}

pub fn main() -> ExitCode {
    let result = match Cli::parse().command {
        Command::Proxy(args) => serve::proxy(*args),
        Command::Demo(args) => serve::demo(args),
        Command::Top(target) => target.client().and_then(|client| crate::top::run(client, None)),
        Command::Hot { ranked, shard } => show::hot(&ranked, shard.node.as_deref()),
        Command::Big(args) => show::big(&args),
        Command::Groups(args) => show::groups(&args),
        Command::Callers(args) => show::callers(&args),
        Command::Nodes(args) => show::nodes(&args),
        Command::Stalls(args) => show::stalls(&args),
        Command::Alert(command) => alert::run(&command),
        Command::Page(args) => show::page(&args),
        Command::Key(args) => show::key(&args),
        Command::Rule(command) => rule::run(&command),
        Command::Doctor(args) => doctor::run(&args),
        Command::Status(args) => show::status(&args),
        Command::Check(args) => show::check(&args),
    };
    let Err(error) = result else { return ExitCode::SUCCESS };
    // The reader has seen enough, as `head` does.
    if error
        .downcast_ref::<io::Error>()
        .is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
    {
        return ExitCode::SUCCESS;
    }
    eprintln!("error: {error:#}");
    ExitCode::from(if error.is::<WrongCall>() { 2 } else { 1 })
}
