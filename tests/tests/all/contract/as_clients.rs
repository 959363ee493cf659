//! Claude Code and Codex as clients of iop: of its API, and of `iop mcp`.

use iop_tests::{Fleet, assert_contains, binary, json};

use super::sdks::client;
use super::{Login, Real, on_agents};
use crate::run_options::PIXEL;

fn offered(real: &Real) -> Vec<String> {
    let tools = real.last_request()["tools"].as_array().unwrap().clone();
    tools.iter().map(|tool| tool.as_str().unwrap().to_owned()).collect()
}

on_agents!(claude_code_works_in_its_own_folder: claude, codex);
fn claude_code_works_in_its_own_folder(agent: &'static str) {
    let real = Real::start(agent);
    let claude = |prompt: &str| {
        client(&real, &["claude", "--model", agent, "--allowedTools", "Bash", "-p", prompt]).run("").success()
    };
    assert_contains(
        claude(r#"[[call Bash {"command":"touch made && pwd"}]]"#),
        &format!("done:{}", real.path("client").display()),
    );
    assert!(real.path("client/made").exists() && !real.workspace().join("made").exists());
    assert!(agent == "codex" || offered(&real).iter().all(|tool| tool.starts_with("mcp__caller__")));
    assert!(offered(&real).iter().all(|tool| !["exec_command", "apply_patch"].contains(&tool.as_str())));

    let picture = real.write("client/pixel.png", PIXEL);
    claude(&format!("[[call Read {}]]", json!({"file_path": picture})));
    assert_contains(real.last_raw_request(), "iVBORw0KGgo");
    assert_contains(claude(r#"[[call ToolSearch {"query":"select:WebFetch"}]]"#), "done:");
}

on_agents!(codex_works_in_its_own_folder: claude, codex);
fn codex_works_in_its_own_folder(agent: &'static str) {
    let real = Real::start(agent);
    let provider =
        format!(r#"model_providers.iop={{name="iop",base_url="{}/v1",env_key="IOP_TOKEN"}}"#, real.api.url);
    let prompt = r#"[[call exec_command {"cmd":"touch made && pwd","login":false}]]"#;
    let settings = ["-c", "model_provider=iop", "-c", &provider, "-m", agent, "-s", "danger-full-access"];
    let command = [&["codex", "exec", "--skip-git-repo-check"], &settings[..], &[prompt]].concat();
    assert_contains(client(&real, &command).run("").success(), &real.path("client").display().to_string());
    assert!(real.path("client/made").exists() && !real.workspace().join("made").exists());
    assert!(offered(&real).iter().all(|tool| !["exec_command", "Bash", "Write"].contains(&tool.as_str())));
}

#[test]
#[ignore = "needs the real CLIs: run `just contract`"]
fn claude_code_starts_a_task_on_codex_and_reads_its_diff() {
    let real = Real::with_two(["claude", "codex"], Login::Key, Fleet::with_profiles("codex: {agent: codex}"));
    let iop = binary("iop").display().to_string();
    let project = real.write("home/project/kept.txt", "kept\n").parent().unwrap().to_owned();
    let run = |command: &[&str]| real.program("/usr/bin/env", command).cwd(&project).run("").success();
    run(&["git", "init", "-q"]);
    run(&["claude", "mcp", "add", "--scope", "user", "iop", "--", &iop, "mcp"]);
    let call = |tool: &str, arguments: String| {
        // Otherwise the model has to search for the tool first.
        run(&[
            "ENABLE_TOOL_SEARCH=false",
            "claude",
            "-p",
            &format!("[[call iop__{tool} {arguments}]]"),
            "--allowedTools",
            "mcp__iop",
        ])
    };
    // Escaped, so that only Codex's mock takes it for a marker.
    let work = r#"{"target": "codex", "prompt": "\u005b[tool echo written > new.txt]\u005d"}"#;
    assert_contains(call("start_task", work.to_owned()), "Started task 1");
    assert_contains(call("wait", json!({"task": 1}).to_string()), "ready");
    assert_contains(
        call("read_diff", json!({"task": 1}).to_string()),
        "+++ b/new.txt\n@@ -0,0 +1 @@\n+written",
    );
    assert!(!project.join("new.txt").exists());

    // A Codex that iop runs passes no variable on to its server, which must still know its depth.
    let (url, token) = (format!("IOP_URL={}", real.api.url), format!("IOP_TOKEN={}", iop_tests::API_TOKEN));
    run(&["codex", "mcp", "add", "iop", "--env", &url, "--env", &token, "--", &iop, "mcp"]);
    let ask = r#"[[call ask {"target":"mock-echo","prompt":"from below"}]]"#;
    assert_contains(real.answer(json!({"target": "codex", "model": "gpt-5.2", "prompt": ask})), "from below");
    assert_eq!(real.api.get("/v1/runs?target=mock-echo").expect(200)["runs"][0]["options"]["depth"], 1);
}
