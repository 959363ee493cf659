//! A client of the OpenAI and Anthropic routes. It asks once, as it has no key to ask again with.

use std::time::Duration;

use iop::http::{Method, Response};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::{Clients, Failed, REPLY_BYTES_MAX, RETRY_PAUSE, body, response};
use crate::history::Step;
use crate::plan::{ApiKind, PlannedRun, Work};

const REPLY_WAIT: Duration = Duration::from_secs(15);
/// More than any answer has.
const TOKENS_MAX: u32 = 10_000_000;

/// Where a vendor puts things, as JSON pointers.
struct Dialect {
    path: &'static str,
    whole_text: &'static str,
    chunk_text: &'static str,
    chunk_finish: &'static str,
}

const OPENAI: Dialect = Dialect {
    path: "/v1/chat/completions",
    whole_text: "/choices/0/message/content",
    chunk_text: "/choices/0/delta/content",
    chunk_finish: "/choices/0/finish_reason",
};

const ANTHROPIC: Dialect = Dialect {
    path: "/v1/messages",
    whole_text: "/content/0/text",
    chunk_text: "/delta/text",
    chunk_finish: "/delta/stop_reason",
};

const RESPONSES: Dialect = Dialect {
    path: "/v1/responses",
    whole_text: "/output/0/content/0/text",
    chunk_text: "/delta",
    chunk_finish: "/response/output/0/status",
};

impl Clients {
    pub(super) async fn chat(&self, number: usize) {
        let wait = self.plan.runs[number].cancel_after.unwrap_or(REPLY_WAIT);
        loop {
            self.history.step(number, Step::Asked);
            match timeout(wait, self.ask(number)).await.unwrap_or(Err(Failed::Unanswered)) {
                Ok(text) => return self.history.step(number, Step::Replied(text)),
                Err(Failed::Unsent) => sleep(RETRY_PAUSE).await,
                Err(Failed::Unanswered) => return self.history.step(number, Step::Cancelling),
                Err(refused) => return self.note_refusal(number, &refused),
            }
        }
    }

    async fn ask(&self, number: usize) -> Result<String, Failed> {
        let (planned, asked) = (&self.plan.runs[number], self.plan.request(number));
        let system = asked.system.iter().map(|text| json!({"role": "system", "content": text}));
        let messages: Value = system.chain([json!({"role": "user", "content": asked.prompt})]).collect();
        let schema = json!({"const": PlannedRun::word(number)});
        let format = matches!(planned.work, Work::Fits(_))
            .then(|| json!({"type": "json_schema", "schema": schema, "json_schema": {"schema": schema}}));
        let stop = (planned.work == Work::Stops).then_some([PlannedRun::STOP]);
        let (dialect, streamed, mut request) = match planned.api {
            ApiKind::Anthropic { streamed } => (
                ANTHROPIC,
                streamed,
                json!({"messages": messages, "output_format": format, "stop_sequences": stop}),
            ),
            ApiKind::Responses { streamed } => {
                (RESPONSES, streamed, json!({"input": messages, "text": {"format": format}}))
            }
            api => {
                let request = json!({"messages": messages, "response_format": format, "stop": stop});
                (OPENAI, api == ApiKind::OpenAi { streamed: true }, request)
            }
        };
        (request["model"], request["stream"]) = (asked.target.into(), streamed.into());
        request["max_tokens"] = TOKENS_MAX.into();
        let request = self.request(Method::POST, dialect.path).json(&request);
        let response = response(request, REPLY_WAIT).await?;
        if streamed {
            return dialect.gather(response).await.ok_or(Failed::Unanswered);
        }
        Ok(text_at(&body(response).await?, dialect.whole_text).unwrap_or_default().to_owned())
    }
}

impl Dialect {
    /// The text of a stream that says that it has finished.
    async fn gather(&self, response: Response) -> Option<String> {
        let (mut stream, mut text) = (response.events(REPLY_BYTES_MAX), String::new());
        loop {
            let chunk: Value = serde_json::from_str(&stream.next().await.ok()??.data).ok()?;
            text.extend(text_at(&chunk, self.chunk_text));
            if text_at(&chunk, self.chunk_finish).is_some() {
                return Some(text);
            }
        }
    }
}

fn text_at<'a>(value: &'a Value, pointer: &str) -> Option<&'a str> {
    value.pointer(pointer)?.as_str()
}
