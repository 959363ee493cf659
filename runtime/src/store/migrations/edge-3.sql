-- `record` is JSON, and the columns before it repeat what is searched for. An id is never used again.
CREATE TABLE tasks (
    id              INTEGER PRIMARY KEY AUTOINCREMENT,
    idempotency_key TEXT UNIQUE,
    repository      TEXT NOT NULL,
    is_open         INTEGER NOT NULL,
    -- When it was applied or dropped, if that is its state.
    settled_at      INTEGER,
    record          TEXT NOT NULL
) STRICT;
CREATE INDEX tasks_by_repository ON tasks (repository);
CREATE INDEX tasks_by_settling ON tasks (settled_at);
CREATE INDEX tasks_open ON tasks (id) WHERE is_open;

-- A task's runs are kept for as long as the task is.
CREATE TABLE task_runs (run TEXT PRIMARY KEY, task INTEGER NOT NULL) STRICT, WITHOUT ROWID;
CREATE INDEX task_runs_by_task ON task_runs (task);

CREATE TABLE artifacts (
    digest      TEXT PRIMARY KEY,
    -- Set once its pieces have been checked against the digest.
    bytes       INTEGER,
    uploaded_at INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

CREATE TABLE pieces (
    digest TEXT NOT NULL,
    number INTEGER NOT NULL,
    data   BLOB NOT NULL,
    UNIQUE (digest, number)
) STRICT;

-- An artifact is kept for as long as a task needs it.
CREATE TABLE task_artifacts (
    task   INTEGER NOT NULL,
    digest TEXT NOT NULL,
    PRIMARY KEY (task, digest)
) STRICT, WITHOUT ROWID;
CREATE INDEX task_artifacts_by_digest ON task_artifacts (digest);
