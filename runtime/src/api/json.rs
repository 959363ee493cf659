//! JSON that holds a long text, written a piece at a time. A reader that stalls then costs one piece.

use axum::body::Body;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures_util::stream::{self, BoxStream, StreamExt};
use serde::Serialize;

use crate::edge::{Refusal, TextReader};

pub type Pieces = BoxStream<'static, Result<Bytes, Refusal>>;

/// `value`, with `text` in place of the first empty string that is named `field`.
pub fn pieces(value: &impl Serialize, field: &str, text: Option<TextReader>) -> Pieces {
    let mut head = to_bytes(value);
    let Some(text) = text else { return piece(head) };
    // A quote inside a string is escaped, so no user's text can be taken for this.
    let empty = format!(r#""{field}":"""#);
    let found = memchr::memmem::find(&head, empty.as_bytes()).expect("a long text leaves its field empty");
    let tail = head.split_off(found + empty.len() - 1);
    let text = stream::try_unfold(text, async |mut text| {
        let Some(quoted) = text.next().await?.map(|piece| to_bytes(&piece)) else { return Ok(None) };
        Ok(Some((quoted.slice(1..quoted.len() - 1), text)))
    });
    piece(head).chain(text).chain(piece(tail)).boxed()
}

pub fn piece(bytes: impl Into<Bytes>) -> Pieces {
    stream::iter([Ok(bytes.into())]).boxed()
}

/// An `Err` breaks the connection off, so that the reply cannot look complete.
pub fn response(pieces: Pieces) -> Response {
    ([(header::CONTENT_TYPE, "application/json")], Body::from_stream(pieces)).into_response()
}

fn to_bytes(value: &impl Serialize) -> Bytes {
    serde_json::to_vec(value).expect("replies have only strings as keys").into()
}
