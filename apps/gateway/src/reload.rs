//! Reading the file again.

use crate::{Error, Handle};

impl Handle {
    /// Switches to what the file now says, or changes nothing. Added addresses stay while their
    /// interface's name does, and learned routes stay.
    pub fn reload(&self) -> Result<(), Error> {
        let outcome = self.change(|sources| {
            let config = sources.config.reread()?;
            sources.added.retain(|(name, added)| {
                let home = config.topology.interfaces.iter().find(|it| it.name == *name);
                home.is_some_and(|it| it.addresses.iter().all(|ours| ours.addr() != added.addr()))
            });
            sources.config = config.into();
            Ok(())
        });
        // The file alone has passed the same check.
        let outcome = outcome.map_err(|error| match error {
            Error::Plan(error) => Error::Refused(format!(
                "the file clashes with an address that was added while running: {error}, or remove \
                 that address with `pollwire ctl address del`"
            )),
            other => other,
        });
        self.reloads().record(outcome.as_ref().err());
        match &outcome {
            Ok(()) => tracing::info!("reloaded {}", self.config().path.display()),
            Err(error) => tracing::error!("the reload was refused: {error}"),
        }
        outcome
    }
}
