//! A client that lies in the handshake. Its messages are laid out here, apart from the driver's.

use std::io::IoSlice;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::thread;

use pollwire_rig::wait_until;
use rustix::event::{EventfdFlags, eventfd};
use rustix::fs::{self, MemfdFlags, OFlags, SealFlags};
use rustix::net::{self, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags};

use crate::common::End;
use crate::end::{connect, new_socket};

pub(crate) const SIZE: u64 = 1 << 16;
const COOKIE: u32 = 0x3e3_1f20;

/// A message's bytes before padding, and its descriptor.
pub(crate) type Step = (Vec<u8>, Option<OwnedFd>);

pub(crate) fn message(kind: u16, fields: &[&[u8]], file: Option<OwnedFd>) -> Step {
    let mut bytes = [&kind.to_ne_bytes()[..], &fields.concat()].concat();
    bytes.resize(128, 0);
    (bytes, file)
}

pub(crate) fn init(version: u16, mode: u8) -> Step {
    message(3, &[&version.to_ne_bytes(), &[0; 4], &[mode]], None)
}

/// Memory with a ring's cookie at offset 0.
pub(crate) fn memory(seals: SealFlags) -> OwnedFd {
    let file = fs::memfd_create("test", MemfdFlags::ALLOW_SEALING).unwrap();
    rustix::io::write(&file, &COOKIE.to_ne_bytes()).unwrap();
    fs::ftruncate(&file, SIZE).unwrap();
    fs::fcntl_add_seals(&file, seals).unwrap();
    file
}

pub(crate) fn region(size: u64, file: Option<OwnedFd>) -> Step {
    message(4, &[&[0; 2], &size.to_ne_bytes()], file)
}

pub(crate) fn ring(to_server: u16, index: u16, offset: u32, log2_slots: u8) -> Step {
    let fields: [&[u8]; _] = [
        &to_server.to_ne_bytes(),
        &index.to_ne_bytes(),
        &[0; 2],
        &offset.to_ne_bytes(),
        &[log2_slots],
    ];
    message(5, &fields, Some(eventfd(0, EventfdFlags::empty()).unwrap()))
}

pub(crate) fn dial(socket: &str) -> OwnedFd {
    let channel = net::socket(net::AddressFamily::UNIX, net::SocketType::SEQPACKET, None).unwrap();
    let address = net::SocketAddrUnix::new_abstract_name(&socket.as_bytes()[1..]).unwrap();
    net::connect(&channel, &address).unwrap();
    channel
}

pub(crate) fn say(channel: &OwnedFd, (bytes, file): Step) -> rustix::io::Result<usize> {
    let files = Vec::from_iter(file.as_ref().map(AsFd::as_fd));
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut ancillary = SendAncillaryBuffer::new(&mut space);
    ancillary.push(SendAncillaryMessage::ScmRights(&files));
    let flags = SendFlags::NOSIGNAL | SendFlags::DONTWAIT;
    net::sendmsg(channel, &[IoSlice::new(&bytes)], &mut ancillary, flags)
}

/// Plays `steps` at `server`, and gives the connection and its last answer.
fn play(
    server: &mut End,
    socket: &str,
    steps: impl IntoIterator<Item = Step>,
) -> (OwnedFd, [u8; 128]) {
    let channel = dial(socket);
    let mut reply = [0; 128];
    let mut hear = |reply: &mut [u8; 128]| {
        wait_until("the server answers", || {
            server.turn();
            net::recv(&channel, &mut *reply, RecvFlags::DONTWAIT).is_ok()
        });
    };
    hear(&mut reply);
    for step in steps {
        say(&channel, step).unwrap();
        hear(&mut reply);
    }
    (channel, reply)
}

/// Plays `steps` at a server, which must refuse the last with `reason`, and then serve a good client.
fn assert_refused(reason: &str, steps: impl IntoIterator<Item = Step>) {
    let socket = new_socket();
    let mut server = End::memif(&socket);
    let (_channel, reply) = play(&mut server, &socket, steps);
    assert!(!server.turn());
    let text = String::from_utf8_lossy(&reply[6..]);
    assert!(reply[..2] == 8u16.to_ne_bytes() && text.contains(reason), "{reason}: {text}");

    let mut client = End::memif(&format!("{socket},role=client"));
    connect([&mut server, &mut client]);
    server.exchange(&mut client);
}

