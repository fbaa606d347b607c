//! Several connections that trade short messages on bad links, by every kind of read and write.

use std::time::Duration;

use fastrand::Rng;
use pollwire_stack::{SocketError, SocketLimits, Stack, TcpStream};

use crate::exchange::pattern;
use crate::link::Conditions;
use crate::world::{SECOND, World, v4};

/// What each end sends.
const BYTES: usize = 40_000;

struct Talker {
    stream: TcpStream,
    sent: usize,
    received: usize,
}

fn unless_blocked(outcome: Result<usize, SocketError>) -> usize {
    if outcome == Err(SocketError::WouldBlock) { 0 } else { outcome.unwrap() }
}

impl Talker {
    fn act(&mut self, stack: &mut Stack, random: &mut Rng) {
        let len = 1 + (random.usize(..6000) >> random.u8(..6));
        let next = pattern(self.sent, len.min(BYTES - self.sent));
        let check = |bytes: &[u8]| {
            let taken = bytes.len().min(len);
            assert!(bytes[..taken] == *pattern(self.received, taken), "after {}", self.received);
            taken
        };
        let fill = |room: &mut [u8]| {
            let len = room.len().min(next.len());
            room[..len].copy_from_slice(&next[..len]);
            len
        };
        match random.u8(..10) {
            0 => self.sent += unless_blocked(self.stream.write(stack, next)),
            1 => self.sent += unless_blocked(self.stream.write_with(stack, fill)),
            2..6 => self.received += unless_blocked(self.stream.read_with(stack, check)),
            _ => {
                let mut bytes = vec![0; len];
                let read = unless_blocked(self.stream.read(stack, &mut bytes));
                self.received += check(&bytes[..read]);
            }
        }
    }
}

#[test]
fn short_writes_and_partial_reads_deliver_every_byte() {
    for seed in 0..100 {
        let mut random = Rng::with_seed(seed);
        let [loss, duplication, reordering, refusal] =
            [0.1, 0.1, 0.3, 0.8].map(|most| if random.bool() { random.f64() * most } else { 0.0 });
        let conditions =
            Conditions { loss, duplication, reordering, refusal, mtu: 1500, ..Default::default() };
        let [receive_buffer, send_buffer] =
            [(); 2].map(|()| 2048 + random.usize(..1 << 17) % (2048 << random.u8(..7)));
        let limits =
            SocketLimits { receive_buffer, send_buffer, in_flight: 16, ..Default::default() };
        println!("seed {seed}: {conditions:?}");

        let mut world = World::with(&limits, conditions, seed);
        let listener = world.listen();
        let talker = |stream| Talker { stream, sent: 0, received: 0 };
        let mut pairs: Vec<_> =
            (0..random.u8(1..5)).map(|_| world.connect(listener, v4(2)).map(talker)).collect();
        while pairs.as_flattened().iter().any(|talker| talker.received < BYTES) {
            assert!(world.clock.elapsed < 5 * SECOND, "stalled");
            for pair in &mut pairs {
                for (talker, stack) in pair.iter_mut().zip(&mut world.hosts) {
                    (0..random.u8(..5)).for_each(|_| talker.act(stack, &mut random));
                }
            }
            let pause = Duration::from_micros(1 << random.u8(..11));
            world.clock.step(&mut world.hosts, world.clock.elapsed + pause);
        }
    }
}
