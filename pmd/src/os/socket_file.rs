//! The file of a listening Unix socket, which the kernel leaves behind.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};

/// Removes a socket's file when dropped, unless another has taken its place. Drop it before the
/// socket closes.
#[derive(Debug)]
pub struct SocketFile {
    path: PathBuf,
    inode: Option<u64>,
}

impl SocketFile {
    /// Removes what a dead server left at `path`, and leaves a live socket alone. Any other file
    /// there is the error [`ErrorKind::AlreadyExists`].
    pub fn make_way(path: &Path) -> io::Result<()> {
        let Ok(file) = path.symlink_metadata() else { return Ok(()) };
        if !file.file_type().is_socket() {
            let cause = "a file that is not a socket is in the way";
            return Err(io::Error::new(ErrorKind::AlreadyExists, cause));
        }
        // A live listener answers that the type is wrong, and is not troubled with a connection.
        match UnixDatagram::unbound()?.connect(path) {
            Err(error) if error.kind() == ErrorKind::ConnectionRefused => fs::remove_file(path),
            _ => Ok(()),
        }
    }

    /// Takes charge of the file that a socket has just been bound to.
    pub fn new(path: &Path) -> Self {
        Self { path: path.into(), inode: inode(path) }
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }
}

fn inode(path: &Path) -> Option<u64> {
    path.symlink_metadata().ok().map(|file| file.ino())
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        if inode(&self.path) == self.inode {
            let _ = fs::remove_file(&self.path);
        }
    }
}
