//! Unix sockets that keep message boundaries, carry descriptors and never block.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::fs::{Mode, fchmod};
use rustix::io::Errno;
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketAddrUnix, SocketFlags, SocketType, UCred,
};

const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);
/// As many as the system allows: the peers of a `shm` port may all start at once.
const BACKLOG: i32 = i32::MAX;

/// Room for the descriptors of one message. The kernel closes any beyond these.
const ANCILLARY: usize = rustix::cmsg_space!(ScmRights(8));

fn socket() -> io::Result<OwnedFd> {
    Ok(net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, FLAGS, None)?)
}

/// One end of a connection.
#[derive(Debug)]
pub(crate) struct Channel(OwnedFd);

impl Channel {
    /// Connects at once or not at all: a full backlog is `WouldBlock`.
    pub(crate) fn connect(address: &SocketAddrUnix) -> io::Result<Self> {
        let socket = socket()?;
        net::connect(&socket, address)?;
        Ok(Self(socket))
    }

    /// Who held the other end when it connected or began to listen.
    pub(crate) fn peer(&self) -> io::Result<UCred> {
        Ok(net::sockopt::socket_peercred(&self.0)?)
    }

    /// Sends one message, with up to eight `descriptors`.
    pub(crate) fn send(&self, message: &[u8], descriptors: &[BorrowedFd<'_>]) -> io::Result<()> {
        let mut space = [MaybeUninit::uninit(); ANCILLARY];
        let mut ancillary = SendAncillaryBuffer::new(&mut space);
        if !descriptors.is_empty() && !ancillary.push(SendAncillaryMessage::ScmRights(descriptors))
        {
            return Err(Errno::TOOMANYREFS.into());
        }
        net::sendmsg(&self.0, &[IoSlice::new(message)], &mut ancillary, SendFlags::NOSIGNAL)?;
        Ok(())
    }

    /// Takes the next message, if one waits, and gives its length and descriptors.
    ///
    /// The length is the sender's, even past the end of `buffer`. A hang-up is `UnexpectedEof`.
    pub(crate) fn receive(&self, buffer: &mut [u8]) -> io::Result<Option<(usize, Vec<OwnedFd>)>> {
        let mut space = [MaybeUninit::uninit(); ANCILLARY];
        let mut ancillary = RecvAncillaryBuffer::new(&mut space);
        let flags = RecvFlags::CMSG_CLOEXEC | RecvFlags::TRUNC;
        let mut read =
            || net::recvmsg(&self.0, &mut [IoSliceMut::new(buffer)], &mut ancillary, flags);
        // A peer that closes with our message unread causes one reset, ahead of its last words.
        let outcome =
            read().or_else(|error| if error == Errno::CONNRESET { read() } else { Err(error) });
        let len = match outcome {
            Ok(received) if received.bytes == 0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            Ok(received) => received.bytes,
            Err(Errno::AGAIN) => return Ok(None),
            Err(error) => return Err(error.into()),
        };
        let descriptors = ancillary.drain().filter_map(|message| match message {
            RecvAncillaryMessage::ScmRights(descriptors) => Some(descriptors),
            _ => None,
        });
        Ok(Some((len, descriptors.flatten().collect())))
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// A socket that takes connections.
#[derive(Debug)]
pub(crate) struct Listener(OwnedFd);

impl Listener {
    /// Listens at `address`. If that is a path, the file is open to its owner only.
    pub(crate) fn bind(address: &SocketAddrUnix) -> io::Result<Self> {
        let socket = socket()?;
        // The file takes the socket's mode, so there is no moment at which it is more open.
        fchmod(&socket, Mode::RUSR | Mode::WUSR)?;
        net::bind(&socket, address)?;
        net::listen(&socket, BACKLOG)?;
        Ok(Self(socket))
    }

    /// Takes the next connection, if one waits. The caller checks [`Channel::peer`].
    pub(crate) fn accept(&self) -> io::Result<Option<Channel>> {
        match net::accept_with(&self.0, FLAGS) {
            Ok(socket) => Ok(Some(Channel(socket))),
            Err(Errno::AGAIN) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
