//! The times when nodes were out of service, once they are over.

use muster_model::history::Period;
use muster_model::{Outage, Time};
use rusqlite::{Connection, params};

use crate::{Cause, each, encoded, record, run};

const PURGE_SLICE: i64 = 200;

pub const TABLES: &str = "
    CREATE TABLE outages (number INTEGER PRIMARY KEY, begun INTEGER NOT NULL, ended INTEGER NOT NULL, record BLOB NOT NULL);
    CREATE INDEX outages_by_time ON outages (ended);
";

pub fn write(database: &Connection, outage: &Outage) -> Result<(), Cause> {
    let (Time(begun), Time(ended)) = (outage.excuse.since, outage.ended.unwrap_or(outage.excuse.since));
    run(
        database,
        "INSERT INTO outages (begun, ended, record) VALUES (?, ?, ?)",
        params![begun, ended, encoded(outage)],
    )
}

pub fn during(database: &Connection, period: Period, mut visit: impl FnMut(Outage)) -> Result<(), Cause> {
    let query = "SELECT record FROM outages WHERE ended >= ? AND begun <= ? ORDER BY ended, number";
    each(database, query, [period.from.0, period.until.0], |row| record(row, 0).map(&mut visit))
}

/// Returns whether there may be more to delete.
pub fn purge(database: &Connection, cutoff: i64) -> Result<bool, Cause> {
    let slice =
        "DELETE FROM outages WHERE number IN (SELECT number FROM outages WHERE ended < ? LIMIT ? + 0)";
    Ok(database.prepare_cached(slice)?.execute([cutoff, PURGE_SLICE])? > 0)
}
