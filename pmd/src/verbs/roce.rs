//! IPoIB's frames on RoCE, which has no subnet manager: keys and groups are configuration, and
//! GIDs follow the addresses of a network interface.

use std::collections::{HashMap, HashSet, VecDeque};
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use pollwire_rdma_core_sys::verbs::*;
use rustix::net::{self, AddressFamily, SocketFlags, SocketType, sockopt};

use super::adapter::{Adapter, Gid};
use super::fabric::{Change, Fabric, Link};
use super::spec::{GidChoice, Spec};
use crate::ud::{DEFAULT_QKEY, FRAME_HEADER};
use crate::{FULL_MEMBER, IpoibAddress, OpenError};

/// A change of MTU raises no event.
const LOOK_EVERY: Duration = Duration::from_secs(1);
/// What RoCE's own headers take of an Ethernet MTU.
const OVERHEAD: usize = 96;

/// What the link stands on.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Footing {
    gid: Gid,
    ip_mtu: u16,
}

pub(super) struct Roce {
    adapter: Arc<Adapter>,
    choice: Option<GidChoice>,
    /// The GID last used. Indexes move, so one that was chosen by index is found again by this.
    last: Option<Gid>,
    qkey: u32,
    footing: Result<Footing, String>,
    look_at: Instant,
    /// Each with the host's own membership, while the link is up.
    groups: HashMap<Ipv6Addr, Option<OwnedFd>>,
    broadcast: Ipv6Addr,
    changes: VecDeque<Change>,
    /// GIDs to make handles for. Each absent one takes a second, so new ones go first and none is
    /// listed twice.
    questions: VecDeque<Ipv6Addr>,
    listed: HashSet<Ipv6Addr>,
}

impl Roce {
    pub(super) fn open(
        adapter: &Arc<Adapter>,
        spec: &Spec,
        mtu: Option<u16>,
    ) -> Result<Self, OpenError> {
        if spec.ud.pkey | FULL_MEMBER != 0xffff {
            let fix = "leave pkey= out, and keep networks apart with VLANs or qkey=";
            return Err(OpenError::new("RoCE has only the default partition", fix));
        }
        let broadcast = IpoibAddress::broadcast(spec.ud.pkey).gid();
        let mut roce = Self {
            adapter: Arc::clone(adapter),
            choice: spec.gid,
            last: None,
            qkey: spec.ud.qkey.unwrap_or(DEFAULT_QKEY),
            footing: Err(String::new()),
            look_at: Instant::now() + LOOK_EVERY,
            groups: HashMap::from([(broadcast, None)]),
            broadcast,
            changes: VecDeque::new(),
            questions: VecDeque::new(),
            listed: HashSet::new(),
        };
        let port = adapter.query_port()?;
        if let Some(wanted) = mtu.filter(|&wanted| wanted > ip_mtu(&port)) {
            let needed = (usize::from(wanted) + FRAME_HEADER).next_power_of_two();
            let fix = match needed <= 128 << port.max_mtu.min(IBV_MTU_4096) {
                true => format!("raise the Ethernet interface's MTU to {}", needed + OVERHEAD),
                false => "ask for less".into(),
            };
            return Err(OpenError::new(format!("its MTU is {}, not {wanted}", ip_mtu(&port)), fix));
        }
        // A port that is down may get its GID later. One that is up has been given a wrong one.
        let footing = match roce.look(&port) {
            Err(error) if port.state == IBV_PORT_ACTIVE => return Err(error),
            footing => footing,
        };
        roce.stand_on(footing.map_err(|error| error.to_string()));
        Ok(roce)
    }

