//! The command line, files and thread of a headless Codex.

use std::path::PathBuf;

use serde_json::{Value, json};

use super::protocol::AppServer;
use crate::agent::json;
use crate::agent::{Launch, Need, Spec, tool_of};
use crate::domain::{Approvals, ErrorKind, Failure};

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
    "features.goals=false",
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

/// The model catalog, which decides some tools, and then the owner's settings.
pub(super) fn needs(spec: &Spec) -> Vec<Need> {
    let catalog = Need::Printed(["debug", "models", "--bundled"].map(str::to_owned).into());
    match (spec.builtin_tools, spec.functions.is_empty()) {
        (true, true) => Vec::new(),
        (true, false) => vec![catalog],
        (false, _) => vec![catalog, Need::File(home(spec).join("config.toml"))],
    }
}

pub(super) fn launch(spec: &Spec, found: &[Option<String>]) -> Result<Launch, Failure> {
    let found = |index: usize| found.get(index).and_then(Option::as_deref);
    let mut launch = Launch::new(AppServer::new(spec, thread(spec)));
    launch.add_args(&["app-server"]);
    // Otherwise a refused connection is retried for ever.
    set(&mut launch, "features.unbounded_connection_retries=false");
    if !needs(spec).is_empty() {
        let catalog =
            launch.add_file(spec.scratch.join("models.json"), catalog(spec, found(0).unwrap_or_default())?);
        set(&mut launch, &format!("model_catalog_json={}", toml::Value::from(catalog)));
    }
    if !spec.builtin_tools {
        remove_tools(&mut launch, spec, found(1).unwrap_or_default())?;
    } else if spec.approvals != Approvals::Allow {
        // The sandbox lets commands write in /tmp and TMPDIR, so they get a TMPDIR of their own.
        set(&mut launch, "sandbox_workspace_write.exclude_slash_tmp=true");
        launch.add_file(spec.scratch.join("tmp/.keep"), "");
        launch.set_var("TMPDIR", spec.scratch.join("tmp").display().to_string());
    }
    launch.add_args(&spec.args);
    Ok(launch)
}

fn set(launch: &mut Launch, setting: &str) {
    launch.add_args(&["--config", setting]);
}

/// The parameters of `thread/start` or `thread/resume`.
fn thread(spec: &Spec) -> Value {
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
        thread["dynamicTools"] = spec.functions.iter().map(tool_of).collect();
        thread["experimentalRawEvents"] = true.into();
    }
    thread
}

fn catalog(spec: &Spec, printed: &str) -> Result<String, Failure> {
    let mut catalog = json::parse(printed);
    let Some(models) = catalog.get_mut("models").and_then(Value::as_array_mut) else {
        let message = "`codex debug models --bundled` printed no catalog, so Codex's tools cannot be set; run `iop doctor` on the node";
        return Err(Failure::new(ErrorKind::Unsupported, message));
    };
    for model in models.iter_mut().filter(|model| model.is_object()) {
        // In its code mode a model reaches all tools through a script, the caller's functions too.
        model["tool_mode"] = Value::Null;
        if !spec.builtin_tools {
            model["multi_agent_version"] = Value::Null;
            model["apply_patch_tool_type"] = Value::Null;
            model["experimental_supported_tools"] = json!([]);
        }
    }
    Ok(catalog.to_string())
}

/// No flag keeps out the owner's MCP servers, skills and AGENTS.md, so Codex gets a home without them.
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
    for variable in ["HOME", "CODEX_HOME"] {
        launch.set_var(variable, private.display().to_string());
    }
    WITHOUT_TOOLS.iter().for_each(|setting| set(launch, setting));
    launch.hide_repository(spec);
    Ok(())
}
