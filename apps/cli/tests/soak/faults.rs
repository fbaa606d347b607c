//! What goes wrong. Each fault is over when its function returns.

use std::thread;
use std::time::{Duration, Instant};

use fastrand::Rng;
use pollwire_rig::{Child, wait_until};
use rustix::process::Signal;

use crate::host::{HOSTS, LINUX, ON_MEMIF};
use crate::site::{MORTALS, Site};

type Fault = (&'static str, fn(&mut Site, &mut Rng));

pub(crate) const FAULTS: [Fault; 8] = [
    ("a host is killed", kill_host),
    ("a host is frozen", |site, random| freeze(&site.hosts[random.usize(..HOSTS)].process, random)),
    ("the gateway is frozen", |site, random| freeze(&site.gateway, random)),
    ("the TAP flaps", flap_tap),
    ("a port is removed and put back", unplug),
    ("the file is reloaded", reload),
    ("a host's pool is empty", starve_host),
    ("a gateway's pool is empty", starve_gateway),
];

/// Mostly a moment, and now and then longer than the second that a full ring is waited for.
fn pause(random: &mut Rng) {
    let longest = if random.u8(..8) == 0 { 2000 } else { 200 };
    thread::sleep(Duration::from_millis(random.u64(..longest)));
}

fn kill_host(site: &mut Site, random: &mut Rng) {
    site.replace(random.choice(MORTALS).unwrap(), || pause(random));
}

fn freeze(process: &Child, random: &mut Rng) {
    process.signal(Signal::STOP);
    pause(random);
    process.signal(Signal::CONT);
}

fn flap_tap(site: &mut Site, random: &mut Rng) {
    site.namespace.sh("ip link set wire down");
    wait_until("the gateway sees it", || site.ask("status")["interfaces"][LINUX]["up"] == false);
    pause(random);
    site.raise_tap();
}

fn unplug(site: &mut Site, random: &mut Rng) {
    assert!(site.reload(Some(random.usize(..HOSTS)), ""));
    pause(random);
    assert!(site.reload(None, ""));
}

/// Up to 256 routes, a rule half of the time, and first a file that is refused.
fn reload(site: &mut Site, random: &mut Rng) {
    let route = |it| format!("[[route]]\nto = '198.19.{it}.0/24'\nvia = '198.18.0.2'\n");
    let mut tail: String = (0..=random.u8(..)).map(route).collect();
    if random.bool() {
        tail += "[[rule]]\naction = 'deny'\ndestination = '198.19.0.0/16'\n";
    }
    let missing = "[[interface]]\nname = 'x'\nport = 'pcap:missing'\naddresses = '198.18.9.1/24'";
    assert!(!site.reload(None, &format!("{tail}{missing}")));
    assert!(site.reload(None, &tail));
}

fn starve_host(site: &mut Site, random: &mut Rng) {
    let host = &mut site.hosts[random.usize(..LINUX)];
    host.orders.hoard = true;
    wait_until("the host's pool is empty", || host.ask().starved);
    pause(random);
    host.orders.hoard = false;
    host.ask();
}

/// Packets for two frozen `memif` hosts fill their send queues, and more wait for dead neighbors.
/// A `shm` port counts `rx_no_room` only when it finds its core's pool empty.
fn starve_gateway(site: &mut Site, random: &mut Rng) {
    let flooder = random.usize(..ON_MEMIF[0]);
    let flood = |site: &mut Site, flood| {
        site.hosts[flooder].orders.flood = flood;
        site.hosts[flooder].ask();
    };
    let signal = |site: &Site, it| ON_MEMIF.map(|host| site.hosts[host].process.signal(it));
    let before = site.lost_for_want_of_buffers();
    let mut now = before.clone();
    flood(site, Some(random.usize(..2)));
    // The queues are given up after a second, which a busy machine can miss.
    wait_until("a pool of the gateway is empty", || {
        signal(site, Signal::STOP);
        let start = Instant::now();
        while now == before && start.elapsed().as_secs() < 2 {
            now = site.lost_for_want_of_buffers();
        }
        pause(random);
        signal(site, Signal::CONT);
        now != before
    });
    flood(site, None);
    for (core, count) in site.starvations.iter_mut().enumerate() {
        *count += usize::from(now[core] > before[core]);
    }
}
