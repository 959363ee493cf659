//! Tasks, as the commands list, compare and show them.

use jiff::Timestamp;

use super::tables::{self, PROMPT_COLUMNS_MIN, PROMPT_COLUMNS_PIPED, facts, section, tokens, when};
use super::task_progress::{self, account, next_commands, totals};
use super::text::{self, clip, line, safe};
use super::{Paint, Table, denials, times};
use crate::config::RepositoryConfig;
use crate::domain::{AN_APPROVAL, DiffStat, ErrorKind, Role, Run, Task, TaskMessage, TaskState, TokenUsage};

const NAME_COLUMNS: usize = 24;

/// What needs the owner comes first, and the totals last. `tasks` are newest first.
pub fn tasks(tasks: &[Task], now: Timestamp, paint: Paint, columns: Option<usize>) -> String {
    let mut tasks = Vec::from_iter(tasks);
    tasks.sort_by_key(|task| group(task));
    let header = ["TASK", "STATE", "REPOSITORY", "TARGET", "CHANGE", "CREATED", "TOKENS", "NEEDS", "PROMPT"];
    let mut table = Table::new(paint, header);
    for task in &tasks {
        table.push([
            task.id.to_string(),
            state(task.state, paint),
            clip(&task.repository_name, NAME_COLUMNS),
            target(task),
            change(task),
            text::ago(task.created_at, now),
            tables::token_count(task.usage),
            tables::note(needs(task), &task.denials, columns),
            clip(&task.prompt, columns.unwrap_or(PROMPT_COLUMNS_PIPED)),
        ]);
    }
    if let Some(columns) = columns {
        let (repository, target, change, created, tokens) = (2, 3, 4, 5, 6);
        table.fit(columns, 2 * PROMPT_COLUMNS_MIN, &[created, tokens, repository, change, target]);
    }
    let counts = tasks
        .chunk_by(|a, b| group(a) == group(b))
        .map(|same| format!("{} {}", same.len(), group(same[0]).1));
    let usage = tasks.iter().fold(TokenUsage::default(), |sum, task| sum.plus(task.usage));
    let (count, counts) = (text::count(tasks.len(), "task"), Vec::from_iter(counts).join(", "));
    format!("{}\n{count}: {counts} · tokens: {}\n", table.render(), tokens(usage))
}

/// Its place in the list, and its word in the totals.
fn group(task: &Task) -> (u8, String) {
    let place = match task.state {
        _ if task.waiting_for.as_deref() == Some(AN_APPROVAL) => {
            return (0, "waiting for an approval".to_owned());
        }
        TaskState::Unchanged => 1,
        TaskState::Failed => 2,
        TaskState::Ready => 3,
        TaskState::Cancelled => 4,
        TaskState::Running => 5,
        TaskState::Queued => 6,
        TaskState::Applied => 7,
        TaskState::Dropped => 8,
    };
    (place, task.state.to_string())
}

/// What the task waits for, from its owner or from anything else.
fn needs(task: &Task) -> Option<String> {
    Some(match (task.state, &task.error) {
        (TaskState::Queued | TaskState::Running, _) => return task.waiting_for.clone(),
        (TaskState::Applied | TaskState::Dropped, _) => return None,
        (TaskState::Ready, _) => "a review".to_owned(),
        (TaskState::Unchanged, _) => "a reply".to_owned(),
        (TaskState::Failed, Some(error)) if error.kind == ErrorKind::Check => format!("a reply ({error})"),
        (TaskState::Failed, Some(error)) => format!("a retry ({})", tables::why(error)),
        (TaskState::Failed | TaskState::Cancelled, _) => "a retry".to_owned(),
    })
}

/// The tasks of one `--each`.
pub fn comparison(tasks: &[&Task], paint: Paint, columns: Option<usize>) -> String {
    let header = ["TASK", "TARGET", "STATE", "CHANGE", "CHECK", "RUNS", "TOOK", "TOKENS", "SAID"];
    let mut table = Table::new(paint, header);
    for task in tasks {
        let said = task.error.as_ref().map_or(&task.text, |error| &error.message);
        table.push([
            task.id.to_string(),
            target(task),
            state(task.state, paint),
            change(task),
            task.check.as_ref().map_or("-".to_owned(), |check| verdict(check.passed, paint)),
            task.runs.len().to_string(),
            task.ended_at.map_or("-".to_owned(), |end| text::took(task.created_at, end)),
            tokens(task.usage),
            clip(said, columns.unwrap_or(PROMPT_COLUMNS_PIPED)),
        ]);
    }
    if let Some(columns) = columns {
        let (runs, tokens) = (5, 7);
        table.fit(columns, PROMPT_COLUMNS_MIN, &[tokens, runs]);
    }
    table.render()
}

