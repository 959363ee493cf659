//! Earlier responses, rebuilt from their runs. They are no conversation, since they can branch.

use std::collections::BTreeMap;

use axum::http::StatusCode;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::tools::Origin;
use crate::api::ApiError;
use crate::api::compatible::chat_request::ChatRequest;
use crate::api::compatible::reply::{FunctionCall, Reply};
use crate::domain::{Message, Part, RawJson, Request, Role, Run, RunId};
use crate::edge::{Edge, Refusal, RefusalKind};

/// What a run's request does not say of its response. It is stored, so a new field needs a default.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct RouteState {
    /// The system prompt begins with the `instructions`, which no later response inherits.
    pub instructions_bytes: usize,
    pub previous_response_id: Option<String>,
    /// The caller has asked for it not to be stored. Its run is, like any other.
    pub is_hidden: bool,
    pub single_call: bool,
    pub origins: BTreeMap<String, Origin>,
}

impl RouteState {
    pub fn of(request: &Request) -> Option<Self> {
        serde_json::from_str(request.route_state.as_ref()?.as_str()).ok()
    }

    pub fn to_json(&self) -> RawJson {
        json!(self).into()
    }

    /// The instructions, and the system messages after them.
    pub fn split_system<'a>(&self, request: &'a Request) -> (&'a str, &'a str) {
        let system = request.system.as_deref().unwrap_or_default();
        let (instructions, rest) = system.split_at_checked(self.instructions_bytes).unwrap_or_default();
        (instructions, rest.trim_start_matches('\n'))
    }
}

pub fn response_id(run: &RunId) -> String {
    format!("resp_{run}")
}

pub fn message_id(run: &RunId) -> String {
    format!("msg_{run}")
}

pub fn call_item_id(run: &RunId, index: usize) -> String {
    format!("fc_{run}_{index}")
}

pub struct Stored {
    pub run: Run,
    pub request: Request,
    /// Absent unless the run has completed.
    pub reply: Option<Reply>,
    state: RouteState,
}

impl Stored {
    pub async fn find(edge: &Edge, id: &str) -> Result<Option<Self>, Refusal> {
        let Some(run) = run(edge, id.strip_prefix("resp_")).await? else { return Ok(None) };
        let request = edge.request(&run.id).await?;
        let Some(state) = RouteState::of(&request).filter(|state| !state.is_hidden) else { return Ok(None) };
        let mut reply = Reply::stored(edge, &run).await?;
        reply.iter_mut().filter(|_| state.single_call).for_each(|reply| reply.calls.truncate(1));
        Ok(Some(Self { run, request, reply, state }))
    }

    pub async fn previous(edge: &Edge, id: &str) -> Result<Self, ApiError> {
        let error = match Self::find(edge, id).await? {
            Some(stored) if stored.reply.is_some() => return Ok(stored),
            Some(Self { run, .. }) => ApiError::invalid(format!(
                "the response {id} is {}, and has no answer to go on from; name one that has",
                run.state
            )),
            None => ApiError::new(StatusCode::BAD_REQUEST, "previous_response_not_found", not_found(id)),
        };
        Err(error.about("previous_response_id"))
    }

    /// Adds all that was said, and the answer.
    pub fn go_on_in(self, chat: &mut ChatRequest) {
        chat.system.push(self.state.split_system(&self.request).1.to_owned());
        let Request { history, prompt, .. } = self.request;
        let output = self.reply.into_iter().flat_map(|Reply { text, calls, .. }| {
            [Part::Text { text }].into_iter().chain(calls.into_iter().map(Part::from))
        });
        chat.messages.extend(history.into_iter().chain([
            Message { role: Role::User, parts: vec![Part::Text { text: prompt }] },
            Message { role: Role::Assistant, parts: output.collect() },
        ]));
    }
}

pub fn not_found(id: &str) -> String {
    format!(
        "there is no response {id:.64}; it had `store: false`, or is older than `keep_runs_days`, so send the history"
    )
}

/// What the id of an output item stands for.
pub async fn item(edge: &Edge, id: &str) -> Result<Part, ApiError> {
    let call = id.strip_prefix("fc_").and_then(|rest| rest.rsplit_once('_'));
    let reply = match run(edge, call.map(|(run, _)| run).or(id.strip_prefix("msg_"))).await? {
        Some(run) => Reply::stored(edge, &run).await?,
        None => None,
    };
    let part = reply.and_then(|Reply { text, calls, .. }| match call {
        Some((_, index)) => calls.into_iter().nth(index.parse().ok()?).map(Part::from),
        None => Some(Part::Text { text }),
    });
    part.ok_or_else(|| {
        ApiError::invalid(format!("there is no item {id:.64}; send the item itself")).about("input")
    })
}

async fn run(edge: &Edge, id: Option<&str>) -> Result<Option<Run>, Refusal> {
    let Some(id) = id else { return Ok(None) };
    match edge.run(&RunId(id.to_owned())).await {
        Err(refusal) if refusal.kind == RefusalKind::NotFound => Ok(None),
        found => Ok(Some(found?.value)),
    }
}

impl From<FunctionCall> for Part {
    fn from(FunctionCall { id, name, input }: FunctionCall) -> Self {
        Self::Call { id, name, input: input.into(), provider_state: None }
    }
}
