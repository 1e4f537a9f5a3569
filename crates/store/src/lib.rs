//! The journal, checkpoints and history, in one SQLite database.
//!
//! A commit appends one row to the journal. Now and then a checkpoint writes the records that have changed and
//! empties the journal in the same transaction, so a start reads the checkpoint and replays what is left.

mod backup;
mod history;
mod schema;
mod seal;
mod stamps;

use std::path::{Path, PathBuf};

use minicbor::{Decode, Encode};
use muster_control::{Batch, Checkpoint, Event, Loader, Restored, Write};
use muster_model::history::{Capacity, Chronicle};
use muster_model::{BlobId, Bytes, Text, Time};
use muster_wire::query::ImportOutcome;
use rusqlite::{Connection, ErrorCode, OptionalExtension, Params, Row, params};

pub use self::history::{Archive, Cutoffs, Reader};
use self::seal::{sealed, unsealed};

const FILE_NAME: &str = "muster.db";

#[derive(Debug, thiserror::Error)]
#[error("{}: {cause}", path.display())]
pub struct Error {
    pub path: PathBuf,
    pub cause: Cause,
}

#[derive(Debug, thiserror::Error)]
pub enum Cause {
    #[error("it is in use by another controller")]
    InUse,
    #[error("it has format {0}, from a newer Muster; this one reads up to {newest}", newest = schema::FORMAT)]
    TooNew(u32),
    #[error("it belongs to the cluster {0:?}, and ClusterName says otherwise")]
    OtherCluster(String),
    #[error("the state is damaged: {0}")]
    Damaged(String),
    #[error("no space is left on its disk")]
    Full,
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error(transparent)]
    Sql(rusqlite::Error),
}

impl From<rusqlite::Error> for Cause {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked) => Self::InUse,
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => Self::Damaged(error.to_string()),
            Some(ErrorCode::DiskFull) => Self::Full,
            _ => Self::Sql(error),
        }
    }
}

pub struct Store {
    /// It is dropped before the database.
    _stamps: stamps::Stamps,
    database: Connection,
    path: PathBuf,
    archive: Archive,
}

impl Drop for Store {
    fn drop(&mut self) {
        self.archive.close();
    }
}

impl Store {
    /// Opens or makes the store in `folder`, and keeps other processes out of it until it is dropped.
    pub fn open(folder: &Path, cluster: &str) -> Result<Self, Error> {
        let path = folder.join(FILE_NAME);
        match schema::open(&path, cluster) {
            Ok((_stamps, database)) => {
                Ok(Self { _stamps, database, archive: Archive::new(path.clone()), path })
            }
            Err(cause) => Err(Error { path, cause }),
        }
    }

    /// The state as of the last commit.
    pub fn load(&self) -> Result<Restored, Error> {
        self.attempt(|database| {
            let mut loader = Loader::default();
            each(database, "SELECT record FROM head", [], |row| {
                unsealed(row, 0).map(|head| loader.head(head))
            })?;
            each(database, "SELECT record FROM jobs", [], |row| unsealed(row, 0).map(|job| loader.job(job)))?;
            each(database, "SELECT name, record FROM nodes", [], |row| {
                loader.node(Text::from(row.get::<_, String>(0)?), unsealed(row, 1)?);
                Ok(())
            })?;
            each(database, "SELECT record FROM accounts", [], |row| {
                unsealed(row, 0).map(|row| loader.accounts(row))
            })?;
            each(database, "SELECT events FROM journal ORDER BY position", [], |row| {
                unsealed(row, 0)
                    .map(|events: Vec<Event>| events.into_iter().for_each(|event| loader.replay(event)))
            })?;
            Ok(loader.finish())
        })
    }

    /// All of the batch is on disk when this returns, or none of it is.
    pub fn commit(&mut self, batch: &Batch) -> Result<(), Error> {
        self.attempt(|database| {
            let transaction = schema::Transaction::begin(database)?;
            batch.writes.iter().try_for_each(|write| carry_out(database, write))?;
            history::write(database, &batch.writes)?;
            match &batch.checkpoint {
                Some(checkpoint) => write_checkpoint(database, checkpoint)?,
                None => run(database, "INSERT INTO journal (events) VALUES (?)", [sealed(&batch.events)])?,
            }
            transaction.commit()
        })
    }

    /// Succeeds if a commit of a usual size would, and changes nothing.
    pub fn probe(&mut self) -> Result<(), Error> {
        self.attempt(|database| {
            // A failed commit can leave the log unable to grow, and this lets it start over.
            database.execute_batch("PRAGMA wal_checkpoint(RESTART)")?;
            run(database, "INSERT OR REPLACE INTO blobs VALUES (x'', randomblob(262144))", [])?;
            run(database, "DELETE FROM blobs WHERE id = x''", [])
        })
    }

