//! Unmodified Linux hosts, with their default offloads, against the `pollwire` command.

mod checks;
mod endpoints;
mod idle;
mod site;

use std::env;
use std::process::Command;

use pollwire_rig::{Need, Test, fair_time, output, wait_until, workspace};

use crate::site::{Edge, Layout, Site};

const HOSTS: &[Need] =
    &[Need::Root, Need::Program("ip"), Need::Program("ping"), Need::Program("traceroute")];
const TWO_CORES: &[Need] = &[HOSTS[0], HOSTS[1], HOSTS[2], HOSTS[3], Need::Cores(2)];
const GUEST: &[Need] = &[HOSTS[1], HOSTS[2], HOSTS[3], Need::Guest];

const MEGABYTE: usize = 1_000_000;

const TESTS: &[Test<'_>] = &[
    ("tap::through_shm", HOSTS, || cross(Layout::new(Edge::Tap, [1500, 4092, 1500]), 100)),
    ("tap::jumbo_frames", HOSTS, || cross(Layout::new(Edge::Tap, [9000, 4092, 9000]), 10)),
    ("tap::stepping_down_twice", HOSTS, || cross(Layout::new(Edge::Tap, [9000, 2044, 1500]), 10)),
    ("tap::on_two_cores", TWO_CORES, || on_two_cores(Edge::Tap)),
    ("xdp::through_shm", HOSTS, || cross(Layout::new(Edge::Xdp, [1500, 4092, 1500]), 100)),
    ("xdp::jumbo_frames", HOSTS, || cross(Layout::new(Edge::Xdp, [9000, 4092, 9000]), 10)),
    ("xdp::stepping_down_twice", HOSTS, || cross(Layout::new(Edge::Xdp, [9000, 2044, 1500]), 10)),
    ("xdp::on_two_cores", TWO_CORES, || on_two_cores(Edge::Xdp)),
    ("guest::verbs_and_vlans", GUEST, run_the_guest),
    ("demo::shows_each_step_and_cleans_up", HOSTS, the_demo_shows_each_step_and_cleans_up),
];

/// These need Soft-RoCE, and a kernel that is sure to have VLAN devices.
const IN_THE_GUEST: &[Test<'_>] = &[
    ("tap::through_verbs", HOSTS, || {
        cross(Layout { verbs: true, ..Layout::new(Edge::Tap, [9000, 4092, 9000]) }, 100);
    }),
    ("both::in_a_vlan", HOSTS, || {
        let layout = Layout::new(Edge::Tap, [1500, 2044, 9000]);
        cross(Layout { edges: [Edge::Tap, Edge::Xdp], vlan: Some(7), ..layout }, 2);
    }),
];

fn main() {
    match env::var_os("RXE_GUEST") {
        Some(_) => pollwire_rig::run(IN_THE_GUEST),
        None => pollwire_rig::run(&[TESTS, endpoints::TESTS, idle::TESTS].concat()),
    }
}

fn cross(layout: Layout, megabytes: usize) {
    let site = Site::build(layout);
    checks::everything(&site, megabytes * MEGABYTE);
    site.stop();
}

fn on_two_cores(edge: Edge) {
    let site = Site::build(Layout { cores: 2, ..Layout::new(edge, [1500, 2044, 1500]) });
    checks::everything(&site, 10 * MEGABYTE);
    // Order holds while a peer's queue pair stays the same. A gateway's first announcements pull its
    // peers onto one, and it takes up to 2.7 s to finish those and spread the peers again.
    let start = fair_time();
    wait_until("the peers have settled", || (fair_time() - start).as_secs() >= 3);
    checks::flows_keep_their_order(&site);
    site.stop();
}

fn run_the_guest() {
    let mut guest = Command::new(workspace().join("scripts/rxe-vm"));
    guest.env("RXE_MODS", "8021q").env("RXE_TIMEOUT", "400").arg(env::current_exe().unwrap());
    let report = output(&mut guest);
    assert!(report.contains(&format!("{} passed", IN_THE_GUEST.len())), "{report}");
}

fn the_demo_shows_each_step_and_cleans_up() {
    let mut demo = Command::new(workspace().join("scripts/demo-gateway"));
    let shown = output(demo.env("POLLWIRE", site::POLLWIRE));
    for expected in [" 2  198.18.0.2", "mtu = 2044", "8008 bytes from", "The hashes match"] {
        assert!(shown.contains(expected), "{shown}");
    }
    assert!(!output(Command::new("ip").arg("netns")).contains("pollwire-demo"));
}
