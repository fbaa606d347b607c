//! A port's management datagrams, through libibumad.
//!
//! Only the library's own calls touch its descriptor and sysfs, as a simulator fakes both.

use std::ffi::{CStr, CString, c_int};
use std::net::Ipv6Addr;
use std::path::Path;
use std::sync::LazyLock;
use std::{io, ptr, slice};

use pollwire_rdma_core_sys::load_umad;
use pollwire_rdma_core_sys::umad::{self, UMAD_CA_NAME_LEN, ib_user_mad, umad_port};

use super::agent::Agent;
use super::mad::{Datagram, GlobalRoute, MAD_LEN, Peer, Route, SA_CLASS, SA_CLASS_VERSION};
use super::port_state::{Phase, PortState};
use crate::{Duration, Instant, OpenError};

/// The most MADs taken in one call. It is twice an RMPP window.
const RECEIVE_BURST: usize = 128;

/// The library's header, with its MAD behind it.
#[repr(C)]
struct Envelope {
    header: ib_user_mad,
    mad: [u8; MAD_LEN],
}

/// A client of the subnet administration class on one port. The kernel leaves RMPP to us.
pub struct Umad {
    library: &'static umad::Umad,
    port: c_int,
    agent: c_int,
}

/// A monotonic clock for agents on real ports.
pub fn clock() -> Instant {
    static START: LazyLock<std::time::Instant> = LazyLock::new(std::time::Instant::now);
    Instant::ZERO + START.elapsed().into()
}

fn library() -> Result<&'static umad::Umad, OpenError> {
    let library = load_umad().map_err(|reason| {
        let fix = "install rdma-core (on Debian, libibumad3)";
        OpenError::new(format!("cannot load libibumad: {reason}"), fix)
    })?;
    // SAFETY: it may be called any number of times.
    unsafe { library.umad_init() };
    Ok(library)
}

/// The library cuts a longer name short, and could then take it for another.
fn c_name(device: &str) -> Option<CString> {
    CString::new(device).ok().filter(|_| device.len() < UMAD_CA_NAME_LEN as usize)
}

/// A port, as libibumad finds it in sysfs.
#[derive(Clone, Debug)]
pub struct LocalPort {
    /// The name of its device.
    pub device: String,
    /// Its number on the device.
    pub number: u8,
    /// Its attributes. It is said to need no GRH, since only [`crate::needs_grh`] can tell.
    pub state: PortState,
}

impl LocalPort {
    /// Finds an InfiniBand port. What is not given is chosen, with active ports preferred.
    pub fn find(device: Option<&str>, number: Option<u8>) -> Result<Self, OpenError> {
        let library = library()?;
        let absent = || {
            let port = number.map(|number| format!(" {number}")).unwrap_or_default();
            let place = device.map(|device| format!(" on {device:?}")).unwrap_or_default();
            // With no port active, the library may pick a RoCE one over one that awaits its manager.
            let active = if device.is_none() { "active " } else { "" };
            let fix = "see `ibstat` for those there are; a RoCE port has no subnet administrator";
            OpenError::new(format!("there is no {active}InfiniBand port{port}{place}"), fix)
        };
        let name = device.map(|device| c_name(device).ok_or_else(absent)).transpose()?;
        let name = name.as_deref().map_or(ptr::null(), CStr::as_ptr);
        let mut port = umad_port::default();
        // SAFETY: the name is null or a string. After a success, the port holds that many keys
        // until it is released.
        let pkeys = unsafe {
            if library.umad_get_port(name, number.unwrap_or(0).into(), &mut port) < 0 {
                return Err(absent());
            }
            let pkeys = slice::from_raw_parts(port.pkeys, port.pkeys_size as usize).to_vec();
            library.umad_release_port(&mut port);
            pkeys
        };
        let text = |field: &[std::ffi::c_char]| -> String {
            let bytes = field.iter().map(|byte| byte.to_ne_bytes()[0]);
            bytes.take_while(|&byte| byte != 0).map(char::from).collect()
        };
        if text(&port.link_layer) == "Ethernet" {
            return Err(absent());
        }
        let [prefix, guid] = [port.gid_prefix, port.port_guid].map(u64::from_be).map(u128::from);
        let state = PortState {
            phase: Phase::from_port_state(port.state),
            gid: Ipv6Addr::from_bits(prefix << 64 | guid),
            lid: port.base_lid as u16,
            lmc: port.lmc as u8,
            sm_lid: port.sm_lid as u16,
            sm_sl: port.sm_sl as u8,
            needs_grh: false,
            pkeys,
        };
        Ok(Self { device: text(&port.ca_name), number: port.portnum as u8, state })
    }
}

