//! One queue pair of a `shm` port.

use std::collections::{HashMap, HashSet, VecDeque};
use std::net::Ipv6Addr;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use super::channel::Channel;
use super::member::{Keys, Member};
use super::ring::{Reader, Writer};
use super::station::Station;
use crate::atomic::{Ordering, fence};
use crate::ud::grh::Route;
use crate::ud::{Completion, Device, FRAME_HEADER, GRH_LEN, News, Receive};
use crate::{IpoibAddress, LinkAddress, Loss, Losses, Packet};

/// This many peers are polled every time, however quiet they are.
const ALWAYS_POLLED: usize = 4;

#[derive(Clone, Copy)]
pub(super) enum Path {
    /// An index into the outlets.
    Peer(u32),
    /// A multicast group, which every port hears and filters for itself.
    Group(Ipv6Addr),
}

/// The ring from a peer.
struct Inlet {
    reader: Reader,
    peer: Member,
    /// Whether a frame has come since the last `maintain`.
    heard: bool,
    /// Whether its outlet has been removed, so that it goes once it is empty.
    orphaned: bool,
    channel: Arc<Channel>,
}

/// The ring to a peer.
struct Outlet {
    writer: Writer,
    /// Whether it is listed in `unflushed`.
    written: bool,
    channel: Arc<Channel>,
}

/// What frames are checked against, and where they land.
struct Intake {
    keys: Keys,
    longest: usize,
    groups: HashSet<Ipv6Addr>,
    posted: Option<Receive>,
    losses: Losses,
}

pub(super) struct ShmDevice {
    /// The first `busy` are polled every time, and the rest one at a time, so that quiet peers
    /// cost nothing.
    inlets: Vec<Inlet>,
    busy: usize,
    next_quiet: usize,
    intake: Intake,
    outlets: Vec<Option<Outlet>>,
    by_address: HashMap<IpoibAddress, u32>,
    unflushed: Vec<u32>,
    unicast_grh: bool,
    port_qpns: Vec<u32>,
    news: VecDeque<News<Path>>,
    station: Arc<Station>,
}

impl ShmDevice {
    pub(super) fn new(
        station: Arc<Station>,
        port_qpns: Vec<u32>,
        keys: Keys,
        mtu: u16,
        unicast_grh: bool,
    ) -> Self {
        let groups = HashSet::from([IpoibAddress::broadcast(keys.pkey).gid()]);
        let longest = (FRAME_HEADER + usize::from(mtu)).min(Receive::ROOM);
        Self {
            inlets: Vec::new(),
            busy: 0,
            next_quiet: 0,
            intake: Intake { keys, longest, groups, posted: None, losses: Losses::default() },
            outlets: Vec::new(),
            by_address: HashMap::new(),
            unflushed: Vec::new(),
            unicast_grh,
            port_qpns,
            news: VecDeque::new(),
            station,
        }
    }

    fn add_peer(&mut self, channel: Arc<Channel>) {
        let (outward, inward) = channel.rings();
        // SAFETY: each end is kept beside a handle to the channel.
        let (writer, reader) =
            unsafe { (Writer::new(outward, self.intake.keys), Reader::new(inward)) };
        let peer = channel.peer;
        let inlet = Inlet { reader, peer, heard: true, orphaned: false, channel: channel.clone() };
        self.inlets.push(inlet);
        self.promote(self.inlets.len() - 1);

        // Two that start together call each other. Both channels are read, and the later written.
        let index = self.by_address.get(&peer.address()).map(|&index| index as usize);
        let index = index.or_else(|| self.outlets.iter().position(Option::is_none));
        let index = index.unwrap_or_else(|| {
            self.outlets.push(None);
            self.unflushed.reserve(self.outlets.len());
            self.outlets.len() - 1
        });
        self.outlets[index] = Some(Outlet { writer, written: false, channel });
        self.by_address.insert(peer.address(), index as u32);
        self.news.push_back(News::Path(peer.address(), Some(Path::Peer(index as u32))));
    }

