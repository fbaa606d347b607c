//! How queue pairs find each other: each listens at `/dev/shm/pollwire-UID-FABRIC-LID-QPN`.
//!
//! Abstract sockets would vanish by themselves, but do not cross network namespaces. These do, and
//! any process of the same user removes one whose owner has died.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};

use rustix::net::SocketAddrUnix;
use rustix::process::geteuid;

use super::member::Member;
use crate::os;

pub(super) const FOLDER: &str = "/dev/shm";

/// The start of the names of all this user's sockets.
fn prefix() -> String {
    format!("pollwire-{}-", geteuid().as_raw())
}

/// Whether the other end of `socket` belongs to this user.
pub(super) fn is_ours(socket: &os::Channel) -> bool {
    socket.peer().is_ok_and(|peer| peer.uid == geteuid())
}

/// A queue pair's entry, removed when dropped.
pub(super) struct Entry {
    pub(super) listener: os::Listener,
    path: PathBuf,
}

impl Entry {
    /// Lists `member`, or fails with `AddrInUse`.
    pub(super) fn publish(fabric: &str, member: Member) -> io::Result<Self> {
        let name = format!("{}{fabric}-{:04x}-{:x}", prefix(), member.lid, member.qpn);
        let path = Path::new(FOLDER).join(name);
        Ok(Self { listener: os::Listener::bind(&SocketAddrUnix::new(&path)?)?, path })
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

/// This user's sockets, each with its name after the prefix.
fn entries() -> io::Result<impl Iterator<Item = (String, PathBuf)>> {
    let prefix = prefix();
    Ok(fs::read_dir(FOLDER)?.flatten().filter_map(move |entry| {
        let name = entry.file_name().to_str()?.strip_prefix(&prefix)?.to_owned();
        entry.file_type().ok()?.is_socket().then(|| (name, entry.path()))
    }))
}

/// The members listed for `fabric`, alive or not.
pub(super) fn members(fabric: &str) -> io::Result<impl Iterator<Item = (Member, PathBuf)>> {
    Ok(entries()?.filter_map(move |(name, path)| {
        let mut fields = name.rsplitn(3, '-');
        let qpn = u32::from_str_radix(fields.next()?, 16).ok()?;
        let lid = u16::from_str_radix(fields.next()?, 16).ok()?;
        (fields.next()? == fabric).then_some((Member { lid, qpn }, path))
    }))
}

/// Connects to an entry, unless it is dead, another user's, or has long stopped answering.
pub(super) fn call(path: &Path) -> io::Result<Option<os::Channel>> {
    use ErrorKind::{ConnectionRefused, NotFound, PermissionDenied, WouldBlock};
    match os::Channel::connect(&SocketAddrUnix::new(path)?) {
        Ok(socket) => Ok(Some(socket).filter(is_ours)),
        Err(error) => match error.kind() {
            ConnectionRefused | NotFound | PermissionDenied | WouldBlock => Ok(None),
            _ => Err(error),
        },
    }
}

/// Removes what this user's killed processes have left, on any fabric.
pub(super) fn sweep() {
    let Ok(probe) = UnixDatagram::unbound() else { return };
    for (_, path) in entries().into_iter().flatten() {
        // A live entry fails differently, for being of another type, and its owner sees nothing.
        if probe.connect(&path).is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused) {
            let _ = fs::remove_file(path);
        }
    }
}
