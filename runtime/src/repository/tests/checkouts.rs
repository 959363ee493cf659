//! What a node makes of whatever an agent, `setup` or a check does in a checkout.

use super::*;
use crate::limits::CHANGED_FILE_BYTES_MAX;

const NOTHING: [&str; 0] = [];
const PROJECT_FILES: [&str; 3] = [".gitignore", "README", "src/lib"];

fn make_sparse(path: &Path, bytes: u64) {
    fs::File::create(path).unwrap().set_len(bytes).unwrap();
}

#[tokio::test]
async fn the_change_is_the_files_whatever_the_agent_did_with_git() {
    let world = World::new(PROJECT);
    let mut commits = Vec::new();
    for with_git in [
        "true",
        "git add -A; git commit -qm mine",
        "git switch -qc other; git commit -qam mine",
        "git stash -qu; git stash pop -q",
        "rm -rf .git",
        "rm -rf .git; ln -s \"$HOME/project/.git\" .git",
        "git update-index --assume-unchanged README; echo new >>.git/info/exclude",
    ] {
        let mut task = world.start().await;
        world.agent(&format!("echo more >>README; echo new >new; {with_git}"));
        assert_eq!(world.deliver(&mut task).await, ["README", "new"], "{with_git}");
        commits.push(task.change.unwrap().commit);
    }
    assert!(commits.iter().all(|commit| *commit == commits[0]));
    assert_eq!(world.owner("git log --format=%s; git status --short"), "first");
}

#[tokio::test]
async fn the_agent_has_the_history_and_sees_the_change_so_far() {
    let world = World::new(&format!("{PROJECT}; git commit -qm second --allow-empty"));
    let mut task = world.done("echo more >>README; echo new >new; rm src/lib").await;
    let change = task.change.clone().unwrap();
    assert_eq!((change.stat.files_changed, change.stat.added, change.stat.removed), (3, 2, 20));

    world.prepare(&task).await;
    assert_eq!(world.agent("git log --format=%s; git branch --show-current"), "second\nfirst\ntask");
    assert_eq!(world.agent("git status --short"), " M README\n D src/lib\n?? new");
    assert_eq!(world.git.record(&world.checkout(0)).await.unwrap().commit, change.commit);
    world.agent("export HOME=/nowhere; git add -A; git commit -qm mine; git fsck; git reset -q --hard HEAD~");
    assert_eq!(world.deliver(&mut task).await, NOTHING);
    assert_eq!(task.change, None);
}

#[tokio::test]
async fn no_hook_or_setting_of_the_agent_or_the_machine_reaches_iops_git() {
    let mut world = World::new(PROJECT);
    let mut task = world.submit().await;
    world.owner(
        r#"cd; mkdir -p hooks .config/git; printf '#!/bin/sh\ntouch %s/ran\ncat\n' "$HOME" >spy; chmod +x spy
        for hook in post-index-change reference-transaction post-checkout; do cp spy hooks/$hook; done
        echo new >.config/git/ignore; echo '* filter=spy' >.config/git/attributes
        printf '[core]\nfsmonitor=%s/spy\nhooksPath=%s/hooks\n[filter "spy"]\nclean=%s/spy\n' ~ ~ ~ >spying
        cat spying >>.gitconfig"#,
    );
    let mut environment = world.environment.clone();
    environment.insert("GIT_OBJECT_DIRECTORY".to_owned(), "/nowhere".to_owned());
    environment.insert("GIT_CONFIG_PARAMETERS".to_owned(), "'core.filemode=false'".to_owned());
    world.git = RealGit::new(&environment);

    world.prepare(&task).await;
    world.agent(
        "cp -R ~/hooks .git/; cat ~/spying >>.git/config; cat ~/spying >>../private/config
        echo '* filter=spy' | tee .gitattributes >../private/info/attributes; echo new >new; chmod +x README",
    );
    assert_eq!(world.deliver(&mut task).await, [".gitattributes", "README", "new"]);
    world.git.undo(&world.checkout(0)).await.unwrap();
    world.prepare(&task).await;
    assert!(!world.path("ran").exists());
    world.agent("test ! -e .git/hooks && ! grep fsmonitor .git/config");
}

