//! A gateway between two fabrics in shared memory, with a station on each.

use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::process::{Command, Output};
use std::time::{Duration, Instant};
use std::{fs, thread};

use pollwire_pmd::LinkAddress;
use pollwire_rig::{Child, output, wait_until};
use serde_json::Value;
use tempfile::TempDir;

use crate::station::{Station, arp, arp_sender, payload, udp};

pub(crate) const POLLWIRE: &str = env!("CARGO_BIN_EXE_pollwire");
pub(crate) const LEFT: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 2);
pub(crate) const RIGHT: Ipv4Addr = Ipv4Addr::new(198, 18, 1, 2);

/// The load's UDP port.
pub(crate) const LOAD: u16 = 5001;

/// The load's packets in flight: few enough that no ring on the way can fill.
const WINDOW: u64 = 64;

pub(crate) struct Lab {
    pub(crate) gateway: Gateway,
    pub(crate) left: Station,
    pub(crate) right: Station,
    /// The gateway's address on the left.
    pub(crate) router: LinkAddress,
}

pub(crate) struct Gateway {
    pub(crate) process: Child,
    /// The file without a test's additions.
    pub(crate) base: String,
    /// Its working directory.
    folder: TempDir,
}

/// A name that no other test run has.
pub(crate) fn unique(name: &str) -> String {
    format!("operating-{}-{name}", std::process::id())
}

/// An `[[interface]]` on `198.18.<subnet>.0/24`.
pub(crate) fn interface(name: &str, port: &str, subnet: u8) -> String {
    format!(
        "[[interface]]\nname = {name:?}\nport = {port:?}\naddresses = ['198.18.{subnet}.1/24']\n"
    )
}

pub(crate) fn route(to: &str, via: Ipv4Addr) -> String {
    format!("[[route]]\nto = '{to}'\nvia = '{via}'\n")
}

impl Lab {
    /// The file starts with `head` and ends with `tail`. The left station has to be learned.
    pub(crate) fn start(head: &str, tail: &str) -> Self {
        let ports =
            [format!("shm:{}", unique("left")), format!("shm:{},mtu=2044", unique("right"))];
        let [mut left, mut right] = ports.each_ref().map(|port| Station::open(port));
        let base = format!(
            "control = 'gateway.sock'\n{head}\n{}{}[[neighbor]]\naddress = '{RIGHT}'\nlink = '{}'\n",
            interface("left", &ports[0], 0),
            interface("right", &ports[1], 1),
            right.link(),
        );
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("gateway.toml"), format!("{base}{tail}")).unwrap();
        let mut command = Command::new(POLLWIRE);
        command.args(["gateway", "gateway.toml"]).current_dir(&folder);
        let gateway = Gateway { process: Child::spawn_until(&mut command, "ready"), base, folder };
        let status = gateway.json("status").remove(0);
        let router = status["interfaces"][0]["link"].as_str().unwrap().parse().unwrap();
        left.receive();
        right.receive();
        let mut lab = Self { gateway, left, right, router };
        lab.ask_for(Ipv4Addr::new(198, 18, 0, 1));
        lab
    }

    /// Has the left station ask for `address`, and waits for the answer.
    pub(crate) fn ask_for(&mut self, address: Ipv4Addr) {
        let question = arp(self.left.link(), LEFT, address);
        self.left.send(self.router, &question);
        self.await_arp(2, address);
    }

    pub(crate) fn await_arp(&mut self, operation: u8, sender: Ipv4Addr) {
        let is_it = |it: &Vec<u8>| arp_sender(it) == Some((operation, sender));
        wait_until("the gateway speaks ARP", || self.left.receive().iter().any(is_it));
    }

    pub(crate) fn send(&mut self, frame: &[u8]) {
        self.left.send(self.router, frame);
    }

    /// Sends numbered packets from left to right for as long as `work` takes, and at least `least`
    /// of them. Panics unless all arrive, in order. Gives their number.
    pub(crate) fn under_load(&mut self, least: u64, work: impl FnOnce(&Gateway) + Send) -> u64 {
        let Self { gateway, left, right, router } = self;
        let (mut sent, mut arrived, mut progress) = (0_u64, 0_u64, Instant::now());
        thread::scope(|scope| {
            let worker = scope.spawn(|| work(gateway));
            loop {
                let goes_on = !worker.is_finished() || sent < least;
                if !goes_on && arrived == sent {
                    return sent;
                }
                while goes_on && sent < arrived + WINDOW {
                    left.send(*router, &udp(LEFT, RIGHT, LOAD, &sent.to_be_bytes().repeat(64)));
                    sent += 1;
                }
                left.receive();
                let frames = right.receive();
                for number in frames.iter().filter_map(|frame| payload(frame, LOAD)) {
                    assert_eq!(number[..8], arrived.to_be_bytes(), "packet {arrived} is missing");
                    (arrived, progress) = (arrived + 1, Instant::now());
                }
                if frames.is_empty() {
                    assert!(progress.elapsed().as_secs() < 20, "packet {arrived} never came");
                    thread::sleep(Duration::from_micros(50));
                }
            }
        })
    }
}

impl Gateway {
    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub(crate) fn rewrite(&self, text: &str) {
        fs::write(self.path("gateway.toml"), text).unwrap();
    }

    /// `pollwire` with these `words`, run where the gateway runs.
    pub(crate) fn command(&self, words: &str) -> Command {
        let mut command = Command::new(POLLWIRE);
        command.args(words.split(' ')).env("POLLWIRE_SOCKET", "gateway.sock");
        command.current_dir(&self.folder);
        command
    }

    pub(crate) fn ctl(&self, words: &str) -> String {
        output(&mut self.command(&format!("ctl {words}")))
    }

    pub(crate) fn json(&self, words: &str) -> Vec<Value> {
        let lines = self.ctl(&format!("--json {words}"));
        lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// Checks that `pollwire` with these `words` exits with `code`, and says `cause`.
    pub(crate) fn refuses(&self, words: &str, code: i32, cause: &str) {
        let Output { status, stderr, .. } = self.command(words).output().unwrap();
        let message = String::from_utf8(stderr).unwrap();
        assert!(
            status.code() == Some(code) && message.contains(cause),
            "{words}: {status}: {message}"
        );
    }
}

/// Checks that one line of `text` has all of `words`, as whole words.
#[track_caller]
pub(crate) fn assert_line(text: &str, words: &str) {
    let has = |line: &str| words.split(' ').all(|word| line.split([' ', ',']).any(|it| it == word));
    assert!(text.lines().any(has), "no line has {words:?} in:\n{text}");
}
