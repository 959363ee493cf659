//! For any edits of any small tree, the owner gets the agent's files exactly.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use super::*;

/// Few, so that files and folders often take each other's place. macOS takes only UTF-8.
const NAMES: [&[u8]; 8] = [
    b"a",
    b"b",
    b"c",
    "한 글".as_bytes(),
    b"-x",
    b":(*)\"\\",
    b"line\nbreak\t",
    if cfg!(target_os = "linux") { b"\xff" } else { b"d" },
];

#[derive(Clone, Debug)]
enum Edit {
    Put(PathBuf, Content),
    Replace(Index, Content),
    Delete(Index),
    Rename(Index, PathBuf),
    FlipMode(Index),
    IntoFolder(Index),
    OverFolder(Index),
}

fn path() -> impl Strategy<Value = PathBuf> {
    prop::collection::vec(select(&NAMES), 1..4)
        .prop_map(|parts| parts.into_iter().map(OsStr::from_bytes).collect())
}

fn content() -> impl Strategy<Value = Content> {
    let text = prop::collection::vec(select(&["one\n", "two\r\n", "three", "<<<<<<< x\n"]), 0..6);
    let bytes =
        prop_oneof![text.prop_map(|lines| lines.concat().into_bytes()), any::<[u8; 9]>().prop_map(Vec::from)];
    prop_oneof![
        4 => (bytes, any::<bool>()).prop_map(|(bytes, is_executable)| Content::File { bytes, is_executable }),
        1 => path().prop_map(Content::Link),
    ]
}

fn edits() -> impl Strategy<Value = Vec<Edit>> {
    let file = any::<Index>;
    let edit = prop_oneof![
        (path(), content()).prop_map(|(path, content)| Edit::Put(path, content)),
        (file(), content()).prop_map(|(file, content)| Edit::Replace(file, content)),
        file().prop_map(Edit::Delete),
        (file(), path()).prop_map(|(file, path)| Edit::Rename(file, path)),
        file().prop_map(Edit::FlipMode),
        file().prop_map(Edit::IntoFolder),
        file().prop_map(Edit::OverFolder),
    ];
    prop::collection::vec(edit, 0..7)
}

/// Over whatever is in its way.
fn put(root: &Path, path: &Path, content: &Content) {
    let mut full = root.to_owned();
    for part in path {
        fs::create_dir_all(&full).unwrap();
        full.push(part);
        let _ = fs::remove_file(&full);
    }
    let _ = fs::remove_dir_all(&full);
    match content {
        Content::Link(target) => std::os::unix::fs::symlink(target, full).unwrap(),
        Content::File { bytes, is_executable } => {
            fs::write(&full, bytes).unwrap();
            fs::set_permissions(full, fs::Permissions::from_mode(if *is_executable { 0o755 } else { 0o644 }))
                .unwrap();
        }
    }
}

fn make(root: &Path, edits: &[Edit]) {
    for edit in edits {
        let files = Vec::from_iter(files_of(root));
        let take = |file: &Index| {
            let (path, content) = file.get(&files);
            fs::remove_file(root.join(path)).unwrap();
            (PathBuf::from(path), content.clone())
        };
        match edit {
            Edit::Put(path, content) => put(root, path, content),
            _ if files.is_empty() => {}
            Edit::Replace(file, content) => put(root, &take(file).0, content),
            Edit::Delete(file) => _ = take(file),
            Edit::Rename(file, path) => put(root, path, &take(file).1),
            Edit::FlipMode(file) => {
                let (path, mut content) = take(file);
                if let Content::File { is_executable, .. } = &mut content {
                    *is_executable ^= true;
                }
                put(root, &path, &content);
            }
            Edit::IntoFolder(file) => {
                let (path, content) = take(file);
                put(root, &path.join("a"), &content);
            }
            Edit::OverFolder(file) => {
                let (path, content) = take(file);
                put(root, Path::new(path.iter().next().unwrap()), &content);
            }
        }
    }
}

async fn check(tree: &[(PathBuf, Content)], drafts: &[Edit], rounds: &[Vec<Edit>; 2]) {
    let world = World::new("git init -q");
    let checkout = world.checkout(0).files;
    tree.iter().for_each(|(path, content)| put(&world.project, path, content));
    world.owner("git add -A; git commit -qm first --allow-empty");
    make(&world.project, drafts);
    let mut task = world.submit().await;
    let mut expected = files_of(&world.project);
    for edits in rounds {
        world.prepare(&task).await;
        assert_eq!(files_of(&checkout), expected, "after a reset");
        make(&checkout, edits);
        expected = files_of(&checkout);
        world.deliver(&mut task).await;
        // Work that no checkpoint holds, as after a crash.
        make(&checkout, drafts);
    }
    if let Some(change) = &task.change {
        fs::write(world.path("patch"), world.bytes(&change.patch)).unwrap();
        // Through an index, since `git apply` stumbles over a link that becomes a folder.
        world.owner(
            "export GIT_INDEX_FILE=~/index; git add -A; git apply --cached ~/patch
            mkdir ~/patched; git checkout-index --all --prefix ~/patched/",
        );
        assert_eq!(files_of(&world.path("patched")), expected, "by the patch");
        world.apply(&task).await.unwrap();
    }
    assert_eq!(files_of(&world.project), expected, "by apply");
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 24,
        max_shrink_iters: 60,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn apply_gives_the_agents_files_for_any_edits(
        tree in prop::collection::vec((path(), content()), 0..8),
        drafts in edits(),
        rounds in [edits(), edits()],
    ) {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(check(&tree, &drafts, &rounds));
    }
}
