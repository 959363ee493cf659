//! What `config.toml`, `-c`, the other flags and the model catalog add up to.

use std::path::PathBuf;

use serde_json::{Value, json};

use super::calls;
use crate::Request;
use crate::conversation::Conversation;
use crate::flags::Flags;
use crate::json::{items, text};
use crate::model::{Call, Verdict};
use crate::process::{Process, Stop};

const DEFAULT_MODEL: &str = "gpt-6.3-astra";

#[derive(Clone)]
pub struct Config {
    pub values: Value,
    /// Replaces the system prompt.
    pub instructions: Option<String>,
    pub functions: Vec<String>,
    catalog: Value,
}

pub fn bundled_catalog() -> Value {
    json!({"models": [{
        "slug": DEFAULT_MODEL, "display_name": "GPT-6.3-Astra", "shell_type": "unified_exec", "visibility": "list",
        "apply_patch_tool_type": "freeform", "experimental_supported_tools": calls::MESSAGE_TOOLS,
        "context_window": 272_000,
        "tool_mode": "code_mode_only", "multi_agent_version": "v2", "base_instructions": "You are Codex.",
    }]})
}

pub fn home(process: &Process) -> PathBuf {
    process.var("CODEX_HOME").map_or_else(|| process.home().join(".codex"), PathBuf::from)
}

impl Config {
    pub fn new(process: &mut Process, flags: &Flags) -> Result<Self, Stop> {
        let own =
            process.read(home(process).join("config.toml")).filter(|_| !flags.has("--ignore-user-config"));
        let values = toml::from_str(&own.unwrap_or_default())
            .map_err(|error| process.fail(1, format!("Error loading config.toml: {error}")))?;
        let mut config =
            Self { values, instructions: None, functions: Vec::new(), catalog: bundled_catalog() };

        for setting in flags.values("--config") {
            let Some((key, value)) = setting.split_once('=') else {
                return Err(process.fail(1, format!("Invalid override (missing '='): {setting}")));
            };
            // What is not TOML is a bare string.
            let table = toml::from_str::<Value>(&format!("value = {value}"));
            config.set(key, table.map_or_else(|_| json!(value), |table| table["value"].clone()));
        }
        for (flag, enabled) in [("--enable", true), ("--disable", false)] {
            flags.values(flag).for_each(|feature| config.set(&format!("features.{feature}"), json!(enabled)));
        }
        for (flag, key) in
            [("--model", "model"), ("--sandbox", "sandbox_mode"), ("--ask-for-approval", "approval_policy")]
        {
            config.set(key, json!(flags.value(flag)));
        }
        if flags.has("--dangerously-bypass-approvals-and-sandbox") {
            config.set("sandbox_mode", json!("danger-full-access"));
        }
        if let Some(folder) = flags.value("--cd") {
            process.cwd.push(folder);
        }
        if let Some(path) = config.values["model_catalog_json"].as_str() {
            config.catalog = process.read_json(path);
            if items(&config.catalog["models"]).next().is_none() {
                return Err(
                    process.fail(1, format!("Error: failed to parse model_catalog_json path `{path}`"))
                );
            }
        }
        config.instructions =
            config.values["model_instructions_file"].as_str().and_then(|path| process.read(path));
        Ok(config)
    }

    /// Sets a dotted key. Null changes nothing.
    pub fn set(&mut self, key: &str, value: Value) {
        if !value.is_null() {
            *key.split('.').fold(&mut self.values, |table, part| {
                if !table.is_object() {
                    *table = json!({});
                }
                &mut table[part]
            }) = value;
        }
    }

    pub fn model(&self) -> &str {
        self.values["model"].as_str().unwrap_or(DEFAULT_MODEL)
    }

    /// Null for a model that the catalog lacks.
    fn catalog_entry(&self) -> &Value {
        items(&self.catalog["models"]).find(|model| model["slug"] == self.model()).unwrap_or(&Value::Null)
    }

    /// `None` where Codex never compacts.
    pub fn context_window(&self) -> Option<u64> {
        self.catalog_entry()["context_window"].as_u64()
    }

    pub fn tools(&self) -> Vec<String> {
        let (values, model) = (&self.values, self.catalog_entry());
        let feature = |name: &str| values["features"][name] != false;
        let tools = [
            ("exec", !model["tool_mode"].is_null()),
            ("exec_command", feature("shell_tool")),
            ("apply_patch", !model["apply_patch_tool_type"].is_null()),
            ("view_image", feature("view_image")),
            (
                "spawn_agent",
                values["agents"]["enabled"] != false
                    && (feature("multi_agent") || !model["multi_agent_version"].is_null()),
            ),
            ("create_goal", feature("goals")),
            ("image_generation", feature("image_generation")),
            ("web_search", values["web_search"] != "disabled"),
            ("request_user_input", values["tools"]["experimental_request_user_input"]["enabled"] != false),
            (
                "list_mcp_resources",
                values["mcp_servers"].as_object().is_some_and(|servers| !servers.is_empty()),
            ),
        ];
        let offered = tools.into_iter().filter_map(|(name, offered)| offered.then_some(name));
        offered.chain(items(&model["experimental_supported_tools"]).map(text)).map(str::to_owned).collect()
    }

    pub fn request(&self, process: &Process, conversation: &Conversation) -> Request {
        let project = process.read("AGENTS.md").filter(|_| self.values["project_doc_max_bytes"] != 0);
        let system = [self.instructions.as_deref(), self.values["developer_instructions"].as_str()];
        let offers_functions = self.catalog_entry()["tool_mode"].is_null();
        let tools = self.tools();
        // Its own tool hides a function of the same name.
        let functions = self.functions.iter().filter(|name| offers_functions && !tools.contains(name));
        let functions = functions.cloned().collect();
        let request = conversation.request();
        let limit = &self.values["tool_output_token_limit"];
        Request {
            function_result: request.function_result.as_deref().map(|result| calls::truncated(result, limit)),
            system: system
                .into_iter()
                .flatten()
                .map(str::to_owned)
                .reduce(|first, second| first + "\n" + &second),
            tools,
            functions,
            context: process.read(home(process).join("AGENTS.md")).into_iter().chain(project).collect(),
            model: self.model().to_owned(),
            ..request
        }
    }

    /// Every command is taken to need more than the sandbox gives.
    pub fn verdict(&self, process: &Process, call: &Call) -> Verdict {
        match self.values["sandbox_mode"].as_str().unwrap_or("workspace-write") {
            _ if !self.tools().iter().any(|tool| tool.starts_with("exec")) => Verdict::Deny,
            "danger-full-access" => Verdict::Allow,
            "workspace-write" if call.edits_inside(&process.cwd) => Verdict::Allow,
            _ if self.values["approval_policy"] == "never" => Verdict::Deny,
            _ => Verdict::Ask,
        }
    }
}
