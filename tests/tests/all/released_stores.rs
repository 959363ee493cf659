//! The stores in `fixtures/stores` were written by released builds, and must open whole for good.
//!
//! To add this build's, run the first test with `KEEP_STORES` naming a new folder there.

use std::fs;
use std::path::{Path, PathBuf};

use iop_tests::{Api, Fleet, NODE, Setup, Value, json, text_of, wait_until};

const STORES: [(&str, &str); 2] = [("edge.db", "data/edge"), ("node.db", "data/local-node")];

fn setup() -> Setup {
    Fleet::with_profiles("claude: {agent: claude}").fakes(&["claude"]).node("max_runs: 2")
}

fn claude(prompt: &str) -> Value {
    json!({"target": "cli/claude", "prompt": prompt})
}

fn submit_with_key(fleet: &Fleet, status: u16) -> Value {
    let body =
        json!({"target": "mock-echo", "prompt": "안녕 \"hello\"", "metadata": {"ticket": 7}}).to_string();
    fleet.api.call("POST", "/v1/runs", &[("Idempotency-Key", "key")], body).expect(status)["id"].clone()
}

/// A task that is ready, and its patch.
fn make_task(fleet: &Fleet) -> (Value, String) {
    let project = fleet.write("project/kept.txt", "kept\n").parent().unwrap().to_owned();
    fleet.program("/bin/sh", &["-c", "git init -q"]).cwd(&project).run("").success();
    let start = ["task", "--json", "-t", "mock-echo", "--check", "true", "a change"];
    let task = fleet.program("iop", &start).cwd(&project).run("").json();
    (task, fleet.iop(&["diff", "1"]).success())
}

/// Leaves something of every kind in both stores, and copies them to `folder` with what they hold.
fn write_stores(folder: &Path) {
    let mut fleet = setup().start();
    let api = fleet.api.clone();
    let keyed = submit_with_key(&fleet, 201);
    let chat = json!({"target": "cli/claude", "prompt": "hi", "agentic": false, "system": "be brief"});
    let turn = json!({"target": "cli/claude", "prompt": "first", "conversation": "talk"});
    let mut ended = vec![api.ended(keyed.as_str().unwrap())];
    for request in [chat, turn, claude("[[think]] [[tool echo hi]]"), claude("[[exit 3]]")] {
        ended.push(api.ended(&api.submit(request)));
    }
    let cancelled = api.submit(claude("[[gate never]]"));
    api.first_event(&cancelled, "delta");
    api.cancel(&cancelled);
    ended.push(api.ended(&cancelled));
    api.post("/v1/nodes", json!({"alias": "laptop"})).expect(201);
    let token = api.post("/v1/tokens", json!({"name": "wall", "scope": "read"})).expect(201)["token"].clone();
    let (task, patch) = make_task(&fleet);
    ended.push(api.run(task["runs"][0].as_str().unwrap()));
    let events: Vec<_> = ended.iter().map(|run| api.events(run["id"].as_str().unwrap())).collect();
    let usage = api.get("/v1/usage?target=cli/claude&refresh=true").expect(200)["usage"][0].clone();
    let certificate = api.get("/v1/nodes").expect(200)["certificate"].clone();

    let [finished, cut_off] =
        ["[[gate open]] at the node", "[[gate never]] cut off"].map(|p| api.submit(claude(p)));
    api.first_event(&finished, "delta");
    api.first_event(&cut_off, "delta");
    let queued = api.submit(claude("queued"));
    fleet.edge.terminate().success();
    fs::write(fleet.workspace().join("open"), "").unwrap();
    let completions = ended.iter().filter(|run| run["state"] == "complete").count() + 1;
    wait_until("the run to end", || fleet.nodes[0].stdout().matches("] complete").count() == completions);
    fleet.node().terminate().success();

    fs::create_dir_all(folder).unwrap();
    for (file, data) in STORES {
        let store = rusqlite::Connection::open(fleet.path(data).join(file)).unwrap();
        store.execute("VACUUM INTO ?", [folder.join(file).to_str()]).unwrap();
    }
    let contents = json!({
        "ended": ended, "events": events, "keyed": keyed, "usage": usage, "certificate": certificate,
        "finished_at_the_node": finished, "cut_off": cut_off, "queued": queued,
        "task": task, "patch": patch, "token": token,
    });
    fs::write(folder.join("contents.json"), format!("{contents:#}\n")).unwrap();
}

