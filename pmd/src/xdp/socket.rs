//! An AF_XDP socket on one queue of a device, with frame memory of its own.
//!
//! The kernel takes no chunk larger than a page, and a device can reach only chunks that lie in one
//! page, so pool buffers cannot serve. One copy each way also lets a jumbo frame be one buffer.

#![allow(unsafe_code)]

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::ptr::NonNull;
use std::time::{Duration, Instant};
use std::{io, thread};

use pollwire_hugepages::{Pool, Region};
use rustix::io::Errno;
use rustix::net::xdp::{self, SocketAddrXdp, SocketAddrXdpFlags, XdpOptionsFlags, XdpUmemReg};
use rustix::net::{self, RecvFlags, SendFlags, sockopt};

use super::ring::{Consumer, Descriptor, Place, Producer};
use crate::frame::{ETHERNET_AT, MAX_FRAME};
use crate::os::prefetch;
use crate::{Burst, Flags, LinkKind, Loss, Losses, MAX_BURST, Packet};

/// How a socket's frame memory is cut, and where the socket is bound.
#[derive(Clone, Copy, Debug)]
pub(super) struct Shape {
    pub(super) flags: SocketAddrXdpFlags,
    pub(super) interface: u32,
    pub(super) queue: u32,
    /// These three are powers of two.
    pub(super) chunk_size: u32,
    pub(super) receive_chunks: u32,
    pub(super) send_chunks: u32,
}

impl Shape {
    pub(super) fn memory(&self) -> usize {
        (self.receive_chunks + self.send_chunks) as usize * self.chunk_size as usize
    }

    pub(super) fn is_multi_buffer(&self) -> bool {
        self.flags.contains(SocketAddrXdpFlags::XDP_USE_SG)
    }
}

pub(super) struct Socket {
    fill: Producer<u64>,
    received: Consumer<Descriptor>,
    sending: Producer<Descriptor>,
    sent: Consumer<u64>,
    /// The send chunks that the kernel does not have, with the one freed last on top.
    spare: Vec<u64>,
    shape: Shape,
    file: OwnedFd,
    memory: Region,
}

impl Socket {
    /// Gives a fresh AF_XDP socket its rings and `memory`, and binds it.
    pub(super) fn bind(file: OwnedFd, memory: Region, shape: Shape) -> io::Result<Self> {
        let Shape { chunk_size, receive_chunks, send_chunks, .. } = shape;
        assert!(memory.span().len() >= shape.memory());
        let registration = XdpUmemReg {
            addr: memory.span().addr().get() as u64,
            len: memory.span().len() as u64,
            chunk_size,
            headroom: 0,
            flags: xdp::XdpUmemRegFlags::empty(),
            tx_metadata_len: 0,
        };
        sockopt::set_xdp_umem_reg(&file, registration)?;
        sockopt::set_xdp_umem_fill_ring_size(&file, receive_chunks)?;
        sockopt::set_xdp_rx_ring_size(&file, receive_chunks)?;
        sockopt::set_xdp_tx_ring_size(&file, send_chunks)?;
        sockopt::set_xdp_umem_completion_ring_size(&file, send_chunks)?;
        let layouts = sockopt::xdp_mmap_offsets(&file)?;
        let place =
            |file_offset, layout, size| Place { socket: file.as_fd(), file_offset, layout, size };
        let offset = |chunk: u32| u64::from(chunk * chunk_size);
        let mut socket = Self {
            fill: Producer::map(place(xdp::XDP_UMEM_PGOFF_FILL_RING, layouts.fr, receive_chunks))?,
            received: Consumer::map(place(xdp::XDP_PGOFF_RX_RING, layouts.rx, receive_chunks))?,
            sending: Producer::map(place(xdp::XDP_PGOFF_TX_RING, layouts.tx, send_chunks))?,
            sent: Consumer::map(place(
                xdp::XDP_UMEM_PGOFF_COMPLETION_RING,
                layouts.cr,
                send_chunks,
            ))?,
            spare: (receive_chunks..receive_chunks + send_chunks).map(offset).collect(),
            shape,
            file,
            memory,
        };
        (0..receive_chunks).for_each(|chunk| socket.fill.push(offset(chunk)));
        socket.fill.publish();

        // The kernel frees a queue some time after its last socket closes, as in a restart.
        let patience = Instant::now() + Duration::from_secs(2);
        let address = SocketAddrXdp::new(shape.flags, shape.interface, shape.queue);
        loop {
            match net::bind(&socket.file, &address) {
                Err(Errno::BUSY) if Instant::now() < patience => {
                    thread::sleep(Duration::from_millis(10));
                }
                outcome => return Ok(outcome.map(|()| socket)?),
            }
        }
    }

