//! The events of a streamed message.

use std::mem::take;

use serde_json::Value;

use crate::adapter::provider::calls::Fragment;
use crate::adapter::provider::failure;
use crate::adapter::provider::reply::{self, Decoder, ModelReply, text};
use crate::domain::{Failure, Finish, RawJson};

#[derive(Default)]
pub struct EventDecoder {
    /// Those since the last call.
    thinking_blocks: Vec<Value>,
}

impl Decoder for EventDecoder {
    fn read(&mut self, data: &str, reply: &mut ModelReply) -> Result<(), Failure> {
        let event = reply::parse(data)?;
        let index = event["index"].as_u64();
        match text(&event["type"]) {
            "message_start" => count(&event["message"]["usage"], reply),
            "content_block_start" => self.start_block(index, &event["content_block"], reply)?,
            "content_block_delta" => self.add_to_block(index, &event["delta"], reply)?,
            "message_delta" => {
                count(&event["usage"], reply);
                reply.stop_sequence = event["delta"]["stop_sequence"].as_str().map(str::to_owned);
                reply.finish = match text(&event["delta"]["stop_reason"]) {
                    "" => reply.finish,
                    "end_turn" | "stop_sequence" => Some(Finish::Stop),
                    "max_tokens" | "model_context_window_exceeded" => Some(Finish::Length),
                    "tool_use" => Some(Finish::ToolCalls),
                    other => return Err(reply::stopped_for(other)),
                };
            }
            "message_stop" => reply.closed = true,
            "error" => return Err(failure::in_stream(&event["error"])),
            _ => {}
        }
        Ok(())
    }
}

impl EventDecoder {
    fn start_block(
        &mut self,
        index: Option<u64>,
        block: &Value,
        reply: &mut ModelReply,
    ) -> Result<(), Failure> {
        match text(&block["type"]) {
            "text" => reply.add_text(text(&block["text"]))?,
            "thinking" | "redacted_thinking" => {
                reply.hold(size_of::<Value>() + block.to_string().len())?;
                if let Some(thinking) = block["thinking"].as_str() {
                    reply.add_thinking(thinking);
                }
                self.thinking_blocks.push(block.clone());
            }
            "tool_use" => {
                // Anthropic's own `input` is empty here, but a gateway may send it whole.
                let has_input = block["input"].as_object().is_some_and(|input| !input.is_empty());
                let arguments = if has_input { block["input"].to_string() } else { String::new() };
                let (id, name) = (text(&block["id"]), text(&block["name"]));
                let state = reply.add_to_call(&Fragment { index, id, name, arguments: &arguments })?;
                state.thinking_blocks = take(&mut self.thinking_blocks).iter().map(RawJson::from).collect();
            }
            _ => {}
        }
        Ok(())
    }

    fn add_to_block(
        &mut self,
        index: Option<u64>,
        delta: &Value,
        reply: &mut ModelReply,
    ) -> Result<(), Failure> {
        match text(&delta["type"]) {
            "text_delta" => reply.add_text(text(&delta["text"])),
            "thinking_delta" => {
                reply.add_thinking(text(&delta["thinking"]));
                self.add_to_thinking_block("thinking", delta, reply)
            }
            "signature_delta" => self.add_to_thinking_block("signature", delta, reply),
            "input_json_delta" => {
                let arguments = text(&delta["partial_json"]);
                reply.add_to_call(&Fragment { index, arguments, ..Fragment::default() })?;
                Ok(())
            }
            _ => Ok(()),
        }
    }

    fn add_to_thinking_block(
        &mut self,
        key: &str,
        delta: &Value,
        reply: &mut ModelReply,
    ) -> Result<(), Failure> {
        let Some(block) = self.thinking_blocks.last_mut() else { return Ok(()) };
        reply::append(block, key, text(&delta[key]));
        reply.hold(text(&delta[key]).len())
    }
}

/// The counts are totals so far, and a later event may leave out those of the input.
fn count(usage: &Value, reply: &mut ModelReply) {
    if !usage.is_object() {
        return;
    }
    let inputs = ["input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens"];
    let input = inputs.iter().filter_map(|name| usage[name].as_u64()).fold(0, u64::saturating_add);
    let total = reply.usage.get_or_insert_default();
    total.input_tokens = total.input_tokens.max(input);
    total.output_tokens = total.output_tokens.max(usage["output_tokens"].as_u64().unwrap_or(0));
}
