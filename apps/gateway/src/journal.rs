//! Logs what happens on the links. Poll cores never log, so this thread asks them now and then.

use std::collections::BTreeMap;
use std::io;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread;
use std::time::Duration;

use pollwire_stack::plan::PortId;
use pollwire_stack::runtime::{RuntimeError, avoid};
use pollwire_stack::{Instant, Stack};

use crate::Handle;

const INTERVAL: Duration = Duration::from_millis(250);

/// A station that goes on claiming an address is reported this often.
const CONFLICT_GAP: Duration = Duration::from_secs(10);

/// Starts the thread, which ends with the cores or when the result is dropped.
pub(crate) fn spawn(handle: Handle) -> io::Result<Sender<()>> {
    let (keeper, kept) = mpsc::channel();
    thread::Builder::new().name("journal".into()).spawn(move || {
        avoid(handle.control().cores());
        let mut journal = Journal { handle, links: BTreeMap::new(), quiet_until: Instant::ZERO };
        while kept.recv_timeout(INTERVAL) == Err(RecvTimeoutError::Timeout)
            && journal.look().is_ok()
        {}
    })?;
    Ok(keeper)
}

struct Journal {
    handle: Handle,
    /// What was last said of each port: whether it is up, its epoch and its MTU.
    links: BTreeMap<PortId, (bool, u32, u16)>,
    quiet_until: Instant,
}

impl Journal {
    fn look(&mut self) -> Result<(), RuntimeError> {
        let (snapshot, control) = (self.handle.snapshot(), self.handle.control());
        let ports = &snapshot.sources.config.ports;
        let mut links: Vec<_> = ports.keys().map(|&id| (id, None)).collect();
        let (links, conflict) = control.call(0, move |stack: &mut Stack| {
            for (id, link) in &mut links {
                *link = stack.port(*id).map(|(link, _)| (link.up, link.epoch, link.mtu));
            }
            (links, stack.last_conflict())
        })?;

        let links: BTreeMap<_, _> =
            links.into_iter().filter_map(|(id, it)| Some((id, it?))).collect();
        for (&id, &(up, _, mtu)) in links.iter().filter(|&(id, it)| self.links.get(id) != Some(it))
        {
            let port = ports[&id].spec.to_string();
            let detail = control.inspect_port(id, |port| port.describe()).unwrap_or_default();
            if up {
                tracing::info!(port, mtu, detail, "link up");
            } else {
                tracing::warn!(port, detail, "link down");
            }
        }
        self.links = links;

        if let Some(conflict) = conflict.filter(|conflict| conflict.at >= self.quiet_until) {
            self.quiet_until = conflict.at + CONFLICT_GAP.into();
            tracing::warn!(
                interface = snapshot.name(conflict.interface),
                station = conflict.link.map(|link| link.to_string()),
                "address conflict: another station claims {}; give one of the two another address",
                conflict.address,
            );
        }
        Ok(())
    }
}
