//! What the edge relies on in any store. An implementation supplies a [`Place`], and calls
//! [`conformance_suite!`] with it.

mod dashboard;
mod search;
mod tasks;

pub use dashboard::*;
pub use search::*;
pub use tasks::*;

use std::io;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};

use super::*;
use crate::domain::{AttemptId, Body, ErrorKind, Failure, Finish, News, NodeState, State, TokenUsage};

/// Somewhere that keeps one store, empty at first.
pub trait Place {
    /// Opens the store again, as a restarted edge would. Those opened before have been dropped.
    async fn open(&self) -> Opened;
}

macro_rules! conformance_suite {
    (@case [$($mark:tt)*] $place:expr; $case:ident) => {
        #[tokio::test]
        $($mark)*
        async fn $case() {
            $crate::store::edge::conformance::$case(&$place).await;
        }
    };
    (@cases $marks:tt $place:expr; $($case:ident),+) => {
        $($crate::store::edge::conformance::conformance_suite!(@case $marks $place; $case);)+
    };
    ($place:expr $(, #[$mark:meta])?) => {
        $crate::store::edge::conformance::conformance_suite!(@cases [$(#[$mark])?] $place;
            the_identity_is_made_once,
            a_snapshot_has_what_is_open_and_nothing_that_has_ended,
            a_commit_that_fails_stores_none_of_its_writes,
            a_lookup_finds_keys_and_conversations,
            history_has_a_run_and_its_events_as_they_were_written,
            a_long_text_is_left_among_its_deltas,
            pages_are_bounded_by_bytes_and_miss_nothing,
            the_latest_run_of_a_request_is_open_or_recent,
            pruning_takes_what_is_old_and_leaves_the_rest_whole,
            pruning_leaves_no_hole_in_the_feed_and_keeps_its_count,
            filters_find_open_and_ended_runs_alike,
            a_run_is_found_once_from_the_moment_that_it_ends,
            a_short_id_finds_its_runs_until_they_are_pruned,
            conversations_are_listed_from_the_last_used,
            a_task_is_found_by_its_id_its_key_and_its_state,
            an_artifact_is_sealed_only_whole_and_then_never_changes,
            pruning_takes_a_settled_task_with_what_only_it_needs,
            tokens_receivers_and_long_waits_are_in_the_snapshot,
            pruning_keeps_the_changes_that_a_receiver_has_yet_to_pass,
            use_is_added_up_by_hour_and_outlives_its_runs,
            events_and_turns_are_read_from_the_newest,
            tasks_are_found_by_their_group_and_their_repository
        );
    };
}
pub(crate) use conformance_suite;

/// Text that a store might mistake for something else.
const AWKWARD: &str = "안녕 \0 ' \" \\u0000 %_ \n";

pub fn at(hours: i64) -> Timestamp {
    Timestamp::UNIX_EPOCH + SignedDuration::from_hours(hours)
}

pub fn id(name: &str) -> RunId {
    RunId(name.to_owned())
}

fn request(conversation: Option<&str>) -> Request {
    Request { conversation: conversation.map(Into::into), ..Request::new("cli/claude", AWKWARD) }
}

pub fn accept(run: &str, conversation: Option<&str>) -> Write {
    Write::Accept {
        run: id(run),
        key: Some(format!("key of {run}")),
        request: request(conversation).into(),
        at: at(0),
    }
}

fn account(node: &str) -> AccountId {
    AccountId { node: node.into(), target: "cli/work".into() }
}

fn attempt(number: u32, node: &str) -> Attempt {
    Attempt { number, account: account(node), node_store: "store".into(), cursor: 0 }
}

pub fn event(run: &str, seq: u64, body: Body) -> Event {
    Event { run: id(run), seq, body, at: at(1) }
}

fn complete(text: &str) -> Body {
    Body::Complete {
        text: text.into(),
        finish: Finish::Length,
        usage: TokenUsage::counted(1, 2),
        stop_sequence: None,
    }
}

pub fn end(run: &str, seq: u64, hours: i64, text: &str) -> Write {
    Write::End {
        event: Event { at: at(hours), ..event(run, seq, complete("")) },
        text: Abridged::whole(text.into()),
        denials: Vec::new(),
    }
}

fn conversation() -> Conversation {
    Conversation {
        target: "cli/claude".into(),
        agentic: true,
        system: Some(AWKWARD.into()),
        cwd: None,
        account: Some(account("a")),
        session: Some("session".into()),
        has_history: true,
    }
}

fn begin(name: &str) -> Write {
    Write::Conversation { name: name.into(), record: conversation() }
}

fn change(seq: u64, hours: i64) -> Change {
    Change { seq, at: at(hours), news: News::Node { node: "a".into(), state: NodeState::Online } }
}

/// The store, opened anew after these writes.
pub async fn after(place: &impl Place, writes: impl IntoIterator<Item = Write>) -> Opened {
    place.open().await.0.commit(Arc::new(writes.into_iter().collect())).await.unwrap();
    place.open().await
}

async fn prune(store: &dyn Store, hours: i64) {
    while store.prune(at(hours)).await.unwrap() {}
}

pub async fn the_identity_is_made_once(place: &impl Place) {
    let make = || Ok(KeyPair { certificate: vec![0, 1], key: vec![255] });
    let made = place.open().await.0.identity(make).await.unwrap();
    let kept = place.open().await.0.identity(|| Err(io::Error::other("made again"))).await.unwrap();
    assert_eq!([&made, &kept], [&make().unwrap(); 2]);
}

pub async fn a_snapshot_has_what_is_open_and_nothing_that_has_ended(place: &impl Place) {
    let failure = Failure::new(ErrorKind::Crashed, AWKWARD).not_started();
    let approval = Body::Approval { id: "p".into(), tool: "Bash".into(), input: AWKWARD.into() };
    let events =
        [event("open", 1, Body::Start), event("open", 2, Body::delta(AWKWARD)), event("open", 3, approval)];
    let node = NodeRecord { version: Some("1".into()), ..NodeRecord::default() };
    let spent = Account { spent: true, input_tokens: u64::MAX, ..Account::default() };
    let writes = [
        begin("over"),
        accept("ended", Some("over")),
        end("ended", 1, 1, ""),
        begin("talk"),
        accept("open", Some("talk")),
        accept("later", None),
        Write::Attempt { run: id("open"), attempt: attempt(1, "b") },
        Write::Decline { attempt: AttemptId { run: id("open"), number: 1 }, failure: failure.clone() },
        Write::Attempt { run: id("open"), attempt: attempt(2, "a") },
        Write::Advance { attempt: AttemptId { run: id("open"), number: 2 }, cursor: 3 },
        Write::Cancel(id("open")),
        Write::Decide { run: id("open"), approval: "p".into(), allow: true },
        Write::Node { alias: "a".into(), record: node.clone() },
        Write::Node { alias: "b".into(), record: node.clone() },
        Write::Account { id: account("a"), record: spent.clone() },
        Write::Account { id: account("b"), record: spent.clone() },
        Write::RemoveNode("b".into()),
        Write::Change(change(1, 0)),
    ];
    let (store, _) = after(place, writes.into_iter().chain(events.clone().map(Write::Event))).await;

    let Snapshot { runs, conversations, nodes, accounts, last_change, .. } = store.snapshot().await.unwrap();
    assert_eq!(Vec::from_iter(conversations), [("talk".into(), conversation())]);
    assert_eq!((Vec::from_iter(nodes), last_change), (vec![("a".into(), node)], 1));
    assert_eq!(Vec::from_iter(accounts), [(account("a"), spent)]);
    let [open, later] = runs.try_into().unwrap();
    assert_eq!((later.id, later.attempt, later.cancelled), (id("later"), None, false));
    let OpenRun {
        id: run,
        request: asked,
        created_at,
        cancelled,
        waits_long: _,
        attempt: live,
        declined,
        progress,
    } = open;
    assert_eq!(
        (run, asked, created_at, cancelled),
        (id("open"), Some(request(Some("talk")).into()), at(0), true)
    );
    assert_eq!(live, Some(Attempt { cursor: 3, ..attempt(2, "a") }));
    assert_eq!(declined, [Declined { account: account("b"), failure }]);
    let mut expected = Progress::default();
    events.iter().for_each(|event| expected.observe(event));
    expected.approvals.insert("p".into(), Approval::Answered { allow: true });
    assert_eq!(progress, expected);
}

pub async fn a_commit_that_fails_stores_none_of_its_writes(place: &impl Place) {
    let (store, history) = after(place, [accept("first", None)]).await;
    let twice = vec![accept("second", None), Write::Change(change(1, 0)), accept("first", None)];
    assert!(matches!(store.commit(twice.into()).await, Err(CommitError::NotStored(_))));
    assert_eq!(history.run(&id("second")).await.unwrap(), None);
    assert_eq!(history.changes(0).await.unwrap(), []);
    store.commit(Arc::default()).await.unwrap();
    history.check().await.unwrap();
}

pub async fn a_lookup_finds_keys_and_conversations(place: &impl Place) {
    let (store, history) =
        after(place, [begin(AWKWARD), accept("run", Some(AWKWARD)), end("run", 1, 1, "")]).await;
    assert_eq!(history.request(&id("run")).await.unwrap(), Some(request(Some(AWKWARD))));
    assert_eq!(history.request(&id("other")).await.unwrap(), None);
    let keys = ["key of run".into(), "key of nothing".into()].into();
    let found = store
        .lookup(Lookup {
            keys, conversations: [AWKWARD.into(), "안녕 ".into()].into(), ..Lookup::default()
        })
        .await
        .unwrap();
    assert_eq!(
        Vec::from_iter(found.runs),
        [("key of run".into(), (id("run"), request(Some(AWKWARD)).into()))]
    );
    assert_eq!(Vec::from_iter(found.conversations), [(AWKWARD.into(), conversation())]);
}

pub async fn history_has_a_run_and_its_events_as_they_were_written(place: &impl Place) {
    let events = [event("run", 1, Body::Start), event("run", 2, Body::delta(AWKWARD))];
    let writes = [
        accept("run", None),
        accept("queued", None),
        Write::Attempt { run: id("run"), attempt: attempt(1, "a") },
    ];
    let (store, history) = after(place, writes.into_iter().chain(events.clone().map(Write::Event))).await;
    let running = Run {
        state: State::Running,
        node: Some("a".into()),
        served_by: Some("cli/work".into()),
        started_at: Some(at(1)),
        ..Run::queued(id("run"), &request(None), at(0))
    };
    assert_eq!(history.run(&id("run")).await.unwrap(), Some(Abridged::whole(running.clone())));

    store.commit(vec![end("run", 3, 1, AWKWARD)].into()).await.unwrap();
    let (finish, usage) = (Some(Finish::Length), Some(TokenUsage::counted(1, 2)));
    let ended =
        Run { state: State::Complete, text: AWKWARD.into(), ended_at: Some(at(1)), finish, usage, ..running };
    assert_eq!(history.run(&id("run")).await.unwrap(), Some(Abridged::whole(ended)));
    let rest = vec![events[1].clone(), event("run", 3, complete(AWKWARD))];
    assert_eq!(history.events(&id("run"), 1).await.unwrap(), Abridged::whole(rest));
    assert_eq!(history.events(&id("run"), u64::MAX).await.unwrap().value, []);
    for (run, last_seq) in [("run", Some(3)), ("queued", Some(0)), ("unknown", None)] {
        assert_eq!(history.last_seq(&id(run)).await.unwrap(), last_seq);
    }
}

pub async fn a_long_text_is_left_among_its_deltas(place: &impl Place) {
    let long_text = Some(TextSpan { first_seq: 1, last_seq: 1, bytes: RUNS_PAGE_BYTES as u64 });
    let ending = Write::End {
        event: event("long", 2, complete("")),
        text: Abridged { value: String::new(), long_text },
        denials: Vec::new(),
    };
    let (_, history) =
        after(place, [accept("short", None), end("short", 1, 1, "hi"), accept("long", None), ending]).await;
    assert_eq!(history.run(&id("long")).await.unwrap().unwrap().long_text, long_text);
    assert_eq!(history.events(&id("long"), 1).await.unwrap().long_text, long_text);

    let page = async |brief| {
        history.runs(RunsQuery { limit: 9, brief, ..RunsQuery::default() }).await.unwrap().unwrap()
    };
    assert_eq!(Vec::from_iter(page(false).await.iter().map(|run| run.long_text)), [long_text]);
    let brief = page(true).await.into_iter().map(|run| (run.value.text, run.long_text));
    assert_eq!(Vec::from_iter(brief), [(String::new(), None), (String::new(), None)]);
}

pub async fn pages_are_bounded_by_bytes_and_miss_nothing(place: &impl Place) {
    let events: Vec<_> =
        (1..=5).map(|seq| event("c", seq, Body::delta("x".repeat(EVENTS_PAGE_BYTES / 2)))).collect();
    let runs = ["c", "a", "b"].map(|run| accept(run, None));
    let (_, history) = after(place, runs.into_iter().chain(events.iter().cloned().map(Write::Event))).await;
    for (index, page) in events.chunks(2).enumerate() {
        assert!(history.events(&id("c"), 2 * index as u64).await.unwrap().value == page, "page {index}");
    }
    let ids = async |before: Option<&str>| {
        let page = history
            .runs(RunsQuery { limit: 2, before: before.map(id), ..RunsQuery::default() })
            .await
            .unwrap()?;
        Some(page.into_iter().map(|run| run.value.id.0).collect::<String>())
    };
    assert_eq!(
        [ids(None).await.unwrap(), ids(Some("a")).await.unwrap(), ids(Some("c")).await.unwrap()],
        ["ba", "c", ""]
    );
    assert_eq!(ids(Some("unknown")).await, None);
}

pub async fn the_latest_run_of_a_request_is_open_or_recent(place: &impl Place) {
    let writes =
        [accept("open", None), accept("ended", None), end("ended", 1, 5, ""), accept("other", Some("c"))];
    let (_, history) = after(place, writes).await;
    assert_eq!(history.latest_run_of(request(None), at(5)).await.unwrap(), Some(id("ended")));
    assert_eq!(history.latest_run_of(request(None), at(6)).await.unwrap(), Some(id("open")));
    assert_eq!(history.latest_run_of(request(Some("d")), at(0)).await.unwrap(), None);
}

pub async fn pruning_takes_what_is_old_and_leaves_the_rest_whole(place: &impl Place) {
    let mut writes = vec![begin("over"), begin("recent"), begin("open")];
    for (index, name) in ["over", "recent", "open"].into_iter().cycle().take(300).enumerate() {
        writes.extend([accept(&index.to_string(), Some(name)), end(&index.to_string(), 1, 1, "old")]);
    }
    writes.extend([
        accept("recent", Some("recent")),
        end("recent", 1, 2, "kept"),
        accept("open", Some("open")),
    ]);
    let (store, history) = after(place, writes).await;
    prune(&*store, 2).await;

    let runs = history.runs(RunsQuery { limit: 9, ..RunsQuery::default() }).await.unwrap().unwrap();
    assert_eq!(Vec::from_iter(runs.iter().map(|run| &run.value.text)), ["", "kept"]);
    assert_eq!(history.events(&id("299"), 0).await.unwrap().value, []);
    let conversations = ["over", "recent", "open"].map(String::from).into();
    let found = store
        .lookup(Lookup { keys: ["key of 0".into()].into(), conversations, ..Lookup::default() })
        .await
        .unwrap();
    assert_eq!(
        (found.runs.len(), Vec::from_iter(found.conversations.keys())),
        (0, vec![&"open".into(), &"recent".into()])
    );
}

pub async fn pruning_leaves_no_hole_in_the_feed_and_keeps_its_count(place: &impl Place) {
    assert_eq!(place.open().await.1.feed_cursors().await.unwrap(), 0..=0);
    // The clock was set back before the third.
    let changes = [change(1, 1), change(2, 5), change(3, 1), change(4, 5)];
    let (store, history) = after(place, changes.clone().map(Write::Change)).await;
    assert_eq!(history.changes(2).await.unwrap(), changes[2..]);
    prune(&*store, 3).await;
    assert_eq!(
        (history.feed_cursors().await.unwrap(), history.changes(0).await.unwrap()),
        (1..=4, changes[1..].into())
    );
    prune(&*store, 9).await;
    assert_eq!(
        (history.feed_cursors().await.unwrap(), store.snapshot().await.unwrap().last_change),
        (3..=4, 4)
    );
}
