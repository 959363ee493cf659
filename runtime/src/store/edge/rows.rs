//! Rows as records. Both stores name their columns alike.
//!
//! JSON that cannot be read costs its own record, and not what is read with it.

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use tracing::warn;

use super::{Abridged, AccountId, Approval, Attempt, Conversation, Declined, OpenRun, Progress, TextSpan};
use crate::domain::{
    Body, Change, ConversationSummary, ErrorKind, Event, Failure, Request, Run, RunId, State,
};

/// One row of a result. The `maybe_` methods give `None` for NULL.
pub trait Columns {
    type Error: std::fmt::Display;

    fn maybe_text(&self, column: &str) -> Result<Option<&str>, Self::Error>;
    fn maybe_number(&self, column: &str) -> Result<Option<i64>, Self::Error>;
    fn damaged(column: &str, why: impl std::fmt::Display) -> Self::Error;

    fn text(&self, column: &str) -> Result<String, Self::Error> {
        self.maybe_text(column)?.map(str::to_owned).ok_or_else(|| Self::damaged(column, "it is NULL"))
    }

    fn number<T: TryFrom<i64>>(&self, column: &str) -> Result<T, Self::Error> {
        let number = self.maybe_number(column)?.and_then(|number| number.try_into().ok());
        number.ok_or_else(|| Self::damaged(column, "it is NULL or out of range"))
    }

    fn flag(&self, column: &str) -> Result<bool, Self::Error> {
        Ok(self.number::<i64>(column)? != 0)
    }

    fn maybe_time(&self, column: &str) -> Result<Option<Timestamp>, Self::Error> {
        self.maybe_number(column)?.map(|_| self.time(column)).transpose()
    }

    fn time(&self, column: &str) -> Result<Timestamp, Self::Error> {
        Timestamp::from_millisecond(self.number(column)?).map_err(|error| Self::damaged(column, error))
    }

    fn json<T: DeserializeOwned>(&self, column: &str) -> Result<T, Self::Error> {
        let text = self.maybe_text(column)?.unwrap_or_default();
        serde_json::from_str(text).map_err(|error| Self::damaged(column, error))
    }

    /// `None`, with a warning, if the column's JSON is damaged.
    fn readable<T: DeserializeOwned>(&self, column: &str) -> Option<T> {
        self.json(column)
            .inspect_err(|error| warn!("a `{column}` in the edge's store is damaged: {error}"))
            .ok()
    }
}

pub fn account<Row: Columns>(row: &Row) -> Result<AccountId, Row::Error> {
    Ok(AccountId { node: row.text("node")?, target: row.text("target")? })
}

/// A damaged event keeps its number, as a notice.
pub fn event<Row: Columns>(row: &Row) -> Result<Event, Row::Error> {
    let body = row.readable("body").unwrap_or_else(damaged_event);
    Ok(Event { run: RunId(row.text("run")?), seq: row.number("seq")?, at: row.time("at")?, body })
}

fn damaged_event() -> Body {
    Body::notice("an event is missing here, since it is damaged in the edge's store")
}

pub fn change<Row: Columns>(row: &Row) -> Result<Change, Row::Error> {
    Ok(Change { seq: row.number("seq")?, at: row.time("at")?, news: row.json("body")? })
}

/// From a row that is joined with `long_texts`.
pub fn long_text<Row: Columns>(row: &Row) -> Result<Option<TextSpan>, Row::Error> {
    if row.maybe_number("long_bytes")?.is_none() {
        return Ok(None);
    }
    let (first_seq, last_seq) = (row.number("first_seq")?, row.number("last_seq")?);
    Ok(Some(TextSpan { first_seq, last_seq, bytes: row.number("long_bytes")? }))
}

pub fn run<Row: Columns>(row: &Row) -> Result<Abridged<Run>, Row::Error> {
    let request: Request = row.readable("request").unwrap_or_default();
    let mut run = Run {
        node: row.maybe_text("node")?.map(str::to_owned),
        served_by: row.maybe_text("served_by")?.map(str::to_owned),
        text: row.text("text")?,
        denials: row.maybe_text("denials")?.and_then(|_| row.readable("denials")).unwrap_or_default(),
        started_at: row.maybe_time("started_at")?,
        ended_at: row.maybe_time("ended_at")?,
        ..Run::queued(RunId(row.text("id")?), &request, row.time("created_at")?)
    };
    if run.node.is_some() {
        run.state = State::Running;
    }
    if run.ended_at.is_some() {
        let damaged = || Failure::new(ErrorKind::Agent, "the run's ending is damaged in the edge's store");
        let ending = row.readable("ending").unwrap_or_else(|| Body::Error(damaged()));
        run.state = ending.state();
        match ending {
            Body::Complete { finish, usage, .. } => (run.finish, run.usage) = (Some(finish), Some(usage)),
            Body::Error(mut failure) => (run.usage, run.error) = (failure.usage.take(), Some(failure)),
            _ => {}
        }
    }
    Ok(Abridged { value: run, long_text: long_text(row)? })
}

pub fn conversation_summary<Row: Columns>(row: &Row) -> Result<Option<ConversationSummary>, Row::Error> {
    let Some(Conversation { target, agentic, cwd, account, session, .. }) = row.readable("record") else {
        return Ok(None);
    };
    let (node, served_by) = account.map(|account| (account.node, account.target)).unzip();
    Ok(Some(ConversationSummary {
        name: row.text("name")?,
        target,
        agentic,
        cwd,
        node,
        served_by,
        session,
        turns: row.number("turns")?,
        last_run: RunId(row.text("last_run")?),
        last_run_at: row.time("created_at")?,
    }))
}

/// A run is read from its own row, then its attempts and its events in their order, then its decisions.
impl OpenRun {
    pub(super) fn from_row<Row: Columns>(row: &Row) -> Result<Self, Row::Error> {
        Ok(Self {
            id: RunId(row.text("id")?),
            request: row.readable("request"),
            created_at: row.time("created_at")?,
            cancelled: row.flag("cancelled")?,
            waits_long: row.flag("waits_long")?,
            attempt: None,
            declined: Vec::new(),
            progress: Progress::default(),
        })
    }

    pub(super) fn add_attempt<Row: Columns>(&mut self, row: &Row) -> Result<(), Row::Error> {
        let account = account(row)?;
        if row.flag("refused")? {
            let unknown = || Failure::new(ErrorKind::Unavailable, "the account declined the run");
            self.declined
                .push(Declined { account, failure: row.readable("failure").unwrap_or_else(unknown) });
        } else {
            let (number, cursor) = (row.number("number")?, row.number("cursor")?);
            self.attempt = Some(Attempt { number, account, node_store: row.text("node_store")?, cursor });
        }
        Ok(())
    }

    pub(super) fn add_event(&mut self, event: &Event) {
        self.progress.observe(event);
        // A damaged one may have told of a tool call, after which the run must not move.
        self.progress.touched |= matches!(event.body, Body::Notice { .. }) && event.body == damaged_event();
    }

    pub(super) fn add_decision<Row: Columns>(&mut self, row: &Row) -> Result<(), Row::Error> {
        if let Some(approval @ Approval::Open { .. }) =
            self.progress.approvals.get_mut(&row.text("approval")?)
        {
            *approval = Approval::Answered { allow: row.flag("allow")? };
        }
        Ok(())
    }
}
