//! Bindings to libibverbs and libibumad, loaded at run time.
//!
//! Building needs no headers or libclang, and a program starts without either library.
//! `scripts/bindings` generates the two modules.

#![allow(unsafe_code)]

use std::error::Error;
use std::sync::OnceLock;

#[allow(missing_docs, nonstandard_style, clippy::all, clippy::undocumented_unsafe_blocks)]
pub mod umad;
#[allow(missing_docs, nonstandard_style, clippy::all, clippy::undocumented_unsafe_blocks)]
pub mod verbs;

static VERBS: OnceLock<Result<verbs::Verbs, String>> = OnceLock::new();
static UMAD: OnceLock<Result<umad::Umad, String>> = OnceLock::new();

/// Loads libibverbs for the rest of the process, or gives the loader's reason for not doing so.
pub fn load_verbs() -> Result<&'static verbs::Verbs, &'static str> {
    // SAFETY: the library of this name has the interface that the bindings were made from.
    let load = || unsafe { verbs::Verbs::new("libibverbs.so.1") }.map_err(reason);
    VERBS.get_or_init(load).as_ref().map_err(String::as_str)
}

/// Loads libibumad, as [`load_verbs`] does libibverbs.
pub fn load_umad() -> Result<&'static umad::Umad, &'static str> {
    // SAFETY: the library of this name has the interface that the bindings were made from.
    let load = || unsafe { umad::Umad::new("libibumad.so.3") }.map_err(reason);
    UMAD.get_or_init(load).as_ref().map_err(String::as_str)
}

/// Makes [`load_verbs`] give `table`, for tests. It does nothing once either has been called.
///
/// # Safety
///
/// The table's functions keep the promises of those in libibverbs.
pub unsafe fn substitute_verbs(table: impl FnOnce() -> verbs::Verbs) {
    VERBS.get_or_init(|| Ok(table()));
}

/// Makes [`load_umad`] give `table`, as [`substitute_verbs`] does for verbs.
///
/// # Safety
///
/// The table's functions keep the promises of those in libibumad.
pub unsafe fn substitute_umad(table: impl FnOnce() -> umad::Umad) {
    UMAD.get_or_init(|| Ok(table()));
}

/// The error's own text is generic; its source says which file or symbol is missing.
fn reason(error: libloading::Error) -> String {
    error.source().unwrap_or(&error).to_string()
}
