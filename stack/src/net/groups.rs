//! Multicast membership: which groups each port receives, and telling routers and switches
//! (IGMPv2, RFC 2236; MLDv1, RFC 2710). Every later version of both understands these.

use alloc::vec::Vec;
use core::mem;
use core::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use pollwire_pmd::ip::{IPV4_HEADER, IPV6_HEADER, protocol};
use pollwire_pmd::{Flags, Packet, checksum};
use smoltcp::time::{Duration, Instant};

use super::egress::ethertype_of;
use super::icmp::checksum_of;
use super::mail::Letter;
use super::tally::Origin;
use super::way::Next;
use super::{Datagram, Envelope, Network};
use crate::Discard;
use crate::plan::{Interface, PortId, is_scoped};

const ALL_HOSTS: IpAddr = IpAddr::V4(Ipv4Addr::new(224, 0, 0, 1));
const ALL_ROUTERS: IpAddr = IpAddr::V4(Ipv4Addr::new(224, 0, 0, 2));
pub(super) const ALL_NODES_V6: IpAddr = IpAddr::V6(Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 0, 1));
const ALL_ROUTERS_V6: IpAddr = IpAddr::V6(Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 0, 2));

/// Queries are answered together after this, which also bounds what a flood of them can draw.
const REPORT_DELAY: Duration = Duration::from_millis(100);

/// The group in which `address` is asked for (RFC 4291 §2.7.1).
pub(super) fn solicited_node(address: Ipv6Addr) -> IpAddr {
    Ipv6Addr::from_bits(0xff02 << 112 | 0x1_ff00_0000 | address.to_bits() & 0xff_ffff).into()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum JoinError {
    NotAGroup,
    Full,
}

pub(super) struct Groups {
    /// With the number of sockets in each. On the first core, each other core counts as one.
    members: Vec<(IpAddr, u32)>,
    pub(super) report_at: Option<Instant>,
}

impl Groups {
    pub(super) fn new(capacity: usize) -> Self {
        Self { members: Vec::with_capacity(capacity), report_at: None }
    }

    /// How many more can be joined.
    pub(super) fn room(&self) -> usize {
        self.members.capacity() - self.members.len()
    }
}

impl Network {
    /// Joins `group` on every interface, for one more socket.
    pub(crate) fn join(&mut self, group: IpAddr) -> Result<(), JoinError> {
        let members = &self.groups.members;
        if !group.is_multicast() {
            return Err(JoinError::NotAGroup);
        }
        if members.iter().all(|member| member.0 != group) {
            let has_room = members.len() < self.limits.groups;
            if !has_room || (!self.leads() && !self.mailbox.post(0, Letter::Join(group))) {
                return Err(JoinError::Full);
            }
        }
        self.add_member(group);
        Ok(())
    }

    pub(super) fn add_member(&mut self, group: IpAddr) {
        let members = &mut self.groups.members;
        if let Some((_, count)) = members.iter_mut().find(|member| member.0 == group) {
            *count += 1;
        } else if members.len() < members.capacity() {
            members.push((group, 1));
            self.membership_changed(group, true);
        }
    }

    pub(crate) fn leave(&mut self, group: IpAddr) {
        let members = &mut self.groups.members;
        let Some(index) = members.iter().position(|member| member.0 == group) else { return };
        members[index].1 -= 1;
        if members[index].1 == 0 {
            members.swap_remove(index);
            if !self.leads() {
                // If this is lost, the ports go on receiving a group that no socket takes.
                self.mailbox.post(0, Letter::Leave(group));
            }
            self.membership_changed(group, false);
        }
    }

    fn membership_changed(&mut self, group: IpAddr, joined: bool) {
        if !self.leads() {
            return;
        }
        self.ports.ids().for_each(|port| self.subscribe(port));
        for interface in &self.plan.clone().topology().interfaces {
            self.report(interface, group, joined);
        }
        // Once more, in case that report is lost.
        if joined {
            self.report_soon();
        }
    }

    /// The groups that a host is in for its addresses' sake.
    fn implied_groups<'a>(
        &self,
        interface: &'a Interface,
    ) -> impl Iterator<Item = IpAddr> + Clone + use<'a> {
        self.addresses_on(interface)
            .flat_map(|address| match address {
                IpAddr::V4(_) => [Some(ALL_HOSTS), None],
                IpAddr::V6(address) => [Some(ALL_NODES_V6), Some(solicited_node(address))],
            })
            .flatten()
    }

    /// Brings the groups that a port's queue receives into line with those we are in.
    pub(super) fn subscribe(&mut self, id: PortId) {
        let Some(port) = self.ports.get_mut(id) else { return };
        let (mut queue, mut joined) = (port.queue.take(), mem::take(&mut port.joined));
        let broadcast = port.status.broadcast;
        if let Some(queue) = &mut queue {
            let interfaces =
                self.plan.topology().interfaces.iter().filter(|link| link.id.port == id);
            let implied = interfaces.flat_map(|interface| self.implied_groups(interface));
            let asked = self.groups.members.iter().map(|&(group, _)| group);
            // Those still wanted move to the front.
            let mut wanted = 0;
            for group in implied.chain(asked).map(|group| broadcast.for_group(group)) {
                let position =
                    joined.iter().position(|known| *known == group).unwrap_or_else(|| {
                        queue.join(&group);
                        joined.push(group);
                        joined.len() - 1
                    });
                if position >= wanted {
                    joined.swap(position, wanted);
                    wanted += 1;
                }
            }
            joined.drain(wanted..).for_each(|group| queue.leave(&group));
        }
        if let Some(port) = self.ports.get_mut(id) {
            (port.queue, port.joined) = (queue, joined);
        }
    }

    pub(super) fn receive_igmp(&mut self, datagram: &Datagram<'_>) -> Result<(), Discard> {
        const QUERY: u8 = 0x11;
        match datagram.payload().first() {
            Some(&QUERY) => self.receive_group_query(),
            _ => Err(Discard::NotForUs),
        }
    }

    pub(super) fn receive_group_query(&mut self) -> Result<(), Discard> {
        if self.leads() {
            self.report_soon();
        } else if !self.mailbox.post(0, Letter::GroupQuery) {
            return Err(Discard::CoreBusy);
        }
        Ok(())
    }

    pub(super) fn report_soon(&mut self) {
        self.groups.report_at.get_or_insert(self.now + REPORT_DELAY);
    }

    pub(super) fn report_if_due(&mut self) {
        if self.groups.report_at.take_if(|due| *due <= self.now).is_none() {
            return;
        }
        for interface in &self.plan.clone().topology().interfaces {
            for group in self.implied_groups(interface) {
                self.report(interface, group, true);
            }
            for index in 0..self.groups.members.len() {
                self.report(interface, self.groups.members[index].0, true);
            }
        }
    }

    /// Says on one link that we have joined or left `group`.
    fn report(&mut self, interface: &Interface, group: IpAddr, joined: bool) {
        // Only UDP sockets and IPv6 have groups to report.
        if !cfg!(any(feature = "udp", feature = "ipv6")) {
            return;
        }
        let fits = |ours: &IpAddr| if group.is_ipv4() { ours.is_ipv4() } else { is_scoped(*ours) };
        let source = self.addresses_on(interface).find(fits);
        let (Some(source), Some(link)) = (source, self.link(interface.id)) else { return };
        // Everyone is in these two, so nobody reports them.
        if matches!(group, ALL_HOSTS | ALL_NODES_V6) {
            return;
        }
        let Some(buffer) = self.pool.take() else {
            return self.tally.count(Origin::Ours, Discard::NoBuffer);
        };
        let mut packet = Packet::new(buffer, Flags::default());
        let to = write_report(&mut packet, source, group, joined);
        self.emit(packet, ethertype_of(group), link, Next::Group(to), Origin::Ours);
    }
}

