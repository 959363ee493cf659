//! What runs on a host: the production edge with its API, or a production node.

use std::error::Error;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use iop::config::{
    ApiConfig, ConsoleConfig, EdgeAccess, EdgeConfig, NodeConfig, NodeEntry, NodeSetup, Receiver, Secret,
};
use iop::host::{Files, Host};
use iop::node::Activity;
use iop::store::edge::sqlite;

use super::git::FakeGit;
use super::incarnation::Incarnation;
use super::machine::Machine;
use super::program_files::ProgramFiles;
use super::shared_store;
use crate::addresses::{API_LISTEN, API_TOKEN, LINK_PORT, RECEIVER};
use crate::history::{Death, Fact, LeaseStep};
use crate::plan::{Place, Trouble};

const DATA_DIR: &str = "/data";

/// A machine with no program still runs, so that it refuses connections.
pub async fn boot(machine: Arc<Machine>, program: Option<Incarnation>) -> turmoil::Result {
    machine.network.close_all_of(machine.place);
    if let Some(program) = program {
        tokio::spawn(program.clone().undergo_pauses());
        let ended = match program.place.node() {
            Some(number) => node(&program, number).await,
            None => edge(&program).await,
        };
        program.end(ended.map_or_else(|error| Death::Failed(error.to_string()), |()| Death::Stopped));
    }
    std::future::pending().await
}

fn host_of(program: &Incarnation) -> Host {
    let shared = Arc::new(program.clone());
    Host {
        clock: shared.clone(),
        random: shared.clone(),
        net: shared.clone(),
        spawner: shared.clone(),
        files: Arc::new(ProgramFiles(program.clone())),
        disk: shared,
        git: Arc::new(FakeGit(program.clone())),
    }
}

fn token(node: usize) -> Secret {
    Secret(format!("token-{node}"))
}

async fn edge(program: &Incarnation) -> Result<(), Box<dyn Error>> {
    let (plan, now) = (&program.plan, program.history.now());
    let changes =
        plan.windows().filter(|(time, _, trouble)| *trouble == Trouble::NewSetup && time.start <= now);
    let change = Duration::from_millis(changes.count() as u64);
    let is_removed = |number| {
        plan.windows().any(|(time, place, trouble)| {
            (place, trouble) == (Place::Node(number), Trouble::Removed) && time.contains(&now)
        })
    };
    let nodes =
        plan.nodes.iter().enumerate().filter(|&(number, _)| !is_removed(number)).map(|(number, node)| {
            NodeEntry {
                alias: Place::Node(number).to_string(),
                token: token(number),
                setup: NodeSetup { idle_timeout: node.idle_timeout + change, ..node.setup() },
            }
        });
    let config = EdgeConfig {
        listen: format!("0.0.0.0:{LINK_PORT}"),
        advertise: Vec::new(),
        store: None,
        data_dir: DATA_DIR.into(),
        lost_after: plan.lost_after,
        keep_runs: plan.keep_runs,
        api: ApiConfig { listen: API_LISTEN.to_owned(), ..ApiConfig::default() },
        notify: Vec::from_iter(
            plan.receiver
                .map(|_| Receiver::Webhook { url: Secret(format!("http://{RECEIVER}")), secret_env: None }),
        ),
        console: ConsoleConfig { target: None, timeout_sec: 120 },
        nodes: nodes.collect(),
    };
    let host = host_of(program);
    let store = match plan.standbys {
        0 => sqlite::open(&host, &config.data_dir)?,
        _ => shared_store::open(program, &host, &config.data_dir)?,
    };
    let edge = iop::edge::start_on(host.clone(), &config, store, program.sigterm.clone()).await?;
    let listener = host.net.listen(API_LISTEN).await?;
    program.ready.store(true, Relaxed);
    iop::api::serve(
        host,
        edge.clone(),
        listener,
        Secret(API_TOKEN.to_owned()),
        config,
        program.sigterm.clone(),
    )
    .await;
    edge.stopped().await;
    Ok(())
}

async fn node(program: &Incarnation, number: usize) -> Result<(), Box<dyn Error>> {
    // A chat turn that can see the project shows it by passing these on to the model.
    for name in ["CLAUDE.md", "AGENTS.md", "GEMINI.md", ".clinerules"] {
        program
            .drive
            .files
            .write(&Path::new(DATA_DIR).join("work").join(name), "The project's own rules.")?;
    }
    let addresses = program.plan.edges().map(|edge| format!("{edge}:{LINK_PORT}")).collect();
    let edge = EdgeAccess { addresses, token: token(number), pin: None };
    let watched = program.clone();
    let watcher = move |activity: Activity<'_>| {
        if matches!(activity, Activity::Online { .. }) && !watched.is_over() {
            watched.ready.store(true, Relaxed);
            watched.history.record(Fact::Online(watched.place));
            if let Some(edge) = watched.network.edge_of(watched.place).filter(|_| watched.plan.standbys > 0) {
                watched.history.record(Fact::Lease(edge, LeaseStep::Joined(watched.place)));
            }
        }
    };
    let config = NodeConfig { edge, data_dir: DATA_DIR.into() };
    Ok(iop::node::run(host_of(program), config, watcher, program.sigterm.clone()).await?)
}
