//! `iop mcp`, as an agent's client drives it.

use iop_tests::{Process, Program, Value, assert_contains, json, wait_for};

use crate::task_project::Project;

const HELLO: &str = concat!(
    r#"{"jsonrpc":"2.0","id":0,"method":"initialize","params":{"protocolVersion":"2025-06-18","capabilities":{},"clientInfo":{"name":"t","version":"1"}}}"#,
    "\n",
    r#"{"jsonrpc":"2.0","method":"notifications/initialized"}"#,
    "\n",
);

struct Client {
    server: Process,
    last_id: u64,
}

impl Client {
    fn of(program: Program) -> Self {
        let mut server = program.spawn();
        server.write(HELLO);
        Self { server, last_id: 0 }
    }

    fn new(project: &Project) -> Self {
        Self::of(project.fleet.program("iop", &["mcp"]).cwd(&project.root))
    }

    fn request(&mut self, method: &str, params: Value) -> Value {
        self.last_id += 1;
        self.server.write(format!(
            "{}\n",
            json!({"jsonrpc": "2.0", "id": self.last_id, "method": method, "params": params})
        ));
        wait_for("an answer", || {
            let printed = self.server.stdout();
            let mut lines = printed.split_inclusive('\n').filter(|line| line.ends_with('\n'));
            lines.find_map(|line| Some(line.parse::<Value>().unwrap()).filter(|it| it["id"] == self.last_id))
        })["result"]
            .take()
    }

    fn call(&mut self, name: &str, arguments: Value) -> Result<String, String> {
        let result = self.request("tools/call", json!({"name": name, "arguments": arguments}));
        let text = result["content"][0]["text"].as_str().unwrap().to_owned();
        if result["isError"] == true { Err(text) } else { Ok(text) }
    }

    fn wait(&mut self, task: u32) -> String {
        self.call("wait", json!({"task": task})).unwrap()
    }
}

#[test]
fn an_agent_asks_hands_over_a_task_replies_and_reads_the_diff() {
    let project = Project::new();
    let mut client = Client::new(&project);
    let listed = client.request("tools/list", json!({}));
    let names = Vec::from_iter(listed["tools"].as_array().unwrap().iter().map(|tool| &tool["name"]));
    assert_eq!(names, ["list_targets", "ask", "start_task", "wait", "read_diff", "reply", "cancel"]);
    assert_contains(client.call("list_targets", json!({})).unwrap(), "rival");
    assert_eq!(client.call("ask", json!({"target": "mock-echo", "prompt": "hi"})).unwrap(), "hi");
    assert_contains(client.call("ask", json!({"target": "agent", "prompt": "hi"})).unwrap_err(), "chat turn");

    assert_contains(
        client.call("start_task", json!({"prompt": "do: gate go; echo new > b.txt"})).unwrap(),
        "task 1",
    );
    assert_contains(client.call("wait", json!({"task": 1, "seconds": 0})).unwrap(), "still open");
    project.fleet.write("home/go.open", "");
    assert_contains(client.wait(1), "ready");
    client.call("reply", json!({"task": 1, "prompt": "do: seq 20000 > c.txt"})).unwrap();
    assert_contains(client.wait(1), "c.txt");

    let (mut patch, mut offset) = (String::new(), Some(0));
    while let Some(at) = offset {
        let page = client.call("read_diff", json!({"task": 1, "offset": at})).unwrap();
        let page = page.strip_prefix("Task 1 is ready.\n\n").unwrap();
        let (page, more) = page.split_once("\nThere is more").unwrap_or((page, ""));
        patch += page;
        offset = more.trim_end_matches('.').rsplit(' ').next().unwrap().parse().ok();
    }
    assert!(patch.len() > 100_000 && patch == project.fleet.iop(&["diff", "1"]).success());
    assert!(!project.root.join("b.txt").exists());

    client.call("start_task", json!({"prompt": "do: gate never"})).unwrap();
    client.call("cancel", json!({"task": 2})).unwrap();
    assert_contains(client.wait(2), "cancelled");
    client.server.finish().success();
}

#[test]
fn an_agent_gets_only_the_commands_that_the_owner_has_accepted() {
    let project = Project::new();
    let mut client = Client::new(&project);
    let owner = |args: &[&str]| project.fleet.program("iop", args).cwd(&project.root).run("").success();
    for key in ["check", "setup", "allow", "approvals", "trust"] {
        assert_contains(
            client.call("start_task", json!({"prompt": "x", key: "true"})).unwrap_err(),
            "unknown field",
        );
    }
    project.write(".iop.yaml", "check: test -e b.txt");
    assert_contains(client.call("start_task", json!({"prompt": "x"})).unwrap_err(), "ask its owner");

    owner(&["task", "--trust", "--approvals", "allow", "do: touch b.txt"]);
    assert_contains(client.call("reply", json!({"task": 1, "prompt": "x"})).unwrap_err(), "may do more");
    client.call("start_task", json!({"prompt": "do: touch c.txt"})).unwrap();
    assert_contains(client.wait(2), "failed");
    assert_eq!(project.fleet.api.get("/v1/tasks/2").expect(200)["settings"]["check"], "test -e b.txt");
}

/// Each agent delegates to the next and waits for it, on a node with one place. The server is started as
/// Codex does it, without iop's variable.
#[test]
fn agents_delegate_to_a_bounded_depth_and_those_that_wait_fill_no_node() {
    let start = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "start_task", "arguments": {"prompt": "do: delegate"}}});
    let delegate = r#"
        . "$HOME/edge"; log="$HOME/depth-$IOP_DEPTH"
        { cat "$HOME/requests"; until grep -qs isError "$log"; do sleep 0.02; done; } | env -u IOP_DEPTH "$IOP" mcp > "$log"
        if grep -q Started "$log"; then "$IOP" show --follow $((IOP_DEPTH + 1)) || true; fi"#;
    let project = Project::on(Project::setup().script("delegate", delegate).node("max_runs: 1"));
    let fleet = &project.fleet;
    let (iop, env) = (iop_tests::binary("iop"), &fleet.env);
    fleet.write(
        "home/edge",
        format!(
            "export IOP={} IOP_URL={} IOP_TOKEN={} IOP_TARGET=agent",
            iop.display(),
            env["IOP_URL"],
            env["IOP_TOKEN"]
        ),
    );
    fleet.write("home/requests", format!("{HELLO}{start}\n"));

    let mut client = Client::new(&project);
    client.call("start_task", json!({"prompt": "do: delegate"})).unwrap();
    assert_contains(client.wait(1), "unchanged");
    let tasks = fleet.api.get("/v1/tasks").expect(200);
    let depths = Vec::from_iter(
        tasks["tasks"].as_array().unwrap().iter().map(|task| task["settings"]["depth"].as_u64()),
    );
    assert_eq!(depths, [Some(2), Some(1), None]);
    assert_contains(fleet.read("home/depth-3"), "only to a depth of 2");

    let mut below = Client::of(fleet.program("iop", &["mcp"]).cwd(&project.root).env("IOP_DEPTH", "1"));
    for tool in ["wait", "cancel"] {
        assert_contains(below.call(tool, json!({"task": 1})).unwrap_err(), "stands above yours");
    }
    fleet.api.post("/v1/runs", json!({"target": "mock-echo", "prompt": "hi", "depth": 3})).expect(400);
}
