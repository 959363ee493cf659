-- Runs that have ended, and are not in `run_index` yet.
CREATE TABLE unindexed_runs (number INTEGER PRIMARY KEY) STRICT;
