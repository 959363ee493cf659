//! `iop run`, and `iop show --follow`, which is its second half.

use std::path::{Path, PathBuf};
use std::pin::pin;
use std::time::Duration;

use tokio::signal::unix::Signal;
use tokio::time::timeout;

use super::commands::Commands;
use super::options::{self, AgentOptions};
use super::{Ending, Format, Stop, absolute_folder, interrupts};
use crate::client::{self, Reply, through_outage};
use crate::display::{Control, Form, Keyboard, Stream, View, Watch, Watched, text, times};
use crate::domain::bodies::NewRun;
use crate::domain::{Approvals, ConversationSummary, ErrorKind, Run, RunId, TargetName};
use crate::limits::TIMEOUT_SEC_MAX;

/// After a Ctrl-C during a submit, for the run's id and its cancel.
const LAST_REPLY_WAIT: Duration = Duration::from_secs(4);

#[derive(clap::Args)]
pub struct Arguments {
    /// The prompt. Absent: read from stdin. A last word `-` adds stdin to it
    prompt: Vec<String>,
    /// The agent, such as claude. With claude,codex the second works while the first cannot [default: IOP_TARGET, or
    /// the first agent on offer]
    #[arg(short, long)]
    target: Option<String>,
    /// The machine to run it on, by its name in `iop nodes`
    #[arg(long)]
    node: Option<String>,
    /// A chat turn: no tools, files or project context
    #[arg(long)]
    chat: bool,
    /// A system prompt
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    system: Option<String>,
    /// Start this conversation, or go on with it, with the agent and in the folder that it has
    #[arg(short, long, value_name = "NAME")]
    conversation: Option<String>,
    /// The folder to work in [default: this one; on another machine, that node's workspace]
    #[arg(long, value_name = "FOLDER", conflicts_with = "chat")]
    cwd: Option<PathBuf>,
    /// The time limit, from the run's start [default: 1800]
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u32).range(1..=i64::from(TIMEOUT_SEC_MAX)))]
    timeout: Option<u32>,
    /// How long it may wait to start, for room, a machine or quota, such as 8h [default: the time limit]
    #[arg(long, value_name = "DURATION", value_parser = options::wait_sec)]
    wait: Option<u32>,
    #[command(flatten)]
    agent: AgentOptions,
    /// A command that the agent may run, with any further arguments, and chained to nothing. Repeatable
    #[arg(long, value_name = "COMMAND", conflicts_with = "chat")]
    allow: Vec<String>,
    /// What else the agent may do: edits (edit files in the folder), ask (you decide each time) or allow (anything)
    /// [default: edits, unless configured]
    #[arg(long, value_name = "MODE", conflicts_with = "chat")]
    approvals: Option<Approvals>,
    /// Print the run's id, and do not wait
    #[arg(long)]
    detach: bool,
    /// Makes the command safe to repeat: with the same key it gives the same run
    #[arg(long)]
    key: Option<String>,
    #[command(flatten)]
    pub(super) format: Format,
}

