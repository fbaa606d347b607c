//! What a process costs without traffic, and how soon it answers then.

use std::time::{Duration, Instant};
use std::{fs, thread};

use pollwire_rig::{Child, Namespace, Test, fair_time, output, wait_until};

use crate::TWO_CORES;
use crate::site::POLLWIRE;

pub(crate) const TESTS: &[Test<'_>] = &[("idle::is_cheap_and_wakes_at_once", TWO_CORES, idle)];

fn idle() {
    let (host, folder) = (Namespace::create(), tempfile::tempdir().unwrap());
    host.sh("ip tuntap add wire1 mode tap; ip link add ours up arp off type veth peer name wire2
        for n in 1 2; do ip link set wire$n up; ip address add 198.18.$n.1/24 dev wire$n; done");
    let [shm, memif] = ["shm:", "memif:@"].map(|kind| format!("{kind}{}", host.name()));
    let links = [
        ("kernel", "kernel".into(), "127.0.0"),
        ("tap:wire1", "kernel".into(), "198.18.1"),
        ("xdp:ours", "kernel".into(), "198.18.2"),
        (&shm, shm.clone(), "198.18.3"),
        (&memif, format!("{memif},role=client"), "198.18.4"),
    ];
    let start = |words: String| {
        let mut command = host.command(POLLWIRE);
        Child::spawn_until(command.args(words.split(' ')).current_dir(&folder), "ready")
    };
    let mut processes: Vec<_> = links
        .iter()
        .map(|(port, _, net)| start(format!("serve --port {port} --addr {net}.2/24")))
        .collect();
    let file = format!(
        "control = 'control'\nmetrics = '127.0.0.1:0'\nkernel_table = 100\ninterface = [
            {{ name = 'a', port = '{shm}', addresses = '198.18.3.3/24' }},
            {{ name = 'b', port = 'tap:wire3', addresses = '198.18.5.1/24' }},
        ]"
    );
    fs::write(folder.path().join("file"), file).unwrap();
    processes.push(start("gateway file".into()));

    // Starting and announcing are work, so the first spells may miss.
    wait_until("each takes under 2% of a core", || {
        let (start, before) =
            (Instant::now(), processes.iter().map(Child::busy_time).collect::<Vec<_>>());
        thread::sleep(Duration::from_secs(1));
        processes
            .iter()
            .zip(before)
            .all(|(it, then)| it.busy_time().saturating_sub(then) < start.elapsed() / 50)
    });

    // Each message finds the responder asleep. Where other work keeps it waiting for a core, only
    // the quickest answer says anything about the wake-up itself.
    for (port, ours, net) in &links {
        let mut bench = host.command(POLLWIRE);
        let way = format!("bench {net}.2 --port {ours} --addr {net}.1/24 --wait 30s");
        bench.args(format!("{way} --proto udp --rate 173 --duration 180ms --json").split(' '));
        wait_until(&format!("{port} answers within a millisecond"), || {
            let (start, fair_start) = (Instant::now(), fair_time());
            let record: serde_json::Value = serde_json::from_str(&output(&mut bench)).unwrap();
            let is_busy = fair_time() - fair_start < start.elapsed().mul_f32(0.8);
            let time = record["from_send_ns"][if is_busy { "min" } else { "p50" }].as_u64();
            time.is_some_and(|nanoseconds| nanoseconds < 1_000_000)
        });
    }
}
