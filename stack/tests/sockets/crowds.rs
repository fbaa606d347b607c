//! One connection among many idle ones, and in a flood of multicast.

use std::net::IpAddr;
use std::time::Duration;

use pollwire_stack::{Instant, SocketLimits, TcpListener, TcpStream, UdpSocket, host_memory};
use rustix::time::{ClockId, clock_gettime};

use crate::link::Conditions;
use crate::world::{MILLISECOND, PORT, Parts, SECOND, World, v4, v6};

/// The least processor time that this thread takes for 200 round trips, in several tries.
fn cost(world: &mut World, streams: [TcpStream; 2]) -> Duration {
    let now = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap();
    let attempt = |_| {
        let start = now();
        for from in (0..400).map(|stroke| stroke % 2) {
            let to = 1 - from;
            streams[from].write(&mut world.hosts[from], &[0; 64]).unwrap();
            world.until(SECOND, |hosts| streams[to].read(&mut hosts[to], &mut [0; 64]).is_ok());
            while world.hosts[to].next_event().is_some() {}
        }
        now() - start
    };
    (0..10).map(attempt).min().unwrap()
}

/// The `connections` benchmark holds the ratio to 1.2. This only rules out a walk over the
/// sockets, which would make it several hundred.
#[test]
fn a_flow_costs_no_more_beside_100_000_idle_connections() {
    let limits = SocketLimits::default();
    let parts = |host| Parts { memory: host_memory(&limits).unwrap(), ..Parts::new(&limits, host) };
    let mut world = World::of([1, 2].map(parts), Conditions::default(), 0);
    let listener = TcpListener::bind(&mut world.hosts[1], PORT).unwrap();
    let streams = world.connect(listener, v4(2));
    let alone = cost(&mut world, streams);
    for address in [v4(2), v6(2)] {
        (0..50_000).for_each(|_| _ = world.connect(listener, address));
    }
    let beside = cost(&mut world, streams);
    assert!(beside < 10 * alone, "{alone:?} alone, and {beside:?} beside them");
}

#[test]
fn a_flood_for_a_joined_group_keeps_to_the_budget_and_delays_no_send_or_timer() {
    const BUDGET: usize = 4;
    for group in ["239.1.2.3", "ff15::123"].map(|text| text.parse::<IpAddr>().unwrap()) {
        let mut world = World::new();
        let [_, stream] = world.pair();
        let [flooder, member] = world.hosts.each_mut().map(|it| UdpSocket::bind(it, PORT).unwrap());
        member.join(&mut world.hosts[1], group).unwrap();
        for _ in 0..1000 {
            flooder.send_to(&mut world.hosts[0], &[0; 64], (group, PORT).into()).unwrap();
            world.hosts[0].flush();
        }

        // From here on only the member turns, with a backlog that outlasts the test.
        let World { hosts: [_, stack], clock } = &mut world;
        let carried = clock.lanes[1].borrow().carried;
        stream.write(stack, b"unanswered").unwrap();
        for turn in 1..=100 {
            let (now, before) = (clock.elapsed + turn * MILLISECOND, stack.counters().delivered);
            clock.lanes.iter().for_each(|lane| lane.borrow_mut().now = now.as_nanos() as u64);
            stack.poll(Instant::from_micros(now.as_micros() as i64), BUDGET);
            assert_eq!(stack.counters().delivered - before, BUDGET as u64);
            assert!(clock.lanes[1].borrow().carried > carried, "the write has not left");
        }
        assert!(stream.stats(stack).unwrap().resent_segments >= 3);
    }
}
