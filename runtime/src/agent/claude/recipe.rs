//! The command line and environment of a headless Claude Code.

use super::functions::FunctionNames;
use super::permissions;
use super::protocol::StreamJson;
use crate::agent::launch::{Launch, Spec};
use crate::limits::PROMPT_BYTES_MAX;

pub(super) fn launch(spec: &Spec) -> Launch {
    let functions = FunctionNames::new(&spec.functions);
    let mut launch = Launch::new(StreamJson::new(spec, functions.clone()));
    launch.add_args(&[
        "--print",
        "--verbose",
        "--input-format",
        "stream-json",
        "--output-format",
        "stream-json",
    ]);
    launch.add_args(&["--include-partial-messages", "--permission-prompt-tool", "stdio"]);
    if spec.builtin_tools {
        keep_tools(&mut launch, spec, &functions);
    } else {
        remove_tools(&mut launch, spec);
    }
    if let Some(model) = &spec.model {
        launch.add_args(&["--model", model]);
    }
    if let Some(effort) = &spec.effort {
        launch.add_args(&["--effort", effort]);
    }
    if let Some(session) = &spec.resume {
        launch.add_args(&["--resume", session]);
    } else if !spec.conversation {
        launch.add_args(&["--no-session-persistence"]);
    }
    launch.add_args(&spec.args);

    // By default a bad key is tried for three minutes, and a bad request on older models.
    launch.suggest_var(spec, "CLAUDE_CODE_MAX_RETRIES", "3");
    launch.suggest_var(spec, "CLAUDE_CODE_NO_MODEL_FALLBACK", "1");
    // Work that outlives a turn starts one of its own, whose `result` would end the next run.
    launch.set_var("CLAUDE_CODE_DISABLE_BACKGROUND_TASKS", "1");
    launch.set_var("CLAUDE_CODE_DISABLE_CRON", "1");
    if spec.caller_keeps_history() {
        launch.set_var("DISABLE_COMPACT", "1");
    }
    if spec.ahead || spec.schema.is_some() {
        // iop asks again itself, and only once.
        launch.set_var("MAX_STRUCTURED_OUTPUT_RETRIES", "1");
    }
    if !spec.functions.is_empty() {
        // Otherwise MCP tools are left out of the request until the model searches for them.
        launch.set_var("ENABLE_TOOL_SEARCH", "false");
        launch.set_var("CLAUDE_CODE_MAX_MCP_DESCRIPTION_LENGTH", PROMPT_BYTES_MAX.to_string());
        let no_prefix = (!functions.is_prefixed()).then(|| "1".to_owned());
        launch.env.insert("CLAUDE_AGENT_SDK_MCP_NO_PREFIX".to_owned(), no_prefix);
    }
    launch
}

fn keep_tools(launch: &mut Launch, spec: &Spec, functions: &FunctionNames) {
    launch.add_args(&["--disallowedTools"]);
    launch.add_args(&permissions::deny_rules(spec.approvals));
    // A rule with a function's bare name removes only the other tool of that name.
    launch.add_args(&functions.possible_clashes().collect::<Vec<_>>());
    launch.add_args(&["--permission-mode", permissions::mode(spec.approvals)]);
    if let Some(system) = &spec.system {
        let file = launch.add_file(spec.scratch.join("system.md"), system);
        launch.add_args(&["--append-system-prompt-file", &file]);
    }
}

fn remove_tools(launch: &mut Launch, spec: &Spec) {
    launch.add_args(&["--tools", "", "--strict-mcp-config", "--safe-mode", "--disable-slash-commands"]);
    // The owner's settings may say which service to use, and how to log in to it.
    launch.add_args(&["--setting-sources", "user"]);
    // Those settings may also name an advisor, a tool that runs at the vendor and is never listed.
    launch.set_var("CLAUDE_CODE_DISABLE_ADVISOR_TOOL", "1");
    launch.set_var("CLAUDE_CODE_DISABLE_AUTO_MEMORY", "1");
    // A paragraph on the folder and the machine, which has no place in a chat.
    launch.set_var("CLAUDE_CODE_DISABLE_ENVIRONMENT_INFO", "1");
    let file = launch.add_file(spec.scratch.join("system.md"), spec.chat_system());
    launch.add_args(&["--system-prompt-file", &file]);
}
