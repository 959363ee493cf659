//! A request's `allow`, under `approvals: edits`.

use iop_tests::{assert_contains, json};

use super::{Real, on_agents};
use crate::fake_agents::id;
use crate::permissions::denied;

on_agents!(only_what_allow_names_is_run);
fn only_what_allow_names_is_run(agent: &'static str) {
    let real = Real::start(agent);
    // Each command writes outside the working folder, so every agent has to ask.
    let outside = real.folder("outside");
    let names = || {
        let files = std::fs::read_dir(&outside).unwrap().map(|file| file.unwrap().file_name());
        let mut names: Vec<_> = files.map(|name| name.into_string().unwrap()).collect();
        names.sort();
        names
    };
    let out = outside.display();
    let (touch, check) = (format!("touch {out}/a"), format!("true && touch {out}/check"));
    let run = |prompt: String| {
        let run = real.run(json!({"prompt": prompt, "allow": [touch, check], "conversation": "talk"}));
        assert_eq!(run["state"], "complete", "{run:#}");
        run
    };
    let denials_of = |command: &str| denied(&real, id(&run(format!("[[escalate]] [[tool {command}]]"))));

    for command in [
        format!("{touch}; touch {out}/b"),
        format!("{touch}\ntouch {out}/b"),
        format!("{touch} > {out}/b"),
        format!("{touch}b"),
    ] {
        assert_eq!(denials_of(&command), [command]);
    }
    // In between, since Cline gives up at the sixth denial in a row.
    assert_eq!(denials_of(&check), [""; 0]);
    // Some agents refuse these without asking.
    denials_of(&format!("cd . > {out}/b"));
    denials_of(&format!("{touch} $(touch {out}/b)"));
    run(real.write_prompt(&outside.join("b")));
    assert_eq!(names(), ["check"]);

    assert_eq!(denials_of(&format!("{touch} '{out}/c; $HOME'")), [""; 0]);
    assert_eq!(names(), ["a", "c; $HOME", "check"]);
    assert_contains(real.last_request().to_string(), "You have permission to run");
}

on_agents!(every_command_of_one_call_must_be_allowed: cline);
fn every_command_of_one_call_must_be_allowed(agent: &'static str) {
    let real = Real::start(agent);
    let denials_of = |commands| {
        let prompt = format!("[[call run_commands {}]]", json!({"commands": commands}));
        denied(&real, id(&real.run(json!({"prompt": prompt, "allow": ["touch a"], "conversation": "talk"}))))
    };
    assert_eq!(denials_of(json!(["touch a", "touch b"])), ["touch b"]);
    assert_eq!(denials_of(json!(["touch a", {"command": "touch", "args": ["b"]}])), [json!(null)]);
    assert!(!real.workspace().join("a").exists() && !real.workspace().join("b").exists());
}
