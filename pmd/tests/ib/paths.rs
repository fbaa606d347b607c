//! Finding, ageing and doubting the way to peers and groups.

use std::net::Ipv6Addr;

use pollwire_pmd::Duration;
use pollwire_pmd::ib::{PortState, Route};

use crate::administrator::PATH;
use crate::host::{BROADCAST, Host, PKEY, active_port, gid};

fn knowing_one_peer() -> Host {
    let mut host = Host::joined();
    host.sa.ports.insert(gid(1), 10);
    host.resolve(gid(1));
    host.run(2000);
    assert_eq!(host.lid_of(gid(1)), Some(10));
    host
}

fn asking_for_peers(count: u16) -> Host {
    let mut host = Host::joined();
    for number in 1..=count {
        host.sa.ports.insert(gid(number), number);
        host.resolve(gid(number));
    }
    host.sa.requests.clear();
    host
}

#[test]
fn a_path_has_no_grh_unless_the_port_needs_one() {
    let host = knowing_one_peer();
    let request = host.sa.requests.last().unwrap();
    assert_eq!((request.method, request.attribute, request.mask), (1, PATH, 0x340c));
    let route = Route { lid: 10, sl: 5, rate: 3, path_bits: 0, global: None };
    assert_eq!(host.paths[&gid(1)], Some(route));

    let mut host = Host::new(PortState { needs_grh: true, lid: 6, lmc: 2, ..active_port() });
    host.sa.ports.insert(gid(1), 12);
    host.resolve(gid(1));
    host.run(300);
    let route = host.paths[&gid(1)].unwrap();
    assert_eq!((route.global.unwrap().gid, route.path_bits), (gid(1), 2));
    let administrator = host.sa.requests[0].to.route.global.unwrap().gid;
    assert_eq!(administrator, "fe80::200:0:0:2".parse::<Ipv6Addr>().unwrap());
}

#[test]
fn a_differing_source_lid_costs_one_query_and_a_stream_of_them_one_a_second() {
    let mut host = knowing_one_peer();
    host.sa.ports.insert(gid(1), 11);
    for _announcement in 0..3 {
        (0..4).for_each(|_queue| host.subnet.heard_from(gid(1), 11, host.now));
        host.run(2000);
    }
    assert_eq!((host.lid_of(gid(1)), host.sa.requests_about(gid(1))), (Some(11), 2));
    for forged in 100..1100 {
        host.subnet.heard_from(gid(1), forged, host.now);
        host.run(10);
    }
    assert_eq!((host.lid_of(gid(1)), host.sa.requests_about(gid(1))), (Some(11), 12));
}

#[test]
fn a_peer_may_send_from_any_of_its_lids() {
    let mut host = Host::new(PortState { lmc: 2, ..active_port() });
    host.sa.ports.insert(gid(1), 12);
    host.resolve(gid(1));
    host.run(2000);
    for (lid, queries) in [(15, 1), (16, 2)] {
        host.subnet.heard_from(gid(1), lid, host.now);
        host.run(2000);
        assert_eq!(host.sa.requests_about(gid(1)), queries);
    }
}

#[test]
fn an_old_path_serves_while_it_is_checked_and_while_the_administrator_is_silent() {
    let mut host = knowing_one_peer();
    host.sa.ports.insert(gid(1), 11);
    host.run(60_000);
    host.paths.clear();
    host.sa.silent = true;
    host.resolve(gid(1));
    for _ in 0..100 {
        host.run(100);
        assert_eq!(host.lid_of(gid(1)), Some(10));
    }
    host.sa.silent = false;
    host.resolve(gid(1));
    host.run(1);
    assert_eq!(host.lid_of(gid(1)), Some(11));
}

