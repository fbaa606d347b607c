//! The device and the interfaces that smoltcp is polled through.

use smoltcp::iface::{Config, Interface};
use smoltcp::phy::{self, ChecksumCapabilities, DeviceCapabilities, Medium};
use smoltcp::time::Instant;
use smoltcp::wire::HardwareAddress;

/// An interface reads its MTU once, so another MTU takes another interface. They allocate nothing.
pub(super) fn interface(mtu: usize) -> Interface {
    let mut link = Link { mtu, ..Link::sending(&mut []) };
    let mut interface = Interface::new(Config::new(HardwareAddress::Ip), &mut link, Instant::ZERO);
    interface.set_any_ip(true);
    interface
}

/// A device that lasts for one packet in and one out.
pub(super) struct Link<'a> {
    pub(super) received: Option<&'a [u8]>,
    pub(super) room: &'a mut [u8],
    pub(super) sent: usize,
    pub(super) mtu: usize,
}

impl<'a> Link<'a> {
    #[inline]
    pub(super) fn sending(room: &'a mut [u8]) -> Self {
        Self { received: None, mtu: room.len(), room, sent: 0 }
    }
}

impl<'a> phy::Device for Link<'a> {
    type RxToken<'b>
        = Received<'a>
    where
        Self: 'b;
    type TxToken<'b>
        = &'b mut Self
    where
        Self: 'b;

    #[inline]
    fn receive(&mut self, _: Instant) -> Option<(Received<'a>, &mut Self)> {
        Some((Received(self.received.take()?), self))
    }

    #[inline]
    fn transmit(&mut self, _: Instant) -> Option<&mut Self> {
        Some(self)
    }

    #[inline]
    fn capabilities(&self) -> DeviceCapabilities {
        let mut capabilities = DeviceCapabilities::default();
        capabilities.medium = Medium::Ip;
        capabilities.max_transmission_unit = self.mtu;
        capabilities.checksum = ChecksumCapabilities::ignored();
        capabilities
    }
}

pub(super) struct Received<'a>(&'a [u8]);

impl phy::RxToken for Received<'_> {
    #[inline]
    fn consume<R, F: FnOnce(&[u8]) -> R>(self, read: F) -> R {
        read(self.0)
    }
}

impl phy::TxToken for &mut Link<'_> {
    #[inline]
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, len: usize, write: F) -> R {
        self.sent = len;
        write(&mut self.room[..len])
    }
}
