//! Starting a task on a repository that the edge has, or a chat.

use std::collections::BTreeSet;

use axum::http::{HeaderMap, StatusCode, header};
use axum::response::IntoResponse;
use maud::{Markup, html};
use serde::Deserialize;
use serde_json::json;

use super::parts::tab;
use super::{Page, Viewer};
use crate::api::extract::{self, JsonBody, Query};
use crate::api::{Api, ApiError};
use crate::config::Secret;
use crate::display::text::{self, clip};
use crate::display::{targets, task_progress};
use crate::domain::bodies::NewTask;
use crate::domain::{Approvals, CommitId, NodeStatus, Request, Task, TaskId, TaskSettings};
use crate::edge::RefusalKind;

const REPOSITORIES_MAX: usize = 50;

#[derive(Deserialize)]
pub struct Choice {
    #[serde(default)]
    chat: bool,
    repository: Option<String>,
}

pub async fn show(viewer: Viewer, Query(choice): Query<Choice>) -> Result<Page, ApiError> {
    let nodes = viewer.edge.nodes().await?;
    let latest = viewer.edge.newest_task_by_repository(REPOSITORIES_MAX).await?;
    let is_chosen = |task: &&Task| Some(task.repository.as_str()) == choice.repository.as_deref();
    let body = html! { .narrow {
        h1 { "New work" }
        nav.tabs aria-label="Kind of work" {
            (tab(html! { "Task" }, "/new", !choice.chat)) (tab(html! { "Chat" }, "/new?chat=true", choice.chat))
        }
        @if nodes.iter().all(|node| node.targets.is_empty()) {
            .empty {
                h2 { "There is no agent yet" } p { code { "iop add-node NAME" } " prints how a machine joins." }
            }
        } @else if choice.chat {
            (chat_form(&nodes))
        } @else if let Some(like) = latest.iter().find(is_chosen).or(latest.first()) {
            (task_form(&viewer, &nodes, &latest, like))
        } @else {
            .empty {
                h2 { "The edge has no repository yet" }
                p {
                    "Type " code { "iop task \"add a test\"" }
                    " in one. Later tasks on it can then start from here."
                }
            }
        }
    } };
    Ok(Page::new("New work", body))
}

fn task_form(viewer: &Viewer, nodes: &[NodeStatus], latest: &[Task], like: &Task) -> Markup {
    let settings = &like.settings;
    let body = json!({"like": like.id, "base": like.base.commit});
    let permissions = [
        (None, "As the agent's profile says"),
        (Some(Approvals::Ask), "Ask me"),
        (Some(Approvals::Edits), "Allow edits, and deny the rest"),
        (Some(Approvals::Allow), "Allow everything"),
    ];
    html! { form.fields id={ "new-task-" (like.repository) } data-post="/pages/new/task" data-body=(body) {
        label for="repository" { "Repository" }
        select #repository data-choose="/new?repository=" aria-describedby="base" {
            @for task in latest {
                option value=(task.repository) selected[task.id == like.id] { (clip(&task.repository_name, 60)) }
            }
        }
        p.muted #base {
            "Starts from " strong { (task_progress::base(like)) } ", as sent " (viewer.ago(like.created_at))
            " for "
            a href={ "/tasks/" (like.id) } { "task " (like.id) } ". For newer files, type " code { "iop task" }
            " in the repository."
        }
        label for="prompt" { "What is to be done" }
        textarea #prompt name="prompt" rows="6" required {}
        (target_choice(nodes, true, like.targets.first()))
        label for="check" { "Check" }
        input #check name="check" value=[&settings.check] placeholder="A command that must pass"
            autocapitalize="off" spellcheck="false";
        @if settings.setup.is_some() || !settings.allow.is_empty() { p.muted {
            "As in that task"
            @if let Some(setup) = &settings.setup { ", the setup is " code { (clip(setup, 200)) } }
            @if !settings.allow.is_empty() { ", it may run " code { (clip(&settings.allow.join(", "), 400)) } }
            "."
        } }
        label for="approvals" { "When the agent needs permission" }
        select #approvals name="approvals" {
            @for (value, label) in permissions {
                option value=(value.map(|it| it.to_string()).unwrap_or_default()) { (label) }
            }
        }
        .actions { button.primary { "Start the task" } }
    } }
}

