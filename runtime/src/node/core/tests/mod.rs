//! Each timer, restored field and limit of the core, by the effects that it gives.

mod model;

use serde_json::{Value, json};

use super::*;
use crate::domain::{ErrorCode, Finish, Request, RunId, TokenUsage};

const TIME_LIMIT: Duration = Duration::from_secs(60);
const APPROVAL_TIMEOUT: Duration = Duration::from_secs(7);
const TASK_APPROVAL_TIMEOUT: Duration = Duration::from_secs(600);
const MOMENT: Duration = Duration::from_millis(1);

fn id() -> AttemptId {
    AttemptId { run: RunId("run".into()), number: 1 }
}

fn dispatch() -> Dispatch {
    let request = Request { timeout_sec: Some(TIME_LIMIT.as_secs() as u32), ..Request::default() };
    Dispatch { attempt: id(), request: request.into(), resume: None, cancelled: false }
}

fn complete() -> Body {
    Body::Complete {
        text: String::new(),
        finish: Finish::Stop,
        usage: TokenUsage::default(),
        stop_sequence: None,
    }
}

fn approval() -> Body {
    Body::Approval { id: "a".into(), tool: "Bash".into(), input: json!({}) }
}

fn approval_result(allowed: bool) -> Body {
    Body::ApprovalResult { id: "a".into(), allowed }
}

fn decision(allow: bool) -> FromEdge {
    FromEdge::Decision { attempt: id(), approval: "a".into(), allow }
}

fn decided(allow: bool) -> Effect {
    Effect::Decide(id(), Decision { approval: "a".into(), allow })
}

fn sent<const N: usize>(first_seq: u64, bodies: [Body; N]) -> Effect {
    Effect::Send(FromNode::Events(Events { attempt: id(), first_seq, bodies: bodies.into(), session: None }))
}

fn saved<const N: usize>(acknowledged: u64, events: [(u64, Body); N], state: State) -> Effect {
    let held = Held { attempt: id(), session: None, events: events.into() };
    Effect::Write(Write::Save(Save { held, state, acknowledged }))
}

fn released(state: State) -> Effect {
    Effect::Write(Write::Release { attempt: id(), state })
}

fn frames(effects: &[Effect]) -> Vec<&Events> {
    let events = |effect| match effect {
        &Effect::Send(FromNode::Events(ref events)) => Some(events),
        _ => None,
    };
    effects.iter().filter_map(events).collect()
}

/// The error that these effects send as the attempt's ending.
#[track_caller]
fn failure(effects: &[Effect]) -> Failure {
    match frames(effects).last().and_then(|events| events.bodies.last()) {
        Some(Body::Error(failure)) => failure.clone(),
        _ => panic!("no error is sent in {effects:?}"),
    }
}

/// A core and its clock. Each method gives the effects that follow.
struct Rig {
    core: Core,
    now: Instant,
}

impl Rig {
    fn restored(held: Vec<Held>) -> Self {
        let now = Instant::now();
        let mut rig = Self { core: Core::new(now, held, &Default::default()), now };
        rig.wait(Duration::ZERO);
        rig
    }

    fn online() -> Self {
        let mut rig = Self::restored(Vec::new());
        rig.ready();
        rig
    }

    fn claiming() -> Self {
        let mut rig = Self::online();
        assert_eq!(rig.frame(FromEdge::Dispatch(dispatch())), [Effect::Claim(id())]);
        rig
    }

    /// The edge has stored `start`, and only the time limit is left to wait for.
    fn running() -> Self {
        let mut rig = Self::claiming();
        rig.claimed(Ok(true));
        rig.wait(START_DELAY);
        rig.acknowledge(1);
        assert_eq!(rig.wait(SAVE_DELAY - START_DELAY), []);
        rig
    }

    fn step(&mut self, input: Input) -> Vec<Effect> {
        self.core.step(self.now, input);
        self.core.effects(self.now)
    }

    fn wait(&mut self, time: Duration) -> Vec<Effect> {
        self.now += time;
        self.core.effects(self.now)
    }

