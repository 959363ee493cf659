//! The chunks of a streamed chat completion.

use std::borrow::Cow;

use serde_json::Value;

use crate::adapter::provider::calls::Fragment;
use crate::adapter::provider::failure;
use crate::adapter::provider::reply::{self, Decoder, ModelReply, text};
use crate::adapter::provider::state::CallState;
use crate::domain::{Failure, Finish, RawJson, TokenUsage};

#[derive(Default)]
pub struct ChunkDecoder {
    reasoning_content: Option<String>,
    reasoning_details: Vec<Value>,
}

impl Decoder for ChunkDecoder {
    fn read(&mut self, data: &str, reply: &mut ModelReply) -> Result<(), Failure> {
        if data.trim() == "[DONE]" {
            reply.closed = true;
            return Ok(());
        }
        let chunk = reply::parse(data)?;
        let choice = &chunk["choices"][0];
        if let Some(error) = failure::error_in(&chunk).or_else(|| failure::error_in(choice)) {
            return Err(failure::in_stream(error));
        }
        let count = |name| chunk["usage"][name].as_u64();
        if let (Some(input), Some(output)) = (count("prompt_tokens"), count("completion_tokens")) {
            reply.usage = Some(TokenUsage::counted(input, output));
        }

        let delta = &choice["delta"];
        self.read_reasoning(delta, reply)?;
        read_content(&delta["content"], reply)?;
        reply.add_refusal(text(&delta["refusal"]))?;
        for call in items(&delta["tool_calls"]) {
            read_call(call, reply)?;
        }
        reply.finish = match text(&choice["finish_reason"]).to_lowercase().as_str() {
            "" => reply.finish,
            "stop" | "eos" | "eos_token" | "end_turn" | "stop_sequence" => Some(Finish::Stop),
            "length" | "model_length" | "max_tokens" => Some(Finish::Length),
            "tool_calls" | "function_call" | "tool_use" => Some(Finish::ToolCalls),
            other => return Err(reply::stopped_for(other)),
        };
        Ok(())
    }

    fn take_message_state(&mut self) -> CallState {
        CallState {
            reasoning_content: self.reasoning_content.take(),
            reasoning_details: self.reasoning_details.drain(..).map(RawJson::from).collect(),
            ..CallState::default()
        }
    }
}

impl ChunkDecoder {
    fn read_reasoning(&mut self, delta: &Value, reply: &mut ModelReply) -> Result<(), Failure> {
        // Some servers send the same text under both names.
        let names = ["reasoning_content", "reasoning"];
        if let Some(thinking) = names.iter().map(|name| text(&delta[name])).find(|text| !text.is_empty()) {
            reply.add_thinking(thinking);
        }
        if let Some(more) = delta["reasoning_content"].as_str() {
            reply.hold(more.len())?;
            self.reasoning_content.get_or_insert_default().push_str(more);
        }
        items(&delta["reasoning_details"]).try_for_each(|detail| self.add_detail(detail, reply))
    }

    /// A detail's text comes in fragments, and its signature, which comes last, is of the whole.
    fn add_detail(&mut self, detail: &Value, reply: &mut ModelReply) -> Result<(), Failure> {
        let Value::Object(fields) = detail else { return Ok(()) };
        let is_continued = |last: &&mut Value| {
            matches!(text(&last["type"]), "reasoning.text" | "reasoning.summary")
                && (&last["type"], &last["index"]) == (&detail["type"], &detail["index"])
                && text(&last["signature"]).is_empty()
        };
        let Some(last) = self.reasoning_details.last_mut().filter(is_continued) else {
            self.reasoning_details.push(detail.clone());
            return reply.hold(size_of::<Value>() + detail.to_string().len());
        };
        for (key, value) in fields {
            if key == "text" || key == "summary" {
                reply.hold(text(value).len())?;
                reply::append(last, key, text(value));
            } else if !value.is_null() && last[key] != *value {
                reply.hold(key.len() + value.to_string().len())?;
                last[key] = value.clone();
            }
        }
        Ok(())
    }
}

/// Mistral's content is a list of parts, in which thinking is a list again.
fn read_content(content: &Value, reply: &mut ModelReply) -> Result<(), Failure> {
    match content {
        Value::Null => Ok(()),
        Value::String(text) => reply.add_text(text),
        Value::Array(parts) => parts.iter().try_for_each(|part| read_content(part, reply)),
        part => match text(&part["type"]) {
            "refusal" => reply.add_refusal(text(&part["refusal"])),
            "thinking" | "reasoning" => {
                let listed = ["thinking", "summary"].iter().flat_map(|name| items(&part[name]));
                let texts = listed.map(|item| &item["text"]).chain([&part["thinking"], &part["text"]]);
                texts.filter_map(Value::as_str).for_each(|text| reply.add_thinking(text));
                Ok(())
            }
            // A part with no text, such as a citation, is nothing that a run can hold.
            _ => read_content(&part["text"], reply),
        },
    }
}

fn read_call(call: &Value, reply: &mut ModelReply) -> Result<(), Failure> {
    let function = &call["function"];
    let arguments = match &function["arguments"] {
        Value::Null => Cow::from(""),
        Value::String(text) => Cow::from(text),
        parsed => Cow::from(parsed.to_string()),
    };
    let extra_content = call["extra_content"].is_object().then(|| RawJson::from(&call["extra_content"]));
    reply.hold(extra_content.as_ref().map_or(0, |extra| extra.as_str().len()))?;
    let state = reply.add_to_call(&Fragment {
        index: call["index"].as_u64(),
        id: text(&call["id"]),
        name: text(&function["name"]),
        arguments: &arguments,
    })?;
    if extra_content.is_some() {
        state.extra_content = extra_content;
    }
    Ok(())
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}
