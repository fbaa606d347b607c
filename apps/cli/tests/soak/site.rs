//! The processes, all in one network namespace, and what must hold for them between faults.

use std::io::{BufRead, BufReader, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::time::{Duration, Instant};
use std::{array, env, fs, thread};

use pollwire_rig::{Child, Namespace, wait_until};
use pollwire_stack::runtime::available_cores;
use rustix::process::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::host::{HOSTS, LINUX, Orders, ROLE, Report, Totals, addresses, peers, prefixes};
use crate::usage::{Held, Usage};

const POLLWIRE: &str = env!("CARGO_BIN_EXE_pollwire");
const PATIENCE: Duration = Duration::from_secs(60);

/// The hosts that get killed. The others live throughout, so that a leak can add up in them.
pub(crate) const MORTALS: [usize; 3] = [1, 3, LINUX];

/// Each link's port, at the gateway and at the host.
fn ports(namespace: &Namespace, host: usize) -> [String; 2] {
    let name = format!("{}-{host}", namespace.name());
    let (server, client) = (format!("memif:@{name}"), format!("memif:@{name},role=client"));
    match host {
        0 => [(); 2].map(|()| format!("shm:{name}")),
        1 => [(); 2].map(|()| format!("shm:{name},mtu=2044,csum=off")),
        2 => [client, server],
        3 => [server, client],
        _ => ["tap:wire".into(), "kernel".into()],
    }
}

pub(crate) struct Host {
    pub(crate) process: Child,
    line: BufReader<UnixStream>,
    pub(crate) orders: Orders,
    latest: Report,
    totals: Totals,
    broken: Vec<(usize, String)>,
}

impl Host {
    fn start(namespace: &Namespace, index: usize) -> Self {
        let (ours, theirs) = UnixStream::pair().unwrap();
        ours.set_read_timeout(Some(PATIENCE)).unwrap();
        let mut command = namespace.command(env::current_exe().unwrap());
        command.args([ROLE, &index.to_string(), &ports(namespace, index)[1]]);
        let process = Child::spawn(command.stdin(OwnedFd::from(theirs)));
        let (orders, latest, totals, broken) = Default::default();
        Self { process, line: BufReader::new(ours), orders, latest, totals, broken }
    }

    /// Gives it its orders.
    pub(crate) fn ask(&mut self) -> &Report {
        let (orders, mut answer) = (serde_json::to_string(&self.orders).unwrap(), String::new());
        writeln!(self.line.get_mut(), "{orders}").expect("a host has died");
        self.line.read_line(&mut answer).expect("a host has died or hangs");
        self.latest = serde_json::from_str(&answer).expect("a host has died");
        self.totals.streams += self.latest.totals.streams;
        self.totals.bytes += self.latest.totals.bytes;
        self.totals.datagrams += self.latest.totals.datagrams;
        self.broken.append(&mut self.latest.broken);
        &self.latest
    }
}

pub(crate) struct Site {
    pub(crate) hosts: [Host; HOSTS],
    pub(crate) gateway: Child,
    pub(crate) namespace: Namespace,
    folder: TempDir,
    /// The free buffers of each of the gateway's cores before any traffic.
    full_pools: Vec<u64>,
    /// How often each of those pools has been seen empty.
    pub(crate) starvations: Vec<usize>,
    pub(crate) latest_fault: &'static str,
    round: u64,
    /// The host that has been killed since all traffic was last seen to flow.
    killed: Option<usize>,
}

fn configuration(namespace: &Namespace, without: Option<usize>) -> String {
    let cores: Vec<_> = available_cores().into_iter().take(2).collect();
    let interface = |host| {
        let (port, addresses) = (&ports(namespace, host)[0], prefixes(host, 1));
        format!("[[interface]]\nname = '{host}'\nport = '{port}'\naddresses = {addresses:?}\n")
    };
    let interfaces: String = (0..HOSTS).filter(|it| Some(*it) != without).map(interface).collect();
    format!("cores = {cores:?}\nbuffers = 512\ncontrol = 'control'\n{interfaces}")
}

fn control(folder: &TempDir, command: &str) -> Result<Value, Value> {
    let mut socket = UnixStream::connect(folder.path().join("control")).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    writeln!(socket, "{}", json!({ "command": command })).unwrap();
    // Reading to the end waits for the gateway to close its side.
    serde_json::from_reader(BufReader::new(socket)).unwrap()
}

fn free_buffers(counters: &Value) -> Vec<u64> {
    counters["cores"]
        .as_array()
        .unwrap()
        .iter()
        .map(|core| core["free_buffers"].as_u64().unwrap())
        .collect()
}

impl Site {
    pub(crate) fn build() -> Self {
        let (namespace, folder) = (Namespace::create(), tempfile::tempdir().unwrap());
        namespace.sh("echo 0 | tee /proc/sys/net/ipv6/conf/*/accept_dad
            ip tuntap add wire mode tap multi_queue");
        fs::write(folder.path().join("gateway.toml"), configuration(&namespace, None)).unwrap();
        let mut command = namespace.command(POLLWIRE);
        command.args(["gateway", "gateway.toml"]).current_dir(&folder);
        let gateway = Child::spawn_until(&mut command, "ready");
        let full_pools = free_buffers(&control(&folder, "counters").unwrap());
        let site = Self {
            hosts: array::from_fn(|index| Host::start(&namespace, index)),
            starvations: vec![0; full_pools.len()],
            latest_fault: "the start",
            round: 0,
            killed: None,
            gateway,
            namespace,
            folder,
            full_pools,
        };
        site.raise_tap();
        site
    }

    pub(crate) fn raise_tap(&self) {
        let ([own4, own6], [router4, router6]) = (prefixes(LINUX, 2), addresses(LINUX, 1));
        self.namespace.sh(&format!(
            "ip -batch - <<END
             link set wire up
             address replace {own4} dev wire
             address replace {own6} dev wire nodad
             route replace default via {router4}
             route replace ::/0 via {router6}\nEND"
        ));
    }

    pub(crate) fn ask(&self, command: &str) -> Value {
        control(&self.folder, command).unwrap()
    }

    /// Reloads the file, `without` one host's port and with `tail`. Says whether that was accepted.
    pub(crate) fn reload(&self, without: Option<usize>, tail: &str) -> bool {
        let text = configuration(&self.namespace, without) + tail;
        fs::write(self.folder.path().join("gateway.toml"), text).unwrap();
        control(&self.folder, "reload").is_ok()
    }

    /// Kills a host, and starts another in its place after `meanwhile`.
    pub(crate) fn replace(&mut self, index: usize, meanwhile: impl FnOnce()) {
        let old = &mut self.hosts[index];
        old.process.signal(Signal::KILL);
        assert_eq!(old.process.wait().signal(), Some(Signal::KILL.as_raw()), "it had died before");
        meanwhile();
        *old = Host { totals: old.totals, ..Host::start(&self.namespace, index) };
        self.killed = Some(index);
    }

    /// The frames that each core's `shm` queues have dropped for want of a buffer.
    pub(crate) fn lost_for_want_of_buffers(&self) -> Vec<u64> {
        let counters = self.ask("counters");
        let lost = |core: &Value| {
            let ports = counters["ports"].as_array().unwrap().iter();
            let ports = ports.filter(|it| it["core"] == core["core"]);
            let on_shm = ports.filter(|it| it["port"].as_str().unwrap().starts_with("shm:"));
            on_shm.map(|it| it["lost"]["rx_no_room"].as_u64().unwrap()).sum()
        };
        counters["cores"].as_array().unwrap().iter().map(lost).collect()
    }

    /// Waits until every flow has had an echo of something sent from now on, and says how long that
    /// took. No stream may have broken off, unless its peer was killed.
    pub(crate) fn await_traffic(&mut self) -> Duration {
        self.round += 1;
        let (start, round) = (Instant::now(), self.round);
        self.await_hosts(
            "every flow runs",
            Orders { round, ..Orders::default() },
            |own, report| {
                peers(own)
                    .all(|(peer, _)| report.streams[peer].min(report.datagrams[peer]) == round)
            },
        );
        self.killed = None;
        start.elapsed()
    }

    /// Stops the load, and waits until every connection is closed and every pool is full.
    pub(crate) fn rest(&mut self) {
        let orders = Orders { round: self.round, rest: true, ..Orders::default() };
        self.await_hosts("the hosts are at rest", orders, |_, report| {
            report.connections == 0 && report.buffers_out == 0
        });
        wait_until("the gateway's pools are full", || {
            let counters = self.ask("counters");
            let mut pools = free_buffers(&counters).into_iter().zip(&self.full_pools);
            counters["held"] == 0 && pools.all(|(free, full)| free >= *full)
        });
    }

    fn await_hosts(&mut self, what: &str, orders: Orders, holds: impl Fn(usize, &Report) -> bool) {
        wait_until(what, || {
            let mut all = true;
            for (own, host) in self.hosts.iter_mut().enumerate() {
                host.orders = orders;
                all &= holds(own, host.ask());
                for (peer, error) in host.broken.drain(..) {
                    assert_eq!(Some(peer), self.killed, "host {own}'s stream to {peer}: {error}");
                }
            }
            all
        });
    }

    pub(crate) fn usage(&self) -> Usage {
        let [shm, memif] = [0, 2].map(|host| &self.hosts[host].process);
        let lasting = [("gateway", &self.gateway), ("shm host", shm), ("memif host", memif)];
        Usage(lasting.map(|(name, process)| (name, Held::by(process.id()))).into())
    }

    /// Prints what was carried in `elapsed`, and stops the gateway.
    pub(crate) fn stop(mut self, elapsed: Duration) {
        let sum = |of: fn(&Totals) -> u64| self.hosts.iter().map(|it| of(&it.totals)).sum::<u64>();
        let (streams, megabytes) = (sum(|it| it.streams), sum(|it| it.bytes) / 1_000_000);
        let datagrams = sum(|it| it.datagrams);
        println!("echoed intact: {megabytes} MB, {streams} whole streams, {datagrams} datagrams");
        let forwarded = self.ask("counters")["forwarded"].as_u64().unwrap();
        let (rate, starvations) = (forwarded / elapsed.as_secs(), &self.starvations);
        println!("forwarded {forwarded} packets, {rate} a second; empty pools: {starvations:?}");
        assert!(self.gateway.stop().success());
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("in round {}, after this fault: {}", self.round, self.latest_fault);
            self.hosts.iter().for_each(|host| eprintln!("{:?}", host.latest));
            for view in ["counters", "neighbors"] {
                let mut ctl = self.namespace.command("timeout");
                ctl.args(["10", POLLWIRE, "ctl", "--socket", "control", view]);
                _ = ctl.current_dir(&self.folder).status();
            }
        }
    }
}
