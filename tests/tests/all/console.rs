//! The console on a pipe.

use iop_tests::{Fleet, Setup, Signal, Value, assert_contains, steady};

/// The edge reads its stdin, and no node is started yet.
pub fn with_console(setup: Setup) -> Fleet {
    let mut fleet = setup.build();
    fleet.edge.program.args.retain(|arg| arg != "--no-console");
    fleet
}

fn transcript(fleet: &mut Fleet, typed: impl AsRef<[u8]>) -> String {
    fleet.edge.write(typed);
    fleet.edge.finish().success()
}

fn claude(keys: &str) -> Fleet {
    let mut fleet =
        with_console(Fleet::with_profiles(&format!("claude: {{agent: claude, {keys}}}")).fakes(&["claude"]));
    fleet.start();
    fleet
}

#[test]
fn each_command_has_its_lines() {
    let profiles = r#"
        shell: {command: sh, args: [-c, 'printf "reply:%s\n" "$1"', sh]}
        bad: {command: sh, args: [-c, 'printf "no\033[2J" >&2; exit 3']}"#;
    let mut fleet = with_console(Fleet::with_profiles(profiles));
    fleet.start();
    let typed = "\u{feff}hello\r\n\n/chat hi\n/use bad\nx\n/use nope\n/use shell nobody\n/use mock-echo local-node\n\
                 //etc \x1b[K\n/new\n/stauts\n/status\n/nodes\n/runs\n/help\n";
    let shown = transcript(&mut fleet, [typed.as_bytes(), b"\xff\n/exit\nnever read\n"].concat());
    insta::assert_snapshot!(steady(&shown));
}

#[test]
fn a_prompt_waits_for_a_node_that_is_not_online_yet() {
    let mut fleet = with_console(
        Fleet::setup().node("adapters: null").edge("console: {target: claude}").fakes(&["claude"]),
    );
    fleet.edge.start();
    fleet.edge.write("hello\n");
    fleet.edge.wait_for_stderr("waiting for node local-node to come online");
    fleet.node().start();
    assert_contains(transcript(&mut fleet, ""), " node=local-node adapter=cli model=claude\n");
}

#[test]
fn a_node_that_never_comes_is_an_error_and_no_run() {
    let mut fleet = with_console(Fleet::setup().edge("console: {timeout_sec: 1}"));
    fleet.edge.start();
    let shown = transcript(&mut fleet, "hello\n/runs\n");
    assert_contains(
        shown,
        "[edge] error: no node came online in 1s; /nodes lists them\nedge> /runs\nNo runs yet.",
    );
}

#[test]
fn a_conversation_lasts_until_new_or_use_and_chat_has_its_own() {
    let mut fleet = claude("");
    transcript(&mut fleet, "a\n/chat b\nc\n/chat d\n/new\ne\nf\n/use claude\ng\n");
    let first_of_history = |entry: &Value| entry["history"][0]["text"].as_str().unwrap_or("-").to_owned();
    let seen: String =
        fleet.fake_log().iter().filter(|entry| entry["type"] == "request").map(first_of_history).collect();
    assert_eq!(seen, "--ab-e-");
}

#[test]
fn the_next_line_answers_an_approval_and_only_yes_allows() {
    let mut fleet = claude("approvals: ask");
    let shown =
        transcript(&mut fleet, "[[tool echo a]]\ny\n[[tool echo b]]\nn\n[[tool echo c]]\n[[tool echo d]]\n");
    let log = fleet.fake_log();
    let allowed: Vec<_> =
        log.iter().filter(|entry| entry["type"] == "permission").map(|it| &it["allowed"]).collect();
    assert_eq!(allowed, [true, false, false, false], "{shown}");
    assert_contains(shown, "  command: echo a\n");
}

#[test]
fn the_console_stops_waiting_for_a_run_whose_node_is_silent() {
    let mut fleet = with_console(Fleet::setup().edge("console: {timeout_sec: 1}"));
    fleet.start();
    fleet.node().signal(Signal::STOP);
    assert_contains(transcript(&mut fleet, "hello\n"), "[edge] error: stopped waiting for run");
}

#[test]
fn a_console_that_nobody_reads_does_not_stall_the_edge() {
    let mut fleet = with_console(Fleet::setup());
    let script = format!("'{}' --config edge.yaml <typed >unread", fleet.edge.program.path.display());
    fleet.write("typed", "x".repeat(1 << 20) + "\n");
    rustix::fs::mkfifoat(rustix::fs::CWD, fleet.path("unread"), rustix::fs::Mode::RWXU).unwrap();
    let _held = std::fs::File::options().read(true).write(true).open(fleet.path("unread")).unwrap();
    fleet.edge.program = fleet.program("/bin/sh", &["-c", &format!("exec {script}")]);
    fleet.start();
    assert_eq!(fleet.api.ask("mock-echo", "hello")["text"], "hello");
    fleet.edge.terminate().success();
}
