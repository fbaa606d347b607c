//! An echo server and its client, in one process.

use std::time::Duration;

use pollwire_stack::runtime::{Config, Core, Idle, Runtime};
use pollwire_stack::{Event, IpNet, SocketError, TcpListener, TcpStream};

const SERVER: [u8; 4] = [198, 18, 0, 2];
/// One server port has too few client ports for a crowd.
const PORTS: [u16; 4] = [7, 8, 9, 10];

/// Runs `client` on the first core while the second serves.
pub(crate) fn with_server<R: Send + 'static>(cores: [usize; 2], client: fn(&mut Core) -> R) -> R {
    let config = |core, address: [u8; 4]| {
        let port = format!("shm:connections-{}", std::process::id()).parse().unwrap();
        let config = Config::endpoint(port, &[IpNet::new_assert(address.into(), 24)], &[]).unwrap();
        Config { cores: vec![core], idle: Idle::Spin, ..config }
    };
    let server = Runtime::start(config(cores[1], SERVER), serve).unwrap();
    let mut results = Runtime::start(config(cores[0], [198, 18, 0, 1]), client).unwrap().join();
    server.stopper().stop();
    server.join();
    results.swap_remove(0)
}

fn serve(core: &mut Core) {
    PORTS.into_iter().for_each(|port| _ = TcpListener::bind(core, port).unwrap());
    let mut chunk = vec![0; 1 << 18];
    while core.turn() {
        while let Some(event) = core.next_event() {
            match event {
                Event::Incoming(listener) => while listener.accept(core).is_ok() {},
                // The client sends no more than a buffer before it reads, so there is always room.
                Event::Readable(stream) => match stream.read(core, &mut chunk) {
                    Ok(0) => stream.close(core).unwrap(),
                    Ok(len) => _ = stream.write(core, &chunk[..len]),
                    Err(_) => {}
                },
                _ => {}
            }
        }
    }
}

/// Opens the connection numbered `index`.
pub(crate) fn connect(core: &mut Core, index: usize) -> TcpStream {
    let stream = TcpStream::connect(core, (SERVER, PORTS[index % PORTS.len()]).into()).unwrap();
    loop {
        core.turn();
        if let Some(event) = core.next_event() {
            assert_eq!(event, Event::Connected(stream));
            return stream;
        }
    }
}

/// Sends `message`, and reads it back over itself.
pub(crate) fn echo(core: &mut Core, stream: TcpStream, message: &mut [u8]) {
    assert_eq!(stream.write(core, message), Ok(message.len()));
    let mut read = 0;
    while read < message.len() {
        core.turn();
        while core.next_event().is_some() {
            match stream.read(core, &mut message[read..]) {
                Err(SocketError::WouldBlock) => {}
                outcome => read += outcome.unwrap(),
            }
        }
    }
}

pub(crate) fn idle(core: &mut Core, span: Duration) {
    let end = core.now() + span.into();
    while core.turn() && core.now() < end {}
}
