//! What a client asks for. Its JSON form is what the edge stores, so a new field needs a default.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Approvals, RawJson, Work};
use crate::limits::TIMEOUT_SEC_DEFAULT;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Request {
    pub target: String,
    /// The latest user message. Empty where `history` ends the turn's input itself, as it does
    /// with a function's result or an image.
    pub prompt: String,
    pub node: Option<String>,
    /// False is a chat turn: no tools, files or project context. Absent is true, since a coding run
    /// that silently lost its tools would return an empty diff.
    pub agentic: bool,
    pub system: Option<String>,
    pub conversation: Option<String>,
    pub cwd: Option<String>,
    pub timeout_sec: Option<u32>,
    pub metadata: Option<RawJson>,
    /// The messages before `prompt`, oldest first.
    pub history: Vec<Message>,
    /// The caller's functions. A call of one ends the run.
    pub functions: Vec<Function>,
    pub tool_choice: ToolChoice,
    /// A JSON schema that the answer must fit; `{"type": "object"}` asks for any JSON object.
    pub response_schema: Option<RawJson>,
    /// The model API is to enforce that schema, which it can do only for some.
    pub response_strict: bool,
    pub sampling: Sampling,
    /// Fail at once where no account is online with quota left, in place of waiting for one.
    pub fail_fast: bool,
    /// Commands that an agent may run unasked, with any further arguments, and chained to nothing.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub allow: Vec<String>,
    /// In place of the profile's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approvals: Option<Approvals>,
    /// Present in a task's runs, which only the edge makes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub work: Option<Box<Work>>,
}

impl Default for Request {
    fn default() -> Self {
        Self {
            target: String::new(),
            prompt: String::new(),
            node: None,
            agentic: true,
            system: None,
            conversation: None,
            cwd: None,
            timeout_sec: None,
            metadata: None,
            history: Vec::new(),
            functions: Vec::new(),
            tool_choice: ToolChoice::Auto,
            response_schema: None,
            response_strict: false,
            sampling: Sampling::default(),
            fail_fast: false,
            allow: Vec::new(),
            approvals: None,
            work: None,
        }
    }
}

impl Request {
    pub fn new(target: impl Into<String>, prompt: impl Into<String>) -> Self {
        Self { target: target.into(), prompt: prompt.into(), ..Self::default() }
    }

    pub fn time_limit(&self) -> Duration {
        Duration::from_secs(self.timeout_sec.unwrap_or(TIMEOUT_SEC_DEFAULT).into())
    }

    /// True where a prompt in and text out is all that it takes. Any other run needs the agent's
    /// own protocol, so it gets a headless process whatever its profile says.
    pub fn is_plain(&self) -> bool {
        self.agentic
            && self.conversation.is_none()
            && self.history.is_empty()
            && self.functions.is_empty()
            && self.work.is_none()
            && !self.sets_permissions()
    }

    pub(super) fn sets_permissions(&self) -> bool {
        !self.allow.is_empty() || self.approvals.is_some()
    }

    pub(crate) fn parts(&self) -> impl Iterator<Item = &Part> {
        self.history.iter().flat_map(|message| &message.parts)
    }

    /// Every value whose shape is the caller's own.
    pub(crate) fn free_json(&self) -> impl Iterator<Item = &RawJson> {
        let inputs = self.parts().filter_map(|part| match part {
            Part::Call { input, .. } => Some(input),
            _ => None,
        });
        let schemas = self.functions.iter().map(|function| &function.parameters);
        inputs.chain(schemas).chain(&self.response_schema).chain(&self.metadata)
    }

    /// The bytes that are meant for the model.
    pub(crate) fn size_bytes(&self) -> usize {
        let json = |value: &RawJson| value.as_str().len();
        let parts = self.parts().map(|part| match part {
            Part::Text { text } | Part::Image { url: text } => text.len(),
            Part::Call { id, name, input, provider_state } => {
                id.len() + name.len() + json(input) + provider_state.as_ref().map_or(0, String::len)
            }
            Part::Result { id, output, .. } => id.len() + output.len(),
        });
        let functions =
            self.functions.iter().map(|f| f.name.len() + f.description.len() + json(&f.parameters));
        let texts =
            [&self.prompt].into_iter().chain(&self.system).chain(&self.cwd).chain(&self.sampling.stop);
        texts
            .chain(&self.allow)
            .chain(self.work.iter().flat_map(|work| &work.brief))
            .map(String::len)
            .chain(parts)
            .chain(functions)
            .chain(self.response_schema.iter().map(json))
            .sum()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    User,
    Assistant,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Message {
    pub role: Role,
    pub parts: Vec<Part>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Part {
    Text {
        text: String,
    },
    /// An `https:` or `data:` URL.
    Image {
        url: String,
    },
    /// In an assistant's message: a call of one of the caller's functions.
    Call {
        id: String,
        name: String,
        input: RawJson,
        /// That of the [`Body::ToolCall`](super::Body::ToolCall) by which the call was made.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        provider_state: Option<String>,
    },
    /// In a user's message: what the call `id` gave.
    Result {
        id: String,
        output: String,
        failed: bool,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Function {
    pub name: String,
    pub description: String,
    /// A JSON schema.
    pub parameters: RawJson,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ToolChoice {
    #[default]
    Auto,
    None,
    Required,
    Function(String),
}

/// Passed on by `provider`. The CLIs have no flags for these.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Sampling {
    pub max_tokens: Option<u32>,
    pub temperature: Option<f64>,
    pub top_p: Option<f64>,
    pub stop: Vec<String>,
}
