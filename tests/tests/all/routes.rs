//! iop's own HTTP routes.

use std::io::{Read, Write};
use std::net::TcpStream;

use iop::limits::{BODY_BYTES_MAX, UNAUTHENTICATED_MAX};
use iop_tests::{
    API_TOKEN, Api, Fleet, NODE, PATIENCE, Reply, Value, assert_contains, json, text_of, types_of,
};

fn claude() -> Fleet {
    Fleet::with_profiles("claude: {agent: claude, approvals: ask}").fakes(&["claude"]).start()
}

fn gated(fleet: &Fleet) -> String {
    fleet
        .api
        .submit(json!({"target": "claude", "prompt": format!("[[gate {}]]", fleet.path("gate").display())}))
}

/// The error's message, given its status and kind.
#[track_caller]
fn refusal(reply: &Reply, status: u16, kind: &str) -> String {
    let body = reply.expect(status);
    let message = body["error"]["message"].as_str().unwrap();
    assert_eq!(body, json!({"error": {"kind": kind, "message": message}}));
    assert_eq!(reply.header("content-type"), Some("application/json"));
    message.to_owned()
}

fn get(fleet: &Fleet, path: &str) -> TcpStream {
    let mut socket = TcpStream::connect(fleet.api_port.address()).unwrap();
    socket.write_all(format!("GET {path} HTTP/1.1\r\nx-api-key: {API_TOKEN}\r\n\r\n").as_bytes()).unwrap();
    socket
}

/// What the socket gives until `end` has come, or until it closes.
pub fn read_until(socket: &mut TcpStream, end: &str) -> String {
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    let (mut bytes, mut byte) = (Vec::new(), [0]);
    while !bytes.ends_with(end.as_bytes()) && socket.read(&mut byte).unwrap() == 1 {
        bytes.extend(byte);
    }
    String::from_utf8(bytes).unwrap()
}

const LAST_CHUNK: &str = "\r\n0\r\n\r\n";

#[test]
fn every_route_but_health_needs_the_token() {
    let fleet = Fleet::setup().start();
    let stranger = Api { token: None, ..fleet.api.clone() };
    for (path, item) in fleet.api.get("/openapi.json").expect(200)["paths"].as_object().unwrap() {
        for method in item.as_object().unwrap().keys() {
            let reply = stranger.call(&method.to_uppercase(), &path.replace(['{', '}'], ""), &[], "");
            assert_eq!(
                reply.status,
                if path == "/healthz" || path == "/readyz" { 200 } else { 401 },
                "{method} {path}"
            );
        }
    }
    let status = |headers: &[(&str, &str)]| stranger.call("GET", "/v1/nodes", headers, "").status;
    assert_eq!(status(&[("authorization", &format!("bearer {API_TOKEN}"))]), 200);
    assert_eq!(status(&[("authorization", "Bearer other"), ("x-api-key", API_TOKEN)]), 200);
    assert_eq!(status(&[("x-api-key", &API_TOKEN[1..])]), 401);
    assert_eq!(status(&[("x-api-key", &format!("{NODE}-token"))]), 401);
    refusal(&stranger.get("/nowhere"), 401, "unauthorized");
}

#[test]
fn one_request_with_the_token_does_not_vouch_for_the_next() {
    let fleet = Fleet::setup().start();
    let mut socket = get(&fleet, "/v1/runs");
    read_until(&mut socket, "[]}");
    socket.write_all(b"GET /v1/runs HTTP/1.1\r\n\r\n").unwrap();
    assert_contains(read_until(&mut socket, "\r\n"), "401");
}

