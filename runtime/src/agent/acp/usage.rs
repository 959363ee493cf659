//! The token counts in a prompt's response.

use serde_json::Value;

use crate::agent::json::Lenient;
use crate::domain::TokenUsage;

/// iop's input tokens include the cached ones. `None` if nothing was counted.
pub(super) fn tokens(usage: &Value) -> Option<TokenUsage> {
    let count = |name: &str| usage[name].count();
    let (input, output, thought) = (count("inputTokens"), count("outputTokens"), count("thoughtTokens"));
    let cached = count("cachedReadTokens") + count("cachedWriteTokens");
    // Gemini CLI counts cached tokens within `inputTokens`, and opencode beside them. Only the
    // total tells which an agent does.
    let includes_cached = [input + output, input + output + thought].contains(&count("totalTokens"));
    let input = if includes_cached { input } else { input + cached };
    (input + output + thought > 0).then(|| TokenUsage::counted(input, output + thought))
}
