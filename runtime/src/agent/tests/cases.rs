//! Lines that no recording has.

use serde_json::{Value, json};

use super::replay::one_shot;
use super::{launch, render, spec};
use crate::agent::{FORMATS, Output, Protocol, Spec};
use crate::domain::{Function, Message, Part, Role};
use crate::limits::MIB;

/// A protocol that has been opened, and all that it has given since.
struct Talk {
    protocol: Box<dyn Protocol>,
    out: Vec<Output>,
}

impl Talk {
    fn open(agent: &str, spec: &Spec) -> Self {
        let mut protocol = launch(agent, spec).protocol;
        protocol.open(&mut Vec::new());
        Self { protocol, out: Vec::new() }
    }

    fn ready(agent: &str, spec: &Spec) -> Self {
        let opened = json!({"sessionId": "S", "thread": {"id": "T"}});
        let lines = [
            json!({"type": "control_response"}),
            json!({"id": 1, "result": {}}),
            json!({"id": 2, "result": opened}),
        ];
        let mut talk = Self::open(agent, spec).hear(lines);
        assert!(std::mem::take(&mut talk.out).contains(&Output::Ready));
        talk
    }

    /// In a turn whose prompt has been sent.
    fn prompted(agent: &str, spec: &Spec) -> Self {
        let mut talk = Self::ready(agent, spec).send(&[], "hi");
        talk.out.clear();
        talk
    }

    fn send(mut self, history: &[Message], prompt: &str) -> Self {
        self.protocol.send(history, prompt, &mut self.out).unwrap();
        self
    }

    fn interrupt(mut self) -> Self {
        self.protocol.interrupt(&mut self.out);
        self
    }

    fn hear(mut self, lines: impl IntoIterator<Item = Value>) -> Self {
        lines.into_iter().for_each(|line| self.protocol.line(&line.to_string(), &mut self.out));
        self
    }

    fn shown(&self) -> String {
        render(&self.out)
    }
}

fn with_weather() -> Spec {
    Spec {
        functions: vec![Function {
            name: "weather".into(),
            description: "Tells it".into(),
            parameters: json!({}).into(),
        }],
        ..spec()
    }
}

/// A question, the model's call, and its result.
fn called_weather() -> [Message; 3] {
    [
        (Role::User, Part::Text { text: "Rain?".into() }),
        (
            Role::Assistant,
            Part::Call {
                id: "c1".into(),
                name: "weather".into(),
                input: json!({"in": "Oslo"}).into(),
                provider_state: None,
            },
        ),
        (
            Role::User,
            Part::Result { id: "c1".into(), output: "wet".into(), failed: false, images: Vec::new() },
        ),
    ]
    .map(|(role, part)| Message { role, parts: vec![part] })
}

fn update(update: Value) -> Value {
    json!({"method": "session/update", "params": {"update": update}})
}

fn chunk(kind: &str, message: &str, text: &str) -> Value {
    update(
        json!({"sessionUpdate": format!("agent_{kind}_chunk"), "messageId": message, "content": {"text": text}}),
    )
}

fn stop(reason: &str, tokens: u64) -> Value {
    json!({"id": 3, "result": {"stopReason": reason, "usage": {"inputTokens": tokens, "outputTokens": tokens}}})
}

#[test]
fn each_format_has_its_line_limit() {
    let limits: Vec<_> =
        FORMATS.iter().map(|format| (format.names.join(" "), format.line_bytes_max / MIB)).collect();
    let expected = [
        ("claude-json", 8),
        ("codex-json", 4),
        ("gemini-json stream-json", 4),
        ("opencode-json", 4),
        ("cline-json", 8),
    ];
    assert_eq!(limits, expected.map(|(names, mib)| (names.to_owned(), mib)));
}

