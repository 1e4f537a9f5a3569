//! Sends the jobs of a file of `sacct` to the controller.

use std::io::BufRead;

use muster_model::history::{Chronicle, Entry};
use muster_model::{JobId, JobRef, ParseError};
use muster_wire::client::{self, Client};
use muster_wire::frame;
use muster_wire::query::ImportOutcome;
use muster_wire::request::{Import, Reply, Request};

use super::rows::{Row, Rows};
use super::{Tally, job, step};
use crate::cli::Result;

/// The cluster's own commits wait for each batch, so it is small.
const BATCH_JOBS: usize = 500;
const BATCH_BYTES: usize = 2 << 20;
/// With a batch, this stays under the limit of a request.
const MOST_JOB_BYTES: usize = 12 << 20;

#[derive(Default)]
struct Batch {
    jobs: Vec<Chronicle>,
    /// The line of each.
    lines: Vec<usize>,
    bytes: usize,
    /// Whether steps belong to the last of `jobs`, and not to a line that was not taken.
    is_open: bool,
    highest: Option<JobId>,
}

/// `seen` gets each job that is in the history afterwards, whether or not it was there already.
pub fn import(mut rows: Rows<impl BufRead>, tally: &mut Tally, seen: &mut impl FnMut(&Entry)) -> Result {
    let (mut client, mut batch) = (Client::new(), Batch::default());
    loop {
        let mut full = None;
        let had_row = rows.next(|row| {
            let taken = row.and_then(|row| batch.add(&row, &mut full).map_err(|cause| (row.line, cause)));
            taken.unwrap_or_else(|(line, cause)| tally.reject(line, cause));
        })?;
        if let Some(full) = full.or_else(|| (!had_row).then(|| std::mem::take(&mut batch))) {
            let count = full.jobs.len();
            full.send(&mut client, tally, seen)?;
            tally.show_progress(rows.bytes_read, count);
        }
        if !had_row {
            return Ok(());
        }
    }
}

/// Makes sure that no id up to this one is given out.
pub fn reserve_ids(last: JobId) -> Result {
    call(&mut Client::new(), Import { jobs: Vec::new(), last_job: Some(last) }).map(drop)
}

fn call(client: &mut Client, import: Import) -> Result<ImportOutcome> {
    match client.call(Request::Import(import.into()))? {
        Reply::Imported(outcome) => Ok(outcome),
        _ => Err(client::Error::Unexpected.into()),
    }
}

impl Batch {
    /// A batch is handed to `full` only between jobs, so that a job goes with all its steps.
    fn add(&mut self, row: &Row, full: &mut Option<Self>) -> std::result::Result<(), ParseError> {
        let name: JobRef = row.need("jobidraw", str::parse)?;
        let Some(step) = name.step else {
            if self.jobs.len() >= BATCH_JOBS || self.bytes >= BATCH_BYTES {
                *full = Some(std::mem::take(self));
            }
            (self.is_open, self.highest) = (false, self.highest.max(Some(name.id)));
            let entry = job::entry(row, name.id)?;
            self.make_room(frame::encode(&entry).len())?;
            self.jobs.push(Chronicle { entry, steps: Vec::new() });
            self.lines.push(row.line);
            self.is_open = true;
            return Ok(());
        };
        if !self.is_open || self.jobs.last().is_none_or(|job| job.entry.job.id != name.id) {
            return Err(ParseError::new("it is a step of a job that was not taken"));
        }
        let step = step::entry(row, step)?;
        self.make_room(frame::encode(&step).len())?;
        self.jobs.last_mut().into_iter().for_each(|job| job.steps.push(step.clone()));
        Ok(())
    }

    fn make_room(&mut self, bytes: usize) -> std::result::Result<(), ParseError> {
        if self.bytes + bytes > MOST_JOB_BYTES {
            return Err(ParseError(format!("a job with its steps may take {} MiB", MOST_JOB_BYTES >> 20)));
        }
        self.bytes += bytes;
        Ok(())
    }

    fn send(self, client: &mut Client, tally: &mut Tally, seen: &mut impl FnMut(&Entry)) -> Result {
        let entries: Vec<Entry> = self.jobs.iter().map(|job| job.entry.clone()).collect();
        let outcome = call(client, Import { jobs: self.jobs, last_job: self.highest })?;
        let taken =
            entries.iter().zip(0..).filter(|(_, position)| outcome.clashes.binary_search(position).is_err());
        taken.for_each(|(entry, _)| seen(entry));
        tally.added += u64::from(outcome.added);
        tally.known += u64::from(outcome.known);
        let lines = outcome.clashes.iter().filter_map(|&position| self.lines.get(position as usize));
        lines.for_each(|&line| tally.reject(line, "a job that was submitted to this cluster has its id"));
        Ok(())
    }
}
