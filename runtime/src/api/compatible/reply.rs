//! The run behind one request, seen as a model's reply.

use serde_json::Value;
use tokio::sync::oneshot;

use super::sent_text::{Diverged, SentText};
use super::{call_ids, retry};
use crate::api::{Api, ApiError};
use crate::domain::{Body, ErrorKind, Event, Failure, Finish, Request, Run, RunId, State, TokenUsage};
use crate::edge::{Edge, Events, Refusal, Submitted};

pub struct Call {
    pub request: Request,
    pub streamed: bool,
    /// The caller takes at most one call of a function in a reply.
    pub single_call: bool,
    pub key: Option<String>,
    /// The client has sent it again by itself.
    pub is_retry: bool,
}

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
    pub stop_sequence: Option<String>,
}

pub struct FunctionCall {
    pub id: String,
    pub name: String,
    pub input: Value,
}

impl FunctionCall {
    fn of(run: &RunId, seq: u64, body: Body) -> Option<Self> {
        let Body::ToolCall { id, name, input, caller: true, provider_state } = body else { return None };
        let id = provider_state.and_then(|_| call_ids::of_event(run, seq)).unwrap_or(id);
        Some(Self { id, name, input })
    }
}

impl Reply {
    /// That of an earlier run, if it has completed.
    pub async fn stored(edge: &Edge, run: &Run) -> Result<Option<Self>, Refusal> {
        if run.state != State::Complete {
            return Ok(None);
        }
        let (mut events, mut calls) = (edge.events(&run.id, 0).await?, Vec::new());
        while let Some(page) = events.next().await? {
            for Event { seq, body, .. } in page {
                match body {
                    Body::Complete { text, finish, usage, stop_sequence } => {
                        return Ok(Some(Self { text, calls, finish, usage, stop_sequence }));
                    }
                    body => calls.extend(FunctionCall::of(&run.id, seq, body)),
                }
            }
        }
        Ok(None)
    }
}

/// Dropped before the run's ending, it cancels the run.
pub struct PendingReply {
    api: Api,
    run: RunId,
    events: Option<Events>,
    ended: Option<oneshot::Sender<()>>,
    /// Absent where text is held until the ending.
    sent_text: Option<SentText>,
    /// A tool was used since the last text, which the next text therefore replaces.
    after_tool: bool,
    calls: Vec<FunctionCall>,
    calls_max: usize,
    agentic: bool,
    used_own_tools: bool,
    has_key: bool,
}

impl PendingReply {
    pub async fn submit(api: Api, call: Call) -> Result<(Run, Self), ApiError> {
        let Call { mut request, streamed, single_call, key, is_retry } = call;
        let calls_max = if single_call { 1 } else { usize::MAX };
        call_ids::restore(&api.edge, &mut request.history).await?;
        if is_retry && request.agentic && key.is_none() {
            retry::refuse_if_done(&api.edge, &request).await?;
        }
        let (ended, has_ended) = oneshot::channel();
        let (report, submitted) = oneshot::channel();
        tokio::spawn(submit_and_watch(api.edge.clone(), request, key, report, has_ended));
        let Submitted { run, has_key, .. } = submitted.await.map_err(|_| Refusal::stopping())??;

        // A CLI with tools talks between its calls of them, and only its ending tells which text was
        // the answer. A model API has no tools of its own.
        let streams_text =
            streamed && (!run.agentic || retry::stays_on_providers(&api.edge, &run).await == Ok(true));
        let reply = Self {
            api,
            run: run.id.clone(),
            events: None,
            ended: Some(ended),
            sent_text: streams_text.then(SentText::default),
            after_tool: false,
            calls: Vec::new(),
            calls_max,
            agentic: run.agentic,
            used_own_tools: false,
            has_key,
        };
        Ok((run, reply))
    }

    /// Safe to cancel. Nothing follows an error or [`Step::Done`].
    pub async fn next(&mut self) -> Result<Step, ApiError> {
        loop {
            let events = self.read().await.map_err(|refusal| self.cut_off(refusal))?;
            for event in events {
                if let Some(reply) = self.apply(event)? {
                    return Ok(Step::Done(reply));
                }
            }
            if let Some(text) = self.sent_text.as_mut().and_then(SentText::take) {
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

    fn apply(&mut self, Event { seq, body, .. }: Event) -> Result<Option<Reply>, ApiError> {
        if body.is_ending()
            && let Some(ended) = self.ended.take()
        {
            let _ = ended.send(());
        }
        self.used_own_tools |= retry::is_own_tool(&body);
        self.after_tool |= matches!(body, Body::ToolCall { .. } | Body::ToolResult { .. });
        match (body, &mut self.sent_text) {
            (Body::Delta { text }, Some(sent_text)) => {
                if std::mem::take(&mut self.after_tool) {
                    sent_text.begin_again();
                }
                sent_text.push(&text)?;
            }
            (Body::Reset, Some(sent_text)) if !self.after_tool => sent_text.begin_again(),
            (body @ Body::ToolCall { .. }, _) if self.calls.len() < self.calls_max => {
                self.calls.extend(FunctionCall::of(&self.run, seq, body));
            }
            (Body::Complete { text, finish, usage, stop_sequence }, sent_text) => {
                let text = match sent_text {
                    Some(sent_text) => {
                        if self.after_tool && finish != Finish::ToolCalls {
                            sent_text.begin_again();
                        }
                        sent_text.end()?;
                        sent_text.take().unwrap_or_default()
                    }
                    None => text,
                };
                return Ok(Some(Reply {
                    text,
                    calls: std::mem::take(&mut self.calls),
                    finish,
                    usage,
                    stop_sequence,
                }));
            }
            (Body::Error(failure), _) => {
                let retry = self.is_worth_repeating(&failure);
                return Err(ApiError { retry, ..ApiError::of_failure(failure, self.api.host.clock.wall()) });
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
