//! The control requests and responses that iop writes to Claude Code.

use serde_json::{Value, json};

use crate::agent::protocol::Output;

pub(super) fn request(id: &str, request: Value) -> Output {
    Output::write(json!({"type": "control_request", "request_id": id, "request": request}))
}

pub(super) fn interrupt() -> Output {
    request("interrupt", json!({"subtype": "interrupt"}))
}

pub(super) fn success(id: &str, response: Value) -> Output {
    respond(json!({"subtype": "success", "request_id": id, "response": response}))
}

pub(super) fn error(id: &str, message: &str) -> Output {
    respond(json!({"subtype": "error", "request_id": id, "error": message}))
}

fn respond(response: Value) -> Output {
    Output::write(json!({"type": "control_response", "response": response}))
}
