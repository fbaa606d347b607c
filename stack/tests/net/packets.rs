//! Packets to send at the stack, and readers for what comes back.

use std::net::IpAddr;

use pollwire_pmd::LinkAddress;
use smoltcp::wire::{IpProtocol, Ipv4Packet, Ipv6Packet, checksum};

pub(crate) fn ip(text: &str) -> IpAddr {
    text.parse().unwrap()
}

/// The address `offset` past `base`.
pub(crate) fn nth(base: &str, offset: u32) -> IpAddr {
    match ip(base) {
        IpAddr::V4(base) => IpAddr::V4((base.to_bits() + offset).into()),
        IpAddr::V6(base) => IpAddr::V6((base.to_bits() + u128::from(offset)).into()),
    }
}

pub(crate) fn octets(address: IpAddr) -> Vec<u8> {
    match address {
        IpAddr::V4(address) => address.octets().into(),
        IpAddr::V6(address) => address.octets().into(),
    }
}

/// An IP packet in parts.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Ip {
    pub(crate) from: IpAddr,
    pub(crate) to: IpAddr,
    pub(crate) protocol: u8,
    pub(crate) hops: u8,
    /// IPv4's flags and fragment offset.
    pub(crate) fragment: u16,
    pub(crate) options: Vec<u8>,
    pub(crate) payload: Vec<u8>,
}

pub(crate) const DONT_FRAGMENT: u16 = 0x4000;
pub(crate) const MORE: u16 = 0x2000;

impl Ip {
    /// A packet whose payload has a checksum at `checksum_at`.
    pub(crate) fn new(
        from: IpAddr,
        to: IpAddr,
        protocol: u8,
        payload: Vec<u8>,
        checksum_at: usize,
    ) -> Self {
        let mut packet =
            Self { from, to, protocol, hops: 64, fragment: 0, options: vec![], payload };
        let sum = !packet.sum();
        packet.payload[checksum_at..][..2].copy_from_slice(&sum.to_be_bytes());
        packet
    }

    /// UDP to port 9, of `len` bytes with its IP header, that carries `mark`.
    pub(crate) fn udp(from: IpAddr, to: IpAddr, len: usize, mark: u32) -> Self {
        let len = len - if from.is_ipv4() { 20 } else { 40 };
        let mut payload =
            [[0x30, 0x39, 0, 9], [(len >> 8) as u8, len as u8, 0, 0], mark.to_be_bytes()].concat();
        payload.extend((12..len).map(|at| (at % 251) as u8));
        Self::new(from, to, 17, payload, 6)
    }

    pub(crate) fn syn(from: IpAddr, to: IpAddr, ports: (u16, u16), options: &[u8]) -> Self {
        let offset = ((5 + options.len() / 4) << 4) as u8;
        let rest = [0, 0, 0, 1, 0, 0, 0, 0, offset, 2, 255, 255, 0, 0, 0, 0];
        let payload = [&ports.0.to_be_bytes()[..], &ports.1.to_be_bytes(), &rest, options].concat();
        Self::new(from, to, 6, payload, 16)
    }

    pub(crate) fn icmp(from: IpAddr, to: IpAddr, payload: Vec<u8>) -> Self {
        Self::new(from, to, if from.is_ipv4() { 1 } else { 58 }, payload, 2)
    }

    pub(crate) fn ping(from: IpAddr, to: IpAddr, data: usize) -> Self {
        let header = [if from.is_ipv4() { 8 } else { 128 }, 0, 0, 0, 1, 2, 3, 4];
        Self::icmp(
            from,
            to,
            header.into_iter().chain((0..data).map(|at| (at % 251) as u8)).collect(),
        )
    }

    /// A neighbor solicitation (135) or advertisement (136) with a link address option.
    pub(crate) fn discovery(
        kind: u8,
        from: IpAddr,
        to: IpAddr,
        target: IpAddr,
        link: LinkAddress,
    ) -> Self {
        let (option, flags) = if kind == 135 { (1, 0) } else { (2, 0x20) };
        let option: &[u8] =
            if link.as_bytes().len() == 6 { &[option, 1] } else { &[option, 3, 0, 0] };
        let payload =
            [&[kind, 0, 0, 0, flags, 0, 0, 0], &octets(target)[..], option, link.as_bytes()];
        Self { hops: 255, ..Self::icmp(from, to, payload.concat()) }
    }

    fn sum(&self) -> u16 {
        let (protocol, len) = (IpProtocol::from(self.protocol), self.payload.len() as u32);
        let pseudo_header = match self.protocol {
            1 | 2 => 0,
            _ => checksum::pseudo_header(&self.from.into(), &self.to.into(), protocol, len),
        };
        checksum::combine(&[pseudo_header, checksum::data(&self.payload)])
    }

    pub(crate) fn is_intact(&self) -> bool {
        self.sum() == 0xffff
    }

    pub(crate) fn mark(&self) -> u32 {
        u32::from_be_bytes(self.payload[8..12].try_into().unwrap())
    }

