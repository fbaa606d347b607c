//! A host on a pollwire stack.

use std::iter;
use std::net::SocketAddr;
use std::time::Duration;

use pollwire_stack::runtime::{Config, Core, Runtime, available_cores};
use pollwire_stack::{Event, SocketError, TcpListener, TcpStream, UdpSocket};

use crate::flows::{CHUNK, Datagrams, Transfer};
use crate::host::{ECHO, KEEP_ALIVE, LINUX, ON_MEMIF, addresses, peers, prefixes, state};

/// The longest that new orders wait.
const NAP: Duration = Duration::from_millis(10);

/// No fault lasts this long, however busy the machine.
const TIMEOUT: Duration = Duration::from_secs(600);

pub(crate) fn start(own: usize, port: &str) -> Runtime<()> {
    let prefixes = prefixes(own, 2).map(|prefix| prefix.parse().unwrap());
    let mut config =
        Config::endpoint(port.parse().unwrap(), &prefixes, &addresses(own, 1)).unwrap();
    let cores = available_cores();
    config.cores = vec![cores[own % cores.len()]];
    // So few that a leak of connections would soon stop the traffic.
    config.limits.sockets.connections = 128;
    Runtime::start(config, move |core| work(core, own)).unwrap()
}

fn work(core: &mut Core, own: usize) {
    let (listener, echo) =
        (TcpListener::bind(core, ECHO).unwrap(), UdpSocket::bind(core, ECHO).unwrap());
    let mut clients: Vec<_> = peers(own).map(|(peer, to)| Client::new(core, peer, to)).collect();
    let mut random = fastrand::Rng::with_seed(crate::seed() ^ own as u64);
    let (mut room, mut accepted, mut hoard) = (vec![0; CHUNK], Vec::new(), Vec::new());
    let mut full = 0;
    loop {
        let orders = state().orders;
        match orders.hoard {
            true => hoard.extend(iter::from_fn(|| core.pool().take())),
            false => hoard.clear(),
        }
        let (free, wake) = (core.pool().available(), core.now() + NAP.into());
        if !core.turn_until(wake) {
            return;
        }
        while let Some(event) = core.next_event() {
            if let Event::Failed(stream, _) = event
                && accepted.contains(&stream)
            {
                accepted.retain(|other| *other != stream);
                stream.close(core).unwrap();
            }
        }
        accepted.extend(iter::from_fn(|| listener.accept(core).ok().inspect(|it| tune(core, *it))));
        accepted.retain(|&stream| echo_stream(core, stream, &mut room).is_err());
        while let Ok((len, arrival)) = echo.recv(core, &mut room) {
            _ = echo.reply(core, &room[..len], &arrival);
        }
        clients.iter_mut().for_each(|client| client.work(core, &mut random, &mut room));
        if let Some(family) = orders.flood {
            flood(core, echo, family);
        }

        full = full.max(free);
        let report = &mut state().report;
        report.connections = accepted.len() + clients.iter().flat_map(|it| &it.transfer).count();
        (report.buffers_out, report.starved) = (full - free, free == 0);
    }
}

fn tune(core: &mut Core, stream: TcpStream) {
    _ = stream.set_keep_alive(core, Some(KEEP_ALIVE));
    _ = stream.set_timeout(core, TIMEOUT);
}

/// Succeeds once it has closed the stream.
fn echo_stream(core: &mut Core, stream: TcpStream, room: &mut [u8]) -> Result<(), SocketError> {
    loop {
        let len = stream.write_room(core)?.min(room.len());
        match stream.read(core, &mut room[..len])? {
            0 => return stream.close(core),
            len => assert_eq!(stream.write(core, &room[..len])?, len),
        }
    }
}

fn flood(core: &mut Core, socket: UdpSocket, family: usize) {
    const DISCARD: u16 = 9;
    let nobody = (100..104).map(|station| addresses(LINUX, station)[family]);
    for address in ON_MEMIF.map(|host| addresses(host, 2)[family]).into_iter().chain(nobody) {
        for _ in 0..8 {
            _ = socket.send_to(core, &[0; 200], SocketAddr::new(address, DISCARD));
        }
    }
}

/// The load on one peer.
struct Client {
    peer: usize,
    to: SocketAddr,
    socket: UdpSocket,
    datagrams: Datagrams,
    transfer: Option<(TcpStream, Transfer)>,
}

impl Client {
    fn new(core: &mut Core, peer: usize, to: SocketAddr) -> Self {
        let socket = UdpSocket::bind(core, 0).unwrap();
        Self { peer, to, socket, datagrams: Datagrams::new(peer), transfer: None }
    }

    fn work(&mut self, core: &mut Core, random: &mut fastrand::Rng, room: &mut [u8]) {
        while self.socket.recv_with(core, |echo, _| self.datagrams.check(echo)).is_ok() {}
        self.datagrams.fill(|datagram| _ = self.socket.send_to(core, datagram, self.to));

        let Some((stream, mut transfer)) = self.transfer.take() else {
            if !state().orders.rest
                && let Ok(stream) = TcpStream::connect(core, self.to)
            {
                tune(core, stream);
                self.transfer = Some((stream, Transfer::new(self.peer, random)));
            }
            return;
        };
        let was_sent = transfer.is_sent();
        match transfer.advance(stream.io(core), room) {
            Ok(false) => {
                if transfer.is_sent() && !was_sent {
                    stream.shutdown(core).unwrap();
                }
                self.transfer = Some((stream, transfer));
            }
            outcome => {
                transfer.end(outcome.err());
                stream.close(core).unwrap();
            }
        }
    }
}
