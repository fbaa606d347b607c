//! The whole InfiniBand path: two stacks talk, while OpenSM and their ports change under them.

use std::net::IpAddr;
use std::thread;
use std::time::{Duration, Instant};

use pollwire_pmd::{IpoibAddress, LinkAddress, OpenOptions, PortSpec};
use pollwire_rig::{Need, Test, fair_time, wait_until};
use pollwire_scripted_verbs::verbs::*;
use pollwire_scripted_verbs::{Datagram, Wire};
use rustix::process::Signal;

use crate::fabric::{DEFAULT_PARTITION, Fabric, NEEDS, WITH_AN_ODD_GROUP, gid, guid};
use crate::station::{Card, Station, addresses};

macro_rules! tests {
    ($($test:ident: $needs:expr,)*) => {
        &[$((concat!("traffic::", stringify!($test)), $needs, $test)),*]
    };
}

const TWO_CORES: &[Need] = &[NEEDS[0], NEEDS[1], NEEDS[2], Need::Cores(2)];

pub(crate) const TESTS: &[Test<'_>] = tests![
    flows_by_lid_with_no_grh_on_each_partition_and_mtu: NEEDS,
    has_a_grh_where_the_port_needs_one: NEEDS,
    starts_before_the_manager_the_partition_and_the_group: NEEDS,
    says_which_group_it_cannot_join: NEEDS,
    resumes_after_opensm_restarts: NEEDS,
    resumes_after_either_lid_changes: NEEDS,
    resumes_on_a_second_core_after_a_peers_lid_changes: TWO_CORES,
    resumes_after_the_subnet_prefix_changes: NEEDS,
    resumes_after_port_events_in_any_order: NEEDS,
    resumes_after_the_device_dies: NEEDS,
    follows_a_limited_pkey_when_its_index_moves: NEEDS,
    follows_an_address_to_a_new_queue_pair_and_host: NEEDS,
    goes_on_while_two_thousand_peers_resolve: NEEDS,
    is_refused_with_the_reason_and_leaks_nothing: &[],
];

fn pair(fabric: &Fabric, options: &str) -> [Station; 2] {
    let wire = Wire::new();
    let stations = [1, 15].map(|host| Station::new(fabric, &wire, host, options));
    talk(&stations);
    stations
}

fn talk([one, other]: &[Station; 2]) {
    one.reaches(other, 100);
    other.reaches(one, 100);
}

/// Makes a change, and sees traffic flow again in time.
fn resumes(what: &str, stations: &[Station; 2], change: impl FnOnce()) {
    let start = fair_time();
    change();
    talk(stations);
    let took = fair_time() - start;
    println!("traffic resumed {took:.0?} after {what}");
    assert!(took < Duration::from_secs(5));
}

/// Counts from now the retries, 250 ms apart, that a busy machine's delays can account for.
fn excusable_retries() -> impl Fn() -> usize {
    let (start, fair_start) = (Instant::now(), fair_time());
    move || start.elapsed().saturating_sub(fair_time() - fair_start).as_millis() as usize / 250
}

fn is_member(fabric: &Fabric, host: u16, mgid: &str) -> bool {
    let dump = fabric.saquery(host, &format!("MCMR --mgid {mgid} --gid {}", gid(host)));
    dump.lines().any(|line| line.contains("JoinState") && line.ends_with(['1', '5']))
}

fn flows_by_lid_with_no_grh_on_each_partition_and_mtu() {
    let partitions =
        format!("{DEFAULT_PARTITION}\nWide=0x12, ipoib, mtu=5, Q_Key=0x1234 : ALL=full;");
    let fabric = Fabric::start(4096, &partitions);
    for (pkey, qkey, mtu) in [(0xffff, 0xb1b, 2044), (0x8012, 0x1234, 4092)] {
        let [one, other] = pair(&fabric, &format!("pkey={pkey}"));
        one.reaches(&other, usize::from(mtu) - 48);
        one.reaches(&other, 10_000);
        assert_eq!(one.status().mtu, mtu);
        assert!(one.describe().contains(&format!("P_Key {pkey:#x}, Q_Key {qkey:#x}")));
        let lid = other.card.adapter.script(|script| script.port.lid);
        assert!(one.describe_path(other.status().address).contains(&format!("LID {lid:#06x}")));
        for station in [one, other] {
            let card = station.stop();
            let counts = card.adapter.counts();
            assert_eq!((counts.global_unicasts, counts.objects), (0, 0));
            // The kernel's interface may share these.
            for group in ["401b:{}::ffff:ffff", "601b:{}::1"] {
                let mgid = format!("ff12:{}", group.replace("{}", &format!("{pkey:x}")));
                assert!(is_member(&fabric, card.host, &mgid), "{mgid}");
            }
        }
    }
}

