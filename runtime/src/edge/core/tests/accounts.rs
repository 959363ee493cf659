//! Whose quota a reading or a refusal is.

use super::*;

impl Bench {
    /// One node with these targets, each with its login and its model.
    fn with_targets(targets: &[(&str, &str, &str)], extra_usage: bool) -> (Self, LinkId) {
        let mut bench = Self::new(&["a"]);
        let claude = bench.core.nodes["a"].record.targets[0].clone();
        let target = |&(name, login, model): &(&str, &str, &str)| Target {
            name: name.into(),
            login: Some(login.into()),
            model: Some(model.into()),
            extra_usage,
            ..claude.clone()
        };
        let link =
            bench.connect_with("a", targets.iter().map(target).collect(), Capability::ALL.into(), vec![]);
        (bench, link)
    }

    fn is_spent(&self, target: &str) -> bool {
        let id = AccountId { node: "a".into(), target: target.into() };
        self.core.usage(self.now, &id).unwrap().spent_until.is_some()
    }
}

const TWO_LOGINS: [(&str, &str, &str); 3] =
    [(TARGET, "mine", "opus"), ("cli/twin", "mine", "sonnet"), ("cli/other", "theirs", "opus")];

#[test]
fn one_login_is_one_quota() {
    let (mut bench, link) = Bench::with_targets(&TWO_LOGINS, false);
    let id = bench.ask(hi()).id;
    bench.report(link, &id, 1, &[spent()]);
    assert_eq!([TARGET, "cli/twin", "cli/other"].map(|name| bench.is_spent(name)), [true, true, false]);
    bench.probe(true);
    bench.read(link, &[(40.0, None)]);
    assert!(!bench.is_spent("cli/twin"));
    bench.read(link, &[(0.0, None)]);
    assert_eq!(["cli/twin", "cli/other"].map(|name| bench.is_spent(name)), [true, false]);
}

#[test]
fn a_limit_of_one_model_leaves_the_logins_other_models_in_use() {
    for (opus_left, message) in [(0.0, "spent"), (3.0, "You have hit your Opus limit")] {
        let (mut bench, link) = Bench::with_targets(&TWO_LOGINS, false);
        let id = bench.ask(hi()).id;
        bench.read(link, &[(40.0, None), (opus_left, Some("Opus"))]);
        bench.report(link, &id, 1, &[Body::Error(Failure::new(ErrorKind::Quota, message))]);
        assert_eq!([TARGET, "cli/twin"].map(|name| bench.is_spent(name)), [true, false], "{message}");
    }
}

#[test]
fn extra_usage_works_on_an_empty_window_until_the_vendor_refuses() {
    let (mut bench, link) = Bench::with_targets(&TWO_LOGINS[..1], true);
    bench.read(link, &[(0.0, None)]);
    let run = bench.ask(hi());
    assert_eq!(run.state, State::Running);
    bench.report(link, &run.id, 1, &[spent()]);
    assert!(bench.is_spent(TARGET));
}

#[test]
fn a_reading_is_fresh_for_a_minute() {
    let (mut bench, link) = Bench::with_targets(&TWO_LOGINS[..1], false);
    bench.read(link, &[(40.0, None)]);
    bench.pass(59 * SECOND);
    assert!(!bench.probe(false));
    bench.pass(SECOND);
    assert!(bench.probe(false));
}

#[test]
fn a_probe_that_gets_no_answer_ends_with_its_timer_or_its_link() {
    let (mut bench, link) = Bench::with_targets(&TWO_LOGINS[..1], false);
    let id = AccountId { node: "a".into(), target: TARGET.into() };
    bench.probe(true);
    bench.pass(34 * SECOND);
    assert_eq!(bench.answers, []);
    bench.pass(SECOND);
    assert_eq!(bench.core.usage(bench.now, &id).unwrap().error.unwrap(), "the node did not answer in time");
    bench.probe(true);
    bench.core.disconnected(bench.now, link);
    bench.commit();
    assert_eq!(bench.answers, [(); 2].map(|()| (Question::Probe(id.clone()), false)));
}

#[test]
fn the_reset_of_a_refusal_does_not_count_if_it_is_long_past() {
    for (resets_in_minutes, spent_for) in
        [(Some(120), 120 * MINUTE), (Some(-1), 5 * MINUTE), (None, 5 * MINUTE)]
    {
        let mut bench = Bench::new(&["a"]);
        let link = bench.connect("a", vec![]);
        let id = bench.ask(hi()).id;
        let resets_at =
            resets_in_minutes.map(|minutes| bench.now.wall + jiff::SignedDuration::from_mins(minutes));
        let failure = Failure { resets_at, ..Failure::new(ErrorKind::Quota, "spent") };
        bench.report(link, &id, 1, &[Body::Error(failure)]);
        assert_eq!(bench.ask(hi()).error.unwrap().resets_at, Some(bench.now.wall + spent_for));
    }
}
