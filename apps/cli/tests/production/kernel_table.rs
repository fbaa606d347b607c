//! Routes that `ip` writes into a real kernel's table.

use std::fs;
use std::time::Instant;

use pollwire_gateway::{Config, Gateway};
use pollwire_rig::{Namespace, wait_until};
use tempfile::TempDir;

const TABLE: u32 = 70_000;

/// A gateway with two links, which the kernel is on too, and a third link that only the kernel has.
struct Rig {
    gateway: Gateway,
    kernel: Namespace,
    files: TempDir,
}

impl Rig {
    fn start(early_routes: &str) -> Self {
        let (kernel, files) = (Namespace::create(), tempfile::tempdir().unwrap());
        kernel.sh("for n in 0 1 2; do
            ip link add k$n up type veth peer p$n; ip link set p$n up
            ip address add 198.18.$n.4/24 dev k$n; ip address add fd00:$n::4/64 dev k$n nodad
        done");
        let name = kernel.name();
        let file = format!(
            r#"kernel_table = {TABLE}
            interface = [
                {{ name = "a", port = "shm:{name}a", addresses = ["198.18.0.1/24", "fd00::1/64"] }},
                {{ name = "b", port = "shm:{name}b", addresses = ["198.18.1.1/24", "fd00:1::1/64"] }},
            ]
            route = [{{ to = "198.19.99.0/24", via = "198.18.0.99" }}]"#
        );
        let path = files.path().join("gateway.toml");
        fs::write(&path, file).unwrap();
        batch(&kernel, &files, early_routes);
        let gateway = kernel.enter(|| Gateway::start(Config::load(&path).unwrap(), None).unwrap());
        Self { gateway, kernel, files }
    }

    fn routes(&self, commands: &str) {
        batch(&self.kernel, &self.files, commands);
    }

    fn learned(&self) -> Vec<String> {
        let routes = self.gateway.handle().routes().into_iter();
        let line = |route: pollwire_gateway::view::Route| {
            let via =
                route.via.iter().map(|it| format!(" {}%{}", it.address.unwrap(), it.interface));
            format!("{}{}", route.to, via.collect::<String>())
        };
        routes.filter(|route| route.origin.to_string() == "learned").map(line).collect()
    }

    fn expect(&self, routes: &[&str]) {
        let mut seen = Vec::new();
        wait_until(&format!("the routes are {routes:?}"), || {
            let now = self.learned();
            if now != seen {
                println!("{now:?}");
            }
            seen = now;
            seen == routes
        });
    }
}

/// Runs each line as `ip route VERB table TABLE ...`.
fn batch(kernel: &Namespace, files: &TempDir, commands: &str) {
    let line = |(verb, rest)| format!("route {verb} table {TABLE} {rest}\n");
    let lines = commands.lines().filter_map(|line| line.trim().split_once(' ')).map(line);
    let path = files.path().join("batch");
    fs::write(&path, lines.collect::<String>()).unwrap();
    kernel.sh(&format!("ip -batch {}", path.display()));
}

pub(crate) fn every_kind_of_route() {
    let rig = Rig::start("add default via 198.18.1.254");
    assert_eq!(rig.learned(), ["0.0.0.0/0 198.18.1.254%b"], "routes are there from the start");

    rig.kernel.sh("ip route add 198.19.50.0/24 via 198.18.0.50
        ip nexthop add id 7 via 198.18.0.7 dev k0");
    rig.routes(
        "add 198.19.1.0/24 nexthop via 198.18.0.5 nexthop via 198.18.2.5 nexthop via 198.18.1.5
         add 198.19.2.0/24 via 198.18.2.5 metric 1
         add 198.19.2.0/24 via 198.18.1.6 metric 2
         add 198.19.2.0/24 via 198.18.0.6 metric 3
         add 198.19.3.0/24 nhid 7
         add blackhole 198.19.4.0/24 metric 1
         add 198.19.4.0/24 via 198.18.0.5 metric 2
         add 198.19.4.128/25 via 198.18.0.5
         add prohibit 198.18.0.77
         add unreachable fd19::/16
         add local 198.19.4.9 dev k0
         add 198.19.5.0/24 dev k0
         add 198.19.6.0/24 via inet6 fe80::1 dev k0
         add 198.19.7.0/24 via 198.18.0.1
         add 198.19.8.0/24 tos 0x10 via 198.18.0.5
         add 198.19.99.0/24 via 198.18.1.5
         add 198.18.0.0/24 via 198.18.1.5
         add fd19:1::/64 nexthop via fe80::1 dev k0 nexthop via fe80::1 dev k1
         add fd19:2::/64 via fe80::1 dev k2",
    );
    rig.expect(&[
        "0.0.0.0/0 198.18.1.254%b",
        "198.18.0.77/32",
        "198.19.1.0/24 198.18.0.5%a 198.18.1.5%b",
        "198.19.2.0/24 198.18.1.6%b",
        "198.19.3.0/24 198.18.0.7%a",
        "198.19.4.0/24",
        "198.19.4.128/25 198.18.0.5%a",
        "fd19::/16",
        "fd19:1::/64 fe80::1%a fe80::1%b",
    ]);
    // Neither the default route nor the subnet takes a dead end's packets.
    for (address, is_routed) in [
        ("198.19.4.1", false),
        ("198.18.0.77", false),
        ("198.19.4.129", true),
        ("198.19.5.1", true),
    ] {
        let (handle, to) = (rig.gateway.handle(), address.parse().unwrap());
        let found = handle.control().call(0, move |stack| stack.plan().route(to).is_some());
        let explained = !handle.explain(to).unwrap().verdict.contains("marks it unreachable");
        assert_eq!((found.unwrap(), explained), (is_routed, is_routed), "{address}");
    }
    let skipped = || rig.gateway.handle().skipped_routes().unwrap();
    wait_until("the last route is read", || skipped().len() == 10);
    for (skipped, (to, reason)) in skipped().iter().zip([
        ("198.18.0.0/24", "the file has"),
        ("198.19.1.0/24", "198.18.2.5 is not a neighbor"),
        ("198.19.2.0/24", "198.18.2.5 is not a neighbor"),
        ("198.19.4.9/32", "only unicast"),
        ("198.19.5.0/24", "no next hop"),
        ("198.19.6.0/24", "other IP version"),
        ("198.19.7.0/24", "198.18.0.1 is not a neighbor"),
        ("198.19.8.0/24", "type of service"),
        ("198.19.99.0/24", "the file has"),
        ("fd19:2::/64", "unknown link"),
    ]) {
        assert!(skipped.to.to_string() == to && skipped.reason.contains(reason), "{skipped:?}");
    }

    rig.routes(
        "flush root 198.19.4.0/24
         del prohibit 198.18.0.77
         del unreachable fd19::/16",
    );
    // The kernel drops these routes, and does not announce it.
    rig.kernel.sh("ip link set k1 down; ip nexthop del id 7");
    let left =
        ["198.19.1.0/24 198.18.0.5%a", "198.19.2.0/24 198.18.0.6%a", "fd19:1::/64 fe80::1%a"];
    rig.expect(&left);

    // A next hop that comes within reach is used at once.
    rig.gateway.handle().add_address([198, 18, 2, 1].into(), Some(24), Some("b")).unwrap();
    assert!(rig.learned().contains(&"198.19.2.0/24 198.18.2.5%b".into()));
}

/// The news overruns the socket, and readings meet a table that is changing.
pub(crate) fn a_flood_of_routes() {
    const EACH: u32 = 50_000;
    let rig = Rig::start("add fd19:ffff::/64 via fd00::5");
    let flood = |verb: &str| {
        let pair = |n: u32| {
            let [_, _, high, low] = n.to_be_bytes();
            format!(
                "{verb} 198.19.{high}.{low} via 198.18.0.5\n{verb} fd19:0:{n:x}::/48 via fd00::5\n"
            )
        };
        rig.routes(&(0..EACH).map(pair).collect::<String>());
    };
    let count = || rig.gateway.handle().status().unwrap().routes as u32;
    let has_the_old_route = || {
        let plan = rig.gateway.handle().control().call(0, |stack| stack.plan().clone()).unwrap();
        plan.route("fd19:ffff::1".parse().unwrap()).is_some()
    };
    for (verb, expected) in [("add", 2 + 2 * EACH), ("del", 2)] {
        std::thread::scope(|scope| {
            let writer = scope.spawn(|| (flood(verb), Instant::now()).1);
            wait_until("the gateway catches up", || {
                assert!(has_the_old_route(), "a route that never left was dropped");
                count() == expected
            });
            println!("{verb}: caught up {:.0?} after the last", writer.join().unwrap().elapsed());
        });
    }
}
