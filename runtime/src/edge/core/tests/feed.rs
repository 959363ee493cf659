//! What the core adds to the feed.

use super::*;

impl Bench {
    /// The feed after `cursor`, a line a change. The cursor moves to its end.
    fn news(&self, cursor: &mut u64) -> Vec<String> {
        let changes = self.runtime.block_on(self.history.changes(*cursor)).unwrap();
        let line = |change: Change| {
            *cursor += 1;
            assert_eq!(change.seq, *cursor);
            match change.news {
                News::Run { state, node, .. } => format!("run {state} on {}", node.unwrap_or("none".into())),
                News::Task { task, state } => format!("task {task} {state}"),
                News::Approval { id, state, .. } => format!("approval {id} {state:?}"),
                News::Wait { until, .. } => format!("wait, with a reset: {}", until.is_some()),
                News::Node { node, state } => format!("node {node} {state:?}"),
                News::Quota { node, spent_until, .. } => {
                    format!("quota of {node}, spent: {}", spent_until.is_some())
                }
            }
        };
        changes.into_iter().map(line).collect()
    }
}

#[test]
fn it_tells_a_runs_states_its_approvals_and_the_quota_but_no_text() {
    let (mut bench, a, b) = Bench::two_accounts();
    let cursor = &mut 0;
    assert_eq!(bench.news(cursor), ["node a Added", "node b Added", "node a Online", "node b Online"]);
    let id = bench.ask(hi()).id;
    bench.report(a, &id, 1, &[spent()]);
    let denied = Body::ApprovalResult { id: "p".into(), allowed: false };
    bench.report(b, &id, 2, &[Body::delta("hi"), approval(), denied, complete()]);
    bench.probe(true);
    bench.read(a, &[(50.0, None)]);
    let expected = [
        "run queued on none",
        "run running on a",
        "quota of a, spent: true",
        "run running on b",
        "approval p Open",
        "approval p Denied",
        "run complete on b",
        "quota of a, spent: false",
    ];
    assert_eq!(bench.news(cursor), expected);
    assert_eq!(bench.answers[0], (Question::Allowed { run: id, approval: "p".into() }, false));
}

#[test]
fn it_tells_each_change_of_a_node_once_even_through_a_crash() {
    let (mut bench, a, _) = Bench::two_accounts();
    let cursor = &mut 4;
    bench.frame(a, FromNode::Leaving);
    bench.core.disconnected(bench.now, a);
    bench.commit();
    assert_eq!(bench.news(cursor), ["node a Offline"]);
    bench.restart();
    assert_eq!(bench.news(cursor), ["node b Offline"]);

    let entry = bench.config.nodes.remove(0);
    bench.restart();
    bench.restart();
    bench.config.nodes.push(entry);
    bench.restart();
    assert_eq!(bench.news(cursor), ["node a Removed", "node a Added"]);
    bench.core.add_node(bench.now, "c", &Secret("c".into())).unwrap();
    bench.core.remove_node(bench.now, "c").unwrap();
    bench.commit();
    assert_eq!(bench.news(cursor), ["node c Added", "node c Removed"]);
}

#[test]
fn it_tells_once_of_a_long_wait_for_quota_even_through_a_restart() {
    let mut bench = Bench::new(&["a"]);
    let a = bench.connect("a", vec![]);
    bench.read(a, &[(0.0, None)]);
    let patient = || Request { wait_sec: Some(24 * 3600), ..hi() };
    bench.ask(patient());
    bench.ask(patient());
    bench.restart();
    bench.connect("a", vec![]);
    bench.pass(MINUTE);
    let waits =
        |bench: &Bench| bench.news(&mut 0).iter().filter(|news| *news == "wait, with a reset: true").count();
    assert_eq!(waits(&bench), 1);

    bench.pass(110 * MINUTE);
    bench.ask(Request { node: Some("a".into()), ..patient() });
    assert_eq!(waits(&bench), 1, "a wait of nine minutes is not long");
}

#[test]
fn a_node_is_lost_only_after_minutes_and_only_once() {
    let (mut bench, a, b) = Bench::two_accounts();
    let cursor = &mut 4;
    bench.core.disconnected(bench.now, a);
    bench.core.disconnected(bench.now, b);
    bench.pass(4 * MINUTE);
    bench.connect("b", vec![]);
    bench.pass(MINUTE);
    assert_eq!(bench.news(cursor), ["node a Offline", "node b Offline", "node b Online", "node a Lost"]);
    bench.restart();
    bench.pass(5 * MINUTE);
    assert_eq!(bench.news(cursor), ["node b Offline", "node b Lost"]);
}
