//! What each agent is started with. The contract tests show that the real CLIs obey it.

use serde_json::Value;

use super::replay::AGENTS;
use super::{launch, spec};
use crate::agent::json::parse;
use crate::agent::{Spec, named};
use crate::domain::Approvals;

fn chat() -> Spec {
    Spec { cwd: "/empty/chat".into(), builtin_tools: false, ..spec() }
}

/// Between them, these take every branch of every recipe.
fn specs() -> [Spec; 4] {
    let system = Some("SYSTEM ".repeat(50_000));
    let model = Some("model".to_owned());
    [
        Spec { system: system.clone(), model: model.clone(), ..spec() },
        Spec { approvals: Approvals::Ask, conversation: true, resume: Some("id".into()), ..spec() },
        Spec { approvals: Approvals::Allow, ..spec() },
        Spec { system, model, ..chat() },
    ]
}

#[test]
fn doctor_knows_every_flag() {
    for (agent, spec) in AGENTS.into_iter().flat_map(|agent| specs().map(|spec| (agent, spec))) {
        let known: Vec<&str> =
            named(agent).unwrap().about().help.iter().flat_map(|(_, flags)| flags.iter().copied()).collect();
        for flag in launch(agent, &spec).args.iter().filter(|arg| arg.starts_with("--")) {
            assert!(known.contains(&flag.trim_end_matches("-file")), "{agent} {flag}");
        }
    }
}

#[test]
fn a_system_prompt_is_in_no_argument_or_variable() {
    for (agent, spec) in AGENTS.into_iter().flat_map(|agent| specs().map(|spec| (agent, spec))) {
        let launch = launch(agent, &spec);
        assert!(
            !launch.args.iter().chain(launch.env.values().flatten()).any(|text| text.contains("SYSTEM")),
            "{agent}"
        );
    }
}

#[test]
fn nothing_is_written_in_the_project_or_the_home() {
    for (agent, spec) in AGENTS.into_iter().flat_map(|agent| specs().map(|spec| (agent, spec))) {
        let launch = launch(agent, &spec);
        for path in launch.files.iter().map(|(path, _)| path).chain(launch.links.iter().map(|(_, link)| link))
        {
            assert!(
                path.starts_with("/scratch") || path.starts_with("/empty/chat"),
                "{agent} writes {path:?}"
            );
        }
    }
}

#[test]
fn codex_chats_on_the_owners_service_without_their_servers() {
    let launch = launch("codex", &chat());
    assert!(launch.files.contains(&("/scratch/home/config.toml".into(), "model = \"gpt\"\n".to_owned())));
    assert!(launch.links.contains(&("/home/user/.codex/auth.json".into(), "/scratch/home/auth.json".into())));
}

#[test]
fn opencode_keeps_what_the_owner_put_in_its_variables() {
    let mut spec = chat();
    spec.env.insert(
        "OPENCODE_CONFIG_CONTENT".into(),
        r#"{"model": "own/model", "default_agent": "build"}"#.into(),
    );
    let config: Value = parse(launch("opencode", &spec).env["OPENCODE_CONFIG_CONTENT"].as_ref().unwrap());
    assert_eq!(
        (config["model"].as_str(), config["default_agent"].as_str()),
        (Some("own/model"), Some("iop-chat"))
    );
}