/// All that is known of one task. `runs` are its latest.
pub fn task(task: &Task, runs: &[Run], now: Timestamp, paint: Paint) -> String {
    let settings = &task.settings;
    let check = settings.check.as_deref().map(|command| match &task.check {
        Some(check) => format!("{}: {}", line(command), verdict(check.passed, paint)),
        None => format!("{}: not run", line(command)),
    });
    let list = |items: &[String]| (!items.is_empty()).then(|| line(&items.join(", ")));
    let mut shown = facts(
        paint,
        [
            ("task", Some(task.id.to_string())),
            ("state", Some(state(task.state, paint))),
            ("waiting for", task.waiting_for.as_deref().map(|what| line(&times::localised(what)))),
            ("repository", Some(line(&task.repository_name))),
            ("folder", (!settings.folder.is_empty()).then(|| line(&settings.folder))),
            ("from", Some(task_progress::base(task))),
            ("target", list(&task.targets)),
            ("model", settings.model.as_deref().map(line)),
            ("effort", settings.effort.as_deref().map(line)),
            ("setup", settings.setup.as_deref().map(line)),
            ("check", check),
            ("allow", list(&settings.allow)),
            ("conflicts", list(&task.conflicts)),
            ("created", Some(when(task.created_at, now))),
            ("tokens", Some(tokens(task.usage))),
            ("error", task.error.as_ref().map(|error| safe(&tables::why(error)))),
        ],
    );
    let failed_check = task.check.as_ref().filter(|check| !check.passed);
    let sections = [
        ("Prompt", safe(&task.prompt)),
        ("Since then", messages(task, paint)),
        ("Answer", safe(&task.text)),
        ("Replies that wait", task.replies.iter().map(|it| message(it, paint)).collect()),
        ("Runs", self::runs(task, runs, now, paint)),
        ("Change", task.change.as_ref().map(|change| files(&change.stat, paint)).unwrap_or_default()),
        ("The end of the check's output", failed_check.map(|check| safe(&check.output)).unwrap_or_default()),
        ("Denied", task.denials.iter().map(|denial| denials::line(denial) + "\n").collect()),
        ("Late checkpoints, which are kept and not used", late(task)),
        ("Next", next_commands(task).join(" · ")),
    ];
    shown.extend(sections.map(|(title, body)| section(paint, title, &body)));
    shown
}

/// All but the agent's last words, which have a section of their own.
fn messages(task: &Task, paint: Paint) -> String {
    let earlier = match task.messages.split_last() {
        Some((last, earlier)) if last.role == Role::Assistant => earlier,
        _ => &task.messages,
    };
    earlier.iter().map(|it| message(it, paint)).collect()
}

fn message(message: &TaskMessage, paint: Paint) -> String {
    let (who, said) = match message.role {
        Role::User if message.text.is_empty() => ("you:", "(go on)"),
        Role::User => ("you:", message.text.trim()),
        Role::Assistant => ("agent:", message.text.trim()),
    };
    format!("{} {}\n", paint.dim(who), safe(said).replace('\n', "\n  "))
}

fn runs(task: &Task, runs: &[Run], now: Timestamp, paint: Paint) -> String {
    let mut table = Table::new(paint, ["#", "RUN", "STATE", "AGENT", "TOOK"]);
    let left_out = task.runs.len().saturating_sub(runs.len());
    for (index, run) in runs.iter().enumerate() {
        let kind = run.error.as_ref().map(|error| error.kind).filter(|&kind| kind != ErrorKind::Cancelled);
        table.push([
            (left_out + index + 1).to_string(),
            line(run.shown_id()),
            tables::state(run.state, paint) + &kind.map(|kind| format!(" ({kind})")).unwrap_or_default(),
            account(run),
            run.started_at.map_or("-".to_owned(), |start| text::took(start, run.ended_at.unwrap_or(now))),
        ]);
    }
    table.render()
}

/// A line for each file, and one for the totals.
pub fn files(stat: &DiffStat, paint: Paint) -> String {
    let digits = |count: u64| count.to_string().len();
    let width = stat.files.iter().map(|file| digits(file.added.max(file.removed)) + 1).max().unwrap_or(0);
    let mut shown = String::new();
    for file in &stat.files {
        let added = paint.good(format!("{:>width$}", format!("+{}", file.added)));
        let removed = paint.bad(format!("{:>width$}", format!("−{}", file.removed)));
        shown += &format!("{added} {removed}  {}", text::name(&file.path));
        if file.path == RepositoryConfig::FILE {
            shown += &paint.warn("  (sets what later tasks run, so read this change)");
        }
        shown.push('\n');
    }
    let unlisted = stat.files_changed.saturating_sub(stat.files.len() as u64);
    if unlisted > 0 {
        shown += &paint.dim(format!("and {unlisted} more\n"));
    }
    shown + &totals(stat) + "\n"
}

fn late(task: &Task) -> String {
    let lines = task.late.iter().map(|late| {
        let (commit, stat) = (&late.checkpoint.commit, totals(&late.checkpoint.stat));
        format!("from {}: {stat} · iop diff {} --late {commit:.12}\n", line(&late.node), task.id)
    });
    lines.collect()
}

fn target(task: &Task) -> String {
    line(&task.served_by.clone().unwrap_or_else(|| task.targets.join(",")))
}

fn change(task: &Task) -> String {
    task.change.as_ref().map_or("-".to_owned(), |change| totals(&change.stat))
}

fn verdict(passed: bool, paint: Paint) -> String {
    if passed { paint.good("passed") } else { paint.bad("failed") }
}

fn state(state: TaskState, paint: Paint) -> String {
    match state {
        TaskState::Ready => paint.good(state),
        TaskState::Failed => paint.bad(state),
        TaskState::Queued | TaskState::Running | TaskState::Unchanged => paint.warn(state),
        TaskState::Cancelled | TaskState::Applied | TaskState::Dropped => paint.dim(state),
    }
}
