//! The lines of `codex exec --json`.

use super::items::Items;
use crate::agent::errors;
use crate::agent::json::{self, Lenient};
use crate::agent::protocol::{Emitter, Output};
use crate::domain::{Completion, Outcome, TokenUsage};

#[derive(Default)]
pub(super) struct Exec {
    items: Items,
    /// The latest bare `error` line, unless the turn has gone on since.
    cause: Option<String>,
}

impl Emitter for Exec {
    fn line(&mut self, line: &str, out: &mut Vec<Output>) {
        let line = json::parse(line);
        if line["item"].is_object() {
            self.cause = None;
        }
        match line["type"].text() {
            "item.started" => self.items.started(&line["item"], out),
            "item.completed" => self.items.completed(&line["item"], out),
            "error" => {
                self.cause = Some(line["message"].text().to_owned());
                out.push(Output::notice(line["message"].text()));
            }
            "turn.completed" => {
                self.items.append_questions(out);
                let usage = line.get("usage");
                let usage = usage.map(|usage| {
                    TokenUsage::counted(usage["input_tokens"].count(), usage["output_tokens"].count())
                });
                out.push(Output::End(Ok(Completion { usage, ..Completion::default() })));
            }
            "turn.failed" => {
                out.push(Output::End(Err(errors::reported(line["error"]["message"].text(), None))))
            }
            _ => {}
        }
    }

    fn finish(&mut self, _exited_well: bool) -> Option<Outcome> {
        self.cause.as_ref().map(|cause| Err(errors::reported(cause, None)))
    }
}