impl Commands<'_> {
    pub async fn run(&self, arguments: Arguments) -> Ending {
        let prompt = self.prompt(&arguments.prompt)?;
        let mut interrupts = interrupts()?;
        let mut view =
            View::new(&self.program.printer, if self.json { Form::Progress } else { Form::Command });
        let request = tokio::select! {
            request = self.request(&arguments, prompt, &mut view) => request?,
            _ = interrupts.recv() => return Err(Stop::Cancelled("cancelled; nothing was sent".to_owned())),
        };
        let key = arguments.key.unwrap_or_else(|| self.program.host.random.token());
        let reply = self.submit(&request, &key, &mut view, &mut interrupts).await?;
        let run = &reply.body;
        self.warn_of_unread_input(&mut view);
        if arguments.detach {
            view.clear();
            return self.print(&reply, |_, _| text::line(&run.id.0));
        }
        let ending = self.watch(run, &mut view, &mut interrupts, true).await;
        if self.json && ending.is_ok() {
            let ended = through_outage(async || self.client.run(&run.id).await);
            tokio::select! {
                ended = view.during("the edge", ended) => self.program.printer.out(text::json(&ended?.json())),
                _ = interrupts.recv() => return Err(left(&run.id)),
            }
        }
        self.conclude(ending?, &mut interrupts).await
    }

    pub async fn follow(&self, id: &RunId) -> Ending {
        let run = self.client.run(id).await?.body;
        let mut interrupts = interrupts()?;
        let mut view = View::new(&self.program.printer, if self.json { Form::Events } else { Form::Command });
        let ending = self.watch(&run, &mut view, &mut interrupts, false).await?;
        self.conclude(ending, &mut interrupts).await
    }

    async fn request(&self, arguments: &Arguments, prompt: String, view: &mut View) -> Result<NewRun, Stop> {
        let attachments = arguments.agent.attachments()?;
        self.find_edge(view).await?;
        let known = self.known_conversation(arguments.conversation.as_deref(), view).await?;
        let agentic = !arguments.chat && known.as_ref().is_none_or(|known| known.agentic);
        let local = self.client.local().map(|local| local.node);
        let home = known.as_ref().and_then(|known| known.node.as_ref());
        let is_here = local.is_some()
            && arguments.node.as_ref().or(home).is_none_or(|node| Some(node) == local.as_ref());
        // A folder of this machine means nothing on another.
        let node = arguments.node.clone().or(local.filter(|_| is_here && agentic && known.is_none()));
        let cwd = match &arguments.cwd {
            _ if !agentic => None,
            None if known.is_some() => None,
            cwd if is_here => Some(absolute_folder(cwd.as_deref())?),
            cwd => cwd.as_ref().map(|cwd| cwd.display().to_string()),
        };
        let named = arguments.target.clone().or(known.as_ref().map(|known| known.target.clone()));
        let mut targets = self.targets_or_default(named, node.as_deref(), agentic, view).await?;
        Ok(NewRun {
            depth: None,
            target: targets.remove(0),
            fallbacks: (!targets.is_empty()).then_some(targets),
            prompt,
            node,
            agentic: Some(agentic),
            system: arguments.system.clone(),
            conversation: known.map(|known| known.name).or(arguments.conversation.clone()),
            cwd,
            timeout_sec: arguments.timeout,
            wait_sec: arguments.wait,
            metadata: None,
            allow: (!arguments.allow.is_empty()).then(|| arguments.allow.clone()),
            approvals: arguments.approvals,
            model: arguments.agent.model.clone(),
            effort: arguments.agent.effort.clone(),
            attachments: (!attachments.is_empty()).then_some(attachments),
        })
    }

    /// `name` may also be the id of one of its runs.
    async fn known_conversation(
        &self,
        name: Option<&str>,
        view: &mut View,
    ) -> Result<Option<ConversationSummary>, Stop> {
        let Some(name) = name else { return Ok(None) };
        let (known, id) = (self.client.conversation(name).await?, RunId(name.to_owned()));
        if known.is_some() || id.short_digits().is_none() && uuid::Uuid::try_parse(name).is_err() {
            return Ok(known);
        }
        let run = match self.client.run(&id).await {
            Err(error) if error.is_not_found() => return Ok(None),
            run => run?.body,
        };
        if let Some(name) = &run.conversation
            && let Some(known) = self.client.conversation(name).await?
        {
            view.note(&text::line(&format!("going on with `{name}`, the conversation of run {id}")));
            return Ok(Some(known));
        }
        Err(Stop::Usage(match run.task {
            Some(task) => format!("{id} is a run of task {task}; go on with `iop reply {task}`"),
            None => format!(
                "{id} is a run that kept no conversation, so it cannot go on; start one with `-c NAME`"
            ),
        }))
    }

    /// Nothing where the run works in this very folder, or in none.
    async fn place_of(&self, run: &Run) -> Option<String> {
        let (node, cwd) = (run.node.as_ref()?, run.options.cwd.as_deref());
        let is_local = self.client.local().is_some_and(|local| local.node == *node);
        let is_here = is_local && cwd == absolute_folder(None).ok().as_deref();
        if is_here
            || !run.agentic
            || run.task.is_some()
            || !TargetName::has_adapter(run.served_by.as_ref()?, "cli")
        {
            return None;
        }
        let fleet = self.client.nodes().await.ok()?.body;
        let workspace = fleet.nodes.into_iter().find(|it| it.alias == *node).and_then(|it| it.workspace);
        let folder = match (workspace, cwd) {
            (Some(workspace), Some(cwd)) => Path::new(&workspace).join(cwd).display().to_string(),
            (workspace, cwd) => cwd.map(str::to_owned).or(workspace).unwrap_or("the workspace".to_owned()),
        };
        Some(text::name(&format!("working in {folder} on {node}")))
    }

    /// A Ctrl-C while the request is on its way still cancels the run, if the edge says which it is.
    async fn submit(
        &self,
        request: &NewRun,
        key: &str,
        view: &mut View,
        interrupts: &mut Signal,
    ) -> Result<Reply<Run>, Stop> {
        let mut submit = pin!(self.client.submit(request, key));
        tokio::select! {
            reply = view.during("the edge", &mut submit) => return reply.map_err(|error| self.refused(request, error)),
            _ = interrupts.recv() => {}
        }
        view.interrupted();
        let cancel = async {
            let run = submit.await.ok()?.body;
            Control::cancel(&self.client, &run.id).await.ok()
        };
        Err(Stop::Cancelled(match timeout(LAST_REPLY_WAIT, cancel).await {
            Ok(Some(())) => "the run was cancelled".to_owned(),
            _ => "the edge may have the run; `iop runs` shows whether it does".to_owned(),
        }))
    }

    fn refused(&self, request: &NewRun, error: client::Error) -> Stop {
        if error.is_not_found() && self.client.local().is_some_and(|local| Some(local.node) == request.node) {
            let advice =
                "a run stays on the machine where it is typed; `--node ALIAS` or `iop task` reaches another";
            return Stop::Failed(format!("{error}\n({advice})"));
        }
        error.into()
    }

    /// The inner result is the run's own. The outer one fails where its ending was not seen.
    async fn watch(
        &self,
        run: &Run,
        view: &mut View,
        interrupts: &mut Signal,
        cancels: bool,
    ) -> Result<Ending, Stop> {
        let mut keyboard = Stream::Err.is_terminal().then(Keyboard::open).flatten();
        let answers = keyboard.as_mut().map(|keyboard| keyboard as _);
        let watch = Watch {
            control: &self.client,
            view,
            answers,
            interrupts: Some(interrupts),
            cancels,
            patience: None,
        };
        let (id, updates) =
            (&run.id, self.updates_with_heading(&run.id, async |run| self.place_of(run).await));
        match watch.follow(run, updates).await {
            Watched::Complete | Watched::Unread => Ok(Ok(())),
            Watched::Failed(failure) if failure.kind == ErrorKind::Cancelled => {
                Ok(Err(Stop::Cancelled(failure.message)))
            }
            Watched::Failed(failure)
                if failure.kind == ErrorKind::Invalid && cancels && self.is_elsewhere() =>
            {
                let advice = "`iop run` works where it is typed: change folder, give `--cwd`, or use `iop up --detach`, which serves every folder";
                Ok(Err(Stop::Failed(format!("{failure}\n({advice})"))))
            }
            Watched::Failed(failure) => {
                let (message, kind) = (times::localised(failure.message.trim_end()), failure.kind);
                let could_wait = kind == ErrorKind::Quota && run.options.wait_sec.is_none();
                let advice = if could_wait { "; with `--wait 8h`, a run waits for the reset" } else { "" };
                Ok(Err(Stop::Failed(format!(
                    "{message}\n({kind}; `iop show {}` has the run{advice})",
                    run.shown_id()
                ))))
            }
            Watched::Left { cancelled: true } => {
                Err(Stop::Cancelled(format!("run {id} stops as soon as its node can be told")))
            }
            Watched::Left { cancelled: false } | Watched::Overdue => Err(left(id)),
            Watched::Lost(why) => {
                Err(Stop::Failed(format!("{why}\n(`iop show {id} --follow` picks the run up again)")))
            }
        }
    }

    /// Whether this program's folder is outside the workspace of the local `iop up`.
    fn is_elsewhere(&self) -> bool {
        let both = self.client.local().zip(std::env::current_dir().ok());
        both.is_some_and(|(local, folder)| !local.any_folder && !folder.starts_with(local.workspace))
    }
}

fn left(id: &RunId) -> Stop {
    Stop::Cancelled(format!("left run {id} as it is; `iop show {id} --follow` picks it up again"))
}
