//! One question at a time, for programs that can wait for the answer.

use super::port_state::PortState;
use super::sa::{Answer, Client, Query, SaError};
use super::umad::{LocalPort, Umad};
use super::{Peer, clock};
use crate::OpenError;

/// A blocking conversation with the SA.
pub struct Session {
    port: PortState,
    administrator: Peer,
    umad: Umad,
    client: Client<()>,
}

impl Session {
    /// Opens a port that a subnet manager has set up.
    pub fn open(LocalPort { device, number, state }: LocalPort) -> Result<Self, OpenError> {
        let administrator = state.administrator().map_err(|reason| {
            let text = reason.to_string();
            let (cause, fix) = text.split_once("; ").unwrap_or((&text, ""));
            OpenError::new(format!("{device}/{number}: {cause}"), fix)
        })?;
        let umad = Umad::open(&device, number)?;
        Ok(Self { port: state, administrator, umad, client: Client::default() })
    }

    /// The port, as it was when it was opened.
    pub fn port(&self) -> &PortState {
        &self.port
    }

    /// Asks, and waits through all retries.
    pub fn ask(&mut self, query: Query) -> Result<Answer, SaError> {
        self.client.ask((), query, self.administrator, clock());
        loop {
            let now = clock();
            self.umad.receive_into(self.client.agent(), now);
            let outcome = self.client.poll(now);
            // The last acknowledgement of a table goes out here too.
            self.umad.send_from(self.client.agent());
            if let Some(((), outcome)) = outcome {
                return outcome;
            }
            self.umad.wait(self.client.deadline().map_or(now, |due| due.max(now)) - now);
        }
    }
}