    pub fn blob(&self, id: BlobId) -> Result<Option<Bytes>, Error> {
        self.attempt(|database| {
            let mut query = database.prepare_cached("SELECT bytes FROM blobs WHERE id = ?")?;
            Ok(query.query_row([id.0], |row| Ok(row.get_ref(0)?.as_blob()?.into())).optional()?)
        })
    }

    /// The way to the history, for other threads.
    pub fn archive(&self) -> &Archive {
        &self.archive
    }

    /// Adds jobs from elsewhere to the history, but for those at the ascending positions of `clashes`.
    pub fn import(&mut self, jobs: &[Chronicle], clashes: Vec<u32>) -> Result<ImportOutcome, Error> {
        self.change(|database| history::import(database, jobs, clashes))
    }

    pub fn note_capacity(&mut self, since: Time, capacity: &Capacity) -> Result<(), Error> {
        self.change(|database| history::note_capacity(database, since, capacity))
    }

    /// Deletes a slice of what is too old, and returns whether there may be more.
    pub fn purge(&mut self, cutoffs: Cutoffs) -> Result<bool, Error> {
        self.change(|database| history::purge(database, cutoffs))
    }

    fn change<T>(&mut self, work: impl FnOnce(&Connection) -> Result<T, Cause>) -> Result<T, Error> {
        self.attempt(|database| {
            let transaction = schema::Transaction::begin(database)?;
            let result = work(database)?;
            transaction.commit().map(|()| result)
        })
    }

    fn attempt<T>(&self, work: impl FnOnce(&Connection) -> Result<T, Cause>) -> Result<T, Error> {
        work(&self.database).map_err(|cause| Error { path: self.path.clone(), cause })
    }
}

fn carry_out(database: &Connection, write: &Write) -> Result<(), Cause> {
    match write {
        Write::Blob(id, bytes) => {
            run(database, "INSERT OR IGNORE INTO blobs VALUES (?, ?)", params![id.0, &bytes[..]])
        }
        Write::DropBlob(id) => run(database, "DELETE FROM blobs WHERE id = ?", [id.0]),
        Write::KeepBlob(id, ended) => history::keep_blob(database, *id, *ended),
        Write::Outage(outage) => history::outages::write(database, outage),
        // The history takes a batch's together.
        Write::Archive(_) => Ok(()),
    }
}

fn write_checkpoint(database: &Connection, checkpoint: &Checkpoint) -> Result<(), Cause> {
    run(database, "INSERT OR REPLACE INTO head VALUES (0, ?)", [sealed(&checkpoint.head)])?;
    for (id, job) in &checkpoint.jobs {
        match job {
            Some(job) => {
                run(database, "INSERT OR REPLACE INTO jobs VALUES (?, ?)", params![id.0, sealed(job)])?
            }
            None => run(database, "DELETE FROM jobs WHERE id = ?", [id.0])?,
        }
    }
    for (name, node) in &checkpoint.nodes {
        match node {
            Some(node) => run(
                database,
                "INSERT OR REPLACE INTO nodes VALUES (?, ?)",
                params![name.as_str(), sealed(node)],
            )?,
            None => run(database, "DELETE FROM nodes WHERE name = ?", [name.as_str()])?,
        }
    }
    for (number, row) in &checkpoint.accounts {
        match row {
            Some(row) => {
                run(database, "INSERT OR REPLACE INTO accounts VALUES (?, ?)", params![number, sealed(row)])?
            }
            None => run(database, "DELETE FROM accounts WHERE number = ?", [number])?,
        }
    }
    run(database, "DELETE FROM journal", [])
}

fn run(database: &Connection, statement: &str, values: impl Params) -> Result<(), Cause> {
    database.prepare_cached(statement)?.execute(values)?;
    Ok(())
}

fn each(
    database: &Connection,
    query: &str,
    values: impl Params,
    mut visit: impl FnMut(&Row<'_>) -> Result<(), Cause>,
) -> Result<(), Cause> {
    let mut query = database.prepare_cached(query)?;
    let mut rows = query.query(values)?;
    while let Some(row) = rows.next()? {
        visit(row)?;
    }
    Ok(())
}

fn encoded(value: &impl Encode<()>) -> Vec<u8> {
    minicbor::to_vec(value).expect("writing to a Vec cannot fail")
}

fn record<T: for<'b> Decode<'b, ()>>(row: &Row<'_>, column: usize) -> Result<T, Cause> {
    let bytes = row.get_ref(column)?.as_blob().map_err(|error| Cause::Damaged(error.to_string()))?;
    decoded(bytes)
}

fn decoded<T: for<'b> Decode<'b, ()>>(bytes: &[u8]) -> Result<T, Cause> {
    minicbor::decode(bytes).map_err(|error| Cause::Damaged(format!("a record cannot be read: {error}")))
}
