//! What a port will ask of the machine, as far as that is known before it is opened.

/// A device of the host's that a port stands on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum HostDevice {
    /// A port of an RDMA adapter.
    Rdma {
        /// The adapter.
        name: String,
        /// Its port, from 1.
        port: u8,
        /// The partition.
        pkey: u16,
    },
    /// An Ethernet interface, to be taken whole.
    Xdp(String),
    /// A TAP, which may not exist yet.
    Tap(String),
}

/// A port's needs. A small device may take less memory.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Needs {
    /// The device under it, if there is one.
    pub device: Option<HostDevice>,
    /// The pool buffers that it holds on each core.
    pub buffers: usize,
    /// The bytes that it locks on each core outside the pool, with up to four device queues a core.
    pub frame_memory: usize,
}
