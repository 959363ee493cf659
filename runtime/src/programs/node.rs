//! `iop-node`.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use tokio_util::sync::CancellationToken;

use super::{Ending, Program, Signals, Stop, logs};
use crate::config::{self, EdgeAccess, NodeConfig};
use crate::display::{Printer, Stream, text};
use crate::domain::Body;
use crate::node::{self, Activity};

const PROMPT_COLUMNS: usize = 500;

/// A node: it dials the edge, is sent its configuration, and runs the work.
#[derive(Parser)]
#[command(name = "iop-node", version = crate::VERSION)]
struct Arguments {
    /// The node's configuration; `iop init` writes one
    #[arg(long, value_name = "FILE", conflicts_with = "join")]
    config: Option<PathBuf>,
    /// What `iop add-node` printed. IOP_JOIN does the same, and keeps it out of the process list
    #[arg(long, value_name = "STRING")]
    join: Option<String>,
}

pub fn main() -> ExitCode {
    let arguments = Arguments::parse();
    super::execute(async |program| serve(program, arguments).await)
}

async fn serve(program: &Program, arguments: Arguments) -> Ending {
    let config = match (arguments.config, arguments.join.or_else(|| std::env::var("IOP_JOIN").ok())) {
        (Some(path), _) => program.accept(config::File::read(&path)?.node()?),
        (None, Some(join)) => joined(&join)?,
        (None, None) => {
            return Err(Stop::Usage(
                "give `--config FILE`, or the `--join STRING` from `iop add-node`".to_owned(),
            ));
        }
    };
    let mut signals = Signals::catch()?;
    logs::start(false);
    tracing::info!("dialling {}, with data in {}", config.edge.listed(), config.data_dir.display());
    let (shutdown, printer) = (CancellationToken::new(), program.printer.clone());
    let stop = shutdown.clone();
    tokio::spawn(async move {
        signals.stop_requested(true).await;
        stop.cancel();
    });
    node::run(program.host.clone(), config, move |it| report(&printer, &it), shutdown)
        .await
        .map_err(Stop::failed)
}

/// Each join has a store of its own, and finds it again even if the edge's address changes.
fn joined(join: &str) -> Result<NodeConfig, Stop> {
    let edge: EdgeAccess = join.parse().map_err(Stop::Usage)?;
    let name = format!("node-{:.12}", hex::encode(edge.token.digest()));
    Ok(NodeConfig { edge, data_dir: config::data_home()?.join(name) })
}

pub(super) fn report(printer: &Printer, activity: &Activity<'_>) {
    let line = match activity {
        Activity::Online { .. } => return,
        Activity::Received(request) => {
            format!("[edge-message] {}", text::clip(&request.prompt, PROMPT_COLUMNS))
        }
        Activity::Event(Body::Error(failure)) => {
            format!("[node-event] error: {}", text::clip(&failure.message, PROMPT_COLUMNS))
        }
        Activity::Event(body) => format!("[node-event] {}", body.name()),
    };
    printer.offer(Stream::Out, line + "\n");
}
