//! What an agent has said and done in one run. A long run is shown from its end, a part at a time.

use maud::{Markup, html};
use serde_json::Value;

use super::parts::{self, excerpt, verbatim};
use super::{Viewer, markdown, tool_input};
use crate::display::text::{self, clip};
use crate::display::{task_progress, tool_call};
use crate::domain::{Body, Event, Run};
use crate::edge::Refusal;

/// A part ends at whichever of these it meets first.
const STEPS_MAX: usize = 300;
const TEXT_BYTES_MAX: usize = 200 << 10;
const READ_BYTES_MAX: usize = 4 << 20;
/// Of one tool's input, and of its output.
const TOOL_BYTES_MAX: usize = 4 << 10;

/// The events before the one numbered `before`. `address` is the page's, and ends in `?` or `&`.
pub async fn show(viewer: &Viewer, run: &Run, before: Option<u64>, address: &str) -> Result<Markup, Refusal> {
    let events = read(viewer, run, before.unwrap_or(u64::MAX)).await?;
    let earlier = events.first().map_or(0, |first| first.seq - 1);
    let steps = steps(events);
    Ok(html! { .transcript id={ "transcript-" (run.id) } {
        @if earlier > 0 {
            p.omitted { "Left out: " (text::count(earlier as usize, "earlier event")) ". "
                a href={ (address) "before=" (earlier + 1) } { "Show earlier" } }
        }
        @for step in &steps { (show_step(viewer, step)) }
        @if before.is_some() {
            p.omitted {
                "Later events are left out. "
                a href=(address.trim_end_matches(['?', '&'])) { "Show the latest" }
            }
        } @else if !run.state.has_ended() {
            p.working #working {
                (run.waiting_for.as_ref().map_or("Working".to_owned(), |what| viewer.waiting(what)))
            }
        }
    } })
}

/// Oldest first.
async fn read(viewer: &Viewer, run: &Run, mut before: u64) -> Result<Vec<Event>, Refusal> {
    let (mut events, mut steps, mut text_bytes, mut read_bytes) = (Vec::new(), 0, 0, 0);
    'pages: while before > 1 {
        let page = viewer.edge.events_before(&run.id, before).await?;
        before = page.last().map_or(0, |oldest| oldest.seq);
        for event in page {
            // A result is shown with its call, so a part does not begin between them.
            let is_result = matches!(event.body, Body::ToolResult { .. });
            let bytes = event.body.size_bytes();
            match event.body {
                Body::Delta { .. } | Body::Thinking { .. } => text_bytes += bytes,
                _ => steps += 1,
            }
            read_bytes += bytes;
            events.push(event);
            if steps >= STEPS_MAX && !is_result
                || text_bytes >= TEXT_BYTES_MAX
                || read_bytes >= READ_BYTES_MAX
            {
                break 'pages;
            }
        }
    }
    events.reverse();
    Ok(events)
}

/// An event with those that belong to it: further text, or a call's result.
struct Step {
    event: Event,
    result: Option<(String, bool)>,
}

fn steps(events: Vec<Event>) -> Vec<Step> {
    let mut steps: Vec<Step> = Vec::new();
    for event in events {
        let is_tool =
            |step: &Step| matches!(step.event.body, Body::ToolCall { .. } | Body::ToolResult { .. });
        match (&event.body, steps.last_mut().map(|step| &mut step.event.body)) {
            (Body::Delta { text: more }, Some(Body::Delta { text }))
            | (Body::Thinking { text: more }, Some(Body::Thinking { text })) => text.push_str(more),
            (Body::Reset, _) => {
                let since_tool = steps.split_off(steps.iter().rposition(is_tool).unwrap_or(0));
                steps.extend(
                    since_tool.into_iter().filter(|step| !matches!(step.event.body, Body::Delta { .. })),
                );
            }
            (Body::ToolResult { id, output, failed }, _) => {
                let result = Some((output.clone(), *failed));
                let is_call = |step: &&mut Step| matches!(&step.event.body, Body::ToolCall { id: own, .. } if own == id);
                match steps.iter_mut().rfind(is_call) {
                    Some(call) => call.result = result,
                    None => steps.push(Step { event, result }),
                }
            }
            _ => steps.push(Step { event, result: None }),
        }
    }
    steps
}

fn show_step(viewer: &Viewer, Step { event, result }: &Step) -> Markup {
    let id = format!("event-{}-{}", event.run.short(), event.seq);
    let aside = |words: Markup| html! { p.aside id=(id) { (words) } };
    match &event.body {
        Body::Delta { text } => {
            html! { div id=(id) { (excerpt(text, 2 * TEXT_BYTES_MAX, markdown::render)) } }
        }
        Body::Thinking { text } => html! { details.fold.thinking id=(id) {
            summary { "Thinking" } .inside { (excerpt(text, TEXT_BYTES_MAX, markdown::render)) }
        } },
        Body::ToolCall { name, input, .. } => {
            tool(&id, &tool_call(name, input), Some(input), result.as_ref())
        }
        Body::ToolResult { .. } => tool(&id, "The result of an earlier call", None, result.as_ref()),
        Body::Approval { tool, input, .. } => {
            aside(html! { "Asks to use " (clip(&tool_call(tool, input), 160)) })
        }
        Body::ApprovalResult { allowed, .. } => {
            aside(html! { @if *allowed { "Allowed" } @else { "Denied" } })
        }
        Body::Notice { message, .. } => aside(html! { (clip(&viewer.message(message), 600)) }),
        Body::Phase { phase } => aside(html! { (task_progress::phase(*phase)) }),
        Body::Checkpoint { stat, .. } => aside(html! { "Checkpoint: " (parts::totals(stat)) }),
        Body::Check(check) => parts::check(&id, check),
        Body::Error(failure) => viewer.failure(failure),
        Body::Start | Body::Reset | Body::Complete { .. } => html! {},
    }
}

fn tool(id: &str, summary: &str, input: Option<&Value>, result: Option<&(String, bool)>) -> Markup {
    html! { details.fold.tool id=(id) {
        summary {
            code { (clip(summary, 160)) }
            @if let Some((_, true)) = result { (parts::badge("bad", "failed")) }
        }
        .inside {
            @if let Some(input) = input { (tool_input::show(input, TOOL_BYTES_MAX)) }
            @if let Some((output, _)) = result.filter(|(output, _)| !output.is_empty()) {
                (excerpt(output, TOOL_BYTES_MAX, verbatim))
            }
        }
    } }
}
