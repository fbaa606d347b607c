//! What these tests add to the common fixture.

use pollwire_pmd::{Flags, OpenError, OpenOptions};
use pollwire_rig::wait_until;

use crate::common::{End, frame, unique_name};

pub(crate) const MTU: u16 = 9000;

/// An abstract socket that nothing else uses.
pub(crate) fn new_socket() -> String {
    format!("@pollwire-{}", unique_name())
}

impl End {
    pub(crate) fn try_memif(name: &str, queues: usize) -> Result<Self, OpenError> {
        let options = OpenOptions { queues, mtu: Some(MTU), ..OpenOptions::default() };
        Self::open(&format!("memif:{name}"), &options)
    }

    pub(crate) fn memif(name: &str) -> Self {
        Self::try_memif(name, 1).unwrap()
    }

    /// A server and a client with `options`, connected.
    pub(crate) fn pair(options: &str) -> [Self; 2] {
        let socket = new_socket();
        let mut ends =
            [Self::memif(&socket), Self::memif(&format!("{socket},role=client,{options}"))];
        connect(ends.each_mut());
        ends
    }

    /// Serves the port, and says whether the link is up.
    pub(crate) fn turn(&mut self) -> bool {
        self.serve();
        self.queues.iter().all(|queue| queue.status().up)
    }

    /// Says whether the queue took the frame.
    pub(crate) fn try_send(&mut self, queue: usize, bytes: &[u8]) -> bool {
        self.offer(queue, self.status().broadcast, bytes, Flags::default())
    }

    /// One burst from each queue.
    pub(crate) fn poll_frames(&mut self) -> Vec<Vec<u8>> {
        self.poll_all().into_iter().map(|(frame, _)| frame).collect()
    }

    /// Checks that a frame crosses to `other` and back.
    pub(crate) fn exchange(&mut self, other: &mut Self) {
        assert!(self.try_send(0, &frame(60, 1)) && other.try_send(0, &frame(61, 2)));
        assert_eq!(
            (other.poll_frames(), self.poll_frames()),
            (vec![frame(60, 1)], vec![frame(61, 2)])
        );
    }
}

/// Serves `ends` until all are up.
pub(crate) fn connect<const N: usize>(mut ends: [&mut End; N]) {
    // A handshake takes about a dozen turns.
    wait_until("the links are up", || {
        (0..16).any(|_| ends.each_mut().map(|end| end.turn()) == [true; N])
    });
}

/// Serves `ends` until the first describes itself with `text`.
pub(crate) fn until_it_says<const N: usize>(text: &str, mut ends: [&mut End; N]) {
    wait_until(&format!("the port says {text:?}"), || {
        ends.iter_mut().for_each(|end| _ = end.turn());
        ends[0].port.describe().contains(text)
    });
}
