//! `pollwire completions` and `pollwire manuals`, both made from the command line's definition.

use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;

use clap::Command;
use clap_complete::Shell;

use crate::failure::Failure;

/// Print a shell's completion script
#[derive(clap::Args)]
pub(crate) struct Completions {
    /// The shell
    shell: Shell,
}

/// Write a manual page for each subcommand
#[derive(clap::Args)]
pub(crate) struct Manuals {
    /// Where to write them, such as ~/.local/share/man/man1
    folder: PathBuf,
}

pub(crate) fn completions(arguments: Completions, mut command: Command) -> Result<(), Failure> {
    // The generator panics if its reader leaves early.
    let mut script = Vec::new();
    clap_complete::generate(arguments.shell, &mut command, "pollwire", &mut script);
    Ok(io::stdout().write_all(&script)?)
}

pub(crate) fn manuals(Manuals { folder }: Manuals, command: Command) -> Result<(), Failure> {
    let written =
        fs::create_dir_all(&folder).and_then(|()| clap_mangen::generate_to(command, &folder));
    written.map_err(|error| {
        Failure::failed(format!(
            "cannot write to {folder:?}: {error}; name a folder that you may write"
        ))
    })
}
