//! One core's share of a memif.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Mutex};

use pollwire_hugepages::Pool;

use super::receiver::Receiver;
use super::sender::Sender;
use crate::os::Poller;
use crate::{Burst, Duration, Instant, Loss, Losses, Queue, Status, Wakeup};

/// A ring that stays full this long has lost its reader, and frames stop waiting for it.
const STALL: Duration = Duration::from_secs(1);

/// The way out for one queue.
pub(super) enum Outlet {
    Own(Sender),
    /// The peer has fewer rings than we have cores. A core that finds it taken tries again later.
    Shared(Arc<Mutex<Sender>>),
}

/// A queue's part of a connection.
pub(super) struct Attachment {
    pub(super) epoch: u32,
    pub(super) receiver: Option<Receiver>,
    pub(super) outlet: Outlet,
}

/// Carries the latest attachment, or the lack of one, from the port to a queue.
pub(super) struct Mailbox {
    sender: crossbeam_channel::Sender<Option<Attachment>>,
    news: crossbeam_channel::Receiver<Option<Attachment>>,
    bell: Wakeup,
    /// What the queue sleeps on: the bell, and its ring's interrupt.
    pub(super) sleep: Poller,
}

impl Mailbox {
    pub(super) fn new() -> io::Result<Self> {
        let (sender, news) = crossbeam_channel::bounded(1);
        let (bell, sleep) = (Wakeup::new()?, Poller::new()?);
        sleep.add_edges(&bell)?;
        Ok(Self { sender, news, bell, sleep })
    }

    /// Replaces any news that the queue has yet to take.
    pub(super) fn post(&self, attachment: Option<Attachment>) {
        drop(self.news.try_recv());
        // There is room now, and the mailbox keeps both ends of the channel open.
        let _ = self.sender.send(attachment);
        self.bell.ring();
    }
}

/// Whether frames are getting into the ring.
#[derive(Clone, Copy, PartialEq)]
enum Flow {
    Moving,
    Full,
    FullSince(Instant),
    Stalled,
}

pub(super) struct MemifQueue {
    attachment: Option<Attachment>,
    pool: Pool,
    flow: Flow,
    status: Status,
    losses: Losses,
    mailbox: Arc<Mailbox>,
}

impl MemifQueue {
    pub(super) fn new(pool: Pool, status: Status, mailbox: Arc<Mailbox>) -> Self {
        Self {
            attachment: None,
            pool,
            flow: Flow::Moving,
            status,
            losses: Losses::default(),
            mailbox,
        }
    }

    fn receiver(&mut self) -> Option<&mut Receiver> {
        self.attachment.as_mut()?.receiver.as_mut()
    }
}

fn discard(burst: &mut Burst, count: &mut u64) {
    *count += burst.len() as u64;
    burst.clear();
}

impl Queue for MemifQueue {
    fn receive(&mut self, burst: &mut Burst, limit: usize) {
        if let Some(Attachment { receiver: Some(receiver), .. }) = &mut self.attachment {
            receiver.receive(&self.pool, burst, limit, &mut self.losses);
        }
    }

    fn transmit(&mut self, burst: &mut Burst) {
        let offered = burst.len();
        let mut turn;
        let sender = match self.attachment.as_mut().map(|attachment| &mut attachment.outlet) {
            None => return discard(burst, &mut self.losses[Loss::TxLinkDown]),
            Some(Outlet::Own(sender)) => sender,
            Some(Outlet::Shared(shared)) => {
                let Ok(guard) = shared.try_lock() else { return };
                turn = guard;
                &mut *turn
            }
        };
        sender.transmit(burst, &self.status, &mut self.losses);
        match self.flow {
            _ if burst.len() < offered => self.flow = Flow::Moving,
            Flow::Moving if offered > 0 => self.flow = Flow::Full,
            Flow::Stalled => discard(burst, &mut self.losses[Loss::TxPeerFull]),
            _ => {}
        }
    }

    fn status(&self) -> Status {
        self.status
    }

    fn losses(&self) -> Losses {
        self.losses
    }

    fn maintain(&mut self, now: Instant) {
        if let Ok(attachment) = self.mailbox.news.try_recv() {
            self.status.up = attachment.is_some();
            self.status.epoch = attachment.as_ref().map_or(self.status.epoch, |new| new.epoch);
            // The port outlasts our hold on the old rings, so the unmapping is not done here.
            self.attachment = attachment;
            self.flow = Flow::Moving;
        }
        self.flow = match self.flow {
            Flow::Full => Flow::FullSince(now),
            Flow::FullSince(since) if now >= since + STALL => Flow::Stalled,
            flow => flow,
        };
        if let Some(receiver) = self.receiver() {
            receiver.flush();
        }
    }

    fn arm(&mut self) -> bool {
        // Whatever rang before this is found by the checks after it.
        self.mailbox.sleep.clear();
        self.mailbox.news.is_empty() && self.receiver().is_none_or(Receiver::arm)
    }

    fn disarm(&mut self) {
        self.mailbox.sleep.clear();
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        Some(self.mailbox.sleep.as_fd())
    }
}
