//! One stack, with the ports that it serves in its caller's thread.

use std::collections::BTreeMap;
use std::os::fd::{BorrowedFd, OwnedFd};

use pollwire_pmd::{Port, Queue};
use pollwire_stack::plan::{NextHop, PortId, Topology};
use pollwire_stack::{Duration, Instant, IpNet, Limits, Stack};
use rustix::event::epoll;

use crate::error::Result;
use crate::error::pw_error::{PW_ERR_FIXED, PW_ERR_INVALID, PW_ERR_RESOURCES};

/// Serving a port takes system calls, so a busy loop does it no more often than this.
const SERVICE_INTERVAL: Duration = Duration::from_millis(1);

/// The network that the next `pw_apply` puts in force.
#[derive(Default)]
pub(crate) struct Draft {
    /// All but the routes.
    pub(crate) topology: Topology,
    pub(crate) routes: BTreeMap<IpNet, Vec<NextHop>>,
}

pub(crate) struct Instance {
    /// First, since queues are dropped before their ports.
    pub(crate) stack: Stack,
    /// By id. A driver of the caller's has no control half.
    ports: Vec<Option<Box<dyn Port>>>,
    /// The buffers that the ports may hold at once. An idle port holds fewer.
    pub(crate) promised: usize,
    pub(crate) limits: Limits,
    draft: Draft,
    /// The caller's memory is all that there will be.
    fixed: bool,
    pub(crate) started: bool,
    /// Readable when any queue or port is.
    pub(crate) poller: OwnedFd,
    pub(crate) armed: bool,
    serviced_at: Option<Instant>,
    /// When the ports must next be served.
    service_by: Instant,
    /// The first time that the caller gave, which is the stack's zero. A socket may be used before
    /// that, and its timers must not find that the machine's whole uptime has passed.
    origin_us: Option<u64>,
}

impl Instance {
    pub(crate) fn new(stack: Stack, limits: &Limits, fixed: bool) -> Result<Self> {
        Ok(Self {
            stack,
            ports: Vec::with_capacity(limits.ports),
            promised: 0,
            limits: limits.clone(),
            draft: Draft::default(),
            fixed,
            started: false,
            poller: epoll::create(epoll::CreateFlags::CLOEXEC).map_err(out_of_descriptors)?,
            armed: false,
            serviced_at: None,
            service_by: Instant::ZERO,
            origin_us: None,
        })
    }

    /// The draft, unless changing it is too late.
    pub(crate) fn draft(&mut self) -> Result<&mut Draft> {
        if self.fixed && self.started { Err(PW_ERR_FIXED) } else { Ok(&mut self.draft) }
    }

    /// The id that one more port would have.
    pub(crate) fn next_port(&mut self) -> Result<PortId> {
        self.draft()?;
        let id =
            u8::try_from(self.ports.len()).ok().filter(|_| self.ports.len() < self.limits.ports);
        id.map(PortId)
            .ok_or_else(|| PW_ERR_RESOURCES.because("every port is in use; raise pw_config.ports"))
    }

    pub(crate) fn port_id(&self, number: i32) -> Result<PortId> {
        let id = u8::try_from(number).ok().filter(|&id| usize::from(id) < self.ports.len());
        id.map(PortId).ok_or_else(|| {
            PW_ERR_INVALID
                .because(format_args!("there is no port {number}; use one that pw_port_open gave"))
        })
    }

    /// Adds a port under the [next](Self::next_port) id, and gives that. On failure, arguments are
    /// dropped last to first, and so the queue before its port.
    pub(crate) fn add_port(
        &mut self,
        port: Option<Box<dyn Port>>,
        queue: Box<dyn Queue>,
        descriptor: Option<BorrowedFd<'_>>,
    ) -> Result {
        let id = self.next_port()?;
        let control = port.as_ref().and_then(|port| port.descriptor());
        for watched in [queue.descriptor(), control, descriptor].into_iter().flatten() {
            let data = epoll::EventData::new_u64(0);
            epoll::add(&self.poller, watched, data, epoll::EventFlags::IN)
                .map_err(out_of_descriptors)?;
        }
        self.stack.attach(id, queue);
        self.ports.push(port);
        (self.serviced_at, self.service_by) = (None, Instant::ZERO);
        Ok(id.0.into())
    }

    /// The stack's time for `now_us`, which stands still rather than go back.
    #[inline]
    pub(crate) fn instant(&mut self, now_us: u64) -> Result<Instant> {
        // Far enough below the limit that no timer overflows.
        const LATEST: u64 = 1 << 62;
        if now_us > LATEST {
            return Err(PW_ERR_INVALID.because("the time is past 2^62; count microseconds"));
        }
        let elapsed = now_us.saturating_sub(*self.origin_us.get_or_insert(now_us));
        Ok(Instant::from_micros(elapsed as i64).max(self.stack.now()))
    }

    /// When a sleep must end, on the caller's clock.
    pub(crate) fn deadline_us(&self) -> u64 {
        let deadline = self.stack.next_deadline().min(self.service_by);
        self.origin_us.unwrap_or(0).saturating_add_signed(deadline.total_micros())
    }

    /// Ends a sleep, if one was prepared.
    #[inline]
    pub(crate) fn wake(&mut self) {
        if self.armed {
            self.armed = false;
            self.serviced_at = None;
            self.stack.disarm();
        }
    }

    #[inline]
    pub(crate) fn service(&mut self, now: Instant) {
        self.wake();
        if self.serviced_at.is_none_or(|last| now >= (last + SERVICE_INTERVAL).min(self.service_by))
        {
            let patience = self.ports.iter_mut().flatten().map(|port| port.service());
            let patience = patience.fold(std::time::Duration::from_secs(60), Ord::min);
            (self.serviced_at, self.service_by) = (Some(now), now + patience.into());
        }
    }
}

fn out_of_descriptors(cause: rustix::io::Errno) -> crate::error::pw_error {
    PW_ERR_RESOURCES
        .because(format_args!("cannot watch a descriptor: {cause}; check it, and `ulimit -n`"))
}
