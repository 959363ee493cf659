//! The owner's side and a node's side together, on real git, with a map in place of the edge.

mod applying;
mod bases;
mod checkouts;
mod committing;
mod round_trip;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde_json::json;
use tempfile::TempDir;

use super::{Destination, Outcome, Repository, RepositoryError, Upload};
use crate::domain::{Artifact, Base, Checkpoint, Digest, Pack, Task, TokenUsage};
use crate::host::{Checkout, Git, Host, RealGit};

/// A repository with one commit.
const PROJECT: &str = "git init -qb main && mkdir src && seq 1 20 >src/lib && echo read >README && \
                       printf 'target/\\n.env\\n*.log\\n' >.gitignore && git add -A && git commit -qm first";

#[derive(Clone, Debug, PartialEq, Eq)]
enum Content {
    File { bytes: Vec<u8>, is_executable: bool },
    Link(PathBuf),
}

type Files = BTreeMap<OsString, Content>;

struct World {
    home: TempDir,
    environment: BTreeMap<String, String>,
    /// The owner's repository.
    project: PathBuf,
    git: RealGit,
    chain: RefCell<Vec<Pack>>,
    artifacts: RefCell<BTreeMap<Digest, Vec<u8>>>,
}

impl World {
    fn new(script: &str) -> Self {
        let home = tempfile::tempdir().unwrap();
        let path = home.path().canonicalize().unwrap();
        let config = "[user]\nname = Owner\nemail = owner@example.com\n[maintenance]\nauto = false\n";
        fs::write(path.join(".gitconfig"), config).unwrap();
        let environment = BTreeMap::from([
            ("PATH".to_owned(), std::env::var("PATH").unwrap()),
            ("HOME".to_owned(), path.to_str().unwrap().to_owned()),
            ("GIT_CONFIG_NOSYSTEM".to_owned(), "1".to_owned()),
            ("GIT_ATTR_NOSYSTEM".to_owned(), "1".to_owned()),
        ]);
        let (git, project) = (RealGit::new(&environment), path.join("project"));
        fs::create_dir(&project).unwrap();
        let world = Self {
            home,
            environment,
            project,
            git,
            chain: RefCell::default(),
            artifacts: RefCell::default(),
        };
        world.owner(script);
        world
    }

    fn path(&self, name: &str) -> PathBuf {
        self.project.with_file_name(name)
    }

    fn shell(&self, folder: &Path, script: &str) -> String {
        let mut shell = assert_cmd::Command::new("sh");
        shell.args(["-ec", script]).env_clear().envs(&self.environment).current_dir(folder);
        String::from_utf8_lossy(&shell.assert().success().get_output().stdout).trim_end().to_owned()
    }

    fn owner(&self, script: &str) -> String {
        self.shell(&self.project, script)
    }

    fn agent(&self, script: &str) -> String {
        self.shell(&self.checkout(0).files, script)
    }

    fn checkout(&self, number: usize) -> Checkout {
        let folder = self.path(&format!("node/checkouts/{number}"));
        Checkout {
            objects: self.path("node/objects"),
            private: folder.join("private"),
            files: folder.join("files"),
        }
    }

    async fn open(&self, folder: &Path) -> Result<Repository, RepositoryError> {
        Repository::open_with(&Host::real(), &self.environment, folder, &self.path("data")).await
    }

    fn upload(&self, upload: &Upload) {
        self.artifacts.borrow_mut().insert(upload.artifact.digest.clone(), fs::read(&upload.path).unwrap());
    }

    fn bytes(&self, artifact: &Artifact) -> Vec<u8> {
        self.artifacts.borrow()[&artifact.digest].clone()
    }

    async fn base(&self, repository: &Repository, reference: Option<&str>) -> Result<Base, RepositoryError> {
        let chain = self.chain.borrow().clone();
        let packed = repository.pack(&repository.snapshot(reference).await?, &chain).await?;
        packed.upload.iter().for_each(|upload| self.upload(upload));
        self.chain.replace(packed.base.packs.clone());
        Ok(packed.base)
    }

    async fn submit_from(&self, folder: &Path, reference: Option<&str>) -> Result<Task, RepositoryError> {
        let repository = self.open(folder).await?;
        let task = json!({
            "id": 7, "state": "ready", "prompt": "", "repository": repository.id, "repository_name": repository.name,
            "base": self.base(&repository, reference).await?, "targets": [], "settings": {}, "runs": [], "round": 1,
            "text": "", "messages": [], "replies": [], "conflicts": [], "late": [], "denials": [],
            "usage": TokenUsage::default(), "created_at": "2026-01-01T00:00:00Z",
        });
        Ok(serde_json::from_value(task).unwrap())
    }

