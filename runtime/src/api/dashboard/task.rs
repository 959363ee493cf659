//! One task, and the tasks of a group side by side.

use maud::{Markup, html};
use serde::Deserialize;

use super::parts::{self, action, agent, excerpt, run_badge, tab, task_badge, title};
use super::{Page, Viewer, approval, diff, markdown, transcript};
use crate::api::ApiError;
use crate::api::extract::{Path, Query};
use crate::display::text::{self, clip, safe};
use crate::display::{denials, tables, task_progress};
use crate::domain::{Task, TaskId, TaskState};
use crate::edge::Refusal;

const TIMELINE_RUNS_MAX: usize = 30;
const TEXT_BYTES_MAX: usize = 16 << 10;

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum View {
    Changes,
    Activity,
}

#[derive(Deserialize)]
pub struct Choice {
    view: Option<View>,
    /// Of the diff, from 1.
    page: Option<usize>,
    /// Whose transcript is open, from 1.
    run: Option<usize>,
    before: Option<u64>,
}

pub async fn show(
    viewer: Viewer,
    Path(id): Path<TaskId>,
    Query(choice): Query<Choice>,
) -> Result<Page, ApiError> {
    let task = viewer.edge.task(id).await?;
    let is_open = task.state.is_open();
    let view =
        choice.view.unwrap_or(if is_open || task.change.is_none() { View::Activity } else { View::Changes });
    let main = match (view, &task.change) {
        (View::Activity, _) => timeline(&viewer, &task, &choice).await?,
        (View::Changes, None) => html! { .empty { p { "There is no change" @if is_open { " yet" } "." } } },
        (View::Changes, Some(change)) => html! {
            @if !task.text.is_empty() { .said #said { (excerpt(&task.text, TEXT_BYTES_MAX, markdown::render)) } }
            @if let Some(check) = &task.check { (parts::check("check", check)) }
            (diff::show(&viewer.edge, id, change, choice.page.unwrap_or(1)).await?)
        },
    };
    let changes = html! {
        "Changes" @if let Some(change) = &task.change { " " span.count { (change.stat.files_changed) } }
    };
    let activity = html! { "Activity " span.count { (task.runs.len()) } };
    let body = html! {
        header.heading {
            p.meta {
                (task_badge(&task)) span { "Task " (id) } span { (clip(&task.repository_name, 60)) }
                (viewer.ago(task.created_at))
            }
            h1 { (title(&task.prompt)) }
        }
        @if let Some(run) = task.runs.last().filter(|_| is_open) {
            (approval::cards(&viewer, Some(run)).await?.markup)
        }
        .split #split {
            section.about aria-label="About this task" { (next_steps(&task)) (facts(&task)) }
            .work {
                @if let Some(error) = task.error.as_ref().filter(|_| view == View::Changes) {
                    (viewer.failure(error))
                }
                nav.tabs #tabs aria-label="This task" {
                    (tab(changes, &format!("/tasks/{id}?view=changes"), view == View::Changes))
                    (tab(activity, &format!("/tasks/{id}?view=activity"), view == View::Activity))
                }
                section #view {
                    h2.unseen { @if view == View::Changes { "Changes" } @else { "Activity" } } (main)
                }
                (reply_form(&task))
            }
        }
    };
    let is_streaming = task.state == TaskState::Running && view == View::Activity;
    Ok(Page { is_streaming, ..Page::new(format!("Task {id}: {}", clip(&task.prompt, 60)), body) })
}

fn next_steps(task: &Task) -> Markup {
    use TaskState::*;
    let route = |verb: &str| format!("/v1/tasks/{}/{verb}", task.id);
    html! {
        @if task.state == Ready { (apply_line(task.id)) }
        .actions #actions {
            @if matches!(task.state, Failed | Cancelled | Dropped) {
                (action("Retry", "primary", &route("retry"), "{}"))
            }
            @if task.state.is_open() { (action("Cancel", "", &route("cancel"), "{}")) }
            @else if !task.state.is_settled() { (action("Drop", "", &route("drop"), "{}")) }
            @if task.settings.group.is_some() { a.button href={ "/tasks/" (task.id) "/group" } { "Compare" } }
        }
    }
}

fn apply_line(id: TaskId) -> Markup {
    html! { p.copy { code { "iop apply " (id) } button.primary type="button" data-copy { "Copy" } } }
}

fn facts(task: &Task) -> Markup {
    let settings = &task.settings;
    let lines = |lines: Vec<String>| html! { @for line in lines { p { (line) } } };
    html! { dl.facts #facts {
        dt { "Agent" } dd { (agent(task)) @if let Some(model) = &settings.model { ", " (text::line(model)) } }
        dt { "From" } dd { (task_progress::base(task)) }
        @if let Some(change) = &task.change { dt { "Change" } dd { (parts::totals(&change.stat)) } }
        dt { "Check" }
        dd { @if let Some(check) = &settings.check { code { (clip(check, 200)) } } @else { "none" } }
        dt { "Tokens" } dd { (tables::tokens(task.usage)) }
        @if !task.conflicts.is_empty() { dt { "Conflicts" } dd { (clip(&task.conflicts.join(", "), 400)) } }
        @if !task.denials.is_empty() {
            dt { "Denied" } dd { (lines(task.denials.iter().map(denials::line).collect())) }
        }
        @if !task.late.is_empty() {
            dt { "Kept aside" }
            dd { (text::count(task.late.len(), "late checkpoint")) "; see " code { "iop show " (task.id) } }
        }
    } }
}

