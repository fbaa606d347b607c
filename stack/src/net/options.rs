//! IPv4 options and IPv6 extension headers. We act on none, but must not accept them all.

use core::iter;

use pollwire_pmd::ip::{IPV4_HEADER, IPV6_HEADER, Outline, protocol};

const END: u8 = 0;
const NO_OPERATION: u8 = 1;
const LOOSE_SOURCE_ROUTE: u8 = 131;
const STRICT_SOURCE_ROUTE: u8 = 137;

/// The options of an IPv4 or TCP header, each with its offset. A malformed one gives a last `None`.
pub(super) fn walk(options: &[u8]) -> impl Iterator<Item = Option<(usize, &[u8])>> {
    let mut next = 0;
    iter::from_fn(move || {
        let (at, rest) = (next, &options[next..]);
        let len = match *rest {
            [] | [END, ..] => return None,
            [NO_OPERATION, ..] => Some(1),
            [_, len @ 2..=255, ..] => Some(len.into()),
            _ => None,
        };
        let option = len.and_then(|len| rest.get(..len));
        next += option.map_or(rest.len(), <[u8]>::len);
        Some(option.map(|option| (at, option)))
    })
}

pub(super) fn is_extension_header(next: u8) -> bool {
    use protocol::{DESTINATION_OPTIONS, FRAGMENT, HOP_BY_HOP, ROUTING};
    matches!(next, HOP_BY_HOP | ROUTING | FRAGMENT | DESTINATION_OPTIONS)
}

/// Each extension header before the payload, with its type.
fn extension_headers(packet: &[u8], outline: Outline) -> impl Iterator<Item = (u8, &[u8])> {
    let (mut kind, mut rest) = (packet[6], &packet[IPV6_HEADER..outline.payload_at]);
    iter::from_fn(move || {
        let &[next, units] = rest.first_chunk()?;
        let len = if kind == protocol::FRAGMENT { 8 } else { 8 + 8 * usize::from(units) };
        let header;
        (header, rest) = rest.split_at_checked(len)?;
        Some((core::mem::replace(&mut kind, next), header))
    })
}

/// Refuses source routes, which would let a sender steer round the rules (RFC 7126, RFC 5095).
#[cold]
pub(super) fn may_forward(packet: &[u8], outline: Outline) -> bool {
    if outline.v6 {
        !extension_headers(packet, outline)
            .any(|(kind, header)| kind == protocol::ROUTING && header[2] == 0 && header[3] != 0)
    } else {
        walk(&packet[IPV4_HEADER..outline.payload_at]).all(|option| {
            option.is_some_and(|(_, bytes)| {
                !matches!(bytes[0], LOOSE_SOURCE_ROUTE | STRICT_SOURCE_ROUTE)
            })
        })
    }
}

/// Also refuses what an IPv6 destination must understand (RFC 8200 §4.2, §4.4).
#[cold]
pub(super) fn may_deliver(packet: &[u8], outline: Outline) -> bool {
    if !outline.v6 {
        return may_forward(packet, outline);
    }
    extension_headers(packet, outline).all(|(kind, header)| match kind {
        protocol::ROUTING => header[3] == 0,
        protocol::FRAGMENT => true,
        _ => all_skippable(&header[2..]),
    })
}

fn all_skippable(mut options: &[u8]) -> bool {
    loop {
        options = match options {
            [] => return true,
            [0, rest @ ..] => rest,
            [..0x40, len, rest @ ..] if rest.len() >= (*len).into() => &rest[(*len).into()..],
            _ => return false,
        };
    }
}

/// Blanks the IPv4 options that belong only in a first fragment (RFC 791 §3.1).
pub(super) fn keep_copied(options: &mut [u8]) {
    const COPIED: u8 = 0x80;
    let mut kept = [NO_OPERATION; 40];
    for (at, option) in walk(options).flatten().filter(|(_, option)| option[0] & COPIED != 0) {
        kept[at..at + option.len()].copy_from_slice(option);
    }
    options.copy_from_slice(&kept[..options.len()]);
}
