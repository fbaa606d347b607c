//! Two hosts with two gateways between them.
//!
//! ```text
//! host 0 ──────────── gateway 0 ──────────── gateway 1 ──────────── host 1
//!     .2  198.19.1.0  .1     .1  198.19.0.0  .2     .1  198.19.2.0  .2
//! ```

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::process::Command;
use std::{array, fs};

use pollwire_rig::{Child, Namespace, wait_until};
use pollwire_stack::runtime::available_cores;
use tempfile::TempDir;

pub(crate) const POLLWIRE: &str = env!("CARGO_BIN_EXE_pollwire");

/// How a host is attached to its gateway.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Edge {
    Tap,
    Xdp,
}

#[derive(Clone, Copy)]
pub(crate) struct Layout {
    pub(crate) edges: [Edge; 2],
    /// Those of host 0's link, the fabric, and host 1's link.
    pub(crate) mtus: [usize; 3],
    pub(crate) vlan: Option<u16>,
    pub(crate) cores: usize,
    /// Soft-RoCE in the middle, in place of shared memory.
    pub(crate) verbs: bool,
}

impl Layout {
    pub(crate) fn new(edge: Edge, mtus: [usize; 3]) -> Self {
        Self { edges: [edge; 2], mtus, vlan: None, cores: 1, verbs: false }
    }
}

fn address(v6: bool, network: usize, host: usize) -> IpAddr {
    match v6 {
        false => Ipv4Addr::new(198, 19, network as u8, host as u8).into(),
        true => Ipv6Addr::new(0xfd19, network as u16, 0, 0, 0, 0, 0, host as u16).into(),
    }
}

pub(crate) fn host_address(v6: bool, side: usize) -> IpAddr {
    address(v6, 1 + side, 2)
}

/// The two gateways, as the host on `side` meets them.
pub(crate) fn routers_from(v6: bool, side: usize) -> [IpAddr; 2] {
    [address(v6, 1 + side, 1), address(v6, 0, 2 - side)]
}

pub(crate) struct Site {
    gateways: [Child; 2],
    pub(crate) hosts: [Namespace; 2],
    pub(crate) layout: Layout,
    _middle: Option<Namespace>,
    _files: TempDir,
}

impl Site {
    pub(crate) fn build(layout: Layout) -> Self {
        let (files, hosts) = (tempfile::tempdir().unwrap(), [(); 2].map(|()| Namespace::create()));
        // Soft-RoCE lives in the guest's first namespace.
        let middle = (!layout.verbs).then(Namespace::create);
        let command =
            |program| middle.as_ref().map_or(Command::new(program), |it| it.command(program));
        let sh = |script: &str| pollwire_rig::output(command("sh").args(["-ec", script]));

        let gateways = array::from_fn(|side| {
            let (host, mtu, queues) = (&hosts[side], layout.mtus[2 * side], layout.cores);
            if layout.edges[side] == Edge::Xdp {
                let each = format!("mtu {mtu} numrxqueues {queues} numtxqueues {queues}");
                sh(&format!(
                    "ip link add lan{side} up {each} type veth peer name wire{side} {each}"
                ));
            }
            let file = files.path().join(format!("gateway{side}.toml"));
            fs::write(&file, configuration(&layout, side, hosts[0].name())).unwrap();
            let gateway = Child::spawn_until(command(POLLWIRE).arg("gateway").arg(file), "ready");
            sh(&format!("ip link set wire{side} netns {} name wire", host.name()));
            host.sh(&host_script(&layout, side));
            gateway
        });
        let site = Self { gateways, hosts, layout, _middle: middle, _files: files };
        for (v6, side) in [(false, 0), (true, 1)] {
            let mut ping = site.hosts[side].command("ping");
            ping.args(["-n", "-c1", "-i0.05", "-w2", &host_address(v6, 1 - side).to_string()]);
            wait_until("the hosts reach each other", || ping.output().unwrap().status.success());
        }
        site
    }

    /// The processor time of each poll thread of a gateway, in nanoseconds.
    pub(crate) fn busy_times(&self, side: usize) -> Vec<u64> {
        let tasks = fs::read_dir(format!("/proc/{}/task", self.gateways[side].id())).unwrap();
        let time = |task: fs::DirEntry| {
            let read = |name| fs::read_to_string(task.path().join(name)).ok();
            read("comm").filter(|name| name.starts_with("poll-"))?;
            read("schedstat")?.split(' ').next()?.parse().ok()
        };
        tasks.flatten().filter_map(time).collect()
    }

    pub(crate) fn stop(mut self) {
        for gateway in &mut self.gateways {
            assert!(gateway.stop().success(), "{}", gateway.log());
        }
    }
}

fn configuration(layout: &Layout, side: usize, fabric_name: &str) -> String {
    let all = available_cores();
    let cores: Vec<_> = all.iter().cycle().skip(side).take(layout.cores).collect();
    let fabric = match layout.verbs {
        true => format!("verbs:rxe{side}"),
        false => format!("shm:{fabric_name},mtu={}", layout.mtus[1]),
    };
    let lan = match layout.edges[side] {
        Edge::Tap => format!("tap:wire{side}"),
        Edge::Xdp => format!("xdp:lan{side}"),
    };
    let vlan = layout.vlan.map(|id| format!("vlan = {id}")).unwrap_or_default();
    let both = |network, host| {
        format!(
            r#"["{}/24", "{}/64"]"#,
            address(false, network, host),
            address(true, network, host)
        )
    };
    let (on_fabric, on_lan, mtu) = (both(0, 1 + side), both(1 + side, 1), layout.mtus[2 * side]);
    let [far4, far6] = [false, true].map(|v6| address(v6, 2 - side, 0));
    let [via4, via6] = [false, true].map(|v6| routers_from(v6, side)[1]);
    format!(
        r#"cores = {cores:?}

        [[interface]]
        name = "fabric"
        port = "{fabric}"
        addresses = {on_fabric}

        [[interface]]
        name = "lan"
        port = "{lan}"
        addresses = {on_lan}
        mtu = {mtu}
        {vlan}

        [[route]]
        to = "{far4}/24"
        via = "{via4}"

        [[route]]
        to = "{far6}/64"
        via = "{via6}"
        "#
    )
}

fn host_script(layout: &Layout, side: usize) -> String {
    let [own4, own6] = [false, true].map(|v6| host_address(v6, side));
    let [router4, router6] = [false, true].map(|v6| routers_from(v6, side)[0]);
    let (device, make) = match layout.vlan {
        Some(id) => ("tagged", format!("link add link wire name tagged up type vlan id {id}")),
        None => ("wire", String::new()),
    };
    // Skipping duplicate address detection only saves a second.
    format!(
        "echo 0 | tee /proc/sys/net/ipv6/conf/*/accept_dad
         ip -batch - <<END
         link set wire up
         {make}
         address add {own4}/24 dev {device}
         address add {own6}/64 dev {device}
         route add default via {router4}
         route add ::/0 via {router6}\nEND"
    )
}
