//! What the core has again after a restart: each stored field, and each timer.

use super::*;
use crate::store::edge::TextSpan;

#[test]
fn a_node_is_told_the_cursor_the_cancel_and_the_answer_that_it_missed() {
    let (mut bench, a, _) = Bench::two_accounts();
    let id = bench.ask(hi()).id;
    bench.report(a, &id, 1, &[Body::Start, Body::delta("so far"), approval()]);
    bench.core.approve(&id, "p", true).unwrap();
    bench.core.cancel(bench.now, &id);
    bench.commit();
    let before = bench.run(&id);

    bench.restart();
    bench.frames();
    bench.connect("a", vec![attempt(&id, 1)]);
    assert_eq!(bench.run(&id), before);
    assert_eq!(
        bench.frames()[1..],
        [
            FromEdge::Resume { attempt: attempt(&id, 1), cursor: 3 },
            FromEdge::Cancel(attempt(&id, 1)),
            FromEdge::Decision { attempt: attempt(&id, 1), approval: "p".into(), allow: true },
        ]
    );
    assert!(bench.core.approve(&id, "p", false).is_err());
}

#[test]
fn a_run_that_has_acted_still_does_not_move() {
    let (mut bench, a, _) = Bench::two_accounts();
    let id = bench.ask(hi()).id;
    bench.report(a, &id, 1, &[tool_result()]);
    bench.restart();
    let (a, _) = (bench.connect("a", vec![attempt(&id, 1)]), bench.connect("b", vec![]));
    bench.report(a, &id, 1, &[tool_result(), spent()]);
    assert_eq!(bench.run(&id).state, State::Failed);
}

#[test]
fn a_declined_run_waits_on_and_gets_its_next_number() {
    let (mut bench, a, b) = Bench::two_accounts();
    let busy = [(); 2].map(|()| bench.ask(on("b")).id);
    let id = bench.ask(hi()).id;
    bench.report(a, &id, 1, &[never_started()]);
    bench.restart();
    bench.connect("a", vec![]);
    assert_eq!(bench.core.nodes["a"].runs.len(), 0);
    assert_ne!(bench.connect("b", vec![]), b);
    bench.report(bench.core.nodes["b"].ready_link().unwrap(), &busy[0], 1, &[complete()]);
    let Some(FromEdge::Dispatch(dispatch)) = bench.frames().pop() else { panic!("no dispatch") };
    assert_eq!(dispatch.attempt, attempt(&id, 2));
}

#[test]
fn the_time_in_the_queue_goes_on_and_that_of_an_absent_node_starts_again() {
    let mut bench = Bench::new(&["a", "b"]);
    bench.connect("a", vec![]);
    let (running, queued) = (bench.ask(on("a")).id, bench.ask(on("b")).id);
    bench.pass(29 * MINUTE);
    bench.restart();
    assert_eq!(bench.run(&queued).state, State::Queued);
    bench.pass(MINUTE);
    assert_eq!(bench.run(&queued).error.unwrap().kind, ErrorKind::Unavailable);
    bench.pass(58 * MINUTE);
    assert_eq!(bench.run(&running).state, State::Running);
    bench.pass(MINUTE);
    assert_eq!(bench.run(&running).error.unwrap().kind, ErrorKind::Interrupted);
}

#[test]
fn a_conversation_keeps_its_order_its_account_and_its_session() {
    let (mut bench, a, _) = Bench::two_accounts();
    let turn = || Request { conversation: Some("c".into()), ..hi() };
    let [first, second] = [(); 2].map(|()| bench.ask(turn()).id);
    bench.report(a, &first, 1, &[Body::Start]);
    bench.restart();
    let (_, a) = (bench.connect("b", vec![]), bench.connect("a", vec![attempt(&first, 1)]));
    assert_eq!(bench.run(&second).waiting_for.unwrap(), "an earlier run of its conversation");
    let ending =
        Events { attempt: attempt(&first, 1), first_seq: 2, bodies: vec![complete()], session: None };
    bench.frame(a, FromNode::Events(ending));
    let Some((to, FromEdge::Dispatch(dispatch))) = bench.sent.pop() else { panic!("no dispatch") };
    assert_eq!((to, dispatch.resume.unwrap()), (a, "session".into()));
}

#[test]
fn a_run_whose_node_left_the_configuration_is_interrupted() {
    let (mut bench, ..) = Bench::two_accounts();
    let id = bench.ask(hi()).id;
    bench.config.nodes.remove(0);
    bench.restart();
    assert_eq!(bench.run(&id).error.unwrap().message, "node a is no longer in the edge's configuration");
}

#[test]
fn a_long_text_is_held_as_its_place_among_the_events() {
    let (mut bench, a, _) = Bench::two_accounts();
    let id = bench.ask(hi()).id;
    let long = Body::delta("x".repeat(40_000));
    bench.report(a, &id, 1, &[Body::delta("aside"), tool_result(), long.clone(), Body::notice("hm"), long]);
    for _ in 0..2 {
        let Abridged { value: run, long_text } = bench.core.view(bench.now, &id).unwrap();
        assert_eq!(
            (run.text, long_text),
            (String::new(), Some(TextSpan { first_seq: 3, last_seq: 5, bytes: 80_000 }))
        );
        bench.restart();
    }
}

#[test]
fn a_node_that_has_seen_a_later_epoch_is_told_to_wait_and_only_a_known_one_is_believed() {
    let mut bench = Bench::new(&["a"]);
    bench.core.epoch = Some(5);
    for (token, epoch, believed) in [("a", 6, Some(6)), ("added since", 6, None), ("a", u64::MAX, None)] {
        let (token, store_id, version) = (Secret(token.into()), "store".into(), "1".into());
        let hello = Hello { protocol: PROTOCOL_VERSION, token, store_id, version, epoch: Some(epoch) };
        assert!(!bench.core.hello(bench.now, LinkId(1), hello, true));
        let effects = bench.core.effects(bench.now);
        assert!(matches!(effects.frames[0], (_, Some(FromEdge::Refused { try_later: true, .. }))));
        assert_eq!(effects.later_epoch, believed);
    }
}
