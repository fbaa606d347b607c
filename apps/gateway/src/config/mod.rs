//! The configuration file. Reading it opens no port, and stops at the first mistake.

mod check;
mod interfaces;
mod relay;
mod routes;
mod rules;
mod source;
mod startup;
mod value;

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};

use pollwire_stack::plan::{Interface, InterfaceId, PortId, Topology};
use pollwire_stack::runtime::PortConfig;

pub(crate) use interfaces::UnknownInterface;
use source::Fault;
pub use source::{ConfigError, MAX_FILE_BYTES};
pub use startup::{DEFAULT_BUFFERS, Startup};
use value::{SETTINGS, Value};

/// The version of the format. Keys are added without changing it.
const VERSION: u32 = 1;

/// The tables that follow the [`SETTINGS`].
const TABLES: &[&str] = &["interface", "route", "neighbor", "rule"];

/// A checked configuration.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Config {
    /// The file, which a reload reads again.
    pub path: PathBuf,
    /// What a reload cannot change.
    pub startup: Startup,
    /// The ports. Interfaces that name the same one share it.
    pub ports: BTreeMap<PortId, PortConfig>,
    /// The interfaces, routes, neighbors and rules, in the file's order.
    pub topology: Topology,
    /// Where each interface that relays DHCP sends its clients' requests.
    pub dhcp_servers: BTreeMap<InterfaceId, Vec<Ipv4Addr>>,
}

impl Config {
    /// Reads and checks a file.
    pub fn load(path: &Path) -> Result<Self, ConfigError> {
        Self::load_after(path, None)
    }

    /// Reads the file as it is now, for a gateway that runs this configuration.
    pub(crate) fn reread(&self) -> Result<Self, ConfigError> {
        Self::load_after(&self.path, Some(self))
    }

    pub(crate) fn interface(&self, name: &str) -> Result<&Interface, UnknownInterface> {
        interfaces::find(name, &self.topology.interfaces)
    }

    fn load_after(path: &Path, running: Option<&Self>) -> Result<Self, ConfigError> {
        let text = source::read(path)?;
        let config =
            value::document(&text).and_then(|file| Self::read(path, Value::root(&file), running));
        config.map_err(|fault| fault.show(path, &text))
    }

    fn read(path: &Path, file: Value<'_>, running: Option<&Self>) -> Result<Self, Fault> {
        // First, since a later version may have keys that this one lacks.
        if let Some(version) = file.get("version")
            && version.number(1..=u32::MAX)? != VERSION
        {
            let cause = format!("this pollwire reads version {VERSION} of the format");
            return Err(version.fault(cause, "upgrade pollwire"));
        }
        file.table(&[SETTINGS, TABLES].concat())?;
        let startup = Startup::read(file, running.map(|running| &running.startup))?;
        let open = running.map(|running| running.ports.clone()).unwrap_or_default();
        let (interfaces, ports) = interfaces::read(file, &open)?;
        let topology = Topology {
            routes: each(file, "route", |entry| routes::route(entry, &interfaces))?,
            neighbors: each(file, "neighbor", routes::neighbor)?,
            rules: each(file, "rule", |entry| rules::rule(entry, &interfaces))?,
            clamp_mss: file.optional("clamp_mss", Value::flag)?.unwrap_or(true),
            check_sources: file.optional("check_sources", Value::flag)?.unwrap_or(true),
            forwarding: true,
            interfaces,
        };
        check::check(file, &topology, &ports)?;
        let dhcp_servers = relay::read(file, &topology.interfaces)?;
        Ok(Self { path: path.into(), startup, ports, topology, dhcp_servers })
    }
}

fn each<'a, T>(
    file: Value<'a>,
    key: &'a str,
    read: impl FnMut(Value<'a>) -> Result<T, Fault>,
) -> Result<Vec<T>, Fault> {
    file.list(key).map(read).collect()
}
