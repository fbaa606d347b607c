//! What two queue pairs share: a ring each way, and a connection.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::ptr::NonNull;
use std::sync::atomic::{AtomicBool, Ordering};

use super::member::Member;
use super::ring::Ring;
use crate::os::{self, Mapping};

/// Opens the greeting, which goes on with the caller's LID and queue pair number. The last byte is
/// the version of all that is shared.
const MAGIC: [u8; 10] = *b"pollwire\0\x01";
const GREETING: usize = MAGIC.len() + 2 + 4;
const SIZE: usize = size_of::<[Ring; 2]>();

pub(super) struct Channel {
    pub(super) peer: Member,
    socket: os::Channel,
    /// Not prefaulted: most pairs on a large fabric never exchange more than a broadcast.
    rings: Mapping,
    /// The caller writes the first ring.
    we_called: bool,
    closed: AtomicBool,
}

impl Channel {
    /// Makes the rings and sends them to `peer`. They can be written at once, with no answer.
    pub(super) fn offer(socket: os::Channel, own: Member, peer: Member) -> io::Result<Self> {
        let file = os::sealed_file("pollwire-shm", SIZE)?;
        let rings = Mapping::new(&file, SIZE, false)?;
        let greeting = [&MAGIC[..], &own.lid.to_be_bytes(), &own.qpn.to_be_bytes()].concat();
        socket.send(&greeting, &[file.as_fd()])?;
        Ok(Self { peer, socket, rings, we_called: true, closed: AtomicBool::new(false) })
    }

    /// Takes up the offer that has arrived on `socket`.
    pub(super) fn accept(socket: os::Channel) -> io::Result<Self> {
        let mut greeting = [0; GREETING];
        let (len, files) = socket.receive(&mut greeting)?.unwrap_or_default();
        let [magic @ .., l0, l1, q0, q1, q2, q3] = greeting;
        if len != GREETING || magic != MAGIC {
            return Err(io::Error::other("it speaks another version; run the same one on both"));
        }
        let no_file = || io::Error::other("its memory did not arrive; raise `ulimit -n`");
        let rings = Mapping::new(files.first().ok_or_else(no_file)?, SIZE, false)?;
        let peer =
            Member { lid: u16::from_be_bytes([l0, l1]), qpn: u32::from_be_bytes([q0, q1, q2, q3]) };
        Ok(Self { peer, socket, rings, we_called: false, closed: AtomicBool::new(false) })
    }

    /// The ring that we write and the one that we read, mapped until the channel is dropped.
    pub(super) fn rings(&self) -> (NonNull<Ring>, NonNull<Ring>) {
        let first = self.rings.start().cast::<Ring>();
        // SAFETY: the mapping holds two rings.
        let second = unsafe { first.add(1) };
        if self.we_called { (first, second) } else { (second, first) }
    }

    /// Makes the peer's end readable.
    #[cold]
    pub(super) fn wake_peer(&self) {
        // Fails only if that is readable already, or gone.
        let _ = self.socket.send(&[0], &[]);
    }

    /// Forgets the peer's wake-ups: the last, and any that came too late for an earlier call.
    pub(super) fn clear(&self) {
        (0..8).take_while(|_| matches!(self.socket.receive(&mut [0]), Ok(Some(_)))).count();
    }

    /// Notes that the peer has hung up.
    pub(super) fn close(&self) {
        self.closed.store(true, Ordering::Release);
    }

    pub(super) fn is_closed(&self) -> bool {
        self.closed.load(Ordering::Acquire)
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
