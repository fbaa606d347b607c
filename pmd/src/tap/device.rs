//! One queue of a TAP, as a descriptor.

#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use rustix::fs::{self, Mode, OFlags};

use super::vnet;
use crate::os::Request;

/// One core's descriptors.
pub(super) struct Ends {
    pub(super) reader: Device,
    /// Linux moves a flow to the queue that last wrote a reply, which would reorder it. So where
    /// there are several queues, each core writes to one that receives nothing.
    pub(super) writer: Option<Device>,
}

/// Reads and writes frames behind a [`vnet::Header`], without blocking.
pub(super) struct Device(OwnedFd);

impl Device {
    /// Adds a queue to the TAP `name`. One that this creates goes with its last queue.
    pub(super) fn open(name: &str, multi_queue: bool, offloads: bool) -> io::Result<Self> {
        let access = OFlags::RDWR | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let file = fs::open("/dev/net/tun", access, Mode::empty())?;
        let mode = if multi_queue { libc::IFF_MULTI_QUEUE } else { 0 };
        let flags = libc::IFF_TAP | libc::IFF_NO_PI | libc::IFF_VNET_HDR | mode;
        // SAFETY: the command takes a name and flags, and no pointer.
        unsafe { Request::new(name).with_flags(flags).issue(&file, libc::TUNSETIFF as _) }?;

        // A lasting TAP remembers the header size of its last user.
        let header_len = vnet::LEN as libc::c_int;
        // SAFETY: the command reads one int.
        checked(unsafe { libc::ioctl(file.as_raw_fd(), libc::TUNSETVNETHDRSZ, &header_len) })?;
        let device = Self(file);
        let all = libc::TUN_F_CSUM | libc::TUN_F_TSO4 | libc::TUN_F_TSO6 | libc::TUN_F_TSO_ECN;
        device.offer(if offloads { all } else { 0 })?;
        Ok(device)
    }

    /// Stops the kernel sending to this queue. It can still be written.
    pub(super) fn for_writing_only(self) -> io::Result<Self> {
        let request = Request::new("").with_flags(libc::IFF_DETACH_QUEUE);
        // SAFETY: the command takes flags, and no pointer.
        unsafe { request.issue(&self.0, libc::TUNSETQUEUE as _) }?;
        Ok(self)
    }

    /// Tells the kernel what work it may leave to us.
    fn offer(&self, offloads: libc::c_uint) -> io::Result<()> {
        let offloads = libc::c_ulong::from(offloads);
        // SAFETY: the command takes its argument by value.
        checked(unsafe { libc::ioctl(self.0.as_raw_fd(), libc::TUNSETOFFLOAD, offloads) })
    }
}

fn checked(result: libc::c_int) -> io::Result<()> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

impl AsFd for Device {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        // The next user of a lasting TAP may not expect unfinished frames.
        let _ = self.offer(0);
    }
}
