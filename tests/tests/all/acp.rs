//! Agents that speak ACP, in all that the protocol lets them do, on the fakes.

use iop_tests::{Fleet, Value, assert_contains, json, types_of};

use crate::fake_agents::{answer, assert_failed, id, run, turn, with_agents};

const KNOWN: [&str; 3] = ["gemini", "opencode", "cline"];

/// One `agent: acp` profile for each name, with the fake's script and further keys.
fn start(profiles: &[(&str, Value, Value)]) -> Fleet {
    let mut all = json!({});
    for (name, script, keys) in profiles {
        let profile = &mut all[name];
        *profile = keys.clone();
        (profile["agent"], profile["command"]) = (json!("acp"), json!("fake-acp"));
        profile["env"]["FAKE_SCRIPT"] = json!(json!({"acp": script}).to_string());
    }
    Fleet::with_profiles(&all.to_string()).fakes(&["fake-acp"]).start()
}

#[test]
fn an_agent_that_asks_for_it_is_authenticated() {
    let several = json!({"auth_methods": ["fails", "works"]});
    let mut fleet = start(&[
        ("one", json!({"auth_methods": ["works"]}), json!({})),
        ("failing", json!({"auth_methods": ["fails"]}), json!({})),
        ("unchosen", several.clone(), json!({})),
        ("misspelt", several.clone(), json!({"env": {"ACP_AUTH_METHOD": "wroks"}})),
        ("chosen", several, json!({"env": {"ACP_AUTH_METHOD": "works"}})),
    ]);
    assert_eq!(answer(&run(&fleet, turn("one", "talk", "hi"))), "reply:hi");
    assert_eq!(answer(&fleet.api.ask("chosen", "hi")), "reply:hi");
    assert_failed(&fleet.api.ask("failing", "hi"), "auth", "the login failed; log in to it on the node");
    for target in ["unchosen", "misspelt"] {
        let advice = "set ACP_AUTH_METHOD in the profile's `env` to one of: fails, works";
        assert_failed(&fleet.api.ask(target, "hi"), "auth", advice);
    }

    // A new process has to authenticate before it loads the session, too.
    fleet.node().terminate();
    fleet.wait_offline(iop_tests::NODE);
    fleet.node().start();
    assert_eq!(answer(&run(&fleet, turn("one", "talk", "again"))), "reply:again");
}

#[test]
fn an_agent_of_another_protocol_version_gets_no_prompt() {
    let fleet = start(&[("newer", json!({"protocol_version": 2}), json!({}))]);
    assert_failed(&fleet.api.ask("newer", "hi"), "unsupported", "speaks version 2 of ACP");
    assert_eq!(fleet.prompts_seen(), [""; 0]);
}

#[test]
fn a_lasting_permission_is_given_only_by_the_profile_or_a_client() {
    let profile = |approvals| (approvals, json!({"only_always": true}), json!({"approvals": approvals}));
    let fleet = start(&["allow", "edits", "ask"].map(profile));
    assert_eq!(answer(&fleet.api.ask("allow", "[[edit a.txt]]")), "done:edited a.txt");
    assert_eq!(answer(&fleet.api.ask("edits", "[[edit a.txt]]")), "done:denied");

    let run = fleet.api.submit(json!({"target": "ask", "prompt": "[[edit a.txt]]"}));
    assert_contains(fleet.api.first_event(&run, "notice").to_string(), "allows its later calls too");
    let approval = fleet.api.first_event(&run, "approval");
    fleet
        .api
        .post(&format!("/v1/runs/{run}/approvals/{}", id(&approval)), json!({"allow": true}))
        .expect(200);
    assert_eq!(answer(&fleet.api.ended(&run)), "done:edited a.txt");
}

#[test]
fn another_sessions_updates_are_no_part_of_a_run() {
    let fleet = start(&[("busy", json!({"other_session": true}), json!({}))]);
    let run = fleet.api.ask("busy", "hello");
    assert_eq!(answer(&run), "reply:hello");
    assert_eq!(types_of(&fleet.api.events(id(&run))), ["start", "delta", "complete"]);
}

#[test]
fn cached_tokens_are_counted_once() {
    let fleet = with_agents("").start();
    for agent in ["gemini", "opencode"] {
        let usage = |prompt| fleet.api.ask(agent, prompt)["usage"].take();
        assert_eq!(usage("[[cached]]"), usage("hello"), "{agent}");
    }
}

#[test]
fn too_long_a_prompt_is_a_context_overflow() {
    let fleet = with_agents("").start();
    for agent in KNOWN {
        let error = &fleet.api.ask(agent, "[[overflow]]")["error"];
        assert_eq!([&error["kind"], &error["code"]], ["invalid", "context_overflow"], "{agent}: {error}");
    }
}

#[test]
fn by_default_no_file_that_runs_commands_is_edited() {
    let fleet = with_agents("").start();
    for agent in KNOWN.into_iter().chain(["acp"]) {
        for path in [".git/hooks/pre-commit", ".gemini/settings.json", "opencode.json"] {
            let run = fleet.api.ask(agent, &format!("[[edit {path}]]"));
            assert_eq!(answer(&run), "done:denied", "{agent}: {path}");
        }
        assert_eq!(answer(&fleet.api.ask(agent, "[[edit .gitignore]]")), "done:edited .gitignore");
    }
}

#[test]
fn a_read_through_a_link_that_leads_outside_is_denied() {
    let fleet = with_agents("").start();
    std::os::unix::fs::symlink(fleet.path("home"), fleet.workspace().join("link")).unwrap();
    assert_eq!(answer(&fleet.api.ask("cline", "[[tool read link/a.txt]]")), "done:denied");
    assert_eq!(answer(&fleet.api.ask("cline", "[[tool read .git/HEAD]]")), "done:ran read .git/HEAD");
}
