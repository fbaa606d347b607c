//! Why a socket call did not succeed.

/// Why a socket call did not succeed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SocketError {
    /// Nothing is wrong, but it cannot be done yet.
    #[error("the socket is not ready; try again after its next event")]
    WouldBlock,
    /// The handle names no open socket of this stack.
    #[error("the socket has been closed; use no handle after closing it")]
    Stale,
    /// The peer answered the connection attempt with a refusal.
    #[error("the connection was refused; check that the peer listens on that port")]
    Refused,
    /// The peer aborted the connection.
    #[error("the peer reset the connection")]
    Reset,
    /// A router said that the peer cannot be reached, or the next hop never answered.
    #[error("the peer is unreachable; check its address, and that it is up on this network")]
    Unreachable,
    /// The peer made no progress for as long as the stream's timeout.
    #[error("the peer stopped answering")]
    TimedOut,
    /// The stream's sending half has been closed.
    #[error("the stream has been shut down for writing")]
    Shutdown,
    /// Another socket on this core is bound there.
    #[error("the port is in use on this core; close its socket or choose another")]
    AddressInUse,
    /// The address to bind belongs to no interface.
    #[error("no interface has that address; bind one of ours, or a bare port")]
    AddressNotLocal,
    /// The address is of a kind that the call cannot use.
    #[error(
        "the address cannot be used here: a peer needs an address and a port other than 0, \
         TCP needs a unicast one, and a group is a multicast one"
    )]
    InvalidAddress,
    /// No route leads to the peer.
    #[error("there is no route to that address; add one, or an address in its subnet")]
    NoRoute,
    /// Every local port is taken.
    #[error("no local port is free; close some sockets, or spread them over more peer ports")]
    NoPorts,
    /// The limit on sockets of this kind has been reached.
    #[error("too many sockets are open; close some, or raise their limit in SocketLimits")]
    TooManySockets,
    /// The limit on buffer memory has been reached, or that on the process's address space.
    #[error(
        "socket buffer memory is used up; read or close streams, give sockets more memory, or \
         raise `ulimit -v`, since each stream reserves address space for both of its buffers"
    )]
    OutOfMemory,
    /// The datagram is longer than UDP carries, or than the buffer given for it.
    #[error("the datagram is too long; UDP carries 65,507 bytes, and a buffer must hold it all")]
    TooLong,
    /// The limit on multicast groups has been reached.
    #[error(
        "a socket can join 20 multicast groups, and a core as many as its `groups` limit; join fewer"
    )]
    TooManyGroups,
}

impl embedded_io::Error for SocketError {
    fn kind(&self) -> embedded_io::ErrorKind {
        use embedded_io::ErrorKind as Kind;
        match self {
            Self::Stale => Kind::NotConnected,
            Self::Refused => Kind::ConnectionRefused,
            Self::Reset => Kind::ConnectionReset,
            Self::TimedOut => Kind::TimedOut,
            Self::Shutdown => Kind::BrokenPipe,
            Self::AddressInUse => Kind::AddrInUse,
            Self::AddressNotLocal | Self::NoPorts => Kind::AddrNotAvailable,
            Self::InvalidAddress | Self::TooLong => Kind::InvalidInput,
            Self::TooManySockets | Self::OutOfMemory | Self::TooManyGroups => Kind::OutOfMemory,
            Self::WouldBlock | Self::Unreachable | Self::NoRoute => Kind::Other,
        }
    }
}

#[cfg(feature = "std")]
impl From<SocketError> for std::io::Error {
    fn from(error: SocketError) -> Self {
        use std::io::ErrorKind as Kind;
        let kind = match error {
            // The everyday outcome, so it goes without the message, which would be allocated.
            SocketError::WouldBlock => return Kind::WouldBlock.into(),
            SocketError::Unreachable => Kind::HostUnreachable,
            SocketError::NoRoute => Kind::NetworkUnreachable,
            _ => embedded_io::Error::kind(&error).into(),
        };
        Self::new(kind, error)
    }
}