    /// Checks that the next timer fires after exactly this long.
    #[track_caller]
    fn fires_in(&mut self, time: Duration) -> Vec<Effect> {
        assert_eq!(self.core.wake_at(), Some(self.now + time));
        assert_eq!(self.wait(time - MOMENT), []);
        self.wait(MOMENT)
    }

    fn ready(&mut self) -> Vec<Effect> {
        self.step(Input::Ready {
            targets: Vec::new(),
            workspace: None,
            approval_timeout: APPROVAL_TIMEOUT,
            task_approval_timeout: TASK_APPROVAL_TIMEOUT,
        })
    }

    fn frame(&mut self, frame: FromEdge) -> Vec<Effect> {
        self.step(Input::Frame(frame))
    }

    fn claimed(&mut self, first: Result<bool, String>) -> Vec<Effect> {
        self.step(Input::Claimed { attempt: id(), first })
    }

    fn event(&mut self, body: Body) -> Vec<Effect> {
        self.step(Input::Event { attempt: id(), body, cost: 10 })
    }

    fn acknowledge(&mut self, cursor: u64) -> Vec<Effect> {
        self.frame(FromEdge::Acknowledge { attempt: id(), cursor })
    }

    fn resume(&mut self, cursor: u64) -> Vec<Effect> {
        self.ready();
        self.frame(FromEdge::Resume { attempt: id(), cursor })
    }
}

#[test]
fn start_is_held_back_briefly_and_shares_its_frame_with_the_first_text() {
    let mut rig = Rig::claiming();
    assert_eq!(rig.claimed(Ok(true)), [Effect::Spawn(dispatch()), Effect::Announce(Body::Start)]);
    assert_eq!(rig.event(Body::delta("a")), []);
    assert_eq!(rig.fires_in(START_DELAY), [sent(1, [Body::Start, Body::delta("a")])]);
    assert_eq!(rig.event(Body::delta("b")), [sent(3, [Body::delta("b")])]);
}

#[test]
fn an_ending_is_not_held_back() {
    let mut rig = Rig::claiming();
    rig.claimed(Ok(true));
    assert_eq!(rig.event(complete()), [Effect::Announce(complete()), sent(1, [Body::Start, complete()])]);
}

#[test]
fn the_time_limit_stops_a_run_and_is_its_ending_whatever_the_adapter_says() {
    let mut rig = Rig::running();
    assert_eq!(rig.fires_in(TIME_LIMIT - SAVE_DELAY), [Effect::Stop(id())]);
    assert_eq!(rig.frame(FromEdge::Cancel(id())), []);
    let failure = failure(&rig.event(complete()));
    assert!(failure.kind == ErrorKind::Timeout && failure.message.contains("60 s"), "{failure}");
}

#[test]
fn an_ended_run_leaves_no_timer_and_takes_no_event_or_cancel() {
    let mut rig = Rig::running();
    rig.event(approval());
    let ending = [Effect::Announce(complete()), sent(3, [approval_result(false), complete()])];
    assert_eq!(rig.event(complete()), ending);
    rig.wait(SAVE_DELAY);
    assert_eq!(rig.core.wake_at(), None);
    assert_eq!(rig.event(Body::delta("late")), []);
    assert_eq!(rig.event(complete()), []);
    assert_eq!(rig.frame(FromEdge::Cancel(id())), []);
}

#[test]
fn an_approval_that_nobody_answers_is_denied_and_a_late_answer_changes_nothing() {
    let mut rig = Rig::running();
    rig.event(approval());
    rig.wait(SAVE_DELAY);
    assert_eq!(
        rig.fires_in(APPROVAL_TIMEOUT - SAVE_DELAY),
        [decided(false), sent(3, [approval_result(false)])]
    );
    assert_eq!(rig.frame(decision(true)), []);
}

#[test]
fn an_answer_that_comes_with_the_expiry_wins() {
    let mut rig = Rig::running();
    rig.event(approval());
    rig.wait(SAVE_DELAY);
    rig.now += APPROVAL_TIMEOUT;
    assert_eq!(rig.frame(decision(true)), [decided(true), sent(3, [approval_result(true)])]);
}

