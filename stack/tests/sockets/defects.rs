//! The defects of smoltcp 0.14.0, numbered as in `src/transport/tcp/guard.rs`.

use std::time::Duration;

use pollwire_stack::{Discard, Event, SocketError, SocketLimits, TcpStream};
use smoltcp::wire::TcpControl::{Fin, None as Plain, Rst, Syn};

use crate::exchange::pattern;
use crate::peer::Peer;
use crate::world::{MILLISECOND, v4};

fn with_buffer(receive_buffer: usize) -> (Peer, TcpStream) {
    let mut peer = Peer::with(&SocketLimits { receive_buffer, ..SocketLimits::default() }, 1);
    let stream = peer.open();
    (peer, stream)
}

/// Writes in two parts, since the second then has to wait, and so leaves through smoltcp.
fn write_through_smoltcp(peer: &mut Peer, stream: TcpStream, len: usize) {
    stream.write(peer.stack(), pattern(0, 1460)).unwrap();
    stream.write(peer.stack(), pattern(1460, len - 1460)).unwrap();
}

#[test]
fn defect_1_data_past_the_buffer_is_refused_straight_after_the_handshake() {
    let (mut peer, stream) = with_buffer(1 << 16);
    let next = peer.seq;
    peer.send_with(Plain, &[0xee; 1000], |far| far.seq_number = next + 100_000);
    assert_eq!(peer.stack().counters().discarded[Discard::OutOfWindow], 1);
    for offset in (0..110_000).step_by(1000) {
        peer.send(Plain, pattern(offset, 1000));
        assert!(peer.drain(stream) == pattern(offset, 1000));
    }
}

#[test]
fn defect_2_a_full_window_with_fin_and_then_a_far_segment() {
    for nudge in 0..4 {
        let (mut peer, stream) = with_buffer(1000);
        let mut far = peer.segment(Plain, b"x");
        far.seq_number.0 = (peer.seq + 999 + nudge).0.wrapping_add(i32::MIN);
        // Back to back, so that no ACK of ours comes between them.
        peer.post(&peer.segment(Fin, pattern(0, 1000)));
        peer.post(&far);
        peer.segments();
        assert_eq!(peer.drain(stream), pattern(0, 1000));
        assert_eq!(peer.stack().counters().discarded[Discard::OutOfWindow], 1);
    }
}

#[test]
fn defect_3_the_fin_of_a_segment_cut_short_does_not_end_the_stream() {
    let (mut peer, stream) = with_buffer(1000);
    let start = peer.seq;
    assert_eq!(peer.send(Fin, pattern(0, 1400))[0].ack, Some(start + 1000));
    assert_eq!(peer.drain(stream), pattern(0, 1000));
    assert_eq!(stream.read(peer.stack(), &mut [0]), Err(SocketError::WouldBlock));
    peer.segments();
    peer.send_with(Fin, pattern(0, 1400), |again| again.seq_number = start);
    assert_eq!(peer.drain(stream), pattern(1000, 400));
    assert_eq!(stream.read(peer.stack(), &mut [0]), Ok(0));
}

#[test]
fn defect_4_a_zero_window_on_the_ack_of_our_fin_draws_nothing() {
    let (mut peer, stream) = with_buffer(1000);
    stream.write(peer.stack(), b"ab").unwrap();
    stream.shutdown(peer.stack()).unwrap();
    assert_eq!(peer.segments().pop().unwrap().control, Fin);
    peer.window = 0;
    for acked in [1, 2] {
        peer.ack += acked;
        assert_eq!(peer.send(Plain, &[]), []);
    }
    assert_eq!(peer.segment_within(5000 * MILLISECOND), None);
}

#[test]
fn defect_5_an_ack_after_a_timeout_carries_the_highest_number_sent() {
    let (mut peer, stream) = with_buffer(10_000);
    write_through_smoltcp(&mut peer, stream, 5 * 1460);
    assert_eq!(peer.segments().len(), 5);
    while peer.wait_for_segment().seq != peer.ack {}
    peer.send(Plain, b"data");
    let ack = peer.wait_for_segment();
    assert_eq!((ack.seq, ack.ack, ack.payload.len()), (peer.ack + 5 * 1460, Some(peer.seq), 0));
}

