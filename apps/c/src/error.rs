//! Error codes and their text.

use std::cell::RefCell;
use std::ffi::{c_char, c_int};
use std::fmt::Display;
use std::io::Write;

use pollwire_stack::SocketError;

/// Why a call failed. `pw_strerror` gives the cause and the fix.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum pw_error {
    /// Nothing is wrong: try again after the socket's next event.
    PW_ERR_WOULD_BLOCK = -1,
    PW_ERR_STALE = -2,
    PW_ERR_REFUSED = -3,
    PW_ERR_RESET = -4,
    PW_ERR_UNREACHABLE = -5,
    PW_ERR_TIMED_OUT = -6,
    PW_ERR_SHUTDOWN = -7,
    PW_ERR_ADDRESS_IN_USE = -8,
    PW_ERR_ADDRESS_NOT_LOCAL = -9,
    PW_ERR_INVALID_ADDRESS = -10,
    PW_ERR_NO_ROUTE = -11,
    PW_ERR_NO_PORTS = -12,
    PW_ERR_TOO_MANY_SOCKETS = -13,
    PW_ERR_SOCKET_MEMORY = -14,
    PW_ERR_TOO_LONG = -15,
    PW_ERR_TOO_MANY_GROUPS = -16,
    PW_ERR_NULL = -32,
    /// An argument or the configuration is wrong.
    PW_ERR_INVALID = -33,
    /// A port did not open.
    PW_ERR_PORT = -34,
    /// There is too little memory, or too many stacks or descriptors.
    PW_ERR_RESOURCES = -35,
    /// The call would allocate, and the stack has been started in fixed memory.
    PW_ERR_FIXED = -36,
    /// The stack was called from one of its own callbacks.
    PW_ERR_BUSY = -37,
    /// A bug in the library. The stack can now only be destroyed.
    PW_ERR_INTERNAL = -38,
}

use pw_error::*;

pub(crate) type Result<T = c_int> = std::result::Result<T, pw_error>;

macro_rules! socket_errors {
    ($($error:ident => $code:ident),*) => {
        impl From<SocketError> for pw_error {
            #[inline]
            fn from(error: SocketError) -> Self {
                match error { $(SocketError::$error => $code),* }
            }
        }

        const SOCKET_ERRORS: &[SocketError] = &[$(SocketError::$error),*];
    };
}

socket_errors! {
    WouldBlock => PW_ERR_WOULD_BLOCK,
    Stale => PW_ERR_STALE,
    Refused => PW_ERR_REFUSED,
    Reset => PW_ERR_RESET,
    Unreachable => PW_ERR_UNREACHABLE,
    TimedOut => PW_ERR_TIMED_OUT,
    Shutdown => PW_ERR_SHUTDOWN,
    AddressInUse => PW_ERR_ADDRESS_IN_USE,
    AddressNotLocal => PW_ERR_ADDRESS_NOT_LOCAL,
    InvalidAddress => PW_ERR_INVALID_ADDRESS,
    NoRoute => PW_ERR_NO_ROUTE,
    NoPorts => PW_ERR_NO_PORTS,
    TooManySockets => PW_ERR_TOO_MANY_SOCKETS,
    OutOfMemory => PW_ERR_SOCKET_MEMORY,
    TooLong => PW_ERR_TOO_LONG,
    TooManyGroups => PW_ERR_TOO_MANY_GROUPS
}

const GENERAL_TEXTS: [(pw_error, &str); 8] = [
    (PW_ERR_STALE, "the handle is closed, or was never open; use no handle after closing it"),
    (PW_ERR_NULL, "a pointer is null; pass a valid one"),
    (PW_ERR_INVALID, "an argument is not valid; see pollwire.h"),
    (PW_ERR_PORT, "the port did not open; check its specification"),
    (PW_ERR_RESOURCES, "there is too little memory, or too many stacks; use smaller limits"),
    (PW_ERR_FIXED, "a stack in fixed memory cannot be reconfigured; destroy it and create another"),
    (PW_ERR_BUSY, "the stack was called from its own callback; call it after the callback returns"),
    (PW_ERR_INTERNAL, "the library has hit a bug; destroy this stack, and please report it"),
];

/// Text that ends in a NUL. It needs no allocation, and so no clean-up when a thread ends.
struct Text([u8; 512]);

impl Text {
    fn set(&mut self, text: impl Display) -> *const c_char {
        write_text(&mut self.0, text);
        self.0.as_ptr().cast()
    }
}

/// Writes as much of `text` as fits before a NUL, and says whether all did.
pub(crate) fn write_text(room: &mut [u8], text: impl Display) -> bool {
    room.fill(0);
    room.split_last_mut().is_some_and(|(_, mut room)| write!(room, "{text}").is_ok())
}

thread_local! {
    /// The details of this thread's latest failure that had any.
    static DETAILS: RefCell<(c_int, Text)> = const { RefCell::new((0, Text([0; 512]))) };
    static GENERAL: RefCell<Text> = const { RefCell::new(Text([0; 512])) };
}

impl pw_error {
    /// Keeps `details` for `pw_strerror`.
    #[cold]
    pub(crate) fn because(self, details: impl Display) -> Self {
        DETAILS.with_borrow_mut(|(code, text)| {
            *code = self as c_int;
            text.set(details);
        });
        self
    }
}

/// The cause and the fix for `code`, in detail if it came from this thread's latest set-up call.
/// The text lasts until the thread's next call into the library.
#[unsafe(no_mangle)]
pub extern "C" fn pw_strerror(code: c_int) -> *const c_char {
    let detailed = DETAILS
        .with_borrow(|(latest, text)| (code < 0 && *latest == code).then_some(text.0.as_ptr()));
    let general = GENERAL_TEXTS.iter().find(|(known, _)| *known as c_int == code);
    let socket = SOCKET_ERRORS.iter().find(|&&error| pw_error::from(error) as c_int == code);
    GENERAL.with_borrow_mut(|text| match (detailed, general, socket) {
        (Some(details), ..) => details.cast(),
        (_, Some((_, words)), _) => text.set(words),
        (.., Some(error)) => text.set(error),
        _ if code >= 0 => text.set("no error"),
        _ => text.set(format_args!("{code} is not an error code of this library")),
    })
}
