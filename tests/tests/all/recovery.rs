//! Runs outlive a killed edge, a cut link and an orderly stop.

use iop_fake_clis::answer;
use iop_tests::{Fleet, NODE, Relay, Setup, Value, is_alive, json, text_of, types_of, wait_until};

fn with_claude() -> Setup {
    Fleet::with_profiles("claude: {agent: claude}").fakes(&["claude"])
}

/// Reads on from the last event seen, as a client that resumes does, until the text has `bytes`.
fn read_on(fleet: &Fleet, id: &str, seen: &mut Vec<Value>, bytes: usize) {
    let mut length = text_of(seen).len();
    let mut events = fleet.api.follow(id, seen.len() as u64);
    while length < bytes {
        let event = events.next().expect("the stream ended early").json();
        length += event["text"].as_str().map_or(0, str::len);
        seen.push(event);
    }
}

#[test]
fn two_kills_of_the_edge_and_ten_cuts_of_the_link_lose_and_repeat_nothing() {
    const FAULTS: usize = 12;
    let mut fleet = with_claude().build();
    let relay = Relay::to(fleet.link_port.address());
    fleet.dial(NODE, &relay.address);
    fleet.start();

    let gates: String = (0..FAULTS).map(|n| format!(" [[gate gate-{n}]]")).collect();
    let prompt = format!("[[flood 13000]]{gates}");
    let whole = answer(&prompt).unwrap();
    let id = fleet.api.submit(json!({"target": "cli/claude", "prompt": prompt}));
    let mut seen = Vec::new();
    for fault in 0..FAULTS {
        // A gate stands after every thousand numbers. Text from past the last one proves a new link.
        read_on(&fleet, &id, &mut seen, whole.find(&format!(" {} ", fault * 1000 + 1)).unwrap() + 1);
        // Every other fault meets text on its way, and the rest meet a CLI that waits.
        let gate = fleet.workspace().join(format!("gate-{fault}"));
        if fault % 2 == 0 {
            std::fs::write(&gate, "").unwrap();
        }
        if [4, 9].contains(&fault) {
            fleet.edge.restart();
        } else {
            relay.cut();
        }
        std::fs::write(&gate, "").unwrap();
    }

    seen.extend(fleet.api.follow(&id, seen.len() as u64).map(|event| event.json()));
    assert_eq!(types_of(&seen), ["start", "delta", "complete"]);
    assert!(text_of(&seen) == whole, "the text differs");
    assert!(seen == fleet.api.events(&id), "a later reader sees another history");
    assert!(seen.iter().zip(1..).all(|(event, seq)| event["seq"] == seq));
    assert_eq!(fleet.prompts_seen(), [prompt]);
}

#[test]
fn a_run_that_ends_while_the_edge_is_down_survives_a_kill_of_the_node_too() {
    let mut fleet = with_claude().start();
    let id = fleet.api.submit(json!({"target": "cli/claude", "prompt": "[[gate open]]"}));
    fleet.api.first_event(&id, "delta");
    fleet.edge.kill();
    std::fs::write(fleet.workspace().join("open"), "").unwrap();
    let store = rusqlite::Connection::open(fleet.path(&format!("data/{NODE}/node.db"))).unwrap();
    wait_until("the node to store the ending", || {
        store.query_row("SELECT state = 'complete' FROM attempts", (), |row| row.get(0)).unwrap()
    });
    drop(store);

    fleet.node().kill();
    fleet.start();
    let run = fleet.api.ended(&id);
    assert_eq!((&run["state"], &run["text"]), (&json!("complete"), &json!("reply:[[gate open]]")));
    assert_eq!(fleet.prompts_seen().len(), 1);
}

#[test]
fn sigterm_stops_the_edge_and_its_runs_go_on() {
    let mut fleet = with_claude().node("max_runs: 1").start();
    let running = fleet.api.submit(json!({"target": "cli/claude", "prompt": "[[gate open]]"}));
    let queued = fleet.api.submit(json!({"target": "cli/claude", "prompt": "next"}));
    fleet.api.first_event(&running, "delta");
    let reader = fleet.api.follow(&running, 0);

    fleet.edge.terminate().success();
    assert!(reader.map(|event| event.json()).all(|event| event["type"] != "error"));
    std::fs::write(fleet.workspace().join("open"), "").unwrap();
    fleet.edge.start();
    assert_eq!(fleet.api.ended(&running)["text"], "reply:[[gate open]]");
    assert_eq!(fleet.api.ended(&queued)["text"], "reply:next");
    assert_eq!(fleet.prompts_seen(), ["[[gate open]]", "next"]);
}

#[test]
fn sigterm_stops_the_node_and_says_so_of_its_run_at_once() {
    let mut fleet = with_claude().node("max_runs: 1").start();
    let running = fleet.api.submit(json!({"target": "cli/claude", "prompt": "[[gate never]]"}));
    let queued = fleet.api.submit(json!({"target": "cli/claude", "prompt": "next"}));
    fleet.api.first_event(&running, "delta");

    fleet.node().terminate().success();
    let run = fleet.api.ended(&running);
    assert_eq!(run["error"]["kind"], "interrupted", "{run:#}");
    assert!(run["text"].as_str().unwrap().starts_with("reply"));
    assert!(fleet.fake_log().iter().all(|record| !is_alive(record["pid"].as_u64().unwrap() as u32)));

    assert_eq!(fleet.api.run(&queued)["state"], "queued");
    fleet.node().start();
    assert_eq!(fleet.api.ended(&queued)["text"], "reply:next");
}

#[test]
fn sigterm_stops_a_node_whose_edge_is_away() {
    let mut fleet = with_claude().start();
    let id = fleet.api.submit(json!({"target": "cli/claude", "prompt": "[[gate never]]"}));
    fleet.api.first_event(&id, "delta");
    fleet.edge.kill();
    fleet.node().terminate().success();

    fleet.start();
    assert_eq!(fleet.api.ended(&id)["error"]["kind"], "interrupted");
    assert_eq!(fleet.prompts_seen().len(), 1);
}

#[test]
fn a_run_on_a_lost_node_ends_and_is_stopped_when_the_node_returns() {
    let mut fleet = with_claude().edge("lost_after_sec: 1").build();
    let relay = Relay::to(fleet.link_port.address());
    fleet.dial(NODE, &relay.address);
    fleet.start();
    let id = fleet.api.submit(json!({"target": "cli/claude", "prompt": "[[gate never]]"}));
    fleet.api.first_event(&id, "delta");
    let cli = fleet.fake_log().last().unwrap()["pid"].as_u64().unwrap() as u32;

    relay.set_down(true);
    assert_eq!(fleet.api.ended(&id)["error"]["kind"], "interrupted");
    let events = fleet.api.events(&id);
    assert!(is_alive(cli));
    relay.set_down(false);
    wait_until("the CLI to end", || !is_alive(cli));
    assert_eq!(fleet.api.events(&id), events);
}
