//! `pollwire gateway`.

use std::io::{self, Write};
use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use pollwire_gateway::{Config, Error, Gateway};
use pollwire_stack::runtime::{Idle, avoid};

use crate::failure::Failure;
use crate::{signals, supervisor};

/// Route between a fabric and Ethernet, as a configuration file describes
#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The configuration file
    file: PathBuf,
    /// Check the file and exit, without opening a port
    #[arg(long)]
    check: bool,
    /// What a core does without work, whatever the file says
    #[arg(long, value_name = "MODE", value_parser = idle())]
    idle: Option<Idle>,
}

pub(crate) fn run(arguments: Arguments) -> Result<(), Failure> {
    let hangups = signals::Hangups::catch()?;
    let config = Config::load(&arguments.file).map_err(Failure::usage)?;
    if arguments.check {
        let (file, network) = (arguments.file.display(), &config.topology);
        let (interfaces, routes) = (network.interfaces.len(), network.routes.len());
        let (neighbors, rules) = (network.neighbors.len(), network.rules.len());
        return Ok(writeln!(
            io::stdout(),
            "{file} is valid (interfaces: {interfaces}, routes: {routes}, \
             neighbors: {neighbors}, rules: {rules})"
        )?);
    }
    let gateway = Gateway::start(config, arguments.idle).map_err(failure)?;
    let stopper = gateway.handle().control().stopper();
    signals::on_stop(move || stopper.stop())?;
    let handle = gateway.handle().clone();
    hangups.serve(move |hangups| {
        avoid(handle.control().cores());
        // A reload logs its own outcome.
        hangups.for_each(|_| drop(handle.reload()));
    })?;
    eprintln!("ready: {}", gateway.summary());
    supervisor::report(gateway.handle().control())?;
    gateway.join();
    Ok(())
}

fn failure(error: Error) -> Failure {
    if error.is_usage() { Failure::usage(error) } else { Failure::failed(error) }
}

/// Reads the value of `--idle`.
pub(crate) fn idle() -> impl TypedValueParser<Value = Idle> {
    PossibleValuesParser::new(["sleep", "spin", "yield"]).try_map(|word| word.parse::<Idle>())
}
