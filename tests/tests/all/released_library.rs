//! A program written against the first release of `iop::run` and `iop::usage`.
//!
//! It builds their types field by field and matches them with no wildcard, so a new field or variant
//! fails to compile here. Do not adapt it: such a change would break users' programs in the same way.

use std::collections::BTreeSet;

use iop::run::{
    Abilities, Answer, Approvals, AttemptId, Body, Completion, ErrorKind, Event, Failure, Finish, Function,
    Message, NodeStatus, Outcome, Part, Request, Role, Run, RunId, Sampling, State, Target, TokenUsage,
    ToolChoice,
};
use iop::usage::{AccountUsage, QuotaError, Reading, Source, Window};
use iop_tests::vendor::WAYS;
use iop_tests::{Fleet, NODE, json};
use serde_json::from_value;

use crate::fake_agents::with_claude;

fn request(target: &str, prompt: &str) -> Request {
    Request {
        target: target.to_owned(),
        prompt: prompt.to_owned(),
        node: Some(NODE.to_owned()),
        agentic: true,
        system: Some("Be brief.".to_owned()),
        conversation: None,
        cwd: None,
        timeout_sec: Some(120),
        metadata: Some(json!({"job": [1, "two"]})),
        history: Vec::new(),
        functions: Vec::new(),
        tool_choice: ToolChoice::Auto,
        response_schema: None,
        response_strict: false,
        sampling: Sampling { max_tokens: None, temperature: None, top_p: None, stop: Vec::new() },
        fail_fast: false,
    }
}

/// Sends the fields that `POST /v1/runs` takes.
fn submit(fleet: &Fleet, request: &Request) -> RunId {
    let mut body = json!(request);
    let taken =
        ["target", "prompt", "node", "agentic", "system", "conversation", "cwd", "timeout_sec", "metadata"];
    body.as_object_mut().unwrap().retain(|key, _| taken.contains(&key.as_str()));
    from_value::<Run>(fleet.api.post("/v1/runs", body).expect(201)).unwrap().id
}

fn ended(fleet: &Fleet, id: &RunId) -> Run {
    from_value(fleet.api.ended(&id.0)).unwrap()
}

fn events<'a>(fleet: &'a Fleet, id: &'a RunId) -> impl Iterator<Item = Body> + 'a {
    fleet.api.follow(&id.0, 0).zip(1..).map(move |(event, number)| {
        let Event { run, seq, body, at: _ } = serde_json::from_str(&event.data).unwrap();
        assert_eq!((&run, seq), (id, number));
        body
    })
}

fn type_of(body: &Body) -> &'static str {
    match body {
        Body::Start => "start",
        Body::Delta { text: _ } => "delta",
        Body::Reset => "reset",
        Body::Thinking { text: _ } => "thinking",
        Body::ToolCall { id: _, name: _, input: _, caller: _ } => "tool_call",
        Body::ToolResult { id: _, output: _, failed: _ } => "tool_result",
        Body::Approval { id: _, tool: _, input: _ } => "approval",
        Body::ApprovalResult { id: _, allowed: _ } => "approval_result",
        Body::Notice { message: _ } => "notice",
        Body::Complete { text: _, finish: Finish::Stop | Finish::Length | Finish::ToolCalls, usage: _ } => {
            "complete"
        }
        Body::Error(Failure { kind: _, message: _, resets_at: _ }) => "error",
    }
}

fn name_of(kind: ErrorKind) -> &'static str {
    match kind {
        ErrorKind::Invalid => "invalid",
        ErrorKind::Unsupported => "unsupported",
        ErrorKind::Quota => "quota",
        ErrorKind::RateLimited => "rate_limited",
        ErrorKind::Auth => "auth",
        ErrorKind::Crashed => "crashed",
        ErrorKind::Interrupted => "interrupted",
        ErrorKind::Cancelled => "cancelled",
        ErrorKind::Overloaded => "overloaded",
        ErrorKind::Unavailable => "unavailable",
        ErrorKind::Timeout => "timeout",
        ErrorKind::Agent => "agent",
    }
}

#[test]
fn a_run_and_the_list_of_runs_are_read_whole() {
    let fleet = with_claude("").start();
    let request = request("cli/claude", "hello");
    let id = submit(&fleet, &request);
    let run = ended(&fleet, &id);
    let expected = Run {
        id,
        state: State::Complete,
        target: request.target,
        node: request.node,
        agentic: true,
        conversation: None,
        prompt: request.prompt,
        text: "reply:hello".to_owned(),
        finish: Some(Finish::Stop),
        error: None,
        usage: Some(TokenUsage { input_tokens: 10, output_tokens: 5, estimated: false }),
        metadata: request.metadata,
        created_at: run.created_at,
        started_at: Some(run.started_at.unwrap()),
        ended_at: Some(run.ended_at.unwrap()),
        waiting_for: None,
    };
    assert_eq!(run, expected);
    assert_eq!(
        from_value::<Vec<Run>>(fleet.api.get("/v1/runs").expect(200)["runs"].take()).unwrap(),
        [expected]
    );
}

#[test]
fn every_type_of_event_is_read() {
    let fleet = with_claude("approvals: ask").start();
    let mut seen = BTreeSet::new();
    for prompt in ["[[think]] [[tool make]]", "[[drop]]", "[[exit 1]]"] {
        let (id, mut answer) = (submit(&fleet, &request("claude", prompt)), Answer::default());
        for body in events(&fleet, &id) {
            if let Body::Approval { id: approval, .. } = &body {
                fleet
                    .api
                    .post(&format!("/v1/runs/{id}/approvals/{approval}"), json!({"allow": true}))
                    .expect(200);
            }
            answer.apply(&body);
            seen.insert(type_of(&body));
        }
        assert_eq!(answer.so_far(), ended(&fleet, &id).text);
    }
    let all =
        "approval approval_result complete delta error notice reset start thinking tool_call tool_result";
    assert_eq!(seen, all.split(' ').collect());
}

