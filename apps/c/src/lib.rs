//! libpollwire: the stack as a C library. The comments on public items become `pollwire.h`, whose
//! first lines state the duties that every caller has.

#![allow(unsafe_code, non_camel_case_types, clippy::missing_safety_doc)]
#![cfg_attr(not(all(feature = "tcp", feature = "udp")), allow(unused_imports, dead_code))]

pub mod error;

pub mod address;
pub mod lifecycle;

pub mod driver;
pub mod network;

pub mod polling;

pub mod tcp;
pub mod udp;

pub mod counters;

mod arguments;
mod instance;
mod registry;
