//! Why a gateway cannot start, or cannot make a change.

use pollwire_stack::plan::PlanError;
use pollwire_stack::runtime::RuntimeError;

use crate::ConfigError;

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
    /// The kernel will not show its routes.
    #[error(
        "cannot read the kernel's routing table: {0}; allow AF_NETLINK sockets, or remove `kernel_table`"
    )]
    KernelTable(std::io::Error),
}

impl Error {
    /// Whether the user asked for something impossible, as opposed to the machine failing us.
    pub fn is_usage(&self) -> bool {
        match self {
            Self::Config(_) | Self::Plan(_) => true,
            Self::KernelTable(_) => false,
            Self::Runtime(error) => error.is_usage(),
        }
    }
}
