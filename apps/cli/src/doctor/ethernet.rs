//! The devices and privileges of `xdp` and `tap` ports.

use super::finding::{Check, Finding};
use super::machine::{Capability, Machine};

pub(super) const INTERFACES: &str = "/sys/class/net";
const GRANT: &str = "run as root, or under pollwire.service, which grants what is needed";

pub(super) fn xdp(machine: &Machine, name: &str) -> Vec<Finding> {
    let [device, link, privilege] = ["device", "link", "privilege"].map(|it| Check(it, name));
    let folder = format!("{INTERFACES}/{name}");
    if !machine.has(&folder) {
        let fix = format!("name one of {}", machine.list(INTERFACES).join(", "));
        return vec![device.fail("there is no such interface", fix)];
    }
    let flag = |file| machine.number(&format!("{folder}/{file}")).map(|bits| bits & 1 != 0);
    let held = [
        ("CAP_NET_ADMIN", machine.can(Capability::NetAdmin)),
        ("CAP_NET_RAW", machine.can(Capability::NetRaw)),
        ("CAP_BPF", machine.can(Capability::Bpf) || machine.can(Capability::SysAdmin)),
    ];
    let lacking: Vec<_> = held.iter().filter(|(_, held)| !held).map(|(name, _)| *name).collect();
    vec![
        match (flag("flags"), flag("carrier")) {
            (Some(false), _) => link.fail("it is down", format!("ip link set {name} up")),
            (_, Some(false)) => link.fail("it has no carrier", "check its cable and the switch"),
            _ => link.ok(format!("up, with MTU {}", machine.text(&format!("{folder}/mtu")))),
        },
        match lacking.is_empty() {
            true => privilege.ok("may load XDP programs"),
            false => privilege.fail(format!("XDP needs {}", lacking.join(", ")), GRANT),
        },
    ]
}

pub(super) fn tap(machine: &Machine, name: &str) -> Vec<Finding> {
    let (device, folder) = (Check("device", name), format!("{INTERFACES}/{name}"));
    vec![if !machine.may_open("/dev/net/tun") {
        let fix = "run `modprobe tun`, and let this user read and write that file";
        device.fail("/dev/net/tun cannot be opened", fix)
    } else if machine.has(&format!("{folder}/tun_flags")) {
        device.ok("the TAP exists")
    } else if machine.has(&folder) {
        device.fail("it exists and is not a TAP", format!("choose another name, or xdp:{name}"))
    } else if machine.can(Capability::NetAdmin) {
        device.ok("the TAP will be created")
    } else {
        Check("privilege", name).fail("creating a TAP needs CAP_NET_ADMIN", GRANT)
    }]
}
