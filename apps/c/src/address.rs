//! Socket addresses.

use std::ffi::{c_char, c_int};
use std::mem::MaybeUninit;
use std::net::{AddrParseError, IpAddr, SocketAddr};
use std::str::FromStr;

use pollwire_stack::Endpoint;

use crate::arguments::{parse, required, room};
use crate::error::pw_error::{PW_ERR_INVALID_ADDRESS, PW_ERR_TOO_LONG};
use crate::error::{Result, write_text};
use crate::registry::guard;

/// An IP address and a port. `(pw_address){.port = 7}` binds port 7 on every address.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct pw_address {
    /// 4, 6, or 0 for any.
    pub version: u8,
    /// In network order. IPv4 uses the first four.
    pub bytes: [u8; 16],
    /// In host order.
    pub port: u16,
}

impl pw_address {
    #[inline]
    pub(crate) fn ip(&self) -> Result<IpAddr> {
        let [a, b, c, d, ..] = self.bytes;
        match self.version {
            4 => Ok([a, b, c, d].into()),
            6 => Ok(self.bytes.into()),
            _ => Err(PW_ERR_INVALID_ADDRESS),
        }
    }

    #[inline]
    pub(crate) fn peer(&self) -> Result<SocketAddr> {
        Ok(SocketAddr::new(self.ip()?, self.port))
    }

    pub(crate) fn endpoint(&self) -> Result<Endpoint> {
        if self.version == 0 { Ok(self.port.into()) } else { self.peer().map(Endpoint::from) }
    }
}

impl From<SocketAddr> for pw_address {
    #[inline]
    fn from(address: SocketAddr) -> Self {
        let (version, bytes) = match address.ip() {
            IpAddr::V4(ip) => (4, (u128::from(ip.to_bits()) << 96).to_be_bytes()),
            IpAddr::V6(ip) => (6, ip.octets()),
        };
        Self { version, bytes, port: address.port() }
    }
}

impl FromStr for pw_address {
    type Err = AddrParseError;

    fn from_str(text: &str) -> std::result::Result<Self, AddrParseError> {
        text.parse().map(|ip| SocketAddr::new(ip, 0)).or_else(|_| text.parse()).map(Self::from)
    }
}

/// Reads "198.18.0.1:7", "[fd00::1]:7", or an address without a port.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pw_address_parse(
    text: *const c_char,
    address: Option<&mut MaybeUninit<pw_address>>,
) -> c_int {
    guard(|| {
        // SAFETY: the caller passes text that ends in a NUL.
        required(address)?.write(unsafe { parse(text, "an address and port") }?);
        Ok(0)
    })
}

/// Writes an address as text. 64 bytes always suffice.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pw_address_format(
    address: Option<&pw_address>,
    text: *mut c_char,
    size: usize,
) -> c_int {
    guard(|| {
        // SAFETY: the caller passes `size` writable bytes.
        let room = unsafe { room(text.cast(), size) }?;
        write_text(room, required(address)?.peer()?).then_some(0).ok_or(PW_ERR_TOO_LONG)
    })
}
