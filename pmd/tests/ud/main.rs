//! The UD driver, over each device that needs no rig.

#[path = "../common/mod.rs"]
mod common;
mod host;
mod shm;
mod verbs;
