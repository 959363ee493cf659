-- Times are Unix milliseconds. JSON columns hold the forms of `run` and `store::edge`.

CREATE TABLE runs (
    number          INTEGER PRIMARY KEY,
    id              TEXT NOT NULL UNIQUE,
    idempotency_key TEXT,
    state           TEXT NOT NULL,
    node            TEXT,
    cancelled       INTEGER NOT NULL DEFAULT 0,
    created_at      INTEGER NOT NULL,
    started_at      INTEGER,
    ended_at        INTEGER,
    -- JSON: the `complete` or `error` event, without its text.
    ending          TEXT,
    -- The large columns come last, so that reading the others does not touch them.
    request         TEXT NOT NULL,
    text            TEXT NOT NULL DEFAULT ''
) STRICT;
CREATE UNIQUE INDEX runs_by_key ON runs (idempotency_key) WHERE idempotency_key IS NOT NULL;
CREATE INDEX runs_by_end ON runs (ended_at);

CREATE TABLE events (
    run  TEXT NOT NULL,
    seq  INTEGER NOT NULL,
    at   INTEGER NOT NULL,
    -- JSON. The text of `complete` is in `runs`.
    body TEXT NOT NULL,
    UNIQUE (run, seq)
) STRICT;

CREATE TABLE attempts (
    run        TEXT NOT NULL,
    number     INTEGER NOT NULL,
    node       TEXT NOT NULL,
    target     TEXT NOT NULL,
    node_store TEXT NOT NULL,
    -- How many of the attempt's own events are stored.
    cursor     INTEGER NOT NULL DEFAULT 0,
    -- Refused for quota before it did anything, so that the run may have another.
    refused    INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (run, number)
) STRICT, WITHOUT ROWID;

CREATE TABLE decisions (
    run      TEXT NOT NULL,
    approval TEXT NOT NULL,
    allow    INTEGER NOT NULL,
    PRIMARY KEY (run, approval)
) STRICT, WITHOUT ROWID;

CREATE TABLE conversations (name TEXT PRIMARY KEY, record TEXT NOT NULL) STRICT, WITHOUT ROWID;
CREATE TABLE nodes (alias TEXT PRIMARY KEY, record TEXT NOT NULL) STRICT, WITHOUT ROWID;

CREATE TABLE accounts (
    node   TEXT NOT NULL,
    target TEXT NOT NULL,
    record TEXT NOT NULL,
    PRIMARY KEY (node, target)
) STRICT, WITHOUT ROWID;

-- One row: the TLS certificate that nodes pin, and its key, in DER.
CREATE TABLE identity (certificate BLOB NOT NULL, key BLOB NOT NULL) STRICT;
