//! `--model`, `--effort` and `--attach`, in the request that reaches each CLI's model.

use iop_tests::{Fleet, assert_contains, json};

use super::{Login, Real, on_agents};
use crate::run_options::PIXEL;

/// One that thinks and sees, and is not the agent's default. Then how its request says `low`.
fn model_and_effort(agent: &str) -> (&str, &str) {
    match agent {
        "claude" => ("claude-opus-4-6", r#""effort":"low""#),
        "codex" => ("gpt-5.2", r#""effort":"low""#),
        "gemini" => ("gemini-3-flash-preview", r#""thinkingLevel":"LOW""#),
        "opencode" => ("mock/wise-model", r#""reasoning_effort":"low""#),
        _ => ("gpt-5.2", r#""reasoning_effort":"low""#),
    }
}

on_agents!(the_model_and_the_effort_hold_for_one_run);
fn the_model_and_the_effort_hold_for_one_run(agent: &'static str) {
    let (real, (model, low)) = (Real::start(agent), model_and_effort(agent));
    real.iop(&["run", "-t", agent, "--model", model, "--effort", "low", "first"]).success();
    let chosen = real.last_request()["model"].clone();
    assert!(model.ends_with(chosen.as_str().unwrap()), "{chosen}");
    assert_contains(real.last_raw_request(), low);

    real.iop(&["run", "-t", agent, "second"]).success();
    assert!(real.last_request()["model"] != chosen && !real.last_raw_request().contains(low));
}

on_agents!(an_image_and_a_text_reach_the_model: claude, codex, gemini, opencode);
fn an_image_and_a_text_reach_the_model(agent: &'static str) {
    let (real, (model, _)) = (Real::start(agent), model_and_effort(agent));
    real.write("pixel.png", PIXEL);
    real.write("notes.txt", "a note");
    let attach = ["--attach", "pixel.png", "--attach", "notes.txt"];
    for kind in [&["--chat"][..], &[]] {
        real.iop(&[&["run", "-t", agent, "--model", model, "look"], kind, &attach].concat()).success();
        // How a PNG begins, in base64.
        assert_contains(real.last_raw_request(), "iVBORw0KGgo");
        assert_contains(real.last_request()["body"].to_string(), "a note");
    }
}

on_agents!(the_command_that_show_prints_opens_the_session_in_the_tui);
fn the_command_that_show_prints_opens_the_session_in_the_tui(agent: &'static str) {
    let setup = Fleet::with_profiles(&format!("{agent}: {{agent: {agent}}}"));
    let in_trusted_folder = json!({"runtime": {"workspace_root": setup.sandbox().path("home")}});
    let real = Real::with(agent, Login::Key, setup.node(&in_trusted_folder.to_string()));
    let id = real.run(json!({"prompt": "apple", "conversation": "talk"}))["id"].clone();
    let shown = real.iop(&["show", id.as_str().unwrap()]).success();
    let command = shown.lines().find_map(|line| line.strip_prefix("open it with")).expect(&shown);
    let command = command.replacen("&&", "&& exec", 1);
    real.program("/bin/sh", &["-c", &command]).on_terminal(120, 40).wait_for("reply:apple");
}
