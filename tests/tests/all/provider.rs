//! The `provider` adapter, against the fake model API and against servers that misbehave.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::Arc;
use std::thread::JoinHandle;

use base64::prelude::{BASE64_STANDARD, Engine};
use iop_tests::vendor::WAYS;
use iop_tests::{Fleet, Port, Value, assert_contains, json, text_of, types_of};

const KEY: &str = "sk-made-up-0123456789";
const TARGETS: [&str; 2] = ["provider/openai", "provider/anthropic"];

/// Answers one request, and returns its head and body.
pub fn respond(socket: impl Read + Write, response: &str) -> io::Result<(String, Value)> {
    let (mut socket, mut head) = (BufReader::new(socket), String::new());
    while !head.ends_with("\r\n\r\n") && socket.read_line(&mut head)? > 0 {}
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")).unwrap();
    let body = serde_json::from_reader(socket.by_ref().take(length.parse().unwrap()))?;
    socket.get_mut().write_all(response.as_bytes())?;
    Ok((head, body))
}

/// A fleet with `provider/it`, whose server gives `response` once.
fn against(api: &str, response: String) -> (Fleet, JoinHandle<(String, Value)>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/v1/", listener.local_addr().unwrap());
    let server = std::thread::spawn(move || respond(listener.accept().unwrap().0, &response).unwrap());
    let profile = format!("it: {{api: {api}, base_url: '{url}', model: m, api_key_env: MODEL_KEY}}");
    (Fleet::setup().providers(&profile).env("MODEL_KEY", &format!("{KEY}\n")).start(), server)
}

#[test]
fn a_run_has_the_same_events_as_on_a_cli() {
    let (setup, _model) = Fleet::setup().model_api(json!({}));
    let fleet = setup.start();
    for target in TARGETS {
        let run = fleet.api.ask(target, "[[think]] hi");
        let events = fleet.api.events(run["id"].as_str().unwrap());
        assert_eq!(types_of(&events), ["start", "thinking", "delta", "complete"]);
        assert_eq!(text_of(&events), "reply:[[think]] hi");
        assert_eq!(run["usage"], json!({"input_tokens": 10, "output_tokens": 5, "estimated": false}));
    }
}

#[test]
fn failures_have_their_kinds() {
    let (setup, _model) = Fleet::setup().model_api(json!({}));
    let fleet = setup.start();
    let cases = [
        ("http 401", "auth"),
        ("http 429", "rate_limited"),
        ("http 529", "overloaded"),
        ("http 400", "invalid"),
        ("drop", "crashed"),
    ];
    for target in TARGETS {
        for (marker, kind) in cases {
            let run = fleet.api.ask(target, &format!("[[{marker}]]"));
            assert_eq!((&run["state"], &run["error"]["kind"]), (&json!("failed"), &json!(kind)), "{run:#}");
        }
        let late = fleet.api.submit(json!({"target": target, "prompt": "[[hang]]", "timeout_sec": 1}));
        assert_eq!(fleet.api.ended(&late)["error"]["kind"], "timeout");
        let too_fast = WAYS[0].ask(&fleet.api, target, "[[http 429]]");
        assert_eq!((too_fast.status, too_fast.retry_after, too_fast.should_retry), (429, Some(1), true));
    }
}

#[test]
fn a_stream_that_ends_cleanly_but_early_is_a_failure_that_keeps_its_text() {
    let chunk = json!({"choices": [{"delta": {"content": "half"}}]});
    let (fleet, _) = against(
        "openai",
        format!("HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\r\ndata: {chunk}\n\n"),
    );
    let run = fleet.api.ask("it", "hi");
    assert_eq!((&run["error"]["kind"], &run["text"]), (&json!("crashed"), &json!("half")), "{run:#}");
}

