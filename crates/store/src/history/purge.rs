//! Deletes what has been kept for long enough, a little at a time.

use muster_model::Time;
use muster_model::history::HOUR;

use super::read::{place, places};
use super::sums::DAY;
use super::{Place, STAYS};
use crate::Cause;
use crate::sql::{Database, values};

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
pub fn purge(database: &Database, cutoffs: Cutoffs) -> Result<bool, Cause> {
    type Part = fn(&Database, i64) -> Result<bool, Cause>;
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

fn jobs(database: &Database, cutoff: i64) -> Result<bool, Cause> {
    for stay in classes() {
        let found = places(database, None, stay, FIRST, cutoff - 1, SLICE)?;
        for &(.., key) in &found {
            database.run("DELETE FROM steps WHERE key = ?", values![key])?;
            database.run("DELETE FROM history WHERE key = ?", values![key])?;
        }
        if found.len() == SLICE {
            return Ok(true);
        }
    }
    Ok(false)
}

fn blobs(database: &Database, cutoff: i64) -> Result<bool, Cause> {
    let query = "SELECT id FROM blob_uses WHERE ended < ? LIMIT ? + 0";
    let found = database.all(query, values![cutoff, SLICE as i64], |row| row.blob(0).map(Vec::from))?;
    for id in &found {
        database.run("DELETE FROM kept_blobs WHERE id = ?", values![id])?;
        database.run("DELETE FROM blob_uses WHERE id = ?", values![id])?;
    }
    Ok(found.len() == SLICE)
}

/// The jobs stay, so the place that was reached is stored.
fn steps(database: &Database, cutoff: i64) -> Result<bool, Cause> {
    for stay in classes() {
        let query = "SELECT ended, begun, key FROM step_purges WHERE stay = ?";
        let reached = database.one(query, values![stay], place)?;
        let found = places(database, None, stay, reached.unwrap_or(FIRST), cutoff - 1, SLICE)?;
        found
            .iter()
            .try_for_each(|&(.., key)| database.run("DELETE FROM steps WHERE key = ?", values![key]))?;
        if let Some(&(ended, begun, key)) = found.last() {
            let note = "INSERT INTO step_purges VALUES (?1, ?2, ?3, ?4)
                        ON CONFLICT (stay) DO UPDATE SET ended = ?2, begun = ?3, key = ?4";
            database.run(note, values![stay, ended, begun, key])?;
        }
        if found.len() == SLICE {
            return Ok(true);
        }
    }
    Ok(false)
}

/// By whole days, so that a day's sum always agrees with its hours.
fn usage(database: &Database, cutoff: i64) -> Result<bool, Cause> {
    let (cutoff, slice) = (cutoff.div_euclid(DAY) * DAY, SLICE as i64);
    let uses = "DELETE FROM uses WHERE length = ?1 AND (begun, party) IN
                (SELECT begun, party FROM uses WHERE length = ?1 AND begun < ?2 LIMIT ?3 + 0) RETURNING 1";
    for length in [HOUR, DAY] {
        if database.all(uses, values![length, cutoff, slice], |_| Ok(()))?.len() == SLICE {
            return Ok(true);
        }
    }
    database.run("DELETE FROM loads WHERE begun < ?", values![cutoff])?;
    let last =
        "UPDATE capacities SET since = ?1 WHERE since = (SELECT max(since) FROM capacities WHERE since <= ?1)
                AND since < ?1";
    database.run(last, values![cutoff])?;
    database.run("DELETE FROM capacities WHERE since < ?", values![cutoff]).map(|()| false)
}
