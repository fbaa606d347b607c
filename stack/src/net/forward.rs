//! Passing a packet on to another host (RFC 1812 §5, RFC 8200).

use pollwire_pmd::checksum;
use pollwire_pmd::ip::{IPV4_HEADER, IPV6_HEADER, Outline, protocol};
use pollwire_pmd::{Checksum, Flags, Packet};

use super::egress::ethertype_of;
use super::header::Header;
use super::icmp::Complaint;
use super::link::Link;
use super::shortcuts::Shortcut;
use super::tally::Origin;
use super::way::{Next, Way};
use super::{Network, options};
use crate::Discard;
use crate::plan::{Action, Crossing, Leaf, Sieve, Stretch};

const TCP_HEADER: usize = 20;
const TCP_SYN: u8 = 0x02;
const DONT_FRAGMENT: u8 = 0x40;

impl Network {
    #[inline(always)]
    pub(super) fn forward(&mut self, mut packet: Packet, header: &Header, from: Link, way: Way) {
        let outline = &header.outline;
        let [source, destination] =
            [header.source, header.destination].map(|it| self.plan.stretch(it));
        let admitted = match self.plan.forwards() {
            false => Err(Discard::NotForwarding),
            true if packet.flags.multicast => Err(Discard::Martian),
            true => self.admit_ends(&source, &destination, from).and_then(|()| {
                self.admit(&packet, outline, from, way, source.leaf, self.plan.sieve())
            }),
        };
        let (to, next) = match admitted {
            Ok(exit) => exit,
            Err(reason) => return self.reject(packet, reason, way),
        };
        if let Next::Neighbor(neighbor) = next
            && let Some(heading) = self.heading(&packet, outline, destination.leaf)
        {
            self.ways.shortcuts.put(heading, Shortcut { interface: to.index, neighbor });
        }
        self.mark_as_forwarded(&mut packet.buffer, outline, packet.flags, from, to);
        if outline.len <= to.mtu.into() {
            self.emit(packet, ethertype_of(header.destination), to, next, Origin::Received);
        } else {
            self.forward_in_fragments(packet, to, next);
        }
    }

    /// Decides whether packets between two stretches of addresses may come `from` a link.
    #[inline(always)]
    pub(super) fn admit_ends(
        &self,
        source: &Stretch,
        destination: &Stretch,
        from: Link,
    ) -> Result<(), Discard> {
        match source.leaf {
            _ if !(source.may_travel && destination.may_travel) => Err(Discard::Martian),
            Leaf::Connected(home) if home != from.id && self.plan.topology().check_sources => {
                Err(Discard::WrongInterface)
            }
            Leaf::Local | Leaf::Broadcast(_) => Err(Discard::Martian),
            _ => Ok(()),
        }
    }

    /// Decides whether a packet between admitted ends may go its `way`, given the plan's `sieve`.
    #[inline(always)]
    pub(super) fn admit(
        &self,
        packet: &[u8],
        outline: &Outline,
        from: Link,
        way: Way,
        way_back: Leaf,
        sieve: Option<&Sieve>,
    ) -> Result<(Link, Next), Discard> {
        let (to, next) = match way {
            Way::Out(to, next @ (Next::Neighbor(_) | Next::Unresolved(_))) => (to, next),
            Way::Nowhere(reason) => return Err(reason),
            // Another subnet's broadcast address (RFC 2644).
            _ => return Err(Discard::Martian),
        };
        if outline.has_options() && !options::may_forward(packet, *outline) {
            return Err(Discard::ForbiddenOption);
        }
        let verdict = match sieve {
            Some(sieve) => consult(sieve, packet, outline, from, to)?,
            None => None,
        };
        match verdict {
            Some((_, Action::Deny)) => return Err(Discard::DeniedByRule),
            Some((rule, Action::Allow)) if self.plan.is_misled(rule, way_back, from.id) => {
                return Err(Discard::WrongInterface);
            }
            None if !from.is_on_the_side_of(to) => return Err(Discard::DeniedBetweenPartitions),
            _ => {}
        }
        if packet[hop_limit_at(outline)] <= 1 {
            return Err(Discard::HopLimit);
        }
        if outline.len > to.mtu.into() && (outline.v6 || packet[6] & DONT_FRAGMENT != 0) {
            return Err(Discard::TooBig);
        }
        Ok((to, next))
    }

    /// Counts the hop of an admitted packet, and sees that a connection's segments will fit.
    #[inline(always)]
    pub(super) fn mark_as_forwarded(
        &self,
        packet: &mut [u8],
        outline: &Outline,
        flags: Flags,
        from: Link,
        to: Link,
    ) {
        count_hop(packet, outline);
        if is_syn(packet, outline) && self.plan.topology().clamp_mss {
            clamp_mss(packet, flags, from.mtu.min(to.mtu));
        }
    }

