//! Echoes TCP on port 7: `echo_server shm:demo 198.18.0.2/24`.

use pollwire_stack::runtime::{Config, Core, Runtime};
use pollwire_stack::{Event, SocketError, TcpListener, TcpStream};

fn main() -> Result<(), String> {
    run().map_err(|error| error.to_string())
}

fn run() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [port, address] = &arguments[..] else { return Err("usage: PORT CIDR".into()) };
    let config = Config::endpoint(port.parse()?, &[address.parse()?], &[])?;
    Ok(Runtime::start(config, serve)?.join().into_iter().collect::<Result<_, _>>()?)
}

fn serve(core: &mut Core) -> Result<(), SocketError> {
    let (listener, mut chunk) = (TcpListener::bind(core, 7)?, [0; 16384]);
    while core.turn() {
        while let Some(event) = core.next_event() {
            match event {
                Event::Incoming(_) => while listener.accept(core).is_ok() {},
                // It stops when it would block, or at a failure, which comes as an event too.
                Event::Readable(stream) | Event::Writable(stream) => {
                    _ = echo(core, stream, &mut chunk)
                }
                Event::Failed(stream, _) => stream.close(core)?,
                _ => {}
            }
        }
    }
    Ok(())
}

fn echo(core: &mut Core, stream: TcpStream, chunk: &mut [u8]) -> Result<(), SocketError> {
    loop {
        let room = stream.write_room(core)?.min(chunk.len());
        match stream.read(core, &mut chunk[..room])? {
            0 => return stream.close(core),
            len => stream.write(core, &chunk[..len])?,
        };
    }
}
