//! The `provider` adapter: a model API, called from the node.

mod anthropic;
mod failure;
mod openai;
mod reply;
#[cfg(test)]
mod tests;

use std::time::Duration;

use async_trait::async_trait;
use serde_json::{Map, Value};

use self::reply::Reply;
use super::{Adapter, Job, Sink};
use crate::config::{ProviderApi, ProviderProfile};
use crate::domain::{Abilities, ErrorKind, Failure, Outcome, Request, Target};
use crate::host::Host;
use crate::http::{self, Client, Response};
use crate::limits::EVENT_BYTES_MAX;

/// A model that reasons can be silent for minutes.
const SILENCE_MAX: Duration = Duration::from_secs(600);
const ERROR_BYTES_MAX: usize = 256 << 10;

pub fn target(profile: &ProviderProfile) -> Target {
    Target {
        name: format!("provider/{}", profile.name),
        serves: profile.serves.clone(),
        model: Some(profile.model.clone()),
        abilities: Abilities { chat: true, functions: true, model_api: true, ..Abilities::default() },
        ..Target::default()
    }
}

pub struct Provider {
    host: Host,
    profiles: Vec<ProviderProfile>,
}

impl Provider {
    pub fn new(host: Host, profiles: Vec<ProviderProfile>) -> Self {
        Self { host, profiles }
    }

    fn client(&self, profile: &ProviderProfile) -> Result<Client, String> {
        Client::new(self.host.net.clone(), &profile.base_url).map_err(|error| format!("`base_url`: {error}"))
    }

    fn key(&self, profile: &ProviderProfile) -> Result<Option<String>, Failure> {
        let Some(variable) = &profile.api_key_env else { return Ok(None) };
        match self.host.spawner.environment().get(variable).map(|key| key.trim()) {
            Some(key) if !key.is_empty() => Ok(Some(key.to_owned())),
            // The variable's name stays out of the message, in case the key itself was written there.
            _ => Err(Failure::new(
                ErrorKind::Auth,
                "the variable that `api_key_env` names is not set on the node; set it, and start the node again",
            ).not_started()),
        }
    }

    async fn send(
        &self,
        profile: &ProviderProfile,
        key: Option<&str>,
        request: &Request,
    ) -> Result<Response, Failure> {
        let client =
            self.client(profile).map_err(|why| Failure::new(ErrorKind::Invalid, why).not_started())?;
        let call = match profile.api {
            ProviderApi::OpenAi => openai::call(&client, profile, key, request),
            ProviderApi::Anthropic => anthropic::call(&client, profile, key, request),
        };
        let answered = async {
            let response = call.send().await.map_err(failure::of_connection)?;
            if response.status().is_success() {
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
        self.profiles
            .iter()
            .map(|profile| Target { error: self.client(profile).err(), ..target(profile) })
            .collect()
    }

    async fn run(&self, job: Job, sink: &mut Sink) -> Outcome {
        let name = format!("provider/{}", job.profile);
        let Some(profile) = self.profiles.iter().find(|profile| profile.name == job.profile) else {
            return Err(Failure::new(ErrorKind::Invalid, format!("{name} is not on this node")).not_started());
        };
        let named = |failure: Failure| Failure { message: format!("{name}: {}", failure.message), ..failure };
        let key = self.key(profile).map_err(named)?;
        let turn = async {
            let response = self.send(profile, key.as_deref(), &job.request).await?;
            read_stream(profile.api, response, &job.request, sink).await
        };
        let outcome = job.stop.run_until_cancelled(turn).await.unwrap_or_else(|| Err(Failure::cancelled()));
        outcome.map_err(|failure| named(failure::without_key(failure, key.as_deref())))
    }
}

async fn read_stream(api: ProviderApi, response: Response, request: &Request, sink: &mut Sink) -> Outcome {
    let is_document = |kind: &&str| ["application/json", "text/html"].iter().any(|it| kind.starts_with(it));
    if let Some(other) = response.header("content-type").filter(is_document) {
        return Err(Failure::new(
            ErrorKind::Agent,
            format!("the answer is {other}, not a stream; check `base_url`"),
        ));
    }
    let mut events = response.events(EVENT_BYTES_MAX).silence_max(SILENCE_MAX);
    let mut reply = Reply::default();
    while !reply.closed
        && let Some(http::sse::Event { data, .. }) = events.next().await.map_err(failure::of_connection)?
    {
        match api {
            _ if data.is_empty() => {}
            ProviderApi::OpenAi => openai::read(&data, &mut reply)?,
            ProviderApi::Anthropic => anthropic::read(&data, &mut reply)?,
        }
        for body in std::mem::take(&mut reply.said) {
            sink.emit(body).await;
        }
    }
    let (calls, completion) = reply.end(&request.functions)?;
    for call in calls {
        sink.emit(call).await;
    }
    Ok(completion)
}

/// An object without its nulls and empty lists, which some servers refuse.
fn without_blanks(object: Value) -> Map<String, Value> {
    let Value::Object(mut fields) = object else { return Map::new() };
    fields.retain(|_, value| !value.is_null() && value.as_array().is_none_or(|items| !items.is_empty()));
    fields
}
