//! DPDK's testpmd, which sends back every frame with its two addresses swapped.

use std::io::{PipeWriter, Write};
use std::process::Command;
use std::time::Duration;

use pollwire_pmd::Losses;
use pollwire_rig::{Child, program, wait_until};
use rustix::process::Signal;

use crate::common::{End, frame, is_readable};
use crate::end::{connect, new_socket};

struct Testpmd {
    process: Child,
    console: PipeWriter,
    commands: usize,
}

impl Testpmd {
    fn start(socket: &str, role: &str, queues: usize) -> Self {
        let (name, is_abstract) =
            socket.strip_prefix('@').map_or((socket, "no"), |name| (name, "yes"));
        let allowed = rustix::thread::sched_getaffinity(None).unwrap();
        let cpu = (0..).find(|&cpu| allowed.is_set(cpu)).unwrap();
        let arguments = format!(
            "--no-pci --no-huge --no-shconf --no-telemetry -m 128 --lcores 0@{cpu},1@{cpu} \
             -d librte_net_memif.so.23 -d librte_mempool_ring.so.23 \
             --vdev net_memif0,role={role},id=5,socket={name},socket-abstract={is_abstract} -- \
             -i --forward-mode=macswap --total-num-mbufs=4096 --no-mlockall --no-flush-rx \
             --rxq={queues} --txq={queues}"
        );
        let (input, console) = std::io::pipe().unwrap();
        let mut command = Command::new(program("dpdk-testpmd"));
        let process = Child::spawn(command.args(arguments.split_whitespace()).stdin(input));
        let mut testpmd = Self { process, console, commands: 0 };
        testpmd.order("show config fwd");
        testpmd
    }

    /// Types a command, and waits for the prompt after it.
    fn order(&mut self, command: &str) {
        writeln!(self.console, "{command}").unwrap();
        self.commands += 1;
        let prompts = || self.process.log().matches("testpmd> ").count();
        writeln!(self.console).unwrap();
        self.commands += 1;
        wait_until(command, || prompts() >= self.commands);
    }

    /// Checks short, full and chained frames on each queue, sleeping for every answer. Short ones
    /// then go round the whole ring, through the slots that the chains were in.
    ///
    /// Forwarding stops afterwards: DPDK unmaps a lost peer's rings under its own polling core.
    fn echoes(&mut self, end: &mut End) {
        connect([end]);
        self.order("start");
        for queue in 0..end.queues.len() {
            let bursts = [60, 1514, 2048, 2049, 9014].map(|len| (len, 8));
            for (round, (len, count)) in bursts.into_iter().chain([(60, 512); 2]).enumerate() {
                let mut sent = Vec::from_iter((0..count).map(|seed| frame(len, round * 8 + seed)));
                // As a client, DPDK offers no buffers until its core has begun to poll.
                for frame in &sent {
                    wait_until("there is room", || end.try_send(queue, frame));
                }
                sent.iter_mut().for_each(|frame| frame[..12].rotate_left(6));
                let mut echoed = Vec::new();
                while echoed.len() < sent.len() {
                    let rings =
                        if end.port.describe().contains("1 in") { 1 } else { end.queues.len() };
                    let sleeper = &mut end.queues[queue % rings];
                    assert!(
                        !sleeper.arm()
                            || is_readable(&[sleeper.descriptor()], Duration::from_secs(30))
                    );
                    sleeper.disarm();
                    echoed.extend(end.poll_frames());
                }
                assert!(echoed == sent, "{len}-byte frames came back changed");
            }
            assert_eq!(end.queues[queue].losses(), Losses::default());
        }
        self.order("stop");
    }

    fn kill(mut self, end: &mut End) {
        self.process.signal(Signal::KILL);
        self.process.wait();
        wait_until("the link is down", || !end.turn());
    }
}

pub(crate) fn testpmd_as_server() {
    let socket = new_socket();
    let open = || End::try_memif(&format!("{socket},role=client,id=5"), 2).unwrap();
    let mut end = open();
    let mut testpmd = Testpmd::start(&socket, "server", 2);
    testpmd.echoes(&mut end);
    assert!(end.port.describe().contains("DPDK") && end.port.describe().contains("2 in, 2 out"));

    drop(end);
    let mut end = open();
    testpmd.echoes(&mut end);

    // It comes back with fewer queues than we have cores.
    testpmd.kill(&mut end);
    Testpmd::start(&socket, "server", 1).echoes(&mut end);
}

pub(crate) fn testpmd_as_client() {
    let socket = format!("{}/{}", std::env::temp_dir().display(), &new_socket()[1..]);
    let open = || End::try_memif(&format!("{socket},id=5"), 2).unwrap();
    let mut end = open();
    let mut testpmd = Testpmd::start(&socket, "client", 2);
    testpmd.echoes(&mut end);
    assert!(end.port.describe().contains("DPDK") && end.port.describe().contains("2 in, 2 out"));

    // DPDK's client calls only when its port starts.
    drop(end);
    let mut end = open();
    testpmd.order("port stop 0");
    testpmd.order("port start 0");
    testpmd.echoes(&mut end);

    testpmd.kill(&mut end);
    Testpmd::start(&socket, "client", 1).echoes(&mut end);
}