#[test]
fn a_run_that_is_stopping_is_allowed_nothing() {
    let mut rig = Rig::running();
    rig.event(approval());
    assert_eq!(rig.frame(FromEdge::Cancel(id())), [Effect::Stop(id())]);
    assert_eq!(rig.frame(decision(true)), []);
}

#[test]
fn only_what_the_edge_has_not_acknowledged_is_saved_and_only_once() {
    let mut rig = Rig::running();
    rig.event(Body::delta("a"));
    rig.event(Body::delta("b"));
    assert_eq!(rig.acknowledge(2), [Effect::GiveRoom(id(), 10)]);
    assert_eq!(rig.fires_in(SAVE_DELAY), [saved(2, [(3, Body::delta("b"))], State::Running)]);
    rig.event(complete());
    assert_eq!(rig.fires_in(SAVE_DELAY), [saved(2, [(4, complete())], State::Complete)]);
}

#[test]
fn the_session_is_sent_and_saved_with_the_events() {
    let mut rig = Rig::running();
    rig.step(Input::Session { attempt: id(), id: "session".into() });
    assert_eq!(frames(&rig.event(Body::Reset))[0].session.as_deref(), Some("session"));
    let [Effect::Write(Write::Save(save))] = &rig.wait(SAVE_DELAY)[..] else { panic!("nothing is saved") };
    assert_eq!(save.held.session.as_deref(), Some("session"));
}

#[test]
fn a_release_is_written_after_a_delay_or_with_the_next_claim() {
    let after_release = || {
        let mut rig = Rig::running();
        rig.event(complete());
        rig.wait(SAVE_DELAY);
        assert!(rig.core.is_delivering() && !rig.core.has_running());
        assert_eq!(rig.frame(FromEdge::Release(id())), []);
        assert!(!rig.core.is_delivering());
        rig
    };
    assert_eq!(after_release().fires_in(SAVE_DELAY), [released(State::Complete)]);
    let again = after_release().frame(FromEdge::Dispatch(dispatch()));
    assert_eq!(again, [released(State::Complete), Effect::Claim(id())]);
}

#[test]
fn a_run_that_the_edge_has_closed_is_stopped_and_sends_no_more() {
    let mut rig = Rig::running();
    assert_eq!(rig.frame(FromEdge::Release(id())), [Effect::Stop(id())]);
    assert_eq!(rig.event(Body::delta("late")), []);
    assert!(rig.core.has_running());
    assert!(frames(&rig.event(complete())).is_empty());
    assert_eq!(rig.fires_in(SAVE_DELAY), [released(State::Failed)]);
}

#[test]
fn a_restored_edge_that_wants_a_run_which_it_has_released_gets_its_ending() {
    for again in [FromEdge::Dispatch(dispatch()), FromEdge::Resume { attempt: id(), cursor: 0 }] {
        let mut rig = Rig::running();
        rig.frame(FromEdge::Release(id()));
        rig.frame(again);
        assert_eq!(failure(&rig.event(complete())).kind, ErrorKind::Interrupted);
    }
}

#[test]
fn after_a_lost_link_nothing_is_sent_or_obeyed_until_the_edge_resumes() {
    let mut rig = Rig::running();
    rig.event(Body::delta("lost"));
    rig.step(Input::Disconnected);
    assert!(!rig.core.is_delivering());
    assert_eq!(rig.frame(FromEdge::Cancel(id())), []);
    assert_eq!([rig.event(Body::delta("a")), rig.event(Body::delta("b"))], [[], []]);
    rig.wait(SAVE_DELAY);
    rig.event(Body::delta("c"));

    let ready = FromNode::Ready {
        targets: Vec::new(),
        workspace: None,
        attempts: vec![id()],
        capabilities: Capability::ALL.into(),
    };
    assert_eq!(rig.ready(), [Effect::Send(ready)]);
    // Text is merged, but not into an event that has been sent or saved.
    let unacknowledged = ["lost", "ab", "c"].map(Body::delta);
    assert_eq!(rig.resume(1), [Effect::GiveRoom(id(), 0), sent(2, unacknowledged)]);
    assert_eq!(rig.acknowledge(3), [Effect::GiveRoom(id(), 30)]);
}