fn has_a_grh_where_the_port_needs_one() {
    let (fabric, wire) = (Fabric::start(2048, DEFAULT_PARTITION), Wire::new());
    let card = Card::new(&fabric, &wire, 1);
    card.adapter.script(|script| script.port.flags = IB_UVERBS_QPF_GRH_REQUIRED as u8);
    let stations = [Station::on(card, 1, "", 1), Station::new(&fabric, &wire, 2, "")];
    talk(&stations);
    assert!(stations[0].card.adapter.counts().global_unicasts > 0);
}

fn starts_before_the_manager_the_partition_and_the_group() {
    let (mut fabric, wire) = (Fabric::unmanaged(16, 2048), Wire::new());
    let card = Card::new(&fabric, &wire, 1);
    card.adapter.script(|script| script.port.state = IBV_PORT_DOWN);
    let stations = [Station::on(card, 1, "pkey=2", 1), Station::new(&fabric, &wire, 2, "pkey=2")];
    stations[0].await_words("the port has no link");
    stations[1].await_words("no subnet manager");
    assert_eq!(stations[1].card.adapter.counts().mads, 0);
    for (partition, words) in [
        ("", "the port is not in partition 0x8002"),
        ("Late=2 : ALL=full;", "the broadcast group ff12:401b:8002::ffff:ffff does not exist"),
        ("Late=2, ipoib, mtu=5 : ALL=full;", "MTU and rate are at least the group's"),
        ("Late=2, ipoib : ALL=full;", "InfiniBand, LID"),
    ] {
        assert!(!stations[0].status().up);
        fabric.launch_manager(&format!("{DEFAULT_PARTITION}\n{partition}"), &[]);
        fabric.await_subnet();
        for Station { card, .. } in &stations {
            card.mirror(&fabric);
            card.adapter.raise(IBV_EVENT_CLIENT_REREGISTER);
        }
        stations.iter().for_each(|station| station.await_words(words));
    }
    talk(&stations);
}

fn says_which_group_it_cannot_join() {
    let mut fabric = Fabric::start(2048, WITH_AN_ODD_GROUP);
    let station = Station::new(&fabric, &Wire::new(), 1, "");
    station.await_words("not in the group ff12:601b:ffff::1, as the subnet administrator refused");
    fabric.launch_manager(DEFAULT_PARTITION, &[]);
    fabric.await_subnet();
    wait_until("it has joined", || is_member(&fabric, 1, "ff12:601b:ffff::1"));
    wait_until("it says no more of it", || !station.describe().contains("not in the group"));
}

fn resumes_after_opensm_restarts() {
    let mut fabric = Fabric::start(4096, DEFAULT_PARTITION);
    let stations = pair(&fabric, "");
    fabric.kill_manager();
    talk(&stations);
    // The second time, the group comes back with another LID, Q_Key and MTU.
    let changed = "First=1, ipoib : ALL=full;\nDefault=0x7fff, ipoib, mtu=5, Q_Key=9 : ALL=full;";
    for (partitions, mtu) in [(DEFAULT_PARTITION, 2044), (changed, 4092)] {
        let before = stations.each_ref().map(Station::status);
        fabric.launch_manager(partitions, &[]);
        // As on a real fabric, this comes before the SA is ready to answer.
        stations.iter().for_each(|it| it.card.adapter.raise(IBV_EVENT_CLIENT_REREGISTER));
        fabric.await_subnet();
        resumes("OpenSM was up again", &stations, || {
            stations.iter().zip(before).for_each(|(station, was)| station.await_link_after(was));
        });
        assert_eq!(stations[0].status().mtu, mtu);
        for mgid in ["ff12:401b:ffff::ffff:ffff", "ff12:601b:ffff::1:ff00:f"] {
            wait_until("the new OpenSM lists us", || is_member(&fabric, 15, mgid));
        }
    }
    assert!(stations[0].describe().contains("Q_Key 0x9"));
}

/// Gives one station a new LID. Its peer gets no event, and has only the announcement to go by.
fn renumber(fabric: &mut Fabric, stations: &[Station; 2], moved: usize, lid: u16) {
    let station = &stations[moved];
    fabric.reserve_lid(station.card.host, lid);
    fabric.launch_manager(DEFAULT_PARTITION, &[]);
    fabric.await_subnet();
    resumes("a LID changed", stations, || station.card.mirror(fabric));
    assert_eq!(station.card.adapter.script(|script| script.port.lid), lid);
}

