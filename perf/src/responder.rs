//! The far end of a measurement: echo (RFC 862), discard (RFC 863) and sockperf's server.

use std::io;
use std::net::{IpAddr, SocketAddr};

use hashbrown::HashMap;

use crate::transport::{Arrival, ByNumber, Event, Socket, Stream, Transport, unless_blocked};
use crate::wire::receipt::Receipt;
use crate::wire::sockperf::{self, Answerer};

/// Answering a lower source port could set two services talking to each other for ever.
const LOWEST_CLIENT_PORT: u16 = 1024;
/// The datagram streams counted at once. One more starts the table afresh.
const MAX_COUNTED: usize = 1 << 17;

/// The port of each service, for both TCP and UDP. Port 0 turns a service off.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Services {
    /// Sends everything back.
    pub echo: u16,
    /// Drops everything, but counts datagrams for a sender that asks.
    pub discard: u16,
    /// Answers as `sockperf server` does.
    pub sockperf: u16,
    /// The multicast groups to join. Replies go to the sender alone.
    pub groups: Vec<IpAddr>,
}

impl Default for Services {
    fn default() -> Self {
        Self { echo: 7, discard: 9, sockperf: 11111, groups: Vec::new() }
    }
}

/// A port that could not be served.
#[derive(Debug, thiserror::Error)]
#[error("cannot serve port {port}: {cause}; {}", self.fix())]
pub struct ListenError {
    port: u16,
    cause: io::Error,
}

impl ListenError {
    fn fix(&self) -> &'static str {
        match self.cause.kind() {
            io::ErrorKind::PermissionDenied => {
                "run as root, or choose ports above 1023 with --echo-port and --discard-port"
            }
            io::ErrorKind::AddrInUse => {
                "stop what is using it, or move the service with --echo-port, --discard-port or \
                 --sockperf-port"
            }
            _ => "check that each --addr is this host's, and that the port can join any --join",
        }
    }
}

enum Service {
    Echo,
    Discard,
    Sockperf(Answerer),
}

struct Connection {
    service: Service,
    /// Answers that found no room. Nothing more is read until they have gone.
    backlog: Vec<u8>,
}

/// One core's services.
pub struct Responder {
    services: Services,
    connections: ByNumber<Connection>,
    counted: HashMap<SocketAddr, Receipt>,
    answer: Vec<u8>,
}

impl Responder {
    /// Listens on the ports of `services`.
    pub fn open(transport: &mut impl Transport, services: Services) -> Result<Self, ListenError> {
        for port in [services.echo, services.discard, services.sockperf] {
            if port != 0 {
                let listening = transport.listen(port, &services.groups);
                listening.map_err(|cause| ListenError { port, cause })?;
            }
        }
        let answer = Vec::with_capacity(1 << 17);
        Ok(Self { services, connections: ByNumber::default(), counted: HashMap::new(), answer })
    }

    /// Answers whatever the transport's last turn brought.
    #[inline]
    pub fn respond(&mut self, transport: &mut impl Transport) {
        while let Some(event) = transport.next_event() {
            match event {
                Event::Datagrams(socket, port) => self.answer_datagrams(transport, socket, port),
                Event::Accepted(stream, port) => {
                    if let Some(service) = self.service(port) {
                        self.connections.insert(stream.0, Connection { service, backlog: vec![] });
                    }
                }
                Event::Ready(stream) | Event::Connected(stream) => {
                    let Some(connection) = self.connections.get(stream.0) else { continue };
                    let served = connection.serve(transport, stream, &mut self.answer);
                    if !matches!(unless_blocked(served), Ok(None)) {
                        self.connections.remove(stream.0);
                        transport.close(stream);
                    }
                }
            }
        }
    }

    #[inline]
    fn service(&self, port: u16) -> Option<Service> {
        match port {
            _ if port == self.services.echo => Some(Service::Echo),
            _ if port == self.services.discard => Some(Service::Discard),
            _ if port == self.services.sockperf => Some(Service::Sockperf(Answerer::default())),
            _ => None,
        }
    }

    #[inline]
    fn answer_datagrams(&mut self, transport: &mut impl Transport, socket: Socket, port: u16) {
        let Some(service) = self.service(port) else { return };
        let mut answer_to = None;
        while let Ok(()) = transport.receive(socket, |payload, arrival| {
            answer_to = self.compose(&service, payload, arrival).map(|()| *arrival);
        }) {
            if let Some(arrival) = &answer_to {
                // A reply that finds no room is lost, and the sender counts it so.
                let _ = transport.reply(socket, &self.answer, arrival);
            }
        }
    }

    /// Writes the answer to a datagram, if it is to have one.
    #[inline(always)]
    fn compose(&mut self, service: &Service, payload: &[u8], arrival: &Arrival) -> Option<()> {
        let addressed_to_us = arrival.unicast || self.services.groups.contains(&arrival.to);
        // An echo service that has been moved to a high port could meet its like, or itself.
        let from_a_service =
            arrival.from.port() < LOWEST_CLIENT_PORT || arrival.from.port() == self.services.echo;
        if !addressed_to_us || from_a_service {
            return None;
        }
        self.answer.clear();
        match service {
            Service::Echo => self.answer.extend_from_slice(payload),
            Service::Discard => {
                let receipt = self.count(payload, arrival.from)?;
                self.answer.extend(receipt.answer());
            }
            Service::Sockperf(_) => {
                let (header, rest) = payload.split_first_chunk()?;
                self.answer.extend(sockperf::answer(*header)?);
                self.answer.extend_from_slice(rest);
            }
        }
        Some(())
    }

    /// Counts a discarded datagram, or gives the count if it asks for that.
    #[inline]
    fn count(&mut self, payload: &[u8], from: SocketAddr) -> Option<Receipt> {
        let Some(question) = Receipt::read_question(payload) else {
            self.counted.get_mut(&from)?.count += 1;
            return None;
        };
        let known = self.counted.get(&from).filter(|receipt| receipt.token == question.token);
        let receipt = Receipt { count: known.map_or(0, |known| known.count), ..question };
        if known.is_none() && self.counted.len() == MAX_COUNTED {
            self.counted.clear();
        }
        self.counted.insert(from, receipt);
        Some(receipt)
    }
}

impl Connection {
    /// Works until a call would block, which is an error here, or until the conversation is over.
    #[inline]
    fn serve(
        &mut self,
        transport: &mut impl Transport,
        stream: Stream,
        answer: &mut Vec<u8>,
    ) -> io::Result<()> {
        while !self.backlog.is_empty() {
            let written = transport.write(stream, &self.backlog)?;
            self.backlog.drain(..written);
        }
        loop {
            answer.clear();
            let mut understood = true;
            let read = transport.read(stream, |bytes| match &mut self.service {
                Service::Echo => answer.extend_from_slice(bytes),
                Service::Discard => {}
                Service::Sockperf(answerer) => understood = answerer.feed(bytes, answer),
            })?;
            if read == 0 || !understood {
                return Ok(());
            }
            if !answer.is_empty() {
                let written = unless_blocked(transport.write(stream, answer))?.unwrap_or(0);
                if written < answer.len() {
                    self.backlog.extend_from_slice(&answer[written..]);
                    return Err(io::ErrorKind::WouldBlock.into());
                }
            }
        }
    }
}
