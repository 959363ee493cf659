//! The edge's handle, as a watch uses it.

use async_trait::async_trait;
use futures_util::StreamExt;
use futures_util::stream::{self, LocalBoxStream};

use crate::display::{Control, Update};
use crate::domain::{Body, Event, RunId};
use crate::edge::{Edge, Events, Refusal};

#[async_trait(?Send)]
impl Control for Edge {
    async fn run(&self, id: &RunId) -> Result<crate::domain::Run, String> {
        Edge::run(self, id).await.map(|run| run.value).map_err(|refusal| refusal.to_string())
    }

    async fn cancel(&self, id: &RunId) -> Result<(), String> {
        Edge::cancel(self, id).await.map(drop).map_err(|refusal| refusal.to_string())
    }

    async fn approve(&self, id: &RunId, approval: &str, allow: bool) -> Result<(), String> {
        Edge::approve(self, id, approval, allow).await.map_err(|refusal| refusal.to_string())
    }
}

pub fn updates<'a>(
    edge: &'a Edge,
    id: &'a RunId,
    events: Events,
) -> LocalBoxStream<'a, Result<Vec<Update>, String>> {
    let next = move |mut events: Events| async move {
        let Some(batch) = events.next().await? else { return Ok(None) };
        // Events do not name their node, and these are the ones that may come from a new one.
        let may_have_moved = |event: &Event| matches!(event.body, Body::Start | Body::Notice { .. });
        let node = match batch.iter().any(may_have_moved) {
            true => Some(Update::Node(edge.run(id).await?.value.node)),
            false => None,
        };
        Ok::<_, Refusal>(Some((
            node.into_iter().chain(batch.into_iter().map(Update::Event)).collect(),
            events,
        )))
    };
    stream::try_unfold(events, next).map(|batch| batch.map_err(|refusal| refusal.to_string())).boxed_local()
}
