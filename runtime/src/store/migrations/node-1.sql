-- One row: a random id, by which the edge tells this store from another.
CREATE TABLE identity (id TEXT NOT NULL) STRICT;

-- A row stays for good, so that an attempt can never be started twice.
CREATE TABLE attempts (
    run      TEXT NOT NULL,
    number   INTEGER NOT NULL,
    state    TEXT NOT NULL DEFAULT 'running',
    session  TEXT,
    -- The edge has closed it, so its events are gone.
    released INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (run, number)
) STRICT, WITHOUT ROWID;
CREATE INDEX attempts_held ON attempts (run, number) WHERE NOT released;

-- Events, as JSON, that the edge had not acknowledged when they were saved.
CREATE TABLE events (
    run    TEXT NOT NULL,
    number INTEGER NOT NULL,
    seq    INTEGER NOT NULL,
    body   TEXT NOT NULL,
    UNIQUE (run, number, seq)
) STRICT;
