//! The command line, files and thread of a headless Codex.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde_json::{Value, json};

use super::functions::FunctionNames;
use super::protocol::AppServer;
use super::sandbox;
use super::settings::NO_BACKGROUND_WORK;
use crate::agent::json::{self, Lenient};
use crate::agent::launch::{Launch, Need, Spec, tool_of};
use crate::domain::{Approvals, ErrorKind, Failure, Function};
use crate::limits::PROMPT_BYTES_MAX;

/// The settings that say which service and model to use. A private home gets these and no others.
const SERVICE_SETTINGS: &[&str] = &[
    "chatgpt_base_url",
    "forced_chatgpt_workspace_id",
    "forced_login_method",
    "model",
    "model_provider",
    "model_providers",
    "model_reasoning_effort",
    "openai_base_url",
    "service_tier",
    // Not of the service, but the owner's refusal must hold here too.
    "analytics",
];

const WITHOUT_TOOLS: &[&str] = &[
    "features.apps=false",
    "features.image_generation=false",
    // With no tools, this sends the system prompt twice.
    "features.incremental_tools=false",
    "features.multi_agent=false",
    "features.plugins=false",
    "features.shell_tool=false",
    "features.view_image=false",
    "include_collaboration_mode_instructions=false",
    "include_environment_context=false",
    "include_permissions_instructions=false",
    "project_doc_max_bytes=0",
    "project_root_markers=[]",
    "skills.bundled.enabled=false",
    "skills.include_instructions=false",
    "tools.experimental_request_user_input.enabled=false",
    "web_search=disabled",
];

fn home(spec: &Spec) -> PathBuf {
    spec.own_folder("CODEX_HOME", ".codex")
}

/// The model catalog decides some tools, and when a history is compacted.
fn catalog_need() -> Need {
    Need::Printed(["debug", "models", "--bundled"].map(str::to_owned).into())
}

fn settings_need(spec: &Spec) -> Need {
    Need::File(home(spec).join("config.toml"))
}

fn edits_catalog(spec: &Spec) -> bool {
    !spec.builtin_tools || !spec.functions.is_empty()
}

pub(super) fn needs(spec: &Spec) -> Vec<Need> {
    let mut needs = Vec::from_iter(edits_catalog(spec).then(catalog_need));
    if !spec.builtin_tools {
        needs.push(settings_need(spec));
    } else if spec.approvals != Approvals::Allow {
        needs.extend(sandbox::needs(&spec.cwd));
    }
    needs
}

pub(super) fn launch(spec: &Spec, found: &[Option<String>]) -> Result<Launch, Failure> {
    let found: BTreeMap<Need, &str> = needs(spec)
        .into_iter()
        .zip(found)
        .filter_map(|(need, text)| Some((need, text.as_deref()?)))
        .collect();
    let text_of = |need: Need| found.get(&need).copied().unwrap_or_default();
    let protected = sandbox::needs(&spec.cwd).filter_map(|need| found.get(&need).copied());
    let profiles = sandbox::settings(&spec.cwd, protected);
    let functions = FunctionNames::new(&spec.functions);
    let server = AppServer::new(spec, thread(spec, &functions), functions.clone(), !profiles.is_empty());

    let mut launch = Launch::new(server);
    launch.add_args(&["app-server"]);
    // Otherwise a refused connection is retried for ever.
    set(&mut launch, "features.unbounded_connection_retries=false");
    for setting in NO_BACKGROUND_WORK.into_iter().chain(functions.settings()) {
        set(&mut launch, setting);
    }
    if edits_catalog(spec) {
        let catalog = catalog(spec, &functions, text_of(catalog_need()))?;
        let path = launch.add_file(spec.scratch.join("models.json"), catalog);
        set(&mut launch, &format!("model_catalog_json={}", toml::Value::from(path)));
        // Otherwise the middle of a function's result is cut out past 10,000 tokens.
        set(&mut launch, &format!("tool_output_token_limit={PROMPT_BYTES_MAX}"));
    }
    if !spec.builtin_tools {
        remove_tools(&mut launch, spec, text_of(settings_need(spec)))?;
    } else if spec.approvals != Approvals::Allow {
        // The sandbox lets commands write in /tmp and TMPDIR, so they get a TMPDIR of their own.
        set(&mut launch, "sandbox_workspace_write.exclude_slash_tmp=true");
        launch.add_file(spec.scratch.join("tmp/.keep"), "");
        launch.set_var("TMPDIR", spec.scratch.join("tmp").display().to_string());
        profiles.iter().for_each(|setting| set(&mut launch, setting));
    }
    launch.add_args(&spec.args);
    if let Some(effort) = &spec.effort {
        set(&mut launch, &format!("model_reasoning_effort={}", toml::Value::from(effort.as_str())));
    }
    Ok(launch)
}

