//! A conversation's messages, saved under the home folder so that another process can resume it.

use std::path::PathBuf;

use crate::markers::Markers;
use crate::process::Process;
use crate::{Message, Request, Role};

pub struct Conversation {
    pub id: String,
    pub messages: Vec<Message>,
    /// Cleared for a conversation that is to leave nothing behind.
    pub saved: bool,
}

impl Conversation {
    pub fn new(id: String) -> Self {
        Self { id, messages: Vec::new(), saved: true }
    }

    pub fn load(process: &Process, id: &str) -> Option<Self> {
        let messages = serde_json::from_str(&process.world.read(&path(process, id))?).ok()?;
        Some(Self { messages, ..Self::new(id.to_owned()) })
    }

    pub fn push(&mut self, process: &Process, role: Role, text: impl Into<String>) {
        self.messages.push(Message { role, text: text.into() });
        self.save(process);
    }

    pub fn save(&self, process: &Process) {
        if self.saved {
            // As with the real CLIs, a transcript that cannot be written shows only on resuming.
            let _ =
                process.world.write(&path(process, &self.id), &serde_json::json!(self.messages).to_string());
        }
    }

    /// Replaces the earlier messages by a summary, if they are more than this. Tells whether it did.
    pub fn compact_above(&mut self, tokens_max: u64) -> bool {
        let latest = self.messages.iter().rposition(|message| message.role == Role::User).unwrap_or(0);
        let tokens = |message: &Message| {
            Markers(&message.text).number("tokens").unwrap_or(message.text.len() as u64 / 4)
        };
        let is_full = self.messages[..latest].iter().map(tokens).sum::<u64>() > tokens_max;
        if is_full {
            self.messages.splice(..latest, [Message { role: Role::User, text: "A summary.".into() }]);
        }
        is_full
    }

    pub fn request(&self) -> Request {
        Request::from_messages(&self.messages)
    }
}

fn path(process: &Process, id: &str) -> PathBuf {
    process.state_folder().join("conversations").join(id.replace('/', "-") + ".json")
}
