//! A vendor's SDK sends a request again when its connection breaks or times out, and no reply can
//! stop that. An agent may have acted on the first by then.

use std::time::Duration;

use axum::http::HeaderMap;

use crate::domain::{Body, ErrorKind, Request, Run, TargetName};
use crate::edge::{Edge, Refusal, RefusalKind};

/// Above an SDK's default wait for a reply, which is ten minutes.
const LOOK_BACK: Duration = Duration::from_secs(3600);

/// Both vendors' SDKs number their tries.
pub fn is_retry(headers: &HeaderMap) -> bool {
    headers.get("x-stainless-retry-count").is_some_and(|count| count != "0")
}

/// Refuses rather than answers with the earlier run, which may be another call's.
pub async fn refuse_if_done(edge: &Edge, request: &Request) -> Result<(), Refusal> {
    let Some(earlier) = edge.latest_run_of(request.clone(), LOOK_BACK).await? else { return Ok(()) };
    if !may_have_acted(edge, &earlier).await? {
        return Ok(());
    }
    let Run { id, state, .. } = earlier;
    let cause = format!(
        "the client sent this request again by itself, and an agent may have acted on it in run {id} ({state})"
    );
    let advice = format!("see `iop show {id}`, and make a new call if it is to run again");
    Err(RefusalKind::Conflict.because(cause).advise(advice))
}

async fn may_have_acted(edge: &Edge, run: &Run) -> Result<bool, Refusal> {
    use ErrorKind::*;
    if stays_on_providers(edge, run).await? {
        return Ok(false);
    }
    // What a CLI that was cut short did last may never have been reported.
    let cut_short = |kind| matches!(kind, Crashed | Interrupted | Cancelled | Timeout) && run.node.is_some();
    if !run.state.has_ended() || run.error.as_ref().is_some_and(|failure| cut_short(failure.kind)) {
        return Ok(true);
    }
    let mut events = edge.events(&run.id, 0).await?;
    while let Some(page) = events.next().await? {
        if page.iter().any(|event| is_own_tool(&event.body)) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Whether no CLI works on the run or ever will, so that it has no tools but the caller's. Its target's
/// name does not tell, since a CLI may serve `provider/NAME`, and a provider `cli/NAME`.
pub async fn stays_on_providers(edge: &Edge, run: &Run) -> Result<bool, Refusal> {
    let is_provider = |name: &str| TargetName::has_adapter(name, "provider");
    match &run.served_by {
        Some(target) if !is_provider(target) => Ok(false),
        Some(_) if run.state.has_ended() => Ok(true),
        // It may yet go to any account of its target.
        _ => {
            let nodes = edge.nodes().await?;
            let mut accounts = nodes
                .iter()
                .flat_map(|node| &node.targets)
                .filter(|it| it.answers_to(&run.target))
                .peekable();
            Ok(accounts.peek().is_some() && accounts.all(|account| is_provider(&account.name)))
        }
    }
}

/// One of the CLI's own tools, and not a function of the caller's.
pub fn is_own_tool(body: &Body) -> bool {
    matches!(body, Body::ToolCall { caller: false, .. } | Body::ToolResult { .. })
}