async fn timeline(viewer: &Viewer, task: &Task, choice: &Choice) -> Result<Markup, Refusal> {
    let count = task.runs.len();
    let chosen = choice.run.unwrap_or(count).min(count).max(1);
    let last = count.min(chosen + TIMELINE_RUNS_MAX / 2);
    let first = last.saturating_sub(TIMELINE_RUNS_MAX) + 1;
    let address = |number: usize| format!("/tasks/{}?view=activity&run={number}", task.id);
    let mut items = Vec::new();
    for number in first..=last {
        let run = viewer.edge.run(&task.runs[number - 1]).await?.value;
        items.push(html! { li id={ "run-" (number) } {
            p.meta {
                a href=(address(number)) aria-current=[(number == chosen).then_some("true")] { "Run " (number) }
                (run_badge(&run))
                span { (task_progress::account(&run)) }
                @if let (Some(start), Some(end)) = (run.started_at, run.ended_at) {
                    span { (text::took(start, end)) }
                }
                (viewer.ago(run.created_at))
            }
            @if number == chosen {
                (asked(&run.prompt))
                (transcript::show(viewer, &run, choice.before, &(address(number) + "&")).await?)
            } @else {
                p.note {
                    (clip(&run.error.as_ref().map_or(run.text.clone(), |it| viewer.message(&it.message)), 200))
                }
            }
        } });
    }
    Ok(html! {
        @if first > 1 { p.omitted { a href=(address(first - 1)) { (text::count(first - 1, "earlier run")) } } }
        ol.timeline { @for item in items { (item) } }
        @if last < count { p.omitted { a href=(address(count)) { (text::count(count - last, "later run")) } } }
    })
}

/// What an agent was told, as it was typed.
pub fn asked(prompt: &str) -> Markup {
    html! { .asked { (excerpt(prompt.trim(), TEXT_BYTES_MAX, |text| html! { p.lines { (safe(text)) } })) } }
}

fn reply_form(task: &Task) -> Markup {
    html! { form.reply id={ "reply-" (task.id) } data-post={ "/v1/tasks/" (task.id) "/reply" }
        data-go={ "/tasks/" (task.id) } {
        @for reply in &task.replies { p.aside { "Waits for this run to end: " (clip(&reply.text, 200)) } }
        label for="prompt" { "Reply" }
        textarea #prompt name="prompt" rows="3" placeholder="Tell the agent what to do next" {}
        .actions #send { p.muted #comment-count data-own {} button.primary { "Send reply" } }
    } }
}

pub async fn compare(viewer: Viewer, Path(id): Path<TaskId>) -> Result<Page, ApiError> {
    let task = viewer.edge.task(id).await?;
    let alone =
        || ApiError::not_found(format!("task {id} was not started with `--each`, so it has no others"));
    let mut columns = Vec::new();
    for member in viewer.edge.tasks_of_group(task.settings.group.as_ref().ok_or_else(alone)?).await? {
        columns.push(column(&viewer, &viewer.edge.task(member.id).await?));
    }
    let body = html! {
        header.heading {
            p.meta {
                span { (text::count(columns.len(), "task")) " side by side" }
                span { (clip(&task.repository_name, 60)) }
            }
            h1 { (title(&task.prompt)) }
        }
        .columns { @for column in columns { (column) } }
    };
    Ok(Page::new(format!("Compare: {}", clip(&task.prompt, 60)), body))
}

fn column(viewer: &Viewer, task: &Task) -> Markup {
    const FILES_MAX: usize = 20;
    html! { article.card id={ "task-" (task.id) } {
        h2 { a href={ "/tasks/" (task.id) } { (agent(task)) } }
        p.meta {
            (task_badge(task)) span { "Task " (task.id) } span { (text::count(task.runs.len(), "run")) }
            @if let Some(end) = task.ended_at { span { (text::took(task.created_at, end)) } }
            span { (tables::token_count(task.usage)) " tokens" }
        }
        @if let Some(what) = &task.waiting_for { p.note { (viewer.waiting(what)) } }
        @if let Some(error) = &task.error { (viewer.failure(error)) }
        @if let Some(check) = &task.check { (parts::check(&format!("check-{}", task.id), check)) }
        @if let Some(change) = &task.change {
            ul.index { @for file in change.stat.files.iter().take(FILES_MAX) {
                li { code { (text::name(&file.path)) } (parts::lines_changed(file.added, file.removed)) }
            } }
            p {
                a href={ "/tasks/" (task.id) "?view=changes" } { "Read the diff" } ": "
                (parts::totals(&change.stat))
            }
        }
        (excerpt(&task.text, 2 << 10, markdown::render))
        @if task.state == TaskState::Ready { (apply_line(task.id)) }
    } }
}