/// A later build may add fields, and nothing else.
#[track_caller]
fn assert_holds(found: &Value, stored: &Value) {
    match stored {
        Value::Object(fields) => fields.iter().for_each(|(name, value)| assert_holds(&found[name], value)),
        Value::Array(items) => {
            assert_eq!(found.as_array().map(Vec::len), Some(items.len()), "{found}");
            items.iter().enumerate().for_each(|(index, item)| assert_holds(&found[index], item));
        }
        _ => assert_eq!(found, stored),
    }
}

fn check_stores(folder: &Path) {
    let stored: Value = serde_json::from_slice(&fs::read(folder.join("contents.json")).unwrap()).unwrap();
    let mut fleet = setup().build();
    for (file, data) in STORES {
        fleet.write(&format!("{data}/{file}"), fs::read(folder.join(file)).unwrap());
    }
    fleet.edge.start();
    let api = fleet.api.clone();

    for (index, run) in stored["ended"].as_array().unwrap().iter().enumerate() {
        let id = run["id"].as_str().unwrap();
        assert_holds(&api.run(id), run);
        assert_holds(&api.events(id).into(), &stored["events"][index]);
    }
    if stored["task"].is_object() {
        assert_holds(&api.get("/v1/tasks/1").expect(200), &stored["task"]);
        assert_eq!(fleet.iop(&["diff", "1"]).success(), stored["patch"]);
    }
    if let Some(token) = stored["token"].as_str() {
        let reader = Api { token: Some(token.into()), ..api.clone() };
        assert_eq!([reader.get("/v1/runs").status, reader.get("/v1/tokens").status], [200, 403]);
    }
    assert_eq!(submit_with_key(&fleet, 200), stored["keyed"]);
    assert_eq!(api.get("/v1/nodes").expect(200)["certificate"], stored["certificate"]);
    assert_eq!(api.node("laptop")["online"], false);
    let usage = &api.get(&format!("/v1/usage?target=cli/claude&node={NODE}")).expect(200)["usage"][0];
    for field in ["windows", "read_at", "input_tokens", "output_tokens"] {
        assert_holds(&usage[field], &stored["usage"][field]);
    }
    api.post("/v1/runs", json!({"target": "mock-echo", "prompt": "x", "conversation": "talk"})).expect(400);

    fleet.node().start();
    let id = |name: &str| stored[name].as_str().unwrap();
    assert_eq!(api.ended(id("finished_at_the_node"))["state"], "complete");
    assert_eq!(text_of(&api.events(id("finished_at_the_node"))), "reply:[[gate open]] at the node");
    assert_eq!(api.ended(id("cut_off"))["error"]["kind"], "interrupted");
    // It has waited for longer than a run may, unless the store is new.
    let queued = api.ended(id("queued"));
    assert!(queued["text"] == "reply:queued" || queued["error"]["kind"] == "unavailable", "{queued}");
    assert!(fleet.prompts_seen().iter().all(|prompt| prompt == "queued"), "a run was repeated");
}

#[test]
fn the_stores_of_this_build_open_whole() {
    let scratch = tempfile::tempdir().unwrap();
    let folder = std::env::var_os("KEEP_STORES").map_or(scratch.path().to_owned(), PathBuf::from);
    write_stores(&folder);
    check_stores(&folder);
}

#[test]
fn the_stores_of_every_release_open_whole() {
    let releases = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../fixtures/stores")).unwrap();
    assert_ne!(releases.map(|release| check_stores(&release.unwrap().path())).count(), 0);
}
