//! The items of an app-server thread.

use serde_json::{Value, json};

use crate::json::{content_text, text};
use crate::model::Call;
use crate::process::Process;
use crate::{Message, Role};

pub fn shell_line(call: &Call) -> String {
    format!("/bin/bash -c {}", shlex::try_quote(call.subject()).unwrap_or_default())
}

pub fn answer(id: &str, text: &str) -> Value {
    json!({"type": "agentMessage", "id": id, "text": text, "phase": "final_answer"})
}

pub fn call(process: &Process, id: &str, call: &Call, status: &str, output: Option<&str>) -> Value {
    match call {
        Call::Shell(command) => json!({
            "type": "commandExecution", "id": id, "command": shell_line(call), "cwd": process.cwd, "status": status,
            "commandActions": [{"type": "unknown", "command": command}],
            "aggregatedOutput": output, "exitCode": output.map(|_| 0),
        }),
        Call::Edit(path) => json!({
            "type": "fileChange", "id": id, "status": status,
            "changes": [{"path": process.cwd.join(path), "kind": {"type": "add"}, "diff": "edited\n"}],
        }),
        Call::Function { name, arguments } => {
            json!({"type": "dynamicToolCall", "id": id, "tool": name, "arguments": arguments, "status": status})
        }
    }
}

/// An item of `thread/inject_items`, if it is well formed.
pub fn injected(item: &Value) -> Option<Message> {
    let (role, text) = match (text(&item["type"]), text(&item["role"]), text(&item["content"][0]["type"])) {
        ("message", "user", "input_text") => (Role::User, content_text(&item["content"])),
        ("message", "user", "input_image") => (Role::User, "[image]".to_owned()),
        ("message", "assistant", "output_text") => (Role::Assistant, content_text(&item["content"])),
        ("function_call", ..) => {
            (Role::Call, format!("{} {}", item["name"].as_str()?, item["arguments"].as_str()?))
        }
        ("function_call_output", ..) => (Role::CallResult, content_text(&item["output"])),
        _ => return None,
    };
    Some(Message { role, text })
}
