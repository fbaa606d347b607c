//! What large tables cost to start with, reload and list, and how long a change holds up traffic:
//! `cargo bench -p pollwire-gateway --bench tables`.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fs, process};

use pollwire_gateway::ctl::{Request, ask};
use pollwire_gateway::{Config, Gateway, view};
use pollwire_pmd::memif::BareClient;
use pollwire_stack::IpNet;
use pollwire_stack::plan::{Plan, Route, Topology};

/// Routes, interfaces and static neighbors.
const SIZES: &[[u32; 3]] = &[
    [1000, 2, 100],
    [10_000, 2, 100],
    [100_000, 2, 100],
    [1_000_000, 2, 100],
    [100_000, 2, 16_000],
    [1000, 4096, 100],
];

/// A file has room for no more. Further routes come from a routing daemon.
const MOST_IN_A_FILE: u32 = 250_000;

fn neighbor(number: u32) -> Ipv4Addr {
    Ipv4Addr::from_bits(Ipv4Addr::new(198, 18, 0, 2).to_bits() + number)
}

/// Random prefixes of /27 to /32 in 10.0.0.0/8, in random order.
fn routes(count: u32, neighbors: u32) -> Vec<Route> {
    let (mut random, mut prefixes) = (fastrand::Rng::with_seed(1), BTreeSet::new());
    while prefixes.len() < count as usize {
        let address = Ipv4Addr::from_bits(10 << 24 | random.u32(..1 << 24));
        prefixes.insert(IpNet::new_assert(address.into(), random.u8(27..=32)).trunc());
    }
    let via = (0..neighbors).cycle().map(|number| std::net::IpAddr::V4(neighbor(number)).into());
    let mut routes =
        Vec::from_iter(prefixes.into_iter().zip(via).map(|(to, via)| Route { to, via: vec![via] }));
    random.shuffle(&mut routes);
    routes
}

/// The interfaces are VLANs on two ports, each with both IP versions.
fn file(name: &str, routes: &[Route], interfaces: u32, neighbors: u32) -> String {
    let mut text = String::new();
    for number in 0..interfaces {
        let ipv4 = match number {
            0 => "198.18.0.1/16".into(),
            _ => format!("{}/30", Ipv4Addr::from_bits(198 << 24 | 19 << 16 | (4 * number + 1))),
        };
        let (id, vlan) = (number % 2, 1 + number / 2);
        let addresses = [ipv4, format!("fd00:{number:x}::1:{number:x}/64")];
        let port = format!("port = \"memif:@{name},id={id}\"\nvlan = {vlan}");
        writeln!(text, "[[interface]]\nname = \"{number}\"\n{port}\naddresses = {addresses:?}")
            .unwrap();
    }
    for Route { to, via } in routes {
        writeln!(text, "[[route]]\nto = \"{to}\"\nvia = \"{}\"", via[0].address).unwrap();
    }
    for address in (0..neighbors).map(neighbor) {
        writeln!(text, "[[neighbor]]\naddress = \"{address}\"\nlink = \"02:00:00:00:00:02\"")
            .unwrap();
    }
    text
}

fn timed<T>(work: impl FnOnce() -> T) -> (T, Duration) {
    let start = Instant::now();
    (work(), start.elapsed())
}

/// The longest that the poll core is kept from its ports by a switch to `topology`.
fn stall(gateway: &Gateway, topology: Topology) -> Duration {
    let plan = Arc::new(Plan::new(topology).unwrap());
    let switch = gateway.handle().control().call(0, move |stack| {
        let (fit, checking) = timed(|| stack.check(&plan));
        fit.unwrap();
        let (old, applying) = timed(|| stack.apply(plan));
        // Announcements and group reports follow.
        let turns = (0..2000).map(|_| {
            timed(|| stack.poll(stack.now() + pollwire_stack::Duration::from_millis(1), 64)).1
        });
        (old, turns.fold(checking.max(applying), Duration::max))
    });
    switch.unwrap().1
}

fn main() {
    let folder = tempfile::tempdir().unwrap();
    let [path, socket] = ["gateway.toml", "control"].map(|name| folder.path().join(name));
    println!(
        "| Routes | Interfaces | Neighbors | Plan | Start | Reload | List both | Stall: one route | Stall: one neighbor | Stall: all new |"
    );
    println!("{}|", "|---".repeat(10));
    for (case, &[count, interfaces, neighbors]) in SIZES.iter().enumerate() {
        let (name, routes) = (format!("tables-{}-{case}", process::id()), routes(count, neighbors));
        let fits = count <= MOST_IN_A_FILE;
        let tables = file(&name, if fits { &routes } else { &[] }, interfaces, neighbors);
        fs::write(&path, format!("control = {socket:?}\n{tables}")).unwrap();
        let (gateway, start) =
            timed(|| Gateway::start(Config::load(&path).unwrap(), None).unwrap());
        let patience = Duration::from_secs(30);
        let _peers =
            [0, 1].map(|id| BareClient::connect(&format!("@{name}"), id, patience).unwrap());
        let ((), reload) = timed(|| ask(&socket, &Request::Reload).unwrap());
        let (_, list) = timed(|| {
            let routes: Vec<view::Route> = ask(&socket, &Request::Routes).unwrap();
            let neighbors: Vec<view::Neighbor> = ask(&socket, &Request::Neighbors).unwrap();
            (routes, neighbors)
        });

        let whole = Topology { routes, ..gateway.handle().config().topology.clone() };
        let mut changed = whole.clone();
        let (_, plan) = timed(|| Plan::new(whole.clone()).unwrap());
        // The first run lets the start's own announcements end.
        stall(&gateway, whole.clone());
        changed.routes.pop();
        let one_route = stall(&gateway, changed.clone());
        changed.neighbors.pop();
        let one_neighbor = stall(&gateway, changed);
        stall(&gateway, Topology::default());
        let all_new = stall(&gateway, whole);

        let text = |time: Duration| format!("{time:.1?}");
        let through_file =
            [start, reload, list].map(|time| if fits { text(time) } else { String::new() });
        let stalls = [one_route, one_neighbor, all_new].map(text);
        let times = [&[text(plan)][..], &through_file, &stalls].concat().join(" | ");
        println!("| {count} | {interfaces} | {neighbors} | {times} |");
    }
}
