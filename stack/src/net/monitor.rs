//! Watching a port's frames, for captures. With no monitor, this is one test for each burst.

use alloc::boxed::Box;
use alloc::vec::Vec;

use pollwire_pmd::{Packet, Status};

use super::Network;
use crate::plan::PortId;

/// Which way frames pass through a port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// From the driver, before any check.
    In,
    /// To the driver, which may yet lose them.
    Out,
}

/// Is shown each burst of whole frames, on the poll core. It must not block.
pub type Monitor = Box<dyn FnMut(Direction, &Status, &[Packet]) + Send>;

/// One port's monitors, each under its owner's key.
#[derive(Default)]
pub(super) struct Monitors {
    all: Vec<(u64, Monitor)>,
    /// The outgoing frames that were shown and that the driver then left waiting.
    pub(super) shown: usize,
}

impl Monitors {
    #[inline(always)]
    pub(super) fn are_on(&self) -> bool {
        !self.all.is_empty()
    }

    #[cold]
    pub(super) fn show(&mut self, direction: Direction, status: &Status, frames: &[Packet]) {
        let first = if direction == Direction::Out { self.shown } else { 0 };
        if let Some(fresh @ [_, ..]) = frames.get(first..) {
            self.all.iter_mut().for_each(|(_, monitor)| monitor(direction, status, fresh));
        }
    }
}

impl Network {
    pub(crate) fn add_monitor(&mut self, port: PortId, key: u64, monitor: Monitor) {
        if let Some(port) = self.ports.get_mut(port).filter(|port| port.queue.is_some()) {
            port.monitors.shown = port.outgoing.len();
            port.monitors.all.push((key, monitor));
        }
    }

    pub(crate) fn remove_monitors(&mut self, key: u64) {
        for id in self.ports.ids() {
            if let Some(port) = self.ports.get_mut(id) {
                port.monitors.all.retain(|&(theirs, _)| theirs != key);
            }
        }
    }
}
