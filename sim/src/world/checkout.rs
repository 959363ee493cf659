//! A checkout's files, as git, scripts and agents on its machine reach them.

use std::path::{Path, PathBuf};

use iop::domain::RunId;
use iop::host::Files;
use serde_json::Value;

use super::incarnation::Incarnation;
use crate::history::{CheckoutStep, Fact, Step, TaskRun};
use crate::plan::{Edits, PlannedTask};
use crate::repository::{CACHE, CLASH, LARGE, Patch, Snapshot, is_ignored};

/// In the name of each file that a fake agent adds.
const ADDED: &str = "by-run";

#[derive(Clone)]
pub struct WorkTree {
    program: Incarnation,
    /// `checkouts/N`, which has the folder `files`.
    checkout: PathBuf,
}

impl WorkTree {
    /// That of the checkout which this path is, or is in.
    pub fn around(program: &Incarnation, path: &Path) -> Option<Self> {
        let is_checkout =
            |folder: &&Path| folder.parent().is_some_and(|parent| parent.ends_with("checkouts"));
        Some(Self { program: program.clone(), checkout: path.ancestors().find(is_checkout)?.to_owned() })
    }

    pub fn root(&self) -> PathBuf {
        self.checkout.join("files")
    }

    pub fn note(&self, step: CheckoutStep) {
        if !self.program.is_over() {
            self.program.history.record(Fact::Checkout(self.program.place, self.checkout.clone(), step));
        }
    }

    /// The run whose work the node has stored that this checkout holds.
    pub fn run(&self) -> TaskRun {
        let state = self.program.drive.files.read(&self.checkout.join("state.json")).unwrap_or_default();
        let state: Value = serde_json::from_str(&state).unwrap_or_default();
        let id = state.pointer("/holds/work/attempt/run").and_then(Value::as_str);
        let run = id.and_then(|id| self.program.history.task_run(&RunId(id.to_owned())));
        run.unwrap_or_else(|| panic!("work goes on in {:?}, whose state is {state}", self.checkout))
    }

    pub fn all(&self) -> Snapshot {
        self.program.drive.files.texts_in(&self.root())
    }

    pub fn unignored(&self) -> Snapshot {
        self.all().into_iter().filter(|(name, _)| !is_ignored(name)).collect()
    }

    /// `None` deletes the file.
    pub fn put(&self, name: &str, text: Option<&str>) {
        let (files, path) = (&self.program.drive.files, self.root().join(name));
        let _ = match text {
            _ if self.program.is_over() => return,
            Some(text) => files.write(&path, text),
            None => files.remove_folder(&path),
        };
    }

    /// Writes those of `wanted` that differ, and names them.
    pub fn put_back(&self, wanted: &Snapshot) -> Vec<String> {
        let found = self.all();
        let altered = Vec::from_iter(wanted.iter().filter(|&(name, text)| found.get(name) != Some(text)));
        altered.iter().for_each(|(name, text)| self.put(name, Some(text)));
        altered.into_iter().map(|(name, _)| name.clone()).collect()
    }

    pub fn remove_all_but(&self, wanted: &Snapshot) {
        self.unignored()
            .keys()
            .filter(|name| !wanted.contains_key(*name))
            .for_each(|name| self.put(name, None));
    }

    /// For an agent that has just been given its prompt.
    pub fn begin_turn(&self, cwd: &Path) -> TaskRun {
        let (run, place, checkout) = (self.run(), self.program.place, self.checkout.clone());
        let folder = cwd.strip_prefix(self.root()).expect("an agent works among the files").to_owned();
        self.program.history.step(run.number, Step::Found { place, checkout, folder, files: self.all() });
        run
    }

    pub fn edit(&self, run: TaskRun, patch: Patch) {
        if !self.program.is_over() {
            patch.iter().for_each(|(name, text)| self.put(name, text.as_deref()));
            self.program.history.step(run.number, Step::Edited(self.program.place, patch));
        }
    }
}

/// A fake agent's turn in a checkout.
pub struct Editor {
    tree: WorkTree,
    run: TaskRun,
    edits: Edits,
    /// The path of its first file, with which those of the others begin.
    name: String,
    prompt: String,
}

impl Editor {
    pub fn begin(tree: WorkTree, cwd: &Path, prompt: &str) -> Self {
        let run = tree.begin_turn(cwd);
        let PlannedTask { edits, folder, .. } = tree.program.plan.tasks[run.task];
        let name = Path::new(folder).join(format!("{ADDED}{:03}", run.number)).display().to_string();
        tree.put(&format!("{CACHE}{}", PlannedTask::word(run.task)), Some("built"));
        let editor = Self { tree, run, edits, name, prompt: prompt.to_owned() };
        match edits {
            Edits::Adds | Edits::TakesBack => editor.add("", prompt),
            Edits::AddsLargeFile => editor.add(LARGE, prompt),
            Edits::Nothing => {}
        }
        editor
    }

    pub fn answer(&self) {
        if self.edits == Edits::TakesBack {
            let added = self.tree.unignored().into_keys().filter(|name| name.contains(ADDED));
            self.tree.edit(self.run, added.map(|name| (name, None)).collect());
        } else if self.edits != Edits::Nothing {
            self.add("-done", "");
            if self.prompt.contains("Settle the conflicts") {
                self.tree.edit(self.run, [(CLASH.to_owned(), Some("settled".to_owned()))].into());
            }
        }
    }

    /// What it left running writes to the last.
    pub fn exit(&self) {
        if matches!(self.edits, Edits::Adds | Edits::AddsLargeFile) {
            self.add("-exit", "");
        }
    }

    fn add(&self, suffix: &str, text: &str) {
        self.tree.edit(self.run, [(format!("{}{suffix}", self.name), Some(text.to_owned()))].into());
    }
}