    fn look(&self, port: &ibv_port_attr) -> Result<Footing, OpenError> {
        if port.state != IBV_PORT_ACTIVE {
            let fix = "check its cable, and bring its Ethernet interface up";
            return Err(OpenError::new("the port has no link", fix));
        }
        let gids = self.adapter.gids()?;
        let is_last = |gid: &Gid| {
            self.last.is_some_and(|last| (last.address, last.kind) == (gid.address, gid.kind))
        };
        let allowed = gids.iter().filter(|gid| match self.choice {
            Some(GidChoice::Index(_)) if self.last.is_some() => is_last(gid),
            Some(GidChoice::Index(index)) => gid.index == index,
            Some(GidChoice::Address(address)) => gid.address == address,
            None => true,
        });
        // Peers must come to the same family unasked, and version 2 is the one that routers carry.
        let best = allowed.min_by_key(|gid| {
            let family = (!is_ipv4(gid.address), gid.address.is_unicast_link_local());
            (gid.kind != IBV_GID_TYPE_ROCE_V2, family, !is_last(gid), gid.index)
        });
        let gid = best.copied().ok_or_else(|| {
            let known =
                gids.iter().map(|gid| format!("{} ({})", gid.index, gid.address.to_canonical()));
            match known.collect::<Vec<_>>().join(", ") {
                none if none.is_empty() => {
                    OpenError::new("the port has no GID", "give its Ethernet interface an address")
                }
                known => OpenError::new(
                    "the port has no such GID",
                    format!("set gid= to one of {known}"),
                ),
            }
        })?;
        Ok(Footing { gid, ip_mtu: ip_mtu(port) })
    }

    fn stand_on(&mut self, footing: Result<Footing, String>) {
        if footing == self.footing {
            return;
        }
        let groups: Vec<_> = self.groups.keys().copied().collect();
        groups.iter().for_each(|&group| self.detach(group));
        self.changes.push_back(match &footing {
            &Ok(Footing { gid, ip_mtu }) => {
                self.last = Some(gid);
                Change::Up(Link { gid: gid.address, pkey_index: 0, qkey: self.qkey, ip_mtu })
            }
            Err(reason) => Change::Down(reason.clone()),
        });
        self.footing = footing;
        groups.iter().for_each(|&group| self.attach(group));
    }

    fn attach(&mut self, group: Ipv6Addr) {
        let Ok(Footing { gid, .. }) = self.footing else { return };
        let on_wire = group_on_wire(group, gid);
        let joined = (gid.interface != 0).then(|| join_on_host(on_wire, gid.interface)).transpose();
        let joined = joined.inspect_err(|error| {
            tracing::warn!(
                "the host cannot join {on_wire}, so switches may not send it here: {error}"
            );
        });
        self.groups.insert(group, joined.ok().flatten());
        self.changes.push_back(Change::Attach(on_wire, 0));
    }

    fn detach(&mut self, group: Ipv6Addr) {
        let Ok(Footing { gid, .. }) = self.footing else { return };
        self.groups.insert(group, None);
        self.changes.push_back(Change::Detach(group_on_wire(group, gid), 0));
    }

    fn route(&self, to: Ipv6Addr) -> Option<ibv_ah_attr> {
        let own = self.footing.as_ref().ok()?.gid;
        let (to, hop_limit) = match to.is_multicast() {
            true => (group_on_wire(to, own), 1),
            false if is_ipv4(to) == is_ipv4(own.address) => (to, 64),
            false => return None,
        };
        let dgid = ibv_gid { raw: to.octets() };
        // Given no label, mlx5 picks a UDP port at random for each handle. Every renewal would then
        // move the flow to another of the network's equal paths, and reorder it.
        let flow_label = fold(own.address.to_bits() ^ to.to_bits(), 20).max(1);
        let grh = ibv_global_route {
            dgid,
            flow_label,
            sgid_index: own.index,
            hop_limit,
            traffic_class: 0,
        };
        Some(ibv_ah_attr { grh, is_global: 1, ..Default::default() })
    }
}

fn ip_mtu(port: &ibv_port_attr) -> u16 {
    (128 << port.active_mtu.clamp(IBV_MTU_256, IBV_MTU_4096)) - FRAME_HEADER as u16
}

fn is_ipv4(gid: Ipv6Addr) -> bool {
    gid.to_ipv4_mapped().is_some()
}

