//! Nodes with their accounts and quota, use by day, and where notices go.

use std::collections::BTreeMap;

use jiff::civil::Date;
use jiff::{SignedDuration, ZonedDateTime};
use maud::{Markup, html};

use super::parts::{badge, section};
use super::{Page, Viewer};
use crate::api::{Api, ApiError};
use crate::display::text::{self, clip, line};
use crate::display::{quota, tables};
use crate::domain::bodies::ReceiverStatus;
use crate::domain::usage::{AccountUsage, HourlyUse, Window};
use crate::domain::{NodeStatus, Target, TokenUsage};
use crate::edge::{Probe, UsageQuery};

const DAYS: usize = 14;

pub async fn show(viewer: Viewer, api: Api) -> Result<Page, ApiError> {
    let nodes = viewer.edge.nodes().await?;
    // A probe may take half a minute. The script asks for one, and its reading comes by the feed.
    let accounts = viewer.edge.usage(UsageQuery { probe: Probe::None, ..UsageQuery::default() }).await?;
    let hours =
        viewer.edge.hourly_use(viewer.now - SignedDuration::from_hours(24 * (DAYS as i64 + 1))).await?;
    let body = html! {
        h1 data-also-fetch="/v1/usage" { "Fleet" }
        (section("Nodes", nodes.len(), html! {
            @if nodes.is_empty() { .empty { p { code { "iop add-node NAME" } " prints how a machine joins." } } }
            .columns { @for status in &nodes { (node(&viewer, status, &accounts)) } }
        }))
        section #use { h2 { "Use by day" } (use_by_day(&viewer, &hours)) }
        section #notices { h2 { "Notices" } (receivers(&viewer, &api.notifier.statuses())) }
    };
    Ok(Page::new("Fleet", body))
}

fn node(viewer: &Viewer, node: &NodeStatus, accounts: &[AccountUsage]) -> Markup {
    let usage =
        |target: &Target| accounts.iter().find(|it| it.node == node.alias && it.target == target.name);
    html! { article.card id={ "node-" (node.alias) } {
        header {
            h3 { (line(&node.alias)) }
            @if node.online { (badge("good", "online")) } @else { (badge("bad", "offline")) }
            @if node.running > 0 { span.muted { (node.running) " running" } }
        }
        @if let Some(version) = node.version.as_ref().filter(|version| *version != crate::VERSION) {
            p.muted { "Its build, " (clip(version, 60)) ", differs from the edge's." }
        }
        @for (subject, trouble) in tables::troubles(node, viewer.now) {
            p.callout.bad { strong { (line(&subject)) ": " } (clip(&viewer.message(&trouble), 600)) }
        }
        @for target in &node.targets { .account {
            p {
                strong { (line(&target.name)) } " "
                span.muted { (clip(target.cli_version.as_deref().unwrap_or_default(), 40)) }
            }
            @if target.error.is_some() { p { (badge("bad", "broken")) } }
            @if let Some(usage) = usage(target).filter(|_| target.error.is_none()) {
                (account(viewer, usage, node.online))
            }
        } }
    } }
}

fn account(viewer: &Viewer, usage: &AccountUsage, is_online: bool) -> Markup {
    let spent_until = usage.spent_until.filter(|until| *until > viewer.now);
    html! {
        @for window in &usage.windows { (window_bar(viewer, window)) }
        @if let Some(until) = spent_until {
            p.callout.warn { (viewer.message(&format!("Spent. It gets work again at {until:.0}."))) }
        }
        @if let Some(error) = usage.error.as_ref().filter(|_| is_online) { p.callout.warn { (clip(error, 400)) } }
        p.muted { @match usage.read_at {
            Some(at) if !usage.windows.is_empty() => { "Read " (viewer.ago(at)) }
            _ if usage.readable => "Its quota is not known yet.",
            _ => "It has no quota to read.",
        } }
    }
}

fn window_bar(viewer: &Viewer, window: &Window) -> Markup {
    let left = quota::percent(window);
    let tone = match left {
        ..10.0 => "bad",
        ..30.0 => "warn",
        _ => "good",
    };
    html! { .window {
        p { span { (clip(&window.label, 60)) } span { (left) "% left" } }
        (bar(tone, left))
        @if let Some(reset) = quota::reset(window, viewer.now, &viewer.zone) {
            p.muted { "Resets " (clip(&reset, 80)) }
        }
    } }
}

/// Its figure stands beside it. It is SVG, since the page's policy allows no inline style.
fn bar(tone: &str, percent: f64) -> Markup {
    html! { svg.meter.(tone) aria-hidden="true" { rect width=(format!("{percent:.1}%")) height="100%" {} } }
}

fn use_by_day(viewer: &Viewer, hours: &[HourlyUse]) -> Markup {
    let mut days = BTreeMap::<Date, (u64, BTreeMap<&str, TokenUsage>)>::new();
    for hour in hours {
        let (runs, by_target) =
            days.entry(ZonedDateTime::new(hour.hour, viewer.zone.clone()).date()).or_default();
        *runs += hour.runs;
        let sum = by_target.entry(&hour.target).or_default();
        *sum = sum.plus(TokenUsage::counted(hour.input_tokens, hour.output_tokens));
    }
    let today = ZonedDateTime::new(viewer.now, viewer.zone.clone()).date();
    let first = std::iter::successors(Some(today), |day| day.yesterday().ok()).nth(DAYS - 1);
    days.retain(|day, _| Some(*day) >= first);
    let total = |by_target: &BTreeMap<_, TokenUsage>| {
        by_target.values().fold(TokenUsage::default(), |sum, it| sum.plus(*it))
    };
    let size = |usage: TokenUsage| usage.input_tokens as f64 + usage.output_tokens as f64;
    let most = days.values().map(|(_, by_target)| size(total(by_target))).fold(1.0, f64::max);
    html! {
        @if days.is_empty() {
            .empty { p { "No run has ended in the last " (DAYS) " days. " a href="/new" { "Start one" } "." } }
        }
        @else { table.use {
            thead { tr { th { "Day" } th { "Runs" } th { "Tokens" } th { "By agent" } } }
            tbody { @for (day, (runs, by_target)) in days.iter().rev() { tr {
                th scope="row" { (day.strftime("%a %-d %b")) }
                td { (runs) }
                td { (tables::token_count(total(by_target))) }
                td {
                    (bar("busy", 100.0 * size(total(by_target)) / most))
                    p.meta {
                        @for (target, usage) in by_target {
                            span { (line(target)) " " (tables::token_count(*usage)) }
                        }
                    }
                }
            } } }
        } }
    }
}

fn receivers(viewer: &Viewer, receivers: &[ReceiverStatus]) -> Markup {
    html! {
        @if receivers.is_empty() {
            .empty { p { "To be told when something needs you, start iop with " code { "iop up --notify https://ntfy.sh/TOPIC" }
                ", or set " code { "notify" } " in its file." } }
        } @else { ul.rows { @for receiver in receivers { li {
            @if receiver.error.is_some() { (badge("bad", "failing")) } @else { (badge("good", "on")) }
            .what {
                (line(&receiver.name))
                p.note { @match &receiver.error {
                    Some(error) => (line(error)),
                    None => { (text::count(receiver.delivered as usize, "notice")) " since the edge started" }
                } }
            }
            @if let Some(since) = receiver.failing_since { (viewer.ago(since)) }
        } } } }
    }
}
