//! Reads the history beside the committer, which a reader can never make wait.
//!
//! An open transaction keeps the log from starting over, and every commit then pays for a checkpoint. So a search
//! fetches a little at a time, and decodes it between transactions.

use std::collections::BTreeMap;
use std::slice::Chunks;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use muster_control::{History, Sums, Visit};
use muster_model::history::{AttemptId, Chronicle, Entry, Period, StepEntry};
use muster_model::{BlobId, Bytes, Job, JobId, JobRef, Text, Uid};
use muster_wire::request::Refusal;

use super::{Place, STAYS, job_of, key, sums};
use crate::sql::{Database, Row, Value, values};
use crate::{Cause, decoded};

const KEYS_PER_FETCH: usize = 4096;
/// Each query costs a server a round trip.
const KEYS_PER_QUERY: usize = 32;
const ENTRIES_PER_FETCH: usize = 256;
const BYTES_PER_FETCH: usize = 1 << 20;

/// Hands out readers, and keeps their connections for the next.
#[derive(Clone)]
pub struct Archive(Arc<Pool>);

struct Pool {
    store: crate::Place,
    cluster: String,
    /// `None` once the store is closed.
    idle: Mutex<Option<Vec<Database>>>,
}

pub struct Reader {
    /// `None` only while it is being dropped.
    database: Option<Database>,
    archive: Archive,
}

/// An entry and its steps, still encoded.
type Fetched = (Vec<u8>, Vec<Vec<u8>>);

impl Archive {
    pub(crate) fn new(store: crate::Place, cluster: &str) -> Self {
        Self(Arc::new(Pool { store, cluster: cluster.into(), idle: Mutex::new(Some(Vec::new())) }))
    }

    pub fn reader(&self) -> Result<Reader, Refusal> {
        let idle = self.idle().as_mut().ok_or(Cause::InUse)?.pop();
        // A server may have closed it meanwhile.
        let idle = idle.filter(|idle| !idle.is_server() || idle.has("SELECT 1", &[]).is_ok());
        let database = idle.map_or_else(|| self.0.store.connect(&self.0.cluster), Ok)?;
        Ok(Reader { database: Some(database), archive: self.clone() })
    }

    /// Returns a copy of the whole store, which lies beside it until somebody takes it away. Make one at a time.
    pub fn copy(&self) -> Result<std::path::PathBuf, crate::Error> {
        crate::backup::copy(&self.0.store)
    }

    /// The last connection to go folds the log into the database, and lets go of the lock.
    pub(crate) fn close(&self) {
        self.idle().take();
    }

    fn idle(&self) -> MutexGuard<'_, Option<Vec<Database>>> {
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
    fn database(&self) -> &Database {
        self.database.as_ref().expect("only `drop` takes the connection")
    }

    fn keys(&self, query: &str, values: &[Value], keys: &mut Vec<i64>) -> Result<(), Cause> {
        self.database().each(query, values, |row| row.integer(0).map(|key| keys.push(key)))
    }

    /// Sorted.
    fn keys_named(&self, name: &JobRef) -> Result<Vec<i64>, Cause> {
        let (id, mut keys) = (name.id, Vec::new());
        let own = "SELECT key FROM history WHERE key BETWEEN ? AND ?";
        self.keys(own, values![key((id, 0)), key((id, u32::MAX))], &mut keys)?;
        let tasks = name.tasks.as_ref().and_then(|tasks| tasks.first().zip(tasks.last()));
        let (first, last) = tasks.unwrap_or((0, u32::MAX));
        let members = "SELECT key FROM history WHERE array_id = ?1 AND task IS NULL
             UNION ALL SELECT key FROM history WHERE array_id = ?1 AND task BETWEEN ?2 AND ?3";
        self.keys(members, values![id.0, first, last], &mut keys)?;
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
        let mut keys = keys.chunks(KEYS_PER_QUERY);
        while keys.len() > 0 {
            for (entry, steps) in self.database().reading(|| self.fetch(&mut keys, with_steps))? {
                let steps = steps.iter().map(|step| decoded(step)).collect::<Result<_, _>>()?;
                visit(Chronicle { entry: decoded(&entry)?, steps })?;
            }
        }
        Ok(())
    }

