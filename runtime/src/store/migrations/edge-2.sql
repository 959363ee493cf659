-- The feed of changes. `seq` counts from 1 without a gap, and the newest row is never deleted.
CREATE TABLE changes (seq INTEGER PRIMARY KEY, at INTEGER NOT NULL, body TEXT NOT NULL) STRICT;

-- A long text is not copied to `runs.text`. It is the deltas from `first_seq` to `last_seq`.
CREATE TABLE long_texts (
    run       TEXT PRIMARY KEY,
    first_seq INTEGER NOT NULL,
    last_seq  INTEGER NOT NULL,
    bytes     INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

-- JSON: the failure with which an attempt was `refused`. In format 1 that was always for quota.
ALTER TABLE attempts ADD COLUMN failure TEXT;
UPDATE attempts SET failure = '{"kind":"quota","message":"the quota is spent"}' WHERE refused;

-- A conversation is deleted with the last of its runs.
CREATE TABLE conversation_runs (run TEXT PRIMARY KEY, conversation TEXT NOT NULL) STRICT, WITHOUT ROWID;
INSERT INTO conversation_runs
SELECT id, request ->> 'conversation' FROM runs
WHERE CASE WHEN json_valid(request) THEN request ->> 'conversation' IS NOT NULL END;
