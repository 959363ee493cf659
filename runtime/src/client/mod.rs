//! The `iop` commands' side of the HTTP API.
#![allow(clippy::disallowed_methods, reason = "the command-line programs are not simulated")]

mod artifacts;
mod follow;
mod leader;
mod local;
mod routes;
mod task_routes;

pub use local::LocalEdge;

use std::cell::RefCell;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::{Instant, sleep, timeout};

use crate::domain::RunId;
use crate::domain::bodies::{ErrorBody, ErrorDetail};
use crate::host::Host;
use crate::http::{self, Method, Response, escape};
use crate::limits::{OUTPUT_BYTES_MAX, PROBE_TIME_MAX};

const URL_DEFAULT: &str = "http://127.0.0.1:7701";
/// JSON may spell one byte with six.
const REPLY_BYTES_MAX: usize = 7 * OUTPUT_BYTES_MAX;
/// The slowest reply is one that waits for a probe.
const REPLY_WAIT: Duration = PROBE_TIME_MAX.saturating_mul(2);
/// For an edge that was started just before the command.
pub const START_WAIT: Duration = Duration::from_secs(2);
/// For an edge that went away in the middle of a run.
const OUTAGE_MAX: Duration = Duration::from_secs(300);
const RETRY_PAUSE: Duration = Duration::from_millis(200);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The environment is wrong.
    #[error("{0}")]
    Setup(String),
    /// Nothing was sent.
    #[error("{0}")]
    Absent(String),
    /// The edge may have acted on the request.
    #[error("lost the edge: {0}")]
    Broken(String),
    /// The edge's store failed, and may have kept the request.
    #[error("{0}")]
    OutcomeUnknown(String),
    #[error("{message}")]
    Refused { status: u16, message: String },
    #[error("the reply is not one of iop's ({0}); check IOP_URL")]
    Strange(String),
    /// An artifact cannot be read here, or came other than it was stored.
    #[error("{0}")]
    Artifact(String),
}

impl Error {
    pub fn is_not_found(&self) -> bool {
        matches!(self, Self::Refused { status: 404, .. })
    }

    fn may_pass(&self) -> bool {
        matches!(
            self,
            Self::Absent(_)
                | Self::Broken(_)
                | Self::OutcomeUnknown(_)
                | Self::Refused { status: 502..=504, .. }
        )
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::Strange(error.to_string())
    }
}

impl From<http::Error> for Error {
    fn from(error: http::Error) -> Self {
        match error {
            http::Error::Url(_) => Self::Setup(format!("IOP_URL: {error}")),
            http::Error::Request(_) => Self::Setup(format!("{error}; check IOP_TOKEN and `--key`")),
            http::Error::Connect { .. } => {
                Self::Absent(format!("no edge answers: {error}; start one with `iop up`, or check IOP_URL"))
            }
            http::Error::Broken(why) => Self::Broken(why),
            http::Error::TooLarge(_) => Self::Strange(error.to_string()),
        }
    }
}

/// A successful reply.
pub struct Reply<T> {
    pub body: T,
    bytes: Vec<u8>,
}

impl<T> Reply<T> {
    /// As it came, with the fields that only a newer edge knows.
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.bytes).unwrap_or_default()
    }
}

pub struct Client {
    host: Host,
    /// The local `iop up`, if the latest request went to it for want of an `IOP_URL`.
    local: RefCell<Option<LocalEdge>>,
    /// `IOP_URL` and `IOP_TOKEN`.
    named: (Option<String>, Option<String>),
}

impl Client {
    pub fn new(host: &Host) -> Self {
        let variable =
            |name| std::env::var(name).ok().map(|it| it.trim().to_owned()).filter(|it| !it.is_empty());
        Self { named: (variable("IOP_URL"), variable("IOP_TOKEN")), ..Self::of_local(host) }
    }

    /// For the local `iop up`, whatever the environment names.
    pub fn of_local(host: &Host) -> Self {
        Self { host: host.clone(), local: RefCell::new(None), named: (None, None) }
    }

    pub fn has_url(&self) -> bool {
        self.named.0.is_some()
    }

    pub async fn url(&self) -> Result<String, Error> {
        Ok(self.locate().await?.0)
    }

    pub fn local(&self) -> Option<LocalEdge> {
        self.local.borrow().clone()
    }

