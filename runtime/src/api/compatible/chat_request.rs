//! What both vendors' requests come down to, and how that becomes a run's request.

use std::collections::BTreeSet;

use crate::api::ApiError;
use crate::domain::{Function, Message, Part, RawJson, Request, Role, Sampling, ToolChoice};

const FUNCTION_NAME_BYTES_MAX: usize = 128;

#[derive(Default)]
pub struct ChatRequest {
    pub model: String,
    pub system: Vec<String>,
    pub messages: Vec<Message>,
    pub functions: Vec<Function>,
    pub tool_choice: ToolChoice,
    /// The caller takes at most one call of a function in a reply.
    pub single_call: bool,
    pub response_schema: Option<RawJson>,
    pub response_strict: bool,
    pub sampling: Sampling,
    pub metadata: Option<RawJson>,
    pub route_state: Option<RawJson>,
    pub stream: bool,
    pub stream_usage: bool,
}

impl ChatRequest {
    /// Where each result is an item of its own: the results of one turn's calls are one message.
    pub fn push_result(&mut self, result: Part) {
        match self.messages.last_mut() {
            Some(last) if matches!(last.parts.last(), Some(Part::Result { .. })) => last.parts.push(result),
            _ => self.messages.push(Message { role: Role::User, parts: vec![result] }),
        }
    }

    pub fn into_request(mut self) -> Result<Request, ApiError> {
        check_functions(&self.functions, &self.tool_choice)?;
        // A model that may call no tool has no use for any, and every target can serve it so.
        if self.tool_choice == ToolChoice::None {
            (self.functions, self.tool_choice) = (Vec::new(), ToolChoice::Auto);
        }
        let (history, prompt) = split_messages(self.messages)?;
        self.system.retain(|text| !text.is_empty());
        Ok(Request {
            // A model that must call one of the caller's functions has no use for a CLI's own tools.
            agentic: !self.functions.is_empty() && !self.tool_choice.forces_call(),
            system: (!self.system.is_empty()).then(|| self.system.join("\n\n")),
            history,
            functions: self.functions,
            tool_choice: self.tool_choice,
            response_schema: self.response_schema,
            response_strict: self.response_strict,
            sampling: self.sampling,
            metadata: self.metadata,
            route_state: self.route_state,
            fail_fast: true,
            ..Request::new(self.model, prompt)
        })
    }
}

/// Refuses the first of `fields` that the request uses. Each is its name, whether it is used, and advice.
pub fn refuse_used(fields: &[(&str, bool, &str)]) -> Result<(), ApiError> {
    match fields.iter().find(|(_, used, _)| *used) {
        Some((name, _, advice)) => {
            Err(ApiError::unsupported(format!("`{name}` cannot be honoured; {advice}")).about(*name))
        }
        None => Ok(()),
    }
}

fn check_functions(functions: &[Function], choice: &ToolChoice) -> Result<(), ApiError> {
    let mut names = BTreeSet::new();
    for (index, Function { name, parameters, .. }) in functions.iter().enumerate() {
        let is_word = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
        let why = if !is_word || !(1..=FUNCTION_NAME_BYTES_MAX).contains(&name.len()) {
            format!("needs a name of 1 to {FUNCTION_NAME_BYTES_MAX} letters, digits, _ or -")
        } else if !names.insert(name) {
            format!("is the second tool named {name}")
        } else if !parameters.is_object() {
            "needs a JSON schema for its input, which is an object".to_owned()
        } else {
            continue;
        };
        return Err(ApiError::invalid(format!("`tools[{index}]` {why}")).about(format!("tools[{index}]")));
    }
    match choice {
        ToolChoice::Required if names.is_empty() => {
            Err(ApiError::invalid("`tool_choice` asks for a call, but there are no tools")
                .about("tool_choice"))
        }
        ToolChoice::Function(name) if !names.contains(name) => {
            Err(ApiError::invalid(format!("`tool_choice` names {name:?}, which is not among the tools"))
                .about("tool_choice"))
        }
        _ => Ok(()),
    }
}

/// The last message is the prompt if it is all text, and otherwise stays in the history.
fn split_messages(mut messages: Vec<Message>) -> Result<(Vec<Message>, String), ApiError> {
    for message in &mut messages {
        message.parts.retain(|part| !matches!(part, Part::Text { text } if text.is_empty()));
    }
    let ends_with_user =
        messages.last().is_some_and(|last| last.role == Role::User && !last.parts.is_empty());
    if !ends_with_user {
        return Err(ApiError::invalid(
            "`messages` must end with a user's message that is not empty, or with a tool's result",
        )
        .about("messages"));
    }
    messages.retain(|message| !message.parts.is_empty());
    check_parts(&messages)?;

    let texts = messages[messages.len() - 1].parts.iter().map(|part| match part {
        Part::Text { text } => Some(text.as_str()),
        _ => None,
    });
    let prompt = texts.collect::<Option<Vec<_>>>().map(|texts| texts.join("\n"));
    if prompt.is_some() {
        messages.pop();
    }
    Ok((messages, prompt.unwrap_or_default()))
}

fn check_parts(messages: &[Message]) -> Result<(), ApiError> {
    let is_url = |url: &String| ["https://", "http://", "data:"].iter().any(|scheme| url.starts_with(scheme));
    let mut calls = BTreeSet::new();
    for message in messages {
        for part in &message.parts {
            let why = match (message.role, part) {
                (_, Part::Text { .. }) => continue,
                _ if !part.images().iter().all(is_url) => {
                    "an image whose URL is not https:, http: or data:".to_owned()
                }
                (Role::Assistant, Part::Call { id, .. }) => {
                    calls.insert(id);
                    continue;
                }
                (Role::User, Part::Result { id, .. }) if calls.contains(id) => continue,
                (Role::User, Part::Result { id, .. }) => {
                    format!("a result for {id:?}, but no such call before it")
                }
                (Role::User, Part::Image { .. }) => continue,
                (Role::User, Part::Call { .. }) => "a tool call in a user's message".to_owned(),
                (Role::Assistant, _) => "an image or a tool's result in an assistant's message".to_owned(),
            };
            return Err(ApiError::invalid(format!("`messages` has {why}")).about("messages"));
        }
    }
    Ok(())
}
