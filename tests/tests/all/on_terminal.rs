//! The console and `iop run` on a real PTY, as a person sees them.

use iop_tests::{Fleet, Setup, Signal, Terminal, assert_contains, steady, wait_until};

use crate::console::with_console;

const CTRL_C: &str = "\x03";
const CTRL_D: &str = "\x04";
const UP: &str = "\x1b[A";

/// Says half of its answer, and the rest once the file `gate` is there.
fn gated() -> Setup {
    let script = r#"printf 'first half, '; until [ -e "$HOME/gate" ]; do sleep 0.05; done; echo "then $1""#;
    Fleet::with_profiles("gated: {command: gated}").script("gated", script)
}

fn asking() -> Setup {
    Fleet::with_profiles("claude: {agent: claude, approvals: ask}").fakes(&["claude"])
}

fn console(setup: Setup) -> (Terminal, Fleet) {
    let mut fleet = with_console(setup);
    let terminal = fleet.edge.program.clone().on_terminal(120, 40);
    await_prompts(&terminal, 1);
    fleet.node().start();
    fleet.wait_online();
    (terminal, fleet)
}

/// Waits until the screen ends in an empty prompt, which is the console's `count`th.
#[track_caller]
fn await_prompts(terminal: &Terminal, count: usize) {
    wait_until("the prompt", || {
        let screen = terminal.screen();
        screen.ends_with("edge>") && screen.matches("edge>").count() == count
    });
}

fn run(fleet: &Fleet, prompt: &str) -> Terminal {
    fleet.program("iop", &["run", prompt]).on_terminal(80, 24)
}

/// The screen without its first line, which says where the run works.
fn below_the_folder(terminal: &Terminal) -> String {
    let screen = terminal.screen();
    let (first, rest) = screen.split_once('\n').unwrap_or_default();
    if first.starts_with("· working in ") { rest.to_owned() } else { screen }
}

fn latest_run(fleet: &Fleet) -> String {
    fleet.api.get("/v1/runs?limit=1").expect(200)["runs"][0]["id"].as_str().unwrap().to_owned()
}

#[test]
fn the_console_streams_cancels_recalls_and_completes() {
    let (mut terminal, fleet) = console(gated());
    terminal.type_keys("one\r");
    terminal.wait_for("first half,");
    terminal.type_keys(CTRL_C);
    await_prompts(&terminal, 2);
    fleet.write("home/gate", "");
    let keys = [
        &format!("{UP} more\r"),
        &format!("dropped{CTRL_C}"),
        "/us\t mo\t\r",
        "\x1b[200~two\nlines\x1b[201~\r",
    ];
    for (keys, prompts) in keys.into_iter().zip(3..) {
        terminal.type_keys(keys);
        await_prompts(&terminal, prompts);
    }
    terminal.type_keys(CTRL_D);
    assert_eq!(terminal.wait(), 0);
    insta::assert_snapshot!(steady(&terminal.screen()));
}

#[test]
fn the_console_asks_for_an_approval() {
    let (terminal, _fleet) = console(asking());
    terminal.type_keys("[[tool echo hi]]\r");
    terminal.wait_for("Allow? [y/N]");
    terminal.type_keys("y\r");
    await_prompts(&terminal, 2);
    insta::assert_snapshot!(steady(&terminal.screen()));
}

#[test]
fn lines_that_are_typed_ahead_are_all_obeyed() {
    let (mut terminal, _fleet) = console(Fleet::setup());
    terminal.type_keys("one\rtwo\r/exit\r");
    assert_eq!(terminal.wait(), 0);
    assert_eq!(terminal.screen().matches("] complete").count(), 2);
}

#[test]
fn ctrl_c_in_iop_up_cancels_the_run_and_spares_the_other_processes() {
    let script = r#"while IFS= read -r line; do echo "$$"; done"#;
    let fleet = gated().profiles("pid: {command: pid, persistent: true}").script("pid", script).build();
    let terminal = fleet.program("iop", &["up", "--config", "edge.yaml"]).on_terminal(120, 40);
    await_prompts(&terminal, 1);
    let pid = fleet.api.ask("pid", "x")["text"].clone();
    terminal.type_keys("x\r");
    terminal.wait_for("first half,");
    terminal.type_keys(CTRL_C);
    await_prompts(&terminal, 2);
    assert!(pid.as_str().unwrap().trim().parse::<u32>().is_ok());
    assert_eq!(fleet.api.ask("pid", "x")["text"], pid);
}

