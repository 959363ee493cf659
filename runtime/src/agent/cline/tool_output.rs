//! The output of Cline's tools, which has the same form over ACP and in its JSON lines.

use serde_json::Value;

use crate::agent::json::Lenient;

/// A tool gives one `{result, error}` or a list of them, one for each command or file.
pub(super) fn tool_output(output: &Value) -> String {
    match output {
        Value::Array(parts) => parts.iter().map(tool_output).collect::<Vec<_>>().join("\n"),
        _ => [&output["result"], &output["error"], output]
            .iter()
            .map(|part| part.rendered())
            .find(|text| !text.is_empty())
            .unwrap_or_default(),
    }
}
