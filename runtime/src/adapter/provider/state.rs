//! What a model API wants back with a call, in the next request of a tool loop.
//!
//! A model that reasons refuses a history whose calls lack their reasoning. It travels as the
//! `provider_state` of the call's event, and comes back as that of the call in a request's history.

use serde::{Deserialize, Serialize};

use crate::config::ProviderApi;
use crate::domain::RawJson;
use crate::http::BaseUrl;

/// Its JSON is stored with events, so a new field needs a default.
#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CallState {
    /// Anthropic's signed blocks since the call before this one.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub thinking_blocks: Vec<RawJson>,
    /// DeepSeek's reasoning for the whole message. Even an empty one must go back.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reasoning_content: Option<String>,
    /// OpenRouter's, for the whole message.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub reasoning_details: Vec<RawJson>,
    /// Holds Gemini's `thought_signature`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub extra_content: Option<RawJson>,
}

/// The server that a state came from. No other gets it, since one refuses the fields of another.
pub struct Origin(String);

impl Origin {
    pub fn new(api: ProviderApi, url: &BaseUrl) -> Self {
        let api = match api {
            ProviderApi::OpenAi => "openai",
            ProviderApi::Anthropic => "anthropic",
        };
        Self(format!("{api} {}", url.address))
    }

    pub fn encode(&self, state: &CallState) -> Option<String> {
        let encode = || serde_json::to_string(&(&self.0, state)).expect("its keys are strings");
        (*state != CallState::default()).then(encode)
    }

    /// Empty unless this same server made the call.
    pub fn decode(&self, provider_state: Option<&str>) -> CallState {
        match provider_state.map(serde_json::from_str::<(String, CallState)>) {
            Some(Ok((origin, state))) if origin == self.0 => state,
            _ => CallState::default(),
        }
    }
}
