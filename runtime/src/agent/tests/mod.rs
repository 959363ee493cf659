//! The emitters and protocols, on the recordings in `fixtures/` and on lines that none of them has.

mod cases;
mod properties;
mod recipes;
mod recordings;
mod replay;

use serde_json::json;

use super::{Launch, Output, Spec, named};

fn spec() -> Spec {
    Spec {
        cwd: "/home/user/project".into(),
        scratch: "/scratch".into(),
        env: [("HOME".to_owned(), "/home/user".to_owned())].into(),
        builtin_tools: true,
        secret: "SECRET".to_owned(),
        ..Spec::default()
    }
}

fn launch(agent: &str, spec: &Spec) -> Launch {
    let catalog = json!({"models": [{"slug": "gpt", "tool_mode": "code_mode_only", "apply_patch_tool_type": "freeform"}]});
    let settings = "model = \"gpt\"\n[mcp_servers.files]\ncommand = \"serve\"\n";
    named(agent).unwrap().launch(spec, &[Some(catalog.to_string()), Some(settings.to_owned())]).unwrap()
}

/// One line for each output.
fn render(outputs: &[Output]) -> String {
    let line = |output: &Output| match output {
        Output::Event(body) => json!(body).to_string(),
        Output::Write(line) => format!("> {}", line.replace(env!("CARGO_PKG_VERSION"), "VERSION")),
        Output::Ready => "ready".to_owned(),
        Output::Session(id) => format!("session {id}"),
        Output::Quota(windows) => format!("quota {}", json!(windows)),
        Output::Tools(tools) => format!("{} tools", tools.len()),
        Output::Permission(asked) => {
            format!("permission {} {} edits={:?}", asked.tool, asked.input, asked.edits)
        }
        Output::End(Ok(done)) => {
            format!("complete {}", json!({"text": done.text, "finish": done.finish, "usage": done.usage}))
        }
        Output::End(Err(failure)) => format!("error {}", json!(failure)),
    };
    outputs.iter().map(|output| line(output) + "\n").collect()
}
