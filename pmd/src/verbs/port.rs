//! The control half of a `verbs` port: device events, address handles, groups and recovery.

use std::collections::HashSet;
use std::net::Ipv6Addr;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use pollwire_rdma_core_sys::verbs::{IBV_EVENT_CQ_ERR, IBV_EVENT_DEVICE_FATAL, IBV_EVENT_QP_FATAL};

use super::adapter::{AddressHandle, failure};
use super::device::VerbsDevice;
use super::fabric::{Change, Link};
use super::hardware::Hardware;
use super::lane::{Lane, RESTART_PAUSE};
use super::mail::Request;
use super::pair::Shape;
use super::routes::Routes;
use super::spec::Spec;
use crate::os::Poller;
use crate::ud::{self, Setup};
use crate::{IpoibAddress, LinkAddress, OpenError, OpenOptions, Opened, Port, Status, Wakeup};

/// How often unused handles are destroyed, and a dead device is tried again.
const CHORES_EVERY: Duration = Duration::from_secs(1);
/// After this long at making handles, other ports get a turn.
const TURN: Duration = Duration::from_millis(20);
/// IPoIB's usual MTU, which stands in until the link is up.
const PROVISIONAL_MTU: u16 = 2044;

pub(super) struct VerbsPort {
    spec: Spec,
    shape: Shape,
    lanes: Vec<Lane>,
    routes: Routes,
    /// Absent from a device's death until it is reopened.
    hardware: Option<Hardware>,
    link: Result<Link, String>,
    /// The groups that the queues have joined.
    groups: HashSet<Ipv6Addr>,
    /// Why a group could not be attached, if one could not.
    trouble: Option<OpenError>,
    chores_at: Instant,
    bell: Arc<Wakeup>,
    poller: Poller,
}

impl VerbsPort {
    pub(super) fn open(spec: &Spec, options: &OpenOptions) -> Result<Opened, OpenError> {
        let hardware = Hardware::open(spec, options.queues.max(1), options.mtu, None)?;
        let qpns: Vec<_> = hardware.pairs.iter().map(|pair| pair.number()).collect();
        let no_descriptor = |error| failure("making a descriptor", error);
        let bell = Arc::new(Wakeup::new().map_err(no_descriptor)?);
        let poller = Poller::new().map_err(no_descriptor)?;
        poller.add(&bell).map_err(no_descriptor)?;
        let lanes = qpns.iter().map(|_| Lane::new(&bell));
        let (lanes, mail): (_, Vec<_>) = lanes.collect::<Result<_, _>>().map_err(no_descriptor)?;
        let shape = hardware.shape;
        let mut port = Self {
            spec: spec.clone(),
            shape,
            lanes,
            routes: Routes::default(),
            hardware: None,
            link: Err("starting".into()),
            groups: HashSet::new(),
            trouble: None,
            chores_at: Instant::now() + CHORES_EVERY,
            bell,
            poller,
        };
        port.install(hardware)?;
        port.turn()?;
        port.trouble.take().map_or(Ok(()), Err)?;
        port.deliver_notices();

        let mut buffers = 0;
        let queues = port.lanes.iter().zip(mail).zip(&qpns).map(|((lane, mail), &qpn)| {
            let status = Status {
                up: false,
                epoch: 0,
                address: LinkAddress::Ipoib(IpoibAddress::new(qpn, Ipv6Addr::UNSPECIFIED)),
                broadcast: LinkAddress::Ipoib(IpoibAddress::broadcast(spec.ud.pkey)),
                mtu: options.mtu.unwrap_or(PROVISIONAL_MTU),
            };
            let setup = Setup {
                status,
                receives: shape.receives,
                sends: shape.sends,
                layout: shape.layout,
                receives_multicast: qpn == qpns[0],
                // Adapters advertise checksum insertion on UD and then ignore it.
                fills_checksums: true,
                trusts_checksums: spec.ud.trusts_checksums,
                destinations: options.destinations,
                hash_key: [ud::random(), ud::random()],
            };
            buffers = setup.buffers();
            let berth = Arc::clone(&lane.berth);
            setup.seed(move |pool| VerbsDevice::new(berth, mail, shape, status, pool))
        });
        let queues = queues.collect();
        Ok(Opened { port: Box::new(port), queues, buffers })
    }

