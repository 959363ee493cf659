//! One method for each route that the commands call, but those of tasks.

use std::time::Duration;

use async_trait::async_trait;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Client, Error, Reply, read, run_path, through_outage};
use crate::display::Control;
use crate::domain::bodies::{
    AddedNode, AddedToken, Conversations, Decided, Decision, Fleet, ListedToken, NewNode, NewRun, NewToken,
    Receivers, RemovedNode, Runs, SignInCode, Tokens, Usage,
};
use crate::domain::{ConversationSummary, Run, RunFilter, RunId};
use crate::edge::RunsQuery;
use crate::http::{Method, escape};
use crate::limits::RUNS_PAGE_MAX;

impl Client {
    pub async fn submit(&self, run: &NewRun, key: &str) -> Result<Reply<Run>, Error> {
        self.post_once("/v1/runs", run, key).await
    }

    pub async fn runs(&self, query: &RunsQuery) -> Result<Reply<Runs>, Error> {
        let RunsQuery { limit, before, brief, filter } = query.clone();
        let RunFilter { state, node, target, folder, since, until, words } = filter;
        let rest = parameters([
            ("before", before.map(|id| id.0)),
            ("state", state.map(|state| state.to_string())),
            ("node", node),
            ("target", target),
            ("folder", folder),
            ("since", since.map(|at| at.to_string())),
            ("until", until.map(|at| at.to_string())),
            ("words", words),
        ]);
        let path = format!("/v1/runs?limit={limit}{rest}");
        if brief {
            match self.get(&format!("{path}&brief=true")).await {
                // An edge of the first release refuses the parameter.
                Err(Error::Refused { status: 400, .. }) => {}
                settled => return settled,
            }
        }
        self.get(&path).await
    }

    /// The last used first.
    pub async fn conversations(
        &self,
        name: Option<&str>,
        before: Option<&RunId>,
    ) -> Result<Reply<Conversations>, Error> {
        let rest = parameters([("name", name), ("before", before.map(|id| id.0.as_str()))]);
        self.get(&format!("/v1/conversations?limit={RUNS_PAGE_MAX}{rest}")).await
    }

    /// An edge of the first release tells of none.
    pub async fn conversation(&self, name: &str) -> Result<Option<ConversationSummary>, Error> {
        match self.conversations(Some(name), None).await {
            Ok(found) => Ok(found.body.conversations.into_iter().find(|it| it.name == name)),
            Err(error) if error.is_not_found() => Ok(None),
            Err(error) => Err(error),
        }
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
        let filters = parameters([("target", target), ("node", node)]);
        self.get(&format!("/v1/usage?refresh={refresh}{filters}")).await
    }

    pub async fn tokens(&self) -> Result<Reply<Tokens>, Error> {
        self.get("/v1/tokens").await
    }

    pub async fn add_token(&self, new: &NewToken) -> Result<Reply<AddedToken>, Error> {
        self.post("/v1/tokens", new).await
    }

    pub async fn remove_token(&self, name: &str) -> Result<Reply<ListedToken>, Error> {
        read(self.send_bare(Method::DELETE, &format!("/v1/tokens/{}", escape(name))).await?).await
    }

    pub async fn new_code(&self) -> Result<Reply<SignInCode>, Error> {
        self.post("/v1/codes", &serde_json::Map::new()).await
    }

    pub async fn receivers(&self) -> Result<Reply<Receivers>, Error> {
        self.get("/v1/receivers").await
    }

    pub async fn test_receivers(&self) -> Result<Reply<Receivers>, Error> {
        self.post("/v1/receivers/test", &serde_json::Map::new()).await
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

/// Those that have a value, each after an `&`.
fn parameters<const N: usize>(all: [(&str, Option<impl AsRef<str>>); N]) -> String {
    all.into_iter().filter_map(|(name, value)| Some(format!("&{name}={}", escape(value?.as_ref())))).collect()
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
