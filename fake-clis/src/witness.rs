//! What a fake saw, for tests and checkers to judge iop by.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Record {
    /// The process began real work. `--version`, `--help` and `codex debug` leave only `Exited`.
    Started {
        args: Vec<String>,
        env: BTreeMap<String, String>,
        cwd: PathBuf,
    },
    /// A turn reached the model. There is one for each turn, however often the CLI retries.
    Request(Request),
    /// A turn was refused for a spent quota, or for want of a login, and did nothing.
    Refused {
        prompt: String,
    },
    /// The quota was spent when the turn went back to the model after a call.
    RanOut {
        prompt: String,
    },
    /// The model gave its whole answer.
    Answered {
        prompt: String,
        answer: String,
    },
    Interrupted {
        prompt: String,
    },
    /// A permission request was answered, by message or by key.
    Permission {
        allowed: bool,
    },
    /// One of the CLI's own tools was called, and would have run if `allowed`.
    Tool {
        prompt: String,
        argument: String,
        allowed: bool,
    },
    /// Quota was asked for, by request or on the screen.
    UsageProbe {
        screen: bool,
    },
    /// A key was typed into the `trust`, `permission` or `unknown` dialog.
    DialogKey {
        dialog: String,
        key: String,
    },
    /// A prompt was taken for a shell command.
    ShellEscape {
        command: String,
    },
    /// A prompt was taken for one of the CLI's own commands.
    SlashCommand {
        command: String,
    },
    /// The process ended by itself.
    Exited {
        code: i32,
    },
}

/// What the model was sent.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Request {
    /// The latest user message.
    pub prompt: String,
    /// The system prompt that was given to the CLI, if any.
    pub system: Option<String>,
    /// The messages before the prompt.
    pub history: Vec<Message>,
    /// The result of a function call that came after the prompt, when such a call was replayed.
    pub function_result: Option<String>,
    /// The CLI's own tools.
    pub tools: Vec<String>,
    /// The caller's functions, by the caller's names.
    pub functions: Vec<String>,
    /// The text of instruction files, and of files that an `@path` pulled in.
    pub context: Vec<String>,
    pub model: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Message {
    pub role: Role,
    /// For a call, the function's name, a space and its JSON arguments.
    pub text: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    User,
    Assistant,
    Call,
    CallResult,
}

/// One line of `$FAKE_LOG`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub pid: u32,
    pub program: String,
    #[serde(flatten)]
    pub record: Record,
}

impl Entry {
    /// The entries of a log's text, without a line that is still being written.
    pub fn parse_log(text: &str) -> Vec<Entry> {
        text.lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
    }
}

impl Request {
    /// Splits a conversation at its latest user message.
    pub(crate) fn from_messages(messages: &[Message]) -> Self {
        let latest = messages.iter().rposition(|message| message.role == Role::User);
        let (history, rest) = messages.split_at(latest.unwrap_or(0));
        let result = rest.iter().rfind(|message| message.role == Role::CallResult);
        Self {
            prompt: latest.map(|_| rest[0].text.clone()).unwrap_or_default(),
            history: history.to_vec(),
            function_result: result.map(|message| message.text.clone()),
            ..Self::default()
        }
    }
}