    fn install(&mut self, mut hardware: Hardware) -> Result<(), OpenError> {
        for (lane, pair) in self.lanes.iter().zip(&hardware.pairs) {
            lane.equip(pair)?;
        }
        for source in
            [Some(hardware.adapter.as_fd()), hardware.fabric.descriptor()].iter().flatten()
        {
            self.poller.add(source).map_err(|error| failure("epoll_ctl", error))?;
        }
        self.groups.iter().for_each(|&group| hardware.fabric.set_membership(group, true));
        self.hardware = Some(hardware);
        Ok(())
    }

    /// Gives the device up. Its objects go as the queues let go of them.
    fn abandon(&mut self, error: &OpenError) {
        self.set_link(Err(error.to_string()));
        if let Some(hardware) = self.hardware.take() {
            self.poller.remove(&hardware.adapter);
        }
    }

    fn reopen(&mut self) -> Result<(), OpenError> {
        self.lanes.iter().for_each(Lane::strip);
        let hardware = Hardware::open(&self.spec, self.lanes.len(), None, Some(self.shape))?;
        self.install(hardware)
    }

    fn set_link(&mut self, link: Result<Link, String>) {
        let Spec { device, port, .. } = &self.spec;
        match &link {
            Ok(_) => tracing::debug!("verbs:{device}/{port} is up"),
            Err(reason) if link != self.link => tracing::warn!("verbs:{device}/{port}: {reason}"),
            Err(_) => {}
        }
        self.link = link;
        self.lanes.iter_mut().for_each(Lane::stop);
        self.routes.clear(release_to(&mut self.hardware));
    }

    fn take_requests(&mut self, lane: usize) -> Result<(), OpenError> {
        for _ in 0..self.lanes[lane].requests.len() {
            let fabric = self.hardware.as_mut().map(|hardware| &mut hardware.fabric);
            match self.lanes[lane].requests.try_recv() {
                Ok(Request::Resolve(address, heard_at)) => {
                    // A queue that has been stopped asks again once it is started.
                    let Some(fabric) = fabric.filter(|_| self.lanes[lane].is_running()) else {
                        continue;
                    };
                    match self.routes.is_wanted(address.gid()) {
                        true => fabric.doubt(address.gid(), heard_at),
                        false => fabric.want(address.gid()),
                    }
                    self.routes.ask(address, lane, &mut self.lanes);
                }
                Ok(Request::Membership(group, member)) => {
                    let changed =
                        if member { self.groups.insert(group) } else { self.groups.remove(&group) };
                    if let Some(fabric) = fabric.filter(|_| changed) {
                        fabric.set_membership(group, member);
                    }
                }
                Ok(Request::Stopped) => self.lanes[lane].empty()?,
                Err(_) => break,
            }
        }
        Ok(())
    }

    /// Does as the fabric says, and says whether it got to the end.
    fn follow_fabric(&mut self) -> bool {
        let deadline = Instant::now() + TURN;
        while let Some(hardware) = &mut self.hardware
            && let Some(change) = hardware.fabric.next_change()
        {
            match change {
                Change::Up(link) => self.set_link(Ok(link)),
                Change::Down(reason) => self.set_link(Err(reason)),
                Change::Attach(group, lid) => hardware.add_group(group, lid),
                Change::Detach(group, lid) => hardware.remove_group(group, lid),
                Change::Resolved(gid, route) if self.routes.is_wanted(gid) => {
                    let handle = route.and_then(|route| {
                        let made = AddressHandle::new(&hardware.adapter, route);
                        made.inspect_err(|error| tracing::debug!("no way to {gid}: {error}")).ok()
                    });
                    self.routes.settle(gid, handle, &mut self.lanes);
                    if Instant::now() > deadline {
                        return false;
                    }
                }
                Change::Resolved(..) => {}
            }
        }
        true
    }

