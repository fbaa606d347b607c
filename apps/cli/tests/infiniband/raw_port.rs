//! libibumad with nothing of ours on top. A packet is the library's header, and then its MAD.

use std::ffi::{CStr, c_int, c_long};
use std::mem::offset_of;
use std::ptr;

use pollwire_rdma_core_sys::load_umad;
use pollwire_rdma_core_sys::umad::{Umad, ib_user_mad};

pub(crate) const HEADER_LEN: usize = size_of::<ib_user_mad>();

/// A port that is registered for the subnet administration class.
pub(crate) struct RawPort {
    library: &'static Umad,
    port: c_int,
    agent: c_int,
}

impl RawPort {
    /// A client, which leaves RMPP alone.
    pub(crate) fn client(device: &CStr) -> Self {
        Self::open(device, 0, None)
    }

    /// A server of GetTable and GetMulti, for which the kernel runs RMPP.
    pub(crate) fn server(device: &CStr) -> Self {
        Self::open(device, 1, Some([1 << 0x12 | 1 << 0x14, 0, 0, 0]))
    }

    fn open(device: &CStr, rmpp_version: u8, mut methods: Option<[c_long; 4]>) -> Self {
        let library = load_umad().unwrap();
        let methods = methods.as_mut().map_or(ptr::null_mut(), |mask| mask.as_mut_ptr());
        // SAFETY: the name is a string, and the mask is null or has 128 bits at least.
        let (port, agent) = unsafe {
            let port = library.umad_open_port(device.as_ptr(), 1);
            (port, library.umad_register(port, 3, 2, rmpp_version, methods))
        };
        assert!(port >= 0 && agent >= 0, "cannot open {device:?}");
        Self { library, port, agent }
    }

    /// Sends with the timeout that is in the packet's header, and as many retries as OpenSM.
    pub(crate) fn send(&self, packet: &mut [u8]) {
        let timeout = packet[offset_of!(ib_user_mad, timeout_ms)..].first_chunk().unwrap();
        let (timeout, len) = (c_int::from_ne_bytes(*timeout), (packet.len() - HEADER_LEN) as c_int);
        let Self { library, port, agent } = *self;
        // SAFETY: the packet holds the header and that many bytes.
        let sent =
            unsafe { library.umad_send(port, agent, packet.as_mut_ptr().cast(), len, timeout, 3) };
        assert_eq!(sent, 0, "{}", std::io::Error::last_os_error());
    }

    /// Waits for a packet with up to `most` bytes of MAD.
    pub(crate) fn receive(&self, most: usize) -> Vec<u8> {
        let mut packet = vec![0; HEADER_LEN + most];
        loop {
            let mut len = most as c_int;
            // SAFETY: the packet has room for the header and that many bytes.
            if unsafe {
                self.library.umad_recv(self.port, packet.as_mut_ptr().cast(), &mut len, -1)
            } >= 0
            {
                packet.truncate(HEADER_LEN + len as usize);
                return packet;
            }
        }
    }
}
