//! The control half: it runs the handshake and deals the rings out to the queues.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::client::Client;
use super::queue::{Attachment, Mailbox, MemifQueue, Outlet};
use super::receiver::Receiver;
use super::ring::Ring;
use super::sender::Sender;
use super::server::Server;
use super::session::{Event, Session};
use crate::os::Poller;
use crate::{Opened, Port, QueueSeed, Status};

/// How often to look for stalled handshakes, and for old rings that the queues have let go of.
const TICK: Duration = Duration::from_secs(1);

pub(super) enum Side {
    Server(Server),
    Client(Client),
}

struct MemifPort {
    side: Side,
    activity: Poller,
    mailboxes: Vec<Arc<Mailbox>>,
    session: Option<Session>,
    epoch: u32,
    /// Rings of past connections, held so that a poll core is never the one to unmap them.
    retired: Vec<Arc<Ring>>,
    /// Why the last connection or attempt failed.
    trouble: Option<String>,
}

pub(super) fn open(side: Side, status: Status, queues: usize) -> io::Result<Opened> {
    let activity = Poller::new()?;
    if let Side::Server(server) = &side {
        server.extension.descriptors().into_iter().try_for_each(|each| activity.add(each))?;
    }
    let mailboxes = (0..queues).map(|_| Mailbox::new().map(Arc::new));
    let mailboxes = mailboxes.collect::<io::Result<Vec<_>>>()?;
    let seed = |mailbox| -> QueueSeed {
        Box::new(move |pool| Ok(Box::new(MemifQueue::new(pool.clone(), status, mailbox))))
    };
    let queues = mailboxes.iter().cloned().map(seed).collect();
    let port = MemifPort {
        side,
        activity,
        mailboxes,
        session: None,
        epoch: 0,
        retired: Vec::new(),
        trouble: None,
    };
    Ok(Opened { port: Box::new(port), queues, buffers: 0 })
}

impl MemifPort {
    /// Queue `n` polls ring `n`, if there is one. Every queue can send.
    fn attach(&mut self, session: Session) {
        self.epoch = self.epoch.wrapping_add(1);
        let (queues, rings) = (self.mailboxes.len(), session.transmit.len());
        let mut outlets = Vec::new();
        for queue in 0..queues {
            let sender = || Sender::new(Arc::clone(&session.transmit[queue]), session.owner);
            outlets.push(match outlets.get(queue % rings) {
                Some(Outlet::Shared(shared)) => Outlet::Shared(Arc::clone(shared)),
                _ if queue + rings < queues => Outlet::Shared(Arc::new(Mutex::new(sender()))),
                _ => Outlet::Own(sender()),
            });
        }
        for (queue, (mailbox, outlet)) in self.mailboxes.iter().zip(outlets).enumerate() {
            let ring = session.receive.get(queue);
            if let Some(Err(error)) = ring.map(|ring| mailbox.sleep.add_edges(ring.interrupt())) {
                tracing::warn!("memif ring {queue} cannot wake a sleeping core: {error}");
            }
            let receiver = ring.map(|ring| Receiver::new(Arc::clone(ring), session.owner));
            mailbox.post(Some(Attachment { epoch: self.epoch, receiver, outlet }));
        }
        self.session = Some(session);
        self.trouble = None;
        tracing::info!("{}", self.describe());
    }

    fn detach(&mut self) {
        let Some(session) = self.session.take() else { return };
        for (mailbox, ring) in self.mailboxes.iter().zip(&session.receive) {
            mailbox.sleep.remove(ring.interrupt());
        }
        for mailbox in &self.mailboxes {
            mailbox.post(None);
        }
        self.retired.extend(session.receive.into_iter().chain(session.transmit));
    }

    /// Logs a failure, unless it is the same as the last: a client tries ten times a second.
    fn report(&mut self, error: &io::Error) {
        let trouble = Some(match error.kind() {
            io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused => {
                "nobody is listening".into()
            }
            _ => error.to_string(),
        });
        if self.trouble != trouble {
            self.trouble = trouble;
            tracing::warn!("{}", self.describe());
        }
    }
}

impl Port for MemifPort {
    fn service(&mut self) -> Duration {
        let (events, due_in): (Vec<_>, _) = match &mut self.side {
            Side::Server(server) => (server.poll(&self.activity).collect(), TICK),
            Side::Client(client) => (Vec::from_iter(client.poll(&self.activity)), client.due_in()),
        };
        for event in events {
            match event {
                Event::Up(session) => self.attach(session),
                Event::Down(error) => {
                    self.detach();
                    self.report(&error);
                }
                Event::Refused(error) => {
                    self.report(&io::Error::other(format!("refused a client: {error}")))
                }
            }
        }
        self.retired.retain(|ring| Arc::strong_count(ring) > 1);
        due_in.min(TICK)
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        Some(self.activity.as_fd())
    }

    fn describe(&self) -> String {
        let (role, endpoint, other) = match &self.side {
            Side::Server(server) => ("server", &server.endpoint, "client"),
            Side::Client(client) => ("client", &client.endpoint, "server"),
        };
        let state = match &self.session {
            Some(Session { program, receive, transmit, .. }) => {
                format!(
                    "connected to {program}, rings: {} in, {} out",
                    receive.len(),
                    transmit.len()
                )
            }
            None => format!("waiting for a {other}"),
        };
        let trouble = self.trouble.as_ref().map(|trouble| format!(" ({trouble})"));
        format!("memif {role} at {endpoint}: {state}{}", trouble.unwrap_or_default())
    }
}
