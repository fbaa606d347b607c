//! Writes sent frames to a pcap file.

use std::fs::{File, TryLockError};
use std::io::{self, BufWriter, Read, Seek};
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::time::SystemTime;

use pcap_file::DataLink;
use pcap_file::pcap::{PcapHeader, PcapWriter, RawPcapPacket};

use super::capture::explain;
use super::framing::LONGEST_FRAME;
use crate::{LinkKind, OpenError};

pub(super) struct Recording {
    writer: PcapWriter<BufWriter<File>>,
}

impl Recording {
    /// Starts a recording at `path`. The only file that it replaces is an earlier recording.
    pub(super) fn create(path: &Path, input: &Path, link: LinkKind) -> Result<Self, OpenError> {
        let refusal = |what: &str| {
            OpenError::new(format!("{} {what}", path.display()), "name another file in out=")
        };
        let unwritable = |cause: io::Error| refusal(&format!("cannot be written: {cause}"));
        if let (Ok(output), Ok(input)) = (path.metadata(), input.metadata()) {
            if (output.dev(), output.ino()) == (input.dev(), input.ino()) {
                return Err(refusal("is the capture being replayed"));
            }
            if output.file_type().is_fifo() {
                return Err(refusal("is a pipe, whose reader could stall the port"));
            }
        }
        let mut options = File::options();
        // Answers quote the capture, which may be private.
        let options = options.read(true).write(true).create(true).truncate(false).mode(0o600);
        let mut file = options.open(path).map_err(unwritable)?;
        let metadata = file.metadata().map_err(unwritable)?;
        if metadata.is_file() && matches!(file.try_lock(), Err(TryLockError::WouldBlock)) {
            return Err(refusal("is in use by another port"));
        }
        if metadata.file_type().is_block_device() || metadata.len() > 0 {
            if !is_a_recording(&mut file) {
                return Err(refusal("exists, and is not an earlier recording"));
            }
            file.set_len(0).and_then(|()| file.rewind()).map_err(unwritable)?;
        }

        let datalink = if link == LinkKind::Ipoib { DataLink::IPOIB } else { DataLink::ETHERNET };
        let header =
            PcapHeader { snaplen: LONGEST_FRAME as u32, datalink, ..PcapHeader::default() };
        let started = PcapWriter::with_header(BufWriter::with_capacity(1 << 16, file), header)
            .and_then(|mut writer| writer.flush().map(|()| Self { writer }));
        started.map_err(|cause| refusal(&format!("cannot be written: {}", explain(cause))))
    }

    pub(super) fn write(&mut self, frame: &[u8]) -> Result<(), String> {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let packet = RawPcapPacket {
            ts_sec: now.as_secs() as u32,
            ts_frac: now.subsec_micros(),
            incl_len: frame.len() as u32,
            orig_len: frame.len() as u32,
            data: frame.into(),
        };
        self.writer.write_raw_packet(&packet).map(drop).map_err(explain)
    }

    pub(super) fn flush(&mut self) -> Result<(), String> {
        self.writer.flush().map_err(explain)
    }
}

/// Ours are known by their snapshot length, which no capture tool picks.
fn is_a_recording(file: &mut File) -> bool {
    let mut start = [0; 24];
    file.read_exact(&mut start).is_ok()
        && PcapHeader::from_slice(&start).is_ok_and(|(_, it)| it.snaplen == LONGEST_FRAME as u32)
}
