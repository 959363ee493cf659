//! Clients of the HTTP API. They judge nothing: they put what they are told into the history.

mod compatible;
mod runs;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use iop::domain::usage::AccountUsage;
use iop::domain::{NodeStatus, Run};
use iop::host::Net;
use iop::http::{self, Method, Response};
use iop::limits::PROBE_TIME_MAX;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::{sleep, timeout};

use crate::addresses::{API_TOKEN, API_URL};
use crate::history::{Fact, History, Step};
use crate::plan::{ApiKind, Plan, PlannedRun};

/// After this long with no byte, a client gives its connection up.
const PATIENCE: Duration = Duration::from_secs(7);
const RETRY_PAUSE: Duration = Duration::from_millis(700);
const REPLY_BYTES_MAX: usize = 256 << 20;

pub struct Clients {
    http: http::Client,
    plan: Plan,
    history: Arc<History>,
}

/// Why a request has no good reply.
enum Failed {
    Unsent,
    /// The edge may have acted on it.
    Unanswered,
    Refused {
        status: u16,
        message: String,
    },
}

impl Failed {
    fn may_pass(&self) -> bool {
        !matches!(self, Self::Refused { status: ..500, .. })
    }
}

impl From<http::Error> for Failed {
    fn from(error: http::Error) -> Self {
        if matches!(error, http::Error::Connect { .. }) { Self::Unsent } else { Self::Unanswered }
    }
}

impl Clients {
    pub fn new(net: Arc<dyn Net>, plan: &Plan, history: &Arc<History>) -> Self {
        let http = http::Client::new(net, API_URL).expect("a valid URL");
        Self { http, plan: plan.clone(), history: history.clone() }
    }

    pub async fn planned(&self, number: usize) {
        let planned = &self.plan.runs[number];
        sleep(planned.at).await;
        match planned.api {
            ApiKind::Runs => self.run(number).await,
            ApiKind::OpenAi { .. } | ApiKind::Anthropic { .. } => self.chat(number).await,
        }
    }

    pub async fn probe(&self, at: Duration) {
        sleep(at).await;
        let asked =
            reply(self.request(Method::GET, "/v1/usage?refresh=true"), PROBE_TIME_MAX + PATIENCE).await;
        if let Ok(usage) = asked.map(|reply| field::<Vec<AccountUsage>>(reply, "usage")) {
            let read = usage.iter().filter(|account| account.error.is_none() && !account.windows.is_empty());
            self.history.record(Fact::Probed { read: read.count(), accounts: usage.len() });
        }
    }

    /// Returns once every node is online.
    pub async fn await_fleet(&self) {
        while let Ok(reply) = self.insist(|| self.request(Method::GET, "/v1/nodes")).await {
            let nodes: Vec<NodeStatus> = field(reply, "nodes");
            let online = nodes.iter().all(|node| node.online);
            self.history.record(Fact::Fleet(nodes));
            if online {
                break;
            }
            sleep(RETRY_PAUSE * 4).await;
        }
    }

    /// Lists every run, and reads the events of each that has ended.
    pub async fn audit(&self) {
        let mut runs: Vec<Run> = Vec::new();
        loop {
            let before = runs.last().map(|run| format!("?before={}", run.id)).unwrap_or_default();
            let page = self.insist(|| self.request(Method::GET, &format!("/v1/runs{before}"))).await;
            match page.map(|reply| field::<Vec<Run>>(reply, "runs")) {
                Ok(page) if !page.is_empty() => runs.extend(page),
                _ => break,
            }
        }
        let audits = runs.into_iter().filter(|run| run.state.has_ended()).map(async |run| {
            let mut events = Vec::new();
            if let Ok(mut stream) = self.events(&run.id, 0).await {
                while let Some(event) = runs::next_event(&mut stream).await {
                    events.push(event);
                }
            }
            let planned = PlannedRun::named_in(&run.prompt).next().expect("every run is in the plan");
            self.history.step(planned, Step::Audited(Box::new(run), events));
        });
        join_all(audits).await;
    }

    fn request(&self, method: Method, path: &str) -> http::Request<'_> {
        self.http.request(method, path).header("x-api-key", API_TOKEN)
    }

    /// Repeats a request until it is answered, or refused for good.
    async fn insist<'a>(&self, request: impl Fn() -> http::Request<'a>) -> Result<Value, Failed> {
        loop {
            match reply(request(), PATIENCE).await {
                Err(failed) if failed.may_pass() => sleep(RETRY_PAUSE).await,
                settled => return settled,
            }
        }
    }
}

/// The response, if its status is a good one.
async fn response(request: http::Request<'_>, patience: Duration) -> Result<Response, Failed> {
    let response = timeout(patience, request.send()).await.map_err(|_| Failed::Unanswered)??;
    match response.status() {
        status if status.is_success() => Ok(response),
        status => {
            let message = body(response).await?["error"]["message"].as_str().unwrap_or_default().to_owned();
            Err(Failed::Refused { status: status.as_u16(), message })
        }
    }
}

async fn body(response: Response) -> Result<Value, Failed> {
    let bytes =
        timeout(PATIENCE, response.bytes(REPLY_BYTES_MAX)).await.map_err(|_| Failed::Unanswered)??;
    Ok(serde_json::from_slice(&bytes).expect("the API speaks JSON"))
}

async fn reply(request: http::Request<'_>, patience: Duration) -> Result<Value, Failed> {
    body(response(request, patience).await?).await
}

fn field<T: DeserializeOwned>(mut reply: Value, name: &str) -> T {
    serde_json::from_value(reply[name].take()).unwrap_or_else(|error| panic!("`{name}` in a reply: {error}"))
}
