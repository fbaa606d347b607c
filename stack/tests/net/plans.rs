//! Checking topologies, and looking routes up.

use std::net::IpAddr;

use pollwire_pmd::LinkKind;
use pollwire_stack::plan::{Item, Plan, Route, StaticNeighbor, Target, Topology};
use pollwire_stack::{IpNet, Misfit};

use crate::lab::{Lab, interface, route, topology};
use crate::packets::{ip, nth};
use crate::wire::wire;

/// The first and last addresses of `prefix`, and the next on either side.
fn edges(prefix: &IpNet) -> [IpAddr; 4] {
    let step = |address, by: i8| match address {
        IpAddr::V4(it) => IpAddr::V4(it.to_bits().wrapping_add_signed(by.into()).into()),
        IpAddr::V6(it) => IpAddr::V6(it.to_bits().wrapping_add_signed(by.into()).into()),
    };
    let (first, last) = (prefix.network(), prefix.broadcast());
    [step(first, -1), first, last, step(last, 1)]
}

#[test]
fn the_longest_prefix_wins_as_in_a_linear_search() {
    let mut random = fastrand::Rng::with_seed(2);
    for (v4, router) in [(true, "198.19.0.2"), (false, "fd01::2")] {
        // Few distinct bits, so that prefixes nest.
        let mut address = || {
            let bits = random.u128(..) & random.u128(..) & random.u128(..) >> 8 | 0x20 << 120;
            let address =
                if v4 { IpAddr::V4(((bits >> 96) as u32).into()) } else { IpAddr::V6(bits.into()) };
            (address, random.u8(0..=if v4 { 32 } else { 128 }))
        };
        let mut prefixes: Vec<_> = (0..2000)
            .map(|_| address())
            .map(|(at, len)| IpNet::new(at, len).unwrap().trunc())
            .collect();
        prefixes.sort();
        prefixes.dedup();
        let routes =
            prefixes.iter().zip(0..).map(|(&to, n)| Route { to, via: vec![nth(router, n).into()] });
        let plan = Plan::new(Topology { routes: routes.collect(), ..topology() }).unwrap();
        for to in (0..2000).map(|_| address().0).chain(prefixes.iter().flat_map(edges)) {
            let best = prefixes
                .iter()
                .zip(0..)
                .filter(|(prefix, _)| prefix.contains(&to))
                .max_by_key(|(prefix, _)| prefix.prefix_len());
            let (&prefix, n) = best.unwrap();
            assert!(
                matches!(plan.route(to), Some(Target::Via([hop])) if hop.address == nth(router, n))
            );
            assert_eq!(plan.matching_prefix(to), Some(prefix));
        }
    }
}

#[test]
fn each_fault_is_placed_and_comes_with_its_fix() {
    let with_interface = |name, port, addresses| {
        let mut topology = topology();
        topology.interfaces.push(interface(name, port, addresses));
        topology
    };
    let with_routes = |routes: &[Route]| Topology { routes: routes.into(), ..topology() };
    let default = route("0.0.0.0/0", &["198.19.0.9"]);
    for (topology, item, words) in [
        (with_interface("lan", 2, &[]), Item::Interface(2), "rename"),
        (with_interface("x", 1, &[]), Item::Interface(2), "another port or VLAN"),
        (
            with_interface("x", 2, &["10.0.0.1/8", "198.18.4.1/24"]),
            Item::Address(2, 1),
            "overlaps 198.18.0.0/16",
        ),
        (with_interface("x", 2, &["198.0.0.1/8"]), Item::Address(2, 0), "overlaps"),
        (with_interface("x", 2, &["10.0.0.0/8"]), Item::Address(2, 0), "cannot be a host's"),
        (with_interface("x", 2, &["10.0.0.1/8", "10.0.0.1/24"]), Item::Address(2, 1), "twice"),
        (with_routes(&[route("10.0.0.1/8", &["198.19.0.9"])]), Item::Route(0), "write 10.0.0.0/8"),
        (with_routes(&[default.clone(), default]), Item::Route(1), "already a route"),
        (
            with_routes(&[route("198.18.0.0/16", &["198.19.0.9"])]),
            Item::Route(0),
            "remove the route",
        ),
        (
            with_routes(&[route("10.0.0.0/8", &["198.19.0.9", "198.20.0.9"])]),
            Item::NextHop(0, 1),
            "no interface's subnet",
        ),
        (with_routes(&[route("10.0.0.0/8", &["198.19.0.1"])]), Item::NextHop(0, 0), "our own"),
        (with_routes(&[route("10.0.0.0/8", &["fd01::9"])]), Item::NextHop(0, 0), "same IP version"),
        (with_routes(&[route("::/0", &["fe80::9"])]), Item::NextHop(0, 0), "link-local"),
    ] {
        let error = Plan::new(topology).unwrap_err();
        assert!(error.item == item && error.to_string().contains(words), "{error:?}: {error}");
    }
    assert!(
        Plan::new(with_interface("x", 2, &["10.0.0.1/24", "10.0.0.2/8", "10.1.0.0/31"])).is_ok()
    );
}

#[test]
fn a_plan_that_does_not_suit_its_ports_is_refused() {
    let lab = Lab::on(
        [wire(LinkKind::Ipoib, 1020), wire(LinkKind::Ethernet, 1500)],
        1,
        Topology::default(),
    );
    let check = |topology| lab.cores[0].check(&Plan::new(topology).unwrap());
    assert_eq!(
        check(topology()),
        Err(Misfit::TooNarrowForIpv6 { interface: "fabric".into(), mtu: 1020 })
    );

    let mut ipv4 = topology();
    ipv4.interfaces[0].addresses.pop();
    assert_eq!(check(ipv4.clone()), Ok(()));
    let address = ip("198.18.0.2");
    let neighbors = vec![StaticNeighbor { address, link: "02:00:00:00:00:02".parse().unwrap() }];
    assert_eq!(
        check(Topology { neighbors, ..ipv4.clone() }),
        Err(Misfit::WrongLinkAddress { address, len: 20 })
    );
    ipv4.interfaces[0].id.vlan = 5;
    assert_eq!(check(ipv4), Err(Misfit::VlanOnFabric("fabric".into())));
}
