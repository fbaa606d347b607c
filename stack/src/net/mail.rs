//! The bounded rings between cores. Letters carry news; parcels carry copies of packets.
//!
//! They travel apart, so that a flood of packets cannot crowd out an ARP reply.

use alloc::vec::Vec;
use core::mem;
use core::net::IpAddr;

use pollwire_pmd::ip::IPV6_HEADER;
use pollwire_pmd::{Flags, LinkAddress, Status};
use rtrb::{Consumer, Producer, RingBuffer};

use super::neighbor::Sighting;
use super::{Cast, Notice};
use crate::plan::{Hop, InterfaceId, PortId};

/// The longest reassembled datagram.
pub(super) const MAX_PARCEL: usize = IPV6_HEADER + 0xffff;

const LETTERS: usize = 1024;
const PARCELS: usize = 1024;
const PARCEL_BYTES: usize = 512 * 1024;

#[derive(Clone, Copy)]
pub(super) enum Letter {
    /// To the first core: an ARP or neighbor discovery message came in here.
    Heard(Sighting),
    /// To the first core: find this neighbor, or see that one in use is still there.
    Want {
        hop: Hop,
        urgent: bool,
    },
    /// From the first core.
    Learned(Hop, LinkAddress),
    /// The sender's view of a port.
    Status(PortId, Status),
    Join(IpAddr),
    Leave(IpAddr),
    GroupQuery,
    Notice(Notice),
}

#[derive(Clone, Copy)]
pub(super) enum Label {
    /// A frame to send, from a core that has no queue on the port.
    Frame(PortId, Flags),
    /// A datagram for one of the receiver's sockets.
    Datagram(InterfaceId, Cast),
}

struct Outbox {
    letters: Producer<Letter>,
    labels: Producer<(Label, usize)>,
    bytes: Producer<u8>,
}

struct Inbox {
    sender: usize,
    letters: Consumer<Letter>,
    labels: Consumer<(Label, usize)>,
    bytes: Consumer<u8>,
}

/// One core's ends of the rings.
pub(crate) struct Mailbox {
    core: usize,
    /// By core, with none for this one.
    outboxes: Vec<Option<Outbox>>,
    inboxes: Vec<Inbox>,
    /// The inboxes last looked in for letters and for parcels. A busy sender starves no other.
    turns: [usize; 2],
    to_wake: u32,
}

impl Mailbox {
    /// Joins every one of `cores` cores to every other.
    pub(crate) fn mesh(cores: usize) -> Vec<Self> {
        let empty = |core| Self {
            core,
            outboxes: Vec::new(),
            inboxes: Vec::new(),
            turns: [0; 2],
            to_wake: 0,
        };
        let mut all: Vec<_> = (0..cores).map(empty).collect();
        for sender in 0..cores {
            for receiver in 0..cores {
                let outbox = (sender != receiver).then(|| {
                    let letters = RingBuffer::new(LETTERS);
                    let labels = RingBuffer::new(PARCELS);
                    let bytes = RingBuffer::new(PARCEL_BYTES);
                    let inbox =
                        Inbox { sender, letters: letters.1, labels: labels.1, bytes: bytes.1 };
                    all[receiver].inboxes.push(inbox);
                    Outbox { letters: letters.0, labels: labels.0, bytes: bytes.0 }
                });
                all[sender].outboxes.push(outbox);
            }
        }
        all
    }

    #[inline]
    pub(crate) fn core(&self) -> usize {
        if cfg!(feature = "multicore") { self.core } else { 0 }
    }

    #[inline]
    pub(super) fn cores(&self) -> usize {
        if cfg!(feature = "multicore") { self.outboxes.len() } else { 1 }
    }

    fn outbox(&mut self, core: usize) -> Option<&mut Outbox> {
        let outbox = self.outboxes.get_mut(core)?.as_mut()?;
        self.to_wake |= 1 << core;
        Some(outbox)
    }

    /// Says whether there was room.
    pub(super) fn post(&mut self, core: usize, letter: Letter) -> bool {
        // What can come in floods leaves room for the rest. It is all asked for again.
        let reserve = match letter {
            Letter::Want { urgent: false, .. } | Letter::Notice(_) => LETTERS / 2,
            Letter::Want { urgent: true, .. } => LETTERS / 4,
            _ => 0,
        };
        self.outbox(core)
            .is_some_and(|to| to.letters.slots() > reserve && to.letters.push(letter).is_ok())
    }

    pub(super) fn post_to_all(&mut self, letter: Letter) {
        for core in 0..self.cores() {
            self.post(core, letter);
        }
    }

    /// Says whether there was room.
    pub(super) fn send(&mut self, core: usize, label: Label, bytes: &[u8]) -> bool {
        self.outbox(core).is_some_and(|to| {
            !to.labels.is_full()
                && bytes.len() <= MAX_PARCEL
                && to.bytes.push_entire_slice(bytes).is_ok()
                && to.labels.push((label, bytes.len())).is_ok()
        })
    }

    /// The next letter, and its sender.
    pub(super) fn next_letter(&mut self) -> Option<(usize, Letter)> {
        in_turn(&mut self.inboxes, &mut self.turns[0], |inbox| {
            Some((inbox.sender, inbox.letters.pop().ok()?))
        })
    }

    /// Copies the next parcel into `room`, which holds [`MAX_PARCEL`] bytes.
    pub(super) fn next_parcel<'a>(&mut self, room: &'a mut [u8]) -> Option<(Label, &'a mut [u8])> {
        let (label, len) = in_turn(&mut self.inboxes, &mut self.turns[1], |inbox| {
            let (label, len) = inbox.labels.pop().ok()?;
            inbox.bytes.pop_entire_slice(&mut room[..len]).ok()?;
            Some((label, len))
        })?;
        Some((label, &mut room[..len]))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.inboxes.iter().all(|inbox| inbox.letters.is_empty() && inbox.labels.is_empty())
    }

    pub(super) fn take_cores_to_wake(&mut self) -> u32 {
        mem::take(&mut self.to_wake)
    }
}

/// Takes from the first inbox after `turn` that has something.
fn in_turn<T>(
    inboxes: &mut [Inbox],
    turn: &mut usize,
    mut take: impl FnMut(&mut Inbox) -> Option<T>,
) -> Option<T> {
    (0..inboxes.len()).find_map(|_| {
        *turn = if *turn + 1 < inboxes.len() { *turn + 1 } else { 0 };
        take(&mut inboxes[*turn])
    })
}
