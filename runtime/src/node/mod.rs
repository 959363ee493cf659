//! A node: it dials the edge, is sent its configuration, and runs the work.
#![allow(unused_variables)]

use tokio_util::sync::CancellationToken;

use crate::config::NodeConfig;
use crate::host::Host;
use crate::run::{Body, Request};

/// What a node tells whoever watches it.
pub enum Activity<'a> {
    /// Its adapters have started, and the edge has been told.
    Online {
        alias: &'a str,
    },
    Received(&'a Request),
    /// A run's `start`, `complete` or `error`.
    Event(&'a Body),
}

#[derive(Debug, thiserror::Error)]
pub enum NodeError {}

/// Serves until `shutdown`, a refused token or a failed start. No CLI is left when it returns.
pub async fn run(
    host: Host,
    config: NodeConfig,
    watcher: impl Fn(Activity<'_>) + Send + Sync + 'static,
    shutdown: CancellationToken,
) -> Result<(), NodeError> {
    todo!()
}
