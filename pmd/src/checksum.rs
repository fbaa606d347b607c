//! The Internet checksum (RFC 1071), for packets that no device has summed.

use core::net::IpAddr;

use crate::ip::{IPV4_HEADER, IPV6_HEADER, Outline, ethertype, protocol};
use crate::{Checksum, Flags, LinkKind, Packet};

/// A ones'-complement sum in progress. It is kept in the machine's byte order (RFC 1071 §2B).
#[derive(Clone, Copy, Debug, Default)]
pub struct Sum(u64);

impl Sum {
    /// Sums `bytes`, which start at an even offset of whatever is being summed.
    #[inline(always)]
    pub fn of(bytes: &[u8]) -> Self {
        Self(if bytes.len() < VECTOR_FROM { words(bytes) } else { long(bytes) })
    }

    /// Sums `bytes` as if the field `at` were zero. Zeroing it first would stall the loads.
    #[inline(always)]
    fn without_field(bytes: &[u8], at: usize) -> Self {
        Self::of(bytes) + Self((!u16::from_ne_bytes([bytes[at], bytes[at + 1]])).into())
    }

    /// Sums the pseudo-header of the `packet` that `outline` describes.
    #[inline(always)]
    pub fn pseudo_header(packet: &[u8], outline: &Outline) -> Self {
        let addresses = match outline.v6 {
            true => words(&packet[8..IPV6_HEADER]),
            false => words(&packet[12..IPV4_HEADER]),
        };
        Self(addresses).and_payload(outline.protocol, outline.len - outline.payload_at)
    }

    /// Sums the pseudo-header of a payload that has no IP header yet.
    pub fn pseudo_header_for(from: IpAddr, to: IpAddr, protocol: u8, len: usize) -> Self {
        let sum = |address| match address {
            IpAddr::V4(address) => words(&address.octets()),
            IpAddr::V6(address) => words(&address.octets()),
        };
        Self(sum(from) + sum(to)).and_payload(protocol, len)
    }

    #[inline(always)]
    fn and_payload(self, protocol: u8, len: usize) -> Self {
        Self(self.0 + u64::from(u16::from(protocol).to_be()) + u64::from((len as u16).to_be()))
    }

    /// The sum as it would lie in a packet, not complemented.
    #[inline(always)]
    pub fn folded(self) -> [u8; 2] {
        // Adding a value to its own rotation leaves the sum of its halves, carry included, on top.
        let half = (self.0.wrapping_add(self.0.rotate_left(32)) >> 32) as u32;
        ((half.wrapping_add(half.rotate_left(16)) >> 16) as u16).to_ne_bytes()
    }

    /// The checksum field for what was summed with that field zero.
    #[inline(always)]
    pub fn checksum(self) -> [u8; 2] {
        self.folded().map(|byte| !byte)
    }

    /// The same for UDP, where zero would mean that there is no checksum (RFC 768).
    #[inline(always)]
    pub fn udp_checksum(self) -> [u8; 2] {
        match self.checksum() {
            [0, 0] => [0xff; 2],
            checksum => checksum,
        }
    }

    /// Whether what was summed, checksum field included, is intact.
    #[inline(always)]
    pub fn is_valid(self) -> bool {
        self.folded() == [0xff; 2]
    }
}

impl core::ops::Add for Sum {
    type Output = Self;

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        Self(self.0 + other.0)
    }
}

/// Below this length, choosing a vector routine costs more than it saves.
const VECTOR_FROM: usize = 128;

#[inline(always)]
fn words(bytes: &[u8]) -> u64 {
    let (words, rest) = bytes.as_chunks();
    let tail = match *rest {
        [a] => [a, 0, 0, 0],
        [a, b] => [a, b, 0, 0],
        [a, b, c] => [a, b, c, 0],
        _ => [0; 4],
    };
    let value = |word| u64::from(u32::from_ne_bytes(word));
    words.iter().copied().map(value).sum::<u64>() + value(tail)
}

/// The same loop, compiled for the widest vectors that this processor has.
#[allow(unsafe_code)]
fn long(bytes: &[u8]) -> u64 {
    #[cfg(all(feature = "std", target_arch = "x86_64"))]
    {
        #[target_feature(enable = "avx512f")]
        fn avx512(bytes: &[u8]) -> u64 {
            words(bytes)
        }
        #[target_feature(enable = "avx2")]
        fn avx2(bytes: &[u8]) -> u64 {
            words(bytes)
        }
        if is_x86_feature_detected!("avx512f") {
            // SAFETY: the processor has just said that it has these instructions.
            return unsafe { avx512(bytes) };
        }
        if is_x86_feature_detected!("avx2") {
            // SAFETY: likewise.
            return unsafe { avx2(bytes) };
        }
    }
    words(bytes)
}

/// The checksum `field` after a word that it covers changes (RFC 1624). A wrong sum stays wrong.
#[inline(always)]
pub fn adjust(field: [u8; 2], old: [u8; 2], new: [u8; 2]) -> [u8; 2] {
    let [field, old, new] = [field, old, new].map(u16::from_ne_bytes);
    Sum(u64::from(!field) + u64::from(!old) + u64::from(new)).checksum()
}

