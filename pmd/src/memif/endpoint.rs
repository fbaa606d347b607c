//! Where a memif is found, and who may be at its other end.

use std::path::{Path, PathBuf};
use std::{fmt, io};

use rustix::net::SocketAddrUnix;
use rustix::process::geteuid;

use crate::os::Channel;
use crate::{OpenError, SpecError};

/// A socket, and one of the interfaces that share it.
#[derive(Clone, Debug)]
pub(super) struct Endpoint {
    /// A path, or `@` and an abstract name.
    pub(super) socket: String,
    pub(super) address: SocketAddrUnix,
    pub(super) id: u32,
    /// A user admitted besides our own.
    pub(super) guest: Option<u32>,
}

impl Endpoint {
    pub(super) fn new(socket: &str, id: u32, guest: Option<u32>) -> Result<Self, SpecError> {
        let address = match socket.strip_prefix('@') {
            Some(name) => SocketAddrUnix::new_abstract_name(name.as_bytes()),
            None => SocketAddrUnix::new(socket),
        };
        let address = address.ok().filter(|_| socket != "@").ok_or_else(|| {
            SpecError(format!(
                "{socket:?} cannot name a socket; write a path or @name of at most 107 bytes"
            ))
        })?;
        Ok(Self { socket: socket.into(), address, id, guest })
    }

    /// The socket's file, unless it is abstract.
    pub(super) fn path(&self) -> Option<&Path> {
        (!self.socket.starts_with('@')).then(|| Path::new(&self.socket))
    }

    /// The same for every spelling of one socket.
    pub(super) fn identity(&self) -> PathBuf {
        let resolved = self.path().and_then(|path| {
            let folder = Path::new(".").join(path.parent()?).canonicalize().ok()?;
            Some(folder.join(path.file_name()?))
        });
        resolved.unwrap_or_else(|| self.socket.clone().into())
    }

    /// Checks who is at the other end of `channel`. An abstract socket has no other protection.
    pub(super) fn admit(&self, channel: &Channel) -> io::Result<()> {
        let (peer, own) = (channel.peer()?.uid.as_raw(), geteuid().as_raw());
        if peer == own || Some(peer) == self.guest {
            return Ok(());
        }
        Err(io::Error::other(format!(
            "user {own} does not admit user {peer}; run as one user, or add uid={peer}"
        )))
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} id {}", self.socket, self.id)
    }
}

/// Explains the failure to make an eventfd or an epoll instance.
pub(super) fn out_of_descriptors(cause: io::Error) -> OpenError {
    OpenError::new(format!("cannot make a descriptor: {cause}"), "raise `ulimit -n`")
}
