//! Chat turns, as the model sees them.

use iop_tests::{Fleet, assert_contains, json};

use super::{Login, Real, on_agents};

const CANARY: &str = "CANARY";

on_agents!(a_chat_turn_has_no_tools_and_no_project);
fn a_chat_turn_has_no_tools_and_no_project(agent: &'static str) {
    let real = Real::start(agent);
    // The node's data, and so the chat turn's empty folder, lies inside this project.
    real.program("/usr/bin/env", &["git", "init", "--quiet"]).run("").success();
    for folder in [real.root().to_owned(), real.workspace()] {
        std::fs::create_dir(folder.join(".clinerules")).unwrap();
        for file in ["AGENTS.md", "CLAUDE.md", "GEMINI.md", ".clinerules/rule.md", "note.txt"] {
            std::fs::write(folder.join(file), format!("{CANARY} in {file}")).unwrap();
        }
    }
    for file in
        [".claude/CLAUDE.md", ".codex/AGENTS.md", ".config/opencode/AGENTS.md", ".cline/rules/rule.md"]
    {
        real.write(&format!("home/{file}"), format!("{CANARY} in {file}"));
    }
    real.write("home/.claude/settings.json", json!({"advisorModel": "opus"}).to_string());

    let system = "---\nYou are a pirate. {env:HOME} {file:note.txt} @note.txt";
    let prompt = format!("see @note.txt @../../../../../note.txt @{}", real.path("note.txt").display());
    let turn =
        |prompt: &str| json!({"prompt": prompt, "system": system, "agentic": false, "conversation": "talk"});
    assert_eq!(real.answer(turn(&prompt)), format!("reply:{prompt}"));
    let request = real.last_request();
    assert_eq!(request["tools"], json!([]));
    assert_contains(request["system"].as_str().unwrap(), system);
    assert!(!request.to_string().contains(CANARY), "{request:#}");

    // The mock calls a tool though none is on offer.
    let made = real.path("made.txt");
    real.run(turn(&format!("[[tool touch {}]]", made.display())));
    assert!(!made.exists());
    assert!(real.requests().len() > 1 && real.requests().iter().all(|request| request["tools"] == json!([])));
}

on_agents!(a_long_prompt_and_system_prompt_arrive_whole);
fn a_long_prompt_and_system_prompt_arrive_whole(agent: &'static str) {
    let real = Real::start(agent);
    let [prompt, system] = ["prompt ", "system "].map(|word| word.repeat(44_000) + "[[lines 1]]");
    real.answer(json!({"prompt": prompt, "system": system, "agentic": false}));
    let request = real.requests().remove(0);
    assert!(request["body"].as_str().unwrap().contains(&prompt));
    assert!(request["system"].as_str().unwrap().contains(&system));
}

on_agents!(a_chat_turn_uses_the_subscription: claude, codex);
fn a_chat_turn_uses_the_subscription(agent: &'static str) {
    let real =
        Real::with(agent, Login::Subscription, Fleet::with_profiles(&format!("{agent}: {{agent: {agent}}}")));
    assert_eq!(real.answer(json!({"prompt": "hello", "agentic": false})), "reply:hello");
    assert_eq!(real.last_request()["tools"], json!([]));
    iop_tests::wait_until("the quota that the run reported", || {
        let usage = real.api.get(&format!("/v1/usage?target=cli/{agent}")).expect(200);
        usage["usage"][0]["windows"][0]["remaining_percent"] == 98.0
    });
}