    /// The URL and the token. They are looked up for each request, since an `iop up` that is started
    /// again may have another port, and another edge may lead by now.
    async fn locate(&self) -> Result<(String, String), Error> {
        let (listed, token) = self.named.clone();
        let urls = listed.iter().flat_map(|listed| listed.split([',', ' '])).filter(|url| !url.is_empty());
        // An SDK's base URL ends in `/v1`, and is soon copied here.
        let urls =
            Vec::from_iter(urls.map(|url| url.trim_end_matches('/').trim_end_matches("/v1").to_owned()));
        let url = match (&listed, &urls[..]) {
            (None, _) => None,
            (Some(_), []) => return Err(Error::Setup("IOP_URL lists no URL".to_owned())),
            (Some(_), urls) => Some(leader::among(&self.host, urls).await?),
        };
        let is_meant = |local: &LocalEdge| url.as_ref().is_none_or(|url| *url == local.url);
        let local = LocalEdge::find(&self.host).filter(is_meant);
        let was_local = self.local.borrow().is_some();
        match (local, url, token) {
            (Some(local), url, token) => {
                let found = (local.url.clone(), token.unwrap_or_else(|| local.token.clone()));
                self.local.replace(url.is_none().then_some(local));
                Ok(found)
            }
            (None, url, Some(token)) if !was_local => Ok((url.unwrap_or(URL_DEFAULT.to_owned()), token)),
            (None, Some(_), None) if !was_local => Err(Error::Setup(
                "IOP_URL is set, but not IOP_TOKEN; set it to the edge's `api.token`, or to what is in the file \
                 api-token in its `data_dir`"
                    .to_owned(),
            )),
            _ => Err(Error::Absent("iop is not up; start `iop up` or `iop up --detach`, or set IOP_URL and IOP_TOKEN".to_owned())),
        }
    }

    /// Returns a response only if it is a success.
    async fn send(
        &self,
        method: Method,
        path: &str,
        fill: impl FnOnce(http::Request<'_>) -> http::Request<'_>,
    ) -> Result<Response, Error> {
        let (url, token) = self.locate().await?;
        let http = http::Client::new(self.host.net.clone(), &url)?;
        let request = http.request(method, path).header("authorization", &format!("Bearer {token}"));
        let response = in_time(fill(request).send()).await?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let error = read::<ErrorBody>(response).await.ok().map(|reply| reply.body.error);
        let message = match (status.as_u16(), error) {
            (401, _) => format!("the edge at {url} refused the token; check IOP_TOKEN"),
            (_, Some(error)) if error.kind == ErrorDetail::OUTCOME_UNKNOWN => {
                return Err(Error::OutcomeUnknown(error.message));
            }
            (_, Some(error)) => error.message,
            (_, None) => format!("{url} answered {status}; check IOP_URL"),
        };
        Err(Error::Refused { status: status.as_u16(), message })
    }

    async fn send_bare(&self, method: Method, path: &str) -> Result<Response, Error> {
        self.send(method, path, |request| request).await
    }
}

fn run_path(id: &RunId) -> String {
    format!("/v1/runs/{}", escape(&id.0))
}

/// Repeats a request that is safe to repeat, for as long as an edge may take to restart.
pub async fn through_outage<T>(attempt: impl AsyncFn() -> Result<T, Error>) -> Result<T, Error> {
    persist(OUTAGE_MAX, attempt).await
}

pub async fn persist<T>(patience: Duration, attempt: impl AsyncFn() -> Result<T, Error>) -> Result<T, Error> {
    let started = Instant::now();
    loop {
        match attempt().await {
            Err(error) if error.may_pass() && started.elapsed() < patience => sleep(RETRY_PAUSE).await,
            settled => return settled,
        }
    }
}

async fn read<T: DeserializeOwned>(response: Response) -> Result<Reply<T>, Error> {
    let bytes = in_time(response.bytes(REPLY_BYTES_MAX)).await?;
    Ok(Reply { body: serde_json::from_slice(&bytes)?, bytes })
}

async fn in_time<T>(work: impl Future<Output = Result<T, http::Error>>) -> Result<T, Error> {
    let silent = |_| Error::Broken(format!("no reply came in {} s", REPLY_WAIT.as_secs()));
    Ok(timeout(REPLY_WAIT, work).await.map_err(silent)??)
}
