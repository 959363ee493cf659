//! Who is calling, and what their token lets them do.

use std::io;

use axum::body::{Body, HttpBody};
use axum::extract::Request;
use axum::http::{HeaderMap, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, TryStreamExt, stream};

use super::{ApiError, HEALTH_PATH, READY_PATH, compatible};
use crate::config::Secret;
use crate::domain::Scope;
use crate::edge::{Caller, Edge};

pub const TOKENS_PATH: &str = "/v1/tokens";

/// The edge, as it acts for the caller. Either header will do, since an SDK may fill the other from its
/// own environment.
pub fn authenticate(edge: &Edge, own_token: &Secret, headers: &HeaderMap) -> Option<Edge> {
    let text = |name: &str| str::from_utf8(headers.get(name)?.as_bytes()).ok();
    let bearer = text(header::AUTHORIZATION.as_str())
        .and_then(|value| value.split_once(' '))
        .and_then(|(scheme, token)| scheme.eq_ignore_ascii_case("bearer").then_some(token));
    let caller = bearer.into_iter().chain(text("x-api-key")).find_map(|token| {
        let token = Secret(token.trim().to_owned());
        if token.has_digest(&own_token.digest()) { Some(Caller::Api) } else { edge.caller_with(&token) }
    });
    caller.map(|caller| edge.for_caller(caller))
}

pub fn unauthorized() -> Response {
    let message =
        "the API token is missing or wrong; send it as `Authorization: Bearer TOKEN` or `x-api-key: TOKEN`";
    let refusal = ApiError::new(StatusCode::UNAUTHORIZED, "unauthorized", message);
    ([(header::WWW_AUTHENTICATE, "Bearer")], refusal).into_response()
}

/// Turns away callers with no token, or with one whose scope does not reach the route.
pub async fn guard(request: Request, next: Next) -> Response {
    let path = request.uri().path();
    if [HEALTH_PATH, READY_PATH].contains(&path) {
        return next.run(request).await;
    }
    let Some(edge) = request.extensions().get::<Edge>().cloned() else { return unauthorized() };
    let only_looks = matches!(*request.method(), Method::GET | Method::HEAD) && path != TOKENS_PATH;
    let limit = match edge.caller().scope() {
        Scope::Chat if compatible::error_shape(path, request.headers()).is_none() => {
            "a `chat` token reaches only the OpenAI- and Anthropic-compatible routes"
        }
        Scope::Read if !only_looks => "a `read` token changes nothing, and sees no tokens",
        _ if *edge.caller() == Caller::Api => return next.run(request).await,
        _ => return until_revoked(edge, next.run(request)).await,
    };
    ApiError::forbidden(format!("{limit}; `iop add-token NAME` makes one that may do all")).into_response()
}

/// A stream is broken off and not ended, so that it cannot look complete.
async fn until_revoked(edge: Edge, answer: impl Future<Output = Response>) -> Response {
    let response = tokio::select! {
        // So that a token which removes itself is told that it has.
        biased;
        response = answer => response,
        () = edge.revoked() => return unauthorized(),
    };
    if response.body().size_hint().exact().is_some() {
        return response;
    }
    response.map(|body| {
        let pieces = body.into_data_stream().map_err(io::Error::other);
        Body::from_stream(stream::unfold((edge, pieces), async |(edge, mut pieces)| {
            let piece = tokio::select! {
                biased;
                () = edge.revoked() => Err(io::Error::other("the token was removed")),
                piece = pieces.next() => piece?,
            };
            Some((piece, (edge, pieces)))
        }))
    })
}
