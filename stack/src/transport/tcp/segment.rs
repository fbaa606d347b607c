//! Segments on the wire: reading their headers, and writing ours.

use core::hash::{Hash, Hasher};
use core::net::{IpAddr, Ipv4Addr, SocketAddr};

use pollwire_hugepages::Buffer;
use pollwire_pmd::ip::{IPV4_HEADER, IPV6_HEADER, protocol};
use smoltcp::phy::ChecksumCapabilities;
use smoltcp::time::Instant;
use smoltcp::wire::{IpAddress, TCP_HEADER_LEN, TcpPacket, TcpRepr, TcpTimestampRepr};
pub(super) use smoltcp::wire::{TcpControl as Control, TcpSeqNumber as Seq};

use super::stamps::{self, Stamp};
use crate::net::{Datagram, Envelope, Network};

/// The deadline of a timer that is not running.
pub(super) const NEVER: Instant = Instant::from_micros_const(i64::MAX);

/// The headers in front of every payload that smoltcp sees or makes.
pub(super) const HEADERS: usize = IPV4_HEADER + TCP_HEADER_LEN;
/// With all the options that it can hold.
pub(super) const LONGEST_HEADER: usize = 60;

/// smoltcp wants addresses for the checksum, which is not its job here.
const NO_ADDRESS: IpAddress = IpAddress::Ipv4(Ipv4Addr::UNSPECIFIED);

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

/// What every segment's header holds, but for its ports.
#[derive(Clone, Copy)]
pub(super) struct Header {
    pub(super) control: Control,
    pub(super) seq: Seq,
    pub(super) ack: Option<Seq>,
    pub(super) window: u16,
    pub(super) stamp: Option<Stamp>,
}

#[inline]
pub(super) fn header(control: Control, seq: Seq, ack: Option<Seq>, window: u16) -> Header {
    Header { control, seq, ack, window, stamp: None }
}

impl Header {
    #[inline]
    fn len(&self) -> usize {
        TCP_HEADER_LEN + self.stamp.map_or(0, |_| stamps::OPTION_LEN)
    }

    /// Writes it at the start of `bytes`, with no other option and no checksum. smoltcp's own way sets
    /// one flag at a time, which would cost a twentieth of a stream's speed.
    #[inline]
    pub(super) fn write(&self, [from, to]: [u16; 2], bytes: &mut [u8]) {
        let control = match self.control {
            Control::None => 0,
            Control::Fin => 0x01,
            Control::Syn => 0x02,
            Control::Rst => 0x04,
            Control::Psh => 0x08,
        };
        let (flags, ack) = self.ack.map_or((0, 0), |ack| (0x10, ack.0 as u32));
        let words = [
            u32::from(from) << 16 | u32::from(to),
            self.seq.0 as u32,
            ack,
            (self.len() as u32 / 4) << 28 | (flags | control) << 16 | u32::from(self.window),
            0,
        ];
        bytes[..TCP_HEADER_LEN].copy_from_slice(words.map(u32::to_be_bytes).as_flattened());
        if let Some(stamp) = self.stamp {
            stamp.write(&mut bytes[TCP_HEADER_LEN..]);
        }
    }

    /// Writes it with `options` at the start of `bytes`, and returns its length.
    pub(super) fn write_with(&self, options: &Options, ports: [u16; 2], bytes: &mut [u8]) -> usize {
        let whole = TcpRepr {
            src_port: ports[0],
            dst_port: ports[1],
            control: self.control,
            seq_number: self.seq,
            ack_number: self.ack,
            window_len: self.window,
            window_scale: options.window_scale,
            max_seg_size: options.mss,
            sack_permitted: options.sack,
            sack_ranges: options.blocks,
            timestamp: self.stamp.map(|stamp| TcpTimestampRepr::new(stamp.value, stamp.echo)),
            payload: &[],
        };
        let unsummed = ChecksumCapabilities::ignored();
        whole.emit(&mut TcpPacket::new_unchecked(bytes), &NO_ADDRESS, &NO_ADDRESS, &unsummed);
        whole.header_len()
    }
}

/// The other options that we use. Most segments have none.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Options {
    pub(super) mss: Option<u16>,
    pub(super) window_scale: Option<u8>,
    pub(super) sack: bool,
    pub(super) blocks: Blocks,
}

/// SACK blocks, as their first number and the one after their last.
pub(super) type Blocks = [Option<(u32, u32)>; 3];

/// A received segment.
pub(super) struct Segment {
    pub(super) header: Header,
    /// The sender's port and the receiver's.
    pub(super) ports: [u16; 2],
    pub(super) options: Options,
    /// The payload's length. It ends where the packet does.
    pub(super) len: usize,
}