#[test]
fn everything_is_passed_on_in_the_providers_words_and_the_key_is_never_shown() {
    let schema = json!({"type": "object", "required": ["a"]});
    let image = json!({"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}});
    let way = WAYS[0];
    let call = json!({"id": "c1", "name": "weather", "input": {"city": "Seoul"}});
    let mut body = way.with_result(
        way.with_tool(way.with_system(way.body("it", &["look"]), "be brief")),
        &call,
        "sunny",
    );
    body["messages"][1]["content"] = json!([{"type": "text", "text": "look"}, image]);
    body["response_format"] =
        json!({"type": "json_schema", "json_schema": {"name": "n", "schema": schema, "strict": true}});
    (body["tool_choice"], body["temperature"], body["stop"]) = (json!("required"), json!(0.5), json!("END"));

    for (api, path, header) in
        [("openai", "chat/completions", "authorization: Bearer"), ("anthropic", "messages", "x-api-key:")]
    {
        let error = json!({"error": {"message": format!("Incorrect API key: {KEY}")}});
        let (fleet, server) = against(api, format!("HTTP/1.1 401 Unauthorized\r\n\r\n{error}"));
        let answer = way.send(&fleet.api, &body);
        assert_eq!(answer.failure(502, "auth"), "provider/it: HTTP 401: Incorrect API key: [the key]");
        assert!(!(fleet.nodes[0].stderr() + &fleet.edge.stderr()).contains(KEY));

        let (head, sent) = server.join().unwrap();
        assert_contains(&head, &format!("POST /v1/{path} "));
        assert_contains(&head, &format!("{header} {KEY}"));
        insta::assert_snapshot!(format!("{api}_request"), format!("{sent:#}"));
    }
}

#[test]
fn a_missing_key_or_server_is_named() {
    let port = Port::reserve();
    let profile = format!("api: openai, base_url: 'http://{}/v1', model: m", port.address());
    let fleet = Fleet::setup()
        .providers(&format!("{{down: {{{profile}}}, keyless: {{{profile}, api_key_env: NO_KEY}}}}"))
        .start();
    assert_contains(WAYS[0].ask(&fleet.api, "down", "hi").failure(503, "overloaded"), &port.address());
    assert_contains(WAYS[0].ask(&fleet.api, "keyless", "hi").failure(502, "auth"), "`api_key_env`");
    for target in ["down", "keyless"] {
        let id = WAYS[0].ask(&fleet.api, target, "hi").run.unwrap();
        assert_eq!(fleet.api.run(&id)["error"]["code"], "not_started");
    }
}

#[test]
fn https_needs_a_certificate_that_the_roots_vouch_for() {
    let made = || rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let (own, other) = (made(), made());
    let key = rustls::pki_types::PrivatePkcs8KeyDer::from(own.signing_key.serialize_der());
    #[allow(deprecated, reason = "ring is the only provider in this build")]
    let config = rustls::ServerConfig::builder()
        .with_no_client_auth()
        .with_single_cert(vec![own.cert.der().clone()], key.into());
    let config = Arc::new(config.unwrap());
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let profile =
        format!("it: {{api: openai, base_url: 'https://{}', model: m}}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for socket in listener.incoming().take(2) {
            let session = rustls::ServerConnection::new(config.clone()).unwrap();
            let chunk = json!({"choices": [{"delta": {"content": "secure"}, "finish_reason": "stop"}]});
            let response = format!("HTTP/1.1 200 OK\r\n\r\ndata: {chunk}\n\ndata: [DONE]\n\n");
            let _ = respond(rustls::StreamOwned::new(session, socket.unwrap()), &response);
        }
    });

    let ask_trusting = |root: &rcgen::Certificate| {
        let setup = Fleet::setup().providers(&profile);
        let pem = format!(
            "-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n",
            BASE64_STANDARD.encode(root.der())
        );
        let roots = setup.sandbox().write("roots.pem", pem);
        setup.env("SSL_CERT_FILE", roots.to_str().unwrap()).start().api.ask("it", "hi")
    };
    assert_eq!(ask_trusting(&own.cert)["text"], "secure");
    assert_contains(ask_trusting(&other.cert)["error"]["message"].as_str().unwrap(), "certificate");
}

#[test]
fn an_effort_and_the_image_of_a_result_are_passed_on_and_a_stop_sequence_comes_back() {
    let (way, url) = (WAYS[2], "https://example.com/a.png");
    let mut body =
        way.with_result(way.body("it", &["look"]), &json!({"id": "c", "name": "f", "input": {}}), "");
    body["messages"][2]["content"][0]["content"] =
        json!([{"type": "image", "source": {"type": "url", "url": url}}]);
    body["output_config"] = json!({"effort": "minimal"});
    let events = [
        json!({"type": "message_delta", "delta": {"stop_reason": "stop_sequence", "stop_sequence": "END"}}),
        json!({"type": "message_stop"}),
    ];
    let stream = events.map(|event| format!("data: {event}\n\n")).concat();
    for (api, image, effort, level) in [
        ("anthropic", "/messages/2/content/0/content/0/source/url", "/output_config/effort", "low"),
        ("openai", "/messages/3/content/0/image_url/url", "/reasoning_effort", "minimal"),
    ] {
        let (fleet, server) =
            against(api, format!("HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\r\n{stream}"));
        let answer = way.send(&fleet.api, &body);
        let (_, sent) = server.join().unwrap();
        assert_eq!(
            (sent.pointer(image), sent.pointer(effort)),
            (Some(&json!(url)), Some(&json!(level))),
            "{sent:#}"
        );
        assert_eq!(answer.stop_sequence.as_deref(), (api == "anthropic").then_some("END"));
    }
}
