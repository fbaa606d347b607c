//! IPoIB on InfiniBand, where a subnet manager decides keys, groups and paths.

use std::net::Ipv6Addr;
use std::sync::Arc;
use std::time::Duration;

use pollwire_rdma_core_sys::verbs::*;

use super::adapter::Adapter;
use super::fabric::{Change, Fabric, Link};
use super::spec::Spec;
use crate::ib::sa::SaError;
use crate::ib::{self, Phase, PortState, Route, Subnet, Umad, clock};
use crate::ud::{self, FRAME_HEADER};
use crate::{FULL_MEMBER, Instant, OpenError};

/// The mlx4 and mlx5 drivers raise no event when the subnet manager moves.
const LOOK_EVERY: crate::Duration = crate::Duration::from_secs(1);
/// How often to look for an answer that is owed. A simulator's descriptor cannot be slept on.
const ANSWER_POLL: crate::Duration = crate::Duration::from_millis(1);

pub(super) struct InfiniBand {
    adapter: Arc<Adapter>,
    umad: Umad,
    subnet: Subnet,
    pkey: u16,
    wanted_mtu: Option<u16>,
    /// Each entry costs a trip to the firmware, so the table is kept until an event.
    pkeys: Option<Vec<u16>>,
    sm_lid: u16,
    look_at: Instant,
    /// The group whose failed join was last logged.
    missed_group: Option<(Ipv6Addr, SaError)>,
}

impl InfiniBand {
    pub(super) fn open(
        adapter: &Arc<Adapter>,
        spec: &Spec,
        wanted_mtu: Option<u16>,
    ) -> Result<Self, OpenError> {
        for (key, given) in [("gid", spec.gid.is_some()), ("qkey", spec.ud.qkey.is_some())] {
            if given {
                let cause = format!("on InfiniBand the subnet manager decides the {key}");
                return Err(OpenError::new(cause, format!("leave {key}= out")));
            }
        }
        let most = (128 << adapter.query_port()?.max_mtu.clamp(IBV_MTU_256, IBV_MTU_4096))
            - FRAME_HEADER as u16;
        if let Some(wanted) = wanted_mtu.filter(|&wanted| wanted > most) {
            let cause = format!("its MTU is at most {most}, not {wanted}");
            return Err(OpenError::new(cause, "ask for less"));
        }
        let mut fabric = Self {
            adapter: Arc::clone(adapter),
            umad: Umad::open(&spec.device, spec.port)?,
            subnet: Subnet::new(spec.ud.pkey, ud::random()),
            pkey: spec.ud.pkey | FULL_MEMBER,
            wanted_mtu,
            pkeys: None,
            sm_lid: 0,
            look_at: Instant::ZERO,
            missed_group: None,
        };
        // Later, a failure here is taken for a dying device. Now it would leave the port silent.
        fabric.look()?;
        Ok(fabric)
    }

    fn look(&mut self) -> Result<PortState, OpenError> {
        let port = self.adapter.query_port()?;
        let gid = self.adapter.gids()?.into_iter().find(|gid| gid.index == 0);
        let pkeys = match self.pkeys.take().filter(|_| self.subnet.link().is_ok()) {
            Some(pkeys) => pkeys,
            None => self.adapter.pkeys(port.pkey_tbl_len)?,
        };
        (self.pkeys, self.sm_lid) = (Some(pkeys.clone()), port.sm_lid);
        Ok(PortState {
            phase: Phase::from_port_state(port.state),
            gid: gid.map_or(Ipv6Addr::UNSPECIFIED, |gid| gid.address),
            lid: port.lid,
            lmc: port.lmc,
            sm_lid: port.sm_lid,
            sm_sl: port.sm_sl,
            needs_grh: requires_grh(&port),
            pkeys,
        })
    }

    /// The link stays up without such a group, so nothing else would show why IPv6, say, is deaf.
    fn log_missed_group(&mut self) {
        let earlier = std::mem::replace(&mut self.missed_group, self.subnet.missed_group());
        if let Some((mgid, error)) = self.missed_group.filter(|_| self.missed_group != earlier) {
            tracing::warn!("not in the group {mgid}, as {error}; see the subnet manager's log");
        }
    }

    fn link(&self, ib::Link { gid, pkey_index, qkey, ip_mtu, .. }: ib::Link) -> Link {
        if let Some(wanted) = self.wanted_mtu.filter(|&wanted| wanted > ip_mtu) {
            tracing::warn!(
                "partition {:#06x} has an MTU of {ip_mtu}, not {wanted}; raise its mtu= in the \
                 subnet manager's partitions.conf",
                self.pkey
            );
        }
        Link { gid, pkey_index, qkey, ip_mtu }
    }
}

