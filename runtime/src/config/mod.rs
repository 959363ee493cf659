//! The edge's and the node's configuration, checked once so that nothing inside has to.

mod types;

pub use types::*;
