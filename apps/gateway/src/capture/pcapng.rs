//! Writes captured frames as pcapng.

use std::io;
use std::mem;

use pcap_file::DataLink;
use pcap_file::pcapng::blocks::enhanced_packet::{EnhancedPacketBlock, EnhancedPacketOption};
use pcap_file::pcapng::blocks::interface_description::{
    InterfaceDescriptionBlock, InterfaceDescriptionOption, InterfaceTsResolution,
};
use pcap_file::pcapng::blocks::interface_statistics::{
    InterfaceStatisticsBlock, InterfaceStatisticsOption,
};
use pcap_file::pcapng::{PcapNgBlock, PcapNgWriter};
use pollwire_pmd::{LinkKind, checksum};
use pollwire_stack::Direction;

use super::ring::{Note, now};

/// Link type 242 has this much before each frame. The second half is the destination's address.
const IPOIB_PREFIX: usize = 40;

pub(super) struct Writer(PcapNgWriter<Vec<u8>>);

impl Writer {
    pub(super) fn new() -> io::Result<Self> {
        PcapNgWriter::new(Vec::new()).map(Self).map_err(io::Error::other)
    }

    fn write<'a>(&mut self, block: impl PcapNgBlock<'a>) -> io::Result<()> {
        self.0.write_pcapng_block(block).map(drop).map_err(io::Error::other)
    }

    /// Describes the next interface, which they number from zero.
    pub(super) fn interface(&mut self, name: &str, port: &str, link: LinkKind) -> io::Result<()> {
        // An option's length has 16 bits.
        let fit = |text: &str| text[..text.floor_char_boundary(1024)].to_owned().into();
        self.write(InterfaceDescriptionBlock {
            linktype: if link == LinkKind::Ipoib { DataLink::IPOIB } else { DataLink::ETHERNET },
            snaplen: 0,
            options: vec![
                InterfaceDescriptionOption::IfName(fit(name)),
                InterfaceDescriptionOption::IfDescription(fit(port)),
                InterfaceDescriptionOption::IfTsResol(InterfaceTsResolution::NANO),
            ],
        })
    }

    pub(super) fn frame(&mut self, id: u32, mut note: Note, mut frame: Vec<u8>) -> io::Result<()> {
        let link = note.ours.kind();
        // A packet that has only been in memory has no sums yet, and would look damaged.
        if let Some(packet) = checksum::ip_offset(&frame, link).and_then(|at| frame.get_mut(at..)) {
            checksum::fill(packet, &mut note.flags);
        }
        let inbound = note.direction == Direction::In;
        if link == LinkKind::Ipoib {
            let mut prefix = [0; IPOIB_PREFIX];
            // Only the driver knows any destination but ourselves.
            if inbound && !note.flags.multicast {
                prefix[IPOIB_PREFIX / 2..].copy_from_slice(note.ours.as_bytes());
            }
            frame.splice(..0, prefix);
            note.len += IPOIB_PREFIX;
        }
        self.write(EnhancedPacketBlock {
            interface_id: id,
            timestamp: note.at,
            original_len: note.len as u32,
            data: frame.into(),
            options: vec![EnhancedPacketOption::Flags(if inbound { 1 } else { 2 })],
        })
    }

    pub(super) fn missed(&mut self, id: u32, count: u64) -> io::Result<()> {
        let options = vec![InterfaceStatisticsOption::IsbOsDrop(count)];
        self.write(InterfaceStatisticsBlock { interface_id: id, timestamp: now(), options })
    }

    /// The whole blocks written since the last call.
    pub(super) fn take(&mut self) -> Vec<u8> {
        mem::take(self.0.get_mut())
    }
}
