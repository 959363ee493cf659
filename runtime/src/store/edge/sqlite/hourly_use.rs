//! Runs and tokens by hour. Runs are added up together, as they are [indexed](super::search).

use jiff::Timestamp;
use rusqlite::Connection;

use crate::domain::usage::HourlyUse;
use crate::store::{Time, execute, select};

const OF_UNINDEXED_RUNS: &str = "SELECT hour, target, count(*), total(input_tokens), total(output_tokens)
                                 FROM run_use WHERE number IN unindexed_runs GROUP BY hour, target";

pub fn add_unindexed_runs(connection: &Connection) -> rusqlite::Result<()> {
    let sql = format!(
        "INSERT INTO hourly_use {OF_UNINDEXED_RUNS} ON CONFLICT DO UPDATE SET runs = runs + excluded.runs,
             input_tokens = input_tokens + excluded.input_tokens,
             output_tokens = output_tokens + excluded.output_tokens"
    );
    execute(connection, &sql, ()).map(drop)
}

pub fn since(connection: &Connection, since: Timestamp) -> rusqlite::Result<Vec<HourlyUse>> {
    let sql = format!(
        "SELECT hour, target, sum(runs), total(input_tokens), total(output_tokens)
         FROM (SELECT * FROM hourly_use UNION ALL {OF_UNINDEXED_RUNS})
         WHERE hour >= ? GROUP BY hour, target ORDER BY hour, target"
    );
    select(connection, &sql, [Time(since)], |row| {
        let (Time(hour), target, runs, input, output): (_, _, _, f64, f64) = row.try_into()?;
        Ok(HourlyUse { hour, target, runs, input_tokens: input as u64, output_tokens: output as u64 })
    })
}
