//! The memif driver against itself, against peers that break the rules, and against DPDK.

#[path = "../common/mod.rs"]
mod common;
mod dpdk;
mod end;
mod handshake;
mod rings;
mod sockets;
mod traffic;

use pollwire_rig::Need;

/// Names each test after its function.
macro_rules! tests {
    ($($module:ident :: $test:ident $needs:expr,)*) => {
        &[$((concat!(stringify!($module), "::", stringify!($test)), &$needs, $module::$test)),*]
    };
}

fn main() {
    const TESTPMD: Need = Need::Program("dpdk-testpmd");
    pollwire_rig::run(tests![
        traffic::every_length_crosses_in_pieces [],
        traffic::a_full_ring_holds_frames_back_until_it_stalls [],
        traffic::a_frame_larger_than_the_ring_is_dropped [],
        traffic::each_core_can_send_whatever_the_ring_count [],
        traffic::no_wake_up_is_lost [],
        traffic::either_side_can_restart [],
        sockets::ids_share_a_socket [],
        sockets::only_a_stale_socket_file_is_replaced [],
        sockets::a_second_client_is_refused [],
        sockets::other_users_are_refused_unless_named [Need::Root],
        sockets::bad_specifications_name_the_fix [],
        handshake::unsafe_memory_is_refused [],
        handshake::bad_rings_and_messages_are_refused [],
        handshake::a_full_and_blocking_eventfd_stalls_no_core [],
        handshake::silent_callers_keep_nobody_out [],
        rings::bad_descriptors_are_counted_drops [],
        rings::bad_offers_are_counted_drops [],
        rings::random_ring_contents_are_survived [],
        dpdk::testpmd_as_server [TESTPMD],
        dpdk::testpmd_as_client [TESTPMD],
    ])
}
