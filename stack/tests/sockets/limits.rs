//! What happens at each limit, and in the least memory.

use pollwire_stack::{Discard, Event, Slab, SocketError, SocketLimits, TcpListener, TcpStream};

use crate::exchange::pattern;
use crate::link::Conditions;
use crate::recovery::transfer;
use crate::world::{MILLISECOND, PORT, Parts, SECOND, World, v4};

fn dial(world: &mut World) -> Result<TcpStream, SocketError> {
    TcpStream::connect(&mut world.hosts[0], (v4(2), PORT).into())
}

fn world_of(client: SocketLimits, server: SocketLimits) -> World {
    World::of([Parts::new(&client, 1), Parts::new(&server, 2)], Conditions::default(), 0)
}

#[test]
fn past_the_connection_limit_both_ends_refuse() {
    let limit = |connections| SocketLimits { connections, ..SocketLimits::default() };
    let mut world = world_of(limit(9), limit(8));
    let listener = world.listen();
    let pairs: Vec<_> = (0..8).map(|_| world.connect(listener, v4(2))).collect();
    let extra = dial(&mut world).unwrap();
    assert_eq!(dial(&mut world), Err(SocketError::TooManySockets));
    assert_eq!(world.event(0), Event::Failed(extra, SocketError::Refused));
    assert_eq!(world.hosts[1].counters().discarded[Discard::ConnectionLimit], 1);
    (0..2).for_each(|end| pairs[0][end].abort(&mut world.hosts[end]).unwrap());
    world.connect(listener, v4(2));
}

#[test]
fn a_full_backlog_holds_peers_off_until_it_is_served_in_order() {
    let mut world = World::new();
    let listener = TcpListener::bind_with_backlog(&mut world.hosts[1], PORT, 2).unwrap();
    let clients: Vec<_> =
        (0..3).map(|_| (dial(&mut world).unwrap(), world.wait(MILLISECOND)).0).collect();
    assert_eq!(world.hosts[1].counters().discarded[Discard::BacklogFull], 1);
    for client in clients {
        let server = listener.accept(&mut world.hosts[1]).unwrap();
        assert_eq!(server.peer_addr(&world.hosts[1]), client.local_addr(&world.hosts[0]));
        world.wait(20 * MILLISECOND);
    }
}

#[test]
fn closing_a_listener_resets_those_who_wait() {
    let mut world = World::new();
    let (listener, client) = (world.listen(), dial(&mut world).unwrap());
    world.wait(MILLISECOND);
    listener.close(&mut world.hosts[1]).unwrap();
    assert_eq!(world.event(0), Event::Connected(client));
    assert_eq!(world.event(0), Event::Failed(client, SocketError::Reset));
    assert_eq!(world.hosts[1].next_event(), None);
}

#[test]
fn unread_bytes_stop_at_the_memory_limit_and_none_is_lost() {
    let memory = 1 << 20;
    let mut world =
        world_of(SocketLimits::default(), SocketLimits { memory, ..SocketLimits::default() });
    let listener = world.listen();
    let pairs: Vec<_> = (0..20).map(|_| world.connect(listener, v4(2))).collect();
    for [client, _] in &pairs {
        assert_eq!(client.write(&mut world.hosts[0], pattern(0, 200_000)), Ok(200_000));
    }
    world.wait(100 * MILLISECOND);
    let held: usize = pairs.iter().map(|[_, server]| server.unread(&world.hosts[1]).unwrap()).sum();
    assert!((memory / 2..memory + 20 * 4096).contains(&held), "{held} bytes are held");
    let extra = dial(&mut world).unwrap();
    world.wait(MILLISECOND);
    assert_eq!(extra.write_room(&mut world.hosts[0]), Err(SocketError::Refused));

    // Far longer than the senders' timeout.
    world.wait(100 * SECOND);
    let mut read = [0; 20];
    world.until(10 * SECOND, |hosts| {
        for ([_, server], read) in pairs.iter().zip(&mut read) {
            let check = |bytes: &[u8]| {
                bytes.iter().zip(pattern(*read, bytes.len())).take_while(|(a, b)| a == b).count()
            };
            *read += server.read_with(&mut hosts[1], check).unwrap_or(0);
        }
        read == [200_000; 20]
    });
}

#[test]
fn writers_are_rationed_at_the_memory_limit_until_buffers_drain() {
    let mut world = world_of(
        SocketLimits { memory: 200_000, ..SocketLimits::default() },
        SocketLimits::default(),
    );
    let listener = world.listen();
    let [[first, _], [second, _]] = [(); 2].map(|()| world.connect(listener, v4(2)));
    assert_eq!(first.write(&mut world.hosts[0], pattern(0, 200_000)), Ok(200_000));
    assert_eq!(second.write(&mut world.hosts[0], pattern(0, 200_000)), Ok(4096));
    assert_eq!(dial(&mut world), Err(SocketError::OutOfMemory));
    assert_eq!(world.event(0), Event::Writable(second));
    world.wait(MILLISECOND);
    assert_eq!(second.write(&mut world.hosts[0], pattern(0, 100_000)), Ok(100_000));
}

/// A stack with four packet buffers and one connection in the caller's memory.
pub(crate) fn firmware(secret: u8) -> Parts {
    let (receive_buffer, send_buffer, datagram_buffer) = (4096, 4096, 1024);
    let (connections, listeners, udp_sockets) = (1, 1, 1);
    let limits = SocketLimits {
        connections,
        listeners,
        udp_sockets,
        receive_buffer,
        send_buffer,
        datagram_buffer,
        ..SocketLimits::default()
    };
    let memory = Box::new(Slab::new(vec![0; limits.buffer_memory()].leak()));
    Parts { buffers: 4, memory, ..Parts::new(&limits, secret) }
}

#[test]
fn four_buffers_and_a_slab_carry_a_lossy_exchange() {
    let conditions = Conditions { mtu: 1500, loss: 0.02, ..Conditions::default() };
    let mut world = World::of([firmware(1), firmware(2)], conditions, 1);
    let streams = world.pair();
    assert_eq!(dial(&mut world), Err(SocketError::TooManySockets));
    transfer(&mut world, streams, [1 << 20; 2]);
}

#[test]
fn a_slab_that_is_too_small_is_out_of_memory() {
    let starved = Parts { memory: Box::new(Slab::new(vec![0; 5000].leak())), ..firmware(1) };
    let mut world = World::of([starved, firmware(2)], Conditions::default(), 1);
    assert_eq!(dial(&mut world), Err(SocketError::OutOfMemory));
}

#[test]
fn a_limit_out_of_range_is_named() {
    let error = SocketLimits { send_buffer: 0, ..SocketLimits::default() }.check().unwrap_err();
    assert!(error.to_string().contains("`send_buffer` is 0; set it between 256"), "{error}");
}
