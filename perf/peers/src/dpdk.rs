//! DPDK's testpmd, and the l3fwd that `scripts/compare` builds from its examples.

use std::env::consts::ARCH;
use std::io::{PipeWriter, Write};
use std::path::Path;
use std::process::Command;
use std::thread;

use pollwire_rig::{Child, Namespace, program, wait_until, workspace};

use crate::load::{NEXT_HOP_MAC, mac_text};
use crate::site::{Site, command, has_huge_pages, median, number_after};

/// The echo's rate is read this many times a run.
const SAMPLES: u32 = 11;
/// What testpmd prints once it has started.
const FORWARDING: &str = "io packet forwarding packets/burst";

/// A DPDK program whose output comes line by line, up to the start of its own options.
fn dpdk(inside: Option<&Namespace>, program: &Path, lcores: &str, devices: &[String]) -> Command {
    let memory = if has_huge_pages() {
        "--in-memory --single-file-segments"
    } else {
        "--no-huge --no-shconf -m 256"
    };
    let drivers =
        ["mempool_ring", "net_memif", "net_af_xdp"].map(|name| format!("-d librte_{name}.so.23"));
    let options =
        format!("--no-pci --no-telemetry {memory} --lcores {lcores} {}", drivers.join(" "));
    let mut command = command(inside, "stdbuf", "-oL");
    // libxdp looks for its programs where Debian would have installed them.
    let unpacked = workspace().join(format!("target/rigs/root/usr/lib/{ARCH}-linux-gnu/bpf"));
    command.envs(unpacked.exists().then_some(("LIBXDP_OBJECT_PATH", unpacked)));
    command.arg(program).args(options.split(' '));
    command.args(devices.iter().flat_map(|device| ["--vdev", device])).arg("--");
    command
}

/// A testpmd that passes frames on untouched. Its console and its forwarding share one core.
pub(crate) struct Testpmd {
    process: Child,
    console: PipeWriter,
}

impl Testpmd {
    fn start(inside: Option<&Namespace>, core: usize, devices: &[String]) -> Self {
        let mut command =
            dpdk(inside, &program("dpdk-testpmd"), &format!("0@{core},1@{core}"), devices);
        let (input, console) = std::io::pipe().unwrap();
        command
            .args(["-i", "--total-num-mbufs=16384", "--no-flush-rx", "--no-mlockall"])
            .stdin(input);
        Self { process: Child::spawn_until(&mut command, "Checking link statuses"), console }
    }

    /// Forwards between two interfaces over AF_XDP.
    pub(crate) fn between(inside: &Namespace, core: usize, interfaces: [&str; 2]) -> Self {
        let devices = [0, 1].map(|port| format!("net_af_xdp{port},iface={}", interfaces[port]));
        let mut testpmd = Self::start(Some(inside), core, &devices);
        testpmd.order("start", FORWARDING);
        testpmd
    }

    /// Types `command`, and gives all the output once `reply` has appeared one more time.
    fn order(&mut self, command: &str, reply: &str) -> String {
        let replies = || self.process.log().matches(reply).count();
        let before = replies();
        writeln!(self.console, "{command}").unwrap();
        wait_until(command, || replies() > before);
        self.process.log()
    }
}

/// The nanoseconds that one 64-byte frame takes to go round between two testpmds.
pub(crate) fn echo(site: &Site) -> f64 {
    let device = |role| [format!("net_memif0,role={role},socket={}", site.name)];
    let mut server = Testpmd::start(None, site.server, &device("server"));
    let mut client = Testpmd::start(None, site.client, &device("client"));
    server.order("start", FORWARDING);
    // A client offers the server no buffers until it has polled once.
    client.order("start", FORWARDING);
    client.order("stop", "Done.");
    client.order("set burst 1\nstart tx_first", FORWARDING);
    let mut rate = || {
        thread::sleep(site.duration / SAMPLES);
        number_after(&client.order("show port stats 0", "Tx-pps:"), "Rx-pps:")
    };
    // A rate is counted from the reading before it.
    rate();
    let rate = median((0..SAMPLES).map(|_| rate()));
    assert!(rate > 0.0, "the frame does not go round");
    1e9 / rate
}

/// Starts l3fwd with two memif servers. It begins to forward once both have clients.
pub(crate) fn l3fwd(site: &Site) -> Child {
    let devices =
        [0, 1].map(|id| format!("net_memif{id},role=server,id={id},socket={}", site.name));
    let program = workspace().join("target/l3fwd/l3fwd");
    let mut command = dpdk(None, &program, &format!("0@{}", site.server), &devices);
    command.args(["-p", "3", "--config", "(0,0,0),(1,0,0)", "--parse-ptype", "--lookup", "lpm"]);
    command.arg(format!("--eth-dest=1,{}", mac_text(NEXT_HOP_MAC)));
    command.arg("--rule_ipv4").arg(site.file("ipv4.rules", "R198.18.0.0/24 0\nR198.19.0.0/16 1\n"));
    command
        .arg("--rule_ipv6")
        .arg(site.file("ipv6.rules", "Rfd00:0019:0000:0000:0000:0000:0000:0000/32 1\n"));
    Child::spawn(&mut command)
}
