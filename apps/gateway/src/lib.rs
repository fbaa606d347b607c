//! A router between an RDMA fabric and Ethernet, run from a configuration file.
//!
//! ```no_run
//! use pollwire_gateway::{Config, Gateway};
//!
//! Gateway::start(Config::load("gateway.toml".as_ref())?, None)?.join();
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod addresses;
pub mod capture;
mod config;
pub mod ctl;
mod dhcp;
mod error;
mod gateway;
mod handle;
mod journal;
mod kernel;
mod metrics;
mod reload;
mod server;
mod sources;
pub mod view;

pub use config::{Config, ConfigError, DEFAULT_BUFFERS, MAX_FILE_BYTES, Startup};
pub use error::Error;
pub use gateway::Gateway;
pub use handle::Handle;