    /// Drops a packet that was not admitted, and tells its sender where that helps.
    #[cold]
    fn reject(&mut self, packet: Packet, reason: Discard, way: Way) {
        self.drop_packet(Origin::Received, reason, &packet);
        let complaint = match (reason, way) {
            (Discard::NoRoute, _) => Complaint::NoRoute,
            (Discard::HopLimit, _) => Complaint::HopLimit,
            (Discard::TooBig, Way::Out(to, _)) => Complaint::TooBig(to.mtu),
            _ => return,
        };
        self.complain(complaint, &packet);
    }
}

/// What the rules say of a packet.
#[inline(always)]
fn consult(
    sieve: &Sieve,
    packet: &[u8],
    outline: &Outline,
    from: Link,
    to: Link,
) -> Result<Option<(u16, Action)>, Discard> {
    let protocol = outline.protocol;
    let ports = match (protocol, outline.fragment.map_or(0, |fragment| fragment.offset)) {
        (protocol::TCP | protocol::UDP, 0) => {
            let ports = packet[outline.payload_at..].first_chunk();
            let &[a, b, c, d] = ports.ok_or(Discard::Malformed)?;
            Some((u16::from_be_bytes([a, b]), u16::from_be_bytes([c, d])))
        }
        // Fragments cut so as to hide the header that rules look at (RFC 1858, RFC 7112).
        (protocol::TCP, 8) => return Err(Discard::BadFragment),
        _ if outline.v6 && options::is_extension_header(protocol) => {
            return Err(Discard::BadFragment);
        }
        _ => None,
    };
    let (source, destination) = outline.addresses(packet);
    Ok(sieve.judge(&Crossing {
        from: from.index,
        to: to.index,
        source,
        destination,
        protocol,
        ports,
    }))
}

#[inline(always)]
fn hop_limit_at(outline: &Outline) -> usize {
    if outline.v6 { 7 } else { 8 }
}

#[inline(always)]
fn is_syn(packet: &[u8], outline: &Outline) -> bool {
    outline.protocol == protocol::TCP
        && packet.get(outline.payload_at + 13).is_some_and(|flags| flags & TCP_SYN != 0)
}

#[inline(always)]
fn count_hop(packet: &mut [u8], outline: &Outline) {
    if outline.v6 {
        packet[7] -= 1;
    } else if let Some([.., ttl, _, high, low]) = packet.first_chunk_mut::<12>() {
        *ttl -= 1;
        // The checksum gains what its word lost. Ones'-complement zero stays 0x0000 (RFC 1624 §3).
        let sum =
            u32::from(u16::from_ne_bytes([*high, *low])) + u32::from(u16::from_ne_bytes([1, 0]));
        [*high, *low] = ((sum + u32::from(sum >= 0xffff)) as u16).to_ne_bytes();
    }
}

/// Lowers a SYN's maximum segment size so that neither end needs to discover `mtu`.
#[cold]
fn clamp_mss(packet: &mut [u8], flags: Flags, mtu: u16) {
    const MSS: u8 = 2;
    // Read again, so that callers need not keep it in memory.
    let Some(outline) = Outline::parse(packet) else { return };
    let Some(checksum_at) = outline.transport_checksum_at() else { return };
    let ip_header = if outline.v6 { IPV6_HEADER } else { IPV4_HEADER };
    let limit = mtu.saturating_sub((ip_header + TCP_HEADER) as u16);
    let start = outline.payload_at + TCP_HEADER;
    let end = outline.payload_at + usize::from(packet[outline.payload_at + 12] >> 4) * 4;
    let found = packet.get(start..end).and_then(|bytes| {
        options::walk(bytes).find_map(|option| match option? {
            (at, &[MSS, 4, high, low]) => Some((start + at + 2, [high, low])),
            _ => None,
        })
    });
    let Some((at, mut old)) = found.filter(|&(_, old)| u16::from_be_bytes(old) > limit) else {
        return;
    };
    let mut new = limit.to_be_bytes();
    packet[at..at + 2].copy_from_slice(&new);
    if flags.transport != Checksum::Unfilled {
        // After an odd number of padding bytes, the value straddles two words of the sum.
        if at % 2 == 1 {
            old.reverse();
            new.reverse();
        }
        let field = &mut packet[checksum_at..checksum_at + 2];
        field.copy_from_slice(&checksum::adjust([field[0], field[1]], old, new));
    }
}
