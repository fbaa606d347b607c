//! Segments on the wire: reading their headers, and writing ours.

use core::hash::{Hash, Hasher};
use core::net::{IpAddr, Ipv4Addr, SocketAddr};

use pollwire_hugepages::Buffer;
use pollwire_pmd::ip::{IPV4_HEADER, IPV6_HEADER, protocol};
use smoltcp::phy::ChecksumCapabilities;
use smoltcp::time::Instant;
use smoltcp::wire::{IpAddress, TCP_HEADER_LEN, TcpPacket, TcpRepr};
pub(super) use smoltcp::wire::{TcpControl as Control, TcpSeqNumber as Seq};

use crate::net::{Datagram, Envelope, Network};

/// The deadline of a timer that is not running.
pub(super) const NEVER: Instant = Instant::from_micros_const(i64::MAX);

/// smoltcp wants addresses for the checksum, which is not its job here.
const NO_ADDRESS: IpAddress = IpAddress::Ipv4(Ipv4Addr::UNSPECIFIED);

/// A segment's header, with no payload attached.
pub(super) type Header = TcpRepr<'static>;

/// How far `to` lies ahead of `from`, or 0 if it lies behind.
#[inline]
pub(super) fn distance(from: Seq, to: Seq) -> usize {
    to.0.wrapping_sub(from.0).max(0) as usize
}

/// Whether `seq` lies in `first..=last`. Unlike two comparisons, this holds up for any `seq`.
#[inline]
pub(super) fn within(first: Seq, seq: Seq, last: Seq) -> bool {
    seq.0.wrapping_sub(first.0) as u32 <= last.0.wrapping_sub(first.0) as u32
}

/// A header with no ports and no options.
#[inline]
pub(super) fn header(control: Control, seq: Seq, ack: Option<Seq>, window: u16) -> Header {
    Header {
        src_port: 0,
        dst_port: 0,
        control,
        seq_number: seq,
        ack_number: ack,
        window_len: window,
        window_scale: None,
        max_seg_size: None,
        sack_permitted: false,
        sack_ranges: [None; 3],
        timestamp: None,
        payload: &[],
    }
}

/// Writes `header` at the start of `bytes`, with no checksum.
#[inline]
pub(super) fn emit(header: &Header, bytes: &mut [u8]) {
    let unsummed = ChecksumCapabilities::ignored();
    header.emit(&mut TcpPacket::new_unchecked(bytes), &NO_ADDRESS, &NO_ADDRESS, &unsummed);
}

/// A received segment.
pub(super) struct Segment {
    pub(super) header: Header,
    /// The payload's length. It ends where the packet does.
    pub(super) len: usize,
}

impl Segment {
    #[inline]
    pub(super) fn parse(bytes: &[u8]) -> Option<Self> {
        let (packet, unsummed) = (TcpPacket::new_unchecked(bytes), ChecksumCapabilities::ignored());
        let parsed = TcpRepr::parse(&packet, &NO_ADDRESS, &NO_ADDRESS, &unsummed).ok()?;
        let header = Header {
            src_port: parsed.src_port,
            dst_port: parsed.dst_port,
            window_scale: parsed.window_scale,
            max_seg_size: parsed.max_seg_size,
            sack_permitted: parsed.sack_permitted,
            sack_ranges: parsed.sack_ranges,
            ..header(parsed.control, parsed.seq_number, parsed.ack_number, parsed.window_len)
        };
        Some(Self { header, len: parsed.payload.len() })
    }

    /// Whether this asks for a new connection.
    pub(super) fn is_request(&self) -> bool {
        self.header.control == Control::Syn && self.header.ack_number.is_none()
    }
}

/// The two ends of a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Tuple {
    pub(super) local: IpAddr,
    pub(super) remote: IpAddr,
    pub(super) local_port: u16,
    pub(super) remote_port: u16,
}

impl Hash for Tuple {
    #[inline]
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        // Whole words, since the hash costs by the call as well as by the byte.
        match (self.local, self.remote) {
            (IpAddr::V4(local), IpAddr::V4(remote)) => {
                hasher.write_u64(u64::from(local.to_bits()) << 32 | u64::from(remote.to_bits()));
            }
            addresses => addresses.hash(hasher),
        }
        hasher.write_u32(u32::from(self.local_port) << 16 | u32::from(self.remote_port));
    }
}

impl Tuple {
    /// Belongs to no connection, since no segment has port 0.
    pub(super) const NONE: Self = {
        let address = SocketAddr::new(IpAddr::V4(Ipv4Addr::UNSPECIFIED), 0);
        Self::new(address, address)
    };

    pub(super) const fn new(local: SocketAddr, remote: SocketAddr) -> Self {
        let (local_port, remote_port) = (local.port(), remote.port());
        Self { local: local.ip(), remote: remote.ip(), local_port, remote_port }
    }

    #[inline]
    pub(super) fn of(datagram: &Datagram<'_>, header: &Header) -> Self {
        let (local, remote) = (datagram.destination, datagram.source);
        Self { local, remote, local_port: header.dst_port, remote_port: header.src_port }
    }

    #[inline]
    fn ip_header_len(&self) -> usize {
        if self.remote.is_ipv4() { IPV4_HEADER } else { IPV6_HEADER }
    }

    /// The bytes in front of a data segment's payload.
    #[inline]
    pub(super) fn overhead(&self) -> usize {
        self.ip_header_len() + TCP_HEADER_LEN
    }

    /// The largest payload that the path to the peer carries, if there is one.
    #[inline]
    pub(super) fn path_mss(&self, net: &mut Network) -> Option<usize> {
        Some(usize::from(net.path(self.remote)?.mtu).saturating_sub(self.overhead()).max(1))
    }

    /// Sends `packet`, which has room for the IP header and `header` in front of its payload.
    #[inline]
    pub(super) fn send_packet(&self, net: &mut Network, header: Header, mut packet: Buffer) {
        let header = Header { src_port: self.local_port, dst_port: self.remote_port, ..header };
        emit(&header, &mut packet[self.ip_header_len()..]);
        let envelope =
            Envelope { source: self.local, destination: self.remote, protocol: protocol::TCP };
        net.send(envelope, packet);
    }

    /// Sends a segment with no payload. Returns whether there was a buffer for it.
    pub(super) fn send(&self, net: &mut Network, header: Header) -> bool {
        let Some(mut packet) = net.take_buffer() else { return false };
        packet.append(self.ip_header_len() + header.header_len());
        self.send_packet(net, header, packet);
        true
    }

    /// Answers a segment that belongs to no connection (RFC 9293 §3.10.7.1).
    pub(super) fn refuse(&self, net: &mut Network, segment: &Segment) {
        let Header { control, seq_number, ack_number, .. } = segment.header;
        let reset = match ack_number {
            _ if control == Control::Rst => return,
            Some(ack) => header(Control::Rst, ack, None, 0),
            None => header(Control::Rst, Seq(0), Some(seq_number + segment.len + control.len()), 0),
        };
        self.send(net, reset);
    }
}