#[test]
fn claude_says_a_text_once_however_it_comes() {
    let delta = |delta: Value| json!({"type": "stream_event", "event": {"type": "content_block_delta", "delta": delta}});
    let whole = json!({"type": "assistant", "message": {"content": [{"type": "thinking", "thinking": "hm"}, {"type": "text", "text": "ECHO"}]}});
    let lines = [
        delta(json!({"type": "thinking_delta", "thinking": "hm"})),
        delta(json!({"type": "text_delta", "text": "EC"})),
        delta(json!({"type": "text_delta", "text": "HO"})),
        whole,
        json!({"type": "result", "result": "ECHO"}),
    ];
    insta::assert_snapshot!(render(&one_shot("claude-json", &lines, true)), @r#"
    {"type":"thinking","text":"hm"}
    {"type":"delta","text":"EC"}
    {"type":"delta","text":"HO"}
    complete {"text":"ECHO","finish":"stop","usage":null}
    "#);
    insta::assert_snapshot!(render(&one_shot("claude-json", &lines[3..], true)), @r#"
    {"type":"thinking","text":"hm"}
    {"type":"delta","text":"ECHO"}
    complete {"text":"ECHO","finish":"stop","usage":null}
    "#);
}

#[test]
fn claude_hands_over_all_the_calls_of_a_message() {
    let event = |event: Value| json!({"type": "stream_event", "event": event});
    let call = |id: &str| json!({"type": "assistant", "message": {"content": [{"type": "tool_use", "id": id, "name": "mcp__caller__weather", "input": {}}]}});
    let request = |request: Value| json!({"type": "control_request", "request_id": "r", "request": request});
    let talk = Talk::prompted("claude", &with_weather()).hear([
        request(json!({"subtype": "mcp_message", "message": {"id": 1, "method": "tools/list"}})),
        json!({"type": "system", "subtype": "init", "tools": ["mcp__caller__weather"]}),
        event(json!({"type": "message_start", "message": {"usage": {"input_tokens": 1, "cache_read_input_tokens": 9}}})),
        call("c1"),
        request(json!({"subtype": "can_use_tool", "tool_name": "mcp__caller__weather"})),
        call("c2"),
        event(json!({"type": "message_delta", "usage": {"output_tokens": 5}})),
        event(json!({"type": "message_stop"})),
    ]);
    insta::assert_snapshot!(talk.shown(), @r#"
    > {"type":"control_response","response":{"subtype":"success","request_id":"r","response":{"mcp_response":{"jsonrpc":"2.0","id":1,"result":{"tools":[{"name":"weather","description":"Tells it","inputSchema":{"type":"object"}}]}}}}}
    0 tools
    {"type":"tool_call","id":"c1","name":"weather","input":{},"caller":true}
    {"type":"tool_call","id":"c2","name":"weather","input":{},"caller":true}
    complete {"text":null,"finish":"tool_calls","usage":{"input_tokens":10,"output_tokens":5,"estimated":false}}
    "#);
}

#[test]
fn claude_takes_history_one_user_message_at_a_time() {
    let talk = Talk::ready("claude", &with_weather()).send(&called_weather(), "");
    assert_eq!(talk.out.len(), 1);
    insta::assert_snapshot!(talk.hear([json!({"type": "result"})]).shown(), @r#"
    > {"type":"user","message":{"role":"user","content":"Rain?"},"client_composed":true,"shouldQuery":false}
    > {"type":"assistant","message":{"role":"assistant","content":[{"type":"tool_use","id":"c1","name":"mcp__caller__weather","input":{"in":"Oslo"}}]}}
    > {"type":"user","message":{"role":"user","content":[{"type":"tool_result","tool_use_id":"c1","content":"wet","is_error":false}]},"client_composed":true}
    "#);
}

#[test]
fn an_interrupt_during_the_history_starts_no_turn() {
    for (agent, taken) in [("claude", json!({"type": "result"})), ("codex", json!({"id": 3, "result": {}}))] {
        let talk = Talk::ready(agent, &spec()).send(&called_weather(), "").interrupt().hear([taken]);
        assert_eq!(
            render(&talk.out[1..]),
            "error {\"kind\":\"cancelled\",\"message\":\"the run was cancelled\"}\n"
        );
    }
}

#[test]
fn codex_hands_over_all_the_calls_of_a_response_but_none_of_the_history() {
    let raw = |id: &str| {
        let item = json!({"type": "function_call", "name": "weather", "call_id": id, "arguments": "{\"in\":\"Rome\"}"});
        json!({"method": "rawResponseItem/completed", "params": {"item": item}})
    };
    let talk = Talk::ready("codex", &with_weather()).send(&called_weather(), "").hear([
        json!({"id": 3, "result": {}}),
        raw("c1"),
        json!({"method": "turn/started", "params": {"turn": {"id": "U"}}}),
        raw("c2"),
        json!({"id": 0, "method": "item/tool/call", "params": {"callId": "c2", "tool": "weather"}}),
        raw("c3"),
        json!({"method": "rawResponse/completed", "params": {"usage": {"inputTokens": 3, "outputTokens": 4}}}),
    ]);
    insta::assert_snapshot!(talk.shown(), @r#"
    > {"id":3,"method":"thread/inject_items","params":{"threadId":"T","items":[{"type":"message","role":"user","content":[{"type":"input_text","text":"Rain?"}]},{"type":"function_call","call_id":"c1","name":"weather","arguments":"{\"in\":\"Oslo\"}"},{"type":"function_call_output","call_id":"c1","output":"wet"}]}}
    > {"id":4,"method":"turn/start","params":{"threadId":"T","input":[]}}
    session T
    {"type":"tool_call","id":"c2","name":"weather","input":{"in":"Rome"},"caller":true}
    {"type":"tool_call","id":"c3","name":"weather","input":{"in":"Rome"},"caller":true}
    complete {"text":null,"finish":"tool_calls","usage":{"input_tokens":3,"output_tokens":4,"estimated":false}}
    "#);
}

#[test]
fn codex_tells_the_files_of_a_patch_and_when_a_spent_plan_resets() {
    let changes = json!([{"path": "a", "kind": {"type": "update", "move_path": "../b"}}]);
    let limits =
        json!({"primary": {"usedPercent": 100, "windowDurationMins": 300, "resetsAt": 1_800_000_000}});
    let error = json!({"message": "Spent.", "codexErrorInfo": "usageLimitExceeded"});
    let talk = Talk::prompted("codex", &spec()).hear([
        json!({"method": "item/started", "params": {"item": {"type": "fileChange", "id": "i", "changes": changes}}}),
        json!({"id": 3, "method": "item/fileChange/requestApproval", "params": {"itemId": "i"}}),
        json!({"method": "turn/completed", "params": {"threadId": "a subagent's", "turn": {"status": "completed"}}}),
        json!({"method": "account/rateLimits/updated", "params": {"rateLimits": limits}}),
        json!({"method": "turn/completed", "params": {"turn": {"status": "failed", "error": error}}}),
    ]);
    insta::assert_snapshot!(talk.shown(), @r#"
    {"type":"tool_call","id":"i","name":"file_change","input":{"changes":[{"path":"a","kind":{"type":"update","move_path":"../b"}}]}}
    permission file_change {"changes":[{"path":"a","kind":{"type":"update","move_path":"../b"}}],"reason":null} edits=["a", "../b"]
    quota [{"label":"5h limit","remaining_percent":0.0,"resets":null,"resets_at":"2027-01-15T08:00:00Z","minutes":300,"model":null}]
    error {"kind":"quota","message":"Spent.","resets_at":"2027-01-15T08:00:00Z"}
    "#);
}

#[test]
fn a_bare_codex_error_is_the_cause_only_if_the_stream_ends_there() {
    let lines = [
        json!({"type": "error", "message": "unexpected status 401"}),
        json!({"type": "item.completed", "item": {"type": "agent_message", "text": "hi"}}),
    ];
    insta::assert_snapshot!(render(&one_shot("codex-json", &lines[..1], false)), @r#"
    {"type":"notice","message":"unexpected status 401"}
    error {"kind":"auth","message":"unexpected status 401"}
    "#);
    insta::assert_snapshot!(render(&one_shot("codex-json", &lines, true)), @r#"
    {"type":"notice","message":"unexpected status 401"}
    {"type":"delta","text":"hi"}
    "#);
}

#[test]
fn older_cline_lines_are_read() {
    let lines = [
        json!({"type": "say", "say": "text", "text": "Wor", "partial": true}),
        json!({"type": "say", "say": "text", "text": "Working."}),
        json!({"type": "say", "say": "completion_result", "text": "Done."}),
        json!({"type": "ask", "ask": "api_req_failed", "text": "429 Too Many Requests"}),
    ];
    insta::assert_snapshot!(render(&one_shot("cline-json", &lines[..3], true)), @r#"
    {"type":"delta","text":"Working."}
    {"type":"delta","text":"\n\n"}
    {"type":"delta","text":"Done."}
    complete {"text":null,"finish":"stop","usage":null}
    "#);
    insta::assert_snapshot!(render(&one_shot("cline-json", &lines[3..], true)), @r#"error {"kind":"rate_limited","message":"429 Too Many Requests"}"#);
}

#[test]
fn a_success_that_was_none_is_an_error() {
    let text = || chunk("message", "m", "half");
    let counted = || update(json!({"sessionUpdate": "usage_update"}));
    let failed_tool = update(json!({"sessionUpdate": "tool_call", "toolCallId": "c", "status": "failed"}));
    let looped = [
        json!({"type": "error", "severity": "warning", "message": "Loop detected, stopping execution"}),
        json!({"type": "result", "status": "success"}),
    ];
    let endings = [
        Talk::prompted("gemini", &spec()).hear([text(), stop("end_turn", 0)]).out,
        Talk::prompted("gemini", &spec()).hear([counted(), text(), stop("end_turn", 9)]).out,
        Talk::prompted("gemini", &spec()).hear([text(), stop("max_turn_requests", 9)]).out,
        Talk::prompted("gemini", &spec()).hear([stop("max_tokens", 0)]).out,
        Talk::prompted("cline", &spec()).hear([failed_tool, stop("end_turn", 0)]).out,
        Talk::prompted("acp", &spec()).hear([stop("refusal", 9)]).out,
        Talk::prompted("acp", &spec()).hear([stop("cancelled", 9)]).out,
        one_shot("gemini-json", &looped, true),
        one_shot("opencode-json", &[json!({"type": "step_finish", "part": {"reason": "unknown"}})], true),
        one_shot("cline-json", &[json!({"type": "run_result", "finishReason": "aborted"})], true),
        one_shot("claude-json", &[json!({"type": "result", "stop_reason": "refusal"})], true),
    ];
    insta::assert_snapshot!(render(&endings.map(|mut out| out.pop().unwrap())), @r#"
    error {"kind":"agent","message":"the model's answer broke off before its end"}
    error {"kind":"agent","message":"the model's answer broke off before its end"}
    error {"kind":"agent","message":"the agent gave up: it was in a loop, or reached its limit of steps"}
    error {"kind":"invalid","message":"the conversation does not fit the model's context","code":"context_overflow"}
    error {"kind":"agent","message":"the agent gave up after its tools failed"}
    error {"kind":"agent","message":"the agent refused the prompt"}
    error {"kind":"agent","message":"the agent ended the turn with the reason `cancelled`"}
    error {"kind":"agent","message":"Loop detected, stopping execution"}
    error {"kind":"agent","message":"the model's answer broke off, for the reason `unknown`"}
    error {"kind":"agent","message":"Cline ended the turn with the reason `aborted`"}
    error {"kind":"agent","message":"the model refused to answer"}
    "#);
}

#[test]
fn gemini_is_stopped_at_its_third_failed_attempt() {
    let retry = |attempt| {
        chunk(
            "thought",
            "m",
            &format!(
                r#"[Retry {attempt}/10] {{"error":{{"code":500,"message":"Oops."}}}}. Retrying in 5s..."#
            ),
        )
    };
    let talk = Talk::prompted("gemini", &spec()).hear([retry(1), retry(2), retry(3), stop("cancelled", 0)]);
    insta::assert_snapshot!(talk.shown(), @r#"
    {"type":"notice","message":"retrying after: Oops."}
    {"type":"notice","message":"retrying after: Oops."}
    > {"jsonrpc":"2.0","method":"session/cancel","params":{"sessionId":"S"}}
    error {"kind":"overloaded","message":"Oops."}
    "#);
}

#[test]
fn opencodes_answer_is_the_one_that_it_stored() {
    let talk = Talk::prompted("opencode", &spec()).hear([
        chunk("message", "ended early", "One"),
        chunk("message", "last", "Tw"),
        chunk("message", "last", "Three"),
        stop("end_turn", 9),
        chunk("message", "ended early", "One"),
        chunk("message", "last", "Three"),
        json!({"id": 4, "result": {}}),
    ]);
    insta::assert_snapshot!(talk.shown(), @r#"
    {"type":"delta","text":"One"}
    session S
    {"type":"reset"}
    {"type":"delta","text":"Tw"}
    {"type":"delta","text":"Three"}
    > {"jsonrpc":"2.0","id":4,"method":"session/load","params":{"cwd":"/home/user/project","mcpServers":[],"sessionId":"S"}}
    complete {"text":"Three","finish":"stop","usage":{"input_tokens":9,"output_tokens":9,"estimated":false}}
    "#);
}

#[test]
fn an_acp_interrupt_withdraws_the_open_request() {
    let patch = json!({"input": "*** Update File: a\n*** Move to: ../b\n+*** Add File: text"});
    let call = json!({"toolCallId": "c", "title": "apply_patch: a", "rawInput": patch});
    let talk = Talk::prompted("cline", &spec())
        .hear([json!({"id": 3, "method": "session/request_permission", "params": {"toolCall": call}})])
        .interrupt()
        .hear([json!({"id": "x", "method": "fs/read_text_file"}), stop("cancelled", 0)]);
    insta::assert_snapshot!(talk.shown(), @r#"
    {"type":"tool_call","id":"c","name":"apply_patch","input":{"input":"*** Update File: a\n*** Move to: ../b\n+*** Add File: text"}}
    permission apply_patch {"input":"*** Update File: a\n*** Move to: ../b\n+*** Add File: text"} edits=["a", "../b"]
    > {"jsonrpc":"2.0","method":"session/cancel","params":{"sessionId":"S"}}
    > {"jsonrpc":"2.0","id":3,"result":{"outcome":{"outcome":"cancelled"}}}
    > {"jsonrpc":"2.0","id":"x","error":{"code":-32601,"message":"iop does not offer fs/read_text_file"}}
    error {"kind":"cancelled","message":"the run was cancelled"}
    "#);
}

#[test]
fn a_failed_resume_is_never_a_fresh_start() {
    let resuming = Spec { resume: Some("old".into()), conversation: true, ..spec() };
    let initialized = || json!({"id": 1, "result": {"agentCapabilities": {"loadSession": true}}});
    let unknown = || json!({"id": 2, "error": {"code": -32002, "message": "not found"}});
    for (agent, lines) in [
        ("claude", vec![json!({"type": "result", "is_error": true, "errors": ["No conversation found"]})]),
        ("codex", vec![initialized(), unknown()]),
        ("codex", vec![initialized(), json!({"id": 2, "result": {"thread": {"id": "new"}}})]),
        ("cline", vec![initialized(), unknown()]),
        ("acp", vec![json!({"id": 1, "result": {}})]),
    ] {
        let shown = Talk::open(agent, &resuming).hear(lines).shown();
        assert!(
            shown.contains("the conversation cannot be resumed") && !shown.contains("ready"),
            "{agent}: {shown}"
        );
    }
}

#[test]
fn only_a_prompt_that_would_be_a_command_is_changed() {
    for (agent, prompt, sent) in [
        ("gemini", " $about", "\u{200b} $about"),
        ("opencode", "\n/review", "\u{200b}\n/review"),
        ("opencode", "$5, !x, @y", "$5, !x, @y"),
        ("cline", "/help", "/help"),
        ("claude", "/usage", "/usage"),
    ] {
        assert!(
            Talk::ready(agent, &spec()).send(&[], prompt).shown().contains(&json!(sent).to_string()),
            "{agent}"
        );
    }
}
