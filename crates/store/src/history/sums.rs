//! Sums by the hour and by the day, so that a report costs the same however many jobs there were.

use foldhash::HashMap;
use muster_control::Sums;
use muster_model::history::{AttemptId, Capacity, Entry, HOUR, Hours, Load, Party, Period, Use};
use muster_model::{Time, Tres};
use rusqlite::{Connection, OptionalExtension, params};

use super::write::has;
use crate::{Cause, decoded, each, encoded, record, run};

pub(super) const DAY: i64 = 24 * HOUR;

/// The length and the start of an hour or a day.
type Slot = (i64, i64);

/// What the attempts of one commit add.
#[derive(Default)]
pub struct Rollup {
    uses: HashMap<Party, HashMap<Slot, Use>>,
    allocated: Hours,
    waiting: Hours,
}

impl Rollup {
    pub fn add(&mut self, entry: &Entry, ended: Time) {
        if let Some(waiting) = entry.waiting(ended) {
            self.waiting.add(waiting, entry.requested_cpus().saturating_mul(entry.job.copies()));
        }
        let allocated = entry.allocated();
        let Some((party, running)) = Party::of(entry, &allocated).zip(entry.running(ended)) else { return };
        self.allocated.add(running, allocated.get(&Tres::Cpu));
        let slots = self.uses.entry(party).or_default();
        for length in [HOUR, DAY] {
            let last = (running.until.0 - 1).max(running.from.0);
            for begun in (running.from.0 / length..=last / length).map(|index| index * length) {
                let period = Period { from: Time(begun), until: Time(begun + length) };
                slots.entry((length, begun)).or_default().add_run(period, running, &allocated);
            }
        }
    }

    pub fn store(self, database: &Connection) -> Result<(), Cause> {
        for (party, slots) in self.uses {
            let party = encoded(&party);
            slots.into_iter().try_for_each(|(slot, more)| add_use(database, slot, &party, more))?;
        }
        let add = "INSERT INTO loads VALUES (?1, ?2, ?3)
                   ON CONFLICT DO UPDATE SET allocated = min(allocated + ?2, ?4), waiting = min(waiting + ?3, ?4)";
        // Beyond this, a sum of two would turn into a float.
        const MOST: u64 = 1 << 61;
        let stored = |amount: u64| amount.min(MOST).cast_signed();
        let allocated = self.allocated.sums().into_iter().map(|(hour, amount)| (hour, stored(amount), 0));
        let waiting = self.waiting.sums().into_iter().map(|(hour, amount)| (hour, 0, stored(amount)));
        allocated.chain(waiting).try_for_each(|(hour, allocated, waiting)| {
            run(database, add, [hour.0, allocated, waiting, stored(MOST)])
        })
    }
}

fn add_use(database: &Connection, (length, begun): Slot, party: &[u8], mut sum: Use) -> Result<(), Cause> {
    let find = "SELECT record FROM uses WHERE length = ? AND begun = ? AND party = ?";
    each(database, find, params![length, begun, party], |row| {
        record(row, 0).map(|earlier| sum.add(&earlier))
    })?;
    run(
        database,
        "INSERT OR REPLACE INTO uses VALUES (?, ?, ?, ?)",
        params![length, begun, party, encoded(&sum)],
    )
}

/// Writes only if it differs from the last.
pub fn note_capacity(database: &Connection, since: Time, capacity: &Capacity) -> Result<(), Cause> {
    let mut query = database.prepare_cached("SELECT record FROM capacities ORDER BY since DESC LIMIT 1")?;
    let (last, next) = (query.query_row([], |row| row.get::<_, Vec<u8>>(0)).optional()?, encoded(capacity));
    if last.as_ref() == Some(&next) {
        return Ok(());
    }
    run(database, "INSERT OR REPLACE INTO capacities VALUES (?, ?)", params![since.0, next])
}

/// The caller holds a transaction, so that all the parts are of one moment.
pub fn read(database: &Connection, period: Period, live: &[AttemptId]) -> Result<Sums, Cause> {
    let mut sums = Sums { uses: uses(database, period)?, ..Sums::default() };
    let bounds = [period.from.0, period.until.0];
    each(database, "SELECT * FROM loads WHERE begun >= ? AND begun < ?", bounds, |row| {
        let amount = |column| row.get(column).map(i64::cast_unsigned);
        sums.loads.insert(Time(row.get(0)?), Load { allocated: amount(1)?, waiting: amount(2)? });
        Ok(())
    })?;
    let capacities = "SELECT since, record FROM capacities WHERE since < ?2
                      AND since >= coalesce((SELECT max(since) FROM capacities WHERE since <= ?1), ?1) ORDER BY since";
    each(database, capacities, bounds, |row| {
        sums.capacities.push((Time(row.get(0)?), record(row, 1)?));
        Ok(())
    })?;
    for &attempt in live {
        sums.counted.extend(has(database, attempt)?.then_some(attempt));
    }
    Ok(sums)
}

/// Whole days, and the hours before and after them.
fn uses(database: &Connection, period: Period) -> Result<HashMap<Party, Use>, Cause> {
    let (Time(from), Time(until)) = (period.from, period.until);
    let first_day = (from.saturating_add(DAY - 1) / DAY * DAY).min(until);
    let past_days = (until / DAY * DAY).max(first_day);
    let mut by_bytes: HashMap<Vec<u8>, Use> = HashMap::default();
    for bounds in [[HOUR, from, first_day], [DAY, first_day, past_days], [HOUR, past_days, until]] {
        let query = "SELECT begun, party, record FROM uses WHERE length = ? AND begun >= ? AND begun < ?";
        each(database, query, bounds, |row| {
            let mut more: Use = record(row, 2)?;
            if row.get::<_, i64>(0)? != from {
                more.carried = 0;
            }
            let party = row.get_ref(1)?.as_blob().map_err(|error| Cause::Damaged(error.to_string()))?;
            match by_bytes.get_mut(party) {
                Some(sum) => sum.add(&more),
                None => drop(by_bytes.insert(party.into(), more)),
            }
            Ok(())
        })?;
    }
    by_bytes.into_iter().map(|(party, sum)| Ok((decoded(&party)?, sum))).collect()
}
