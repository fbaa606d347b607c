//! A host on the kernel's sockets, with a thread for each.

use std::net::{Ipv6Addr, Shutdown, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::time::Duration;
use std::{io, thread};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::net::sockopt;

use crate::flows::{CHUNK, Datagrams, Transfer};
use crate::host::{ECHO, KEEP_ALIVE, LINUX, peers, state};

const NAP: Duration = Duration::from_millis(10);

pub(crate) fn start() {
    let listener = TcpListener::bind((Ipv6Addr::UNSPECIFIED, ECHO)).unwrap();
    let socket = UdpSocket::bind((Ipv6Addr::UNSPECIFIED, ECHO)).unwrap();
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            thread::spawn(move || using(&stream, || io::copy(&mut &stream, &mut &stream)));
        }
    });
    thread::spawn(move || {
        let mut room = vec![0; CHUNK];
        while let Ok((len, from)) = socket.recv_from(&mut room) {
            _ = socket.send_to(&room[..len], from);
        }
    });
    for (peer, to) in peers(LINUX) {
        thread::spawn(move || send_streams(peer, to));
        thread::spawn(move || send_datagrams(peer, to));
    }
}

/// Counts `stream` as open for as long as `work` takes.
fn using<T>(stream: &TcpStream, work: impl FnOnce() -> T) -> T {
    sockopt::set_tcp_keepidle(stream, KEEP_ALIVE).unwrap();
    sockopt::set_tcp_keepintvl(stream, KEEP_ALIVE).unwrap();
    sockopt::set_tcp_keepcnt(stream, 127).unwrap();
    sockopt::set_socket_keepalive(stream, true).unwrap();
    state().report.connections += 1;
    let outcome = work();
    state().report.connections -= 1;
    outcome
}

fn send_streams(peer: usize, to: SocketAddr) {
    let mut random = fastrand::Rng::with_seed(crate::seed() ^ (peer as u64) << 8);
    let mut room = vec![0; CHUNK];
    loop {
        let rest = state().orders.rest;
        let Some(Ok(stream)) = (!rest).then(|| TcpStream::connect_timeout(&to, KEEP_ALIVE)) else {
            thread::sleep(NAP);
            continue;
        };
        let mut transfer = Transfer::new(peer, &mut random);
        let outcome = using(&stream, || carry(&stream, &mut transfer, &mut room));
        transfer.end(outcome.err());
    }
}

fn carry(stream: &TcpStream, transfer: &mut Transfer, room: &mut [u8]) -> io::Result<()> {
    stream.set_nonblocking(true)?;
    let mut interest = PollFlags::IN | PollFlags::OUT;
    while !transfer.advance(stream, room)? {
        if transfer.is_sent() && interest != PollFlags::IN {
            stream.shutdown(Shutdown::Write)?;
            interest = PollFlags::IN;
        }
        _ = poll(&mut [PollFd::new(stream, interest)], None);
    }
    Ok(())
}

fn send_datagrams(peer: usize, to: SocketAddr) {
    let socket = UdpSocket::bind(if to.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" }).unwrap();
    socket.set_read_timeout(Some(NAP)).unwrap();
    let (mut datagrams, mut room) = (Datagrams::new(peer), vec![0; CHUNK]);
    loop {
        datagrams.fill(|datagram| _ = socket.send_to(datagram, to));
        if let Ok(len) = socket.recv(&mut room) {
            datagrams.check(&room[..len]);
        }
    }
}
