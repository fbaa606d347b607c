//! A measurement's sockets or connections, numbered from 0, and whole messages over either.

use std::hint::cold_path;
use std::io::{self, ErrorKind};

use super::outcome::MeasureError;
use super::run::Run;
use crate::clock::Clock;
use crate::transport::{ByNumber, Event, Socket, Stream, Transport, unless_blocked};
use crate::wire::message::{Partial, Template};

/// The handshakes under way at once: fewer than any listener's backlog.
const HANDSHAKES: usize = 64;

/// Gives `cursor`, and moves it on round `0..count`.
#[inline]
pub(super) fn following(cursor: &mut usize, count: usize) -> usize {
    std::mem::replace(cursor, if *cursor + 1 == count { 0 } else { *cursor + 1 })
}

/// Carries whole messages.
pub(super) trait Flows {
    /// Whether a message can be lost without its flow failing.
    const LOSSY: bool;

    /// Sends message `sequence`, or gives `false` if the flow cannot take it yet.
    fn send_message(
        &mut self,
        transport: &mut impl Transport,
        flow: usize,
        template: &mut Template,
        sequence: u64,
    ) -> Result<bool, MeasureError>;

    /// Gives `each` reply that `event` brings: its tag if it is intact, and when it came.
    fn take_replies(
        &mut self,
        run: &mut Run<'_, impl Transport, impl Clock>,
        event: Event,
        template: &mut Template,
        each: impl FnMut(Option<u64>, u64),
    ) -> Result<(), MeasureError>;

    /// The latest error that was taken as a loss. It may explain a silence.
    fn last_error(&mut self) -> &mut Option<io::Error>;
}

/// Datagram sockets.
#[derive(Default)]
pub(super) struct Sockets {
    sockets: Vec<Socket>,
    flows: ByNumber<usize>,
    last_error: Option<io::Error>,
}

impl Sockets {
    pub(super) fn open(
        &mut self,
        run: &mut Run<'_, impl Transport, impl Clock>,
    ) -> Result<(), MeasureError> {
        for flow in 0..run.workload.connections {
            let refused = |cause| MeasureError::Open { number: flow + 1, cause };
            let socket = run.transport.open(run.target).map_err(refused)?;
            self.flows.insert(socket.0, flow);
            self.sockets.push(socket);
        }
        Ok(())
    }

    pub(super) fn close(self, transport: &mut impl Transport) {
        self.sockets.into_iter().for_each(|socket| transport.release(socket));
    }

    /// Gives `false` if the datagram was not taken. A link that is down may yet come back.
    #[inline]
    pub(super) fn send(
        &mut self,
        transport: &mut impl Transport,
        flow: usize,
        payload: &[u8],
    ) -> Result<bool, MeasureError> {
        match unless_blocked(transport.send(self.sockets[flow], payload)) {
            Ok(taken) => Ok(taken.is_some()),
            Err(error) if error.kind() == ErrorKind::InvalidInput => {
                Err(MeasureError::TooLong(error))
            }
            Err(error) => {
                self.last_error = Some(error);
                Ok(false)
            }
        }
    }

    /// Shows `each` datagram that `event` brings, with its flow.
    #[inline]
    pub(super) fn receive(
        &mut self,
        transport: &mut impl Transport,
        event: Event,
        mut each: impl FnMut(usize, &[u8]),
    ) {
        let Event::Datagrams(socket, _) = event else { return };
        let Some(&mut flow) = self.flows.get(socket.0) else { return };
        loop {
            match unless_blocked(transport.receive(socket, |payload, _| each(flow, payload))) {
                Ok(Some(())) => {}
                Ok(None) => return,
                Err(error) => self.last_error = Some(error),
            }
        }
    }
}

impl Flows for Sockets {
    const LOSSY: bool = true;

    #[inline]
    fn send_message(
        &mut self,
        transport: &mut impl Transport,
        flow: usize,
        template: &mut Template,
        sequence: u64,
    ) -> Result<bool, MeasureError> {
        self.send(transport, flow, template.stamp(sequence))
    }

    #[inline]
    fn take_replies(
        &mut self,
        run: &mut Run<'_, impl Transport, impl Clock>,
        event: Event,
        template: &mut Template,
        mut each: impl FnMut(Option<u64>, u64),
    ) -> Result<(), MeasureError> {
        self.receive(run.transport, event, |_, reply| {
            let now = run.clock.now();
            each(template.check(reply), now);
        });
        Ok(())
    }

    fn last_error(&mut self) -> &mut Option<io::Error> {
        &mut self.last_error
    }
}

struct Connection {
    stream: Stream,
    /// A message that did not fit whole, and how much of it did.
    unfinished: Option<(u64, usize)>,
    reply: Partial,
}