/// Acknowledges each segment that is the next in order, until all of `expected` has come.
#[track_caller]
fn collect(peer: &mut Peer, mut expected: &[u8], patience: Duration) {
    let (end, mut replies) = (peer.clock.elapsed + patience, Vec::new());
    while !expected.is_empty() {
        let sent = replies.pop().unwrap_or_else(|| peer.wait_for_segment());
        if sent.seq == peer.ack && !sent.payload.is_empty() {
            peer.ack += sent.payload.len();
            expected = expected.strip_prefix(&sent.payload[..]).expect("the right bytes");
            replies.splice(..0, peer.send(Plain, &[]).into_iter().rev());
        }
        assert!(peer.clock.elapsed < end, "stalled with {} bytes to go", expected.len());
    }
}

#[test]
fn defect_6_a_fast_retransmit_with_no_room_to_send_is_not_forgotten() {
    let mut peer = Peer::new();
    let stream = peer.open_with(|syn| syn.sack_permitted = false);
    write_through_smoltcp(&mut peer, stream, 5 * 1460);
    peer.segments();
    let pool = peer.stack().pool().clone();
    (0..4).for_each(|_| peer.post(&peer.segment(Plain, &[])));
    peer.clock.step(&mut peer.stacks, Duration::ZERO);
    let hoard: Vec<_> = std::iter::from_fn(|| pool.take()).collect();
    assert_eq!(peer.segments(), []);
    drop(hoard);
    stream.write(peer.stack(), pattern(5 * 1460, 1000)).unwrap();
    // Sooner than any timeout.
    collect(&mut peer, pattern(0, 5 * 1460), MILLISECOND / 2);
}

#[test]
fn defect_7_lost_data_is_resent_after_the_window_closes_and_reopens() {
    let mut peer = Peer::new();
    let stream = peer.open();
    write_through_smoltcp(&mut peer, stream, 3 * 1460);
    peer.segments();
    (peer.ack, peer.window) = (peer.ack + 1460, 0);
    peer.send(Plain, &[]);
    peer.window = u16::MAX;
    peer.send(Plain, b"reopened");
    collect(&mut peer, pattern(1460, 2 * 1460), 10 * MILLISECOND);
}

#[test]
fn defect_8_a_lone_fin_is_resent_after_three_duplicate_acks() {
    let mut peer = Peer::new();
    let stream = peer.open();
    stream.shutdown(peer.stack()).unwrap();
    let fin = peer.wait_for_segment();
    for _ in 0..4 {
        peer.send(Plain, &[]);
    }
    assert_eq!((fin.control, peer.segment_within(10 * MILLISECOND)), (Fin, Some(fin)));
}

#[test]
fn defect_9_only_an_exact_reset_resets_and_a_syn_is_challenged() {
    let (mut peer, stream) = with_buffer(10_000);
    let next = peer.seq;
    for control in [Rst, Syn] {
        let replies = peer.send_with(control, &[], |guess| guess.seq_number = next + 100);
        assert_eq!(
            (replies[0].control, replies[0].seq, replies[0].ack),
            (Plain, peer.ack, Some(next))
        );
        // Challenges are rationed.
        assert_eq!(peer.send_with(control, &[], |guess| guess.seq_number = next + 100), []);
        assert_eq!(peer.segment_within(2 * MILLISECOND), None);
    }
    assert_eq!(peer.send_with(Rst, &[], |guess| guess.seq_number = next + 20_000), []);
    assert_eq!(peer.stack().next_event(), None);
    peer.send(Rst, &[]);
    assert_eq!(peer.stack().next_event(), Some(Event::Failed(stream, SocketError::Reset)));
}

#[test]
fn defect_10_data_with_an_old_ack_is_taken() {
    let (mut peer, stream) = with_buffer(10_000);
    let old = peer.ack;
    stream.write(peer.stack(), b"ours").unwrap();
    peer.segments();
    peer.ack += 4;
    peer.send(Plain, &[]);
    peer.send_with(Plain, b"theirs", |late| late.ack_number = Some(old));
    assert_eq!(peer.drain(stream), b"theirs");
    // But not with one older than any that the peer could have sent, or of bytes never sent.
    for ack in [old - 1_000_000, old + 5] {
        let next = peer.seq;
        peer.send_with(Plain, b"forged", |forged| forged.ack_number = Some(ack));
        peer.seq = next;
    }
    assert_eq!(peer.drain(stream), b"");
}

#[test]
fn defect_11_a_syn_to_a_broadcast_address_draws_nothing() {
    let mut peer = Peer::new();
    peer.listen();
    for address in [v4(255), [255; 4].into(), [224, 0, 0, 1].into()] {
        peer.to.set_ip(address);
        assert_eq!(peer.send(Syn, &[]), []);
    }
    assert_eq!(peer.stack().counters().discarded[Discard::Martian], 3);
}
