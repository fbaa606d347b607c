//! Capture files as tools write them, as accidents leave them, and as tshark reads ours.

use std::os::unix::fs::MetadataExt;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{fs, thread};

use pollwire_hugepages::Pool;
use pollwire_pmd::{Burst, Flags, Instant, IpoibAddress, LinkAddress, Loss, MAX_BURST, PortSpec};
use pollwire_rig::{Need, Test, output};

use crate::common::{End, is_readable};
use crate::end::{options, refusal, spin_until};
use crate::frames::Addressed;

const WIRESHARK: &[Need] = &[Need::Program("tshark"), Need::Program("editcap")];

pub(crate) const TESTS: &[Test<'_>] = &[
    ("pcap::every_format_gives_the_same_frames", WIRESHARK, every_format_gives_the_same_frames),
    ("pcap::a_cut_file_gives_its_whole_frames", &[], a_cut_file_gives_its_whole_frames),
    ("pcap::unusable_frames_are_counted", WIRESHARK, unusable_frames_are_counted),
    ("pcap::damage_never_panics_or_hangs", WIRESHARK, damage_never_panics_or_hangs),
    ("pcap::the_port_is_the_station_spoken_to", &[], the_port_is_the_station_spoken_to),
    ("pcap::a_slow_recording_loses_nothing", &[], a_slow_recording_loses_nothing),
    ("pcap::tshark_reads_our_recordings", WIRESHARK, tshark_reads_our_recordings),
    ("pcap::only_an_earlier_recording_is_replaced", &[], only_an_earlier_recording_is_replaced),
    ("pcap::closed_destinations_linger_then_free", &[], closed_destinations_linger_then_free),
    ("pcap::refusals_name_the_fix", &[], refusals_name_the_fix),
];

pub(crate) const ETHERNET: u32 = 1;
pub(crate) const IPOIB: u32 = 242;
pub(crate) const FILE_HEADER: usize = 24;

/// A temporary folder.
pub(crate) struct Folder(tempfile::TempDir);

impl Folder {
    pub(crate) fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub(crate) fn path(&self, name: &str) -> String {
        self.0.path().join(name).display().to_string()
    }

    pub(crate) fn write(&self, name: &str, bytes: &[u8]) -> String {
        fs::write(self.path(name), bytes).unwrap();
        self.path(name)
    }

    /// Has Wireshark's editor rewrite `file`.
    fn edit(&self, file: &str, arguments: &str) -> String {
        let edited = self.path(arguments);
        output(Command::new("editcap").args(arguments.split(' ')).args([file, &edited]));
        edited
    }
}

/// A classic pcap file.
pub(crate) fn classic(link_type: u32, frames: &[Vec<u8>], big_endian: bool) -> Vec<u8> {
    let word = |word: u32| if big_endian { word.to_be_bytes() } else { word.to_le_bytes() };
    let version = if big_endian { 0x0002_0004 } else { 0x0004_0002 };
    let mut file = [0xa1b2_c3d4, version, 0, 0, 262_144, link_type].map(word).concat();
    for frame in frames {
        file.extend([1, 0, frame.len() as u32, frame.len() as u32].map(word).concat());
        file.extend(frame);
    }
    file
}

fn station(number: u8) -> LinkAddress {
    LinkAddress::from_bytes(&[2, 0, 0, 0, 9, number]).unwrap()
}

fn conversation(count: usize) -> Vec<Vec<u8>> {
    let way = Addressed { from: station(1), to: station(2) };
    (0..count).map(|mark| way.marked(46 + mark % 50, mark)).collect()
}

/// Replays `file` to its end, and gives its frames, the count of those lost, and the port's words.
fn replay(file: &str) -> Result<(Vec<Vec<u8>>, u64, String), String> {
    let mut end =
        End::open(&format!("pcap:{file}"), &options(1, None)).map_err(|it| it.to_string())?;
    let mut frames = Vec::new();
    spin_until("the replay ends", || {
        end.step();
        let arrivals = end.poll_all();
        let ended = arrivals.is_empty() && !end.port.describe().contains("so far");
        frames.extend(arrivals.into_iter().map(|(frame, _)| frame));
        ended
    });
    Ok((frames, end.queues[0].losses()[Loss::RxMalformed], end.port.describe()))
}

