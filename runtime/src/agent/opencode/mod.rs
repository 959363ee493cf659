//! opencode.

mod emitter;
mod shell_guard;

use serde_json::{Value, json};

use super::acp::{Client, Dialect};
use super::{About, Agent, Format, Launch, Need, PROTOCOL_LINE_BYTES_MAX, Spec, json};
use crate::domain::{Approvals, ErrorKind, Failure};
use crate::limits::MIB;

const CONFIG: &str = "OPENCODE_CONFIG_CONTENT";
const PERMISSION: &str = "OPENCODE_PERMISSION";

pub(super) struct Opencode;

static ABOUT: About = About {
    name: "opencode",
    title: "opencode",
    tested_version: Some("1.19.5"),
    line_bytes_max: PROTOCOL_LINE_BYTES_MAX,
    chat: true,
    functions: false,
    images: true,
    efforts: ["none", "max"],
    starts_ahead: false,
    resume: Some(("--session", &["XDG_DATA_HOME", "HOME"])),
    help: &[(&["acp", "--help"], &["--pure"])],
    metered_keys: &[],
    nesting_markers: &["OPENCODE", "OPENCODE_PID"],
};

pub(super) const FORMAT: Format = Format {
    names: &["opencode-json"],
    line_bytes_max: 4 * MIB,
    emitter: || Box::<emitter::RunJson>::default(),
};

impl Agent for Opencode {
    fn about(&self) -> &'static About {
        &ABOUT
    }

    fn needs(&self, spec: &Spec) -> Vec<Need> {
        Vec::from_iter(spec.images.then(|| Need::Printed(["models", "--verbose"].map(str::to_owned).into())))
    }

    fn launch(&self, spec: &Spec, found: &[Option<String>]) -> Result<Launch, Failure> {
        let blind = found.iter().flatten().flat_map(|printed| blind_models(printed)).collect();
        // An unknown model in the configuration silently becomes another one.
        let client = Client::new(&Opencode, spec).with_model_request(spec).with_effort_request(spec);
        let mut launch = Launch::new(client.with_blind_models(blind));
        launch.add_args(&["acp"]);
        let mut config = owners_json(spec, CONFIG)?;
        // A title costs a model request.
        merge(&mut config, json!({"agent": {"title": {"disable": true}}}));
        let more =
            if spec.builtin_tools { keep_tools(&mut launch, spec)? } else { remove_tools(&mut launch, spec) };
        merge(&mut config, more);
        launch.set_var(CONFIG, config.to_string());
        launch.add_args(&spec.args);
        // It also serves HTTP, by default to anyone on the machine.
        launch.set_var("OPENCODE_SERVER_PASSWORD", &spec.secret);
        Ok(launch)
    }
}

/// `printed` has each model's name on a line, and then an indented JSON object.
fn blind_models(printed: &str) -> impl Iterator<Item = String> {
    printed.split_inclusive("\n}").filter_map(|entry| {
        let (before, model) = entry.split_at(entry.find("\n{")?);
        let sees = json::parse(model.trim())["capabilities"]["input"]["image"] == true;
        before.lines().last().filter(|_| !sees).map(str::to_owned)
    })
}

/// Returns the keys to add to opencode's configuration.
fn keep_tools(launch: &mut Launch, spec: &Spec) -> Result<Value, Failure> {
    // `*_*` is the tools of MCP servers. Edits ask too, since opencode takes the whole repository
    // for the folder. There are no subagents, since their requests never reach an ACP client.
    let asking = |shell: &str, web: &str| {
        json!({
            "*_*": "ask", "external_directory": "ask", "edit": "ask", "task": "deny",
            "bash": shell, "webfetch": web, "websearch": web,
        })
    };
    let mut permission = match spec.approvals {
        Approvals::Edits if spec.allow.is_empty() => asking("deny", "deny"),
        Approvals::Edits => asking("ask", "deny"),
        Approvals::Ask => asking("ask", "ask"),
        Approvals::Allow => json!({"external_directory": "allow", "doom_loop": "allow"}),
    };
    let owners = owners_json(spec, PERMISSION)?;
    merge(&mut permission, owners.clone());
    launch.set_var(PERMISSION, permission.to_string());

    // Otherwise a denial ends the turn with no answer.
    let mut config = json!({"experimental": {"continue_loop_on_deny": true}});
    if spec.approvals == Approvals::Edits && !spec.allow.is_empty() && owners["bash"].is_null() {
        merge(&mut config, shell_guard::install(launch, spec));
    }
    if let Some(system) = &spec.system {
        config["instructions"] = json!([launch.add_file(spec.scratch.join("system.md"), system)]);
    }
    Ok(config)
}

/// Returns the keys to add to opencode's configuration.
fn remove_tools(launch: &mut Launch, spec: &Spec) -> Value {
    launch.add_args(&["--pure"]);
    launch.set_var("OPENCODE_DISABLE_PROJECT_CONFIG", "1");
    launch.set_var("OPENCODE_DISABLE_CLAUDE_CODE", "1");
    // Keeps the owner's AGENTS.md out. Their providers still load.
    launch.suggest_var(spec, "OPENCODE_CONFIG_DIR", &spec.scratch.join("config").display().to_string());
    launch.hide_repository(spec);
    // Inline, a long prompt would not fit a variable, and `{env:…}` or `{file:…}` in it would be filled in.
    let system = launch.add_file(spec.scratch.join("system.md"), spec.chat_system());
    let chat =
        json!({"mode": "primary", "prompt": format!("{{file:{system}}}"), "permission": {"*": "deny"}});
    // Otherwise a history that is too long is replaced by a summary, and the caller is not told.
    json!({"default_agent": "iop-chat", "agent": {"iop-chat": chat}, "compaction": {"auto": false}})
}

/// The JSON object that the owner has put in a variable which iop sets too.
fn owners_json(spec: &Spec, name: &str) -> Result<Value, Failure> {
    let object = serde_json::from_str(spec.var(name).unwrap_or("{}"));
    object.map(Value::Object).map_err(|error| {
        Failure::new(
            ErrorKind::Agent,
            format!("{name} is not a JSON object ({error}); mend it, or remove it in the profile's `env`"),
        )
    })
}

fn merge(base: &mut Value, more: Value) {
    match (base, more) {
        (Value::Object(base), Value::Object(more)) => {
            more.into_iter().for_each(|(key, value)| merge(base.entry(key).or_insert(Value::Null), value));
        }
        (Value::Array(base), Value::Array(more)) => base.extend(more),
        (base, more) => *base = more,
    }
}

impl Dialect for Opencode {
    fn login_advice(&self) -> &'static str {
        "run `opencode auth login` on the node"
    }

    fn input_comes_late(&self) -> bool {
        true
    }

    /// For a command on a path outside the project it asks twice, first with another `kind`.
    fn commands(&self, tool: &str, call: &Value) -> Vec<String> {
        let is_shell = tool == "bash" || call["kind"] == "execute";
        Vec::from_iter(call["rawInput"]["command"].as_str().filter(|_| is_shell).map(str::to_owned))
    }

    fn restarts_unmarked(&self) -> bool {
        true
    }
}
