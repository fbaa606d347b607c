//! Putting fragments back together, in a fixed number of slots.

use alloc::boxed::Box;
use alloc::vec;
use alloc::vec::Vec;
use core::net::IpAddr;
use core::ops::Range;

use pollwire_pmd::checksum;
use pollwire_pmd::ip::{Fragment, IPV4_HEADER, IPV6_HEADER};
use smoltcp::time::{Duration, Instant};

use super::header::Header;
use crate::{Counters, Discard, Limits};

/// Room for a next hop on the way to be resolved between two fragments.
const PATIENCE: Duration = Duration::from_secs(5);

/// At fabric speeds an IPv4 id comes round again within that time, and a new datagram could then
/// complete an old one (RFC 4963). So a datagram is given up once this many others have begun.
const MAX_OVERTAKERS: u32 = 4096;

/// The payload is put here in a slot, with its header right in front.
const PAYLOAD_AT: usize = 48;

#[derive(Clone, Copy, PartialEq, Eq)]
struct Key {
    source: IpAddr,
    destination: IpAddr,
    /// In IPv6, only the first fragment's counts (RFC 8200 §4.5).
    protocol: Option<u8>,
    id: u32,
}

struct Progress {
    key: Key,
    expires: Instant,
    serial: u32,
    fragments: u64,
    received: usize,
    furthest: usize,
    /// Known once the last fragment has come.
    total: Option<usize>,
}

struct Slot {
    progress: Option<Progress>,
    bytes: Box<[u8]>,
    /// A bit for each 8 bytes that have come.
    blocks: Box<[u64]>,
}

/// A finished datagram. Its memory is on loan until [`Reassembly::give_back`].
pub(super) struct Whole {
    slot: usize,
    bytes: Box<[u8]>,
    range: Range<usize>,
}

impl Whole {
    pub(super) fn packet(&mut self) -> &mut [u8] {
        &mut self.bytes[self.range.clone()]
    }
}

pub(super) struct Reassembly {
    slots: Vec<Slot>,
    begun: u32,
}

impl Reassembly {
    pub(super) fn new(limits: &Limits) -> Self {
        let len = usize::from(limits.reassembly_bytes);
        let slot = |_| Slot {
            progress: None,
            bytes: vec![0; PAYLOAD_AT + len].into(),
            blocks: vec![0; len.div_ceil(8 * 64)].into(),
        };
        Self { slots: (0..limits.reassemblies).map(slot).collect(), begun: 0 }
    }

    /// Adds a fragment, and gives the datagram if that completes it.
    ///
    /// Fragments count as held while they wait. When the last comes, the others count as delivered,
    /// and the whole datagram stands in for that last one.
    pub(super) fn add(
        &mut self,
        packet: &[u8],
        header: &Header,
        fragment: Fragment,
        now: Instant,
        counters: &mut Counters,
    ) -> Result<Option<Whole>, Discard> {
        let Header { outline, source, destination } = *header;
        let protocol = (!outline.v6).then_some(outline.protocol);
        let index =
            self.slot_for(Key { source, destination, protocol, id: fragment.id }, now, counters)?;
        let slot = &mut self.slots[index];
        let header_len = if outline.v6 { IPV6_HEADER } else { IPV4_HEADER };
        let longest = 0xffff - if outline.v6 { 0 } else { IPV4_HEADER };
        let total =
            slot.store(fragment, &packet[outline.payload_at..], longest).inspect_err(|_| {
                slot.abandon(Discard::BadFragment, counters);
            })?;
        let rebuilt = &mut slot.bytes[PAYLOAD_AT - header_len..PAYLOAD_AT];
        if fragment.offset == 0 {
            // Options and extension headers have been checked, and are left out.
            rebuilt.copy_from_slice(&packet[..header_len]);
            rebuilt[if outline.v6 { 6 } else { 9 }] = outline.protocol;
        }
        let Some(total) = total else {
            counters.held += 1;
            return Ok(None);
        };
        if outline.v6 {
            rebuilt[4..6].copy_from_slice(&(total as u16).to_be_bytes());
        } else {
            rebuilt[0] = 0x45;
            rebuilt[2..4].copy_from_slice(&((IPV4_HEADER + total) as u16).to_be_bytes());
            rebuilt[6..8].fill(0);
            checksum::fill_ipv4_header(rebuilt);
        }
        let earlier = slot.progress.take().map_or(0, |progress| progress.fragments - 1);
        counters.held -= earlier;
        counters.delivered += earlier;
        let range = PAYLOAD_AT - header_len..PAYLOAD_AT + total;
        Ok(Some(Whole { slot: index, bytes: core::mem::take(&mut slot.bytes), range }))
    }

