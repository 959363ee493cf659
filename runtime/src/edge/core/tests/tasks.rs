//! Tasks: their rounds, replies and checkpoints.

use super::*;
use crate::domain::bodies::{NewTask, Rebase, TaskReply};
use crate::domain::samples::{artifact, base, checkpoint, commit, new_task};
use crate::domain::{CheckResult, Checkpoint, DiffStat, TaskSettings, TaskState, Work};
use crate::edge::RefusalKind;
use crate::store::edge::Found;
use crate::wire::{Delivery, Dispatch};

const TASK: TaskId = TaskId(1);

impl Bench {
    /// One node, with a task's first run on it.
    pub(super) fn with_task() -> (Self, LinkId) {
        let mut bench = Self::new(&["a"]);
        let link = bench.connect("a", vec![]);
        bench.submit_task(new_task(TARGET), None).unwrap();
        (bench, link)
    }

    /// As if the artifacts of the samples up to 9 had been uploaded.
    fn found(&self, key: Option<&str>) -> Found {
        let lookup = Lookup {
            tasks: [TASK].into(),
            task_keys: key.map(Into::into).into_iter().collect(),
            ..Lookup::default()
        };
        let artifacts = (0..10).flat_map(|number| [artifact(&[number]), artifact(&[number; 2])]).collect();
        Found { artifacts, ..self.runtime.block_on(self.store.lookup(lookup)).unwrap() }
    }

    pub(super) fn submit_task(&mut self, new: NewTask, key: Option<&str>) -> Result<(TaskId, bool), Refusal> {
        self.ids += 1;
        let submission =
            TaskSubmission { new, key: key.map(Into::into), first_run: RunId(format!("run-{}", self.ids)) };
        let submitted = self.core.submit_task(self.now, submission, &self.found(key));
        self.commit();
        submitted.map(|(task, is_new)| (task.id, is_new))
    }

    pub(super) fn act(&mut self, action: TaskAction) -> Result<Task, RefusalKind> {
        let acted = self.core.act_on_task(self.now, TASK, action, &self.found(None));
        self.commit();
        acted.map_err(|refusal| refusal.kind)
    }

    pub(super) fn task(&self) -> Task {
        self.runtime.block_on(self.history.task(TASK)).unwrap().unwrap()
    }

    pub(super) fn latest_run(&self) -> RunId {
        self.task().runs.pop().unwrap()
    }

    fn deliver(&mut self, link: LinkId, run: &RunId, number: u8) -> Result<(), RefusalKind> {
        let delivery = Delivery { task: TASK, attempt: attempt(run, 1), checkpoint: checkpoint(number) };
        let delivered = self.core.deliver(self.now, link, delivery, &self.found(None));
        self.commit();
        delivered.map_err(|refusal| refusal.kind)
    }

    /// The latest run delivers that checkpoint, checks it, and completes.
    pub(super) fn finish(&mut self, link: LinkId, number: u8, passed: bool) {
        let run = self.latest_run();
        self.deliver(link, &run, number).unwrap();
        self.report(link, &run, 1, &[Body::delta("I did it"), checked(number, passed), complete()]);
    }

    /// The prompt and the work of the latest dispatch.
    pub(super) fn dispatched(&mut self) -> (String, Work) {
        let request = self.frames().into_iter().rev().find_map(|frame| match frame {
            FromEdge::Dispatch(Dispatch { request, .. }) => Some(request),
            _ => None,
        });
        let Request { prompt, work, .. } = Arc::unwrap_or_clone(request.unwrap());
        (prompt, *work.unwrap())
    }
}

fn checked(number: u8, passed: bool) -> Body {
    Body::Check(CheckResult {
        command: "make".into(),
        commit: commit(number),
        passed,
        output: "2 tests broke".into(),
    })
}

fn reply(prompt: &str, key: Option<&str>) -> TaskAction {
    let reply = Box::new(TaskReply { prompt: prompt.into(), ..TaskReply::default() });
    TaskAction::Reply { reply, key: key.map(Into::into) }
}

#[test]
fn a_failed_check_starts_a_run_from_its_checkpoint_until_the_rounds_are_used() {
    let (mut bench, link) = Bench::with_task();
    let (prompt, first) = bench.dispatched();
    assert_eq!((prompt.as_str(), first.brief, first.start), ("the goal", None, None));

    bench.finish(link, 1, false);
    let (prompt, second) = bench.dispatched();
    assert_eq!(second.start_commit(), &commit(1));
    assert!(prompt.contains("2 tests broke") && !prompt.contains("the goal"), "{prompt}");
    let brief = second.brief.unwrap();
    for part in ["the goal", "I did it", "file-1", "2 tests broke"] {
        assert!(brief.contains(part), "{brief}");
    }

    bench.finish(link, 2, false);
    let task = bench.task();
    assert_eq!((task.state, task.error.unwrap().kind), (TaskState::Failed, ErrorKind::Check));
    assert_eq!(
        (task.runs.len(), task.change, task.usage),
        (2, Some(checkpoint(2)), TokenUsage::counted(2, 2))
    );

    bench.act(TaskAction::Retry { key: None }).unwrap();
    bench.finish(link, 3, true);
    assert_eq!((bench.task().state, bench.task().round), (TaskState::Ready, 1));
}

