//! What the harness itself costs a message: it measures a transport that answers at once.

use std::hint::black_box;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use pollwire_perf::transport::{Arrival, Event, Socket, Stream, Transport};
use pollwire_perf::{Arrivals, Cues, CycleClock, Load, Mode, Proto, Workload, measure};

const TARGET_NS: f64 = 30.0;
const SIZE: usize = 64;

/// Gives back what it was given, in order. The copy that this takes counts against the harness.
#[derive(Default)]
struct Mirror {
    messages: Vec<[u8; SIZE]>,
    returned: usize,
    /// What announces a reply.
    ready: Option<Event>,
    event: Option<Event>,
}

impl Mirror {
    fn next_reply(&mut self) -> io::Result<&[u8]> {
        let Some(reply) = self.messages.get(self.returned) else {
            return Err(ErrorKind::WouldBlock.into());
        };
        self.returned += 1;
        Ok(black_box(reply))
    }
}

impl Transport for Mirror {
    fn turn(&mut self) -> bool {
        true
    }

    fn next_event(&mut self) -> Option<Event> {
        if self.returned == self.messages.len() {
            self.messages.clear();
            self.returned = 0;
        }
        self.event.take()
    }

    fn listen(&mut self, _: u16, _: &[IpAddr]) -> io::Result<()> {
        unreachable!("a sender does not listen")
    }

    fn open(&mut self, _: SocketAddr) -> io::Result<Socket> {
        self.ready = Some(Event::Datagrams(Socket(0), 1024));
        Ok(Socket(0))
    }

    fn send(&mut self, _: Socket, payload: &[u8]) -> io::Result<()> {
        self.messages.extend(payload.first_chunk());
        self.event = self.ready;
        Ok(())
    }

    fn reply(&mut self, _: Socket, _: &[u8], _: &Arrival) -> io::Result<()> {
        unreachable!("a sender does not reply")
    }

    fn receive<R>(&mut self, _: Socket, read: impl FnOnce(&[u8], &Arrival) -> R) -> io::Result<R> {
        let from = SocketAddr::from(([198, 18, 0, 2], 7));
        Ok(read(
            self.next_reply()?,
            &Arrival { from, to: from.ip(), unicast: true, interface: Default::default() },
        ))
    }

    fn release(&mut self, _: Socket) {}

    fn connect(&mut self, _: SocketAddr) -> io::Result<Stream> {
        (self.event, self.ready) =
            (Some(Event::Connected(Stream(0))), Some(Event::Ready(Stream(0))));
        Ok(Stream(0))
    }

    fn write(&mut self, _: Stream, bytes: &[u8]) -> io::Result<usize> {
        self.send(Socket(0), bytes).map(|()| bytes.len())
    }

    fn read(&mut self, _: Stream, read: impl FnOnce(&[u8])) -> io::Result<usize> {
        self.next_reply().map(read).map(|()| SIZE)
    }

    fn unacknowledged(&mut self, _: Stream) -> io::Result<usize> {
        Ok(0)
    }

    fn shutdown(&mut self, _: Stream) -> io::Result<()> {
        Ok(())
    }

    fn close(&mut self, _: Stream) {}
}

fn main() -> ExitCode {
    let (clock, mut worst) = (CycleClock::calibrated(), 0f64);
    println!("a clock reading takes {:.1} ns, and a message needs two", clock.check().cost_ns);
    // A rate that cannot be met keeps the open loop busy all the time.
    let flat_out = Some(Load { rate: 1e9, arrivals: Arrivals::Fixed });
    for proto in [Proto::Udp, Proto::Tcp] {
        for (name, load) in [("closed", None), ("open", flat_out)] {
            let (duration, warm_up) = (Duration::from_millis(20), Duration::ZERO);
            let workload =
                Workload { load, duration, warm_up, ..Workload::new(proto, Mode::Latency) };
            let round = |_| {
                let (target, cues) = (([198, 18, 0, 2], 7).into(), Cues::new(1, Arc::default()));
                let outcome = measure(&mut Mirror::default(), &clock, &workload, target, &cues);
                let outcome = outcome.expect("the mirror answers");
                let inside = outcome.latencies.map(|all| match load {
                    Some(_) => all.from_send.min(),
                    None => all.total().value_at_quantile(0.5),
                });
                (outcome.elapsed.as_nanos() as f64 / outcome.counts.received as f64, inside)
            };
            let mut rounds: Vec<_> = (0..9).map(round).collect();
            rounds.sort_by(|a, b| a.0.total_cmp(&b.0));
            let (cost, inside) = rounds[rounds.len() / 2];
            let inside = inside.filter(|_| load.is_none());
            let inside = inside.map(|ns| format!(", {ns} ns of it inside the round trip"));
            println!("{proto}, {name} loop: {cost:.1} ns a message{}", inside.unwrap_or_default());
            worst = worst.max(cost);
        }
    }
    println!("the worst is {worst:.1} ns, against a target of {TARGET_NS} ns");
    ExitCode::from(u8::from(worst >= TARGET_NS))
}
