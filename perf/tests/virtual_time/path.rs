//! A path to an echo service in virtual time, on which a test decides the fate of each message.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use allocation_counter::opt_out;
use pollwire_perf::transport::{Arrival, Event, Socket, Stream, Transport};
use pollwire_perf::{Clock, Cues, MeasureError, Outcome, Workload, measure};

pub(crate) const MICROSECOND: u64 = 1000;
pub(crate) const MILLISECOND: u64 = 1_000_000;

/// One send or write, which the test may change on its way.
pub(crate) struct Passing<'a> {
    /// The probe is number 0.
    pub(crate) number: u64,
    pub(crate) bytes: &'a mut [u8],
    /// Moving it on stalls the sender.
    pub(crate) clock: &'a Cell<u64>,
}

/// How finely time is told, and how far it can move in one turn, in nanoseconds.
#[derive(Clone, Copy)]
pub(crate) struct Counter {
    pub(crate) step: u64,
    pub(crate) longest_turn: u64,
}

struct Virtual(Rc<Cell<u64>>, Counter);

impl Clock for Virtual {
    fn now(&self) -> u64 {
        self.0.get() / self.1.step * self.1.step
    }
}

struct Path<F> {
    fate: F,
    counter: Counter,
    clock: Rc<Cell<u64>>,
    sent: u64,
    flows: usize,
    /// By when they arrive, and then in order of sending. No bytes stand for a stream's end.
    returning: BTreeMap<(u64, u64), (Event, Vec<u8>)>,
    arrived: Option<Vec<u8>>,
    connected: Option<Stream>,
    last_arrival: u64,
    interrupt: Arc<AtomicBool>,
    interrupt_at: u64,
}

/// Measures on a path where `fate` gives the delay of each copy of a message that returns.
pub(crate) fn run(
    workload: &Workload,
    fate: impl FnMut(Passing<'_>) -> Vec<u64>,
) -> Result<Outcome, MeasureError> {
    run_until(u64::MAX, workload, fate)
}

/// As [`run`], for a user who interrupts it at the time given.
pub(crate) fn run_until(
    interrupt_at: u64,
    workload: &Workload,
    fate: impl FnMut(Passing<'_>) -> Vec<u64>,
) -> Result<Outcome, MeasureError> {
    run_on(Counter { step: 1, longest_turn: MICROSECOND }, interrupt_at, workload, fate)
}

/// As [`run_until`], with time kept by `counter`.
pub(crate) fn run_on(
    counter: Counter,
    interrupt_at: u64,
    workload: &Workload,
    fate: impl FnMut(Passing<'_>) -> Vec<u64>,
) -> Result<Outcome, MeasureError> {
    let (clock, interrupt) = (Rc::new(Cell::new(0)), Arc::<AtomicBool>::default());
    let mut path = Path {
        fate,
        counter,
        clock: clock.clone(),
        sent: 0,
        flows: 0,
        returning: BTreeMap::new(),
        arrived: None,
        connected: None,
        last_arrival: 0,
        interrupt: interrupt.clone(),
        interrupt_at,
    };
    let target = "198.18.0.2:7".parse().unwrap();
    measure(&mut path, &Virtual(clock, counter), workload, target, &Cues::new(1, interrupt))
}

impl<F: FnMut(Passing<'_>) -> Vec<u64>> Path<F> {
    fn carry(&mut self, event: Event, bytes: &[u8]) {
        opt_out(|| {
            let mut bytes = bytes.to_vec();
            let passing = Passing { number: self.sent, bytes: &mut bytes, clock: &self.clock };
            for delay in (self.fate)(passing) {
                let arrival = self.clock.get() + delay;
                self.last_arrival = self.last_arrival.max(arrival);
                let in_order = matches!(event, Event::Ready(_));
                let arrival = if in_order { self.last_arrival } else { arrival };
                self.returning.insert((arrival, self.sent), (event, bytes.clone()));
            }
            self.sent += 1;
        });
    }

    fn take_arrival(&mut self) -> io::Result<Vec<u8>> {
        self.arrived.take().ok_or(ErrorKind::WouldBlock.into())
    }
}

impl<F: FnMut(Passing<'_>) -> Vec<u64>> Transport for Path<F> {
    fn turn(&mut self) -> bool {
        let next = self.returning.keys().next().map_or(u64::MAX, |key| key.0);
        let now = self.clock.get();
        self.clock.set(next.clamp(now + 1, now + self.counter.longest_turn));
        self.interrupt.store(now >= self.interrupt_at, Ordering::Relaxed);
        true
    }

    fn next_event(&mut self) -> Option<Event> {
        self.connected.take().map(Event::Connected).or_else(|| {
            let due = self.returning.first_entry().filter(|it| it.key().0 <= self.clock.get())?;
            let (event, bytes) = due.remove();
            self.arrived = Some(bytes);
            Some(event)
        })
    }

    fn listen(&mut self, _: u16, _: &[IpAddr]) -> io::Result<()> {
        unreachable!("a sender does not listen")
    }

    fn open(&mut self, _: SocketAddr) -> io::Result<Socket> {
        self.flows += 1;
        Ok(Socket(self.flows))
    }

    fn send(&mut self, socket: Socket, payload: &[u8]) -> io::Result<()> {
        self.carry(Event::Datagrams(socket, 1024), payload);
        Ok(())
    }

    fn reply(&mut self, _: Socket, _: &[u8], _: &Arrival) -> io::Result<()> {
        unreachable!("a sender does not reply")
    }

    fn receive<R>(&mut self, _: Socket, read: impl FnOnce(&[u8], &Arrival) -> R) -> io::Result<R> {
        let from = SocketAddr::from(([198, 18, 0, 2], 7));
        Ok(read(
            &self.take_arrival()?,
            &Arrival { from, to: from.ip(), unicast: true, interface: Default::default() },
        ))
    }

    fn release(&mut self, _: Socket) {}

    fn connect(&mut self, peer: SocketAddr) -> io::Result<Stream> {
        let stream = Stream(self.open(peer)?.0);
        self.connected = Some(stream);
        Ok(stream)
    }

    fn write(&mut self, stream: Stream, bytes: &[u8]) -> io::Result<usize> {
        self.carry(Event::Ready(stream), bytes);
        Ok(bytes.len())
    }

    fn read(&mut self, _: Stream, read: impl FnOnce(&[u8])) -> io::Result<usize> {
        let bytes = self.take_arrival()?;
        read(&bytes);
        Ok(bytes.len())
    }

    fn unacknowledged(&mut self, stream: Stream) -> io::Result<usize> {
        let ours = self.returning.values().filter(|(event, _)| *event == Event::Ready(stream));
        Ok(ours.map(|(_, bytes)| bytes.len()).sum())
    }

    fn shutdown(&mut self, stream: Stream) -> io::Result<()> {
        self.carry(Event::Ready(stream), &[]);
        Ok(())
    }

    fn close(&mut self, _: Stream) {}
}
