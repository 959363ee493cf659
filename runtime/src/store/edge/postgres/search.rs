//! Finding runs. Their terms narrow those that have ended, and [`RunFilter::admits`] has the last word.
//!
//! No commit waits for indexing. Runs get their terms in batches, and before each search.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use futures_util::future::try_join_all;
use tokio::sync::Mutex;
use tokio_postgres::Row;
use tracing::warn;

use super::TIME_MAX;
use super::connection::Server;
use super::history::{events_after, select_runs};
use super::session::Session;
use super::sql::sql;
use crate::domain::{Body, Run, RunFilter};
use crate::store::StoreError;
use crate::store::edge::rows::{self, Columns};
use crate::store::edge::value::Value;
use crate::store::edge::{Abridged, RUNS_PAGE_BYTES, RunsQuery};

const RUNS_INDEXED_AT_ONCE: usize = 32;
/// Of a prompt, and of an answer.
const TEXT_BYTES_MAX: usize = 256 << 10;
const WORD_BYTES_MAX: usize = 256;
/// So that a filter which few candidates pass does not ask for them one by one.
const CANDIDATES_MIN: usize = 64;
/// The best plan depends on how common the terms are. Terms that a crash loses are made again.
const SETTINGS: &str = "SET plan_cache_mode = force_custom_plan; SET synchronous_commit = off";

pub struct Index {
    session: Session,
    unindexed_runs: AtomicUsize,
    indexing: Mutex<()>,
}

impl Index {
    pub fn new(server: &Arc<Server>) -> Self {
        Self {
            session: Session::new(server, TIME_MAX, SETTINGS),
            unindexed_runs: 0.into(),
            indexing: Mutex::default(),
        }
    }

    pub fn note_endings(self: &Arc<Self>, count: usize) {
        if self.unindexed_runs.fetch_add(count, Relaxed) + count >= RUNS_INDEXED_AT_ONCE {
            self.unindexed_runs.store(0, Relaxed);
            let index = self.clone();
            tokio::spawn(async move {
                index
                    .catch_up()
                    .await
                    .inspect_err(|error| warn!("cannot index runs for search: {error}"))
                    .ok();
            });
        }
    }

    /// Gives its terms to each run that has ended by now.
    pub async fn catch_up(&self) -> Result<(), StoreError> {
        let _one_at_a_time = self.indexing.lock().await;
        let sql = sql!("SELECT number FROM runs WHERE terms IS NULL AND ended_at IS NOT NULL");
        let numbers: Vec<i64> = self.session.select(sql, |row| row.number("number")).await?;
        for numbers in numbers.chunks(RUNS_INDEXED_AT_ONCE) {
            try_join_all(self.rows(numbers, false).await?.iter().map(|row| self.index(row))).await?;
        }
        Ok(())
    }

