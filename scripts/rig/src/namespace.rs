//! Network namespaces: hosts that no packet can leave.

use std::ffi::OsStr;
use std::fs::File;
use std::os::fd::AsFd;
use std::process::{self, Command};
use std::sync::atomic::{AtomicU32, Ordering};
use std::{panic, thread};

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use crate::{output, program};

/// A network namespace with only its loopback, deleted when dropped. It needs root and `ip`.
pub struct Namespace(String);

impl Namespace {
    /// Makes one.
    pub fn create() -> Self {
        static MADE: AtomicU32 = AtomicU32::new(0);
        let name = format!("pollwire-{}-{}", process::id(), MADE.fetch_add(1, Ordering::Relaxed));
        output(Command::new(program("ip")).args(["netns", "add", &name]));
        let namespace = Self(name);
        namespace.sh("ip link set lo up");
        namespace
    }

    /// The name that `ip` knows it by.
    pub fn name(&self) -> &str {
        &self.0
    }

    /// A command that runs `executable` inside, with the process id of the child itself.
    pub fn command(&self, executable: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program("ip"));
        command.args(["netns", "exec", &self.0]).arg(executable);
        command
    }

    /// Runs a shell script inside and returns its output. Panics at the first command that fails.
    pub fn sh(&self, script: &str) -> String {
        output(self.command("sh").args(["-ec", script]))
    }

    /// Runs `body` on a thread inside. Sockets and threads that it makes stay there.
    pub fn enter<T: Send>(&self, body: impl FnOnce() -> T + Send) -> T {
        let file = File::open(format!("/run/netns/{}", self.0)).unwrap();
        let inside = || {
            move_into_link_name_space(file.as_fd(), Some(LinkNameSpaceType::Network)).unwrap();
            body()
        };
        let outcome = thread::scope(|scope| scope.spawn(inside).join());
        outcome.unwrap_or_else(|payload| panic::resume_unwind(payload))
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        let _ = Command::new(program("ip")).args(["netns", "delete", &self.0]).status();
    }
}
