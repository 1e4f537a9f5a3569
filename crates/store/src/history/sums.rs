//! Sums by the hour and by the day, so that a report costs the same however many jobs there were.

use foldhash::HashMap;
use muster_control::Sums;
use muster_model::history::{AttemptId, Capacity, Entry, HOUR, Hours, Load, Party, Period, Use};
use muster_model::{Time, Tres};

use super::write::has;
use crate::sql::{Database, values};
use crate::{Cause, decoded, encoded};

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

    pub fn store(self, database: &Database) -> Result<(), Cause> {
        for (party, slots) in self.uses {
            let party = encoded(&party);
            slots.into_iter().try_for_each(|(slot, more)| add_use(database, slot, &party, more))?;
        }
        let add = "INSERT INTO loads VALUES (?1, ?2, ?3) ON CONFLICT (begun) DO UPDATE SET
                   allocated = CASE WHEN loads.allocated + ?2 < ?4 THEN loads.allocated + ?2 ELSE ?4 END,
                   waiting = CASE WHEN loads.waiting + ?3 < ?4 THEN loads.waiting + ?3 ELSE ?4 END";
        // Beyond this, a sum of two would overflow.
        const MOST: u64 = 1 << 61;
        let stored = |amount: u64| amount.min(MOST).cast_signed();
        let allocated = self.allocated.sums().into_iter().map(|(hour, amount)| (hour, stored(amount), 0));
        let waiting = self.waiting.sums().into_iter().map(|(hour, amount)| (hour, 0, stored(amount)));
        allocated.chain(waiting).try_for_each(|(hour, allocated, waiting)| {
            database.run(add, values![hour.0, allocated, waiting, stored(MOST)])
        })
    }
}

fn add_use(database: &Database, (length, begun): Slot, party: &[u8], mut sum: Use) -> Result<(), Cause> {
    let find = "SELECT record FROM uses WHERE length = ? AND begun = ? AND party = ?";
    database
        .each(find, values![length, begun, party], |row| row.record(0).map(|earlier| sum.add(&earlier)))?;
    database.run("INSERT INTO uses VALUES (?1, ?2, ?3, ?4) ON CONFLICT (length, begun, party) DO UPDATE SET record = ?4",
        values![length, begun, party, &encoded(&sum)],
    )
}

/// Writes only if it differs from the last.
pub fn note_capacity(database: &Database, since: Time, capacity: &Capacity) -> Result<(), Cause> {
    let query = "SELECT record FROM capacities ORDER BY since DESC LIMIT 1";
    let (last, next) = (database.one(query, &[], |row| row.blob(0).map(Vec::from))?, encoded(capacity));
    if last.as_ref() == Some(&next) {
        return Ok(());
    }
    database.run(
        "INSERT INTO capacities VALUES (?1, ?2) ON CONFLICT (since) DO UPDATE SET record = ?2",
        values![since.0, &next],
    )
}

/// The caller holds a transaction, so that all the parts are of one moment.
pub fn read(database: &Database, period: Period, live: &[AttemptId]) -> Result<Sums, Cause> {
    let mut sums = Sums { uses: uses(database, period)?, ..Sums::default() };
    let bounds = values![period.from.0, period.until.0];
    database.each("SELECT * FROM loads WHERE begun >= ? AND begun < ?", bounds, |row| {
        let amount = |column| row.integer(column);
        sums.loads.insert(Time(row.integer(0)?), Load { allocated: amount(1)?, waiting: amount(2)? });
        Ok(())
    })?;
    let capacities = "SELECT since, record FROM capacities WHERE since < ?2
                      AND since >= coalesce((SELECT max(since) FROM capacities WHERE since <= ?1), ?1) ORDER BY since";
    database.each(capacities, bounds, |row| {
        sums.capacities.push((Time(row.integer(0)?), row.record(1)?));
        Ok(())
    })?;
    for &attempt in live {
        sums.counted.extend(has(database, attempt)?.then_some(attempt));
    }
    Ok(sums)
}

/// Whole days, and the hours before and after them.
fn uses(database: &Database, period: Period) -> Result<HashMap<Party, Use>, Cause> {
    let (Time(from), Time(until)) = (period.from, period.until);
    let first_day = (from.saturating_add(DAY - 1) / DAY * DAY).min(until);
    let past_days = (until / DAY * DAY).max(first_day);
    let mut by_bytes: HashMap<Vec<u8>, Use> = HashMap::default();
    for bounds in [[HOUR, from, first_day], [DAY, first_day, past_days], [HOUR, past_days, until]] {
        let query = "SELECT begun, party, record FROM uses WHERE length = ? AND begun >= ? AND begun < ?";
        database.each(query, &bounds.map(Into::into), |row| {
            let mut more: Use = row.record(2)?;
            if row.integer::<i64>(0)? != from {
                more.carried = 0;
            }
            let party = row.blob(1)?;
            match by_bytes.get_mut(party) {
                Some(sum) => sum.add(&more),
                None => drop(by_bytes.insert(party.into(), more)),
            }
            Ok(())
        })?;
    }
    by_bytes.into_iter().map(|(party, sum)| Ok((decoded(&party)?, sum))).collect()
}
