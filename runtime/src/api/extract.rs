//! The parts of a request, with refusals that name what is wrong.

use std::sync::LazyLock;
use std::time::Duration;

use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::HeaderMap;
use axum::http::request::Parts;
use bytes::Bytes;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::Body;
use regex::bytes::Regex;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::ApiError;
use crate::limits::{BODY_BYTES_MAX, MIB};

pub struct RawBody(pub Bytes);

impl<S: Sync> FromRequest<S> for RawBody {
    type Rejection = ApiError;

    async fn from_request(request: Request, _: &S) -> Result<Self, ApiError> {
        let too_large =
            || ApiError::too_large(format!("the body is over the limit of {} MiB", BODY_BYTES_MAX / MIB));
        if request.body().size_hint().lower() > BODY_BYTES_MAX as u64 {
            return Err(too_large());
        }
        match Limited::new(request.into_body(), BODY_BYTES_MAX).collect().await {
            Ok(body) => Ok(Self(body.to_bytes())),
            Err(error) if error.is::<LengthLimitError>() => Err(too_large()),
            Err(error) => Err(ApiError::invalid(format!("the body did not arrive whole: {error}"))),
        }
    }
}

/// The body as JSON, whatever `Content-Type` says, since `curl -d` calls everything a form.
pub struct JsonBody<T>(pub T);

impl<T: DeserializeOwned, S: Sync> FromRequest<S> for JsonBody<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, state: &S) -> Result<Self, ApiError> {
        let body = RawBody::from_request(request, state).await?.0;
        let parsed =
            parse(&body).or_else(|refusal| with_plain_integers(&body).map_or(Err(refusal), |it| parse(&it)));
        parsed.map(Self)
    }
}

/// To a JSON schema `60.0` is an integer, and to serde it is not. `None` if the body has no such number.
fn with_plain_integers(body: &[u8]) -> Option<Vec<u8>> {
    static STRING_OR_ZEROS: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"(?s-u)"(?:[^"\\]|\\.)*"|\.0+\b"#).expect("the pattern is valid"));
    memchr::memmem::find(body, b".0")?;
    let mut plain = None;
    for zeros in STRING_OR_ZEROS.find_iter(body).filter(|found| found.as_bytes()[0] == b'.') {
        plain.get_or_insert_with(|| body.to_vec())[zeros.range()].fill(b' ');
    }
    plain
}

fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, ApiError> {
    let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    if !body.trim_ascii_start().starts_with(b"{") {
        return Err(ApiError::invalid("the body must be a JSON object"));
    }
    let not_json =
        |error: &serde_json::Error| ApiError::invalid(format!("the body is not valid JSON: {error}"));
    let mut json = serde_json::Deserializer::from_slice(body);
    let value = serde_path_to_error::deserialize(&mut json).map_err(|error| {
        if !error.inner().is_data() {
            return not_json(error.inner());
        }
        let (path, why) = (clipped(error.path().to_string()), clipped(error.inner().to_string()));
        match error.path().iter().next() {
            Some(_) => ApiError::invalid(format!("`{path}`: {why}")).about(path),
            None => ApiError::invalid(why),
        }
    })?;
    json.end().map_err(|error| not_json(&error))?;
    Ok(value)
}

/// serde quotes the value or key that it refuses, which may be most of a body.
fn clipped(text: String) -> String {
    const END_BYTES: usize = 300;
    if text.len() <= 2 * END_BYTES {
        return text;
    }
    let (head, tail) =
        (text.floor_char_boundary(END_BYTES), text.floor_char_boundary(text.len() - END_BYTES));
    format!("{}…{}", &text[..head], &text[tail..])
}

/// A parameter with no value, as in `?node=&refresh=true`, counts as absent.
pub struct Query<T>(pub T);

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Query<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ApiError> {
        let pairs = parts.uri.query().unwrap_or_default().split('&');
        let given: Vec<_> = pairs.filter(|pair| !matches!(pair.split_once('='), Some((_, "")))).collect();
        let uri = format!("/?{}", given.join("&"))
            .parse()
            .map_err(|_| ApiError::invalid("the query is malformed"))?;
        let query = axum::extract::Query::try_from_uri(&uri);
        query.map(|query| Self(query.0)).map_err(|rejection| ApiError::invalid(rejection.body_text()))
    }
}

/// The query `?wait=SECONDS`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Wait {
    wait: Option<f64>,
}

impl Wait {
    /// `None` if the caller does not wait, or the time is up.
    pub async fn for_at_most<T>(self, ending: impl Future<Output = T>) -> Result<Option<T>, ApiError> {
        let Some(seconds) = self.wait else { return Ok(None) };
        let wait = Duration::try_from_secs_f64(seconds)
            .map_err(|_| ApiError::invalid("`wait` must be a number of seconds, 0 or more"))?;
        Ok(tokio::time::timeout(wait, ending).await.ok())
    }
}

pub struct Path<T>(pub T);

impl<T: DeserializeOwned + Send, S: Send + Sync> FromRequestParts<S> for Path<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, ApiError> {
        let path = axum::extract::Path::from_request_parts(parts, state).await;
        path.map(|path| Self(path.0)).map_err(|rejection| ApiError::invalid(rejection.body_text()))
    }
}

pub fn header<'a>(headers: &'a HeaderMap, name: &str) -> Result<Option<&'a str>, ApiError> {
    let text = headers.get(name).map(|value| str::from_utf8(value.as_bytes())).transpose();
    text.map_err(|_| ApiError::invalid(format!("the header {name} is not UTF-8")))
}

pub fn idempotency_key(headers: &HeaderMap) -> Result<Option<String>, ApiError> {
    match header(headers, "Idempotency-Key")? {
        Some("") => {
            Err(ApiError::invalid("the header Idempotency-Key is empty; give it a value, or leave it out"))
        }
        key => Ok(key.map(str::to_owned)),
    }
}
