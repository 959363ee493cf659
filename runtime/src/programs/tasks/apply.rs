//! `iop apply`.

use serde_json::json;

use super::task_id;
use crate::client::{START_WAIT, persist};
use crate::display::{Form, View, text};
use crate::domain::{Task, TaskId, TaskState};
use crate::programs::commands::Commands;
use crate::programs::{Ending, Format, Stop, interrupts};
use crate::repository::{Destination, Outcome};

const SUBJECT_COLUMNS: usize = 72;
const NAMED_FILES_MAX: usize = 20;

#[derive(clap::Args)]
pub struct Arguments {
    #[arg(value_parser = task_id)]
    task: TaskId,
    /// Also commit it, without your own uncommitted changes
    #[arg(long)]
    commit: bool,
    /// Commit it on this new branch, and leave your files alone
    #[arg(long, value_name = "NAME", conflicts_with = "commit")]
    branch: Option<String>,
    #[command(flatten)]
    pub format: Format,
}

impl Commands<'_> {
    pub async fn apply(&self, arguments: Arguments) -> Ending {
        let id = arguments.task;
        let repository = self.repository().await?;
        let mut reply = self.client.task(id).await?;
        let task = reply.body.clone();
        if task.state.is_open() {
            return Err(Stop::Failed(format!(
                "task {id} is still {}; wait for it with `iop show {id} --follow`, or `iop cancel {id}`",
                task.state
            )));
        }
        let Some(change) = &task.change else {
            let since = if task.applied.is_some() { " since the one that is applied already" } else { "" };
            return Err(Stop::Failed(format!("task {id} has no change{since}; `iop show {id}` tells why")));
        };
        let destination = match arguments.branch {
            Some(name) => Destination::Branch { name, message: commit_message(&task.prompt) },
            None if arguments.commit => Destination::Commit { message: commit_message(&task.prompt) },
            None => Destination::Files,
        };
        let (mut interrupts, mut view) = (interrupts()?, View::new(&self.program.printer, Form::Progress));
        tokio::select! {
            biased;
            _ = interrupts.recv() => return Err(Stop::Cancelled("cancelled; nothing was changed".to_owned())),
            fetched = self.fetch(&repository, &task, &mut view) => fetched?,
        }
        view.clear();
        // Ctrl-C is caught and not heeded from here on, so that all is changed or nothing. There is
        // no spinner either, since a hook or a passphrase prompt may use the terminal.
        let outcome = repository.apply(&task, &destination).await?;
        match persist(START_WAIT, async || self.client.applied(id, &change.commit).await).await {
            Ok(applied) => reply = applied,
            Err(error) => self.program.warn(&format!(
                "the change is applied, but the edge has not recorded that: {error}\n(`iop apply {id}` again tells it)"
            )),
        }
        if let (Outcome::Applied { .. }, Some(doubt)) = (&outcome, doubt(&task)) {
            self.program.warn(&doubt);
        }
        self.program.printer.out(if self.json {
            let (files, commit) = match &outcome {
                Outcome::Applied { files, commit } => (&files[..], commit.as_ref()),
                Outcome::AlreadyApplied => (&[][..], None),
            };
            let mut value = reply.json();
            value["apply"] =
                json!({"already": outcome == Outcome::AlreadyApplied, "files": files, "commit": commit});
            text::json(&value)
        } else {
            words(id, &outcome, &destination)
        });
        Ok(())
    }
}

/// Why the change may not be what its owner takes it for.
fn doubt(task: &Task) -> Option<String> {
    let why = match (&task.settings.check, &task.check) {
        _ if !task.conflicts.is_empty() => {
            format!("may hold conflict markers, in {}", task.conflicts.join(", "))
        }
        (_, Some(check)) if !check.passed => "has failed its check".to_owned(),
        (Some(_), None) => "has not been checked".to_owned(),
        _ if matches!(task.state, TaskState::Failed | TaskState::Cancelled) => "was not finished".to_owned(),
        _ => return None,
    };
    Some(format!("the change of task {} {why}", task.id))
}

fn words(id: TaskId, outcome: &Outcome, destination: &Destination) -> String {
    let Outcome::Applied { files, commit } = outcome else {
        return format!("task {id} is applied already; nothing was changed.\n");
    };
    let commit = commit.as_ref().map(|commit| format!("{commit:.7}")).unwrap_or_default();
    let place = match destination {
        Destination::Files => "to your files".to_owned(),
        Destination::Commit { .. } => format!("as commit {commit}"),
        Destination::Branch { name, .. } => {
            format!("as commit {commit}, on the new branch {}", text::name(name))
        }
    };
    let mut shown = format!("task {id} is applied {place}: {}.\n", text::count(files.len(), "file"));
    shown.extend(files.iter().take(NAMED_FILES_MAX).map(|file| format!("  {}\n", text::name(file))));
    if files.len() > NAMED_FILES_MAX {
        shown += &format!("  and {} more\n", files.len() - NAMED_FILES_MAX);
    }
    shown
}

/// The prompt, under a subject made of its first line.
fn commit_message(prompt: &str) -> String {
    let prompt = text::safe(prompt.trim());
    let (first, rest) = prompt.split_once('\n').unwrap_or((&prompt, ""));
    let subject = text::clip(first, SUBJECT_COLUMNS);
    let body = if subject == text::line(first) { rest.trim_start_matches('\n') } else { &prompt };
    text::ended(format!("{subject}\n\n{body}").trim_end().to_owned())
}

#[test]
fn a_commit_message_has_a_short_subject_and_loses_nothing() {
    assert_eq!(commit_message(" fix it\n"), "fix it\n");
    assert_eq!(commit_message("fix it\r\nlike so\0"), "fix it\n\nlike so␀\n");
    let long = "a".repeat(100);
    assert_eq!(commit_message(&long), format!("{}…\n\n{long}\n", &long[..71]));
}