#[tokio::test]
async fn bytes_pass_through_a_checkout_whatever_the_attributes_say() {
    let attributes = "echo '* text eol=crlf ident -diff' >.gitattributes; echo '$Id$' >id";
    let world = World::new(&format!("{PROJECT}; {attributes}; git add -A; git commit -qm second"));
    let mut task = world.start().await;
    assert_eq!(world.agent("cat id README; git status --short"), "$Id$\nread");
    world.agent(r"printf 'a\r\nb\n$Id: x $' >mixed");
    world.deliver(&mut task).await;
    assert_eq!(task.change.as_ref().unwrap().stat.added, 3);
    world.agent("cd ..; rm -rf files private");
    world.prepare(&task).await;
    assert_eq!(world.agent("cat mixed"), "a\r\nb\n$Id: x $");
}

#[tokio::test]
async fn a_nested_repositorys_files_are_in_the_change_and_gone_for_the_next_task() {
    let world = World::new(PROJECT);
    let mut task = world.start().await;
    world.agent(
        "git clone -q ~/project clone; git init -q clone/inner; echo a >clone/inner/a; echo b >clone/b.log
        git init -q empty; git init -q src; echo new >src/new
        rm README; git init -q README; cd README; echo c >c; git add c; git commit -qm c",
    );
    let expected = [
        "README",
        "README/c",
        "clone/.gitignore",
        "clone/README",
        "clone/inner/a",
        "clone/src/lib",
        "src/new",
    ];
    assert_eq!(world.deliver(&mut task).await, expected);

    world.start().await;
    assert_eq!(world.agent("ls -A . src | xargs"), ".: .git .gitignore README src src: lib");
}

#[tokio::test]
async fn the_next_task_gets_its_own_files_and_the_warm_ones() {
    let world =
        World::new(&format!("{PROJECT}; echo kept >kept.log; git add -f kept.log; git commit -qm log"));
    world.owner("mkdir ~/outside");
    let mut task = world.start().await;
    world.agent(
        "mkdir -p target locked/in .venv; echo warm >target/warm; echo '*' >.venv/.gitignore
        echo more >>kept.log; echo a >locked/in/a; mv src ~/outside/; ln -s ~/outside/src src",
    );
    assert_eq!(world.deliver(&mut task).await, ["kept.log", "locked/in/a", "src", "src/lib"]);
    world.agent("mkdir -p late/empty; mkfifo pipe; chmod a-w locked/in locked .git .; chmod 0 late");

    let mut next = world.start().await;
    let expected = [".gitignore", ".venv/.gitignore", "README", "kept.log", "src/lib", "target/warm"];
    assert_eq!(names_in(&world.checkout(0).files), expected);
    assert_eq!(
        world.agent("cat kept.log; ls | xargs; ls ~/outside/src"),
        "kept\nREADME kept.log src target\nlib"
    );
    assert_eq!(world.deliver(&mut next).await, NOTHING);
    let recorded_before = names_in(&world.checkout(0).private.join("objects"));
    assert_eq!(recorded_before, ["info/alternates"]);
}

