//! Addresses that come and go while the gateway runs, as a failover daemon directs.

use std::net::IpAddr;

use pollwire_stack::IpNet;
use pollwire_stack::plan::Interface;

use crate::sources::Sources;
use crate::{Config, Error, Handle};

impl Handle {
    /// Takes an address, and announces it. Taking one that we have is no error.
    ///
    /// The interface and the prefix length default to those of the subnet that holds `address`.
    pub fn add_address(
        &self,
        address: IpAddr,
        prefix_len: Option<u8>,
        interface: Option<&str>,
    ) -> Result<(), Error> {
        let mut added = None;
        self.change_addresses(|sources| {
            let home = match interface {
                Some(name) => sources.config.interface(name)?,
                None => home_of(&sources.config, address)?,
            };
            let subnet = home.addresses.iter().find(|ours| ours.contains(&address));
            let len = prefix_len.or(subnet.map(IpNet::prefix_len));
            let ours = len.and_then(|len| IpNet::new(address, len).ok()).ok_or_else(|| {
                Error::Refused(format!("{address} needs a prefix length; write it as {address}/N"))
            })?;
            let is_here = |(name, it): &(String, IpNet)| *name == home.name && it.addr() == address;
            let is_new = !has(home, address) && !sources.added.iter().any(is_here);
            added = is_new.then(|| (home.name.clone(), ours));
            sources.added.extend(added.clone());
            Ok(())
        })?;
        added.inspect(|(name, ours)| tracing::info!("added {ours} to {name:?}"));
        Ok(())
    }

    /// Gives up an address that was added. Giving up one that we lack is no error.
    pub fn remove_address(&self, address: IpAddr, interface: Option<&str>) -> Result<(), Error> {
        let mut removed = Vec::new();
        self.change_addresses(|sources| {
            let meant = |name: &str| interface.is_none_or(|meant| meant == name);
            interface.map(|name| sources.config.interface(name)).transpose()?;
            let interfaces = &sources.config.topology.interfaces;
            if interfaces.iter().any(|it| meant(&it.name) && has(it, address)) {
                let refusal = format!("{address} is in the file; remove it there, and reload");
                return Err(Error::Refused(refusal));
            }
            let is_it = |(name, it): &mut (String, IpNet)| meant(name) && it.addr() == address;
            removed = sources.added.extract_if(.., is_it).collect();
            Ok(())
        })?;
        removed.iter().for_each(|(name, ours)| tracing::info!("removed {ours} from {name:?}"));
        Ok(())
    }

    /// A failover script repeats itself every second, and takes a late answer for a dead gateway.
    /// So an edit that changes nothing does not wait behind a slow reload or a large table.
    fn change_addresses(
        &self,
        mut edit: impl FnMut(&mut Sources) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let mut trial = self.sources();
        let before = trial.added.clone();
        edit(&mut trial)?;
        if trial.added == before { Ok(()) } else { self.change(edit) }
    }
}

fn has(interface: &Interface, address: IpAddr) -> bool {
    interface.addresses.iter().any(|ours| ours.addr() == address)
}

fn home_of(config: &Config, address: IpAddr) -> Result<&Interface, Error> {
    let mut homes = config.topology.interfaces.iter().filter(|it| it.is_on_link(address));
    homes.next().filter(|_| homes.next().is_none()).ok_or_else(|| {
        Error::Refused(format!(
            "{address} is not on the subnet of exactly one interface; name one with --interface"
        ))
    })
}
