//! What agents, setups and checks do in a checkout, and what becomes of a task when its node is gone.

use iop_fake_clis::Record;
use iop_tests::{NODE, assert_contains, wait_until};

use crate::fake_agents::{noted_pids, wait_gone};
use crate::task_project::{LINES, Project, assert_failed, assert_ready, changed};

#[test]
fn ten_tasks_at_once_keep_their_edits_apart() {
    let project = Project::on(Project::setup().node("max_runs: 10"));
    project.write("draft.txt", "mine\n");
    let start = |n| project.program(&["task", "--json", &format!("do: touch {n}; gate g{n}")]).spawn();
    let mut tasks: Vec<_> = (0..10).map(start).collect();
    (0..10).for_each(|n| project.reach(&format!("g{n}")));
    (0..10).for_each(|n| project.open(&format!("g{n}")));
    for (n, task) in tasks.iter_mut().enumerate() {
        assert_ready(&task.wait().json(), &[&n.to_string()]);
    }
    assert_eq!(project.sh("git status --porcelain"), "?? draft.txt\n");
}

#[test]
fn what_setup_and_the_check_leave_is_not_in_the_change() {
    let project = Project::new();
    let (setup, check) = ("touch from-setup; echo x >> .gitignore", "touch from-check; echo x >> a.txt");
    let output = project.iop(&["task", "--setup", setup, "--check", check, "do: touch b"]);
    assert!(output.stderr.contains(".gitignore") && output.stderr.contains("a.txt"), "{output:#?}");
    assert_ready(&project.json(&["reply", "1", "do: touch c"]), &["b", "c"]);
    assert_eq!(project.task(&["do: ls"])["text"], "a.txt\n");
}

#[test]
fn a_check_that_hangs_floods_or_leaves_a_server_is_bounded() {
    let project = Project::new();
    let server = r#"setsid sleep 600 & echo $! >> "$HOME/pids""#;
    let flood = format!("{server}; yes | head -c 100000000; echo the end");
    let task = project.task(&["--check", &flood, "do: touch b"]);
    assert_ready(&task, &["b"]);
    let output = task["check"]["output"].as_str().unwrap();
    assert!(output.len() <= 17 << 10 && output.trim_end().ends_with("the end"), "{}", output.len());

    let hang = format!("{server}; sleep 600");
    let task = project.task(&["--check", &hang, "--timeout", "5", "do: touch c"]);
    assert_failed(&task, "timeout");
    assert_eq!((changed(&task), noted_pids(&project.fleet).len()), (vec!["c"], 2));
    wait_gone(&noted_pids(&project.fleet));
}

