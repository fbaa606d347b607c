//! Reads routes and addresses from the kernel, and hears when they change (rtnetlink(7)).

use std::io;
use std::net::IpAddr;

use netlink_sys::Socket;
use netlink_sys::protocols::NETLINK_ROUTE;
use pollwire_pmd::Wakeup;
use pollwire_stack::IpNet;
use rustix::event::{PollFd, PollFlags, poll};

use super::table::{KernelHop, KernelRoute, Skip};

const MESSAGE_HEADER: usize = 16;
const ROUTE_HEADER: usize = 12;
const ADDRESS_HEADER: usize = 8;
const HOP_HEADER: usize = 8;
const ATTRIBUTE_HEADER: usize = 4;
/// The kernel puts at most 32 KiB of a dump in one datagram.
const DATAGRAM: usize = 64 << 10;

const RTA_VIA: u16 = 18;
const RTA_ENCAP: u16 = 22;
const RTNH_F_DEAD: u8 = 1;

/// The kinds of route that keep their packets from a shorter prefix, and lead nowhere themselves.
const DEAD_ENDS: [u8; 4] =
    [libc::RTN_BLACKHOLE, libc::RTN_UNREACHABLE, libc::RTN_PROHIBIT, libc::RTN_THROW];

/// What can change a table. IPv4 routes go with their link, address or next hop, unannounced.
const GROUPS: [u32; 5] = [
    libc::RTNLGRP_IPV4_ROUTE,
    libc::RTNLGRP_IPV6_ROUTE,
    libc::RTNLGRP_LINK,
    libc::RTNLGRP_IPV4_IFADDR,
    libc::RTNLGRP_IPV6_IFADDR,
];

/// A connection to the kernel of the network namespace that it was opened in.
pub(super) struct Netlink {
    requests: Socket,
    news: Socket,
    buffer: Vec<u8>,
}

impl Netlink {
    pub(super) fn open() -> io::Result<Self> {
        let (requests, mut news) = (Socket::new(NETLINK_ROUTE)?, Socket::new(NETLINK_ROUTE)?);
        // With this, the kernel sends only the table that is asked for.
        requests.set_netlink_get_strict_chk(true)?;
        news.bind_auto()?;
        news.set_non_blocking(true)?;
        GROUPS.into_iter().try_for_each(|group| news.add_membership(group))?;
        news.add_membership(libc::RTNLGRP_NEXTHOP)?;
        Ok(Self { requests, news, buffer: Vec::with_capacity(DATAGRAM) })
    }

    /// Waits for news of any kind. Returns `false` if `stop` rings instead.
    pub(super) fn wait(&self, stop: &Wakeup) -> bool {
        let mut watched =
            [PollFd::new(stop, PollFlags::IN), PollFd::new(&self.news, PollFlags::IN)];
        // A signal only ends the wait early.
        let _ = poll(&mut watched, None);
        watched[0].revents().is_empty()
    }

    /// Takes the waiting news, and says whether `table` may have changed.
    pub(super) fn has_changed(&mut self, table: u32) -> bool {
        let mut changed = false;
        // Enough to empty the socket, and a bound for when a daemon fills it as fast.
        for _ in 0..4096 {
            self.buffer.clear();
            changed |= match self.news.recv(&mut self.buffer, 0) {
                Ok(_) => messages(&self.buffer).any(|(kind, body)| match kind {
                    libc::RTM_NEWROUTE | libc::RTM_DELROUTE => table_of(body) == Some(table),
                    _ => true,
                }),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
                // An overrun: news was lost, and it may have been ours.
                Err(_) => true,
            };
        }
        changed
    }

    /// The routes in `table`, but for those that the kernel made itself.
    pub(super) fn routes(&mut self, table: u32) -> io::Result<Vec<KernelRoute>> {
        let mut routes = Vec::new();
        for family in [libc::AF_INET, libc::AF_INET6] {
            let mut request = vec![0; ROUTE_HEADER];
            request[0] = family as u8;
            request.extend([8, libc::RTA_TABLE].into_iter().flat_map(u16::to_ne_bytes));
            request.extend(table.to_ne_bytes());
            // A kernel without IPv6 answers with every family that it has.
            let is_asked_for = |body: &[u8]| body.first() == request.first();
            self.dump(libc::RTM_GETROUTE, &request, |body| {
                routes.extend(route(body).filter(|_| is_asked_for(body)));
            })?;
        }
        Ok(routes)
    }

    /// The kernel's own addresses, each with its interface's index.
    pub(super) fn addresses(&mut self) -> io::Result<Vec<(u32, IpAddr)>> {
        let mut addresses = Vec::new();
        self.dump(libc::RTM_GETADDR, &[0; ADDRESS_HEADER], |body| {
            let address = attribute(body, ADDRESS_HEADER, libc::IFA_ADDRESS).and_then(ip_address);
            addresses.extend(body.get(4..).and_then(number).zip(address));
        })?;
        Ok(addresses)
    }

