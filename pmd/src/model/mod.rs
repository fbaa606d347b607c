//! The rings and wake-ups that we wrote, under every interleaving and reordering that loom knows.
//!
//! The models drive real ports. Frames are copied through plain pointers, which loom cannot see, so
//! a relaxed witness stands for them: it is sure to be seen just where they are.

pub(crate) mod atomic;
#[path = "../../tests/common/mod.rs"]
mod common;
mod explore;

use std::iter;
use std::os::fd::AsFd;
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use pollwire_hugepages::Pool;

use self::atomic::{AtomicU32, Fences};
use self::common::{End, frame, is_readable, unique_name};
use self::explore::{prove, race};
use crate::{Flags, LinkAddress, OpenOptions, PortSpec, Wakeup};

/// A long frame, of which few fill a ring.
const LONG: usize = 4000;

/// The specifications of a sender and a receiver, with `{}` for their name.
type Medium = [&'static str; 2];

const SHM: Medium = ["shm:{}"; 2];
const MEMIF_SERVER: &str = "memif:@pollwire-{}";
const MEMIF_CLIENT: &str = "memif:@pollwire-{},role=client,slots=16,buffer=4096";

struct Sender {
    end: End,
    to: LinkAddress,
}

impl Sender {
    /// Sends one burst, and says whether all of it went.
    fn send(&mut self, frames: &[Vec<u8>]) -> bool {
        let losses = self.end.queues[0].losses();
        let mut burst = self.end.burst(0, self.to, frames, Flags::default());
        self.end.queues[0].transmit(&mut burst);
        burst.is_empty() && self.end.queues[0].losses() == losses
    }
}

fn connect(medium: Medium) -> (Sender, End) {
    thread_local!(static POOL: Pool = Pool::map(128).unwrap());
    let name = unique_name();
    let options = OpenOptions { mtu: Some(4092), destinations: 4, ..OpenOptions::default() };
    let mut ends = medium.map(|spec| {
        let opened = spec.replace("{}", &name).parse::<PortSpec>().unwrap().open(&options);
        End::start(opened.unwrap(), POOL.with(Pool::clone)).unwrap()
    });
    pollwire_rig::wait_until("the links are up", || {
        (0..16).for_each(|_| ends.iter_mut().for_each(End::serve));
        ends.iter().all(|end| end.status().up)
    });
    let [end, receiver] = ends;
    (Sender { end, to: receiver.status().address }, receiver)
}

/// A counter that one thread advances and the other reads, with no ordering of its own.
fn witness() -> [Rc<AtomicU32>; 2] {
    let witness = Rc::<AtomicU32>::default();
    [Rc::clone(&witness), witness]
}

fn frames_arrive_whole_and_in_order(medium: Medium) -> bool {
    let (mut sender, mut receiver) = connect(medium);
    let frames = [frame(60, 0), frame(LONG, 1), frame(60, 2)];
    let (sent, [written, seen]) = (frames.clone(), witness());
    let (_sender, (mut receiver, mut arrivals, seen)) = race(
        Fences::Dropped,
        move || {
            for (burst, total) in [(&sent[..2], 2), (&sent[2..], 3)] {
                written.store(total, Relaxed);
                assert!(sender.send(burst));
            }
            sender
        },
        move || {
            let arrivals = receiver.poll(0);
            (receiver, arrivals, seen.load(Relaxed))
        },
    );
    let were_written = arrivals.len() <= seen as usize;
    arrivals.extend(receiver.poll(0));
    were_written && arrivals.into_iter().map(|(frame, _)| frame).eq(frames)
}

fn a_slot_is_reused_only_once_it_has_been_read(medium: Medium) -> bool {
    let (mut sender, mut receiver) = connect(medium);
    let (long, [read, seen]) = ([frame(LONG, 0)], witness());
    while sender.send(&long) {}
    let ((_sender, is_sound), _receiver) = race(
        Fences::Dropped,
        move || {
            let is_sound = !sender.send(&long) || seen.load(Relaxed) == 1;
            (sender, is_sound)
        },
        move || {
            read.store(1, Relaxed);
            assert!(!receiver.poll(0).is_empty());
            receiver
        },
    );
    is_sound
}

fn no_frame_waits_for_a_sleeper(medium: Medium) -> bool {
    let (mut sender, mut receiver) = connect(medium);
    receiver.queues[0].disarm();
    let (_sender, (sleeps, receiver)) = race(
        Fences::Kept,
        move || {
            assert!(sender.send(&[frame(60, 0)]));
            sender
        },
        move || (receiver.queues[0].arm(), receiver),
    );
    !sleeps || is_readable(&[receiver.queues[0].descriptor()], Duration::ZERO)
}

const PORT_MODELS: &[fn(Medium) -> bool] = &[
    frames_arrive_whole_and_in_order,
    a_slot_is_reused_only_once_it_has_been_read,
    no_frame_waits_for_a_sleeper,
];

#[test]
fn shm_rings() {
    prove(PORT_MODELS, &[SHM]);
}

#[test]
fn memif_rings() {
    prove(PORT_MODELS, &[[MEMIF_SERVER, MEMIF_CLIENT], [MEMIF_CLIENT, MEMIF_SERVER]]);
}

/// The rings between cores are `rtrb`'s, so the witness stands for them too.
fn no_mail_waits_for_a_sleeping_core((): ()) -> bool {
    let (bell, [posted, seen]) = (Rc::new(Wakeup::new().unwrap()), witness());
    let (theirs, ours) = (Rc::clone(&bell), Rc::clone(&bell));
    let ((), sleeps) = race(
        Fences::Kept,
        move || {
            posted.store(1, Relaxed);
            Wakeup::ring_sleepers(iter::once(&*theirs));
        },
        move || {
            ours.announce_sleep();
            seen.load(Relaxed) == 0
        },
    );
    !sleeps || is_readable(&[Some(bell.as_fd())], Duration::ZERO)
}

#[test]
fn wake_ups_between_cores() {
    prove(&[no_mail_waits_for_a_sleeping_core], &[()]);
}