#[test]
fn a_backlog_is_sent_in_frames_of_bounded_size() {
    let mut rig = Rig::running();
    rig.step(Input::Disconnected);
    let overhead = Body::delta("").size_bytes();
    (0..5).for_each(|_| assert_eq!(rig.event(Body::delta("x".repeat((128 << 10) - overhead))), []));
    let effects = rig.resume(1);
    let shapes: Vec<_> =
        frames(&effects).iter().map(|events| (events.first_seq, events.bodies.len())).collect();
    assert_eq!(shapes, [(2, 2), (4, 2), (6, 1)]);
}

#[test]
fn a_restored_attempt_keeps_its_events_numbers_and_session_and_ends_as_interrupted() {
    let events = vec![(5, Body::delta("a")), (6, Body::delta("b"))];
    let mut rig = Rig::restored(vec![Held { attempt: id(), session: Some("session".into()), events }]);
    assert!(!rig.core.has_running());
    let [Effect::Write(Write::Save(save))] = &rig.fires_in(SAVE_DELAY)[..] else {
        panic!("nothing is saved")
    };
    assert!(matches!(save.held.events[..], [(7, Body::Error(_))]), "{save:?}");

    assert!(frames(&rig.ready()).is_empty());
    assert_eq!(rig.frame(FromEdge::Dispatch(dispatch())), []);
    let effects = rig.resume(5);
    let [Events { first_seq: 6, bodies, session: Some(session), .. }] = frames(&effects)[..] else {
        panic!("{effects:?}")
    };
    assert_eq!((&bodies[0], session.as_str()), (&Body::delta("b"), "session"));
    assert_eq!((failure(&effects).kind, failure(&effects).code), (ErrorKind::Interrupted, None));
}

#[test]
fn a_restored_ending_stands_and_is_sent_even_if_the_edge_has_seen_its_number() {
    let mut rig = Rig::restored(vec![Held { attempt: id(), session: None, events: vec![(2, complete())] }]);
    assert_eq!(rig.core.wake_at(), None);
    assert_eq!(rig.resume(9), [Effect::GiveRoom(id(), 0), sent(2, [complete()])]);
}

#[test]
fn only_a_first_claim_starts_and_only_a_run_that_was_never_made_may_move() {
    let cases = [
        (None, Ok(false), ErrorKind::Interrupted, None),
        (Some(Input::Shutdown), Ok(false), ErrorKind::Interrupted, None),
        (None, Err("full".to_owned()), ErrorKind::Unavailable, Some(ErrorCode::NotStarted)),
        (Some(Input::Shutdown), Ok(true), ErrorKind::Interrupted, Some(ErrorCode::NotStarted)),
        (Some(Input::Frame(FromEdge::Cancel(id()))), Ok(true), ErrorKind::Cancelled, None),
    ];
    for (meanwhile, first, kind, code) in cases {
        let mut rig = Rig::claiming();
        if let Some(input) = meanwhile {
            rig.step(input);
        }
        let effects = rig.claimed(first);
        assert!(!effects.contains(&Effect::Spawn(dispatch())));
        assert_eq!((failure(&effects).kind, failure(&effects).code), (kind, code));
    }
}

#[test]
fn a_dispatch_that_is_cancelled_already_is_claimed_and_not_started() {
    let mut rig = Rig::online();
    assert_eq!(
        rig.frame(FromEdge::Dispatch(Dispatch { cancelled: true, ..dispatch() })),
        [Effect::Claim(id())]
    );
    assert_eq!(failure(&rig.claimed(Ok(true))), Failure::cancelled());
}

#[test]
fn a_node_that_is_leaving_stops_its_runs_and_takes_no_more() {
    let mut rig = Rig::running();
    assert_eq!(rig.step(Input::Shutdown), [Effect::Send(FromNode::Leaving), Effect::Stop(id())]);
    let other = Dispatch { attempt: AttemptId { number: 2, ..id() }, ..dispatch() };
    assert_eq!([rig.frame(FromEdge::Dispatch(other)), rig.ready()], [[], []]);
    let failure = failure(&rig.event(complete()));
    assert_eq!((failure.kind, failure.code), (ErrorKind::Interrupted, None));
}

