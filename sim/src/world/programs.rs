//! What runs on a host: the production edge with its API, or a production node.

use std::error::Error;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use iop::config::{
    ApiConfig, ConsoleConfig, EdgeAccess, EdgeConfig, NodeConfig, NodeEntry, NodeSetup, Secret,
};
use iop::host::Files;
use iop::node::Activity;

use super::machine::{Life, Machine};
use crate::history::{Death, Fact};
use crate::plan::{Fault, Place, Trouble};

pub const LINK_PORT: u16 = 7700;
pub const API_URL: &str = "http://edge:7701";
pub const API_TOKEN: &str = "api-token";
const API_LISTEN: &str = "0.0.0.0:7701";
const DATA_DIR: &str = "/data";

/// A machine with no life still runs, so that it refuses connections.
pub async fn boot(machine: Arc<Machine>, life: Option<Life>) -> turmoil::Result {
    machine.network.close_all_of(machine.place);
    if let Some(life) = life {
        let ended = match life.place.node() {
            Some(number) => node(&life, number).await,
            None => edge(&life).await,
        };
        life.end(ended.map_or_else(|error| Death::Failed(error.to_string()), |()| Death::Stopped));
    }
    std::future::pending().await
}

fn token(node: usize) -> Secret {
    Secret(format!("token-{node}"))
}

async fn edge(life: &Life) -> Result<(), Box<dyn Error>> {
    let is_past_change = |fault: &&Fault| matches!(**fault, Fault::Spell { at, trouble: Trouble::NewSetup, .. } if at <= life.history.now());
    let change = Duration::from_millis(life.plan.faults.iter().filter(is_past_change).count() as u64);
    let nodes = life.plan.nodes.iter().enumerate().map(|(number, node)| NodeEntry {
        alias: Place::Node(number).to_string(),
        token: token(number),
        setup: NodeSetup { idle_timeout: node.idle_timeout + change, ..node.setup() },
    });
    let config = EdgeConfig {
        listen: format!("0.0.0.0:{LINK_PORT}"),
        advertise: None,
        data_dir: DATA_DIR.into(),
        lost_after: life.plan.lost_after,
        keep_runs: None,
        api: ApiConfig { listen: API_LISTEN.to_owned(), token: None },
        console: ConsoleConfig { target: None, timeout_sec: 120 },
        nodes: nodes.collect(),
    };
    let host = life.host();
    let edge = iop::edge::start(host.clone(), &config, life.sigterm.clone()).await?;
    let listener = host.net.listen(API_LISTEN).await?;
    life.ready.store(true, Relaxed);
    iop::api::serve(host, edge.clone(), listener, Secret(API_TOKEN.to_owned()), life.sigterm.clone()).await;
    edge.stopped().await;
    Ok(())
}

async fn node(life: &Life, number: usize) -> Result<(), Box<dyn Error>> {
    // A chat turn that can see the project shows it by passing these on to the model.
    for name in ["CLAUDE.md", "AGENTS.md", "GEMINI.md", ".clinerules"] {
        life.drive.files.write(&Path::new(DATA_DIR).join("work").join(name), "The project's own rules.")?;
    }
    let edge =
        EdgeAccess { address: format!("{}:{LINK_PORT}", Place::Edge), token: token(number), pin: None };
    let watched = life.clone();
    let watcher = move |activity: Activity<'_>| {
        if matches!(activity, Activity::Online { .. }) && !watched.is_over() {
            watched.ready.store(true, Relaxed);
            watched.history.record(Fact::Online(watched.place));
        }
    };
    let config = NodeConfig { edge, data_dir: DATA_DIR.into() };
    Ok(iop::node::run(life.host(), config, watcher, life.sigterm.clone()).await?)
}
