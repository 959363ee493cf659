//! Which account gets a run, and what ends one at the edge.

use super::*;
use crate::domain::usage::{Reading, Source, Window};
use crate::edge::{RefusalKind, UsageQuery};

const MINUTE: Duration = Duration::from_secs(60);

impl Bench {
    fn two_accounts() -> (Self, LinkId, LinkId) {
        let mut bench = Self::new(&["a", "b"]);
        let (a, b) = (bench.connect("a", vec![]), bench.connect("b", vec![]));
        (bench, a, b)
    }

    fn read(&mut self, link: LinkId, windows: &[(f64, Option<&str>)]) {
        let window = |&(remaining_percent, model): &(f64, Option<&str>)| Window {
            remaining_percent,
            model: model.map(Into::into),
            resets_at: Some(self.now.wall + 120 * MINUTE),
            ..Window::default()
        };
        let reading =
            Reading { source: Source::Request, windows: windows.iter().map(window).collect(), raw: None };
        self.frame(link, FromNode::Usage { target: TARGET.into(), reading: Ok(reading) });
    }

    fn ask(&mut self, request: Request) -> Run {
        let id = self.submit(request, None).unwrap();
        self.run(&id)
    }

    fn next_node(&mut self) -> String {
        self.ask(hi()).node.unwrap()
    }
}

fn hi() -> Request {
    Request::new(TARGET, "hi")
}

fn spent() -> Body {
    Body::Error(Failure::new(ErrorKind::Quota, "spent"))
}

#[test]
fn the_tightest_window_decides_and_another_models_does_not_count() {
    let (mut bench, a, b) = Bench::two_accounts();
    bench.read(a, &[(90.0, None), (10.0, Some("Sonnet"))]);
    bench.read(b, &[(30.0, None), (0.0, Some("Opus"))]);
    assert_eq!([(); 3].map(|()| bench.next_node()), ["b", "b", "a"]);
}

#[test]
fn unknown_quota_is_not_zero_and_equals_share_the_work() {
    let (mut bench, a, _) = Bench::two_accounts();
    assert_eq!([(); 2].map(|()| bench.next_node()), ["a", "b"]);
    bench.read(a, &[(5.0, None)]);
    assert_eq!(bench.next_node(), "b");
}

#[test]
fn a_logged_out_account_gets_work_only_where_no_other_can_take_it() {
    let (mut bench, a, b) = Bench::two_accounts();
    bench.read(b, &[(22.0, None)]);
    let id = bench.ask(hi()).id;
    bench.report(a, &id, 1, &[Body::Start, Body::Error(Failure::new(ErrorKind::Auth, "log in"))]);
    let nodes: Vec<_> = (0..20).map(|_| bench.ask(hi()).node).collect();
    assert_eq!((nodes[0].as_deref(), nodes[19].as_deref()), (Some("b"), None));
    assert!(!nodes.contains(&Some("a".into())));

    let id = bench.ask(Request { node: Some("a".into()), ..hi() }).id;
    bench.report(a, &id, 1, &[Body::Start, complete()]);
    let waited = bench.core.runs.keys().filter(|id| bench.run(id).node.as_deref() == Some("a"));
    assert_ne!(waited.count(), 0);
}

#[test]
fn a_reading_that_began_before_a_refusal_does_not_undo_it() {
    let (mut bench, a, _) = Bench::two_accounts();
    let probe = |bench: &mut Bench| {
        let query = UsageQuery { node: Some("a".into()), refresh: true, ..UsageQuery::default() };
        bench.core.probe(bench.now, &query).unwrap();
    };
    let id = bench.ask(hi()).id;
    probe(&mut bench);
    bench.report(a, &id, 1, &[Body::Start, spent()]);
    bench.read(a, &[(90.0, None)]);
    assert_eq!(bench.next_node(), "b");
    probe(&mut bench);
    bench.read(a, &[(90.0, None)]);
    assert_eq!(bench.next_node(), "a");
}

#[test]
fn a_run_moves_only_if_it_did_nothing() {
    let (mut bench, a, b) = Bench::two_accounts();
    let id = bench.ask(hi()).id;
    bench.report(a, &id, 1, &[Body::Start, spent()]);
    bench.report(b, &id, 2, &[Body::Start, Body::delta("half"), spent()]);
    let names: Vec<_> = bench.events(&id).iter().map(|event| event.body.name()).collect();
    assert_eq!(names, ["start", "notice", "delta", "error"]);

    let (mut bench, a, _) = Bench::two_accounts();
    let id = bench.ask(hi()).id;
    bench.report(a, &id, 1, &[Body::Start, Body::delta("half"), spent()]);
    assert_eq!((bench.run(&id).state, bench.run(&id).node.unwrap()), (State::Failed, "a".into()));
}

