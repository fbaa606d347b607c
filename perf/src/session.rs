//! Pinned sender cores, and perhaps a responder, ready for one measurement after another.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use crossbeam_channel::{Receiver, Sender};
use pollwire_hugepages::Backing;

use crate::clock::{ClockCheck, CycleClock};
use crate::endpoint::StartError;
use crate::host::{Host, Job};
use crate::layout::Layout;
use crate::measure::{Cues, MeasureError, Outcome, measure};
use crate::server::Server;
use crate::transport::Transport;
use crate::workload::Workload;

/// One core's part of a measurement.
struct Order {
    workload: Workload,
    target: SocketAddr,
    cues: Arc<Cues>,
    report: Sender<Result<Outcome, MeasureError>>,
}

/// Running cores that take measurements. Dropping it stops them.
pub struct Session {
    layout: Layout,
    clock: CycleClock,
    interrupt: Arc<AtomicBool>,
    orders: Vec<Sender<Order>>,
    sender: Host,
    _responder: Option<Server>,
}

impl Session {
    /// Opens the ports and pins the cores. Setting `interrupt` ends any measurement early.
    pub fn start(layout: Layout, interrupt: Arc<AtomicBool>) -> Result<Self, StartError> {
        let clock = CycleClock::calibrated();
        let serve = |endpoint| Server::start(endpoint, layout.services.clone());
        let responder = layout.responder.as_ref().map(serve).transpose()?;
        let (orders, inboxes) =
            layout.sender.cores.iter().map(|_| crossbeam_channel::bounded(1)).unzip();
        let sender = Host::start(&layout.sender, Measuring { clock: clock.clone(), inboxes })?;
        Ok(Self { layout, clock, interrupt, orders, sender, _responder: responder })
    }

    /// The two ends.
    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// The memory under the sender's packet buffers, unless they are the kernel's.
    pub fn memory(&self) -> Option<Backing> {
        self.sender.memory
    }

    /// Checks the clock that the measurements use, over the session so far.
    pub(crate) fn check_clock(&self) -> ClockCheck {
        self.clock.check()
    }

    /// Spreads `workload` over the sender's cores, and sleeps until they have finished.
    pub fn measure(&self, workload: &Workload) -> Result<Outcome, MeasureError> {
        let shares = workload.shares(self.orders.len());
        let (cores, target) = (shares.len(), self.layout.target(workload));
        let cues = Arc::new(Cues::new(cores, self.interrupt.clone()));
        let (report, reports) = crossbeam_channel::bounded(cores);
        for (workload, orders) in shares.into_iter().zip(&self.orders) {
            // A core that has gone is missed below.
            let _ =
                orders.send(Order { workload, target, cues: cues.clone(), report: report.clone() });
        }
        drop(report);
        let outcomes: Vec<_> = reports.iter().collect();
        if outcomes.len() < cores {
            return Err(io::Error::other("a poll core has stopped").into());
        }
        outcomes.into_iter().try_fold(Outcome::default(), |mut total, outcome| {
            total.add(outcome?);
            Ok(total)
        })
    }
}

struct Measuring {
    clock: CycleClock,
    inboxes: Vec<Receiver<Order>>,
}

impl Job for Measuring {
    fn run(&self, transport: &mut impl Transport, core: usize) {
        // A core without an order still turns: connections are closing, and others' packets pass.
        while transport.turn() {
            while transport.next_event().is_some() {}
            if let Ok(Order { workload, target, cues, report }) = self.inboxes[core].try_recv() {
                let outcome = measure(transport, &self.clock, &workload, target, &cues);
                if outcome.is_err() {
                    cues.excuse_core();
                }
                let _ = report.send(outcome);
            }
        }
    }
}
