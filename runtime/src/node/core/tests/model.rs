//! Random histories of the core on a real store, against a model of the CLIs and the edge.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tempfile::TempDir;

use super::*;
use crate::host::Host;
use crate::store::node::NodeStore;

const RUNS: usize = 3;

#[derive(Clone, Debug)]
enum Action {
    Dispatch(usize),
    Print(usize, String),
    Finish(usize),
    Cancel(usize),
    /// The edge stores and acknowledges what is in flight.
    Deliver,
    /// What is in flight is lost.
    Reconnect,
    Crash,
    Wait(Duration),
}

fn action() -> impl Strategy<Value = Action> {
    prop_oneof![
        3 => (0..RUNS).prop_map(Action::Dispatch),
        8 => (0..RUNS, "[a-z]{1,3}").prop_map(|(run, text)| Action::Print(run, text)),
        2 => (0..RUNS).prop_map(Action::Finish),
        1 => (0..RUNS).prop_map(Action::Cancel),
        3 => Just(Action::Deliver),
        2 => Just(Action::Reconnect),
        1 => Just(Action::Crash),
        2 => Just(Action::Wait(SAVE_DELAY)),
        1 => Just(Action::Wait(TIME_LIMIT)),
    ]
}

#[derive(Debug, Default)]
struct Expected {
    spawns: usize,
    /// When its CLI was started, while that runs.
    since: Option<Instant>,
    printed: String,
    /// What its ending must be. `Ok` is `complete`.
    fate: Option<Result<(), ErrorKind>>,
    /// The node crashed before it had saved the run's ending, so that text may be missing.
    cut_short: bool,
    saved: bool,
    at_edge: Vec<Body>,
}

struct World {
    core: Core,
    now: Instant,
    store: Option<NodeStore>,
    runs: [Expected; RUNS],
    in_flight: Vec<Events>,
    runtime: tokio::runtime::Runtime,
    folder: TempDir,
}

fn id(run: usize) -> AttemptId {
    AttemptId { run: RunId(run.to_string()), number: 1 }
}

fn index(id: &AttemptId) -> usize {
    id.run.0.parse().unwrap()
}

impl World {
    fn new() -> Self {
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        let (core, now, folder) = (Core::default(), Instant::now(), TempDir::new().unwrap());
        let mut world =
            Self { core, now, store: None, runs: Default::default(), in_flight: Vec::new(), runtime, folder };
        world.act(Action::Crash);
        world
    }

    fn step(&mut self, input: Input) {
        self.core.step(self.now, input);
        self.perform();
    }

    fn perform(&mut self) {
        let mut effects = self.core.effects(self.now);
        // The answers to these reach the core after the other effects are performed.
        effects.sort_by_key(|effect| matches!(effect, Effect::Claim(_) | Effect::Stop(_)));
        for effect in effects {
            let store = self.store.as_ref().unwrap();
            match effect {
                Effect::Write(Write::Save(save)) => {
                    let saves = BTreeMap::from([(save.held.attempt.clone(), save)]);
                    self.runtime.block_on(store.save(saves.into())).unwrap();
                }
                Effect::Write(Write::Release { attempt, state }) => {
                    self.runtime
                        .block_on(store.release_and_claim([(attempt, state)].into(), vec![]))
                        .unwrap();
                }
                Effect::Claim(attempt) => {
                    let claim = store.release_and_claim(BTreeMap::new(), vec![attempt.clone()]);
                    let first = Ok(self.runtime.block_on(claim).unwrap()[0]);
                    self.step(Input::Claimed { attempt, first });
                }
                Effect::Spawn(dispatch) => {
                    let run = &mut self.runs[index(&dispatch.attempt)];
                    (run.spawns, run.since) = (run.spawns + 1, Some(self.now));
                }
                // A CLI that is told to stop may still report success.
                Effect::Stop(attempt) => self.act(Action::Finish(index(&attempt))),
                Effect::Send(FromNode::Events(events)) => self.in_flight.push(events),
                _ => {}
            }
        }
    }

