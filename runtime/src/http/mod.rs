//! A small HTTP/1 client over [`Net`], so that it works in the simulation too, and plumbing for a server.
//!
//! Each request has a connection of its own and is sent once: whether to repeat one is for the caller
//! to decide, as is how long to wait for its answer. Dropping a request's future or its response closes the connection.

pub mod sse;
pub(crate) mod tls;
mod url;
mod write_timeout;

pub use hyper::{Method, StatusCode};
pub use url::{BadUrl, BaseUrl, escape};
pub use write_timeout::WriteTimeout;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::header::{CONTENT_TYPE, HOST, HeaderValue, USER_AGENT};
use hyper_util::rt::TokioIo;
use serde::Serialize;
use tokio_util::task::AbortOnDropHandle;

use crate::host::Net;

const CONNECT_TIME_MAX: Duration = Duration::from_secs(30);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Url(#[from] BadUrl),
    #[error("the request cannot be written: {0}")]
    Request(String),
    /// Nothing was sent.
    #[error("cannot connect to {address}: {cause}")]
    Connect { address: String, cause: io::Error },
    /// The server may have acted on the request.
    #[error("the connection broke: {0}")]
    Broken(String),
    #[error("the reply is over the limit of {0} bytes")]
    TooLarge(usize),
}

impl From<hyper::Error> for Error {
    fn from(error: hyper::Error) -> Self {
        Self::Broken(std::error::Error::source(&error).map_or_else(|| error.to_string(), ToString::to_string))
    }
}

#[derive(Clone)]
pub struct Client {
    net: Arc<dyn Net>,
    url: BaseUrl,
}

impl Client {
    pub fn new(net: Arc<dyn Net>, base_url: &str) -> Result<Self, Error> {
        Ok(Self { net, url: base_url.parse()? })
    }

    pub fn url(&self) -> &BaseUrl {
        &self.url
    }

    /// `path` starts with `/` and may have a query. Pass users' text through [`escape`].
    pub fn request(&self, method: Method, path: &str) -> Request<'_> {
        let head = hyper::Request::builder()
            .method(method)
            .uri(self.url.join(path))
            .header(HOST, &self.url.authority)
            .header(USER_AGENT, concat!("iop/", env!("CARGO_PKG_VERSION")));
        Request { client: self, head, body: Ok(Bytes::new()) }
    }

    pub fn get(&self, path: &str) -> Request<'_> {
        self.request(Method::GET, path)
    }

    pub fn post(&self, path: &str) -> Request<'_> {
        self.request(Method::POST, path)
    }
}

#[must_use]
pub struct Request<'a> {
    client: &'a Client,
    head: hyper::http::request::Builder,
    body: serde_json::Result<Bytes>,
}

impl Request<'_> {
    pub fn header(mut self, name: &'static str, value: &str) -> Self {
        self.head = self.head.header(name, value);
        self
    }

    pub fn json(mut self, body: &impl Serialize) -> Self {
        self.head = self.head.header(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        self.body = serde_json::to_vec(body).map(Bytes::from);
        self
    }

    pub fn bytes(self, body: Bytes) -> Self {
        self.body("application/octet-stream", body)
    }

    pub fn body(mut self, content_type: &'static str, body: Bytes) -> Self {
        self.head = self.head.header(CONTENT_TYPE, HeaderValue::from_static(content_type));
        self.body = Ok(body);
        self
    }

    /// Returns once the response's head has come, whatever its status.
    pub async fn send(self) -> Result<Response, Error> {
        let Client { net, url: BaseUrl { address, tls_name, .. } } = self.client;
        let body = self.body.map_err(|error| Error::Request(error.to_string()))?;
        let request = self.head.body(Full::new(body)).map_err(|error| Error::Request(error.to_string()))?;

        let connect = async {
            let stream = net.connect(address).await?.stream;
            match tls_name {
                Some(name) => tls::connect(name, stream).await,
                None => Ok(stream),
            }
        };
        let stream = tokio::time::timeout(CONNECT_TIME_MAX, connect)
            .await
            .unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into()))
            .map_err(|cause| Error::Connect { address: address.clone(), cause })?;
        let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
        let connection = AbortOnDropHandle::new(tokio::spawn(connection));
        Ok(Response { inner: sender.send_request(request).await?, _connection: connection })
    }
}

pub struct Response {
    inner: hyper::Response<Incoming>,
    _connection: AbortOnDropHandle<hyper::Result<()>>,
}

impl Response {
    pub fn status(&self) -> StatusCode {
        self.inner.status()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.inner.headers().get(name)?.to_str().ok()
    }

    /// The whole body.
    pub async fn bytes(mut self, bytes_max: usize) -> Result<Vec<u8>, Error> {
        let mut body = Vec::new();
        while let Some(chunk) = self.chunk().await? {
            if chunk.len() > bytes_max - body.len() {
                return Err(Error::TooLarge(bytes_max));
            }
            body.extend_from_slice(&chunk);
        }
        Ok(body)
    }

    /// The body as server-sent events, none larger than `event_bytes_max`.
    pub fn events(self, event_bytes_max: usize) -> sse::Stream {
        sse::Stream::new(self, event_bytes_max)
    }

    /// Safe to cancel.
    async fn chunk(&mut self) -> Result<Option<Bytes>, Error> {
        while let Some(frame) = self.inner.body_mut().frame().await {
            if let Ok(data) = frame?.into_data() {
                return Ok(Some(data));
            }
        }
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::{Connection, Listener};

    struct NoNet;

    #[async_trait::async_trait]
    impl Net for NoNet {
        async fn connect(&self, _: &str) -> io::Result<Connection> {
            Err(io::ErrorKind::ConnectionRefused.into())
        }

        async fn listen(&self, _: &str) -> io::Result<Box<dyn Listener>> {
            Err(io::ErrorKind::Unsupported.into())
        }
    }

    #[tokio::test]
    async fn a_header_cannot_be_split_and_its_value_is_not_shown() {
        let client = Client::new(Arc::new(NoNet), "http://edge").unwrap();
        let error = client.get("/").header("x-api-key", "secret\r\nx: y").send().await.err().unwrap();
        assert!(matches!(&error, Error::Request(why) if !why.contains("secret")), "{error}");
    }
}