fn resumes_after_either_lid_changes() {
    let mut fabric = Fabric::start(2048, DEFAULT_PARTITION);
    let stations = pair(&fabric, "");
    for (side, lid) in [(0, 0x100), (1, 0x200)] {
        let (moved, peer) = (&stations[side], &stations[1 - side]);
        // Lets earlier checks pass, so that the next query is the only one.
        thread::sleep(Duration::from_millis(1200));
        let queries = || peer.card.adapter.counts().path_queries;
        let (earlier, epoch, excused) = (queries(), peer.status().epoch, excusable_retries());
        renumber(&mut fabric, &stations, side, lid);
        assert!(peer.describe_path(moved.status().address).contains(&format!("LID {lid:#06x}")));
        assert_eq!(peer.status().epoch, epoch);
        // Even a short delay may make the one query need a second attempt.
        let queries = queries() - earlier;
        assert!((1..=2 + excused()).contains(&queries), "{queries} queries");
    }
}

/// Announcements reach only the first core, which need not be the one that sends to the peer.
fn resumes_on_a_second_core_after_a_peers_lid_changes() {
    let (mut fabric, wire) = (Fabric::start(2048, DEFAULT_PARTITION), Wire::new());
    let stations =
        [Station::new(&fabric, &wire, 1, ""), Station::on(Card::new(&fabric, &wire, 2), 2, "", 2)];
    talk(&stations);
    renumber(&mut fabric, &stations, 0, 0x100);
}

fn resumes_after_the_subnet_prefix_changes() {
    let mut fabric = Fabric::start(2048, DEFAULT_PARTITION);
    let stations = pair(&fabric, "");
    let before = stations.each_ref().map(Station::status);
    fabric.launch_manager(DEFAULT_PARTITION, &["--subnet_prefix", "0xfec0000000000001"]);
    fabric.await_subnet();
    resumes("the GIDs changed", &stations, || {
        stations.iter().for_each(|station| station.card.mirror(&fabric));
        stations.iter().zip(before).for_each(|(station, was)| station.await_link_after(was));
    });
    assert!(stations[0].status().address.to_string().contains("fe:c0:00:00:00:00:00:01"));
}

fn resumes_after_port_events_in_any_order() {
    let fabric = Fabric::start(2048, DEFAULT_PARTITION);
    let stations = pair(&fabric, "");
    let (station, adapter) = (&stations[0], &stations[0].card.adapter);
    let qpn = station.qpn();
    let [active, reregister, lid, manager] = [
        IBV_EVENT_PORT_ACTIVE,
        IBV_EVENT_CLIENT_REREGISTER,
        IBV_EVENT_LID_CHANGE,
        IBV_EVENT_SM_CHANGE,
    ];
    // The events that come while the port is still down, and those that come after.
    let orders: [(&[_], &[_]); 5] = [
        (&[reregister], &[active]),
        (&[lid, manager], &[active, reregister]),
        (&[], &[reregister, IBV_EVENT_PORT_ERR, active, active]),
        (&[active, reregister], &[manager]),
        (&[], &[]),
    ];
    for (early, late) in orders {
        let before = station.status();
        adapter.script(|script| script.port.state = IBV_PORT_DOWN);
        adapter.raise(IBV_EVENT_PORT_ERR);
        wait_until("the link is down", || !station.status().up && adapter.counts().groups == 0);
        early.iter().for_each(|&event| adapter.raise(event));
        resumes("a flap", &stations, || {
            adapter.script(|script| script.port.state = IBV_PORT_ACTIVE);
            late.iter().for_each(|&event| adapter.raise(event));
            station.await_link_after(before);
        });
    }
    assert_eq!(station.qpn(), qpn);
}

fn resumes_after_the_device_dies() {
    let fabric = Fabric::start(2048, DEFAULT_PARTITION);
    let stations = pair(&fabric, "");
    let (station, adapter) = (&stations[0], &stations[0].card.adapter);
    let (before, groups) = (station.status(), adapter.counts().groups);
    adapter.script(|script| script.failing = Some(("ibv_open_device", 19)));
    adapter.raise(IBV_EVENT_DEVICE_FATAL);
    wait_until("all is released", || adapter.counts().objects == 0);
    resumes("the device came back", &stations, || {
        adapter.script(|script| script.failing = None);
        station.await_link_after(before);
    });
    assert_ne!(station.status().address, before.address);
    wait_until("its groups are back", || adapter.counts().groups == groups);
}