    /// An ICMP message's type, code, and the word after its checksum.
    pub(crate) fn icmp_fields(&self) -> (u8, u8, u32) {
        assert!(matches!(self.protocol, 1 | 58) && self.is_intact(), "{self:?}");
        (
            self.payload[0],
            self.payload[1],
            u32::from_be_bytes(self.payload[4..8].try_into().unwrap()),
        )
    }

    pub(crate) fn bytes(&self) -> Vec<u8> {
        let addresses = [octets(self.from), octets(self.to)].concat();
        if self.from.is_ipv6() {
            let [high, low] = (self.payload.len() as u16).to_be_bytes();
            let start = [0x60, 0, 0, 0, high, low, self.protocol, self.hops];
            return [&start[..], &addresses, &self.payload].concat();
        }
        let header = 20 + self.options.len();
        let words = [
            (0x40 + header as u16 / 4) << 8,
            (header + self.payload.len()) as u16,
            77,
            self.fragment,
        ];
        let start = words.map(u16::to_be_bytes).concat();
        let mut bytes = [
            &start[..],
            &[self.hops, self.protocol, 0, 0],
            &addresses,
            &self.options,
            &self.payload,
        ]
        .concat();
        Ipv4Packet::new_unchecked(&mut bytes).fill_checksum();
        bytes
    }

    pub(crate) fn read(bytes: &[u8]) -> Self {
        if bytes[0] >> 4 == 6 {
            let packet = Ipv6Packet::new_checked(bytes).unwrap();
            return Self {
                from: packet.src_addr().into(),
                to: packet.dst_addr().into(),
                protocol: packet.next_header().into(),
                hops: packet.hop_limit(),
                fragment: 0,
                options: vec![],
                payload: packet.payload().into(),
            };
        }
        let packet = Ipv4Packet::new_checked(bytes).unwrap();
        assert!(packet.verify_checksum());
        Self {
            from: packet.src_addr().into(),
            to: packet.dst_addr().into(),
            protocol: packet.next_header().into(),
            hops: packet.hop_limit(),
            fragment: u16::from_be_bytes([bytes[6], bytes[7]]),
            options: bytes[20..packet.header_len().into()].into(),
            payload: packet.payload().into(),
        }
    }

    /// The fragments that each carry `step` bytes.
    pub(crate) fn split(&self, step: usize) -> Vec<Self> {
        let piece = |(index, part): (usize, &[u8])| {
            let (offset, more) = (index * step, (index + 1) * step < self.payload.len());
            if self.from.is_ipv4() {
                let fragment = (offset / 8) as u16 | if more { MORE } else { 0 };
                return Self { fragment, payload: part.into(), ..self.clone() };
            }
            let [high, low] = (offset as u16 | u16::from(more)).to_be_bytes();
            let payload = [&[self.protocol, 0, high, low, 0, 0, 0, 77], part].concat();
            Self { protocol: 44, payload, ..self.clone() }
        };
        self.payload.chunks(step).enumerate().map(piece).collect()
    }

    /// Joins fragments that are in order.
    pub(crate) fn join(fragments: &[Self]) -> Self {
        let mut whole = Self { fragment: 0, payload: vec![], ..fragments[0].clone() };
        for (index, piece) in fragments.iter().enumerate() {
            let (offset, more, part) = if piece.protocol == 44 {
                whole.protocol = piece.payload[0];
                let word = u16::from_be_bytes([piece.payload[2], piece.payload[3]]);
                (word & !7, word & 1 != 0, &piece.payload[8..])
            } else {
                (piece.fragment << 3, piece.fragment & MORE != 0, &piece.payload[..])
            };
            assert_eq!(
                (usize::from(offset), more),
                (whole.payload.len(), index + 1 < fragments.len())
            );
            whole.payload.extend(part);
        }
        whole
    }
}

/// An ARP packet in parts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Arp {
    pub(crate) request: bool,
    pub(crate) link: LinkAddress,
    pub(crate) sender: IpAddr,
    pub(crate) target: IpAddr,
}

impl Arp {
    pub(crate) fn bytes(&self) -> Vec<u8> {
        let link = self.link.as_bytes();
        let start = [
            0,
            if link.len() == 6 { 1 } else { 32 },
            8,
            0,
            link.len() as u8,
            4,
            0,
            2 - u8::from(self.request),
        ];
        [&start[..], link, &octets(self.sender), &vec![0; link.len()], &octets(self.target)]
            .concat()
    }

    pub(crate) fn read(bytes: &[u8]) -> Self {
        let len = usize::from(bytes[4]);
        let address = |at: usize| IpAddr::from(<[u8; 4]>::try_from(&bytes[at..at + 4]).unwrap());
        let link = LinkAddress::from_bytes(&bytes[8..8 + len]).unwrap();
        let arp = Self {
            request: bytes[7] == 1,
            link,
            sender: address(8 + len),
            target: address(12 + 2 * len),
        };
        assert_eq!((&bytes[..8], bytes.len()), (&arp.bytes()[..8], 16 + 2 * len));
        arp
    }
}
