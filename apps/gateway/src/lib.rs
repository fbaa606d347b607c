//! A router between an RDMA fabric and Ethernet, run from a configuration file.
//!
//! ```
//! use pollwire_gateway::{Config, Gateway};
//!
//! # let folder = tempfile::tempdir()?;
//! # let path = folder.path().join("gateway.toml");
//! let file = r#"
//!     [[interface]]
//!     name = "left"
//!     port = "shm:gateway-example-left"
//!     addresses = "198.18.0.1/24"
//!
//!     [[interface]]
//!     name = "right"
//!     port = "shm:gateway-example-right"
//!     addresses = "198.18.1.1/24"
//! "#;
//! std::fs::write(&path, file)?;
//!
//! // It forwards until it is dropped.
//! let gateway = Gateway::start(Config::load(&path)?, None)?;
//! assert_eq!(gateway.handle().status()?.interfaces[1].name, "right");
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
mod transition;
pub mod view;

pub use config::{Config, ConfigError, DEFAULT_BUFFERS, MAX_FILE_BYTES, Startup};
pub use error::Error;
pub use gateway::Gateway;
pub use handle::Handle;
