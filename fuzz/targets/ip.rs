//! IP packets of every kind at a gateway: options, forwarding, ICMP, groups and reassembly.

#![cfg_attr(fuzzing, no_main)]

#[allow(dead_code)]
#[path = "../../stack/tests/net"]
mod net {
    pub(crate) mod lab;
    pub(crate) mod packets;
    pub(crate) mod wire;
}
#[allow(dead_code)]
mod site;

use net::{lab, packets, wire};
use packets::{DONT_FRAGMENT, Ip, MORE, ip};
use pollwire_fuzz::{Input, noise, target};
use pollwire_pmd::ip::{ethertype, protocol};
use pollwire_pmd::{Flags, checksum};
use site::{CLOSED_PORT, OPEN_PORT, Site, address, flags};

target!(run, noise, rounds = 100);

/// The lengths of the datagrams that are sent in fragments. Each one's id is its place here.
const LENGTHS: [usize; 6] = [16, 41, 100, 520, 3000, 65_000];

fn run(input: &mut Input) {
    let mut site = Site::new(input, u16::MAX);
    // Reassembly has a script of its own, so that all that reaches the socket is known.
    let reassembles = input.one_in(3);
    while input.has_more() {
        match input.below(16) {
            0 => site.disturb(input),
            1 => speak(&mut site, input, reassembles),
            _ if reassembles => fragment(&mut site, input),
            _ => any_packet(&mut site, input),
        }
        if !input.one_in(3) {
            site.settle();
        }
    }
    site.settle();
    for payload in site.delivered.iter().filter(|_| reassembles) {
        let id = LENGTHS.iter().position(|&len| len == 8 + payload.len()).expect("a known length");
        assert!(payload[..] == datagram(id)[8..], "datagram {id} was put together wrongly");
    }
    site.finish();
}

/// UDP with no checksum, which would hide a misplaced byte.
fn datagram(id: usize) -> Vec<u8> {
    let header = [5000, OPEN_PORT, LENGTHS[id] as u16, 0].map(u16::to_be_bytes).concat();
    header.into_iter().chain((8..LENGTHS[id]).map(|at| (at % 251 + id) as u8)).collect()
}

/// Sends any part of a known datagram, or a run of parts. They may lie about where it ends.
fn fragment(site: &mut Site, input: &mut Input) {
    let (id, v6) = (input.pick(&[0, 1, 1, 2, 2, 2, 3, 3, 3, 4, 4, 5]), input.bool());
    let [from, to] = if v6 { ["fd01::2", "fd01::1"] } else { ["198.19.0.2", "198.19.0.1"] }.map(ip);
    let whole = match v6 {
        true => Ip::new(from, to, protocol::UDP, datagram(id), 6),
        false => Ip { payload: datagram(id), ..Ip::udp(from, to, 100, 0) },
    };
    let step = input.pick(&[8, 16, 48, 256, 1200, 3]);
    let first = input.below(LENGTHS[id].div_ceil(step));
    for start in (first * step..LENGTHS[id]).step_by(step).take(input.pick(&[1, 1, 2, 60])) {
        let (start, end) = (start & !7, LENGTHS[id].min(start + step));
        let more = (end < LENGTHS[id]) != input.one_in(32);
        let (mut piece, part) = (whole.clone(), &whole.payload[start..end]);
        let bytes = if v6 {
            let [high, low] = (start as u16 | u16::from(more)).to_be_bytes();
            piece.payload = [&[protocol::UDP, 0, high, low, 0, 0, 0, id as u8], part].concat();
            Ip { protocol: protocol::FRAGMENT, ..piece }.bytes()
        } else {
            piece.fragment = (start / 8) as u16 | if more { MORE } else { 0 };
            let mut bytes = Ip { payload: part.into(), ..piece }.bytes();
            bytes[5] = id as u8;
            checksum::fill_ipv4_header(&mut bytes[..20]);
            bytes
        };
        site.send(input, kind_of(v6), &bytes, Flags::default());
    }
}

fn kind_of(v6: bool) -> u16 {
    if v6 { ethertype::IPV6 } else { ethertype::IPV4 }
}

/// Has the application send a datagram.
fn speak(site: &mut Site, input: &mut Input, spares_socket: bool) {
    let v6 = input.bool();
    let to = (address(input, v6), if spares_socket { CLOSED_PORT } else { OPEN_PORT });
    let payload = vec![7; input.pick(&[0, 100, 1472, 5000])];
    let _ = site.socket.send_to(&mut site.lab.cores[0], &payload, to.into());
}

fn any_packet(site: &mut Site, input: &mut Input) {
    let v6 = input.bool();
    let (from, to) = (address(input, v6), address(input, v6));
    let len = input.pick(&[100, 100, 100, 1280, 1281, 1501, 2044]);
    let mut packet = match input.below(8) {
        0 | 1 => Ip::udp(from, to, len, 0),
        2 => {
            let port = input.pick(&[CLOSED_PORT, OPEN_PORT, 0]);
            let header = [5000, port, input.pick(&[8, 0, 7, 9]), 0].map(u16::to_be_bytes);
            Ip::new(from, to, protocol::UDP, header.concat(), 6)
        }
        3 => Ip::ping(from, to, len - 48),
        4 => {
            let options = [input.pick(&[&[][..], &[1], &[3, 3, 7]]), &[2, 4, 30, 0, 0, 0, 0]];
            Ip::syn(from, to, (input.u8().into(), OPEN_PORT), &options.concat())
        }
        5 => {
            let kind = input.pick(&[[3, 4], [3, 3], [11, 0], [2, 0], [1, 4], [3, 0], [130, 0]]);
            let (mtu, remote) = (input.array::<2>(), address(input, v6));
            let quote = input.pick(&[Ip::udp(to, remote, 60, 0), Ip::syn(to, remote, (9, 1), &[])]);
            let mut message = [&kind[..], &[0; 4], &mtu, &quote.bytes()].concat();
            input.damage(&mut message);
            message.resize(message.len().max(4), 0);
            Ip::icmp(from, to, message)
        }
        _ => {
            let protocol = input.pick(&[1, 2, 58, 6, 17, 44, 59, 253]);
            let payload = [&input.array::<2>()[..], &[0, 0], input.bytes()].concat();
            Ip::new(from, to, protocol, payload, 2)
        }
    };
    packet.hops = input.pick(&[64, 64, 64, 255, 2, 1, 0]);
    packet.fragment = input.pick(&[0, 0, 0, 0, 0, DONT_FRAGMENT, MORE, 1, 0x1fff, MORE | 0x1f80]);
    let pieces = match input.one_in(8) {
        true => packet.split(input.pick(&[1000, 64, 48])),
        false => vec![packet],
    };
    for mut piece in pieces {
        add_options(input, &mut piece);
        let mut bytes = piece.bytes();
        input.damage(&mut bytes);
        if !input.one_in(4) {
            checksum::fill(&mut bytes, &mut { Flags::UNFILLED });
        }
        let flags = flags(input);
        site.send(input, kind_of(v6), &bytes, flags);
    }
}

fn add_options(input: &mut Input, packet: &mut Ip) {
    for _ in 0..input.below(40).saturating_sub(30) {
        let option = match input.below(4) {
            0 => [1, 4, 0, 0, 0, 0],
            1 => [148, 4, 0, 0, 1, 1],
            _ => input.array(),
        };
        if packet.from.is_ipv4() {
            packet.options.extend(&option[..4]);
        } else {
            packet.payload = [&[packet.protocol, 0], &option[..], &packet.payload].concat();
            packet.protocol = input.pick(&[60, 0, 43, 44]);
        }
    }
}
