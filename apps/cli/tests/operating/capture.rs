//! `ctl capture`.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Command, Stdio};

use pollwire_gateway::capture::Options;
use pollwire_rig::{Child, output, program, wait_until};
use rustix::process::Signal;

use crate::lab::{LEFT, LOAD, Lab, RIGHT, interface, unique};
use crate::sockets::AWKWARD;
use crate::station::{IP, Station, udp};

/// One line a frame, with `fields` between commas.
fn tshark(file: &Path, fields: &str) -> Command {
    let mut tshark = Command::new(program("tshark"));
    tshark
        .args(["-n", "-o", "ip.check_checksum:TRUE", "-Tfields", "-Eseparator=,", "-r"])
        .arg(file);
    tshark.args(fields.split(' ').map(|field| format!("-e{field}")));
    tshark
}

pub(crate) fn filtered() {
    let mut lab = Lab::start("", &interface(AWKWARD, &format!("memif:@{}", unique("wire")), 2));
    let words = "ctl capture -w out.pcapng --snap-len 100 host 198.18.1.2 and udp port 2049";
    let file = lab.gateway.path("out.pcapng");
    fs::write(&file, "").unwrap();
    fs::set_permissions(&file, Permissions::from_mode(0o644)).unwrap();
    let mut capture = Child::spawn_until(&mut lab.gateway.command(words), "capturing");
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    lab.send(&udp(LEFT, RIGHT, 2049, &[0; 1000]));
    lab.under_load(100, |_| ());
    capture.signal(Signal::INT);
    assert!(capture.wait().success());
    capture.wait_for("2 frames captured, 0 missed");

    let fields = "frame.interface_name frame.packet_flags_direction frame.cap_len ip.src ip.ttl \
                  ip.checksum.status udp.length";
    assert_eq!(
        output(&mut tshark(&lab.gateway.path("out.pcapng"), fields)),
        "left,0x00000001,140,198.18.0.2,64,1,1008\nright,0x00000002,140,198.18.0.2,63,1,1008\n"
    );

    let gateway = &lab.gateway;
    gateway.refuses("ctl capture -w out.pcapng hots 198.18.1.2", 2, "\"hots\"");
    gateway.refuses("ctl capture -w out.pcapng -i rihgt", 2, "did you mean \"right\"?");
    gateway.refuses("ctl capture -w gateway.toml", 2, "is no capture");
    assert!(gateway.path("out.pcapng").metadata().unwrap().len() > 300);
    assert!(fs::read_to_string(gateway.path("gateway.toml")).unwrap().starts_with("control"));
}

pub(crate) fn vlan() {
    let port = format!("memif:@{}", unique("trunk"));
    let tagged = |name, vlan| interface(name, &port, vlan) + &format!("vlan = {vlan}\n");
    let lab = Lab::start("", &(tagged(AWKWARD, 5) + &tagged("six", 6)));
    let mut peer = Station::open(&format!("{port},role=client"));
    let mut command = lab.gateway.command("ctl capture -c 3 udp -i");
    let mut capture = command.arg(AWKWARD).stdout(Stdio::piped()).spawn().unwrap();
    let pipe = capture.stdout.take().unwrap();
    let mut reader = Child::spawn(tshark("-".as_ref(), "vlan.id udp.dstport").stdin(pipe));
    wait_until("three frames are captured", || {
        peer.receive();
        for vlan in [6, 5] {
            let header = [&[2; 12][..], &[0x81, 0, 0, vlan, 8, 0]].concat();
            peer.send(peer.link(), &[&header, &udp(LEFT, RIGHT, LOAD, &[0; 32])[IP..]].concat());
        }
        capture.try_wait().unwrap().is_some()
    });
    assert!(capture.wait().unwrap().success() && reader.wait().success());
    let log = reader.log();
    assert_eq!(log.lines().filter(|it| it.ends_with(",5001")).collect::<Vec<_>>(), ["5,5001"; 3]);
}

pub(crate) fn slow_reader() {
    let mut lab = Lab::start("", "");
    let options = Options { filter: format!("port {LOAD}"), ..Options::default() };
    let socket = lab.gateway.path("gateway.sock");
    let start = || pollwire_gateway::ctl::capture(&socket, options.clone());
    let mut stream = start().unwrap();
    // Twice what the rings and the piece that is being written can hold.
    let sent = lab.under_load(60_000, |gateway| drop(gateway.ctl("counters")));

    stream.stopper()();
    while stream.next_piece().unwrap().is_some() {}
    let totals = stream.totals();
    assert!(totals.captured > 0 && totals.missed > 0, "{totals:?}");
    assert_eq!(totals.captured + totals.missed, 2 * sent);

    let eight = [(); 8].map(|()| start().unwrap());
    assert!(start().is_err_and(|refusal| refusal.message.contains("8 captures are running")));
    drop(eight);
    wait_until("their places are free", || start().is_ok());
}
