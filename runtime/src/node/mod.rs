//! A node: it dials the edge, is sent its configuration, and runs the work.
//!
//! `core` decides, and `driver` performs. The other tasks (`dialer`, `store_writer`, and the runs of
//! an `adapter_set`) report to the driver through its `mailbox`.

mod adapter_set;
mod calls;
mod core;
mod dialer;
mod driver;
mod epoch;
mod error;
mod known_edge;
mod mailbox;
mod store_writer;
mod tasks;
mod workspace;

pub use driver::{Activity, run};
pub use error::NodeError;
