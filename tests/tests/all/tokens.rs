//! Tokens beside the edge's own: what each scope reaches, and their removal.

use iop_tests::{Api, Fleet, Value, assert_contains, json, wait_until};

fn add(fleet: &Fleet, name: &str, scope: &str) -> Api {
    let token = fleet.iop(&["add-token", name, "--scope", scope]).success().trim().to_owned();
    Api { token: Some(token), ..fleet.api.clone() }
}

const COMPATIBLE: [&str; 4] = ["/v1/models", "/v1/chat/", "/v1/messages", "/v1/responses"];
const PAGES: [(&str, &str); 9] = [
    ("GET", "/pages/"),
    ("GET", "/pages/tasks/1"),
    ("GET", "/pages/tasks/1/group"),
    ("GET", "/pages/runs/1"),
    ("GET", "/pages/new"),
    ("GET", "/pages/history"),
    ("GET", "/pages/fleet"),
    ("POST", "/pages/new/task"),
    ("POST", "/pages/new/chat"),
];

#[test]
fn each_scope_reaches_just_its_routes() {
    let fleet = Fleet::setup().start();
    let [full, chat, read] = ["full", "chat", "read"].map(|scope| add(&fleet, scope, scope));
    let nobody = Api { token: Some("iop_0".into()), ..fleet.api.clone() };
    let document = fleet.api.get("/openapi.json").expect(200);
    let mut routes = Vec::from_iter(PAGES.map(|(method, path)| (method.to_owned(), path.to_owned())));
    let parameter = regex::Regex::new(r"\{\w+\}").unwrap();
    for (path, item) in document["paths"].as_object().unwrap() {
        let path = parameter.replace_all(path, "1");
        routes
            .extend(item.as_object().unwrap().keys().map(|method| (method.to_uppercase(), path.to_string())));
    }
    assert!(routes.len() > 45);
    for (method, path) in routes.iter().filter(|(_, path)| path != "/healthz" && path != "/readyz") {
        // A cursor that the feed refuses keeps that stream from opening.
        let status = |api: &Api| api.call(method, path, &[("last-event-id", "999999")], "").status;
        let is_compatible = COMPATIBLE.iter().any(|start| path.starts_with(start));
        let reached = [&full, &chat, &read].map(|api| !matches!(status(api), 401 | 403));
        assert_eq!(
            reached,
            [true, is_compatible, method == "GET" && path != "/v1/tokens"],
            "{method} {path}"
        );
        assert_eq!(status(&nobody), 401, "{method} {path}");
    }
}

#[test]
fn a_read_token_starts_no_probe() {
    let fleet = Fleet::with_profiles("claude: {agent: claude}").fakes(&["claude"]).start();
    let read = add(&fleet, "wall", "read");
    let read_at = |api: &Api| api.get("/v1/usage?target=claude").expect(200)["usage"][0]["read_at"].clone();
    read.get("/v1/usage?refresh=true").expect(403);
    assert_eq!(read_at(&read), Value::Null);
    let probed = read_at(&fleet.api);
    assert!(probed.is_string() && read_at(&read) == probed);
}

#[test]
fn a_chat_token_gets_its_own_functions_and_none_of_the_clis_tools() {
    let fleet = Fleet::with_profiles("claude: {agent: claude, approvals: allow}").fakes(&["claude"]).start();
    let chat = add(&fleet, "app", "chat");
    let ask = |api: &Api, prompt: &str| {
        let tools =
            json!([{"type": "function", "function": {"name": "f", "parameters": {"type": "object"}}}]);
        let body =
            json!({"model": "claude", "messages": [{"role": "user", "content": prompt}], "tools": tools});
        let reply = api.post("/v1/chat/completions", body);
        fleet.api.run(reply.header("x-iop-run").unwrap())
    };
    assert_eq!(ask(&fleet.api, "[[tool echo hi]]")["text"], "done:hi");
    // The fake calls its tool all the same, as a CLI that cannot turn them off would.
    assert_contains(ask(&chat, "[[tool echo hi]]")["error"].to_string(), "its own tools must be off");
    assert_eq!(ask(&chat, "[[call f {}]]")["finish"], "tool_calls");
}

