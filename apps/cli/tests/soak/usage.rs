//! What the kernel says that processes hold.

use std::{fmt, fs};

use pollwire_rig::wait_until;

/// How far private memory may rise, as fixed tables fill and the allocator's free lists shift.
const SLACK_KIB: usize = 8192;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Held {
    private_kib: usize,
    descriptors: usize,
    threads: usize,
    /// Counted and not weighed, since a ring's pages are backed as traffic reaches them.
    shared_mappings: usize,
}

impl Held {
    pub(crate) fn by(process: u32) -> Self {
        let read = |file| fs::read_to_string(format!("/proc/{process}/{file}")).unwrap();
        let status = read("status");
        let field = |name| {
            let mut after = status.split_whitespace().skip_while(|word| *word != name);
            after.nth(1).unwrap().parse().unwrap()
        };
        let is_shared = |line: &&str| line.split(' ').nth(1).unwrap().ends_with('s');
        Self {
            private_kib: field("RssAnon:"),
            descriptors: fs::read_dir(format!("/proc/{process}/fd")).unwrap().count(),
            threads: field("Threads:"),
            shared_mappings: read("maps").lines().filter(is_shared).count(),
        }
    }

    fn is_within(&self, first: &Self) -> bool {
        self.private_kib <= first.private_kib + SLACK_KIB
            && self.descriptors <= first.descriptors
            && self.threads <= first.threads
            && self.shared_mappings <= first.shared_mappings
    }
}

/// Of each process that is never killed, by its name.
pub(crate) struct Usage(pub(crate) Vec<(&'static str, Held)>);

impl Usage {
    /// Waits until no process holds more than in `self`. Each lets go of some things at leisure.
    pub(crate) fn await_return(&self, mut measure: impl FnMut() -> Self) -> Self {
        let mut now = measure();
        wait_until(&format!("usage is back from\n{now}\nto\n{self}"), || {
            now = measure();
            now.0.iter().zip(&self.0).all(|(now, first)| now.1.is_within(&first.1))
        });
        now
    }
}

impl fmt::Display for Usage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|(name, held)| {
            let Held { private_kib, descriptors, threads, shared_mappings } = held;
            write!(f, "{name}: {private_kib} KiB, {descriptors} descriptors, ")?;
            write!(f, "{threads} threads, {shared_mappings} shared mappings.  ")
        })
    }
}
