//! Frames to send. IP packets are built by smoltcp, so their checksums are not our own work.

use std::net::IpAddr;

use pollwire_pmd::LinkAddress;
use smoltcp::phy::ChecksumCapabilities;
use smoltcp::wire::{IpProtocol, IpRepr, TcpPacket, UdpPacket};

/// IEEE 802's EtherType for local experiments.
const EXPERIMENT: u16 = 0x88b5;

pub(crate) const ACK: u8 = 0x10;

/// Builds frames from one station to another.
#[derive(Clone, Copy)]
pub(crate) struct Addressed {
    pub(crate) from: LinkAddress,
    pub(crate) to: LinkAddress,
}

impl Addressed {
    fn frame(&self, ethertype: u16, payload: &[u8]) -> Vec<u8> {
        let ethertype = &ethertype.to_be_bytes();
        match self.to {
            LinkAddress::Ethernet(to) => [&to.0, self.from.as_bytes(), ethertype, payload].concat(),
            LinkAddress::Ipoib(_) => [ethertype, &[0, 0][..], payload].concat(),
        }
    }

    /// A frame whose `len` bytes of payload depend on `mark` and on their place.
    pub(crate) fn marked(&self, len: usize, mark: usize) -> Vec<u8> {
        self.frame(EXPERIMENT, &pattern(len, mark))
    }

    pub(crate) fn udp(&self, v6: bool, port: u16, len: usize) -> Vec<u8> {
        self.ip(v6, IpProtocol::Udp, pattern(8 + len, port.into()), |bytes, from, to| {
            let mut udp = UdpPacket::new_unchecked(bytes);
            udp.set_src_port(port);
            udp.set_dst_port(9);
            udp.set_len(8 + len as u16);
            udp.fill_checksum(&from.into(), &to.into());
        })
    }

    pub(crate) fn tcp(&self, v6: bool, sequence: u32, flags: u8, len: usize) -> Vec<u8> {
        let mut segment = vec![4, 0, 0, 9];
        segment.extend(sequence.to_be_bytes());
        segment.extend([0, 0, 0, 1, 0x60, flags, 0xff, 0, 0, 0, 0, 0, 1, 1, 1, 1]);
        segment.extend(pattern(len, sequence as usize));
        self.ip(v6, IpProtocol::Tcp, segment, |bytes, from, to| {
            TcpPacket::new_unchecked(bytes).fill_checksum(&from.into(), &to.into());
        })
    }

    fn ip(
        &self,
        v6: bool,
        protocol: IpProtocol,
        mut payload: Vec<u8>,
        finish: impl FnOnce(&mut [u8], IpAddr, IpAddr),
    ) -> Vec<u8> {
        let hosts = if v6 { ["fd00::1", "fd00::2"] } else { ["198.18.0.1", "198.18.0.2"] };
        let [from, to] = hosts.map(|host| host.parse::<IpAddr>().unwrap());
        finish(&mut payload, from, to);
        let header = IpRepr::new(from.into(), to.into(), protocol, payload.len(), 64);
        let mut packet = vec![0; header.header_len()];
        header.emit(&mut packet[..], &ChecksumCapabilities::default());
        packet.extend(payload);
        self.frame(if v6 { 0x86dd } else { 0x0800 }, &packet)
    }
}

fn pattern(len: usize, mark: usize) -> Vec<u8> {
    let mark = (mark as u32).to_le_bytes();
    (0..len).map(|at| mark[at % 4].wrapping_add((at / 4 * 7 + at / 251) as u8)).collect()
}

/// An Ethernet `frame` in a VLAN.
pub(crate) fn tagged(frame: &[u8], tag: u16) -> Vec<u8> {
    [&frame[..12], &[0x81, 0], &tag.to_be_bytes(), &frame[12..]].concat()
}