#[test]
fn a_check_counts_only_for_the_checkpoint_that_it_ran_on() {
    let (mut bench, link) = Bench::with_task();
    bench.finish(link, 1, true);
    bench.act(reply("more", None)).unwrap();
    let run = bench.latest_run();
    bench.deliver(link, &run, 2).unwrap();
    bench.report(link, &run, 1, &[checked(1, true), complete()]);
    assert_eq!((bench.task().state, bench.task().check), (TaskState::Running, None));
}

#[test]
fn an_agent_that_changes_nothing_leaves_its_words() {
    let (mut bench, link) = Bench::with_task();
    bench.report(link, &bench.latest_run(), 1, &[Body::delta("Which parser?"), complete()]);
    assert_eq!((bench.task().state, bench.task().text.as_str()), (TaskState::Unchanged, "Which parser?"));
}

#[test]
fn a_reply_waits_for_the_open_run_outlasts_a_restart_and_is_taken_once() {
    let (mut bench, _) = Bench::with_task();
    for _ in 0..2 {
        assert_eq!(bench.act(reply("also the docs", Some("key"))).unwrap().runs.len(), 1);
    }
    assert_eq!(bench.act(reply("another", Some("key"))), Err(RefusalKind::Conflict));
    bench.restart();
    let link = bench.connect("a", vec![attempt(&bench.latest_run(), 1)]);
    bench.report(link, &bench.latest_run(), 1, &[failed(ErrorKind::Crashed)]);
    assert_eq!(bench.dispatched().0, "also the docs");

    bench.finish(link, 1, true);
    let task = bench.act(reply("also the docs", Some("key"))).unwrap();
    assert_eq!((task.state, task.runs.len()), (TaskState::Ready, 2));
}

#[test]
fn a_cancel_stops_the_rounds_even_if_the_run_completes() {
    let (mut bench, link) = Bench::with_task();
    bench.act(TaskAction::Cancel).unwrap();
    assert_eq!(bench.act(reply("wait", None)), Err(RefusalKind::Conflict));
    bench.finish(link, 1, false);
    let task = bench.task();
    assert_eq!((task.state, task.runs.len(), task.change), (TaskState::Cancelled, 1, Some(checkpoint(1))));
}

#[test]
fn a_checkpoint_of_a_run_that_was_given_up_is_kept_aside() {
    let (mut bench, link) = Bench::with_task();
    let run = bench.latest_run();
    bench.deliver(link, &run, 1).unwrap();
    bench.core.disconnected(bench.now, link);
    bench.pass(61 * MINUTE);
    assert_eq!(bench.deliver(link, &run, 2), Err(RefusalKind::Unavailable));

    let link = bench.connect("a", vec![attempt(&run, 1)]);
    assert_eq!(bench.deliver(link, &run, 99), Err(RefusalKind::NotFound));
    assert_eq!(bench.deliver(link, &RunId("unknown".into()), 2), Err(RefusalKind::Gone));
    bench.deliver(link, &run, 2).unwrap();
    let task = bench.task();
    assert_eq!((task.state, task.change), (TaskState::Queued, Some(checkpoint(1))));
    assert_eq!(Vec::from_iter(task.late.into_iter().map(|late| late.checkpoint)), [checkpoint(2)]);
}

#[test]
fn a_checkpoint_that_undoes_all_the_work_needs_no_artifacts() {
    let (mut bench, link) = Bench::with_task();
    let run = bench.latest_run();
    bench.deliver(link, &run, 1).unwrap();
    let checkpoint = Checkpoint { stat: DiffStat::default(), ..checkpoint(99) };
    let delivery = Delivery { task: TASK, attempt: attempt(&run, 1), checkpoint };
    bench.core.deliver(bench.now, link, delivery, &Found::default()).unwrap();
    bench.report(link, &run, 1, &[complete()]);
    assert_eq!(bench.task().state, TaskState::Unchanged);
}

#[test]
fn what_was_applied_is_the_base_of_a_reply() {
    let (mut bench, link) = Bench::with_task();
    assert_eq!(bench.act(TaskAction::Drop), Err(RefusalKind::Conflict));
    bench.finish(link, 1, true);
    assert_eq!(bench.act(TaskAction::Applied(commit(2))), Err(RefusalKind::Conflict));
    assert_eq!(bench.act(TaskAction::Applied(commit(1))).unwrap().state, TaskState::Applied);
    bench.act(reply("more", None)).unwrap();
    let Work { base, start, .. } = bench.dispatched().1;
    assert_eq!((base.commit, base.packs.last(), start), (commit(1), Some(&checkpoint(1).as_pack()), None));
}

