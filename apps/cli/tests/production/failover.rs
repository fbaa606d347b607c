//! The shipped keepalived and BIRD configurations, run unchanged.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Stdio;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use pollwire_rig::{Child, fair_time, output, program, wait_until};
use rustix::process::{Pid, Signal, kill_process};

use crate::machine::{Machine, example};
use crate::site::{Daemon, Site};

const ROUTER: [&str; 2] = ["198.18.1.254", "fd00:1::fe"];
const BEYOND: [&str; 2] = ["198.19.0.1", "fd19::1"];

/// When a flow has made progress.
#[derive(Clone, Default)]
struct Progress(Arc<Mutex<Vec<Duration>>>);

impl Progress {
    fn note(&self) {
        self.0.lock().unwrap().push(fair_time());
    }

    /// Waits until the flow runs, and gives its longest stall since `start`.
    fn longest_stall(&self, start: Duration) -> Duration {
        let seen = self.0.lock().unwrap().len();
        wait_until("the flow moves", || self.0.lock().unwrap().len() > seen + 10);
        let times = self.0.lock().unwrap();
        let stalls = times.windows(2).filter(|pair| pair[1] > start);
        stalls.map(|pair| pair[1] - pair[0].max(start)).max().unwrap_or_default()
    }
}

/// It ends when its namespace's TAP or its reader goes, and after ten minutes at the latest.
fn keep_pinging(site: &Site, address: &str) -> Progress {
    let mut ping = site.node.command("timeout");
    ping.args(["600", "ping", "-n", "-i0.02", address])
        .stdout(Stdio::piped())
        .stderr(Stdio::null());
    let (mut ping, progress) = (ping.spawn().unwrap(), Progress::default());
    let noted = progress.clone();
    thread::spawn(move || {
        let lines = BufReader::new(ping.stdout.take().unwrap()).lines().map_while(Result::ok);
        let wanted = lines.take_while(|_| Arc::strong_count(&noted.0) > 1);
        wanted.filter(|line| line.contains("bytes from")).for_each(|_| noted.note());
        ping.wait()
    });
    progress
}

/// One connection that carries numbered blocks, paced to leave the processors free.
fn keep_transferring(site: &Site) -> Progress {
    let listener = site.router.enter(|| TcpListener::bind((ROUTER[0], 0)).unwrap());
    let address = listener.local_addr().unwrap();
    let mut sender = site.node.enter(|| TcpStream::connect(address).unwrap());
    let (mut receiver, progress) = (listener.accept().unwrap().0, Progress::default());
    let noted = progress.clone();
    thread::spawn(move || {
        let mut block = [0; 8192];
        for number in (0..=u8::MAX).cycle().take_while(|_| Arc::strong_count(&noted.0) > 1) {
            sender.write_all(&[number; 8192]).unwrap();
            receiver.read_exact(&mut block).unwrap();
            assert_eq!(block, [number; 8192]);
            noted.note();
            thread::sleep(Duration::from_millis(5));
        }
    });
    progress
}

