//! Timestamps, and the old segments that they keep out.

use std::time::Duration;

use smoltcp::wire::{TcpControl, TcpRepr, TcpTimestampRepr};

use crate::peer::Peer;

/// Close to where a peer's clock wraps.
const START: u32 = u32::MAX - 50;

fn stamped(ticks: u32) -> impl FnOnce(&mut TcpRepr) {
    move |segment| segment.timestamp = Some(TcpTimestampRepr::new(START.wrapping_add(ticks), 0))
}

#[test]
fn a_segment_from_an_earlier_round_of_the_sequence_numbers_is_not_read() {
    let mut peer = Peer::new();
    let stream = peer.open_with(stamped(0));
    peer.send_with(TcpControl::None, b"new ", stamped(200));
    let next = peer.seq;
    let answer = peer.send_with(TcpControl::None, b"stale", stamped(1));
    assert_eq!(answer.last().unwrap().ack, Some(next));
    peer.seq = next;
    peer.send_with(TcpControl::None, b"newer", stamped(200));
    assert_eq!(peer.drain(stream), b"new newer");
}

#[test]
fn a_peer_whose_clock_has_turned_during_a_long_silence_is_heard() {
    let mut peer = Peer::new();
    let stream = peer.open_with(stamped(0));
    assert_eq!(peer.segment_within(Duration::from_secs(40 * 60)), None);
    peer.send_with(TcpControl::None, b"one ", stamped(2_400_000_000));
    peer.send_with(TcpControl::None, b"two", stamped(2_400_000_001));
    assert_eq!(peer.drain(stream), b"one two");
}

#[test]
fn only_a_peer_that_offers_stamps_gets_them_within_its_segment_size() {
    for offers in [true, false] {
        let mut peer = Peer::new();
        let stream = if offers { peer.open_with(stamped(7)) } else { peer.open() };
        stream.write(peer.stack(), &[1; 2000]).unwrap();
        let first = peer.wait_for_segment();
        assert_eq!(first.payload.len(), if offers { 1448 } else { 1460 });
        assert_eq!(first.timestamp.map(|stamp| stamp.tsecr), offers.then_some(START + 7));
    }
}
