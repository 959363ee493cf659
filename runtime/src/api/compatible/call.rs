//! The run behind one call, seen as a model's reply.

use serde_json::Value;
use tokio::sync::oneshot;

use super::ask::Ask;
use super::outflow::{Diverged, Outflow};
use super::retry;
use crate::api::{Api, ApiError};
use crate::domain::{Body, ErrorKind, Event, Failure, Finish, Request, Run, RunId, TokenUsage};
use crate::edge::{Edge, Events, Refusal, Submitted};

pub enum Step {
    Text(String),
    Done(Reply),
}

pub struct Reply {
    /// What no [`Step::Text`] has given.
    pub text: String,
    pub calls: Vec<FunctionCall>,
    pub finish: Finish,
    pub usage: TokenUsage,
}

pub struct FunctionCall {
    pub id: String,
    pub name: String,
    pub input: Value,
}

/// Dropped before the run's ending, it cancels the run.
pub struct Call {
    api: Api,
    run: RunId,
    events: Option<Events>,
    ended: Option<oneshot::Sender<()>>,
    /// Absent where text is held until the ending.
    outflow: Option<Outflow>,
    calls: Vec<FunctionCall>,
    calls_max: usize,
    agentic: bool,
    used_own_tools: bool,
    has_key: bool,
}

impl Call {
    pub async fn submit(
        api: Api,
        ask: Ask,
        key: Option<String>,
        is_retry: bool,
    ) -> Result<(Run, Self), ApiError> {
        let stream = ask.stream;
        let calls_max = if ask.single_call { 1 } else { usize::MAX };
        let request = ask.into_request()?;
        if is_retry && request.agentic && key.is_none() {
            retry::refuse_if_done(&api.edge, &request).await?;
        }
        let (ended, has_ended) = oneshot::channel();
        let (report, submitted) = oneshot::channel();
        tokio::spawn(submit_and_watch(api.edge.clone(), request, key, report, has_ended));
        let Submitted { run, has_key, .. } = submitted.await.map_err(|_| Refusal::stopping())??;

        // A CLI with tools talks between its calls of them, and only its ending tells which text was
        // the answer. A model API has no tools of its own.
        let text_is_answer = !run.agentic || retry::asks_provider(&run);
        let call = Self {
            api,
            run: run.id.clone(),
            events: None,
            ended: Some(ended),
            outflow: (stream && text_is_answer).then(Outflow::default),
            calls: Vec::new(),
            calls_max,
            agentic: run.agentic,
            used_own_tools: false,
            has_key,
        };
        Ok((run, call))
    }

    /// Safe to cancel. Nothing follows an error or [`Step::Done`].
    pub async fn next(&mut self) -> Result<Step, ApiError> {
        loop {
            let events = self.read().await.map_err(|refusal| self.cut_off(refusal))?;
            for event in events {
                if let Some(reply) = self.apply(event.body)? {
                    return Ok(Step::Done(reply));
                }
            }
            if let Some(text) = self.outflow.as_mut().and_then(Outflow::take) {
                return Ok(Step::Text(text));
            }
        }
    }

    /// The run goes on without its edge, so only a key makes it safe to ask again.
    fn cut_off(&self, refusal: Refusal) -> ApiError {
        let (cause, run) = (&refusal.cause, &self.run);
        let message =
            format!("{cause}; run {run} may still go on, so see `iop show {run}` before you ask again");
        ApiError { retry: self.has_key, message, ..refusal.into() }
    }

    async fn read(&mut self) -> Result<Vec<Event>, Refusal> {
        let events = match &mut self.events {
            Some(events) => events,
            None => self.events.insert(self.api.edge.events(&self.run, 0).await?),
        };
        events.next().await?.ok_or_else(Refusal::stopping)
    }

    fn apply(&mut self, body: Body) -> Result<Option<Reply>, ApiError> {
        if let Some(ended) = self.ended.take_if(|_| body.is_ending()) {
            let _ = ended.send(());
        }
        match (body, &mut self.outflow) {
            (Body::Delta { text }, Some(outflow)) => outflow.push(&text)?,
            (Body::Reset, Some(outflow)) => outflow.begin_again(),
            (Body::ToolCall { id, name, input, caller: true, .. }, _)
                if self.calls.len() < self.calls_max =>
            {
                self.calls.push(FunctionCall { id, name, input });
            }
            (body, _) if retry::is_own_tool(&body) => self.used_own_tools = true,
            (Body::Complete { text, finish, usage }, outflow) => {
                let text = match outflow {
                    Some(outflow) => outflow.rest_of(&text)?,
                    None => text,
                };
                return Ok(Some(Reply { text, calls: std::mem::take(&mut self.calls), finish, usage }));
            }
            (Body::Error(failure), _) => {
                let retry = self.is_worth_repeating(&failure);
                return Err(ApiError { retry, ..ApiError::of_failure(failure, self.api.clock.wall()) });
            }
            _ => {}
        }
        Ok(None)
    }

    fn is_worth_repeating(&self, failure: &Failure) -> bool {
        let may_pass = match failure.kind {
            ErrorKind::RateLimited | ErrorKind::Overloaded | ErrorKind::Unavailable => !self.used_own_tools,
            // What a dead CLI did last may never have been reported.
            ErrorKind::Crashed | ErrorKind::Interrupted => !self.agentic,
            _ => false,
        };
        // The same key would only bring this same failure.
        may_pass && !self.has_key
    }
}

/// A task of its own, so that a caller who leaves while the run is being stored still cancels it.
async fn submit_and_watch(
    edge: Edge,
    request: Request,
    key: Option<String>,
    report: oneshot::Sender<Result<Submitted, Refusal>>,
    has_ended: oneshot::Receiver<()>,
) {
    let submitted = edge.submit(request, key).await;
    // A run that an earlier call made under the same key is that caller's to cancel.
    let own = submitted.as_ref().ok().filter(|submitted| submitted.created).map(|own| own.run.id.clone());
    let _ = report.send(submitted);
    if let Some(run) = own
        && has_ended.await.is_err()
        && let Err(refusal) = edge.cancel(&run).await
    {
        tracing::warn!(%run, "its caller has gone, but the run was not cancelled: {refusal}");
    }
}

impl From<Diverged> for ApiError {
    fn from(Diverged: Diverged) -> Self {
        let message =
            "the agent began its answer again, and the new text does not continue what was sent; ask again";
        Self::new(axum::http::StatusCode::BAD_GATEWAY, ErrorKind::Agent, message)
    }
}
