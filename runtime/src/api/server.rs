//! Connections: accepting them, telling who is calling, and closing them.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::http::{HeaderMap, Request};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::host::{Listener, Stream};
use crate::http::WriteTimeout;
use crate::limits::{BODY_BYTES_MAX, WRITE_STALL_MAX};
use crate::unauthenticated::{Ticket, Unauthenticated};

/// How long replies that are under way may take once the API is told to stop.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(1);
/// How long a refused client may go on sending.
const LINGER: Duration = Duration::from_secs(5);
const HEAD_BYTES_MAX: usize = 64 << 10;

struct Server<Authenticate> {
    service: TowerToHyperService<Router>,
    authenticate: Authenticate,
    shutdown: CancellationToken,
}

/// What `authenticate` makes of a request's headers goes into its extensions.
pub async fn serve<Caller: Clone + Send + Sync + 'static>(
    router: Router,
    mut listener: Box<dyn Listener>,
    authenticate: impl Fn(&HeaderMap) -> Option<Caller> + Send + Sync + 'static,
    shutdown: CancellationToken,
) {
    let server = Arc::new(Server { service: TowerToHyperService::new(router), authenticate, shutdown });
    let unauthenticated = Unauthenticated::new(listener.descriptors_max());
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            biased;
            () = server.shutdown.cancelled() => break,
            Some(_) = connections.join_next() => {}
            connection = listener.accept() => {
                let (server, ticket) = (server.clone(), unauthenticated.admit());
                connections.spawn(async move {
                    tokio::select! {
                        biased;
                        () = server.converse(connection.stream, &ticket) => {}
                        () = ticket.evicted() => {}
                    }
                });
            }
        }
    }
    drop(listener);
    let _ = timeout(SHUTDOWN_GRACE, connections.join_all()).await;
}

impl<Caller: Clone + Send + Sync + 'static, Authenticate: Fn(&HeaderMap) -> Option<Caller>>
    Server<Authenticate>
{
    async fn converse(&self, mut stream: Box<dyn Stream>, ticket: &Ticket) {
        let service = service_fn(|mut request: Request<Incoming>| {
            if let Some(caller) = (self.authenticate)(request.headers()) {
                ticket.authenticate();
                request.extensions_mut().insert(caller);
            }
            self.service.call(request)
        });
        {
            // The `Date` header would read the real clock.
            let mut connection = pin!(
                http1::Builder::new()
                    .auto_date_header(false)
                    .header_read_timeout(None)
                    .max_header_size(HEAD_BYTES_MAX)
                    .serve_connection(TokioIo::new(WriteTimeout::new(&mut stream, WRITE_STALL_MAX)), service)
            );
            if self.shutdown.run_until_cancelled(connection.as_mut()).await.is_none() {
                connection.as_mut().graceful_shutdown();
                let _ = connection.await;
            }
        }
        // Closing with a body unread resets the connection, and the client would never see its refusal.
        let _ = stream.shutdown().await;
        let (mut unread, mut nowhere) = (stream.take(4 * BODY_BYTES_MAX as u64), tokio::io::sink());
        self.shutdown.run_until_cancelled(timeout(LINGER, tokio::io::copy(&mut unread, &mut nowhere))).await;
    }
}

#[cfg(test)]
mod tests {
    use std::net::SocketAddr;

    use axum::routing::get;
    use tokio::io::DuplexStream;
    use tokio::time::sleep;

    use super::*;
    use crate::host::Connection;

    const PIPE_BYTES: usize = 1 << 10;
    const REPLY_BYTES: usize = 8 * PIPE_BYTES;

    struct OneConnection(Option<DuplexStream>);

    #[async_trait::async_trait]
    impl Listener for OneConnection {
        async fn accept(&mut self) -> Connection {
            match self.0.take() {
                Some(stream) => Connection { stream: Box::new(stream), loopback: true },
                None => std::future::pending().await,
            }
        }

        fn address(&self) -> SocketAddr {
            ([127, 0, 0, 1], 0).into()
        }
    }

    /// How much a client gets that waits for `pause` before each read, of a reply that is long in coming.
    async fn bytes_read(pause: Duration) -> usize {
        let reply = async || {
            sleep(2 * WRITE_STALL_MAX).await;
            "x".repeat(REPLY_BYTES)
        };
        let (mut client, server) = tokio::io::duplex(PIPE_BYTES);
        let (router, listener) =
            (Router::new().route("/", get(reply)), Box::new(OneConnection(Some(server))));
        tokio::spawn(serve(router, listener, |_| Some(()), CancellationToken::new()));
        client.write_all(b"GET / HTTP/1.1\r\nconnection: close\r\n\r\n").await.unwrap();
        let mut total = 0;
        while let bytes @ 1.. = client.read(&mut [0; PIPE_BYTES]).await.unwrap() {
            total += bytes;
            sleep(pause).await;
        }
        total
    }

    #[tokio::test(start_paused = true)]
    async fn a_reader_that_stalls_is_closed_and_a_slow_one_is_not() {
        let second = Duration::from_secs(1);
        assert!(bytes_read(WRITE_STALL_MAX - second).await > REPLY_BYTES);
        assert_eq!(bytes_read(WRITE_STALL_MAX + second).await, 2 * PIPE_BYTES);
    }
}
