//! The few `bpf(2)` commands that the driver needs (`linux/bpf.h`).

#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

const MAP_CREATE: u32 = 0;
const MAP_UPDATE_ELEM: u32 = 2;
const PROG_LOAD: u32 = 5;
const LINK_CREATE: u32 = 28;

const MAP_TYPE_XSKMAP: u32 = 17;
const PROG_TYPE_XDP: u32 = 6;
const ATTACH_TYPE_XDP: u32 = 37;

const F_XDP_HAS_FRAGS: u32 = 1 << 5;
const F_XDP_DEV_BOUND_ONLY: u32 = 1 << 6;

const XDP_FLAGS_SKB_MODE: u32 = 1 << 1;
const XDP_FLAGS_DRV_MODE: u32 = 1 << 2;

/// `bpf_insn`.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub(super) struct Instruction {
    pub(super) code: u8,
    pub(super) registers: u8,
    pub(super) offset: i16,
    pub(super) immediate: i32,
}

/// # Safety
///
/// `attributes` is the start of `command`'s member of `bpf_attr`, and its pointers are valid.
unsafe fn bpf<T>(command: u32, attributes: &T) -> io::Result<i32> {
    // SAFETY: the caller vouches for the attributes. The kernel takes those left out as zero.
    match unsafe { libc::syscall(libc::SYS_bpf, command, attributes, size_of::<T>()) } {
        -1 => Err(io::Error::last_os_error()),
        result => Ok(result as i32),
    }
}

/// # Safety
///
/// As for [`bpf`], and `command` returns a new descriptor.
unsafe fn create<T>(command: u32, attributes: &T) -> io::Result<OwnedFd> {
    // SAFETY: the caller vouches for both.
    unsafe { Ok(OwnedFd::from_raw_fd(bpf(command, attributes)?)) }
}

/// Says which socket takes the frames of each of a device's queues.
#[derive(Debug)]
pub(super) struct SocketMap(OwnedFd);

impl SocketMap {
    pub(super) fn new(queues: usize) -> io::Result<Self> {
        let (key_size, value_size) = (4, 4);
        // SAFETY: these are the first four attributes, and none is a pointer.
        unsafe { create(MAP_CREATE, &[MAP_TYPE_XSKMAP, key_size, value_size, queues as u32]) }
            .map(Self)
    }

    /// The entry goes when the socket closes.
    pub(super) fn insert(&self, queue: u32, socket: impl AsFd) -> io::Result<()> {
        #[repr(C)]
        struct Update {
            map: [i32; 2],
            key: u64,
            value: u64,
            flags: u64,
        }
        let socket = socket.as_fd().as_raw_fd();
        let update = Update {
            map: [self.0.as_raw_fd(), 0],
            key: (&raw const queue) as u64,
            value: (&raw const socket) as u64,
            flags: 0,
        };
        // SAFETY: the key and the value are four bytes each, as the map was made.
        unsafe { bpf(MAP_UPDATE_ELEM, &update) }.map(drop)
    }
}

impl AsFd for SocketMap {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Loads an XDP program. Only one `bound_to` an interface may ask its driver about a frame.
pub(super) fn load(
    program: &[Instruction],
    multi_buffer: bool,
    bound_to: Option<u32>,
) -> io::Result<OwnedFd> {
    #[derive(Default)]
    #[repr(C)]
    struct Load {
        kind: u32,
        count: u32,
        instructions: u64,
        licence: u64,
        log: [u64; 2],
        kernel_version: u32,
        flags: u32,
        name: [u8; 16],
        interface: u32,
        attach_type: u32,
    }
    let flag = |wanted: bool, flag: u32| if wanted { flag } else { 0 };
    let load = Load {
        kind: PROG_TYPE_XDP,
        count: program.len() as u32,
        instructions: program.as_ptr() as u64,
        // The kernel lends its own functions only to programs that may be taken under the GPL.
        licence: c"Dual MIT/GPL".as_ptr() as u64,
        flags: flag(multi_buffer, F_XDP_HAS_FRAGS) | flag(bound_to.is_some(), F_XDP_DEV_BOUND_ONLY),
        name: *b"pollwire\0\0\0\0\0\0\0\0",
        interface: bound_to.unwrap_or(0),
        attach_type: ATTACH_TYPE_XDP,
        ..Load::default()
    };
    // SAFETY: the layout is the kernel's, and both pointers outlive the call.
    unsafe { create(PROG_LOAD, &load) }
}

/// Runs `program` on an interface until the result is closed, however the process ends.
pub(super) fn attach(program: &OwnedFd, interface: u32, generic: bool) -> io::Result<OwnedFd> {
    let mode = if generic { XDP_FLAGS_SKB_MODE } else { XDP_FLAGS_DRV_MODE };
    // SAFETY: these are the first four attributes, and none is a pointer.
    unsafe { create(LINK_CREATE, &[program.as_raw_fd() as u32, interface, ATTACH_TYPE_XDP, mode]) }
}
