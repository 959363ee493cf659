//! The HTTP API: iop's own routes, those that vendors' clients expect, and the dashboard.

mod access;
mod artifacts;
mod compatible;
mod dashboard;
mod error;
mod extract;
mod feed;
mod fleet;
mod json;
mod metrics;
mod receivers;
mod runs;
mod server;
mod sse;
mod tasks;
mod tokens;

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use axum::extract::{FromRequestParts, Request, State};
use axum::handler::Handler;
use axum::http::request::Parts;
use axum::http::{HeaderName, HeaderValue, Method, StatusCode, Uri, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodFilter, MethodRouter, on};
use axum::{Json, Router};
use serde_json::Value;
use tokio_util::sync::CancellationToken;
use tower_http::cors::{AllowHeaders, AllowMethods, AllowOrigin, CorsLayer};

use self::compatible::{Anthropic, OpenAi, Responses};
use self::dashboard::Site;
use self::error::ApiError;
use crate::config::{EdgeConfig, Secret};
use crate::domain::RunId;
use crate::edge::Edge;
use crate::host::{Host, Listener};
use crate::notify::Notifier;

const HEALTH_PATH: &str = "/healthz";
const READY_PATH: &str = "/readyz";
const PREFLIGHT_CACHE_TIME: Duration = Duration::from_secs(600);

/// Serves the API and sends notices, until `shutdown`.
pub async fn serve(
    host: Host,
    edge: Edge,
    listener: Box<dyn Listener>,
    token: Secret,
    config: EdgeConfig,
    shutdown: CancellationToken,
) {
    let site = Arc::new(Site::new(&config.api));
    let dashboard = site.public_url.clone().unwrap_or(format!("http://{}", dial_address(listener.address())));
    let notifier = Arc::new(Notifier::new(host.clone(), edge.clone(), &config.notify, dashboard));
    let router = routes()
        .into_iter()
        .fold(Router::new(), |router, (_, path, handler)| router.route(path, handler))
        .merge(dashboard::pages(&site))
        .fallback(unknown_route)
        .method_not_allowed_fallback(wrong_method)
        .layer(middleware::from_fn(access::guard))
        // Before the guard, since a standby does not know which tokens there are.
        .layer(middleware::from_fn_with_state(edge.clone(), refuse_on_standby));
    // A preflight has no token, so it is answered before the guard.
    let router = router.layer(middleware::from_fn(write_error));
    let router = if config.api.origins.is_empty() { router } else { router.layer(cors(&config.api.origins)) };
    let router = router
        .merge(dashboard::front(&site).layer(middleware::from_fn(write_error)))
        .layer(middleware::from_fn(close_if_unauthenticated))
        .with_state(Api { edge: edge.clone(), host, site, notifier: notifier.clone() });
    tokio::join!(
        server::serve(
            router,
            listener,
            move |headers| access::authenticate(&edge, &token, headers),
            shutdown.clone()
        ),
        shutdown.run_until_cancelled(notifier.run()),
    );
}

/// An address that listens everywhere is dialled on loopback.
pub(crate) fn dial_address(mut address: SocketAddr) -> SocketAddr {
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() {
            Ipv4Addr::LOCALHOST.into()
        } else {
            Ipv6Addr::LOCALHOST.into()
        });
    }
    address
}

fn cors(origins: &[String]) -> CorsLayer {
    CorsLayer::new()
        .allow_origin(AllowOrigin::list(origins.iter().filter_map(|origin| origin.parse().ok())))
        .allow_methods(AllowMethods::mirror_request())
        .allow_headers(AllowHeaders::mirror_request())
        .allow_private_network(true)
        .expose_headers(["x-iop-run", "x-should-retry", "retry-after"].map(HeaderName::from_static))
        .max_age(PREFLIGHT_CACHE_TIME)
}

#[derive(Clone)]
struct Api {
    edge: Edge,
    host: Host,
    site: Arc<Site>,
    notifier: Arc<Notifier>,
}

/// A handler's `edge` acts for its caller.
impl FromRequestParts<Self> for Api {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, api: &Self) -> Result<Self, Response> {
        let edge = parts.extensions.get::<Edge>().ok_or_else(access::unauthorized)?;
        Ok(Self { edge: edge.clone(), ..api.clone() })
    }
}

