//! What a task starts from, in every kind of repository, and how much of it is sent.

use super::*;
use crate::limits::ARTIFACT_BYTES_MAX;
use crate::repository::packs::LONG_CHAIN;

const SECOND_COMMIT: &str =
    "echo two >README; mkdir docs; echo doc >docs/doc; git add -A; git commit -qm second";

#[tokio::test]
async fn a_base_has_the_drafts_and_leaves_the_repository_as_it_is() {
    let world = World::new(&format!(
        "{PROJECT}; echo staged >staged; git add staged; echo more | tee -a staged >untracked; rm README
        echo a >a.log; git init -q nested; echo a >nested/a; git update-index --split-index --untracked-cache
        git config core.splitIndex true; git config commit.gpgSign true; git config gpg.program false; rm ~/.gitconfig
        for hook in pre-commit post-index-change; do printf '#!/bin/sh\\ntouch ran; exit 1' >.git/hooks/$hook; done
        chmod +x .git/hooks/*"
    ));
    let before = all_under(&world.project);
    let task = world.done("echo new >new").await;
    assert_eq!(all_under(&world.project), before);
    assert_eq!(
        names_in(&world.checkout(0).files),
        [".gitignore", "nested/a", "new", "src/lib", "staged", "untracked"]
    );
    assert_eq!(world.agent("cat staged"), "staged\nmore");
    assert_eq!(task.base.head.as_ref().unwrap().as_str(), world.owner("git rev-parse HEAD"));
    assert_eq!(task.base.branch.as_deref(), Some("main"));
    assert_eq!(world.submit().await.base, task.base);

    let git_folder = all_under(&world.project.join(".git"));
    world.apply(&task).await.unwrap();
    assert_eq!(all_under(&world.project.join(".git")), git_folder);
}

#[tokio::test]
async fn a_named_base_is_that_commit_alone_with_the_included_files() {
    let world = World::new(&format!("{PROJECT}; {SECOND_COMMIT}; echo '*' >.worktreeinclude; echo a >.env"));
    world.submit().await;
    let task = world.submit_from(&world.project, Some("HEAD~")).await.unwrap();
    assert_eq!(task.base.packs.len(), 1);
    world.prepare(&task).await;
    assert_eq!(names_in(&world.checkout(0).files), [".env", ".gitignore", "README", "src/lib"]);
    for unfit in ["nothing", "--all", "HEAD:README", "^HEAD"] {
        let error = world.submit_from(&world.project, Some(unfit)).await.unwrap_err();
        assert!(matches!(error, RepositoryError::Usage(_)), "{error}");
    }
}

#[tokio::test]
async fn every_kind_of_clone_works() {
    let clone = "git config uploadpack.allowFilter true; git clone -q file://$PWD ~/other";
    for (script, log) in [
        (format!("{clone} --depth 1"), "second"),
        (format!("{clone} --filter=blob:none"), "second"),
        (format!("{clone}; cd ~/other; git switch -q --detach"), "second\nfirst"),
        (format!("{clone}; cd ~/other; git sparse-checkout set --sparse-index src"), "second\nfirst"),
        ("git worktree add -q ~/other".to_owned(), "second\nfirst"),
        ("cp -R . ~/other; cd ~/other; rm -rf .git; git init -q".to_owned(), ""),
    ] {
        let world = World::new(&format!("{PROJECT}; {SECOND_COMMIT}; {script}"));
        let other = world.path("other");
        world.shell(&other, "echo draft >src/draft");
        let mut task = world.submit_from(&other.join("src"), None).await.unwrap();
        world.prepare(&task).await;
        assert_eq!(world.agent("git fsck; git log --skip 1 --format=%s"), log, "{script}");
        world.agent("echo more | tee -a docs/doc >>README");
        assert_eq!(world.deliver(&mut task).await, ["README", "docs/doc"], "{script}");
        world.apply_in(&other, &task, &Destination::Files).await.unwrap();
        assert_eq!(files_of(&other), files_of(&world.checkout(0).files), "{script}");
        assert_eq!(world.apply_in(&other, &task, &Destination::Files).await, Ok(Outcome::AlreadyApplied));
    }
}

#[tokio::test]
async fn a_repository_with_nothing_in_it_works() {
    let world = World::new("git init -q");
    let task = world.done("echo new >new").await;
    world.apply_in(&world.project, &task, &Destination::Commit { message: "one".to_owned() }).await.unwrap();
    assert_eq!(world.owner("cat new; git log --format=%s; git status --short"), "new\none");
}

#[tokio::test]
async fn worktrees_share_an_id_and_clones_do_not() {
    let world = World::new(&format!("{PROJECT}; git worktree add -q ~/linked; git clone -q . ~/clone"));
    let here = world.open(&world.project.join("src")).await.unwrap();
    assert_eq!((&here.root, &*here.name, &*here.folder), (&world.project, "project", "src"));
    assert_eq!(world.open(&world.path("linked")).await.unwrap().id, here.id);
    assert_ne!(world.open(&world.path("clone")).await.unwrap().id, here.id);
}

#[tokio::test]
async fn line_endings_are_gits_own_on_the_node_and_the_owners_after_apply() {
    let world =
        World::new(&format!("{PROJECT}; git config core.autocrlf true; rm README; git checkout -q ."));
    let task = world.done("echo more >>README").await;
    assert_eq!(Some(&task.base.commit), task.base.head.as_ref());
    world.apply(&task).await.unwrap();
    assert_eq!(fs::read(world.project.join("README")).unwrap(), b"read\r\nmore\r\n");
}

#[tokio::test]
async fn what_a_task_cannot_carry_is_refused_with_the_reason() {
    let submodule = "git update-index --add --cacheinfo 160000,$(git rev-parse HEAD),vendor";
    let lfs = "echo '*.bin filter=lfs' >.gitattributes; echo a >a.bin";
    let spy = "git config filter.lfs.clean 'touch ~/ran; cat'; touch -t 200101010000 a.bin";
    let partial = "git config uploadpack.allowFilter true; mv \"$PWD\" ~/origin; cd; \
                   git clone -q --filter=blob:none --sparse file://$HOME/origin project";
    for (script, reference, words) in [
        (submodule.to_owned(), None, ["submodules", "vendor"]),
        (format!("{submodule}; git commit -qm a; git rm -q vendor"), Some("HEAD"), ["submodules", "vendor"]),
        (lfs.to_owned(), None, ["Git LFS", "a.bin"]),
        (format!("{lfs}; git add -A; {spy}"), None, ["Git LFS", "a.bin"]),
        (
            format!("{lfs}; git add -A; git commit -qm a; rm .gitattributes"),
            Some("HEAD"),
            ["Git LFS", "a.bin"],
        ),
        ("rm -rf .git; git init -q --object-format=sha256".to_owned(), None, ["sha256", "iop run"]),
        (partial.to_owned(), None, ["partial clone", "sparse-checkout disable"]),
    ] {
        let world = World::new(&format!("{PROJECT}; {script}"));
        assert_says(world.submit_from(&world.project, reference).await.unwrap_err(), &words);
        assert!(!world.path("ran").exists());
    }
}

#[tokio::test]
async fn too_much_is_refused_before_it_is_read() {
    let world = World::new(PROJECT);
    fs::File::create(world.project.join("dump")).unwrap().set_len(ARTIFACT_BYTES_MAX + 1).unwrap();
    assert_says(world.submit_from(&world.project, None).await.unwrap_err(), &["4 GiB", "dump"]);
}

#[tokio::test]
async fn outside_a_repository_is_wrong_usage() {
    let mut world = World::new("git init -q --bare bare");
    world.environment.insert("GIT_CEILING_DIRECTORIES".to_owned(), world.environment["HOME"].clone());
    for folder in [world.project.clone(), world.project.join("bare")] {
        let Err(RepositoryError::Usage(text)) = world.open(&folder).await else { panic!("{folder:?}") };
        assert_says(text, &["git init", "iop run"]);
    }
}

#[tokio::test]
async fn a_later_task_sends_only_what_is_new() {
    let noise = "head -c 200000 /dev/urandom";
    let world =
        World::new(&format!("{PROJECT}; {noise} >big; git add big; git commit -qm big; {noise} >draft"));
    let sizes =
        async || Vec::from_iter(world.start().await.base.packs.iter().map(|pack| pack.artifact.bytes));
    assert!(matches!(sizes().await[..], [whole] if whole > 400_000));
    assert!(matches!(sizes().await[..], [_]));
    world.owner("echo more >>README");
    assert!(matches!(sizes().await[..], [_, ..2000]));
    world.owner("mv big src/; git add -A; git commit -qm all");
    assert!(matches!(sizes().await[..], [_, _, ..2000]));

    // Once its own objects have grown old and gone, iop still knows the owner's commits in the chain.
    let draft = world.chain.borrow()[1]
        .tips
        .iter()
        .map(|tip| format!("objects/{tip:.2}/{}", &tip.as_str()[2..]))
        .collect::<Vec<_>>();
    let has_draft =
        || world.owner(&format!("cd ~/data/clones/*; ls {} 2>/dev/null | wc -l | xargs", draft.join(" ")));
    assert_eq!(has_draft(), "1");
    world.owner("touch -t 200101010000 ~/data/clones/*/objects/info/alternates; echo again >>README");
    assert!(matches!(sizes().await[..], [_, _, _, ..2000]));
    assert_eq!(has_draft(), "0");
    assert_eq!(files_of(&world.checkout(0).files), files_of(&world.project));
}

#[tokio::test]
async fn a_chain_that_is_long_or_of_another_history_is_cut() {
    let world = World::new(&format!("{PROJECT}; {SECOND_COMMIT}"));
    let first = world.submit().await.base.packs.remove(0);
    for (later_bytes, keeps_first) in [(1, true), (first.artifact.bytes, false)] {
        let later =
            Pack { artifact: Artifact { bytes: later_bytes, ..first.artifact.clone() }, ..first.clone() };
        world.chain.replace([vec![first.clone()], vec![later; LONG_CHAIN]].concat());
        world.owner("echo more >>README");
        let packs = world.start().await.base.packs;
        assert_eq!((packs.len(), packs[0] == first), (1 + usize::from(keeps_first), keeps_first));
    }

    world.owner("git clone -q --depth 1 file://$PWD ~/shallow");
    let shallow = world.submit_from(&world.path("shallow"), None).await.unwrap();
    assert!(matches!(&shallow.base.packs[..], [pack] if pack.shallow.len() == 1));
    world.shell(&world.path("shallow"), "git fetch -q --unshallow");
    let deep = world.submit_from(&world.path("shallow"), None).await.unwrap();
    assert!(matches!(&deep.base.packs[..], [pack] if pack.shallow.is_empty()));
    for (task, log) in [(shallow, "second"), (deep, "second\nfirst")] {
        world.prepare(&task).await;
        assert_eq!(world.agent("git log --format=%s"), log);
    }
}
