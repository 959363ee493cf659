//! `codex exec --json`.

use serde_json::{Value, json};

use super::items::shell_line;
use super::{BROKEN_STREAM, Config, describe};
use crate::Role;
use crate::conversation::Conversation;
use crate::flags::Flags;
use crate::input::Input;
use crate::model::{Call, INPUT_TOKENS, OUTPUT_TOKENS, Step, Turn, Verdict};
use crate::process::{Ended, Process};

const PROMPT_CHARS_MAX: usize = 1 << 20;

pub async fn run(process: &mut Process, input: &mut Input, flags: &Flags, config: Config) -> Ended {
    let (resumed, words) = match &flags.words[..] {
        [resume, id, rest @ ..] if resume == "resume" => (Some(id), rest),
        words => (None, words),
    };
    let piped = input.all().await;
    let prompt = words.first().filter(|word| *word != "-").cloned().unwrap_or(piped);
    if prompt.trim().is_empty() {
        return Err(process.fail(1, "No prompt provided via stdin."));
    }
    let in_repository =
        process.cwd.ancestors().any(|folder| process.read(folder.join(".git/HEAD")).is_some());
    if !in_repository && !flags.has("--skip-git-repo-check") {
        return Err(
            process.fail(1, "Not inside a trusted directory and --skip-git-repo-check was not specified.")
        );
    }
    // A name that is no UUID silently starts a new thread.
    let mut thread = match resumed.filter(|id| id.len() == 36) {
        Some(id) => Conversation::load(process, id)
            .ok_or_else(|| process.fail(1, format!("Error: no rollout found for thread id {id}")))?,
        None => Conversation::new(process.uuid()),
    };
    thread.saved = !flags.has("--ephemeral");
    let print = |process: &mut Process, line: Value| {
        if flags.has("--json") {
            process.print_json(line);
        }
    };
    print(process, json!({"type": "thread.started", "thread_id": thread.id}));
    if prompt.chars().count() > PROMPT_CHARS_MAX {
        return Err(process.fail(1, "Error: Input exceeds the maximum length of 1048576 characters."));
    }
    print(process, json!({"type": "turn.started"}));
    thread.push(process, Role::User, prompt);

    let mut turn = Turn::start(process, config.request(process, &thread));
    let completed = |item: Value| json!({"type": "item.completed", "item": item});
    loop {
        match turn.next(process).await? {
            Step::Text(_) | Step::Dialog => {}
            Step::Thinking(text) => {
                print(process, completed(json!({"id": "item_0", "type": "reasoning", "text": text})))
            }
            Step::Garbage => process.print_garbage(),
            Step::Broken => {
                print(
                    process,
                    json!({"type": "error", "message": format!("Reconnecting... 1/5 ({BROKEN_STREAM})")}),
                );
            }
            Step::Call(call) => {
                print(process, json!({"type": "item.started", "item": call_item(&call, "in_progress", "")}));
                let item = match turn.settle(process, &call, config.verdict(process, &call) == Verdict::Allow)
                {
                    Some(output) => call_item(&call, "completed", &output),
                    None => call_item(&call, "failed", ""),
                };
                print(process, completed(item));
            }
            Step::Failed(failure) => {
                let (message, _) = describe(failure.on_plan(process));
                print(process, json!({"type": "error", "message": message}));
                print(process, json!({"type": "turn.failed", "error": {"message": message}}));
                return Ok(1);
            }
            Step::Done(text) => {
                thread.push(process, Role::Assistant, &text);
                if !flags.has("--json") {
                    process.print_lines(&format!("{text}\n"));
                }
                let item =
                    json!({"id": "item_2", "type": "agent_message", "text": text, "phase": "final_answer"});
                print(process, completed(item));
                // The thread's total, with its earlier turns.
                let requests = turn.requests + thread.request().history.len() as u64 / 2;
                let usage = json!({
                    "input_tokens": requests * INPUT_TOKENS, "cached_input_tokens": 0,
                    "output_tokens": requests * OUTPUT_TOKENS, "reasoning_output_tokens": 0,
                });
                print(process, json!({"type": "turn.completed", "usage": usage}));
                return Ok(0);
            }
        }
    }
}

fn call_item(call: &Call, status: &str, output: &str) -> Value {
    match call {
        Call::Edit(path) => {
            json!({"id": "item_1", "type": "file_change", "changes": [{"path": path, "kind": "add"}], "status": status})
        }
        _ => json!({
            "id": "item_1", "type": "command_execution", "command": shell_line(call), "aggregated_output": output,
            "exit_code": (status == "completed").then_some(0), "status": status,
        }),
    }
}
