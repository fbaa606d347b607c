//! Reads the frames of a pcap or pcapng file.

use std::error::Error;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::Path;

use pcap_file::DataLink;
use pcap_file::pcap::PcapReader;
use pcap_file::pcapng::{Block, PcapNgReader};

use crate::{LinkKind, OpenError};

/// Longer than any record that a capture tool writes.
const LONGEST_RECORD: usize = 2 << 20;

/// What the next record of a file holds.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Record {
    Frame,
    /// A frame that was captured only in part, or on another kind of link.
    Unusable,
    /// No frame, but such things as statistics.
    Other,
}

enum Format {
    Classic(PcapReader<File>),
    Next(PcapNgReader<File>),
}

pub(super) struct Capture {
    format: Format,
    /// That of the file's first interface.
    link_type: DataLink,
}

impl Capture {
    pub(super) fn open(path: &Path) -> Result<Self, OpenError> {
        let unreadable = |cause: io::Error| {
            OpenError::new(format!("cannot read {}: {cause}", path.display()), "check the path")
        };
        let refusal =
            |what: &str, fix: &str| OpenError::new(format!("{} {what}", path.display()), fix);
        // Opening a pipe could block for ever, and the file is read twice.
        if !path.metadata().map_err(unreadable)?.is_file() {
            return Err(refusal("is not a regular file", "save the capture in one"));
        }
        let mut file = File::open(path).map_err(unreadable)?;
        // Keeps a recording port from replacing it. Some file systems have no locks.
        let _ = file.try_lock_shared();
        let mut magic = Vec::new();
        (&mut file)
            .take(4)
            .read_to_end(&mut magic)
            .and_then(|_| file.rewind())
            .map_err(unreadable)?;

        let name_one = "name a file from tcpdump or Wireshark";
        let opened = match magic[..] {
            [0x0a, 0x0d, 0x0d, 0x0a] => Self::next_generation(file),
            [0xa1, 0xb2, ..] | [_, _, 0xb2, 0xa1] => Self::classic(file),
            [0x1f, 0x8b, ..]
            | [0x28, 0xb5, 0x2f, 0xfd]
            | [0xfd, b'7', b'z', b'X']
            | [4, 0x22, 0x4d, 0x18] => {
                return Err(refusal("is compressed", "unpack it first"));
            }
            [] => return Err(refusal("is empty", name_one)),
            _ => return Err(refusal("is neither pcap nor pcapng", name_one)),
        };
        opened.map_err(|cause| refusal(&format!("has no usable header: {cause}"), name_one))
    }

    fn classic(file: File) -> Result<Self, String> {
        let reader = PcapReader::with_capacity(file, LONGEST_RECORD).map_err(explain)?;
        // The high half may announce a frame check sequence, which is as harmless as padding.
        let link_type = (u32::from(reader.header().datalink) & 0xffff).into();
        Ok(Self { format: Format::Classic(reader), link_type })
    }

    fn next_generation(file: File) -> Result<Self, String> {
        let mut reader = PcapNgReader::with_capacity(file, LONGEST_RECORD).map_err(explain)?;
        while reader.interfaces().is_empty() {
            reader.next_raw_block().ok_or("it describes no interface")?.map_err(explain)?;
        }
        Ok(Self { link_type: reader.interfaces()[0].linktype, format: Format::Next(reader) })
    }

    pub(super) fn link(&self) -> Result<LinkKind, OpenError> {
        match self.link_type {
            DataLink::ETHERNET => Ok(LinkKind::Ethernet),
            DataLink::IPOIB => Ok(LinkKind::Ipoib),
            other => Err(OpenError::new(
                format!("the capture's link type is {} ({other:?})", u32::from(other)),
                "capture on one Ethernet or IPoIB interface, not on `any` or a tunnel",
            )),
        }
    }

    /// Reads one record, copying its frame, if it is at most `longest`, to `frame`.
    ///
    /// Gives `None` at the end of the file, and an error where it can be read no further.
    pub(super) fn next(
        &mut self,
        frame: &mut Vec<u8>,
        longest: usize,
    ) -> Result<Option<Record>, String> {
        let mut keep = |data: &[u8], len: u32, link_type: Option<DataLink>| {
            let len = len as usize;
            if data.len() < len || len > longest || link_type != Some(self.link_type) {
                return Record::Unusable;
            }
            frame.clear();
            frame.extend_from_slice(&data[..len]);
            Record::Frame
        };
        Ok(Some(match &mut self.format {
            Format::Classic(reader) => {
                let Some(packet) = reader.next_raw_packet() else { return Ok(None) };
                let packet = packet.map_err(explain)?;
                keep(&packet.data, packet.orig_len.max(packet.incl_len), Some(self.link_type))
            }
            Format::Next(reader) => {
                let Some(block) = reader.next_block() else { return Ok(None) };
                let (block, state) = block.map_err(explain)?;
                let link_type = |id: u32| state.interfaces().get(id as usize).map(|it| it.linktype);
                match block {
                    Block::EnhancedPacket(it) => {
                        keep(&it.data, it.original_len, link_type(it.interface_id))
                    }
                    Block::Packet(it) => {
                        keep(&it.data, it.original_len, link_type(it.interface_id.into()))
                    }
                    Block::SimplePacket(it) => keep(&it.data, it.original_len, link_type(0)),
                    _ => Record::Other,
                }
            }
        }))
    }
}

/// The innermost cause, which is the one that says something.
pub(super) fn explain(error: impl Error + 'static) -> String {
    let mut cause: &(dyn Error + 'static) = &error;
    while let Some(deeper) = cause.source() {
        cause = deeper;
    }
    match cause.downcast_ref::<io::Error>().map(io::Error::kind) {
        Some(io::ErrorKind::UnexpectedEof) => "the file is cut short inside a record".into(),
        _ => cause.to_string(),
    }
}
