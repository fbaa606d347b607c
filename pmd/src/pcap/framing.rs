//! How a link's frames lie in a capture.
//!
//! Link type 242 puts 40 bytes before each IPoIB frame. The last 20 are the destination's address;
//! the rest is whatever the capturing kernel had in its buffer.

use pollwire_hugepages::{CAPACITY, HEADROOM};

use crate::{LinkAddress, LinkKind};

const IPOIB_PREFIX: usize = 40;
const DESTINATION_AT: usize = 20;

const fn prefix(link: LinkKind) -> usize {
    match link {
        LinkKind::Ethernet => 0,
        LinkKind::Ipoib => IPOIB_PREFIX,
    }
}

/// The longest record of either link.
pub(super) const LONGEST_FRAME: usize = longest(LinkKind::Ipoib);

/// The longest record whose frame fits a pool buffer.
pub(super) const fn longest(link: LinkKind) -> usize {
    prefix(link) + link.header_len() + CAPACITY - HEADROOM
}

/// The frame in a `record` and its destination, unless it is too short to have them.
pub(super) fn split(record: &[u8], link: LinkKind) -> Option<(&[u8], LinkAddress)> {
    let frame = record.get(prefix(link)..).filter(|frame| frame.len() >= link.header_len())?;
    let destination = match link {
        LinkKind::Ethernet => &record[..link.address_len()],
        LinkKind::Ipoib => &record[DESTINATION_AT..IPOIB_PREFIX],
    };
    Some((frame, LinkAddress::from_bytes(destination)?))
}

/// Makes `record` hold `frame`, which has its `destination` beside it on IPoIB.
pub(super) fn join(record: &mut Vec<u8>, frame: &[u8], destination: Option<&LinkAddress>) {
    record.clear();
    if let Some(destination) = destination {
        record.resize(DESTINATION_AT, 0);
        record.extend_from_slice(destination.as_bytes());
    }
    record.extend_from_slice(frame);
}
