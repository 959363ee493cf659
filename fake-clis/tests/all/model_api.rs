//! The scripted model API.

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::{Value, json};

use crate::home::Home;

fn post(address: &str, path: &str, body: Value) -> String {
    let body = body.to_string();
    let mut stream = TcpStream::connect(address).unwrap();
    let headers = format!(
        "host: test\r\nconnection: close\r\nanthropic-version: 2023-06-01\r\ncontent-length: {}",
        body.len()
    );
    write!(stream, "POST {path} HTTP/1.1\r\n{headers}\r\n\r\n{body}").unwrap();
    let mut reply = String::new();
    stream.read_to_string(&mut reply).unwrap();
    reply
}

#[test]
fn both_vendors_answer_stream_call_and_refuse() {
    let home = Home::new();
    let mut api = home.start("model-api");
    let address = api.until("\n");
    let vendors = [
        (
            "/v1/chat/completions",
            json!({"type": "function", "function": {"name": "f"}}),
            "[DONE]",
            "\"tool_calls\"",
        ),
        ("/v1/messages", json!({"name": "f", "input_schema": {}}), "message_stop", "\"tool_use\""),
    ];
    for (path, tool, ending, called) in vendors {
        let ask = |role: &str, prompt: &str, stream: bool| {
            let messages = [json!({"role": role, "content": prompt})];
            let body = json!({"model": "m", "max_tokens": 9, "stream": stream, "tools": [tool], "messages": messages});
            post(address.trim(), path, body)
        };
        assert!(ask("user", "hello", false).contains("\"reply:hello\""));
        assert_eq!(home.last_request().functions, ["f"]);
        assert!(ask("user", "hello", true).contains(ending));
        assert!(ask("user", "[[call f {}]]", true).contains(called));
        assert!(ask("user", "[[http 429]]", true).starts_with("HTTP/1.1 429"));
        assert!(ask("robot", "hello", false).starts_with("HTTP/1.1 400"));
        let dropped = ask("user", "[[drop]]", true);
        assert!(dropped.contains("rep") && !dropped.contains(ending), "{dropped}");
    }
}
