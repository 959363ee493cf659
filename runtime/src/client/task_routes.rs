//! One method for each route of tasks that the commands call.

use std::time::Duration;

use serde_json::Map;

use super::{Client, Error, Reply};
use crate::domain::bodies::{Applied, NewTask, Packs, TaskReply, Tasks};
use crate::domain::{CommitId, RepositoryId, Task, TaskId};

impl Client {
    pub async fn packs(&self, repository: &RepositoryId) -> Result<Reply<Packs>, Error> {
        self.get(&format!("/v1/repositories/{repository}/packs")).await
    }

    pub async fn submit_task(&self, task: &NewTask, key: &str) -> Result<Reply<Task>, Error> {
        self.post_once("/v1/tasks", task, key).await
    }

    /// One page, newest first.
    pub async fn tasks(&self, all: bool, before: Option<TaskId>) -> Result<Reply<Tasks>, Error> {
        let cursor = before.map(|id| format!("&before={id}")).unwrap_or_default();
        self.get(&format!("/v1/tasks?all={all}{cursor}")).await
    }

    pub async fn task(&self, id: TaskId) -> Result<Reply<Task>, Error> {
        self.get(&format!("/v1/tasks/{id}")).await
    }

    /// The task once it is not open, or as it is after `wait`.
    pub async fn task_ended(&self, id: TaskId, wait: Duration) -> Result<Reply<Task>, Error> {
        self.get(&format!("/v1/tasks/{id}?wait={}", wait.as_secs())).await
    }

    pub async fn reply(&self, id: TaskId, reply: &TaskReply, key: &str) -> Result<Reply<Task>, Error> {
        self.post_once(&format!("/v1/tasks/{id}/reply"), reply, key).await
    }

    pub async fn retry(&self, id: TaskId, key: &str) -> Result<Reply<Task>, Error> {
        self.post_once(&format!("/v1/tasks/{id}/retry"), &Map::new(), key).await
    }

    pub async fn cancel_task(&self, id: TaskId) -> Result<Reply<Task>, Error> {
        self.post(&format!("/v1/tasks/{id}/cancel"), &Map::new()).await
    }

    pub async fn drop_task(&self, id: TaskId) -> Result<Reply<Task>, Error> {
        self.post(&format!("/v1/tasks/{id}/drop"), &Map::new()).await
    }

    pub async fn applied(&self, id: TaskId, commit: &CommitId) -> Result<Reply<Task>, Error> {
        self.post(&format!("/v1/tasks/{id}/applied"), &Applied { commit: commit.clone() }).await
    }
}
