//! The commands of tasks, and their options.

use iop_tests::{Fleet, NODE, assert_contains, json, steady};

use crate::task_project::{LINES, Project, assert_failed, assert_ready, changed};

#[test]
fn the_mock_shows_the_whole_loop() {
    let project = Project::on(Fleet::setup());
    project.write("draft.txt", "mine\n");
    let mut shown = String::new();
    let commands: [&[&str]; 9] = [
        &["task", "--setup", "true", "--check", "grep -q hello mock-echo.txt", "say", "hello"],
        &["tasks"],
        &["reply", "1", "and goodbye"],
        &["diff", "1", "--stat"],
        &["show", "1"],
        &["apply", "1"],
        &["apply", "1"],
        &["tasks"],
        &["tasks", "--all"],
    ];
    // Whether these come, and where, depends on timing and on what the node has.
    let varying = ["· waiting for", "· checkpoint", "· fetching"];
    for args in commands {
        let output = project.iop(args);
        let notes =
            output.stderr.split_inclusive('\n').filter(|line| !varying.iter().any(|it| line.starts_with(it)));
        shown += &format!("$ iop {}\n{}", args.join(" "), notes.collect::<String>());
        shown += &output.success();
    }
    let varying = regex::Regex::new(r"\b[0-9a-f]{7}\b|\d+ bytes|\d+\.\d KiB|~\d+").unwrap();
    insta::assert_snapshot!(varying.replace_all(&steady(&shown), "[…]"));
    assert_contains(project.read("mock-echo.txt"), "say hello\n");
    assert_eq!(project.sh("git status --porcelain"), "?? draft.txt\n?? mock-echo.txt\n");
}

#[test]
fn a_task_starts_from_the_drafts_and_the_folder_where_it_is_typed_or_from_a_base() {
    let project = Project::new();
    project.write("sub/draft.txt", "draft\n");
    let args = ["task", "--json", "--node", NODE, "-"];
    let task =
        project.program(&args).cwd(project.root.join("sub")).run("do: cat draft.txt > copy.txt\n").json();
    assert_ready(&task, &["sub/copy.txt"]);
    assert_contains(project.iop(&["diff", "1"]).success(), "+draft\n");

    let task = project.task(&["--base", "main", "do: ls; touch b"]);
    assert_eq!((&task["text"], &task["base"]["commit"]), (&json!("a.txt\n"), &task["base"]["head"]));
    assert_contains(project.iop(&["task", "--base", "nowhere", "x"]).failure(2), "nowhere");
}

#[test]
fn a_checkout_keeps_ignored_files_unless_it_is_fresh() {
    let project = Project::new();
    project.task(&["do: mkdir build; echo warm > build/cache; touch first"]);
    let look = "do: cat build/cache first 2>/dev/null; echo end";
    assert_eq!(project.task(&[look])["text"], "warm\nend\n");
    assert_eq!(project.task(&["--fresh", look])["text"], "end\n");
}

#[test]
fn a_task_that_changes_nothing_shows_what_was_said_and_exits_with_1() {
    let project = Project::new();
    let output = project.iop(&["task", r"do: printf 'which \033[2Jone?'"]);
    assert_eq!(output.stdout, "which ␛[2Jone?\n");
    assert_contains(output.failure(1), "task 1 changed nothing.\n  iop reply 1");
    assert_eq!(project.iop(&["diff", "1"]).success(), "");
    assert_eq!(project.json(&["diff", "1"])["patch"], "");
    assert_contains(project.iop(&["apply", "1"]).failure(1), "no change");
}

#[test]
fn a_failed_check_goes_to_the_agent_until_the_rounds_are_spent() {
    let project = Project::new();
    let check = r#"echo "only $(wc -l < n) lines"; [ $(wc -l < n) -ge 3 ]"#;
    let stderr = project.iop(&["task", "--check", check, "--rounds", "2", "do: echo x >> n"]).failure(1);
    for part in [
        "run 2: cli/agent on local-node",
        "· fetching",
        "checkpoint: 1 file, +2 −0 (n)",
        "check failed",
        "    only 2 lines\n",
        "iop retry 1",
    ] {
        assert_contains(&stderr, part);
    }
    assert_contains(project.prompt(), "only 1 lines");
    assert_failed(&project.ended("1"), "check");
    assert_contains(project.iop(&["show", "1"]).success(), "only 2 lines");
    assert_contains(project.iop(&["apply", "1", "--branch", "early"]).stderr, "has failed its check");

    let task = project.task(&["--check", check, "do: echo x >> n"]);
    assert_ready(&task, &["n"]);
    assert_eq!((task["runs"].as_array().unwrap().len(), &task["check"]["passed"]), (3, &json!(true)));
}