    fn remove_closed_outlets(&mut self) {
        for place in &mut self.outlets {
            if let Some(outlet) = place.take_if(|outlet| outlet.channel.is_closed()) {
                let address = outlet.channel.peer.address();
                self.by_address.remove(&address);
                self.news.push_back(News::Path(address, None));
            }
        }
        self.inlets.iter_mut().for_each(|inlet| inlet.orphaned = inlet.channel.is_closed());
    }

    fn promote(&mut self, index: usize) {
        if index >= self.busy {
            self.inlets.swap(index, self.busy);
            self.busy += 1;
        }
    }

    /// Promotes every inlet that has a frame, and says whether one has.
    fn find_frames(&mut self) -> bool {
        let mut found = false;
        for index in 0..self.inlets.len() {
            if self.inlets[index].reader.peek().is_some() {
                self.promote(index);
                found = true;
            }
        }
        found
    }

    #[inline(always)]
    fn write(&mut self, index: u32, frames: &[Packet], route: Option<Route>) {
        let Some(Some(outlet)) = self.outlets.get_mut(index as usize) else {
            self.intake.losses[Loss::TxUnreachable] += frames.len() as u64;
            return;
        };
        let written = outlet.writer.write(frames, route);
        if written < frames.len() {
            self.intake.losses[Loss::TxPeerFull] += (frames.len() - written) as u64;
        }
        if !outlet.written {
            outlet.written = true;
            self.unflushed.push(index);
        }
    }

    /// Writes frames with a GRH to each peer on `path`.
    #[inline(never)]
    fn write_routed(&mut self, path: Path, frames: &[Packet]) {
        let outlets = match path {
            Path::Peer(index) => index..index + 1,
            Path::Group(_) => 0..self.outlets.len() as u32,
        };
        for index in outlets {
            let Some(outlet) = &self.outlets[index as usize] else { continue };
            let destination = match path {
                Path::Peer(_) => outlet.channel.peer.gid(),
                Path::Group(group) if outlet.channel.peer.gets_multicast() => group,
                Path::Group(_) => continue,
            };
            self.write(
                index,
                frames,
                Some(Route { source: self.station.member.gid(), destination }),
            );
        }
    }
}

impl Intake {
    /// Completes up to `limit` frames from `inlet`, and says how many it read.
    #[inline(always)]
    fn drain(
        &mut self,
        inlet: &mut Inlet,
        limit: usize,
        complete: &mut impl FnMut(Completion) -> Receive,
    ) -> usize {
        let Some(mut receive) = self.posted else { return 0 };
        let admitted = self.keys.admit(inlet.reader.keys());
        // A copy, so that the position stays in registers.
        let mut reader = inlet.reader;
        let mut count = 0;
        while count < limit
            && let Some(label) = reader.peek()
        {
            reader.look_ahead(label);
            count += 1;
            if label.has_grh() && !self.take_grh(reader.grh(label), &receive) {
                // A switch would not have brought it here.
            } else if !admitted {
                self.losses[Loss::RxWrongKey] += 1;
            } else if label.len() > self.longest {
                self.losses[Loss::RxMalformed] += 1;
            } else {
                // SAFETY: the receive is posted, and `longest` is at most its room.
                unsafe { reader.scatter(label, &receive) };
                receive = complete(Completion {
                    id: receive.id,
                    len: GRH_LEN + label.len(),
                    has_grh: label.has_grh(),
                    flags: label.flags(),
                    source_qpn: inlet.peer.qpn,
                    source_lid: inlet.peer.lid,
                });
            }
            reader.advance(label);
        }
        self.posted = Some(receive);
        reader.report();
        inlet.reader = reader;
        inlet.heard = true;
        count
    }

    /// Puts `grh` in `receive`, and says whether its frame is for us.
    #[inline(never)]
    fn take_grh(&self, grh: [u8; GRH_LEN], receive: &Receive) -> bool {
        // SAFETY: the receive is posted, and has room for a GRH here.
        unsafe { receive.grh.cast().write(grh) };
        Route::parse(&grh)
            .is_none_or(|route| !route.is_multicast() || self.groups.contains(&route.destination))
    }
}

// SAFETY: it writes to the posted receive only inside `poll`, and reads a frame only inside `send`.
unsafe impl Device for ShmDevice {
    type Path = Path;

