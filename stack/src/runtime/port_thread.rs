//! The thread that serves one port's control half. Each port has its own, since one may block.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};

use pollwire_pmd::{Port, Wakeup};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::affinity;

pub(super) struct ServedPort {
    port: Mutex<Box<dyn Port>>,
    closing: AtomicBool,
    bell: Wakeup,
}

impl ServedPort {
    pub(super) fn lock(&self) -> MutexGuard<'_, Box<dyn Port>> {
        self.port.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Serves a port. Dropping it ends the thread and closes the port.
pub struct PortThread {
    pub(super) served: Arc<ServedPort>,
    thread: Option<JoinHandle<()>>,
}

impl PortThread {
    /// Starts the thread, away from `poll_cores` if it can be.
    pub fn spawn(port: Box<dyn Port>, poll_cores: Vec<usize>) -> io::Result<Self> {
        // A copy, so that the port is not locked while the thread sleeps.
        let descriptor = port.descriptor().map(|fd| fd.try_clone_to_owned()).transpose()?;
        let served =
            ServedPort { port: Mutex::new(port), closing: false.into(), bell: Wakeup::new()? };
        let served = Arc::new(served);
        let ours = served.clone();
        let thread = thread::Builder::new().name("port".into()).spawn(move || {
            affinity::avoid(&poll_cores);
            let mut watched = vec![PollFd::new(&ours.bell, PollFlags::IN)];
            watched.extend(descriptor.as_ref().map(|fd| PollFd::new(fd, PollFlags::IN)));
            while !ours.closing.load(Ordering::Acquire) {
                let patience = ours.lock().service();
                // A signal only ends the wait early.
                let _ = poll(&mut watched, Timespec::try_from(patience).ok().as_ref());
            }
        })?;
        Ok(Self { served, thread: Some(thread) })
    }
}

impl Drop for PortThread {
    fn drop(&mut self) {
        self.served.closing.store(true, Ordering::Release);
        self.served.bell.ring();
        self.thread.take().map(JoinHandle::join);
    }
}
