//! Ports: ours, and the caller's own drivers.

use std::ffi::{c_char, c_int, c_void};
use std::os::fd::BorrowedFd;

use pollwire_pmd::{Checksum, Flags, MacAddress, Nic, NicQueue, OpenOptions, PortSpec};

use crate::arguments::{parse, required};
use crate::error::pw_error::{PW_ERR_INVALID, PW_ERR_PORT, PW_ERR_RESOURCES};
use crate::lifecycle::pw_stack;
use crate::registry::with;

/// An Ethernet driver of the caller's. Its functions must not block, or call the same stack.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct pw_driver {
    /// Passed to each function.
    pub context: *mut c_void,
    /// The controller's address.
    pub mac: [u8; 6],
    /// The largest IP packet that it carries.
    pub mtu: u16,
    /// Copies the next frame to `frame` and returns its length, or 0 if there is none. Sets
    /// `*verified` if the controller found its IP and its TCP or UDP checksums right.
    pub receive: Option<
        unsafe extern "C" fn(
            context: *mut c_void,
            frame: *mut u8,
            size: usize,
            verified: *mut bool,
        ) -> usize,
    >,
    /// Sends a frame, or returns false to be offered it again. A short one is not padded to 60 bytes.
    pub transmit:
        Option<unsafe extern "C" fn(context: *mut c_void, frame: *const u8, len: usize) -> bool>,
    /// Optional: whether the link is up.
    pub is_up: Option<unsafe extern "C" fn(context: *mut c_void) -> bool>,
    /// Optional: starts or stops receiving the multicast address in the six bytes at `group`.
    pub set_membership:
        Option<unsafe extern "C" fn(context: *mut c_void, group: *const u8, member: bool)>,
    /// Optional: gives a descriptor that is readable while a frame waits. Without it, the stack
    /// never sleeps.
    pub descriptor: Option<unsafe extern "C" fn(context: *mut c_void) -> c_int>,
}

impl Nic for pw_driver {
    fn receive(&mut self, room: &mut [u8]) -> Option<(usize, Flags)> {
        let mut verified = false;
        // SAFETY: the caller's function keeps to its comment, and both pointers are valid.
        let len =
            unsafe { self.receive?(self.context, room.as_mut_ptr(), room.len(), &mut verified) };
        let status = if verified { Checksum::Verified } else { Checksum::Unchecked };
        (len > 0).then_some((len, Flags { header: status, transport: status, multicast: false }))
    }

    fn transmit(&mut self, frame: &[u8]) -> bool {
        // SAFETY: as in `receive`.
        self.transmit.is_some_and(|send| unsafe { send(self.context, frame.as_ptr(), frame.len()) })
    }

    fn is_up(&mut self) -> bool {
        // SAFETY: as in `receive`.
        self.is_up.is_none_or(|is_up| unsafe { is_up(self.context) })
    }

    fn set_membership(&mut self, group: MacAddress, member: bool) {
        if let Some(set) = self.set_membership {
            // SAFETY: as in `receive`.
            unsafe { set(self.context, group.0.as_ptr(), member) }
        }
    }

    fn arm(&mut self) -> bool {
        self.descriptor.is_some()
    }
}

/// Opens a port such as "tap:pw0" or "verbs:mlx5_0/1", with an IP MTU or 0 for its own. Returns
/// its number.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pw_port_open(stack: pw_stack, spec: *const c_char, mtu: u16) -> c_int {
    with(stack.id, |instance| {
        instance.next_port()?;
        // SAFETY: the caller passes text that ends in a NUL.
        let spec: PortSpec = unsafe { parse(spec, "a port") }?;
        let destinations = instance.limits.link_destinations();
        let options =
            OpenOptions { mtu: (mtu > 0).then_some(mtu), destinations, ..OpenOptions::default() };
        let opened = spec.open(&options).map_err(|error| PW_ERR_PORT.because(error))?;
        let (needed, free) = (opened.buffers, instance.stack.pool().capacity() - instance.promised);
        if needed >= free {
            let fix = "raise pw_config.buffers";
            return Err(PW_ERR_RESOURCES.because(format_args!(
                "{spec} holds {needed} buffers, and {free} are free; {fix}"
            )));
        }
        let seed = opened.queues.into_iter().next().ok_or(PW_ERR_PORT)?;
        let queue = seed(instance.stack.pool()).map_err(|error| PW_ERR_PORT.because(error))?;
        let number = instance.add_port(Some(opened.port), queue, None)?;
        instance.promised += needed;
        Ok(number)
    })
}

/// Makes a port of the caller's driver, which is copied. Returns its number.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pw_port_attach(stack: pw_stack, driver: Option<&pw_driver>) -> c_int {
    with(stack.id, |instance| {
        let driver = *required(driver)?;
        required(driver.receive.zip(driver.transmit))?;
        // SAFETY: the caller's function keeps to its comment.
        let descriptor = driver.descriptor.map(|get| unsafe { get(driver.context) });
        if driver.mtu < 576 || driver.mac[0] & 1 != 0 || descriptor.is_some_and(|fd| fd < 0) {
            let needs = "a driver needs an MTU of 576 or more, a unicast address, and an open descriptor if any";
            return Err(PW_ERR_INVALID.because(needs));
        }
        // SAFETY: the descriptor is not negative, and is only named to the kernel during this call.
        let descriptor = descriptor.map(|fd| unsafe { BorrowedFd::borrow_raw(fd) });
        let queue =
            NicQueue::new(driver, MacAddress(driver.mac), driver.mtu, instance.stack.pool());
        instance.add_port(None, Box::new(queue), descriptor)
    })
}
