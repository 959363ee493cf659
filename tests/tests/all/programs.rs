//! `iop up`, `iop-edge` and `iop-node` as processes: what they start with, print and leave behind.

use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;

use iop_tests::{Api, Fleet, NODE, Port, Process, Sandbox, Signal, Value, assert_contains, json, wait_until};

const UP_FILE: &str = "home/.local/share/iop/up.json";

/// `iop up` with no config, in `project/`, once its node is online.
fn up(sandbox: &Sandbox) -> Process {
    let up = sandbox.program("iop", &["up", "--no-console"]).cwd(sandbox.folder("project")).spawn();
    up.wait_for_stderr("node local-node is online");
    up
}

fn target_names(sandbox: &Sandbox) -> Vec<Value> {
    let nodes = sandbox.iop(&["nodes", "--json"]).json();
    nodes["nodes"][0]["targets"].as_array().unwrap().iter().map(|target| target["name"].clone()).collect()
}

#[test]
fn up_with_no_agent_answers_from_the_mock_and_leaves_no_address_behind() {
    let sandbox = Sandbox::new();
    let mut up = up(&sandbox);
    assert_eq!(
        sandbox.program("iop", &["run", "hello"]).cwd(sandbox.path("project")).run("").success(),
        "hello\n"
    );
    assert_eq!(sandbox.path(UP_FILE).metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(up.terminate().success(), "[edge-message] hello\n[node-event] start\n[node-event] complete\n");
    assert!(!sandbox.path(UP_FILE).exists());
    assert_eq!(std::fs::read_dir(sandbox.path("project")).unwrap().count(), 0);
}

#[test]
fn up_offers_the_agents_on_path_and_a_run_works_where_it_was_typed() {
    let sandbox = Sandbox::new();
    sandbox.fakes(&["codex", "claude"]);
    let _up = up(&sandbox);
    assert_eq!(target_names(&sandbox), ["cli/claude", "cli/codex"]);

    let run_in = |folder, args: &[&str]| sandbox.program("iop", args).cwd(sandbox.folder(folder)).run("");
    assert_eq!(run_in("project/part", &["run", "hello"]).success(), "reply:hello\n");
    assert_contains(run_in("other", &["run", "edit"]).failure(1), "`iop run` works where it is typed");
    assert_contains(run_in("other", &["run", "--cwd", ".", "edit"]).failure(1), "outside");
    let log = sandbox.fake_log();
    let folders: Vec<_> =
        log.iter().filter(|entry| entry["type"] == "started").map(|entry| &entry["cwd"]).collect();
    assert_eq!(folders, [&json!(sandbox.path("project/part"))]);
    assert_eq!(run_in("other", &["run", "--chat", "hi"]).success(), "reply:hi\n");
}

#[test]
fn up_takes_free_ports_when_its_own_are_taken() {
    let _taken = ["127.0.0.1:7700", "127.0.0.1:7701"].map(TcpListener::bind);
    let sandbox = Sandbox::new();
    let _up = up(&sandbox);
    assert_eq!(target_names(&sandbox), ["mock/mock-echo"]);
}

#[test]
fn a_second_up_names_the_first_and_a_killed_one_is_not_in_the_way() {
    let sandbox = Sandbox::new();
    let mut first = up(&sandbox);
    assert_contains(sandbox.iop(&["up"]).failure(1), &format!("already up, as process {}", first.pid()));
    first.kill();
    assert_contains(sandbox.iop(&["nodes"]).failure(1), "iop is not up");
    let _second = up(&sandbox);
    assert_eq!(target_names(&sandbox), ["mock/mock-echo"]);
}

#[test]
fn up_with_a_config_runs_its_first_node_and_fails_with_it() {
    let sandbox = Sandbox::new();
    let config = "{listen: 0, api: {listen: 0}, data_dir: data, nodes: [{alias: desk, token: t, adapters: \
                  {cli: {profiles: {mine: {command: my-tool}}}}}]}";
    sandbox.write("edge.yaml", config);
    let up = sandbox.program("iop", &["up", "--config", "edge.yaml"]);
    assert_contains(up.clone().run("hello\n").failure(1), "error: profile `mine` did not start");
    sandbox.script("my-tool", r#"echo "got $1""#);
    assert_contains(up.run("hello\n").success(), "[node-desk-message] got hello\n");
}

#[test]
fn an_up_that_is_named_by_its_url_is_an_edge_like_any_other() {
    let fleet = Fleet::with_profiles("where: {command: sh, args: [-c, pwd]}").build();
    let up = fleet.program("iop", &["up", "--config", "edge.yaml", "--no-console"]).spawn();
    up.wait_for_stderr("node local-node is online");
    assert_eq!(
        fleet.iop(&["run", "x"]).success(),
        format!("{}\n", fleet.path("data/edge/node/work").display())
    );
}

#[test]
fn the_edge_makes_its_token_once_keeps_it_private_and_never_logs_it() {
    let mut fleet = Fleet::setup().edge("api: {token: null}").build();
    fleet.edge.start();
    fleet.edge.wait_for_stderr(&format!("the API is at {}", fleet.api.url));
    let api = Api { token: Some(fleet.read("data/edge/api-token").trim().to_owned()), ..fleet.api.clone() };
    assert_eq!(fleet.path("data/edge/api-token").metadata().unwrap().permissions().mode() & 0o777, 0o600);

    fleet.edge.signal(Signal::INT);
    fleet.edge.wait().success();
    fleet.edge.start();
    assert_eq!(api.get("/v1/nodes").status, 200);
    assert_contains(fleet.edge.stderr(), &format!("listening for nodes on {}", fleet.link_port.address()));
    assert!(!fleet.edge.stderr().contains(&api.token.unwrap()));
}

#[test]
fn an_edge_whose_port_is_taken_says_which_key_to_change() {
    let (sandbox, port) = (Sandbox::new(), Port::reserve());
    let _taken = TcpListener::bind(port.address()).unwrap();
    sandbox.write("edge.yaml", format!("listen: 0\napi: {{listen: {}}}", port.number));
    assert_contains(
        sandbox.program("iop-edge", &["--config", "edge.yaml"]).run("").failure(1),
        "`api.listen`",
    );
}

#[test]
fn a_node_prints_each_run_with_no_escapes() {
    let mut fleet = Fleet::with_profiles("bad: {command: sh, args: [-c, 'echo no >&2; exit 3']}").start();
    fleet.api.ask("mock-echo", "two\nlines \x1b[2J");
    fleet.api.ask("bad", "x");
    let printed = fleet.node().terminate().success();
    let expected = "[edge-message] two lines ␛[2J\n[node-event] start\n[node-event] complete\n\
                    [edge-message] x\n[node-event] start\n[node-event] error: ";
    assert!(printed.starts_with(expected), "{printed}");
}

#[test]
fn a_node_works_on_when_its_output_is_closed_or_never_read() {
    struct Ends(std::process::Child);
    impl Drop for Ends {
        fn drop(&mut self) {
            self.0.kill().ok();
            self.0.wait().ok();
        }
    }
    let mut fleet = Fleet::setup().build();
    fleet.edge.start();
    for closed in [true, false] {
        let mut command = fleet.node().program.clone().env("RUST_LOG", "debug").command();
        let mut node = Ends(command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap());
        if closed {
            (node.0.stdout, node.0.stderr) = (None, None);
        }
        // Far more than a pipe holds.
        let request = json!({"target": "mock/mock-echo", "prompt": "𝄞".repeat(500)});
        let runs: Vec<_> = (0..100).map(|_| fleet.api.submit(request.clone())).collect();
        runs.iter().for_each(|id| assert_eq!(fleet.api.ended(id)["state"], "complete"));
        drop(node);
        fleet.wait_offline(NODE);
    }
}

#[test]
fn two_nodes_join_from_one_home_by_flag_and_by_variable() {
    let fleet = Fleet::setup().start();
    let command = fleet.iop(&["add-node", "one"]).success();
    let words = shlex::split(&command).unwrap();
    let mut one = fleet.program(&words[0], &[&words[1], &words[2]]).spawn();
    let added = fleet.iop(&["add-node", "two", "--json"]).json();
    let _two = fleet.program("iop-node", &[]).env("IOP_JOIN", added["join"].as_str().unwrap()).spawn();
    wait_until("both to be online", || {
        ["one", "two"].iter().all(|alias| fleet.api.node(alias)["online"] == true)
    });
    assert_eq!(fleet.iop(&["run", "--node", "two", "--json", "hi"]).json()["node"], "two");

    assert_eq!(fleet.iop(&["remove-node", "one"]).success(), "Removed one; its token no longer works.\n");
    assert_contains(one.wait().failure(1), "error: the edge refused this node");
}

#[test]
fn the_shipped_configs_check() {
    let shipped = |name| format!("{}/../configs/{name}", env!("CARGO_MANIFEST_DIR"));
    let sandbox = Sandbox::new();
    assert_contains(
        sandbox.iop(&["check", &shipped("edge.yaml")]).success(),
        "offers mock/mock-echo, cli/claude",
    );
    assert_contains(sandbox.iop(&["check", &shipped("node.yaml")]).success(), "dials 127.0.0.1:7700");
}
