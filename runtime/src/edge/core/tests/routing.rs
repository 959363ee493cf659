//! Which account gets a run, and what ends one at the edge.

use super::*;
use crate::domain::{Message, Part, Role};
use crate::edge::RefusalKind;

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
        let query = UsageQuery { node: Some("a".into()), probe: Probe::All, ..UsageQuery::default() };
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
    // A reading that no probe is waiting for may be older than the refusal.
    bench.read(link, &[(1.0, None)]);
    assert_eq!(bench.ask(hi()).node, None);
    bench.probe(true);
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

#[test]
fn a_cancelled_run_that_is_then_refused_for_quota_ends_as_cancelled() {
    let (mut bench, a, _) = Bench::two_accounts();
    let id = bench.ask(hi()).id;
    bench.core.cancel(bench.now, &id);
    bench.report(a, &id, 1, &[Body::Start, spent()]);
    assert_eq!(bench.run(&id).state, State::Cancelled);
    assert_eq!(bench.next_node(), "b", "the account is still known to be spent");
}

#[test]
fn a_run_whose_node_is_removed_fails_at_once() {
    let mut bench = Bench::new(&[]);
    bench.core.add_node(bench.now, "new", &Secret("new".into())).unwrap();
    let ids = [(); 2].map(|()| bench.ask(Request { target: "mock-echo".into(), ..on("new") }).id);
    bench.core.remove_node(bench.now, "new").unwrap();
    bench.commit();
    for id in ids {
        assert_eq!(bench.run(&id).error.unwrap().message, "node new was removed before the run started");
    }
}

#[test]
fn a_node_gets_no_run_with_a_field_that_it_would_ignore() {
    let mut bench = Bench::new(&["new", "old"]);
    let targets = bench.core.nodes["old"].record.targets.clone();
    bench.connect_with("old", targets, BTreeSet::new(), vec![]);
    let call = Part::Call {
        id: "1".into(),
        name: "f".into(),
        input: serde_json::json!({}).into(),
        provider_state: Some("signed".into()),
    };
    let history = vec![Message { role: Role::Assistant, parts: vec![call] }];
    let refused = bench.ask(Request { history: history.clone(), ..on("old") });
    assert!(refused.error.unwrap().message.contains("upgrade"));
    let waiting = bench.ask(Request { history, ..hi() });
    assert_eq!((waiting.node, bench.next_node()), (None, "old".into()));
    bench.connect("new", vec![]);
    assert_eq!(bench.node_of(&waiting.id).unwrap(), "new");
}

#[test]
fn a_folder_by_another_name_is_dispatched_by_the_conversations() {
    let mut bench = Bench::new(&["a"]);
    let link = bench.connect("a", vec![]);
    let turn = |cwd: &str| Request { conversation: Some("c".into()), cwd: Some(cwd.into()), ..hi() };
    let first = bench.ask(turn("link")).id;
    assert_eq!(bench.submit(turn("real"), None).unwrap_err().field, Some("cwd"));
    let question = bench.core.compare_folder("c", None, "real".into()).unwrap();
    bench.commit();
    let Some(FromEdge::CompareFolders { id, first: began, second }) = bench.frames().pop() else {
        panic!("not asked")
    };
    assert_eq!((began.unwrap(), second.unwrap()), ("link".into(), "real".into()));
    bench.frame(link, FromNode::FoldersCompared { id, same: true });
    assert_eq!(bench.answers, [(question, true)]);

    let same =
        Submission { id: RunId("second".into()), request: turn("real"), key: None, is_same_folder: true };
    bench.core.submit(bench.now, same, &Default::default()).unwrap();
    bench.report(link, &first, 1, &[complete()]);
    let Some(FromEdge::Dispatch(dispatch)) = bench.frames().pop() else { panic!("no dispatch") };
    assert_eq!(dispatch.request.cwd.as_deref(), Some("link"));
}

#[test]
fn a_notice_says_where_a_run_moves() {
    let (mut bench, a, _) = Bench::two_accounts();
    let id = bench.ask(hi()).id;
    bench.report(a, &id, 1, &[spent()]);
    let notice = Body::notice("the quota of cli/claude on a is spent; moving to cli/claude on b");
    assert_eq!(bench.events(&id).pop().unwrap().body, notice);
}

#[test]
fn a_run_whose_target_has_lost_an_ability_is_not_told_to_upgrade() {
    let mut bench = Bench::new(&["a"]);
    let id = bench.ask(Request { agentic: false, ..hi() }).id;
    let mut targets = bench.core.nodes["a"].record.targets.clone();
    targets[0].abilities.chat = false;
    bench.connect_with("a", targets, Capability::ALL.into(), vec![]);
    assert!(bench.run(&id).error.unwrap().message.starts_with("no node offers"));
}

#[test]
fn a_shared_process_is_freed_by_its_own_run_alone() {
    let mut bench = Bench::new(&["a"]);
    let mut targets = bench.core.nodes["a"].record.targets.clone();
    targets[0].abilities.shared_process = true;
    let link = bench.connect_with("a", targets, Capability::ALL.into(), vec![]);
    let [first, chat, second] = [hi(), Request { agentic: false, ..hi() }, hi()].map(|it| bench.ask(it).id);
    bench.report(link, &chat, 1, &[complete()]);
    assert_eq!(bench.run(&second).state, State::Queued);
    bench.report(link, &first, 1, &[complete()]);
    assert_eq!(bench.run(&second).state, State::Running);
}

#[test]
fn a_command_with_one_process_takes_runs_with_permissions_in_turn() {
    let mut bench = Bench::new(&["a"]);
    let mut targets = bench.core.nodes["a"].record.targets.clone();
    (targets[0].abilities.shared_process, targets[0].abilities.conversations) = (true, false);
    bench.connect_with("a", targets, Capability::ALL.into(), vec![]);
    let runs = [(); 2].map(|()| bench.ask(Request { allow: vec!["make".into()], ..hi() }).id);
    assert_eq!(runs.map(|id| bench.run(&id).state), [State::Running, State::Queued]);
}

#[test]
fn a_node_that_would_ignore_permissions_gets_no_run_with_them() {
    let mut bench = Bench::new(&["a"]);
    let targets = bench.core.nodes["a"].record.targets.clone();
    bench.connect_with("a", targets, Default::default(), vec![]);
    let approvals = Some(crate::domain::Approvals::Edits);
    for request in [Request { allow: vec!["make".into()], ..hi() }, Request { approvals, ..hi() }] {
        let id = bench.ask(request).id;
        assert!(bench.run(&id).error.unwrap().message.contains("upgrade iop there"));
    }
}

#[test]
fn only_the_latest_idle_conversations_stay_in_the_core() {
    let mut bench = Bench::new(&["a"]);
    let link = bench.connect("a", vec![]);
    for name in (0..=IDLE_CONVERSATIONS_MAX).chain([1; 2]) {
        let id = bench.ask(Request { conversation: Some(name.to_string()), ..hi() }).id;
        bench.report(link, &id, 1, &[complete()]);
    }
    assert_eq!(["0", "1"].map(|name| bench.core.knows_conversation(name)), [false, true]);
    bench.core.forget_idle_conversations(0);
    assert!(bench.core.conversations.is_empty());
}
