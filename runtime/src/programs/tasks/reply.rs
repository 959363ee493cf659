//! `iop reply`.

use super::task_id;
use crate::client::Reply;
use crate::display::{View, text};
use crate::domain::bodies::{Rebase, TaskReply};
use crate::domain::{Task, TaskId};
use crate::programs::commands::Commands;
use crate::programs::{Ending, Format, Stop, interrupts};

#[derive(clap::Args)]
pub struct Arguments {
    #[arg(value_parser = task_id)]
    task: TaskId,
    /// What to do next. Absent: read from stdin, unless with --rebase. A last word `-` adds stdin to it
    prompt: Vec<String>,
    /// Go on with another agent, or with several in order of preference
    #[arg(short, long = "target", value_name = "TARGET", value_delimiter = ',')]
    targets: Vec<String>,
    /// First move the change onto your files as they are now; the agent settles any conflict
    #[arg(long)]
    rebase: bool,
    /// Print the task's id, and do not wait
    #[arg(long)]
    detach: bool,
    /// Makes the command safe to repeat: with the same key it replies once
    #[arg(long)]
    key: Option<String>,
    #[command(flatten)]
    pub format: Format,
}

impl Commands<'_> {
    pub async fn reply(&self, arguments: Arguments) -> Ending {
        let Arguments { task: id, prompt, targets, rebase, detach, key, .. } = arguments;
        // Before the prompt, which may have to be typed.
        let task = self.client.task(id).await?.body;
        let prompt = if rebase && prompt.is_empty() { String::new() } else { self.task_prompt(&prompt)? };
        let targets = targets.iter().map(|name| name.trim().to_owned()).collect();
        let reply = TaskReply { prompt, targets, rebase: None };
        let key = key.unwrap_or_else(|| self.program.host.random.token());
        let (mut interrupts, mut view) = (interrupts()?, self.task_view());
        let send = async {
            match rebase {
                true => self.rebase(&task, reply, &key, &mut view).await,
                false => Ok(view.during("the edge", self.client.reply(id, &reply, &key)).await?),
            }
        };
        let task = tokio::select! {
            biased;
            _ = interrupts.recv() => {
                view.interrupted();
                return Err(Stop::Cancelled(format!("stopped; `iop show {id}` tells whether the edge has the reply")));
            }
            task = send => task?,
        };
        view.clear();
        self.warn_of_unread_input(&mut view);
        if !task.body.replies.is_empty() {
            view.note("the reply waits for the current run to end");
        }
        if detach {
            return self.print(&task, |task, _| task.id.to_string());
        }
        self.follow_to_end(&task.body, &mut view, &mut interrupts).await
    }

    async fn rebase(
        &self,
        task: &Task,
        mut reply: TaskReply,
        key: &str,
        view: &mut View,
    ) -> Result<Reply<Task>, Stop> {
        let id = task.id;
        if task.state.is_open() {
            return Err(Stop::Failed(format!(
                "task {id} is still {}, so its change cannot be moved; wait for it, or `iop cancel {id}`",
                task.state
            )));
        }
        let repository = self.repository().await?;
        self.check_targets(&reply.targets, None).await?;
        self.fetch(&repository, task, view).await?;
        let snapshot = view.during("git to read your files", repository.snapshot(None)).await?;
        let mut chain = self.client.packs(&repository.id).await?.body.packs;
        loop {
            let packed =
                view.during("git to pack the repository", repository.pack(&snapshot, &chain)).await?;
            // Before any upload, so that nothing of an unrelated repository is sent.
            let moved = view.during("git to move the change", repository.rebase(task, &packed.base)).await?;
            self.upload(&Vec::from_iter(packed.upload.into_iter().chain(moved.uploads)), view).await?;
            let conflicts =
                moved.conflicts.iter().map(|path| text::name(path)).collect::<Vec<_>>().join(", ");
            reply.rebase = Some(Rebase {
                from: task.change.as_ref().map(|change| change.commit.clone()),
                base: packed.base,
                change: moved.change,
                conflicts: moved.conflicts,
            });
            match view.during("the edge", self.client.reply(id, &reply, key)).await {
                // The edge has pruned a pack of the chain since it named it.
                Err(error) if error.is_not_found() && !chain.is_empty() => chain.clear(),
                Err(error) => return Err(error.into()),
                Ok(task) => {
                    let left = if conflicts.is_empty() {
                        "no conflict".to_owned()
                    } else {
                        format!("conflicts in {conflicts}")
                    };
                    view.note(&format!("moved the change onto your files, with {left}"));
                    return Ok(task);
                }
            }
        }
    }
}
