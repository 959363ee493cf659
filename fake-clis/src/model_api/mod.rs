//! A scripted model API: OpenAI's `/v1/chat/completions` and Anthropic's `/v1/messages`, streamed and not.
//!
//! It obeys the prompt's markers, witnesses each request, and refuses a malformed one as its vendor would. Any
//! key will do, and so will none, unless the script says `api_key`. `[[drop]]` and `[[exit N]]` break the
//! connection, and `[[tool CMD]]` calls a function named `shell`.

mod anthropic;
mod openai;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::header::{CONTENT_TYPE, HeaderMap, RETRY_AFTER};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, StatusCode};
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::io::{AsyncRead, AsyncWrite};

use crate::model::{Call, Failure, Step, Turn};
use crate::process::{Process, Stop};
use crate::{Invocation, Login, Request, Script, World};

type Response = hyper::Response<UnsyncBoxBody<Bytes, io::Error>>;

/// Lets the text before a break reach the client.
const BREAK_DELAY: Duration = Duration::from_millis(10);

/// One vendor's wording of one reply.
trait Vendor: Send {
    /// The request, or why it is a 400.
    fn parse(&mut self, headers: &HeaderMap, body: &Value) -> Result<Request, String>;
    fn error(&self, failure: Failure, message: &str) -> Value;
    /// The server-sent events for a piece of the reply.
    fn events(&mut self, piece: &Piece) -> String;
    /// The body of a reply that is not streamed.
    fn whole(&self, last: &Piece) -> Value;
}

enum Piece {
    Thinking(String),
    Text(String),
    /// Ends the reply.
    Call {
        id: String,
        name: String,
        arguments: Value,
    },
    /// Ends the reply, with its whole text.
    Done(String),
}

struct Reply {
    process: Process,
    turn: Turn,
    vendor: Box<dyn Vendor>,
}

/// Serves one connection until it closes.
pub async fn serve(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    world: Arc<dyn World>,
    script: Script,
) {
    let service = service_fn(move |request| {
        let (process, _) = Process::new(Invocation {
            program: "model-api".into(),
            args: Vec::new(),
            env: Default::default(),
            cwd: "/".into(),
            stdin: Box::new(tokio::io::empty()),
            stdout: Box::new(tokio::io::sink()),
            stderr: Box::new(tokio::io::sink()),
            terminal: None,
            world: world.clone(),
            script: script.clone(),
        });
        respond(process, request)
    });
    // A connection that breaks is the client's affair. The date would be the real clock's.
    let _ =
        http1::Builder::new().auto_date_header(false).serve_connection(TokioIo::new(stream), service).await;
}

async fn respond(mut process: Process, request: hyper::Request<Incoming>) -> io::Result<Response> {
    let (head, body) = request.into_parts();
    let body = body.collect().await.map_err(io::Error::other)?.to_bytes();
    let (mut vendor, key): (Box<dyn Vendor>, _) = match (head.method, head.uri.path()) {
        (Method::POST, "/v1/chat/completions") => (Box::new(openai::OpenAi::new(&process)), "authorization"),
        (Method::POST, "/v1/messages") => (Box::new(anthropic::Anthropic::new(&process)), "x-api-key"),
        _ => {
            return Ok(json_response(
                404,
                &json!({"error": {"message": "Not found", "type": "not_found_error"}}),
            ));
        }
    };
    if process.script.login == Login::ApiKey && !head.headers.contains_key(key) {
        return Ok(failed(&process, &*vendor, Failure::Http(401)));
    }
    let body: Value = serde_json::from_slice(&body).unwrap_or_default();
    let request = match vendor.parse(&head.headers, &body) {
        Ok(request) => request,
        Err(message) => return Ok(json_response(400, &vendor.error(Failure::Http(400), &message))),
    };
    let turn = Turn::start(&mut process, request);
    let mut reply = Reply { process, turn, vendor };
    let mut piece = match reply.next().await? {
        Ok(piece) => piece,
        Err(failure) => return Ok(failed(&reply.process, &*reply.vendor, failure)),
    };
    if body["stream"] == true {
        return Ok(reply.stream(piece));
    }
    while !piece.is_last() {
        piece = reply.later().await?;
    }
    Ok(json_response(200, &reply.vendor.whole(&piece)))
}

fn json_response(status: u16, body: &Value) -> Response {
    let mut response =
        Response::new(Full::from(body.to_string()).map_err(|never| match never {}).boxed_unsync());
    *response.status_mut() = StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_REQUEST);
    response.headers_mut().insert(CONTENT_TYPE, "application/json".try_into().expect("a valid header"));
    response
}

fn failed(process: &Process, vendor: &dyn Vendor, failure: Failure) -> Response {
    let mut response = json_response(failure.status(), &vendor.error(failure, failure.message()));
    if failure.status() == 429 {
        let seconds = match failure {
            Failure::Spent { until } => until.as_second() - process.world.now().as_second(),
            _ => 1,
        };
        response.headers_mut().insert(RETRY_AFTER, seconds.max(1).into());
    }
    response
}

impl Piece {
    fn is_last(&self) -> bool {
        matches!(self, Self::Call { .. } | Self::Done(_))
    }
}

impl Reply {
    /// The outer error breaks the connection.
    async fn next(&mut self) -> io::Result<Result<Piece, Failure>> {
        loop {
            return Ok(Ok(match self.turn.next(&mut self.process).await {
                Ok(Step::Thinking(text)) => Piece::Thinking(text),
                Ok(Step::Text(text)) => Piece::Text(text),
                Ok(Step::Done(text)) => Piece::Done(text),
                Ok(Step::Call(call)) => {
                    let (name, arguments) = match call {
                        Call::Function { name, arguments } => (name, arguments),
                        own => ("shell".into(), json!({"command": own.subject()})),
                    };
                    Piece::Call { id: self.process.id("call_"), name, arguments }
                }
                Ok(Step::Failed(failure)) => return Ok(Err(failure)),
                Ok(Step::Garbage | Step::Dialog) => continue,
                Err(Stop::Hang) => std::future::pending().await,
                Ok(Step::Broken) | Err(Stop::Exit(_)) => {
                    tokio::time::sleep(BREAK_DELAY).await;
                    return Err(io::ErrorKind::ConnectionReset.into());
                }
            }));
        }
    }

    /// A piece after the first, when a failure can no longer be a status.
    async fn later(&mut self) -> io::Result<Piece> {
        self.next().await?.map_err(|failure| io::Error::other(failure.message()))
    }

    fn stream(self, first: Piece) -> Response {
        let frames = stream::try_unfold(Some((self, Some(first))), |state| async {
            let Some((mut reply, first)) = state else { return Ok(None) };
            let piece = match first {
                Some(piece) => piece,
                None => reply.later().await?,
            };
            let frame = Frame::data(Bytes::from(reply.vendor.events(&piece)));
            Ok(Some((frame, (!piece.is_last()).then_some((reply, None)))))
        });
        let mut response = Response::new(StreamBody::new(frames).boxed_unsync());
        response.headers_mut().insert(CONTENT_TYPE, "text/event-stream".try_into().expect("a valid header"));
        response
    }
}

/// The model and the messages, which both vendors require.
fn model_and_messages(body: &Value) -> Result<(&str, &[Value]), String> {
    let model = body["model"].as_str().ok_or("model: Field required")?;
    let messages = body["messages"].as_array().filter(|messages| !messages.is_empty());
    Ok((model, messages.ok_or("messages: at least one message is required")?))
}