#[tokio::test]
async fn no_edit_of_a_gitignore_lets_a_file_pass_between_tasks() {
    let world = World::new(PROJECT);
    let mut hiding = world.start().await;
    world.agent(
        "mkdir target deep; echo warm | tee target/warm >old.log; echo a | tee hidden deep/hidden >early
        echo hidden >deep/.gitignore; echo '*' >src/.gitignore; echo a >src/hidden",
    );
    world.deliver(&mut hiding).await;
    world.agent("printf '/hidden\\nearly\\n' >>.gitignore");
    assert_eq!(world.deliver(&mut hiding).await, [".gitignore", "deep/.gitignore"]);

    let mut showing = world.start().await;
    assert_eq!(
        names_in(&world.checkout(0).files),
        [".gitignore", "README", "old.log", "src/lib", "target/warm"]
    );
    world.agent("rm .gitignore; echo mine | tee target/mine >mine.log");
    assert_eq!(world.deliver(&mut showing).await, [".gitignore", "mine.log", "target/mine"]);
    world.git.undo(&world.checkout(0)).await.unwrap();

    world.start().await;
    assert_eq!(
        names_in(&world.checkout(0).files),
        [".gitignore", "README", "old.log", "src/lib", "target/warm"]
    );
}

#[tokio::test]
async fn included_files_and_agents_settings_are_reset_and_in_no_change() {
    let world = World::new(&format!(
        "{PROJECT}; printf '*.local.*\\n.codex/\\n' >>.gitignore; echo 'my key' >.git/info/exclude
        printf '.env\\nmy key\\nREADME\\n' >.worktreeinclude; echo secret | tee .env 'my key' >other.log"
    ));
    let mut task = world.start().await;
    assert_eq!(world.agent("cat .env 'my key'; git status --short; test ! -e other.log"), "secret\nsecret");
    world.agent(
        "echo mine | tee .env >'my key'; mkdir .claude .codex
        echo a | tee .claude/settings.local.json .codex/config.toml >src/CLAUDE.local.md; sed /env/d .gitignore >x; mv x .gitignore",
    );
    assert_eq!(world.deliver(&mut task).await, [".gitignore"]);

    world.start().await;
    assert_eq!(world.agent("cat .env 'my key'"), "secret\nsecret");
    world.owner("rm .worktreeinclude");
    world.start().await;
    assert_eq!(names_in(&world.checkout(0).files), PROJECT_FILES);
}

#[tokio::test]
async fn what_setup_leaves_counts_only_once_it_is_altered_even_after_a_crash() {
    let mut world = World::new(PROJECT);
    let mut task = world.start().await;
    world.agent(
        "echo setup | tee README same altered >>.gitignore; rm src/lib; git init -q tool; echo a >tool/a",
    );
    let altered = world.git.discount_setup(&world.checkout(0)).await.unwrap();
    assert_eq!(altered, PROJECT_FILES);
    assert_eq!(world.agent("cat README same tool/a; wc -l <src/lib | xargs"), "read\nsetup\na\n20");
    assert_eq!(world.deliver(&mut task).await, NOTHING);

    world.agent(
        "echo setup >same; echo agent >altered; cd ../private; touch start.index.lock draft.index.lock",
    );
    world.git = RealGit::new(&world.environment);
    assert_eq!(world.deliver(&mut task).await, ["altered"]);

    world.agent("echo torn >../private/recorded.index");
    world.start().await;
    assert_eq!(names_in(&world.checkout(0).files), PROJECT_FILES);
}

#[tokio::test]
async fn what_a_check_did_is_undone_but_for_ignored_files() {
    let world = World::new(PROJECT);
    let task = world.done("echo agent | tee new >>README").await;
    let mut expected = files_of(&world.checkout(0).files);
    world.agent(
        "echo check | tee new litter hidden >kept.log; echo hidden >>.gitignore; rm -r src
        git init -q made; echo a >made/a",
    );
    assert_eq!(world.git.undo(&world.checkout(0)).await.unwrap(), [".gitignore", "new", "src/lib"]);
    expected.insert("kept.log".into(), Content::File { bytes: b"check\n".to_vec(), is_executable: false });
    assert_eq!(files_of(&world.checkout(0).files), expected);
    assert_eq!(world.git.record(&world.checkout(0)).await.unwrap().commit, task.change.unwrap().commit);
    world.agent("git log");
}

