//! Why a node exits.

use std::io;
use std::path::PathBuf;

use crate::adapter::StartError;
use crate::store::OpenError;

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
    #[error(
        "the edge at {address} has another certificate than the one that this node worked for; if it is another \
         iop, stop it and start yours. If you reset or replaced your edge, delete {} and restart the node",
        file.display()
    )]
    AnotherEdge { address: String, file: PathBuf },
}