#[test]
fn each_starts_a_task_for_each_target_and_compares_them() {
    let project = Project::new();
    let prompt = r#"do: echo "I am ${RIVAL:-first}"; [ -n "$RIVAL" ] || touch b"#;
    let output = project.iop(&["task", "--each", "-t", "agent,rival", prompt]);
    let table = steady(&output.stdout);
    assert_contains(&table, "1  cli/agent  ready  1 file, +0 −0  -  1  [time]");
    assert_contains(&table, "2  cli/rival  unchanged");
    assert_contains(&table, "I am 1\n");
    assert_contains(output.failure(1), "· task 2: run 1: cli/rival on local-node");

    let args = ["task", "--each", "-t", "agent", "-t", "rival", "--key", "k", "do: touch c"];
    assert_eq!(project.iop(&[&args[..], &["--detach"]].concat()).success(), "3\n4\n");
    let tasks = project.iop(&[&args[..], &["--json"]].concat()).json();
    assert_eq!([&tasks["tasks"][0]["id"], &tasks["tasks"][1]["id"]], [3, 4]);
}

#[test]
fn the_same_key_gives_the_same_task_and_one_reply() {
    let project = Project::new();
    project.write("draft.txt", "mine\n");
    for _ in 0..2 {
        assert_eq!(project.iop(&["task", "--key", "k", "--detach", "do: echo x >> n"]).success(), "1\n");
    }
    assert_contains(project.iop(&["task", "--key", "k", "something else"]).failure(1), "key");
    project.ended("1");
    for _ in 0..2 {
        let task = project.json(&["reply", "1", "--key", "r", "do: echo y >> n"]);
        assert_eq!(task["change"]["added"], 2, "{task:#}");
    }
}

#[test]
fn wrong_usage_starts_nothing() {
    let project = Project::new();
    let refused: [(&[&str], i32, &str); 10] = [
        (&["task", ""], 2, "the prompt is empty"),
        (&["task", "--wait", "soon", "x"], 2, "such as 90s"),
        (&["task", "--each", "x"], 2, "needs the targets"),
        (&["task", "--each", "-t", "agent,rivel", "x"], 1, "no target `rivel`; known targets: cli/agent"),
        (&["task", "--node", "nobody", "x"], 1, "no node `nobody`"),
        (&["task", "--rounds", "0", "x"], 2, "--rounds"),
        (&["diff", "twelve"], 2, "a task's id is a number"),
        (&["show", "12"], 1, "no task 12"),
        (&["apply", "1", "--commit", "--branch", "b"], 2, "cannot be used with"),
        (&["retry"], 2, "TASK"),
    ];
    for (args, code, part) in refused {
        assert_contains(project.iop(args).failure(code), part);
    }
    assert_contains(project.program(&["task"]).run("x".repeat(300 << 10)).failure(2), "256 KiB");
    let outside = project.fleet.iop(&["task", "x"]).failure(2);
    assert!(outside.contains("git init") && outside.contains("iop run"), "{outside}");
    let no_git = project.program(&["task", "x"]).env("PATH", "/nowhere").run("").failure(1);
    assert!(no_git.contains("git") && no_git.contains("install"), "{no_git}");
    assert_eq!(project.json(&["tasks", "--all"]), json!({"tasks": []}));
}

#[test]
fn a_running_task_takes_a_reply_for_later_and_cannot_be_applied_moved_or_dropped() {
    let project = Project::new();
    project.iop(&["task", "--detach", "do: touch one; gate g"]).success();
    project.reach("g");
    for args in [&["apply", "1"][..], &["reply", "1", "--rebase"], &["drop", "1"], &["retry", "1"]] {
        assert_contains(project.iop(args).failure(1), "task 1");
    }
    let mut reply = project.program(&["reply", "1", "-t", "rival", "--json", "do: touch two$RIVAL"]).spawn();
    reply.wait_for_stderr("the reply waits for the current run");
    assert_contains(project.iop(&["show", "1"]).success(), "Replies that wait\nyou: do: touch two");
    project.open("g");
    assert_ready(&reply.wait().json(), &["one", "two1"]);
}

#[test]
fn cancel_keeps_the_work_and_retry_and_drop_take_several_tasks() {
    let project = Project::new();
    project.iop(&["task", "--detach", "do: echo x >> n; gate g"]).success();
    project.reach("g");
    let mut follower = project.program(&["show", "1", "--follow"]).spawn();
    follower.wait_for_stderr("the agent is at work");
    assert_contains(
        project.iop(&["cancel", "1"]).success(),
        "task 1 is cancelled.\nIts change so far is kept",
    );
    follower.wait().failure(130);
    assert_failed(&project.task(&["--timeout", "1", "do: gate g; touch b"]), "timeout");
    assert_failed(&project.task(&["--setup", "ls $HOME/g.open", "do: touch c"]), "setup");
    assert_contains(project.iop(&["tasks"]).success(), "a retry (setup: ");

    project.iop(&["drop", "2"]).success();
    project.open("g");
    assert_eq!(
        project.iop(&["retry", "--failed"]).success(),
        "task 3 goes on; `iop show 3 --follow` watches it.\n"
    );
    assert_ready(&project.ended("3"), &["c"]);
    assert_contains(project.iop(&["retry", "9", "1"]).failure(1), "no task 9");
    assert_eq!(project.ended("1")["change"]["added"], 2);
    assert_eq!(project.iop(&["retry", "--failed"]).success(), "No task has failed.\n");

    assert_eq!(project.json(&["drop", "1", "3"])["tasks"][1]["state"], "dropped");
    assert_eq!(project.json(&["tasks"]), json!({"tasks": []}));
    assert_contains(project.iop(&["diff", "1"]).success(), "+x\n+x\n");
}

