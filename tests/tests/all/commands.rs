//! The `iop` commands on pipes, as scripts use them.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Stdio;

use iop_tests::{Fleet, NODE, Process, Sandbox, Signal, Value, assert_contains, json, wait_for};

fn with_claude() -> Fleet {
    Fleet::with_profiles("claude: {agent: claude, approvals: ask}").fakes(&["claude"]).start()
}

fn all_runs(fleet: &Fleet) -> Vec<Value> {
    fleet.api.get("/v1/runs").expect(200)["runs"].as_array().unwrap().clone()
}

/// Starts `iop run`, and returns with the run's id once it has sent an event of this type.
fn run_until(fleet: &Fleet, prompt: &str, event: &str) -> (Process, String) {
    let command = fleet.program("iop", &["run", prompt]).spawn();
    let run = wait_for("the run", || all_runs(fleet).into_iter().find(|run| run["prompt"] == prompt));
    let id = run["id"].as_str().unwrap().to_owned();
    fleet.api.first_event(&id, event);
    (command, id)
}

#[test]
fn stdout_is_the_answer_alone_whatever_came_before_it() {
    let fleet = Fleet::with_profiles("claude: {agent: claude, approvals: allow}").fakes(&["claude"]).start();
    for prompt in ["hello", "[[drop]] again", "[[think]] [[tool echo hi]]", "[[lines 3000]]"] {
        assert_eq!(fleet.iop(&["run", prompt]).success(), iop_fake_clis::answer(prompt).unwrap() + "\n");
    }
    assert_contains(fleet.iop(&["run", "[[tool echo hi]]"]).stderr, "· tool Bash: echo hi\n");
}

#[test]
fn the_prompt_comes_from_words_or_from_stdin() {
    let fleet = Fleet::setup().start();
    let piped = |input: &[u8]| fleet.program("iop", &["run"]).run(input);
    assert_eq!(fleet.iop(&["run", "two", "words"]).success(), "two words\n");
    assert_eq!(fleet.iop(&["run", "--", "-v"]).success(), "-v\n");
    assert_eq!(piped("\u{feff}안녕\n\x1b[1m\r\n".as_bytes()).success(), "안녕\n\x1b[1m\n");
    assert_eq!(fleet.program("iop", &["run", "review:", "-"]).run(b"diff\n").success(), "review:\n\ndiff\n");
    let unread = fleet.program("iop", &["run", "review"]).run(b"diff\n");
    assert_contains(&unread.stderr, "stdin was not read");
    assert_eq!(unread.success(), "review\n");
    assert_eq!(piped(b"-caf\xe9\n+caf\xc3\xa9\n").success(), "-caf\u{fffd}\n+café\n");
    assert_contains(piped(&vec![b'x'; 9 << 20]).failure(2), "over the limit");
}

#[test]
fn every_option_reaches_the_run() {
    let fleet = with_claude();
    let ask = |prompt| {
        fleet.iop(&["run", "--json", "--chat", "--system", "- be brief", "-c", "talk", prompt]).json()
    };
    let run = ask("first");
    assert_eq!(
        [&run["agentic"], &run["conversation"], &run["text"]],
        [&json!(false), &json!("talk"), &json!("reply:first")]
    );
    ask("second");
    let request = fleet.fake_log().into_iter().rfind(|entry| entry["type"] == "request").unwrap();
    assert_eq!([&request["system"], &request["history"][0]["text"]], ["- be brief", "first"]);

    let late = fleet.iop(&["run", "--json", "--timeout", "1", "[[hang]]"]);
    assert_eq!(serde_json::from_str::<Value>(&late.stdout).unwrap()["error"]["kind"], "timeout");
    late.failure(1);
    let detach = || fleet.iop(&["run", "--detach", "--key", "once", "x"]).success();
    assert_eq!(detach(), detach());
}

#[test]
fn a_failure_is_exit_1_with_its_cause_and_nothing_on_stdout() {
    let script = r"printf half; printf 'bad\033]0;title\007' >&2; exit 3";
    let fleet = Fleet::with_profiles("bad: {command: bad}").script("bad", script).start();
    let output = fleet.iop(&["run", "x"]);
    assert_eq!(output.stdout, "");
    assert_contains(output.failure(1), "bad␛]0;title␇");
    assert_contains(fleet.iop(&["run", "-t", "nope", "x"]).failure(1), "cli/bad");
    assert_contains(fleet.iop(&["show", "../nodes"]).failure(1), "../nodes");
    assert_contains(
        fleet.program("iop", &["nodes"]).env("IOP_TOKEN", "wrong").run("").failure(1),
        "check IOP_TOKEN",
    );
    assert_contains(
        fleet.program("iop", &["nodes"]).env("IOP_TOKEN", "").run("").failure(2),
        "not IOP_TOKEN",
    );
}

