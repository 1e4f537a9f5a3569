//! The journal and its checkpoints: how the records are written, and how they are built again.
//!
//! A commit appends one row to the journal. Now and then a checkpoint writes the records that have changed, so a
//! start reads the checkpoint and replays the rows after it.

use std::collections::VecDeque;

use muster_control::{Batch, Checkpoint, Event, Loader, Restored};
use muster_model::Text;

use crate::Cause;
use crate::seal::{sealed, unsealed};
use crate::sql::{Database, Value, values};

/// On a server the journal reaches back this many checkpoints, for standbys that are behind.
const CHECKPOINTS_KEPT: usize = 32;

#[derive(Default)]
pub struct Journal {
    /// Of the last row that was committed. Rows are numbered without gaps.
    position: i64,
    checkpoints: VecDeque<i64>,
}

/// The records as of some row of the journal.
#[derive(Default)]
pub struct Replica {
    loader: Loader,
    position: i64,
}

impl Journal {
    pub fn at_end_of(database: &Database) -> Result<Self, Cause> {
        let last = |table| {
            let query = format!("SELECT position FROM {table} ORDER BY position DESC LIMIT 1");
            database.one(&query, &[], |row| row.integer::<i64>(0))
        };
        Ok(Self { position: last("journal")?.max(last("head")?).unwrap_or(0), checkpoints: VecDeque::new() })
    }

    /// Within a transaction. [`Self::note_committed`] follows.
    pub fn write(&self, database: &Database, batch: &Batch) -> Result<(), Cause> {
        let position = self.position + 1;
        if batch.checkpoint.is_none() || database.is_server() {
            let put = "INSERT INTO journal VALUES (?, ?, ?)";
            database.run(put, values![position, batch.checkpoint.is_some(), &sealed(&batch.events)])?;
        }
        let Some(checkpoint) = &batch.checkpoint else { return Ok(()) };
        write_checkpoint(database, position, checkpoint)?;
        match database.is_server().then(|| self.checkpoints.get(CHECKPOINTS_KEPT)) {
            None => database.run("DELETE FROM journal", &[]),
            Some(Some(&oldest)) => database.run("DELETE FROM journal WHERE position <= ?", values![oldest]),
            Some(None) => Ok(()),
        }
    }

    pub fn note_committed(&mut self, batch: &Batch) {
        self.position += 1;
        if batch.checkpoint.is_some() {
            self.checkpoints.truncate(CHECKPOINTS_KEPT);
            self.checkpoints.push_front(self.position);
        }
    }
}

fn write_checkpoint(database: &Database, position: i64, checkpoint: &Checkpoint) -> Result<(), Cause> {
    let head =
        "INSERT INTO head VALUES (0, ?1, ?2) ON CONFLICT (slot) DO UPDATE SET position = ?1, record = ?2";
    database.run(head, values![position, &sealed(&checkpoint.head)])?;
    let jobs = checkpoint.jobs.iter().map(|(id, job)| (id.0.into(), job.as_ref().map(sealed)));
    replace(database, ("jobs", "id"), jobs)?;
    let nodes = checkpoint.nodes.iter().map(|(name, node)| (name.as_str().into(), node.as_ref().map(sealed)));
    replace(database, ("nodes", "name"), nodes)?;
    let accounts =
        checkpoint.accounts.iter().map(|(number, row)| ((*number).into(), row.as_ref().map(sealed)));
    replace(database, ("accounts", "number"), accounts)
}

/// A key without a record is deleted.
fn replace<'a>(
    database: &Database,
    (table, key): (&str, &str),
    mut records: impl Iterator<Item = (Value<'a>, Option<Vec<u8>>)>,
) -> Result<(), Cause> {
    let put = format!("INSERT INTO {table} VALUES (?1, ?2) ON CONFLICT ({key}) DO UPDATE SET record = ?2");
    let delete = format!("DELETE FROM {table} WHERE {key} = ?");
    records.try_for_each(|(key, record)| match record {
        Some(record) => database.run(&put, values![key, &record]),
        None => database.run(&delete, &[key]),
    })
}

impl Replica {
    /// As of the last commit.
    pub fn load(database: &Database) -> Result<Self, Cause> {
        database.reading(|| {
            let mut replica = Self::default();
            replica.read_checkpoint(database)?;
            let gap = || Cause::Damaged("rows of the journal are missing".into());
            if replica.catch_up(database)? { Ok(replica) } else { Err(gap()) }
        })
    }

    /// Reads only what is new, if the journal still has all of that.
    pub fn renew(earlier: Option<Self>, database: &Database) -> Result<Self, Cause> {
        let Some(mut replica) = earlier else { return Self::load(database) };
        if replica.catch_up(database)? {
            return Ok(replica);
        }
        drop(replica);
        Self::load(database)
    }

    pub fn finish(self) -> Restored {
        self.loader.finish()
    }

    fn read_checkpoint(&mut self, database: &Database) -> Result<(), Cause> {
        let Self { loader, position } = self;
        database.each("SELECT position, record FROM head", &[], |row| {
            *position = row.integer(0)?;
            unsealed(&row, 1).map(|head| loader.head(head))
        })?;
        database.each("SELECT record FROM jobs ORDER BY id", &[], |row| {
            unsealed(&row, 0).map(|job| loader.job(job))
        })?;
        database.each("SELECT name, record FROM nodes", &[], |row| {
            loader.node(Text::from(row.text(0)?), unsealed(&row, 1)?);
            Ok(())
        })?;
        let accounts = "SELECT record FROM accounts ORDER BY number";
        database.each(accounts, &[], |row| unsealed(&row, 0).map(|row| loader.accounts(row)))
    }

    /// False if a row is missing.
    fn catch_up(&mut self, database: &Database) -> Result<bool, Cause> {
        let query = "SELECT position, checkpointed, events FROM journal WHERE position > ? ORDER BY position";
        let mut is_whole = true;
        database.each(query, values![self.position], |row| {
            is_whole &= row.integer::<i64>(0)? == self.position + 1;
            if is_whole {
                unsealed::<Vec<Event>>(&row, 2)?.into_iter().for_each(|event| self.loader.replay(event));
                self.position += 1;
                if row.integer::<u8>(1)? == 1 {
                    self.loader.note_checkpoint();
                }
            }
            Ok(())
        })?;
        Ok(is_whole)
    }
}