fn follows_a_limited_pkey_when_its_index_moves() {
    let members = format!("{:#x}=limited, {:#x}=full", guid(1), guid(15));
    let fabric = Fabric::start(2048, &format!("{DEFAULT_PARTITION}\nPart=5, ipoib : {members};"));
    let stations = pair(&fabric, "pkey=0x8005");
    let (station, adapter) = (&stations[0], &stations[0].card.adapter);
    assert_eq!(adapter.script(|script| script.pkeys[..3].to_vec()), [0xffff, 5, 0]);
    let before = station.status();
    let set_table = |pkeys: &[u16]| {
        adapter.script(|script| script.pkeys = pkeys.to_vec());
        adapter.raise(IBV_EVENT_PKEY_CHANGE);
    };
    resumes("the P_Key moved", &stations, || set_table(&[0xffff, 0x8006, 0, 5]));
    set_table(&[0xffff, 0x8006]);
    station.await_words("the port is not in partition 0x8005");
    resumes("the P_Key came back", &stations, || set_table(&[5, 0xffff]));
    assert_eq!(station.status().address, before.address);
}

fn follows_an_address_to_a_new_queue_pair_and_host() {
    let (fabric, wire) = (Fabric::start(2048, DEFAULT_PARTITION), Wire::new());
    let client = Station::new(&fabric, &wire, 1, "");
    let mut server = Station::new(&fabric, &wire, 2, "");
    client.reaches(&server, 100);
    for other_host in [None, Some(3)] {
        let before = server.status().address;
        let same = server.stop();
        let card = other_host.map_or(same, |host| Card::new(&fabric, &wire, host));
        let start = fair_time();
        server = Station::on(card, 2, "", 1);
        client.reaches(&server, 100);
        assert!(fair_time() - start < Duration::from_secs(5));
        assert_ne!(server.status().address, before);
    }
}

/// The frame with which `host` asks for the link address of host 1.
fn arp_request(host: u16) -> Vec<u8> {
    let [IpAddr::V4(from), IpAddr::V4(to)] = [host, 1].map(|host| addresses(host)[0]) else {
        unreachable!()
    };
    let header = [8, 6, 0, 0, 0, 32, 8, 0, 20, 4, 0, 1];
    [&header[..], link_address(host).as_bytes(), &from.octets(), &[0; 20], &to.octets()].concat()
}

fn link_address(host: u16) -> LinkAddress {
    LinkAddress::Ipoib(IpoibAddress::new(0x48, gid(host)))
}

fn goes_on_while_two_thousand_peers_resolve() {
    let peers = 16..2016;
    let mut fabric = Fabric::unmanaged(peers.end, 2048);
    fabric.launch_manager(DEFAULT_PARTITION, &[]);
    fabric.await_subnet();
    let stations = pair(&fabric, "");
    let (station, adapter, qpn) = (&stations[0], &stations[0].card.adapter, stations[0].qpn());
    let manager = fabric.manager.as_ref().unwrap();

    // With OpenSM stopped, a core that waited for it would not echo.
    manager.signal(Signal::STOP);
    let (start, mads, excused) = (Instant::now(), adapter.counts().mads, excusable_retries());
    for frame in peers.clone().map(arp_request) {
        let datagram = Datagram { frame: &frame, source_qpn: 0x48, ..Datagram::default() };
        wait_until("a receive is posted", || adapter.inject(qpn, &datagram));
    }
    talk(&stations);
    let unanswered = adapter.counts().mads - mads;
    let attempts = 1 + start.elapsed().as_millis() as usize / 250;
    assert!(unanswered <= 16 * attempts, "{unanswered} requests in {:?}", start.elapsed());
    manager.signal(Signal::CONT);

    let mut unresolved: Vec<_> = peers.map(link_address).collect();
    wait_until("every peer has a path", || {
        talk(&stations);
        while unresolved.pop_if(|peer| station.describe_path(*peer).starts_with("LID")).is_some() {}
        unresolved.is_empty()
    });
    let (mads, elapsed) = (adapter.counts().mads - mads, start.elapsed());
    println!("2,000 peers took {mads} requests and {elapsed:.0?}");
    assert!(mads < 2100 + 16 * excused(), "{mads} requests");
    assert!((mads - 16) as f64 <= elapsed.as_secs_f64() * 2000.0);
}

fn is_refused_with_the_reason_and_leaks_nothing() {
    let adapter = Wire::new().infiniband(gid(1), 5);
    let refusal = |options: &str, mtu| {
        let spec: PortSpec = format!("verbs:{},{options}", adapter.name()).parse().unwrap();
        let error = spec.open(&OpenOptions { mtu, ..OpenOptions::default() }).err().unwrap();
        assert_eq!(adapter.counts().objects, 0);
        error.to_string()
    };
    assert!(refusal("", None).contains("cannot open the management port"));
    let _fabric = adapter.connect_management();
    assert!(refusal("qkey=5", None).contains("the subnet manager decides the qkey"));
    assert!(refusal("gid=1", None).contains("leave gid= out"));
    assert!(refusal("", Some(9000)).contains("at most 4092"));
    adapter.script(|script| script.failing = Some(("umad_register", 1)));
    assert!(refusal("", None).contains("umad_register failed"));
}