#[test]
fn bad_requests_get_json_that_names_the_cause() {
    let fleet = Fleet::setup().start();
    let api = &fleet.api;
    let submit = |body: &str| api.call("POST", "/v1/runs", &[], body);
    let invalid = [
        (submit(""), "JSON object"),
        (submit(r#"["mock-echo", "hi"]"#), "JSON object"),
        (submit(r#"{"target": "mock-echo", "prompt": "hi""#), "not valid JSON"),
        (submit(r#"{"target": "mock-echo", "prompt": "hi"} x"#), "not valid JSON"),
        (submit(r#"{"target": "mock-echo"}"#), "`prompt`"),
        (submit(r#"{"target": "mock-echo", "prompt": "hi", "agentik": false}"#), "`agentik`"),
        (submit(r#"{"target": "mock-echo", "prompt": "hi", "agentic": "no"}"#), "`agentic`"),
        (submit(r#"{"target": "mock-echo", "prompt": "hi", "timeout_sec": -1}"#), "`timeout_sec`"),
        (api.get("/v1/runs?limit=many"), "limit"),
        (api.get("/v1/runs?limt=1"), "`limt`"),
        (api.get("/v1/runs/x?wait=-1"), "`wait`"),
        (api.get("/v1/runs/x?wait=inf"), "`wait`"),
        (api.get("/v1/runs/%ff"), "UTF-8"),
        (api.get("/v1/usage?refresh=maybe"), "refresh"),
        (api.call("GET", "/v1/runs/x/events", &[("last-event-id", "x")], ""), "Last-Event-ID"),
    ];
    for (reply, cause) in invalid {
        assert_contains(refusal(&reply, 400, "invalid"), cause);
    }
    for path in ["/v1/run", "/v1/runs/x", "/v1/runs/x?wait=1", "/v1/runs/x/events", "/v1/usage?node=x"] {
        refusal(&api.get(path), 404, "not_found");
    }
    assert_contains(
        refusal(&submit(r#"{"target": "x", "prompt": "hi"}"#), 404, "not_found"),
        "mock/mock-echo",
    );
    let wrong_method = api.call("DELETE", "/v1/runs", &[], "");
    refusal(&wrong_method, 405, "invalid");
    assert_contains(wrong_method.header("allow").unwrap(), "POST");
    assert_contains(refusal(&submit(&" ".repeat(BODY_BYTES_MAX + 1)), 413, "too_large"), "16 MiB");
    assert_eq!(api.get("/v1/runs").expect(200), json!({"runs": []}));
}

#[test]
fn a_body_is_taken_as_curl_and_editors_send_it() {
    let fleet = Fleet::setup().start();
    let body = "\u{feff}{\r\n\"target\": \"mock-echo\", \"prompt\": \"hi\", \"agentic\": null, \"metadata\": {\"a\": 1}}\r\n";
    let reply =
        fleet.api.call("POST", "/v1/runs", &[("content-type", "application/x-www-form-urlencoded")], body);
    let run = fleet.api.get(reply.header("location").unwrap()).expect(200);
    assert_eq!(
        (&run["id"], &run["agentic"], &run["metadata"]),
        (&reply.expect(201)["id"], &json!(true), &json!({"a": 1}))
    );
}

#[test]
fn a_key_gives_one_run_and_its_stream_can_be_resumed_by_asking_again() {
    let fleet = Fleet::setup().start();
    let body = json!({"target": "mock-echo", "prompt": "a\n\ndata: b"}).to_string();
    let (key, accept) = (("idempotency-key", "k"), ("accept", "text/event-stream"));
    let stream = fleet.api.stream("POST", "/v1/runs", &[key, accept], &body);
    let id = stream.headers["x-iop-run"].to_str().unwrap().to_owned();
    assert_eq!(stream.headers["x-accel-buffering"], "no");
    let events: Vec<_> = stream
        .inspect(|event| assert_eq!(event.id, Some(event.json()["seq"].to_string())))
        .map(|event| event.json())
        .collect();
    assert_eq!(
        (types_of(&events), text_of(&events).as_str()),
        (vec!["start", "delta", "complete"], "a\n\ndata: b")
    );

    assert_eq!(fleet.api.call("POST", "/v1/runs", &[key], &body).expect(200)["id"], id);
    let resumed = fleet.api.stream("POST", "/v1/runs", &[key, accept, ("last-event-id", "1")], &body);
    assert_eq!(resumed.map(|event| event.json()).collect::<Vec<_>>(), events[1..]);
    let by_query = fleet.api.stream("GET", &format!("/v1/runs/{id}/events?after=2"), &[], "");
    assert_eq!(by_query.map(|event| event.json()).collect::<Vec<_>>(), events[2..]);
    assert_eq!(fleet.api.follow(&id, 3).count() + fleet.api.follow(&id, u64::MAX).count(), 0);
}

#[test]
fn a_key_is_refused_for_a_request_that_differs_in_any_field() {
    let fleet = Fleet::setup().start();
    let submit =
        |body: &Value| fleet.api.call("POST", "/v1/runs", &[("idempotency-key", "k")], body.to_string());
    // A number that only an exact parser reads back from the store as it was.
    let first = json!({"target": "mock-echo", "prompt": "a", "system": "b", "metadata": 0.21291890726713458});
    let id = submit(&first).expect(201)["id"].clone();
    assert_eq!(submit(&first).expect(200)["id"], id);

    let changes = json!({
        "prompt": "c", "system": null, "node": "other", "agentic": false,
        "conversation": "c", "cwd": "c", "timeout_sec": 5, "metadata": 1,
    });
    for (field, value) in changes.as_object().unwrap() {
        let mut other = first.clone();
        other[field] = value.clone();
        refusal(&submit(&other), 409, "conflict");
    }
}

#[test]
fn runs_are_listed_newest_first_in_pages() {
    let fleet = Fleet::setup().start();
    let ids =
        ["a", "b", "c"].map(|prompt| fleet.api.submit(json!({"target": "mock-echo", "prompt": prompt})));
    let prompts = |query: &str| -> Vec<Value> {
        let page = fleet.api.get(&format!("/v1/runs?{query}")).expect(200);
        page["runs"].as_array().unwrap().iter().map(|run| run["prompt"].clone()).collect()
    };
    assert_eq!(prompts("limit=2"), ["c", "b"]);
    assert_eq!(prompts(&format!("limit=99999&before={}", ids[1])), ["a"]);
}

#[test]
fn a_wait_that_runs_out_gives_the_open_run_and_a_quiet_stream_is_kept_alive() {
    let fleet = claude();
    let id = gated(&fleet);
    let mut socket = get(&fleet, &format!("/v1/runs/{id}/events"));
    read_until(&mut socket, "event: delta");
    assert_contains(read_until(&mut socket, ": keep-alive"), ": keep-alive");
    assert_eq!(fleet.api.get(&format!("/v1/runs/{id}?wait=0.05")).expect(200)["state"], "running");
    fleet.write("gate", "");
    assert_eq!(fleet.api.get(&format!("/v1/runs/{id}?wait=1e15")).expect(200)["state"], "complete");
    let rest = read_until(&mut socket, LAST_CHUNK);
    assert!(rest.contains("event: complete") && rest.ends_with(LAST_CHUNK), "{rest}");
}

#[test]
fn a_stream_that_the_edge_leaves_does_not_look_complete() {
    let mut fleet = claude();
    let mut socket = get(&fleet, &format!("/v1/runs/{}/events", gated(&fleet)));
    read_until(&mut socket, "event: delta");
    fleet.edge.terminate().success();
    let rest = read_until(&mut socket, LAST_CHUNK);
    assert!(!rest.ends_with(LAST_CHUNK) && !rest.contains("event: error"), "{rest}");
}

#[test]
fn idle_strangers_make_room_and_do_not_push_out_a_client() {
    let fleet = Fleet::setup().start();
    let mut client = get(&fleet, "/v1/runs");
    read_until(&mut client, "[]}");
    let mut idle: Vec<_> =
        (0..=UNAUTHENTICATED_MAX).map(|_| TcpStream::connect(fleet.api_port.address()).unwrap()).collect();
    assert_eq!(read_until(&mut idle[0], "never"), "");
    assert_eq!(fleet.api.ask("mock-echo", "hi")["text"], "hi");
    // The newest stranger outlasts the crowd, but not its time.
    assert_eq!(read_until(idle.last_mut().unwrap(), "never"), "");
    write!(client, "GET /v1/runs HTTP/1.1\r\nx-api-key: {API_TOKEN}\r\n\r\n").unwrap();
    assert_contains(read_until(&mut client, "\r\n"), "200");
}

#[test]
fn metrics_count_runs_and_nodes() {
    let fleet = claude();
    fleet.api.ask("mock-echo", "hi");
    fleet.api.first_event(&gated(&fleet), "start");
    let metrics = fleet.api.get("/metrics").text;
    for line in [
        "iop_runs_running 1",
        "iop_runs_queued 0",
        "iop_runs_ended_total{state=\"complete\"} 1",
        "iop_node_online{node=\"local-node\"} 1",
    ] {
        assert_contains(&metrics, &format!("\n{line}\n"));
    }
}

/// Whether `value` fits `schema`, with no field that the schema leaves out.
fn fits(document: &Value, schema: &Value, value: &Value) -> bool {
    if let Some(reference) = schema["$ref"].as_str() {
        return fits(document, document.pointer(&reference[1..]).unwrap(), value);
    }
    let all = |list: &Value| list.as_array().cloned().unwrap_or_default();
    if schema["oneOf"].is_array() {
        let with_shared_fields = |mut choice: Value| {
            for (name, field) in schema["properties"].as_object().into_iter().flatten() {
                choice["properties"].as_object_mut().unwrap().entry(name).or_insert(field.clone());
            }
            choice
        };
        return all(&schema["oneOf"])
            .into_iter()
            .filter(|choice| fits(document, &with_shared_fields(choice.clone()), value))
            .count()
            == 1;
    }
    let is = |kind: &Value| match kind.as_str() {
        Some("null") => value.is_null(),
        Some("boolean") => value.is_boolean(),
        Some("integer") => value.is_u64(),
        Some("number") => value.is_number(),
        Some("string") => value.is_string(),
        Some("array") => value.is_array(),
        Some("object") => value.is_object(),
        _ => kind.is_null(),
    };
    let mut fields = value.as_object().filter(|_| schema["properties"].is_object()).into_iter().flatten();
    (is(&schema["type"]) || all(&schema["type"]).iter().any(is))
        && schema.get("const").is_none_or(|only| only == value)
        && schema.get("enum").is_none_or(|choices| all(choices).contains(value))
        && all(&schema["required"]).iter().all(|name| value.get(name.as_str().unwrap()).is_some())
        && all(value).iter().all(|item| fits(document, &schema["items"], item))
        && fields
            .all(|(name, field)| schema["properties"].get(name).is_some_and(|it| fits(document, it, field)))
}

#[test]
fn replies_are_as_the_openapi_document_says() {
    let fleet = claude();
    let api = &fleet.api;
    let document = api.get("/openapi.json").expect(200);
    let check = |method: &str, route: &str, path: &str, body: &str| {
        let reply = api.call(method, path, &[], body);
        let response =
            &document["paths"][route][method.to_lowercase()]["responses"][reply.status.to_string()];
        let (schema, value) =
            (&response["content"]["application/json"]["schema"], reply.expect(reply.status));
        assert!(schema.is_object() && fits(&document, schema, &value), "{method} {path}: {value:#}");
        value
    };

    let run =
        check("POST", "/v1/runs", "/v1/runs", r#"{"target": "claude", "prompt": "[[think]] [[tool ls]]"}"#);
    let id = run["id"].as_str().unwrap();
    let approval = api.first_event(id, "approval");
    let path = format!("/v1/runs/{id}/approvals/{}", approval["id"].as_str().unwrap());
    check("POST", "/v1/runs/{id}/approvals/{approval}", &path, r#"{"allow": true}"#);
    refusal(&api.post(&path, json!({"allow": false})), 409, "conflict");
    check("GET", "/v1/runs/{id}", &format!("/v1/runs/{id}?wait=60"), "");
    check("POST", "/v1/runs/{id}/cancel", &format!("/v1/runs/{id}/cancel"), "");
    check("GET", "/v1/usage", "/v1/usage?target=&node=&refresh=true", "");
    let failed = api.ask("claude", "[[http 429]]");
    for event in api.events(id).into_iter().chain(api.events(failed["id"].as_str().unwrap())) {
        assert!(fits(&document, &document["components"]["schemas"]["Event"], &event), "{event}");
    }
    check("POST", "/v1/nodes", "/v1/nodes", r#"{"alias": "laptop"}"#);
    for path in ["/v1/runs", "/v1/nodes", "/v1/usage", "/healthz"] {
        check("GET", path, path, "");
    }
    check("DELETE", "/v1/nodes/{alias}", "/v1/nodes/laptop", "");
    assert_eq!(api.node("laptop"), Value::Null);
    assert!(!fits(&document, &document["components"]["schemas"]["Run"], &approval));
}

#[test]
fn a_whole_number_may_have_a_zero_fraction() {
    let fleet = Fleet::setup().start();
    let submit = |seconds: &str| {
        let body = format!(r#"{{"target": "mock-echo", "prompt": "\" 1.0 ", "timeout_sec": {seconds}}}"#);
        fleet.api.call("POST", "/v1/runs", &[], body)
    };
    let run = submit("60.0").expect(201);
    assert_eq!((&run["prompt"], &run["options"]["timeout_sec"]), (&json!("\" 1.0 "), &json!(60)));
    submit("60.05").expect(400);
}
