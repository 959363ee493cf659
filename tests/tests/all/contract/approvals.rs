//! Permission requests, under `approvals: ask` and `allow`.

use iop_tests::{assert_contains, json};

use super::{Real, on_agents};

on_agents!(an_approval_is_allowed_and_denied);
fn an_approval_is_allowed_and_denied(agent: &'static str) {
    let real = Real::with_profile(agent, "approvals: ask");
    let ask = |file: &str| {
        let id = real
            .submit(json!({"prompt": format!("[[escalate]] [[tool touch {file}]]"), "conversation": "talk"}));
        let approval = real.api.first_event(&id, "approval");
        assert_contains(approval["input"].to_string(), &format!("touch {file}"));
        (id, approval["id"].as_str().unwrap().to_owned())
    };

    let (id, _) = ask("cancelled.txt");
    real.api.cancel(&id);
    for (file, allow) in [("allowed.txt", true), ("denied.txt", false)] {
        let (id, approval) = ask(file);
        real.api.post(&format!("/v1/runs/{id}/approvals/{approval}"), json!({"allow": allow})).expect(200);
        let run = real.api.ended(&id);
        assert_eq!(run["state"], "complete", "{run:#}");
        assert_eq!(real.workspace().join(file).exists(), allow, "{run:#}");
        assert_eq!(real.api.first_event(&id, "tool_result")["failed"], !allow);
    }
    assert!(!real.workspace().join("cancelled.txt").exists());
}

on_agents!(allow_lets_a_command_write_anywhere);
fn allow_lets_a_command_write_anywhere(agent: &'static str) {
    let real = Real::with_profile(agent, "approvals: allow");
    let outside = real.path("outside.txt");
    let text = real.answer(json!({"prompt": format!("[[tool touch {}]]", outside.display())}));
    assert!(outside.exists(), "{text}");
}
