//! The TAP's header, and its cutting and joining of TCP segments, from the driver's own sources.

#[path = "../../pmd/src/tap/coalesce.rs"]
mod coalesce;
#[allow(dead_code)]
#[path = "../../pmd/src/frame.rs"]
pub(crate) mod frame;
#[path = "../../pmd/src/tap/segment.rs"]
mod segment;
#[path = "../../pmd/src/tap/tcp.rs"]
mod tcp;
#[allow(dead_code)]
#[path = "../../pmd/src/tap/vnet.rs"]
mod vnet;

use pollwire_fuzz::Input;
use pollwire_hugepages::Pool;
use pollwire_pmd::{Flags, LinkKind, Packet, checksum};

use self::segment::Segmenter;
use self::tcp::{ACK, Layout};
use self::vnet::Header;
use crate::lab::pairs;
use crate::packets::{DONT_FRAGMENT, Ip};
use crate::wire::wire;

pub(crate) fn run(input: &mut Input) {
    let pool = Pool::map(80).unwrap();
    if input.bool() { cut_anything(input, &pool) } else { join_and_cut(input, &pool) }
}

/// A frame with `len` bytes of a stream, from `offset` on.
fn segment(v6: bool, vlan: u16, offset: usize, len: usize) -> Vec<u8> {
    let [from, to, ..] = pairs()[usize::from(v6)];
    let mut tcp = Ip::syn(from, to, (1, 2), &[1; 4]).payload;
    tcp[4..8].copy_from_slice(&(offset as u32).wrapping_sub(3000).to_be_bytes());
    tcp[13] = ACK;
    tcp[16..18].fill(0);
    tcp.extend((offset..offset + len).map(|at| (at % 251) as u8));
    let packet = Ip { fragment: DONT_FRAGMENT, ..Ip::new(from, to, 6, tcp, 16) };
    let kind = if v6 { 0x86dd } else { 0x0800 };
    wire(LinkKind::Ethernet, 0).borrow().frame(vlan, kind, &packet.bytes())
}

/// The segments of `frame`, with their checksums filled in.
fn cut(frame: &[u8], header: &Header, pool: &Pool) -> Option<Vec<Vec<u8>>> {
    let mut segmenter = Segmenter::new();
    segmenter.frame.get_mut(..frame.len())?.copy_from_slice(frame);
    segmenter.begin(frame.len(), header)?;
    let mut segments = Vec::new();
    while segmenter.has_more() {
        let mut buffer = pool.take().unwrap();
        let flags = segmenter.next(&mut buffer).unwrap();
        let mut packet = Packet::new(buffer, flags);
        checksum::fill_frame(&mut packet, LinkKind::Ethernet);
        segments.push(packet.to_vec());
    }
    Some(segments)
}

fn cut_anything(input: &mut Input, pool: &Pool) {
    let header = Header::read(&input.array());
    let len = input.pick(&[0, 1, 100, 3000, 17_000]);
    let mut frame = segment(input.bool(), input.pick(&[0, 7]), 0, len);
    input.damage(&mut frame);
    if !header.is_oversize() {
        header.settle(&mut frame);
    } else if let Some(segments) = cut(&frame, &header, pool) {
        let payload = |frame: &[u8]| {
            let layout = Layout::of(frame).unwrap();
            frame[layout.payload_at..layout.end].to_vec()
        };
        let payloads: Vec<_> = segments.iter().map(|segment| payload(segment)).collect();
        assert!(payloads.iter().all(|it| Some(it.len()) <= header.tcp_segment_size()));
        assert!(payloads.concat() == payload(&frame));
    }
}

/// What is joined must come apart as it was, so that no damage gains a good checksum.
fn join_and_cut(input: &mut Input, pool: &Pool) {
    let (v6, vlan, size) = (input.bool(), input.pick(&[0, 7]), input.pick(&[1, 100, 1460, 9000]));
    let (mut frames, mut offset) = (Vec::new(), 0);
    while input.has_more() && frames.len() < 70 {
        let len = input.pick(&[size, size, size, size, size, size, size - 1, size + 1]);
        let mut frame = segment(v6, vlan, offset, len);
        input.damage(&mut frame);
        frame.truncate(frame::MAX_FRAME - 200);
        if let Some(at) = checksum::ip_offset(&frame, LinkKind::Ethernet).filter(|_| input.bool()) {
            checksum::fill(&mut frame[at..], &mut { Flags::UNFILLED });
        }
        frames.push(frame);
        offset += len;
    }
    let packet = |frame: &Vec<u8>| {
        let mut buffer = pool.take().unwrap();
        buffer.extend_from_slice(frame);
        Packet::new(buffer, Flags::default())
    };
    let mut packets: Vec<_> = frames.iter().map(packet).collect();
    let Some(run) = coalesce::join(&mut packets) else { return };
    let mut whole = packets[0].to_vec();
    packets[1..run.segments].iter().for_each(|packet| whole.extend(&packet[run.payload_at..]));
    let segments = cut(&whole, &Header::read(&run.header.to_bytes()), pool).unwrap();
    assert_eq!(segments.len(), run.segments);
    for (mut after, before) in segments.into_iter().zip(&frames) {
        let Layout { outline, ip_at, checksum_at, .. } = Layout::of(before).unwrap();
        // IPv4 ids are made anew.
        for field in [ip_at + 4, ip_at + 10].into_iter().filter(|_| !outline.v6) {
            after[field..field + 2].copy_from_slice(&before[field..field + 2]);
        }
        // Either zero is a right checksum.
        if before[checksum_at..][..2] == [0xff; 2] && after[checksum_at..][..2] == [0; 2] {
            after[checksum_at..][..2].fill(0xff);
        }
        assert_eq!(&after, before);
    }
}
