//! The statements behind each [`Write`]. None needs another's result, so all are sent at once.

use jiff::Timestamp;

use super::sql::{Sql, sql};
use crate::domain::{Body, Change, Event, Task};
use crate::limits::MIB;
use crate::store::edge::value::Value;
use crate::store::edge::{Abridged, TextSpan, Upload, Write};

const HOUR_MS: i64 = 3_600_000;

pub fn statements(writes: &[Write]) -> Vec<Sql> {
    let mut batch = Batch::default();
    writes.iter().for_each(|write| batch.add(write));
    batch.insert_events();
    if !batch.changes.is_empty() {
        batch.statements.push(sql!(
            "INSERT INTO changes SELECT * FROM unnest($1::bigint[], $2::bigint[], $3::text[])",
            Value::list(batch.changes.iter().map(|change| change.seq)),
            Value::list(batch.changes.iter().map(|change| change.at)),
            Value::list(batch.changes.iter().map(|change| Value::json(&change.news))),
        ));
    }
    batch.statements
}

/// Events and changes are many, so they share statements.
#[derive(Default)]
struct Batch<'a> {
    statements: Vec<Sql>,
    events: Vec<&'a Event>,
    event_bytes: usize,
    changes: Vec<&'a Change>,
}

impl<'a> Batch<'a> {
    fn add(&mut self, write: &'a Write) {
        self.statements.extend(of(write));
        match write {
            Write::Event(event) | Write::End { event, .. } => {
                self.events.push(event);
                self.event_bytes += event.body.size_bytes();
                if self.event_bytes > MIB {
                    self.insert_events();
                }
            }
            Write::Change(change) => self.changes.push(change),
            _ => {}
        }
    }

    fn insert_events(&mut self) {
        let events = std::mem::take(&mut self.events);
        self.event_bytes = 0;
        if !events.is_empty() {
            self.statements.push(sql!(
                "INSERT INTO events SELECT * FROM unnest($1::bytea[], $2::bigint[], $3::bigint[], $4::text[])",
                Value::list(events.iter().map(|event| &event.run)),
                Value::list(events.iter().map(|event| event.seq)),
                Value::list(events.iter().map(|event| event.at)),
                Value::list(events.iter().map(|event| Value::json(&event.body))),
            ));
        }
    }
}

/// All but the row of an event or a change.
fn of(write: &Write) -> Vec<Sql> {
    match write {
        Write::Accept { run, key, request, at } => {
            let mut statements = vec![sql!(
                "INSERT INTO runs (id, idempotency_key, state, created_at, request) VALUES ($1, $2, 'queued', $3, $4)",
                run,
                key.as_ref(),
                *at,
                Value::json(request),
            )];
            let (conversation, work) = (request.conversation.iter(), request.work.iter());
            statements.extend(
                conversation.map(|name| sql!("INSERT INTO conversation_runs VALUES ($1, $2)", run, name)),
            );
            statements
                .extend(work.map(|work| sql!("INSERT INTO task_runs VALUES ($1, $2)", run, work.task.0)));
            statements
        }
        Write::Attempt { run, attempt } => vec![sql!(
            "WITH placed AS (UPDATE runs SET state = 'running', node = $3 WHERE id = $1)
             INSERT INTO attempts (run, number, node, target, node_store) VALUES ($1, $2, $3, $4, $5)",
            run,
            attempt.number,
            &attempt.account.node,
            &attempt.account.target,
            &attempt.node_store,
        )],
        Write::Advance { attempt, cursor } => vec![sql!(
            "UPDATE attempts SET cursor = $3 WHERE run = $1 AND number = $2",
            &attempt.run,
            attempt.number,
            *cursor,
        )],
        Write::Decline { attempt, failure } => vec![sql!(
            "UPDATE attempts SET refused = true, failure = $3 WHERE run = $1 AND number = $2",
            &attempt.run,
            attempt.number,
            Value::json(failure),
        )],
        Write::Event(Event { run, at, body: Body::Start, .. }) => {
            vec![sql!("UPDATE runs SET started_at = $2 WHERE id = $1", run, *at)]
        }
        Write::Event(_) | Write::Change(_) => Vec::new(),
        Write::End { event, text, denials } => {
            let mut statements = end(event, text);
            if !denials.is_empty() {
                statements.push(sql!(
                    "INSERT INTO run_denials VALUES ($1, $2)",
                    &event.run,
                    Value::json(denials)
                ));
            }
            statements
        }
        Write::Cancel(run) => vec![sql!("UPDATE runs SET cancelled = true WHERE id = $1", run)],
        Write::WaitsLong(run) => vec![sql!("UPDATE runs SET waits_long = true WHERE id = $1", run)],
        Write::Decide { run, approval, allow } => vec![sql!(
            "INSERT INTO decisions VALUES ($1, $2, $3) ON CONFLICT (run, sha256(approval)) DO UPDATE SET allow = $3",
            run,
            approval,
            *allow,
        )],
        Write::Conversation { name, record } => vec![sql!(
            "INSERT INTO conversations VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET record = $2",
            name,
            Value::json(record),
        )],
        Write::Account { id, record } => vec![sql!(
            "INSERT INTO accounts VALUES ($1, $2, $3) ON CONFLICT (node, sha256(target)) DO UPDATE SET record = $3",
            &id.node,
            &id.target,
            Value::json(record),
        )],
        Write::Node { alias, record } => vec![sql!(
            "INSERT INTO nodes VALUES ($1, $2) ON CONFLICT (alias) DO UPDATE SET record = $2",
            alias,
            Value::json(record),
        )],
        Write::RemoveNode(alias) => {
            vec![
                sql!("DELETE FROM accounts WHERE node = $1", alias),
                sql!("DELETE FROM nodes WHERE alias = $1", alias),
            ]
        }
        Write::Token(token) => vec![sql!(
            "INSERT INTO tokens VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET record = $2",
            &token.name,
            Value::json(token),
        )],
        Write::RemoveToken(name) => vec![sql!("DELETE FROM tokens WHERE name = $1", name)],
        Write::Receiver { id, cursor } => {
            vec![sql!(
                "INSERT INTO receivers VALUES ($1, $2) ON CONFLICT (id) DO UPDATE SET cursor = $2",
                id,
                *cursor
            )]
        }
        Write::RemoveReceiver(id) => vec![sql!("DELETE FROM receivers WHERE id = $1", id)],
        Write::Task { task, key } => put_task(task, key.as_deref()),
        Write::Upload { upload: step, at } => upload(step, *at),
    }
}

