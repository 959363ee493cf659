//! Finding runs and conversations.

use super::*;
use crate::domain::RunFilter;

fn asked(run: &str, hours: i64, request: Request) -> Write {
    Write::Accept { run: id(run), key: None, request: Arc::new(request), at: at(hours) }
}

fn on(run: &str, node: &str, target: &str) -> Write {
    let account = AccountId { node: node.into(), target: target.into() };
    Write::Attempt {
        run: id(run),
        attempt: Attempt { number: 1, account, node_store: "store".into(), cursor: 0 },
    }
}

pub async fn filters_find_open_and_ended_runs_alike(place: &impl Place) {
    let request =
        |prompt: &str, cwd: &str| Request { cwd: Some(cwd.into()), ..Request::new("cli/pool", prompt) };
    let long = format!("{} haystack", "straw ".repeat(20_000));
    let long_text = Some(TextSpan { first_seq: 1, last_seq: 1, bytes: long.len() as u64 });
    let failed = event("c", 2, Body::Error(Failure::new(ErrorKind::Quota, "spent")));
    let writes = [
        asked("a", 1, request("Mend the parser", "/home/me/app")),
        on("a", "desk", "cli/claude"),
        end("a", 1, 1, "Commas are NOT \"allowed\" 안녕"),
        asked("b", 2, request("parser tests", "/home/me/app/src")),
        on("b", "desk-2", "cli/claude-2"),
        asked("c", 3, request("docs", "/home/me/app-2")),
        on("c", "desk-2", "cli/codex"),
        Write::Event(event("c", 1, Body::delta(long))),
        Write::End { event: failed, text: Abridged { value: String::new(), long_text }, denials: Vec::new() },
        asked("d", 4, request("later", "/")),
    ];
    let (_, history) = after(place, writes).await;
    let any = RunFilter::default;
    let words = |words: &str| RunFilter { words: Some(words.into()), ..any() };
    for (filter, expected) in [
        (any(), "dcba"),
        (RunFilter { state: Some(State::Failed), ..any() }, "c"),
        (RunFilter { state: Some(State::Running), ..any() }, "b"),
        (RunFilter { state: Some(State::Queued), ..any() }, "d"),
        (RunFilter { node: Some("desk".into()), ..any() }, "a"),
        (RunFilter { node: Some("desk-2".into()), ..words("parser") }, "b"),
        (RunFilter { target: Some("claude".into()), ..any() }, "a"),
        (RunFilter { target: Some("cli/pool".into()), ..any() }, "dcba"),
        (RunFilter { folder: Some("/home/me/app/".into()), ..any() }, "ba"),
        (RunFilter { folder: Some("/".into()), ..any() }, "dcba"),
        (RunFilter { since: Some(at(2)), until: Some(at(4)), ..any() }, "cb"),
        (RunFilter { since: Some(at(5)), ..any() }, ""),
        (RunFilter { until: Some(at(2)), ..words("parser") }, "a"),
        (words("PARSER"), "ba"),
        (words("pars*"), "ba"),
        (words("parser comma 안녕"), "a"),
        (words("NOT \"allowed"), "a"),
        (words("haystack"), "c"),
        (words("parser haystack"), ""),
        (words("state:failed ( \0"), ""),
    ] {
        let query = RunsQuery { limit: 9, filter: filter.clone(), ..RunsQuery::default() };
        let found = history.runs(query).await.unwrap().unwrap();
        assert_eq!(String::from_iter(found.into_iter().map(|run| run.value.id.0)), expected, "{filter:?}");
    }
    let older = RunsQuery { limit: 1, before: Some(id("b")), filter: words("parser"), brief: true };
    assert_eq!(history.runs(older).await.unwrap().unwrap()[0].value.id, id("a"));
}

pub async fn a_run_is_found_once_from_the_moment_that_it_ends(place: &impl Place) {
    let (store, history) = place.open().await;
    let filter = RunFilter { words: Some("comma".into()), ..RunFilter::default() };
    for count in 1..=70 {
        let run = count.to_string();
        store.commit(Arc::new(vec![accept(&run, None), end(&run, 1, 1, "Commas")])).await.unwrap();
        let query = RunsQuery { limit: 99, filter: filter.clone(), ..RunsQuery::default() };
        let found = history.runs(query).await.unwrap().unwrap();
        assert_eq!((found.len(), &found[0].value.id), (count, &id(&run)));
    }
}

pub async fn a_short_id_finds_its_runs_until_they_are_pruned(place: &impl Place) {
    let [old, open, other] = ["1-0123abcd", "2-0123abcd", "3-0123abce"];
    let writes = [
        accept(open, None),
        accept(other, None),
        end(other, 1, 9, ""),
        accept(old, None),
        end(old, 1, 1, ""),
    ];
    let (store, history) = after(place, writes).await;
    assert_eq!(history.runs_ending_in("0123abcd").await.unwrap(), [id(open), id(old)]);
    while store.prune(at(2)).await.unwrap() {}
    store.commit(Arc::new(vec![accept("4-new", None), end("4-new", 1, 9, "")])).await.unwrap();
    assert_eq!(history.runs_ending_in("0123abcd").await.unwrap(), [id(open)]);
}

pub async fn conversations_are_listed_from_the_last_used(place: &impl Place) {
    let turn = |run, name: &str| {
        asked(run, 1, Request { conversation: Some(name.into()), ..Request::new("cli/claude", "hi") })
    };
    let record = |name: &str, has_history| Write::Conversation {
        name: name.into(),
        record: Conversation { has_history, session: None, ..conversation() },
    };
    let records = [record("first", true), record("second", true), record("unheard", false)];
    let turns = [
        turn("1", "first"),
        turn("2", "second"),
        turn("3", "first"),
        turn("4", "unheard"),
        end("4", 1, 1, ""),
    ];
    let (_, history) = after(place, records.into_iter().chain(turns)).await;
    let list = async |name: Option<&str>, before: Option<&str>| {
        let query = ConversationsQuery { name: name.map(Into::into), limit: 9, before: before.map(id) };
        let found = history.conversations(query).await.unwrap();
        Vec::from_iter(found.iter().map(|it| format!("{} {}", it.name, it.turns)))
    };
    assert_eq!(list(None, None).await, ["first 2", "second 1"]);
    assert_eq!(list(None, Some("3")).await, ["second 1"]);
    assert_eq!(list(Some("second"), None).await, ["second 1"]);
}
