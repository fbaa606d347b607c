//! What the fabric drivers need a rig to show: `verbs` on real libibverbs, and `shm` across users
//! and namespaces.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::process::{self, Command};
use std::thread;

use pollwire_hugepages::{Backing, MapError, Pool};
use pollwire_rig::{Namespace, Need, Test, output, wait_until};
use rustix::net::{self, AddressFamily, RecvFlags, SocketAddrUnix, SocketType};
use rustix::process::{Resource, Rlimit, Uid, getrlimit, setrlimit};
use rustix::thread::set_thread_uid;

use crate::common::End;
use crate::end::{options, refusal};
use crate::link::{Link, Medium};
use crate::{NAMESPACES, contract};

pub(crate) const TESTS: &[Test<'_>] = &[
    ("shm::another_user_is_kept_out", &[Need::Root], another_user_is_kept_out),
    ("shm::a_fabric_spans_network_namespaces", NAMESPACES, a_fabric_spans_network_namespaces),
];

pub(crate) const GUEST_TESTS: &[Test<'_>] = &[
    ("verbs::link_local_gids_and_flat_receives_work", &[], link_local_gids_and_flat_receives_work),
    ("verbs::a_small_memlock_limit_is_explained", &[], a_small_memlock_limit_is_explained),
    ("verbs::wrong_names_are_answered_with_right_ones", &[], wrong_names_are_answered),
    ("verbs::traffic_resumes_after_each_flap", &[], traffic_resumes_after_each_flap),
    ("verbs::huge_pages_give_way_under_a_cgroup_limit", &[], huge_pages_give_way_under_a_limit),
];

/// Runs `body` on a thread of the user `nobody`, which has no capabilities.
fn as_nobody<T: Send>(body: impl FnOnce() -> T + Send) -> T {
    thread::scope(|scope| {
        let nobody = scope.spawn(|| {
            set_thread_uid(Uid::from_raw(65534)).unwrap();
            body()
        });
        nobody.join().unwrap()
    })
}

fn another_user_is_kept_out() {
    let name = format!("owner-{}", process::id());
    let open = || End::open(&format!("shm:{name}"), &options(1, None)).unwrap();
    let mut owner = open();
    assert!(as_nobody(|| open().port.describe()).ends_with("other ports: 0"));

    let mut entries = fs::read_dir("/dev/shm").unwrap().map(|entry| entry.unwrap().path());
    let entry = entries.find(|path| path.to_string_lossy().contains(&name)).unwrap();
    assert_eq!(entry.metadata().unwrap().mode() & 0o777, 0o600);
    // Even with the file thrown open, the port hangs up.
    fs::set_permissions(&entry, fs::Permissions::from_mode(0o666)).unwrap();
    let socket = as_nobody(|| {
        let socket = net::socket(AddressFamily::UNIX, SocketType::SEQPACKET, None).unwrap();
        net::connect(&socket, &SocketAddrUnix::new(&entry).unwrap()).map(|()| socket).unwrap()
    });
    owner.step();
    assert_eq!(net::recv(&socket, &mut [0], RecvFlags::DONTWAIT), Ok((0, 0)));
}

fn a_fabric_spans_network_namespaces() {
    let medium = Medium::shm();
    let _outside = medium.open(0, 1);
    let seen = Namespace::create().enter(|| medium.open(1, 1).port.describe());
    assert!(seen.ends_with("other ports: 1"), "{seen}");
}

fn link_local_gids_and_flat_receives_work() {
    let medium = Medium::between("verbs:rxe0,gid=0", "verbs:rxe1/1,gid=fe80::ff:fe00:2,rx=flat");
    medium.run(contract::broadcasts_and_joined_groups_arrive);
    let mut link = medium.connect(1);
    link.carry(&[link.unicast().marked(4092, 0)]);
}

fn a_small_memlock_limit_is_explained() {
    let usual = getrlimit(Resource::Memlock);
    setrlimit(Resource::Memlock, Rlimit { current: Some(64 << 10), ..usual }).unwrap();
    let message = as_nobody(|| refusal("verbs:rxe0", &options(1, None)));
    setrlimit(Resource::Memlock, usual).unwrap();
    for part in ["KiB of packet memory", "locked memory is 64 KiB", "ulimit -l"] {
        assert!(message.contains(part), "{message}");
    }
}

fn wrong_names_are_answered() {
    for (spec, fix) in [("verbs:mlx5_0", "rxe1"), ("verbs:rxe0,gid=9", "1 (198.18.0.1)")] {
        let message = refusal(spec, &options(1, None));
        assert!(message.contains(fix), "{message}");
    }
}

fn traffic_resumes_after_each_flap() {
    let medium = Medium::verbs();
    let mut link = medium.connect(2);
    let set = |interface, state| output(Command::new("ip").args(["link", "set", interface, state]));
    for interface in ["v0", "v1", "v0"] {
        let before = [link.sender.status(), link.receiver.status()];
        let ends = |link: &mut Link<'_>| {
            link.step();
            link.receiver.poll_all();
            [link.sender.status(), link.receiver.status()]
        };
        set(interface, "down");
        wait_until("an end goes down", || ends(&mut link).iter().any(|end| !end.up));
        set(interface, "up");
        wait_until("both are back at their addresses", || {
            ends(&mut link)
                .iter()
                .zip(&before)
                .all(|(now, was)| now.up && now.address == was.address)
        });
        link.await_traffic();
        link.probe(|link| link.sender.status().broadcast);
    }
}

/// Under the limit, reserved pages map but cannot be touched: that would raise SIGBUS.
fn huge_pages_give_way_under_a_limit() {
    let sh = |script: &str| {
        output(Command::new("sh").args(["-ec", script]).current_dir("/sys/fs/cgroup"))
    };
    sh("echo 32 > /proc/sys/vm/nr_hugepages; mount -t cgroup2 none /sys/fs/cgroup");
    sh(
        "echo +hugetlb +memory > cgroup.subtree_control; mkdir ours; echo $PPID > ours/cgroup.procs",
    );
    for (limit, is_reserved) in [("max", true), ("4M", false)] {
        sh(&format!("echo {limit} > ours/hugetlb.2MB.max"));
        let medium = Medium::verbs();
        let mut link = medium.connect(1);
        link.carry(&[link.unicast().marked(4092, 0)]);
        assert_eq!(link.sender.pool.backing() == Backing::Reserved, is_reserved);
    }
    sh("echo 64M > ours/memory.max");
    assert!(matches!(Pool::map(8192), Err(MapError::TooLittle { .. })));
    sh("echo $PPID > cgroup.procs; echo 0 > /proc/sys/vm/nr_hugepages");
}
