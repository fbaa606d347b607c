//! Pinned cores on real threads, over `shm`.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use pollwire_stack::UdpSocket;
use pollwire_stack::plan::{Plan, PortId, Topology};
use pollwire_stack::runtime::{Config, Core, CoreError, Runtime, RuntimeError, available_cores};

use crate::lab::interface;

fn fabric(name: &str) -> pollwire_pmd::PortSpec {
    format!("shm:{name}-{}", std::process::id()).parse().unwrap()
}

fn host(name: &str, address: &str) -> Config {
    Config::endpoint(fabric(name), &[address.parse().unwrap()], &[]).unwrap()
}

/// Echoes UDP on port 7, and counts its turns.
fn echo(config: Config) -> (Runtime<()>, Arc<AtomicU64>) {
    let turns = Arc::new(AtomicU64::new(0));
    let counter = turns.clone();
    let application = move |core: &mut Core| {
        let socket = UdpSocket::bind(core, 7).unwrap();
        while core.turn() {
            counter.fetch_add(1, Ordering::Relaxed);
            while core.next_event().is_some() {}
            while let Ok((_, arrival)) = socket.recv(core, &mut [0; 64]) {
                socket.reply(core, b"here", &arrival).unwrap();
            }
        }
    };
    (Runtime::start(config, application).unwrap(), turns)
}

/// Whether `server` answers a new host on the fabric.
fn answers(name: &str, address: &str, server: &str) -> bool {
    let server: SocketAddr = server.parse().unwrap();
    let ask = move |core: &mut Core| {
        let (socket, start) = (UdpSocket::bind(core, 0).unwrap(), Instant::now());
        socket.send_to(core, b"anyone?", server).unwrap();
        while core.turn() && start.elapsed() < Duration::from_secs(20) {
            while core.next_event().is_some() {}
            if socket.recv(core, &mut [0; 64]).is_ok() {
                return true;
            }
        }
        false
    };
    Runtime::start(host(name, address), ask).unwrap().join() == [true]
}

#[test]
fn an_idle_core_stops_turning_and_traffic_wakes_it() {
    let (server, turns) = echo(host("idle", "198.18.0.1/24"));
    // Its four announcements are work, however late a busy machine lets it make them.
    let sent = || server.control().call(0, |stack| stack.port(PortId(0)).unwrap().1.tx_packets);
    let has_announced = |_| {
        thread::sleep(Duration::from_millis(100));
        sent().unwrap() >= 4
    };
    assert!((0..600).any(has_announced));
    thread::sleep(Duration::from_millis(100));
    let before = turns.load(Ordering::Relaxed);
    thread::sleep(Duration::from_millis(500));
    assert!(turns.load(Ordering::Relaxed) - before < 100);
    assert!(answers("idle", "198.18.0.2/24", "198.18.0.1:7"));
}

#[test]
fn every_core_is_pinned_and_serves_its_share_of_peers() {
    let cores: Vec<_> = available_cores().into_iter().take(2).collect();
    let config = Config { cores: cores.clone(), ..host("pinned", "198.18.0.1/24") };
    let (server, _) = echo(config);
    let masks = server.control().call_each(|_| available_cores()).unwrap();
    assert_eq!(masks.concat(), cores);
    // A peer that asks before the second core's queue pair is up is given the first's.
    let all_have_served = (2..40).any(|peer| {
        assert!(answers("pinned", &format!("198.18.0.{peer}/24"), "198.18.0.1:7"));
        let sent = server.control().call_each(|stack| stack.port(PortId(0)).unwrap().1.tx_packets);
        sent.unwrap().iter().all(|&packets| packets > 0)
    });
    assert!(all_have_served);
}

#[test]
fn a_port_can_be_added_and_removed_under_running_cores() {
    let (server, _) = echo(host("first", "198.18.0.1/24"));
    let control = server.control();
    let original = control.call(0, |stack| stack.plan().clone()).unwrap();
    let free = || control.call(0, |stack| stack.pool().available()).unwrap();
    let free_before = free();

    let mut wider: Topology = original.topology().clone();
    wider.interfaces.push(interface("second", 1, &["198.18.1.1/24"]));
    let wider = Arc::new(Plan::new(wider).unwrap());
    assert!(matches!(control.apply(wider.clone()), Err(RuntimeError::Misfit(_))));
    control.open_port(PortId(1), fabric("second").into()).unwrap();
    control.apply(wider).unwrap();
    assert!(answers("second", "198.18.1.2/24", "198.18.1.1:7"));

    control.apply(original).unwrap();
    control.close_port(PortId(1));
    assert_eq!(free(), free_before);
}

#[test]
fn cores_that_are_not_ours_are_refused_by_name() {
    let refusal =
        |cores| Runtime::start(Config { cores, ..host("refused", "198.18.0.1/24") }, |_| ()).err();
    let ours = available_cores()[0];
    assert!(matches!(
        refusal(vec![5000]),
        Some(RuntimeError::Core(CoreError::NotOurs { core: 5000, .. }))
    ));
    assert!(matches!(refusal(vec![ours, ours]), Some(RuntimeError::Core(CoreError::Twice(_)))));
    assert!(matches!(refusal(vec![]), Some(RuntimeError::Core(CoreError::Count(0)))));
}

#[test]
fn a_fabric_port_with_one_queue_takes_one_core() {
    let file = std::env::temp_dir().join(format!("pollwire-{}.pcap", std::process::id()));
    let empty_ipoib_capture = [0xa1b2_c3d4, 0x0002_0004, 0, 0, 65_535, 242].map(u32::to_be_bytes);
    std::fs::write(&file, empty_ipoib_capture.concat()).unwrap();
    let port = format!("pcap:{}", file.display()).parse().unwrap();
    let cores: Vec<_> = available_cores().into_iter().take(2).collect();
    let config = Config { cores: cores.clone(), ..Config::endpoint(port, &[], &[]).unwrap() };
    let refusal = Runtime::start(config, |_| ()).err();
    std::fs::remove_file(file).unwrap();
    match refusal {
        None => assert_eq!(cores.len(), 1),
        Some(error) => assert!(matches!(error, RuntimeError::TooFewQueues { queues: 1, .. })),
    }
}

#[test]
fn too_little_memory_is_an_error_and_leaves_no_thread_waiting() {
    let config = Config { buffers: 1 << 30, ..host("greedy", "198.18.0.1/24") };
    assert!(matches!(Runtime::start(config, |_| ()), Err(RuntimeError::Memory(_))));
}

#[test]
#[should_panic(expected = "the application's own")]
fn a_panic_on_one_core_stops_the_others_and_reaches_the_caller() {
    let cores = available_cores().into_iter().take(2).collect();
    let application = |core: &mut Core| {
        assert_ne!(core.core(), 0, "the application's own");
        while core.turn() {}
    };
    Runtime::start(Config { cores, ..host("panic", "198.18.0.1/24") }, application).unwrap().join();
}
