//! Where a sender or a responder runs.

use std::net::IpAddr;
use std::str::FromStr;
use std::{fmt, io};

use pollwire_pmd::{PortSpec, SpecError};
use pollwire_stack::IpNet;
use pollwire_stack::runtime::{Idle, RuntimeError};

use crate::responder::ListenError;

/// What packets leave by.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Attachment {
    /// The kernel's sockets, written `kernel`.
    Kernel,
    /// One of our ports.
    Port(PortSpec),
}

impl FromStr for Attachment {
    type Err = SpecError;

    fn from_str(text: &str) -> Result<Self, SpecError> {
        let kernel = text.trim().eq_ignore_ascii_case("kernel");
        if kernel { Ok(Self::Kernel) } else { text.parse().map(Self::Port) }
    }
}

impl fmt::Display for Attachment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Kernel => f.pad("kernel"),
            Self::Port(spec) => spec.fmt(f),
        }
    }
}

/// One end of a measurement.
#[derive(Clone, Debug)]
pub struct Endpoint {
    /// What its packets leave by.
    pub port: Attachment,
    /// Its addresses. The kernel must have them already.
    pub addresses: Vec<IpNet>,
    /// Its default routes.
    pub via: Vec<IpAddr>,
    /// The cores to pin to.
    pub cores: Vec<usize>,
    /// What they do without work.
    pub idle: Idle,
    /// Speaks bare datagrams in place of IP.
    pub raw: bool,
    /// The most sockets that it will open itself.
    pub sockets: usize,
}

/// Why an endpoint did not start. Each message names the cause and the fix.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    /// The settings do not go together.
    #[error("{0}")]
    Settings(String),
    /// A core, the port or the memory could not be had.
    #[error(transparent)]
    Runtime(#[from] RuntimeError),
    /// A service's port could not be had.
    #[error(transparent)]
    Listen(#[from] ListenError),
}

impl StartError {
    pub(crate) fn settings(message: impl fmt::Display) -> Self {
        Self::Settings(message.to_string())
    }

    /// Whether the user asked for something impossible, as opposed to the machine failing us.
    pub fn is_usage(&self) -> bool {
        match self {
            Self::Settings(_) => true,
            Self::Runtime(error) => error.is_usage(),
            Self::Listen(_) => false,
        }
    }
}

impl From<io::Error> for StartError {
    fn from(error: io::Error) -> Self {
        Self::Runtime(error.into())
    }
}
