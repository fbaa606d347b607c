//! Which cores are ours, and pinning to them.

use core_affinity::CoreId;
use rustix::thread::{CpuSet, sched_setaffinity};

use crate::MAX_CORES;

/// Why a list of cores cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CoreError {
    /// The list is empty or too long.
    #[error("{0} cores are listed; list 1 to {MAX_CORES}")]
    Count(usize),
    /// The core is offline, or outside our cpuset or affinity mask.
    #[error(
        "core {core} is not available to this process; choose from {available:?}, or widen its cpuset or taskset"
    )]
    NotOurs {
        /// The core asked for.
        core: usize,
        /// Those that could be.
        available: Vec<usize>,
    },
    /// The core is listed twice.
    #[error("core {0} is listed twice; list each core once")]
    Twice(usize),
}

/// The cores that the calling thread may run on. Once it is pinned, that is just one.
pub fn available_cores() -> Vec<usize> {
    core_affinity::get_core_ids().unwrap_or_default().into_iter().map(|core| core.id).collect()
}

/// Checks that each of `cores` can have a poll thread of its own.
pub fn check_cores(cores: &[usize]) -> Result<(), CoreError> {
    if !(1..=MAX_CORES).contains(&cores.len()) {
        return Err(CoreError::Count(cores.len()));
    }
    let available = available_cores();
    for (index, &core) in cores.iter().enumerate() {
        if !available.contains(&core) {
            return Err(CoreError::NotOurs { core, available });
        }
        if cores[..index].contains(&core) {
            return Err(CoreError::Twice(core));
        }
    }
    Ok(())
}

/// Pins the calling thread to `core`.
pub fn pin(core: usize) -> Result<(), CoreError> {
    // `core_affinity` would leave our mask, and aborts on a large id.
    check_cores(&[core])?;
    core_affinity::set_for_current(CoreId { id: core });
    match available_cores() {
        pinned if pinned == [core] => Ok(()),
        available => Err(CoreError::NotOurs { core, available }),
    }
}

/// Keeps the calling thread off `poll_cores`, if it has any other core to run on.
pub fn avoid(poll_cores: &[usize]) {
    let mut others = CpuSet::new();
    for core in available_cores().into_iter().filter(|core| !poll_cores.contains(core)) {
        others.set(core);
    }
    // The kernel refuses an empty set, which leaves the thread where it was.
    let _ = sched_setaffinity(None, &others);
}