fn set(launch: &mut Launch, setting: &str) {
    launch.add_args(&["--config", setting]);
}

/// The parameters of `thread/start` or `thread/resume`.
fn thread(spec: &Spec, functions: &FunctionNames) -> Value {
    let (sandbox, policy) = match spec.approvals {
        _ if !spec.builtin_tools => ("read-only", "never"),
        Approvals::Edits | Approvals::Ask => ("workspace-write", "on-request"),
        Approvals::Allow => ("danger-full-access", "never"),
    };
    let mut thread = json!({
        "cwd": spec.cwd.to_string_lossy(), "model": spec.model,
        "sandbox": sandbox, "approvalPolicy": policy, "approvalsReviewer": "user",
    });
    if spec.builtin_tools {
        thread["developerInstructions"] = json!(spec.system);
    } else {
        thread["baseInstructions"] = spec.chat_system().into();
    }
    if let Some(id) = &spec.resume {
        thread["threadId"] = json!(id);
        thread["excludeTurns"] = true.into();
        return thread;
    }
    thread["ephemeral"] = (!spec.conversation).into();
    if !spec.functions.is_empty() {
        let tool = |function: &Function| {
            let mut tool = tool_of(function);
            tool["name"] = functions.tool_name(&function.name).into();
            tool
        };
        thread["dynamicTools"] = spec.functions.iter().map(tool).collect();
        thread["experimentalRawEvents"] = true.into();
    }
    thread
}

fn catalog(spec: &Spec, functions: &FunctionNames, printed: &str) -> Result<String, Failure> {
    let mut catalog = json::parse(printed);
    let Some(models) = catalog.get_mut("models").and_then(Value::as_array_mut) else {
        let message = "`codex debug models --bundled` printed no catalog, so Codex's tools cannot be set; run `iop doctor` on the node";
        return Err(Failure::new(ErrorKind::Unsupported, message));
    };
    for model in models.iter_mut().filter(|model| model.is_object()) {
        // In its code mode a model reaches all tools through a script, the caller's functions too.
        model["tool_mode"] = Value::Null;
        let keeps = |tool: &str| spec.builtin_tools && !functions.contains(tool);
        let experimental = model["experimental_supported_tools"].items().iter();
        model["experimental_supported_tools"] =
            experimental.filter(|tool| keeps(tool.text())).cloned().collect();
        if !keeps("apply_patch") {
            model["apply_patch_tool_type"] = Value::Null;
        }
        if functions.contains("tool_search") {
            model["supports_search_tool"] = false.into();
        }
        if !spec.builtin_tools {
            model["multi_agent_version"] = Value::Null;
        }
        if spec.caller_keeps_history() {
            // With no known window Codex never compacts, and the API says what is too long.
            for key in ["context_window", "max_context_window", "auto_compact_token_limit"] {
                model[key] = Value::Null;
            }
        }
    }
    Ok(catalog.to_string())
}

/// No flag keeps out the owner's MCP servers, skills and AGENTS.md, so Codex gets a `CODEX_HOME`
/// without them. `HOME` stays, since a version manager's shim finds the real Codex under it.
fn remove_tools(launch: &mut Launch, spec: &Spec, settings: &str) -> Result<(), Failure> {
    let mut settings: toml::Table = settings.parse().map_err(|error: toml::de::Error| {
        let path = home(spec).join("config.toml");
        Failure::new(ErrorKind::Agent, format!("{} is not valid TOML: {}", path.display(), error.message()))
    })?;
    settings.retain(|key, _| SERVICE_SETTINGS.contains(&key));
    let private = spec.scratch.join("home");
    launch.add_file(private.join("config.toml"), settings.to_string());
    // A refreshed token is written through the link, so the owner's login stays valid.
    launch.links.extend(["auth.json", ".env"].map(|name| (home(spec).join(name), private.join(name))));
    launch.set_var("CODEX_HOME", private.display().to_string());
    WITHOUT_TOOLS.iter().for_each(|setting| set(launch, setting));
    launch.hide_repository(spec);
    Ok(())
}
