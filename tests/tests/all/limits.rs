//! Each stated limit holds at its size, and gives a clear refusal past it.

use iop::limits::*;
use iop_tests::{Fleet, NODE, Relay, Value, assert_contains, json, wait_for, wait_until};

const MOCK: &str = "mock/mock-echo";

#[track_caller]
fn assert_refused(fleet: &Fleet, request: Value, status: u16, limit: &str) {
    let refusal = fleet.api.post("/v1/runs", request).expect(status);
    assert_contains(refusal["error"]["message"].as_str().unwrap(), limit);
}

fn in_mib(bytes: usize) -> String {
    format!("{} MiB", bytes / MIB)
}

/// A fleet whose node has been seen and is gone, so that runs wait.
fn without_node() -> Fleet {
    let mut fleet = Fleet::setup().start();
    fleet.node().terminate().success();
    fleet.wait_offline(NODE);
    fleet
}

#[test]
fn prompt_and_body() {
    let fleet = Fleet::setup().start();
    let prompt = "p".repeat(PROMPT_BYTES_MAX);
    assert!(fleet.api.ask(MOCK, &prompt)["text"] == prompt);
    let limit = in_mib(PROMPT_BYTES_MAX);
    assert_refused(&fleet, json!({"target": MOCK, "prompt": prompt, "system": "s"}), 413, &limit);
    assert_contains(fleet.program("iop", &["run", "-t", MOCK]).run(prompt + "p").stderr, &limit);

    for path in ["/v1/runs", "/v1/chat/completions", "/v1/messages"] {
        let refusal = fleet.api.call("POST", path, &[], " ".repeat(BODY_BYTES_MAX + 1)).expect(413);
        assert_contains(refusal["error"]["message"].as_str().unwrap(), &in_mib(BODY_BYTES_MAX));
    }
    assert_eq!(fleet.api.get("/v1/runs").expect(200)["runs"].as_array().unwrap().len(), 1);
}

#[test]
fn metadata_names_and_time_limit() {
    let fleet = Fleet::setup().start();
    let metadata = |bytes: usize| json!({"k": "m".repeat(bytes - r#"{"k":""}"#.len())});
    let most = json!({
        "target": MOCK, "prompt": "p", "metadata": metadata(METADATA_BYTES_MAX), "timeout_sec": TIMEOUT_SEC_MAX,
    });
    assert_eq!(fleet.api.ended(&fleet.api.submit(most))["state"], "complete");
    assert_refused(
        &fleet,
        json!({"target": MOCK, "prompt": "p", "metadata": metadata(METADATA_BYTES_MAX + 1)}),
        413,
        "64 KiB",
    );
    let too_long = json!({"target": MOCK, "prompt": "p", "timeout_sec": TIMEOUT_SEC_MAX + 1});
    assert_refused(&fleet, too_long, 400, &TIMEOUT_SEC_MAX.to_string());

    let (name, limit) = ("n".repeat(NAME_BYTES_MAX + 1), NAME_BYTES_MAX.to_string());
    assert_refused(&fleet, json!({"target": MOCK, "prompt": "p", "conversation": name}), 400, &limit);
    let request = json!({"target": MOCK, "prompt": "p"}).to_string();
    fleet.api.call("POST", "/v1/runs", &[("idempotency-key", &name[1..])], &request).expect(201);
    assert_contains(fleet.api.call("POST", "/v1/runs", &[("idempotency-key", &name)], &request).text, &limit);
    assert_contains(fleet.iop(&["add-node", &name]).stderr, "up to 64");
}

#[test]
#[ignore = "slow in a debug build; `just limits` runs it"]
fn queue_length_and_page_size() {
    const CLIENTS: usize = 20;
    let fleet = without_node();
    let (api, request) = (&fleet.api, &json!({"target": MOCK, "prompt": "p"}));
    let first = api.submit(request.clone());
    std::thread::scope(|scope| {
        for client in 0..CLIENTS {
            scope.spawn(move || {
                (1 + client..QUEUE_RUNS_MAX).step_by(CLIENTS).for_each(|_| drop(api.submit(request.clone())))
            });
        }
    });
    assert_refused(&fleet, request.clone(), 503, &QUEUE_RUNS_MAX.to_string());
    let page = api.get(&format!("/v1/runs?limit={QUEUE_RUNS_MAX}")).expect(200);
    assert_eq!(page["runs"].as_array().unwrap().len(), RUNS_PAGE_MAX);

    api.cancel(&first);
    api.ended(&first);
    api.submit(request.clone());
}

#[test]
#[ignore = "slow in a debug build; `just limits` runs it"]
fn queue_size() {
    let fleet = without_node();
    let request = json!({"target": MOCK, "prompt": "p".repeat(PROMPT_BYTES_MAX)});
    let body = request.to_string();
    for _ in 0..QUEUE_BYTES_MAX / PROMPT_BYTES_MAX {
        assert_eq!(fleet.api.call("POST", "/v1/runs", &[], &body).status, 201);
    }
    assert_refused(&fleet, request, 503, &in_mib(QUEUE_BYTES_MAX));
}

#[test]
#[ignore = "slow in a debug build; `just limits` runs it"]
fn output_of_one_run() {
    let fleet = Fleet::with_profiles("endless: {command: 'yes'}").start();
    fleet.api.submit(json!({"target": "cli/endless", "prompt": "y".repeat(1000)}));
    // However long it takes, so long as it moves.
    let mut metrics = String::new();
    while !metrics.contains("{state=\"failed\"} 1") {
        metrics =
            wait_for("more events", || Some(fleet.api.get("/metrics").text).filter(|now| *now != metrics));
    }
    fleet.nodes[0]
        .wait_for_stdout(&format!("error: the run passed the limit of {}", in_mib(OUTPUT_BYTES_MAX)));
    assert_eq!(fleet.api.ask(MOCK, "next")["text"], "next");
}

#[test]
fn a_cli_waits_while_the_edge_is_away_and_nothing_is_lost() {
    let mut fleet = Fleet::with_profiles("chatty: {command: chatty}")
        .script("chatty", r#"echo; while [ ! -e go ]; do sleep 0.1; done; for n in $(seq $1); do printf %1048576s x; echo $n > mib; done"#)
        .build();
    let relay = Relay::to(fleet.link_port.address());
    fleet.dial(NODE, &relay.address);
    fleet.start();
    let (held, all) = (UNACKNOWLEDGED_BYTES_MAX / MIB, UNACKNOWLEDGED_BYTES_MAX / MIB + 8);
    let id = fleet.api.submit(json!({"target": "cli/chatty", "prompt": all.to_string()}));
    fleet.api.first_event(&id, "start");

    relay.set_down(true);
    std::fs::write(fleet.workspace().join("go"), "").unwrap();
    let written = || fleet.read(&format!("data/{NODE}/work/mib")).trim().parse::<usize>().unwrap_or(0);
    wait_until("the node to hold all that it may", || written() >= held - 1);
    fleet.wait_offline(NODE);
    assert!(written() <= held + 1, "{}", written());
    relay.set_down(false);
    assert!(fleet.api.ended(&id)["text"].as_str().unwrap().len() >= all * MIB);
}