fn chat_form(nodes: &[NodeStatus]) -> Markup {
    html! { form.fields #new-chat data-post="/pages/new/chat" {
        (target_choice(nodes, false, None))
        label for="prompt" { "Your message" }
        textarea #prompt name="prompt" rows="6" required {}
        p.muted { "A chat has no tools, and sees no files." }
        .actions { button.primary { "Send" } }
    } }
}

fn target_choice(nodes: &[NodeStatus], agentic: bool, preferred: Option<&String>) -> Markup {
    let able = nodes.iter().flat_map(|node| &node.targets).filter(|target| agentic || target.abilities.chat);
    let names: BTreeSet<_> = able.flat_map(|target| target.serves.iter().chain([&target.name])).collect();
    let default = targets::default(nodes, None, agentic).map(|target| &target.name);
    let chosen = preferred.filter(|name| names.contains(name)).or(default);
    html! {
        label for="target" { "Agent" }
        select #target name="target" {
            @for name in names { option value=(name) selected[Some(name) == chosen] { (text::line(name)) } }
        }
    }
}

#[derive(Deserialize)]
pub struct TaskForm {
    /// The task whose base and settings it takes.
    like: TaskId,
    /// The base that the page named.
    base: CommitId,
    prompt: String,
    target: String,
    check: Option<String>,
    approvals: Option<Approvals>,
}

pub async fn start_task(
    api: Api,
    headers: HeaderMap,
    JsonBody(form): JsonBody<TaskForm>,
) -> Result<impl IntoResponse, ApiError> {
    let Task { repository, repository_name, base, settings, .. } = api.edge.task(form.like).await?;
    if base.commit != form.base {
        let refusal = RefusalKind::Conflict.because(format!("task {} has another base by now", form.like));
        return Err(refusal.advise("read which, and start the task again").into());
    }
    let TaskSettings { setup, allow, rounds, .. } = settings;
    let (check, approvals) = (form.check.filter(|check| !check.trim().is_empty()), form.approvals);
    let settings = TaskSettings { setup, allow, rounds, check, approvals, ..TaskSettings::default() };
    let new = NewTask {
        prompt: form.prompt,
        repository,
        repository_name,
        base,
        targets: vec![form.target],
        settings,
    };
    let (task, _) = api.edge.submit_task(new, extract::idempotency_key(&headers)?).await?;
    Ok((StatusCode::CREATED, [(header::LOCATION, format!("/tasks/{}", task.id))]))
}

#[derive(Deserialize)]
pub struct ChatForm {
    prompt: String,
    target: String,
}

pub async fn start_chat(
    api: Api,
    headers: HeaderMap,
    JsonBody(ChatForm { prompt, target }): JsonBody<ChatForm>,
) -> Result<impl IntoResponse, ApiError> {
    let (key, nodes) = (extract::idempotency_key(&headers)?, api.edge.nodes().await?);
    let remembers = nodes
        .iter()
        .flat_map(|it| &it.targets)
        .any(|it| it.answers_to(&target) && it.abilities.conversations);
    // A form that is sent again must ask for the very same run.
    let unique = hex::encode(Secret(key.clone().unwrap_or_else(|| api.host.random.token())).digest());
    let conversation = remembers.then(|| format!("chat-{unique:.12}"));
    let run = api
        .edge
        .submit(Request { agentic: false, conversation, ..Request::new(target, prompt) }, key)
        .await?
        .run;
    Ok((StatusCode::CREATED, [(header::LOCATION, format!("/runs/{}", run.id))]))
}
