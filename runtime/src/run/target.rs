//! What a node offers.

use serde::{Deserialize, Serialize};

use super::{ErrorKind, Failure, Part, Request, ToolChoice};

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
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Abilities {
    pub chat: bool,
    pub conversations: bool,
    /// The caller's functions can be offered to the model.
    pub functions: bool,
    /// `tool_choice`, a response schema and images, which only a model API takes.
    pub model_api: bool,
    /// Plain runs take turns on one long-lived process, and share its history.
    pub shared_process: bool,
    /// The node can ask the account for its quota.
    pub quota: bool,
}

impl Target {
    pub fn answers_to(&self, name: &str) -> bool {
        self.name == name || self.serves.as_deref() == Some(name)
    }

    /// Refuses what this target cannot honour, naming the field that asks for it.
    pub fn accepts(&self, request: &Request) -> Result<(), Failure> {
        let can = self.abilities;
        let has_image = request
            .history
            .iter()
            .flat_map(|message| &message.parts)
            .any(|part| matches!(part, Part::Image { .. }));
        let why = if !request.agentic && !can.chat {
            "cannot serve a chat turn (`agentic: false`): iop does not know its command, so it cannot \
             turn its tools off. Set the profile's `agent`, or `toolless: true` if it has no tools"
        } else if request.conversation.is_some() && !can.conversations {
            "cannot keep a `conversation`; leave that out, or use a profile with an agent"
        } else if !request.functions.is_empty() && !can.functions {
            "cannot be given `tools`; use Claude Code, Codex or a provider profile"
        } else if request.tool_choice != ToolChoice::Auto && !can.model_api {
            "cannot honour `tool_choice`; leave it at auto, or use a provider profile"
        } else if request.response_schema.is_some() && !can.model_api {
            "cannot honour `response_format`; leave it out, or use a provider profile"
        } else if has_image && !can.model_api {
            "cannot be given images in `messages`; send text, or use a provider profile"
        } else {
            return Ok(());
        };
        Err(Failure::new(ErrorKind::Unsupported, format!("{} {why}", self.name)))
    }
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
    /// Why the node's last start failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}
