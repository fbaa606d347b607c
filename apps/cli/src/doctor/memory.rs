//! Whether the packet memory can be had, locked, and put on huge pages.

use std::collections::BTreeMap;

use pollwire_hugepages::BUFFER_SIZE;
use pollwire_pmd::HostDevice;

use super::finding::{Check, Finding};
use super::machine::{Capability, Machine};
use super::workload::Workload;

/// One core's packet memory, in bytes.
struct Demand {
    pool: u64,
    /// What each port keeps outside the pool.
    frames: Vec<u64>,
}

impl Demand {
    fn total(&self) -> u64 {
        self.pool + self.frames.iter().sum::<u64>()
    }
}

fn mib(bytes: u64) -> String {
    format!("{} MiB", bytes.div_ceil(1 << 20))
}

fn meminfo(machine: &Machine, label: &str) -> Option<u64> {
    Some(machine.field("/proc/meminfo", label)?.parse::<u64>().ok()? << 10)
}

pub(super) fn examine(machine: &Machine, workload: &Workload) -> Vec<Finding> {
    let buffers = workload.buffers + workload.ports.iter().map(|it| it.buffers).sum::<usize>();
    let frames = workload.ports.iter().map(|port| port.frame_memory as u64).collect();
    let demand = Demand { pool: (buffers * BUFFER_SIZE) as u64, frames };
    let (huge_pages, reserved) = huge_pages(machine, &workload.cores, &demand);

    let cores = workload.cores.len() as u64;
    let (check, needed) = (Check("memory", "packets"), cores * demand.total());
    let available = meminfo(machine, "MemAvailable:").unwrap_or(0) + reserved;
    let text = format!(
        "{} needed ({} a core), {} available",
        mib(needed),
        mib(demand.total()),
        mib(available)
    );
    let amount = match needed <= available {
        true => check.ok(text),
        false => check.fail(text, "free some memory, or use fewer cores or buffers"),
    };

    // Each adapter port registers the whole pool, and the kernel counts it each time.
    let adapters = workload.devices().filter(|it| matches!(it, HostDevice::Rdma { .. })).count();
    let locked = cores * (adapters as u64 * demand.pool + demand.frames.iter().sum::<u64>());
    let memlock = (locked > 0).then(|| memlock(machine, locked));
    [amount].into_iter().chain(memlock).chain(huge_pages).collect()
}

fn memlock(machine: &Machine, needed: u64) -> Finding {
    let check = Check("memory", "memlock");
    let limit = machine.field("/proc/self/limits", "Max locked memory");
    let limit = limit.and_then(|limit| limit.parse::<u64>().ok());
    let Some(limit) = limit.filter(|_| !machine.can(Capability::IpcLock)) else {
        return check.ok(format!("{} to lock, with no limit", mib(needed)));
    };
    let text = format!("{} to lock, with a limit of {} KiB", mib(needed), limit >> 10);
    let fix = "run `ulimit -l unlimited`, raise memlock in /etc/security/limits.conf, or run under \
               pollwire.service";
    if needed <= limit { check.ok(text) } else { check.fail(text, fix) }
}

/// A finding for each NUMA node in use, and how much of the demand reserved pages will meet.
fn huge_pages(machine: &Machine, cores: &[usize], demand: &Demand) -> (Vec<Finding>, u64) {
    let Some(size) = meminfo(machine, "Hugepagesize:").filter(|&size| size > 0) else {
        let fix = "use a kernel built with CONFIG_HUGETLBFS";
        return (vec![Check("huge pages", "kernel").warn("it has none", fix)], 0);
    };
    let regions = demand.frames.iter().chain([&demand.pool]);
    let each: u64 = regions.map(|bytes| bytes.div_ceil(size)).sum();
    let mut wanted = BTreeMap::new();
    for &core in cores {
        *wanted.entry(machine.node_of(core)).or_default() += each;
    }
    let transparent = machine.text("/sys/kernel/mm/transparent_hugepage/enabled");
    let (mut findings, mut reserved) = (Vec::new(), 0);
    for (node, wanted) in wanted {
        let (subject, folder) = match node {
            Some(node) => (format!("node {node}"), format!("/sys/devices/system/node/node{node}")),
            None => ("machine".into(), "/sys/kernel/mm".into()),
        };
        let folder = format!("{folder}/hugepages/hugepages-{}kB", size >> 10);
        let count = |file| machine.number(&format!("{folder}/{file}")).unwrap_or(0);
        let (check, free) = (Check("huge pages", subject), count("free_hugepages"));
        let text = format!("{wanted} pages of {} wanted, {free} free", mib(size));
        findings.push(if free >= wanted {
            reserved += wanted * size;
            check.ok(text)
        } else {
            let is_off = transparent.is_empty() || transparent.contains("[never]");
            let fallback = if is_off { "plain pages" } else { "transparent ones" };
            let total = count("nr_hugepages") + wanted - free;
            let fix = format!("echo {total} > {folder}/nr_hugepages");
            check.warn(format!("{text}, so {fallback} will be used"), fix)
        });
    }
    (findings, reserved)
}
