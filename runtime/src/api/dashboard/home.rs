//! The inbox: what needs the owner, and then what runs or waits.

use maud::{Markup, html};

use super::parts::section;
use super::{Page, Viewer, approval};
use crate::api::{Api, ApiError};
use crate::display::tables::troubles;
use crate::display::text::{self, clip};
use crate::domain::{Run, RunFilter, State, Task, TaskState};
use crate::edge::{Refusal, RunsQuery, TasksQuery};

const TASKS_MAX: usize = 200;
const RUNS_MAX: usize = 20;

pub async fn show(viewer: Viewer, api: Api) -> Result<Page, ApiError> {
    let approvals = approval::cards(&viewer, None).await?;
    let tasks = viewer.edge.tasks(TasksQuery { all: false, limit: TASKS_MAX, before: None }).await?;
    let in_states = |states: &[TaskState]| {
        Vec::from_iter(states.iter().flat_map(|state| tasks.iter().filter(move |task| task.state == *state)))
    };
    let needy = [
        ("To review", in_states(&[TaskState::Ready])),
        ("Questions", in_states(&[TaskState::Unchanged])),
        ("Failed", in_states(&[TaskState::Failed])),
    ];
    let needs = approvals.count + needy.iter().map(|(_, tasks)| tasks.len()).sum::<usize>();
    let (open, cancelled) =
        (in_states(&[TaskState::Running, TaskState::Queued]), in_states(&[TaskState::Cancelled]));
    let (runs, has_more_runs) = open_runs(&viewer).await?;
    let body = html! {
        h1 { "Needs you" }
        (warnings(&viewer, &api).await?)
        @if needs == 0 { (nothing(&tasks)) }
        @if approvals.count > 0 { (section("Approvals", approvals.count, approvals.markup)) }
        @for (title, tasks) in needy.iter().filter(|(_, tasks)| !tasks.is_empty()) {
            (section(title, tasks.len(), viewer.task_rows(tasks)))
        }
        @if !open.is_empty() { (section("Tasks in progress", open.len(), viewer.task_rows(&open))) }
        @if !runs.is_empty() {
            (section("Runs in progress", runs.len(), viewer.run_rows(&Vec::from_iter(&runs))))
        }
        @if has_more_runs {
            p.omitted { "Only the newest runs are here. " a href="/history" { "History" } " has all." }
        }
        @if !cancelled.is_empty() { (section("Cancelled", cancelled.len(), viewer.task_rows(&cancelled))) }
        @if tasks.len() == TASKS_MAX {
            p.omitted {
                "Only the newest " (TASKS_MAX) " tasks are here. " a href="/history?of=tasks" { "History" }
                " has all."
            }
        }
    };
    Ok(Page::new(if needs == 0 { "Inbox".to_owned() } else { format!("({needs}) Inbox") }, body))
}

/// Those of no task, and whether there may be more.
async fn open_runs(viewer: &Viewer) -> Result<(Vec<Run>, bool), Refusal> {
    let (mut runs, mut has_more) = (Vec::new(), false);
    for state in [State::Running, State::Queued] {
        let filter = RunFilter { state: Some(state), ..RunFilter::default() };
        let page = viewer.edge.runs(RunsQuery { limit: RUNS_MAX, before: None, brief: true, filter }).await?;
        has_more |= page.len() == RUNS_MAX;
        runs.extend(page.into_iter().map(|run| run.value).filter(|run| run.task.is_none()));
    }
    Ok((runs, has_more))
}

async fn warnings(viewer: &Viewer, api: &Api) -> Result<Markup, Refusal> {
    let nodes = viewer.edge.nodes().await?;
    let offline = nodes.iter().filter(|node| !node.online).map(|node| format!("{} is offline", node.alias));
    let broken =
        nodes.iter().flat_map(|node| troubles(node, viewer.now)).map(|(it, _)| format!("{it} is failing"));
    let deaf = api.notifier.statuses().into_iter().filter(|receiver| receiver.error.is_some());
    let all =
        Vec::from_iter(offline.chain(broken).chain(deaf.map(|it| format!("{} takes no notices", it.name))));
    Ok(html! {
        @if let Some((first, rest)) = all.split_first() {
            p.callout.warn #warnings {
                (clip(first, 100))
                @if !rest.is_empty() { ", and " (text::count(rest.len(), "more problem")) }
                ". " a href="/fleet" { "See the fleet" }
            }
        }
    })
}

fn nothing(tasks: &[Task]) -> Markup {
    html! { .empty #nothing {
        h2 { "Nothing needs you" }
        @if tasks.iter().any(|task| task.state.is_open()) {
            p { "Approvals, changes to review, questions and failures will show here." }
        } @else {
            p { "Hand over work with " code { "iop task \"add a test\"" } " in a git repository, or "
                a href="/new" { "start something here" } "." }
        }
    } }
}
