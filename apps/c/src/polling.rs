//! The caller's loop: polling, events and sleep.

use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::os::fd::AsRawFd;
use std::sync::LazyLock;

use pollwire_stack::Event;

use crate::arguments::required;
use crate::error::pw_error::{self, PW_ERR_WOULD_BLOCK};
use crate::lifecycle::pw_stack;
use crate::registry::with;
use crate::tcp::{pw_listener, pw_stream};
use crate::udp::pw_udp;

/// What has happened. Each is told once: work on the socket until `PW_ERR_WOULD_BLOCK`.
#[repr(C)]
#[derive(Clone, Copy)]
pub enum pw_event_kind {
    /// `listener` has connections to accept.
    PW_EVENT_INCOMING,
    /// `stream` has connected.
    PW_EVENT_CONNECTED,
    /// `stream` has new bytes, or has come to its end.
    PW_EVENT_READABLE,
    /// `stream` was full, and has room again.
    PW_EVENT_WRITABLE,
    /// `stream` is over, for the reason in `error`. It still has to be closed.
    PW_EVENT_FAILED,
    /// `udp` has datagrams.
    PW_EVENT_DATAGRAM,
}

/// A change in a socket. The handles that its kind does not name are stale.
#[repr(C)]
#[allow(missing_docs)]
pub struct pw_event {
    pub kind: pw_event_kind,
    pub error: c_int,
    pub listener: pw_listener,
    pub stream: pw_stream,
    pub udp: pw_udp,
    /// Small, unique among the open sockets of its kind, and reused: an index for your own state.
    pub index: usize,
}

/// How to sleep.
#[repr(C)]
pub struct pw_sleep {
    /// Wake when this is readable. It stays the same for the stack's life.
    pub descriptor: c_int,
    /// Wake by this time at the latest, on the clock that `pw_poll` is given.
    pub deadline_us: u64,
}

/// Microseconds on a steady clock, for a caller with none of its own. It reads the processor's
/// counter where that can be trusted, so the first call takes up to 200 ms to calibrate it.
#[unsafe(no_mangle)]
pub extern "C" fn pw_now() -> u64 {
    static CLOCK: LazyLock<quanta::Clock> = LazyLock::new(quanta::Clock::new);
    CLOCK.delta_as_nanos(0, CLOCK.raw()) / 1000
}

/// Sends what sockets have ready, runs timers, and receives. Each of the three handles at most
/// `budget` items, however heavy the traffic. Returns how much was done, which is 0 when idle.
#[unsafe(no_mangle)]
pub extern "C" fn pw_poll(stack: pw_stack, now_us: u64, budget: u16) -> c_int {
    with(stack.id, |instance| {
        instance.wake();
        let now = instance.instant(now_us)?;
        Ok(instance.stack.poll(now, budget.into()) as c_int)
    })
}

/// Does the ports' slow work: handshakes, link changes, address resolution. Call it once in each
/// turn of your loop; it returns at once unless a millisecond has passed or you have slept. On a
/// verbs port it can block for a second.
#[unsafe(no_mangle)]
pub extern "C" fn pw_service(stack: pw_stack, now_us: u64) -> c_int {
    with(stack.id, |instance| {
        let now = instance.instant(now_us)?;
        instance.service(now);
        Ok(0)
    })
}

/// Prepares to sleep, or gives `PW_ERR_WOULD_BLOCK` because there is work after all, or an event
/// to take. No wake-up is lost between this and the next `pw_service` or `pw_poll`.
#[unsafe(no_mangle)]
pub extern "C" fn pw_prepare_sleep(
    stack: pw_stack,
    sleep: Option<&mut MaybeUninit<pw_sleep>>,
) -> c_int {
    with(stack.id, |instance| {
        let sleep = required(sleep)?;
        instance.wake();
        instance.armed = true;
        if instance.stack.has_events() || !instance.stack.arm() {
            return Err(PW_ERR_WOULD_BLOCK);
        }
        let (descriptor, deadline_us) = (instance.poller.as_raw_fd(), instance.deadline_us());
        sleep.write(pw_sleep { descriptor, deadline_us });
        Ok(0)
    })
}

/// Takes the next event. Returns 1, or 0 if there is none.
#[unsafe(no_mangle)]
pub extern "C" fn pw_next_event(
    stack: pw_stack,
    event: Option<&mut MaybeUninit<pw_event>>,
) -> c_int {
    use pw_event_kind::*;
    with(stack.id, |instance| {
        let event = required(event)?;
        let Some(next) = instance.stack.next_event() else { return Ok(0) };
        let (mut listener, mut udp, mut error) = (0, 0, 0);
        let of_stream = |kind, stream: pollwire_stack::TcpStream| {
            (kind, stack.veil(stream.to_bits()), stream.index())
        };
        let (kind, stream, index) = match next {
            Event::Incoming(socket) => {
                listener = stack.veil(socket.to_bits());
                (PW_EVENT_INCOMING, 0, socket.index())
            }
            Event::Datagram(socket) => {
                udp = stack.veil(socket.to_bits());
                (PW_EVENT_DATAGRAM, 0, socket.index())
            }
            Event::Failed(stream, cause) => {
                error = pw_error::from(cause) as c_int;
                of_stream(PW_EVENT_FAILED, stream)
            }
            Event::Connected(stream) => of_stream(PW_EVENT_CONNECTED, stream),
            Event::Readable(stream) => of_stream(PW_EVENT_READABLE, stream),
            Event::Writable(stream) => of_stream(PW_EVENT_WRITABLE, stream),
        };
        let (listener, stream, udp) =
            (pw_listener { id: listener }, pw_stream { id: stream }, pw_udp { id: udp });
        event.write(pw_event { kind, error, listener, stream, udp, index });
        Ok(1)
    })
}
