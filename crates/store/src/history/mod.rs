//! The history: attempts that have left memory, finished steps, and hourly sums of both.
//!
//! The store writes it in the commit that takes a record out of memory. Readers have connections of their own.

pub(crate) mod outages;
mod purge;
mod read;
mod sums;
mod write;

use muster_model::StepId;
use muster_model::history::AttemptId;

pub use self::purge::Cutoffs;
pub(crate) use self::purge::purge;
pub use self::read::{Archive, Reader};
pub(crate) use self::sums::note_capacity;
pub(crate) use self::write::{import, keep_blob, write};

/// `history.stay` is a class of the time from `begun` to `ended`: see [`STAYS`].
pub(crate) const TABLES: &str = "
    CREATE TABLE history (
        key INTEGER PRIMARY KEY, last INTEGER NOT NULL, imported INTEGER NOT NULL, array_id INTEGER, task INTEGER,
        uid INTEGER NOT NULL, stay INTEGER NOT NULL, begun INTEGER NOT NULL, ended INTEGER NOT NULL,
        record BLOB NOT NULL
    );
    CREATE INDEX history_by_array ON history (array_id, task) WHERE array_id IS NOT NULL;
    CREATE INDEX history_by_time ON history (stay, ended, begun/*pg, key pg*/);
    CREATE INDEX history_by_owner ON history (uid, stay, ended, begun/*pg, key pg*/);
    CREATE TABLE steps (
        key INTEGER NOT NULL, step INTEGER NOT NULL, record BLOB NOT NULL, PRIMARY KEY (key, step)
    ) WITHOUT ROWID;
    CREATE TABLE owners (name TEXT NOT NULL, uid INTEGER NOT NULL, PRIMARY KEY (name, uid)) WITHOUT ROWID;
    CREATE TABLE kept_blobs (id BLOB PRIMARY KEY, bytes BLOB NOT NULL);
    CREATE TABLE blob_uses (id BLOB PRIMARY KEY, ended INTEGER NOT NULL) WITHOUT ROWID;
    CREATE INDEX blob_uses_by_time ON blob_uses (ended);
    CREATE TABLE uses (
        length INTEGER NOT NULL, begun INTEGER NOT NULL, party BLOB NOT NULL, record BLOB NOT NULL,
        PRIMARY KEY (length, begun, party)
    ) WITHOUT ROWID;
    CREATE TABLE loads (begun INTEGER PRIMARY KEY, allocated INTEGER NOT NULL, waiting INTEGER NOT NULL);
    CREATE TABLE capacities (since INTEGER PRIMARY KEY, record BLOB NOT NULL);
    CREATE TABLE step_purges (stay INTEGER PRIMARY KEY, ended INTEGER NOT NULL, begun INTEGER NOT NULL, key INTEGER NOT NULL);
";

/// The longest stay of each class, in seconds. What overlaps a period ends at most this long after it, so a search
/// by the end reads little more than it finds, however old the period.
const STAYS: [i64; 4] = [3600, 86_400, 32 * 86_400, i64::MAX];

/// A place in one class of an index by time: the end, the beginning and the key.
type Place = (i64, i64, i64);

/// Rows lie in the order of their jobs. The highest ids wrap round, which keeps each job's attempts together.
fn key((job, attempt): AttemptId) -> i64 {
    (u64::from(job.0) << 32 | u64::from(attempt)).cast_signed()
}

fn job_of(key: i64) -> u64 {
    key.cast_unsigned() >> 32
}

/// In the order of [`StepId`].
fn step_key(step: StepId) -> i64 {
    match step {
        StepId::Batch => -3,
        StepId::Extern => -2,
        StepId::Interactive => -1,
        StepId::Numbered(number) => number.into(),
    }
}