fn end(Event { run, at, body, .. }: &Event, text: &Abridged<String>) -> Vec<Sql> {
    let (input, output) = body.usage().map_or((0, 0), |usage| (usage.input_tokens, usage.output_tokens));
    let mut statements = vec![
        sql!(
            "UPDATE runs SET state = $2, ended_at = $3, ending = $4, text = $5 WHERE id = $1",
            run,
            body.state().to_string(),
            *at,
            Value::json(body),
            &text.value,
        ),
        sql!(
            "INSERT INTO hourly_use AS sums SELECT $2, target, 1, $3, $4 FROM attempts WHERE run = $1 ORDER BY number DESC LIMIT 1
             ON CONFLICT (hour, sha256(target)) DO UPDATE
             SET runs = sums.runs + 1, input_tokens = sums.input_tokens + $3, output_tokens = sums.output_tokens + $4",
            run,
            at.as_millisecond() / HOUR_MS * HOUR_MS,
            input as f64,
            output as f64,
        ),
    ];
    statements.extend(text.long_text.map(|TextSpan { first_seq, last_seq, bytes }| {
        sql!("INSERT INTO long_texts VALUES ($1, $2, $3, $4)", run, first_seq, last_seq, bytes)
    }));
    statements
}

/// A task keeps the key with which it was first put.
fn put_task(task: &Task, key: Option<&str>) -> Vec<Sql> {
    let id = task.id.0;
    vec![
        sql!(
            "INSERT INTO tasks VALUES ($1, $2, $3, $4, $5, $6, $7)
             ON CONFLICT (id) DO UPDATE SET is_open = $4, settled_at = $5, record = $7",
            id,
            key,
            task.repository.as_str(),
            task.state.is_open(),
            task.ended_at.filter(|_| task.state.is_settled()),
            task.settings.group.as_ref(),
            Value::json(task),
        ),
        sql!(
            "INSERT INTO sequences VALUES ('tasks', $1) ON CONFLICT (name) DO UPDATE SET seq = $1 WHERE sequences.seq < $1",
            id,
        ),
        sql!("DELETE FROM task_artifacts WHERE task = $1", id),
        sql!(
            "INSERT INTO task_artifacts SELECT $1, unnest($2::bytea[]) ON CONFLICT DO NOTHING",
            id,
            Value::list(task.artifacts().map(|artifact| &artifact.digest)),
        ),
    ]
}

fn upload(upload: &Upload, at: Timestamp) -> Vec<Sql> {
    let digest = upload.digest();
    let touch = sql!(
        "INSERT INTO artifacts VALUES ($1, NULL, $2) ON CONFLICT (digest) DO UPDATE SET uploaded_at = $2",
        digest,
        at
    );
    let step = match upload {
        Upload::Piece { number, data, .. } => sql!(
            "INSERT INTO pieces SELECT digest, $2, $3 FROM artifacts WHERE digest = $1 AND bytes IS NULL
             ON CONFLICT DO NOTHING",
            digest,
            *number,
            &data[..],
        ),
        // Its pieces were checked outside this transaction, and may have been deleted since.
        Upload::Seal(artifact) => sql!(
            "UPDATE artifacts SET bytes = $2 WHERE digest = $1 AND bytes IS NULL AND
             $2 = (SELECT coalesce(sum(octet_length(data)), 0) FROM pieces WHERE digest = $1 AND number < $3)",
            digest,
            artifact.bytes,
            artifact.pieces().end,
        ),
        Upload::Discard(_) => sql!(
            "DELETE FROM pieces WHERE digest = (SELECT digest FROM artifacts WHERE digest = $1 AND bytes IS NULL)",
            digest,
        ),
    };
    vec![touch, step]
}
