//! Which changes the owner is told of, and in what words.
//!
//! A notice may pass through another's server. So it has the start of a prompt, and nothing that an agent wrote.

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::Serialize;

use crate::display::text::{clip, line};
use crate::display::{task_progress, times};
use crate::domain::{ApprovalState, Change, News, NodeState, RunId, Task, TaskId, TaskState};
use crate::edge::{Edge, Refusal, RefusalKind};
use crate::host::Clock;

const PROMPT_COLUMNS: usize = 120;

/// Its JSON form is the payload that Standard Webhooks recommends.
#[derive(Clone, Debug, Serialize)]
pub struct Notice {
    /// The same each time that it is sent.
    pub id: String,
    #[serde(rename = "type")]
    pub kind: String,
    pub timestamp: Timestamp,
    pub title: String,
    pub message: String,
    pub url: String,
    /// What `/v1/events` has told. A test has none.
    pub data: Option<Change>,
}

impl Notice {
    pub const APPROVAL: &str = "approval.open";

    pub fn test(id: String, now: Timestamp, dashboard: &str) -> Self {
        let (title, message) = ("iop can reach you".to_owned(), "This is `iop notify --test`.".to_owned());
        Self {
            id,
            kind: "test".to_owned(),
            timestamp: now,
            title,
            message,
            url: format!("{dashboard}/"),
            data: None,
        }
    }

    /// `None` for a change that needs nobody. `dashboard` is where its link leads.
    pub async fn of(
        change: &Change,
        edge: &Edge,
        clock: &dyn Clock,
        dashboard: &str,
    ) -> Result<Option<Self>, Refusal> {
        let (kind, what, subject) = match &change.news {
            News::Approval { run, state: ApprovalState::Open, .. } => {
                (Self::APPROVAL.to_owned(), "needs an approval".to_owned(), Subject::run(edge, run).await?)
            }
            &News::Task { task, state } if !state.is_open() && !state.is_settled() => {
                let task = Subject::task(edge, task).await?;
                (format!("task.{state}"), ending(state, task.task.as_ref()), task)
            }
            News::Wait { run, until, .. } => {
                let zone = clock.zone().and_then(|name| TimeZone::get(&name).ok()).unwrap_or(TimeZone::UTC);
                let until = until.map(|at| format!(" until {}", times::clock_time(at, change.at, &zone)));
                let what = format!("waits for quota{}", until.unwrap_or_default());
                ("quota.wait".to_owned(), what, Subject::run(edge, run).await?)
            }
            News::Node { node, state: NodeState::Lost } => {
                ("node.lost".to_owned(), "is lost".to_owned(), Subject::node(node))
            }
            _ => return Ok(None),
        };
        Ok(Some(Self {
            // An edge that is restored from a backup gives its numbers out again.
            id: format!("ntc_{}_{}", change.seq, change.at.as_millisecond()),
            kind,
            timestamp: change.at,
            title: format!("{} {what}", subject.name),
            message: subject.about,
            url: format!("{dashboard}{}", subject.path),
            data: Some(change.clone()),
        }))
    }
}

/// The task may have gone on since, and then its details are not those of this ending.
fn ending(state: TaskState, task: Option<&Task>) -> String {
    let task = task.filter(|task| task.state == state);
    let (what, detail) = match state {
        TaskState::Ready => {
            ("is ready", task.and_then(|task| task.change.as_ref()).map(|it| task_progress::totals(&it.stat)))
        }
        TaskState::Unchanged => ("changed nothing, and may have a question", None),
        TaskState::Cancelled => ("was cancelled", None),
        _ => ("has failed", task.and_then(|task| task.error.as_ref()).map(|error| error.kind.to_string())),
    };
    detail.map_or(what.to_owned(), |detail| format!("{what} ({detail})"))
}

/// What a notice is about. One that has been pruned still has its name.
struct Subject {
    name: String,
    about: String,
    path: String,
    task: Option<Task>,
}

impl Subject {
    async fn task(edge: &Edge, id: TaskId) -> Result<Self, Refusal> {
        let task = unless_pruned(edge.task(id).await)?;
        let about = |task: &Task| {
            format!("{}: {}", clip(&task.repository_name, 40), clip(&task.prompt, PROMPT_COLUMNS))
        };
        let about = task.as_ref().map(about).unwrap_or_default();
        Ok(Self { name: format!("Task {id}"), about, path: format!("/tasks/{id}"), task })
    }

    async fn run(edge: &Edge, id: &RunId) -> Result<Self, Refusal> {
        let request = unless_pruned(edge.request(id).await)?.unwrap_or_default();
        if let Some(work) = request.work {
            return Self::task(edge, work.task).await;
        }
        let about = clip(&request.prompt, PROMPT_COLUMNS);
        Ok(Self { name: format!("Run {}", id.short()), about, path: format!("/runs/{id}"), task: None })
    }

    fn node(alias: &str) -> Self {
        let about = "It has gone offline, and has not come back.".to_owned();
        Self { name: format!("Node {}", line(alias)), about, path: "/fleet".to_owned(), task: None }
    }
}

fn unless_pruned<T>(found: Result<T, Refusal>) -> Result<Option<T>, Refusal> {
    match found {
        Err(refusal) if refusal.kind == RefusalKind::NotFound => Ok(None),
        found => found.map(Some),
    }
}
