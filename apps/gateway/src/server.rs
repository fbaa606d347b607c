//! Serves a listening socket with a thread for each client, so that none waits for another.

use std::collections::VecDeque;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Weak};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use rustix::io::Errno;
use rustix::net::sockopt::{Timeout, set_socket_timeout};
use rustix::net::{Shutdown, SocketFlags, accept_with, shutdown};

use crate::Handle;

/// One more client displaces the oldest, so stalled ones cannot use up the places.
const MOST_CLIENTS: usize = 64;

/// How long a client may take over one read or write.
const PATIENCE: Duration = Duration::from_secs(30);

/// How long to wait after running out of descriptors or threads.
const BACK_OFF: Duration = Duration::from_millis(100);

/// A client can be displaced for as long as its thread holds this.
pub(crate) type Place = Arc<OwnedFd>;

/// Stops taking clients when dropped.
pub(crate) struct Server {
    listener: Arc<OwnedFd>,
    thread: Option<JoinHandle<()>>,
}

impl Server {
    /// The threads keep off the poll cores.
    pub(crate) fn spawn<S: From<OwnedFd> + 'static>(
        name: &'static str,
        listener: OwnedFd,
        handle: &Handle,
        serve: fn(&Handle, S, Place) -> io::Result<()>,
    ) -> io::Result<Self> {
        let listener = Arc::new(listener);
        let (ours, handle, poll_cores) =
            (listener.clone(), handle.clone(), handle.control().cores().to_vec());
        let mut places = VecDeque::new();
        let mut welcome = move |client: OwnedFd| {
            set_socket_timeout(&client, Timeout::Recv, Some(PATIENCE))?;
            set_socket_timeout(&client, Timeout::Send, Some(PATIENCE))?;
            let (place, handle) = (make_room(&mut places, client.try_clone()?), handle.clone());
            // A client that goes away is no news.
            let work = move || drop(serve(&handle, client.into(), place));
            thread::Builder::new().name(name.into()).spawn(work).map(drop)
        };
        let thread = thread::Builder::new().name(name.into()).spawn(move || {
            pollwire_stack::runtime::avoid(&poll_cores);
            loop {
                match accept_with(&ours, SocketFlags::CLOEXEC) {
                    // The listener has been shut down.
                    Err(Errno::INVAL) => return,
                    Err(Errno::INTR | Errno::CONNABORTED) => {}
                    client => {
                        if let Err(error) = client.map_err(io::Error::from).and_then(&mut welcome) {
                            tracing::warn!("cannot take a {name} client: {error}");
                            thread::sleep(BACK_OFF);
                        }
                    }
                }
            }
        })?;
        Ok(Self { listener, thread: Some(thread) })
    }
}

fn make_room(places: &mut VecDeque<Weak<OwnedFd>>, client: OwnedFd) -> Place {
    places.retain(|place| place.strong_count() > 0);
    if places.len() >= MOST_CLIENTS
        && let Some(oldest) = places.pop_front().and_then(|place| place.upgrade())
    {
        let _ = shutdown(oldest, Shutdown::Both);
    }
    let place = Arc::new(client);
    places.push_back(Arc::downgrade(&place));
    place
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = shutdown(&self.listener, Shutdown::Both);
        self.thread.take().map(JoinHandle::join);
    }
}