#[test]
fn a_run_outlives_two_restarts_of_the_edge() {
    let mut fleet = with_claude();
    let prompt = format!("[[flood 500]] [[gate {}]]", fleet.path("gate").display());
    let (mut command, id) = run_until(&fleet, &prompt, "delta");
    let mut follower = fleet.program("iop", &["show", &id, "--follow", "--json"]).spawn();
    follower.wait_for_stdout("delta");
    fleet.edge.restart();
    fleet.api.run(&id);
    fleet.edge.kill();
    fleet.write("gate", "");
    command.wait_for_stderr("waiting for the edge to come back");
    fleet.edge.start();

    assert_eq!(command.wait().success(), iop_fake_clis::answer(&prompt).unwrap() + "\n");
    let followed: Vec<Value> =
        follower.wait().success().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(followed, fleet.api.events(&id));
    assert_eq!(all_runs(&fleet).len(), 1);
}

#[test]
fn a_submit_whose_reply_is_lost_makes_one_run() {
    let fleet = Fleet::setup().start();
    let (relay, edge) = (TcpListener::bind("127.0.0.1:0").unwrap(), fleet.api_port.address());
    let url = format!("http://{}", relay.local_addr().unwrap());
    let (lose, lost) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        for mut client in relay.incoming().map(Result::unwrap) {
            let mut server = TcpStream::connect(&edge).unwrap();
            let (mut from, mut to) = (client.try_clone().unwrap(), server.try_clone().unwrap());
            std::thread::spawn(move || std::io::copy(&mut from, &mut to));
            let mut status = [0; 12];
            server.read_exact(&mut status).unwrap();
            if status.ends_with(b"201") {
                lose.send(()).unwrap();
                client.shutdown(std::net::Shutdown::Both).unwrap();
            } else {
                std::thread::spawn(move || {
                    client.write_all(&status).and(std::io::copy(&mut server, &mut client))
                });
            }
        }
    });
    assert_eq!(fleet.program("iop", &["run", "hello"]).env("IOP_URL", &url).run("").success(), "hello\n");
    assert_eq!((lost.try_iter().count(), all_runs(&fleet).len()), (1, 1));
}

#[test]
fn a_waiting_run_says_what_for_and_how_long() {
    let mut fleet = Fleet::setup().build();
    fleet.edge.start();
    fleet.api.get("/healthz");
    let mut command = fleet.program("iop", &["run", "-t", "mock-echo", "hello"]).spawn();
    command.wait_for_stderr("· waiting for a node with mock/mock-echo to come online (");
    fleet.node().start();
    assert_eq!(command.wait().success(), "hello\n");
}

#[test]
fn with_no_target_a_run_waits_to_learn_of_the_agents_and_does_not_go_to_the_mock() {
    let mut fleet = Fleet::setup().node("adapters: null").fakes(&["claude"]).build();
    fleet.edge.start();
    fleet.api.get("/healthz");
    let mut command = fleet.program("iop", &["run", "hello"]).spawn();
    command.wait_for_stderr("· waiting for a node");
    fleet.node().start();
    assert_eq!(command.wait().success(), "reply:hello\n");
}

#[test]
fn ctrl_c_cancels_a_run_but_only_leaves_a_follow() {
    let fleet = with_claude();
    let (mut command, id) = run_until(&fleet, "[[wait 0.1]] [[slow 600]]", "delta");
    let mut follower = fleet.program("iop", &["show", &id, "-f", "--json"]).spawn();
    follower.wait_for_stdout("delta");
    follower.signal(Signal::INT);
    assert_contains(follower.wait().failure(130), "left run");
    assert_eq!(fleet.api.run(&id)["state"], "running");

    command.signal(Signal::INT);
    assert_contains(command.wait().failure(130), "the run was cancelled");
    assert_eq!(fleet.api.run(&id)["state"], "cancelled");
}

#[test]
fn cancel_stops_a_run_and_says_if_it_was_too_late() {
    let fleet = with_claude();
    let (mut command, id) = run_until(&fleet, "[[slow 600]]", "delta");
    assert_eq!(fleet.iop(&["cancel", &id]).success(), format!("Run {id} is cancelled.\n"));
    command.wait().failure(130);
    let done = fleet.api.ask("mock-echo", "x");
    assert_contains(
        fleet.iop(&["cancel", done["id"].as_str().unwrap()]).success(),
        "had already ended: complete",
    );
}

