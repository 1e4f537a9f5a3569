//! The times when nodes were out of service, once they are over.

use muster_control::Write;
use muster_model::history::Period;
use muster_model::{Outage, Time};

use crate::sql::{Database, values};
use crate::{Cause, encoded};

const PURGE_SLICE: i64 = 200;

pub const TABLES: &str = "
    CREATE TABLE outages (number INTEGER PRIMARY KEY, begun INTEGER NOT NULL, ended INTEGER NOT NULL, record BLOB NOT NULL);
    CREATE INDEX outages_by_time ON outages (ended);
";

/// Takes those of `writes` that are outages.
pub fn write(database: &Database, writes: &[Write]) -> Result<(), Cause> {
    let add = "INSERT INTO outages VALUES ((SELECT coalesce(max(number), 0) + 1 FROM outages), ?, ?, ?)";
    writes.iter().try_for_each(|write| {
        let Write::Outage(outage) = write else { return Ok(()) };
        let (Time(begun), Time(ended)) = (outage.excuse.since, outage.ended.unwrap_or(outage.excuse.since));
        database.run(add, values![begun, ended, &encoded(outage)])
    })
}

pub fn during(database: &Database, period: Period, mut visit: impl FnMut(Outage)) -> Result<(), Cause> {
    let query = "SELECT record FROM outages WHERE ended >= ? AND begun <= ? ORDER BY ended, number";
    database.each(query, values![period.from.0, period.until.0], |row| row.record(0).map(&mut visit))
}

/// Returns whether there may be more to delete.
pub fn purge(database: &Database, cutoff: i64) -> Result<bool, Cause> {
    let slice = "DELETE FROM outages WHERE number IN (SELECT number FROM outages WHERE ended < ? LIMIT ? + 0) RETURNING 1";
    database.has(slice, values![cutoff, PURGE_SLICE])
}
