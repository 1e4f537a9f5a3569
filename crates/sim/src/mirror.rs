//! The real store beside the one in memory, so that a commit can be torn as a power cut tears it.

use std::fs;
use std::path::PathBuf;

use fastrand::Rng;
use muster_control::{Batch, Records};
use muster_store::Store;
use tempfile::TempDir;

use crate::world::Outcome;

const SECTOR: usize = 512;
pub const CLUSTER: &str = "cluster";

pub struct Mirror {
    store: Store,
    folder: TempDir,
}

impl Mirror {
    pub fn new() -> Outcome<Self> {
        Self::with(&[])
    }

    fn with(files: &[(&str, &[u8])]) -> Outcome<Self> {
        let folder = tempfile::tempdir().map_err(text)?;
        files
            .iter()
            .try_for_each(|(name, bytes)| fs::write(folder.path().join(name), bytes))
            .map_err(text)?;
        Ok(Self {
            store: Store::open(&muster_store::Place::in_folder(folder.path()), CLUSTER).map_err(text)?,
            folder,
        })
    }

    pub fn commit(&mut self, batch: &Batch) -> Outcome {
        self.store.commit(batch).map_err(text)
    }

    /// Commits, and then opens a copy in which only some of the sectors written have reached the disk.
    pub fn tear(&mut self, batch: &Batch, rng: &mut Rng) -> Outcome {
        let read = |path: PathBuf| fs::read(path).map_err(text);
        let [database, log] = ["muster.db", "muster.db-wal"].map(|name| self.folder.path().join(name));
        let (database, before) = (read(database)?, read(log.clone())?);
        self.commit(batch)?;
        let mut torn = read(log)?;
        let lost_in_eight = rng.u32(1..8);
        // SQLite syncs a new header before it writes anything after it.
        for (position, sector) in torn.chunks_mut(SECTOR).enumerate().skip(1) {
            if rng.u32(..8) < lost_in_eight {
                let old = before.iter().skip(position * SECTOR).chain(std::iter::repeat(&0));
                sector.iter_mut().zip(old).for_each(|(byte, old)| *byte = *old);
            }
        }
        *self = Self::with(&[("muster.db", &database), ("muster.db-wal", &torn)])?;
        Ok(())
    }

    /// As a backup has it.
    pub fn copy(&self) -> Outcome<Vec<u8>> {
        fs::read(self.store.archive().copy().map_err(text)?).map_err(text)
    }

    pub fn records(&mut self) -> Outcome<Records> {
        Ok(self.store.load().map_err(text)?.records().clone())
    }
}

fn text(error: impl ToString) -> String {
    error.to_string()
}
