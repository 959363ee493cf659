//! `iop up`: an edge and a local node in one process.

use std::convert::Infallible;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::pin::pin;

use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio_util::sync::CancellationToken;

use super::edge_settings::Settings;
use super::server::{Ports, Server, print_banner};
use super::{Ending, Program, Signals, Stop, absolute_folder, logs, service};
use crate::api::dial_address;
use crate::client::LocalEdge;
use crate::config::{self, Adapters, EdgeAccess, EdgeConfig, NodeConfig, NodeEntry, NodeSetup, Secret};
use crate::display::{Form, View, targets, text};
use crate::host::Host;
use crate::limits::TIMEOUT_SEC_DEFAULT;
use crate::node::{self, Activity};

const ALIAS: &str = "local-node";
/// The first that is free is kept for good, since join strings name it.
const ADDRESSES_FOR_OTHERS: [&str; 2] = ["0.0.0.0:7702", "0.0.0.0:0"];

/// What is on its stdin and stdout.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Front {
    Console,
    /// A line for each prompt and event.
    Activity,
    /// Nothing, so that a log file grows slowly and holds no prompts.
    Log,
}

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    settings: Settings,
    /// Read nothing from stdin, and serve until SIGTERM
    #[arg(long)]
    no_console: bool,
    /// Run in the background, for all your folders, until `iop down`
    #[arg(short, long)]
    pub(super) detach: bool,
    /// Be that background process. `--detach` and the systemd unit pass this
    #[arg(long, hide = true, conflicts_with = "detach")]
    service: bool,
}

pub async fn up(program: &Program, arguments: Arguments) -> Ending {
    let host = &program.host;
    if arguments.detach {
        return detach(program, &arguments.settings).await;
    }
    if arguments.service {
        // Out of reach of the terminal's signals. Under systemd it is so already, and this fails.
        rustix::process::setsid().ok();
    }
    let front = match (arguments.service, arguments.no_console) {
        (true, _) => Front::Log,
        (_, true) => Front::Activity,
        _ => Front::Console,
    };
    let (mut config, ports) = match &arguments.settings.config {
        Some(path) => (program.accept(config::File::read(path)?.edge()?), Ports::AsConfigured),
        None => (unconfigured(host, arguments.service)?, Ports::OrAnyFree),
    };
    arguments.settings.add_to(&mut config);
    if config.nodes.is_empty() {
        config.nodes.push(local_node(host, NodeSetup::default()));
    }
    let lock = match LocalEdge::lock(host) {
        Ok(lock) => Some(lock),
        Err(error) if arguments.settings.config.is_none() || arguments.service => {
            return Err(Stop::Failed(why_not_local(host, &error)));
        }
        Err(error) => {
            program.warn(&format!("{}. This one needs IOP_URL and IOP_TOKEN", why_not_local(host, &error)));
            None
        }
    };

    let mut signals = Signals::catch()?;
    let mut listen_requests = signal(SignalKind::user_defined1()).map_err(Stop::failed)?;
    logs::start(front == Front::Console);
    let server = Server::start(host, &config, ports).await?;
    let mut local = LocalEdge {
        pid: std::process::id(),
        url: server.url.clone(),
        token: server.token.0.clone(),
        node: config.nodes[0].alias.clone(),
        workspace: node_folder(&config).join(&config.nodes[0].setup.workspace_root).display().to_string(),
        target: config.console.target.clone(),
        any_folder: config.nodes[0].setup.any_folder,
        can_listen: arguments.settings.config.is_none(),
        listens_on: None,
    };
    if local.can_listen
        && let Some(address) = service::saved_address(host)
    {
        local.listens_on = listen(&server, &address).await;
    }
    let published = lock.map(|lock| local.publish(host, lock)).transpose();
    let ending = match &published {
        Ok(_) => tokio::select! {
            ending = serve(program, &server, &config, &local, front, &mut signals) => ending,
            never = listen_when_asked(host, &server, local.clone(), &mut listen_requests) => match never {},
        },
        Err(error) => Err(Stop::Failed(format!("cannot leave the edge's address for `iop run`: {error}"))),
    };
    server.stop().await;
    ending
}

