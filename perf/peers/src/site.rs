//! Where and for how long things run.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{self, Command};
use std::time::Duration;
use std::{fs, panic, thread};

use pollwire_rig::{Namespace, workspace};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

pub(crate) struct Site {
    /// The core that sends requests or load.
    pub(crate) client: usize,
    /// The core that answers or forwards.
    pub(crate) server: usize,
    pub(crate) duration: Duration,
    pub(crate) pollwire: PathBuf,
    /// Names this process's sockets and fabrics.
    pub(crate) name: String,
    scratch: PathBuf,
}

impl Site {
    pub(crate) fn new(
        cores: &[usize],
        duration: Duration,
        pollwire: Option<PathBuf>,
    ) -> Result<Self, String> {
        let allowed = sched_getaffinity(None).map_err(|error| error.to_string())?;
        let allowed = Vec::from_iter((0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core)));
        let chosen = if cores.is_empty() { &allowed } else { cores }.last_chunk();
        let usable = |pair: &&[usize; 2]| {
            pair[0] != pair[1] && pair.iter().all(|core| allowed.contains(core))
        };
        let &[client, server] = chosen
            .filter(usable)
            .ok_or(format!("two different cores are needed, out of {allowed:?}"))?;
        let name = format!("compare-{}", process::id());
        let scratch = workspace().join("target").join(&name);
        fs::create_dir_all(&scratch).map_err(|error| format!("{}: {error}", scratch.display()))?;
        let pollwire = pollwire.unwrap_or(workspace().join("target/release/pollwire"));
        Ok(Self { client, server, duration, pollwire, name, scratch })
    }

    /// Writes a file that lasts until the comparison ends.
    pub(crate) fn file(&self, name: &str, text: &str) -> PathBuf {
        let path = self.scratch.join(name);
        fs::write(&path, text).unwrap();
        path
    }

    /// Runs `body` on both cores, so that a program it starts does not inherit a pinning.
    pub(crate) fn unpinned<T: Send>(&self, body: impl FnOnce() -> T + Send) -> T {
        on_cores(&[self.client, self.server], body)
    }

    /// The duration, for programs that take no fractions.
    pub(crate) fn whole_seconds(&self) -> f64 {
        self.duration.as_secs_f64().ceil()
    }

    /// The caption of the table.
    pub(crate) fn describe(&self, rounds: u32) -> String {
        let kernel = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
        let processor =
            system_fact("/proc/cpuinfo", "model name").unwrap_or("Unknown processor".into());
        let pages = if has_huge_pages() { "reserved" } else { "no reserved" };
        format!(
            "{processor}, cores {} and {}, Linux {}, {pages} huge pages. Rounds: {rounds}, of {} s a run.\n",
            self.client,
            self.server,
            kernel.trim(),
            self.duration.as_secs_f64()
        )
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.scratch);
    }
}

fn system_fact(file: impl AsRef<Path>, key: &str) -> Option<String> {
    let text = fs::read_to_string(file).ok()?;
    Some(text.lines().find(|line| line.starts_with(key))?.split_once(':')?.1.trim().into())
}

/// Whether enough huge pages are reserved for two DPDK programs.
pub(crate) fn has_huge_pages() -> bool {
    let number = |key| system_fact("/proc/meminfo", key)?.split(' ').next()?.parse::<u64>().ok();
    number("HugePages_Total")
        .zip(number("Hugepagesize"))
        .is_some_and(|(pages, kib)| pages * kib >= 1 << 19)
}

/// A command with space-separated `arguments`, in a namespace if one is given.
pub(crate) fn command(
    inside: Option<&Namespace>,
    program: impl AsRef<OsStr>,
    arguments: &str,
) -> Command {
    let mut command =
        inside.map_or_else(|| Command::new(&program), |inside| inside.command(&program));
    command.args(arguments.split_whitespace());
    command
}

/// Runs `body` on a thread pinned to `core`.
pub(crate) fn on_core<T: Send>(core: usize, body: impl FnOnce() -> T + Send) -> T {
    on_cores(&[core], body)
}

fn on_cores<T: Send>(cores: &[usize], body: impl FnOnce() -> T + Send) -> T {
    let pinned = || {
        let mut only = CpuSet::new();
        cores.iter().for_each(|&core| only.set(core));
        sched_setaffinity(None, &only).unwrap();
        body()
    };
    thread::scope(|scope| scope.spawn(pinned).join())
        .unwrap_or_else(|cause| panic::resume_unwind(cause))
}

/// The number that follows the last `label` in a program's output.
pub(crate) fn number_after(output: &str, label: &str) -> f64 {
    let number = output
        .rsplit_once(label)
        .and_then(|(_, rest)| rest.split_whitespace().next()?.parse().ok());
    number.unwrap_or_else(|| panic!("no number follows {label:?} in:\n{output}"))
}

/// The middle of `values`, of which there is at least one.
pub(crate) fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    values[(values.len() - 1) / 2].midpoint(values[values.len() / 2])
}
