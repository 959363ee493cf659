//! The HTTP API.

mod server;

use tokio_util::sync::CancellationToken;

use crate::config::Secret;
use crate::edge::Edge;
use crate::host::{Host, Listener};

/// Serves the API until `shutdown`.
pub async fn serve(
    _host: Host,
    _edge: Edge,
    listener: Box<dyn Listener>,
    token: Secret,
    shutdown: CancellationToken,
) {
    let router = axum::Router::new().route("/healthz", axum::routing::get(async || "ok\n"));
    server::serve(router, listener, token, shutdown).await;
}
