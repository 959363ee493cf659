//! The `provider` adapter: a model API, called from the node.

mod anthropic;
mod calls;
mod endpoint;
mod failure;
mod object;
mod openai;
mod reply;
mod state;
#[cfg(test)]
mod tests;

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_trait::async_trait;

use self::endpoint::Endpoint;
use self::openai::TokenLimitName;
use self::reply::{Decoder, ModelReply};
use super::{Adapter, Job, Sink};
use crate::config::{ProviderApi, ProviderProfile};
use crate::domain::{Abilities, ErrorKind, Failure, Outcome, RawJson, Request, Target};
use crate::host::Host;
use crate::http::{self, Response};
use crate::limits::EVENT_BYTES_MAX;

/// A model that reasons can be silent for minutes.
const SILENCE_MAX: Duration = Duration::from_secs(600);
const ERROR_BYTES_MAX: usize = 256 << 10;

pub fn target(profile: &ProviderProfile) -> Target {
    Target {
        name: format!("provider/{}", profile.name),
        serves: profile.serves.clone(),
        model: Some(profile.model.clone()),
        abilities: Abilities {
            chat: true,
            functions: true,
            model_api: true,
            images: true,
            model: true,
            effort: true,
            ..Abilities::default()
        },
        ..Target::default()
    }
}

pub struct Provider {
    host: Host,
    accounts: Vec<Account>,
}

struct Account {
    profile: ProviderProfile,
    /// Its server has refused `max_tokens`, and taken the newer name.
    needs_max_completion_tokens: AtomicBool,
}

impl Provider {
    pub fn new(host: Host, profiles: Vec<ProviderProfile>) -> Self {
        let account = |profile| Account { profile, needs_max_completion_tokens: AtomicBool::new(false) };
        Self { host, accounts: profiles.into_iter().map(account).collect() }
    }

    async fn ask(
        &self,
        account: &Account,
        endpoint: &Endpoint,
        request: &Request,
        sink: &mut Sink,
    ) -> Outcome {
        let (response, mut decoder, mut reply): (_, Box<dyn Decoder>, _) = match account.profile.api {
            ProviderApi::OpenAi => {
                let response = self.send_openai(account, endpoint, request).await?;
                (response, Box::<openai::ChunkDecoder>::default(), ModelReply::default())
            }
            ProviderApi::Anthropic => {
                let response = self.send(anthropic::request(endpoint, request)).await?;
                let wants_object = request.response_schema.as_ref().is_some_and(RawJson::is_any_object);
                let reply = if wants_object { ModelReply::of_json_object() } else { ModelReply::default() };
                (response, Box::<anthropic::EventDecoder>::default(), reply)
            }
        };
        let mut events = response.events(EVENT_BYTES_MAX).silence_max(SILENCE_MAX);
        while !reply.closed
            && let Some(event) = events.next().await.map_err(failure::of_connection)?
        {
            if !event.data.is_empty() {
                decoder.read(&event.data, &mut reply)?;
            }
            for body in std::mem::take(&mut reply.pending) {
                sink.emit(body).await;
            }
        }
        sink.stopped_at(reply.stop_sequence.take());
        let (last, completion) =
            reply.end(&request.functions, &endpoint.origin, decoder.take_message_state())?;
        for body in last {
            sink.emit(body).await;
        }
        Ok(completion)
    }

    /// A request that is refused for the name of its token limit is sent again, with the other name.
    async fn send_openai(
        &self,
        account: &Account,
        endpoint: &Endpoint,
        request: &Request,
    ) -> Result<Response, Failure> {
        use TokenLimitName::{MaxCompletionTokens, MaxTokens};
        if !account.needs_max_completion_tokens.load(Ordering::Relaxed) {
            let asks_for_other_name = |failure: &Failure| {
                request.sampling.max_tokens.is_some()
                    && (failure.kind, failure.code) == (ErrorKind::Invalid, None)
                    && failure.message.contains(MaxCompletionTokens.as_str())
            };
            match self.send(openai::request(endpoint, request, MaxTokens)).await {
                Err(failure) if asks_for_other_name(&failure) => {}
                result => return result,
            }
        }
        let response = self.send(openai::request(endpoint, request, MaxCompletionTokens)).await?;
        account.needs_max_completion_tokens.store(true, Ordering::Relaxed);
        Ok(response)
    }

    /// Returns the response once it has begun as a stream.
    async fn send(&self, request: http::Request<'_>) -> Result<Response, Failure> {
        let answered = async {
            let response = request.send().await.map_err(failure::of_connection)?;
            let content_type = response.header("content-type").unwrap_or_default();
            let is_document = ["application/json", "text/html"].iter().any(|it| content_type.starts_with(it));
            if response.status().is_success() && !is_document {
                return Ok(response);
            }
            let head = failure::Head::of(&response, self.host.clock.wall());
            Err(head.failure(&response.bytes(ERROR_BYTES_MAX).await.unwrap_or_default()))
        };
        let silent =
            |_| Failure::new(ErrorKind::Timeout, format!("no answer came in {} s", SILENCE_MAX.as_secs()));
        tokio::time::timeout(SILENCE_MAX, answered).await.map_err(silent)?
    }
}

#[async_trait]
impl Adapter for Provider {
    async fn start(&self) -> Vec<Target> {
        let started = |Account { profile, .. }: &Account| Target {
            error: endpoint::client(&self.host, profile).err(),
            ..target(profile)
        };
        self.accounts.iter().map(started).collect()
    }

    async fn run(&self, job: Job, sink: &mut Sink) -> Outcome {
        let name = format!("provider/{}", job.profile);
        let Some(account) = self.accounts.iter().find(|account| account.profile.name == job.profile) else {
            return Err(Failure::new(ErrorKind::Invalid, format!("{name} is not on this node")).not_started());
        };
        let named = |failure: Failure| Failure { message: format!("{name}: {}", failure.message), ..failure };
        let endpoint =
            Endpoint::new(&self.host, &account.profile).map_err(|failure| named(failure.not_started()))?;
        let turn = self.ask(account, &endpoint, &job.request, sink);
        let outcome = job.stop.run_until_cancelled(turn).await.unwrap_or_else(|| Err(Failure::cancelled()));
        outcome.map_err(|failure| named(failure::without_key(failure, endpoint.key.as_deref())))
    }
}
