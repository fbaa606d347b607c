//! What is said on the control socket.

use std::io::{self, BufRead, BufWriter, Write};
use std::net::IpAddr;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::capture::{Options, Totals};

/// What a client can ask.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "command", rename_all = "snake_case")]
#[allow(missing_docs)]
pub enum Request {
    /// Gives a [`Status`](crate::view::Status).
    Status,
    /// Calls [`Handle::check_health`](crate::Handle::check_health).
    Health { interfaces: Vec<String> },
    /// Gives [`Counters`](crate::view::Counters).
    Counters,
    /// Gives a list of [`Neighbor`](crate::view::Neighbor).
    Neighbors,
    /// Gives a list of [`Route`](crate::view::Route).
    Routes,
    /// Gives a list of [`SkippedRoute`](crate::view::SkippedRoute).
    SkippedRoutes,
    /// Gives an [`Explanation`](crate::view::Explanation).
    Explain { address: IpAddr },
    /// Calls [`Handle::reload`](crate::Handle::reload).
    Reload,
    /// Calls [`Handle::add_address`](crate::Handle::add_address).
    AddAddress { address: IpAddr, prefix_len: Option<u8>, interface: Option<String> },
    /// Calls [`Handle::remove_address`](crate::Handle::remove_address).
    RemoveAddress { address: IpAddr, interface: Option<String> },
    /// What [`capture`](super::capture) sends.
    Capture(Options),
}

/// Why a request was not carried out.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    /// The cause and the fix.
    pub message: String,
    /// Whether the request or the file is wrong, as opposed to something failing.
    pub is_usage: bool,
}

/// What comes next in a capture.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Piece {
    Bytes(usize),
    End(Totals),
}

pub(super) fn send(to: impl Write, message: &impl Serialize) -> io::Result<()> {
    let mut to = BufWriter::new(to);
    serde_json::to_writer(&mut to, message)?;
    writeln!(to)?;
    to.flush()
}

pub(super) fn receive<T: DeserializeOwned>(mut from: impl BufRead) -> io::Result<T> {
    let mut line = String::new();
    from.read_line(&mut line)?;
    serde_json::from_str(&line).map_err(|error| {
        // The message can quote the line, control characters and all.
        let message = error.to_string().replace(char::is_control, "?");
        io::Error::new(io::Error::from(error).kind(), message)
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_line_that_is_not_understood_cannot_drive_a_terminal() {
        let error = super::receive::<super::Request>(&br#"{"command":"\u001b[2J"}"#[..]);
        assert!(error.unwrap_err().to_string().contains("`?[2J`"));
    }
}
