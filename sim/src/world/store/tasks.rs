//! What the checker reads of tasks and their artifacts after each commit of the edge.

use std::collections::BTreeMap;
use std::mem::replace;

use iop::domain::{RunId, Task};

use super::{Catalogue, Watch};
use crate::history::{Fact, TaskStep};
use crate::plan::PlannedTask;
use crate::world::machine::Surroundings;

impl Watch {
    /// Also gives each new run of a task its number, in the order in which the edge made them.
    pub(super) fn task_facts(&mut self, catalogue: &mut Catalogue, around: &Surroundings) -> Vec<Fact> {
        if around.plan.tasks.is_empty() {
            return Vec::new();
        }
        let sql = "SELECT id, record, record ->> 'prompt' FROM tasks";
        let rows = self.rows(sql, (), |row| <(u32, String, String)>::try_from(row));
        let planned = |prompt: &str| PlannedTask::named_in(prompt).next().expect("every task is in the plan");
        let now = rows.into_iter().map(|(id, record, prompt)| (id, (planned(&prompt), record))).collect();
        let before = replace(&mut self.tasks, now);

        let sql = "SELECT id, request -> 'work' ->> 'task' FROM runs WHERE request -> 'work' IS NOT NULL ORDER BY number";
        if before != self.tasks {
            for (run, task) in self.rows(sql, (), |row| <(String, u32)>::try_from(row)) {
                let Some(&(task, _)) = self.tasks.get(&task) else { continue };
                let number = around.history.add_task_run(RunId(run.clone()), task, around.plan.runs.len());
                catalogue.runs.insert(run, number);
            }
        }

        let gone = before.iter().filter(|(id, _)| !self.tasks.contains_key(id));
        let mut facts = Vec::from_iter(gone.map(|(_, &(number, _))| Fact::Task(number, TaskStep::Pruned)));
        let sql = "SELECT digest, bytes FROM artifacts \
                   WHERE bytes = (SELECT sum(length(data)) FROM pieces WHERE digest = artifacts.digest)";
        let whole = BTreeMap::from_iter(self.rows(sql, (), |row| <(String, u64)>::try_from(row)));
        let has_lost_any =
            replace(&mut self.artifacts, whole).keys().any(|it| !self.artifacts.contains_key(it));
        for (id, entry @ (number, record)) in &self.tasks {
            let is_new = before.get(id) != Some(entry);
            if !is_new && !has_lost_any {
                continue;
            }
            let task: Box<Task> = serde_json::from_str(record).expect("a stored task is JSON");
            let checkpoints = task.change.iter().chain(task.late.iter().map(|late| &late.checkpoint));
            let of_base = task.base.packs.iter().map(|pack| &pack.artifact);
            let needed =
                of_base.chain(checkpoints.flat_map(|checkpoint| [&checkpoint.pack, &checkpoint.patch]));
            let lacking = needed
                .filter(|artifact| self.artifacts.get(artifact.digest.as_str()) != Some(&artifact.bytes));
            facts.extend(
                lacking.map(|artifact| Fact::Task(*number, TaskStep::Lacks(artifact.digest.clone()))),
            );
            facts.extend(is_new.then_some(Fact::Task(*number, TaskStep::Stored(task))));
        }
        facts
    }
}