fn requires_grh(port: &ibv_port_attr) -> bool {
    u32::from(port.flags) & IB_UVERBS_QPF_GRH_REQUIRED != 0
}

/// Whether every packet from a port needs a GRH, as on a virtual function. Only verbs can tell, so
/// a port that they cannot open is taken not to.
pub fn needs_grh(device: &str, port: u8) -> bool {
    let port = Adapter::open(device, port).and_then(|adapter| adapter.query_port());
    port.is_ok_and(|port| requires_grh(&port))
}

fn handle_attributes(route: Route) -> ibv_ah_attr {
    let grh = route.global.map(|global| ibv_global_route {
        dgid: ibv_gid { raw: global.gid.octets() },
        flow_label: global.flow_label,
        sgid_index: 0,
        hop_limit: global.hop_limit,
        traffic_class: global.traffic_class,
    });
    ibv_ah_attr {
        is_global: grh.is_some().into(),
        grh: grh.unwrap_or_default(),
        dlid: route.lid,
        sl: route.sl,
        src_path_bits: route.path_bits,
        static_rate: route.rate,
        ..Default::default()
    }
}

impl Fabric for InfiniBand {
    fn event(&mut self, event: ibv_event_type) {
        (self.pkeys, self.look_at) = (None, Instant::ZERO);
        // After these the SA may have dropped us, even if the port looks the same by now.
        if let IBV_EVENT_PORT_ERR
        | IBV_EVENT_PORT_ACTIVE
        | IBV_EVENT_LID_CHANGE
        | IBV_EVENT_CLIENT_REREGISTER = event
        {
            self.subnet.rejoin(clock());
        }
    }

    fn want(&mut self, gid: Ipv6Addr) {
        self.subnet.resolve(gid, clock());
    }

    fn doubt(&mut self, gid: Ipv6Addr, heard_at: Option<u16>) {
        match heard_at {
            Some(lid) => self.subnet.heard_from(gid, lid, clock()),
            None => self.want(gid),
        }
    }

    /// The route is kept a while, so that traffic need not wait for the SA after a restart.
    fn release(&mut self, _gid: Ipv6Addr) {}

    fn set_membership(&mut self, group: Ipv6Addr, member: bool) {
        if member { self.subnet.join(group, clock()) } else { self.subnet.leave(group) }
    }

    fn service(&mut self) -> Duration {
        let now = clock();
        if self.look_at <= now {
            self.look_at = now + LOOK_EVERY;
            // A device that cannot be asked is dying, and its port will hear of that.
            match self.look() {
                Ok(port) => self.subnet.observe(port, now),
                Err(error) => tracing::debug!("cannot read the port's state: {error}"),
            }
            self.log_missed_group();
        }
        self.umad.receive_into(self.subnet.agent(), now);
        self.subnet.poll(now);
        self.umad.send_from(self.subnet.agent());
        let answer = self.subnet.is_waiting().then_some(now + ANSWER_POLL);
        let next = answer.into_iter().chain(self.subnet.deadline()).fold(self.look_at, Ord::min);
        (next.max(now) - now).into()
    }

    fn next_change(&mut self) -> Option<Change> {
        Some(match self.subnet.next_change()? {
            ib::Change::Up(link) => Change::Up(self.link(link)),
            ib::Change::Down(obstacle) => Change::Down(obstacle.to_string()),
            ib::Change::Attach(mgid, lid) => Change::Attach(mgid, lid),
            ib::Change::Detach(mgid, lid) => Change::Detach(mgid, lid),
            ib::Change::Resolved(gid, route) => Change::Resolved(gid, route.map(handle_attributes)),
        })
    }

    fn describe(&self) -> String {
        let Self { pkey, sm_lid, .. } = self;
        let missed = self.subnet.missed_group();
        let missed = missed.map(|(mgid, error)| format!(", not in the group {mgid}, as {error}"));
        self.subnet.link().map_or(String::new(), |ib::Link { lid, qkey, .. }| {
            format!(
                "InfiniBand, LID {lid:#06x}, P_Key {pkey:#06x}, Q_Key {qkey:#x}, subnet manager at \
                 LID {sm_lid:#06x}{}",
                missed.unwrap_or_default()
            )
        })
    }
}
