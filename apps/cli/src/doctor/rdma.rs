//! RDMA libraries, devices, links, subnet managers and partitions, as sysfs shows them.

use std::net::Ipv6Addr;

use pollwire_pmd::ib::{NotReady, Phase, PortState};
use pollwire_pmd::{FULL_MEMBER, HostDevice, Needs, PortSpec};

use super::finding::{Check, Finding};
use super::machine::Machine;
use super::workload::Workload;

pub(super) const DEVICES: &str = "/sys/class/infiniband";
/// The least Ethernet MTU at which RoCE carries 2048 bytes, and so the 1280 that IPv6 needs.
const ROOMY_MTU: u64 = 2144;
const NO_DEVICE_FIX: &str =
    "load the adapter's driver, such as `modprobe mlx5_ib`; shm: needs none";

/// The default partition of every port that the machine has.
pub(super) fn every_port(machine: &Machine) -> Vec<Needs> {
    let ports_of = |name: String| {
        let ports = machine.list(&format!("{DEVICES}/{name}/ports")).into_iter();
        ports.filter_map(move |port| format!("verbs:{name}/{port}").parse::<PortSpec>().ok())
    };
    machine.list(DEVICES).into_iter().flat_map(ports_of).map(|spec| spec.needs()).collect()
}

pub(super) fn software(machine: &Machine, workload: &Workload) -> Vec<Finding> {
    let is_used = workload.devices().any(|device| matches!(device, HostDevice::Rdma { .. }));
    if !is_used && workload.is_required {
        return Vec::new();
    }
    let providers = Check("library", "providers");
    let mut findings = vec![
        library("libibverbs", machine.verbs, "libibverbs1"),
        match machine.list("/etc/libibverbs.d").len() {
            0 => providers.fail("/etc/libibverbs.d names none", "install ibverbs-providers"),
            count => providers.ok(format!("{count} installed")),
        },
    ];
    if !is_used {
        findings.push(Check("device", "RDMA").warn("there is none", NO_DEVICE_FIX));
    }
    findings
}

fn library(name: &str, loaded: Result<(), &str>, package: &str) -> Finding {
    let check = Check("library", name);
    match loaded {
        Ok(()) => check.ok("loads"),
        Err(reason) => check.fail(reason, format!("install rdma-core (on Debian, {package})")),
    }
}

pub(super) fn port(machine: &Machine, name: &str, number: u8, pkey: u16) -> Vec<Finding> {
    let folder = format!("{DEVICES}/{name}/ports/{number}");
    let port = Port { machine, name, number, subject: format!("{name}/{number}"), folder };
    if !machine.has(&port.folder) {
        return vec![port.absence()];
    }
    let mut findings = vec![port.access("verbs", "uverbs")];
    if port.text("link_layer") == "InfiniBand" {
        findings.push(library("libibumad", machine.umad, "libibumad3"));
        findings.push(port.access("mad", "umad"));
        findings.extend(port.infiniband(pkey));
    } else {
        findings.extend(port.roce(pkey));
    }
    findings
}

struct Port<'a> {
    machine: &'a Machine,
    name: &'a str,
    number: u8,
    subject: String,
    folder: String,
}

