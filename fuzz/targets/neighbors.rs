//! ARP and neighbor discovery, while traffic waits, hosts move, links flap and plans change.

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

use lab::{FABRIC, LAN, pairs};
use net::{lab, packets, wire};
use packets::{Arp, Ip};
use pollwire_fuzz::{Input, noise, target};
use pollwire_pmd::Flags;
use pollwire_pmd::ip::ethertype;
use site::{Site, VLAN, address};

target!(run, noise, rounds = 100);

fn run(input: &mut Input) {
    let mut site = Site::new(input, 0);
    while input.has_more() {
        match input.below(8) {
            0 | 1 => site.disturb(input),
            2..5 => {
                let v6 = input.bool();
                let packet = Ip::udp(address(input, v6), address(input, v6), 100, 0);
                let kind = if v6 { ethertype::IPV6 } else { ethertype::IPV4 };
                site.send(input, kind, &packet.bytes(), Flags::default());
            }
            _ => message(&mut site, input),
        }
        if !input.one_in(3) {
            site.settle();
        }
        for entry in site.lab.cores.iter().flat_map(|core| core.neighbors(0)) {
            let kind = site.lab.wires[usize::from(entry.interface.port.0)].borrow().kind;
            assert!(entry.link.kind() == kind && !entry.link.is_multicast(), "{entry:?}");
            assert!(!entry.address.is_multicast() && !entry.address.is_unspecified(), "{entry:?}");
        }
    }
    site.mend();
    expect_recovery(&mut site, input);
    site.finish();
}

fn message(site: &mut Site, input: &mut Input) {
    let (side, vlan) = input.pick(&[(FABRIC, 0), (LAN, 0), (LAN, VLAN)]);
    let v6 = input.bool();
    let (sender, target) = (address(input, v6), address(input, v6));
    let link = match input.below(8) {
        5 => site.lab.wires[side].borrow().ours(input.below(2)),
        6 => site.lab.wires[side].borrow().broadcast(),
        7 => site.lab.link_of(1 - side, sender, 0),
        life => site.lab.link_of(side, sender, life as u8 / 3),
    };
    let (kind, bytes) = if v6 {
        let (kind, about) = input.pick(&[(135, target), (136, sender), (136, target)]);
        let to = if input.one_in(4) { address(input, true) } else { target };
        let mut message = Ip::discovery(kind, sender, to, about, link).payload;
        message[4] ^= input.u8();
        message.truncate(input.pick(&[usize::MAX, usize::MAX, 24]));
        input.damage(&mut message);
        message.resize(message.len().max(4), 0);
        message[2..4].fill(0);
        let hops = if input.one_in(16) { 254 } else { 255 };
        (ethertype::IPV6, Ip { hops, ..Ip::icmp(sender, to, message) }.bytes())
    } else {
        let mut bytes = Arp { request: input.bool(), link, sender, target }.bytes();
        input.damage(&mut bytes);
        (ethertype::ARP, bytes)
    };
    let frame = site.lab.wires[side].borrow().frame(vlan, kind, &bytes);
    site.offer(input, side, frame, Flags::default());
}

/// Whatever was said, a host that is sent traffic must soon be known by its true address.
fn expect_recovery(site: &mut Site, input: &mut Input) {
    let [far, near, ..] = pairs()[input.below(2)];
    let kind = if far.is_ipv4() { ethertype::IPV4 } else { ethertype::IPV6 };
    let truth = site.lab.link_of(FABRIC, far, 0);
    let recovers = (0..120).any(|_| {
        site.send(
            &mut Input::new(&[]),
            kind,
            &Ip::udp(near, far, 100, 0).bytes(),
            Flags::default(),
        );
        site.wait(1000);
        site.lab.cores[0].neighbors(0).any(|entry| (entry.address, entry.link) == (far, truth))
    });
    assert!(recovers, "{far} was never found");
}