fn every_format_gives_the_same_frames() {
    let (folder, frames) = (Folder::new(), conversation(2000));
    let little = folder.write("little", &classic(ETHERNET, &frames, false));
    let big = folder.write("big", &classic(ETHERNET, &frames, true));
    let edited =
        ["-F nsecpcap", "-F pcapng", "-F pcapng -a 2:remark"].map(|how| folder.edit(&big, how));
    for file in [&little, &big].into_iter().chain(&edited) {
        let (replayed, lost, _) = replay(file).unwrap();
        assert!(replayed == frames && lost == 0, "{file}");
    }
    let two_sections = folder.write("joined", &fs::read(&edited[1]).unwrap().repeat(2));
    assert!(replay(&two_sections).unwrap().0 == [&frames[..], &frames].concat());
}

fn a_cut_file_gives_its_whole_frames() {
    let (folder, frames) = (Folder::new(), conversation(3));
    let (two, three) = (classic(ETHERNET, &frames[..2], false), classic(ETHERNET, &frames, false));
    for len in [two.len() + 1, two.len() + 16, three.len() - 1] {
        let (replayed, lost, words) = replay(&folder.write("cut", &three[..len])).unwrap();
        assert_eq!((&replayed[..], lost), (&frames[..2], 1));
        assert!(words.contains("read 2 frames") && words.contains("cut short"), "{words}");
    }
}

fn unusable_frames_are_counted() {
    let (folder, mut frames) = (Folder::new(), conversation(10));
    frames.splice(1..1, [vec![0; 13], vec![0; 60_000]]);
    let whole = folder.write("whole", &classic(ETHERNET, &frames, false));
    assert_eq!(replay(&whole).map(|(frames, lost, _)| (frames, lost)), Ok((conversation(10), 2)));
    for how in ["-F pcap -s 63", "-F pcapng -s 63"] {
        let (replayed, lost, words) = replay(&folder.edit(&whole, how)).unwrap();
        assert_eq!((replayed, lost), (conversation(4), 8));
        assert!(words.contains("-s 0"), "{words}");
    }
}

fn damage_never_panics_or_hangs() {
    let folder = Folder::new();
    let classic = folder.write("classic", &classic(ETHERNET, &conversation(2), false));
    let mut random = fastrand::Rng::with_seed(1);
    for clean in [folder.edit(&classic, "-F pcapng -a 1:remark"), classic] {
        let clean = fs::read(clean).unwrap();
        let refusals = (0..clean.len()).filter(|&at| {
            let mut damaged = clean.clone();
            damaged[at] = random.choice([0, 0xff, clean[at] ^ 4, clean[at] ^ 0x80]).unwrap();
            let outcome = replay(&folder.write("damaged", &damaged));
            outcome.map(|(frames, ..)| assert!(frames.len() <= 2)).is_err()
        });
        assert!((1..clean.len() / 2).contains(&refusals.count()));
    }
}

fn the_port_is_the_station_spoken_to() {
    let folder = Folder::new();
    let everyone = LinkAddress::from_bytes(&[0xff; 6]).unwrap();
    let frames = [(station(1), everyone), (station(2), station(1)), (station(1), station(2))];
    let frames = frames.map(|(from, to)| Addressed { from, to }.marked(46, 0));
    let file = folder.write("resolving", &classic(ETHERNET, &frames, false));
    let address = |option: &str| {
        End::open(&format!("pcap:{file}{option}"), &options(1, None)).unwrap().status().address
    };
    assert_eq!(address(""), station(2));
    assert_eq!(address(",address=02:00:00:00:09:01"), station(1));
}

/// The core echoes each frame three times, and both threads sleep whenever they can.
fn a_slow_recording_loses_nothing() {
    let (folder, frames) = (Folder::new(), conversation(30_000));
    let (input, out) = (folder.write("in", &classic(ETHERNET, &frames, false)), folder.path("out"));
    let spec: PortSpec = format!("pcap:{input},out={out}").parse().unwrap();
    let mut opened = spec.open(&options(1, None)).unwrap();
    let (seed, stop) = (opened.queues.remove(0), AtomicBool::new(false));
    thread::scope(|scope| {
        scope.spawn(|| {
            while !stop.load(Ordering::Relaxed) {
                if is_readable(&[opened.port.descriptor()], Duration::from_millis(50)) {
                    while opened.port.service().is_zero() {}
                }
            }
        });
        let pool = Pool::map(4 * MAX_BURST).unwrap();
        let (mut queue, mut seen, mut woken) = (seed(&pool).unwrap(), 0, true);
        let mut burst = Burst::new();
        while seen < frames.len() && woken && burst.is_empty() {
            woken = !queue.arm() || is_readable(&[queue.descriptor()], Duration::from_secs(20));
            queue.disarm();
            let mut arrived = Burst::new();
            queue.receive(&mut arrived, MAX_BURST);
            seen += arrived.len();
            for packet in arrived.iter().flat_map(|packet| [packet; 3]) {
                let mut buffer = pool.take().unwrap();
                buffer.extend_from_slice(packet);
                burst.push(pollwire_pmd::Packet::new(buffer, Flags::default()));
            }
            queue.transmit(&mut burst);
        }
        stop.store(true, Ordering::Relaxed);
        assert!(woken && burst.is_empty());
    });
    drop(opened);
    assert!(replay(&out).unwrap().0.iter().eq(frames.iter().flat_map(|frame| [frame; 3])));
}

