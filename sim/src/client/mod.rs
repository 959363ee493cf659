//! Clients of the HTTP API. They judge nothing: they put what they are told into the history.

mod artifacts;
mod compatible;
mod feed;
mod runs;
mod tasks;

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use futures_util::TryFutureExt;
use futures_util::future::join_all;
use iop::domain::bodies::ErrorDetail;
use iop::domain::usage::AccountUsage;
use iop::domain::{NodeStatus, Run};
use iop::host::Net;
use iop::http::{self, Method, Response};
use iop::limits::PROBE_TIME_MAX;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use crate::addresses::{API_TOKEN, API_URL};
use crate::history::{Fact, History, Step};
use crate::plan::{ApiKind, Place, Plan, PlannedRun};

/// After this long with no byte, a client gives its connection up.
const PATIENCE: Duration = Duration::from_secs(7);
const RETRY_PAUSE: Duration = Duration::from_millis(700);
const REPLY_BYTES_MAX: usize = 256 << 20;

pub struct Clients {
    http: http::Client,
    plan: Plan,
    history: Arc<History>,
    /// For each reader of the feed: the last change that it has had.
    feed_cursors: Vec<Cell<u64>>,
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
        let feed_cursors = vec![Cell::new(0); plan.feed_readers.len()];
        Self { http, plan: plan.clone(), history: history.clone(), feed_cursors }
    }

    pub async fn ask_for(&self, number: usize) {
        let planned = &self.plan.runs[number];
        sleep(planned.at).await;
        match (planned.api, planned.guest_stays) {
            (ApiKind::Runs, None) => self.run(number).await,
            (ApiKind::Runs, Some(stay)) => self.run_on_guest(number, stay).await,
            (ApiKind::OpenAi { .. } | ApiKind::Anthropic { .. } | ApiKind::Responses { .. }, _) => {
                self.chat(number).await
            }
        }
    }

    /// A repeat of either request is refused where the first got through, so their replies say nothing.
    async fn run_on_guest(&self, number: usize, stay: Duration) {
        let alias = PlannedRun::guest(number);
        let _ = self.insist(|| self.request(Method::POST, "/v1/nodes").json(&json!({"alias": alias}))).await;
        let remove = async {
            sleep(stay).await;
            let _ = self.insist(|| self.request(Method::DELETE, &format!("/v1/nodes/{alias}"))).await;
        };
        tokio::join!(self.run(number), remove);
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

    /// Returns once every node of the plan is online, with no broken target.
    pub async fn await_fleet(&self) {
        let ask = || {
            self.history.record(Fact::FleetAsked);
            self.request(Method::GET, "/v1/nodes")
        };
        while let Ok(reply) = self.insist(ask).await {
            let mut nodes: Vec<NodeStatus> = field(reply, "nodes");
            nodes.retain(|node| Place::named(&node.alias).is_some());
            let is_sound =
                |node: &NodeStatus| node.online && node.targets.iter().all(|one| one.error.is_none());
            let are_sound = nodes.iter().all(is_sound);
            self.history.record(Fact::Fleet(nodes));
            if are_sound {
                break;
            }
            sleep(RETRY_PAUSE * 4).await;
        }
    }

    /// Lists every run, and reads the events of each that has ended. Then the same for tasks.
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
            if let Ok(Some(mut stream)) = until_settled(async || self.events(&run.id, 0).await).await {
                while let Some(event) = runs::next_event(&mut stream).await {
                    events.push(event);
                }
            }
            let of_task = self.history.task_run(&run.id).map(|run| run.number);
            let planned =
                of_task.or(PlannedRun::named_in(&run.prompt).next()).expect("every run is in the plan");
            self.history.step(planned, Step::Audited(Box::new(run), events));
        });
        tokio::join!(join_all(audits), self.audit_tasks());
    }

    fn request(&self, method: Method, path: &str) -> http::Request<'_> {
        self.http.request(method, path).header("x-api-key", API_TOKEN)
    }

    /// Repeats a request until it is answered, or refused for good.
    async fn insist<'a>(&self, request: impl Fn() -> http::Request<'a>) -> Result<Value, Failed> {
        self.insist_on_bytes(request).await.map(|bytes| parse(&bytes))
    }

    async fn insist_on_bytes<'a>(&self, request: impl Fn() -> http::Request<'a>) -> Result<Vec<u8>, Failed> {
        until_settled(async || response(request(), PATIENCE).and_then(bytes).await).await
    }
}

/// Tries again after each failure that may pass.
async fn until_settled<T>(ask: impl AsyncFn() -> Result<T, Failed>) -> Result<T, Failed> {
    loop {
        match ask().await {
            Err(failed) if failed.may_pass() => sleep(RETRY_PAUSE).await,
            settled => return settled,
        }
    }
}

/// The response, if its status is a good one.
async fn response(request: http::Request<'_>, patience: Duration) -> Result<Response, Failed> {
    let response = timeout(patience, request.send()).await.map_err(|_| Failed::Unanswered)??;
    match response.status() {
        status if status.is_success() => Ok(response),
        status => {
            let ErrorDetail { kind, message } = field(body(response).await?, "error");
            if kind == ErrorDetail::OUTCOME_UNKNOWN {
                return Err(Failed::Unanswered);
            }
            Err(Failed::Refused { status: status.as_u16(), message })
        }
    }
}

async fn bytes(response: Response) -> Result<Vec<u8>, Failed> {
    Ok(timeout(PATIENCE, response.bytes(REPLY_BYTES_MAX)).await.map_err(|_| Failed::Unanswered)??.to_vec())
}

fn parse(bytes: &[u8]) -> Value {
    serde_json::from_slice(bytes).expect("the API speaks JSON")
}

async fn body(response: Response) -> Result<Value, Failed> {
    bytes(response).await.map(|bytes| parse(&bytes))
}

async fn reply(request: http::Request<'_>, patience: Duration) -> Result<Value, Failed> {
    body(response(request, patience).await?).await
}

fn field<T: DeserializeOwned>(mut reply: Value, name: &str) -> T {
    serde_json::from_value(reply[name].take()).unwrap_or_else(|error| panic!("`{name}` in a reply: {error}"))
}
