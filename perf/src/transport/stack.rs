//! The stack, through its public socket API.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use pollwire_stack::runtime::Core;
use pollwire_stack::{self as stack, SocketError, TcpListener, TcpStream, UdpSocket};

use super::{Arrival, ByNumber, Event, Socket, Stream, Transport};

/// The most bytes that one read shows, so that what is copied from them stays in cache.
const LONGEST_READ: usize = 64 << 10;
/// How long a client may be silent before we ask whether it is still there.
const KEEP_ALIVE: Duration = Duration::from_secs(60);

struct Datagrams {
    socket: UdpSocket,
    port: u16,
    peer: Option<SocketAddr>,
}

/// The sockets of one poll core.
pub(crate) struct OnStack<'a> {
    core: &'a mut Core,
    sockets: ByNumber<Datagrams>,
    streams: ByNumber<TcpStream>,
    /// A listener on which more connections may wait.
    accepting: Option<TcpListener>,
}

impl<'a> OnStack<'a> {
    pub(crate) fn new(core: &'a mut Core) -> Self {
        Self { core, sockets: ByNumber::default(), streams: ByNumber::default(), accepting: None }
    }

    fn bind(&mut self, port: u16, peer: Option<SocketAddr>) -> Result<UdpSocket, SocketError> {
        let socket = UdpSocket::bind(self.core, port)?;
        let port = socket.local_port(self.core)?;
        self.sockets.insert(socket.index(), Datagrams { socket, port, peer });
        Ok(socket)
    }

    #[cold]
    fn accept(&mut self, listener: TcpListener) -> Result<Event, SocketError> {
        let stream = listener.accept(self.core)?;
        // It can fail only if the connection has, which an event will tell.
        let _ = stream.set_keep_alive(self.core, Some(KEEP_ALIVE));
        self.streams.insert(stream.index(), stream);
        Ok(Event::Accepted(Stream(stream.index()), listener.local_port(self.core)?))
    }

    #[inline]
    fn handle(&mut self, stream: Stream) -> Result<TcpStream, SocketError> {
        self.streams.get(stream.0).copied().ok_or(SocketError::Stale)
    }
}

impl Transport for OnStack<'_> {
    #[inline]
    fn turn(&mut self) -> bool {
        self.core.turn()
    }

    #[inline]
    fn next_event(&mut self) -> Option<Event> {
        use stack::Event::{Connected, Datagram, Failed, Incoming, Readable, Writable};
        loop {
            if let Some(listener) = self.accepting {
                match self.accept(listener) {
                    Ok(event) => return Some(event),
                    Err(_) => self.accepting = None,
                }
            }
            match self.core.next_event()? {
                Incoming(listener) => self.accepting = Some(listener),
                Connected(stream) => return Some(Event::Connected(Stream(stream.index()))),
                Readable(stream) | Writable(stream) | Failed(stream, _) => {
                    return Some(Event::Ready(Stream(stream.index())));
                }
                Datagram(socket) => {
                    if let Some(ours) = self.sockets.get(socket.index()) {
                        return Some(Event::Datagrams(Socket(socket.index()), ours.port));
                    }
                }
            }
        }
    }

    fn listen(&mut self, port: u16, groups: &[IpAddr]) -> io::Result<()> {
        TcpListener::bind(self.core, port)?;
        let socket = self.bind(port, None)?;
        Ok(groups.iter().try_for_each(|&group| socket.join(self.core, group))?)
    }

    fn open(&mut self, peer: SocketAddr) -> io::Result<Socket> {
        Ok(Socket(self.bind(0, Some(peer))?.index()))
    }

    #[inline]
    fn send(&mut self, socket: Socket, payload: &[u8]) -> io::Result<()> {
        let ours = self.sockets.get(socket.0).ok_or(SocketError::Stale)?;
        let peer = ours.peer.ok_or(SocketError::InvalidAddress)?;
        Ok(ours.socket.send_to(self.core, payload, peer)?)
    }

    #[inline]
    fn reply(&mut self, socket: Socket, payload: &[u8], arrival: &Arrival) -> io::Result<()> {
        let ours = self.sockets.get(socket.0).ok_or(SocketError::Stale)?;
        Ok(ours.socket.reply(self.core, payload, arrival)?)
    }

    #[inline]
    fn receive<R>(
        &mut self,
        socket: Socket,
        read: impl FnOnce(&[u8], &Arrival) -> R,
    ) -> io::Result<R> {
        let ours = self.sockets.get(socket.0).ok_or(SocketError::Stale)?;
        Ok(ours.socket.recv_with(self.core, read)?)
    }

    fn release(&mut self, socket: Socket) {
        self.sockets.remove(socket.0).map(|ours| ours.socket.close(self.core));
    }

    fn connect(&mut self, peer: SocketAddr) -> io::Result<Stream> {
        let stream = TcpStream::connect(self.core, peer)?;
        self.streams.insert(stream.index(), stream);
        Ok(Stream(stream.index()))
    }

    #[inline]
    fn write(&mut self, stream: Stream, bytes: &[u8]) -> io::Result<usize> {
        Ok(self.handle(stream)?.write(self.core, bytes)?)
    }

    #[inline]
    fn read(&mut self, stream: Stream, read: impl FnOnce(&[u8])) -> io::Result<usize> {
        Ok(self.handle(stream)?.read_with(self.core, |bytes| {
            let shown = &bytes[..bytes.len().min(LONGEST_READ)];
            read(shown);
            shown.len()
        })?)
    }

    fn unacknowledged(&mut self, stream: Stream) -> io::Result<usize> {
        Ok(self.handle(stream)?.unacknowledged(self.core)?)
    }

    fn shutdown(&mut self, stream: Stream) -> io::Result<()> {
        Ok(self.handle(stream)?.shutdown(self.core)?)
    }

    fn close(&mut self, stream: Stream) {
        self.streams.remove(stream.0).map(|stream| stream.close(self.core));
    }
}
