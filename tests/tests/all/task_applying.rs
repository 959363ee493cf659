//! A task's change on its way into its owner's files.

use iop_tests::{assert_contains, json};

use crate::task_project::{LINES, Project, assert_ready};

#[test]
fn apply_gives_exactly_the_agents_files_whatever_it_did_with_git() {
    let project = Project::new();
    project.write("gone.txt", "x\n");
    let edits = r"rm gone.txt; mv a.txt '한 글.txt'; printf '\0\377' > run; chmod +x run; ln -s run link";
    project
        .task(&[&format!("do: git checkout -qb side; {edits}; git add -A; git commit -qm x; rm -rf .git")]);
    assert_eq!(project.sh("ls"), "a.txt\ngone.txt\n");
    let applied = project.json(&["apply", "1"]);
    assert_eq!((&applied["state"], &applied["apply"]["already"]), (&json!("applied"), &json!(false)));
    assert_eq!(
        project.sh("test -x run && test -L link && ls && git branch"),
        "link\nrun\n한 글.txt\n* main\n"
    );
    assert_eq!(std::fs::read(project.root.join("link")).unwrap(), b"\0\xff");
    assert_eq!(project.read("한 글.txt"), LINES);
}

#[test]
fn a_commit_or_a_branch_holds_the_change_and_no_draft() {
    let project = Project::new();
    project.write("draft.txt", "mine\n");
    project.task(&["add b\ndo: touch b"]);
    assert_contains(project.iop(&["apply", "1", "--branch", "side"]).success(), "on the new branch side");
    assert_eq!(project.sh("git diff --name-only main side; ls"), "b\na.txt\ndraft.txt\n");

    let hook = project.fleet.script("refuse", "echo the hook says no; exit 1");
    project.sh(&format!("mkdir -p .git/hooks; ln -s {} .git/hooks/pre-commit", hook.display()));
    project.task(&["add c\ndo: touch c"]);
    assert_contains(project.iop(&["apply", "2", "--commit"]).failure(1), "the hook says no");
    assert_eq!(project.sh("git status --porcelain; rm .git/hooks/pre-commit"), "?? draft.txt\n");
    assert_eq!(project.ended("2")["state"], "ready");

    assert_contains(project.iop(&["apply", "2", "--commit"]).success(), "as commit");
    assert_eq!(project.sh("git show --name-only --format='%an: %s'"), "Owner: add c\n\nc\n");
    assert_eq!(project.sh("git status --porcelain"), "?? draft.txt\n");
}

#[test]
fn a_change_is_applied_once_in_any_clone_and_in_no_other_repository() {
    let project = Project::new();
    project
        .sh("git clone -q . ../clone && git init -q ../other && git -C ../other commit -qm x --allow-empty");
    project.write("draft.txt", "mine\n");
    project.task(&["do: echo 10 >> a.txt"]);
    project.iop(&["apply", "1"]).success();
    assert_contains(project.iop(&["apply", "1"]).success(), "applied already");
    assert_eq!(project.read("a.txt"), format!("{LINES}10\n"));

    project.iop_in(&project.fleet.path("clone"), &["apply", "1"]).success();
    assert_eq!(
        project.sh("git -C ../clone status --porcelain; cat ../clone/a.txt"),
        format!(" M a.txt\n{LINES}10\n")
    );
    for args in [&["apply", "1"][..], &["reply", "1", "--rebase"]] {
        assert_contains(project.iop_in(&project.fleet.path("other"), args).failure(1), "repository");
    }
    assert_eq!(project.sh("ls ../other"), "");
}

#[test]
fn other_lines_merge_and_the_same_lines_are_settled_by_a_rebase() {
    let project = Project::new();
    project.task(&["do: sed -i s/1/one/ a.txt"]);
    project.task(&["do: sed -i s/9/agent/ a.txt; touch b"]);
    project.sh("sed -i s/9/owner/ a.txt");
    project.iop(&["apply", "1"]).success();
    let merged = LINES.replace('1', "one").replace('9', "owner");
    assert_eq!(project.read("a.txt"), merged);

    let refusal = project.iop(&["apply", "2"]).failure(1);
    assert!(refusal.contains("a.txt") && refusal.contains("iop reply 2 --rebase"), "{refusal}");
    assert_eq!(project.sh("cat a.txt; ls"), merged.clone() + "a.txt\n");

    let unsettled = project.iop(&["reply", "2", "--rebase", "do: true"]).failure(1);
    assert_contains(unsettled, "conflicts in a.txt");
    assert_contains(project.prompt(), "a.txt");
    assert_ready(&project.json(&["reply", "2", "do: sed -i '/^[<=>|]/d; /^9/d' a.txt"]), &["a.txt", "b"]);
    project.iop(&["apply", "2"]).success();
    assert_eq!(project.read("a.txt"), merged + "agent\n");
}

#[test]
fn a_rebase_needs_no_prompt_and_checks_the_change_on_the_new_files() {
    let project = Project::new();
    project.task(&["--check", "ls", "do: touch b"]);
    project.sh("touch newer && git add -A && git commit -qm newer");
    let task = project.json(&["reply", "1", "--rebase"]);
    assert_ready(&task, &["b"]);
    assert_eq!(task["check"]["output"].as_str().unwrap().trim_end(), "a.txt\nb\nnewer");
}

#[test]
fn a_new_path_where_the_owner_has_an_ignored_file_is_a_conflict() {
    let project = Project::new();
    project.task(&["do: echo agent > notes"]);
    project.sh("echo notes >> .gitignore; echo owner > notes");
    assert_contains(project.iop(&["apply", "1"]).failure(1), "notes");
    assert_eq!(project.read("notes"), "owner\n");
}

#[test]
fn a_reply_after_apply_gives_only_what_is_new() {
    let project = Project::new();
    project.task(&["do: echo one > b"]);
    project.iop(&["apply", "1", "--commit"]).success();
    assert_ready(&project.json(&["reply", "1", "do: cat b > c"]), &["c"]);
    project.iop(&["apply", "1", "--commit"]).success();
    assert_eq!(project.sh("cat c; git status --porcelain; git rev-list --count HEAD"), "one\n3\n");
}
