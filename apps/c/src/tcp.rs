//! TCP.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::time::Duration;

use pollwire_stack::{SocketError, Stack, TcpListener, TcpStream};

use crate::address::pw_address;
use crate::arguments::{bytes, required, room};
use crate::error::Result;
use crate::lifecycle::pw_stack;
use crate::registry::with;

/// A TCP port that takes connections.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct pw_listener {
    /// Never 0.
    pub id: u64,
}

/// A TCP connection. It lives until you close or abort it, even after a failure.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct pw_stream {
    /// Never 0.
    pub id: u64,
}

#[inline]
fn on_stream(
    stack: pw_stack,
    stream: pw_stream,
    call: impl FnOnce(TcpStream, &mut Stack) -> Result,
) -> c_int {
    with(stack.id, |instance| {
        call(TcpStream::from_bits(stack.veil(stream.id)), &mut instance.stack)
    })
}

fn done(outcome: std::result::Result<(), SocketError>) -> Result {
    Ok(outcome.map(|()| 0)?)
}

fn issue(stack: pw_stack, stream: TcpStream, handle: &mut MaybeUninit<pw_stream>) -> Result {
    handle.write(pw_stream { id: stack.veil(stream.to_bits()) });
    Ok(stream.index() as c_int)
}

/// Listens on `local`, with room for `backlog` connections to wait. Returns the port.
#[cfg(feature = "tcp")]
#[unsafe(no_mangle)]
pub extern "C" fn pw_listen(
    stack: pw_stack,
    local: Option<&pw_address>,
    backlog: u32,
    listener: Option<&mut MaybeUninit<pw_listener>>,
) -> c_int {
    with(stack.id, |instance| {
        let (local, handle) = (required(local)?.endpoint()?, required(listener)?);
        let listener =
            TcpListener::bind_with_backlog(&mut instance.stack, local, backlog as usize)?;
        handle.write(pw_listener { id: stack.veil(listener.to_bits()) });
        Ok(listener.local_port(&instance.stack)?.into())
    })
}

/// Takes the connection that has waited longest. Returns its index, as in `pw_event`.
#[unsafe(no_mangle)]
pub extern "C" fn pw_accept(
    stack: pw_stack,
    listener: pw_listener,
    stream: Option<&mut MaybeUninit<pw_stream>>,
) -> c_int {
    with(stack.id, |instance| {
        let handle = required(stream)?;
        issue(
            stack,
            TcpListener::from_bits(stack.veil(listener.id)).accept(&mut instance.stack)?,
            handle,
        )
    })
}

/// Stops listening, and resets the connections that have not been accepted.
#[unsafe(no_mangle)]
pub extern "C" fn pw_listener_close(stack: pw_stack, listener: pw_listener) -> c_int {
    with(stack.id, |instance| {
        done(TcpListener::from_bits(stack.veil(listener.id)).close(&mut instance.stack))
    })
}

/// Starts to connect, and returns the stream's index. `PW_EVENT_CONNECTED` or `PW_EVENT_FAILED` follows.
#[cfg(feature = "tcp")]
#[unsafe(no_mangle)]
pub extern "C" fn pw_connect(
    stack: pw_stack,
    remote: Option<&pw_address>,
    stream: Option<&mut MaybeUninit<pw_stream>>,
) -> c_int {
    with(stack.id, |instance| {
        let (remote, handle) = (required(remote)?.peer()?, required(stream)?);
        issue(stack, TcpStream::connect(&mut instance.stack, remote)?, handle)
    })
}

/// Returns how many bytes were read, which is 0 at the end of the stream.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pw_read(
    stack: pw_stack,
    stream: pw_stream,
    buffer: *mut c_void,
    size: usize,
) -> c_int {
    on_stream(stack, stream, |stream, stack| {
        // SAFETY: the caller passes `size` writable bytes.
        Ok(stream.read(stack, unsafe { room(buffer, size) }?)? as c_int)
    })
}

/// Queues what there is room for, to leave at the next poll, and returns how many bytes that is.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pw_write(
    stack: pw_stack,
    stream: pw_stream,
    data: *const c_void,
    len: usize,
) -> c_int {
    on_stream(stack, stream, |stream, stack| {
        // SAFETY: the caller passes `len` bytes.
        Ok(stream.write(stack, unsafe { bytes(data, len) }?)? as c_int)
    })
}

/// Returns how many bytes `pw_write` would take. With no room, it gives `PW_ERR_WOULD_BLOCK`.
#[unsafe(no_mangle)]
pub extern "C" fn pw_write_room(stack: pw_stack, stream: pw_stream) -> c_int {
    on_stream(stack, stream, |stream, stack| Ok(stream.write_room(stack)? as c_int))
}

/// Ends the sending half after what is queued. Reading goes on.
#[unsafe(no_mangle)]
pub extern "C" fn pw_shutdown(stack: pw_stack, stream: pw_stream) -> c_int {
    on_stream(stack, stream, |stream, stack| done(stream.shutdown(stack)))
}

/// Gives up the handle. What is queued is still delivered, for as long as the stack is polled.
#[unsafe(no_mangle)]
pub extern "C" fn pw_close(stack: pw_stack, stream: pw_stream) -> c_int {
    on_stream(stack, stream, |stream, stack| done(stream.close(stack)))
}

/// Gives up the handle, drops what is queued, and resets the peer.
#[unsafe(no_mangle)]
pub extern "C" fn pw_abort(stack: pw_stack, stream: pw_stream) -> c_int {
    on_stream(stack, stream, |stream, stack| done(stream.abort(stack)))
}

/// Probes a peer that has been silent for `idle_ms`. 0, the default, never does.
#[unsafe(no_mangle)]
pub extern "C" fn pw_set_keep_alive(stack: pw_stack, stream: pw_stream, idle_ms: u32) -> c_int {
    let idle = (idle_ms > 0).then(|| Duration::from_millis(idle_ms.into()));
    on_stream(stack, stream, |stream, stack| done(stream.set_keep_alive(stack, idle)))
}

/// Sets how long the peer may leave data or a probe unanswered: 30 seconds by default.
#[unsafe(no_mangle)]
pub extern "C" fn pw_set_timeout(stack: pw_stack, stream: pw_stream, timeout_ms: u32) -> c_int {
    let timeout = Duration::from_millis(timeout_ms.into());
    on_stream(stack, stream, |stream, stack| done(stream.set_timeout(stack, timeout)))
}

/// Gives our end of a connection, and the peer's.
#[unsafe(no_mangle)]
pub extern "C" fn pw_stream_addresses(
    stack: pw_stack,
    stream: pw_stream,
    local: Option<&mut MaybeUninit<pw_address>>,
    remote: Option<&mut MaybeUninit<pw_address>>,
) -> c_int {
    on_stream(stack, stream, |stream, stack| {
        required(local)?.write(stream.local_addr(stack)?.into());
        required(remote)?.write(stream.peer_addr(stack)?.into());
        Ok(0)
    })
}
