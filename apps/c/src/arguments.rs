//! Turning C's pointers into Rust's values.

use std::ffi::{CStr, c_char, c_void};
use std::fmt::Display;
use std::slice;
use std::str::FromStr;

use crate::error::Result;
use crate::error::pw_error::{PW_ERR_INVALID, PW_ERR_NULL};

#[inline]
pub(crate) fn required<T>(pointer: Option<T>) -> Result<T> {
    pointer.ok_or(PW_ERR_NULL)
}

/// # Safety
///
/// `text` is null, or ends in a NUL.
pub(crate) unsafe fn parse<T: FromStr<Err: Display>>(text: *const c_char, what: &str) -> Result<T> {
    // SAFETY: as the caller promises.
    let text =
        unsafe { CStr::from_ptr(required(text.as_ref().and(Some(text)))?) }.to_string_lossy();
    let refusal = |error| PW_ERR_INVALID.because(format_args!("{text:?} is not {what}: {error}"));
    text.trim().parse().map_err(refusal)
}

/// # Safety
///
/// `start` is null, or is valid for `len` bytes during the call.
#[inline]
pub(crate) unsafe fn bytes<'a>(start: *const c_void, len: usize) -> Result<&'a [u8]> {
    check(start, len)?;
    // SAFETY: as the caller promises.
    Ok(unsafe { slice::from_raw_parts(start.cast(), len) })
}

/// # Safety
///
/// As for [`bytes`], and the bytes are writable. They are only ever written.
#[inline]
pub(crate) unsafe fn room<'a>(start: *mut c_void, len: usize) -> Result<&'a mut [u8]> {
    check(start, len)?;
    // SAFETY: as the caller promises.
    Ok(unsafe { slice::from_raw_parts_mut(start.cast(), len) })
}

#[inline]
fn check(start: *const c_void, len: usize) -> Result<()> {
    required((!start.is_null()).then_some(()))?;
    let negative = |_| PW_ERR_INVALID.because("the length is past any buffer's; was it negative?");
    isize::try_from(len).map(drop).map_err(negative)
}
