//! `shm:NAME`: a UD fabric in shared memory, for the processes and threads of one user.
//!
//! There is no daemon. Each queue pair listens on a socket (`directory`), and a newcomer gives each
//! that it finds a `channel`: anonymous memory with a `ring` each way, and the connection itself,
//! which carries wake-ups and tells of either side's death.

#[allow(unsafe_code)]
mod channel;
#[allow(unsafe_code)]
mod device;
mod directory;
mod member;
mod port;
#[allow(unsafe_code)]
mod ring;
mod station;

use std::sync::Arc;

use self::device::ShmDevice;
use self::member::Keys;
use self::port::ShmPort;
use crate::driver::{Driver, Settings};
use crate::ud::{self, Setup};
use crate::{
    IpoibAddress, LinkAddress, LinkKind, Needs, OpenError, OpenOptions, Opened, SpecError, Status,
};

const DEFAULT_MTU: u16 = 4092;
const MAX_MTU: u16 = 9000;
const MAX_QUEUES: usize = 256;
/// A socket's whole path must fit in 108 bytes.
const MAX_NAME: usize = 64;

#[derive(Debug)]
struct Shm {
    name: String,
    ud: ud::Options,
    mtu: Option<u16>,
    unicast_grh: bool,
}

pub(crate) fn parse(name: &str, settings: &mut Settings<'_>) -> Result<Arc<dyn Driver>, SpecError> {
    let allowed = |c: char| c.is_alphanumeric() || "-_.".contains(c);
    if name.len() > MAX_NAME || !name.chars().all(allowed) {
        return Err(SpecError(format!(
            "{name:?} cannot name a fabric; use up to {MAX_NAME} letters, digits, '-', '_' and '.'"
        )));
    }
    Ok(Arc::new(Shm {
        name: name.to_owned(),
        mtu: settings.number("mtu", 68..=MAX_MTU)?,
        ud: ud::Options::parse(settings)?,
        unicast_grh: settings.choice("grh", &[("on", true), ("off", false)])? == Some(true),
    }))
}

impl Driver for Shm {
    fn link(&self) -> Option<LinkKind> {
        Some(LinkKind::Ipoib)
    }

    fn most_mtu(&self) -> u16 {
        self.mtu.unwrap_or(DEFAULT_MTU)
    }

    fn needs(&self) -> Needs {
        Needs { buffers: ud::buffers_for(1, 0), ..Needs::default() }
    }

    fn open(&self, options: &OpenOptions) -> Result<Opened, OpenError> {
        let mtu = self.most_mtu();
        if let Some(wanted) = options.mtu.filter(|&wanted| wanted > mtu) {
            return Err(OpenError::new(
                format!("its MTU is {mtu}, not {wanted}"),
                format!("ask for less, or raise it with the port's mtu= option, up to {MAX_MTU}"),
            ));
        }
        let keys = Keys { pkey: self.ud.pkey, qkey: self.ud.qkey.unwrap_or(ud::DEFAULT_QKEY) };
        let broadcast = IpoibAddress::broadcast(keys.pkey);
        let port = ShmPort::open(&self.name, keys, options.queues.clamp(1, MAX_QUEUES))?;
        let qpns: Vec<_> = port.stations().map(|station| station.member.qpn).collect();
        let mut buffers = 0;
        let queues = port.stations().map(|station| {
            let setup = Setup {
                status: Status {
                    up: true,
                    epoch: 1,
                    address: LinkAddress::Ipoib(station.member.address()),
                    broadcast: LinkAddress::Ipoib(broadcast),
                    mtu,
                },
                // Frames wait in the rings, and each completion posts the next receive.
                receives: 1,
                sends: 0,
                layout: self.ud.layout,
                receives_multicast: station.member.gets_multicast(),
                fills_checksums: !self.ud.trusts_checksums,
                trusts_checksums: self.ud.trusts_checksums,
                destinations: options.destinations,
                hash_key: [ud::random(), ud::random()],
            };
            buffers = setup.buffers();
            let (station, qpns, unicast_grh) =
                (Arc::clone(station), qpns.clone(), self.unicast_grh);
            setup.seed(move |_| Ok(ShmDevice::new(station, qpns, keys, mtu, unicast_grh)))
        });
        let queues = queues.collect();
        Ok(Opened { port: Box::new(port), queues, buffers })
    }
}
