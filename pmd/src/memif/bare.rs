//! A client with no queue above its rings.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::client::{Client, Shape};
use super::endpoint::Endpoint;
use super::ring::Ring;
use super::session::{Event, Session};
use crate::os::Poller;

/// A connection whose rings the caller drives by hand, as a load generator or a faulty peer does.
pub struct BareClient {
    /// The ring to the server.
    pub transmit: Arc<Ring>,
    /// The ring from it. No buffer is on offer until the caller advances its head.
    pub receive: Arc<Ring>,
    /// The capacity of every buffer.
    pub buffer: u32,
    _connection: Client,
}

impl BareClient {
    /// Calls interface `id` at `socket` until a server takes the call or `patience` runs out.
    pub fn connect(socket: &str, id: u32, patience: Duration) -> io::Result<Self> {
        let endpoint = Endpoint::new(socket, id, None).map_err(io::Error::other)?;
        let shape = Shape::default();
        let (mut client, poller) = (Client::new(endpoint, shape, 1), Poller::new()?);
        let start = Instant::now();
        loop {
            match client.poll(&poller) {
                Some(Event::Up(Session { mut receive, mut transmit, .. })) => {
                    let (receive, transmit) = (receive.remove(0), transmit.remove(0));
                    return Ok(Self {
                        transmit,
                        receive,
                        buffer: shape.buffer,
                        _connection: client,
                    });
                }
                Some(Event::Down(error)) if start.elapsed() >= patience => return Err(error),
                _ => std::thread::sleep(Duration::from_millis(1)),
            }
        }
    }
}
