//! The link and its groups, through every kind and order of event.

use pollwire_pmd::Duration;
use pollwire_pmd::ib::{NotReady, Obstacle, Phase, PortState};
use proptest::prelude::*;

use crate::administrator::GROUP;
use crate::host::{ALL_NODES, BROADCAST, Host, PKEY, active_port, gid};

fn waiting_for(reason: NotReady) -> Option<Option<Obstacle>> {
    Some(Some(Obstacle::Port(reason)))
}

#[test]
fn the_broadcast_group_is_joined_first_and_others_are_created_in_its_likeness() {
    let host = Host::joined();
    let asked = host.sa.requests.iter().map(|it| (it.method, it.attribute, it.about, it.mask));
    assert!(asked.eq([(2, GROUP, BROADCAST, 0x10083), (2, GROUP, ALL_NODES, 0x173f7)]));
    assert_eq!(host.announcements, 1);
}

#[test]
fn it_starts_before_the_link_the_manager_the_partition_and_the_group() {
    let mut host =
        Host::new(PortState { phase: Phase::Down, pkeys: vec![0xffff], ..active_port() });
    host.sa.groups.clear();
    host.run(60_000);
    host.port.phase = Phase::Unmanaged;
    host.observe();
    host.run(60_000);
    assert_eq!(host.link.err(), waiting_for(NotReady::NoManager));
    host.port.phase = Phase::Active;
    host.reregister();
    host.run(60_000);
    assert_eq!(host.link.err(), waiting_for(NotReady::NoPartition(PKEY)));
    assert!(host.sa.requests.is_empty());

    host.port.pkeys.push(PKEY);
    host.observe();
    host.run(600_000);
    assert_eq!(host.link, Err(Some(Obstacle::NoGroup(BROADCAST))));
    assert!((150..310).contains(&host.sa.requests.len()), "{} joins", host.sa.requests.len());
    host.sa.create(BROADCAST);
    host.run(4100);
    host.assert_joined();
}

#[test]
fn a_reregister_that_comes_before_the_port_is_active_is_not_lost() {
    let mut host = Host::joined();
    host.port.phase = Phase::Unmanaged;
    host.sa.restart(BROADCAST);
    host.reregister();
    host.run(1000);
    assert!(host.link.is_err() && host.attached.is_empty());
    host.port.phase = Phase::Active;
    host.observe();
    host.run(300);
    host.assert_joined();
}

#[test]
fn a_new_manager_may_change_the_mlid_the_qkey_and_the_mtu() {
    let mut host = Host::joined();
    host.sa.restart(BROADCAST);
    (host.sa.qkey, host.sa.mtu_code) = (0x1234, 5);
    host.reregister();
    host.run(300);
    host.assert_joined();
    assert_eq!(host.announcements, 2);
    assert_eq!(host.lid_of(BROADCAST), Some(host.sa.groups[&BROADCAST].0));
}

#[test]
fn a_manager_that_moves_or_restarts_with_no_event_is_found() {
    let mut host = Host::joined();
    host.sa.restart(BROADCAST);
    (host.sa.lid, host.port.sm_lid) = (9, 9);
    host.observe();
    host.run(300);
    host.assert_joined();

    host.sa.restart(BROADCAST);
    host.run(30_100);
    host.assert_joined();
}

#[test]
fn the_link_stays_up_while_the_manager_is_silent_and_refreshes_announce_nothing() {
    let mut host = Host::joined();
    host.run(600_000);
    host.sa.silent = true;
    host.reregister();
    host.run(600_000);
    host.assert_joined();
    assert_eq!(host.announcements, 1);
}

#[test]
fn a_manager_is_found_within_five_seconds_however_long_it_took_to_start() {
    for sweep in (0..60_000).step_by(700) {
        let mut host = Host::joined();
        host.sa.restart(BROADCAST);
        host.sa.silent = true;
        host.reregister();
        host.run(sweep);
        host.sa.silent = false;
        host.run(4500);
        host.assert_joined();
    }
}