/// Shortens `bits` to `width` of them, so that each one counts.
fn fold(bits: u128, width: usize) -> u32 {
    let pieces = (0..128).step_by(width).map(|shift| (bits >> shift) as u32);
    pieces.fold(0, |folded, piece| folded ^ piece) & ((1 << width) - 1)
}

/// An MGID cannot be reached from an IPv4 GID, so there it is folded into 239.192.0.0/14, which
/// RFC 2365 keeps for an organisation's own use. IP sorts out the groups that collide.
fn group_on_wire(group: Ipv6Addr, own: Gid) -> Ipv6Addr {
    if !is_ipv4(own.address) {
        return group;
    }
    let folded = fold(group.to_bits(), 18);
    let mapped = (Ipv4Addr::new(239, 192, 0, 0) | Ipv4Addr::from_bits(folded)).to_ipv6_mapped();
    // Version 1 sends a GRH, where a group must start with 0xff. This is Linux's form for it.
    let prefix = if own.kind == IBV_GID_TYPE_ROCE_V1 { 0xff0e << 112 } else { 0 };
    mapped | Ipv6Addr::from_bits(prefix)
}

/// Attaching a queue pair tells no switch, and on Soft-RoCE delivers nothing, until a socket joins
/// the group too. This one is bound to no port, so it receives nothing itself.
fn join_on_host(group: Ipv6Addr, interface: u32) -> io::Result<OwnedFd> {
    let family = if is_ipv4(group) { AddressFamily::INET } else { AddressFamily::INET6 };
    let socket = net::socket_with(family, SocketType::DGRAM, SocketFlags::CLOEXEC, None)?;
    match group.to_canonical() {
        IpAddr::V4(group) => {
            let any = Ipv4Addr::UNSPECIFIED;
            sockopt::set_ip_add_membership_with_ifindex(&socket, &group, &any, interface)?;
        }
        IpAddr::V6(group) => sockopt::set_ipv6_add_membership(&socket, &group, interface)?,
    }
    Ok(socket)
}

impl Fabric for Roce {
    fn event(&mut self, event: ibv_event_type) {
        // Queue pairs may be in error now, even if the link is back by the time we look.
        if event == IBV_EVENT_PORT_ERR {
            self.stand_on(Err("the link went down".into()));
        }
        self.look_at = Instant::now();
    }

    fn want(&mut self, gid: Ipv6Addr) {
        if self.listed.insert(gid) {
            self.questions.push_front(gid);
        }
    }

    /// An address handle holds the peer's MAC address, which may have changed.
    fn doubt(&mut self, gid: Ipv6Addr, _heard_at: Option<u16>) {
        if self.listed.insert(gid) {
            self.questions.push_back(gid);
        }
    }

    fn release(&mut self, _gid: Ipv6Addr) {}

    fn set_membership(&mut self, group: Ipv6Addr, member: bool) {
        if member && !self.groups.contains_key(&group) {
            self.groups.insert(group, None);
            self.attach(group);
        } else if !member && group != self.broadcast && self.groups.contains_key(&group) {
            self.detach(group);
            self.groups.remove(&group);
        }
    }

    fn service(&mut self) -> Duration {
        let now = Instant::now();
        if self.look_at <= now {
            self.look_at = now + LOOK_EVERY;
            let footing = self.adapter.query_port().and_then(|port| self.look(&port));
            self.stand_on(footing.map_err(|error| error.to_string()));
        }
        self.look_at - now
    }

    fn next_change(&mut self) -> Option<Change> {
        self.changes.pop_front().or_else(|| {
            let gid = self.questions.pop_front()?;
            self.listed.remove(&gid);
            Some(Change::Resolved(gid, self.route(gid)))
        })
    }

    fn describe(&self) -> String {
        self.last.map_or_else(String::new, |Gid { address, index, kind, .. }| {
            let version = if kind == IBV_GID_TYPE_ROCE_V2 { 2 } else { 1 };
            format!("RoCE v{version}, GID {index} ({})", address.to_canonical())
        })
    }
}
