//! Scripts and environments. The latest are kept in memory too, since each launch needs two.

use foldhash::HashMap;
use muster_control::Write;
use muster_model::{BlobId, Bytes};

use crate::sql::{Database, values};
use crate::{Cause, history};

const MOST_CACHED_BYTES: usize = 2 << 20;

#[derive(Default)]
pub struct Blobs {
    cached: HashMap<BlobId, Bytes>,
    bytes: usize,
}

/// Takes those of `writes` that concern blobs.
pub fn write(database: &Database, writes: &[Write]) -> Result<(), Cause> {
    writes.iter().try_for_each(|write| match write {
        Write::Blob(id, bytes) => {
            database.run("INSERT INTO blobs VALUES (?, ?) ON CONFLICT DO NOTHING", values![&id.0, &bytes[..]])
        }
        Write::DropBlob(id) => database.run("DELETE FROM blobs WHERE id = ?", values![&id.0]),
        Write::KeepBlob(id, ended) => history::keep_blob(database, *id, *ended),
        _ => Ok(()),
    })
}

impl Blobs {
    pub fn note_committed(&mut self, writes: &[Write]) {
        for write in writes {
            match write {
                Write::Blob(id, bytes) => self.keep(*id, bytes),
                Write::DropBlob(id) => self.bytes -= self.cached.remove(id).map_or(0, |bytes| bytes.len()),
                _ => {}
            }
        }
    }

    pub fn get(&mut self, database: &Database, id: BlobId) -> Result<Option<Bytes>, Cause> {
        if let Some(bytes) = self.cached.get(&id) {
            return Ok(Some(bytes.clone()));
        }
        let query = "SELECT bytes FROM blobs WHERE id = ?";
        let found = database.one(query, values![&id.0], |row| row.blob(0).map(Bytes::from))?;
        Ok(found.inspect(|bytes| self.keep(id, bytes)))
    }

    fn keep(&mut self, id: BlobId, bytes: &Bytes) {
        if self.bytes + bytes.len() > MOST_CACHED_BYTES {
            *self = Self::default();
        }
        if self.cached.insert(id, bytes.clone()).is_none() {
            self.bytes += bytes.len();
        }
    }
}
