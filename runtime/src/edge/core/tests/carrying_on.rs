//! Tasks whose runs are cut short, and how long they wait.

use super::*;
use crate::domain::bodies::NewTask;
use crate::domain::samples::new_task;
use crate::domain::{TaskSettings, TaskState};

impl Bench {
    fn cut_short(&mut self, link: LinkId, ending: Body) {
        self.report(link, &self.latest_run(), 1, &[tool_result(), ending]);
    }

    /// Lets time pass until the task's latest run is with a node.
    fn seconds_until_it_starts(&mut self) -> u32 {
        let mut seconds = 0;
        while self.task().state == TaskState::Queued {
            self.pass(SECOND);
            seconds += 1;
        }
        seconds
    }

    fn count_probes(&mut self) -> usize {
        self.frames().iter().filter(|frame| matches!(frame, FromEdge::Probe { .. })).count()
    }
}

#[test]
fn failures_back_off_and_ten_runs_in_a_row_are_the_most() {
    let (mut bench, link) = Bench::with_task();
    let mut waits = Vec::new();
    for _ in 0..10 {
        waits.push(bench.seconds_until_it_starts());
        bench.cut_short(link, failed(ErrorKind::Overloaded));
    }
    assert_eq!(waits, [0, 2, 6, 18, 54, 162, 486, 900, 900, 900]);
    assert_eq!(
        (bench.task().state, bench.task().error.unwrap().kind),
        (TaskState::Failed, ErrorKind::Overloaded)
    );

    bench.act(TaskAction::Retry { key: None }).unwrap();
    bench.cut_short(link, failed(ErrorKind::Crashed));
    assert_eq!(bench.seconds_until_it_starts(), 2);
}

#[test]
fn a_setback_uses_up_no_round_and_other_failures_end_the_task() {
    let (mut bench, link) = Bench::with_task();
    bench.cut_short(link, failed(ErrorKind::Interrupted));
    bench.seconds_until_it_starts();
    bench.finish(link, 1, false);
    assert_eq!((bench.task().state, bench.task().runs.len()), (TaskState::Running, 3));
    bench.cut_short(link, failed(ErrorKind::Timeout));
    assert_eq!(bench.task().state, TaskState::Failed);
}

#[test]
fn the_wait_counts_for_all_runs_together_and_their_work_does_not() {
    let mut bench = Bench::new(&["a"]);
    let settings = TaskSettings { wait_sec: 100, ..TaskSettings::default() };
    bench.submit_task(NewTask { settings, ..new_task(TARGET) }, None).unwrap();
    bench.pass(93 * SECOND);
    let link = bench.connect("a", vec![]);
    bench.pass(20 * MINUTE);
    bench.cut_short(link, failed(ErrorKind::Crashed));
    bench.seconds_until_it_starts();
    bench.cut_short(link, failed(ErrorKind::Crashed));
    assert_eq!((bench.task().state, bench.task().waited_sec), (TaskState::Failed, 95));
}

#[test]
fn a_spent_account_is_read_now_and_then_and_again_before_its_task_wakes() {
    let (mut bench, link) = Bench::with_task();
    let resets_at = Some(bench.now.wall + 15 * MINUTE);
    bench.cut_short(link, Body::Error(Failure { resets_at, ..Failure::new(ErrorKind::Quota, "spent") }));
    bench.pass(9 * MINUTE);
    assert_eq!(bench.count_probes(), 0);
    bench.pass(2 * MINUTE);
    assert_eq!(bench.count_probes(), 1);
    bench.read(link, &[]);

    bench.pass(5 * MINUTE);
    assert_eq!((bench.count_probes(), bench.task().state), (1, TaskState::Queued));
    bench.read(link, &[(100.0, None)]);
    assert_eq!(bench.task().state, TaskState::Running);
}

#[test]
fn a_refusal_that_names_a_reset_just_past_holds_its_task_for_seconds() {
    let (mut bench, link) = Bench::with_task();
    let resets_at = Some(bench.now.wall - SECOND);
    bench.cut_short(link, Body::Error(Failure { resets_at, ..Failure::new(ErrorKind::Quota, "spent") }));
    bench.pass(6 * SECOND);
    assert_eq!(bench.count_probes(), 1);
    bench.read(link, &[(100.0, None)]);
    assert_eq!(bench.task().state, TaskState::Running);
}

#[test]
fn a_probe_that_fails_holds_no_task_back() {
    let (mut bench, link) = Bench::with_task();
    bench.cut_short(link, spent());
    bench.pass(6 * MINUTE);
    assert_eq!(bench.count_probes(), 1);
    bench.frame(link, FromNode::Usage { target: TARGET.into(), reading: Err("no screen".into()) });
    assert_eq!((bench.count_probes(), bench.task().state), (0, TaskState::Running));
}