/// TCP connections.
#[derive(Default)]
pub(super) struct Connections {
    connections: Vec<Connection>,
    flows: ByNumber<usize>,
    handshakes: Vec<Stream>,
    last_error: Option<io::Error>,
}

impl Connections {
    /// Connects, and tries again after any failure but a refusal: the link may still be coming up.
    pub(super) fn open(
        &mut self,
        run: &mut Run<'_, impl Transport, impl Clock>,
    ) -> Result<(), MeasureError> {
        let (wanted, mut progress) = (run.workload.connections, run.clock.now());
        while self.connections.len() < wanted {
            run.keep_waiting(progress, run.clock.now(), &mut self.last_error)?;
            let number = self.connections.len() + self.handshakes.len() + 1;
            if number <= wanted && self.handshakes.len() < HANDSHAKES {
                match run.transport.connect(run.target) {
                    Ok(stream) => self.handshakes.push(stream),
                    Err(error) if is_unreachable(&error) => self.last_error = Some(error),
                    Err(cause) => return Err(MeasureError::Open { number, cause }),
                }
            }
            run.transport.turn();
            while let Some(event) = run.transport.next_event() {
                let (Event::Connected(stream) | Event::Ready(stream)) = event else { continue };
                let Some(at) = self.handshakes.iter().position(|&ours| ours == stream) else {
                    continue;
                };
                if event == Event::Connected(stream) {
                    self.flows.insert(stream.0, self.connections.len());
                    let reply = Partial::default();
                    self.connections.push(Connection { stream, unfinished: None, reply });
                    self.handshakes.swap_remove(at);
                    progress = run.clock.now();
                } else if let Err(error) = unless_blocked(run.transport.read(stream, |_| ())) {
                    if error.kind() == ErrorKind::ConnectionRefused && !self.connections.is_empty()
                    {
                        let cause = io::Error::other("the responder takes no more");
                        return Err(MeasureError::Open {
                            number: self.connections.len() + 1,
                            cause,
                        });
                    }
                    self.last_error = Some(error);
                    run.transport.close(self.handshakes.swap_remove(at));
                }
            }
        }
        self.last_error = None;
        Ok(())
    }

    pub(super) fn close(self, transport: &mut impl Transport) {
        let open = self.connections.into_iter().map(|connection| connection.stream);
        open.chain(self.handshakes).for_each(|stream| transport.close(stream));
    }

    #[inline]
    pub(super) fn stream(&self, flow: usize) -> Stream {
        self.connections[flow].stream
    }

    /// The flow that `event` concerns, if it is one of these.
    #[inline]
    pub(super) fn flow_of(&mut self, event: Event) -> Option<usize> {
        let Event::Ready(stream) = event else { return None };
        self.flows.get(stream.0).copied()
    }
}

fn is_unreachable(error: &io::Error) -> bool {
    use ErrorKind::{HostUnreachable, NetworkDown, NetworkUnreachable};
    matches!(error.kind(), HostUnreachable | NetworkDown | NetworkUnreachable)
}

impl Connection {
    #[inline(always)]
    fn write_from(
        &mut self,
        transport: &mut impl Transport,
        template: &mut Template,
        (sequence, done): (u64, usize),
    ) -> io::Result<()> {
        let rest = &template.stamp(sequence)[done..];
        let written = unless_blocked(transport.write(self.stream, rest))?.unwrap_or(0);
        self.unfinished = (written < rest.len()).then_some((sequence, done + written));
        Ok(())
    }
}

impl Flows for Connections {
    const LOSSY: bool = false;

    #[inline(always)]
    fn send_message(
        &mut self,
        transport: &mut impl Transport,
        flow: usize,
        template: &mut Template,
        sequence: u64,
    ) -> Result<bool, MeasureError> {
        let connection = &mut self.connections[flow];
        if connection.unfinished.is_some() {
            return Ok(false);
        }
        connection.write_from(transport, template, (sequence, 0))?;
        Ok(true)
    }

    #[inline]
    fn take_replies(
        &mut self,
        run: &mut Run<'_, impl Transport, impl Clock>,
        event: Event,
        template: &mut Template,
        mut each: impl FnMut(Option<u64>, u64),
    ) -> Result<(), MeasureError> {
        let Some(flow) = self.flow_of(event) else { return Ok(()) };
        let connection = &mut self.connections[flow];
        if let Some(unfinished) = connection.unfinished {
            cold_path();
            connection.write_from(run.transport, template, unfinished)?;
        }
        loop {
            let read = run.transport.read(connection.stream, |bytes| {
                let now = run.clock.now();
                template.check_stream(&mut connection.reply, bytes, |tag| each(tag, now));
            });
            match unless_blocked(read)? {
                None => return Ok(()),
                Some(0) => return Err(MeasureError::Closed),
                Some(_) => {}
            }
        }
    }

    fn last_error(&mut self) -> &mut Option<io::Error> {
        &mut self.last_error
    }
}
