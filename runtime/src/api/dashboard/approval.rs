//! An agent's request for permission, with the buttons that answer it.

use maud::{Markup, html};

use super::parts::{action, title};
use super::{Viewer, tool_input};
use crate::display::task_progress::account;
use crate::display::text::clip;
use crate::domain::{Body, Event, RunId};
use crate::edge::Refusal;
use crate::http::escape;

const SHOWN_MAX: usize = 20;
const INPUT_BYTES_MAX: usize = 64 << 10;

pub struct Cards {
    pub count: usize,
    pub markup: Markup,
}

/// Those of one run, or all. The oldest is first, so that a new one moves no button.
pub async fn cards(viewer: &Viewer, only: Option<&RunId>) -> Result<Cards, Refusal> {
    let mut open = viewer.edge.open_approvals().await?;
    open.retain(|(run, _)| only.is_none_or(|only| run == only));
    let mut cards = Vec::new();
    for (run, seq) in open.iter().take(SHOWN_MAX) {
        let Some(Event { body: Body::Approval { id, tool, input }, at, .. }) =
            viewer.edge.event(run, *seq).await?
        else {
            continue;
        };
        let asker = viewer.edge.run(run).await?.value;
        let subject = match asker.task {
            _ if only.is_some() => None,
            Some(task) => Some((format!("/tasks/{task}"), title(&viewer.edge.task(task).await?.prompt))),
            None => Some((format!("/runs/{run}"), title(&asker.prompt))),
        };
        let route = format!("/v1/runs/{run}/approvals/{}", escape(&id));
        let card = html! { article.approval id={ "approval-" (run) "-" (seq) } {
            header {
                p { strong { (account(&asker)) } " asks to use " strong { (clip(&tool, 80)) } } (viewer.ago(at))
            }
            @if let Some((address, title)) = subject { p.subject { a href=(address) { (title) } } }
            (tool_input::show(&input, INPUT_BYTES_MAX))
            .actions {
                (action("Allow", "primary", &route, r#"{"allow":true}"#))
                (action("Deny", "", &route, r#"{"allow":false}"#))
            }
        } };
        cards.push((at, card));
    }
    cards.sort_by_key(|(at, _)| *at);
    let markup = html! {
        @for (_, card) in cards { (card) }
        @if open.len() > SHOWN_MAX {
            p.omitted { (open.len() - SHOWN_MAX) " more will show as these are answered." }
        }
    };
    Ok(Cards { count: open.len(), markup })
}
