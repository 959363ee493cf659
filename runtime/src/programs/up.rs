//! `iop up`: an edge and a local node in one process.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::pin::pin;

use tokio_util::sync::CancellationToken;

use super::server::{Ports, Server, dial_address, print_banner};
use super::{Ending, Program, Signals, Stop, absolute_folder, logs};
use crate::client::LocalEdge;
use crate::config::{self, Adapters, EdgeAccess, EdgeConfig, NodeConfig, NodeEntry, NodeSetup, Secret};
use crate::display::{Form, View, targets};
use crate::host::Host;
use crate::limits::TIMEOUT_SEC_DEFAULT;
use crate::node::{self, Activity};

const ALIAS: &str = "local-node";

#[derive(clap::Args)]
pub struct Arguments {
    /// An edge's configuration, whose first node is the local one [default: the agents on PATH, working
    /// in this folder]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Read nothing from stdin, and serve until SIGTERM
    #[arg(long)]
    no_console: bool,
}

pub async fn up(program: &Program, arguments: Arguments) -> Ending {
    let host = &program.host;
    let (mut config, ports) = match &arguments.config {
        Some(path) => (program.accept(config::File::read(path)?.edge()?), Ports::AsConfigured),
        None => (unconfigured(host)?, Ports::OrAnyFree),
    };
    if config.nodes.is_empty() {
        config.nodes.push(local_node(host, NodeSetup::default()));
    }
    let lock = match LocalEdge::lock(host) {
        Ok(lock) => Some(lock),
        Err(error) if arguments.config.is_none() => return Err(Stop::Failed(why_not_local(host, &error))),
        Err(error) => {
            program.warn(&format!("{}. This one needs IOP_URL and IOP_TOKEN", why_not_local(host, &error)));
            None
        }
    };

    let mut signals = Signals::catch()?;
    logs::start(!arguments.no_console);
    let server = Server::start(host, &config, ports).await?;
    let local = LocalEdge {
        pid: std::process::id(),
        url: server.url.clone(),
        token: server.token.0.clone(),
        node: config.nodes[0].alias.clone(),
        workspace: node_folder(&config).join(&config.nodes[0].setup.workspace_root).display().to_string(),
        target: config.console.target.clone(),
    };
    let published = lock.map(|lock| local.publish(host, lock)).transpose();
    let ending = match &published {
        Ok(_) => serve(program, &server, &config, &local, !arguments.no_console, &mut signals).await,
        Err(error) => Err(Stop::Failed(format!("cannot leave the edge's address for `iop run`: {error}"))),
    };
    server.stop().await;
    ending
}

/// Returns once the node has stopped, while the edge is still there to hear how its runs ended.
async fn serve(
    program: &Program,
    server: &Server,
    config: &EdgeConfig,
    local: &LocalEdge,
    has_console: bool,
    signals: &mut Signals,
) -> Ending {
    let (online, shutdown) = (CancellationToken::new(), CancellationToken::new());
    let (printer, is_online) = (program.printer.clone(), online.clone());
    let watcher = move |activity: Activity<'_>| match activity {
        Activity::Online { .. } => is_online.cancel(),
        _ if has_console => {}
        _ => super::node::report(&printer, &activity),
    };
    let address = dial_address(server.edge.address());
    let pin = Some(server.edge.pin());
    let edge = EdgeAccess { address: address.to_string(), token: config.nodes[0].token.clone(), pin };
    let node_config = NodeConfig { edge, data_dir: node_folder(config) };
    let mut node = pin!(node::run(program.host.clone(), node_config, watcher, shutdown.clone()));

    let serving = async {
        let mut view = View::new(&program.printer, Form::Progress);
        tokio::select! {
            () = view.during("the node to start", online.cancelled()) => {}
            () = signals.either() => return Ok(()),
        }
        drop(view);
        let nodes = server.edge.nodes().await.unwrap_or_default();
        let default = || targets::default(&nodes, None, true).map(|target| target.name.clone());
        let mut target = local.target.clone().or_else(default).unwrap_or("none".to_owned());
        if targets::is_mock(&target) {
            target += ", which only echoes; `iop doctor` looks for agents";
        }
        let facts = [("target", target), ("workspace", local.workspace.clone()), ("API", local.url.clone())];
        print_banner(program, has_console, facts);
        server.run_until_stopped(program, has_console.then_some(&config.console), signals).await
    };
    let ending = tokio::select! {
        ending = serving => ending,
        stopped = &mut node => return stopped.map_err(Stop::failed),
    };
    shutdown.cancel();
    node.await.map_err(Stop::failed).and(ending)
}

fn unconfigured(host: &Host) -> Result<EdgeConfig, Stop> {
    let mut config = config::File::new(Path::new("/"), "{}").edge()?.config;
    config.data_dir = config::data_home()?.join("up");
    // Real work on a project takes longer than a configured console's default.
    config.console.timeout_sec = TIMEOUT_SEC_DEFAULT;
    let cli = crate::adapter::agents_on_path(host);
    let adapters = Some(Adapters { mock: cli.is_empty(), cli, provider: Vec::new() });
    let workspace_root = absolute_folder(None)?;
    config.nodes.push(local_node(host, NodeSetup { workspace_root, adapters, ..NodeSetup::default() }));
    Ok(config)
}

fn local_node(host: &Host, setup: NodeSetup) -> NodeEntry {
    NodeEntry { alias: ALIAS.to_owned(), token: Secret(host.random.token()), setup }
}

fn node_folder(config: &EdgeConfig) -> PathBuf {
    config.data_dir.join("node")
}

fn why_not_local(host: &Host, error: &std::io::Error) -> String {
    match (error.kind(), LocalEdge::find(host)) {
        (ErrorKind::WouldBlock, Some(LocalEdge { pid, url, workspace, .. })) => format!(
            "iop is already up, as process {pid} at {url}, working in {workspace}; `iop run` talks to that \
             one, and `kill {pid}` stops it"
        ),
        (ErrorKind::WouldBlock, None) => {
            "iop is already up, or just starting; `iop run` talks to that one".to_owned()
        }
        _ => format!("cannot use the data folder: {error}; set XDG_DATA_HOME to one that can be written"),
    }
}