pub(crate) fn keepalived_moves_traffic() {
    let site = Site::build();
    let [mut first, mut second] = [0, 1].map(|index| site.start_gateway(index));
    let daemons = [0, 1].map(|index| site.start_keepalived(index));
    let only =
        |index: usize| site.holds_the_addresses(index) && !site.holds_the_addresses(1 - index);
    wait_until("gw1 leads", || only(0) && ROUTER.iter().all(|it| site.reaches(it)));
    let stands_by = || daemons[1].0.log().rsplit("Entering ").next().unwrap().starts_with("BACKUP");
    wait_until("gw2 stands by", stands_by);
    let flows =
        [keep_pinging(&site, ROUTER[0]), keep_pinging(&site, ROUTER[1]), keep_transferring(&site)];
    let survive = |event: &str, cause: &mut dyn FnMut()| {
        flows.iter().for_each(|flow| _ = flow.longest_stall(fair_time()));
        let start = fair_time();
        cause();
        let stalls = flows.each_ref().map(|flow| flow.longest_stall(start));
        println!("{event}: ping, IPv6 ping and TCP stalled for {stalls:.2?}");
        assert!(stalls.iter().all(|stall| stall.as_secs() < 3), "{event}: {stalls:?}");
    };
    let kill = |gateway: &mut Child| {
        gateway.signal(Signal::KILL);
        gateway.wait();
    };

    survive("gw1 killed", &mut || kill(&mut first));
    wait_until("gw2 leads", || site.holds_the_addresses(1));
    survive("gw1 back", &mut || {
        first = site.start_gateway(0);
        wait_until("gw1 leads again", || only(0));
        // Traffic that still flows has moved.
        kill(&mut second);
    });

    // keepalived says nothing when the gateway loses an address behind its back, as in a quick restart.
    site.gateways[0].ctl(&["address", "del", "198.18.0.1"]);
    wait_until("the address is put back", || site.holds_the_addresses(0));

    let _second = site.start_gateway(1);
    let vrrp = fs::read_to_string(site.gateways[0].run.path().join("vrrp.pid")).unwrap();
    let vrrp = Pid::from_raw(vrrp.trim().parse().unwrap()).unwrap();
    wait_until("gw2 stands by again", stands_by);
    survive("all of gw1 dead", &mut || {
        // A machine that dies does not resign.
        kill_process(vrrp, Signal::STOP).unwrap();
        kill(&mut first);
        wait_until("gw2 takes over", || site.holds_the_addresses(1));
        kill_process(vrrp, Signal::CONT).unwrap();
    });

    first = site.start_gateway(0);
    wait_until("gw1 leads once more", || only(0));
    first.signal(Signal::STOP);
    wait_until("gw2 replaces a gateway that hangs", || site.holds_the_addresses(1));
    first.signal(Signal::CONT);
    wait_until("gw1 recovers", || only(0));

    site.router.sh("ip link set gw0eth2 down");
    wait_until("gw1 gives way for want of a link", || only(1) && site.reaches(ROUTER[0]));
}

const UPSTREAM: &str = "
    router id 198.18.1.254;
    protocol device {}
    protocol static far4 { disabled; ipv4; route 198.19.0.0/24 unreachable; }
    protocol static far6 { disabled; ipv6; route fd19::/64 unreachable; }
    protocol kernel { ipv4 { export where source = RTS_BGP; }; }
    protocol kernel { ipv6 { export where source = RTS_BGP; }; }
    template bgp peer { local as 65000; connect delay time 1; connect retry time 1; }
    protocol bgp from peer { neighbor 198.18.1.4 as 65001; ipv4 { import all; export all; }; }
    protocol bgp from peer { neighbor fd00:1::4 as 65001; ipv6 { import all; export all; }; }";

pub(crate) fn bird_supplies_routes() {
    let site = Site::build();
    let _gateway = site.start_gateway(0);
    let _keepalived = site.start_keepalived(0);
    let upstream = site.router.run.path().join("bird.conf");
    fs::write(&upstream, UPSTREAM).unwrap();
    let bird = |machine: &Machine, file| {
        let mut bird = machine.installed(program("bird"));
        Daemon(Child::spawn(bird.args(["-d", "-s", "/run/bird.ctl", "-c"]).arg(file)))
    };
    let _birds = [bird(&site.gateways[0], example("bird.conf")), bird(&site.router, upstream)];
    wait_until("the router learns the fabric", || {
        let routes = site.router.sh("ip route; ip -6 route");
        routes.contains("198.18.0.0/24 via 198.18.1.1 ")
            && routes.contains("fd00::/64 via fd00:1::1 ")
    });
    wait_until("gw1 leads", || ROUTER.iter().all(|it| site.reaches(it)));

    let order = |verb, protocol| {
        let mut birdc = site.router.installed(program("birdcl"));
        output(birdc.args(["-s", "/run/bird.ctl", verb, protocol]));
    };
    let answers = |address| {
        let mut ping = site.node.command("ping");
        ping.args(["-n", "-c1", "-W0.1", address]).output().unwrap().status.success()
    };
    for (protocol, address) in ["far4", "far6"].into_iter().zip(BEYOND) {
        assert!(!answers(address));
        order("enable", protocol);
        let start = fair_time();
        wait_until("the route forwards", || answers(address));
        let learned = fair_time() - start;
        site.gateways[0].ctl(&["reload"]);
        assert!(site.gateways[0].ctl(&["routes"]).contains("learned"));
        wait_until("it forwards after the reload", || site.reaches(address));

        order("disable", protocol);
        let start = fair_time();
        wait_until("the route goes", || !site.gateways[0].ctl(&["routes"]).contains("learned"));
        let withdrawn = fair_time() - start;
        println!("{address}: forwarded after {learned:.0?}, withdrawn after {withdrawn:.0?}");
        assert!(learned.max(withdrawn).as_secs() < 1 && !site.reaches(address));
    }
}