pub(crate) fn unsafe_memory_is_refused() {
    let sealed = || Some(memory(SealFlags::SHRINK));
    for (reason, step) in [
        ("not sealed against shrinking", region(SIZE, Some(memory(SealFlags::GROW)))),
        ("not sealed against shrinking", region(SIZE, Some(std::io::pipe().unwrap().0.into()))),
        ("smaller than announced", region(SIZE + 1, sealed())),
        ("exceeds 4 GiB", region(u64::MAX, sealed())),
        ("os error", region(0, sealed())),
        ("os error", region(SIZE, Some(memory(SealFlags::SHRINK | SealFlags::WRITE)))),
        ("descriptor is missing", region(SIZE, None)),
    ] {
        assert_refused(reason, [init(0x200, 0), step]);
    }
}

pub(crate) fn bad_rings_and_messages_are_refused() {
    let finish = || message(6, &[], None);
    let pipe = Some(std::io::pipe().unwrap().1.into());
    for (reason, steps) in [
        ("outside its region", vec![ring(0, 0, 0, 4), ring(1, 0, 0, 12), finish()]),
        ("outside its region", vec![ring(0, 0, 0, 4), ring(1, 0, u32::MAX - 3, 4), finish()]),
        ("misaligned", vec![ring(0, 0, 0, 4), ring(1, 0, 1, 4), finish()]),
        ("too many slots", vec![ring(0, 0, 0, 4), ring(1, 0, 0, 255), finish()]),
        ("wrong cookie", vec![ring(0, 0, 0, 4), ring(1, 0, 4096, 4), finish()]),
        ("needed each way", vec![ring(0, 0, 0, 4), finish()]),
        ("out of order", vec![ring(0, 1, 0, 4)]),
        ("more rings than cores", vec![ring(0, 0, 0, 4), ring(0, 1, 0, 4)]),
        ("not an eventfd", vec![(ring(0, 0, 0, 4).0, pipe)]),
        ("out of turn", vec![init(0x200, 0)]),
        ("does not speak memif", vec![message(99, &[], None)]),
    ] {
        let opening = [init(0x200, 0), region(SIZE, Some(memory(SealFlags::SHRINK)))];
        assert_refused(reason, opening.into_iter().chain(steps));
    }
    assert_refused("memif 2.0", [init(0x100, 0)]);
    assert_refused("Ethernet mode", [init(0x200, 1)]);
    assert_refused("out of turn", [finish()]);
    assert_refused("does not speak memif", [(vec![3; 5], None)]);
    assert_refused("does not speak memif", [([init(0x200, 0).0, vec![0]].concat(), None)]);
}

pub(crate) fn a_full_and_blocking_eventfd_stalls_no_core() {
    let (memory, bell) = (memory(SealFlags::SHRINK), eventfd(0, EventfdFlags::empty()).unwrap());
    rustix::io::pwrite(&memory, &COOKIE.to_ne_bytes(), 1024).unwrap();
    // The ring to the client wants interrupts, and offers one buffer.
    rustix::io::pwrite(&memory, &1u16.to_ne_bytes(), 6).unwrap();
    rustix::io::pwrite(&memory, &[64u32, 4096].map(u32::to_ne_bytes).concat(), 132).unwrap();
    let steps = [
        init(0x200, 0),
        region(SIZE, Some(memory)),
        (ring(0, 0, 0, 4).0, Some(bell.try_clone().unwrap())),
        ring(1, 0, 1024, 4),
        message(6, &[], None),
    ];
    let core = thread::spawn(move || {
        let socket = new_socket();
        let mut server = End::memif(&socket);
        let _connection = play(&mut server, &socket, steps);
        fs::fcntl_setfl(&bell, OFlags::empty()).unwrap();
        rustix::io::write(&bell, &(u64::MAX - 1).to_ne_bytes()).unwrap();
        assert!(server.turn() && server.try_send(0, &[0; 60]));
        let mut count = [0; 8];
        rustix::io::read(&bell, &mut count).unwrap();
        assert_eq!(count, [0xff; 8], "it was signalled");
    });
    wait_until("the core has sent its frame", || core.is_finished());
    core.join().unwrap();
}

pub(crate) fn silent_callers_keep_nobody_out() {
    let socket = new_socket();
    let mut server = End::memif(&socket);
    let silent = Vec::from_iter((0..200).map(|_| (dial(&socket), server.turn()).0));
    let mut client = End::memif(&format!("{socket},role=client"));
    connect([&mut server, &mut client]);
    server.exchange(&mut client);
    let hung_up = |caller: &&OwnedFd| net::send(caller, &[0], SendFlags::NOSIGNAL).is_err();
    assert!(silent.iter().filter(hung_up).count() >= 200 - 64);
}
