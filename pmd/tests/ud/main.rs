//! The UD driver, over each device that needs no rig.

mod host;
mod shm;
mod verbs;
