//! What these tests add to the common fixture. Their ends run in real time.

use pollwire_pmd::OpenOptions;
use pollwire_pmd::ib::clock;

use crate::common::{Arrival, End};

pub(crate) fn options(queues: usize, mtu: Option<u16>) -> OpenOptions {
    OpenOptions { queues, mtu, destinations: 64, ..OpenOptions::default() }
}

/// Opens `spec`, which must be refused, and returns the message.
pub(crate) fn refusal(spec: &str, options: &OpenOptions) -> String {
    End::open(spec, options).err().unwrap_or_else(|| panic!("{spec} opened")).to_string()
}

impl End {
    /// Lets the two halves of the port talk, now.
    pub(crate) fn step(&mut self) {
        self.now = clock();
        self.serve();
    }

    /// Receives until `count` frames have come.
    pub(crate) fn expect(&mut self, count: usize) -> Vec<Arrival> {
        let mut arrivals = Vec::new();
        spin_until(&format!("{count} frames arrive"), || {
            self.step();
            arrivals.extend(self.poll_all());
            arrivals.len() >= count
        });
        arrivals
    }
}

/// Like `wait_until`, for conditions that take many tries but little time.
pub(crate) fn spin_until(what: &str, mut condition: impl FnMut() -> bool) {
    pollwire_rig::wait_until(what, || (0..64).any(|_| condition()));
}
