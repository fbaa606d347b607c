//! What a finished handshake yields, in either role.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use super::message::Message;
use super::ring::Ring;
use crate::os::Channel;

/// How long a peer may take over the whole handshake.
pub(super) const PATIENCE: Duration = Duration::from_secs(10);

/// Who made the memory. The two sides use the counters differently.
#[derive(Clone, Copy, Debug)]
pub(super) enum Owner {
    /// We are the client, and each of our buffers holds this many bytes.
    Us { buffer: u32 },
    /// We are the server.
    Peer,
}

/// The rings of one connection. There is at least one each way.
pub(super) struct Session {
    /// What the peer calls itself.
    pub(super) program: String,
    pub(super) owner: Owner,
    pub(super) receive: Vec<Arc<Ring>>,
    pub(super) transmit: Vec<Arc<Ring>>,
}

/// A change in a connection.
pub(super) enum Event {
    Up(Session),
    /// It ended, or could not be made.
    Down(io::Error),
    /// Someone else was turned away, and the connection is as it was.
    Refused(io::Error),
}

/// Tells the peer why we are about to close `channel`, if it still listens.
pub(super) fn say_goodbye(channel: &Channel, reason: &impl ToString) {
    let _ = Message::Disconnect(reason.to_string()).send(channel, None);
}
