//! The gateway as it is packaged, beside the real keepalived, BIRD, dnsmasq and systemd tools.

mod dhcp;
mod failover;
mod kernel_table;
mod machine;
mod package;
mod site;

use pollwire_rig::Need::{Program, Root};
use pollwire_rig::{Need, Test};

const POLLWIRE: &str = env!("CARGO_BIN_EXE_pollwire");

const NAMESPACES: &[Need] = &[Root, Program("ip")];
const DHCP: &[Need] = &[Root, Program("ip"), Program("dnsmasq"), Program("busybox")];
const DPKG: Need = Program("dpkg-shlibdeps");
const SYSTEMD: &[Need] = &[Root, Program("ip"), DPKG, Program("systemd-analyze")];
const PRIVILEGES: &[Need] = &[Root, Program("ip"), DPKG, Program("ping"), Program("setpriv")];
const SITE: &[Need] =
    &[Root, Program("ip"), DPKG, Program("ping"), Program("keepalived"), Program("bird")];
const GUEST: &[Need] = &[Need::Guest];

const TESTS: &[Test<'_>] = &[
    ("dhcp::dnsmasq_leases_through_the_relay", DHCP, dhcp::dnsmasq_leases_through_the_relay),
    ("dhcp::bad_servers_are_refused", &[], dhcp::bad_servers_are_refused),
    ("kernel_table::every_kind_of_route", NAMESPACES, kernel_table::every_kind_of_route),
    ("kernel_table::a_flood_of_routes", NAMESPACES, kernel_table::a_flood_of_routes),
    ("failover::keepalived_moves_traffic", SITE, failover::keepalived_moves_traffic),
    ("failover::bird_supplies_routes", SITE, failover::bird_supplies_routes),
    ("package::has_its_parts", &[DPKG, Program("man")], package::has_its_parts),
    ("package::its_pages_have_no_dead_link", &[DPKG], package::its_pages_have_no_dead_link),
    ("package::the_unit_is_sound_and_tight", SYSTEMD, package::the_unit_is_sound_and_tight),
    ("package::the_units_privileges_suffice", PRIVILEGES, package::the_units_privileges_suffice),
    ("package::doctor_sees_soft_roce", GUEST, package::doctor_sees_soft_roce),
];

fn main() {
    pollwire_rig::run(TESTS)
}