    fn act(&mut self, action: Action) {
        match action {
            Action::Dispatch(run) => {
                self.step(Input::Frame(FromEdge::Dispatch(Dispatch { attempt: id(run), ..dispatch() })));
            }
            Action::Print(run, text) if self.runs[run].since.is_some() => {
                self.runs[run].printed += &text;
                self.step(Input::Event { attempt: id(run), body: Body::delta(text), cost: 1 });
            }
            Action::Finish(run) if self.runs[run].since.take().is_some() => {
                self.runs[run].fate.get_or_insert(Ok(()));
                self.step(Input::Event { attempt: id(run), body: complete(), cost: 0 });
            }
            Action::Cancel(run) if self.runs[run].since.is_some() => {
                self.runs[run].fate = Some(Err(ErrorKind::Cancelled));
                self.step(Input::Frame(FromEdge::Cancel(id(run))));
            }
            Action::Print(..) | Action::Finish(_) | Action::Cancel(_) => {}
            Action::Deliver => {
                std::mem::take(&mut self.in_flight).into_iter().for_each(|events| self.store_at_edge(events))
            }
            Action::Reconnect => {
                self.in_flight.clear();
                self.step(Input::Disconnected);
                self.step(Input::Ready {
                    targets: Vec::new(),
                    workspace: None,
                    approval_timeout: TIME_LIMIT,
                    task_approval_timeout: TIME_LIMIT,
                });
                (0..RUNS)
                    .for_each(|run| self.answer(run, |attempt, cursor| FromEdge::Resume { attempt, cursor }));
            }
            Action::Crash => {
                for run in self.runs.iter_mut().filter(|run| run.spawns > 0 && !run.saved && !run.has_ended())
                {
                    (run.since, run.fate, run.cut_short) = (None, Some(Err(ErrorKind::Interrupted)), true);
                }
                self.store = None;
                let (store, held) = NodeStore::open(&Host::real(), self.folder.path()).unwrap();
                (self.store, self.core) = (Some(store), Core::new(self.now, held, &Default::default()));
                self.act(Action::Reconnect);
            }
            Action::Wait(time) => {
                self.now += time;
                for run in &mut self.runs {
                    run.saved = run.fate.is_some();
                    if run.since.is_some_and(|since| self.now - since >= TIME_LIMIT) {
                        run.fate = Some(Err(ErrorKind::Timeout));
                    }
                }
                self.perform();
            }
        }
    }

    fn store_at_edge(&mut self, events: Events) {
        let run = &mut self.runs[index(&events.attempt)];
        for (seq, body) in (events.first_seq..).zip(events.bodies) {
            if !run.has_ended() {
                let next = run.at_edge.len() as u64 + 1;
                assert!(
                    seq == next || (seq < next && body.state() == State::Failed),
                    "event {seq} in place of {next}"
                );
                run.at_edge.push(body);
            }
        }
        self.answer(index(&events.attempt), |attempt, cursor| FromEdge::Acknowledge { attempt, cursor });
    }

    fn answer(&mut self, run: usize, open: fn(AttemptId, u64) -> FromEdge) {
        let expected = &self.runs[run];
        let frame = if expected.has_ended() {
            FromEdge::Release(id(run))
        } else {
            open(id(run), expected.at_edge.len() as u64)
        };
        self.step(Input::Frame(frame));
    }
}

impl Expected {
    fn has_ended(&self) -> bool {
        self.at_edge.last().is_some_and(Body::is_ending)
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 96, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn each_attempt_runs_once_and_reaches_the_edge_whole(actions in prop::collection::vec(action(), 1..60)) {
        let mut world = World::new();
        let settle = (0..RUNS).map(Action::Finish).chain([Action::Reconnect, Action::Deliver]);
        actions.into_iter().chain(settle).for_each(|action| world.act(action));

        assert!(!world.core.is_delivering());
        for run in &world.runs {
            assert!(run.spawns <= 1, "{run:?}");
            let ending = run.at_edge.last().map(|body| if let Body::Error(failure) = body { Err(failure.kind) } else { Ok(()) });
            assert_eq!(ending, run.fate, "{run:?}");
            let text: String = run.at_edge.iter().map(|body| if let Body::Delta { text } = body { text } else { "" }).collect();
            assert!(text == run.printed || (run.cut_short && run.printed.starts_with(&text)), "{run:?}");
        }
    }
}
