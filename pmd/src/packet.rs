//! A frame in a pool buffer, and what travels with it.

use alloc::vec::Vec;
use core::ops::{Deref, DerefMut};

use pollwire_hugepages::Buffer;

/// Packets on their way into or out of a queue. Its owner sets the capacity once.
pub type Burst = Vec<Packet>;

/// What is known about one checksum.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Checksum {
    /// It is filled in, and may be right or wrong.
    #[default]
    Unchecked,
    /// A device found it right.
    Verified,
    /// The packet has only ever been in memory, and the field holds nothing meaningful. Only an
    /// IPv4 header or an unfragmented TCP or UDP packet is ever left so.
    Unfilled,
}

/// What a completion says about a packet.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(align(4))]
pub struct Flags {
    /// The IPv4 header's checksum.
    pub header: Checksum,
    /// The TCP or UDP checksum.
    pub transport: Checksum,
    /// It was sent to a multicast group. IPoIB drivers set this; an Ethernet frame says so itself.
    pub multicast: bool,
}

impl Flags {
    /// A TCP or UDP packet made here, whose sums are left to the port that it leaves by.
    pub const UNFILLED: Self =
        Self { header: Checksum::Unfilled, transport: Checksum::Unfilled, multicast: false };
}

/// One queue's name for an IPoIB peer or group. Ethernet queues ignore it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Destination(pub u32);

/// A frame, starting at its link header while a driver has it.
#[derive(Debug)]
pub struct Packet {
    /// The bytes. On receive, an untagged frame's IP header lies at `HEADROOM`.
    pub buffer: Buffer,
    /// The status of its checksums.
    pub flags: Flags,
    /// Where an IPoIB frame is to go. On receive, the driver's own note of where it came from,
    /// which is good only for [`Queue::heard_from`](crate::Queue::heard_from).
    pub peer: Destination,
}

impl Packet {
    /// Wraps `buffer`, with no destination yet.
    #[inline]
    pub fn new(buffer: Buffer, flags: Flags) -> Self {
        Self { buffer, flags, peer: Destination::default() }
    }

    /// Pushes this onto `burst`, straight from registers. Where `Vec::push` is not inlined, it reads
    /// the packet back before its stores have committed, which stalls for longer than a send takes.
    #[inline(always)]
    #[allow(unsafe_code)]
    pub fn join(self, burst: &mut Burst) {
        if burst.len() == burst.capacity() {
            burst.reserve(1);
        }
        // SAFETY: there is a spare place at the end, and it is filled before it is counted.
        unsafe {
            burst.as_mut_ptr().add(burst.len()).write(self);
            burst.set_len(burst.len() + 1);
        }
    }
}

impl Deref for Packet {
    type Target = Buffer;

    #[inline]
    fn deref(&self) -> &Buffer {
        &self.buffer
    }
}

impl DerefMut for Packet {
    #[inline]
    fn deref_mut(&mut self) -> &mut Buffer {
        &mut self.buffer
    }
}
