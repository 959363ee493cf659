-- JSON: what a run that has ended was denied, if anything.
CREATE TABLE run_denials (run TEXT PRIMARY KEY, denials TEXT NOT NULL) STRICT, WITHOUT ROWID;

CREATE INDEX runs_by_creation ON runs (created_at);
CREATE INDEX conversation_runs_by_conversation ON conversation_runs (conversation);

-- What a run that has ended can be found by: the first 256 KiB of its prompt, and an answer of up to that size.
CREATE VIEW run_terms AS
SELECT number, id,
       substr(id, -8) AS short_id,
       state,
       node,
       concat_ws(' ', request ->> 'target', (SELECT group_concat(target, ' ') FROM attempts WHERE run = id)) AS target,
       request ->> 'cwd' AS folder,
       concat_ws(' ', substr(request ->> 'prompt', 1, 262144), substr(text, 1, 262144), (
           SELECT group_concat(body ->> 'text', '')
           FROM long_texts JOIN events USING (run)
           WHERE run = id AND bytes <= 262144 AND seq BETWEEN first_seq AND last_seq
             AND iif(json_valid(body), body ->> 'type' = 'delta', 0)
       )) AS words
FROM (SELECT number, id, state, node, text, iif(json_valid(request), request, '{}') AS request
      FROM runs WHERE ended_at IS NOT NULL);

-- One index for all of these, so that any filters together cost little. Its rowid is the run's `number`.
CREATE VIRTUAL TABLE run_index USING fts5 (
    short_id, state, node, target, folder, words,
    content = '', contentless_delete = 1, tokenize = 'porter unicode61'
);
INSERT INTO run_index (rowid, short_id, state, node, target, folder, words)
SELECT number, short_id, state, node, target, folder, words FROM run_terms;
