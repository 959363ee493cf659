//! Finding out what has happened: the lists, their filters, and conversations.

use iop_tests::{Fleet, Value, assert_contains, json, steady, wait_until};

use crate::task_project::Project;

fn with_claude() -> Fleet {
    Fleet::with_profiles("claude: {agent: claude, serves: pool}").fakes(&["claude"]).start()
}

#[test]
fn tasks_that_need_their_owner_come_first_and_the_totals_last() {
    let project = Project::on(Project::setup().profiles("claude: {agent: claude}").fakes(&["claude"]));
    project.iop(&["task", "--detach", "-t", "claude", "--approvals", "ask", "[[tool make]]"]).success();
    project.task(&["-t", "claude", "[[tool make]]"]);
    project.task(&["--check", "false", "--rounds", "1", "do: touch b"]);
    project.task(&["do: touch c"]);
    project.iop(&["task", "--detach", "do: gate g"]).success();
    project.reach("g");
    wait_until("the approval", || project.json(&["show", "1"])["waiting_for"] == "an approval");
    insta::assert_snapshot!(steady(&project.iop(&["tasks"]).success()));
}

#[test]
fn a_list_says_who_did_each_run_and_what_went_wrong() {
    let fleet = with_claude();
    fleet.iop(&["run", "-t", "pool", "[[tool make]]"]).success();
    fleet.iop(&["run", "-t", "pool", "--timeout", "2", "[[hang]]"]).failure(1);
    let asking = fleet.api.submit(json!({"target": "pool", "prompt": "[[tool ls]]", "approvals": "ask"}));
    fleet.api.first_event(&asking, "approval");
    insta::assert_snapshot!(steady(&fleet.iop(&["runs"]).success()));

    let short = fleet.api.run(&asking)["short_id"].as_str().unwrap().to_owned();
    assert_contains(fleet.iop(&["show", &short]).success(), "Tools\nBash: ls\n");
    assert_contains(fleet.iop(&["approve", &short]).success(), "Allowed 1");
    assert_eq!(fleet.iop(&["show", &short, "--follow"]).success(), "done:ran ls\n");
    assert_contains(fleet.iop(&["cancel", &short]).success(), "had already ended");
    assert_eq!(
        fleet.iop(&["runs", "--json", "--before", &short]).json()["runs"].as_array().unwrap().len(),
        2
    );
    assert_contains(fleet.iop(&["show", "r00000000"]).failure(1), "no run `r00000000`");
}

#[test]
fn runs_are_filtered_and_searched() {
    let fleet = with_claude();
    let folder = fleet.folder("data/local-node/work/app").display().to_string();
    fleet.iop(&["run", "-t", "mock-echo", "the parser"]).success();
    fleet.iop(&["run", "-t", "pool", "--cwd", &folder, "[[lines 2]] parsers"]).success();
    fleet.iop(&["run", "-t", "claude", "[[exit 3]]"]).failure(1);
    let found = |args: &[&str]| {
        let runs = fleet.iop(&[&["runs", "--json"], args].concat()).json();
        Value::from_iter(runs["runs"].as_array().unwrap().iter().map(|run| run["prompt"].clone()))
    };
    assert_eq!(found(&["Parser"]), json!(["[[lines 2]] parsers", "the parser"]));
    assert_eq!(
        found(&["parser", "-t", "claude", "--node", "local-node", "--since", "1h"]),
        json!(["[[lines 2]] parsers"])
    );
    assert_eq!(found(&["--folder", &folder]), json!(["[[lines 2]] parsers"]));
    assert_eq!(found(&["--state", "failed"]), json!(["[[exit 3]]"]));
    assert_eq!(fleet.iop(&["runs", "--until", "2020-01-01"]).success(), "No run matches.\n");
    assert_contains(fleet.iop(&["runs", "--state", "done"]).failure(2), "`complete`");
    assert_contains(fleet.iop(&["runs", "--since", "lately"]).failure(2), "such as 8h");
}

#[test]
fn a_runs_json_can_be_posted_again() {
    let fleet = with_claude();
    let notes = fleet.write("notes.txt", "a note").display().to_string();
    let options = [
        "--system", "be brief", "--cwd", ".", "--allow", "make", "--wait", "1h", "--model", "opus",
        "--attach", &notes,
    ];
    let first = fleet.iop(&[&["run", "--json", "-t", "claude", "hi"], &options[..]].concat()).json();
    let mut again = first["options"].clone();
    for field in ["target", "prompt", "agentic", "conversation", "metadata"] {
        again[field] = first[field].clone();
    }
    let second = fleet.api.ended(&fleet.api.submit(again));
    assert_eq!((&second["options"], &second["text"]), (&first["options"], &first["text"]));
    assert_eq!(json!([first["options"]["wait_sec"], first["options"]["system"]]), json!([3600, "be brief"]));
}

#[test]
fn a_conversation_remembers_its_target_and_folder_and_is_found_by_its_runs() {
    let fleet = with_claude();
    let folder = fleet.folder("data/local-node/work/app").display().to_string();
    let first = fleet.iop(&["run", "--json", "-t", "claude", "--cwd", "app", "-c", "talk", "one"]).json();
    let second = fleet.program("iop", &["run", "-c", "talk", "two"]).env("IOP_TARGET", "mock-echo").run("");
    assert_contains(&second.stderr, &format!("working in {folder} on local-node"));
    assert_eq!(second.success(), "reply:two\n");
    let short = first["short_id"].as_str().unwrap();
    assert_contains(fleet.iop(&["run", "-c", short, "three"]).stderr, "going on with `talk`");
    assert_contains(
        steady(&fleet.iop(&["conversations"]).success()),
        "talk  cli/claude  local-node  3  [time] ago  [short]  app",
    );

    let session = fleet.iop(&["conversations", "--json"]).json()["conversations"][0]["session"].clone();
    let command = format!("cd {folder} && claude --resume {}  # on local-node", session.as_str().unwrap());
    assert_contains(fleet.iop(&["show", short]).success(), &command);
    let alone = fleet.api.ask("claude", "alone");
    assert_contains(
        fleet.iop(&["run", "-c", alone["id"].as_str().unwrap(), "four"]).failure(2),
        "kept no conversation",
    );
}
