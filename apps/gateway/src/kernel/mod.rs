//! Follows a kernel routing table, which a daemon such as BIRD or FRR fills.
//!
//! News from the kernel is taken only as a sign to read the whole table again. A new plan costs as
//! much anyway, and so neither lost news nor a route that vanishes unannounced leaves a wrong copy.

mod netlink;
mod table;

use std::io;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use pollwire_pmd::Wakeup;
use pollwire_stack::IpNet;
use pollwire_stack::runtime::{RuntimeError, avoid};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::Error;
use netlink::Netlink;
pub(crate) use table::{Skip, Skipped, Table};

/// The least time between two readings, in which a daemon's changes gather.
const GATHER: Duration = Duration::from_millis(20);
const RETRY: Duration = Duration::from_secs(1);

/// The thread that follows a table, until this is dropped.
pub(crate) struct Follower {
    stop: Arc<Wakeup>,
    thread: Option<JoinHandle<()>>,
}

impl Follower {
    /// Hands `learn` the table with this `id` once before returning, and again whenever it changes.
    pub(crate) fn start(
        id: u32,
        poll_cores: Vec<usize>,
        learn: impl FnMut(Arc<Table>) -> Result<Skipped, Error> + Send + 'static,
    ) -> io::Result<Self> {
        let (latest, learned, skipped) = Default::default();
        let mut reader = Reader { netlink: Netlink::open()?, id, latest, learned, skipped, learn };
        let mut stale = reader.read()?;
        let stop = Arc::new(Wakeup::new()?);
        let stopped = stop.clone();
        let thread = thread::Builder::new().name("routes".into()).spawn(move || {
            avoid(&poll_cores);
            let mut pause = GATHER;
            while sleep(&stopped, pause) && (stale || reader.netlink.wait(&stopped)) {
                let started = Instant::now();
                let outcome = match reader.netlink.has_changed(id) || stale {
                    true => reader.read(),
                    false => Ok(false),
                };
                // However fast a daemon writes, following it takes at most half a processor.
                (stale, pause) = match outcome {
                    Ok(stale) => (stale, started.elapsed().max(GATHER)),
                    Err(error) => {
                        tracing::warn!(
                            "cannot follow kernel table {id}, and will try again: {error}"
                        );
                        // The old socket may hold the rest of an answer.
                        _ = Netlink::open().map(|fresh| reader.netlink = fresh);
                        (true, RETRY)
                    }
                };
            }
        })?;
        Ok(Self { stop, thread: Some(thread) })
    }
}

impl Drop for Follower {
    fn drop(&mut self) {
        self.stop.ring();
        self.thread.take().map(JoinHandle::join);
    }
}

/// Returns `false` if `stop` rings before the time is up.
fn sleep(stop: &Wakeup, time: Duration) -> bool {
    poll(&mut [PollFd::new(stop, PollFlags::IN)], Timespec::try_from(time).ok().as_ref()) != Ok(1)
}

struct Reader<L> {
    netlink: Netlink,
    id: u32,
    /// The last reading, and what was handed on for it.
    latest: Arc<Table>,
    learned: Arc<Table>,
    /// What the log last said.
    skipped: Option<(usize, IpNet, Skip)>,
    learn: L,
}

impl<L: FnMut(Arc<Table>) -> Result<Skipped, Error>> Reader<L> {
    /// Reads the table, and says whether it changed meanwhile.
    fn read(&mut self) -> io::Result<bool> {
        let table = Arc::new(Table::new(self.netlink.routes(self.id)?, self.netlink.addresses()?));
        // A dump of a changing table can miss a route that never left. So that no packet is lost
        // to that, such a route goes only when a second reading lacks it too.
        let disturbed = self.netlink.has_changed(self.id);
        let believed =
            if disturbed { table.filled_from(&self.latest).into() } else { table.clone() };
        self.latest = table;
        if believed != self.learned {
            let skipped = match (self.learn)(believed.clone()) {
                // The gateway is ending, and closing its ports may be what changed the table.
                Err(Error::Runtime(RuntimeError::Stopped)) => return Ok(false),
                outcome => outcome.map_err(io::Error::other)?,
            };
            tracing::debug!("kernel table {} has {} routes", self.id, believed.routes.len());
            self.learned = believed;
            let summary = skipped.first().map(|&(to, reason)| (skipped.len(), to, reason));
            if let Some((count, to, reason)) = summary.filter(|_| summary != self.skipped) {
                tracing::warn!(
                    "skipping {count} of kernel table {}'s routes or next hops, such as {to}: {reason}",
                    self.id
                );
            }
            self.skipped = summary;
        }
        Ok(disturbed)
    }
}
