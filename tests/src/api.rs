//! A client of the HTTP API that shares no code with iop's own.

use std::io::{BufRead, BufReader};

use serde_json::{Value, json};
use ureq::http::{HeaderMap, Request, Response};

use crate::{PATIENCE, wait_for};

type Headers<'a> = &'a [(&'a str, &'a str)];

/// Each call waits for an edge that is not listening yet.
#[derive(Clone)]
pub struct Api {
    /// `http://host:port`.
    pub url: String,
    /// Sent as a bearer token.
    pub token: Option<String>,
}

impl Api {
    #[track_caller]
    pub fn get(&self, path: &str) -> Reply {
        self.call("GET", path, &[], "")
    }

    #[track_caller]
    pub fn post(&self, path: &str, body: Value) -> Reply {
        self.call("POST", path, &[], body.to_string())
    }

    #[track_caller]
    pub fn call(&self, method: &str, path: &str, headers: Headers<'_>, body: impl AsRef<[u8]>) -> Reply {
        let (head, body) = self.send(method, path, headers, body.as_ref()).into_parts();
        let text = std::io::read_to_string(body.into_reader()).unwrap();
        Reply { status: head.status.as_u16(), headers: head.headers, text }
    }

    /// A call whose reply is server-sent events. Dropping the stream closes the connection.
    #[track_caller]
    pub fn stream(
        &self,
        method: &str,
        path: &str,
        headers: Headers<'_>,
        body: impl AsRef<[u8]>,
    ) -> EventStream {
        let (head, body) = self.send(method, path, headers, body.as_ref()).into_parts();
        let reader = body.into_reader();
        assert!(head.status.is_success(), "{}: {:?}", head.status, std::io::read_to_string(reader));
        EventStream { headers: head.headers, reader: Box::new(BufReader::new(reader)) }
    }

    /// The id of a new run.
    #[track_caller]
    pub fn submit(&self, request: Value) -> String {
        self.post("/v1/runs", request).expect(201)["id"].as_str().unwrap().to_owned()
    }

    /// The run as it is now.
    #[track_caller]
    pub fn run(&self, id: &str) -> Value {
        self.get(&format!("/v1/runs/{id}")).expect(200)
    }

    /// The run, once it has ended.
    #[track_caller]
    pub fn ended(&self, id: &str) -> Value {
        wait_for("the run to end", || {
            Some(self.get(&format!("/v1/runs/{id}?wait=10")).expect(200))
                .filter(|run| !run["ended_at"].is_null())
        })
    }

    /// A new run, once it has ended.
    #[track_caller]
    pub fn ask(&self, target: &str, prompt: &str) -> Value {
        self.ended(&self.submit(json!({"target": target, "prompt": prompt})))
    }

    #[track_caller]
    pub fn cancel(&self, id: &str) -> Value {
        self.post(&format!("/v1/runs/{id}/cancel"), json!({})).expect(200)
    }

    /// The run's events after the one numbered `after`, as they come.
    #[track_caller]
    pub fn follow(&self, id: &str, after: u64) -> EventStream {
        self.stream("GET", &format!("/v1/runs/{id}/events"), &[("last-event-id", &after.to_string())], "")
    }

    /// All the run's events, once it has ended.
    #[track_caller]
    pub fn events(&self, id: &str) -> Vec<Value> {
        self.follow(id, 0).map(|event| event.json()).collect()
    }

    /// The run's first event of this type, once it has come.
    #[track_caller]
    pub fn first_event(&self, id: &str, kind: &str) -> Value {
        let found = self.follow(id, 0).map(|event| event.json()).find(|event| event["type"] == kind);
        found.unwrap_or_else(|| panic!("no {kind} event came: {:#}", self.run(id)))
    }

    /// The node's entry in `/v1/nodes`, or null.
    #[track_caller]
    pub fn node(&self, alias: &str) -> Value {
        let nodes = self.get("/v1/nodes").expect(200);
        nodes["nodes"]
            .as_array()
            .unwrap()
            .iter()
            .find(|node| node["alias"] == alias)
            .cloned()
            .unwrap_or_default()
    }

    #[track_caller]
    fn send(&self, method: &str, path: &str, headers: Headers<'_>, body: &[u8]) -> Response<ureq::Body> {
        let config = ureq::Agent::config_builder().http_status_as_error(false).proxy(None);
        let agent = config.timeout_global(Some(2 * PATIENCE)).build().new_agent();
        wait_for("the API to listen", || {
            let mut request = Request::builder().method(method).uri(format!("{}{path}", self.url));
            let bearer = self.token.as_ref().map(|token| format!("Bearer {token}"));
            let content_type = (!body.is_empty()).then_some("application/json");
            for (name, value) in [("authorization", bearer.as_deref()), ("content-type", content_type)] {
                if let Some(value) =
                    value.filter(|_| !headers.iter().any(|it| it.0.eq_ignore_ascii_case(name)))
                {
                    request = request.header(name, value);
                }
            }
            request = headers.iter().fold(request, |request, &(name, value)| request.header(name, value));
            let sent = match body {
                [] if method != "POST" => agent.run(request.body(()).unwrap()),
                body => agent.run(request.body(body).unwrap()),
            };
            match sent {
                Err(ureq::Error::Io(error)) if error.kind() == std::io::ErrorKind::ConnectionRefused => None,
                sent => Some(sent.unwrap_or_else(|error| panic!("{method} {path}: {error}"))),
            }
        })
    }
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
}

impl Reply {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| value.to_str().unwrap())
    }

    /// The JSON body, given this status. An empty body is null.
    #[track_caller]
    pub fn expect(&self, status: u16) -> Value {
        assert_eq!(self.status, status, "{:.2000}", self.text);
        if self.text.is_empty() { Value::Null } else { serde_json::from_str(&self.text).unwrap() }
    }
}

/// One server-sent event.
#[derive(Debug, Default)]
pub struct Sse {
    pub id: Option<String>,
    /// The `event:` field.
    pub name: Option<String>,
    pub data: String,
}

impl Sse {
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.data).unwrap()
    }
}

/// Ends where the connection does, cleanly or not, and never yields half an event.
pub struct EventStream {
    pub headers: HeaderMap,
    reader: Box<dyn BufRead + Send>,
}

impl Iterator for EventStream {
    type Item = Sse;

    fn next(&mut self) -> Option<Sse> {
        let (mut event, mut data) = (Sse::default(), Vec::new());
        for line in self.reader.as_mut().lines().map_while(Result::ok) {
            if line.is_empty() && !data.is_empty() {
                return Some(Sse { data: data.join("\n"), ..event });
            }
            let (field, value) = line.split_once(':').unwrap_or_default();
            let value = value.strip_prefix(' ').unwrap_or(value).to_owned();
            match field {
                "id" => event.id = Some(value),
                "event" => event.name = Some(value),
                "data" => data.push(value),
                _ => {}
            }
        }
        None
    }
}

/// The events' types, with each stretch of deltas as one, since deltas are merged at will.
pub fn types_of(events: &[Value]) -> Vec<&str> {
    let mut types: Vec<_> = events.iter().map(|event| event["type"].as_str().unwrap()).collect();
    types.dedup_by(|a, b| a == b && matches!(*a, "delta" | "thinking"));
    types
}

/// All the deltas, joined.
pub fn text_of(events: &[Value]) -> String {
    events
        .iter()
        .filter(|event| event["type"] == "delta")
        .map(|event| event["text"].as_str().unwrap())
        .collect()
}
