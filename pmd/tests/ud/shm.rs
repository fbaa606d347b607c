//! What is particular to `shm`.

use std::io::IoSlice;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::process::{self, Command};
use std::sync::Barrier;
use std::time::Duration;
use std::{env, fs, thread};

use pollwire_pmd::{Checksum, Flags, LinkAddress, Loss, OpenOptions, PortSpec};
use pollwire_rig::{Child, wait_until};
use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};
use rustix::net::{
    self, AddressFamily, SendAncillaryBuffer, SendAncillaryMessage, SendFlags, SocketAddrUnix,
    SocketType,
};
use rustix::process::Signal;

use crate::common::{End, frame, is_readable};
use crate::host::udp_frames;

/// A fabric that no other test is on.
fn fabric() -> String {
    let test = thread::current().name().unwrap().replace("::", ".");
    format!("shm:{}-{}", &test[..test.len().min(48)], process::id())
}

fn pair(first: &str, second: &str) -> (End, End) {
    let mut first = End::host(&format!("{},{first}", fabric()));
    let second = End::host(&format!("{},{second}", fabric()));
    first.step(0);
    (first, second)
}

fn files() -> Vec<fs::DirEntry> {
    let name = format!("-{}-", &fabric()[4..]);
    let entries = fs::read_dir("/dev/shm").unwrap().flatten();
    entries.filter(|entry| entry.file_name().to_string_lossy().contains(&name)).collect()
}

#[test]
fn every_length_crosses_in_each_layout_with_and_without_a_grh() {
    for (sender, receiver) in [("", ""), ("", "rx=flat"), ("grh=on", ""), ("grh=on", "rx=flat")] {
        let (mut a, mut b) = pair(sender, receiver);
        let frames: Vec<_> = (4..=4096).map(|len| frame(len, 0)).collect();
        for frames in frames.chunks(100) {
            frames.iter().for_each(|frame| a.send(b.address(), frame));
            assert!(b.frames() == frames);
        }
        a.send(b.address(), &frame(3, 0));
        a.send(b.address(), &frame(4097, 0));
        assert_eq!((b.frames().len(), a.lost(Loss::TxBadLength)), (0, 2));
    }
}

#[test]
fn a_first_broadcast_reaches_those_already_there_and_can_be_answered() {
    let mut old: Vec<_> = (0..12).map(|_| End::host(&fabric())).collect();
    let mut new = End::host(&fabric());
    new.send(new.broadcast(), &frame(60, 0));
    let multicast = Flags { multicast: true, ..Flags::default() };
    for host in &mut old {
        assert_eq!(host.receive(0), [(frame(60, 0), multicast)]);
        host.send(new.address(), &frame(60, 1));
    }
    assert_eq!(new.receive(0), vec![(frame(60, 1), Flags::default()); 12]);
    assert!(new.port.describe().ends_with("other ports: 12"));
}

#[test]
fn ports_that_start_together_hear_each_other_once() {
    let (fabric, barrier) = (fabric(), Barrier::new(6));
    thread::scope(|scope| {
        for mark in 0..6 {
            let (fabric, barrier) = (&fabric, &barrier);
            scope.spawn(move || {
                barrier.wait();
                let mut host = End::host(fabric);
                barrier.wait();
                host.step(0);
                host.send(host.broadcast(), &frame(60, mark));
                barrier.wait();
                assert_eq!(host.frames().len(), 5);
            });
        }
    });
}

#[test]
fn a_window_of_512_kib_fits_and_a_full_ring_holds_up_nobody_else() {
    let (mut a, mut b) = pair("", "");
    let mut c = End::host(&fabric());
    a.step(0);
    for mss in [4052, 1460, 4052, 1460] {
        let segments = (512_usize << 10).div_ceil(mss);
        (0..segments).for_each(|mark| a.send(b.address(), &frame(mss + 44, mark)));
        assert_eq!(b.frames().len(), segments);
    }
    (0..2000).for_each(|mark| a.send(b.address(), &frame(64, mark)));
    a.send(c.address(), &frame(64, 0));
    assert_eq!(c.frames(), [frame(64, 0)]);
    let kept = 2000 - a.lost(Loss::TxPeerFull) as usize;
    assert!(kept < 2000 && b.frames() == (0..kept).map(|mark| frame(64, mark)).collect::<Vec<_>>());
    a.send(b.address(), &frame(64, 0));
    assert_eq!(b.frames(), [frame(64, 0)]);
}