#[test]
fn a_rebase_with_conflicts_needs_a_check_though_the_task_has_none() {
    let mut bench = Bench::new(&["a"]);
    let link = bench.connect("a", vec![]);
    bench.submit_task(NewTask { settings: TaskSettings::default(), ..new_task(TARGET) }, None).unwrap();
    bench.finish(link, 1, true);
    let rebase = |from| {
        let conflicts = vec!["file-1".into()];
        let rebase =
            Some(Rebase { from: Some(commit(from)), base: base(5), change: Some(checkpoint(6)), conflicts });
        TaskAction::Reply { reply: Box::new(TaskReply { rebase, ..TaskReply::default() }), key: None }
    };
    assert_eq!(bench.act(rebase(2)), Err(RefusalKind::Conflict));
    bench.act(rebase(1)).unwrap();
    let (prompt, work) = bench.dispatched();
    assert!(prompt.contains("conflicts that are marked in: file-1"), "{prompt}");
    assert_eq!((&work.base, work.start_commit()), (&base(5), &commit(6)));

    bench.finish(link, 7, false);
    assert_eq!(bench.task().state, TaskState::Running);
    bench.finish(link, 8, true);
    assert_eq!((bench.task().state, bench.task().conflicts), (TaskState::Ready, vec![]));
}

#[test]
fn a_task_stays_with_its_account_while_that_is_free() {
    let (mut bench, a, _) = Bench::two_accounts();
    bench.submit_task(new_task(TARGET), None).unwrap();
    bench.ask(on("a"));
    bench.finish(a, 1, false);
    assert_eq!(bench.node_of(&bench.latest_run()).unwrap(), "a");
}

#[test]
fn a_key_gives_the_same_task_whatever_has_become_of_the_files() {
    let mut bench = Bench::new(&["a"]);
    assert_eq!(bench.submit_task(new_task("claude"), Some("key")), Ok((TASK, true)));
    assert_eq!(
        bench.submit_task(NewTask { base: base(1), ..new_task("claude") }, Some("key")),
        Ok((TASK, false))
    );
    let other = NewTask { prompt: "another".into(), ..new_task(TARGET) };
    assert_eq!(bench.submit_task(other, Some("key")).unwrap_err().kind, RefusalKind::Conflict);
}

#[test]
fn an_unfit_task_is_refused_and_uses_up_no_id() {
    let mut bench = Bench::new(&["a"]);
    let with = |settings| NewTask { settings, ..new_task(TARGET) };
    let plain = TaskSettings::default;
    for (new, named) in [
        (NewTask { prompt: " ".into(), ..new_task(TARGET) }, "`prompt`"),
        (NewTask { base: base(99), ..new_task(TARGET) }, "no artifact"),
        (NewTask { targets: vec![], ..new_task(TARGET) }, "at least one target"),
        (with(TaskSettings { folder: "a/../..".into(), ..plain() }), "`folder`"),
        (with(TaskSettings { folder: "/etc".into(), ..plain() }), "`folder`"),
        (with(TaskSettings { rounds: 0, ..plain() }), "`rounds`"),
        (with(TaskSettings { check: Some(" ".into()), ..plain() }), "`check`"),
        (with(TaskSettings { setup: Some("a\0".into()), ..plain() }), "`setup`"),
        (with(TaskSettings { timeout_sec: Some(0), ..plain() }), "`timeout_sec`"),
    ] {
        let refusal = bench.submit_task(new, None).unwrap_err();
        assert!(refusal.cause.contains(named), "{refusal}");
    }
    assert_eq!(bench.submit_task(new_task(TARGET), None), Ok((TASK, true)));
}

#[test]
fn a_node_that_knows_no_tasks_gets_none() {
    let mut bench = Bench::new(&["a"]);
    let targets = bench.core.nodes["a"].record.targets.clone();
    bench.connect_with("a", targets, [Capability::Permissions].into(), vec![]);
    bench.submit_task(new_task(TARGET), None).unwrap();
    assert!(bench.task().error.unwrap().message.contains("upgrade iop there"));
}

#[test]
fn a_run_whose_last_checkpoint_the_edge_has_lost_does_not_complete() {
    let (mut bench, link) = Bench::with_task();
    let (run, Checkpoint { commit, stat, .. }) = (bench.latest_run(), checkpoint(1));
    bench.report(link, &run, 1, &[Body::Checkpoint { commit, stat }, complete()]);
    assert_eq!(bench.run(&run).error.unwrap().kind, ErrorKind::Interrupted);
    assert_eq!((bench.task().state, bench.task().runs.len()), (TaskState::Queued, 2));
}
