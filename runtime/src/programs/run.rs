//! `iop run`, and `iop show --follow`, which is its second half.

use std::path::PathBuf;
use std::pin::pin;
use std::time::Duration;

use tokio::signal::unix::Signal;
use tokio::time::timeout;

use super::commands::Commands;
use super::{Ending, Format, Stop, absolute_folder, interrupts};
use crate::client::{Reply, through_outage};
use crate::display::{Control, Form, Keyboard, Stream, View, Watch, Watched, text};
use crate::domain::bodies::NewRun;
use crate::domain::{Approvals, ErrorKind, Run, RunId};
use crate::limits::TIMEOUT_SEC_MAX;

/// After a Ctrl-C during a submit, for the run's id and its cancel.
const LAST_REPLY_WAIT: Duration = Duration::from_secs(4);

#[derive(clap::Args)]
pub struct Arguments {
    /// The prompt. Absent: read from stdin. A last word `-` adds stdin to it
    prompt: Vec<String>,
    /// Such as cli/claude, or claude alone [default: the first agent on offer]
    #[arg(short, long, env = "IOP_TARGET")]
    target: Option<String>,
    /// Run it on this node only
    #[arg(long)]
    node: Option<String>,
    /// A chat turn: no tools, files or project context
    #[arg(long)]
    chat: bool,
    /// A system prompt
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    system: Option<String>,
    /// Start this conversation, or go on with it
    #[arg(short, long, value_name = "NAME")]
    conversation: Option<String>,
    /// The folder to work in, inside the node's workspace [default: this one, with a local `iop up`]
    #[arg(long, value_name = "FOLDER", conflicts_with = "chat")]
    cwd: Option<PathBuf>,
    /// The time limit, from the run's start [default: 1800]
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u32).range(1..=i64::from(TIMEOUT_SEC_MAX)))]
    timeout: Option<u32>,
    /// A command that the agent may run, with any further arguments, and chained to nothing. Repeatable
    #[arg(long, value_name = "COMMAND", conflicts_with = "chat")]
    allow: Vec<String>,
    /// What else the agent may do: edits, ask or allow [default: the profile's]
    #[arg(long, value_name = "MODE", conflicts_with = "chat")]
    approvals: Option<Approvals>,
    /// Print the run's id, and do not wait
    #[arg(long)]
    detach: bool,
    /// An idempotency key: the same command with the same key gives the same run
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
        self.find_edge(view).await?;
        let (named, node) = (arguments.target.clone(), arguments.node.as_deref());
        let target = self.target_or_default(named, node, !arguments.chat, view).await?;
        let local = self.client.local();
        let is_here =
            local.is_some_and(|local| arguments.node.as_ref().is_none_or(|node| *node == local.node));
        let cwd = match &arguments.cwd {
            _ if arguments.chat => None,
            cwd if is_here => Some(absolute_folder(cwd.as_deref())?),
            cwd => cwd.as_ref().map(|cwd| cwd.display().to_string()),
        };
        Ok(NewRun {
            target,
            prompt,
            node: arguments.node.clone(),
            agentic: Some(!arguments.chat),
            system: arguments.system.clone(),
            conversation: arguments.conversation.clone(),
            cwd,
            timeout_sec: arguments.timeout,
            metadata: None,
            allow: (!arguments.allow.is_empty()).then(|| arguments.allow.clone()),
            approvals: arguments.approvals,
            fallbacks: None,
            wait_sec: None,
            model: None,
            effort: None,
            attachments: None,
        })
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
            reply = view.during("the edge", &mut submit) => return Ok(reply?),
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
        let id = &run.id;
        match watch.follow(run, self.client.updates(id)).await {
            Watched::Complete | Watched::Unread => Ok(Ok(())),
            Watched::Failed(failure) if failure.kind == ErrorKind::Cancelled => {
                Ok(Err(Stop::Cancelled(failure.message)))
            }
            Watched::Failed(failure)
                if failure.kind == ErrorKind::Invalid && cancels && self.is_elsewhere() =>
            {
                let advice = "`iop run` works where it is typed: change folder, give `--cwd`, or make this the workspace";
                Ok(Err(Stop::Failed(format!("{failure}\n({advice})"))))
            }
            Watched::Failed(failure) => {
                let message = failure.message.trim_end();
                Ok(Err(Stop::Failed(format!("{message}\n({}; `iop show {id}` has the run)", failure.kind))))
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
        both.is_some_and(|(local, folder)| !folder.starts_with(local.workspace))
    }
}

fn left(id: &RunId) -> Stop {
    Stop::Cancelled(format!("left run {id} as it is; `iop show {id} --follow` picks it up again"))
}
