//! The owner of a task, as a client of `/v1/tasks`.

use futures_util::future::join_all;
use iop::domain::bodies::{Applied, NewTask, TaskReply};
use iop::domain::{Task, TaskId};
use iop::http::Method;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::artifacts::Parcel;
use super::{Clients, Failed, field};
use crate::history::{Fact, Step, TaskStep};
use crate::plan::{Act, PlannedTask, When};
use crate::repository::{Commit, Patch, unpack};

impl Clients {
    pub async fn own_task(&self, number: usize) {
        let planned = &self.plan.tasks[number];
        sleep(planned.run.at).await;
        let started = join_all((0..planned.run.keyed_requests).map(|_| self.start_task(number))).await;
        let Some(id) = started.into_iter().flatten().next() else { return };
        for (position, &(when, act)) in planned.acts.iter().enumerate() {
            if let When::After(time) = when {
                sleep(time).await;
            }
            let Some(task) = self.look_at(number, id, matches!(when, When::Closed)).await else { return };
            if let Err(failed) = self.act(number, &task, position, act).await {
                self.note_task_refusal(number, Some(act), failed);
            }
        }
        self.look_at(number, id, true).await;
    }

    async fn start_task(&self, number: usize) -> Option<TaskId> {
        let (planned, (Parcel { named: base, artifacts }, _)) = (&self.plan.tasks[number], self.base(number));
        let new = json!(NewTask {
            prompt: self.plan.task_prompt(number),
            repository: format!("{:032}", planned.repository).try_into().expect("32 digits"),
            repository_name: "project".to_owned(),
            base,
            targets: planned.run.target.names(),
            settings: self.plan.task_settings(number),
        });
        loop {
            match self.post("/v1/tasks", &PlannedTask::word(number), &new, &artifacts).await {
                Ok(task) => {
                    self.note_task(number, TaskStep::Accepted(task.id));
                    return Some(task.id);
                }
                // The edge has lost an upload, or has no such target for now.
                Err(failed @ Failed::Refused { status: 404, .. }) => {
                    self.note_task_refusal(number, None, failed);
                    sleep(super::RETRY_PAUSE * 4).await;
                }
                Err(failed) => {
                    self.note_task_refusal(number, None, failed);
                    return None;
                }
            }
        }
    }

    /// `None` once the edge has no such task. A restored one may have given its id to another.
    async fn look_at(&self, number: usize, id: TaskId, until_closed: bool) -> Option<Task> {
        let path = format!("/v1/tasks/{id}{}", if until_closed { "?wait=5" } else { "" });
        loop {
            let task = match self.insist(|| self.request(Method::GET, &path)).await {
                Ok(reply) => task_in(reply),
                Err(failed) => {
                    self.note_task_refusal(number, None, failed);
                    return None;
                }
            };
            if !until_closed || !task.state.is_open() {
                return (planned_as(&task) == number).then_some(task);
            }
        }
    }

    async fn act(&self, number: usize, task: &Task, position: usize, act: Act) -> Result<(), Failed> {
        let (id, key) = (task.id, PlannedTask::key(number, position));
        let (mut reply, mut artifacts) = (TaskReply::default(), Vec::new());
        reply.prompt = PlannedTask::reply(number, position);
        if let Act::Rebase { conflicts } = act {
            let parcel = self.rebase(number, task, &format!("newer-{position}"), conflicts).await?;
            (reply.rebase, artifacts) = (Some(parcel.named), parcel.artifacts);
        }
        if let Act::Reply(Some(target)) = act {
            reply.targets = target.names();
        }
        let (route, body) = match (act, &task.change) {
            (Act::Reply(_) | Act::Rebase { .. }, _) => ("reply", json!(reply)),
            (Act::Retry, _) => ("retry", json!({})),
            (Act::Cancel, _) => ("cancel", json!({})),
            (Act::Drop, _) => ("drop", json!({})),
            (Act::Apply, Some(change)) => ("applied", json!(Applied { commit: change.commit.clone() })),
            (Act::Apply, None) => return Ok(()),
        };
        let rebase = reply.rebase.map(Box::new);
        self.note_task(number, TaskStep::Asks { id, act, key: key.clone(), rebase });

        let path = format!("/v1/tasks/{id}/{route}");
        let send = async || {
            let task = self.post(&path, &key, &body, &artifacts).await?;
            let cancelled =
                task.runs.last().filter(|_| act == Act::Cancel).and_then(|run| self.history.task_run(run));
            cancelled.into_iter().for_each(|run| self.history.step(run.number, Step::CancelAccepted));
            self.note_task(planned_as(&task), TaskStep::Granted { act, key: key.clone() });
            Ok(())
        };
        let is_keyed = matches!(route, "reply" | "retry");
        let copies = if is_keyed { self.plan.tasks[number].run.keyed_requests } else { 1 };
        join_all((0..copies).map(|_| send())).await.into_iter().collect()
    }

    async fn post(&self, path: &str, key: &str, body: &Value, artifacts: &[String]) -> Result<Task, Failed> {
        self.upload(artifacts).await?;
        self.insist(|| self.request(Method::POST, path).header("idempotency-key", key).json(body))
            .await
            .map(task_in)
    }

    /// Lists every task, and reads its change back in both forms.
    pub(super) async fn audit_tasks(&self) {
        if self.plan.tasks.is_empty() {
            return;
        }
        let Ok(listed) = self.insist(|| self.request(Method::GET, "/v1/tasks?all=true")).await else {
            return;
        };
        let audits = field::<Vec<Task>>(listed, "tasks").into_iter().map(async |listed| {
            let path = format!("/v1/tasks/{}", listed.id);
            let task = task_in(self.insist(|| self.request(Method::GET, &path)).await?);
            let diff = self.insist_on_bytes(|| self.request(Method::GET, &format!("{path}/diff"))).await?;
            let patch: Patch = serde_json::from_slice(&diff).unwrap_or_default();
            let mut commits: Vec<Commit> = Vec::new();
            for pack in
                task.base.packs.iter().map(|pack| &pack.artifact).chain(task.change.iter().map(|it| &it.pack))
            {
                commits.extend(unpack(&self.download(pack).await?).unwrap_or_default());
            }
            self.note_task(planned_as(&task), TaskStep::Audited { task: Box::new(task), patch, commits });
            Ok::<(), Failed>(())
        });
        join_all(audits).await;
    }

    fn note_task(&self, number: usize, step: TaskStep) {
        self.history.record(Fact::Task(number, step));
    }

    fn note_task_refusal(&self, number: usize, act: Option<Act>, failed: Failed) {
        if let Failed::Refused { status, message } = failed {
            self.note_task(number, TaskStep::Refused { act, status, message });
        }
    }
}

fn task_in(reply: Value) -> Task {
    serde_json::from_value(reply).expect("the reply is a task")
}

fn planned_as(task: &Task) -> usize {
    PlannedTask::named_in(&task.prompt).next().expect("every task is in the plan")
}
