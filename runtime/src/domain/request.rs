//! What a client asks for. Its JSON form is what the edge stores, so a new field needs a default.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Approvals, Attachment, RawJson, Target, Work};
use crate::limits::TIMEOUT_SEC_DEFAULT;

/// In an agent's environment: the [`Request::depth`] of the work that it delegates.
pub const DEPTH_VARIABLE: &str = "IOP_DEPTH";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Request {
    pub target: String,
    /// Further targets, in order of preference. Each works only while those before it cannot.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub fallbacks: Vec<String>,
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
    /// How long it may be queued. With this it also outwaits an account that has refused it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wait_sec: Option<u32>,
    /// How much of that passes before it may start. It is a task's back-off after a failure.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delay_sec: Option<u32>,
    /// In place of the profile's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    /// How hard the model thinks, in its agent's own word.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub effort: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub attachments: Vec<Attachment>,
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
    /// How many of iop's own agents stand between it and a person, each waiting for the next.
    #[serde(skip_serializing_if = "super::is_zero")]
    pub depth: u32,
    /// What a compatible route needs to give its reply again. Only that route reads it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub route_state: Option<RawJson>,
    /// The digest of the `chat` token that asked for it. No other such token may see the run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub asked_by: Option<String>,
}

impl Default for Request {
    fn default() -> Self {
        Self {
            target: String::new(),
            fallbacks: Vec::new(),
            prompt: String::new(),
            node: None,
            agentic: true,
            system: None,
            conversation: None,
            cwd: None,
            timeout_sec: None,
            wait_sec: None,
            delay_sec: None,
            model: None,
            effort: None,
            attachments: Vec::new(),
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
            depth: 0,
            route_state: None,
            asked_by: None,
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

    pub fn wait_limit(&self) -> Duration {
        self.wait_sec.map_or(self.time_limit(), |seconds| Duration::from_secs(seconds.into()))
    }

    /// In order of preference.
    pub fn targets(&self) -> impl Iterator<Item = &String> {
        std::iter::once(&self.target).chain(&self.fallbacks)
    }

    /// The place of an offered target in that order, if it has one.
    pub fn preference_for(&self, offered: &Target) -> Option<usize> {
        self.targets().position(|name| offered.answers_to(name))
    }

    /// Its targets, for a message.
    pub fn targets_in_words(&self) -> String {
        Vec::from_iter(self.targets().map(String::as_str)).join(" or ")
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
            && self.model.is_none()
            && self.effort.is_none()
            && self.depth == 0
            && !self.attaches_images()
    }

    pub(super) fn attaches_images(&self) -> bool {
        let attached = self.work.as_ref().and_then(|work| work.attached.as_ref());
        self.attachments.iter().any(Attachment::is_image) || attached.is_some_and(|it| it.has_images)
    }

    pub(super) fn sets_permissions(&self) -> bool {
        !self.allow.is_empty() || self.approvals.is_some()
    }

    pub(crate) fn parts(&self) -> impl Iterator<Item = &Part> {
        self.history.iter().flat_map(|message| &message.parts)
    }

    /// The URLs of the images in its history.
    pub(crate) fn images(&self) -> impl Iterator<Item = &String> {
        self.parts().flat_map(Part::images)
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
        let texts =
            [&self.prompt].into_iter().chain(&self.system).chain(&self.cwd).chain(&self.sampling.stop);
        texts
            .chain(&self.allow)
            .chain(self.work.iter().flat_map(|work| &work.brief))
            .map(String::len)
            .chain(self.parts().map(Part::size_bytes))
            .chain(self.functions.iter().map(Function::size_bytes))
            .chain(self.attachments.iter().map(Attachment::size_bytes))
            .chain(self.response_schema.iter().chain(&self.route_state).map(json))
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
        /// As in [`Part::Image`].
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        images: Vec<String>,
    },
}

impl Part {
    pub fn images(&self) -> &[String] {
        match self {
            Self::Image { url } => std::slice::from_ref(url),
            Self::Result { images, .. } => images,
            Self::Text { .. } | Self::Call { .. } => &[],
        }
    }

    pub(crate) fn images_mut(&mut self) -> &mut [String] {
        match self {
            Self::Image { url } => std::slice::from_mut(url),
            Self::Result { images, .. } => images,
            Self::Text { .. } | Self::Call { .. } => &mut [],
        }
    }

    /// Without its images.
    pub(crate) fn text_bytes(&self) -> usize {
        match self {
            Self::Text { text } => text.len(),
            Self::Image { .. } => 0,
            Self::Call { id, name, input, provider_state } => {
                id.len() + name.len() + input.as_str().len() + provider_state.as_ref().map_or(0, String::len)
            }
            Self::Result { id, output, .. } => id.len() + output.len(),
        }
    }

    fn size_bytes(&self) -> usize {
        self.text_bytes() + self.images().iter().map(String::len).sum::<usize>()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Function {
    pub name: String,
    pub description: String,
    /// A JSON schema.
    pub parameters: RawJson,
}

impl Function {
    pub(crate) fn size_bytes(&self) -> usize {
        self.name.len() + self.description.len() + self.parameters.as_str().len()
    }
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

impl ToolChoice {
    pub fn forces_call(&self) -> bool {
        matches!(self, Self::Required | Self::Function(_))
    }
}

/// Passed on by `provider`. No request is refused for a target that cannot be told one of these: a
/// node cuts the answer for `max_tokens` and `stop`, and leaves the others out.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Sampling {
    pub max_tokens: Option<u32>,
    pub temperature: Option<f64>,
    pub top_p: Option<f64>,
    pub stop: Vec<String>,
    /// Unlike [`Request::effort`], a wish: the model gets the nearest level that it has.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub effort: Option<String>,
}

impl Sampling {
    /// The levels that vendors name, from the least.
    const EFFORTS: [&str; 7] = ["none", "minimal", "low", "medium", "high", "xhigh", "max"];

    /// The wish for effort, brought within these two levels. An unknown word stays as it is.
    pub fn effort_within(&self, [least, most]: [&'static str; 2]) -> Option<&str> {
        let rank = |effort: &str| Self::EFFORTS.iter().position(|known| *known == effort);
        self.effort.as_deref().map(|effort| match rank(effort) {
            asked @ Some(_) if asked < rank(least) => least,
            asked if asked > rank(most) => most,
            _ => effort,
        })
    }
}
