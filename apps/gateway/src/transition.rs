//! Moving the ports from one configuration to the next.

use std::collections::BTreeMap;

use pollwire_stack::plan::PortId;
use pollwire_stack::runtime::{Control, PortConfig, RuntimeError};

use crate::Config;

/// Ports on their way to a new configuration. Dropping this undoes what it has done.
pub(crate) struct Transition<'a> {
    control: &'a Control,
    opened: Vec<PortId>,
    closed: BTreeMap<PortId, PortConfig>,
    unwanted: Vec<PortId>,
}

impl<'a> Transition<'a> {
    /// Opens the ports that `next` needs. An open one is closed only if it is in the way.
    pub(crate) fn begin(control: &'a Control, next: &Config) -> Result<Self, RuntimeError> {
        let (mut old, mut new) = (control.ports(), Vec::new());
        for (&id, wanted) in &next.ports {
            match old.get(&id) {
                Some(open) if serves(control, id, open, next)? => _ = old.remove(&id),
                _ => new.push((id, wanted)),
            }
        }
        let blocks = |open: (&PortId, &PortConfig), (id, wanted): (PortId, &PortConfig)| {
            *open.0 == id || open.1.spec.excludes(&wanted.spec)
        };
        // Those that disturb nothing come first, in case one fails.
        new.sort_by_key(|&wanted| old.iter().any(|open| blocks(open, wanted)));
        let mut transition =
            Self { control, opened: Vec::new(), closed: BTreeMap::new(), unwanted: Vec::new() };
        for (id, wanted) in new {
            for (other, open) in
                old.extract_if(.., |other, open| blocks((other, open), (id, wanted)))
            {
                control.close_port(other);
                transition.closed.insert(other, open);
            }
            control.open_port(id, wanted.clone())?;
            transition.opened.push(id);
        }
        transition.unwanted = old.into_keys().collect();
        Ok(transition)
    }

    /// Closes the ports that are left over, once no core uses them.
    pub(crate) fn finish(mut self) {
        self.unwanted.iter().for_each(|&id| self.control.close_port(id));
        self.opened.clear();
        self.closed.clear();
    }
}

impl Drop for Transition<'_> {
    fn drop(&mut self) {
        self.opened.iter().for_each(|&id| self.control.close_port(id));
        for (&id, port) in &self.closed {
            if let Err(error) = self.control.open_port(id, port.clone()) {
                tracing::error!("a port did not open again after a refused reload: {error}");
            }
        }
    }
}

/// Whether an `open` port will do for `next`. Interfaces can keep below its MTU by themselves.
fn serves(
    control: &Control,
    id: PortId,
    open: &PortConfig,
    next: &Config,
) -> Result<bool, RuntimeError> {
    let wanted = &next.ports[&id];
    if open == wanted {
        return Ok(true);
    }
    let carried = control.call(0, move |stack| stack.port(id).map_or(0, |(link, _)| link.mtu))?;
    let mut users = next.topology.interfaces.iter().filter(|it| it.id.port == id);
    Ok(open.mac == wanted.mac && users.all(|it| it.mtu.is_some_and(|mtu| mtu <= carried)))
}
