//! One run. In a conversation it has the turns before it, and a box for the next.

use maud::{Markup, html};
use serde::Deserialize;
use serde_json::json;

use super::parts::{action, excerpt, run_badge, title};
use super::task::asked;
use super::{Page, Viewer, approval, markdown, transcript};
use crate::api::ApiError;
use crate::api::extract::{Path, Query};
use crate::display::text::{self, clip};
use crate::display::{tables, task_progress};
use crate::domain::{Run, RunId};
use crate::edge::Refusal;

const TURNS_MAX: usize = 20;
const TURN_BYTES_MAX: usize = 16 << 10;

#[derive(Deserialize)]
pub struct Choice {
    before: Option<u64>,
}

pub async fn show(
    viewer: Viewer,
    Path(id): Path<RunId>,
    Query(choice): Query<Choice>,
) -> Result<Page, ApiError> {
    let run = viewer.edge.run(&viewer.edge.full_id(id).await?).await?.value;
    let (id, is_open) = (&run.id, !run.state.has_ended());
    let turns = match &run.conversation {
        Some(name) => viewer.edge.turns(name, TURNS_MAX).await?,
        None => Vec::new(),
    };
    let earlier = Vec::from_iter(turns.iter().skip_while(|turn| *turn != id).skip(1));
    let body = html! { .narrow {
        header.heading {
            p.meta {
                (run_badge(&run)) span { "Run " (run.shown_id()) } span { (task_progress::account(&run)) }
                @if let Some(task) = run.task { a href={ "/tasks/" (task) } { "Task " (task) } }
                @if let Some(usage) = run.usage { span { (tables::tokens(usage)) } }
                (viewer.ago(run.created_at))
            }
            h1 { (title(&run.prompt)) }
        }
        (approval::cards(&viewer, Some(id)).await?.markup)
        section #turns {
            h2.unseen { "Transcript" }
            @if turns.len() == TURNS_MAX { p.omitted { "Only the latest " (TURNS_MAX) " turns are here." } }
            @for turn in earlier.into_iter().rev() { (earlier_turn(&viewer, turn).await?) }
            (asked(&run.prompt))
            (transcript::show(&viewer, &run, choice.before, &format!("/runs/{id}?")).await?)
        }
        @if is_open { .actions #actions { (action("Cancel", "", &format!("/v1/runs/{id}/cancel"), "{}")) } }
        @match turns.first() {
            Some(latest) if latest == id => (next_turn_form(&run)),
            Some(latest) => p.omitted {
                "The conversation goes on. " a href={ "/runs/" (latest) } { "Show the latest turn" }
            },
            None => {}
        }
    } };
    Ok(Page { is_streaming: is_open, ..Page::new(format!("Run: {}", clip(&run.prompt, 60)), body) })
}

async fn earlier_turn(viewer: &Viewer, id: &RunId) -> Result<Markup, Refusal> {
    let turn = viewer.edge.run(id).await?;
    let run = &turn.value;
    Ok(html! { .turn id={ "turn-" (id) } {
        (asked(&run.prompt))
        (excerpt(&run.text, TURN_BYTES_MAX, markdown::render))
        @if let Some(span) = turn.long_text {
            p.omitted { "Left out: " a href={ "/runs/" (id) } { "an answer of " (text::size(span.bytes)) } "." }
        }
        @if let Some(error) = &run.error { (viewer.failure(error)) }
    } })
}

fn next_turn_form(run: &Run) -> Markup {
    let body = json!({"target": run.target, "conversation": run.conversation, "agentic": run.agentic});
    html! { form.reply id={ "next-" (run.id) } data-post="/v1/runs" data-body=(body) {
        label for="prompt" { "Your next message" }
        textarea #prompt name="prompt" rows="2" required {}
        .actions { button.primary { "Send" } }
    } }
}
