//! The two-way protocols.

use iop_fake_clis::{Record, Role};
use serde_json::{Value, json};

use crate::home::{Home, Running};

fn call(fake: &mut Running, id: &str, method: &str, params: Value) {
    fake.send(json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params}));
}

#[test]
fn claude_asks_is_interrupted_and_goes_on() {
    let home = Home::new();
    let mut claude = home.start(
        "claude -p --input-format stream-json --output-format stream-json --verbose --include-partial-messages \
         --permission-prompt-tool stdio",
    );
    let user = |text: &str| json!({"type": "user", "message": {"role": "user", "content": text}});
    let control = |subtype: &str| json!({"type": "control_request", "request_id": "c", "request": {"subtype": subtype}});

    claude.send(control("get_usage"));
    assert_eq!(
        claude.message("five_hour")["response"]["response"]["rate_limits"]["five_hour"]["utilization"],
        2
    );
    claude.send(user("[[gate never]]"));
    claude.message("text_delta");
    claude.send(control("interrupt"));
    assert_eq!(claude.message("terminal_reason")["terminal_reason"], "aborted_streaming");
    claude.send(user("[[tool echo hi]]"));
    let id = claude.message("can_use_tool")["request_id"].take();
    claude.send(json!({"type": "control_response", "response": {"request_id": id, "response": {"behavior": "allow"}}}));
    assert_eq!(claude.message("terminal_reason")["result"], "done:hi");
    claude.type_in("not JSON\n");
    assert_eq!(claude.exit_code(), 1);
}

#[test]
fn codex_takes_history_and_calls_the_callers_function() {
    let home = Home::new();
    home.write("models.json", r#"{"models": [{"slug": "gpt-6.3-astra", "tool_mode": null}]}"#);
    let mut codex = home.start("codex app-server -c model_catalog_json=models.json");
    call(&mut codex, "early", "thread/start", json!({}));
    assert_eq!(codex.message("early")["error"]["message"], "Not initialized");
    call(
        &mut codex,
        "1",
        "initialize",
        json!({"clientInfo": {"name": "t"}, "capabilities": {"experimentalApi": true}}),
    );
    call(&mut codex, "limits", "account/rateLimits/read", json!({}));
    assert_eq!(codex.message("limits")["result"]["rateLimits"]["secondary"]["usedPercent"], 78);
    call(&mut codex, "opened", "thread/start", json!({"dynamicTools": [{"name": "weather"}]}));
    let thread = codex.message("opened")["result"]["thread"]["id"].take();

    let old =
        json!({"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "old"}]});
    call(&mut codex, "2", "thread/inject_items", json!({"threadId": thread, "items": [old]}));
    let input = json!([{"type": "text", "text": "[[call weather {\"days\":[1]}]]"}]);
    call(&mut codex, "3", "turn/start", json!({"threadId": thread, "input": input}));
    assert_eq!(codex.message("item/tool/call")["params"]["arguments"], json!({"days": [1]}));
    codex.send(json!({"id": 0, "result": {"contentItems": [{"type": "inputText", "text": "sunny"}]}}));
    assert_eq!(codex.message("turn/completed")["params"]["turn"]["items"][0]["text"], "done:sunny");
    assert_eq!(home.last_request().history[0].role, Role::Assistant);
}

#[test]
fn acp_agents_ask_are_cancelled_and_reload() {
    let agents = [("gemini --acp", "proceed_once"), ("opencode acp", "once"), ("cline --acp", "allow_once")];
    for (line, allow) in agents.into_iter().chain([("fake-acp", "allow")]) {
        let home = Home::new().with("OPENCODE_PERMISSION", r#"{"bash":"ask"}"#);
        let mut agent = home.start(line);
        call(&mut agent, "opened", "session/new", json!({"cwd": home.path(""), "mcpServers": []}));
        let session = agent.message("opened")["result"]["sessionId"].take();
        let prompt = |text: &str| json!({"sessionId": session, "prompt": [{"type": "text", "text": text}]});

        call(&mut agent, "1", "session/prompt", prompt("[[gate never]]"));
        agent.message("agent_message_chunk");
        agent.send(json!({"method": "session/cancel", "params": {"sessionId": session}}));
        assert_eq!(agent.message("stopReason")["result"]["stopReason"], "cancelled", "{line}");
        call(&mut agent, "2", "session/prompt", prompt("[[tool echo hi]]"));
        agent.message("session/request_permission");
        agent.send(json!({"id": 0, "result": {"outcome": {"outcome": "selected", "optionId": allow}}}));
        assert_eq!(agent.message("stopReason")["result"]["stopReason"], "end_turn", "{line}");
        assert!(home.records().contains(&Record::Permission { allowed: true }), "{line}");

        let mut later = home.start(line);
        let load = |id: &Value| json!({"sessionId": id, "cwd": home.path(""), "mcpServers": []});
        call(&mut later, "unknown", "session/load", load(&json!("none")));
        assert_eq!(later.message("unknown")["error"]["code"], -32002);
        call(&mut later, "loaded", "session/load", load(&session));
        assert!(later.until("loaded").contains("done:hi"), "{line}");
    }
}
