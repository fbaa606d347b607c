//! The calls that libibumad exports. A port's id is its adapter's index.

use std::ffi::{CStr, c_char, c_int, c_long, c_void};
use std::os::fd::OwnedFd;
use std::slice;

use pollwire_rdma_core_sys::umad::{Umad, ib_user_mad, umad_port};
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};

use crate::state::world;

const HEADER_LEN: usize = size_of::<ib_user_mad>();
const PATH_RECORD: [u8; 2] = [0, 0x35];

pub(crate) fn table() -> Umad {
    Umad {
        __library: libloading::os::unix::Library::this().into(),
        umad_init: init,
        umad_get_port: get_port,
        umad_release_port: release_port,
        umad_open_port: open_port,
        umad_close_port: close_port,
        umad_size: size,
        umad_send: send,
        umad_recv: recv,
        umad_poll: poll,
        umad_register: register,
    }
}

pub(crate) fn socket_pair() -> (OwnedFd, OwnedFd) {
    net::socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None).unwrap()
}

extern "C" fn init() -> c_int {
    0
}

extern "C" fn size() -> usize {
    HEADER_LEN
}

/// A scripted adapter is not in sysfs.
extern "C" fn get_port(_name: *const c_char, _number: c_int, _port: *mut umad_port) -> c_int {
    -libc::ENODEV
}

extern "C" fn release_port(_port: *mut umad_port) -> c_int {
    0
}

unsafe extern "C" fn open_port(name: *const c_char, _number: c_int) -> c_int {
    // SAFETY: the caller passes a string.
    let name = unsafe { CStr::from_ptr(name) };
    let mut world = world();
    let found = world.iter().position(|state| *state.name == *name && state.management.is_some());
    let Some(index) = found else { return -libc::EIO };
    world[index].counts.objects += 1;
    index as c_int
}

extern "C" fn close_port(port: c_int) -> c_int {
    world()[port as usize].counts.objects -= 1;
    0
}

extern "C" fn register(port: c_int, _: c_int, _: c_int, _: u8, _: *mut c_long) -> c_int {
    -world()[port as usize].refusal("umad_register").unwrap_or(0)
}

unsafe extern "C" fn send(
    port: c_int,
    _agent: c_int,
    envelope: *mut c_void,
    len: c_int,
    timeout: c_int,
    _retries: c_int,
) -> c_int {
    // SAFETY: the caller passes a header, followed by that many bytes.
    let bytes: &[u8] = unsafe {
        (*envelope.cast::<ib_user_mad>()).timeout_ms = timeout as u32;
        slice::from_raw_parts(envelope.cast(), HEADER_LEN + len as usize)
    };
    let state = &mut world()[port as usize];
    state.counts.mads += 1;
    state.counts.path_queries += usize::from(bytes[HEADER_LEN + 16..][..2] == PATH_RECORD);
    let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
    net::send(state.management.as_ref().unwrap(), bytes, flags).map_or(-libc::EIO, |_| 0)
}

/// Gives the length of the next packet, if there is one. It never waits.
fn next_packet(port: c_int, into: &mut [u8], flags: RecvFlags) -> Option<usize> {
    let world = world();
    let socket = world[port as usize].management.as_ref()?;
    let (len, _) = net::recv(socket, into, flags | RecvFlags::DONTWAIT).ok()?;
    (len > 0).then_some(len)
}

extern "C" fn poll(port: c_int, _timeout: c_int) -> c_int {
    next_packet(port, &mut [0], RecvFlags::PEEK).map_or(-libc::ETIMEDOUT, |_| 0)
}

unsafe extern "C" fn recv(port: c_int, envelope: *mut c_void, len: *mut c_int, _: c_int) -> c_int {
    // SAFETY: the caller passes room for a header and that many bytes.
    let (room, len) = unsafe {
        (slice::from_raw_parts_mut(envelope.cast(), HEADER_LEN + *len as usize), &mut *len)
    };
    let Some(received) = next_packet(port, room, RecvFlags::empty()) else { return -libc::EAGAIN };
    *len = (received - HEADER_LEN) as c_int;
    0
}
