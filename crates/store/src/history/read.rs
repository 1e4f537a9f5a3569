//! Reads the history beside the committer, which a reader can never make wait.
//!
//! An open transaction keeps the log from starting over, and every commit then pays for a checkpoint. So a search
//! fetches a little at a time, and decodes it between transactions.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use muster_control::{History, Sums, Visit};
use muster_model::history::{AttemptId, Chronicle, Entry, Period, StepEntry};
use muster_model::{BlobId, Bytes, Job, JobId, JobRef, Text, Uid};
use muster_wire::request::Refusal;
use rusqlite::{Connection, OptionalExtension, Params, params};

use super::{Place, STAYS, job_of, key, sums};
use crate::{Cause, decoded, each, record, schema};

const KEYS_PER_FETCH: usize = 4096;
const ENTRIES_PER_FETCH: usize = 256;
const BYTES_PER_FETCH: usize = 1 << 20;

/// Hands out readers, and keeps their connections for the next.
#[derive(Clone)]
pub struct Archive(Arc<Pool>);

struct Pool {
    path: PathBuf,
    /// `None` once the store is closed.
    idle: Mutex<Option<Vec<Connection>>>,
}

pub struct Reader {
    /// `None` only while it is being dropped.
    database: Option<Connection>,
    archive: Archive,
}

/// An entry and its steps, still encoded.
type Fetched = (Vec<u8>, Vec<Vec<u8>>);

impl Archive {
    pub(crate) fn new(path: PathBuf) -> Self {
        Self(Arc::new(Pool { path, idle: Mutex::new(Some(Vec::new())) }))
    }

    pub fn reader(&self) -> Result<Reader, Refusal> {
        let idle = self.idle().as_mut().and_then(Vec::pop);
        let database = idle.map_or_else(|| schema::open_for_reading(&self.0.path), Ok)?;
        Ok(Reader { database: Some(database), archive: self.clone() })
    }

    /// Returns a copy of the whole store, which lies beside it until somebody takes it away. Make one at a time.
    pub fn copy(&self) -> Result<PathBuf, crate::Error> {
        crate::backup::copy(&self.0.path)
    }

    /// The last connection to go folds the log into the database, and lets go of the lock.
    pub(crate) fn close(&self) {
        self.idle().take();
    }

    fn idle(&self) -> MutexGuard<'_, Option<Vec<Connection>>> {
        self.0.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        if let Some(idle) = &mut *self.archive.idle() {
            idle.extend(self.database.take());
        }
    }
}

impl From<Cause> for Refusal {
    fn from(cause: Cause) -> Self {
        Self::because("Unable to read the history", cause.to_string())
    }
}

impl Reader {
    fn database(&self) -> &Connection {
        self.database.as_ref().expect("only `drop` takes the connection")
    }

    fn keys(&self, query: &str, values: impl Params, keys: &mut Vec<i64>) -> Result<(), Cause> {
        each(self.database(), query, values, |row| row.get(0).map(|key| keys.push(key)).map_err(Cause::from))
    }

    /// Sorted.
    fn keys_named(&self, name: &JobRef) -> Result<Vec<i64>, Cause> {
        let (id, mut keys) = (name.id, Vec::new());
        let own = "SELECT key FROM history WHERE key BETWEEN ? AND ?";
        self.keys(own, [key((id, 0)), key((id, u32::MAX))], &mut keys)?;
        let tasks = name.tasks.as_ref().and_then(|tasks| tasks.first().zip(tasks.last()));
        let (first, last) = tasks.unwrap_or((0, u32::MAX));
        let members = "SELECT key FROM history WHERE array_id = ?1 AND task IS NULL
             UNION ALL SELECT key FROM history WHERE array_id = ?1 AND task BETWEEN ?2 AND ?3";
        self.keys(members, [id.0, first, last], &mut keys)?;
        keys.sort_unstable();
        keys.dedup();
        Ok(keys)
    }

    fn keys_during(&self, period: Period, owner: Option<Uid>, keys: &mut Vec<i64>) -> Result<(), Cause> {
        for (stay, longest) in (0..).zip(STAYS) {
            let mut after = (period.from.0, i64::MIN, 0);
            loop {
                let latest_end = period.until.0.saturating_add(longest);
                let found = places(self.database(), owner, stay, after, latest_end, KEYS_PER_FETCH)?;
                keys.extend(
                    found.iter().filter(|&&(_, begun, _)| begun <= period.until.0).map(|&(.., key)| key),
                );
                let Some(&last) = found.get(KEYS_PER_FETCH - 1) else { break };
                after = last;
            }
        }
        Ok(())
    }

    fn visit_all(&self, keys: &[i64], with_steps: bool, visit: Visit) -> Result<(), Refusal> {
        let mut keys = keys.iter();
        while keys.len() > 0 {
            for (entry, steps) in self.fetch(&mut keys, with_steps)? {
                let steps = steps.iter().map(|step| decoded(step)).collect::<Result<_, _>>()?;
                visit(Chronicle { entry: decoded(&entry)?, steps })?;
            }
        }
        Ok(())
    }

