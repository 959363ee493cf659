//! The dashboard. Every address of it serves one frame, whose script fetches the page from under `/pages`
//! with the device's token. Pages are made here, by a template that escapes all text.

mod approval;
mod diff;
mod fleet;
mod frame;
mod history;
mod home;
mod markdown;
mod new_work;
mod parts;
mod patch;
mod run;
mod sign_in;
mod task;
mod tool_input;
mod transcript;

pub use sign_in::new_code;

use std::net::IpAddr;
use std::sync::Arc;

use axum::Router;
use axum::extract::{FromRequestParts, Request, State};
use axum::http::request::Parts;
use axum::http::uri::Authority;
use axum::http::{HeaderName, Uri, header};
use axum::middleware::{self, Next};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::{MethodRouter, get, post};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use maud::{Markup, html};

use self::sign_in::Codes;
use super::{Api, ApiError};
use crate::config::ApiConfig;
use crate::edge::Edge;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
                      base-uri 'none'; form-action 'none'; frame-ancestors 'none'";
const SCRIPT: &str = "text/javascript; charset=utf-8";
const STYLE: &str = concat!(
    include_str!("assets/base.css"),
    include_str!("assets/pages.css"),
    include_str!("assets/narrow.css")
);
const ASSETS: [(&str, &str, &str); 7] = [
    ("icon.svg", "image/svg+xml", include_str!("assets/icon.svg")),
    ("style.css", "text/css; charset=utf-8", STYLE),
    ("main.js", SCRIPT, include_str!("assets/main.js")),
    ("edge.js", SCRIPT, include_str!("assets/edge.js")),
    ("feed.js", SCRIPT, include_str!("assets/feed.js")),
    ("morph.js", SCRIPT, include_str!("assets/morph.js")),
    ("review.js", SCRIPT, include_str!("assets/review.js")),
];

/// The names under which the dashboard answers, and the codes that let a browser in.
pub struct Site {
    pub public_url: Option<String>,
    hosts: Vec<String>,
    codes: Codes,
}

impl Site {
    pub fn new(config: &ApiConfig) -> Self {
        let own = [Some("localhost"), Some(config.listen.as_str()), config.public_url.as_deref()];
        let hosts =
            own.into_iter().flatten().filter_map(|it| Some(it.parse::<Uri>().ok()?.host()?.to_owned()));
        Self { public_url: config.public_url.clone(), hosts: hosts.collect(), codes: Codes::default() }
    }

    /// A stranger's page can have its own name lead to this machine. It cannot do so with an address.
    fn answers_to(&self, host: &str) -> bool {
        host.parse::<Authority>().is_ok_and(|authority| {
            authority.host().trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
                || self.hosts.iter().any(|own| own.eq_ignore_ascii_case(authority.host()))
        })
    }
}

fn addresses() -> [(&'static str, MethodRouter<Api>); 7] {
    [
        ("/", get(home::show)),
        ("/tasks/{id}", get(task::show)),
        ("/tasks/{id}/group", get(task::compare)),
        ("/runs/{id}", get(run::show)),
        ("/new", get(new_work::show)),
        ("/history", get(history::show)),
        ("/fleet", get(fleet::show)),
    ]
}

/// What needs a token.
pub fn pages(site: &Arc<Site>) -> Router<Api> {
    addresses()
        .into_iter()
        .fold(Router::new(), |router, (path, page)| router.route(&format!("/pages{path}"), page))
        .route("/pages/new/task", post(new_work::start_task))
        .route("/pages/new/chat", post(new_work::start_chat))
        .route_layer(middleware::from_fn_with_state(site.clone(), protect))
}

/// What needs none, and tells nothing of the edge.
pub fn front(site: &Arc<Site>) -> Router<Api> {
    let router =
        addresses().into_iter().fold(Router::new(), |router, (path, _)| router.route(path, get(frame::show)));
    let with_asset = |router: Router<Api>, (name, kind, text): (&str, &'static str, &'static str)| {
        router.route(&format!("/assets/{name}"), get(async move || ([(header::CONTENT_TYPE, kind)], text)))
    };
    ASSETS
        .into_iter()
        .fold(router, with_asset)
        .route("/sign-in", post(sign_in::exchange))
        .route_layer(middleware::from_fn_with_state(site.clone(), protect))
}

async fn protect(State(site): State<Arc<Site>>, request: Request, next: Next) -> Response {
    let host = request.headers().get(header::HOST).and_then(|host| host.to_str().ok()).unwrap_or_default();
    if !site.answers_to(host) {
        let message = format!(
            "the dashboard is not served as `{host:.255}`; if that name is yours, set `api.public_url`"
        );
        return ApiError::forbidden(message).into_response();
    }
    let headers = [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_FRAME_OPTIONS, "DENY"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "no-referrer"),
        (header::CACHE_CONTROL, "no-store"),
        (HeaderName::from_static("cross-origin-resource-policy"), "same-origin"),
    ];
    (headers, next.run(request).await).into_response()
}

/// Whom a page is made for, and when.
struct Viewer {
    edge: Edge,
    now: Timestamp,
    zone: TimeZone,
}

impl FromRequestParts<Api> for Viewer {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, api: &Api) -> Result<Self, Response> {
        let Api { edge, host, .. } = Api::from_request_parts(parts, api).await?;
        let zone = parts.headers.get("x-time-zone").and_then(|name| TimeZone::get(name.to_str().ok()?).ok());
        Ok(Self { edge, now: host.clock.wall(), zone: zone.unwrap_or(TimeZone::UTC) })
    }
}

struct Page {
    title: String,
    /// It shows an agent's words as they come. The feed has none of those, so the script keeps asking.
    is_streaming: bool,
    body: Markup,
}

impl Page {
    fn new(title: impl Into<String>, body: Markup) -> Self {
        Self { title: title.into(), is_streaming: false, body }
    }
}

impl IntoResponse for Page {
    fn into_response(self) -> Response {
        let page = html! { .page data-title=(self.title) data-streaming[self.is_streaming] { (self.body) } };
        Html(page.into_string()).into_response()
    }
}