    fn fetch(&self, chunks: &mut Chunks<i64>, with_steps: bool) -> Result<Vec<Fetched>, Cause> {
        let (mut fetched, mut bytes) = (BTreeMap::<i64, Fetched>::new(), 0);
        for chunk in chunks.take(ENTRIES_PER_FETCH / KEYS_PER_QUERY) {
            // Some may have been purged since they were found.
            self.each_of("history", chunk, "", |key, entry| {
                bytes += entry.len();
                fetched.insert(key, (entry.into(), Vec::new()));
            })?;
            if with_steps {
                self.each_of("steps", chunk, "ORDER BY key, step", |key, step| {
                    bytes += step.len();
                    fetched.entry(key).and_modify(|(_, steps)| steps.push(step.into()));
                })?;
            }
            if bytes > BYTES_PER_FETCH {
                break;
            }
        }
        Ok(fetched.into_values().collect())
    }

    /// Short lists are padded, so that one prepared statement serves all.
    fn each_of(
        &self,
        table: &str,
        keys: &[i64],
        order: &str,
        mut visit: impl FnMut(i64, &[u8]),
    ) -> Result<(), Cause> {
        let slots = "?, ".repeat(KEYS_PER_QUERY - 1);
        let query = format!("SELECT key, record FROM {table} WHERE key IN ({slots}?) {order}");
        let padded: [Value; KEYS_PER_QUERY] =
            std::array::from_fn(|at| keys.get(at).map_or(Value::Null, |&key| key.into()));
        self.database().each(&query, &padded, |row| {
            visit(row.integer(0)?, row.blob(1)?);
            Ok(())
        })
    }

    fn last_attempts(&self, id: JobId, jobs: &mut Vec<Job>) -> Result<(), Cause> {
        let mut keys = self.keys_named(&id.into())?;
        keys.reverse();
        // Slurm's ids wrap round, so several imported jobs can have one. The latest counts.
        keys.dedup_by_key(|key| job_of(*key));
        keys.into_iter().try_for_each(|key| {
            self.database().each(
                "SELECT record FROM history WHERE key = ? AND last = 1",
                values![key],
                |row| row.record(0).map(|entry: Entry| jobs.push(Job::clone(&entry.job))),
            )
        })
    }
}

const STEPS: &str = "SELECT record FROM steps WHERE key = ? ORDER BY step";

pub(super) fn place(row: Row) -> Result<Place, Cause> {
    Ok((row.integer(0)?, row.integer(1)?, row.integer(2)?))
}

/// Up to `most` places of one class that follow `after`, and end by `latest_end`.
pub(super) fn places(
    database: &Database,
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
            values![owner.map(|uid| uid.0), stay, ended, begun, key, latest_end, (most - found.len()) as i64];
        found.extend(database.all(&query, values, place)?);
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
        self.database().each(query, values![user.as_str()], |row| {
            uids.push(Uid(row.integer(0)?));
            Ok(())
        })?;
        Ok(uids)
    }

    fn steps(&self, attempt: AttemptId) -> Result<Vec<StepEntry>, Refusal> {
        let mut steps = Vec::new();
        self.database()
            .each(STEPS, values![key(attempt)], |row| row.record(0).map(|step| steps.push(step)))?;
        Ok(steps)
    }

    fn blob(&self, id: BlobId) -> Result<Option<Bytes>, Refusal> {
        let query =
            "SELECT bytes FROM blobs WHERE id = ?1 UNION ALL SELECT bytes FROM kept_blobs WHERE id = ?1";
        let mut found = None;
        self.database().each(query, values![&id.0], |row| {
            found = Some(row.blob(0)?.into());
            Ok(())
        })?;
        Ok(found)
    }

    fn sums(&self, period: Period, live: &[AttemptId]) -> Result<Sums, Refusal> {
        Ok(self.database().reading(|| sums::read(self.database(), period, live))?)
    }

    fn recall(&self, ids: &[JobId]) -> Result<Vec<Job>, Refusal> {
        let mut jobs = Vec::new();
        ids.iter().try_for_each(|&id| self.last_attempts(id, &mut jobs))?;
        jobs.sort_by_key(|job| job.id);
        jobs.dedup_by_key(|job| job.id);
        Ok(jobs)
    }
}
