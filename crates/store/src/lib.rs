//! The journal, checkpoints and history, in one database: a SQLite file or a PostgreSQL server.

mod backup;
mod blobs;
mod contender;
mod history;
mod journal;
mod migrate;
mod place;
mod schema;
mod seal;
mod sql;
mod stamps;

use minicbor::{Decode, Encode};
use muster_control::{Batch, Restored};
use muster_model::history::{Capacity, Chronicle};
use muster_model::{BlobId, Bytes, Time};
use muster_wire::pilot::Epoch;
use muster_wire::query::ImportOutcome;

use self::blobs::Blobs;
pub use self::contender::Contender;
pub use self::history::{Archive, Cutoffs, Reader};
use self::journal::{Journal, Replica};
pub use self::migrate::migrate;
pub use self::place::Place;
use self::sql::{Database, values};

#[derive(Debug, thiserror::Error)]
#[error("{place}: {cause}")]
pub struct Error {
    pub place: String,
    pub cause: Cause,
}

#[derive(Debug, thiserror::Error)]
pub enum Cause {
    #[error("it is in use by another controller")]
    InUse,
    /// A commit that fails so may have been made all the same.
    #[error("the database cannot be reached: {0}")]
    Away(String),
    #[error("it has format {0}, from a newer Muster; this one reads up to {newest}", newest = schema::FORMAT)]
    TooNew(u32),
    #[error("it belongs to the cluster {0:?}, and ClusterName says otherwise")]
    OtherCluster(String),
    #[error("the cluster has moved to {0}; have StateDatabase say so")]
    Moved(String),
    #[error("the state is damaged: {0}")]
    Damaged(String),
    #[error("no space is left on its disk")]
    Full,
    #[error(transparent)]
    Io(#[from] std::io::Error),
    /// In the database's own words.
    #[error("{0}")]
    Refused(String),
}

pub struct Store {
    database: Database,
    place: Place,
    epoch: Epoch,
    journal: Journal,
    blobs: Blobs,
    archive: Archive,
}

impl Drop for Store {
    fn drop(&mut self) {
        self.archive.close();
    }
}

impl Store {
    /// Opens or makes the store, and keeps other processes out of it until it is dropped.
    /// Controllers that have rivals go through a [`Contender`].
    pub fn open(place: &Place, cluster: &str) -> Result<Self, Error> {
        let open = || {
            let database = place.claim(cluster, place::LOCK_PATIENCE)?;
            let has_rivals = database.is_server();
            Self::over(database, place, cluster, has_rivals)
        };
        open().map_err(|cause| place.error(cause))
    }

    /// A lone controller takes no epoch, so that it starts on a full disk too.
    fn over(database: Database, place: &Place, cluster: &str, has_rivals: bool) -> Result<Self, Cause> {
        schema::moved_to(&database)?.map_or(Ok(()), |to| Err(Cause::Moved(to)))?;
        if has_rivals {
            database
                .run("UPDATE leader SET epoch = epoch + 1, writer = epoch + 1, beats = beats + 1", &[])?;
        }
        Ok(Self {
            epoch: Epoch(database.one("SELECT epoch FROM leader", &[], |row| row.integer(0))?.unwrap_or(0)),
            journal: Journal::at_end_of(&database)?,
            blobs: Blobs::default(),
            archive: Archive::new(place.clone(), cluster),
            place: place.clone(),
            database,
        })
    }

    pub fn epoch(&self) -> Epoch {
        self.epoch
    }

    /// Whether the store can be taken from a controller that is alive. It then has to [`Self::beat`].
    pub fn is_revocable(&self) -> bool {
        self.database.is_server()
    }

    /// Shows the standbys that the leader lives.
    pub fn beat(&mut self) -> Result<(), Error> {
        self.change(|_| Ok(()))
    }

    /// Fails unless the store is still this controller's.
    pub fn confirm(&self) -> Result<(), Error> {
        let query = "SELECT 1 FROM leader WHERE epoch = ?";
        self.attempt(|database| {
            database.has(query, values![self.epoch.0.cast_signed()])?.then_some(()).ok_or(Cause::InUse)
        })
    }

    /// The state as of the last commit.
    pub fn load(&mut self) -> Result<Restored, Error> {
        self.journal = self.attempt(Journal::at_end_of)?;
        self.attempt(Replica::load).map(Replica::finish)
    }

    /// All of the batch is on disk when this succeeds. Otherwise none of it is, but see [`Cause::Away`].
    pub fn commit(&mut self, batch: &Batch) -> Result<(), Error> {
        self.change(|database| {
            blobs::write(database, &batch.writes)?;
            history::write(database, &batch.writes)?;
            history::outages::write(database, &batch.writes)?;
            self.journal.write(database, batch)
        })?;
        self.journal.note_committed(batch);
        self.blobs.note_committed(&batch.writes);
        Ok(())
    }

    /// Succeeds if a commit of a usual size would, and changes nothing.
    pub fn probe(&mut self) -> Result<(), Error> {
        let (id, mut ballast): (&[u8], _) = (&[], vec![0; 256 << 10]);
        // A server would compress anything less varied.
        blake3::Hasher::new().finalize_xof().fill(&mut ballast);
        self.attempt(|database| {
            if !database.is_server() {
                // A failed commit can leave the log unable to grow, and this lets it start over.
                database.script("PRAGMA wal_checkpoint(RESTART)")?;
            }
            let put = "INSERT INTO blobs VALUES (?1, ?2) ON CONFLICT (id) DO UPDATE SET bytes = ?2";
            database.run(put, values![id, &ballast])?;
            database.run("DELETE FROM blobs WHERE id = ?", values![id])
        })
    }

    pub fn blob(&mut self, id: BlobId) -> Result<Option<Bytes>, Error> {
        self.blobs.get(&self.database, id).map_err(|cause| self.place.error(cause))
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

    /// One transaction, which on a server fails unless the epoch is still this one.
    fn change<T>(&self, work: impl FnOnce(&Database) -> Result<T, Cause>) -> Result<T, Error> {
        let fence = "UPDATE leader SET writer = ?, beats = beats + 1";
        self.attempt(|database| {
            database.writing(|| {
                if database.is_server() {
                    database.run(fence, values![self.epoch.0.cast_signed()])?;
                }
                work(database)
            })
        })
    }

    fn attempt<T>(&self, work: impl FnOnce(&Database) -> Result<T, Cause>) -> Result<T, Error> {
        work(&self.database).map_err(|cause| self.place.error(cause))
    }
}

impl Error {
    /// Whether the store is no longer this controller's, or may not be.
    pub fn ends_term(&self) -> bool {
        matches!(self.cause, Cause::InUse | Cause::Away(_))
    }
}

fn encoded(value: &impl Encode<()>) -> Vec<u8> {
    minicbor::to_vec(value).expect("writing to a Vec cannot fail")
}

fn decoded<T: for<'b> Decode<'b, ()>>(bytes: &[u8]) -> Result<T, Cause> {
    minicbor::decode(bytes).map_err(|error| Cause::Damaged(format!("a record cannot be read: {error}")))
}
