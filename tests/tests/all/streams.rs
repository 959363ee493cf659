//! A run's events reach their reader whole, and at once.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use iop_fake_clis::answer;
use iop_tests::{Api, Fleet, NODE, Relay, json, text_of, types_of};

#[test]
fn twenty_thousand_deltas_survive_a_dropped_reader_and_a_cut_link() {
    let mut fleet = Fleet::with_profiles("claude: {agent: claude}").fakes(&["claude"]).build();
    let relay = Relay::to(fleet.link_port.address());
    fleet.dial(NODE, &relay.address);
    fleet.start();
    let prompt = "[[flood 20000]] [[gate open]]";
    let id = fleet.api.submit(json!({"target": "cli/claude", "prompt": prompt}));

    let mut events = Vec::new();
    let mut reader = fleet.api.follow(&id, 0);
    while !text_of(&events).contains(" 100") {
        events.push(reader.next().unwrap().json());
    }
    drop(reader);
    relay.cut();
    std::fs::write(fleet.workspace().join("open"), "").unwrap();

    events.extend(fleet.api.follow(&id, events.len() as u64).map(|event| event.json()));
    assert_eq!(types_of(&events), ["start", "delta", "complete"]);
    assert!(Some(text_of(&events)) == answer(prompt), "the text differs");
}

const PROXY_READ_TIMEOUT: Duration = Duration::from_secs(10);

/// Serves one request as nginx would: it holds the reply back until its end, unless the reply
/// says not to, and gives up on an upstream that is quiet for too long.
fn behind_proxy(fleet: &Fleet) -> Api {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let api = Api { url: format!("http://{}", listener.local_addr().unwrap()), ..fleet.api.clone() };
    let upstream = fleet.api_port.address();
    std::thread::spawn(move || {
        let (mut client, mut upstream) =
            (listener.accept().unwrap().0, TcpStream::connect(upstream).unwrap());
        upstream.set_read_timeout(Some(PROXY_READ_TIMEOUT)).unwrap();
        let (mut from, mut to) = (client.try_clone().unwrap(), upstream.try_clone().unwrap());
        std::thread::spawn(move || std::io::copy(&mut from, &mut to));

        let (mut held, mut buffer, mut buffering) = (Vec::new(), [0; 4096], true);
        while let Ok(length @ 1..) = upstream.read(&mut buffer) {
            held.extend(&buffer[..length]);
            buffering &= !String::from_utf8_lossy(&held).to_lowercase().contains("x-accel-buffering: no");
            if !buffering && client.write_all(&std::mem::take(&mut held)).is_err() {
                break;
            }
        }
        client.write_all(&held).ok();
        client.shutdown(std::net::Shutdown::Both).ok();
    });
    api
}

#[test]
fn streams_pass_a_buffering_proxy_at_once_and_outlast_its_timeout() {
    let fleet = Fleet::with_profiles("claude: {agent: claude}").fakes(&["claude"]).start();
    let routes =
        [("/v1/runs", "\"complete\""), ("/v1/chat/completions", "[DONE]"), ("/v1/messages", "message_stop")];
    std::thread::scope(|scope| {
        for (n, (path, ending)) in routes.into_iter().enumerate() {
            let (api, gate) = (behind_proxy(&fleet), fleet.path(&format!("gate-{n}")));
            let prompt = format!("[[gate {}]] [[slow {}]]", gate.display(), PROXY_READ_TIMEOUT.as_secs() + 1);
            let body = match path {
                "/v1/runs" => json!({"target": "cli/claude", "prompt": prompt}),
                _ => json!({
                    "model": "cli/claude", "stream": true, "max_tokens": 100,
                    "messages": [{"role": "user", "content": prompt}],
                }),
            };
            scope.spawn(move || {
                let mut events =
                    api.stream("POST", path, &[("accept", "text/event-stream")], body.to_string());
                assert!(events.any(|event| event.data.contains("\"reply:")), "{path}");
                std::fs::write(gate, "").unwrap();
                assert!(events.any(|event| event.data.contains(ending)), "{path}");
            });
        }
    });
}

#[test]
fn a_reader_who_has_had_the_ending_is_told_not_to_ask_again() {
    let fleet = Fleet::setup().start();
    let id = fleet.api.ask("mock-echo", "hello")["id"].as_str().unwrap().to_owned();
    let last = fleet.api.events(&id).len();
    let status = |seen: usize| {
        fleet
            .api
            .call("GET", &format!("/v1/runs/{id}/events"), &[("Last-Event-ID", &seen.to_string())], "")
            .status
    };
    assert_eq!([last - 1, last, last + 1].map(status), [200, 204, 204]);
}
