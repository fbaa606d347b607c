//! The driver for Unreliable Datagram queue pairs, written once above a thin [`Device`].
//!
//! It decides where receives land, reads GRHs, drops our own multicast, keeps buffers and paths
//! alive until their sends complete, and holds frames while their destination is resolved. The
//! `verbs` and `shm` ports are two devices under it. Firmware can bring a third.

mod destinations;
mod device;
pub(crate) mod grh;
#[allow(unsafe_code)]
mod queue;
#[allow(unsafe_code)]
mod receives;

pub(crate) use device::FRAME_HEADER;
pub use device::{Completion, Device, GRH_LEN, HEADER_SLOT, News, Receive};
#[cfg(feature = "std")]
pub(crate) use queue::buffers_for;
pub use queue::{Setup, UdQueue};
pub use receives::Layout;

/// The Q_Key that OpenSM gives IPoIB groups.
#[cfg(feature = "std")]
pub(crate) const DEFAULT_QKEY: u32 = 0x0b1b;

/// The options that every UD port takes.
#[cfg(feature = "std")]
#[derive(Clone, Copy, Debug)]
pub(crate) struct Options {
    pub(crate) pkey: u16,
    pub(crate) qkey: Option<u32>,
    pub(crate) layout: Layout,
    pub(crate) trusts_checksums: bool,
}

#[cfg(feature = "std")]
impl Options {
    pub(crate) fn parse(
        settings: &mut crate::driver::Settings<'_>,
    ) -> Result<Self, crate::SpecError> {
        let pkey = settings.number("pkey", 0..=u16::MAX)?.unwrap_or(0xffff);
        if pkey & !crate::FULL_MEMBER == 0 {
            let advice = "write one such as 0x8001, or leave it out for the default partition";
            return Err(crate::SpecError(format!("pkey={pkey:#x} names no partition; {advice}")));
        }
        let layouts = [("scatter", Layout::Scatter), ("flat", Layout::Flat)];
        Ok(Self {
            pkey,
            qkey: settings.number("qkey", 0..=u32::MAX)?,
            layout: settings.choice("rx", &layouts)?.unwrap_or(Layout::Scatter),
            trusts_checksums: settings.choice("csum", &[("on", true), ("off", false)])?
                != Some(false),
        })
    }
}

/// A number that no peer can guess.
#[cfg(feature = "std")]
pub(crate) fn random() -> u64 {
    use std::hash::{BuildHasher, RandomState};
    RandomState::new().hash_one(())
}
