//! The items of a Codex turn. `exec` spells them in snake case, and the app-server in camel case.

use serde_json::{Value, json};

use crate::agent::json::Lenient;
use crate::agent::protocol::Output;
use crate::agent::streamed::{Streamed, tool_call};
use crate::domain::Body;

#[derive(Default)]
pub(super) struct Items {
    pub streamed: Streamed,
    /// The tool calls that have started and not completed.
    running: Vec<Value>,
    /// The latest message was a remark on the way, and no part of the answer.
    after_commentary: bool,
    /// What the model has asked the user while it worked on.
    questions: Vec<String>,
}

impl Items {
    pub fn started(&mut self, item: &Value, out: &mut Vec<Output>) {
        if let Some((name, input)) = tool(item) {
            self.running.push(item.clone());
            self.streamed.tool(tool_call(item["id"].text(), name, input), out);
        }
    }

    pub fn running(&self, id: &Value) -> &Value {
        self.running.iter().find(|item| item["id"] == *id).unwrap_or(&Value::Null)
    }

    pub fn has_running_command(&self) -> bool {
        self.running.iter().any(|item| item["type"] == "commandExecution")
    }

    /// Questions close the answer. In their own place, a later tool call would cut them out of it.
    pub fn append_questions(&mut self, out: &mut Vec<Output>) {
        for question in std::mem::take(&mut self.questions) {
            self.start_message(out);
            self.streamed.whole(&question, out);
        }
    }

    pub fn delta(&mut self, text: &str, out: &mut Vec<Output>) {
        self.start_message(out);
        self.streamed.piece(text, out);
    }

    pub fn completed(&mut self, item: &Value, out: &mut Vec<Output>) {
        match item["type"].text() {
            "agent_message" | "agentMessage" if item["delivery"] == "async" => {
                match item["questions"].items() {
                    [] => out.push(Output::notice(item["text"].text())),
                    _ => self.questions.push(item["text"].text().to_owned()),
                }
            }
            "contextCompaction" => out.push(Output::compacted()),
            "agent_message" | "agentMessage" => {
                self.start_message(out);
                self.streamed.whole(item["text"].text(), out);
                self.after_commentary = item["phase"] == "commentary";
            }
            "reasoning" => self.streamed.thinking_whole(&either(item, "text", "summary").rendered(), out),
            "error" => out.push(Output::notice(item["message"].text())),
            _ if tool(item).is_some() => {
                if self.running(&item["id"]).is_null() {
                    self.started(item, out);
                }
                self.running.retain(|running| running["id"] != item["id"]);
                let outputs = [
                    either(item, "aggregated_output", "aggregatedOutput"),
                    &item["result"]["content"],
                    &item["error"]["message"],
                ];
                let output = outputs.iter().map(|output| output.rendered()).collect();
                let failed = matches!(item["status"].text(), "failed" | "declined");
                self.streamed
                    .tool(Body::ToolResult { id: item["id"].text().to_owned(), output, failed }, out);
            }
            _ => {}
        }
    }

    /// Some tools give no item, so two messages can follow each other with nothing between them.
    fn start_message(&mut self, out: &mut Vec<Output>) {
        if std::mem::take(&mut self.after_commentary) {
            self.streamed.withdraw(out);
        }
        self.streamed.paragraph(out);
    }
}

fn either<'a>(item: &'a Value, key: &str, other: &str) -> &'a Value {
    item.get(key).unwrap_or(&item[other])
}

/// The name and input of an item that is a call of one of Codex's own tools.
fn tool(item: &Value) -> Option<(&str, Value)> {
    Some(match item["type"].text() {
        "command_execution" | "commandExecution" => {
            ("command_execution", json!({"command": item["command"]}))
        }
        "file_change" | "fileChange" => ("file_change", json!({"changes": item["changes"]})),
        "mcp_tool_call" | "mcpToolCall" => (item["tool"].text(), item["arguments"].clone()),
        "collab_tool_call" | "collabAgentToolCall" => {
            (item["tool"].text(), json!({"prompt": item["prompt"]}))
        }
        "web_search" | "webSearch" => ("web_search", json!({"query": item["query"]})),
        "imageView" => ("view_image", json!({"path": item["path"]})),
        "imageGeneration" => ("image_generation", json!({})),
        _ => return None,
    })
}
