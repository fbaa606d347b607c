//! Each test spoils one thing on a made-up machine that is otherwise in perfect order.

use std::fs;

use pollwire_pmd::PortSpec;

use super::finding::{Check, print_table};
use super::{Finding, Machine, Status, Workload, examine, rdma};

const PORT: &str = "sys/class/infiniband/mlx5_0/ports/1";
const HUGE: &str = "sys/devices/system/node/node0/hugepages/hugepages-2048kB";
const CPU: &str = "sys/devices/system/cpu";
const PORTS: [&str; 3] = ["verbs:mlx5_0,pkey=0x8001", "xdp:eth2", "tap:tap0"];

const HEALTHY: &str = "
    etc/libibverbs.d/mlx5.driver = driver mlx5
    dev/infiniband/uverbs0 =
    dev/infiniband/umad0 =
    dev/net/tun =
    sys/class/infiniband_verbs/uverbs0/ibdev = mlx5_0
    sys/class/infiniband_mad/issm0/ibdev = mlx5_0
    sys/class/infiniband_mad/umad0/ibdev = mlx5_0
    sys/class/infiniband_mad/umad0/port = 1
    sys/class/infiniband/mlx5_0/device/numa_node = 0
    PORT/link_layer = InfiniBand
    PORT/state = 4: ACTIVE
    PORT/rate = 100 Gb/sec (4X EDR)
    PORT/lid = 0x1f
    PORT/gids/0 = fe80:0000:0000:0000:0002:c903:00a1:b2c3
    PORT/sm_lid = 0x1
    PORT/pkeys/0 = 0xffff
    PORT/pkeys/10 = 0x8001
    PORT/pkeys/2 = 0x0000
    PORT/gid_attrs/ndevs/0 = eth2
    sys/class/net/eth2/flags = 0x1003
    sys/class/net/eth2/carrier = 1
    sys/class/net/eth2/mtu = 1500
    sys/class/net/eth2/device/numa_node = -1
    sys/devices/system/node/node0/cpulist = 0-3
    sys/devices/system/node/node1/cpulist = 4-7
    HUGE/nr_hugepages = 64
    HUGE/free_hugepages = 64
    CPU/online = 0-7
    CPU/isolated = 2-3,6
    CPU/cpu2/node0 =
    CPU/cpu3/node0 =
    CPU/cpu3/topology/thread_siblings_list = 1,3
    CPU/cpu3/cpufreq/scaling_governor = performance
    proc/meminfo = MemAvailable: 9000000 kB|Hugepagesize: 2048 kB
    proc/self/limits = Max locked memory  unlimited  unlimited  bytes
    proc/self/status = CapEff: 0000008000003000";

/// Each line of `changes` writes a file, or without `=` removes a file or folder.
fn on_machine<T>(changes: &str, look: impl FnOnce(Machine) -> T) -> T {
    let root = tempfile::tempdir().unwrap();
    let lines = format!("{HEALTHY}\n{changes}");
    let lines = lines.replace("PORT", PORT).replace("HUGE", HUGE).replace("CPU", CPU);
    for line in lines.lines().map(str::trim).filter(|line| !line.is_empty()) {
        let Some((path, text)) = line.split_once(" =") else {
            let path = root.path().join(line);
            fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path)).unwrap();
            continue;
        };
        let path = root.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text.replace('|', "\n") + "\n").unwrap();
    }
    look(Machine { root: root.path().into(), verbs: Ok(()), umad: Ok(()) })
}

fn troubles(machine: &Machine, ports: &[&str]) -> Vec<Finding> {
    let ports = ports.iter().map(|spec| spec.parse::<PortSpec>().unwrap().needs()).collect();
    let workload = Workload { cores: vec![2, 3], buffers: 2048, ports, is_required: true };
    examine(machine, &workload).into_iter().filter(|it| it.status != Status::Ok).collect()
}

/// One line for each trouble.
fn told(findings: &[Finding]) -> Vec<String> {
    let line = |Finding { status, check, subject, text, fix }: &Finding| {
        format!("{status:?} {check} {subject}: {text} => {}", fix.as_ref().unwrap())
    };
    findings.iter().map(line).collect()
}

#[test]
fn a_healthy_machine_has_no_trouble() {
    assert_eq!(on_machine("", |machine| troubles(&machine, &PORTS)), []);
}