#[test]
fn a_reregister_makes_paths_stale_and_a_lost_link_drops_them() {
    let mut host = knowing_one_peer();
    host.sa.ports.insert(gid(1), 11);
    host.reregister();
    host.run(300);
    host.resolve(gid(1));
    host.run(0);
    assert_eq!(host.lid_of(gid(1)), Some(10));
    host.run(1);
    assert_eq!(host.lid_of(gid(1)), Some(11));

    host.port.lid += 1;
    host.reregister();
    assert_eq!(host.subnet.route(gid(1)), None);
}

#[test]
fn a_peer_that_has_gone_is_unreachable_until_it_returns_and_an_unused_one_is_forgotten() {
    let mut host = knowing_one_peer();
    host.sa.ports.clear();
    for _ in 0..600 {
        host.resolve(gid(1));
        host.run(100);
    }
    assert_eq!(host.paths[&gid(1)], None);
    assert!(host.sa.requests_about(gid(1)) < 36, "it backs off");
    host.sa.ports.insert(gid(1), 12);
    host.resolve(gid(1));
    host.run(4001);
    assert_eq!(host.lid_of(gid(1)), Some(12));

    let asked = host.sa.requests_about(gid(1));
    host.run(151_000);
    assert_eq!((host.subnet.route(gid(1)), host.sa.requests_about(gid(1))), (None, asked));
}

#[test]
fn a_path_to_a_lid_that_is_not_unicast_is_not_used() {
    for lid in [0, 0xc000, 0xffff] {
        let mut host = Host::joined();
        host.sa.ports.insert(gid(1), lid);
        host.resolve(gid(1));
        host.run(10);
        assert_eq!(host.paths[&gid(1)], None);
    }
}

#[test]
fn sending_to_a_group_never_creates_it_and_follows_its_lid() {
    let mgid = Ipv6Addr::new(0xff12, 0x401b, PKEY, 0, 0, 0, 0, 0x42);
    let mut host = Host::joined();
    host.resolve(mgid);
    host.run(1000);
    assert_eq!((host.paths[&mgid], host.sa.groups.get(&mgid)), (None, None));
    for _recreated in 0..2 {
        let mlid = host.sa.create(mgid);
        host.run(10_001);
        assert_eq!((host.lid_of(mgid), host.sa.groups[&mgid].1), (Some(mlid), 4));
        assert_eq!(host.paths[&mgid].unwrap().global.unwrap().gid, mgid);
    }
    host.assert_joined();
}

#[test]
fn two_thousand_peers_resolve_in_a_second_at_a_bounded_rate() {
    let mut host = asking_for_peers(2000);
    host.run(1001);
    assert!((1..=2000).all(|number| host.lid_of(gid(number)) == Some(number)));
    assert_eq!(host.sa.requests.len(), 2000);
    // No 10 ms holds more than its share of 2,000 a second, plus one window.
    let spread = host.sa.requests.windows(37).map(|run| run[36].at - run[0].at).min();
    assert!(spread > Some(Duration::from_millis(10)), "{spread:?}");
}

#[test]
fn a_slow_administrator_gets_one_window_and_a_silent_one_a_trickle() {
    let mut host = asking_for_peers(2000);
    host.latency = Duration::from_millis(200);
    host.run(26_000);
    assert!((1..=2000).all(|number| host.lid_of(gid(number)).is_some()));
    assert_eq!(host.most_in_flight, 16);

    let mut host = asking_for_peers(2000);
    host.sa.silent = true;
    host.run(10_000);
    assert!(host.sa.requests.len() <= 200, "{} requests", host.sa.requests.len());
}

#[test]
fn joins_overtake_a_backlog_of_paths() {
    let mut host = asking_for_peers(2000);
    host.run(100);
    host.sa.restart(BROADCAST);
    host.reregister();
    host.run(210);
    host.assert_joined();
    host.run(1000);
    assert!((1..=2000).all(|number| host.subnet.route(gid(number)).is_some()));
}

#[test]
fn past_the_limit_a_new_peer_is_refused_at_once() {
    let mut host = asking_for_peers(u16::MAX);
    host.run(0);
    assert_eq!(host.paths.get(&gid(u16::MAX)), Some(&None));
}
