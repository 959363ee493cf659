//! The edge: it accepts runs, picks a node for each, and keeps every event.

mod artifacts;
mod calls;
mod command;
mod core;
mod driver;
mod election;
mod handle;
mod listener;
mod live;
mod overview;
mod readers;
mod refusal;
mod tasks;
mod tokens;

pub use self::core::{Probe, TaskAction, UsageQuery};
pub use crate::store::edge::{Abridged, ConversationsQuery, RunsQuery, TasksQuery, TextSpan};
pub use command::{Caller, Stats};
pub use handle::{Edge, Submitted};
pub use readers::{Changes, Events, TextReader};
pub use refusal::{Refusal, RefusalKind};

use std::io;
use std::net::SocketAddr;

use tokio_util::sync::CancellationToken;

use self::driver::Driver;
use crate::config::{EdgeConfig, StorePlace};
use crate::host::Host;
use crate::link::tls::Identity;
use crate::store::edge::{KeyPair, Opened, postgres, sqlite};
use crate::store::{OpenError, StoreError};

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Open(#[from] OpenError),
    #[error("{0}")]
    StoreVariable(String),
    #[error("cannot read the edge's store: {0}; check the disk, or restore the data folder from a backup")]
    Store(#[from] StoreError),
    #[error("the certificate in the edge's store is damaged: {0}; restore the data folder from a backup")]
    Certificate(#[from] rustls::Error),
    #[error(
        "cannot listen for nodes on {address}: {cause}; stop what uses that port, or set another `listen`"
    )]
    Listen { address: String, cause: io::Error },
}

/// Opens the store and listens for nodes, until `shutdown`. On a shared store it begins as a standby.
pub async fn start(host: Host, config: &EdgeConfig, shutdown: CancellationToken) -> Result<Edge, StartError> {
    let opened = match config.store_place(&host.spawner.environment()).map_err(StartError::StoreVariable)? {
        StorePlace::Sqlite(folder) => sqlite::open(&host, &folder)?,
        StorePlace::Postgres(url) => postgres::open(&host, &url).await?,
    };
    start_on(host, config, opened, shutdown).await
}

pub async fn start_on(
    host: Host,
    config: &EdgeConfig,
    (store, history): Opened,
    shutdown: CancellationToken,
) -> Result<Edge, StartError> {
    let generate = || Identity::generate().map(|Identity { certificate, key }| KeyPair { certificate, key });
    let KeyPair { certificate, key } = store.identity(generate).await?;
    let identity = Identity { certificate, key };
    let (pin, acceptor) = (identity.pin(), identity.acceptor()?);
    let listening = host.net.listen(&config.listen).await;
    let listener = listening.map_err(|cause| StartError::Listen { address: config.listen.clone(), cause })?;

    let (driver, channels) = Driver::start(host.clone(), config.clone(), store).await?;
    let address = listener.address();
    let edge = Edge::new(handle::Shared {
        host,
        driver: channels,
        history,
        address,
        advertised: if config.advertise.is_empty() {
            vec![reachable(address)]
        } else {
            config.advertise.clone()
        },
        second_port: Default::default(),
        pin,
        acceptor,
        links: Default::default(),
    });
    edge.accept_nodes(listener);
    tokio::spawn(driver.run(shutdown));
    Ok(edge)
}

/// What another machine would dial. An edge that listens on every interface goes by its host name.
fn reachable(address: SocketAddr) -> String {
    if address.ip().is_unspecified() {
        format!("{}:{}", rustix::system::uname().nodename().to_string_lossy(), address.port())
    } else {
        address.to_string()
    }
}
