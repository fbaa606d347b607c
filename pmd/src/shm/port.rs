//! The control half of a `shm` port: it greets peers, and notices when they go.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

use super::channel::Channel;
use super::directory::{self, Entry};
use super::member::{Keys, Member};
use super::station::Station;
use crate::os::{self, Poller};
use crate::ud::random;
use crate::{LinkAddress, OpenError, Port};

const SOON: Duration = Duration::from_millis(20);
const AT_LEISURE: Duration = Duration::from_secs(1);
const LID_ATTEMPTS: usize = 100;

pub(super) struct ShmPort {
    fabric: String,
    keys: Keys,
    queues: Vec<(Arc<Station>, Entry)>,
    /// Callers that have yet to greet us.
    callers: Vec<(Arc<Station>, os::Channel)>,
    channels: Vec<(Arc<Station>, Arc<Channel>)>,
    /// Channels that their queue has yet to let go of. Unmapping is too slow for a poll core.
    closed: Vec<Arc<Channel>>,
    poller: Poller,
}

impl ShmPort {
    pub(super) fn open(fabric: &str, keys: Keys, queues: usize) -> Result<Self, OpenError> {
        Self::join(fabric, keys, queues).map_err(|error| {
            let fix = match Errno::from_io_error(&error) {
                Some(Errno::MFILE | Errno::NFILE | Errno::TOOMANYREFS) => {
                    "raise `ulimit -n`: each queue keeps a descriptor for each other queue".into()
                }
                Some(Errno::NOMEM) => "free some memory, or raise `ulimit -v`".into(),
                _ => format!("check that {} is a writable tmpfs", directory::FOLDER),
            };
            OpenError::new(format!("cannot join the fabric: {error}"), fix)
        })
    }

    /// Each queue pair lists itself before it looks for others, so of two that start together at
    /// least one finds the other.
    fn join(fabric: &str, keys: Keys, queues: usize) -> io::Result<Self> {
        directory::sweep();
        let mut port = Self {
            fabric: fabric.to_owned(),
            keys,
            queues: Vec::new(),
            callers: Vec::new(),
            channels: Vec::new(),
            closed: Vec::new(),
            poller: Poller::new()?,
        };
        for _ in 0..queues {
            let (own, entry) = port.publish()?;
            // Edges only, so that running out of descriptors does not make the caller spin.
            port.poller.add_edges(&entry.listener)?;
            let station = Arc::new(Station::new(own)?);
            port.queues.push((Arc::clone(&station), entry));
            for (peer, path) in directory::members(fabric)?.filter(|(peer, _)| *peer != own) {
                let Some(socket) = directory::call(&path)? else { continue };
                match Channel::offer(socket, own, peer) {
                    Err(error) if has_left(&error) => {}
                    channel => port.adopt(&station, channel?)?,
                }
            }
        }
        port.service();
        Ok(port)
    }

    /// Lists the next queue pair. The first claims a LID, at random so that a port which restarts
    /// is not taken for its former self.
    fn publish(&self) -> io::Result<(Member, Entry)> {
        let qpn = Member::FIRST_QPN + self.queues.len() as u32;
        for _ in 0..LID_ATTEMPTS {
            let any = 1 + (random() % u64::from(Member::LAST_LID)) as u16;
            let lid = self.stations().next().map_or(any, |first| first.member.lid);
            match Entry::publish(&self.fabric, Member { lid, qpn }) {
                Err(error) if error.kind() == ErrorKind::AddrInUse => {}
                entry => return Ok((Member { lid, qpn }, entry?)),
            }
        }
        Err(io::Error::other("no LID is free"))
    }

    pub(super) fn stations(&self) -> impl Iterator<Item = &Arc<Station>> {
        self.queues.iter().map(|(station, _)| station)
    }

    fn adopt(&mut self, station: &Arc<Station>, channel: Channel) -> io::Result<()> {
        let channel = Arc::new(channel);
        self.poller.add_hang_up(&channel)?;
        station.introduce(Arc::clone(&channel))?;
        self.channels.push((Arc::clone(station), channel));
        Ok(())
    }

    fn accept_callers(&mut self) -> io::Result<()> {
        for (station, entry) in &self.queues {
            while let Some(socket) = entry.listener.accept()? {
                if directory::is_ours(&socket) {
                    self.poller.add(&socket)?;
                    self.callers.push((Arc::clone(station), socket));
                }
            }
        }
        Ok(())
    }

    fn warn(&self, outcome: io::Result<()>) {
        if let Some(error) = outcome.err().filter(|error| !has_left(error)) {
            tracing::warn!("shm:{}: cannot admit a peer: {error}", self.fabric);
        }
    }
}

fn has_left(error: &io::Error) -> bool {
    use ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
    matches!(error.kind(), BrokenPipe | ConnectionReset | UnexpectedEof)
}

/// Takes out of `sockets` those that have hung up or show `interest`.
fn take_ready<K, S: AsFd>(sockets: &mut Vec<(K, S)>, interest: PollFlags) -> Vec<(K, S)> {
    let mut polls: Vec<_> =
        sockets.iter().map(|(_, socket)| PollFd::new(socket, interest)).collect();
    // If this fails none is ready, and the next turn tries again.
    let _ = poll(&mut polls, Some(&Timespec::default()));
    let ready: Vec<_> = polls.iter().map(|polled| !polled.revents().is_empty()).collect();
    let mut ready = ready.into_iter();
    sockets.extract_if(.., |_| ready.next() == Some(true)).collect()
}

impl Port for ShmPort {
    fn service(&mut self) -> Duration {
        self.poller.clear();
        // A dying process closes its sockets one by one, so its entry is swept a turn later.
        if self.closed.extract_if(.., |channel| Arc::strong_count(channel) == 1).count() > 0 {
            directory::sweep();
        }
        let accepted = self.accept_callers();
        self.warn(accepted);
        for (station, socket) in take_ready(&mut self.callers, PollFlags::IN) {
            self.poller.remove(&socket);
            let adopted = Channel::accept(socket).and_then(|channel| self.adopt(&station, channel));
            self.warn(adopted);
        }
        for (station, channel) in take_ready(&mut self.channels, PollFlags::RDHUP) {
            channel.close();
            station.notify();
            self.closed.push(channel);
        }
        if self.closed.is_empty() { AT_LEISURE } else { SOON }
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        Some(self.poller.as_fd())
    }

    fn describe(&self) -> String {
        let own = self.queues[0].0.member.lid;
        let mut others: Vec<_> =
            self.channels.iter().map(|(_, channel)| channel.peer.lid).collect();
        others.retain(|&lid| lid != own);
        others.sort_unstable();
        others.dedup();
        let (pkey, others) = (self.keys.pkey, others.len());
        format!("shared memory, LID {own:#06x}, P_Key {pkey:#06x}, other ports: {others}")
    }

    fn describe_path(&self, peer: &LinkAddress) -> Option<String> {
        let mut members = self.channels.iter().map(|(_, channel)| channel.peer);
        Some(match members.find(|member| LinkAddress::Ipoib(member.address()) == *peer) {
            Some(Member { lid, qpn }) => format!("LID {lid:#06x}, queue pair {qpn:#x}"),
            None => "not on the fabric".into(),
        })
    }
}

impl Drop for ShmPort {
    fn drop(&mut self) {
        directory::sweep();
    }
}
