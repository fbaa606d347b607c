//! Puts a router between a source and a sink, both on the client's core.

use std::any::Any;
use std::time::{Duration, Instant};
use std::{fs, thread};

use pollwire_rig::{Child, Namespace};

use crate::dpdk::{self, Testpmd};
use crate::gateway;
use crate::load::{
    Bare, Driver, ENTRY_MAC, EXIT_MAC, Load, Mix, NEXT_HOP_MAC, Sink, Source, mac_text,
};
use crate::site::{Site, on_core};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Router {
    Gateway,
    L3fwd,
    Testpmd,
    Linux,
}

/// What is forwarded between what. Unless the name says otherwise, IPv4 from `memif` to `memif`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Scenario {
    Memifs(Mix),
    /// While `ctl capture` runs.
    Captured,
    FromShm,
    ToShm,
    Veths,
}

const IN_FLIGHT: u64 = 512;
/// A veth's own ring has 256 slots, and drops what does not fit.
const IN_FLIGHT_ON_VETHS: u64 = 128;

/// Long enough for a gateway to fall asleep.
const QUIET: Duration = Duration::from_millis(50);

/// Millions of frames forwarded a second.
pub(crate) fn rate(site: &Site, router: Router, scenario: Scenario) -> f64 {
    if scenario == Scenario::Veths {
        return rate_between_veths(site, router);
    }
    let fabric = format!("shm:{}", site.name);
    let mut ports = memifs(site);
    let mut traffic = match scenario {
        Scenario::Memifs(mix) => mix.traffic(),
        _ => Mix::Ipv4.traffic(),
    };
    // The gateway is told the link address of a sink on the fabric, so that sink comes first.
    on_core(site.client, || {
        let on_fabric = (scenario == Scenario::ToShm).then(|| Driver::open(&fabric));
        if let Some(sink) = &on_fabric {
            traffic.routes[0].via[0].1 = sink.address();
            ports[1] = fabric.clone();
        }
        if scenario == Scenario::FromShm {
            ports[0] = fabric.clone();
        }
        let mut process = site.unpinned(|| match router {
            Router::L3fwd => dpdk::l3fwd(site),
            _ => gateway::start(site, None, &ports, &traffic),
        });
        let _capture =
            (scenario == Scenario::Captured).then(|| site.unpinned(|| gateway::capture(site)));
        let source: Box<dyn Source> = match scenario {
            Scenario::FromShm => Box::new(Driver::open(&fabric).aimed_at_gateway()),
            Scenario::Memifs(Mix::Scattered { .. }) => {
                Box::new(Driver::open(&format!("{},role=client", ports[0])))
            }
            _ => Box::new(Bare::replaying(site, &traffic)),
        };
        let sink: Box<dyn Sink> = match on_fabric {
            Some(sink) => Box::new(sink),
            None => Box::new(Bare::sink(site)),
        };
        if router == Router::L3fwd {
            process.wait_for("entering main loop");
        }
        let mut load = Load::new(source, sink, &traffic, true);
        let rate = load.rate(IN_FLIGHT, site.duration);
        process.stop();
        rate
    })
}

fn memifs(site: &Site) -> [String; 2] {
    [0, 1].map(|id| format!("memif:@{},id={id}", site.name))
}

fn rate_between_veths(site: &Site, router: Router) -> f64 {
    let (outside, inside) = (Namespace::create(), Namespace::create());
    for host in [&outside, &inside] {
        host.sh("sysctl -qw net.ipv6.conf.default.disable_ipv6=1");
    }
    let [entry, exit, next_hop] = [ENTRY_MAC, EXIT_MAC, NEXT_HOP_MAC].map(mac_text);
    let name = inside.name();
    outside.sh(&format!(
        "ip link add source up type veth peer entry address {entry} netns {name}
         ip link add sink address {next_hop} up type veth peer exit address {exit} netns {name}"
    ));
    inside.sh("ip link set entry up; ip link set exit up");
    let traffic = Mix::Ipv4.traffic();
    let _router: Box<dyn Any> = match router {
        Router::Testpmd => Box::new(Testpmd::between(&inside, site.server, ["entry", "exit"])),
        Router::Linux => {
            // Without packet steering, the kernel would forward on the source's core.
            let mask =
                format!("{:x}{}", 1u32 << (site.server % 32), ",00000000".repeat(site.server / 32));
            Box::new(inside.sh(&format!(
                "ip addr add 198.18.0.1/24 dev entry; ip addr add 198.18.64.1/18 dev exit
                 ip neighbor add 198.18.64.2 lladdr {next_hop} dev exit
                 ip route add 198.19.0.0/16 via 198.18.64.2; sysctl -qw net.ipv4.ip_forward=1
                 echo {mask} >/sys/class/net/entry/queues/rx-0/rps_cpus"
            )))
        }
        _ => Box::new(gateway::start(
            site,
            Some(&inside),
            &["xdp:entry".into(), "xdp:exit".into()],
            &traffic,
        )),
    };
    outside.enter(|| {
        on_core(site.client, || {
            let (source, sink) = (Driver::open("xdp:source"), Driver::open("xdp:sink"));
            let mut load =
                Load::new(Box::new(source), Box::new(sink), &traffic, router != Router::Testpmd);
            load.rate(IN_FLIGHT_ON_VETHS, site.duration)
        })
    })
}

/// Runs `body` beside a gateway that has forwarded, and has since had nothing to do.
fn with_idle_gateway(site: &Site, body: impl FnOnce(&Child, &mut Load<'_>) -> f64 + Send) -> f64 {
    let traffic = Mix::Ipv4.traffic();
    let process = gateway::start(site, None, &memifs(site), &traffic);
    on_core(site.client, || {
        let (source, sink) = (Bare::replaying(site, &traffic), Bare::sink(site));
        let mut load = Load::new(Box::new(source), Box::new(sink), &traffic, true);
        load.one_frame();
        thread::sleep(QUIET);
        body(&process, &mut load)
    })
}

/// The percentage of one core that all the threads of an idle gateway use.
pub(crate) fn idle_load(site: &Site) -> f64 {
    with_idle_gateway(site, |process, _| {
        let busy_ns = || -> f64 {
            let threads = fs::read_dir(format!("/proc/{}/task", process.id())).unwrap();
            let stats = threads.map(|thread| {
                fs::read_to_string(thread.unwrap().path().join("schedstat")).unwrap()
            });
            stats.map(|stats| stats.split(' ').next().unwrap().parse::<f64>().unwrap()).sum()
        };
        let (before, start) = (busy_ns(), Instant::now());
        thread::sleep(site.duration);
        100.0 * (busy_ns() - before) / start.elapsed().as_nanos() as f64
    })
}

/// The most microseconds that a lone frame took to cross a sleeping gateway.
pub(crate) fn slowest_waking(site: &Site) -> f64 {
    with_idle_gateway(site, |_, load| {
        let wakings = (0..20).map(|_| {
            thread::sleep(QUIET);
            load.one_frame().as_secs_f64() * 1e6
        });
        wakings.fold(0.0, f64::max)
    })
}
