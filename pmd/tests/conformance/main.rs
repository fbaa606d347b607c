//! The contract of `Queue`, held against every driver, and then what is particular to the drivers
//! that face the kernel and files.

#[path = "../common/mod.rs"]
mod common;
mod contract;
mod end;
mod fabrics;
mod frames;
mod link;
mod pcap;
mod tap;
mod xdp;

use std::env;
use std::process::Command;

use pollwire_rig::{Need, Test, output, workspace};

use crate::link::Medium;

const NAMESPACES: &[Need] = &[Need::Root, Need::Program("ip"), Need::Program("ethtool")];
const IN_GUEST: &str = "RXE_GUEST";

/// Makes a test of each case on one medium.
macro_rules! cases {
    ($medium:ident, $needs:expr, [$($case:ident),*]) => {
        [$((
            concat!(stringify!($medium), "::", stringify!($case)),
            $needs,
            (|| Medium::$medium().run(contract::$case)) as fn(),
        )),*]
    };
}

/// The cases for any port.
macro_rules! any_port {
    ($medium:ident, $needs:expr) => {
        cases!(
            $medium,
            $needs,
            [
                the_status_describes_the_link,
                frames_of_every_length_arrive_whole_and_in_order,
                receiving_appends_no_more_than_the_limit,
                bad_lengths_are_counted_and_the_rest_are_sent,
                unfilled_checksums_are_filled_or_announced,
                a_corrupt_packet_is_neither_repaired_nor_vouched_for,
                broadcasts_and_joined_groups_arrive,
                a_flood_leaves_the_pool_full_and_the_link_working,
                traffic_resumes_after_both_pools_were_empty,
                a_waiting_frame_prevents_sleep,
                the_steady_state_allocates_nothing
            ]
        )
    };
}

/// Those, and the cases for a port whose peer is there at the same time.
macro_rules! live_port {
    ($medium:ident, $needs:expr) => {
        any_port!($medium, $needs).into_iter().chain(cases!(
            $medium,
            $needs,
            [
                a_frame_ends_a_sleep,
                no_wake_up_is_lost_between_threads,
                the_pool_returns_to_full_when_the_peer_goes_and_comes,
                every_queue_sends_and_each_frame_arrives_once
            ]
        ))
    };
}

fn main() {
    let mut tests: Vec<Test<'_>> = Vec::new();
    if env::var_os(IN_GUEST).is_some() {
        tests.extend(live_port!(verbs, &[][..]));
        tests.extend(fabrics::GUEST_TESTS);
    } else {
        let guest = &[Need::Guest];
        tests.push(("verbs::conforms_in_the_guest", guest, verbs_conforms_in_the_guest));
    }
    tests.extend(live_port!(shm, &[][..]));
    tests.extend(live_port!(shm_without_checksum_flags, &[][..]));
    tests.extend(live_port!(memif_from_server, &[][..]));
    tests.extend(live_port!(memif_from_client, &[][..]));
    tests.extend(live_port!(tap, NAMESPACES));
    tests.extend(live_port!(xdp, NAMESPACES));
    tests.extend(live_port!(xdp_multi_buffer, NAMESPACES));
    tests.extend(any_port!(pcap_ethernet, &[][..]));
    tests.extend(any_port!(pcap_ipoib, &[][..]));
    tests.extend([fabrics::TESTS, pcap::TESTS, tap::TESTS, xdp::TESTS].concat());
    pollwire_rig::run(&tests)
}

fn verbs_conforms_in_the_guest() {
    let mut guest = Command::new(workspace().join("scripts/rxe-vm"));
    guest.arg(env::current_exe().unwrap()).arg("verbs::");
    let report = output(&mut guest);
    let expected = format!("{} passed", live_port!(verbs, ()).count() + fabrics::GUEST_TESTS.len());
    assert!(report.contains(&expected), "{report}");
}