    async fn index(&self, row: &Row) -> Result<(), StoreError> {
        let Abridged { value: mut run, long_text } = rows::run(row)?;
        if let Some(span) = long_text.filter(|span| span.bytes <= TEXT_BYTES_MAX as u64) {
            let mut after = span.first_seq.saturating_sub(1);
            while after < span.last_seq
                && let page @ [.., last] = &events_after(&self.session, &run.id, after).await?[..]
            {
                after = last.seq;
                run.text.extend(page.iter().filter_map(|event| match &event.body {
                    Body::Delta { text } if event.seq <= span.last_seq => Some(text.as_str()),
                    _ => None,
                }));
            }
        }
        let starts = [&run.prompt, &run.text].map(|text| &text[..text.floor_char_boundary(TEXT_BYTES_MAX)]);
        let targets = format!("{} {}", run.target, run.served_by.unwrap_or_default());
        let sql = sql!(
            "UPDATE runs SET terms = array_to_tsvector(
                 $2::text[] || ARRAY(SELECT unnest(ts_lexize('stems', word)) FROM unnest($3::text[]) word))
             WHERE number = $1",
            row.number::<i64>("number")?,
            Value::list(labels([Some(run.state.to_string()), run.node, Some(targets), run.options.cwd])),
            Value::list(BTreeSet::from_iter(starts.into_iter().flat_map(words))),
        );
        self.session.query(sql).await.map(drop)
    }

    pub async fn find(&self, query: RunsQuery) -> Result<Option<Vec<Abridged<Run>>>, StoreError> {
        let RunsQuery { limit, before, brief, filter } = query;
        let mut below = i64::MAX;
        if let Some(id) = &before {
            let sql = sql!("SELECT number FROM runs WHERE id = $1", id);
            let Some(number) = self.session.select_one(sql, |row| row.number("number")).await? else {
                return Ok(None);
            };
            below = number;
        }
        let terms = self.terms(&filter).await?;
        if terms.is_some() {
            self.catch_up().await?;
        }
        let (mut page, mut bytes) = (Vec::new(), 0);
        while page.len() < limit && bytes < RUNS_PAGE_BYTES {
            let count = (limit - page.len()).max(if terms.is_some() { CANDIDATES_MIN } else { 0 });
            let candidates = self.candidates(&filter, terms.as_ref(), brief, below, count).await?;
            let mut room = Some(RUNS_PAGE_BYTES - bytes);
            let fits = |(_, size): &&(i64, usize)| {
                let fits = room.is_some();
                room = room.and_then(|room| room.checked_sub(*size)).filter(|room| *room > 0);
                fits
            };
            let (numbers, sizes): (Vec<i64>, Vec<usize>) =
                candidates.iter().take_while(fits).copied().unzip();
            for row in self.rows(&numbers, brief).await? {
                let (run, number) = (rows::run(&row)?, row.number::<i64>("number")?);
                // One that has ended since the search began is judged as it was then.
                let has_words = row.flag("is_indexed")? || filter.has_words_in(&run.value.prompt);
                if page.len() < limit && has_words && filter.admits(&run.value) {
                    page.push(if brief { Abridged::whole(run.value.brief()) } else { run });
                    bytes +=
                        numbers.iter().position(|it| *it == number).map_or(0, |position| sizes[position]);
                }
            }
            match numbers.last() {
                Some(last) if numbers.len() < candidates.len() || candidates.len() == count => below = *last,
                _ => break,
            }
        }
        Ok(Some(page))
    }

    /// The numbers and sizes of the newest runs that may pass.
    async fn candidates(
        &self,
        filter: &RunFilter,
        terms: Option<&String>,
        brief: bool,
        below: i64,
        count: usize,
    ) -> Result<Vec<(i64, usize)>, StoreError> {
        let sql = sql!(
            "WITH within AS NOT MATERIALIZED (
                 SELECT * FROM runs WHERE number < $1
                 AND ($2::bigint IS NULL OR created_at >= $2) AND ($3::bigint IS NULL OR created_at <= $3)
             ), found AS (
                 (SELECT number FROM within WHERE $4::text IS NULL OR terms IS NULL ORDER BY number DESC LIMIT $5)
                 UNION ALL
                 (SELECT number FROM within WHERE terms @@ $4::tsquery ORDER BY number DESC LIMIT $5)
                 ORDER BY number DESC LIMIT $5
             )
             SELECT number, octet_length(request) + CASE WHEN $6 THEN 0 ELSE octet_length(text) + coalesce(bytes, 0) END AS size
             FROM found JOIN runs USING (number) LEFT JOIN long_texts ON run = id ORDER BY number DESC",
            below,
            filter.since,
            filter.until,
            terms,
            count,
            brief,
        );
        self.session.select(sql, |row| Ok((row.number("number")?, row.number("size")?))).await
    }

    async fn rows(&self, numbers: &[i64], brief: bool) -> Result<Vec<Row>, StoreError> {
        let sql = select_runs!("WHERE number = ANY ($2) ORDER BY number DESC");
        self.session.query(sql!(sql, brief, Value::list(numbers.iter().copied()))).await
    }

    /// The filter as a `tsquery`, if it has any terms.
    async fn terms(&self, filter: &RunFilter) -> Result<Option<String>, StoreError> {
        let RunFilter { state, node, target, folder, .. } = filter.clone();
        let mut terms = Vec::from_iter(
            labels([state.map(|it| it.to_string()), node, target, folder]).map(|it| format!("'{it}'")),
        );
        let mut wanted = Vec::new();
        for typed in filter.words() {
            wanted.extend(words(typed).map(|word| (word, "")));
            if let Some((_, suffix)) = wanted.last_mut().filter(|_| typed.ends_with('*')) {
                *suffix = ":*";
            }
        }
        if !wanted.is_empty() {
            let sql = sql!(
                "SELECT (ts_lexize('stems', word))[1] AS stem FROM unnest($1::text[]) WITH ORDINALITY AS _ (word, place)
                 ORDER BY place",
                Value::list(wanted.iter().map(|(word, _)| word)),
            );
            let stems: Vec<String> = self.session.select(sql, |row| row.text("stem")).await?;
            terms.extend(stems.iter().zip(&wanted).map(|(stem, (_, suffix))| format!("'{stem}'{suffix}")));
        } else if filter.words().next().is_some() {
            // No run has a word that is all punctuation, or this term.
            terms.push("':'".to_owned());
        }
        Ok((!terms.is_empty()).then(|| terms.join(" & ")))
    }
}

/// They have only letters and digits, so none is taken for the syntax of a query.
fn words(text: &str) -> impl Iterator<Item = String> {
    let words = text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
    words.map(|word| word[..word.floor_char_boundary(WORD_BYTES_MAX)].to_lowercase())
}

/// The terms for a run's state, node, target and folder.
fn labels(names: [Option<String>; 4]) -> impl Iterator<Item = String> {
    let labelled = ["state", "node", "target", "folder"].into_iter().zip(names);
    labelled.flat_map(|(label, name)| {
        let name = name.unwrap_or_default();
        Vec::from_iter(
            words(&name[..name.floor_char_boundary(TEXT_BYTES_MAX / 16)])
                .map(|word| format!("{label}:{word}")),
        )
    })
}
