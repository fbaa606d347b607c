//! A running gateway, as its operator meets it. The hosts on either side are in this process.

mod capture;
mod changes;
mod lab;
mod limits;
mod sockets;
mod station;
mod views;

use pollwire_rig::Need;

const TSHARK: &[Need] = &[Need::Program("tshark")];

fn main() {
    pollwire_rig::run(&[
        ("views::tables_and_json_show_the_same_gateway", &[], views::tables_and_json),
        ("views::explain_names_the_obstacle", &[], views::explain),
        ("views::large_tables_are_listed_whole_under_load", &[], views::large_tables),
        ("views::every_packet_of_a_fault_run_is_accounted_for", &[], views::fault_run),
        ("views::links_and_conflicts_are_logged", &[], views::log),
        ("changes::a_hundred_reloads_under_load_lose_nothing", &[], changes::hundred_reloads),
        ("changes::a_bad_file_changes_nothing", &[], changes::bad_file),
        ("changes::a_port_reopens_only_when_it_must", &[], changes::reopening),
        ("changes::a_slow_reload_delays_no_failover_check", &[], changes::slow_reload),
        ("changes::added_addresses_are_announced_and_outlast_reloads", &[], changes::addresses),
        (
            "sockets::the_control_socket_is_private_and_replaces_only_a_stale_one",
            &[],
            sockets::file,
        ),
        ("sockets::stalled_clients_delay_nobody", &[], sockets::stalled_clients),
        ("sockets::promtool_passes_the_metrics", &[Need::Program("promtool")], sockets::promtool),
        ("capture::tshark_reads_what_the_filter_chose", TSHARK, capture::filtered),
        ("capture::tshark_reads_one_vlan_from_a_pipe", TSHARK, capture::vlan),
        ("capture::a_slow_reader_misses_copies_and_traffic_goes_on", &[], capture::slow_reader),
        ("limits::a_gateway_under_a_memory_cap_refuses_and_goes_on", &[], limits::refusals),
    ])
}
