//! The sending end of a measurement, on any transport and any clock.

mod books;
mod datagram_stream;
mod flows;
mod latency;
mod ledger;
mod outcome;
mod pace;
mod run;
mod tally;
mod tcp_stream;

use std::net::SocketAddr;

pub use outcome::{Counts, Latencies, MeasureError, Outcome};
pub use run::Cues;

use self::flows::{Connections, Sockets};
use self::run::Run;
use crate::clock::Clock;
use crate::transport::Transport;
use crate::workload::{Mode, Proto, Workload};

/// Runs `workload` against the responder at `target`.
///
/// It allocates before the first message that counts, and after the last, but not in between. An
/// error means that nothing was measured; a failure part-way is told in the outcome.
pub fn measure(
    transport: &mut impl Transport,
    clock: &impl Clock,
    workload: &Workload,
    target: SocketAddr,
    cues: &Cues,
) -> Result<Outcome, MeasureError> {
    let run = &mut Run { transport, clock, workload, target, cues };
    if workload.proto == Proto::Tcp {
        let mut connections = Connections::default();
        let outcome = connections.open(run).and_then(|()| match workload.mode {
            Mode::Latency => latency::measure(run, &mut connections),
            Mode::Stream => tcp_stream::measure(run, &mut connections),
        });
        connections.close(run.transport);
        outcome
    } else {
        let mut sockets = Sockets::default();
        let outcome = sockets.open(run).and_then(|()| match workload.mode {
            Mode::Latency => latency::measure(run, &mut sockets),
            Mode::Stream => datagram_stream::measure(run, &mut sockets),
        });
        sockets.close(run.transport);
        outcome
    }
}
