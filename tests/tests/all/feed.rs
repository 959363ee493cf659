//! `GET /v1/events`.

use iop_tests::{Api, EventStream, Fleet, NODE, json, wait_until};
use rusqlite::Connection;

fn feed(api: &Api, query: &str, headers: &[(&str, &str)]) -> EventStream {
    api.stream("GET", &format!("/v1/events{query}"), headers, "")
}

/// The next `count` changes, each as its number, type and state.
fn next(feed: &mut EventStream, count: usize) -> Vec<String> {
    let line = |event: iop_tests::Sse| {
        let (change, id) = (event.json(), event.id.unwrap());
        assert_eq!((change["seq"].to_string(), change["type"].as_str()), (id.clone(), event.name.as_deref()));
        format!("{id} {} {}", event.name.unwrap(), change["state"].as_str().unwrap())
    };
    feed.take(count).map(line).collect()
}

#[test]
fn it_begins_now_or_at_a_cursor_and_goes_on_through_a_crash_and_a_vacuum() {
    let mut fleet = Fleet::setup().start();
    let mut live = feed(&fleet.api, "", &[]);
    let run = fleet.api.ask("mock-echo", "hello");
    assert_eq!(next(&mut live, 2), ["3 run queued", "4 run running"]);
    let expected = json!({"seq": 5, "at": run["ended_at"], "type": "run", "run": run["id"], "state": "complete", "node": NODE});
    assert_eq!(live.next().unwrap().json(), expected);

    fleet.edge.kill();
    Connection::open(fleet.path("data/edge/edge.db")).unwrap().execute_batch("VACUUM").unwrap();
    fleet.edge.start();
    fleet.wait_online();
    let mut resumed = feed(&fleet.api, "?after=1", &[("Last-Event-ID", "4")]);
    assert_eq!(next(&mut resumed, 3), ["5 run complete", "6 node offline", "7 node online"]);
    assert_eq!(next(&mut feed(&fleet.api, "?after=0", &[]), 2), ["1 node added", "2 node online"]);
}

#[test]
fn a_cursor_that_was_pruned_or_never_given_is_told_so() {
    let mut fleet = Fleet::setup().edge("keep_runs_days: 1").start();
    fleet.api.ask("mock-echo", "hello");
    assert_eq!(fleet.api.get("/v1/events?after=99").expect(410)["error"]["kind"], "gone");
    fleet.api.get("/v1/events?after=soon").expect(400);

    let store = Connection::open(fleet.path("data/edge/edge.db")).unwrap();
    store.execute("UPDATE changes SET at = 0 WHERE seq <= 3", ()).unwrap();
    fleet.edge.restart();
    fleet.wait_online();
    let oldest = || store.query_row("SELECT min(seq) FROM changes", (), |row| row.get::<_, u32>(0)).unwrap();
    wait_until("the old changes to go", || oldest() == 4);
    assert_eq!(fleet.api.get("/v1/events?after=2").expect(410)["error"]["kind"], "gone");
    for query in ["?after=3", "?after=0"] {
        assert_eq!(next(&mut feed(&fleet.api, query, &[]), 1), ["4 run running"]);
    }
}