fn peer(qpn: u32) -> LinkAddress {
    LinkAddress::Ipoib(IpoibAddress::new(qpn, "fe80::77".parse().unwrap()))
}

fn tshark_reads_our_recordings() {
    let folder = Folder::new();
    for (link_type, to, field, expected) in [
        (ETHERNET, station(7), "eth.dst", "02:00:00:00:09:07"),
        (IPOIB, peer(0x123), "ipoib.dgid", "fe80::77"),
    ] {
        let (input, out) = (folder.write("in", &classic(link_type, &[], true)), folder.path("out"));
        let mut end = End::open(&format!("pcap:{input},out={out}"), &options(1, None)).unwrap();
        let frame = Addressed { from: end.status().address, to }.udp(false, 4000, 10);
        let mut burst = end.burst(0, to, &[frame], Flags::UNFILLED);
        end.queues[0].transmit(&mut burst);
        drop(end);
        let mut tshark = Command::new("tshark");
        tshark.args(["-n", "-r", &out, "-o", "udp.check_checksum:true", "-T", "fields"]);
        tshark.args(["-e", field, "-e", "ip.dst", "-e", "udp.checksum.status"]);
        assert_eq!(output(&mut tshark), format!("{expected}\t198.18.0.2\t1\n"));
    }
}

fn only_an_earlier_recording_is_replaced() {
    let (folder, bytes) = (Folder::new(), classic(ETHERNET, &conversation(3), false));
    let [input, other] = ["in", "other"].map(|name| folder.write(name, &bytes));
    fs::hard_link(&input, folder.path("alias")).unwrap();
    let spec = |out: &str| format!("pcap:{input},out={}", folder.path(out));
    let first = End::open(&spec("out"), &options(1, None)).unwrap();
    for (out, expected) in [
        ("alias", "is the capture being replayed"),
        ("other", "is not an earlier recording"),
        ("out", "in use by another port"),
        ("absent/out", "cannot be written"),
    ] {
        let message = refusal(&spec(out), &options(1, None));
        assert!(message.contains(expected), "{message}");
    }
    assert!([&input, &other].iter().all(|file| fs::read(file).unwrap() == bytes));
    assert_eq!(fs::metadata(folder.path("out")).unwrap().mode() & 0o077, 0);
    drop(first);
    End::open(&spec("out"), &options(1, None)).unwrap();
}

fn closed_destinations_linger_then_free() {
    let folder = Folder::new();
    let spec = format!("pcap:{}", folder.write("in", &classic(IPOIB, &[], false)));
    let mut end = End::open(&spec, &options(1, None)).unwrap();
    let queue = &mut end.queues[0];
    let names: Vec<_> = (0..100).map_while(|qpn| queue.open_destination(&peer(qpn))).collect();
    assert_eq!(names.len(), 64);
    queue.close_destination(names[5]);
    queue.maintain(Instant::from_millis(999));
    assert_eq!(queue.open_destination(&peer(100)), None);
    queue.maintain(Instant::from_millis(1000));
    assert_eq!(queue.open_destination(&peer(100)), Some(names[5]));
    assert_eq!(queue.open_destination(&peer(5)), None);
}

fn refusals_name_the_fix() {
    let folder = Folder::new();
    let ethernet = folder.write("ethernet", &classic(ETHERNET, &[], false));
    for (file, expected) in [
        (folder.path("absent"), "check the path"),
        (folder.path(""), "not a regular file"),
        (folder.write("empty", b""), "is empty"),
        (folder.write("text", b"12:00:00 IP 198.18.0.1 > 198.18.0.2"), "neither pcap nor pcapng"),
        (folder.write("gzip", &[0x1f, 0x8b, 8, 0, 0]), "unpack it first"),
        (folder.write("stub", &classic(ETHERNET, &[], false)[..10]), "cut short"),
        (folder.write("any", &classic(113, &[], false)), "not on `any`"),
        (format!("{ethernet},address={}", peer(1)), "write 6 bytes"),
        (format!("{ethernet},out=/dev/full"), "No space left"),
    ] {
        let message = replay(&file).unwrap_err();
        assert!(message.contains(expected), "{message}");
    }
}
