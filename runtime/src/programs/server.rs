//! An edge with its API and console, as `iop-edge` and `iop up` both run it.

use std::io::ErrorKind;

use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::{Ending, Program, Signals, Stop};
use crate::config::{ConsoleConfig, EdgeConfig, Secret};
use crate::display::Stream;
use crate::edge::{self, Edge};
use crate::host::Host;
use crate::{api, console};

pub(super) const TOKEN_FILE: &str = "api-token";
const ANY_PORT: &str = "127.0.0.1:0";

/// A console on a terminal hides the log's start-up lines, so this shows their facts.
pub(super) fn print_banner(
    program: &Program,
    has_console: bool,
    facts: impl IntoIterator<Item = (&'static str, String)>,
) {
    if !has_console || !console::is_on_terminal() {
        return;
    }
    let paint = Stream::Out.paint();
    program.printer.out(format!("{} {}\n", paint.bold("iop"), crate::VERSION));
    for (name, value) in facts {
        program.printer.out(format!(
            "  {}{}\n",
            paint.dim(format!("{name:12}")),
            crate::display::text::line(&value)
        ));
    }
    program.printer.out("Type a prompt, or /help.\n\n");
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Ports {
    AsConfigured,
    /// A port that is taken gives way to a free one.
    OrAnyFree,
}

/// An edge with its API.
pub(super) struct Server {
    pub edge: Edge,
    /// Where a client on this machine finds the API.
    pub url: String,
    pub token: Secret,
    api: JoinHandle<()>,
    shutdown: CancellationToken,
}

impl Server {
    pub async fn start(host: &Host, config: &EdgeConfig, ports: Ports) -> Result<Self, Stop> {
        let shutdown = CancellationToken::new();
        let mut started = edge::start(host.clone(), config, shutdown.clone()).await;
        if matches!(started, Err(edge::StartError::Listen { .. })) && ports == Ports::OrAnyFree {
            let config = EdgeConfig { listen: ANY_PORT.to_owned(), ..config.clone() };
            started = edge::start(host.clone(), &config, shutdown.clone()).await;
        }
        let edge = started.map_err(Stop::failed)?;

        // The edge holds the data folder by now, so no other process is making a token there.
        let token = api_token(host, config)?;
        let mut listening = host.net.listen(&config.api.listen).await;
        if listening.is_err() && ports == Ports::OrAnyFree {
            listening = host.net.listen(ANY_PORT).await;
        }
        let listener = listening.map_err(|error| {
            Stop::Failed(format!(
                "the API cannot listen on {}: {error}; change `api.listen`",
                config.api.listen
            ))
        })?;
        let url = format!("http://{}", api::dial_address(listener.address()));
        tracing::info!(
            "listening for nodes on {} (edge_certificate: {})",
            edge.address(),
            hex::encode(edge.pin())
        );
        tracing::info!("the API is at http://{}", listener.address());
        if !listener.address().ip().is_loopback() {
            tracing::warn!(
                "the API is plain HTTP and not on loopback; keep it behind TLS or on a private network"
            );
        }
        let api = tokio::spawn(api::serve(
            host.clone(),
            edge.clone(),
            listener,
            token.clone(),
            config.clone(),
            shutdown.clone(),
        ));
        Ok(Self { edge, url, token, api, shutdown })
    }

    /// Returns at a signal, or when the console ends. With `own_node`, its agents work only there.
    pub async fn run_until_stopped(
        &self,
        program: &Program,
        console: Option<&ConsoleConfig>,
        own_node: Option<&str>,
        signals: &mut Signals,
    ) -> Ending {
        let stop_requested = async {
            let Some(config) = console else { return signals.stop_requested(true).await };
            let console = async {
                console::run(&program.host, &self.edge, config, own_node, &program.printer).await;
                program.printer.flush().await.ok();
            };
            tokio::select! {
                () = console => {}
                () = signals.stop_requested(!console::is_on_terminal()) => {}
            }
        };
        tokio::select! {
            () = stop_requested => Ok(()),
            () = self.edge.stopped() => Err(Stop::Failed("the edge has stopped; its log says why".to_owned())),
        }
    }

    pub async fn stop(self) {
        self.shutdown.cancel();
        self.api.await.ok();
        self.edge.stopped().await;
    }
}

fn api_token(host: &Host, config: &EdgeConfig) -> Result<Secret, Stop> {
    if let Some(token) = &config.api.token {
        return Ok(token.clone());
    }
    let path = config.data_dir.join(TOKEN_FILE);
    let failed = |error| Stop::Failed(format!("cannot keep the API's token in {}: {error}", path.display()));
    let token = match host.files.read(&path) {
        Ok(text) if !text.trim().is_empty() => text.trim().to_owned(),
        Err(error) if error.kind() != ErrorKind::NotFound => return Err(failed(error)),
        _ => {
            let token = host.random.token();
            host.files.write(&path, &format!("{token}\n")).map_err(failed)?;
            token
        }
    };
    tracing::info!("the API's token is in {}", path.display());
    Ok(Secret(token))
}
