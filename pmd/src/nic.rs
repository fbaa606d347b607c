//! The short way to bring an Ethernet driver of your own: copy one frame in, copy one frame out.
//!
//! A driver that moves bursts without copying implements [`Queue`] itself, and one for a UD queue
//! pair implements [`ud::Device`](crate::ud::Device).

use pollwire_hugepages::Pool;

use crate::checksum::fill_frame;
use crate::frame::{ETHERNET_AT, MAX_FRAME, MAX_MTU, refusal};
use crate::{
    Burst, Flags, Instant, LinkAddress, LinkKind, Loss, Losses, MacAddress, Packet, Queue, Status,
};

/// An Ethernet controller. No call may block.
pub trait Nic {
    /// Copies the next received frame, without its frame check sequence, to the start of `room`.
    /// Gives its length and what the controller says about its checksums.
    fn receive(&mut self, room: &mut [u8]) -> Option<(usize, Flags)>;

    /// Sends a frame, or returns `false` to be offered it again. Its checksums are filled in,
    /// but a short one is not padded to 60 bytes.
    fn transmit(&mut self, frame: &[u8]) -> bool;

    /// Whether the link is up. Asked about once a millisecond.
    fn is_up(&mut self) -> bool {
        true
    }

    /// Starts or stops receiving a multicast group, on a controller that filters them.
    fn set_membership(&mut self, _group: MacAddress, _member: bool) {}

    /// As [`Queue::arm`]. By default the stack never sleeps.
    fn arm(&mut self) -> bool {
        false
    }
}

/// A [`Queue`] over a [`Nic`]. It holds no pool buffer between calls.
pub struct NicQueue<N> {
    nic: N,
    status: Status,
    pool: Pool,
    losses: Losses,
}

impl<N: Nic> NicQueue<N> {
    /// Drives `nic`, which has the address `mac` and carries IP packets of `mtu` bytes.
    pub fn new(mut nic: N, mac: MacAddress, mtu: u16, pool: &Pool) -> Self {
        let status = Status {
            up: nic.is_up(),
            epoch: 0,
            address: LinkAddress::Ethernet(mac),
            broadcast: LinkAddress::Ethernet(MacAddress::BROADCAST),
            mtu: mtu.min(MAX_MTU),
        };
        Self { nic, status, pool: pool.clone(), losses: Losses::default() }
    }

    fn set_membership(&mut self, group: &LinkAddress, member: bool) {
        if let LinkAddress::Ethernet(group) = *group {
            self.nic.set_membership(group, member);
        }
    }
}

impl<N: Nic> Queue for NicQueue<N> {
    fn receive(&mut self, burst: &mut Burst, limit: usize) {
        // Half of a small pool is left to answer with.
        for _ in 0..limit.min(self.pool.available().div_ceil(2)) {
            let Some(mut buffer) = self.pool.take() else { return };
            buffer.reset(ETHERNET_AT, MAX_FRAME);
            match self.nic.receive(&mut buffer) {
                Some((len @ ..=MAX_FRAME, flags)) => {
                    buffer.truncate(len);
                    burst.push(Packet::new(buffer, flags));
                }
                Some(_) => self.losses[Loss::RxMalformed] += 1,
                None => return,
            }
        }
    }

    fn transmit(&mut self, burst: &mut Burst) {
        let refused = burst.iter_mut().position(|frame| match refusal(frame, &self.status) {
            Some(loss) => {
                self.losses[loss] += 1;
                false
            }
            None => {
                fill_frame(frame, LinkKind::Ethernet);
                !self.nic.transmit(frame)
            }
        });
        burst.drain(..refused.unwrap_or(burst.len()));
    }

    fn status(&self) -> Status {
        self.status
    }

    fn losses(&self) -> Losses {
        self.losses
    }

    fn maintain(&mut self, _now: Instant) {
        let up = self.nic.is_up();
        self.status.epoch = self.status.epoch.wrapping_add((up && !self.status.up).into());
        self.status.up = up;
    }

    fn join(&mut self, group: &LinkAddress) {
        self.set_membership(group, true);
    }

    fn leave(&mut self, group: &LinkAddress) {
        self.set_membership(group, false);
    }

    fn arm(&mut self) -> bool {
        self.nic.arm()
    }
}