    pub(super) fn give_back(&mut self, whole: Whole) {
        self.slots[whole.slot].bytes = whole.bytes;
    }

    pub(super) fn expire(&mut self, now: Instant, counters: &mut Counters) {
        for slot in &mut self.slots {
            if slot.progress.as_ref().is_some_and(|progress| progress.expires <= now) {
                slot.abandon(Discard::ReassemblyTimeout, counters);
            }
        }
    }

    /// The datagram's own slot, or a free one, or the one that has waited longest.
    fn slot_for(
        &mut self,
        key: Key,
        now: Instant,
        counters: &mut Counters,
    ) -> Result<usize, Discard> {
        let begun = self.begun;
        let age = |slot: &Slot| {
            slot.progress.as_ref().map(|progress| begun.wrapping_sub(progress.serial))
        };
        let slots = || self.slots.iter().enumerate();
        let own = slots().find(|(_, slot)| slot.progress.as_ref().is_some_and(|it| it.key == key));
        if let Some((index, _)) = own.filter(|(_, slot)| age(slot) < Some(MAX_OVERTAKERS)) {
            return Ok(index);
        }
        let free = || slots().find(|(_, slot)| slot.progress.is_none());
        let oldest = || slots().max_by_key(|(_, slot)| age(slot));
        let (index, _) = own.or_else(free).or_else(oldest).ok_or(Discard::BadFragment)?;

        let slot = &mut self.slots[index];
        slot.abandon(Discard::ReassemblyTimeout, counters);
        slot.blocks.fill(0);
        self.begun = begun.wrapping_add(1);
        let (expires, serial) = (now + PATIENCE, self.begun);
        slot.progress = Some(Progress {
            key,
            expires,
            serial,
            fragments: 0,
            received: 0,
            furthest: 0,
            total: None,
        });
        Ok(index)
    }
}

impl Slot {
    /// Stores a fragment's payload, and gives the datagram's length once all of it is there.
    fn store(
        &mut self,
        fragment: Fragment,
        payload: &[u8],
        longest: usize,
    ) -> Result<Option<usize>, Discard> {
        let progress = self.progress.as_mut().ok_or(Discard::BadFragment)?;
        let start = usize::from(fragment.offset);
        let end = start + payload.len();
        let consistent = match (fragment.more, progress.total) {
            (true, total) => {
                payload.len().is_multiple_of(8) && total.is_none_or(|total| end <= total)
            }
            (false, total) => progress.furthest <= end && total.is_none_or(|total| end == total),
        };
        let room = self.bytes.get_mut(PAYLOAD_AT + start..PAYLOAD_AT + end);
        let room = room.filter(|_| consistent && !payload.is_empty() && end <= longest);
        let room = room.ok_or(Discard::BadFragment)?;

        let blocks = start / 8..end.div_ceil(8);
        if masks(&blocks).all(|(word, mask)| self.blocks[word] & mask == 0) {
            masks(&blocks).for_each(|(word, mask)| self.blocks[word] |= mask);
            room.copy_from_slice(payload);
            progress.received += payload.len();
        } else if masks(&blocks).any(|(word, mask)| !self.blocks[word] & mask != 0)
            || room != payload
        {
            // Anything but a plain duplicate spoils the datagram (RFC 5722).
            return Err(Discard::BadFragment);
        }
        progress.fragments += 1;
        progress.furthest = progress.furthest.max(end);
        progress.total = progress.total.or((!fragment.more).then_some(end));
        Ok(progress.total.filter(|&total| total == progress.received))
    }

    fn abandon(&mut self, reason: Discard, counters: &mut Counters) {
        let fragments = self.progress.take().map_or(0, |progress| progress.fragments);
        counters.held -= fragments;
        counters.discarded[reason] += fragments;
    }
}

/// Each 64-bit word that a non-empty range of `bits` touches, and the bits that it covers there.
fn masks(bits: &Range<usize>) -> impl Iterator<Item = (usize, u64)> {
    (bits.start / 64..bits.end.div_ceil(64)).map(|word| {
        let before = bits.start.saturating_sub(word * 64);
        let after = ((word + 1) * 64).saturating_sub(bits.end);
        (word, u64::MAX << before & u64::MAX >> after)
    })
}
