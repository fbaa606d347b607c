//! Moves frames between one queue of a TAP and a core's pool.

use std::io::{IoSlice, IoSliceMut};
use std::os::fd::{AsFd, BorrowedFd};

use pollwire_hugepages::{Buffer, Pool};
use rustix::io::{Errno, readv, writev};

use super::coalesce::{self, MAX_SEGMENTS};
use super::device::Ends;
use super::segment::Segmenter;
use super::vnet::{self, Header};
use crate::frame::{self, ETHERNET_AT, MAX_FRAME};
use crate::link_watch::LinkView;
use crate::{
    Burst, Checksum, Flags, Instant, LinkKind, Loss, Losses, Packet, Queue, Status, checksum,
};

pub(super) struct TapQueue {
    device: Ends,
    link: LinkView,
    pool: Pool,
    segmenter: Segmenter,
    offloads: bool,
    /// The TAP has been deleted under us, and its descriptor will report an error for ever.
    deleted: bool,
    losses: Losses,
}

impl TapQueue {
    pub(super) fn new(device: Ends, link: LinkView, pool: Pool, offloads: bool) -> Self {
        let (segmenter, losses) = (Segmenter::new(), Losses::default());
        Self { device, link, pool, segmenter, offloads, deleted: false, losses }
    }

    /// Reads one frame, or the first segment of one, into `buffer`. Gives `None` if it is malformed.
    fn read(&mut self, buffer: &mut Buffer) -> Result<Option<Flags>, Errno> {
        // A frame within the MTU lands in place. Only its start need be moved if it is longer.
        let expected = frame::longest_frame(self.link.status.mtu);
        buffer.reset(ETHERNET_AT - vnet::LEN, vnet::LEN + expected);
        let (start, rest) = self.segmenter.frame.split_at_mut(expected);
        let read =
            readv(&self.device.reader, &mut [IoSliceMut::new(buffer), IoSliceMut::new(rest)])?;
        let len = read.saturating_sub(vnet::LEN);
        let header = buffer.first_chunk().map(Header::read).unwrap_or_default();
        buffer.advance(vnet::LEN);

        if header.is_oversize() {
            start.copy_from_slice(buffer);
            return Ok(self
                .segmenter
                .begin(len, &header)
                .and_then(|()| self.segmenter.next(buffer)));
        }
        if !(LinkKind::Ethernet.header_len()..=MAX_FRAME).contains(&len) {
            return Ok(None);
        }
        buffer.truncate(len);
        buffer.extend_from_slice(&rest[..len.saturating_sub(expected)]);
        Ok(header.settle(buffer))
    }

    /// Sends the first of `packets`, with any that can be joined to it, and says how many went.
    fn write(&mut self, packets: &mut [Packet]) -> usize {
        if let Some(loss) = frame::refusal(&packets[0], &self.link.status) {
            self.losses[loss] += 1;
            return 1;
        }
        let writer = self.device.writer.as_ref().unwrap_or(&self.device.reader);
        let (count, outcome) = match self.offloads.then(|| coalesce::join(packets)).flatten() {
            Some(run) => {
                let header = run.header.to_bytes();
                let mut pieces = [IoSlice::new(&header); 1 + MAX_SEGMENTS];
                for (index, packet) in packets[..run.segments].iter().enumerate() {
                    let from = if index == 0 { 0 } else { run.payload_at };
                    pieces[1 + index] = IoSlice::new(&packet[from..]);
                }
                (run.segments, writev(writer, &pieces[..=run.segments]))
            }
            None => {
                let header = self.ready(&mut packets[0]).to_bytes();
                (1, writev(writer, &[IoSlice::new(&header), IoSlice::new(&packets[0])]))
            }
        };
        if let Err(error) = outcome {
            let loss = match error {
                Errno::IO | Errno::BADFD => Loss::TxLinkDown,
                Errno::AGAIN | Errno::NOBUFS | Errno::NOMEM => Loss::TxPeerFull,
                _ => Loss::TxError,
            };
            self.losses[loss] += count as u64;
        }
        count
    }

    /// Fills in the sums of a lone `packet` that the kernel will not.
    fn ready(&self, packet: &mut Packet) -> Header {
        let leave = self.offloads && packet.flags.transport == Checksum::Unfilled;
        if leave {
            packet.flags.transport = Checksum::Unchecked;
        }
        checksum::fill_frame(packet, LinkKind::Ethernet);
        if leave { Header::leaving_checksum(packet) } else { Header::default() }
    }
}

impl Queue for TapQueue {
    fn receive(&mut self, burst: &mut Burst, limit: usize) {
        for _ in 0..limit {
            // With no buffer free, frames wait in the kernel.
            let Some(mut buffer) = self.pool.take() else { return };
            let outcome = match self.segmenter.has_more() {
                true => Ok(self.segmenter.next(&mut buffer)),
                false => self.read(&mut buffer),
            };
            match outcome {
                Ok(Some(flags)) => burst.push(Packet::new(buffer, flags)),
                Ok(None) => self.losses[Loss::RxMalformed] += 1,
                Err(Errno::AGAIN) => return,
                Err(Errno::BADFD) => {
                    self.deleted = true;
                    return;
                }
                Err(_) => self.losses[Loss::RxError] += 1,
            }
        }
    }

    fn transmit(&mut self, burst: &mut Burst) {
        let mut sent = 0;
        while sent < burst.len() {
            sent += self.write(&mut burst[sent..]);
        }
        burst.clear();
    }

    fn status(&self) -> Status {
        Status { up: self.link.status.up && !self.deleted, ..self.link.status }
    }

    fn losses(&self) -> Losses {
        self.losses
    }

    fn maintain(&mut self, _now: Instant) {
        self.link.refresh();
    }

    fn arm(&mut self) -> bool {
        !self.segmenter.has_more()
            && !self.link.has_news()
            && (self.deleted || self.link.watch(&self.device.reader))
    }

    fn disarm(&mut self) {
        self.link.wake([&self.device.reader]);
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        Some(self.link.as_fd())
    }
}