#[test]
fn a_chat_token_sees_no_other_callers_responses_or_keys() {
    let fleet = Fleet::setup().start();
    let (one, other) = (add(&fleet, "one", "chat"), add(&fleet, "other", "chat"));
    let ask = |api: &Api, input: &str| {
        let body = json!({"model": "mock-echo", "input": input}).to_string();
        api.call("POST", "/v1/responses", &[("idempotency-key", "key")], body).expect(200)
    };
    let (owners, ones, others) = (ask(&fleet.api, "secret"), ask(&one, "secret"), ask(&other, "different"));
    assert!(
        owners["id"] != ones["id"] && ones["id"] != others["id"] && ask(&one, "secret")["id"] == ones["id"]
    );

    let reaches = |api: &Api, response: &Value| {
        let (id, item) = (response["id"].as_str().unwrap(), &response["output"][0]["id"]);
        let referring = json!([{"type": "item_reference", "id": item}, {"role": "user", "content": "and?"}]);
        [
            api.get(&format!("/v1/responses/{id}")).status,
            api.post(
                "/v1/responses",
                json!({"model": "mock-echo", "input": "and?", "previous_response_id": id}),
            )
            .status,
            api.post("/v1/responses", json!({"model": "mock-echo", "input": referring})).status,
        ]
    };
    assert_eq!([reaches(&one, &ones), reaches(&fleet.api, &ones)], [[200; 3]; 2]);
    assert_eq!([reaches(&other, &ones), reaches(&one, &owners)], [[404, 400, 400]; 2]);
    fleet.iop(&["remove-token", "one"]).success();
    assert_eq!(reaches(&add(&fleet, "one", "chat"), &ones), [404, 400, 400], "a name is not an identity");
}

#[test]
fn a_token_outlives_a_restart_as_a_digest_and_its_removal_ends_its_streams() {
    let mut fleet =
        Fleet::with_profiles("claude: {agent: claude}").fakes(&["claude"]).edge("data_dir: store").start();
    let (reader, chat) = (add(&fleet, "wall", "read"), add(&fleet, "app", "chat"));
    fleet.edge.restart();
    fleet.wait_online();
    for file in std::fs::read_dir(fleet.path("store")).unwrap() {
        let stored = String::from_utf8_lossy(&std::fs::read(file.unwrap().path()).unwrap()).into_owned();
        assert!(!stored.contains(reader.token.as_ref().unwrap()));
    }
    assert_eq!(
        iop_tests::steady(&fleet.iop(&["tokens"]).success()).lines().nth(1),
        Some("wall  read  [time] ago")
    );
    assert_contains(fleet.api.post("/v1/tokens", json!({"name": "wall"})).text, "there is a token wall");

    let feed = reader.stream("GET", "/v1/events", &[], "");
    let body = json!({"model": "claude", "stream": true, "messages": [{"role": "user", "content": "[[gate never]]"}]});
    let answer = chat.stream("POST", "/v1/chat/completions", &[], body.to_string());
    let run = answer.headers["x-iop-run"].to_str().unwrap().to_owned();
    for name in ["wall", "app"] {
        fleet.iop(&["remove-token", name]).success();
    }
    let removed_at = std::time::Instant::now();
    assert!(feed.chain(answer).all(|event| event.data != "[DONE]"));
    assert!(removed_at.elapsed() < iop_tests::PATIENCE, "the streams ended only as the client gave up");
    wait_until("its call to be cancelled", || fleet.api.run(&run)["state"] == "cancelled");
    reader.get("/v1/runs").expect(401);
    fleet.edge.restart();
    reader.get("/v1/runs").expect(401);
}
