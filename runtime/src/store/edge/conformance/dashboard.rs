//! The cases for tokens, receivers, and what only the dashboard reads.

use super::*;
use crate::domain::samples::new_task;
use crate::domain::{Scope, Token};

pub async fn tokens_receivers_and_long_waits_are_in_the_snapshot(place: &impl Place) {
    let token =
        |name: &str| Token { name: name.into(), scope: Scope::Chat, digest: "0a".into(), created_at: at(1) };
    let receiver = |id: &str, cursor| Write::Receiver { id: id.into(), cursor };
    let writes = [
        [Write::Token(token("kept")), Write::Token(token("gone")), Write::RemoveToken("gone".into())],
        [accept("a", None), accept("b", None), Write::WaitsLong(id("b"))],
        [receiver("kept", 1), receiver("gone", 1), Write::RemoveReceiver("gone".into())],
    ];
    let (store, _) = after(place, writes.into_iter().flatten().chain([receiver("kept", 7)])).await;
    let Snapshot { tokens, receivers, runs, .. } = store.snapshot().await.unwrap();
    assert_eq!((tokens, receivers), (vec![token("kept")], [("kept".into(), 7)].into()));
    assert_eq!(Vec::from_iter(runs.iter().map(|run| run.waits_long)), [false, true]);
}

pub async fn pruning_keeps_the_changes_that_a_receiver_has_yet_to_pass(place: &impl Place) {
    let receivers = [("slow", 2), ("quick", 5)].map(|(id, cursor)| Write::Receiver { id: id.into(), cursor });
    let (store, history) =
        after(place, (1..=5).map(|seq| Write::Change(change(seq, 1))).chain(receivers)).await;
    prune(&*store, 9).await;
    assert_eq!(history.feed_cursors().await.unwrap(), 2..=5);
}

pub async fn use_is_added_up_by_hour_and_outlives_its_runs(place: &impl Place) {
    let served = (0..100).flat_map(|number| {
        let name = number.to_string();
        let attempt = Write::Attempt { run: id(&name), attempt: attempt(1, "a") };
        [accept(&name, None), attempt, end(&name, 1, 1 + number % 2, "")]
    });
    let (store, history) =
        after(place, served.chain([accept("unserved", None), end("unserved", 1, 2, "")])).await;
    let hour = |hours| HourlyUse {
        hour: at(hours),
        target: "cli/work".into(),
        runs: 50,
        input_tokens: 50,
        output_tokens: 100,
    };
    assert_eq!(history.hourly_use(at(0)).await.unwrap(), [hour(1), hour(2)]);
    prune(&*store, 9).await;
    assert_eq!(history.hourly_use(at(2)).await.unwrap(), [hour(2)]);
}

pub async fn events_and_turns_are_read_from_the_newest(place: &impl Place) {
    let delta = |seq| event("z", seq, Body::delta("x".repeat(EVENTS_PAGE_BYTES / 2)));
    let runs = [accept("z", Some("talk")), accept("other", Some("else")), accept("a", Some("talk"))];
    let (_, history) =
        after(place, runs.into_iter().chain((1..=3).map(|seq| Write::Event(delta(seq))))).await;
    assert!(history.events_before(&id("z"), u64::MAX).await.unwrap() == [delta(3), delta(2)]);
    assert!(history.events_before(&id("z"), 2).await.unwrap() == [delta(1)]);
    assert_eq!(history.turns("talk", 9).await.unwrap(), [id("a"), id("z")]);
}

pub async fn tasks_are_found_by_their_group_and_their_repository(place: &impl Place) {
    let put = |(id, group, repository): (u32, Option<&str>, &str)| {
        let mut task = new_task("cli/claude").into_task(TaskId(id), at(0));
        (task.settings.group, task.repository) =
            (group.map(Into::into), repository.repeat(32).try_into().unwrap());
        Write::Task { task: task.into(), key: None }
    };
    let (_, history) =
        after(place, [(1, Some("g"), "a"), (2, None, "b"), (3, Some("g"), "a")].map(put)).await;
    let ids = |tasks: Vec<Task>| Vec::from_iter(tasks.iter().map(|task| task.id.0));
    assert_eq!(ids(history.tasks_of_group("g").await.unwrap()), [1, 3]);
    assert_eq!(ids(history.newest_task_by_repository(9).await.unwrap()), [3, 2]);
}
