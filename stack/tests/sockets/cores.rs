//! Ports that span cores, and packets that arrive at the wrong one.

use pollwire_stack::{Event, SocketLimits, TcpListener, TcpStream, UdpSocket};
use smoltcp::wire::IpProtocol;
use smoltcp::wire::TcpControl::{None as Plain, Rst, Syn};

use crate::peer::Peer;
use crate::world::{PORT, v4, v6};

const CORES: usize = 4;

/// Sends a byte through every core, and sees that each reaches `stream` on the core `owner`.
fn reach(peer: &mut Peer, owner: usize, stream: TcpStream) {
    for core in 0..CORES {
        peer.core = core;
        assert!(peer.send(Plain, &[core as u8]).iter().all(|reply| reply.control != Rst));
    }
    peer.core = owner;
    assert_eq!(peer.drain(stream), [0, 1, 2, 3]);
}

#[test]
fn each_core_accepts_its_own_and_keeps_them_when_the_peer_moves() {
    let mut peer = Peer::with(&SocketLimits::default(), CORES);
    let listeners: Vec<_> =
        peer.stacks.iter_mut().map(|stack| TcpListener::bind(stack, PORT).unwrap()).collect();
    for (core, listener) in listeners.into_iter().enumerate() {
        (peer.core, peer.listener) = (core, Some(listener));
        peer.from.set_port(6000 + core as u16);
        let stream = peer.open();
        listener.close(peer.stack()).unwrap();
        reach(&mut peer, core, stream);
    }
}

#[test]
fn a_listener_on_one_core_serves_them_all() {
    let mut peer = Peer::with(&SocketLimits::default(), CORES);
    let listener = TcpListener::bind(&mut peer.stacks[2], PORT).unwrap();
    for core in 0..CORES {
        peer.core = core;
        peer.from.set_port(6000 + core as u16);
        peer.shake_hands(|_| {});
        let stream = listener.accept(&mut peer.stacks[2]).unwrap();
        reach(&mut peer, 2, stream);
    }
}

#[test]
fn segments_find_the_one_listening_core_in_one_step() {
    for owner in 1..CORES {
        let mut peer = Peer::with(&SocketLimits::default(), CORES);
        let listener = TcpListener::bind(&mut peer.stacks[owner], PORT).unwrap();
        peer.shake_hands(|_| {});
        listener.accept(&mut peer.stacks[owner]).unwrap();
        assert_eq!(peer.stacks.iter().map(|stack| stack.counters().handed_out).sum::<u64>(), 2);
    }
}

#[test]
fn cores_may_listen_on_one_port_at_different_addresses() {
    // Both ways round, so that the first core tried is wrong in one of them.
    for [one, other] in [[1, 3], [3, 1]] {
        let mut peer = Peer::with(&SocketLimits::default(), CORES);
        let listeners = [(one, v4(1), v4(2)), (other, v6(1), v6(2))].map(|(owner, from, to)| {
            (owner, from, to, TcpListener::bind(&mut peer.stacks[owner], (to, PORT)).unwrap())
        });
        for (owner, from, to, listener) in listeners {
            for core in 0..CORES {
                (peer.core, peer.from, peer.to) =
                    (core, (from, 6000 + core as u16).into(), (to, PORT).into());
                peer.shake_hands(|_| {});
                listener.accept(&mut peer.stacks[owner]).unwrap();
            }
        }
    }
}

#[test]
fn a_syn_that_is_repeated_at_another_core_does_not_reset_the_connection() {
    let mut peer = Peer::with(&SocketLimits::default(), CORES);
    TcpListener::bind(&mut peer.stacks[1], PORT).unwrap();
    let syn = peer.segment(Syn, &[]);
    let stream = peer.open();
    peer.core = 1;
    peer.post(&syn);
    peer.segments();
    reach(&mut peer, 0, stream);
}

#[test]
fn replies_find_the_core_that_connected_in_one_step() {
    let mut peer = Peer::with(&SocketLimits::default(), CORES);
    let to = peer.from;
    let stream = TcpStream::connect(&mut peer.stacks[3], to).unwrap();
    let syn = peer.wait_for_segment();
    peer.to.set_port(syn.ports.0);
    peer.ack = syn.seq + 1;
    peer.send_with(Syn, &[], |answer| answer.ack_number = Some(syn.seq + 1));
    assert_eq!(peer.stacks[3].next_event(), Some(Event::Connected(stream)));
    reach(&mut peer, 3, stream);
    assert_eq!(peer.stacks.iter().map(|stack| stack.counters().handed_out).sum::<u64>(), 4);
}

#[test]
fn a_segment_that_no_core_owns_is_reset_once() {
    let mut peer = Peer::with(&SocketLimits::default(), CORES);
    for (core, control) in (0..CORES).zip([Plain, Plain, Syn, Plain]) {
        peer.core = core;
        let replies = peer.send(control, b"anyone?");
        assert_eq!(replies.iter().map(|reply| reply.control).collect::<Vec<_>>(), [Rst]);
    }
}

#[test]
fn a_datagram_goes_to_one_core_and_a_broadcast_to_all() {
    let mut peer = Peer::with(&SocketLimits::default(), CORES);
    let sockets = [1, 3].map(|core| (core, UdpSocket::bind(&mut peer.stacks[core], PORT).unwrap()));
    for (core, to, copies) in [(0, v4(2), 1), (3, v4(2), 1), (0, v4(255), 2), (1, v4(255), 2)] {
        peer.core = core;
        peer.to.set_ip(to);
        peer.post_packet(IpProtocol::Udp, &[9, 9, 0, PORT as u8, 0, 9, 0, 0, b'x']);
        peer.segments();
        let mut hears = |(core, socket): (usize, UdpSocket)| {
            socket.recv(&mut peer.stacks[core], &mut [0]).is_ok()
        };
        assert_eq!(sockets.into_iter().filter(|&socket| hears(socket)).count(), copies);
    }
}

#[test]
fn a_cookie_opens_one_connection_though_two_cores_see_it() {
    // So few slots that every SYN gets a cookie.
    let mut peer = Peer::with(&SocketLimits { connections: 2, ..SocketLimits::default() }, CORES);
    let other = TcpListener::bind(&mut peer.stacks[1], PORT).unwrap();
    peer.core = 1;
    peer.send_with(Syn, &[], |syn| (syn.src_port, syn.seq_number) = (1, syn.seq_number + 1));
    peer.core = 0;
    let stream = peer.open();
    peer.core = 1;
    peer.send(Plain, b"once");
    assert!(other.accept(peer.stack()).is_err());
    peer.core = 0;
    assert_eq!(peer.drain(stream), b"once");
}
