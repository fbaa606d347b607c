//! What the application has yet to be told.

use core::mem::take;

use super::connection::{Connection, News};
use super::table::Tcp;
use crate::transport::{Key, SocketError};

/// One thing that has happened to a stream.
pub(crate) enum Readiness {
    Connected,
    Readable,
    Writable,
    Failed(SocketError),
}

impl Tcp {
    #[inline]
    pub(crate) fn has_events(&self) -> bool {
        !self.ready.is_empty() || !self.incoming.is_empty()
    }

    /// The next listener that has had a connection come in.
    #[inline]
    pub(crate) fn next_incoming(&mut self) -> Option<Key> {
        core::iter::from_fn(|| self.incoming.pop()).find_map(|index| self.listeners.key(index))
    }

    /// The next thing that has happened to a stream.
    #[inline]
    pub(crate) fn next_ready(&mut self) -> Option<(Key, Readiness)> {
        loop {
            let index = self.ready.pop()?;
            let Some(key) = self.connections.key(index) else { continue };
            let Connection { news, failure, .. } = &mut self.connections[index];
            let readiness = match *failure {
                _ if take(&mut news.connected) => Readiness::Connected,
                _ if take(&mut news.readable) => Readiness::Readable,
                _ if take(&mut news.writable) => Readiness::Writable,
                Some(error) if take(&mut news.failed) => Readiness::Failed(error),
                _ => continue,
            };
            if *news != News::default() {
                self.ready.push(index);
            }
            return Some((key, readiness));
        }
    }
}
