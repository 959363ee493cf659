//! Cline.

mod emitter;
mod tool_output;

use serde_json::{Value, json};

use self::tool_output::tool_output;
use super::acp::{Client, Dialect};
use super::json::Lenient;
use super::{About, Agent, Format, Launch, PROTOCOL_LINE_BYTES_MAX, Spec};
use crate::domain::Failure;
use crate::limits::MIB;

/// There is no way to name them all at once, so the contract tests check this at each upgrade.
const TOOLS: &[&str] = &[
    "apply_patch",
    "ask_question",
    "editor",
    "fetch_web_content",
    "read_files",
    "run_commands",
    "search_codebase",
    "skills",
    "spawn_agent",
    "submit_and_exit",
    "ux_verifier",
    "web_search",
];

pub(super) struct Cline;

static ABOUT: About = About {
    name: "cline",
    title: "Cline",
    tested_version: Some("3.0.76"),
    line_bytes_max: PROTOCOL_LINE_BYTES_MAX,
    chat: true,
    functions: false,
    // It says that it takes them, and drops them.
    images: false,
    efforts: ["low", "xhigh"],
    starts_ahead: false,
    resume: Some(("--id", &["CLINE_DIR", "CLINE_DATA_DIR", "HOME"])),
    help: &[(&["--help"], &["--acp", "--auto-approve", "--thinking"])],
    metered_keys: &[],
    nesting_markers: &[],
};

pub(super) const FORMAT: Format =
    Format { names: &["cline-json"], line_bytes_max: 8 * MIB, emitter: || Box::<emitter::Json>::default() };

impl Agent for Cline {
    fn about(&self) -> &'static About {
        &ABOUT
    }

    fn launch(&self, spec: &Spec, _found: &[Option<String>]) -> Result<Launch, Failure> {
        // `--model` is ignored with `--acp`.
        let mut launch = Launch::new(Client::new(&Cline, spec).with_model_request(spec));
        launch.add_args(&["--acp", "--auto-approve", "false"]);
        if let Some(effort) = &spec.effort {
            launch.add_args(&["--thinking", effort]);
        }
        launch.add_args(&spec.args);
        // Otherwise the turn runs in a daemon, which stays behind and ignores the settings below.
        launch.set_var("CLINE_SESSION_BACKEND_MODE", "local");
        if !spec.builtin_tools {
            remove_tools(&mut launch, spec);
        } else if let Some(system) = &spec.system {
            // `--system` is ignored too, and the project's folder is not iop's to write in. This is
            // the one variable that adds a folder of rules and takes none of the owner's away.
            let drive = spec.scratch.join("drive");
            launch.add_file(drive.join("Documents/Cline/Rules/system.md"), rule(system));
            launch.set_var("OneDriveCommercial", drive.display().to_string());
        }
        Ok(launch)
    }
}

fn remove_tools(launch: &mut Launch, spec: &Spec) {
    let settings = json!({"autoUpdateEnabled": false, "telemetryOptOut": true, "disabledTools": TOOLS});
    let settings = launch.add_file(spec.scratch.join("settings.json"), settings.to_string());
    launch.set_var("CLINE_GLOBAL_SETTINGS_PATH", settings);
    let servers = launch.add_file(spec.scratch.join("mcp.json"), json!({"mcpServers": {}}).to_string());
    launch.set_var("CLINE_MCP_SETTINGS_PATH", servers);
    // The login stays where it is, while the rules, hooks and plugins beside it are left out.
    let data = spec.own_folder("CLINE_DIR", ".cline").join("data");
    launch.suggest_var(spec, "CLINE_DATA_DIR", &data.display().to_string());
    launch.set_var("CLINE_DIR", spec.scratch.join("cline").display().to_string());
    launch.add_file(spec.cwd.join(".clinerules/system.md"), rule(spec.chat_system()));
    launch.hide_repository(spec);
}

/// A rule that starts with `---` would be read as front matter, unless it has some already.
fn rule(text: &str) -> String {
    if text.trim_start().starts_with("---") {
        format!("---\nname: system\n---\n{text}")
    } else {
        text.to_owned()
    }
}

impl Dialect for Cline {
    fn command_signs(&self) -> &'static [char] {
        &[]
    }

    fn login_advice(&self) -> &'static str {
        "run `cline auth` on the node, or set CLINE_PROVIDER and CLINE_API_KEY in the profile's `env`"
    }

    fn tool_name<'a>(&self, call: &'a Value) -> &'a str {
        let title = call["title"].text();
        title.split_once(": ").map_or(title, |(name, _)| name)
    }

    fn tool_output(&self, call: &Value) -> String {
        tool_output(&call["rawOutput"])
    }

    fn gives_up_unmarked(&self) -> bool {
        true
    }

    fn edited_files(&self, call: &Value) -> Vec<String> {
        const FILE_HEADS: [&str; 4] =
            ["*** Add File:", "*** Update File:", "*** Delete File:", "*** Move to:"];
        let input = &call["rawInput"];
        match self.tool_name(call) {
            "editor" => input["path"].as_str().map(str::to_owned).into_iter().collect(),
            "apply_patch" => {
                let lines =
                    input.as_str().unwrap_or(input["input"].text()).split(['\n', '\r']).map(str::trim);
                let paths =
                    lines.filter_map(|line| FILE_HEADS.iter().find_map(|head| line.strip_prefix(head)));
                paths.map(|path| path.trim().to_owned()).collect()
            }
            _ => Vec::new(),
        }
    }

    fn commands(&self, tool: &str, call: &Value) -> Vec<String> {
        // Of the shapes that Cline takes, these two count whatever else the input has.
        let commands = match &call["rawInput"]["commands"] {
            _ if tool != "run_commands" => None,
            Value::String(command) => Some(vec![command.clone()]),
            list => list.items().iter().map(|command| command.as_str().map(str::to_owned)).collect(),
        };
        commands.unwrap_or_default()
    }

    fn read_files(&self, call: &Value) -> Option<Vec<String>> {
        // The input takes many shapes, so every string in it counts as a path.
        fn strings(value: &Value) -> Vec<String> {
            match value {
                Value::String(text) => vec![text.clone()],
                Value::Object(fields) => fields.values().flat_map(strings).collect(),
                _ => value.items().iter().flat_map(strings).collect(),
            }
        }
        match self.tool_name(call) {
            "read_files" => Some(strings(&call["rawInput"])),
            "search_codebase" | "skills" => Some(Vec::new()),
            _ => None,
        }
    }
}
