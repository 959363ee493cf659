//! `iop`: its commands and their arguments.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use clap_complete::Shell;

use super::commands::Commands;
use super::tasks::task_id;
use super::{Ending, Format, Program, Stop, config_files, doctor, run, tasks, up};
use crate::client::Client;
use crate::domain::{RunId, TaskId};

const AFTER_HELP: &str = "\
Start with `iop up` in a project's folder; then `iop task \"add a test\"` or `iop run hello` works in another terminal.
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
    /// Hand over work on this repository, and get back a checked change
    Task(tasks::start::Arguments),
    /// List the tasks that are not applied or dropped, with what each needs
    Tasks {
        /// List those too
        #[arg(long)]
        all: bool,
        #[command(flatten)]
        format: Format,
    },
    /// Show a task's change
    Diff(tasks::diff::Arguments),
    /// Merge a task's change into your files
    Apply(tasks::apply::Arguments),
    /// Tell a task's agent more, and follow it
    Reply(tasks::reply::Arguments),
    /// Have tasks go on from their last checkpoints
    Retry {
        #[arg(value_name = "TASK", value_parser = task_id, required_unless_present = "failed")]
        tasks: Vec<TaskId>,
        /// All that have failed
        #[arg(long, conflicts_with = "tasks")]
        failed: bool,
        #[command(flatten)]
        format: Format,
    },
    /// Set tasks aside; their changes can still be read
    Drop {
        #[arg(value_name = "TASK", value_parser = task_id, required = true)]
        tasks: Vec<TaskId>,
        #[command(flatten)]
        format: Format,
    },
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
    /// Show one task or run
    Show {
        #[arg(value_name = "TASK|RUN", value_parser = subject)]
        subject: Subject,
        /// Watch it to its end, as `iop task` and `iop run` do; with --json, one event a line
        #[arg(short, long)]
        follow: bool,
        #[command(flatten)]
        format: Format,
    },
    /// Stop a task or a run
    Cancel {
        #[arg(value_name = "TASK|RUN", value_parser = subject)]
        subject: Subject,
        #[command(flatten)]
        format: Format,
    },
    /// Answer an agent's request for permission
    Approve {
        #[arg(value_name = "TASK|RUN", value_parser = subject)]
        subject: Subject,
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

#[derive(Clone)]
enum Subject {
    Task(TaskId),
    Run(RunId),
}

/// A run's id is never a number.
fn subject(text: &str) -> Result<Subject, &'static str> {
    let found = task_id(text).map(Subject::Task).or_else(|_| run_id(text).map(Subject::Run));
    found.map_err(|_| "`iop tasks` and `iop runs` list the ids")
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
        Command::Task(arguments) => with(arguments.format).task(arguments).await,
        Command::Tasks { all, format } => with(format).tasks(all).await,
        Command::Diff(arguments) => with(arguments.format).diff(arguments).await,
        Command::Apply(arguments) => with(arguments.format).apply(arguments).await,
        Command::Reply(arguments) => with(arguments.format).reply(arguments).await,
        Command::Retry { tasks, failed, format } => with(format).retry(tasks, failed).await,
        Command::Drop { tasks, format } => with(format).drop_tasks(&tasks).await,
        Command::Show { subject, follow, format } => match (subject, follow) {
            (Subject::Task(task), true) => with(format).follow_task(task).await,
            (Subject::Task(task), false) => with(format).show_task(task).await,
            (Subject::Run(run), true) => with(format).follow(&run).await,
            (Subject::Run(run), false) => with(format).show(&run).await,
        },
        Command::Cancel { subject, format } => match subject {
            Subject::Task(task) => with(format).cancel_task(task).await,
            Subject::Run(run) => with(format).cancel(&run).await,
        },
        Command::Approve { subject, approval, deny, format } => match subject {
            Subject::Task(task) => with(format).approve_task(task, approval, !deny).await,
            Subject::Run(run) => with(format).approve(&run, approval, !deny).await,
        },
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
