//! A task's change by file, a page at a time.

use std::ops::Range;

use maud::{Markup, html};

use super::parts::{badge, lines_changed};
use super::patch::{self, File, Line};
use crate::config::RepositoryConfig;
use crate::display::LineKind;
use crate::display::text::{self, name};
use crate::domain::{Checkpoint, TaskId};
use crate::edge::{Edge, Refusal};
use crate::limits::LISTED_FILES_MAX;

const PAGE_LINES: usize = 2000;
const LINE_BYTES_MAX: usize = 2000;
/// Of a larger patch only the start is read.
const PIECES_MAX: usize = 4;

/// `page` counts from 1.
pub async fn show(edge: &Edge, task: TaskId, change: &Checkpoint, page: usize) -> Result<Markup, Refusal> {
    let mut bytes = Vec::new();
    for number in change.patch.pieces().take(PIECES_MAX) {
        bytes.extend(edge.piece(&change.patch.digest, number).await?);
    }
    let unread = change.patch.bytes.saturating_sub(bytes.len() as u64);
    let patch = String::from_utf8_lossy(&bytes);
    let files = patch::parse(&patch);

    // Each file's place among all the lines. Its heading counts as one.
    let mut total = 0;
    let spans = Vec::from_iter(files.iter().map(|file| {
        total += 1 + file.lines.len();
        total - 1 - file.lines.len()..total
    }));
    let pages = total.div_ceil(PAGE_LINES).max(1);
    let page = page.clamp(1, pages);
    let shown = (page - 1) * PAGE_LINES..page * PAGE_LINES;
    let address = |page: usize| format!("/tasks/{task}?view=changes&page={page}");
    let placed = || files.iter().zip(&spans).enumerate();
    let pager = html! { @if pages > 1 { p.omitted.pager {
        span { "Part " (page) " of " (pages) " of a long diff." }
        @if page > 1 { a href=(address(page - 1)) { "Previous part" } }
        @if page < pages { a href=(address(page + 1)) { "Next part" } }
    } } };
    Ok(html! { .diff id={ "diff-" (change.commit) } {
        @if files.len() > 3 || pages > 1 { details.fold #files {
            summary { "Go to a file" }
            ul.inside.index { @for (index, (file, span)) in placed().take(LISTED_FILES_MAX) { li {
                a href={ (address(1 + span.start / PAGE_LINES)) "#file-" (index) } { (name(&file.path)) }
                (counts(file))
            } } }
            @if files.len() > LISTED_FILES_MAX {
                p.omitted { "Only the first " (LISTED_FILES_MAX) " are listed." }
            }
        } }
        (pager)
        @for (index, (file, span)) in placed() {
            @if let Some(lines) = lines_shown(span, &shown) { (show_file(index, file, lines)) }
        }
        (pager)
        @if unread > 0 {
            p.callout.warn {
                "Left out: the last " (text::size(unread)) " of this diff. " code { "iop diff " (task) }
                " shows all."
            }
        }
    } })
}

/// Which of a file's own lines are on the page, if any part of the file is.
fn lines_shown(span: &Range<usize>, page: &Range<usize>) -> Option<Range<usize>> {
    let (start, end, first_line) = (span.start.max(page.start), span.end.min(page.end), span.start + 1);
    (start < end).then(|| start.saturating_sub(first_line)..end - first_line)
}

fn counts(file: &File) -> Markup {
    let count = |kind| file.lines.iter().filter(|line| line.kind == kind).count() as u64;
    lines_changed(count(LineKind::Added), count(LineKind::Removed))
}

fn show_file(index: usize, file: &File, lines: Range<usize>) -> Markup {
    let first_numbered = file.lines[lines.clone()].iter().position(|line| line.old.or(line.new).is_some());
    html! { details.file id={ "file-" (index) } data-path=(name(&file.path)) open {
        summary {
            code { (name(&file.path)) }
            @if let Some(old) = &file.renamed_from { span.muted { "renamed from " (name(old)) } }
            @for remark in &file.remarks { (badge("quiet", remark)) }
            @if lines.start > 0 { (badge("quiet", "continued")) }
            @if file.path == RepositoryConfig::FILE { (badge("warn", "sets what later tasks run")) }
            (counts(file))
        }
        @for (place, line) in file.lines[lines].iter().enumerate() {
            (show_line(line, Some(place) == first_numbered))
        }
    } }
}

/// Tab stops at one line of a file, and the arrow keys lead on from there.
fn show_line(Line { kind, old, new, text }: &Line, is_tab_stop: bool) -> Markup {
    let (kept, rest) = text.split_at(text.floor_char_boundary(LINE_BYTES_MAX));
    let place = new.map(|new| format!("line {new}")).or(old.map(|old| format!("removed line {old}")));
    let class = match kind {
        LineKind::Added => "line add",
        LineKind::Removed => "line del",
        _ if place.is_none() => "line hunk",
        _ => "line",
    };
    html! { div class=(class) data-place=[&place] {
        @if let Some(place) = &place {
            button type="button" aria-label={ "Comment on " (place) } tabindex=[(!is_tab_stop).then_some("-1")] {
                (new.or(*old).unwrap_or_default())
            }
        }
        code {
            (name(kept))
            @if !rest.is_empty() { em { " (left out: " (text::size(rest.len() as u64)) " more)" } }
        }
    } }
}