#[test]
fn a_spent_account_rests_across_a_restart_until_a_reading_shows_room_or_it_is_time_to_look() {
    let mut bench = Bench::new(&["a"]);
    let link = bench.connect("a", vec![]);
    let id = bench.ask(hi()).id;
    bench.report(link, &id, 1, &[spent()]);
    bench.restart();
    let link = bench.connect("a", vec![]);
    let refused = bench.ask(hi());
    assert_eq!((refused.node, refused.error.unwrap().resets_at), (None, Some(bench.now.wall + 5 * MINUTE)));

    bench.pass(5 * MINUTE);
    let id = bench.ask(hi()).id;
    bench.report(link, &id, 1, &[spent()]);
    bench.read(link, &[(1.0, None)]);
    assert_eq!(bench.next_node(), "a");
}

#[test]
fn a_run_waits_for_a_reset_inside_its_time_limit_unless_it_is_to_fail_fast() {
    let mut bench = Bench::new(&["a"]);
    let link = bench.connect("a", vec![]);
    bench.read(link, &[(0.0, None)]);
    let patient = Request { timeout_sec: Some(3 * 3600), ..hi() };
    let waiting = bench.ask(patient.clone());
    assert_eq!(waiting.waiting_for.unwrap(), "the quota of cli/claude to reset at 2030-01-01T02:00:00Z");
    for request in [hi(), Request { fail_fast: true, ..patient }] {
        assert_eq!(bench.ask(request).error.unwrap().kind, ErrorKind::Quota);
    }
    bench.pass(120 * MINUTE);
    assert_eq!(bench.run(&waiting.id).state, State::Running);
}

#[test]
fn a_conversation_takes_its_runs_in_order_on_one_account() {
    let (mut bench, a, _) = Bench::two_accounts();
    let turn = || Request { conversation: Some("c".into()), ..hi() };
    let [first, second] = [(); 2].map(|()| bench.ask(turn()));
    assert_eq!((first.node.unwrap(), second.state), ("a".into(), State::Queued));
    bench.read(a, &[(1.0, None)]);
    bench.report(a, &first.id, 1, &[complete()]);
    let Some((to, FromEdge::Dispatch(dispatch))) = bench.sent.pop() else { panic!("no dispatch") };
    assert_eq!((to, &dispatch.attempt.run, dispatch.resume.unwrap()), (a, &second.id, "session".into()));

    bench.report(a, &second.id, 1, &[spent()]);
    assert_eq!(bench.run(&second.id).state, State::Failed);
    assert_eq!(
        bench.submit(Request { agentic: false, ..turn() }, None).unwrap_err().kind,
        RefusalKind::Invalid
    );
}

#[test]
fn another_store_waits_for_the_first_and_then_ends_its_runs() {
    let mut bench = Bench::new(&["a"]);
    let first = bench.connect("a", vec![]);
    let id = bench.ask(hi()).id;
    assert_eq!(bench.hello("a", "empty"), None);
    assert!(matches!(bench.sent.pop(), Some((_, FromEdge::Refused { try_later: true, .. }))));
    bench.core.disconnected(bench.now, first);
    assert!(bench.hello("a", "empty").is_some());
    assert_eq!(bench.run(&id).error.unwrap().kind, ErrorKind::Interrupted);
}

#[test]
fn frames_of_an_old_link_and_of_another_node_change_nothing() {
    let (mut bench, old, other) = Bench::two_accounts();
    let id = bench.ask(hi()).id;
    bench.connect("a", vec![AttemptId { run: id.clone(), number: 1 }]);
    bench.report(old, &id, 1, &[complete()]);
    bench.report(other, &id, 1, &[complete()]);
    assert_eq!(bench.events(&id), []);
}

#[test]
fn a_key_is_refused_for_another_request() {
    let mut bench = Bench::new(&["a"]);
    bench.submit(hi(), Some("k".into())).unwrap();
    let refusal = bench.submit(Request::new(TARGET, "bye"), Some("k".into())).unwrap_err();
    assert_eq!(refusal.kind, RefusalKind::Conflict);
}