/// Writes a whole packet with the router-alert option, and gives its destination.
fn write_report(packet: &mut Packet, source: IpAddr, group: IpAddr, joined: bool) -> IpAddr {
    let (protocol, routers) = match group {
        IpAddr::V4(group) => {
            packet.extend_from_slice(&[if joined { 0x16 } else { 0x17 }, 0, 0, 0]);
            packet.extend_from_slice(&group.octets());
            (protocol::IGMP, ALL_ROUTERS)
        }
        IpAddr::V6(group) => {
            packet.extend_from_slice(&[if joined { 131 } else { 132 }, 0, 0, 0, 0, 0, 0, 0]);
            packet.extend_from_slice(&group.octets());
            (protocol::ICMPV6, ALL_ROUTERS_V6)
        }
    };
    let envelope = Envelope { source, destination: if joined { group } else { routers }, protocol };
    [packet[2], packet[3]] = checksum_of(&envelope, packet, &[]);

    if group.is_ipv4() {
        packet.prepend(4).copy_from_slice(&[148, 4, 0, 0]);
        let len = packet.len();
        envelope.write(packet.prepend(IPV4_HEADER), len, 1, 0);
        packet[0] += 1;
        checksum::fill_ipv4_header(&mut packet[..IPV4_HEADER + 4]);
    } else {
        packet.prepend(8).copy_from_slice(&[protocol, 0, 5, 2, 0, 0, 1, 0]);
        let len = packet.len();
        Envelope { protocol: protocol::HOP_BY_HOP, ..envelope }.write(
            packet.prepend(IPV6_HEADER),
            len,
            1,
            0,
        );
    }
    envelope.destination
}
