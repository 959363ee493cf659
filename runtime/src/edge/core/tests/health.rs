//! What a broken account costs while a sound one could serve.

use super::*;

impl Bench {
    /// Two accounts, of which `a` has more quota, and so gets every run that it may have.
    fn preferring_a(max_runs: u32) -> (Self, LinkId, LinkId) {
        let (mut bench, a, b) = Self::two_accounts();
        bench.core.nodes.values_mut().for_each(|node| node.setup.max_runs = max_runs);
        bench.read(b, &[(10.0, None)]);
        (bench, a, b)
    }

    /// Ends the next run with `bodies`, and says which node had it.
    fn serve(&mut self, bodies: &[Body]) -> String {
        let Run { id, node, .. } = self.ask(hi());
        let node = node.unwrap();
        self.report(self.core.nodes[&node].ready_link().unwrap(), &id, 1, bodies);
        node
    }

    fn resting(&self) -> Vec<String> {
        self.core.nodes(self.now).into_iter().flat_map(|node| node.resting).map(|rest| rest.reason).collect()
    }
}

#[test]
fn an_account_that_keeps_failing_rests_for_growing_times() {
    let (mut bench, ..) = Bench::preferring_a(2);
    let crash = [failed(ErrorKind::Crashed)];
    assert_eq!([bench.serve(&crash), bench.serve(&crash)], ["a", "a"]);
    assert_eq!(bench.resting(), ["it broke"]);
    for seconds in [10, 30, 90, 270, 600, 600] {
        bench.pass((seconds - 1) * SECOND);
        assert_eq!(bench.serve(&[complete()]), "b", "{seconds}");
        bench.pass(SECOND);
        assert_eq!(bench.serve(&crash), "a", "{seconds}");
    }
    bench.pass(600 * SECOND);
    assert_eq!([bench.serve(&[complete()]), bench.serve(&crash), bench.serve(&crash)], ["a", "a", "a"]);
}

#[test]
fn failures_that_say_nothing_of_the_account_do_not_rest_it() {
    let (mut bench, ..) = Bench::preferring_a(2);
    for _ in 0..3 {
        assert_eq!(bench.serve(&[failed(ErrorKind::Invalid)]), "a");
        assert_eq!(bench.serve(&[failed(ErrorKind::Interrupted)]), "a");
    }
    for _ in 0..3 {
        assert_eq!(bench.serve(&[failed(ErrorKind::Timeout)]), "a");
        assert_eq!(bench.serve(&[tool_result(), failed(ErrorKind::Crashed)]), "a");
    }
}

#[test]
fn a_resting_account_works_where_there_is_no_other() {
    let (mut bench, _, b) = Bench::preferring_a(2);
    bench.serve(&[failed(ErrorKind::Auth)]);
    bench.read(b, &[(0.0, None)]);
    assert_eq!(bench.serve(&[complete()]), "a");
    assert_eq!(bench.resting(), [""; 0]);
}

#[test]
fn a_resting_account_waits_a_little_for_another_whose_link_was_cut() {
    let (mut bench, _, b) = Bench::preferring_a(2);
    bench.serve(&[failed(ErrorKind::Auth)]);
    bench.pass(10 * SECOND);
    bench.serve(&[failed(ErrorKind::Auth)]);
    bench.core.disconnected(bench.now, b);
    let id = bench.ask(hi()).id;
    bench.pass(14 * SECOND);
    assert_eq!(bench.node_of(&id), None);
    bench.pass(SECOND);
    assert_eq!(bench.node_of(&id).unwrap(), "a");
}

#[test]
fn an_account_starts_slowly_until_it_has_shown_that_it_works() {
    let (mut bench, a, _) = Bench::preferring_a(50);
    let ids: Vec<_> = (0..40).map(|_| bench.ask(hi()).id).collect();
    let on_a = |bench: &Bench| bench.core.nodes["a"].runs.len();
    assert_eq!(on_a(&bench), 3);
    bench.report(a, &ids[0], 1, &[Body::delta("working")]);
    bench.pass(SECOND);
    assert_eq!(on_a(&bench), 7);
    bench.report(a, &ids[1], 1, &[tool_result()]);
    assert_eq!(bench.core.load(), (0, 40));
}

#[test]
fn a_failure_takes_a_place_of_the_slow_start() {
    let (mut bench, a, _) = Bench::preferring_a(50);
    let ids: Vec<_> = (0..30).map(|_| bench.ask(hi()).id).collect();
    bench.report(a, &ids[0], 1, &[failed(ErrorKind::Crashed)]);
    assert_eq!(bench.core.nodes["a"].runs.len(), 2);
}

#[test]
fn a_run_that_never_started_tries_each_account_once() {
    let (mut bench, a, _) = Bench::preferring_a(2);
    let id = bench.ask(hi()).id;
    bench.report(a, &id, 1, &[never_started()]);
    let notice = "cli/claude on a could not start the run (the disk is full); moving to cli/claude on b";
    assert_eq!(bench.events(&id)[0].body, Body::notice(notice));
    assert_eq!(bench.resting(), ["the disk is full"]);

    bench.restart();
    bench.connect("a", vec![]);
    let b = bench.connect("b", vec![attempt(&id, 2)]);
    bench.report(b, &id, 2, &[never_started()]);
    assert_eq!(bench.run(&id).error.unwrap().message, "the disk is full");
}

#[test]
fn a_run_with_output_does_not_move_whatever_its_node_says() {
    let (mut bench, a, _) = Bench::preferring_a(2);
    let id = bench.ask(hi()).id;
    bench.report(a, &id, 1, &[tool_result(), never_started()]);
    assert_eq!(bench.run(&id).state, State::Failed);
}

#[test]
fn a_broken_target_gets_no_runs_and_says_why() {
    let mut bench = Bench::new(&["a", "b"]);
    let mut targets = bench.core.nodes["a"].record.targets.clone();
    targets[0].error = Some("no `claud` on the PATH".into());
    bench.connect_with("a", targets, Capability::ALL.into(), vec![]);
    let waiting = bench.ask(hi());
    assert_eq!(waiting.state, State::Queued);
    let message = "cli/claude is broken on node a: no `claud` on the PATH";
    assert_eq!(bench.ask(on("a")).error.unwrap().message, message);
}