    const COPIES_SENDS: bool = true;

    fn port_qpns(&self) -> &[u32] {
        &self.port_qpns
    }

    unsafe fn post(&mut self, receives: impl Iterator<Item = Receive>) {
        self.intake.posted = receives.last();
    }

    #[inline]
    unsafe fn poll(&mut self, mut limit: usize, mut complete: impl FnMut(Completion) -> Receive) {
        if self.busy < self.inlets.len() {
            self.next_quiet += 1;
            if !(self.busy..self.inlets.len()).contains(&self.next_quiet) {
                self.next_quiet = self.busy;
            }
            if self.inlets[self.next_quiet].reader.peek().is_some() {
                self.promote(self.next_quiet);
            }
        }
        let busy = &mut self.inlets[..self.busy];
        for index in 0..busy.len() {
            if busy[index].reader.watch() {
                limit -= self.intake.drain(&mut busy[index], limit, &mut complete);
                if limit == 0 {
                    // Those that have had their turn go to the back.
                    return busy.rotate_left(index + 1);
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn send(&mut self, path: &Path, frames: &[Packet]) {
        match *path {
            Path::Peer(index) if !self.unicast_grh => match frames {
                // Compiled apart, without the loop.
                [frame] => self.write(index, std::slice::from_ref(frame), None),
                frames => self.write(index, frames, None),
            },
            routed => self.write_routed(routed, frames),
        }
    }

    #[inline]
    fn flush(&mut self) {
        if self.unflushed.is_empty() {
            return;
        }
        // Pairs with the fence in `arm`: either the reader sees our frames, or we see it asleep.
        fence(Ordering::SeqCst);
        while let Some(index) = self.unflushed.pop() {
            if let Some(outlet) = &mut self.outlets[index as usize] {
                outlet.written = false;
                if outlet.writer.take_sleeper() {
                    outlet.channel.wake_peer();
                }
            }
        }
    }

    fn resolve(&mut self, address: &IpoibAddress, _heard_at: Option<u16>) -> Option<Path> {
        if LinkAddress::Ipoib(*address).is_multicast() {
            return Some(Path::Group(address.gid()));
        }
        // One that is not here yet is announced when it comes.
        self.by_address.get(address).copied().map(Path::Peer)
    }

    fn set_membership(&mut self, group: Ipv6Addr, member: bool) {
        match member {
            true => self.intake.groups.insert(group),
            false => self.intake.groups.remove(&group),
        };
    }

    fn maintain(&mut self) {
        // An outlet's index is not given to another until the driver has heard that it is void.
        if self.news.is_empty() && self.station.take_change() {
            while let Some(channel) = self.station.next_arrival() {
                self.add_peer(channel);
            }
            self.remove_closed_outlets();
        }
        for index in (0..self.inlets.len()).rev() {
            let inlet = &mut self.inlets[index];
            let spent = inlet.orphaned && inlet.reader.peek().is_none();
            let quiet = !std::mem::take(&mut inlet.heard) && self.busy > ALWAYS_POLLED;
            if spent {
                self.inlets.remove(index);
                self.busy -= usize::from(index < self.busy);
            } else if quiet && index < self.busy {
                self.busy -= 1;
                self.inlets.swap(index, self.busy);
            }
        }
    }

    fn news(&mut self) -> Option<News<Path>> {
        self.news.pop_front()
    }

    fn losses(&self) -> Losses {
        self.intake.losses
    }

    fn arm(&mut self) -> bool {
        self.inlets.iter().for_each(|inlet| inlet.reader.ask_to_be_woken());
        fence(Ordering::SeqCst);
        let has_chores = self.station.has_changed()
            || !self.news.is_empty()
            || self.inlets.iter().any(|inlet| inlet.orphaned);
        !self.find_frames() && !has_chores
    }

    fn disarm(&mut self) {
        for inlet in &self.inlets {
            if !inlet.reader.stop_asking() {
                inlet.channel.clear();
            }
        }
        self.station.quieten();
        self.find_frames();
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        Some(self.station.as_fd())
    }
}
