//! Whether the poll cores are near their devices, and left alone.

use pollwire_pmd::HostDevice;

use super::finding::{Check, Finding};
use super::machine::Machine;
use super::workload::Workload;
use super::{ethernet, rdma};

const PROCESSORS: &str = "/sys/devices/system/cpu";

pub(super) fn examine(machine: &Machine, workload: &Workload) -> Vec<Finding> {
    let cores = &workload.cores;
    let numa = workload.devices().filter_map(|device| numa(machine, device, cores));
    let quiet = cores.iter().flat_map(|&core| disturbances(machine, core, cores));
    numa.chain([isolation(machine, cores)]).chain(quiet).collect()
}

fn listed<'a>(cores: impl IntoIterator<Item = &'a usize>) -> String {
    cores.into_iter().map(usize::to_string).collect::<Vec<_>>().join(",")
}

/// Says nothing of a device that is on no node, as a virtual one is.
fn numa(machine: &Machine, device: &HostDevice, cores: &[usize]) -> Option<Finding> {
    let (class, name) = match device {
        HostDevice::Rdma { name, .. } => (rdma::DEVICES, name),
        HostDevice::Xdp(name) => (ethernet::INTERFACES, name),
        HostDevice::Tap(_) => return None,
    };
    let node = machine.number(&format!("{class}/{name}/device/numa_node"))?;
    let far =
        listed(cores.iter().filter(|&&core| machine.node_of(core).is_some_and(|it| it != node)));
    let near = machine.text(&format!("/sys/devices/system/node/node{node}/cpulist"));
    let check = Check("numa", name);
    Some(match far.is_empty() {
        true => check.ok(format!("on node {node}, with the poll cores")),
        false => check.warn(
            format!("on node {node}, away from core {far}"),
            format!("choose `cores` from {near}"),
        ),
    })
}

fn isolation(machine: &Machine, cores: &[usize]) -> Finding {
    let all = listed(cores);
    let check = Check("isolation", format!("core {all}"));
    let mut isolated = machine.processors(&format!("{PROCESSORS}/isolated"));
    isolated.extend(machine.processors("/sys/fs/cgroup/cpuset.cpus.isolated"));
    let others = machine.processors(&format!("{PROCESSORS}/online"));
    let shared = listed(cores.iter().filter(|core| !isolated.contains(core)));
    if others.iter().all(|core| cores.contains(core)) {
        check.warn("no core is left for the kernel and the control threads", "leave one free")
    } else if shared.is_empty() {
        check.ok("the scheduler keeps other tasks off")
    } else {
        check.warn(
            format!("other tasks may run on core {shared}, and delay its packets"),
            format!(
                "boot with isolcpus={all} nohz_full={all} rcu_nocbs={all}, and then run under \
                 pollwire.service or `taskset -c 0-1023`"
            ),
        )
    }
}

fn disturbances(machine: &Machine, core: usize, cores: &[usize]) -> impl Iterator<Item = Finding> {
    let (folder, subject) = (format!("{PROCESSORS}/cpu{core}"), format!("core {core}"));
    let siblings = machine.processors(&format!("{folder}/topology/thread_siblings_list"));
    let twin = siblings.iter().find(|&&other| other < core && cores.contains(&other)).map(|twin| {
        let text = format!("it and core {twin} are threads of one physical core");
        Check("siblings", &subject).warn(text, "list one thread of each core in `cores`")
    });
    let governor = machine.text(&format!("{folder}/cpufreq/scaling_governor"));
    let slow = (!["", "performance"].contains(&&*governor)).then(|| {
        let fix = format!("echo performance > {folder}/cpufreq/scaling_governor");
        Check("frequency", &subject).warn(format!("its governor is {governor}"), fix)
    });
    twin.into_iter().chain(slow)
}
