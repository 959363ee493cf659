//! OSC 7501, by which a program tells its terminal what it is doing.

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;

pub(super) const CODE: &[u8] = b"7501";
/// A program that sends this reports nothing until it gets the same back.
pub(super) const QUERY: &[u8] = b"\x1b]7501;?\x07";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Idle,
    Working,
    /// It waits for a person.
    Blocked,
    Done,
    Error,
    /// It withdraws what it had reported.
    Clear,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Signal {
    pub state: State,
    /// What it is blocked on. Like the other fields, empty when absent.
    pub kind: String,
    /// The part of the program that this is about, where it is not the whole.
    pub id: String,
    pub message: String,
}

impl Signal {
    /// `fields` is `state=blocked:kind=permission:msg=BASE64`.
    pub(super) fn parse(fields: &str) -> Option<Self> {
        let field = |name: &str| {
            fields.split(':').find_map(|field| field.strip_prefix(name)?.strip_prefix('=')).unwrap_or("")
        };
        let state = match field("state") {
            "idle" => State::Idle,
            "working" => State::Working,
            "blocked" => State::Blocked,
            "done" => State::Done,
            "error" => State::Error,
            "clear" => State::Clear,
            _ => return None,
        };
        let message = STANDARD_NO_PAD.decode(field("msg").trim_end_matches('=')).unwrap_or_default();
        Some(Self {
            state,
            kind: field("kind").to_owned(),
            id: field("id").to_owned(),
            message: String::from_utf8_lossy(&message).into_owned(),
        })
    }
}
