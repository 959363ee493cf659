//! Tasks on a real terminal: its questions, Ctrl-C, and the pager.

use iop_tests::{Signal, assert_contains, wait_until};

use crate::task_project::{Project, assert_ready, changed};

#[test]
fn ctrl_c_asks_whether_to_cancel_or_to_leave_the_task() {
    let project = Project::new();
    for (gate, answer, said) in
        [("a", "y\r", "task 1 is cancelled"), ("b", "\r", "left task 2"), ("c", "\x03", "left task 3")]
    {
        let mut terminal =
            project.program(&["task", &format!("do: touch new; gate {gate}")]).on_terminal(120, 40);
        project.reach(gate);
        terminal.wait_for("the agent is at work");
        terminal.type_keys("\x03");
        terminal.wait_for("Cancel it? [y/N]");
        terminal.type_keys(answer);
        assert_eq!(terminal.wait(), 130);
        assert_contains(terminal.screen(), said);
        project.open(gate);
    }
    let cancelled = project.ended("1");
    assert_eq!((cancelled["state"].as_str(), changed(&cancelled)), (Some("cancelled"), vec!["new"]));
    assert_ready(&project.ended("2"), &["new"]);
    assert_ready(&project.ended("3"), &["new"]);
}

#[test]
fn off_a_terminal_ctrl_c_says_how_to_go_on() {
    let project = Project::new();
    let mut task = project.program(&["task", "do: gate g; touch b"]).spawn();
    task.wait_for_stderr("the agent is at work");
    task.signal(Signal::INT);
    assert_contains(task.wait().failure(130), "`iop show 1 --follow` picks it up again, and `iop cancel 1`");
    project.open("g");
    assert_contains(project.iop(&["show", "1", "--follow"]).success(), "task 1 is ready");
}

#[test]
fn an_approval_is_asked_on_the_terminal_or_answered_by_the_tasks_number() {
    let project = Project::on(Project::setup().profiles("claude: {agent: claude}").fakes(&["claude"]));
    let args = ["task", "-t", "claude", "--approvals", "ask", "[[tool make]]"];
    let mut terminal = project.program(&args).on_terminal(120, 40);
    terminal.wait_for("Allow? [y/N]");
    terminal.type_keys("y\r");
    terminal.wait();
    assert_eq!(terminal.screen().matches("done:ran make").count(), 1);

    let mut task = project.program(&args).spawn();
    task.wait_for_stderr("iop approve");
    wait_until("the list to name the approval", || project.iop(&["tasks"]).success().contains("approval"));
    assert_contains(project.iop(&["approve", "2", "--deny"]).success(), "Denied");
    assert_eq!(task.wait().stdout, "done:denied\n");
    assert_contains(project.iop(&["approve", "2"]).failure(1), "no open approval");
}

#[test]
fn the_repositorys_file_is_accepted_on_the_terminal_once() {
    let project = Project::new();
    project.write(".iop.yaml", "check: \"true \\e[2J\"\n");
    for (answer, check) in
        [(Some("n\r"), "no check"), (Some("y\r"), "· check: true"), (None, "· check: true")]
    {
        let mut terminal = project.program(&["task", "do: touch b"]).on_terminal(120, 40);
        if let Some(answer) = answer {
            terminal.wait_for("Use it? [y/N]");
            assert_contains(terminal.screen(), "  check: true ␛[2J");
            terminal.type_keys(answer);
        }
        assert_eq!(terminal.wait(), 0);
        assert_contains(terminal.screen(), check);
    }
}

#[test]
fn escape_sequences_in_a_change_and_a_check_are_shown_as_symbols() {
    let project = Project::on(Project::setup().script("pager", "echo paged; cat"));
    let prompt = r#"do: printf 'x\033[2Jy\r\n' > "$(printf 'b\033[2J')""#;
    let commands: [(&[&str], &str); 5] = [
        (&["task", "--rounds", "1", "--check", "cat b*; false", prompt], "x␛[2Jy"),
        (&["show", "1"], "b␛[2J"),
        (&["diff", "1", "--stat"], "b␛[2J"),
        (&["diff", "1"], "+x␛[2Jy␍"),
        (&["apply", "1"], "b␛[2J"),
    ];
    for (args, shown) in commands {
        let mut terminal = project.program(args).on_terminal(120, 40);
        terminal.wait();
        assert_contains(terminal.screen(), shown);
        assert!(!terminal.raw().contains("\x1b[2J"), "{args:?}");
    }
    let mut terminal = project.program(&["diff", "1"]).env("PAGER", "pager").on_terminal(120, 40);
    assert_eq!(terminal.wait(), 0);
    assert!(terminal.screen().starts_with("paged\ndiff --git"));
    assert_contains(terminal.raw(), "\x1b[32m+x␛[2Jy␍");
    assert_eq!(project.program(&["diff", "1"]).env("PAGER", "missing").on_terminal(120, 40).wait(), 1);
}
