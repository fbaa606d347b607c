//! The `pollwire` command. Each subcommand is a module with its `Arguments` and a `run`.

mod bench;
mod compare;
mod ctl;
mod doctor;
mod failure;
mod gateway;
mod manuals;
mod sa;
mod serve;
mod signals;
mod supervisor;
mod table;
mod values;

use std::io;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use tracing::level_filters::LevelFilter;

use crate::failure::Failure;

/// A poll-mode userspace IP stack for RDMA fabrics.
#[derive(Parser)]
#[command(name = "pollwire", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// How much to say on standard error: off, error, warn, info, debug or trace
    #[arg(long, global = true, value_name = "LEVEL", default_value = "info")]
    #[arg(env = "POLLWIRE_LOG", display_order = 100)]
    log: LevelFilter,
}

#[derive(Subcommand)]
enum Command {
    Bench(Box<bench::Arguments>),
    Serve(serve::Arguments),
    Compare(compare::Arguments),
    Sa(sa::Arguments),
    Gateway(gateway::Arguments),
    Ctl(ctl::Arguments),
    Doctor(doctor::Arguments),
    Completions(manuals::Completions),
    Manuals(manuals::Manuals),
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    let log = tracing_subscriber::fmt().with_writer(io::stderr).with_max_level(cli.log);
    log.with_target(false).init();
    let outcome = match cli.command {
        Command::Bench(arguments) => bench::run(&arguments),
        Command::Serve(arguments) => serve::run(arguments),
        Command::Compare(arguments) => compare::run(arguments),
        Command::Sa(arguments) => sa::run(arguments),
        Command::Gateway(arguments) => gateway::run(arguments),
        Command::Ctl(arguments) => ctl::run(arguments),
        Command::Doctor(arguments) => doctor::run(arguments),
        Command::Completions(arguments) => manuals::completions(arguments, Cli::command()),
        Command::Manuals(arguments) => manuals::manuals(arguments, Cli::command()),
    };
    outcome.map_or_else(Failure::report, |()| ExitCode::SUCCESS)
}
