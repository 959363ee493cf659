//! A webhook that takes the edge's notices, and fails in each way that one can.

use http_body_util::{BodyExt, Empty};
use hyper::body::{Bytes, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use iop::host::Connection;
use serde_json::Value;
use tokio::io::duplex;

use super::incarnation::Incarnation;
use crate::addresses::RECEIVER;
use crate::history::{Fact, Notice};
use crate::lock;

#[derive(Clone, Copy, PartialEq)]
enum Manner {
    Takes,
    Refuses,
    HangsUp,
    Hangs,
}

impl Incarnation {
    pub fn call_receiver(&self, address: &str) -> Option<Connection> {
        let failing = self.plan.receiver.filter(|_| address == RECEIVER)?;
        let mut dice = lock(&self.dice);
        let fails = self.history.now() < self.plan.calm_at() && dice.chance(failing);
        let manner =
            if fails { dice.pick(&[Manner::Refuses, Manner::HangsUp, Manner::Hangs]) } else { Manner::Takes };
        let ((ours, theirs), edge) = (duplex(64 << 10), self.clone());
        let service = service_fn(move |request| edge.clone().receive(request, manner));
        tokio::spawn(
            http1::Builder::new().auto_date_header(false).serve_connection(TokioIo::new(theirs), service),
        );
        Some(Connection { stream: Box::new(ours), loopback: false })
    }

    async fn receive(
        self,
        request: Request<Incoming>,
        manner: Manner,
    ) -> Result<Response<Empty<Bytes>>, &'static str> {
        let id = request.headers()["webhook-id"].to_str().expect("an id is ASCII").to_owned();
        let body = request.into_body().collect().await.map_err(|_| "the edge hung up")?.to_bytes();
        self.halt_if_over().await;
        let mut body: Value = serde_json::from_slice(&body).expect("a notice is JSON");
        let change = serde_json::from_value(body["data"].take()).expect("a notice has its change");
        self.history.record(Fact::Notified(Notice { id, change, is_taken: manner == Manner::Takes }));
        let mut response = Response::new(Empty::new());
        match manner {
            Manner::Takes => {}
            Manner::Refuses => *response.status_mut() = StatusCode::SERVICE_UNAVAILABLE,
            Manner::HangsUp => return Err("it hangs up"),
            Manner::Hangs => std::future::pending().await,
        }
        Ok(response)
    }
}
