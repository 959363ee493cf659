//! `iop`: its commands and their arguments.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use clap_complete::Shell;

use super::commands::Commands;
use super::{Ending, Format, Program, Stop, config_files, doctor, run, up};
use crate::client::Client;
use crate::domain::RunId;

const AFTER_HELP: &str = "\
Start with `iop up` in a project's folder; then `iop run hello` works in another terminal.
IOP_URL and IOP_TOKEN name another edge.
Exit codes: 0 done, 1 failed, 2 wrong usage or config, 130 cancelled.";

/// Runs coding-agent CLIs where their owner is logged in, and makes them one dependable service.
#[derive(Parser)]
#[command(name = "iop", version = crate::VERSION, after_help = AFTER_HELP)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Start an edge and a local node, with a console
    Up(up::Arguments),
    /// Send one prompt, and print the answer
    Run(run::Arguments),
    /// List the latest runs
    Runs {
        /// How many to list
        #[arg(short = 'n', long, default_value_t = 20, value_parser = clap::builder::RangedU64ValueParser::<usize>::new().range(1..))]
        limit: usize,
        /// List those older than this run
        #[arg(long, value_name = "RUN", value_parser = run_id)]
        before: Option<RunId>,
        #[command(flatten)]
        format: Format,
    },
    /// Show one run
    Show {
        #[arg(value_parser = run_id)]
        run: RunId,
        /// Watch it to its end, as `iop run` does; with --json, one event a line
        #[arg(short, long)]
        follow: bool,
        #[command(flatten)]
        format: Format,
    },
    /// Stop a run
    Cancel {
        #[arg(value_parser = run_id)]
        run: RunId,
        #[command(flatten)]
        format: Format,
    },
    /// Answer an agent's request for permission
    Approve {
        #[arg(value_parser = run_id)]
        run: RunId,
        /// Needed only where the run has several open
        approval: Option<String>,
        /// Refuse it
        #[arg(long)]
        deny: bool,
        #[command(flatten)]
        format: Format,
    },
    /// List the nodes, their builds and their targets
    Nodes(Format),
    /// Show what is left of each subscription, and when it resets
    Status {
        /// Only the accounts that offer this target
        target: Option<String>,
        /// Only the accounts on this node
        #[arg(long)]
        node: Option<String>,
        /// Ask again even where the reading is under a minute old
        #[arg(long)]
        refresh: bool,
        #[command(flatten)]
        format: Format,
    },
    /// Print the command with which another machine joins
    AddNode {
        alias: String,
        #[command(flatten)]
        format: Format,
    },
    /// Revoke the token of an added node, and disconnect it
    RemoveNode {
        alias: String,
        #[command(flatten)]
        format: Format,
    },
    /// Examine the agents installed here, without a model request
    Doctor(Format),
    /// Check an edge's or a node's configuration
    Check { file: PathBuf },
    /// Write a starter edge.yaml and node.yaml
    Init {
        #[arg(default_value = ".")]
        folder: PathBuf,
    },
    /// Print a script that completes iop's commands in a shell
    Completions { shell: Shell },
}

fn run_id(text: &str) -> Result<RunId, &'static str> {
    Some(text.trim())
        .filter(|id| !id.is_empty())
        .map(|id| RunId(id.to_owned()))
        .ok_or("`iop runs` lists the ids")
}

pub fn main() -> ExitCode {
    let command = Arguments::parse().command;
    super::execute(async |program| {
        let is_server = matches!(command, Command::Up(_));
        match dispatch(program, command).await {
            ending @ Err(Stop::Cancelled(_)) => ending,
            ending if is_server => ending,
            ending => program.deliver().await.and(ending),
        }
    })
}

async fn dispatch(program: &Program, command: Command) -> Ending {
    let with = |Format { json }| Commands { program, client: Client::new(&program.host), json };
    match command {
        Command::Up(arguments) => up::up(program, arguments).await,
        Command::Run(arguments) => with(arguments.format).run(arguments).await,
        Command::Runs { limit, before, format } => with(format).runs(limit, before).await,
        Command::Show { run, follow: true, format } => with(format).follow(&run).await,
        Command::Show { run, follow: false, format } => with(format).show(&run).await,
        Command::Cancel { run, format } => with(format).cancel(&run).await,
        Command::Approve { run, approval, deny, format } => with(format).approve(&run, approval, !deny).await,
        Command::Nodes(format) => with(format).nodes().await,
        Command::Status { target, node, refresh, format } => with(format).status(target, node, refresh).await,
        Command::AddNode { alias, format } => with(format).add_node(&alias).await,
        Command::RemoveNode { alias, format } => with(format).remove_node(&alias).await,
        Command::Doctor(format) => doctor::doctor(program, format.json).await,
        Command::Check { file } => config_files::check(program, &file),
        Command::Init { folder } => config_files::init(program, &folder),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "iop", &mut script);
            program.printer.out(String::from_utf8_lossy(&script));
            Ok(())
        }
    }
}

#[test]
fn the_arguments_are_consistent() {
    Arguments::command().debug_assert();
}