/// Fills in the checksum of an IPv4 `header`, options included.
#[inline(always)]
pub fn fill_ipv4_header(header: &mut [u8]) {
    let checksum = Sum::without_field(header, 10).checksum();
    header[10..12].copy_from_slice(&checksum);
}

/// Fills in whichever sums of an IP `packet` its `flags` call unfilled, and updates them.
#[inline(always)]
pub fn fill(packet: &mut [u8], flags: &mut Flags) {
    if let Some(outline) = Outline::parse_version::<4>(packet) {
        fill_outlined(packet, outline, flags);
    } else if let Some(outline) = Outline::parse_version::<6>(packet) {
        fill_outlined(packet, outline, flags);
    }
}

#[inline(always)]
fn fill_outlined(packet: &mut [u8], outline: Outline, flags: &mut Flags) {
    if flags.transport == Checksum::Unfilled {
        flags.transport = Checksum::Unchecked;
        if let Some(at) = outline.transport_checksum_at() {
            let payload = &packet[outline.payload_at..outline.len];
            let sum = Sum::pseudo_header(packet, &outline)
                + Sum::without_field(payload, at - outline.payload_at);
            let checksum =
                if outline.protocol == protocol::UDP { sum.udp_checksum() } else { sum.checksum() };
            packet[at..at + 2].copy_from_slice(&checksum);
        }
    }
    if flags.header == Checksum::Unfilled {
        flags.header = Checksum::Unchecked;
        match (outline.v6, outline.has_options()) {
            (true, _) => {}
            // A length that is known here needs no loop.
            (false, false) => fill_ipv4_header(&mut packet[..IPV4_HEADER]),
            (false, true) => fill_ipv4_header(&mut packet[..outline.payload_at]),
        }
    }
}

/// Where the IP packet starts in `frame`, if it holds one.
#[inline(always)]
pub fn ip_offset(frame: &[u8], link: LinkKind) -> Option<usize> {
    let word = |at: usize| Some(u16::from_be_bytes(*frame.get(at..)?.first_chunk()?));
    let (kind, offset) = match link {
        LinkKind::Ipoib => (word(0)?, 4),
        LinkKind::Ethernet if word(12)? == ethertype::VLAN => (word(16)?, 18),
        LinkKind::Ethernet => (word(12)?, 14),
    };
    (matches!(kind, ethertype::IPV4 | ethertype::IPV6) && offset <= frame.len()).then_some(offset)
}

/// In a whole TCP or UDP `frame`: where IP starts, its outline, and where the checksum lies.
#[cfg(feature = "std")]
#[inline]
pub fn locate(frame: &[u8], link: LinkKind) -> Option<(usize, Outline, usize)> {
    let ip_at = ip_offset(frame, link)?;
    let outline = Outline::parse(&frame[ip_at..])?;
    Some((ip_at, outline, ip_at + outline.transport_checksum_at()?))
}

/// Readies a frame for a link that carries no checksum status.
#[inline(always)]
pub fn fill_frame(frame: &mut Packet, link: LinkKind) {
    #[inline(never)]
    fn fill_unfilled(frame: &mut Packet, link: LinkKind) {
        if let Some(offset) = ip_offset(frame, link) {
            fill(&mut frame.buffer[offset..], &mut frame.flags);
        }
    }
    if frame.flags.header == Checksum::Unfilled || frame.flags.transport == Checksum::Unfilled {
        fill_unfilled(frame, link);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use smoltcp::wire::{self, Ipv4Packet, UdpPacket};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn sums_agree_with_smoltcp(bytes in prop::collection::vec(any::<u8>(), 1..3000)) {
            prop_assert_eq!(Sum::of(&bytes).folded(), wire::checksum::data(&bytes).to_be_bytes());
        }

        #[test]
        fn smoltcp_accepts_filled_and_adjusted_sums(
            mut packet in prop::collection::vec(any::<u8>(), 28..300),
            new: [u8; 2],
        ) {
            let len = packet.len() as u16;
            packet[..10].copy_from_slice(&[0x45, 0, (len >> 8) as u8, len as u8, 1, 2, 0, 0, 64, 17]);
            packet[24..26].copy_from_slice(&(len - 20).to_be_bytes());
            fill(&mut packet, &mut { Flags::UNFILLED });
            let checksum = adjust([packet[10], packet[11]], [1, 2], new);
            packet[4..6].copy_from_slice(&new);
            packet[10..12].copy_from_slice(&checksum);

            let ip = Ipv4Packet::new_checked(&packet).unwrap();
            let udp = UdpPacket::new_checked(ip.payload()).unwrap();
            prop_assert!(ip.verify_checksum());
            prop_assert!(udp.verify_checksum(&ip.src_addr().into(), &ip.dst_addr().into()));
        }
    }
}
