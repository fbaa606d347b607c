//! The live stacks, by handle, and the guard around every call into one.

use std::ffi::c_int;
use std::panic::{self, AssertUnwindSafe};
use std::ptr;
use std::sync::Once;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU8, AtomicU64};

use crate::error::Result;
use crate::error::pw_error::{PW_ERR_BUSY, PW_ERR_INTERNAL, PW_ERR_RESOURCES, PW_ERR_STALE};
use crate::instance::Instance;

const SLOTS: usize = 256;

const IDLE: u8 = 0;
const IN_CALL: u8 = 1;
const POISONED: u8 = 2;

/// Each has its own cache lines, since stacks run on different cores.
#[repr(align(128))]
struct Slot {
    /// The handle of the stack here, which no other stack has ever had. Zero if there is none.
    handle: AtomicU64,
    instance: AtomicPtr<Instance>,
    /// Catches a call from a callback. It is no lock: callers promise one thread at a time.
    state: AtomicU8,
}

static TABLE: [Slot; SLOTS] = [const {
    Slot {
        handle: AtomicU64::new(0),
        instance: AtomicPtr::new(ptr::null_mut()),
        state: AtomicU8::new(IDLE),
    }
}; SLOTS];

/// Runs `call`, and turns its outcome, a panic included, into a number for C.
#[inline]
pub(crate) fn guard(call: impl FnOnce() -> Result) -> c_int {
    let outcome = panic::catch_unwind(AssertUnwindSafe(call)).unwrap_or(Err(PW_ERR_INTERNAL));
    outcome.unwrap_or_else(|error| error as c_int)
}

/// Keeps a panic's message for `pw_strerror`, where Rust would print it. The hook belongs to this
/// library's own copy of the Rust runtime.
pub(crate) fn silence_panics() {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| panic::set_hook(Box::new(|panic| _ = PW_ERR_INTERNAL.because(panic))));
}

pub(crate) fn insert(instance: Instance) -> Result<u64> {
    static MADE: AtomicU64 = AtomicU64::new(1);
    let mut instance = Box::new(instance);
    let pointer = ptr::from_mut(instance.as_mut());
    let claim = |slot: &Slot| {
        slot.instance.compare_exchange(ptr::null_mut(), pointer, Acquire, Relaxed).is_ok()
    };
    let full = || PW_ERR_RESOURCES.because(format_args!("{SLOTS} stacks are alive; destroy one"));
    let index = TABLE.iter().position(claim).ok_or_else(full)?;
    TABLE[index].instance.store(Box::into_raw(instance), Relaxed);
    let handle = MADE.fetch_add(1, Relaxed) * SLOTS as u64 + index as u64;
    TABLE[index].state.store(IDLE, Relaxed);
    TABLE[index].handle.store(handle, Release);
    Ok(handle)
}

#[inline]
fn find(handle: u64) -> Result<&'static Slot> {
    let slot = &TABLE[(handle % SLOTS as u64) as usize];
    (handle != 0 && slot.handle.load(Acquire) == handle).then_some(slot).ok_or(PW_ERR_STALE)
}

/// Runs `call` on the stack that `handle` names.
#[inline]
pub(crate) fn with(handle: u64, call: impl FnOnce(&mut Instance) -> Result) -> c_int {
    let slot = match find(handle).map(|slot| (slot, slot.state.load(Relaxed))) {
        Ok((slot, IDLE)) => slot,
        Ok((_, IN_CALL)) => return PW_ERR_BUSY as c_int,
        Ok(_) => return PW_ERR_INTERNAL as c_int,
        Err(error) => return error as c_int,
    };
    slot.state.store(IN_CALL, Relaxed);
    // SAFETY: the handle is live, so the slot owns an instance. No other call on it is under way:
    // not on this thread, as the state shows, and not on another, as the caller promises. All that
    // shares its pool lies inside it, so it is sound for the whole to have changed threads.
    let outcome = guard(|| call(unsafe { &mut *slot.instance.load(Relaxed) }));
    slot.state.store(if outcome == PW_ERR_INTERNAL as c_int { POISONED } else { IDLE }, Relaxed);
    outcome
}

pub(crate) fn remove(handle: u64) -> Result<Box<Instance>> {
    let slot = find(handle)?;
    if slot.state.load(Relaxed) == IN_CALL {
        return Err(PW_ERR_BUSY);
    }
    slot.handle.store(0, Relaxed);
    // SAFETY: `insert` leaked this box, no call is using it, and its handle is now stale.
    Ok(unsafe { Box::from_raw(slot.instance.swap(ptr::null_mut(), Release)) })
}

#[cfg(test)]
mod tests {
    use std::ffi::CStr;
    use std::mem::MaybeUninit;

    use super::*;
    use crate::error::pw_strerror;
    use crate::lifecycle::{pw_config_default, pw_create, pw_destroy};

    #[test]
    fn a_panic_becomes_a_code_and_leaves_only_destroy_working() {
        let mut stack = MaybeUninit::uninit();
        // SAFETY: the default configuration points at no memory, and success fills in the handle.
        let stack = unsafe {
            assert_eq!(pw_create(Some(&pw_config_default()), Some(&mut stack)), 0);
            stack.assume_init()
        };
        let code = with(stack.id, |_| panic!("on purpose"));
        // SAFETY: the text ends in a NUL, and is copied before the next call.
        let text = unsafe { CStr::from_ptr(pw_strerror(code)) }.to_string_lossy().into_owned();
        drop(panic::take_hook());
        assert!(code == PW_ERR_INTERNAL as c_int && text.contains("on purpose"), "{code}: {text}");
        assert_eq!(with(stack.id, |_| Ok(0)), PW_ERR_INTERNAL as c_int);
        assert_eq!(pw_destroy(stack), 0);
    }
}
