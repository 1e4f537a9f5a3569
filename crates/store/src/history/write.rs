//! Adds to the history.

use foldhash::HashSet;
use muster_control::{Archived, Write};
use muster_model::history::{AttemptId, Chronicle, Entry, StepEntry};
use muster_model::{BlobId, JobId, Text, Time, Uid};
use muster_wire::query::ImportOutcome;
use rusqlite::{Connection, OptionalExtension, params};

use super::sums::Rollup;
use super::{STAYS, key, step_key};
use crate::{Cause, encoded, run};

/// Writes rows at once, and their sums once at the end.
struct Scribe<'a> {
    database: &'a Connection,
    rollup: Rollup,
    owners: HashSet<(Text, Uid)>,
}

/// Takes those of `writes` that archive something.
pub fn write(database: &Connection, writes: &[Write]) -> Result<(), Cause> {
    let mut scribe = Scribe::new(database);
    for write in writes {
        match write {
            Write::Archive(Archived::Attempt(job)) => scribe.entry(&Entry::of(job.clone()), false)?,
            Write::Archive(Archived::Retired(job)) => scribe.entry(&Entry::of(job.clone()), true)?,
            Write::Archive(Archived::Step(key, finished)) => {
                scribe.step((key.job, key.attempt), &StepEntry::of(&finished.step, Some(finished.ended)))?
            }
            _ => {}
        }
    }
    scribe.finish()
}

/// Adds those that are not there yet.
pub fn import(database: &Connection, jobs: &[Chronicle], live: Vec<u32>) -> Result<ImportOutcome, Cause> {
    let (mut scribe, mut outcome) = (Scribe::new(database), ImportOutcome::default());
    for (Chronicle { entry, steps }, position) in jobs.iter().zip(0..) {
        if live.binary_search(&position).is_ok()
            || is_own(database, entry.job.id)?
            || entry.job.array.is_some() && is_own(database, entry.job.family())?
        {
            outcome.clashes.push(position);
        } else if has(database, entry.id())? {
            outcome.known += 1;
        } else {
            scribe.entry(entry, entry.job.is_finished())?;
            steps.iter().try_for_each(|step| scribe.step(entry.id(), step))?;
            outcome.added += 1;
        }
    }
    if let Some(Time(earliest)) = jobs.iter().filter_map(|job| job.entry.eligible()).min() {
        // Nothing says what the machine was like then, and its first known state is the best guess.
        let widen = "UPDATE capacities SET since = ?1 WHERE since > ?1 AND since = (SELECT min(since) FROM capacities)";
        run(database, widen, [earliest])?;
        run(database, "DELETE FROM step_purges", [])?;
    }
    scribe.finish().map(|()| outcome)
}

/// Keeps a script or an environment for as long as the job that ended at `ended`.
pub fn keep_blob(database: &Connection, id: BlobId, ended: Time) -> Result<(), Cause> {
    let copy = "INSERT INTO kept_blobs SELECT id, bytes FROM blobs
                WHERE id = ?1 AND NOT EXISTS (SELECT 1 FROM blob_uses WHERE id = ?1)";
    run(database, copy, [id.0])?;
    let note = "INSERT INTO blob_uses VALUES (?1, ?2) ON CONFLICT DO UPDATE SET ended = ?2 WHERE ended < ?2";
    run(database, note, params![id.0, ended.0])
}

pub(super) fn has(database: &Connection, attempt: AttemptId) -> Result<bool, Cause> {
    Ok(database.prepare_cached("SELECT 1 FROM history WHERE key = ?")?.exists([key(attempt)])?)
}

/// Whether a job that ran here has this id.
fn is_own(database: &Connection, job: JobId) -> Result<bool, Cause> {
    let mut query =
        database.prepare_cached("SELECT imported FROM history WHERE key BETWEEN ? AND ? LIMIT 1")?;
    let imported = query.query_row([key((job, 0)), key((job, u32::MAX))], |row| row.get(0)).optional()?;
    Ok(imported == Some(false))
}

impl<'a> Scribe<'a> {
    fn new(database: &'a Connection) -> Self {
        Self { database, rollup: Rollup::default(), owners: HashSet::default() }
    }

    fn entry(&mut self, entry: &Entry, is_last: bool) -> Result<(), Cause> {
        let job = &entry.job;
        let ended = entry.ended().or(entry.eligible()).unwrap_or(job.submitted);
        let begun = entry.eligible().unwrap_or(ended).min(ended);
        let values = params![
            key(entry.id()),
            is_last,
            entry.imported.is_some(),
            job.array.as_ref().map(|part| part.array.0),
            job.array_task(),
            job.owner.uid.0,
            STAYS.partition_point(|&longest| longest < ended.0.saturating_sub(begun.0)) as u8,
            begun.0,
            ended.0,
            encoded(entry),
        ];
        run(self.database, "INSERT OR REPLACE INTO history VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", values)?;
        self.owners.insert((job.owner.user.clone(), job.owner.uid));
        self.rollup.add(entry, ended);
        Ok(())
    }

    fn step(&self, attempt: AttemptId, step: &StepEntry) -> Result<(), Cause> {
        let values = params![key(attempt), step_key(step.id), encoded(step)];
        run(self.database, "INSERT OR REPLACE INTO steps VALUES (?, ?, ?)", values)
    }

    fn finish(self) -> Result<(), Cause> {
        for (name, uid) in &self.owners {
            run(self.database, "INSERT OR IGNORE INTO owners VALUES (?, ?)", params![name.as_str(), uid.0])?;
        }
        self.rollup.store(self.database)
    }
}
