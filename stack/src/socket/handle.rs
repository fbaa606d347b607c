//! The three kinds of handle, and what they have in common.

use crate::transport::Key;

macro_rules! handle {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub struct $name(pub(super) Key);

        impl $name {
            /// A small number that no other open socket of this kind has on this stack. Numbers
            /// are dense and reused, so they suit a `Vec` of the application's own state.
            #[inline]
            pub fn index(self) -> usize {
                self.0.index as usize
            }

            /// The handle as a number, which is never 0.
            #[inline]
            pub fn to_bits(self) -> u64 {
                u64::from(self.0.generation) << 32 | u64::from(self.0.index)
            }

            /// Undoes [`to_bits`](Self::to_bits). Any other number gives a stale handle.
            #[inline]
            pub fn from_bits(bits: u64) -> Self {
                Self(Key { index: bits as u32, generation: (bits >> 32) as u32 })
            }
        }
    };
}

handle! {
    /// A TCP port that takes connections.
    TcpListener
}
handle! {
    /// A TCP connection.
    TcpStream
}
handle! {
    /// A UDP port.
    UdpSocket
}
