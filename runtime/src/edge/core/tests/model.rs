//! Random histories of one node, against a model that holds only what a client should see.

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

use super::*;

#[derive(Clone, Debug)]
enum Action {
    Submit {
        key: Option<u8>,
    },
    Cancel(Index),
    /// The node adds an event to a run that it has, whether or not the link is up.
    Emit(Index, Body),
    Connect,
    Disconnect,
    Restart,
    /// Longer than a run may queue, and than a node may be away.
    WaitLong,
}

fn action() -> impl Strategy<Value = Action> {
    let body = prop_oneof![
        4 => "[a-z]{1,3}".prop_map(Body::delta),
        1 => Just(complete()),
        1 => Just(Body::Error(Failure::new(ErrorKind::Crashed, "died"))),
    ];
    prop_oneof![
        4 => prop::option::of(0..3u8).prop_map(|key| Action::Submit { key }),
        1 => any::<Index>().prop_map(Action::Cancel),
        8 => (any::<Index>(), body).prop_map(|(run, body)| Action::Emit(run, body)),
        3 => Just(Action::Connect),
        1 => Just(Action::Disconnect),
        1 => Just(Action::Restart),
        1 => Just(Action::WaitLong),
    ]
}

struct Expected {
    id: RunId,
    key: Option<u8>,
    state: State,
    text: String,
    cancelled: bool,
    cancel_is_owed: bool,
    at_node: Vec<Body>,
    dispatches: usize,
}

#[derive(Default)]
struct Model {
    runs: Vec<Expected>,
    link: Option<LinkId>,
}

impl Model {
    fn in_state(&mut self, state: State) -> Vec<&mut Expected> {
        self.runs.iter_mut().filter(|run| run.state == state).collect()
    }

    fn act(&mut self, bench: &mut Bench, action: Action) {
        match action {
            Action::Submit { key } => {
                let id = bench.submit(Request::new("claude", "hi"), key.map(|key| key.to_string())).unwrap();
                match self.runs.iter().find(|run| key.is_some() && run.key == key) {
                    Some(earlier) => assert_eq!(id, earlier.id),
                    None => {
                        let (state, at_node) = (State::Queued, vec![Body::Start]);
                        self.runs.push(Expected {
                            id,
                            key,
                            state,
                            text: String::new(),
                            cancelled: false,
                            cancel_is_owed: false,
                            at_node,
                            dispatches: 0,
                        });
                    }
                }
            }
            Action::Cancel(index) if !self.runs.is_empty() => {
                let run = index.get_mut(&mut self.runs);
                bench.core.cancel(bench.now, &run.id);
                match run.state {
                    State::Queued => run.state = State::Cancelled,
                    State::Running => run.cancel_is_owed |= !std::mem::replace(&mut run.cancelled, true),
                    _ => {}
                }
            }
            Action::Emit(index, body) => {
                let mut running = self.in_state(State::Running);
                running.retain(|run| !run.at_node.iter().any(Body::is_ending));
                if !running.is_empty() {
                    index.get_mut(&mut running).at_node.push(body);
                }
            }
            Action::Connect => {
                let known = self.runs.iter().filter(|run| run.dispatches > 0);
                let known = known.map(|run| AttemptId { run: run.id.clone(), number: 1 }).collect();
                self.link = Some(bench.connect("a", known));
                self.runs.iter_mut().for_each(|run| run.cancel_is_owed = run.cancelled);
            }
            Action::Disconnect => {
                self.link.take().into_iter().for_each(|link| bench.core.disconnected(bench.now, link))
            }
            Action::Restart => {
                self.link = None;
                bench.restart();
            }
            Action::WaitLong => {
                bench.pass(Duration::from_secs(4000));
                self.in_state(State::Queued).into_iter().for_each(|run| run.state = State::Failed);
                if self.link.is_none() {
                    self.in_state(State::Running).into_iter().for_each(|run| run.state = State::Failed);
                }
            }
            Action::Cancel(_) => {}
        }
        bench.commit();
        if let Some(link) = self.link {
            self.exchange(bench, link);
        }
    }

    /// The node repeats all that it has, and free room goes to the oldest queued runs.
    fn exchange(&mut self, bench: &mut Bench, link: LinkId) {
        for run in self.in_state(State::Running) {
            bench.report(link, &run.id, 1, &run.at_node);
            run.text = run
                .at_node
                .iter()
                .map(|body| if let Body::Delta { text } = body { text } else { "" })
                .collect();
            run.state = run.at_node.last().unwrap().state();
        }
        let room = MAX_RUNS as usize - self.in_state(State::Running).len();
        self.in_state(State::Queued).into_iter().take(room).for_each(|run| run.state = State::Running);
        for (to, frame) in bench.sent.drain(..) {
            assert_eq!(to, link);
            for run in &mut self.runs {
                run.dispatches +=
                    usize::from(matches!(&frame, FromEdge::Dispatch(sent) if sent.attempt.run == run.id));
                run.cancel_is_owed &= !matches!(&frame, FromEdge::Cancel(attempt) if attempt.run == run.id);
            }
        }
    }

    fn check(&self, bench: &Bench) {
        for expected in &self.runs {
            let (run, events) = (bench.run(&expected.id), bench.events(&expected.id));
            assert_eq!((run.state, &run.text), (expected.state, &expected.text), "{}", run.id);
            assert!(events.iter().map(|event| event.seq).eq(1..=events.len() as u64));
            let ending = events.iter().position(|event| event.body.is_ending());
            assert_eq!(ending, run.state.has_ended().then(|| events.len() - 1));
            assert_eq!(expected.dispatches, usize::from(run.node.is_some()));
            assert!(!(expected.cancel_is_owed && self.link.is_some() && run.state == State::Running));
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn clients_see_what_the_model_says(actions in prop::collection::vec(action(), 1..50)) {
        let (mut bench, mut model) = (Bench::new(&["a"]), Model::default());
        for action in actions {
            model.act(&mut bench, action);
            model.check(&bench);
        }
    }
}
