//! Where a run works.

use std::fs;
use std::os::unix::fs::symlink;

use iop_tests::{Fleet, Value, json};

use crate::fake_agents::{answer, assert_failed, run, with_script};

fn run_in(fleet: &Fleet, cwd: impl Into<Value>) -> Value {
    run(fleet, json!({"target": "script", "prompt": "hi", "cwd": cwd.into()}))
}

#[test]
fn a_cwd_is_absolute_or_starts_at_the_workspace() {
    let fleet = with_script("", "pwd -P").start();
    let (workspace, project) = (fleet.workspace(), fleet.workspace().join("my project"));
    fs::create_dir(&project).unwrap();
    symlink(&project, workspace.join("link")).unwrap();

    assert_eq!(answer(&run_in(&fleet, Value::Null)), format!("{}\n", workspace.display()));
    for cwd in ["my project", "link", "link/../my project/", project.to_str().unwrap()] {
        assert_eq!(answer(&run_in(&fleet, cwd)), format!("{}\n", project.display()), "{cwd}");
    }
}

#[test]
fn a_cwd_that_is_missing_or_outside_is_invalid_and_starts_nothing() {
    let fleet = with_script("", "touch \"$HOME/ran\"").start();
    let sibling = fleet.folder("data/local-node/work-other");
    symlink(&sibling, fleet.workspace().join("way-out")).unwrap();
    fs::write(fleet.workspace().join("file"), "").unwrap();

    for cwd in ["missing", "file", "..", "way-out", "../work-other", sibling.to_str().unwrap()] {
        assert_failed(&run_in(&fleet, cwd), "invalid", cwd);
    }
    assert!(!fleet.path("home/ran").exists());
}

#[test]
fn a_relative_command_is_the_same_program_in_every_folder() {
    let setup = Fleet::with_profiles("script: {command: ./tool}");
    let tool = setup.sandbox().script("tool", "echo the tool");
    symlink(tool, setup.sandbox().folder("data/local-node/work").join("tool")).unwrap();
    setup.sandbox().folder("data/local-node/work/project");
    assert_eq!(answer(&run_in(&setup.start(), "project")), "the tool\n");
}

#[test]
fn a_conversation_knows_its_folder_by_any_name() {
    let fleet = Fleet::with_profiles("claude: {agent: claude}").fakes(&["claude"]).start();
    let project = fleet.folder("data/local-node/work/project");
    fleet.folder("data/local-node/work/other");
    symlink(&project, fleet.workspace().join("link")).unwrap();
    let turn = |cwd: &str, status| {
        let body = json!({"target": "claude", "prompt": "hi", "conversation": "c", "cwd": cwd}).to_string();
        fleet.api.call("POST", "/v1/runs", &[("Idempotency-Key", cwd)], body).expect(status)
    };
    for cwd in ["link", project.to_str().unwrap(), "project/"] {
        let id = turn(cwd, 201)["id"].clone();
        assert_eq!(fleet.api.ended(id.as_str().unwrap())["state"], "complete");
        assert_eq!(turn(cwd, 200)["id"], id);
    }
    turn("other", 400);
}
