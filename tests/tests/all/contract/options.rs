//! `--model`, `--effort` and `--attach`, in the request that reaches each CLI's model.

use iop_tests::{Fleet, assert_contains, json};

use super::{Login, Real, on_agents};
use crate::run_options::PIXEL;

/// A model that thinks and sees, and an effort, neither of which is the agent's default. Then how its
/// request names that effort.
fn model_and_effort(agent: &str) -> (&str, &str, &str) {
    match agent {
        "claude" => ("claude-opus-4-6", "low", r#""effort":"low""#),
        "codex" => ("gpt-5.2", "xhigh", r#""effort":"xhigh""#),
        "gemini" => ("gemini-3-flash-preview", "low", r#""thinkingLevel":"LOW""#),
        "opencode" => ("mock/wise-model", "low", r#""reasoning_effort":"low""#),
        _ => ("gpt-5.2", "low", r#""reasoning_effort":"low""#),
    }
}

on_agents!(the_model_and_the_effort_hold_for_one_run);
fn the_model_and_the_effort_hold_for_one_run(agent: &'static str) {
    let (real, (model, effort, sent)) = (Real::start(agent), model_and_effort(agent));
    let mut args = vec!["run", "-t", agent, "--model", model, "--effort", effort, "first"];
    if agent == "gemini" {
        assert_contains(real.iop(&args).failure(1), "takes an `effort` only in a chat turn");
        args.push("--chat");
    }
    real.iop(&args).success();
    let chosen = real.last_request()["model"].clone();
    assert!(model.ends_with(chosen.as_str().unwrap()), "{chosen}");
    assert_contains(real.last_raw_request(), sent);

    real.iop(&["run", "-t", agent, "second"]).success();
    assert_ne!(real.last_request()["model"], chosen);
    assert!(!real.last_raw_request().contains(sent));
}

on_agents!(an_image_and_a_text_reach_the_model: claude, codex, gemini, opencode);
fn an_image_and_a_text_reach_the_model(agent: &'static str) {
    let (real, (model, ..)) = (Real::start(agent), model_and_effort(agent));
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
