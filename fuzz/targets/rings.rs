//! The rings of memif and `shm`, written by a peer that misbehaves.

#![cfg_attr(fuzzing, no_main)]

#[path = "../../pmd/tests/common/mod.rs"]
mod common;
#[allow(dead_code)]
#[path = "../../pmd/tests/memif"]
mod memif {
    pub(crate) mod end;
    pub(crate) mod handshake;
}
#[allow(dead_code)]
#[path = "../../pmd/tests/ud/host.rs"]
mod host;

use std::collections::VecDeque;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use common::{End, frame};
use end::new_socket;
use memif::end;
use memif::handshake::{memory, say};
use pollwire_fuzz::{Input, noise, target};
use pollwire_hugepages::CAPACITY;
use pollwire_pmd::ud::Receive;
use pollwire_pmd::{IpoibAddress, LinkAddress, Loss, MAX_BURST};
use rustix::fs::SealFlags;
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketType};

target!(run, noise, rounds = 150);

fn run(input: &mut Input) {
    if input.bool() { shm(input) } else { memif(input) }
}

/// A real server and client talk, while a third hand writes in the memory that they share.
fn memif(input: &mut Input) {
    let (socket, buffer) = (new_socket(), input.pick(&[2048, 128, 1000]));
    let client = format!("{socket},role=client,slots=16,buffer={buffer}");
    let mut ends = [End::memif(&socket), End::memif(&client)];
    assert!((0..30).any(|_| ends.each_mut().map(End::turn) == [true; 2]));
    let shared = memif_memory();
    let size = shared.metadata().unwrap().len();
    // What each end has yet to receive, for as long as nobody has meddled.
    let mut awaited = Some([VecDeque::new(), VecDeque::new()]);
    while input.has_more() {
        let (side, step) = (input.below(2), input.below(8));
        let end = &mut ends[side];
        match step {
            0..3 => {
                let len = input.pick(&[60, 14, 64, 65, 128, 129, 1500, 2049, 9014]);
                let frames: Vec<_> =
                    (0..input.pick(&[1, 3, 20])).map(|at| frame(len, at)).collect();
                let mut burst = end.burst(0, end.status().broadcast, &frames, Default::default());
                let lost = |end: &End| end.queues[0].losses().values().sum::<u64>() as usize;
                let before = lost(end);
                end.queues[0].transmit(&mut burst);
                if let Some(awaited) = &mut awaited {
                    let sent = frames.len() - burst.len() - (lost(end) - before);
                    awaited[1 - side].extend(frames.into_iter().take(sent));
                }
            }
            3 | 4 => {
                for frame in end.poll_frames() {
                    assert!((14..=CAPACITY).contains(&frame.len()));
                    if let Some(awaited) = &mut awaited {
                        assert!(awaited[side].pop_front() == Some(frame));
                    }
                }
            }
            5 => _ = (end.queues[0].arm(), end.queues[0].disarm()),
            _ => {
                meddle(input, &shared, side as u64 * size / 2, size as u32);
                awaited = None;
            }
        }
        assert!(end.turn());
        assert_eq!(end.pool.available(), end.pool.capacity());
    }
}

/// The memory of the one memif that this process has open.
fn memif_memory() -> File {
    let mut paths = fs::read_dir("/proc/self/fd").unwrap().map(|entry| entry.unwrap().path());
    let is_it = |target: std::path::PathBuf| target.to_string_lossy().contains("pollwire-memif");
    let path = paths.find(|path| fs::read_link(path).is_ok_and(is_it)).unwrap();
    File::options().read(true).write(true).open(path).unwrap()
}

/// Changes a counter or a descriptor of the memif ring at `ring`.
fn meddle(input: &mut Input, shared: &File, ring: u64, size: u32) {
    let slot = ring + 128 + 16 * input.below(16) as u64;
    let (at, bytes) = match input.below(8) {
        step @ 0..3 => {
            // The head, the tail and the flags.
            let at = ring + [6, 64, 4][step];
            let mut old = [0; 2];
            shared.read_exact_at(&mut old, at).unwrap();
            let leap = input.pick(&[1, 2, 15, 16, 17, 0x8000, u16::MAX]);
            (at, u16::from_ne_bytes(old).wrapping_add(leap).to_ne_bytes().to_vec())
        }
        // Its flags and its region.
        step @ (3 | 4) => {
            (slot + 2 * (step as u64 - 3), u16::from(input.u8()).to_ne_bytes().into())
        }
        // Its length and its offset.
        step => {
            let base = input.pick(&[0, 2048, 9000, 16_000, size - 2048, size, size / 2, 1 << 31]);
            let value = base.wrapping_add_signed((input.u8() as i8).into());
            (slot + 4 + 4 * (step as u64 % 2), value.to_ne_bytes().into())
        }
    };
    shared.write_all_at(&bytes, at).unwrap();
}

