//! What the application does to a listener, and the queue of connections that wait for it.

use super::connection::Owner;
use super::listener::Listener;
use super::table::Tcp;
use crate::net::Network;
use crate::transport::memory::Arena;
use crate::transport::{Endpoint, Key, SocketError};

impl Tcp {
    pub(crate) fn listen(
        &mut self,
        net: &Network,
        wanted: Endpoint,
        backlog: usize,
    ) -> Result<Key, SocketError> {
        if wanted.address.is_some_and(|address| address.is_multicast()) {
            return Err(SocketError::InvalidAddress);
        }
        let endpoint = self.ports.reserve(net, wanted)?;
        let index = self.listeners.take(|| Some(Listener::default()))?;
        self.listeners[index] =
            Listener { endpoint, backlog: backlog.max(1), ..Listener::default() };
        self.ports.bind(endpoint, index);
        Ok(self.listeners.issue(index))
    }

    pub(crate) fn listener_port(&self, key: Key) -> Result<u16, SocketError> {
        Ok(self.listeners.get(key)?.endpoint.port)
    }

    pub(crate) fn accept(&mut self, arena: &mut Arena, key: Key) -> Result<Key, SocketError> {
        self.listeners.get(key)?;
        while let Some(index) = self.dequeue(key.index) {
            let connection = &mut self.connections[index];
            // One that failed while it waited is of no use, unless it left something to read.
            let is_useful = connection.failure.is_none() || connection.news.readable;
            connection.owner = if is_useful { Owner::Application } else { Owner::Nobody };
            self.settle(arena, index);
            if is_useful {
                return Ok(self.connections.issue(index));
            }
        }
        Err(SocketError::WouldBlock)
    }

    /// Stops listening, and resets the connections that wait.
    pub(crate) fn close_listener(
        &mut self,
        net: &mut Network,
        arena: &mut Arena,
        key: Key,
    ) -> Result<(), SocketError> {
        self.ports.unbind(self.listeners.revoke(key)?.endpoint);
        while let Some(index) = self.dequeue(key.index) {
            self.connections[index].abort(net, SocketError::Reset);
            self.connections[index].owner = Owner::Nobody;
            self.settle(arena, index);
        }
        self.listeners.release(key.index);
        Ok(())
    }

    /// Puts a connection whose handshake is over in its listener's queue.
    pub(super) fn enqueue(&mut self, listener: u32, index: u32) {
        self.half_open -= 1;
        self.connections[index].owner = Owner::Backlog(None);
        let Listener { queue, waiting, .. } = &mut self.listeners[listener];
        if let Some((_, last)) = *queue {
            self.connections[last].owner = Owner::Backlog(Some(index));
        }
        *queue = Some((queue.map_or(index, |(first, _)| first), index));
        *waiting += 1;
        self.incoming.push(listener);
    }

    fn dequeue(&mut self, listener: u32) -> Option<u32> {
        let Listener { queue, waiting, .. } = &mut self.listeners[listener];
        let (first, last) = queue.take()?;
        if let Owner::Backlog(Some(next)) = self.connections[first].owner {
            *queue = Some((next, last));
        }
        *waiting -= 1;
        Some(first)
    }
}