#[test]
fn the_list_of_runs_fits_a_narrow_terminal() {
    let fleet = Fleet::setup().start();
    fleet.api.ask("mock-echo", &"긴 ".repeat(100));
    let mut terminal = fleet.program("iop", &["runs"]).on_terminal(80, 24);
    terminal.wait();
    assert_eq!(
        steady(&terminal.screen()),
        "RUN  STATE  TARGET  CREATED  TOKENS  NOTE  PROMPT\n[short]  complete  mock/mock-echo  [time] ago  ~200  -  긴 긴 긴 긴 긴 긴 …"
    );
}

#[test]
fn sigterm_at_the_prompt_gives_the_terminal_back() {
    let (mut terminal, _fleet) = console(Fleet::setup());
    assert!(!terminal.is_cooked());
    terminal.signal(Signal::TERM);
    assert_eq!(terminal.wait(), 0);
    assert!(terminal.is_cooked());
}

#[test]
fn a_run_shows_its_wait_then_streams_and_leaves_only_the_answer() {
    let mut fleet = gated().build();
    fleet.edge.start();
    fleet.api.get("/healthz");
    let mut terminal = run(&fleet, "the rest");
    terminal.wait_for("waiting for a node with cli/gated to come online (");
    fleet.node().start();
    wait_until("half of the answer", || below_the_folder(&terminal) == "first half,");
    fleet.write("home/gate", "");
    assert_eq!(terminal.wait(), 0);
    assert_eq!(below_the_folder(&terminal), "first half, then the rest");
}

#[test]
fn ctrl_c_on_the_keyboard_cancels_a_run() {
    let fleet = gated().start();
    let mut terminal = run(&fleet, "x");
    terminal.wait_for("first half,");
    terminal.type_keys(CTRL_C);
    assert_eq!(terminal.wait(), 130);
    assert_eq!(below_the_folder(&terminal), "first half, ^C\n· the run was cancelled");
    assert_eq!(fleet.api.run(&latest_run(&fleet))["state"], "cancelled");
}

#[test]
fn an_answer_cannot_steer_the_terminal() {
    let fleet = Fleet::setup().start();
    let mut terminal = run(&fleet, "a\x1b]52;c;eA==\x07\x1b[2J\u{9b}1m\rb");
    assert_eq!(terminal.wait(), 0);
    assert_eq!(below_the_folder(&terminal), "a␛]52;c;eA==␇␛[2J\u{fffd}1mb");
}

#[test]
fn keys_typed_before_the_question_do_not_answer_it() {
    let mut fleet = asking().build();
    fleet.edge.start();
    fleet.api.get("/healthz");
    let mut terminal = run(&fleet, "[[tool echo hi]]");
    terminal.type_keys("y\r");
    terminal.wait_for("waiting for");
    fleet.node().start();
    terminal.wait_for("Allow? [y/N]");
    terminal.type_keys("\r");
    assert_eq!(terminal.wait(), 0);
    insta::assert_snapshot!(terminal.screen().split_once("on local-node\n").unwrap().1);
}

#[test]
fn a_question_is_withdrawn_when_another_client_answers() {
    let fleet = asking().start();
    let mut terminal = run(&fleet, "[[tool echo hi]]");
    terminal.wait_for("Allow? [y/N]");
    fleet.iop(&["approve", &latest_run(&fleet)]).success();
    assert_eq!(terminal.wait(), 0);
    assert_contains(terminal.screen(), "Allow? [y/N]\n· allowed\ndone:hi");
}

#[test]
fn an_approval_is_asked_even_where_stdin_and_stdout_are_pipes() {
    let fleet = asking().start();
    let pipeline =
        format!("echo '[[tool echo hi]]' | '{}' run | cat >answer", iop_tests::binary("iop").display());
    let mut terminal = fleet.program("/bin/sh", &["-c", &pipeline]).on_terminal(80, 24);
    terminal.wait_for("Allow? [y/N]");
    terminal.type_keys("yes\r");
    assert_eq!(terminal.wait(), 0);
    assert_eq!(fleet.read("answer"), "done:hi\n");
}

#[test]
fn colour_is_for_terminals_and_obeys_no_color() {
    let fleet = Fleet::setup().start();
    let raw = |no_color| {
        let mut terminal = fleet.program("iop", &["nodes"]).env("NO_COLOR", no_color).on_terminal(80, 24);
        terminal.wait();
        terminal.raw()
    };
    assert_contains(raw(""), "\x1b[32monline");
    assert!(!raw("1").contains('\x1b'));
}