    fn dump(&mut self, kind: u16, body: &[u8], mut each: impl FnMut(&[u8])) -> io::Result<()> {
        let len = ((MESSAGE_HEADER + body.len()) as u32).to_ne_bytes();
        let flags = ((libc::NLM_F_REQUEST | libc::NLM_F_DUMP) as u16).to_ne_bytes();
        self.requests.send(&[&len[..], &kind.to_ne_bytes(), &flags, &[0; 8], body].concat(), 0)?;
        loop {
            self.buffer.clear();
            match self.requests.recv(&mut self.buffer, 0) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                received => received?,
            };
            for (kind, body) in messages(&self.buffer) {
                if !matches!(kind.into(), libc::NLMSG_DONE | libc::NLMSG_ERROR) {
                    each(body);
                    continue;
                }
                return match number(body).unwrap_or(0).cast_signed().wrapping_neg() {
                    // A table does not exist until it has had a route.
                    0 | libc::ENOENT => Ok(()),
                    code => Err(io::Error::from_raw_os_error(code)),
                };
            }
        }
    }
}

/// Splits `bytes` into records that are padded to four bytes, and at least `header` long.
fn records(
    mut bytes: &[u8],
    header: usize,
    len_of: fn(&[u8]) -> Option<u32>,
) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let record = bytes.get(..len_of(bytes)? as usize).filter(|it| it.len() >= header)?;
        bytes = bytes.get(record.len().next_multiple_of(4)..).unwrap_or_default();
        Some(record)
    })
}

pub(super) fn messages(datagram: &[u8]) -> impl Iterator<Item = (u16, &[u8])> {
    records(datagram, MESSAGE_HEADER, number)
        .map(|it| (u16::from_ne_bytes([it[4], it[5]]), &it[MESSAGE_HEADER..]))
}

/// The value of one of the attributes that follow the first `header` bytes of `body`.
fn attribute(body: &[u8], header: usize, wanted: u16) -> Option<&[u8]> {
    let is_wanted =
        |it: &&[u8]| u16::from_ne_bytes([it[2], it[3]]) & libc::NLA_TYPE_MASK as u16 == wanted;
    let found = records(body.get(header..)?, ATTRIBUTE_HEADER, short_len).find(is_wanted)?;
    Some(&found[ATTRIBUTE_HEADER..])
}

fn short_len(bytes: &[u8]) -> Option<u32> {
    Some(u16::from_ne_bytes(*bytes.first_chunk()?).into())
}

fn number(bytes: &[u8]) -> Option<u32> {
    bytes.first_chunk().copied().map(u32::from_ne_bytes)
}

fn ip_address(bytes: &[u8]) -> Option<IpAddr> {
    let ipv4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
    ipv4.or(<[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok()
}

fn table_of(route: &[u8]) -> Option<u32> {
    number(attribute(route, ROUTE_HEADER, libc::RTA_TABLE)?)
}

pub(super) fn route(body: &[u8]) -> Option<KernelRoute> {
    let &[family, prefix_len, source_len, tos, _, protocol, _, kind] = body.first_chunk()?;
    let find = |wanted| attribute(body, ROUTE_HEADER, wanted);
    let flags = number(body.get(8..)?)?;
    if protocol == libc::RTPROT_KERNEL || flags & libc::RTM_F_CLONED != 0 {
        return None;
    }
    let everywhere = &[0; 16][..if i32::from(family) == libc::AF_INET { 4 } else { 16 }];
    let to = IpNet::new(ip_address(find(libc::RTA_DST).unwrap_or(everywhere))?, prefix_len).ok()?;
    let via = match find(libc::RTA_MULTIPATH) {
        _ if source_len != 0 || tos != 0 => vec![Err(Skip::Selective)],
        _ if DEAD_ENDS.contains(&kind) => Vec::new(),
        _ if kind != libc::RTN_UNICAST => vec![Err(Skip::NotUnicast)],
        Some(hops) => records(hops, HOP_HEADER, short_len)
            .map(|it| hop(it, HOP_HEADER, it[2], number(&it[4..])))
            .collect(),
        None => vec![hop(body, ROUTE_HEADER, flags as u8, find(libc::RTA_OIF).and_then(number))],
    };
    let metric = find(libc::RTA_PRIORITY).and_then(number).unwrap_or(0);
    Some(KernelRoute { to: to.trunc(), metric, via })
}

fn hop(body: &[u8], header: usize, flags: u8, link: Option<u32>) -> Result<KernelHop, Skip> {
    let find = |wanted| attribute(body, header, wanted);
    match find(libc::RTA_GATEWAY).and_then(ip_address) {
        _ if flags & RTNH_F_DEAD != 0 => Err(Skip::Dead),
        _ if find(RTA_ENCAP).is_some() => Err(Skip::Tunnel),
        _ if find(RTA_VIA).is_some() => Err(Skip::OtherVersion),
        Some(address) => Ok(KernelHop { address, link: link.unwrap_or(0) }),
        None => Err(Skip::NoNextHop),
    }
}
