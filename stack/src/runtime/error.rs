//! Why a runtime cannot start, or cannot make a change.

use std::io;

use pollwire_hugepages::MapError;
use pollwire_pmd::OpenError;

use super::CoreError;
use crate::{LimitError, Misfit};

/// A failure to start or change a runtime. Each message names the cause and the fix.
#[derive(Debug, thiserror::Error)]
pub enum RuntimeError {
    /// A core is not ours to use.
    #[error(transparent)]
    Core(#[from] CoreError),
    /// A port did not open.
    #[error(transparent)]
    Port(#[from] OpenError),
    /// There is too little memory.
    #[error(transparent)]
    Memory(#[from] MapError),
    /// A socket limit is out of range.
    #[error(transparent)]
    Limit(#[from] LimitError),
    /// The plan does not suit the ports.
    #[error(transparent)]
    Misfit(#[from] Misfit),
    /// A port's id is taken, or past the limit.
    #[error("there is no room for another port; use at most {0}")]
    TooManyPorts(usize),
    /// Every core needs a queue of its own on an IPoIB port.
    #[error("{port} has too few queues to give each core one; use no more cores than {queues}")]
    TooFewQueues {
        /// The port.
        port: String,
        /// How many it has.
        queues: usize,
    },
    /// Pools are sized at start, and a port added later does not fit.
    #[error(
        "{port} needs {needed} buffers on each core, and {spare} are spare; \
         restart to size the pools anew, or start with more buffers"
    )]
    TooFewBuffers {
        /// The port.
        port: String,
        /// What it would hold.
        needed: usize,
        /// What can be given.
        spare: usize,
    },
    /// A thread or a descriptor could not be made.
    #[error("cannot start a thread or open a descriptor: {0}; check `ulimit -u` and `ulimit -n`")]
    System(#[from] io::Error),
    /// The cores are gone.
    #[error("the poll cores have stopped")]
    Stopped,
}

impl RuntimeError {
    /// Whether the user asked for something impossible, as opposed to the machine failing us.
    pub fn is_usage(&self) -> bool {
        matches!(
            self,
            Self::Core(_)
                | Self::Limit(_)
                | Self::Misfit(_)
                | Self::TooManyPorts(_)
                | Self::TooFewQueues { .. }
        )
    }
}