#[tokio::test]
async fn files_over_the_limits_are_named_and_left_out() {
    let world = World::new(PROJECT);
    let mut task = world.done("echo small >small").await;
    let checkout = world.checkout(0);
    make_sparse(&checkout.files.join("huge"), 2 << 30);
    make_sparse(&checkout.files.join("README"), CHANGED_FILE_BYTES_MAX + 1);
    assert_eq!(world.git.record(&checkout).await.unwrap().too_large, ["README", "huge"]);
    assert_eq!(world.deliver(&mut task).await, ["small"]);
}

#[tokio::test]
async fn a_missing_or_old_git_is_named() {
    let mut world = World::new(PROJECT);
    let task = world.submit().await;
    world
        .owner("mkdir ~/old; printf '#!/bin/sh\\necho git version 2.38.5\\n' >~/old/git; chmod +x ~/old/git");
    for (folder, words) in [("none", ["not on the PATH", "2.39"]), ("old", ["2.38.5", "2.39"])] {
        world.environment.insert("PATH".to_owned(), world.path(folder).to_str().unwrap().to_owned());
        let git = RealGit::new(&world.environment);
        assert_says(git.reset(&world.checkout(0), &task.base, &task.base.commit).await.unwrap_err(), &words);
        assert_says(world.open(&world.project).await.err().unwrap(), &words);
    }
}

#[tokio::test]
async fn a_dropped_call_ends_its_git() {
    let world = World::new(PROJECT);
    let mut task = world.start().await;
    let real = world.owner("command -v git");
    world.owner(&format!(
        "mkdir ~/slow; cat >~/slow/git <<EOF\n#!/bin/sh\ncase \"\\$*\" in *status*) : >$HOME/hangs; exec sleep 1000;; esac\n\
         exec {real} \"\\$@\"\nEOF\nchmod +x ~/slow/git"
    ));
    let path = format!("{}:{}", world.path("slow").display(), world.environment["PATH"]);
    let slow = RealGit::new(&BTreeMap::from([("PATH".to_owned(), path)]));
    let hangs = async {
        while !world.path("hangs").exists() {
            tokio::time::sleep(std::time::Duration::from_millis(5)).await;
        }
    };
    let checkout = world.checkout(0);
    tokio::select! {
        recorded = slow.record(&checkout) => panic!("{recorded:?}"),
        () = hangs => {}
    }
    // This waits for the checkout's lock, which the process holds as long as it lives.
    world.agent("echo new >new");
    assert_eq!(world.deliver(&mut task).await, ["new"]);
}

#[tokio::test]
async fn a_damaged_pack_is_not_imported() {
    let world = World::new(PROJECT);
    let task = world.submit().await;
    let (pack, file) = (&task.base.packs[0], world.path("cut"));
    fs::write(&file, &world.bytes(&pack.artifact)[..100]).unwrap();
    assert_says(
        world.git.import(&world.checkout(0).objects, &file, pack).await.unwrap_err(),
        &["index-pack"],
    );
    world.prepare(&task).await;
    assert_eq!(names_in(&world.checkout(0).files), PROJECT_FILES);
}

#[tokio::test]
async fn ten_tasks_at_once_share_an_id_and_no_edit() {
    let world = World::new(&format!("{PROJECT}; echo draft >draft"));
    let tasks = futures_util::future::join_all((0..10).map(|_| world.submit())).await;
    assert!(
        tasks.iter().all(|task| (&task.repository, &task.base) == (&tasks[0].repository, &tasks[0].base))
    );
    world.fetch(&tasks[0]).await;
    let work = async |(number, mut task): (usize, Task)| {
        let checkout = world.checkout(number);
        world.git.reset(&checkout, &task.base, &task.base.commit).await.unwrap();
        fs::write(checkout.files.join(number.to_string()), "mine").unwrap();
        assert_eq!(world.deliver_from(&checkout, &mut task).await, [number.to_string()]);
    };
    futures_util::future::join_all(tasks.into_iter().enumerate().map(work)).await;
}