#[test]
fn with_no_terminal_an_approval_is_left_to_iop_approve() {
    let fleet = with_claude();
    let (mut command, id) = run_until(&fleet, "[[tool echo hi]]", "approval");
    command.wait_for_stderr(&format!("answer with `iop approve {id} "));
    assert_contains(fleet.iop(&["approve", &id]).success(), "echo hi");
    assert_eq!(command.wait().success(), "done:hi\n");
    assert_contains(fleet.iop(&["approve", &id]).failure(1), "has no open approval");

    let (mut command, id) = run_until(&fleet, "[[tool echo no]]", "approval");
    let approval = fleet.api.first_event(&id, "approval");
    let reply = fleet.iop(&["approve", &id, approval["id"].as_str().unwrap(), "--deny", "--json"]).json();
    assert_eq!(reply["allowed"], false);
    assert_eq!(command.wait().success().trim_end(), iop_fake_clis::DENIED);
}

#[test]
fn a_closed_pipe_is_quiet_and_a_full_disk_is_a_failure() {
    let fleet = Fleet::setup().start();
    for args in [&["run", "hello"][..], &["runs"], &["completions", "zsh"]] {
        let mut command = fleet.program("iop", args).command();
        let closed = command.stdout(std::io::pipe().unwrap().1).stdin(Stdio::null()).output().unwrap();
        assert!(
            closed.status.success() && !String::from_utf8_lossy(&closed.stderr).contains("error"),
            "{closed:?}"
        );
        if let Ok(full) = std::fs::File::options().write(true).open("/dev/full") {
            assert_eq!(command.stdout(full).output().unwrap().status.code(), Some(1));
        }
    }
}

#[test]
fn runs_show_and_nodes_in_words_and_as_json() {
    let fleet = with_claude();
    let ids =
        ["first\x1b[2J", "[[http 400]]", "third"].map(|prompt| fleet.api.ask("claude", prompt)["id"].clone());
    let ids = ids.each_ref().map(|id| id.as_str().unwrap());
    let page = fleet.iop(&["runs", "--json", "-n", "1", "--before", ids[2]]).json();
    assert_eq!(page, json!({"runs": [fleet.api.run(ids[1])]}));
    assert_eq!(fleet.iop(&["show", ids[0], "--json"]).json(), fleet.api.run(ids[0]));
    assert_eq!(fleet.iop(&["nodes", "--json"]).json()["nodes"][0], fleet.api.node(NODE));
    assert_eq!(fleet.iop(&["show", ids[2], "--follow"]).success(), "reply:third\n");
    fleet.iop(&["show", ids[1], "--follow"]).failure(1);

    let shown = [&["runs"][..], &["show", ids[0]], &["nodes"]].map(|args| fleet.iop(args).success());
    insta::assert_snapshot!(iop_tests::steady(&shown.join("\n")));
}

#[test]
fn status_has_a_bar_for_each_window() {
    let fleet = with_claude();
    assert_contains(fleet.iop(&["status"]).success(), "Current session  ██████████   98%");
    let usage = fleet.iop(&["status", "claude", "--node", NODE, "--refresh", "--json"]).json();
    assert_eq!(usage["usage"].as_array().unwrap().len(), 1);
    assert_eq!(usage["usage"][0]["windows"][0]["remaining_percent"], 98.0);
}

#[test]
fn doctor_passes_the_known_clis_and_warns_of_a_stray_key() {
    let sandbox = Sandbox::new();
    assert_contains(sandbox.iop(&["doctor"]).success(), "No agent is on PATH");
    sandbox.fakes(&["claude", "codex", "gemini", "opencode", "cline"]);
    let said = sandbox.program("iop", &["doctor"]).env("ANTHROPIC_API_KEY", "hunter2").run("").success();
    assert_eq!(said.matches("all there").count(), 5, "{said}");
    assert!(said.contains("ANTHROPIC_API_KEY is set") && !said.contains("hunter2"), "{said}");
    assert!(sandbox.fake_log().iter().all(|entry| entry["type"] == "exited"));
}

#[test]
fn doctor_fails_a_cli_that_has_lost_a_flag_or_does_not_run() {
    let sandbox = Sandbox::new();
    let fake = iop_tests::binary("fake-cli");
    sandbox
        .script("claude", &format!("'{}' claude \"$@\" | sed 's/--resume/--resume-later/g'", fake.display()));
    sandbox.script("codex", "echo 'node: not found' >&2; exit 127");
    let output = sandbox.iop(&["doctor", "--json"]);
    let report: Value = serde_json::from_str(&output.stdout).unwrap();
    assert_eq!(report["agents"][0]["missing_flags"], json!(["--resume"]));
    assert_eq!(
        report["agents"][1]["errors"],
        json!(["`codex --version` exited with code 127: node: not found"])
    );
    assert_contains(output.failure(1), "2 agents may not work");
}
