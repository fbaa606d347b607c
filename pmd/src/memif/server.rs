//! The server's side of the handshake: it checks everything that a client hands over.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Instant;

use rustix::fs::{self, FileType, OFlags};

use super::endpoint::Endpoint;
use super::message::{ETHERNET_MODE, Init, MOST_REGIONS, Message, Place, VERSION};
use super::ring::Ring;
use super::session::{Event, Owner, PATIENCE, Session, say_goodbye};
use super::switchboard::Extension;
use crate::OpenError;
use crate::os::{Channel, Poller, SharedMemory};

pub(super) struct Server {
    pub(super) endpoint: Endpoint,
    pub(super) extension: Extension,
    queues: u16,
    call: Option<Call>,
}

struct Call {
    channel: Channel,
    /// `None` once connected.
    parts: Option<Parts>,
}

/// What the client has handed over so far.
struct Parts {
    since: Instant,
    program: String,
    regions: Vec<SharedMemory>,
    /// By direction.
    rings: [Vec<(Place, OwnedFd)>; 2],
}

impl Server {
    pub(super) fn listen(endpoint: Endpoint, queues: u16) -> Result<Self, OpenError> {
        Ok(Self { extension: Extension::open(&endpoint, queues)?, endpoint, queues, call: None })
    }

    /// Goes as far as it can without waiting. The client's socket is in `poller` while it is open.
    pub(super) fn poll(&mut self, poller: &Poller) -> impl Iterator<Item = Event> + use<> {
        // In this order, a client that has restarted finds its old connection already gone.
        let arrival = self.extension.answer();
        let change = self.advance(poller);
        let accepted = arrival.map(|arrival| {
            let (channel, init) = arrival?;
            let parts = self
                .accept(&channel, init, poller)
                .inspect_err(|error| say_goodbye(&channel, error))?;
            self.call = Some(Call { channel, parts: Some(parts) });
            Ok(())
        });
        change.into_iter().chain(accepted.and_then(Result::err).map(Event::Refused))
    }

    fn accept(&self, channel: &Channel, init: Init, poller: &Poller) -> io::Result<Parts> {
        self.endpoint.admit(channel)?;
        require(self.call.is_none(), "this id is already connected")?;
        require(init.version == VERSION, "only memif 2.0 is spoken")?;
        require(init.mode == ETHERNET_MODE, "only Ethernet mode is supported")?;
        Message::Ack.send(channel, None)?;
        poller.add(channel)?;
        Ok(Parts {
            since: Instant::now(),
            program: init.program,
            regions: Vec::new(),
            rings: Default::default(),
        })
    }

    fn advance(&mut self, poller: &Poller) -> Option<Event> {
        let call = self.call.as_mut()?;
        match call.advance(self.queues) {
            Ok(session) => session.map(Event::Up),
            Err(error) => {
                say_goodbye(&call.channel, &error);
                poller.remove(&call.channel);
                self.call = None;
                Some(Event::Down(error))
            }
        }
    }
}

impl Call {
    fn advance(&mut self, queues: u16) -> io::Result<Option<Session>> {
        let Some((message, file)) = Message::receive(&self.channel)? else {
            let in_time = self.parts.as_ref().is_none_or(|parts| parts.since.elapsed() < PATIENCE);
            return require(in_time, "the handshake took too long").map(|()| None);
        };
        let mut parts = self.parts.take().ok_or_else(|| message.unexpected())?;
        let file = file.ok_or_else(|| io::Error::other("a descriptor is missing"));
        match message {
            Message::AddRegion { index, size } => {
                require(usize::from(index) == parts.regions.len(), "a region came out of order")?;
                require(index < MOST_REGIONS, "there are too many regions")?;
                // An offset has 32 bits.
                let size = usize::try_from(size).ok().filter(|_| size <= 1 << 32);
                let size = size.ok_or_else(|| io::Error::other("a region exceeds 4 GiB"))?;
                parts.regions.push(SharedMemory::map(file?, size)?);
            }
            Message::AddRing { direction, index, place, private_header } => {
                let rings = &mut parts.rings[direction as usize];
                require(usize::from(index) == rings.len(), "a ring came out of order")?;
                require(index < queues, "there are more rings than cores to poll them")?;
                require(private_header == 0, "private headers are not supported")?;
                rings.push((place, interrupt(file?)?));
            }
            Message::Connect => {
                let session = parts.assemble()?;
                Message::Connected.send(&self.channel, None)?;
                return Ok(Some(session));
            }
            message => return Err(message.unexpected()),
        }
        self.parts = Some(parts);
        Message::Ack.send(&self.channel, None).map(|()| None)
    }
}

impl Parts {
    fn assemble(self) -> io::Result<Session> {
        let regions: Arc<[_]> = self.regions.into();
        let [transmit, receive] = self.rings.map(|rings| {
            require(!rings.is_empty(), "a ring is needed each way")?;
            let open = |(place, interrupt)| {
                let ring = Ring::new(Arc::clone(&regions), place, interrupt)?;
                require(ring.is_stamped(), "a ring has the wrong cookie").map(|()| Arc::new(ring))
            };
            rings.into_iter().map(open).collect::<io::Result<_>>()
        });
        Ok(Session {
            program: self.program,
            owner: Owner::Peer,
            receive: receive?,
            transmit: transmit?,
        })
    }
}

/// Readies a descriptor that a poll core will write to: it must not block or raise SIGPIPE.
fn interrupt(file: OwnedFd) -> io::Result<OwnedFd> {
    let anonymous = FileType::from_raw_mode(fs::fstat(&file)?.st_mode) == FileType::Unknown;
    require(anonymous, "a ring's interrupt is not an eventfd")?;
    fs::fcntl_setfl(&file, OFlags::NONBLOCK)?;
    Ok(file)
}

fn require(condition: bool, otherwise: &str) -> io::Result<()> {
    if condition { Ok(()) } else { Err(io::Error::other(otherwise)) }
}
