//! Child processes that end with the test that started them.

use std::fs;
use std::io::{BufRead, BufReader, Read};
use std::process::{self, Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

/// Long enough for a busy machine, short enough to end a hung test.
const PATIENCE: Duration = Duration::from_secs(60);

/// Waits for `condition`, and panics with `what` if it does not come.
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(5));
    }
}

/// Runs `command` to its end and returns its standard output. Panics if it fails.
pub fn output(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let [stdout, stderr] =
        [&output.stdout, &output.stderr].map(|text| String::from_utf8_lossy(text));
    assert!(output.status.success(), "{command:?}: {}\n{stdout}{stderr}", output.status);
    stdout.into_owned()
}

/// A running process whose output is collected. Dropping it kills it.
pub struct Child {
    process: process::Child,
    log: Arc<Mutex<String>>,
    readers: Vec<JoinHandle<()>>,
}

impl Child {
    /// Starts `command`.
    pub fn spawn(command: &mut Command) -> Self {
        let spawned = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let mut process = spawned.unwrap_or_else(|error| panic!("{command:?}: {error}"));
        let log = Arc::default();
        let stdout = collect(process.stdout.take().unwrap(), Arc::clone(&log));
        let stderr = collect(process.stderr.take().unwrap(), Arc::clone(&log));
        Self { process, log, readers: vec![stdout, stderr] }
    }

    /// Starts `command` and waits until it prints `text`.
    pub fn spawn_until(command: &mut Command, text: &str) -> Self {
        let child = Self::spawn(command);
        child.wait_for(text);
        child
    }

    /// Waits until the process has printed `text`.
    pub fn wait_for(&self, text: &str) {
        wait_until(&format!("it prints {text:?}"), || {
            let ended = self.readers.iter().all(JoinHandle::is_finished);
            let seen = self.log().contains(text);
            assert!(seen || !ended, "it ended without printing {text:?}");
            seen
        });
    }

    /// Standard output and standard error so far.
    pub fn log(&self) -> String {
        self.log.lock().unwrap().clone()
    }

    /// The process id.
    pub fn id(&self) -> u32 {
        self.process.id()
    }

    /// The processor time of the threads that it has now.
    pub fn busy_time(&self) -> Duration {
        let time = |task: fs::DirEntry| {
            let times = fs::read_to_string(task.path().join("schedstat")).ok()?;
            times.split(' ').next()?.parse().ok().map(Duration::from_nanos)
        };
        fs::read_dir(format!("/proc/{}/task", self.id())).unwrap().flatten().filter_map(time).sum()
    }

    /// Sends a signal.
    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.process), signal).unwrap();
    }

    /// Waits for the process to end and for the last of its output.
    pub fn wait(&mut self) -> ExitStatus {
        wait_until("it exits", || {
            self.readers.iter().all(JoinHandle::is_finished)
                && self.process.try_wait().unwrap().is_some()
        });
        self.process.wait().unwrap()
    }

    /// Sends SIGTERM and waits.
    pub fn stop(&mut self) -> ExitStatus {
        self.signal(Signal::TERM);
        self.wait()
    }
}

fn collect(stream: impl Read + Send + 'static, log: Arc<Mutex<String>>) -> JoinHandle<()> {
    thread::spawn(move || {
        for line in BufReader::new(stream).split(b'\n').map_while(Result::ok) {
            *log.lock().unwrap() += &format!("{}\n", String::from_utf8_lossy(&line));
        }
    })
}

impl Drop for Child {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
        if thread::panicking() {
            eprintln!("--- output of process {} ---\n{}", self.id(), self.log());
        }
    }
}
