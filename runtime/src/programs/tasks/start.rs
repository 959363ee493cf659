//! `iop task`.

use std::cell::Cell;

use super::settings::NewFile;
use super::suggest;
use crate::client::Reply;
use crate::config::RepositoryConfig;
use crate::display::View;
use crate::domain::bodies::NewTask;
use crate::domain::{Approvals, Task, TaskSettings};
use crate::limits::{ROUNDS_DEFAULT, ROUNDS_MAX, TASK_WAIT_SEC_DEFAULT, TIMEOUT_SEC_MAX};
use crate::programs::commands::Commands;
use crate::programs::options::{self, AgentOptions};
use crate::programs::{Ending, Format, Stop, interrupts};
use crate::repository::Repository;

#[derive(clap::Args, Default)]
pub struct Arguments {
    /// What to do. Absent: read from stdin. A last word `-` adds stdin to it
    prompt: Vec<String>,
    /// The agent, such as claude. With claude,codex the second works while the first has no quota, or is broken or
    /// away [default: as for `iop run`]
    #[arg(short, long = "target", value_name = "TARGET", value_delimiter = ',')]
    targets: Vec<String>,
    /// One task for each target, to compare
    #[arg(long, conflicts_with = "model")]
    each: bool,
    /// A shell command that must exit with 0. The agent may run it too
    #[arg(long, value_name = "COMMAND")]
    check: Option<String>,
    /// A shell command that makes a checkout fit to work in
    #[arg(long, value_name = "COMMAND")]
    setup: Option<String>,
    /// Runs until the check must pass [default: 3]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=i64::from(ROUNDS_MAX)))]
    rounds: Option<u32>,
    /// A command that the agent may run, with any further arguments, and chained to nothing. Repeatable
    #[arg(long, value_name = "COMMAND")]
    allow: Vec<String>,
    /// What else the agent may do: edits (edit files in its checkout), ask (you decide each time) or allow (anything)
    /// [default: edits, unless configured]
    #[arg(long, value_name = "MODE")]
    approvals: Option<Approvals>,
    /// Start from this commit alone, without your uncommitted changes
    #[arg(long, value_name = "REF")]
    base: Option<String>,
    /// Use a new checkout, with no ignored files of earlier tasks
    #[arg(long)]
    fresh: bool,
    /// Accept the repository's .iop.yaml as it is now
    #[arg(long)]
    trust: bool,
    /// Work only on this machine, by its name in `iop nodes`
    #[arg(long)]
    node: Option<String>,
    /// The time limit of each run, with its setup and check [default: 1800]
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u32).range(1..=i64::from(TIMEOUT_SEC_MAX)))]
    timeout: Option<u32>,
    /// How long it may wait in all, for room, a machine or quota [default: 24h]
    #[arg(long, value_name = "DURATION", value_parser = options::wait_sec)]
    wait: Option<u32>,
    #[command(flatten)]
    agent: AgentOptions,
    /// Print the task's id, and do not wait
    #[arg(long)]
    detach: bool,
    /// Makes the command safe to repeat: with the same key it gives the same task
    #[arg(long)]
    key: Option<String>,
    #[command(flatten)]
    pub format: Format,
    /// Present where an agent hands the work over.
    #[arg(skip)]
    depth: Option<u32>,
}

impl Arguments {
    /// An option wins over the file, and an empty one turns its command off.
    fn settings(&self, folder: &str, config: RepositoryConfig) -> TaskSettings {
        let command =
            |option: &Option<String>, file| option.clone().or(file).filter(|it| !it.trim().is_empty());
        TaskSettings {
            folder: folder.to_owned(),
            setup: command(&self.setup, config.setup),
            check: command(&self.check, config.check),
            rounds: self.rounds.or(config.rounds).unwrap_or(ROUNDS_DEFAULT),
            allow: [config.allow, self.allow.clone()].concat(),
            approvals: self.approvals,
            node: self.node.clone(),
            timeout_sec: self.timeout,
            fresh: self.fresh,
            wait_sec: self.wait.unwrap_or(TASK_WAIT_SEC_DEFAULT),
            model: self.agent.model.clone(),
            effort: self.agent.effort.clone(),
            attached: None,
            depth: self.depth.unwrap_or(0),
            group: None,
        }
    }
}

