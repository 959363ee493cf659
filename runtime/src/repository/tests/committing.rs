//! `apply --commit` and `apply --branch`.

use super::applying::{conflict, edit_line};
use super::*;

fn commit() -> Destination {
    Destination::Commit { message: "Do it\n\nWell".to_owned() }
}

fn branch(name: &str) -> Destination {
    Destination::Branch { name: name.to_owned(), message: "Do it".to_owned() }
}

fn hook(name: &str, script: &str) -> String {
    format!("printf '#!/bin/sh\\n{script}\\n' >.git/hooks/{name}; chmod +x .git/hooks/{name}")
}

/// A staged draft and an unstaged one in the file that the agent edits, and an untracked file.
async fn with_drafts() -> (World, Task) {
    let drafts =
        format!("{}; git add src; {}; echo draft >draft", edit_line(10, "staged"), edit_line(19, "draft"));
    let world = World::new(&format!("{PROJECT}; {drafts}"));
    let task = world
        .done(&format!("{}; rm README; mkdir README; echo new >README/new", edit_line(2, "agent")))
        .await;
    (world, task)
}

#[tokio::test]
async fn a_commit_holds_only_the_change_and_the_drafts_stay_as_they_were() {
    let (world, task) = with_drafts().await;
    let Ok(Outcome::Applied { commit: Some(made), .. }) =
        world.apply_in(&world.project, &task, &commit()).await
    else {
        panic!("no commit")
    };
    world.owner("rm -r ~/data/clones/*/objects; git fsck");
    assert_eq!(world.owner("git log -1 --format='%H %an %s %b'"), format!("{made} Owner Do it Well"));
    let words = |place: &str| world.owner(&format!("{place} | grep '[a-z]' | xargs"));
    assert_eq!(words("git show HEAD:src/lib"), "agent");
    assert_eq!(words("git show :src/lib"), "agent staged");
    assert_eq!(words("cat src/lib"), "agent staged draft");
    assert_eq!(world.owner("git status --short"), "MM src/lib\n?? draft");
    assert_eq!(world.apply_in(&world.project, &task, &commit()).await, Ok(Outcome::AlreadyApplied));
}

#[tokio::test]
async fn a_change_that_is_in_the_files_can_still_be_committed_and_a_hook_may_add_to_it() {
    let world = World::new(&format!("{PROJECT}; {}", hook("pre-commit", "echo tidy >>new; git add new")));
    let task = world.done("echo new >new").await;
    world.apply(&task).await.unwrap();
    world.apply_in(&world.project, &task, &commit()).await.unwrap();
    assert_eq!(world.owner("git show HEAD:new; git status --short"), "new\ntidy");
}

#[tokio::test]
async fn a_commit_fails_as_the_owners_would_and_changes_nothing() {
    for (script, words) in [
        (hook("pre-commit", "echo spoilt >src/lib; echo not tidy; exit 1"), "not tidy"),
        ("git config commit.gpgSign true; git config gpg.program false".to_owned(), "sign"),
        ("rm ~/.gitconfig; git config user.useConfigOnly true".to_owned(), "user.name"),
        ("git rev-parse HEAD >.git/MERGE_HEAD".to_owned(), "a merge is under way"),
        ("touch .git/index.lock".to_owned(), "another git"),
    ] {
        let (world, task) = with_drafts().await;
        world.owner(&script);
        assert_says(world.refusal(&task, &commit()).await, &[words]);
    }
}

#[tokio::test]
async fn a_branch_holds_only_the_change_and_no_file_is_touched() {
    let (world, task) = with_drafts().await;
    let state = || (files_of(&world.project), fs::read(world.project.join(".git/index")).unwrap());
    let before = state();
    world.apply_in(&world.project, &task, &branch("fix/it")).await.unwrap();
    assert_eq!(state(), before);
    assert_eq!(world.apply_in(&world.project, &task, &branch("fix/it")).await, Ok(Outcome::AlreadyApplied));
    world.owner("git fsck");
    assert_eq!(
        world.owner("git log --format='%an %s' fix/it; git branch --show-current"),
        "Owner Do it\nOwner first\nmain"
    );
    assert_eq!(world.owner("git show fix/it:src/lib | grep '[a-z]'"), "agent");

    assert_says(world.refusal(&task, &branch("main")).await, &["`main` exists"]);
    for unfit in ["a b", "-f", "", "HEAD"] {
        assert!(matches!(world.refusal(&task, &branch(unfit)).await, RepositoryError::Usage(_)), "{unfit}");
    }
    world.owner("git config commit.gpgSign true; git config gpg.program false");
    assert_says(world.refusal(&task, &branch("signed")).await, &["sign"]);
}

#[tokio::test]
async fn a_change_that_needs_the_drafts_or_conflicts_is_not_committed() {
    let world = World::new(&format!("{PROJECT}; {}; echo draft >draft", edit_line(2, "draft")));
    for (script, file) in
        [(&*edit_line(2, "agent"), "src/lib"), ("echo more >>draft", "draft"), ("rm draft", "draft")]
    {
        let task = world.done(script).await;
        for destination in [commit(), branch("new")] {
            assert_says(world.refusal(&task, &destination).await, &["uncommitted changes", file]);
        }
    }
    let task = world.done("echo agent >README").await;
    world.owner("echo owner >README; git commit -qam second");
    for destination in [commit(), branch("new")] {
        assert_eq!(world.refusal(&task, &destination).await, conflict(&["README"]));
    }
}