    /// Does what is due, and says how soon there is more. An error means that the device is dead.
    fn turn(&mut self) -> Result<Duration, OpenError> {
        while let Some(hardware) = &mut self.hardware
            && let Some(event) = hardware.adapter.next_event()
        {
            if matches!(event, IBV_EVENT_DEVICE_FATAL | IBV_EVENT_CQ_ERR | IBV_EVENT_QP_FATAL) {
                return Err(OpenError::new(
                    "the device has failed",
                    "it is reopened when it is back",
                ));
            }
            hardware.fabric.event(event);
        }
        (0..self.lanes.len()).try_for_each(|lane| self.take_requests(lane))?;
        if self.chores_at <= Instant::now() {
            self.chores_at = Instant::now() + CHORES_EVERY;
            self.routes.collect(release_to(&mut self.hardware));
            if self.hardware.is_none() && self.lanes.iter().all(Lane::is_stopped) {
                self.reopen()?;
            }
        }
        let Some(hardware) = &mut self.hardware else { return Ok(CHORES_EVERY) };
        let mut wait = hardware.fabric.service();
        if !self.follow_fabric() {
            wait = Duration::ZERO;
        }
        if let (Ok(link), Some(hardware)) = (&self.link, &mut self.hardware) {
            let qpns: Arc<[u32]> = hardware.pairs.iter().map(|pair| pair.number()).collect();
            for lane in &mut self.lanes {
                lane.start(link, self.spec.ud.pkey, &qpns)?;
                if lane.is_stopped() {
                    wait = wait.min(RESTART_PAUSE);
                }
            }
            // mlx4 attaches a group on the queue pair's port, which it has only once it is started.
            let attached = self.lanes[0].is_running().then(|| hardware.attach_groups());
            let trouble = attached.and_then(Result::err);
            if let Some(error) = trouble.as_ref().filter(|_| trouble != self.trouble) {
                tracing::warn!("verbs:{}: {error}", self.spec.device);
            }
            self.trouble = trouble;
        }
        Ok(wait.min(self.chores_at.saturating_duration_since(Instant::now())))
    }

    /// Says whether every queue had room for all of its notices.
    fn deliver_notices(&mut self) -> bool {
        self.lanes.iter_mut().fold(true, |all, lane| lane.notices.flush() & all)
    }
}

fn release_to(hardware: &mut Option<Hardware>) -> impl FnMut(Ipv6Addr) {
    move |gid| hardware.iter_mut().for_each(|hardware| hardware.fabric.release(gid))
}

impl Port for VerbsPort {
    fn service(&mut self) -> Duration {
        self.bell.clear();
        let wait = self.turn().unwrap_or_else(|error| {
            self.abandon(&error);
            Duration::ZERO
        });
        if self.deliver_notices() { wait } else { wait.min(Duration::from_millis(1)) }
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        Some(self.poller.as_fd())
    }

    fn describe(&self) -> String {
        match (&self.link, &self.hardware) {
            (Ok(link), Some(hardware)) => {
                let trouble = self.trouble.as_ref().map(|error| format!("; {error}"));
                let fabric = hardware.fabric.describe();
                format!("{fabric}, MTU {}{}", link.ip_mtu, trouble.unwrap_or_default())
            }
            (link, _) => format!("down: {}", link.as_ref().err().map_or("", String::as_str)),
        }
    }

    fn describe_path(&self, peer: &LinkAddress) -> Option<String> {
        let LinkAddress::Ipoib(peer) = peer else { return None };
        let (gid, qpn) = (peer.gid().to_canonical(), peer.qpn());
        Some(match self.routes.handle(peer.gid()).map(|handle| handle.lid) {
            Some(0) => format!("GID {gid}, queue pair {qpn:#x}"),
            Some(lid) => format!("LID {lid:#06x}, queue pair {qpn:#x}"),
            None if self.routes.is_wanted(peer.gid()) => format!("no path to GID {gid}"),
            None => "not looked up, since nothing was sent to it lately".into(),
        })
    }
}
