-- `record` is JSON. It has the token's digest, and never the token.
CREATE TABLE tokens (name TEXT PRIMARY KEY, record TEXT NOT NULL) STRICT, WITHOUT ROWID;

-- How far each receiver of notices has got in the feed. Later changes are not pruned.
CREATE TABLE receivers (id TEXT PRIMARY KEY, cursor INTEGER NOT NULL) STRICT, WITHOUT ROWID;

-- The feed has told that the run waits long for quota.
ALTER TABLE runs ADD COLUMN waits_long INTEGER NOT NULL DEFAULT 0;

ALTER TABLE tasks ADD COLUMN group_name TEXT;
CREATE INDEX tasks_by_group ON tasks (group_name) WHERE group_name IS NOT NULL;

-- What each run that has ended on a node has used, with the start of the hour in which it ended.
CREATE VIEW run_use AS
SELECT number, ended_at / 3600000 * 3600000 AS hour,
       ifnull((SELECT target FROM attempts WHERE run = id ORDER BY number DESC LIMIT 1), '') AS target,
       iif(json_valid(ending), ending ->> '$.usage.input_tokens', 0) AS input_tokens,
       iif(json_valid(ending), ending ->> '$.usage.output_tokens', 0) AS output_tokens
FROM runs WHERE ended_at IS NOT NULL AND node IS NOT NULL;

-- The sums of that, but for `unindexed_runs`. They outlive the runs, and as reals they cannot overflow.
CREATE TABLE hourly_use (
    hour          INTEGER NOT NULL,
    target        TEXT NOT NULL,
    runs          INTEGER NOT NULL,
    input_tokens  REAL NOT NULL,
    output_tokens REAL NOT NULL,
    PRIMARY KEY (hour, target)
) STRICT, WITHOUT ROWID;
INSERT INTO hourly_use
SELECT hour, target, count(*), total(input_tokens), total(output_tokens) FROM run_use
WHERE number NOT IN unindexed_runs GROUP BY hour, target;