#[test]
fn each_fault_is_found_alone_and_with_its_fix() {
    let small_limit = "proc/self/limits = Max locked memory  65536  65536  bytes";
    for (fault, start, fix) in [
        ("etc/libibverbs.d", "Fail library providers", "ibverbs-providers"),
        ("sys/class/infiniband", "Fail device mlx5_0/1: there is no such", "modprobe mlx5_ib"),
        ("PORT\nsys/class/infiniband/mlx5_0/ports/2/lid =", "Fail device", "one of mlx5_0/2"),
        ("sys/class/infiniband_verbs", "Fail device", "modprobe ib_uverbs"),
        ("sys/class/infiniband_mad/umad0/port = 2", "Fail device", "modprobe ib_umad"),
        ("dev/infiniband/umad0", "Fail device mlx5_0/1: /dev/infiniband/umad0", "udev"),
        ("PORT/state = 1: DOWN", "Fail link mlx5_0/1", "cable"),
        ("PORT/state = 2: INIT", "Fail manager", "OpenSM"),
        ("PORT/sm_lid = 0x0", "Fail manager", "OpenSM"),
        ("PORT/pkeys/10 = 0x8002", "Fail partition", "partitions.conf"),
        ("PORT/pkeys/10 = 0x0001", "Warn partition mlx5_0/1: a limited member", "=full"),
        ("sys/class/net/eth2\nsys/class/net/eth3/mtu =", "Fail device eth2", "one of eth3"),
        ("sys/class/net/eth2/flags = 0x1002", "Fail link eth2", "ip link set eth2 up"),
        ("sys/class/net/eth2/carrier = 0", "Fail link eth2", "cable"),
        ("proc/self/status = CapEff: 3000", "Fail privilege eth2: XDP needs CAP_BPF =>", "root"),
        ("dev/net/tun", "Fail device tap0", "modprobe tun"),
        ("sys/class/net/tap0/mtu =", "Fail device tap0", "xdp:tap0"),
        (small_limit, "Fail memory memlock: 121 MiB to lock, with a limit of 64 KiB", "ulimit -l"),
        (
            "HUGE/free_hugepages = 60",
            "Warn huge pages node 0: 62 pages of 2 MiB wanted",
            "echo 66 >",
        ),
        ("sys/class/infiniband/mlx5_0/device/numa_node = 1", "Warn numa mlx5_0", "from 4-7"),
        (
            "CPU/isolated = 2",
            "Warn isolation core 2,3: other tasks may run on core 3",
            "isolcpus=2,3",
        ),
        ("CPU/online = 2-3", "Warn isolation", "leave one free"),
        ("CPU/cpu3/topology/thread_siblings_list = 2-3", "Warn siblings core 3", "one thread"),
        ("CPU/cpu3/cpufreq/scaling_governor = powersave", "Warn frequency core 3", "performance"),
    ] {
        let told = on_machine(fault, |machine| told(&troubles(&machine, &PORTS)));
        let fits = |it: &str| it.starts_with(start) && it.split_once("=>").unwrap().1.contains(fix);
        assert!(matches!(&told[..], [only] if fits(only)), "{fault}: {told:#?}");
    }
}

#[test]
fn reserved_pages_count_as_memory_and_a_capability_lifts_memlock() {
    let tight = "proc/meminfo = MemAvailable: 1024 kB|Hugepagesize: 2048 kB
        proc/self/limits = Max locked memory  0  0  bytes
        proc/self/status = CapEff: 8000007000";
    assert_eq!(on_machine(tight, |machine| troubles(&machine, &PORTS)), []);
    let told = on_machine(&format!("{tight}\nHUGE"), |machine| told(&troubles(&machine, &PORTS)));
    assert!(told[0].starts_with("Fail memory packets: 121 MiB needed"), "{told:#?}");
}

#[test]
fn libraries_matter_only_to_the_ports_that_load_them() {
    on_machine("", |machine| {
        let machine = Machine { verbs: Err("absent"), umad: Err("absent"), ..machine };
        assert_eq!(troubles(&machine, &["shm:lab"]), []);
        let two_partitions = troubles(&machine, &["verbs:mlx5_0", PORTS[0]]);
        let failed = two_partitions.iter().filter(|it| it.status == Status::Fail);
        assert_eq!(failed.map(|it| &it.subject).collect::<Vec<_>>(), ["libibverbs", "libibumad"]);
    });
}

#[test]
fn roce_needs_no_manager_but_a_large_mtu_and_the_default_partition() {
    let roce = "PORT/link_layer = Ethernet\nPORT/sm_lid = 0x0\nsys/class/infiniband_mad";
    let told = on_machine(roce, |machine| told(&troubles(&machine, &PORTS)));
    assert!(
        told[0].starts_with("Warn link mlx5_0/1: RoCE on eth2, whose MTU of 1500"),
        "{told:#?}"
    );
    assert!(told[1].starts_with("Fail partition") && told.len() == 2, "{told:#?}");
}

#[test]
fn without_a_file_every_port_is_seen_and_nothing_fails() {
    on_machine("PORT/state = 1: DOWN", |machine| {
        assert_eq!(rdma::every_port(&machine).len(), 1);
        let findings = examine(&machine, &Workload::new(None, || rdma::every_port(&machine)));
        let link = findings.iter().find(|finding| finding.check == "link").unwrap();
        assert_eq!((link.status, &*link.subject), (Status::Warn, "mlx5_0/1"));
    });
}

#[test]
fn a_table_lines_up_and_cannot_drive_the_terminal() {
    let findings =
        [Check("link", "a").ok("up"), Check("device", "\x1b[2J").fail("gone", "find it")];
    let mut out = Vec::new();
    print_table(&findings, &mut out).unwrap();
    let lines =
        ["ok    link    a     up", "fail  device  ?[2J  gone", "                    fix: find it"];
    assert_eq!(String::from_utf8(out).unwrap().lines().collect::<Vec<_>>(), lines);
}