async fn detach(program: &Program, settings: &Settings) -> Ending {
    let host = &program.host;
    settings.check(program)?;
    LocalEdge::lock(host).map_err(|error| Stop::Failed(why_not_local(host, &error)))?;
    let mut view = View::new(&program.printer, Form::Progress);
    let LocalEdge { pid, url, .. } = view.during("iop to start", service::start(host, settings)).await?;
    view.clear();
    let log = service::log_file()?;
    let said = format!(
        "iop is up, as process {pid} at {url}.\nIts log is {}. `iop down` stops it.\n",
        log.display()
    );
    program.printer.out(text::safe(&said));
    Ok(())
}

/// `iop add-node` asks with a signal, and finds the answer in the published file.
async fn listen_when_asked(
    host: &Host,
    server: &Server,
    mut local: LocalEdge,
    requests: &mut Signal,
) -> Infallible {
    while local.can_listen && local.listens_on.is_none() && requests.recv().await.is_some() {
        for address in ADDRESSES_FOR_OTHERS {
            if local.listens_on.is_none() {
                local.listens_on = listen(server, address).await;
            }
        }
        let Some(address) = &local.listens_on else { continue };
        if let Err(error) = service::save_address(host, address).and_then(|()| local.update(host)) {
            tracing::warn!("cannot note that iop listens on {address}: {error}");
        }
    }
    std::future::pending().await
}

async fn listen(server: &Server, address: &str) -> Option<String> {
    let listening = server.edge.listen_also(address).await;
    let address = listening
        .inspect_err(|error| tracing::warn!("cannot listen for other machines on {address}: {error}"))
        .ok()?;
    tracing::info!("listening for other machines on {address}");
    Some(address.to_string())
}

/// Returns once the node has stopped, while the edge is still there to hear how its runs ended.
async fn serve(
    program: &Program,
    server: &Server,
    config: &EdgeConfig,
    local: &LocalEdge,
    front: Front,
    signals: &mut Signals,
) -> Ending {
    let has_console = front == Front::Console;
    let (online, shutdown) = (CancellationToken::new(), CancellationToken::new());
    let (printer, is_online) = (program.printer.clone(), online.clone());
    let watcher = move |activity: Activity<'_>| match activity {
        Activity::Online { .. } => is_online.cancel(),
        _ if front != Front::Activity => {}
        _ => super::node::report(&printer, &activity),
    };
    let address = dial_address(server.edge.address());
    let pin = Some(server.edge.pin());
    let edge = EdgeAccess { addresses: vec![address.to_string()], token: config.nodes[0].token.clone(), pin };
    let node_config = NodeConfig { edge, data_dir: node_folder(config) };
    let mut node = pin!(node::run(program.host.clone(), node_config, watcher, shutdown.clone()));

    let serving = async {
        let mut view = View::new(&program.printer, Form::Progress);
        tokio::select! {
            () = view.during("the node to start", online.cancelled()) => {}
            () = signals.stop_requested(true) => return Ok(()),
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
        // With a configuration file, its owner has said where each node works.
        let own_node = local.can_listen.then_some(local.node.as_str());
        server.run_until_stopped(program, has_console.then_some(&config.console), own_node, signals).await
    };
    let ending = tokio::select! {
        ending = serving => ending,
        stopped = &mut node => return stopped.map_err(Stop::failed),
    };
    shutdown.cancel();
    node.await.map_err(Stop::failed).and(ending)
}

fn unconfigured(host: &Host, is_service: bool) -> Result<EdgeConfig, Stop> {
    let mut config = config::File::new(Path::new("/"), "{}").edge()?.config;
    config.data_dir = service::data_dir()?;
    // Real work on a project takes longer than a configured console's default.
    config.console.timeout_sec = TIMEOUT_SEC_DEFAULT;
    let cli = crate::adapter::agents_on_path(host);
    let adapters = Some(Adapters { mock: cli.is_empty(), cli, provider: Vec::new() });
    let mut setup = NodeSetup { any_folder: is_service, adapters, ..NodeSetup::default() };
    if !is_service {
        setup.workspace_root = absolute_folder(None)?;
    }
    config.nodes.push(local_node(host, setup));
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
        (ErrorKind::WouldBlock, Some(LocalEdge { pid, url, workspace, any_folder, .. })) => format!(
            "iop is already up, as process {pid} at {url}, working in {}; `iop run` talks to that one, and \
             `iop down` stops it",
            if any_folder { "any folder" } else { &workspace }
        ),
        (ErrorKind::WouldBlock, None) => {
            "iop is already up, or just starting; `iop run` talks to that one".to_owned()
        }
        _ => format!("cannot use the data folder: {error}; set XDG_DATA_HOME to one that can be written"),
    }
}
