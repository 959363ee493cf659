//! The serving side of JSON-RPC over lines, as Codex's app-server and ACP agents speak it.

use serde_json::{Value, json};

use crate::json::{merged, text};
use crate::process::Process;

pub struct Rpc {
    /// What every message begins with. Codex leaves the `jsonrpc` field out.
    envelope: Value,
    /// Counts from 0, and so overlaps the client's ids.
    next_id: u64,
}

pub enum Incoming {
    /// A notification has a null id.
    Call {
        id: Value,
        method: String,
        params: Value,
    },
    Reply {
        id: Value,
        result: Value,
    },
    Junk,
}

impl Incoming {
    pub fn parse(line: &str) -> Self {
        let Ok(mut message @ Value::Object(_)) = serde_json::from_str(line) else { return Self::Junk };
        let id = message["id"].take();
        match text(&message["method"]).to_owned() {
            method if method.is_empty() => Self::Reply { id, result: message["result"].take() },
            method => Self::Call { id, method, params: message["params"].take() },
        }
    }
}

pub fn error(code: i64, message: impl Into<String>) -> Value {
    json!({"code": code, "message": message.into()})
}

impl Rpc {
    pub fn new(envelope: Value) -> Self {
        Self { envelope, next_id: 0 }
    }

    fn line(&self, fields: Value) -> String {
        format!("{}\n", merged(self.envelope.clone(), fields))
    }

    pub fn notification(&self, method: &str, params: Value) -> String {
        self.line(json!({"method": method, "params": params}))
    }

    /// Returns the request's id.
    pub fn request(&mut self, process: &mut Process, method: &str, params: Value) -> u64 {
        process.print(&self.line(json!({"id": self.next_id, "method": method, "params": params})));
        self.next_id += 1;
        self.next_id - 1
    }

    /// A notification gets no reply.
    pub fn reply(&self, process: &mut Process, id: &Value, outcome: Result<Value, Value>) {
        if !id.is_null() {
            process.print(&self.line(match outcome {
                Ok(result) => json!({"id": id, "result": result}),
                Err(error) => json!({"id": id, "error": error}),
            }));
        }
    }
}
