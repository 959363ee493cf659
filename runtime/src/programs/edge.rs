//! `iop-edge`.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;

use super::server::{Ports, Server, TOKEN_FILE, print_banner};
use super::{Ending, Program, Signals, logs};
use crate::config;

/// The edge: it accepts runs, picks a node for each, and keeps every event.
#[derive(Parser)]
#[command(name = "iop-edge", version = crate::VERSION, arg_required_else_help = true)]
struct Arguments {
    /// The edge's configuration; `iop init` writes one
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
    /// Read nothing from stdin, and serve until SIGTERM
    #[arg(long)]
    no_console: bool,
}

pub fn main() -> ExitCode {
    let arguments = Arguments::parse();
    super::execute(async |program| serve(program, arguments).await)
}

async fn serve(program: &Program, arguments: Arguments) -> Ending {
    let config = program.accept(config::File::read(&arguments.config)?.edge()?);
    let mut signals = Signals::catch()?;
    logs::start(!arguments.no_console);
    let server = Server::start(&program.host, &config, Ports::AsConfigured).await?;
    let console = (!arguments.no_console).then_some(&config.console);
    let token =
        config.api.token.is_none().then(|| ("token", config.data_dir.join(TOKEN_FILE).display().to_string()));
    let facts = [("nodes dial", server.edge.address().to_string()), ("API", server.url.clone())];
    print_banner(program, console.is_some(), facts.into_iter().chain(token));
    let ending = server.run_until_stopped(program, console, None, &mut signals).await;
    server.stop().await;
    ending
}
