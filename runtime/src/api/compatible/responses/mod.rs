//! OpenAI's responses.

mod items;
mod object;
mod request;
mod stored;
mod tools;

use std::collections::BTreeMap;

use axum::Json;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use self::object::{Object, Response};
use self::stored::Stored;
use super::chat_request::{ChatRequest, refuse_used};
use super::reply::Reply;
use super::{OpenAi, Vendor};
use crate::api::extract::{Path, Query};
use crate::api::sse::Batch;
use crate::api::{Api, ApiError, run_header};
use crate::domain::{self, Request, Run};
use crate::edge::Edge;

/// The shared code names a field as chat completions do.
const OWN_NAMES: [(&str, &str); 2] = [("messages", "input"), ("response_format", "text.format")];

pub struct Responses {
    response: Response,
    events: Events,
    /// What has been streamed, once the message has begun. The closing events repeat it.
    text: Option<String>,
}

/// Numbers the events of a stream.
#[derive(Default)]
struct Events(u64);

impl Events {
    fn send(&mut self, name: &str, fields: impl Serialize, batch: &mut Batch) {
        #[derive(Serialize)]
        struct Event<'a, T> {
            r#type: &'a str,
            sequence_number: u64,
            #[serde(flatten)]
            fields: T,
        }
        batch.name(name).json(&Event { r#type: name, sequence_number: self.0, fields });
        self.0 += 1;
    }

    fn send_response(&mut self, name: &str, response: Object, batch: &mut Batch) {
        self.send(&format!("response.{name}"), BTreeMap::from([("response", response)]), batch);
    }

    fn send_item(&mut self, step: &str, index: usize, item: &Value, batch: &mut Batch) {
        self.send(
            &format!("response.output_item.{step}"),
            json!({"output_index": index, "item": item}),
            batch,
        );
    }
}

impl Responses {
    /// An event about the message's text, which is the first part of the first item.
    fn send_of_text(&mut self, name: &str, mut fields: Value, batch: &mut Batch) {
        fields["item_id"] = self.response.message_id().into();
        (fields["output_index"], fields["content_index"]) = (0.into(), 0.into());
        self.events.send(name, fields, batch);
    }

    fn begin_message(&mut self, batch: &mut Batch) -> &mut String {
        if self.text.is_none() {
            self.events.send_item("added", 0, &self.response.message("in_progress", None), batch);
            self.send_of_text("response.content_part.added", json!({"part": object::output_text("")}), batch);
        }
        self.text.get_or_insert_default()
    }

    fn send_call(&mut self, index: usize, item: &Value, batch: &mut Batch) {
        let (name, field) = match item["type"] == "function_call" {
            true => ("response.function_call_arguments", "arguments"),
            false => ("response.custom_tool_call_input", "input"),
        };
        let mut begun = item.clone();
        (begun[field], begun["status"]) = ("".into(), "in_progress".into());
        self.events.send_item("added", index, &begun, batch);
        for (step, key) in [("delta", "delta"), ("done", field)] {
            let fields =
                json!({"item_id": item["id"], "output_index": index, "name": item["name"], key: item[field]});
            self.events.send(&format!("{name}.{step}"), fields, batch);
        }
        self.events.send_item("done", index, item, batch);
    }
}

impl Vendor for Responses {
    type Body = request::ResponseBody;

    async fn read(body: Self::Body, edge: &Edge) -> Result<ChatRequest, ApiError> {
        request::read(body, edge).await
    }

    fn error_body(error: &ApiError) -> Value {
        let mut body = OpenAi::error_body(error);
        if let Some((shared, own)) =
            OWN_NAMES.into_iter().find(|(shared, _)| body["error"]["param"] == *shared)
        {
            let message = body["error"]["message"].as_str().unwrap_or_default();
            body["error"]["message"] = message.replace(&format!("`{shared}`"), &format!("`{own}`")).into();
            body["error"]["param"] = own.into();
        }
        body
    }

    fn new(request: &Request, _: bool) -> Self {
        Self { response: Response::new(request), events: Events::default(), text: None }
    }

    fn begin(&mut self, run: &Run) {
        self.response.begin(run);
    }

    fn whole(&self, reply: &Reply) -> impl Serialize {
        self.response.answered(&reply.text, reply)
    }

    fn open(&mut self, batch: &mut Batch) {
        for name in ["created", "in_progress"] {
            self.events.send_response(name, self.response.without_output("in_progress"), batch);
        }
    }

    fn text(&mut self, text: &str, batch: &mut Batch) {
        self.begin_message(batch).push_str(text);
        self.send_of_text("response.output_text.delta", json!({"delta": text, "logprobs": []}), batch);
    }

    fn close(&mut self, reply: &Reply, batch: &mut Batch) {
        let text = self.text.as_mut().map(std::mem::take).unwrap_or_default();
        let has_message = object::has_message(&text, reply);
        if has_message {
            self.begin_message(batch);
            self.send_of_text("response.output_text.done", json!({"text": text, "logprobs": []}), batch);
            self.send_of_text(
                "response.content_part.done",
                json!({"part": object::output_text(&text)}),
                batch,
            );
            self.events.send_item(
                "done",
                0,
                &self.response.message(object::status(reply), Some(&text)),
                batch,
            );
        }
        for (index, call) in reply.calls.iter().enumerate() {
            self.send_call(index + usize::from(has_message), &self.response.call(index, call), batch);
        }
        let whole = self.response.answered(&text, reply);
        self.events.send_response(whole.status, whole, batch);
    }

    /// The SDKs raise on an event that has an `error`, and Codex reads the failed response.
    fn fail(&mut self, error: &ApiError, batch: &mut Batch) {
        let Value::Object(mut fields) = Self::error_body(error) else { return };
        for key in ["code", "message", "param"] {
            fields.insert(key.to_owned(), fields["error"][key].clone());
        }
        self.events.send("error", fields, batch);
        self.events.send_response("failed", self.response.failed(failure_code(error), &error.message), batch);
    }
}

/// A failed response has only a few codes.
fn failure_code(error: &ApiError) -> &'static str {
    match error.status.as_u16() {
        429 => "rate_limit_exceeded",
        ..500 => "invalid_prompt",
        _ => "server_error",
    }
}

#[derive(Deserialize)]
pub struct Retrieval {
    stream: Option<bool>,
}

pub async fn show(
    api: Api,
    Path(id): Path<String>,
    Query(retrieval): Query<Retrieval>,
) -> Result<impl IntoResponse, ApiError> {
    refuse_used(&[("stream", retrieval.stream == Some(true), "follow its run's events")])?;
    let missing = || ApiError::new(StatusCode::NOT_FOUND, "response_not_found", stored::not_found(&id));
    let Stored { run, request, reply, .. } = Stored::find(&api.edge, &id).await?.ok_or_else(missing)?;
    let mut response = Response::new(&request);
    response.begin(&run);
    let object = match (&reply, run.error.clone(), run.state) {
        (Some(reply), ..) => response.answered(&reply.text, reply),
        (_, _, domain::State::Cancelled) => response.without_output("cancelled"),
        (_, Some(failure), _) => {
            let error = ApiError::of_failure(failure, api.host.clock.wall());
            response.failed(failure_code(&error), &error.message)
        }
        _ => response.without_output("in_progress"),
    };
    Ok((run_header(&run.id), Json(object)).into_response())
}
