//! Sends a message over TCP and prints the answer: `client shm:demo 198.18.0.1/24 198.18.0.2:7 hello`.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;

use pollwire_stack::runtime::{Config, Core, Runtime};
use pollwire_stack::{Event, TcpStream};

fn main() -> Result<(), String> {
    run().map_err(|error| error.to_string())
}

fn run() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [port, address, server, message] = &arguments[..] else {
        return Err("usage: PORT CIDR IP:PORT MESSAGE".into());
    };
    let config = Config::endpoint(port.parse()?, &[address.parse()?], &[])?;
    let (server, message) = (server.parse()?, format!("{message}\n"));
    let runtime = Runtime::start(config, move |core| ask(core, server, message.as_bytes()))?;
    Ok(runtime.join().into_iter().collect::<io::Result<_>>()?)
}

fn ask(core: &mut Core, server: SocketAddr, mut unsent: &[u8]) -> io::Result<()> {
    let stream = TcpStream::connect(core, server)?;
    while core.turn() {
        while let Some(event) = core.next_event() {
            match event {
                Event::Connected(_) | Event::Writable(_) if !unsent.is_empty() => {
                    unsent = &unsent[stream.write(core, unsent)?..];
                    if unsent.is_empty() {
                        stream.shutdown(core)?;
                    }
                }
                Event::Readable(_) => match io::copy(&mut stream.io(core), &mut io::stdout()) {
                    Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                    copied => return copied.and(Ok(stream.close(core)?)),
                },
                Event::Failed(_, error) => return Err(error.into()),
                _ => {}
            }
        }
    }
    Ok(())
}
