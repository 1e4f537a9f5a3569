//! Adds to the history.

use foldhash::HashSet;
use muster_control::{Archived, Write};
use muster_model::history::{AttemptId, Chronicle, Entry, StepEntry};
use muster_model::{BlobId, JobId, Text, Time, Uid};
use muster_wire::query::ImportOutcome;

use super::sums::Rollup;
use super::{STAYS, key, step_key};
use crate::sql::{Database, values};
use crate::{Cause, encoded};

const PUT_ENTRY: &str = "INSERT INTO history VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10) ON CONFLICT (key) DO UPDATE
    SET (last, imported, array_id, task, uid, stay, begun, ended, record) = (?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10)";

/// Writes rows at once, and their sums once at the end.
struct Scribe<'a> {
    database: &'a Database,
    rollup: Rollup,
    owners: HashSet<(Text, Uid)>,
}

/// Takes those of `writes` that archive something.
pub fn write(database: &Database, writes: &[Write]) -> Result<(), Cause> {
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
pub fn import(database: &Database, jobs: &[Chronicle], live: Vec<u32>) -> Result<ImportOutcome, Cause> {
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
        database.run(widen, values![earliest])?;
        database.run("DELETE FROM step_purges", &[])?;
    }
    scribe.finish().map(|()| outcome)
}

/// Keeps a script or an environment for as long as the job that ended at `ended`.
pub fn keep_blob(database: &Database, id: BlobId, ended: Time) -> Result<(), Cause> {
    let copy = "INSERT INTO kept_blobs SELECT id, bytes FROM blobs
                WHERE id = ?1 AND NOT EXISTS (SELECT 1 FROM blob_uses WHERE id = ?1)";
    database.run(copy, values![&id.0])?;
    let note = "INSERT INTO blob_uses VALUES (?1, ?2) ON CONFLICT (id) DO UPDATE SET ended = ?2 WHERE blob_uses.ended < ?2";
    database.run(note, values![&id.0, ended.0])
}

pub(super) fn has(database: &Database, attempt: AttemptId) -> Result<bool, Cause> {
    database.has("SELECT 1 FROM history WHERE key = ?", values![key(attempt)])
}

/// Whether a job that ran here has this id.
fn is_own(database: &Database, job: JobId) -> Result<bool, Cause> {
    let query = "SELECT imported FROM history WHERE key BETWEEN ? AND ? LIMIT 1";
    Ok(database.one(query, values![key((job, 0)), key((job, u32::MAX))], |row| row.integer(0))? == Some(0u8))
}

impl<'a> Scribe<'a> {
    fn new(database: &'a Database) -> Self {
        Self { database, rollup: Rollup::default(), owners: HashSet::default() }
    }

    fn entry(&mut self, entry: &Entry, is_last: bool) -> Result<(), Cause> {
        let job = &entry.job;
        let ended = entry.ended().or(entry.eligible()).unwrap_or(job.submitted);
        let begun = entry.eligible().unwrap_or(ended).min(ended);
        let record = encoded(entry);
        let values = values![
            key(entry.id()),
            is_last,
            entry.imported.is_some(),
            job.array.as_ref().map(|part| part.array.0),
            job.array_task(),
            job.owner.uid.0,
            STAYS.partition_point(|&longest| longest < ended.0.saturating_sub(begun.0)) as u8,
            begun.0,
            ended.0,
            &record,
        ];
        self.database.run(PUT_ENTRY, values)?;
        self.owners.insert((job.owner.user.clone(), job.owner.uid));
        self.rollup.add(entry, ended);
        Ok(())
    }

    fn step(&self, attempt: AttemptId, step: &StepEntry) -> Result<(), Cause> {
        let record = encoded(step);
        let values = values![key(attempt), step_key(step.id), &record];
        self.database.run(
            "INSERT INTO steps VALUES (?1, ?2, ?3) ON CONFLICT (key, step) DO UPDATE SET record = ?3",
            values,
        )
    }

    fn finish(self) -> Result<(), Cause> {
        for (name, uid) in &self.owners {
            self.database.run(
                "INSERT INTO owners VALUES (?, ?) ON CONFLICT DO NOTHING",
                values![name.as_str(), uid.0],
            )?;
        }
        self.rollup.store(self.database)
    }
}
