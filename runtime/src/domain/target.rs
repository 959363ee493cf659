//! What a node offers.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// A target's name, which is `adapter/model`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TargetName<'a> {
    pub adapter: &'a str,
    /// The profile's name, or the name that a pool `serves`.
    pub model: &'a str,
}

impl<'a> TargetName<'a> {
    /// `None` for a short name, which is the model alone.
    pub fn parse(name: &'a str) -> Option<Self> {
        name.split_once('/').map(|(adapter, model)| Self { adapter, model })
    }

    /// The short form of a name, which may be short already.
    pub fn model_of(name: &'a str) -> &'a str {
        Self::parse(name).map_or(name, |name| name.model)
    }

    pub fn has_adapter(name: &'a str, adapter: &str) -> bool {
        Self::parse(name).is_some_and(|name| name.adapter == adapter)
    }
}

/// One profile on one node, which makes it one account.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Target {
    /// `adapter/model`.
    pub name: String,
    /// A further name, which accounts share to be routed between. It is `adapter/model` too.
    pub serves: Option<String>,
    /// The vendor's model that the profile asks for.
    pub model: Option<String>,
    pub cli_version: Option<String>,
    pub abilities: Abilities,
    /// Targets of one node with the same value use one login, and so have one quota.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub login: Option<String>,
    /// Its owner pays for use beyond the plan, so an empty window does not stop its work.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub extra_usage: bool,
    /// No task starts on it with less than this left of a quota window.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reserve_percent: Option<u32>,
    /// The words of the command that opens its agent's own TUI on a session, whose id comes last.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub resume_command: Vec<String>,
    /// Why its profile did not start. Such a target gets no runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Abilities {
    pub chat: bool,
    pub conversations: bool,
    /// The caller's functions can be offered to the model.
    pub functions: bool,
    /// It is a model API, which is passed `tool_choice`, a response schema and images as they are.
    pub model_api: bool,
    /// Its node sees to `tool_choice` and a response schema, by asking in words and checking the answer.
    pub checked_answers: bool,
    /// Plain runs take turns on one long-lived process, and share its history.
    pub shared_process: bool,
    /// The node can ask the account for its quota.
    pub quota: bool,
    /// A run can attach images, choose the model, and set the effort.
    pub images: bool,
    pub model: bool,
    pub effort: bool,
}

impl Target {
    pub fn answers_to(&self, name: &str) -> bool {
        self.name == name || self.serves.as_deref() == Some(name)
    }
}

/// What a node's build understands beyond the first release. An older node skips a field or a frame
/// that it does not know, so the edge sends it none that matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Capability {
    /// The `provider_state` of a call in a request's history.
    ProviderState,
    /// It answers `CompareFolders`.
    CompareFolders,
    /// A request's `allow` and `approvals`.
    Permissions,
    /// A request's `work`.
    Tasks,
    /// A request's `model`, `effort` and attachments.
    RunOptions,
    /// The `images` of a function's result.
    ResultImages,
    /// A request's `depth`.
    Delegation,
}

impl Capability {
    /// Those of this build.
    pub const ALL: [Self; 7] = [
        Self::ProviderState,
        Self::CompareFolders,
        Self::Permissions,
        Self::Tasks,
        Self::RunOptions,
        Self::ResultImages,
        Self::Delegation,
    ];
}

/// What an agent may do without its owner.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Approvals {
    /// Edits inside the working folder are allowed; what else needs permission is denied.
    #[default]
    Edits,
    /// What needs permission is an `approval` event, which a client answers.
    Ask,
    Allow,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeStatus {
    pub alias: String,
    /// Ready for runs.
    pub online: bool,
    pub version: Option<String>,
    pub running: usize,
    pub targets: Vec<Target>,
    /// Where its runs work, unless they name a folder.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub workspace: Option<String>,
    /// Why the node's last start failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub resting: Vec<Rest>,
}

/// An account that keeps failing, and so gets no run that a sound one could take.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rest {
    pub target: String,
    /// When it is next tried.
    pub until: Timestamp,
    /// Its latest failure.
    pub reason: String,
}
