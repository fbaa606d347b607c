//! How many sockets a core may have, and how large.

use core::ops::RangeInclusive;

const BUFFER_SIZES: RangeInclusive<usize> = 256..=1 << 28;
const SOCKET_COUNTS: RangeInclusive<usize> = 0..=1 << 24;

/// How a TCP sender shares the network.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum CongestionControl {
    /// RFC 5681. The default without `std`.
    #[cfg_attr(not(feature = "std"), default)]
    Reno,
    /// RFC 9438. The default with `std`, whose cube root it needs.
    #[cfg(feature = "std")]
    #[default]
    Cubic,
}

/// A setting of [`SocketLimits`] that is out of range.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the socket limit `{name}` is {value}; set it between {} and {}", range.start(), range.end())]
pub struct LimitError {
    name: &'static str,
    value: usize,
    range: RangeInclusive<usize>,
}

/// The size of one core's socket tables and buffers. The defaults suit a host, where memory costs
/// nothing until it is touched.
#[derive(Clone, Debug)]
pub struct SocketLimits {
    /// TCP connections, including those that are still opening or closing.
    pub connections: usize,
    /// TCP listeners.
    pub listeners: usize,
    /// UDP sockets.
    pub udp_sockets: usize,
    /// The bytes that a connection holds for its reader, and so its largest window.
    pub receive_buffer: usize,
    /// The bytes that a connection holds until they are acknowledged.
    pub send_buffer: usize,
    /// The bytes that a UDP socket holds for its reader.
    pub datagram_buffer: usize,
    /// The bytes of TCP buffers that may be resident at once. It does not apply to a
    /// [`Slab`](crate::Slab), which is its own limit.
    pub memory: usize,
    /// The TCP segments that all connections together may have on their way to nearby peers. Keep
    /// it to a third of the length of those peers' receive queues. It applies only with `std`.
    pub in_flight: usize,
    /// How senders share the network.
    pub congestion_control: CongestionControl,
}

impl Default for SocketLimits {
    fn default() -> Self {
        Self {
            // Buffers take address space even when untouched.
            connections: if usize::BITS >= 64 { 1 << 17 } else { 1 << 9 },
            listeners: 256,
            udp_sockets: 256,
            // Wider than a peer's send buffer, so that all that it writes can leave at once.
            receive_buffer: 320 << 10,
            send_buffer: 256 << 10,
            datagram_buffer: 256 << 10,
            memory: 1 << 30,
            in_flight: 256,
            congestion_control: CongestionControl::default(),
        }
    }
}

impl SocketLimits {
    /// The [`SocketMemory`](crate::SocketMemory) that lets every socket be open at once, in bytes.
    pub fn buffer_memory(&self) -> usize {
        let limits = self.clamped();
        let streams = limits.connections.saturating_mul(limits.receive_buffer + limits.send_buffer);
        streams.saturating_add(limits.udp_sockets.saturating_mul(limits.datagram_buffer))
    }

    /// Finds a setting that is out of range. A stack would use the nearest value in range.
    pub fn check(&self) -> Result<(), LimitError> {
        self.clone().ranged().into_iter().try_for_each(|(name, &mut value, range)| {
            if range.contains(&value) { Ok(()) } else { Err(LimitError { name, value, range }) }
        })
    }

    pub(crate) fn clamped(&self) -> Self {
        let mut limits = self.clone();
        for (_, value, range) in limits.ranged() {
            *value = (*value).clamp(*range.start(), *range.end());
        }
        limits
    }

    fn ranged(&mut self) -> [(&'static str, &mut usize, RangeInclusive<usize>); 7] {
        [
            ("connections", &mut self.connections, SOCKET_COUNTS),
            ("listeners", &mut self.listeners, SOCKET_COUNTS),
            ("udp_sockets", &mut self.udp_sockets, SOCKET_COUNTS),
            ("receive_buffer", &mut self.receive_buffer, BUFFER_SIZES),
            ("send_buffer", &mut self.send_buffer, BUFFER_SIZES),
            ("datagram_buffer", &mut self.datagram_buffer, BUFFER_SIZES),
            ("in_flight", &mut self.in_flight, 16..=1 << 24),
        ]
    }
}
