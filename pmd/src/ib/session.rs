//! One question at a time, for programs that can wait for the answer.

use super::mad::Peer;
use super::sa::{Answer, Client, Query, SaError};
use super::umad::{Umad, clock};

/// A blocking conversation with the SA.
pub struct Session {
    umad: Umad,
    administrator: Peer,
    client: Client<()>,
}

impl Session {
    /// Talks to `administrator` through `umad`.
    pub fn new(umad: Umad, administrator: Peer) -> Self {
        Self { umad, administrator, client: Client::default() }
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