impl Commands<'_> {
    pub async fn task(&self, arguments: Arguments) -> Ending {
        // Before the prompt, which may have to be typed.
        let repository = self.repository().await?;
        let prompt = self.task_prompt(&arguments.prompt)?;
        let (mut interrupts, mut view, is_sent) = (interrupts()?, self.task_view(), Cell::new(false));
        let tasks = tokio::select! {
            biased;
            _ = interrupts.recv() => {
                view.interrupted();
                return Err(Stop::Cancelled(match is_sent.get() {
                    true => "the edge may have the task; `iop tasks` shows whether it does".to_owned(),
                    false => "cancelled; no task was started".to_owned(),
                }));
            }
            tasks = self.start(&arguments, repository, prompt, &mut view, &is_sent) => tasks?,
        };
        view.clear();
        self.warn_of_unread_input(&mut view);
        match (&tasks[..], arguments.each, arguments.detach) {
            ([task], false, true) => self.print(task, |task, _| task.id.to_string()),
            ([task], false, false) => self.follow_to_end(&task.body, &mut view, &mut interrupts).await,
            (_, _, true) => self.print_tasks(&tasks, |task| task.id.to_string()),
            (_, _, false) => self.compare(&tasks, &mut view, &mut interrupts).await,
        }
    }

    /// An agent chooses only the prompt and the targets. All else is the repository's file, or the default.
    pub async fn task_for_agent(
        &self,
        prompt: String,
        targets: Vec<String>,
        depth: u32,
        view: &mut View,
    ) -> Result<Task, Stop> {
        let arguments = Arguments { targets, depth: Some(depth), ..Arguments::default() };
        let mut tasks =
            self.start(&arguments, self.repository().await?, prompt, view, &Cell::new(false)).await?;
        Ok(tasks.remove(0).body)
    }

    /// Whether a task may do no more than one that an agent could start here.
    pub async fn is_within_agents_reach(&self, task: &Task, view: &mut View) -> Result<bool, Stop> {
        let repository = self.repository().await?;
        let config = self.repository_config(&repository, NewFile::Refuse, view).await?;
        let (has, own) = (&task.settings, Arguments::default().settings("", config));
        Ok(task.repository == repository.id
            && has.approvals != Some(Approvals::Allow)
            && has.allow.iter().all(|command| own.allow.contains(command))
            && (has.setup.is_none() || has.setup == own.setup)
            && (has.check.is_none() || has.check == own.check))
    }

    async fn start(
        &self,
        arguments: &Arguments,
        repository: Repository,
        prompt: String,
        view: &mut View,
        is_sent: &Cell<bool>,
    ) -> Result<Vec<Reply<Task>>, Stop> {
        let attachments = arguments.agent.attachments()?;
        let new_file = match (arguments.depth, arguments.trust) {
            (Some(_), _) => NewFile::Refuse,
            (None, true) => NewFile::Accept,
            (None, false) => NewFile::Ask,
        };
        let config = self.repository_config(&repository, new_file, view).await?;
        let targets = self.targets(arguments, &config, view).await?;
        let attached = self.send_attachments(&repository, &attachments, view).await?;
        let settings = TaskSettings { attached, ..arguments.settings(&repository.folder, config) };
        if settings.check.is_none()
            && arguments.check.is_none()
            && let Some(command) = suggest::check(&repository.root)
        {
            view.note(&format!("nothing will check the change; next time try `--check \"{command}\"`"));
        }
        let snapshot =
            view.during("git to read your files", repository.snapshot(arguments.base.as_deref())).await?;
        let mut chain = self.client.packs(&repository.id).await?.body.packs;
        let mut new = NewTask {
            prompt,
            repository: repository.id.clone(),
            repository_name: repository.name.clone(),
            base: self.send_base(&repository, &snapshot, &chain, view).await?,
            targets: Vec::new(),
            settings,
        };
        let key = arguments.key.clone().unwrap_or_else(|| self.program.host.random.token());
        new.settings.group = arguments.each.then(|| key.clone());
        let mut tasks: Vec<Reply<Task>> = Vec::new();
        while let Some(own) = targets.chunks(if arguments.each { 1 } else { targets.len() }).nth(tasks.len())
        {
            new.targets = own.to_vec();
            let key = if arguments.each { format!("{key}/{}", tasks.len() + 1) } else { key.clone() };
            is_sent.set(true);
            match view.during("the edge", self.client.submit_task(&new, &key)).await {
                Ok(task) => tasks.push(task),
                // The edge has pruned a pack of the chain since it named it.
                Err(error) if error.is_not_found() && !chain.is_empty() => {
                    chain.clear();
                    new.base = self.send_base(&repository, &snapshot, &chain, view).await?;
                }
                Err(error) if tasks.is_empty() => return Err(error.into()),
                Err(error) => {
                    let started: Vec<_> = tasks.iter().map(|task| format!("task {}", task.body.id)).collect();
                    return Err(Stop::Failed(format!(
                        "{error}\n(started before that: {})",
                        started.join(", ")
                    )));
                }
            }
        }
        Ok(tasks)
    }

    /// At least one.
    async fn targets(
        &self,
        arguments: &Arguments,
        config: &RepositoryConfig,
        view: &mut View,
    ) -> Result<Vec<String>, Stop> {
        let named = if arguments.targets.is_empty() { &config.targets } else { &arguments.targets };
        let mut targets: Vec<_> = named.iter().map(|name| name.trim().to_owned()).collect();
        if arguments.each && targets.is_empty() {
            return Err(Stop::Usage(
                "`--each` needs the targets to compare, such as `-t claude,codex`".to_owned(),
            ));
        }
        self.find_or_start_edge(view).await?;
        let node = arguments.node.as_deref();
        if targets.is_empty() {
            targets = self.targets_or_default(None, node, true, view).await?;
        }
        self.check_targets(&targets, node).await?;
        Ok(targets)
    }
}