/// The layout of an `shm` ring: three fields, the slots and the bulk area.
const SLOT: u64 = 128;
const FIRST_SLOT: u64 = 3 * SLOT;
const BULK_AT: u64 = FIRST_SLOT + 1024 * SLOT;
const BULK: u64 = 1 << 20;
const SECOND_RING: u64 = BULK_AT + BULK + SLOT + Receive::ROOM as u64;

/// A peer made by hand joins a fabric, where an honest one must go on being served.
fn shm(input: &mut Input) {
    let fabric = format!("fuzz-{}", std::process::id());
    let options = input.pick(&["", "rx=flat", "csum=off", "mtu=9000", "grh=on"]);
    let mut host = End::host(&format!("shm:{fabric},{options}"));
    let shared = File::from(memory(SealFlags::SHRINK));
    shared.set_len(4 << 20).unwrap();
    let entries = fs::read_dir("/dev/shm").unwrap().map(|entry| entry.unwrap().path());
    let name = format!("-{fabric}-");
    let entry = entries.into_iter().find(|path| path.to_string_lossy().contains(&name)).unwrap();
    let socket = net::socket(AddressFamily::UNIX, SocketType::SEQPACKET, None).unwrap();
    net::connect(&socket, &SocketAddrUnix::new(entry).unwrap()).unwrap();
    // Its LID is one that no port takes.
    let mut greeting = b"pollwire\0\x01\xc0\x07\0\0\0\x02".to_vec();
    input.damage(&mut greeting);
    say(&socket, (greeting, Some(shared.try_clone().unwrap().into()))).unwrap();
    let rogue = IpoibAddress::new(2, "fe80::273:686d:0:c007".parse().unwrap());
    let put = |at: u64, word: u64| shared.write_all_at(&word.to_ne_bytes(), at).unwrap();
    put(0, 0xffff_0000_0b1b);
    host.step(0);

    let (mut number, mut bulk, mut arrived) = (0, 0, 0);
    while input.has_more() {
        match input.below(8) {
            0..3 => {
                let len = input.pick(&[0, 60, 120, 4096, 9004, 16_000, 65_535 - 255]);
                let (len, bits) = (len + u64::from(input.u8()), u64::from(input.u16()));
                let has_grh = bits & 16 != 0;
                let bytes = input.bytes();
                shared.write_all_at(bytes, BULK_AT + bulk % BULK + 36).unwrap();
                for _ in 0..input.pick(&[1, 1, 1, 3, 17, 70]) {
                    put(FIRST_SLOT + number % 1024 * SLOT, bits << 48 | len << 32 | (number + 1));
                    number += 1;
                    if has_grh || len > 120 {
                        bulk += (len + if has_grh { 76 } else { 12 }).next_multiple_of(64);
                    }
                }
            }
            3 => {
                let at = input.pick(&[0, SECOND_RING]) + SLOT * input.below(4) as u64;
                put(at, u64::from(input.u32()) << 32 | u64::from(input.u32()));
            }
            4 => {
                let to = input.pick(&[LinkAddress::Ipoib(rogue), host.broadcast()]);
                let frame = frame(input.pick(&[4, 120, 121, 4096]), 0);
                let mut burst = host.burst(0, to, &[&frame[..]; MAX_BURST], Default::default());
                host.queues[0].transmit(&mut burst);
            }
            5 => _ = (host.queues[0].arm(), say(&socket, (vec![0], None)), host.queues[0].disarm()),
            _ => {
                let frames = host.frames();
                let longest = 4 + usize::from(host.queues[0].status().mtu);
                assert!(frames.iter().all(|frame| (4..=longest).contains(&frame.len())));
                arrived += frames.len() as u64;
            }
        }
    }
    arrived += host.frames().len() as u64;
    let lost = [Loss::RxMalformed, Loss::RxWrongKey].map(|loss| host.lost(loss));
    assert!(arrived + lost[0] + lost[1] <= number + 8, "frames came from nowhere");

    let mut honest = End::host(&format!("shm:{fabric}"));
    honest.send(host.address(), &frame(500, 1));
    assert_eq!(host.frames(), [frame(500, 1)]);
    host.send(honest.address(), &frame(500, 2));
    assert_eq!(honest.frames(), [frame(500, 2)]);
    let pool = host.pool.clone();
    drop(host);
    assert_eq!(pool.available(), pool.capacity());
}
