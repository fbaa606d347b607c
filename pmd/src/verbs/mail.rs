//! What a queue and its port tell each other.
//!
//! The port starts and stops a queue pair, and the queue uses it in between. Only after
//! [`Request::Stopped`] does the port reset it, so the two never touch its rings at once.

use std::collections::VecDeque;
use std::net::Ipv6Addr;
use std::sync::Arc;

use crossbeam_channel::{Receiver, Sender, TrySendError};

use super::pair::QueuePair;
use super::path::Path;
use crate::{IpoibAddress, Status, Wakeup};

const CAPACITY: usize = 1024;

/// From a queue to its port.
pub(super) enum Request {
    /// An address, and the LID that it was heard at if that contradicts its path.
    Resolve(IpoibAddress, Option<u16>),
    Membership(Ipv6Addr, bool),
    /// The queue has let go of its queue pair, as told or because it failed.
    Stopped,
}

/// From a port to one of its queues.
pub(super) enum Notice {
    Start {
        pair: Arc<QueuePair>,
        qkey: u32,
        status: Status,
        port_qpns: Arc<[u32]>,
    },
    Stop,
    /// The queue pair has been reset or destroyed.
    Emptied,
    Path(IpoibAddress, Option<Path>),
}

/// A queue's ends of both ways.
pub(super) type QueueMail = (Outbox<Request>, Receiver<Notice>);

/// Sends letters in order, without blocking or losing one.
pub(super) struct Outbox<T> {
    sender: Sender<T>,
    backlog: VecDeque<T>,
    bell: Arc<Wakeup>,
}

impl<T> Outbox<T> {
    /// Makes one whose reader sleeps on `bell`.
    pub(super) fn new(bell: &Arc<Wakeup>) -> (Self, Receiver<T>) {
        let (sender, receiver) = crossbeam_channel::bounded(CAPACITY);
        (Self { sender, backlog: VecDeque::with_capacity(16), bell: Arc::clone(bell) }, receiver)
    }

    pub(super) fn push(&mut self, letter: T) {
        self.backlog.push_back(letter);
    }

    pub(super) fn backlog(&self) -> usize {
        self.backlog.len()
    }

    /// Delivers what there is room for, and says whether that was all.
    pub(super) fn flush(&mut self) -> bool {
        let before = self.backlog.len();
        while let Some(letter) = self.backlog.pop_front() {
            if let Err(TrySendError::Full(letter)) = self.sender.try_send(letter) {
                self.backlog.push_front(letter);
                break;
            }
        }
        if self.backlog.len() < before {
            self.bell.ring();
        }
        self.backlog.is_empty()
    }
}