#[test]
fn output_up_to_each_limit_passes_and_a_byte_more_fails_the_run() {
    let text = |bytes: usize| Body::delta("x".repeat(bytes - Body::delta("").size_bytes()));
    let fails_with = |mut rig: Rig, body, limit: &str| {
        assert_eq!(rig.event(body), [Effect::Stop(id())]);
        let failure = failure(&rig.event(complete()));
        assert!(failure.message.contains(limit), "{failure}");
    };
    fails_with(Rig::running(), text(EVENT_BYTES_MAX + 1), "16 MiB on one event");

    let mut rig = Rig::running();
    for seq in (2..).take(OUTPUT_BYTES_MAX / EVENT_BYTES_MAX) {
        assert_eq!(frames(&rig.event(text(EVENT_BYTES_MAX))).len(), 1);
        rig.acknowledge(seq);
    }
    fails_with(rig, text(EVENT_BYTES_MAX), "256 MiB on output");
}

#[test]
fn a_tools_input_that_is_too_deep_becomes_text_and_a_callers_fails_the_run() {
    let nested = |depth| (0..depth).fold(json!(1), |inner, _| json!([inner]));
    let call = |input: Value, caller| Body::ToolCall {
        id: "1".into(),
        name: "f".into(),
        input,
        caller,
        provider_state: None,
    };
    let ask = |input| Body::Approval { id: "1".into(), tool: "f".into(), input };
    let (fit, deep) = (nested(JSON_DEPTH_MAX), nested(JSON_DEPTH_MAX + 1));
    let text = Value::from(deep.to_string());

    for (body, expected) in [
        (call(fit.clone(), true), call(fit, true)),
        (call(deep.clone(), false), call(text.clone(), false)),
        (ask(deep.clone()), ask(text)),
    ] {
        assert_eq!(Rig::running().event(body), [sent(2, [expected])]);
    }
    let mut rig = Rig::running();
    assert_eq!(rig.event(call(deep, true)), [Effect::Stop(id())]);
    assert!(failure(&rig.event(complete())).message.contains("100 levels"));
}

#[test]
fn a_tasks_run_that_only_waits_for_the_edge_has_no_time_limit() {
    let mut rig = Rig::running();
    rig.step(Input::Finished(id()));
    assert_eq!(rig.core.wake_at(), None);
}

#[test]
fn an_attempt_whose_checkout_holds_work_ends_only_once_that_is_delivered() {
    let now = Instant::now();
    let held = vec![Held { attempt: id(), session: None, events: Vec::new() }];
    let mut rig = Rig { core: Core::new(now, held, &[id()].into()), now };
    rig.ready();
    assert!(frames(&rig.frame(FromEdge::Resume { attempt: id(), cursor: 0 })).is_empty());
    assert_eq!(failure(&rig.step(Input::Recovered(id()))).kind, ErrorKind::Interrupted);
}

#[test]
fn a_suspended_attempt_lets_the_node_stop_and_gets_no_ending() {
    let mut rig = Rig::running();
    rig.step(Input::Shutdown);
    assert_eq!(rig.step(Input::Suspended(id())), []);
    assert!(!rig.core.has_running() && !rig.core.is_delivering());
}

#[test]
fn a_tasks_approval_waits_longer_and_its_clock_stands_still_meanwhile() {
    let (mut rig, mut dispatch) = (Rig::online(), dispatch());
    std::sync::Arc::make_mut(&mut dispatch.request).work = Some(crate::domain::samples::work(1).into());
    rig.frame(FromEdge::Dispatch(dispatch));
    rig.claimed(Ok(true));
    rig.wait(TIME_LIMIT / 4);
    rig.event(approval());
    rig.wait(SAVE_DELAY);
    assert_eq!(rig.fires_in(TASK_APPROVAL_TIMEOUT - SAVE_DELAY)[0], decided(false));
    rig.wait(SAVE_DELAY);
    assert_eq!(rig.fires_in(TIME_LIMIT * 3 / 4 - SAVE_DELAY), [Effect::Stop(id())]);
}
