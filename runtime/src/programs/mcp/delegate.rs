//! What each tool does.

use std::time::Duration;

use tokio::time::Instant;

use super::tools::{Ask, Call, Cancel, ReadDiff, Reply, StartTask, Wait};
use crate::display::{Form, Paint, View, quota, tables, task_tables};
use crate::domain::bodies::{NewRun, TaskReply};
use crate::domain::{Finish, RunId, Task, TaskId};
use crate::limits::DEPTH_MAX;
use crate::programs::Stop;
use crate::programs::commands::Commands;

/// Clients often cut a call at 60 s.
const WAIT_MAX: Duration = Duration::from_secs(45);
/// Clients cut a longer result, or put it in a file.
const PAGE_BYTES: usize = 48 << 10;

type Told = Result<String, Stop>;

pub struct Delegate<'a> {
    pub commands: Commands<'a>,
    /// That of the work which it starts.
    pub depth: u32,
}

enum Work {
    Task(TaskId),
    Run(RunId),
}

impl Delegate<'_> {
    pub async fn carry_out(&self, call: Call) -> Told {
        let deadline = Instant::now() + WAIT_MAX;
        let view = &mut View::new(&self.commands.program.printer, Form::Progress);
        match self.depth {
            0 => self.commands.find_or_start_edge(view).await?,
            // On a node, a second iop would have limits of its own.
            _ => self.commands.find_edge(view).await?,
        }
        match call {
            Call::ListTargets(_) => self.list_targets().await,
            Call::Ask(ask) => self.ask(ask, deadline).await,
            Call::StartTask(StartTask { prompt, target }) => {
                self.check_depth()?;
                let task =
                    self.commands.task_for_agent(prompt, Vec::from_iter(target), self.depth, view).await?;
                Ok(format!("Started task {0}. Call `wait` with task {0}, and then `read_diff`.", task.id))
            }
            Call::Wait(wait) => self.wait(wait, deadline).await,
            Call::ReadDiff(page) => self.read_diff(page).await,
            Call::Reply(reply) => self.reply(reply, view).await,
            Call::Cancel(cancel) => self.cancel(cancel).await,
        }
    }

    fn check_depth(&self) -> Result<(), Stop> {
        if self.depth > DEPTH_MAX {
            return Err(Stop::Usage(format!(
                "agents may delegate only to a depth of {DEPTH_MAX}, which your own work has; do this yourself"
            )));
        }
        Ok(())
    }

    /// Work that stands above this agent may be waiting for it, and is not its to steer.
    fn check_is_below(&self, depth: u32) -> Result<(), Stop> {
        let refusal =
            || Stop::Usage("that work stands above yours; name work that you have handed over".to_owned());
        (depth >= self.depth).then_some(()).ok_or_else(refusal)
    }

    async fn own_work(&self, task: Option<u32>, run: Option<String>) -> Result<Work, Stop> {
        let client = &self.commands.client;
        let (depth, work) = match (task.map(TaskId), run.map(RunId)) {
            (Some(id), None) => (client.task(id).await?.body.settings.depth, Work::Task(id)),
            (None, Some(id)) => (client.run(&id).await?.body.options.depth, Work::Run(id)),
            _ => return Err(Stop::Usage("name either `task` or `run`".to_owned())),
        };
        self.check_is_below(depth).map(|()| work)
    }

    async fn list_targets(&self) -> Told {
        let (client, now, plain) = (&self.commands.client, self.commands.now(), Paint::default());
        let (fleet, usage) = (client.nodes().await?.body, client.usage(None, None, false).await?.body.usage);
        let quota = quota::table(&usage, now, &jiff::tz::TimeZone::system(), plain);
        Ok(format!("{}\n{quota}", tables::nodes(&fleet.nodes, &fleet.version, now, plain)))
    }

    async fn ask(&self, Ask { target, prompt, system }: Ask, deadline: Instant) -> Told {
        self.check_depth()?;
        let depth = (self.depth > 0).then_some(self.depth);
        let new = NewRun { target, prompt, system, agentic: Some(false), depth, ..NewRun::default() };
        let run = self.commands.client.submit(&new, &self.commands.program.host.random.token()).await?.body;
        self.answer(&run.id, deadline.saturating_duration_since(Instant::now())).await
    }

    async fn answer(&self, id: &RunId, wait: Duration) -> Told {
        let run = self.commands.client.ended(id, wait).await?.body;
        let id = run.shown_id().to_owned();
        match (run.error, run.finish) {
            (Some(failure), _) => Err(Stop::Failed(format!("run {id} ended as {}: {failure}", failure.kind))),
            (_, Some(Finish::Length)) => Ok(run.text + "\n\n(The model's limit cut this answer short.)"),
            (_, Some(_)) => Ok(run.text),
            (_, None) => {
                let why = run.waiting_for.map(|what| format!(", and waits for {what}")).unwrap_or_default();
                Ok(format!("No answer yet: run {id} is {}{why}. Call `wait` with that run.", run.state))
            }
        }
    }

    async fn wait(&self, Wait { task, run, seconds }: Wait, deadline: Instant) -> Told {
        let work = self.own_work(task, run).await?;
        let wait = seconds
            .map_or(WAIT_MAX, Duration::from_secs)
            .min(deadline.saturating_duration_since(Instant::now()));
        match work {
            Work::Run(id) => self.answer(&id, wait).await,
            Work::Task(id) => Ok(describe(&self.commands.client.task_ended(id, wait).await?.body)),
        }
    }

    async fn read_diff(&self, ReadDiff { task, offset }: ReadDiff) -> Told {
        let client = &self.commands.client;
        let task = client.task(TaskId(task)).await?.body;
        let heading = format!("Task {} is {}", task.id, task.state);
        let Some(change) = &task.change else { return Ok(format!("{heading}, and has no change.")) };
        let (start, mut download) = (offset.unwrap_or(0), client.download(&change.patch));
        let (mut page, mut to_skip) = (Vec::new(), start);
        while page.len() <= PAGE_BYTES
            && let Some(piece) = download.next().await?
        {
            page.extend_from_slice(piece.get(to_skip..).unwrap_or_default());
            to_skip = to_skip.saturating_sub(piece.len());
        }
        let mut more = String::new();
        if page.len() > PAGE_BYTES {
            page.truncate(memchr::memrchr(b'\n', &page[..PAGE_BYTES]).map_or(PAGE_BYTES, |at| at + 1));
            more = format!(
                "\nThere is more, of {} bytes in all: go on at offset {}.",
                change.patch.bytes,
                start + page.len()
            );
        }
        Ok(format!("{heading}.\n\n{}{more}", String::from_utf8_lossy(&page)))
    }

    async fn reply(&self, Reply { task, prompt }: Reply, view: &mut View) -> Told {
        self.check_depth()?;
        let id = TaskId(task);
        let task = self.commands.client.task(id).await?.body;
        self.check_is_below(task.settings.depth)?;
        if !self.commands.is_within_agents_reach(&task, view).await? {
            return Err(Stop::Usage(format!(
                "task {id} is on another repository, or may do more than one that you could start; ask its owner to reply"
            )));
        }
        let (reply, key) =
            (TaskReply { prompt, ..TaskReply::default() }, self.commands.program.host.random.token());
        self.commands.client.reply(id, &reply, &key).await?;
        Ok(format!("Task {id} has your reply. Call `wait` with task {id}."))
    }

    async fn cancel(&self, Cancel { task, run }: Cancel) -> Told {
        let client = &self.commands.client;
        Ok(match self.own_work(task, run).await? {
            Work::Task(id) => describe(&client.cancel_task(id).await?.body),
            Work::Run(id) => {
                let run = client.cancel(&id).await?.body;
                let state =
                    if run.state.has_ended() { run.state.to_string() } else { "being stopped".to_owned() };
                format!("Run {} is {state}.", run.shown_id())
            }
        })
    }
}

/// Unlike `iop show`, it suggests no command, since those are the owner's.
fn describe(task: &Task) -> String {
    let mut parts = vec![format!("Task {} is {}.", task.id, task.state)];
    parts.extend(task.waiting_for.iter().map(|what| format!("It waits for {what}.")));
    parts.extend(task.error.iter().map(|failure| format!("Why: {failure}")));
    parts.extend((!task.text.is_empty()).then(|| format!("Its agent said last:\n{}", task.text)));
    parts.extend(task.change.iter().map(|change| task_tables::files(&change.stat, Paint::default())));
    let outcome = match (&task.check, &task.change) {
        _ if task.state.is_open() => "It is still open, so call `wait` again.".to_owned(),
        (_, None) => "It has no change.".to_owned(),
        (None, _) => "Nothing has checked its change, which `read_diff` gives.".to_owned(),
        (Some(check), _) if check.passed => {
            format!("`{}` passed on its change, which `read_diff` gives.", check.command)
        }
        (Some(check), _) => format!("`{}` failed on its change:\n{}", check.command, check.output),
    };
    parts.push(outcome);
    parts.join("\n\n")
}
