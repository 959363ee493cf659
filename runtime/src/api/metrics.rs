//! For monitoring: `/healthz`, `/readyz`, and `/metrics` in Prometheus's text format.

use std::fmt::Write;

use axum::Json;
use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use serde_json::{Value, json};

use super::{Api, ApiError};
use crate::domain::bodies::ReceiverStatus;
use crate::domain::{self, NodeStatus};
use crate::edge::Stats;

/// It serves `/readyz` too, which a standby has refused before it gets here.
pub async fn health(State(api): State<Api>) -> Result<Json<Value>, ApiError> {
    api.edge.check_health().await?;
    Ok(Json(json!({"status": "ok"})))
}

pub async fn show(api: Api) -> Result<impl IntoResponse, ApiError> {
    let text = render(&api.edge.stats().await?, &api.edge.nodes().await?, &api.notifier.statuses());
    Ok(([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text))
}

fn render(stats: &Stats, nodes: &[NodeStatus], receivers: &[ReceiverStatus]) -> String {
    let single = |value: u64| vec![(String::new(), value)];
    let by_node = |value: fn(&NodeStatus) -> u64| {
        nodes.iter().map(|node| (label("node", &node.alias), value(node))).collect()
    };
    let by_receiver = |value: fn(&ReceiverStatus) -> u64| {
        receivers.iter().map(|receiver| (label("receiver", &receiver.name), value(receiver))).collect()
    };
    let ended = [domain::State::Complete, domain::State::Failed, domain::State::Cancelled]
        .map(|state| (label("state", &state.to_string()), stats.ended.get(&state).copied().unwrap_or(0)));
    let families = [
        ("build_info", "The edge's build.", vec![(label("version", crate::VERSION), 1)]),
        ("runs_queued", "Runs that wait for a node.", single(stats.queued as u64)),
        ("runs_running", "Runs that are on a node.", single(stats.running as u64)),
        ("runs_ended_total", "Runs that have ended.", ended.into()),
        ("events_total", "Events stored.", single(stats.events)),
        ("store_failures_total", "Writes to the store that failed.", single(stats.store_failures)),
        ("node_online", "Whether the node is ready for runs.", by_node(|node| node.online.into())),
        ("node_runs_running", "Runs that are on the node.", by_node(|node| node.running as u64)),
        (
            "receiver_failing",
            "Whether the latest try at a notice failed.",
            by_receiver(|it| it.error.is_some().into()),
        ),
        ("notices_delivered_total", "Notices that the receiver took.", by_receiver(|it| it.delivered)),
        ("notice_failures_total", "Tries at a notice that failed.", by_receiver(|it| it.failures)),
    ];
    let mut text = String::new();
    for (name, help, samples) in families {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        let _ = writeln!(text, "# HELP iop_{name} {help}\n# TYPE iop_{name} {kind}");
        for (labels, value) in samples {
            let _ = writeln!(text, "iop_{name}{labels} {value}");
        }
    }
    text
}

fn label(name: &str, value: &str) -> String {
    format!("{{{name}=\"{}\"}}", value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n"))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_label_stays_text() {
        assert_eq!(super::label("node", "a\"} 1\nb\\"), r#"{node="a\"} 1\nb\\"}"#);
    }
}
