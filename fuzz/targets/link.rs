//! Whole frames: Ethernet, VLAN and IPoIB at a gateway, and the offloads of a TAP.

#![cfg_attr(fuzzing, no_main)]

#[allow(dead_code)]
#[path = "../../stack/tests/net"]
mod net {
    pub(crate) mod lab;
    pub(crate) mod packets;
    pub(crate) mod wire;
}
mod offloads;
#[allow(dead_code)]
mod site;

use lab::{FABRIC, LAN, pairs};
use net::{lab, packets, wire};
use offloads::frame;
use packets::{Arp, Ip};
use pollwire_fuzz::{Input, noise, target};
use pollwire_pmd::ip::{self, ethertype};
// What the TAP's sources expect at the root of their crate.
use pollwire_pmd::{Checksum, Flags, LinkKind, Loss, OpenError, Packet, Status, checksum};
use site::{Site, VLAN, flags};

target!(run, noise, rounds = 150);

fn run(input: &mut Input) {
    if input.one_in(4) {
        return offloads::run(input);
    }
    let mut site = Site::new(input, 4000);
    while input.has_more() {
        let side = input.below(2);
        let frame = sound_frame(&site, input, side);
        // Runs of like frames take the express path, and an odd one among them must leave it.
        for _ in 0..input.pick(&[1, 1, 2, 5, 34]) {
            let mut frame = frame.clone();
            input.damage(&mut frame);
            if let Some(at) = checksum::ip_offset(&frame, site.lab.wires[side].borrow().kind)
                && input.bool()
            {
                checksum::fill(&mut frame[at..], &mut { Flags::UNFILLED });
            }
            frame.truncate(9000);
            let flags = flags(input);
            site.offer(input, side, frame, flags);
        }
        match input.below(8) {
            0 => site.disturb(input),
            1 => {}
            _ => site.settle(),
        }
    }
    site.finish();
}

fn sound_frame(site: &Site, input: &mut Input, side: usize) -> Vec<u8> {
    let hosts = pairs()[input.below(2)];
    let (from, other, ours) = (hosts[side], hosts[FABRIC + LAN - side], hosts[2 + side]);
    let (to, link) = (input.pick(&[other, other, ours]), site.lab.link_of(side, from, 0));
    let kind = if from.is_ipv4() { ethertype::IPV4 } else { ethertype::IPV6 };
    let (kind, payload) = match input.below(8) {
        0 if from.is_ipv4() => {
            (ethertype::ARP, Arp { request: true, link, sender: from, target: ours }.bytes())
        }
        0 => (kind, Ip::discovery(135, from, ours, ours, link).bytes()),
        1 => (kind, Ip::syn(from, to, (4000, 9), &[2, 4, 30, 0]).bytes()),
        2 => (kind, Ip::ping(from, to, 8).bytes()),
        3 => (input.u16(), input.bytes().into()),
        _ => (kind, Ip::udp(from, to, input.pick(&[60, 60, 1500, 1501]), 0).bytes()),
    };
    let vlan = input.pick(&[0, 0, 0, VLAN, VLAN | 0xe000, 0xe000, 4095]);
    site.lab.wires[side].borrow().frame(vlan, kind, &payload)
}
