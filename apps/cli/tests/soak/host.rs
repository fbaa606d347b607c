//! A host's process: it echoes, loads every other host, and takes orders on its standard input.

use std::io::{self, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::{LazyLock, Mutex, MutexGuard};
use std::time::Duration;
use std::{mem, panic, process};

use serde::{Deserialize, Serialize};

use crate::{on_linux, on_stack};

/// The argument that makes this program a host.
pub(crate) const ROLE: &str = "--be-host";

/// Two on `shm`, two on `memif`, and Linux behind a TAP. Each has a subnet of its own.
pub(crate) const HOSTS: usize = 5;
pub(crate) const ON_MEMIF: [usize; 2] = [2, 3];
pub(crate) const LINUX: usize = 4;

pub(crate) const ECHO: u16 = 7;

/// A connection whose peer was killed learns of it from the answer to a probe.
pub(crate) const KEEP_ALIVE: Duration = Duration::from_secs(1);

/// The gateway is station 1 on each subnet, and the host is station 2.
pub(crate) fn addresses(subnet: usize, station: u8) -> [IpAddr; 2] {
    [
        Ipv4Addr::new(198, 18, subnet as u8, station).into(),
        Ipv6Addr::new(0xfd18, subnet as u16, 0, 0, 0, 0, 0, station.into()).into(),
    ]
}

pub(crate) fn prefixes(subnet: usize, station: u8) -> [String; 2] {
    let [v4, v6] = addresses(subnet, station);
    [format!("{v4}/24"), format!("{v6}/64")]
}

/// Every other host, and its echo service. Each two talk IPv4 one way and IPv6 the other.
pub(crate) fn peers(own: usize) -> impl Iterator<Item = (usize, SocketAddr)> {
    let service = move |peer| SocketAddr::new(addresses(peer, 2)[usize::from(peer < own)], ECHO);
    (0..HOSTS).filter(move |peer| *peer != own).map(move |peer| (peer, service(peer)))
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Orders {
    /// It rises after each fault, so that new traffic can be told from what lay in buffers.
    pub(crate) round: u64,
    /// To finish the streams that are open, and send nothing more.
    pub(crate) rest: bool,
    /// To send without pause to the `memif` hosts, and to addresses that nobody has: over IPv4
    /// if 0, and IPv6 if 1.
    pub(crate) flood: Option<usize>,
    /// To take every buffer of its own pool.
    pub(crate) hoard: bool,
}

/// What has come back intact.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Totals {
    pub(crate) streams: u64,
    pub(crate) bytes: u64,
    pub(crate) datagrams: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Report {
    /// For each peer, the latest round whose stream bytes it has echoed.
    pub(crate) streams: [u64; HOSTS],
    /// The same for datagrams.
    pub(crate) datagrams: [u64; HOSTS],
    /// Since the last report.
    pub(crate) totals: Totals,
    /// The peers whose streams broke off since the last report, and how.
    pub(crate) broken: Vec<(usize, String)>,
    /// Those that it opened or accepted, and has not closed.
    pub(crate) connections: usize,
    /// How far the pool is below the fullest that it has been.
    pub(crate) buffers_out: usize,
    /// Whether the last turn began with an empty pool.
    pub(crate) starved: bool,
}

#[derive(Default)]
pub(crate) struct State {
    pub(crate) orders: Orders,
    pub(crate) report: Report,
}

pub(crate) fn state() -> MutexGuard<'static, State> {
    static STATE: LazyLock<Mutex<State>> = LazyLock::new(Mutex::default);
    STATE.lock().unwrap()
}

/// Answers each line of orders with a report, until its standard input closes.
pub(crate) fn run(own: usize, port: &str) {
    panic::set_hook(Box::new(|panic| {
        eprintln!("{panic}");
        process::exit(1);
    }));
    state().orders.rest = true;
    let _runtime = (own != LINUX).then(|| on_stack::start(own, port));
    if own == LINUX {
        on_linux::start();
    }
    let mut answers = UnixStream::from(io::stdin().as_fd().try_clone_to_owned().unwrap());
    for line in io::stdin().lines() {
        let mut state = state();
        state.orders = serde_json::from_str(&line.unwrap()).unwrap();
        let answer = serde_json::to_string(&state.report).unwrap() + "\n";
        _ = (mem::take(&mut state.report.totals), mem::take(&mut state.report.broken));
        answers.write_all(answer.as_bytes()).unwrap();
    }
}
