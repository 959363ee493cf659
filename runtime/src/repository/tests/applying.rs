//! A change on its way into the owner's working files, and onto a new base.

use super::*;
use crate::domain::TaskId;

pub(super) fn edit_line(number: u32, text: &str) -> String {
    format!("sed '{number}s/.*/{text}/' src/lib >edited; mv edited src/lib")
}

pub(super) fn conflict(files: &[&str]) -> RepositoryError {
    RepositoryError::Conflict { task: TaskId(7), files: files.iter().map(|&file| file.to_owned()).collect() }
}

#[tokio::test]
async fn apply_gives_exactly_the_agents_files_and_then_says_so() {
    let world = World::new(PROJECT);
    let task = world
        .done(
            r"mv src/lib moved; rm README; chmod +x .gitignore; ln -s moved link; printf '\0\1\377' >binary
            echo 안녕 >'한 글.txt'",
        )
        .await;
    let files =
        [".gitignore", "README", "binary", "link", "moved", "src/lib", "한 글.txt"].map(str::to_owned);
    assert_eq!(world.apply(&task).await, Ok(Outcome::Applied { files: files.to_vec(), commit: None }));
    assert_eq!(files_of(&world.project), files_of(&world.checkout(0).files));
    assert!(!world.project.join("src").exists());
    assert_eq!(world.apply(&task).await, Ok(Outcome::AlreadyApplied));
}

#[tokio::test]
async fn edits_of_other_lines_merge_and_edits_of_the_same_lines_conflict() {
    let world = World::new(PROJECT);
    let task = world.done(&format!("{}; echo new >new", edit_line(2, "agent"))).await;
    world.owner(&edit_line(2, "owner"));
    let error = world.refusal(&task, &Destination::Files).await;
    assert_eq!(error, conflict(&["src/lib"]));
    assert_says(error, &["src/lib", "iop reply 7 --rebase"]);

    // Git does not look at this file, and the edit must survive all the same.
    world.owner(&format!(
        "git checkout -q .; git update-index --assume-unchanged src/lib; {}",
        edit_line(19, "owner")
    ));
    world.apply(&task).await.unwrap();
    assert_eq!(world.owner("grep '[a-z]' src/lib new"), "src/lib:agent\nsrc/lib:owner\nnew:new");
}

#[tokio::test]
async fn a_file_in_the_way_is_a_conflict_even_if_it_is_ignored() {
    let world = World::new(PROJECT);
    let task = world.done("mkdir -p made; echo agent | tee new made/file >>README").await;
    for (script, file) in [
        ("echo mine >new", "new"),
        (": >new", "new"),
        ("echo mine >made", "made"),
        ("echo mine >new; echo new >.git/info/exclude", "new"),
        ("mkdir new; echo mine >new/a.log", "new/a.log"),
        ("ln -s src made; echo made >.git/info/exclude", "made"),
    ] {
        world.owner(&format!("git clean -qfdx; : >.git/info/exclude; {script}"));
        assert_eq!(world.refusal(&task, &Destination::Files).await, conflict(&[file]), "{script}");
    }
    world.owner("git clean -qfdx");
    world.apply(&task).await.unwrap();
    assert_eq!(world.apply(&task).await, Ok(Outcome::AlreadyApplied));
}

#[tokio::test]
async fn a_write_that_fails_half_way_is_taken_back() {
    let world = World::new(PROJECT);
    let task = world.done("rm README; mkdir a; echo a | tee a/a z >>src/lib").await;
    world.owner(
        "echo 'z filter=broken' >.git/info/attributes; git config filter.broken.smudge false
        git config filter.broken.required true",
    );
    assert_says(world.refusal(&task, &Destination::Files).await, &["nothing was changed", "smudge"]);
    if modes_bind() {
        world.owner("rm .git/info/attributes; chmod a-w src");
        assert_says(world.refusal(&task, &Destination::Files).await, &["nothing was changed", "src/lib"]);
        world.owner("chmod u+w src");
    }
}

#[tokio::test]
async fn another_clone_takes_a_change_and_an_unrelated_repository_does_not() {
    let world = World::new(&format!(
        "{PROJECT}; git clone -q . ~/clone; echo unpushed >>README; git commit -qam unpushed; echo draft >draft
        git init -q ~/unrelated; cp -R src ~/unrelated; cd ~/unrelated; git add -A; git commit -qm other"
    ));
    let task = world.done(&edit_line(2, "agent")).await;
    let lacking =
        async |folder| world.open(&world.path(folder)).await.unwrap().lacking(&task).await.unwrap().len();
    assert_eq!([lacking("project").await, lacking("clone").await], [1, 2]);
    world.apply_in(&world.path("clone"), &task, &Destination::Files).await.unwrap();
    assert_eq!(world.shell(&world.path("clone"), "git status --short"), " M src/lib");
    assert_eq!(lacking("clone").await, 0);

    let error = world.apply_in(&world.path("unrelated"), &task, &Destination::Files).await.unwrap_err();
    assert_says(error, &["`project`", "no commit in common"]);
    assert_eq!(world.shell(&world.path("unrelated"), "git status --short"), "");
}

#[tokio::test]
async fn a_deletion_outside_a_sparse_checkout_needs_a_commit() {
    let world = World::new(&format!("{PROJECT}; git sparse-checkout set docs"));
    let task = world.done("rm src/lib").await;
    assert_says(world.refusal(&task, &Destination::Files).await, &["sparse checkout", "src/lib"]);
    world.apply_in(&world.project, &task, &Destination::Commit { message: "gone".to_owned() }).await.unwrap();
    assert_eq!(world.owner("git ls-files; git status --short"), ".gitignore\nREADME");
}

#[tokio::test]
async fn a_rebase_leaves_markers_for_the_agent_to_settle() {
    let world = World::new(PROJECT);
    let mut task = world.done(&format!("{}; echo new >new", edit_line(2, "agent"))).await;
    world.owner(&format!("{}; git commit -qam second; echo draft >draft", edit_line(2, "owner")));
    let before = all_under(&world.project);
    let repository = world.open(&world.project).await.unwrap();
    world.download(&repository, &task).await;
    let base = world.base(&repository, None).await.unwrap();
    let rebased = repository.rebase(&task, &base).await.unwrap();
    assert_eq!(rebased.conflicts, ["src/lib"]);
    assert_eq!(all_under(&world.project), before);

    rebased.uploads.iter().for_each(|upload| world.upload(upload));
    (task.base, task.change) = (base, rebased.change);
    world.prepare(&task).await;
    assert_eq!(
        world.agent("sed -n 2,6p src/lib"),
        "<<<<<<< repository\nowner\n=======\nagent\n>>>>>>> this-task"
    );
    world.agent(&format!("git checkout -q src; {}", edit_line(2, "both")));
    assert_eq!(world.deliver(&mut task).await, ["new", "src/lib"]);
    world.apply(&task).await.unwrap();
    assert_eq!(files_of(&world.project), files_of(&world.checkout(0).files));

    let base = world.base(&repository, None).await.unwrap();
    assert_eq!(repository.rebase(&task, &base).await.unwrap().change, None);
}
