//! `iop`: its commands and their arguments.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use clap_complete::Shell;

use super::commands::Commands;
use super::runs::run_id;
use super::tasks::task_id;
use super::{
    Ending, Format, Program, Stop, config_files, copy_store, doctor, mcp, open, run, runs, service, systemd,
    tasks, up,
};
use crate::client::Client;
use crate::domain::bodies::NewToken;
use crate::domain::{RunId, Scope, TaskId};

const AFTER_HELP: &str = "\
Start with `iop task \"add a test\"` in a git repository, which also starts iop in the background.
A target is an agent, such as claude. A node is a machine on which agents work. The edge hands out the work and keeps
the results; IOP_URL and IOP_TOKEN name one on another machine.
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
    /// Start iop: with a console in this folder, or with --detach in the background for all folders
    Up(up::Arguments),
    /// Stop the iop that is up on this machine
    Down {
        /// Do not ask, even if work is running
        #[arg(short, long, alias = "force")]
        yes: bool,
    },
    /// Have systemd keep iop running
    #[command(subcommand)]
    Service(systemd::Action),
    /// Open the dashboard in a browser, signed in
    Open(open::Arguments),
    /// Hand over work on this repository, and get back a checked change
    Task(tasks::start::Arguments),
    /// List the tasks that are not applied or dropped, first those that need you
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
    /// List the latest runs, or search them
    Runs(runs::Arguments),
    /// List the conversations that `iop run -c NAME` can go on with
    Conversations(Format),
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
    /// List the machines and their agents
    Nodes(Format),
    /// Show what is left of each subscription, and when it resets
    Status {
        /// Only this agent
        target: Option<String>,
        /// Only this machine, by its name in `iop nodes`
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
        /// Your name for that machine, such as laptop
        alias: String,
        /// Open a port for other machines without asking, if iop has none
        #[arg(long)]
        listen: bool,
        #[command(flatten)]
        format: Format,
    },
    /// Disconnect a machine that was added, and keep it from joining again
    RemoveNode {
        alias: String,
        #[command(flatten)]
        format: Format,
    },
    /// List the tokens of browsers and programs
    Tokens(Format),
    /// Print a new token for the API
    AddToken {
        /// Your name for what will use it, such as editor
        name: String,
        #[arg(long, value_enum, default_value_t)]
        scope: Scope,
        #[command(flatten)]
        format: Format,
    },
    /// Make a token useless, and end its streams
    RemoveToken {
        name: String,
        #[command(flatten)]
        format: Format,
    },
    /// List where notices go, and how they fare
    Notify {
        /// Send each receiver a notice
        #[arg(long)]
        test: bool,
        #[command(flatten)]
        format: Format,
    },
    /// Serve MCP on stdin and stdout, so that an agent can ask other models and hand over tasks
    Mcp,
    /// Examine the agents installed here, without a model request
    Doctor(Format),
    /// Check a configuration file
    Check { file: PathBuf },
    /// Write a starter edge.yaml and node.yaml
    Init {
        #[arg(default_value = ".")]
        folder: PathBuf,
    },
    /// Copy a stopped edge's store from SQLite to PostgreSQL, or back
    CopyStore(copy_store::Arguments),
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

pub fn main() -> ExitCode {
    let command = Arguments::parse().command;
    super::execute(async |program| {
        let is_server = matches!(&command, Command::Up(arguments) if !arguments.detach);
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
        Command::Down { yes } => service::down(program, yes).await,
        Command::Service(action) => systemd::act(program, action),
        Command::Run(arguments) => with(arguments.format).run(arguments).await,
        Command::Runs(arguments) => with(arguments.format).runs(arguments).await,
        Command::Conversations(format) => with(format).conversations().await,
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
        Command::AddNode { alias, listen, format } => with(format).add_node(&alias, listen).await,
        Command::RemoveNode { alias, format } => with(format).remove_node(&alias).await,
        Command::Open(arguments) => with(Format::default()).open(arguments).await,
        Command::Tokens(format) => with(format).tokens().await,
        Command::AddToken { name, scope, format } => with(format).add_token(NewToken { name, scope }).await,
        Command::RemoveToken { name, format } => with(format).remove_token(&name).await,
        Command::Notify { test, format } => with(format).notify(test).await,
        Command::Mcp => mcp::serve(with(Format::default())).await,
        Command::Doctor(format) => doctor::doctor(program, format.json).await,
        Command::Check { file } => config_files::check(program, &file),
        Command::Init { folder } => config_files::init(program, &folder),
        Command::CopyStore(arguments) => copy_store::copy_store(program, arguments).await,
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
