//! The client's side of the handshake: it makes the memory, and keeps calling until it is taken.

use std::collections::VecDeque;
use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::event::{EventfdFlags, eventfd};

use super::endpoint::Endpoint;
use super::message::{Direction, Hello, Message, Place, VERSION};
use super::ring::Ring;
use super::session::{Event, Owner, PATIENCE, Session, say_goodbye};
use super::slots::CACHE_LINE;
use crate::os::{Channel, Poller, SharedMemory};

const RETRY: Duration = Duration::from_millis(100);

/// The size of each ring.
#[derive(Clone, Copy, Debug)]
pub(super) struct Shape {
    pub(super) slots: u16,
    pub(super) buffer: u32,
}

impl Default for Shape {
    /// The same as DPDK's and VPP's.
    fn default() -> Self {
        Self { slots: 1024, buffer: 2048 }
    }
}

pub(super) struct Client {
    pub(super) endpoint: Endpoint,
    shape: Shape,
    queues: u16,
    /// How many rings the next call offers, by [`Direction`].
    rings: [u16; 2],
    call: Option<Call>,
    /// When to call again, or to give up on a handshake.
    due: Instant,
}

struct Call {
    channel: Channel,
    stage: Stage,
}

enum Stage {
    AwaitingHello,
    Offering(Offer),
    Connected,
}

/// Memory made for one call, and the messages that hand it over. The first awaits its answer.
struct Offer {
    program: String,
    regions: Arc<[SharedMemory]>,
    /// By [`Direction`].
    rings: [Vec<Arc<Ring>>; 2],
    script: VecDeque<Message>,
}

impl Client {
    pub(super) fn new(endpoint: Endpoint, shape: Shape, queues: u16) -> Self {
        Self { endpoint, shape, queues, rings: [queues; 2], call: None, due: Instant::now() }
    }

    /// How soon [`poll`](Self::poll) has work, even if nothing arrives.
    pub(super) fn due_in(&self) -> Duration {
        match self.call {
            Some(Call { stage: Stage::Connected, .. }) => PATIENCE,
            _ => self.due.saturating_duration_since(Instant::now()),
        }
    }

    /// Goes as far as it can without waiting. The socket is in `poller` while it is open.
    pub(super) fn poll(&mut self, poller: &Poller) -> Option<Event> {
        let error = match self.advance(poller) {
            Ok(session) => return session.map(Event::Up),
            Err(error) => error,
        };
        self.due = Instant::now() + RETRY;
        let call = self.call.take();
        match call.as_ref().map(|call| &call.stage) {
            // DPDK announces 256 rings, and then refuses the first that it has no queue for.
            Some(Stage::Offering(Offer { script, .. }))
                if let Some(&Message::AddRing { direction, index: index @ 1.., .. }) =
                    script.front() =>
            {
                self.rings[direction as usize] = index;
            }
            _ => self.rings = [self.queues; 2],
        }
        if let Some(call) = call {
            say_goodbye(&call.channel, &error);
            poller.remove(&call.channel);
        }
        Some(Event::Down(error))
    }

    fn advance(&mut self, poller: &Poller) -> io::Result<Option<Session>> {
        let overdue = self.due_in().is_zero();
        let call = match &mut self.call {
            Some(call) => call,
            None if !overdue => return Ok(None),
            none => {
                let channel = Channel::connect(&self.endpoint.address)?;
                self.endpoint.admit(&channel)?;
                poller.add(&channel)?;
                self.due = Instant::now() + PATIENCE;
                *none = Some(Call { channel, stage: Stage::AwaitingHello });
                return Ok(None);
            }
        };
        let Some((message, _)) = Message::receive(&call.channel)? else {
            return if overdue {
                Err(io::Error::other("the server does not answer"))
            } else {
                Ok(None)
            };
        };
        match (&mut call.stage, message) {
            (Stage::AwaitingHello, Message::Hello(hello)) => {
                let offer = Offer::new(hello, self.endpoint.id, self.shape, self.rings)?;
                offer.speak(&call.channel)?;
                call.stage = Stage::Offering(offer);
            }
            (Stage::Offering(offer), Message::Ack) if offer.script.len() > 1 => {
                offer.script.pop_front();
                offer.speak(&call.channel)?;
            }
            (Stage::Offering(offer), Message::Connected) if offer.script.len() == 1 => {
                let [receive, transmit] = std::mem::take(&mut offer.rings);
                let program = std::mem::take(&mut offer.program);
                call.stage = Stage::Connected;
                let owner = Owner::Us { buffer: self.shape.buffer };
                return Ok(Some(Session { program, owner, receive, transmit }));
            }
            (_, message) => return Err(message.unexpected()),
        }
        Ok(None)
    }
}

impl Offer {
    /// Lays out one region: for each ring, its slots and then its buffers.
    fn new(hello: Hello, id: u32, shape: Shape, wanted: [u16; 2]) -> io::Result<Self> {
        if !(hello.versions[0]..=hello.versions[1]).contains(&VERSION) {
            return Err(io::Error::other("the server does not speak memif 2.0"));
        }
        let counts = [0, 1].map(|way| wanted[way].min(hello.last_ring[way].saturating_add(1)));
        let log2_slots = hello.log2_slots.min(shape.slots.ilog2() as u8);
        let slots = 1 << log2_slots;
        let buffers_at = Ring::footprint(slots).next_multiple_of(CACHE_LINE);
        // An odd number of lines, so that the frames' headers spread over all cache sets.
        let stride = ((shape.buffer as usize).div_ceil(CACHE_LINE) | 1) * CACHE_LINE;
        let per_ring = buffers_at + slots * stride;
        let size = u32::try_from(per_ring as u64 * u64::from(counts[0] + counts[1]))
            .map_err(|_| io::Error::other("the rings exceed 4 GiB; lower slots= or buffer="))?;
        let regions: Arc<[_]> = [SharedMemory::create("pollwire-memif", size as usize)?].into();

        let mut script =
            VecDeque::from([Message::init(id), Message::AddRegion { index: 0, size: size.into() }]);
        let mut rings = [Vec::new(), Vec::new()];
        let mut offset = 0;
        for direction in [Direction::ToServer, Direction::ToClient] {
            for index in 0..counts[direction as usize] {
                let place = Place { region: 0, offset: offset as u32, log2_slots };
                let interrupt = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
                let ring = Ring::new(Arc::clone(&regions), place, interrupt)?;
                ring.stamp();
                ring.want_interrupts(direction == Direction::ToServer);
                for slot in 0..slots {
                    ring.slots().assign(
                        slot as u16,
                        0,
                        (offset + buffers_at + slot * stride) as u32,
                    );
                    ring.slots().describe(slot as u16, shape.buffer, false);
                }
                rings[direction as usize].push(Arc::new(ring));
                script.push_back(Message::AddRing { direction, index, place, private_header: 0 });
                offset += per_ring;
            }
        }
        script.push_back(Message::Connect);
        Ok(Self { program: hello.program, regions, rings, script })
    }

    fn speak(&self, channel: &Channel) -> io::Result<()> {
        let message = &self.script[0];
        let file = match *message {
            Message::AddRegion { index, .. } => Some(self.regions[usize::from(index)].as_fd()),
            Message::AddRing { direction, index, .. } => {
                Some(self.rings[direction as usize][usize::from(index)].interrupt())
            }
            _ => None,
        };
        message.send(channel, file)
    }
}
