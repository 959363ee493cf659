//! iop runs coding-agent CLIs on the machines where their owner is logged in, and makes them one
//! dependable service.
//!
//! For outside use: [`run`] and [`usage`], whose JSON forms are those of the HTTP API. The other
//! modules are public for iop's own binaries and simulation, and change without notice.
//!
//! `docs/architecture.md` in the repository has the map of the modules.

pub mod adapter;
pub mod agent;
pub mod api;
mod client;
pub mod config;
mod console;
mod display;
pub mod edge;
pub mod host;
pub mod http;
pub mod limits;
mod link;
pub mod node;
pub mod programs;
pub mod run;
mod store;
mod strangers;
mod terminal;
mod timers;
pub mod usage;
mod wire;

/// The package version and the commit that it was built from.
pub const VERSION: &str = concat!(env!("CARGO_PKG_VERSION"), " (", env!("IOP_COMMIT"), ")");
