//! iop runs coding-agent CLIs on the machines where their owner is logged in, and makes them one
//! dependable service.
//!
//! For outside use: [`run`] and [`usage`], whose JSON forms are those of the HTTP API. The other
//! modules are hidden: they are public only for iop's own binaries and simulation.
//!
//! `docs/architecture.md` in the repository has the map of the modules.

#[doc(hidden)]
pub mod adapter;
#[doc(hidden)]
pub mod agent;
#[doc(hidden)]
pub mod api;
mod client;
#[doc(hidden)]
pub mod config;
mod console;
mod display;
#[doc(hidden)]
pub mod domain;
#[doc(hidden)]
pub mod edge;
#[doc(hidden)]
pub mod host;
#[doc(hidden)]
pub mod http;
#[doc(hidden)]
pub mod limits;
mod link;
#[doc(hidden)]
pub mod node;
mod notify;
#[doc(hidden)]
pub mod programs;
mod repository;
pub mod run;
#[doc(hidden)]
pub mod store;
mod terminal;
mod timers;
mod unauthenticated;
pub mod usage;
mod wire;

/// The package version and the commit that it was built from.
pub const VERSION: &str = concat!(env!("CARGO_PKG_VERSION"), " (", env!("IOP_COMMIT"), ")");
