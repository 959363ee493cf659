//! A node: it dials the edge, is sent its configuration, and runs the work.

mod core;
mod dialer;
mod driver;
mod scribe;
mod work;

use std::io;
use std::path::PathBuf;

use tokio_util::sync::CancellationToken;

use crate::adapter::StartError;
use crate::config::NodeConfig;
use crate::domain::{Body, Request};
use crate::host::Host;
use crate::store::OpenError;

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
pub enum NodeError {
    #[error(transparent)]
    Store(#[from] OpenError),
    #[error("cannot use the workspace {}: {cause}; set `workspace_root` to a folder that the node may write", path.display())]
    Workspace { path: PathBuf, cause: io::Error },
    #[error("cannot make the folder {}: {cause}; set `data_dir` to a folder that the node may write", path.display())]
    DataFolder { path: PathBuf, cause: io::Error },
    #[error(transparent)]
    Adapter(#[from] StartError),
    #[error("the edge refused this node: {0}")]
    Refused(String),
    #[error(
        "the edge at {address} is on another machine, so the link needs TLS; run `iop add-node` there and use \
         its join string, or set `edge_certificate`"
    )]
    NeedsTls { address: String },
    #[error(
        "the certificate of {address} is not the pinned one; check the address, or run `iop add-node` there for a \
         new join string"
    )]
    WrongCertificate { address: String },
}

/// Serves until `shutdown`, a refused token or a failed start. No CLI is left when it returns.
pub async fn run(
    host: Host,
    config: NodeConfig,
    watcher: impl Fn(Activity<'_>) + Send + Sync + 'static,
    shutdown: CancellationToken,
) -> Result<(), NodeError> {
    driver::run(host, config, Box::new(watcher), shutdown).await
}