impl Port<'_> {
    fn check(&self, check: &'static str) -> Check<&str> {
        Check(check, &self.subject)
    }

    fn text(&self, file: &str) -> String {
        self.machine.text(&format!("{}/{file}", self.folder))
    }

    fn number(&self, file: &str) -> u16 {
        self.machine.number(&format!("{}/{file}", self.folder)).unwrap_or(0) as u16
    }

    fn phase(&self) -> Phase {
        Phase::from_port_state(self.number("state").into())
    }

    fn absence(&self) -> Finding {
        let name = |needs: Needs| match needs.device? {
            HostDevice::Rdma { name, port, .. } => Some(format!("{name}/{port}")),
            _ => None,
        };
        let known: Vec<_> = every_port(self.machine).into_iter().filter_map(name).collect();
        let fix = match known.is_empty() {
            true => NO_DEVICE_FIX.into(),
            false => format!("name one of {}", known.join(", ")),
        };
        self.check("device").fail("there is no such port", fix)
    }

    /// Finds the port's file under /dev, among those of the class `infiniband_{class}`.
    fn access(&self, class: &str, prefix: &str) -> Finding {
        let (machine, check) = (self.machine, self.check("device"));
        let folder = format!("/sys/class/infiniband_{class}");
        let is_ours = |node: &String| {
            let port = machine.number(&format!("{folder}/{node}/port"));
            node.starts_with(prefix)
                && machine.text(&format!("{folder}/{node}/ibdev")) == self.name
                && port.is_none_or(|port| port == u64::from(self.number))
        };
        let Some(node) = machine.list(&folder).into_iter().find(is_ours) else {
            return check.fail(format!("it has no {prefix} file"), format!("modprobe ib_{prefix}"));
        };
        let file = format!("/dev/infiniband/{node}");
        if machine.may_open(&file) {
            check.ok(format!("{file} can be opened"))
        } else if machine.has(&file) {
            let fix = "run as a user who may read and write it, or grant that in a udev rule";
            check.fail(format!("{file} cannot be opened"), fix)
        } else {
            check.fail(format!("{file} is missing"), "run udev, or pass it into the container")
        }
    }

    fn infiniband(&self, pkey: u16) -> Vec<Finding> {
        let keys = self.machine.list(&format!("{}/pkeys", self.folder));
        let state = PortState {
            phase: self.phase(),
            lid: self.number("lid"),
            sm_lid: self.number("sm_lid"),
            pkeys: keys.iter().map(|index| self.number(&format!("pkeys/{index}"))).collect(),
            gid: self.text("gids/0").parse().unwrap_or(Ipv6Addr::UNSPECIFIED),
            lmc: 0,
            sm_sl: 0,
            needs_grh: false,
        };
        let [link, manager, partition] = ["link", "manager", "partition"].map(|it| self.check(it));
        let mut findings = vec![
            link.ok(format!("InfiniBand, {}", self.text("rate"))),
            manager.ok(format!("at LID {}; ours is {}", state.sm_lid, state.lid)),
        ];
        let full = pkey | FULL_MEMBER;
        let last = match state.pkey_index(pkey) {
            Ok(index) if state.pkeys[usize::from(index)] == full => {
                partition.ok(format!("a full member of {full:#06x}"))
            }
            Ok(_) => partition.warn(
                format!("a limited member of {full:#06x}, which reaches only full members"),
                "give this port's GUID `=full` in the subnet manager's partitions.conf",
            ),
            Err(obstacle) => {
                let (passed, check) = match obstacle {
                    NotReady::NoLink => (0, link),
                    NotReady::NoManager => (1, manager),
                    NotReady::NoPartition(_) => (2, partition),
                };
                findings.truncate(passed);
                let message = obstacle.to_string();
                let (cause, fix) = message.split_once("; ").unwrap_or((&message, &message));
                check.fail(cause, fix)
            }
        };
        findings.push(last);
        findings
    }

    fn roce(&self, pkey: u16) -> Vec<Finding> {
        let (link, interface) = (self.check("link"), self.text("gid_attrs/ndevs/0"));
        let mtu = self.machine.number(&format!("/sys/class/net/{interface}/mtu"));
        let mut findings = vec![match mtu {
            _ if self.phase() != Phase::Active => link.fail(
                "the port has no link",
                "check its cable, and bring its Ethernet interface up",
            ),
            Some(mtu @ ..ROOMY_MTU) => link.warn(
                format!("RoCE on {interface}, whose MTU of {mtu} leaves too little for IPv6"),
                format!("ip link set {interface} mtu 4200, here and on the switches"),
            ),
            _ => link.ok(format!("RoCE on {interface}, {}", self.text("rate"))),
        }];
        if pkey | FULL_MEMBER != u16::MAX {
            let fix = "leave pkey= out, and keep networks apart with VLANs or qkey=";
            findings.push(self.check("partition").fail("RoCE has only the default one", fix));
        }
        findings
    }
}