#[test]
fn a_limited_membership_counts_a_full_one_is_preferred_and_the_key_is_followed() {
    let mut host = Host::joined();
    for (pkeys, index) in [
        (vec![0x7fff, 0, 0x0001], Some(2)),
        (vec![0x7fff, 0x0001, 0, 0x8001], Some(3)),
        (vec![0x7fff, 0x8002, 0, 0x8000], None),
        (vec![0x8001, 0x7fff], Some(0)),
    ] {
        host.port.pkeys = pkeys;
        host.observe();
        host.run(300);
        assert_eq!(host.link.ok().map(|link| link.pkey_index), index);
        assert_eq!(host.attached.len(), if index.is_some() { 2 } else { 0 });
    }
    assert_eq!(host.sa.requests.last().unwrap().to.pkey_index, 1, "the SA is in the default one");
}

#[test]
fn a_new_lid_or_gid_of_ours_is_announced() {
    let mut host = Host::joined();
    host.port.lid = 77;
    host.observe();
    host.run(300);
    host.assert_joined();
    host.port.gid = gid(500);
    host.observe();
    host.run(300);
    host.assert_joined();
    assert_eq!(host.announcements, 3);
}

#[test]
fn a_hundred_flaps_give_a_hundred_recoveries() {
    let mut host = Host::joined();
    for flap in 1..=100 {
        host.port.phase = Phase::Down;
        host.reregister();
        host.sa.restart(BROADCAST);
        let asked = host.sa.requests.len();
        host.run(flap * 37 % 2000);
        assert_eq!(host.link.err(), waiting_for(NotReady::NoLink));
        assert_eq!(host.sa.requests.len(), asked);
        host.port.phase = Phase::Active;
        host.reregister();
        host.run(300);
        host.assert_joined();
    }
    assert_eq!(host.announcements, 101);
}

#[test]
fn leaving_detaches_and_tells_the_administrator_nothing() {
    let mut host = Host::joined();
    host.subnet.leave(ALL_NODES);
    host.subnet.leave(BROADCAST);
    host.run(120_000);
    assert_eq!(host.attached, [(BROADCAST, 0xc000)].into());
    assert_eq!(host.sa.requests_about(ALL_NODES), 1);
}

#[test]
fn a_membership_that_the_kernel_ends_is_taken_up_again() {
    let mut host = Host::joined();
    host.sa.groups.remove(&ALL_NODES);
    host.run(30_100);
    host.assert_joined();
}

proptest! {
    #![proptest_config(crate::seeded(1000))]

    /// The subnet changes, and its events come late, early, twice or mixed up with others.
    #[test]
    fn any_order_of_events_ends_joined(
        steps in prop::collection::vec((0..14u8, 0..400u64), 0..40),
    ) {
        let phases = [Phase::Down, Phase::Unmanaged, Phase::Active];
        let mut host = Host::new(active_port());
        let peer = gid(1);
        host.sa.ports.insert(peer, 10);
        for (step, number) in steps {
            match step {
                0 => host.port.phase = phases[number as usize % 3],
                1 => host.port.lid = number as u16 % 8,
                2 => host.port.pkeys.rotate_left(1),
                3 => host.port.gid = gid(1000 + number as u16),
                4 => host.sa.restart(BROADCAST),
                5 => host.sa.silent = number % 2 == 0,
                6 => (host.sa.lid, host.port.sm_lid) = (host.sa.lid + 1, host.sa.lid + 1),
                7 => host.sa.qkey += 1,
                8 => host.latency = Duration::from_micros(100 + number * 250),
                9 => host.resolve(peer),
                10 => host.subnet.leave(ALL_NODES),
                11 => host.subnet.join(ALL_NODES, host.now),
                12 => host.observe(),
                _ => host.reregister(),
            }
            host.run(number * number / 50);
        }
        host.subnet.join(ALL_NODES, host.now);
        host.reregister();
        (host.port.phase, host.port.lid, host.sa.silent) = (Phase::Active, 20, false);
        host.observe();
        host.run(1000);
        host.assert_joined();
        host.resolve(peer);
        host.run(200);
        prop_assert_eq!(host.lid_of(peer), Some(10));
    }
}