#[test]
fn keys_match_as_on_infiniband() {
    for (sender, receiver, admitted) in [
        ("pkey=0x8001", "pkey=0x8001", true),
        ("pkey=0x0001", "pkey=0x8001", true),
        ("pkey=0x8001", "pkey=0x0001", true),
        ("pkey=0x0001", "pkey=0x0001", false),
        ("pkey=0x8001", "pkey=0x8002", false),
        ("qkey=1", "qkey=2", false),
    ] {
        let (mut a, mut b) = pair(sender, receiver);
        a.send(b.address(), &frame(64, 0));
        let outcome = (b.frames().len(), b.lost(Loss::RxWrongKey));
        assert_eq!(outcome, if admitted { (1, 0) } else { (0, 1) }, "{sender} to {receiver}");
    }
}

#[test]
fn only_a_first_queue_that_has_joined_hears_a_group() {
    let options = OpenOptions { queues: 2, ..Default::default() };
    let [mut a, mut b] = [(); 2].map(|()| End::open(&fabric(), &options).unwrap());
    a.step(0);
    let group = a.broadcast().for_group("239.1.2.3".parse().unwrap());
    a.queues[0].join(&group);
    for joined in [false, true, false] {
        if joined {
            b.queues[0].join(&group)
        } else {
            b.queues[0].leave(&group)
        }
        a.send_from(1, group, &frame(200, 0), Flags::default());
        assert_eq!((b.frames().len(), b.receive(1).len()), (joined.into(), 0));
    }
    assert_eq!((a.frames().len(), a.lost(Loss::RxOwnEcho)), (0, 3));
    a.send(b.queues[1].status().address, &frame(64, 0));
    assert_eq!((b.frames().len(), b.receive(1).len()), (0, 1));
}

#[test]
fn checksum_status_crosses_unchanged_unless_either_side_is_off() {
    let [unfilled, filled] = udp_frames();
    let verified = Flags { header: Checksum::Verified, ..Flags::default() };
    let sent = [
        (unfilled, Flags::UNFILLED),
        (filled.clone(), verified),
        (filled.clone(), Flags::default()),
    ];
    for (sender, receiver) in [("", ""), ("csum=off", ""), ("", "csum=off")] {
        let (mut a, mut b) = pair(sender, receiver);
        sent.iter().for_each(|(frame, flags)| a.send_from(0, b.address(), frame, *flags));
        match sender == receiver {
            true => assert_eq!(b.receive(0), sent),
            false => assert_eq!(b.receive(0), vec![(filled.clone(), Flags::default()); 3]),
        }
    }
}

#[test]
fn a_frame_longer_than_the_receivers_mtu_is_a_counted_drop() {
    let (mut a, mut b) = pair("mtu=9000", "mtu=2044");
    [9004, 2049, 2048].iter().for_each(|&len| a.send(b.address(), &frame(len, 0)));
    assert_eq!((b.frames(), b.lost(Loss::RxMalformed)), (vec![frame(2048, 0)], 2));
}

#[test]
fn a_sleeper_is_woken_by_a_newcomer_and_by_each_frame() {
    let mut a = End::host(&fabric());
    assert!(a.queues[0].arm());
    let mut b = End::host(&fabric());
    assert!(is_readable(&[a.port.descriptor()], Duration::ZERO));
    a.port.service();
    assert!(!is_readable(&[a.port.descriptor()], Duration::ZERO));
    // More wake-ups than a socket can hold.
    for _ in 0..1000 {
        assert!(is_readable(&[a.queues[0].descriptor()], Duration::ZERO));
        a.queues[0].disarm();
        a.frames();
        assert!(a.queues[0].arm() && !is_readable(&[a.queues[0].descriptor()], Duration::ZERO));
        b.send(a.address(), &frame(64, 0));
    }
    a.queues[0].disarm();
    assert!(!a.queues[0].arm());
}

#[test]
fn the_last_words_of_a_peer_are_delivered() {
    let (mut a, mut b) = pair("", "");
    b.send(a.address(), &frame(64, 0));
    drop(b);
    assert_eq!(a.frames(), [frame(64, 0)]);
}

