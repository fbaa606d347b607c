//! Why a gateway cannot start, or cannot make a change.

use std::io;

use pollwire_stack::plan::PlanError;
use pollwire_stack::runtime::RuntimeError;

use crate::ConfigError;
use crate::config::UnknownInterface;

/// A failure to start or change a gateway. Each message names the cause and the fix.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The file is wrong.
    #[error(transparent)]
    Config(#[from] ConfigError),
    /// An address added while running does not fit the rest.
    #[error(transparent)]
    Plan(#[from] PlanError),
    /// A core, a port or memory is not to be had.
    #[error(transparent)]
    Runtime(#[from] RuntimeError),
    /// An interface cannot pass frames.
    #[error("interface {0:?} is down; `pollwire ctl status` says what it waits for")]
    LinkDown(String),
    /// The kernel will not show its routes.
    #[error(
        "cannot read the kernel's routing table: {0}; allow AF_NETLINK sockets, or remove `kernel_table`"
    )]
    KernelTable(io::Error),
    /// The request makes no sense for this gateway.
    #[error("{0}")]
    Refused(String),
    /// The control or metrics socket cannot be made.
    #[error("cannot listen at {place}: {cause}; {fix}")]
    Listen {
        /// The path or address.
        place: String,
        /// What the kernel said.
        cause: io::Error,
        /// What the user can do.
        fix: &'static str,
    },
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        RuntimeError::System(error).into()
    }
}

impl From<UnknownInterface> for Error {
    fn from(error: UnknownInterface) -> Self {
        Self::Refused(error.to_string())
    }
}

impl Error {
    /// Whether the user asked for something impossible, as opposed to the machine failing us.
    pub fn is_usage(&self) -> bool {
        match self {
            Self::Config(_) | Self::Plan(_) | Self::Refused(_) => true,
            Self::LinkDown(_) | Self::KernelTable(_) | Self::Listen { .. } => false,
            Self::Runtime(error) => error.is_usage(),
        }
    }
}