#[test]
fn a_call_of_the_callers_function_is_read() {
    let (setup, _model) = Fleet::setup().model_api(json!({}));
    let (fleet, way) = (setup.start(), WAYS[0]);
    let body = way.with_tool(way.body("provider/anthropic", &[r#"[[call weather {"city":"Seoul"}]]"#]));
    let reply = way.send(&fleet.api, &body);
    let (id, call) = (RunId(reply.run.unwrap()), reply.calls[0]["id"].as_str().unwrap().to_owned());
    let expected = Body::ToolCall {
        id: call,
        name: "weather".to_owned(),
        input: json!({"city": "Seoul"}),
        caller: true,
    };
    assert_eq!(events(&fleet, &id).find(|body| type_of(body) == "tool_call"), Some(expected));
    assert_eq!(ended(&fleet, &id).finish, Some(Finish::ToolCalls));
}

#[test]
fn errors_and_quota_are_read() {
    let fleet = with_claude("").start();
    // The last one leaves the account spent.
    let cases = [("[[overflow]]", "invalid"), ("[[exit 1]]", "crashed"), ("[[http 429]]", "quota")];
    for (prompt, kind) in cases {
        let id = submit(&fleet, &request("claude", prompt));
        let run = ended(&fleet, &id);
        let failure = run.error.unwrap();
        assert_eq!((run.state, name_of(failure.kind)), (State::Failed, kind), "{failure}");
        assert_eq!(failure.resets_at.is_some(), kind == "quota");
        assert_eq!(events(&fleet, &id).last(), Some(Body::Error(failure)));
    }

    let mut reply = fleet.api.get("/v1/usage?target=cli/claude").expect(200);
    let AccountUsage {
        node,
        target,
        source: Some(Source::Request | Source::Screen | Source::Run),
        read_at: Some(_),
        windows,
        raw: _,
        error: None,
        readable: true,
        spent_until: _,
        input_tokens: 10,
        output_tokens: _,
        last_quota_error: Some(QuotaError { at: _, message: _ }),
    } = from_value(reply["usage"][0].clone()).unwrap()
    else {
        panic!("{:#}", reply["usage"].take());
    };
    assert_eq!((node.as_str(), target.as_str()), (NODE, "cli/claude"));
    let Window { label, remaining_percent: _, resets: _, resets_at, minutes, model: _ } = &windows[0];
    assert!(!label.is_empty() && resets_at.is_some() && minutes.is_some(), "{windows:?}");
}

#[test]
fn a_node_and_its_targets_are_read() {
    let fleet = with_claude("").start();
    let node: NodeStatus = from_value(fleet.api.node(NODE)).unwrap();
    let expected = NodeStatus {
        alias: NODE.to_owned(),
        online: true,
        version: Some(iop::VERSION.to_owned()),
        running: 0,
        targets: node.targets.clone(),
        error: None,
    };
    assert_eq!(node, expected);
    let claude = node.targets.into_iter().find(|target| target.answers_to("cli/claude")).unwrap();
    let abilities = Abilities {
        chat: true,
        conversations: true,
        functions: true,
        model_api: false,
        shared_process: false,
        quota: true,
    };
    let cli_version = claude.cli_version.clone();
    assert_eq!(
        claude,
        Target { name: "cli/claude".to_owned(), serves: None, model: None, cli_version, abilities }
    );
}

/// These are in no reply, but a program may keep them as JSON of its own.
#[test]
fn a_request_with_history_keeps_its_json() {
    let parts = vec![
        Part::Text { text: "Rain?".to_owned() },
        Part::Image { url: "data:,".to_owned() },
        Part::Call { id: "c".to_owned(), name: "weather".to_owned(), input: json!({}) },
        Part::Result { id: "c".to_owned(), output: "wet".to_owned(), failed: false },
    ];
    for part in &parts {
        let expected = match part {
            Part::Text { text } => json!({"type": "text", "text": text}),
            Part::Image { url } => json!({"type": "image", "url": url}),
            Part::Call { id, name, input } => json!({"type": "call", "id": id, "name": name, "input": input}),
            Part::Result { id, output, failed } => {
                json!({"type": "result", "id": id, "output": output, "failed": failed})
            }
        };
        assert_eq!(json!(part), expected);
    }
    let request = Request {
        history: vec![Message { role: Role::User, parts }],
        functions: vec![Function {
            name: "weather".to_owned(),
            description: String::new(),
            parameters: json!({}),
        }],
        tool_choice: ToolChoice::Function("weather".to_owned()),
        ..request("claude", "")
    };
    assert_eq!(from_value::<Request>(json!(request)).unwrap(), request);
}

/// The remaining types, which only have to compile: each pattern covers its whole type.
const _: fn(State, Role, ToolChoice, Approvals, Outcome, AttemptId, Reading) =
    |state, role, choice, approvals, outcome, attempt, reading| {
        let (State::Queued | State::Running | State::Complete | State::Failed | State::Cancelled) = state;
        let (Role::User | Role::Assistant) = role;
        let (ToolChoice::Auto | ToolChoice::None | ToolChoice::Required | ToolChoice::Function(_)) = choice;
        let (Approvals::Edits | Approvals::Ask | Approvals::Allow) = approvals;
        let (Ok(Completion { text: _, finish: _, usage: _ }) | Err(_)) = outcome;
        let AttemptId { run: RunId(_), number: _ } = attempt;
        let Reading { source, windows: _, raw: _ } = reading;
        let (Source::Request | Source::Screen | Source::Run) = source;
    };
