//! How a command ends badly: a message for the user, and an exit code for scripts.

use std::fmt::Display;
use std::io;
use std::process::ExitCode;

use pollwire_perf::StartError;

/// Why a command did not succeed. The text names the cause and the fix.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    /// The command line or the configuration is wrong. Exit code 2.
    #[error("{0}")]
    Usage(String),
    /// The request made sense, but could not be carried out. Exit code 1.
    #[error("{0}")]
    Failed(String),
    /// Standard output could not be written. Exit code 1.
    #[error("cannot write the output: {0}")]
    Output(#[from] io::Error),
}

impl Failure {
    pub(crate) fn usage(message: impl Display) -> Self {
        Self::Usage(message.to_string())
    }

    pub(crate) fn failed(message: impl Display) -> Self {
        Self::Failed(message.to_string())
    }

    /// Tells the user, and gives the exit code.
    pub(crate) fn report(self) -> ExitCode {
        // A reader such as `head` that has seen enough needs no message.
        if !matches!(&self, Self::Output(error) if error.kind() == io::ErrorKind::BrokenPipe) {
            eprintln!("error: {self}");
        }
        ExitCode::from(if matches!(self, Self::Usage(_)) { 2 } else { 1 })
    }
}

impl From<StartError> for Failure {
    fn from(error: StartError) -> Self {
        if error.is_usage() { Self::usage(error) } else { Self::failed(error) }
    }
}
