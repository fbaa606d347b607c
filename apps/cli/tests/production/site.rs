//! The site that `examples/failover` describes, with shared memory for its fabric.
//!
//! ```text
//!                                ┌── gw1 .2 ──┐
//! node 198.19.9.2 ── its stack ──┤   ib0 │    ├── router .254, and 198.19.0.1 beyond it
//!                 .9  198.18.0.0 └── gw2 .3 ──┘ 198.18.1.0
//! ```
//!
//! The node's kernel cannot attach to shared memory, so a third gateway stands in for its IPoIB driver.

use std::fs;
use std::process::Command;

use pollwire_rig::{Child, program};

use crate::machine::{Machine, example};

/// A daemon that is asked to end, so that it takes its own children along.
pub(crate) struct Daemon(pub(crate) Child);

impl Drop for Daemon {
    fn drop(&mut self) {
        self.0.stop();
    }
}

pub(crate) struct Site {
    _stack: Child,
    pub(crate) node: Machine,
    pub(crate) gateways: [Machine; 2],
    pub(crate) router: Machine,
}

impl Site {
    pub(crate) fn build() -> Self {
        let [node, first, second, router] = [(); 4].map(|()| Machine::create());
        let gateways = [first, second];
        router.sh("ip link add name lan up type bridge mcast_snooping 0
            ip address add 198.18.1.254/24 dev lan; ip address add fd00:1::fe/64 dev lan
            ip address add 198.19.0.1/32 dev lo; ip address add fd19::1/128 dev lo
            ip route add 198.19.9.0/24 via 198.18.1.1; ip route add fd19:9::/64 via fd00:1::1");
        gateways[0].sh(&format!("ip link add ib0 type veth peer ib0 netns {}", gateways[1].name()));
        for (index, gateway) in gateways.iter().enumerate() {
            let (switch, host) = (router.name(), 4 + index);
            gateway.sh(&format!(
                "for link in eth1 eth2; do
                    ip link add $link up type veth peer gw{index}$link netns {switch}
                    ip -n {switch} link set gw{index}$link master lan up
                 done
                 ip link set ib0 up; ip address add 198.18.0.{host}/24 dev ib0
                 ip address add 198.18.1.{host}/24 dev eth1; ip address add fd00:1::{host}/64 dev eth1"
            ));
        }
        let stack = node.start_gateway(&format!(
            r#"interface = [
                {{ name = "fabric", port = "shm:{}", addresses = ["198.18.0.9/24", "fd00::9/64"] }},
                {{ name = "kernel", port = "tap:ib0", addresses = ["198.19.9.1/24", "fd19:9::1/64"] }},
            ]
            route = [{{ to = "0.0.0.0/0", via = "198.18.0.1" }}, {{ to = "::/0", via = "fd00::1" }}]"#,
            node.name()
        ));
        node.sh("ip address add 198.19.9.2/24 dev ib0; ip address add fd19:9::2/64 dev ib0
            ip route add default via 198.19.9.1; ip route add ::/0 via fd19:9::1");
        Self { _stack: stack, node, gateways, router }
    }

    pub(crate) fn start_gateway(&self, index: usize) -> Child {
        let host = 2 + index;
        let shipped = fs::read_to_string(example("gateway.toml")).unwrap();
        let file = shipped.replace("verbs:mlx5_0/1", &format!("shm:{}", self.node.name()));
        let file =
            file.replace("2/24", &format!("{host}/24")).replace("2/64", &format!("{host}/64"));
        let to_the_node = r#"
            [[route]]
            to = "198.19.9.0/24"
            via = "198.18.0.9"
            [[route]]
            to = "fd19:9::/64"
            via = "fd00::9""#;
        self.gateways[index].start_gateway(&(file + to_the_node))
    }

    pub(crate) fn start_keepalived(&self, index: usize) -> Daemon {
        let mut keepalived = self.gateways[index].installed(program("keepalived"));
        keepalived.args(["--dont-fork", "--log-console", "--no-syslog", "--vrrp", "--config-id"]);
        keepalived
            .arg(format!("gw{}", 1 + index))
            .arg("--vrrp_pid=/run/vrrp.pid")
            .arg("-f")
            .arg(example("keepalived.conf"));
        Daemon(Child::spawn(&mut keepalived))
    }

    pub(crate) fn holds_the_addresses(&self, index: usize) -> bool {
        self.gateways[index].ctl(&["status"]).matches("(added)").count() == 4
    }

    /// Pings from the node every 20 ms, until one answer comes or `seconds` have passed.
    pub(crate) fn ping(&self, address: &str, seconds: u32) -> Command {
        let mut ping = self.node.command("ping");
        ping.args(["-n", "-c1", "-i0.02", &format!("-w{seconds}"), address]);
        ping
    }

    pub(crate) fn reaches(&self, address: &str) -> bool {
        self.ping(address, 1).output().unwrap().status.success()
    }
}
