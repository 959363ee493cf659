//! What several pages show.

use jiff::{Timestamp, ZonedDateTime};
use maud::{Markup, html};

use super::Viewer;
use crate::display::text::{self, clip, safe};
use crate::display::{task_progress, times};
use crate::domain::{AN_APPROVAL, CheckResult, DiffStat, ErrorKind, Failure, Run, State, Task, TaskState};

const TITLE_COLUMNS: usize = 140;
const NOTE_COLUMNS: usize = 200;

/// A prompt's first line.
pub fn title(prompt: &str) -> String {
    prompt
        .lines()
        .find(|line| !line.trim().is_empty())
        .map_or("(no text)".into(), |it| clip(it, TITLE_COLUMNS))
}

/// The start of a text, and a line that says what is left out.
pub fn excerpt(text: &str, bytes_max: usize, show: impl FnOnce(&str) -> Markup) -> Markup {
    let (kept, rest) = text.split_at(text.floor_char_boundary(bytes_max));
    html! {
        (show(kept))
        @if !rest.is_empty() { p.omitted { "Left out: " (text::size(rest.len() as u64)) " more." } }
    }
}

pub fn verbatim(text: &str) -> Markup {
    html! { pre { (safe(text)) } }
}

pub fn badge(tone: &str, word: &str) -> Markup {
    html! { span.badge.(tone) { (word) } }
}

pub fn task_badge(task: &Task) -> Markup {
    match task.state {
        _ if task.waiting_for.as_deref() == Some(AN_APPROVAL) => badge("warn", "asking"),
        TaskState::Ready => badge("good", "ready"),
        TaskState::Failed => badge("bad", "failed"),
        TaskState::Unchanged => badge("warn", "unchanged"),
        TaskState::Running => badge("busy", "running"),
        state => badge("quiet", &state.to_string()),
    }
}

pub fn run_badge(run: &Run) -> Markup {
    match run.state {
        _ if run.waiting_for.as_deref() == Some(AN_APPROVAL) => badge("warn", "asking"),
        State::Complete => badge("good", "complete"),
        State::Failed => badge("bad", "failed"),
        State::Running => badge("busy", "running"),
        state => badge("quiet", &state.to_string()),
    }
}

pub fn lines_changed(added: u64, removed: u64) -> Markup {
    html! { span.stat { span.added { "+" (added) } " " span.removed { "−" (removed) } } }
}

pub fn totals(stat: &DiffStat) -> Markup {
    html! { (text::count(stat.files_changed as usize, "file")) " " (lines_changed(stat.added, stat.removed)) }
}

pub fn check(id: &str, check: &CheckResult) -> Markup {
    html! {
        details.fold.check id=(id) open[!check.passed] {
            summary {
                @if check.passed { (badge("good", "check passed")) } @else { (badge("bad", "check failed")) }
                code { (clip(&check.command, NOTE_COLUMNS)) }
            }
            .inside {
                @if check.output.is_empty() { p.muted { "It printed nothing." } }
                @else { (verbatim(&check.output)) }
            }
        }
    }
}

/// A button that posts to a route of the API.
pub fn action(label: &str, style: &str, path: &str, body: &str) -> Markup {
    html! { form data-post=(path) data-body=(body) { button.(style) { (label) } } }
}

pub fn section(title: &str, count: usize, body: Markup) -> Markup {
    html! {
        section id=(title.to_lowercase().replace(' ', "-")) { h2 { (title) " " span.count { (count) } } (body) }
    }
}

pub fn tab(label: Markup, address: &str, is_current: bool) -> Markup {
    html! { a href=(address) aria-current=[is_current.then_some("page")] { (label) } }
}

pub fn agent(task: &Task) -> String {
    let target = task.served_by.clone().unwrap_or_else(|| task.targets.join(", "));
    text::line(&task.node.as_ref().map_or(target.clone(), |node| format!("{target} on {node}")))
}

impl Viewer {
    pub fn ago(&self, at: Timestamp) -> Markup {
        let exact = ZonedDateTime::new(at, self.zone.clone()).strftime("%F %T %Z").to_string();
        let is_recent = self.now.duration_since(at).as_secs() < 60;
        html! {
            time datetime=(at) title=(exact) {
                @if is_recent { "just now" } @else { (text::ago(at, self.now)) }
            }
        }
    }

    /// A message of the edge's, with its times on the viewer's clock.
    pub fn message(&self, message: &str) -> String {
        safe(&times::in_zone(message.trim_end(), self.now, &self.zone))
    }

    pub fn waiting(&self, what: &str) -> String {
        format!("Waiting for {}", self.message(what))
    }

    pub fn failure(&self, failure: &Failure) -> Markup {
        let shown = |message: &str| {
            html! {
                p.lines { strong { "Failed (" (failure.kind) "): " } (self.message(message)) }
            }
        };
        html! {
            @if failure.kind != ErrorKind::Cancelled {
                .callout.bad { (excerpt(&failure.message, 8 << 10, shown)) }
            }
        }
    }

    pub fn task_rows(&self, tasks: &[&Task]) -> Markup {
        let note = |task: &Task| match (&task.waiting_for, &task.error, task.state) {
            (Some(what), ..) => Some(self.waiting(what)),
            (_, Some(error), TaskState::Failed) => Some(self.message(&error.message)),
            (.., TaskState::Unchanged) => Some(task.text.clone()),
            _ => None,
        };
        html! { ul.rows { @for task in tasks { li id={ "task-" (task.id) } {
            (task_badge(task))
            .what {
                a href={ "/tasks/" (task.id) } { (title(&task.prompt)) }
                @if let Some(note) = note(task) { p.note { (clip(&note, NOTE_COLUMNS)) } }
                p.meta {
                    span { "#" (task.id) }
                    span { (clip(&task.repository_name, 40)) }
                    span { (agent(task)) }
                    @if let Some(change) = &task.change { span { (totals(&change.stat)) } }
                    @if task.state == TaskState::Ready {
                        span { @if task.check.is_some() { "check passed" } @else { "not checked" } }
                    }
                }
            }
            (self.ago(task.ended_at.filter(|_| !task.state.is_open()).unwrap_or(task.created_at)))
        } } } }
    }

    pub fn run_rows(&self, runs: &[&Run]) -> Markup {
        let note = |run: &Run| {
            let error = run.error.as_ref().filter(|_| run.state == State::Failed);
            run.waiting_for
                .as_ref()
                .map(|what| self.waiting(what))
                .or(error.map(|it| self.message(&it.message)))
        };
        html! { ul.rows { @for run in runs { li id={ "run-" (run.id) } {
            (run_badge(run))
            .what {
                a href={ "/runs/" (run.id) } { (title(&run.prompt)) }
                @if let Some(note) = note(run) { p.note { (clip(&note, NOTE_COLUMNS)) } }
                p.meta {
                    span { (run.shown_id()) }
                    span { (task_progress::account(run)) }
                    @if let Some(task) = run.task { span { "task " (task) } }
                    @if !run.agentic { span { "chat" } }
                    @if let (Some(start), Some(end)) = (run.started_at, run.ended_at) {
                        span { (text::took(start, end)) }
                    }
                }
            }
            (self.ago(run.created_at))
        } } } }
    }
}
