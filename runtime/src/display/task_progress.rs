//! A task as it happens: where it starts, its steps, and what to type once it has ended.

use super::text::{self, clip, line};
use super::{Paint, times};
use crate::domain::{CheckResult, DiffStat, Run, Task, TaskPhase, TaskState};

/// Of a failed check's output. `iop show` has all that was kept.
const OUTPUT_LINES: usize = 20;
const OUTPUT_LINE_COLUMNS: usize = 400;

pub fn heading(task: &Task, paint: Paint) -> String {
    let check =
        task.settings.check.as_ref().map_or("no check".to_owned(), |it| format!("check: {}", line(it)));
    format!("{} · from {} · {check}", paint.bold(format!("task {}", task.id)), base(task))
}

pub fn base(Task { base, applied, .. }: &Task) -> String {
    if applied.as_ref() == Some(&base.commit) {
        return "the change that you applied".to_owned();
    }
    let Some(head) = &base.head else { return "your files, which have no commit yet".to_owned() };
    let branch = base.branch.as_ref().map(|name| format!("{} at ", line(name))).unwrap_or_default();
    let drafts = if *head == base.commit { "" } else { ", with your uncommitted changes" };
    format!("{branch}{head:.7}{drafts}")
}

/// Such as `cli/claude on desk`.
pub fn account(run: &Run) -> String {
    let node = run.node.as_ref().map(|node| format!(" on {node}")).unwrap_or_default();
    line(&format!("{}{node}", run.served_by.as_ref().unwrap_or(&run.target)))
}

pub fn phase(phase: TaskPhase) -> &'static str {
    match phase {
        TaskPhase::Fetch => "fetching the repository",
        TaskPhase::Checkout => "preparing a checkout",
        TaskPhase::Setup => "running the setup",
        TaskPhase::Agent => "the agent is at work",
        TaskPhase::Check => "running the check",
    }
}

pub(super) fn checkpoint(stat: &DiffStat, columns: usize) -> String {
    if stat.files_changed == 0 {
        return "checkpoint: no change".to_owned();
    }
    let names: Vec<_> = stat.files.iter().map(|file| file.path.as_str()).collect();
    clip(&format!("checkpoint: {} ({})", totals(stat), names.join(", ")), columns)
}

pub fn totals(stat: &DiffStat) -> String {
    format!("{}, +{} −{}", text::count(stat.files_changed as usize, "file"), stat.added, stat.removed)
}

pub(super) fn check(tag: &str, check: &CheckResult, paint: Paint) -> String {
    if check.passed {
        return paint.good(format!("{tag}check passed"));
    }
    let mut shown = paint.bad(format!("{tag}check failed: {}", line(&check.command))) + "\n";
    let lines: Vec<_> = check.output.trim_end().lines().collect();
    for line in &lines[lines.len().saturating_sub(OUTPUT_LINES)..] {
        let kept = &line[..line.floor_char_boundary(OUTPUT_LINE_COLUMNS)];
        shown += &format!("    {}{}\n", text::safe(kept), if kept.len() < line.len() { "…" } else { "" });
    }
    shown
}

/// What has become of the task, and on the next line what to type. It is safe, and not painted.
pub fn ending(task: &Task) -> String {
    let change = task.change.as_ref().map(|change| totals(&change.stat));
    let kept =
        change.as_ref().map(|totals| format!("\nIts change so far is kept: {totals}.")).unwrap_or_default();
    let what = match task.state {
        TaskState::Ready => format!("is ready: {}.", change.unwrap_or_default()),
        TaskState::Unchanged => "changed nothing.".to_owned(),
        TaskState::Failed => {
            let why =
                task.error.as_ref().map(|error| format!(" ({}): {}", error.kind, error.message.trim_end()));
            format!("failed{}{kept}", text::safe(&times::localised(&why.unwrap_or_default())))
        }
        TaskState::Cancelled => format!("is cancelled.{kept}"),
        state => format!("is {state}."),
    };
    format!("task {} {what}\n  {}", task.id, next_commands(task).join(" · "))
}

pub(super) fn next_commands(task: &Task) -> Vec<String> {
    let (diff, reply) = ("diff ID", "reply ID \"…\"");
    let commands: &[_] = match task.state {
        TaskState::Queued | TaskState::Running => &["show ID --follow", "cancel ID"],
        TaskState::Ready => &[diff, "apply ID", reply],
        TaskState::Unchanged => &[reply, "drop ID"],
        TaskState::Failed | TaskState::Cancelled => &[diff, "retry ID", reply, "drop ID"],
        TaskState::Applied => &[diff, reply],
        TaskState::Dropped => &[diff, "retry ID"],
    };
    let useful = commands.iter().filter(|&&command| command != diff || task.change.is_some());
    useful.map(|command| format!("iop {}", command.replace("ID", &task.id.to_string()))).collect()
}