impl Umad {
    /// Opens port `number` of `device`, whether or not it has a link.
    pub fn open(device: &str, number: u8) -> Result<Self, OpenError> {
        let library = library()?;
        let too_long = || OpenError::new("libibumad cannot take that device name", "rename it");
        let name = c_name(device).ok_or_else(too_long)?;
        // SAFETY: the name is a string.
        let port = unsafe { library.umad_open_port(name.as_ptr(), number.into()) };
        if port < 0 {
            let cause = format!("cannot open the management port of {device}/{number}");
            let fix = match Path::new("/sys/class/infiniband_mad").exists() {
                true => "run as root, or get leave to read and write /dev/infiniband/umad*",
                false => "load the kernel module ib_umad",
            };
            return Err(OpenError::new(cause, fix));
        }
        let mut umad = Self { library, port, agent: -1 };
        // SAFETY: the port is open, and a client has no mask of methods.
        let header_len = unsafe {
            let (class, version) = (SA_CLASS.into(), SA_CLASS_VERSION.into());
            umad.agent = library.umad_register(port, class, version, 0, ptr::null_mut());
            library.umad_size()
        };
        // The header was shorter before Linux 2.6.24.
        if umad.agent < 0 || header_len != size_of::<ib_user_mad>() {
            let cause = format!("umad_register failed: {}", io::Error::last_os_error());
            return Err(OpenError::new(cause, "see `dmesg` for the kernel's reason"));
        }
        Ok(umad)
    }

    /// Waits until a MAD has arrived, but no longer than `timeout`.
    pub fn wait(&self, timeout: Duration) {
        let millis = timeout.total_micros().div_ceil(1000).try_into().unwrap_or(c_int::MAX);
        // SAFETY: the port is open.
        unsafe { self.library.umad_poll(self.port, millis) };
    }

    /// Passes the MADs that have arrived to `agent`.
    pub(crate) fn receive_into(&self, agent: &mut Agent, now: Instant) {
        self.receive(|from, mad| agent.receive(from, mad, now));
    }

    /// Passes the MADs that have arrived, up to a bound, to `take`.
    pub fn receive(&self, mut take: impl FnMut(Peer, &[u8])) {
        for _ in 0..RECEIVE_BURST {
            let mut envelope = Envelope { header: ib_user_mad::default(), mad: [0; MAD_LEN] };
            let (room, mut len) = ((&raw mut envelope).cast(), MAD_LEN as c_int);
            // SAFETY: the envelope has room for the header and that many bytes.
            let arrived = unsafe {
                self.library.umad_poll(self.port, 0) == 0
                    && self.library.umad_recv(self.port, room, &mut len, 0) >= 0
            };
            if !arrived {
                return;
            }
            // A status marks a request of ours, handed back unanswered. Our own timers see to it.
            if envelope.header.status == 0 {
                take(sender(&envelope.header), &envelope.mad[..MAD_LEN.min(len as usize)]);
            }
        }
    }

    /// Sends what `agent` has to send. A MAD that the kernel refuses is as good as lost.
    pub fn send_from(&self, agent: &mut Agent) {
        while let Some(datagram) = agent.next_datagram() {
            if let Err(error) = self.send(&datagram) {
                tracing::debug!("umad_send failed: {error}");
            }
        }
    }

    /// Sends one MAD.
    pub fn send(&self, Datagram { to, mad, answer_within }: &Datagram) -> io::Result<()> {
        let mut envelope = Envelope { header: ib_user_mad::default(), mad: *mad };
        let address = &mut envelope.header.addr;
        (address.lid, address.sl) = (to.route.lid.to_be(), to.route.sl);
        (address.qpn, address.qkey) = (to.qpn.to_be(), to.qkey.to_be());
        (address.path_bits, address.pkey_index) = (to.route.path_bits, to.pkey_index);
        if let Some(global) = to.route.global {
            address.grh_present = 1;
            address.__bindgen_anon_1.gid = global.gid.octets();
            address.flow_label = global.flow_label.to_be();
            (address.hop_limit, address.traffic_class) = (global.hop_limit, global.traffic_class);
        }
        let timeout = answer_within.map_or(0, |wait| wait.total_millis());
        let timeout = timeout.try_into().unwrap_or(c_int::MAX);
        let (envelope, len) = ((&raw mut envelope).cast(), MAD_LEN as c_int);
        // SAFETY: the envelope holds the header and that many bytes.
        match unsafe { self.library.umad_send(self.port, self.agent, envelope, len, timeout, 0) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }
}

fn sender(ib_user_mad { addr: address, .. }: &ib_user_mad) -> Peer {
    let global = (address.grh_present != 0).then(|| GlobalRoute {
        // SAFETY: any 16 bytes are a GID.
        gid: unsafe { address.__bindgen_anon_1.gid }.into(),
        flow_label: u32::from_be(address.flow_label),
        hop_limit: address.hop_limit,
        traffic_class: address.traffic_class,
    });
    let (lid, sl, path_bits) = (u16::from_be(address.lid), address.sl, address.path_bits);
    let route = Route { lid, sl, rate: 0, path_bits, global };
    Peer { qpn: u32::from_be(address.qpn), ..Peer::general_services(route, address.pkey_index) }
}

impl Drop for Umad {
    fn drop(&mut self) {
        // SAFETY: the port is open. Closing it ends the registration too.
        unsafe { self.library.umad_close_port(self.port) };
    }
}
