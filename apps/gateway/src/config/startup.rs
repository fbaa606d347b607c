//! The keys that only a restart can change.

use std::net::SocketAddr;
use std::os::unix::net;
use std::path::PathBuf;

use pollwire_stack::runtime::{Idle, check_cores};

use super::{Fault, Value};

/// Each core's spare buffers: enough for packets in flight and two `verbs` ports that a reload adds.
pub const DEFAULT_BUFFERS: usize = 2560;

/// The settings that are fixed once the gateway runs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Startup {
    /// The cores to pin to, if the file chooses.
    pub cores: Option<Vec<usize>>,
    /// What they do without work.
    pub idle: Idle,
    /// Each core's buffers beyond those that the ports hold at the start.
    pub buffers: usize,
    /// Where `pollwire ctl` connects.
    pub control: Option<PathBuf>,
    /// Where Prometheus connects.
    pub metrics: Option<SocketAddr>,
    /// The kernel routing table to follow.
    pub kernel_table: Option<u32>,
}

impl Startup {
    /// Reads the keys, which must agree with `running` if there is that.
    pub(super) fn read(file: Value<'_>, running: Option<&Self>) -> Result<Self, Fault> {
        let idle = [("sleep", Idle::Sleep), ("spin", Idle::Spin), ("yield", Idle::Yield)];
        let buffers = file.optional("buffers", |it| it.number(512..=1 << 20))?;
        let startup = Self {
            cores: file
                .optional("cores", |it| it.items().map(|it| it.number(0..=1023)).collect())?,
            idle: file.optional("idle", |it| it.choice(&idle))?.unwrap_or_default(),
            buffers: buffers.unwrap_or(DEFAULT_BUFFERS),
            control: file.optional("control", socket_path)?,
            metrics: file.optional("metrics", |it| {
                it.parse("an IP address and a port, such as \"127.0.0.1:9464\" or \"[::1]:9464\"")
            })?,
            kernel_table: file.optional("kernel_table", |it| it.number(1..=u32::MAX))?,
        };
        let place = |key| file.get(key).unwrap_or(file);
        if let Some(key) = running.and_then(|running| running.first_difference(&startup)) {
            let cause = format!("`{key}` cannot change while the gateway runs");
            return Err(place(key).fault(cause, "put it back as it was, or restart the gateway"));
        }
        if let (Some(cores), None) = (&startup.cores, running) {
            check_cores(cores).map_err(|error| Fault::relay(place("cores").span(), error))?;
        }
        Ok(startup)
    }

    fn first_difference(&self, other: &Self) -> Option<&'static str> {
        let keys = [
            ("cores", self.cores == other.cores),
            ("idle", self.idle == other.idle),
            ("buffers", self.buffers == other.buffers),
            ("control", self.control == other.control),
            ("metrics", self.metrics == other.metrics),
            ("kernel_table", self.kernel_table == other.kernel_table),
        ];
        keys.into_iter().find(|(_, same)| !same).map(|(key, _)| key)
    }
}

fn socket_path(value: Value<'_>) -> Result<PathBuf, Fault> {
    let path = value.text()?;
    let refused = |_| value.fault("a socket cannot have this path", "use at most 107 bytes");
    net::SocketAddr::from_pathname(path).map(|_| path.into()).map_err(refused)
}