#[test]
fn a_huge_file_fails_the_run_by_name_and_its_checkout_is_kept() {
    let project = Project::new();
    let task = project.task(&["do: pwd > $HOME/checkout; touch b; dd of=huge.bin bs=1M seek=2048 count=0"]);
    assert_eq!((task["state"].as_str(), changed(&task)), (Some("failed"), vec!["b"]));
    assert_contains(task["error"]["message"].as_str().unwrap(), "huge.bin");
    assert_ready(&project.task(&["do: touch c"]), &["c"]);
    project.sh(r#"test -e "$(cat $HOME/checkout)/huge.bin""#);
    assert_ready(&project.json(&["reply", "1", "do: rm -f huge.bin"]), &["b"]);
}

#[test]
fn a_second_task_sends_only_what_is_new() {
    let project = Project::new();
    project.sh("head -c 6000000 /dev/urandom > big && git add -A && git commit -qm big");
    let first = project.iop(&["task", "do: wc -c < big > size"]);
    assert_contains(&first.stderr, "uploaded 5.7 MiB");
    assert_contains(project.iop(&["diff", "1"]).success(), "+6000000\n");
    project.write("draft.txt", "new\n");
    let second = project.iop(&["task", "do: cat draft.txt big | wc -c"]);
    let uploaded = second.stderr.lines().find(|line| line.starts_with("· uploaded")).unwrap();
    assert!(uploaded.ends_with(" bytes"), "{uploaded}");
    assert_eq!(second.stdout, "6000004\n");
}

#[test]
fn hooks_and_repositories_that_the_agent_made_reach_neither_the_owner_nor_the_next_task() {
    let project = Project::on(Project::setup().script("hook", "touch $HOME/hooked"));
    let hook = project.fleet.path("bin/hook").display().to_string();
    let hooks = format!(
        "mkdir -p .git/hooks; for it in pre-commit post-checkout post-index-change reference-transaction; do ln -s {hook} .git/hooks/$it; done"
    );
    let prompt = format!("do: git init -q inner; touch inner/b; {hooks}; git config core.fsmonitor {hook}");
    assert_ready(&project.task(&["--check", "true", &prompt]), &["inner/b"]);
    let next = project.task(&["do: git config core.fsmonitor; git commit -qm x --allow-empty; ls"]);
    assert_eq!(next["text"], "a.txt\n");
    project.iop(&["apply", "1", "--commit"]).success();
    assert!(!project.fleet.path("home/hooked").exists());
}

#[test]
fn included_files_travel_and_are_no_part_of_the_change() {
    let project = Project::new();
    project.write(".worktreeinclude", "build/env\n");
    project.write("build/env", "included\n");
    project.write("build/other", "left\n");
    let task = project.task(&["do: cat build/*; echo more >> build/env; touch b"]);
    assert_ready(&task, &["b"]);
    assert_eq!(task["text"], "included\n");
}

#[test]
fn an_edit_of_the_owners_folder_is_denied_and_a_denial_names_its_option() {
    let project = Project::on(Project::setup().profiles("claude: {agent: claude}").fakes(&["claude"]));
    let edit = format!("[[edit {}]]", project.root.join("a.txt").display());
    let task = project.task(&["-t", "claude", &edit]);
    assert_eq!(task["denials"].as_array().unwrap().len(), 1, "{task:#}");
    let is_allowed = |record| matches!(record, Record::Tool { allowed: true, .. });
    assert!(!project.fleet.fake_entries().into_iter().any(|entry| is_allowed(entry.record)));
    assert_eq!(project.read("a.txt"), LINES);

    assert_contains(project.iop(&["task", "-t", "claude", "[[tool make]]"]).stderr, "--allow make");
    assert_contains(project.iop(&["show", "2"]).success(), "--allow make");
    for option in ["--allow", "--check"] {
        assert_eq!(project.task(&["-t", "claude", option, "make", "[[tool make]]"])["text"], "done:ran make");
    }
}

#[test]
fn a_task_outlives_the_node_that_joined_to_do_it() {
    let mut project = Project::new();
    let line = project.iop(&["add-node", "laptop"]).success();
    let join = shlex::split(&line).unwrap().pop().unwrap();
    project.fleet.node().terminate();
    project.fleet.wait_offline(NODE);
    let mut laptop = project.fleet.program("iop-node", &["--join", &join]).spawn();
    wait_until("the new node to be online", || project.fleet.api.node("laptop")["online"] == true);
    let task = project.task(&["-t", "mock-echo", "--check", "test -e a.txt", "first"]);
    assert_ready(&task, &["mock-echo.txt"]);
    assert_eq!(task["node"], "laptop");

    laptop.kill();
    project.fleet.wait_offline("laptop");
    assert_contains(project.iop(&["diff", "1"]).success(), "+first\n");
    project.iop(&["apply", "1"]).success();
    assert_eq!(project.read("mock-echo.txt"), "first\n");

    project.fleet.node().start();
    let task = project.json(&["reply", "1", "-t", "agent", "do: cat mock-echo.txt > b"]);
    assert_ready(&task, &["b"]);
    assert_eq!(task["node"], NODE);
    project.iop(&["apply", "1"]).success();
    assert_eq!(project.read("b"), "first\n");
}

#[test]
fn the_work_of_a_node_that_was_given_up_is_kept_aside_and_can_be_read() {
    let mut project = Project::on(Project::setup().edge("lost_after_sec: 1"));
    project.iop(&["task", "--detach", "--wait", "0", "do: echo late > b; gate g"]).success();
    project.reach("g");
    project.fleet.node().kill();
    assert_failed(&project.ended("1"), "interrupted");
    project.fleet.node().start();
    wait_until("the late checkpoint", || project.ended("1")["late"][0].is_object());

    let shown = project.iop(&["show", "1"]).success();
    let command =
        shown.lines().find_map(|line| line.split_once("· iop ").filter(|_| line.contains("--late")));
    let args: Vec<_> = command.expect(&shown).1.split(' ').collect();
    assert_contains(project.iop(&args).success(), "+late\n");
    assert_eq!(project.iop(&["diff", "1"]).success(), "");
}
