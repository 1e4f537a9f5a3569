//! Deletes what has been kept for long enough, a little at a time.

use muster_model::Time;
use muster_model::history::HOUR;
use rusqlite::{Connection, OptionalExtension, params};

use super::read::places;
use super::sums::DAY;
use super::{Place, STAYS};
use crate::{Cause, run};

/// Submissions wait while a slice is written, so it is about as small as an ordinary commit.
const SLICE: usize = 200;
const FIRST: Place = (i64::MIN, 0, 0);

/// What ended before each of these goes. `None` keeps it for ever.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cutoffs {
    pub jobs: Option<Time>,
    pub steps: Option<Time>,
    pub usage: Option<Time>,
    pub events: Option<Time>,
}

/// Returns whether there may be more to delete.
pub fn purge(database: &Connection, cutoffs: Cutoffs) -> Result<bool, Cause> {
    type Part = fn(&Connection, i64) -> Result<bool, Cause>;
    let parts: [(_, Part); 5] = [
        (cutoffs.jobs, jobs),
        (cutoffs.jobs, blobs),
        (cutoffs.steps, steps),
        (cutoffs.usage, usage),
        (cutoffs.events, super::outages::purge),
    ];
    for (cutoff, part) in parts {
        if cutoff.map_or(Ok(false), |cutoff| part(database, cutoff.0))? {
            return Ok(true);
        }
    }
    Ok(false)
}

fn classes() -> impl Iterator<Item = u8> {
    0..STAYS.len() as u8
}

fn jobs(database: &Connection, cutoff: i64) -> Result<bool, Cause> {
    for stay in classes() {
        let found = places(database, None, stay, FIRST, cutoff - 1, SLICE)?;
        for &(.., key) in &found {
            run(database, "DELETE FROM steps WHERE key = ?", [key])?;
            run(database, "DELETE FROM history WHERE key = ?", [key])?;
        }
        if found.len() == SLICE {
            return Ok(true);
        }
    }
    Ok(false)
}

fn blobs(database: &Connection, cutoff: i64) -> Result<bool, Cause> {
    let mut query = database.prepare_cached("SELECT id FROM blob_uses WHERE ended < ? LIMIT ? + 0")?;
    let found = query.query_map([cutoff, SLICE as i64], |row| row.get::<_, [u8; 16]>(0))?;
    let found: Vec<_> = found.collect::<Result<_, _>>()?;
    for id in &found {
        run(database, "DELETE FROM kept_blobs WHERE id = ?", [id])?;
        run(database, "DELETE FROM blob_uses WHERE id = ?", [id])?;
    }
    Ok(found.len() == SLICE)
}

/// The jobs stay, so the place that was reached is stored.
fn steps(database: &Connection, cutoff: i64) -> Result<bool, Cause> {
    for stay in classes() {
        let mut query =
            database.prepare_cached("SELECT ended, begun, key FROM step_purges WHERE stay = ?")?;
        let reached =
            query.query_row([stay], |row| Ok((row.get(0)?, row.get(1)?, row.get(2)?))).optional()?;
        let found = places(database, None, stay, reached.unwrap_or(FIRST), cutoff - 1, SLICE)?;
        found.iter().try_for_each(|&(.., key)| run(database, "DELETE FROM steps WHERE key = ?", [key]))?;
        if let Some((ended, begun, key)) = found.last() {
            run(
                database,
                "INSERT OR REPLACE INTO step_purges VALUES (?, ?, ?, ?)",
                params![stay, ended, begun, key],
            )?;
        }
        if found.len() == SLICE {
            return Ok(true);
        }
    }
    Ok(false)
}

/// By whole days, so that a day's sum always agrees with its hours.
fn usage(database: &Connection, cutoff: i64) -> Result<bool, Cause> {
    let (cutoff, slice) = (cutoff.div_euclid(DAY) * DAY, SLICE as i64);
    let uses = "DELETE FROM uses WHERE length = ?1 AND (begun, party) IN
                (SELECT begun, party FROM uses WHERE length = ?1 AND begun < ?2 LIMIT ?3 + 0)";
    for length in [HOUR, DAY] {
        if database.prepare_cached(uses)?.execute([length, cutoff, slice])? == SLICE {
            return Ok(true);
        }
    }
    run(database, "DELETE FROM loads WHERE begun < ?", [cutoff])?;
    let last =
        "UPDATE capacities SET since = ?1 WHERE since = (SELECT max(since) FROM capacities WHERE since <= ?1)
                AND since < ?1";
    run(database, last, [cutoff])?;
    run(database, "DELETE FROM capacities WHERE since < ?", [cutoff]).map(|()| false)
}
