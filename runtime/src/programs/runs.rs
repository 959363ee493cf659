//! The commands on runs that exist: finding, showing, stopping and answering them.

use std::collections::{BTreeMap, VecDeque};
use std::path::PathBuf;
use std::time::Duration;

use futures_util::StreamExt;
use jiff::Timestamp;
use serde_json::json;
use tokio::time::timeout;

use super::commands::Commands;
use super::{Ending, Format, Stop, absolute_folder, options};
use crate::display::text::{self, line};
use crate::display::{Stream, Update, tables, tool_call};
use crate::domain::{Body, ConversationSummary, Run, RunFilter, RunId, State};
use crate::edge::RunsQuery;
use crate::limits::STOP_GRACE;

/// An edge of the first release does not say how many events a run has, so this much quiet has to.
const CAUGHT_UP_AFTER: Duration = Duration::from_secs(1);
const CATCH_UP_MAX: Duration = Duration::from_secs(10);
/// The calls that `show` lists, from the latest.
const SHOWN_TOOLS_MAX: usize = 100;
const TOOL_COLUMNS: usize = 160;

#[derive(clap::Args)]
pub struct Arguments {
    /// Only those whose prompt or answer has all these words. One that ends in `*` is a word's start
    words: Vec<String>,
    /// Only those that are queued, running, complete, failed or cancelled
    #[arg(long)]
    state: Option<State>,
    /// Only those on this machine, by its name in `iop nodes`
    #[arg(long)]
    node: Option<String>,
    /// Only those that asked for this agent, or that it served
    #[arg(short, long)]
    target: Option<String>,
    /// Only those in this folder or below it, such as `.`
    #[arg(long, alias = "cwd")]
    folder: Option<PathBuf>,
    /// Only those made since then: 8h, 2d, 2026-12-24 or "2026-12-24 18:00"
    #[arg(long, value_name = "TIME", value_parser = options::past_time)]
    since: Option<Timestamp>,
    /// Only those made before then
    #[arg(long, value_name = "TIME", value_parser = options::past_time)]
    until: Option<Timestamp>,
    /// How many to list
    #[arg(short = 'n', long, default_value_t = 20, value_parser = clap::builder::RangedU64ValueParser::<usize>::new().range(1..))]
    limit: usize,
    /// List those older than this run
    #[arg(long, value_name = "RUN", value_parser = run_id)]
    before: Option<RunId>,
    #[command(flatten)]
    pub format: Format,
}

pub fn run_id(text: &str) -> Result<RunId, &'static str> {
    Some(text.trim())
        .filter(|id| !id.is_empty())
        .map(|id| RunId(id.to_owned()))
        .ok_or("`iop runs` lists the ids")
}

