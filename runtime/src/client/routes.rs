//! One method for each route of runs and nodes that the commands call.

use std::time::Duration;

use async_trait::async_trait;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Client, Error, Reply, read, run_path, through_outage};
use crate::display::Control;
use crate::domain::bodies::{AddedNode, Decided, Decision, Fleet, NewNode, NewRun, RemovedNode, Runs, Usage};
use crate::domain::{Run, RunId};
use crate::http::{Method, escape};

impl Client {
    pub async fn submit(&self, run: &NewRun, key: &str) -> Result<Reply<Run>, Error> {
        self.post_once("/v1/runs", run, key).await
    }

    pub async fn runs(
        &self,
        limit: usize,
        before: Option<&RunId>,
        brief: bool,
    ) -> Result<Reply<Runs>, Error> {
        let cursor = before.map(|id| format!("&before={}", escape(&id.0))).unwrap_or_default();
        let path = format!("/v1/runs?limit={limit}{cursor}");
        if brief {
            match self.get(&format!("{path}&brief=true")).await {
                // An edge of the first release refuses the parameter.
                Err(Error::Refused { status: 400, .. }) => {}
                settled => return settled,
            }
        }
        self.get(&path).await
    }

    pub async fn run(&self, id: &RunId) -> Result<Reply<Run>, Error> {
        self.get(&run_path(id)).await
    }

    /// The run once it has ended, or as it is after `wait`.
    pub async fn ended(&self, id: &RunId, wait: Duration) -> Result<Reply<Run>, Error> {
        self.get(&format!("{}?wait={}", run_path(id), wait.as_secs())).await
    }

    pub async fn cancel(&self, id: &RunId) -> Result<Reply<Run>, Error> {
        self.post(&format!("{}/cancel", run_path(id)), &serde_json::Map::new()).await
    }

    pub async fn approve(&self, id: &RunId, approval: &str, allow: bool) -> Result<Reply<Decided>, Error> {
        self.post(&format!("{}/approvals/{}", run_path(id), escape(approval)), &Decision { allow }).await
    }

    pub async fn nodes(&self) -> Result<Reply<Fleet>, Error> {
        self.get("/v1/nodes").await
    }

    pub async fn add_node(&self, alias: &str) -> Result<Reply<AddedNode>, Error> {
        self.post("/v1/nodes", &NewNode { alias: alias.to_owned() }).await
    }

    pub async fn remove_node(&self, alias: &str) -> Result<Reply<RemovedNode>, Error> {
        read(self.send_bare(Method::DELETE, &format!("/v1/nodes/{}", escape(alias))).await?).await
    }

    pub async fn usage(
        &self,
        target: Option<&str>,
        node: Option<&str>,
        refresh: bool,
    ) -> Result<Reply<Usage>, Error> {
        let filter = |(name, value): (&str, Option<&str>)| Some(format!("&{name}={}", escape(value?)));
        let filters: String = [("target", target), ("node", node)].into_iter().filter_map(filter).collect();
        self.get(&format!("/v1/usage?refresh={refresh}{filters}")).await
    }

    pub(super) async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<Reply<T>, Error> {
        read(self.send_bare(Method::GET, path).await?).await
    }

    pub(super) async fn post<T: DeserializeOwned>(
        &self,
        path: &str,
        body: &impl Serialize,
    ) -> Result<Reply<T>, Error> {
        read(self.send(Method::POST, path, |request| request.json(body)).await?).await
    }

    /// Once the edge may have the request, this asks again until it knows; the key makes that one request.
    pub(super) async fn post_once<T: DeserializeOwned>(
        &self,
        path: &str,
        body: &impl Serialize,
        key: &str,
    ) -> Result<Reply<T>, Error> {
        let attempt = async || {
            let sent =
                self.send(Method::POST, path, |request| request.header("idempotency-key", key).json(body));
            read(sent.await?).await
        };
        match attempt().await {
            Err(Error::Broken(_) | Error::OutcomeUnknown(_) | Error::Refused { status: 502 | 504, .. }) => {
                through_outage(attempt).await
            }
            settled => settled,
        }
    }
}

#[async_trait(?Send)]
impl Control for Client {
    async fn run(&self, id: &RunId) -> Result<Run, String> {
        Client::run(self, id).await.map(|reply| reply.body).map_err(|error| error.to_string())
    }

    async fn cancel(&self, id: &RunId) -> Result<(), String> {
        through_outage(async || Client::cancel(self, id).await)
            .await
            .map(drop)
            .map_err(|error| error.to_string())
    }

    async fn approve(&self, id: &RunId, approval: &str, allow: bool) -> Result<(), String> {
        let approve = async || Client::approve(self, id, approval, allow).await;
        through_outage(approve).await.map(drop).map_err(|error| error.to_string())
    }
}