#[test]
fn following_outlasts_a_restart_of_the_edge_and_can_be_read_as_events() {
    let mut project = Project::new();
    let mut task = project.program(&["task", "--check", "true", "do: gate g; touch b"]).spawn();
    project.reach("g");
    task.wait_for_stderr("the agent is at work");
    project.fleet.edge.restart();
    project.open("g");
    let output = task.wait();
    assert_eq!(output.stderr.matches("the agent is at work").count(), 1, "{output:#?}");
    assert_contains(output.success(), "task 1 is ready");

    let events = project.iop(&["show", "1", "--follow", "--json"]).success();
    let events: Vec<_> = events.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(iop_tests::types_of(&events).ends_with(&["check", "complete"]), "{events:#?}");
}

#[test]
fn a_diff_on_a_pipe_is_exact_however_large_and_its_reader_may_leave() {
    let project = Project::new();
    project.task(&[r"do: seq 800000 > big; printf '\033[2J\r\n\377\n' > odd; printf '\0\1' > binary"]);
    project.sh("$IOP diff 1 | git apply");
    assert_eq!(std::fs::read(project.root.join("odd")).unwrap(), b"\x1b[2J\r\n\xff\n");
    assert_eq!(project.sh("wc -l < big; wc -c < binary"), "800000\n2\n");
    assert_eq!(
        project.sh("($IOP diff 1; echo $? > $HOME/code) | head -1; cat $HOME/code"),
        "diff --git a/big b/big\n0\n"
    );

    let diff = project.json(&["diff", "1"]);
    assert!(diff["patch"] == project.iop(&["diff", "1"]).success());
    let stat = project.json(&["diff", "1", "--stat"]);
    assert_eq!((&stat["files_changed"], stat.get("patch")), (&json!(3), None));
    assert_contains(project.iop(&["diff", "1", "--late", "abc"]).failure(1), "no late checkpoint");
}

#[test]
fn the_repositorys_file_is_used_once_accepted_and_options_win() {
    let project = Project::new();
    let file = "\u{feff}targets: [rival, agent]\r\nsetup: touch $HOME/set-up\r\ncheck: test -e b1\r\nrounds: 1\r\nallow: make\r\n";
    project.write(".iop.yaml", file);
    let refusal = project.iop(&["task", "do: touch b$RIVAL"]).failure(2);
    assert!(refusal.contains("  check: test -e b1\n") && refusal.contains("--trust"), "{refusal}");
    assert!(!project.fleet.path("home/set-up").exists());
    assert_ready(&project.task(&["--trust", "do: touch b$RIVAL"]), &["b1"]);
    assert!(project.fleet.path("home/set-up").exists());

    let task =
        project.task(&["-t", "agent", "--check", "", "--allow", "ls", "do: echo 'x-$RIVAL:' >> .iop.yaml"]);
    let settings = &task["settings"];
    assert_eq!(
        json!([task["targets"], settings["check"], settings["rounds"], settings["allow"]]),
        json!([["cli/agent"], null, 1, ["make", "ls"]])
    );
    assert_eq!(changed(&task), [".iop.yaml"]);
    assert_contains(project.iop(&["show", "2"]).success(), ".iop.yaml  (sets what later tasks run");

    project.sh("git add -A && git commit -qm settings && git clone -q . ../clone");
    assert_contains(project.iop_in(&project.fleet.path("clone"), &["task", "x"]).failure(2), "--trust");
    project.iop(&["apply", "2"]).success();
    assert_contains(project.iop(&["task", "x"]).failure(2), "--trust");
    project.write(".iop.yaml", "rounds: 2\nchek: x\n");
    assert_contains(
        project.iop(&["task", "--trust", "x"]).failure(2),
        ".iop.yaml:2: chek: is an unknown key; did you mean `check`?",
    );
    project.write(".iop.yaml", "# nothing yet\n");
    assert_ready(&project.task(&["do: touch c"]), &["c"]);
}

#[test]
fn a_check_is_suggested_and_never_run() {
    let project = Project::on(Project::setup().script("cargo", "touch $HOME/guessed"));
    project.write("Cargo.toml", "");
    let output = project.iop(&["task", "do: touch b"]);
    assert_contains(&output.stderr, r#"--check "cargo test""#);
    output.success();
    assert!(!project.fleet.path("home/guessed").exists());
    assert_eq!(project.read("a.txt"), LINES);
}