    /// Whether the device itself reads and writes the frame memory.
    pub(super) fn is_zero_copy(&self) -> bool {
        sockopt::xdp_options(&self.file)
            .is_ok_and(|options| options.contains(XdpOptionsFlags::XDP_OPTIONS_ZEROCOPY))
    }

    /// The `len` bytes at `offset`.
    #[inline]
    fn bytes(&self, offset: u64, len: usize) -> NonNull<[u8]> {
        let (span, offset) = (self.memory.span(), offset as usize);
        assert!(offset <= span.len() && len <= span.len() - offset);
        // SAFETY: the offset has just been checked.
        NonNull::slice_from_raw_parts(unsafe { span.cast().add(offset) }, len)
    }

    #[inline]
    pub(super) fn has_frames(&self) -> bool {
        self.received.waiting().len() > 0
    }

    /// Appends up to `limit` frames to `burst`. With no buffer free, they wait in the ring.
    #[inline]
    pub(super) fn receive(
        &mut self,
        pool: &Pool,
        burst: &mut Burst,
        limit: usize,
        losses: &mut Losses,
    ) {
        let mut pieces = self.received.waiting();
        let waiting = pieces.len();
        for piece in pieces.clone().take(limit) {
            prefetch(self.bytes(piece.offset, 0).as_ptr().cast());
        }
        // The kernel publishes the pieces of a frame together.
        for _ in 0..limit.min(waiting) {
            let Some(mut buffer) = (pieces.len() > 0).then(|| pool.take()).flatten() else { break };
            buffer.reset(ETHERNET_AT, 0);
            let mut len = 0;
            for piece in pieces.by_ref() {
                len += piece.len as usize;
                if len <= MAX_FRAME {
                    // SAFETY: a received chunk is ours until it is in the fill ring again.
                    let bytes = unsafe { self.bytes(piece.offset, piece.len as usize).as_ref() };
                    buffer.extend_from_slice(bytes);
                }
                self.fill.push(piece.offset & !u64::from(self.shape.chunk_size - 1));
                if piece.options & Descriptor::CONTINUED == 0 {
                    break;
                }
            }
            match (LinkKind::Ethernet.header_len()..=MAX_FRAME).contains(&len) {
                true => burst.push(Packet::new(buffer, Flags::default())),
                false => losses[Loss::RxMalformed] += 1,
            }
        }
        let taken = waiting - pieces.len();
        drop(pieces);
        if taken > 0 {
            self.received.release(taken);
            self.fill.publish();
        }
        if self.fill.needs_wakeup() {
            // The call only sets the device's driver going, and has no result.
            let _ = net::recv(&self.file, &mut [0; 0], RecvFlags::DONTWAIT);
        }
    }

    /// Takes back the chunks of finished sends.
    #[inline]
    pub(super) fn reap(&mut self) {
        let before = self.spare.len();
        self.spare.extend(self.sent.waiting());
        if self.spare.len() > before {
            self.sent.release(self.spare.len() - before);
        }
    }

    /// Copies `frame` into the send ring, or returns `false` if that is full.
    #[inline]
    pub(super) fn stage(&mut self, frame: &[u8]) -> bool {
        let pieces = frame.chunks(self.shape.chunk_size as usize);
        let Some(kept) = self.spare.len().checked_sub(pieces.len()) else { return false };
        for (index, piece) in (kept..self.spare.len()).rev().zip(pieces) {
            let offset = self.spare[index];
            // SAFETY: a spare chunk is ours until the descriptor below is published.
            unsafe { self.bytes(offset, piece.len()).as_mut() }.copy_from_slice(piece);
            let options = if index > kept { Descriptor::CONTINUED } else { 0 };
            self.sending.push(Descriptor { offset, len: piece.len() as u32, options });
        }
        self.spare.truncate(kept);
        true
    }

    /// Whether staged frames will wait until [`send`](Self::send) is called.
    #[inline]
    pub(super) fn has_unsent(&self) -> bool {
        !self.sending.is_drained() && self.sending.needs_wakeup()
    }

    /// Starts the staged frames on their way.
    pub(super) fn send(&mut self, losses: &mut Losses) {
        self.sending.publish();
        // A call ends at each frame that the device drops.
        for _ in 0..MAX_BURST {
            if !self.has_unsent() {
                break;
            }
            match net::send(&self.file, &[], SendFlags::DONTWAIT) {
                Err(Errno::BUSY) => losses[Loss::TxPeerFull] += 1,
                // What is left goes at the next turn.
                _ => break,
            }
        }
    }

    /// Adds what the kernel has dropped for this socket.
    pub(super) fn count_kernel_losses(&self, losses: &mut Losses) {
        if let Ok(counts) = sockopt::xdp_statistics(&self.file) {
            losses[Loss::RxNoRoom] += counts.rx_dropped + counts.rx_ring_full.unwrap_or(0);
            losses[Loss::TxError] += counts.tx_invalid_descs;
        }
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}
