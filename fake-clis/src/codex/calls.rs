//! What Codex makes of the model's function calls.

use serde_json::{Value, json};

use crate::json::{items, text};
use crate::markers::Markers;

/// Codex's tools by which the model speaks to the user without ending its turn.
pub const MESSAGE_TOOLS: [&str; 2] = ["send_message_to_user_async", "request_user_input_async"];

/// Past this, the middle of a function's result is cut out.
const RESULT_TOKENS_DEFAULT: u64 = 10_000;

/// The item that shows a call of one of [`MESSAGE_TOOLS`].
pub fn message(id: &str, arguments: &Value) -> Value {
    let titles: Vec<_> = items(&arguments["questions"]).map(|question| text(&question["title"])).collect();
    let said = arguments["message"].as_str().map_or_else(|| titles.join("\n"), str::to_owned);
    json!({
        "type": "agentMessage", "id": id, "text": said, "phase": "final_answer", "delivery": "async",
        "questions": arguments["questions"],
    })
}

/// The `error` notification of a response that does not complete after its call.
pub fn stream_error(markers: Markers) -> Option<Value> {
    let (details, will_retry) = match markers.get("stop") {
        Some(reason) => (format!("Incomplete response returned, reason: {reason}"), true),
        None if markers.has("break") => (super::BROKEN_STREAM.to_owned(), true),
        None if markers.has("fail") => ("Invalid prompt: it was flagged.".to_owned(), false),
        None => return None,
    };
    let error = match will_retry {
        true => json!({"message": "Reconnecting... 1/5", "additionalDetails": details}),
        false => json!({"message": details, "codexErrorInfo": "other"}),
    };
    Some(json!({"error": error, "willRetry": will_retry}))
}

pub fn truncated(result: &str, token_limit: &Value) -> String {
    let bytes_max = 4 * token_limit.as_u64().unwrap_or(RESULT_TOKENS_DEFAULT) as usize;
    if result.len() <= bytes_max {
        return result.to_owned();
    }
    let [head, tail] = [bytes_max / 2, result.len() - bytes_max / 2].map(|at| result.floor_char_boundary(at));
    format!("{}…truncated…{}", &result[..head], &result[tail..])
}