impl Segment {
    #[inline(always)]
    pub(super) fn parse(bytes: &[u8]) -> Option<Self> {
        let packet = TcpPacket::new_checked(bytes).ok()?;
        let control = match (packet.syn(), packet.fin(), packet.rst()) {
            (false, false, false) => Control::None,
            (true, false, false) => Control::Syn,
            (false, true, false) => Control::Fin,
            (false, false, true) => Control::Rst,
            _ => return None,
        };
        let ack = packet.ack().then(|| packet.ack_number());
        let mut segment = Self {
            header: header(control, packet.seq_number(), ack, packet.window_len()),
            ports: [packet.src_port(), packet.dst_port()],
            options: Options::default(),
            len: packet.payload().len(),
        };
        segment.header.stamp = Stamp::parse_alone(packet.options());
        if segment.header.stamp.is_none() && !packet.options().is_empty() {
            let unsummed = ChecksumCapabilities::ignored();
            let whole = TcpRepr::parse(&packet, &NO_ADDRESS, &NO_ADDRESS, &unsummed).ok()?;
            segment.header.stamp =
                whole.timestamp.map(|it| Stamp { value: it.tsval, echo: it.tsecr });
            segment.options = Options {
                mss: whole.max_seg_size,
                window_scale: whole.window_scale,
                sack: whole.sack_permitted,
                blocks: whole.sack_ranges,
            };
        }
        (!segment.ports.contains(&0)).then_some(segment)
    }

    /// Whether this asks for a new connection.
    pub(super) fn is_request(&self) -> bool {
        self.header.control == Control::Syn && self.header.ack.is_none()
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
    pub(super) fn of(datagram: &Datagram<'_>, segment: &Segment) -> Self {
        let [remote_port, local_port] = segment.ports;
        Self { local: datagram.destination, remote: datagram.source, local_port, remote_port }
    }

    /// Whether [`of`](Self::of) would give this tuple. Copying addresses costs more than comparing.
    #[inline]
    pub(super) fn matches(&self, datagram: &Datagram<'_>, segment: &Segment) -> bool {
        segment.ports == [self.remote_port, self.local_port]
            && datagram.source == self.remote
            && datagram.destination == self.local
    }

    #[inline]
    fn ip_header_len(&self) -> usize {
        if self.remote.is_ipv4() { IPV4_HEADER } else { IPV6_HEADER }
    }

    /// The bytes in front of a payload, but for options.
    #[inline]
    pub(super) fn overhead(&self) -> usize {
        self.ip_header_len() + TCP_HEADER_LEN
    }

    /// The most options and payload that the path to the peer carries, if there is one.
    #[inline]
    pub(super) fn path_mss(&self, net: &mut Network) -> Option<usize> {
        Some(usize::from(net.path(self.remote)?.mtu).saturating_sub(self.overhead()).max(1))
    }

    /// Sends `packet`, which has room for the headers in front of its payload.
    #[inline]
    pub(super) fn send_packet(&self, net: &mut Network, header: Header, mut packet: Buffer) {
        header.write([self.local_port, self.remote_port], &mut packet[self.ip_header_len()..]);
        self.post(net, packet);
    }

    /// Sends a segment with no payload. Returns whether there was a buffer for it.
    pub(super) fn send(&self, net: &mut Network, header: Header, options: &Options) -> bool {
        let Some(mut packet) = net.take_buffer() else { return false };
        packet.append(self.ip_header_len());
        let ports = [self.local_port, self.remote_port];
        if *options == Options::default() {
            header.write(ports, packet.append(header.len()));
        } else {
            let len = header.write_with(options, ports, packet.append(LONGEST_HEADER));
            packet.truncate(self.ip_header_len() + len);
        }
        self.post(net, packet);
        true
    }

    #[inline(never)]
    fn post(&self, net: &mut Network, packet: Buffer) {
        let envelope =
            |source, destination| Envelope { source, destination, protocol: protocol::TCP };
        match (self.local, self.remote) {
            // Compiled apart, so that the addresses stay in registers.
            (IpAddr::V4(local), IpAddr::V4(remote)) if cfg!(feature = "std") => {
                net.send(envelope(local.into(), remote.into()), packet)
            }
            (local, remote) => net.send(envelope(local, remote), packet),
        }
    }

    /// Answers a segment that belongs to no connection (RFC 9293 §3.10.7.1).
    pub(super) fn refuse(&self, net: &mut Network, segment: &Segment) {
        let Header { control, seq, ack, .. } = segment.header;
        let reset = match ack {
            _ if control == Control::Rst => return,
            Some(ack) => header(Control::Rst, ack, None, 0),
            None => header(Control::Rst, Seq(0), Some(seq + segment.len + control.len()), 0),
        };
        self.send(net, reset, &Options::default());
    }
}