    async fn submit(&self) -> Task {
        self.submit_from(&self.project, None).await.unwrap()
    }

    async fn fetch(&self, task: &Task) {
        let file = self.home.path().join("download");
        for pack in task.base.packs.iter().cloned().chain(task.change.iter().map(Checkpoint::as_pack)) {
            fs::write(&file, self.bytes(&pack.artifact)).unwrap();
            self.git.import(&self.checkout(0).objects, &file, &pack).await.unwrap();
        }
    }

    /// Puts the first checkout where the task's next run starts.
    async fn prepare(&self, task: &Task) {
        self.fetch(task).await;
        let start = task.change.as_ref().map_or(&task.base.commit, |change| &change.commit);
        self.git.reset(&self.checkout(0), &task.base, start).await.unwrap();
    }

    async fn start(&self) -> Task {
        let task = self.submit().await;
        self.prepare(&task).await;
        task
    }

    /// Records the checkout as the task's change, and names the files in that.
    async fn deliver_from(&self, checkout: &Checkout, task: &mut Task) -> Vec<String> {
        let commit = self.git.record(checkout).await.unwrap().commit;
        let [pack, patch] = ["pack", "patch"].map(|name| checkout.files.with_file_name("out").join(name));
        let stat = self.git.export(checkout, &commit, &pack, &patch).await.unwrap();
        let (pack, patch) = (Upload::of(pack).await.unwrap(), Upload::of(patch).await.unwrap());
        self.upload(&pack);
        self.upload(&patch);
        let names = stat.files.iter().map(|file| file.path.clone()).collect();
        let checkpoint = Checkpoint { commit, stat, pack: pack.artifact, patch: patch.artifact };
        task.change = Some(checkpoint).filter(|checkpoint| checkpoint.commit != task.base.commit);
        names
    }

    async fn deliver(&self, task: &mut Task) -> Vec<String> {
        self.deliver_from(&self.checkout(0), task).await
    }

    /// A task whose agent has run `script`.
    async fn done(&self, script: &str) -> Task {
        let mut task = self.start().await;
        self.agent(script);
        self.deliver(&mut task).await;
        task
    }

    async fn download(&self, repository: &Repository, task: &Task) {
        for pack in repository.lacking(task).await.unwrap() {
            let file = repository.temporary_file();
            fs::write(&file, self.bytes(&pack.artifact)).unwrap();
            repository.import(&file, &pack).await.unwrap();
        }
    }

    async fn apply_in(
        &self,
        folder: &Path,
        task: &Task,
        to: &Destination,
    ) -> Result<Outcome, RepositoryError> {
        let repository = self.open(folder).await?;
        self.download(&repository, task).await;
        repository.apply(task, to).await
    }

    async fn apply(&self, task: &Task) -> Result<Outcome, RepositoryError> {
        self.apply_in(&self.project, task, &Destination::Files).await
    }

    /// The error of an `apply` that leaves the files, the index and the refs as they were.
    async fn refusal(&self, task: &Task, to: &Destination) -> RepositoryError {
        let state = || {
            let mut files = all_under(&self.project);
            files.retain(|path, _| {
                !Path::new(path).starts_with(".git/objects") && path != ".git/COMMIT_EDITMSG"
            });
            files
        };
        let before = state();
        let error = self.apply_in(&self.project, task, to).await.unwrap_err();
        assert_eq!(state(), before, "{error}");
        error
    }
}

fn all_under(root: &Path) -> Files {
    let (mut files, mut folders) = (Files::new(), vec![root.to_owned()]);
    while let Some(folder) = folders.pop() {
        for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
            let (name, found) = (path.strip_prefix(root).unwrap().into(), path.symlink_metadata().unwrap());
            if found.is_dir() {
                folders.push(path);
            } else if found.is_symlink() {
                files.insert(name, Content::Link(fs::read_link(&path).unwrap()));
            } else {
                let is_executable = found.permissions().mode() & 0o100 != 0;
                files.insert(name, Content::File { bytes: fs::read(&path).unwrap(), is_executable });
            }
        }
    }
    files
}

/// All but what is in a `.git`.
fn files_of(root: &Path) -> Files {
    let mut files = all_under(root);
    files.retain(|path, _| !Path::new(path).iter().any(|part| part == ".git"));
    files
}

fn names_in(root: &Path) -> Vec<String> {
    files_of(root).into_keys().map(|path| String::from_utf8(path.into_vec()).unwrap()).collect()
}

#[track_caller]
fn assert_says(error: impl ToString, words: &[&str]) {
    let text = error.to_string();
    assert!(words.iter().all(|word| text.contains(word)), "{text}");
}

/// Modes do not stop root.
fn modes_bind() -> bool {
    !rustix::process::geteuid().is_root()
}
