//! All runs, with search and filters, and all tasks.

use std::collections::BTreeSet;

use jiff::SignedDuration;
use maud::{Markup, html};
use serde::Deserialize;

use super::parts::tab;
use super::{Page, Viewer};
use crate::api::ApiError;
use crate::api::extract::Query;
use crate::api::runs::check_filter;
use crate::display::text::line;
use crate::domain::{RunFilter, RunId, State, TaskId};
use crate::edge::{RunsQuery, TasksQuery};
use crate::http::escape;

const PAGE_ROWS: usize = 50;

#[derive(Deserialize)]
pub struct Choice {
    of: Option<String>,
    words: Option<String>,
    state: Option<State>,
    target: Option<String>,
    node: Option<String>,
    days: Option<u16>,
    before: Option<String>,
}

pub async fn show(viewer: Viewer, Query(choice): Query<Choice>) -> Result<Page, ApiError> {
    let of_tasks = choice.of.as_deref() == Some("tasks");
    let body = html! {
        h1 { "History" }
        nav.tabs aria-label="Kind of work" {
            (tab(html! { "Runs" }, "/history", !of_tasks)) (tab(html! { "Tasks" }, "/history?of=tasks", of_tasks))
        }
        @if of_tasks { (tasks(&viewer, choice).await?) } @else { (runs(&viewer, choice).await?) }
    };
    Ok(Page::new("History", body))
}

async fn tasks(viewer: &Viewer, choice: Choice) -> Result<Markup, ApiError> {
    let before = choice.before.and_then(|id| id.parse().ok()).map(TaskId);
    let tasks = viewer.edge.tasks(TasksQuery { all: true, limit: PAGE_ROWS, before }).await?;
    Ok(html! {
        @if tasks.is_empty() {
            .empty { h2 { "No tasks" } p { "Type " code { "iop task \"add a test\"" } " in a git repository." } }
        } @else { (viewer.task_rows(&Vec::from_iter(&tasks))) }
        @if let Some(last) = tasks.get(PAGE_ROWS - 1) {
            p.omitted { a href={ "/history?of=tasks&before=" (last.id) } { "Older tasks" } }
        }
    })
}

async fn runs(viewer: &Viewer, choice: Choice) -> Result<Markup, ApiError> {
    let Choice { words, state, target, node, days, before, of: _ } = choice;
    let since =
        days.and_then(|days| viewer.now.checked_sub(SignedDuration::from_hours(24 * i64::from(days))).ok());
    let filter = RunFilter {
        state,
        since,
        node: node.clone(),
        target: target.clone(),
        words: words.clone(),
        ..Default::default()
    };
    check_filter(&filter)?;
    let is_filtered = filter != RunFilter::default();
    let runs = viewer
        .edge
        .runs(RunsQuery { limit: PAGE_ROWS, before: before.map(RunId), brief: true, filter })
        .await?;
    let runs = Vec::from_iter(runs.iter().map(|run| &run.value));

    let nodes = viewer.edge.nodes().await?;
    let named = |names: BTreeSet<String>| Vec::from_iter(names.into_iter().map(|name| (name.clone(), name)));
    let states = [State::Queued, State::Running, State::Complete, State::Failed, State::Cancelled];
    let spans = [("1", "Last day"), ("7", "Last week"), ("30", "Last 30 days")];
    let targets = nodes.iter().flat_map(|node| &node.targets).map(|it| it.name.clone()).chain(target.clone());
    let aliases = nodes.iter().map(|node| node.alias.clone()).chain(node.clone());
    let filters = [
        ("state", "Any state", state.map(|it| it.to_string()), named(states.map(|it| it.to_string()).into())),
        ("target", "Any agent", target, named(targets.collect())),
        ("node", "Any node", node, named(aliases.collect())),
        (
            "days",
            "Any time",
            days.map(|it| it.to_string()),
            spans.map(|(days, label)| (days.into(), label.into())).into(),
        ),
    ];
    let given = filters.iter().map(|(name, _, value, _)| (*name, value)).chain([("words", &words)]);
    let query: String =
        given.filter_map(|(name, value)| Some(format!("{name}={}&", escape(value.as_ref()?)))).collect();
    Ok(html! {
        form.filters #filters role="search" action="/history" {
            input type="search" name="words" value=[&words] aria-label="Words" placeholder="Search prompts and answers";
            @for (name, any, chosen, options) in &filters { select name=(name) aria-label={ "Filter by " (name) } {
                option value="" { (any) }
                @for (value, label) in options {
                    option value=(value) selected[Some(value) == chosen.as_ref()] { (line(label)) }
                }
            } }
            button { "Search" }
        }
        @if !runs.is_empty() { (viewer.run_rows(&runs)) } @else if is_filtered {
            .empty {
                h2 { "No run matches" }
                p { "Try fewer words, or " a href="/history" { "clear the filters" } "." }
            }
        } @else {
            .empty {
                h2 { "No runs" }
                p {
                    "Each prompt and each round of a task shows here. " a href="/new" { "Start something" } "."
                }
            }
        }
        @if let Some(last) = runs.get(PAGE_ROWS - 1) {
            p.omitted { a href={ "/history?" (query) "before=" (last.id) } { "Older runs" } }
        }
    })
}
