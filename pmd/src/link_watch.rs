//! Follows a kernel interface's carrier and MTU, for the ports that sit on one.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use rustix::net::netlink::SocketAddrNetlink;
use rustix::net::{self, AddressFamily, RecvFlags, SocketFlags, SocketType};

use crate::os::{Interface, Poller};
use crate::{LinkAddress, MacAddress, OpenError, Port, SpecError, Status, Wakeup};

/// Checks an interface's name in a specification.
pub(crate) fn interface_name(name: &str) -> Result<String, SpecError> {
    match Interface::is_valid_name(name) {
        true => Ok(name.into()),
        false => Err(SpecError(format!(
            "{name:?} is not an interface name; write at most 15 characters, with no space, /, : or %"
        ))),
    }
}

/// Refuses a `wanted` MTU that the interface `name`, whose own is `actual`, does not carry.
pub(crate) fn check_mtu(name: &str, actual: u32, wanted: Option<u16>) -> Result<(), OpenError> {
    match wanted {
        Some(mtu) if u32::from(mtu) > actual => Err(OpenError::new(
            format!("an MTU of {mtu} is wanted, but {name} has {actual}"),
            format!("run `ip link set {name} mtu {mtu}`, or ask for less"),
        )),
        _ => Ok(()),
    }
}

/// Explains the failure of a call that fails only when the system is short of something.
pub(crate) fn unexpected(cause: io::Error) -> OpenError {
    OpenError::new(
        format!("cannot set up the interface: {cause}"),
        "check that it still exists, and that `ulimit -n` leaves descriptors free",
    )
}

/// What the control half tells the queues. It travels as one word, so it is never seen torn.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct State {
    epoch: u32,
    mtu: u16,
    up: bool,
}

impl State {
    fn pack(self) -> u64 {
        u64::from(self.epoch) << 32 | u64::from(self.mtu) << 16 | u64::from(self.up)
    }

    fn unpack(word: u64) -> Self {
        Self { epoch: (word >> 32) as u32, mtu: (word >> 16) as u16, up: word & 1 != 0 }
    }
}

/// What a driver has put on an interface. Dropping it lets go.
pub(crate) trait Attachment: Send {
    /// Whether frames still pass once the interface has moved to another network namespace.
    const SURVIVES_A_MOVE: bool;

    /// How the driver is attached, in a few words.
    fn describe(&self) -> String;
}

/// The control half of a port on a kernel interface.
pub(crate) struct LinkWatch<A> {
    attachment: A,
    interface: Arc<Interface>,
    /// Hears of every change to any interface. The messages are only a cue to look at ours.
    changes: OwnedFd,
    address: MacAddress,
    largest_mtu: u16,
    state: Arc<AtomicU64>,
    bells: Vec<Arc<Wakeup>>,
}

impl<A: Attachment> LinkWatch<A> {
    /// The queues will answer to `address`, and report an MTU of at most `largest_mtu`.
    pub(crate) fn new(
        attachment: A,
        interface: Arc<Interface>,
        address: MacAddress,
        largest_mtu: u16,
    ) -> io::Result<Self> {
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let changes = net::socket_with(AddressFamily::NETLINK, SocketType::RAW, flags, None)?;
        net::bind(&changes, &SocketAddrNetlink::new(0, libc::RTMGRP_LINK as u32))?;
        let state = Arc::new(State { mtu: largest_mtu, ..State::default() }.pack().into());
        let bells = Vec::new();
        let watch = Self { attachment, interface, changes, address, largest_mtu, state, bells };
        watch.look();
        Ok(watch)
    }

    /// Makes the view for one more queue.
    pub(crate) fn view(&mut self) -> io::Result<LinkView> {
        let (bell, poller) = (Arc::new(Wakeup::new()?), Poller::new()?);
        poller.add(&bell)?;
        self.bells.push(Arc::clone(&bell));
        let State { epoch, mtu, up } = self.state();
        let [address, broadcast] = [self.address, MacAddress::BROADCAST].map(LinkAddress::Ethernet);
        let status = Status { up, epoch, address, broadcast, mtu };
        Ok(LinkView { status, state: Arc::clone(&self.state), bell, poller })
    }

    fn state(&self) -> State {
        State::unpack(self.state.load(Ordering::Relaxed))
    }

    fn look(&self) {
        let old = self.state();
        let up = self.interface.is_running().unwrap_or(A::SURVIVES_A_MOVE);
        let mtu =
            self.interface.mtu().map_or(old.mtu, |mtu| mtu.min(self.largest_mtu.into()) as u16);
        let new = State { epoch: old.epoch.wrapping_add((up && !old.up).into()), mtu, up };
        if new != old {
            self.state.store(new.pack(), Ordering::Release);
            self.bells.iter().for_each(|bell| bell.ring());
        }
    }
}

impl<A: Attachment> Port for LinkWatch<A> {
    fn service(&mut self) -> Duration {
        const MOST_MESSAGES: usize = 256;
        for _ in 0..MOST_MESSAGES {
            if net::recv(&self.changes, &mut [0; 1], RecvFlags::empty()).is_err() {
                break;
            }
        }
        self.look();
        // Linux may hold back the news of a carrier for this long.
        Duration::from_secs(1)
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        Some(self.changes.as_fd())
    }

    fn describe(&self) -> String {
        let (how, State { up, mtu, .. }) = (self.attachment.describe(), self.state());
        match self.interface.name() {
            Ok(name) if up => format!("{name}, {how}, MTU {mtu}"),
            Ok(name) => format!("{name}, {how}; waiting for a carrier or `ip link set {name} up`"),
            Err(_) => format!("{how}; the interface was deleted or has left this namespace"),
        }
    }
}

/// One queue's view of the link, and what it sleeps on.
pub(crate) struct LinkView {
    pub(crate) status: Status,
    state: Arc<AtomicU64>,
    bell: Arc<Wakeup>,
    poller: Poller,
}

impl LinkView {
    /// Takes the control half's news.
    pub(crate) fn refresh(&mut self) {
        let State { epoch, mtu, up } = State::unpack(self.state.load(Ordering::Acquire));
        self.status = Status { up, epoch, mtu, ..self.status };
    }

    /// Lets `source` end a sleep, and says whether it will.
    ///
    /// Sources are members only during a sleep: membership costs the kernel a call for each frame.
    pub(crate) fn watch(&self, source: impl AsFd) -> bool {
        self.poller.add(source).is_ok()
    }

    /// Whether there is news that [`refresh`](Self::refresh) has not taken.
    pub(crate) fn has_news(&self) -> bool {
        let Status { epoch, mtu, up, .. } = self.status;
        State::unpack(self.state.load(Ordering::Acquire)) != State { epoch, mtu, up }
    }

    /// Ends a sleep on `sources`.
    pub(crate) fn wake(&self, sources: impl IntoIterator<Item = impl AsFd>) {
        sources.into_iter().for_each(|source| self.poller.remove(source));
        self.bell.clear();
    }
}

impl AsFd for LinkView {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.poller.as_fd()
    }
}
