//! Our stack on a tap, a Linux router, and a Linux host beyond a veth.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, TcpListener};
use std::time::Duration;

use pollwire_rig::Namespace;
use pollwire_stack::runtime::{Config, Core, Runtime};
use pollwire_stack::{Event, IpNet};
use rustix::net::sockopt::{Timeout, set_socket_timeout};

/// A test that takes longer has stalled.
pub(crate) const PATIENCE: Duration = Duration::from_secs(60);

const fn addresses(subnet: u8, host: u8) -> [IpAddr; 2] {
    let v6 = Ipv6Addr::new(0xfd00, subnet as u16, 0, 0, 0, 0, 0, host as u16);
    [IpAddr::V4(Ipv4Addr::new(198, 18, subnet, host)), IpAddr::V6(v6)]
}

pub(crate) const OURS: [IpAddr; 2] = addresses(1, 2);
pub(crate) const HOST: [IpAddr; 2] = addresses(2, 2);

pub(crate) struct Lab {
    pub(crate) router: Namespace,
    pub(crate) host: Namespace,
}

impl Lab {
    pub(crate) fn new() -> Self {
        let (router, host) = (Namespace::create(), Namespace::create());
        // One segment a packet, so that a loss is of one segment.
        router.sh(&format!(
            "echo 1 > /proc/sys/net/ipv4/ip_forward
             echo 1 > /proc/sys/net/ipv6/conf/all/forwarding
             echo 0 > /proc/sys/net/ipv6/conf/default/accept_dad
             ip tuntap add tap0 mode tap
             ip link add veth0 type veth peer name veth1 gso_max_segs 1 netns {}
             for side in 1:tap0 2:veth0; do
                 ip address add 198.18.${{side%:*}}.1/24 dev ${{side#*:}}
                 ip address add fd00:${{side%:*}}::1/64 dev ${{side#*:}} nodad
                 ip link set ${{side#*:}} up
             done",
            host.name()
        ));
        // The kernel's least timeout of 200 ms would only make the tests slow.
        host.sh("echo 0 > /proc/sys/net/ipv6/conf/veth1/accept_dad
             ip address add 198.18.2.2/24 dev veth1
             ip address add fd00:2::2/64 dev veth1 nodad
             ip link set veth1 up
             ip route add default via 198.18.2.1 rto_min 50ms
             ip route add default via fd00:2::1 rto_min 50ms");
        Self { router, host }
    }

    /// Has the router forward no more than `mtu` bytes either way, though both ends' links carry more.
    pub(crate) fn narrow(&self, mtu: u16) {
        for (side, addresses) in [("tap0", OURS), ("veth0", HOST)] {
            for address in addresses {
                self.router.sh(&format!("ip route add {address} dev {side} mtu lock {mtu}"));
            }
        }
    }

    /// Runs `ours` on our stack and `kernel` on the host, until both are done.
    pub(crate) fn run<R: Send + 'static>(
        &self,
        ours: impl Fn(&mut Core) -> R + Send + Sync + 'static,
        kernel: impl FnOnce() + Send,
    ) -> R {
        let subnets = [IpNet::new_assert(OURS[0], 24), IpNet::new_assert(OURS[1], 64)];
        let port = "tap:tap0,offloads=off".parse().unwrap();
        let config = Config::endpoint(port, &subnets, &addresses(1, 1)).unwrap();
        let application = move |core: &mut Core| {
            let result = ours(core);
            // Closed streams finish for as long as the stack turns.
            while core.turn() {}
            result
        };
        let runtime = self.router.enter(|| Runtime::start(config, application).unwrap());
        self.host.enter(kernel);
        runtime.stopper().stop();
        runtime.join().swap_remove(0)
    }
}

/// A listener of the kernel's, for both IP versions, that does not wait for ever.
pub(crate) fn listen(port: u16) -> TcpListener {
    let listener = TcpListener::bind(("::", port)).unwrap();
    set_socket_timeout(&listener, Timeout::Recv, Some(PATIENCE)).unwrap();
    listener
}

pub(crate) fn turn(core: &mut Core) {
    let deadline = core.now() + Duration::from_millis(1).into();
    core.turn_until(deadline);
    assert!(core.now().secs() < PATIENCE.as_secs() as i64, "stalled");
}

pub(crate) fn pause(core: &mut Core, span: Duration) {
    let end = core.now() + span.into();
    while core.now() < end {
        turn(core);
    }
}

pub(crate) fn next_event(core: &mut Core) -> Event {
    loop {
        match core.next_event() {
            Some(event) => return event,
            None => turn(core),
        }
    }
}