    fn fetch(&self, keys: &mut std::slice::Iter<i64>, with_steps: bool) -> Result<Vec<Fetched>, Cause> {
        let transaction = self.database().unchecked_transaction()?;
        let mut entries = transaction.prepare_cached("SELECT record FROM history WHERE key = ?")?;
        let mut steps = transaction.prepare_cached(STEPS)?;
        let (mut fetched, mut bytes) = (Vec::new(), 0);
        for key in keys.take(ENTRIES_PER_FETCH) {
            // It may have been purged since it was found.
            let Some(entry) = entries.query_row([key], |row| row.get::<_, Vec<u8>>(0)).optional()? else {
                continue;
            };
            let steps: Vec<Vec<u8>> = match with_steps {
                true => steps.query_map([key], |row| row.get(0))?.collect::<Result<_, _>>()?,
                false => Vec::new(),
            };
            bytes += entry.len() + steps.iter().map(Vec::len).sum::<usize>();
            fetched.push((entry, steps));
            if bytes > BYTES_PER_FETCH {
                break;
            }
        }
        Ok(fetched)
    }

    fn last_attempts(&self, id: JobId, jobs: &mut Vec<Job>) -> Result<(), Cause> {
        let mut keys = self.keys_named(&id.into())?;
        keys.reverse();
        // Slurm's ids wrap round, so several imported jobs can have one. The latest counts.
        keys.dedup_by_key(|key| job_of(*key));
        keys.into_iter().try_for_each(|key| {
            each(self.database(), "SELECT record FROM history WHERE key = ? AND last", [key], |row| {
                record(row, 0).map(|entry: Entry| jobs.push(Job::clone(&entry.job)))
            })
        })
    }
}

const STEPS: &str = "SELECT record FROM steps WHERE key = ? ORDER BY step";

/// Up to `most` places of one class that follow `after`, and end by `latest_end`.
pub(super) fn places(
    database: &Connection,
    owner: Option<Uid>,
    stay: u8,
    after: Place,
    latest_end: i64,
    most: usize,
) -> Result<Vec<Place>, Cause> {
    let (index, of_owner) = if owner.is_some() { ("owner", "uid = ?1") } else { ("time", "?1 IS NULL") };
    // Each part seeks to its start. One comparison of all three would walk through every tie on the way.
    let parts = [
        "ended = ?3 AND begun = ?4 AND key > ?5 AND ended <= ?6 ORDER BY key",
        "ended = ?3 AND begun > ?4 AND ended <= ?6 ORDER BY begun, key",
        "ended > ?3 AND ended <= ?6 ORDER BY ended, begun, key",
    ];
    let mut found = Vec::new();
    for part in parts {
        let query = format!(
            "SELECT ended, begun, key FROM history INDEXED BY history_by_{index}
             WHERE {of_owner} AND stay = ?2 AND {part} LIMIT ?7 + 0"
        );
        let (ended, begun, key) = after;
        let values =
            params![owner.map(|uid| uid.0), stay, ended, begun, key, latest_end, (most - found.len()) as i64];
        each(database, &query, values, |row| {
            found.push(row.try_into()?);
            Ok(())
        })?;
    }
    Ok(found)
}

impl History for Reader {
    fn outages(&self, period: Period, visit: &mut dyn FnMut(muster_model::Outage)) -> Result<(), Refusal> {
        Ok(super::outages::during(self.database(), period, visit)?)
    }

    fn named(&self, job: &JobRef, with_steps: bool, visit: Visit) -> Result<(), Refusal> {
        self.visit_all(&self.keys_named(job)?, with_steps, visit)
    }

    fn during(
        &self,
        period: Period,
        owners: Option<&[Uid]>,
        with_steps: bool,
        visit: Visit,
    ) -> Result<(), Refusal> {
        let mut keys = Vec::new();
        match owners {
            Some(owners) => {
                owners.iter().try_for_each(|&uid| self.keys_during(period, Some(uid), &mut keys))?
            }
            None => self.keys_during(period, None, &mut keys)?,
        }
        keys.sort_unstable();
        keys.dedup();
        self.visit_all(&keys, with_steps, visit)
    }

    fn uids(&self, user: &Text) -> Result<Vec<Uid>, Refusal> {
        let mut uids = Vec::new();
        let query = "SELECT uid FROM owners WHERE name = ?";
        each(self.database(), query, [user.as_str()], |row| {
            uids.push(Uid(row.get(0)?));
            Ok(())
        })?;
        Ok(uids)
    }

    fn steps(&self, attempt: AttemptId) -> Result<Vec<StepEntry>, Refusal> {
        let mut steps = Vec::new();
        each(self.database(), STEPS, [key(attempt)], |row| record(row, 0).map(|step| steps.push(step)))?;
        Ok(steps)
    }

    fn blob(&self, id: BlobId) -> Result<Option<Bytes>, Refusal> {
        let query =
            "SELECT bytes FROM blobs WHERE id = ?1 UNION ALL SELECT bytes FROM kept_blobs WHERE id = ?1";
        let mut found = None;
        each(self.database(), query, [id.0], |row| {
            found = Some(row.get::<_, Vec<u8>>(0)?.into());
            Ok(())
        })?;
        Ok(found)
    }

    fn sums(&self, period: Period, live: &[AttemptId]) -> Result<Sums, Refusal> {
        let transaction = self.database().unchecked_transaction().map_err(Cause::from)?;
        Ok(sums::read(&transaction, period, live)?)
    }

    fn recall(&self, ids: &[JobId]) -> Result<Vec<Job>, Refusal> {
        let mut jobs = Vec::new();
        ids.iter().try_for_each(|&id| self.last_attempts(id, &mut jobs))?;
        jobs.sort_by_key(|job| job.id);
        jobs.dedup_by_key(|job| job.id);
        Ok(jobs)
    }
}