impl Commands<'_> {
    pub async fn runs(&self, arguments: Arguments) -> Ending {
        let Arguments { words, state, node, target, folder, since, until, limit, before, .. } = arguments;
        let folder = match folder {
            Some(folder) if self.client.has_url() => Some(folder.display().to_string()),
            folder => folder.map(|folder| absolute_folder(Some(&folder))).transpose()?,
        };
        let words = Some(words.join(" ")).filter(|words| !words.trim().is_empty());
        let filter = RunFilter { state, node, target, folder, since, until, words };
        let mut query = RunsQuery { limit, before, brief: !self.json, filter };
        // Only the one that is printed is filled.
        let (mut rows, mut values) = (Vec::new(), Vec::new());
        while query.limit > 0 {
            let page = self.client.runs(&query).await?;
            let Some(last) = page.body.runs.last() else { break };
            (query.before, query.limit) =
                (Some(last.id.clone()), query.limit.saturating_sub(page.body.runs.len()));
            if self.json {
                values.extend(page.json()["runs"].as_array_mut().map(std::mem::take).unwrap_or_default());
            } else {
                rows.extend(page.body.runs);
            }
        }
        self.program.printer.out(if self.json {
            text::json(&json!({"runs": values}))
        } else if rows.is_empty() && query.filter != RunFilter::default() {
            "No run matches.\n".to_owned()
        } else {
            tables::runs(&rows, self.now(), Stream::Out.paint(), Stream::Out.columns())
        });
        Ok(())
    }

    pub async fn conversations(&self) -> Ending {
        let mut all = Vec::<ConversationSummary>::new();
        loop {
            let before = all.last().map(|last| &last.last_run);
            let page = self.client.conversations(None, before).await?.body.conversations;
            if page.is_empty() {
                break;
            }
            all.extend(page);
        }
        self.program.printer.out(match self.json {
            true => text::json(&json!({"conversations": all})),
            false => tables::conversations(&all, self.now(), Stream::Out.paint()),
        });
        Ok(())
    }

    pub async fn show(&self, id: &RunId) -> Ending {
        let run = self.client.run(id).await?;
        let (tools, resume) = match self.json {
            true => Default::default(),
            false => (self.tools_called(&run.body).await?, self.resume_command(&run.body).await?),
        };
        self.print(&run, |run, paint| tables::run(run, &tools, resume, self.now(), paint))
    }

    /// A safe line for each call.
    async fn tools_called(&self, run: &Run) -> Result<String, Stop> {
        let (mut calls, mut earlier) = (VecDeque::new(), 0);
        self.read_events_so_far(run, |body| match body {
            Body::ToolCall { id, name, input, .. } => {
                calls.push_back((id, text::clip(&tool_call(&name, &input), TOOL_COLUMNS)));
                earlier += calls.drain(..calls.len().saturating_sub(SHOWN_TOOLS_MAX)).count();
            }
            Body::ToolResult { id, failed: true, .. } => {
                calls
                    .iter_mut()
                    .rfind(|call| call.0 == id)
                    .into_iter()
                    .for_each(|call| call.1 += " (failed)");
            }
            _ => {}
        })
        .await?;
        let left_out = (earlier > 0).then(|| format!("({earlier} earlier)"));
        Ok(left_out.into_iter().chain(calls.into_iter().map(|call| call.1)).map(|call| call + "\n").collect())
    }

    /// What opens the run's conversation in its agent's own TUI. A chat's is kept where no TUI looks.
    async fn resume_command(&self, run: &Run) -> Result<Option<String>, Stop> {
        let Some(name) = run.conversation.as_deref().filter(|_| run.agentic) else { return Ok(None) };
        let Some(conversation) = self.client.conversation(name).await? else { return Ok(None) };
        let nodes = self.client.nodes().await?.body.nodes;
        let command = || {
            let node = nodes.iter().find(|node| Some(&node.alias) == conversation.node.as_ref())?;
            let target = node.targets.iter().find(|it| Some(&it.name) == conversation.served_by.as_ref())?;
            let folder = PathBuf::from_iter(node.workspace.iter().chain(&conversation.cwd));
            if target.resume_command.is_empty() || !folder.is_absolute() {
                return None;
            }
            let words = target.resume_command.iter().chain([conversation.session.as_ref()?]);
            let (folder, command) =
                (shlex::try_quote(folder.to_str()?).ok()?, shlex::try_join(words.map(String::as_str)).ok()?);
            let is_here = self.client.local().is_some_and(|local| local.node == node.alias);
            let place = if is_here { String::new() } else { format!("  # on {}", node.alias) };
            Some(text::name(&format!("cd {folder} && {command}{place}")))
        };
        Ok(command())
    }

    pub async fn cancel(&self, id: &RunId) -> Ending {
        let mut reply = self.client.cancel(id).await?;
        if !reply.body.state.has_ended() {
            let ended = self.client.ended(id, STOP_GRACE + Duration::from_secs(2));
            reply = self.waiting("the run to stop", ended).await.unwrap_or(reply);
        }
        self.print(&reply, |run, _| {
            line(&match run.state {
                State::Cancelled => format!("Run {id} is cancelled."),
                State::Queued | State::Running => format!("Run {id} stops as soon as its node can be told."),
                ended => format!("Run {id} had already ended: {ended}."),
            })
        })
    }

    pub async fn approve(&self, id: &RunId, approval: Option<String>, allow: bool) -> Ending {
        let (approval, what) = match approval {
            Some(approval) => (approval, String::new()),
            None => {
                self.only_open_approval(id).await.map(|(approval, what)| (approval, format!(": {what}")))?
            }
        };
        self.print(&self.client.approve(id, &approval, allow).await?, |_, _| {
            line(&format!("{} {approval}{what}", if allow { "Allowed" } else { "Denied" }))
        })
    }

    /// Its id, and what it asks for.
    async fn only_open_approval(&self, id: &RunId) -> Result<(String, String), Stop> {
        let (run, mut open) = (self.client.run(id).await?.body, BTreeMap::new());
        if run.state == State::Running {
            self.read_events_so_far(&run, |body| match body {
                Body::Approval { id, tool, input } => drop(open.insert(id, format!("{tool} {input}"))),
                Body::ApprovalResult { id, .. } => drop(open.remove(&id)),
                body if body.is_ending() => open.clear(),
                _ => {}
            })
            .await?;
        }
        if open.len() > 1 {
            let list: String =
                open.iter().map(|(id, what)| format!("\n  {id}  {}", text::clip(what, 100))).collect();
            return Err(Stop::Usage(format!("run {id} has several open approvals; name one:{list}")));
        }
        open.pop_first().ok_or_else(|| Stop::Failed(format!("run {id} has no open approval")))
    }

    async fn read_events_so_far(&self, run: &Run, mut take: impl FnMut(Body)) -> Ending {
        let knows_the_last = run.last_seq.is_some() || run.state.has_ended();
        let (quiet_max, time_max) =
            if knows_the_last { (Duration::MAX, Duration::MAX) } else { (CAUGHT_UP_AFTER, CATCH_UP_MAX) };
        let (mut updates, mut is_done) = (self.client.updates(&run.id), run.last_seq == Some(0));
        let read = async {
            while !is_done && let Ok(Some(batch)) = timeout(quiet_max, updates.next()).await {
                for update in batch.map_err(Stop::Failed)? {
                    let Update::Event(event) = update else { continue };
                    is_done |= event.body.is_ending() || Some(event.seq) == run.last_seq;
                    take(event.body);
                }
            }
            Ok(())
        };
        timeout(time_max, read).await.unwrap_or(Ok(()))
    }
}