#[test]
fn a_killed_peer_becomes_unreachable_and_leaves_nothing() {
    if let Ok(fabric) = env::var("VICTIM_ON") {
        let mut victim = End::host(&fabric);
        victim.send(victim.broadcast(), victim.address().as_bytes());
        return thread::sleep(Duration::from_secs(60));
    }
    let mut survivor = End::host(&fabric());
    // Under user-mode emulation, the kernel cannot start this program by itself.
    let mut command = Command::new("env");
    command.args(env::var("POLLWIRE_EMULATOR").unwrap_or_default().split_whitespace());
    command.arg(env::current_exe().unwrap());
    let mut victim =
        Child::spawn(command.arg(thread::current().name().unwrap()).env("VICTIM_ON", fabric()));
    let mut heard = Vec::new();
    wait_until("the victim speaks", || {
        heard = survivor.frames();
        !heard.is_empty()
    });
    let address = LinkAddress::from_bytes(&heard[0]).unwrap();
    survivor.send(address, &frame(64, 0));
    assert_eq!(files().len(), 2);

    victim.signal(Signal::KILL);
    victim.wait();
    wait_until("its entry goes", || {
        survivor.step(0);
        files().len() == 1 && survivor.port.describe().ends_with("other ports: 0")
    });
    survivor.send(address, &frame(64, 0));
    assert_eq!(survivor.lost(Loss::TxUnreachable), 1);
    let pool = survivor.pool.clone();
    drop(survivor);
    assert_eq!((files().len(), pool.available()), (0, pool.capacity()));
}

/// Joins the fabric by hand as a peer whose memory is `memory`.
fn greet(greeting: &[u8], memory: &fs::File) -> OwnedFd {
    let socket = net::socket(AddressFamily::UNIX, SocketType::SEQPACKET, None).unwrap();
    net::connect(&socket, &SocketAddrUnix::new(files()[0].path()).unwrap()).unwrap();
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let (mut control, rights) = (SendAncillaryBuffer::new(&mut space), [memory.as_fd()]);
    control.push(SendAncillaryMessage::ScmRights(&rights));
    net::sendmsg(&socket, &[IoSlice::new(greeting)], &mut control, SendFlags::empty()).unwrap();
    socket
}

const GREETING: &[u8] = b"pollwire\0\x01\0\x07\0\0\0\x02";

fn memory(len: u64, seals: SealFlags) -> fs::File {
    let file = fs::File::from(memfd_create("peer", MemfdFlags::ALLOW_SEALING).unwrap());
    file.set_len(len).unwrap();
    fcntl_add_seals(&file, seals).unwrap();
    file
}

#[test]
fn a_peer_whose_memory_could_fault_is_refused() {
    let mut host = End::host(&fabric());
    for (greeting, len, seals, peers) in [
        (GREETING, 4 << 20, SealFlags::empty(), 0),
        (GREETING, 4096, SealFlags::SHRINK, 0),
        (&GREETING[1..], 4 << 20, SealFlags::SHRINK, 0),
        (GREETING, 4 << 20, SealFlags::SHRINK, 1),
    ] {
        let _socket = greet(greeting, &memory(len, seals));
        host.frames();
        assert!(host.port.describe().ends_with(&format!("other ports: {peers}")));
    }
}

#[test]
fn a_peer_that_scribbles_on_its_rings_harms_nobody_else() {
    let mut host = End::host(&fabric());
    let memory = memory(4 << 20, SealFlags::SHRINK);
    let _socket = greet(GREETING, &memory);
    let mut honest = End::host(&fabric());
    let mut random = fastrand::Rng::with_seed(1);
    let mut delivered = 0;
    for lap in 0..8 {
        // The ring starts with three fields of 16 words, and goes on with 1024 slots of 16.
        let mut words: Vec<_> = (0..300_000).map(|_| random.u64(..)).collect();
        words[0] = 0xffff_0000_0b1b;
        for slot in 0..1024 {
            let len = [random.u64(..1 << 16), random.u64(..4200), random.u64(..130)][slot % 3];
            let number = (lap * 1024 + slot + 1) as u64;
            words[(3 + slot) * 16] = random.u64(..) << 48 | len << 32 | number;
        }
        let bytes: Vec<_> = words.iter().flat_map(|word| word.to_ne_bytes()).collect();
        memory.write_all_at(&bytes, 0).unwrap();
        let frames = host.frames();
        assert!(frames.iter().all(|frame| (4..=4096).contains(&frame.len())));
        delivered += frames.len();
        host.send(host.broadcast(), &frame(4096, lap));
        assert_eq!(honest.frames(), [frame(4096, lap)]);
    }
    assert!(delivered > 1000 && host.lost(Loss::RxMalformed) > 1000);
}

#[test]
fn bad_specifications_name_the_fix() {
    for (spec, expected) in [
        ("shm:a/b", "letters, digits"),
        ("shm:a,mtu=9001", "68 to 9000"),
        ("shm:a,pkey=0x8000", "names no partition"),
        ("shm:a,mtu=\x1b[2J", r#""mtu=\u{1b}[2J" holds a control character"#),
        ("shm:a,rx=wide", "scatter or flat"),
    ] {
        let error = spec.parse::<PortSpec>().unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
    let options = OpenOptions { mtu: Some(9000), ..Default::default() };
    assert!(End::open(&fabric(), &options).err().unwrap().fix.contains("mtu="));
}
