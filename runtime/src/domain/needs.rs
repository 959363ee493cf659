//! What a request needs of a target and of its node.

use std::collections::BTreeSet;

use super::{Capability, ErrorKind, Failure, Function, Part, Request, Target, ToolChoice};

/// All that decides which accounts can take a request. The queue groups runs by it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Needs {
    chat: bool,
    conversation: bool,
    functions: bool,
    tool_choice: bool,
    response_schema: bool,
    /// It forces a call of one function, whose input can be asked for as a schema.
    one_call: bool,
    images: bool,
    image_urls: bool,
    attached_images: bool,
    model: bool,
    effort: bool,
    checkout: bool,
    /// See [`Request::is_plain`].
    pub plain: bool,
    pub depth: u32,
    /// A node that lacks one of these would ignore a field of the request.
    pub capabilities: BTreeSet<Capability>,
}

/// A field of a request that a target cannot honour.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unsupported {
    pub field: &'static str,
    pub cause: String,
    pub advice: &'static str,
}

impl Request {
    pub fn needs(&self) -> Needs {
        // Every field is named, so that a new one does not compile until it has been considered here.
        let Self {
            agentic,
            conversation,
            functions,
            tool_choice,
            response_schema,
            work,
            model,
            effort,
            attachments,
            depth,
            route_state: _,
            asked_by: _,
            history: _,
            target: _,
            fallbacks: _,
            wait_sec: _,
            delay_sec: _,
            prompt: _,
            node: _,
            system: _,
            cwd: _,
            timeout_sec: _,
            metadata: _,
            response_strict: _,
            sampling: _,
            fail_fast: _,
            allow: _,
            approvals: _,
        } = self;
        let capability = |part: &Part| match part {
            Part::Call { provider_state: Some(_), .. } => Some(Capability::ProviderState),
            Part::Result { images, .. } if !images.is_empty() => Some(Capability::ResultImages),
            _ => None,
        };
        let permissions = self.sets_permissions().then_some(Capability::Permissions);
        let has_attachments =
            !attachments.is_empty() || work.as_ref().is_some_and(|it| it.attached.is_some());
        let options =
            (model.is_some() || effort.is_some() || has_attachments).then_some(Capability::RunOptions);
        Needs {
            chat: !agentic,
            conversation: conversation.is_some(),
            functions: !functions.is_empty(),
            tool_choice: *tool_choice != ToolChoice::Auto,
            response_schema: response_schema.is_some(),
            one_call: self.only_call().is_some(),
            images: self.images().next().is_some(),
            image_urls: self.images().any(|url| !url.starts_with("data:")),
            depth: *depth,
            attached_images: self.attaches_images(),
            model: model.is_some(),
            effort: effort.is_some(),
            checkout: work.is_some(),
            plain: self.is_plain(),
            capabilities: self
                .parts()
                .filter_map(capability)
                .chain(permissions)
                .chain(options)
                .chain(work.as_ref().map(|_| Capability::Tasks))
                .chain((*depth > 0).then_some(Capability::Delegation))
                .collect(),
        }
    }

    /// The function that the model must call, if it has no choice of which.
    pub fn only_call(&self) -> Option<&Function> {
        match (&self.tool_choice, &self.functions[..]) {
            (ToolChoice::Required, [only]) => Some(only),
            (ToolChoice::Function(name), all) => all.iter().find(|function| function.name == *name),
            _ => None,
        }
    }
}

impl Target {
    pub fn accepts(&self, request: &Request) -> Result<(), Unsupported> {
        self.meets(&request.needs())
    }

    pub fn meets(&self, needs: &Needs) -> Result<(), Unsupported> {
        let Needs {
            chat,
            conversation,
            functions,
            tool_choice,
            response_schema,
            one_call,
            images,
            image_urls,
            attached_images,
            model,
            effort,
            checkout,
            plain: _,
            depth: _,
            capabilities: _,
        } = *needs;
        let can = self.abilities;
        let (field, cause, advice) = if chat && !can.chat {
            (
                "agentic",
                "cannot serve a chat turn (`agentic: false`): iop does not know its command, so it cannot \
                 turn its tools off",
                "set the profile's `agent`, or `toolless: true` if it has no tools",
            )
        } else if conversation && !can.conversations {
            ("conversation", "cannot keep a `conversation`", "leave that out, or use a profile with an agent")
        } else if functions && !can.functions && !(one_call && can.checked_answers) {
            (
                "tools",
                "cannot be given `tools`",
                "use Claude Code, Codex or a provider profile, or force one function with `tool_choice`",
            )
        } else if tool_choice && !can.model_api && !can.checked_answers {
            ("tool_choice", "cannot honour `tool_choice`", "leave it at auto, or upgrade iop on its node")
        } else if response_schema && !can.model_api && !can.checked_answers {
            (
                "response_format",
                "cannot honour `response_format` or `output_config.format`",
                "leave it out, or upgrade iop on its node",
            )
        } else if images && !can.model_api && !can.images {
            (
                "messages",
                "cannot be given images in `messages`",
                "use Claude Code, Codex, Gemini CLI, opencode or a provider profile, on an up-to-date node",
            )
        } else if image_urls && !can.model_api {
            (
                "messages",
                "cannot be given the address of an image in `messages`, since iop fetches none",
                "send the image itself, in base64",
            )
        } else if attached_images && !can.images {
            (
                "attachments",
                "cannot be given an image (`--attach`)",
                "use Claude Code, Codex, Gemini CLI, opencode or a provider profile, on an up-to-date node",
            )
        } else if model && !can.model {
            ("model", "cannot be told a `model`", "leave that out, or use an agent on an up-to-date node")
        } else if effort && !can.effort {
            ("effort", "cannot be told an `effort`", "leave that out, or use an agent on an up-to-date node")
        } else if checkout && (can.model_api || can.shared_process && !can.conversations) {
            (
                "targets",
                "cannot do a task, since it cannot be given a folder to work in",
                "use an agent, or a command that is not `persistent`",
            )
        } else {
            return Ok(());
        };
        Err(Unsupported { field, cause: format!("{} {cause}", self.name), advice })
    }
}

impl From<Unsupported> for Failure {
    fn from(Unsupported { cause, advice, field: _ }: Unsupported) -> Self {
        Self::new(ErrorKind::Unsupported, format!("{cause}; {advice}"))
    }
}
