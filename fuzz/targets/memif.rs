//! The memif handshake: any messages and descriptors, at a server and at a client.

#![cfg_attr(fuzzing, no_main)]

#[path = "../../pmd/tests/common/mod.rs"]
mod common;
#[allow(dead_code)]
#[path = "../../pmd/tests/memif"]
mod memif {
    pub(crate) mod end;
    pub(crate) mod handshake;
}

use std::fs;
use std::os::fd::OwnedFd;

use common::{End, frame};
use end::new_socket;
use memif::end;
use memif::handshake::{SIZE, Step, dial, init, memory, message, region, ring, say};
use pollwire_fuzz::{Input, target};
use rustix::event::{EventfdFlags, eventfd};
use rustix::fs::SealFlags;
use rustix::net::{self, AddressFamily, RecvFlags, SocketAddrUnix, SocketType};

target!(run, seeds, rounds = 200);

/// A whole handshake with a server, and one with a client.
fn seeds() -> Vec<Vec<u8>> {
    let script = |role, steps: &[u8]| {
        [role].into_iter().chain(steps.iter().flat_map(|&step| [step, 0, 0, 0])).collect()
    };
    vec![script(0, &[0, 1, 2, 3, 4, 8]), script(1, &[5, 6, 6, 6, 6, 7, 8])]
}

fn run(input: &mut Input) {
    let descriptors = || fs::read_dir("/proc/self/fd").unwrap().count();
    let before = descriptors();
    if input.bool() {
        be_a_server(input)
    } else {
        be_a_client(input)
    }
    assert_eq!(descriptors(), before, "a descriptor has leaked");
}

fn be_a_client(input: &mut Input) {
    let socket = new_socket();
    let mut server = End::try_memif(&socket, 2).unwrap();
    let mut channel = dial(&socket);
    let mut abandoned = Vec::new();
    while input.has_more() {
        if !converse(input, &mut server, &channel) && abandoned.len() < 8 {
            abandoned.push(std::mem::replace(&mut channel, dial(&socket)));
        }
    }
    drop((channel, abandoned));
    (0..300).for_each(|_| _ = server.turn());
    assert!(!server.turn(), "the link outlived its client");
    let mut client = End::try_memif(&format!("{socket},role=client,slots=16"), 2).unwrap();
    assert!((0..30).any(|_| server.turn() & client.turn()), "{}", server.port.describe());
    server.exchange(&mut client);
}

fn be_a_server(input: &mut Input) {
    let socket = new_socket();
    let listener = net::socket(AddressFamily::UNIX, SocketType::SEQPACKET, None).unwrap();
    let address = SocketAddrUnix::new_abstract_name(&socket.as_bytes()[1..]).unwrap();
    net::bind(&listener, &address).and_then(|()| net::listen(&listener, 1)).unwrap();
    let mut client = End::try_memif(&format!("{socket},role=client,slots=16"), 2).unwrap();
    client.turn();
    let channel = net::accept(&listener).unwrap();
    while input.has_more() && converse(input, &mut client, &channel) {}
    drop(channel);
    assert!((0..30).any(|_| !client.turn()), "the link outlived its server");
}

/// Says one thing, and uses the link whatever its state. Returns whether the call goes on.
fn converse(input: &mut Input, end: &mut End, channel: &OwnedFd) -> bool {
    let (mut bytes, mut file) = step(input);
    input.damage(&mut bytes);
    match input.below(16) {
        11 => file = None,
        12 => file = Some(memory(SealFlags::SHRINK)),
        13 => file = Some(memory(SealFlags::empty())),
        14 => file = Some(std::io::pipe().unwrap().1.into()),
        15 => file = Some(eventfd(0, EventfdFlags::SEMAPHORE).unwrap()),
        _ => {}
    }
    let was_heard = say(channel, (bytes, file)).is_ok();
    end.turn();
    end.turn();
    end.try_send(input.below(2), &frame(60, 0));
    end.poll_frames();
    end.queues.iter_mut().for_each(|queue| _ = (queue.arm(), queue.disarm()));
    assert_eq!(end.pool.available(), end.pool.capacity());
    assert!(!end.port.describe().contains(char::is_control), "{:?}", end.port.describe());
    while let Ok((_, len @ 1..)) = net::recv(channel, &mut [0; 256], RecvFlags::DONTWAIT) {
        assert_eq!(len, 128);
    }
    was_heard
}

fn step(input: &mut Input) -> Step {
    match input.below(14) {
        0 => init(0x200, 0),
        1 => region(SIZE, Some(memory(SealFlags::SHRINK))),
        2 => ring(0, 0, 0, 4),
        3 => ring(1, 0, 0, 4),
        4 => message(6, &[], None),
        5 => message(
            2,
            &[&[b'x'; 32], &[0x200_u16, 0x200].map(u16::to_ne_bytes).concat(), &[0; 6], &[10]],
            None,
        ),
        6 => message(1, &[], None),
        7 => message(7, &[], None),
        8 => message(8, &[&[0; 4], b"goodbye"], None),
        9 => ring(input.u8().into(), input.below(3) as u16, input.u16().into(), input.u8() % 16),
        10 => {
            let fields = [&u16::from(input.u8() % 18).to_ne_bytes()[..], &SIZE.to_ne_bytes()];
            message(4, &fields, Some(memory(SealFlags::SHRINK)))
        }
        11 => region(input.u32().into(), Some(memory(SealFlags::SHRINK))),
        _ => message(input.below(10) as u16, &[input.bytes()], None),
    }
}