type Route = (MethodFilter, &'static str, MethodRouter<Api>);

fn routes() -> Vec<Route> {
    fn route<T: 'static>(method: MethodFilter, path: &'static str, handler: impl Handler<T, Api>) -> Route {
        (method, path, on(method, handler))
    }
    let (get, post, put, delete) =
        (MethodFilter::GET, MethodFilter::POST, MethodFilter::PUT, MethodFilter::DELETE);
    vec![
        route(post, "/v1/runs", runs::submit),
        route(get, "/v1/runs", runs::list),
        route(get, "/v1/runs/{id}", runs::show),
        route(get, "/v1/runs/{id}/events", runs::events),
        route(post, "/v1/runs/{id}/cancel", runs::cancel),
        route(post, "/v1/runs/{id}/approvals/{approval}", runs::approve),
        route(get, "/v1/conversations", runs::conversations),
        route(post, "/v1/tasks", tasks::submit),
        route(get, "/v1/tasks", tasks::list),
        route(get, "/v1/tasks/{id}", tasks::show),
        route(get, "/v1/tasks/{id}/diff", tasks::diff),
        route(post, "/v1/tasks/{id}/reply", tasks::reply),
        route(post, "/v1/tasks/{id}/retry", tasks::retry),
        route(post, "/v1/tasks/{id}/cancel", tasks::cancel),
        route(post, "/v1/tasks/{id}/drop", tasks::drop),
        route(post, "/v1/tasks/{id}/applied", tasks::applied),
        route(put, "/v1/artifacts/{digest}", artifacts::seal),
        route(put, "/v1/artifacts/{digest}/pieces/{number}", artifacts::put_piece),
        route(get, "/v1/artifacts/{digest}/pieces/{number}", artifacts::piece),
        route(get, "/v1/repositories/{id}/packs", artifacts::packs),
        route(get, "/v1/events", feed::follow),
        route(get, "/v1/nodes", fleet::nodes),
        route(post, "/v1/nodes", fleet::add_node),
        route(delete, "/v1/nodes/{alias}", fleet::remove_node),
        route(get, "/v1/usage", fleet::usage),
        route(get, access::TOKENS_PATH, tokens::list),
        route(post, access::TOKENS_PATH, tokens::add),
        route(delete, "/v1/tokens/{name}", tokens::remove),
        route(post, "/v1/codes", dashboard::new_code),
        route(get, "/v1/receivers", receivers::list),
        route(post, "/v1/receivers/test", receivers::test),
        route(get, "/v1/models", compatible::models::list),
        route(get, "/v1/models/{*model}", compatible::models::show),
        route(post, "/v1/chat/completions", compatible::answer::<OpenAi>),
        route(post, "/v1/messages", compatible::answer::<Anthropic>),
        route(post, "/v1/messages/count_tokens", compatible::tokens::count_message),
        route(post, "/v1/responses", compatible::answer::<Responses>),
        route(get, "/v1/responses/{id}", compatible::responses::show),
        route(post, "/v1/responses/input_tokens", compatible::tokens::count_response),
        route(get, HEALTH_PATH, metrics::health),
        route(get, READY_PATH, metrics::health),
        route(get, "/metrics", metrics::show),
        route(get, "/openapi.json", async || Json(&*OPENAPI)),
    ]
}

static OPENAPI: LazyLock<Value> = LazyLock::new(|| {
    let mut document: Value = serde_yaml::from_str(include_str!("openapi.yaml")).expect("a test has read it");
    document["info"]["version"] = env!("CARGO_PKG_VERSION").into();
    document
});

/// Writes every error in the shape that its caller reads.
async fn write_error(request: Request, next: Next) -> Response {
    let error_body = compatible::error_shape(request.uri().path(), request.headers());
    let mut response = next.run(request).await;
    match response.extensions_mut().remove::<ApiError>() {
        Some(error) => {
            let body = error_body.unwrap_or(ApiError::body)(&error);
            (error.status, std::mem::take(response.headers_mut()), Json(body)).into_response()
        }
        None => response,
    }
}

async fn refuse_on_standby(
    State(edge): State<Edge>,
    request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    if request.uri().path() != HEALTH_PATH {
        edge.check_leads()?;
    }
    Ok(next.run(request).await)
}

/// Such a connection is closed before long, which must not catch a later request on it.
async fn close_if_unauthenticated(request: Request, next: Next) -> Response {
    let authenticated = request.extensions().get::<Edge>().is_some();
    let close = (!authenticated).then_some([(header::CONNECTION, HeaderValue::from_static("close"))]);
    (close, next.run(request).await).into_response()
}

async fn unknown_route(uri: Uri) -> ApiError {
    ApiError::not_found(format!("there is no route {}; /openapi.json lists them", uri.path()))
}

async fn wrong_method(method: Method, uri: Uri) -> ApiError {
    let message = format!("{} does not take {method}; the `Allow` header says what it takes", uri.path());
    ApiError::new(StatusCode::METHOD_NOT_ALLOWED, "invalid", message)
}

fn run_header(id: &RunId) -> [(HeaderName, String); 1] {
    [(HeaderName::from_static("x-iop-run"), id.to_string())]
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn the_document_and_the_router_have_the_same_routes() {
        let paths = OPENAPI["paths"].as_object().unwrap();
        let documented = paths.iter().flat_map(|(path, item)| {
            item.as_object().unwrap().keys().map(move |method| {
                let method: Method = method.to_uppercase().parse().unwrap();
                format!("{:?} {path}", MethodFilter::try_from(method).unwrap())
            })
        });
        let served =
            routes().into_iter().map(|(method, path, _)| format!("{method:?} {}", path.replace('*', "")));
        assert_eq!(documented.collect::<BTreeSet<_>>(), served.collect());
    }

    #[test]
    fn every_reference_in_the_document_resolves() {
        let text = OPENAPI.to_string();
        let references: Vec<_> =
            text.split("\"#").skip(1).map(|rest| rest.split('"').next().unwrap()).collect();
        assert!(!references.is_empty());
        for reference in references {
            assert!(OPENAPI.pointer(reference).is_some(), "{reference}");
        }
    }
}
